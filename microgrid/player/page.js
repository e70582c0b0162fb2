// The player as a page of its own, saved or in a notebook's frame.

import { Player } from "./player.js";

const { key } = document.getElementById("scenes").dataset;
const scenes = await unpack(document.getElementById("scenes").textContent);

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** The scene with a path for each patch of its heat maps, which depth.py packs as grids. */
function withPatches(scene) {
  const spans = (lines) => lines.split(",").map((to, i, all) => [all[i - 1], to]).slice(1);
  const patches = (_, id, xs, ys) =>
    spans(ys)
      .flatMap(([top, bottom]) => spans(xs).map(([left, right]) => `M${left} ${top}H${right}V${bottom}H${left}z`))
      .map((outline, i) => `<path id="${id}${i}" d="${outline}"/>`)
      .join("");
  return { ...scene, drawing: scene.drawing.replace(/<grid (\S+) (\S+) (\S+?)>/g, patches) };
}

// A sandboxed frame has no storage, so notebook.js keeps its place for it.
function storage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

function keep(state) {
  if (storage()) storage().setItem(key, JSON.stringify(state));
  else parent.postMessage({ key, state }, "*");
}

const root = document.querySelector(".player");
// With a whole window to itself, as on a projector, the graph shows whole down to text of 9 px.
if (parent === window) root.dataset.smallestZoom = 0.58;
const player = new Player(root, {
  keys: document,
  inside: ({ key }) => withPatches(scenes[key]),
});
const first = withPatches(scenes[""]);
await player.load(first, JSON.parse(storage()?.getItem(key) ?? "{}"));
player.host.onChange = keep;
addEventListener("message", ({ source, data }) => source === parent && data.key === key && data.state && player.load(first, data.state));
if (!storage()) parent.postMessage({ key }, "*");
