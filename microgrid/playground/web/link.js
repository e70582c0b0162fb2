// A lesson as the part of a URL after #, which a browser sends to no host.

const DEFAULTS = { formula: "", values: {}, hand: ["", 0], fixed: [], lr: "0.1", view: "steps", mode: "reverse" };

export const lesson = (parts) => structuredClone({ ...DEFAULTS, ...parts });

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value).replaceAll(",", ", "));

export function toLink({ formula, values, hand, fixed, lr, view, mode }, { step, practising }) {
  const link = new URLSearchParams({ f: formula });
  for (const [name, value] of Object.entries(values)) link.append(`.${name}`, asText(value).replaceAll(", ", ","));
  for (const name of fixed) link.append("fixed", name);
  const rest = { hand: hand[0], entry: hand[1] || "", lr, view, mode, step, practice: practising ? 1 : "" };
  for (const [key, value] of Object.entries(rest)) if (![undefined, "", DEFAULTS[key]].includes(value)) link.append(key, value);
  return `#${link}`;
}

/** Values stay text: Python reads them, as it reads what is typed. */
export function fromLink(hash) {
  const link = new URLSearchParams(hash.slice(1));
  if (!link.has("f")) return null;
  const count = (key, otherwise) => (/^\d+$/.test(link.get(key)) ? Number(link.get(key)) : otherwise);
  return lesson({
    formula: link.get("f"),
    values: Object.fromEntries([...link].filter(([key]) => key[0] === ".").map(([key, text]) => [key.slice(1), text])),
    hand: [link.get("hand") ?? "", count("entry", 0)],
    fixed: link.getAll("fixed"),
    lr: link.get("lr") ?? DEFAULTS.lr,
    view: link.get("view") === "solution" ? "solution" : "steps",
    mode: link.get("mode") === "forward" ? "forward" : "reverse",
    place: { places: [{ step: count("step", Infinity) }], practising: link.has("practice") },
  });
}
