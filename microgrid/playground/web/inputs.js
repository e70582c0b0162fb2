// A row for each input: a slider, a field and its gradient. An array has a button for each entry,
// and its slider moves the one that is pressed.

import { asText } from "./link.js";
import { brief } from "./plot.js";

const entriesOf = (value) => [value].flat(Infinity);

/** Shorten a value for its text field. Long numbers, such as descent produces, keep their first digits. */
function shortened(value) {
  if (Array.isArray(value)) return value.map(shortened);
  return typeof value === "number" && Number(value.toPrecision(12)) !== value ? Number(value.toPrecision(4)) : value;
}

function withEntry(value, place, number) {
  let i = 0;
  const copy = (x) => (Array.isArray(x) ? x.map(copy) : i++ === place ? number : x);
  return copy(value);
}

class Row {
  place = 0; // the index of the entry that the slider moves
  span = 0;

  /** The row reports changes through `host`, by `onValue(name, value)`, `onHand(name, place)` and `onTick(name, ticked)`. */
  constructor({ name, label }, host) {
    this.element = document.getElementById("input-row").content.firstElementChild.cloneNode(true);
    [this.tick, this.slider, this.field] = this.element.querySelectorAll("input");
    [this.grad, this.entries] = this.element.querySelectorAll(".grad, .entries");
    this.element.querySelector(".name span").innerHTML = label;
    this.element.dataset.name = name;
    this.tick.ariaLabel = `Descend on ${name}`;
    this.slider.ariaLabel = `Slide ${name}`;
    this.field.ariaLabel = `Value of ${name}`;
    this.tick.onchange = () => host.onTick(name, this.tick.checked);
    this.slider.onfocus = this.slider.onpointerdown = this.field.onfocus = () => host.onHand(name, this.place);
    this.slider.oninput = () => {
      const value = withEntry(this.value, this.place, this.slider.valueAsNumber);
      this.field.value = asText(shortened(value));
      host.onValue(name, value, this.place);
    };
    this.field.oninput = () => {
      this.span = 0;
      host.onValue(name, this.field.value, this.place);
    };
    this.entries.onclick = ({ target }) => target.value && host.onHand(name, Number(target.value));
  }

  /** Update the row. `held` is the lesson's value: text being typed, or numbers newer than `value`. */
  show({ value, span, grad, isIndex }, held, { ticked, place }) {
    this.tick.checked = ticked;
    this.tick.disabled = isIndex;
    this.grad.textContent = isIndex ? "index" : grad;
    this.field.ariaInvalid = value === null;
    this.slider.disabled = value === null || isIndex;
    this.element.classList.toggle("in-hand", place !== undefined);
    const text = asText(shortened(held));
    if (this.field !== document.activeElement && this.field.value !== text) this.field.value = text;
    if (value === null) return;
    this.value = typeof held === "string" ? value : held;
    const entries = entriesOf(this.value);
    this.place = Math.min(place ?? this.place, entries.length - 1);
    if (!this.span || typeof held === "string" || Math.abs(entries[this.place]) > this.span) {
      this.span = span;
      Object.assign(this.slider, { min: -this.span, max: this.span, step: 10 ** Math.floor(Math.log10(this.span) - 2) });
    }
    this.slider.value = entries[this.place];
    this.#showEntries(Array.isArray(this.value) ? entries : []);
  }

  #showEntries(entries) {
    this.element.classList.toggle("array", entries.length > 0);
    if (this.entries.children.length !== entries.length) {
      this.entries.replaceChildren(...entries.map((_, value) => Object.assign(document.createElement("button"), { value: `${value}` })));
    }
    this.entries.style.setProperty("--columns", this.value[0]?.length ?? entries.length);
    entries.forEach((x, i) => Object.assign(this.entries.children[i], { textContent: brief(x), ariaPressed: i === this.place }));
  }
}

export class Inputs {
  #rows = new Map();

  constructor(element, host) {
    Object.assign(this, { element, host });
  }

  get names() {
    return [...this.#rows.keys()];
  }

  /** The names of the ticked inputs, which descent moves. */
  get ticked() {
    return this.names.filter((name) => this.#rows.get(name).tick.checked);
  }

  span(name) {
    return this.#rows.get(name)?.span || undefined;
  }

  show(inputs, { values, hand, fixed, trained }) {
    if (JSON.stringify(this.names) !== JSON.stringify(inputs.map(({ name }) => name))) {
      this.#rows = new Map(inputs.map((input) => [input.name, this.#rows.get(input.name) ?? new Row(input, this.host)]));
      this.element.replaceChildren(...[...this.#rows.values()].map((row) => row.element));
    }
    for (const input of inputs) {
      const place = input.name === hand[0] ? hand[1] : undefined;
      const ticked = !input.isIndex && !fixed.includes(input.name) && (input.isTrained || trained.includes(input.name));
      this.#rows.get(input.name).show(input, values[input.name], { ticked, place });
    }
  }
}
