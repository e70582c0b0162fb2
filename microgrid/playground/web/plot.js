// Draws line plots in SVG, from points that Python computed.

const [WIDTH, HEIGHT] = [340, 170];
const [LEFT, RIGHT, TOP, BOTTOM] = [44, WIDTH - 10, 18, HEIGHT - 20];
const FAR = 1e4; // pixels; browsers draw wrongly at much greater distances

export const brief = (number, digits = 3) => String(Number(number.toPrecision(digits))).replace("-", "−");

function add(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

function ticks([low, high]) {
  const rough = (high - low) / 5;
  const gap = [1, 2, 5, 10].map((x) => x * 10 ** Math.floor(Math.log10(rough))).find((x) => x >= rough);
  const first = Math.ceil(low / gap);
  return Array.from({ length: 6 }, (_, i) => (first + i) * gap).filter((x) => x <= high);
}

/** Return the y-axis range for these heights. Spikes are cut off, or they would flatten the rest. */
export function range(heights, kept = []) {
  const sorted = heights.filter((y) => y !== null).sort((a, b) => a - b);
  const at = (share) => sorted[Math.round(share * (sorted.length - 1))];
  const reach = 2 * (at(0.9) - at(0.1)) || Infinity;
  const ends = sorted.length ? [Math.max(at(0), at(0.1) - reach), Math.min(at(1), at(0.9) + reach), ...kept] : kept;
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const margin = high - low > 1e-9 * Math.abs(high) ? high / 16 - low / 16 : Math.abs(high) / 2 || 1;
  return [low - margin, high + margin];
}

function drawAxes(svg, across, up, names, toX, toY) {
  svg.replaceChildren();
  svg.setAttribute("viewBox", `0 0 ${WIDTH} ${HEIGHT}`);
  svg.ariaLabel = `${names[1]} against ${names[0]}`;
  for (const x of ticks(across)) {
    add(svg, "path", { class: x ? "grid" : "axis", d: `M${toX(x)} ${TOP}V${BOTTOM}` });
    add(svg, "text", { x: toX(x), y: BOTTOM + 14, "text-anchor": "middle" }, brief(x));
  }
  for (const y of ticks(up)) {
    add(svg, "path", { class: y ? "grid" : "axis", d: `M${LEFT} ${toY(y)}H${RIGHT}` });
    const label = y && (Math.abs(y) >= 1e5 || Math.abs(y) < 1e-3) ? y.toExponential(1).replace(/\.0|\+/g, "") : brief(y, 5);
    add(svg, "text", { x: LEFT - 5, y: toY(y) + 4, "text-anchor": "end" }, label);
  }
  add(svg, "text", { class: "caption", x: LEFT, y: TOP - 6 }, svg.ariaLabel);
  const size = { x: LEFT, y: TOP, width: RIGHT - LEFT, height: BOTTOM - TOP };
  return [add(svg, "svg", { ...size, viewBox: Object.values(size).join(" ") }), add(svg, "g", {})];
}

const drawn = new WeakMap(); // by plot: what its axes show, and the layers that stand on them

/** Draw a plot. `lines` has a list of points for each class of line. A point whose height is null leaves a gap. */
export function plot(svg, { across, up, names, lines, dot }) {
  const scale = ([low, high], from, to) => (x) => from + ((x - low) / (high - low)) * (to - from);
  const [toX, toY] = [scale(across, LEFT, RIGHT), scale(up, BOTTOM, TOP)];
  const axes = JSON.stringify([across, up, names]);
  if (drawn.get(svg)?.axes !== axes) drawn.set(svg, { axes, layers: drawAxes(svg, across, up, names, toX, toY) });
  const [clipped, above] = drawn.get(svg).layers;
  clipped.replaceChildren();
  above.replaceChildren();
  for (const [kind, points] of Object.entries(lines)) {
    const side = (y) => (y > up[1]) - (y < up[0]);
    const d = points.map(([x, y], i) => {
      if (y === null) return "";
      const last = points[i - 1]?.[1] ?? null;
      const breaks = last === null || (points.length > 2 && side(last) * side(y) < 0);
      return `${breaks ? "M" : "L"}${toX(x)} ${points.length > 2 ? Math.max(-FAR, Math.min(FAR, toY(y))) : toY(y)}`;
    });
    add(clipped, "path", { class: kind, d: d.join("") });
  }
  if (dot[1] === null) add(above, "path", { class: "undefined", d: `M${toX(dot[0])} ${TOP}V${BOTTOM}` });
  else add(above, "circle", { cx: toX(dot[0]), cy: toY(dot[1]), r: 4.5 });
}
