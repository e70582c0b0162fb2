// The player as a page of its own, saved or in a notebook's frame.

import { Player } from "./player.js";

const { key } = document.getElementById("scenes").dataset;
const scenes = await unpack(document.getElementById("scenes").textContent);

/** Decode the scenes from gzipped JSON in base64. */
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Expand a scene's heat maps, which levels.py packs as grid lines, into a path for each patch. */
function withPatches(scene) {
  const spans = (lines) => lines.split(",").map((to, i, all) => [all[i - 1], to]).slice(1);
  const patches = (_, id, xs, ys) =>
    spans(ys)
      .flatMap(([top, bottom]) => spans(xs).map(([left, right]) => `M${left} ${top}H${right}V${bottom}H${left}z`))
      .map((outline, i) => `<path id="${id}${i}" d="${outline}"/>`)
      .join("");
  return { ...scene, drawing: scene.drawing.replace(/<grid (\S+) (\S+) (\S+?)>/g, patches) };
}

/** Return the session's storage, or null in a sandboxed iframe, where notebook.js stores the state. */
function storage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

/** Store the player's state, so that it survives a reload. */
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
