// The player as a page of its own, saved or in a notebook's frame.

import { Player } from "./player.js";

const { key } = document.getElementById("scenes").dataset;
const scenes = await unpack(document.getElementById("scenes").textContent);

/** Decode the scenes from gzipped JSON in base64. */
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Expand a scene's heat maps, of which levels.py keeps only the corners, into a path for each patch. */
function withPatches(scene) {
  const patches = (_, id, outlines) => {
    const numbers = outlines.match(/-?[\d.]+/g).map(Number);
    const [[left, top], [right, bottom], [down, across]] = [numbers, numbers.slice(-3), scene.grids[id]];
    const [width, height] = [(right - left) / across, (bottom - top) / down];
    const corner = (i) => `${left + (i % across) * width} ${top + Math.floor(i / across) * height}`;
    const patch = (_, i) => `<path id="${id}-patch${i}" d="M${corner(i)}h${width}v${height}h${-width}z"/>`;
    return Array.from({ length: down * across }, patch).join("");
  };
  return { ...scene, drawing: scene.drawing.replace(/<grid (\S+) (.+?)>/g, patches) };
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
