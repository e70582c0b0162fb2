// Stores each player's practice over a reload of the notebook, since sandboxed iframes have no storage.
window.microgridKeepsPlaces ??= (addEventListener("message", ({ source, data }) => {
  if (![...document.querySelectorAll("iframe.microgrid")].some((frame) => frame.contentWindow === source)) return;
  const key = `microgrid ${data.key}`;
  if (data.state) return sessionStorage.setItem(key, JSON.stringify(data.state));
  const state = JSON.parse(sessionStorage.getItem(key));
  if (state?.practising) source.postMessage({ key: data.key, state }, "*");
}), true);
