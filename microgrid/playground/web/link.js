// Converts a lesson to and from the part of a URL after #, which a browser never sends to a server.

const DEFAULTS = { formula: "", values: {}, names: [], hand: ["", 0], fixed: [], trained: [], lr: "0.1", view: "steps", mode: "reverse" };

export const lesson = (parts) => structuredClone({ ...DEFAULTS, ...parts });

/** Whether a value in a link marks its name as one variable. Not so for z_y, which may be an entry of z. */
const isNamedByValue = (name) => !/_\{?[a-z]/i.test(name);

export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value).replaceAll(",", ", "));

/** Return a lesson's link. `places` holds the player's step in the whole graph, then in each open box. */
export function toLink({ formula, values, names, hand, fixed, trained, lr, view, mode }, { places: [top, ...boxes] = [], practising }) {
  const link = new URLSearchParams({ f: formula });
  for (const [name, value] of Object.entries(values)) link.append(`.${name}`, asText(value).replaceAll(", ", ","));
  const lists = {
    name: names.filter((name) => !(name in values && isNamedByValue(name))),
    fixed,
    train: trained,
    in: boxes.map(({ box, step, steppedInto }) => `${box}${steppedInto ? "*" : "."}${step}`),
  };
  for (const [key, list] of Object.entries(lists)) for (const value of list) link.append(key, value);
  const step = Number.isFinite(top?.step) ? top.step : "";
  const rest = { hand: hand[0], entry: hand[1] || "", lr, view, mode, step, practice: practising ? 1 : "" };
  for (const [key, value] of Object.entries(rest)) if (![undefined, "", DEFAULTS[key]].includes(value)) link.append(key, value);
  return `#${link}`;
}

/** Return the lesson in a link, or null. Values stay text, which Python reads like typed input. */
export function fromLink(hash) {
  const link = new URLSearchParams(hash.slice(1));
  if (!link.has("f")) return null;
  const count = (key, otherwise) => (/^\d+$/.test(link.get(key)) ? Number(link.get(key)) : otherwise);
  const values = Object.fromEntries([...link].filter(([key]) => key[0] === ".").map(([key, text]) => [key.slice(1), text]));
  const boxes = link.getAll("in").map((text) => /^(.+)([.*])(\d+)$/.exec(text)).filter(Boolean);
  const inside = boxes.map(([, box, mark, step]) => ({ box, step: Number(step), steppedInto: mark === "*" }));
  return lesson({
    formula: link.get("f"),
    values,
    names: [...link.getAll("name"), ...Object.keys(values).filter(isNamedByValue)],
    hand: [link.get("hand") ?? "", count("entry", 0)],
    fixed: link.getAll("fixed"),
    trained: link.getAll("train"),
    lr: link.get("lr") ?? DEFAULTS.lr,
    view: link.get("view") === "solution" ? "solution" : "steps",
    mode: link.get("mode") === "forward" ? "forward" : "reverse",
    place: { places: [{ step: count("step", Infinity) }, ...inside], practising: link.has("practice") },
  });
}
