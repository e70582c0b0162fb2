// Keeps practice for the players' frames over a reload of the notebook. One listener serves them all.
window.microgridKeepsPlaces ??= (addEventListener("message", ({ source, data }) => {
  if (![...document.querySelectorAll("iframe.microgrid")].some((frame) => frame.contentWindow === source)) return;
  const key = `microgrid ${data.key}`;
  if (data.state) return sessionStorage.setItem(key, JSON.stringify(data.state));
  const state = JSON.parse(sessionStorage.getItem(key));
  if (state?.practising) source.postMessage({ key: data.key, state }, "*");
}), true);
