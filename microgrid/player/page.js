// The player as a page of its own, saved or in a notebook's frame.

import { Player } from "./player.js";

const { key } = document.getElementById("scenes").dataset;
const scenes = JSON.parse(document.getElementById("scenes").textContent);

function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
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

const player = new Player(document.querySelector(".player"), {
  keys: document,
  inside: ({ key }) => scenes[key] && unpack(scenes[key]),
});
const first = await unpack(scenes[""]);
await player.load(first, JSON.parse(storage()?.getItem(key) ?? "{}"));
player.host.onChange = keep;
addEventListener("message", ({ source, data }) => source === parent && data.key === key && data.state && player.load(first, data.state));
if (!storage()) parent.postMessage({ key }, "*");
