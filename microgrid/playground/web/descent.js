// "Descend": Python works out the whole path, and the page walks along it and draws the loss.

import { brief, plot, range } from "./plot.js";

const MILLISECONDS = 2500; // how long the whole animation takes, if the machine keeps up
const MOST_MILLISECONDS_A_STEP = 300;

export class Descent {
  #start = null; // the values before the first step
  #losses = [];
  #walk = null; // a token that identifies the running animation

  /** `host.ask(count)` returns the path, and `host.move(values)` resolves once the values are displayed. */
  constructor(element, host) {
    Object.assign(this, { element, host });
    element("descend").onclick = () => (this.#walk ? this.#stop() : this.#descend());
    element("undo").onclick = () => {
      host.move(this.#start);
      this.forget();
    };
  }

  /** Stop, and clear the loss curve. Call this when anything else changes the problem. */
  forget() {
    if (!this.#start && !this.#walk && !this.element("descent-note").textContent) return;
    this.#stop();
    [this.#start, this.#losses] = [null, []];
    this.#paint("");
  }

  #stop() {
    this.#walk = null;
    this.element("descend").textContent = "Descend";
  }

  async #descend() {
    const walk = (this.#walk = {});
    this.element("descend").textContent = "Stop";
    const { path, losses, stopped, error } = await this.host.ask(Number(this.element("count").value));
    const [earlier, began] = [this.#losses.slice(0, -1), performance.now()];
    const last = error ? 0 : path.length - 1;
    const pace = Math.min(MILLISECONDS / last, MOST_MILLISECONDS_A_STEP);
    for (let step = 0; step < last && walk === this.#walk; ) {
      step = Math.min(last, Math.max(step + 1, Math.floor((performance.now() - began) / pace)));
      this.#start = { ...path[0], ...this.#start };
      this.#losses = [...earlier, ...losses.slice(0, step + 1)];
      this.#paint("", earlier.length + last);
      await this.host.move(path[step]);
      await new Promise((resume) => setTimeout(resume, began + step * pace - performance.now()));
    }
    if (walk !== this.#walk) return;
    this.#stop();
    this.#paint(error?.message ?? (stopped && `${stopped} Try a lower rate.`));
  }

  #paint(trouble, length = this.#losses.length - 1) {
    const [losses, svg] = [this.#losses, this.element("loss-plot")];
    const points = [...losses.entries()];
    const progress = points.length ? `From ${brief(losses[0])} to ${brief(losses.at(-1))} by step ${losses.length - 1}.` : "";
    const appears = svg.hasAttribute("hidden") && points.length;
    this.element("descent-note").textContent = `${progress} ${trouble}`.trim();
    this.element("undo").hidden = !points.length;
    svg.toggleAttribute("hidden", !points.length);
    if (!points.length) return;
    plot(svg, { across: [0, Math.max(length, 5)], up: range([], losses), names: ["step", "Loss"], lines: { curve: points }, dot: points.at(-1) });
    if (appears) this.element("descent").scrollIntoView({ block: "nearest" });
  }
}
