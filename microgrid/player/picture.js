// The picture of the graph in the player. It is drawn once; a step only changes texts and classes in it.

const SMALLEST_ZOOM = 0.69; // at which text is 11 px
const SCROLLING_ZOOM = 0.8; // at which a finger can hit the smallest box
const PHONE_WIDTH = 600;
const LARGEST_ZOOM = 1.5;
const MARGIN = 12; // pixels kept in view around what matters
const CLEARANCE = 14; // points between a badge's centre and the end of an edge
const NOT_YET = "?";
const NO_FILL = "#eceef1"; // of a heat map that is yet to come
const BACK_ARROW = `<marker id="back-arrow" viewBox="0 0 10 10" refX="8" refY="5" markerWidth="9" markerHeight="9"
  markerUnits="userSpaceOnUse" orient="auto-start-reverse"><path d="M0,0L10,5L0,10z"/></marker>`;

/** Read a shape's points from its attributes, since nothing can be measured in a hidden notebook tab. */
function pointsOf(shape) {
  const text = shape.getAttribute("d") ?? shape.getAttribute("points");
  return [...text.matchAll(/(-?[\d.]+),(-?[\d.]+)/g)].map(([, x, y]) => [Number(x), Number(y)]);
}

/** List the places on a box's outline where its numbered badge could go, the best first. */
function cornersOf(box) {
  const points = pointsOf(box.querySelector(":scope > path"));
  const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
  const [left, right, top, bottom] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
  const middle = (left + right) / 2;
  return [[left, top], [right, top], [middle, top - 3], [left, bottom], [right, bottom], [middle, bottom + 3]];
}

// These two write only what has changed, since any write makes the browser lay the page out again.
function setText(part, text) {
  if (part.textContent !== text) part.textContent = text;
}

function setAttribute(part, name, value) {
  if (part.getAttribute(name) !== value) part.setAttribute(name, value);
}

/** Squeeze a text into `width`, if given, so that a long number fits a layout made for shorter ones. */
function squeeze(part, width) {
  if (!width) return part.removeAttribute("textLength");
  setAttribute(part, "lengthAdjust", "spacingAndGlyphs");
  setAttribute(part, "textLength", `${width}`);
}

export class Picture {
  constructor(frame, scene, onClick) {
    this.frame = frame;
    // A host whose numbers all change at once may prefer the whole graph, though small.
    this.smallestZoom = Number(frame.parentElement.dataset.smallestZoom ?? SMALLEST_ZOOM);
    frame.innerHTML = scene.drawing;
    this.svg = frame.querySelector("svg");
    this.svg.insertAdjacentHTML("beforeend", BACK_ARROW);
    this.parts = new Map([...this.svg.querySelectorAll("[id]")].map((part) => [part.id, part]));
    this.size = { width: this.svg.width.baseVal.value, height: this.svg.height.baseVal.value };
    this.focus = [];
    this.taken = [
      ...[...this.svg.querySelectorAll(".edge > polygon")].flatMap((head) => pointsOf(head).slice(0, 3)),
      ...[...this.svg.querySelectorAll(".edge > path")].map((line) => pointsOf(line)[0]),
    ];
    const visited = [...new Set(scene.steps.map((step) => step.box))];
    this.badges = new Map(visited.map((box) => [box, this.#addBadge(box)]));
    for (const box of Object.keys(scene.opens ?? {})) this.parts.get(box).classList.add("opens");
    this.svg.onclick = ({ target }) => target.closest(".node") && onClick(target.closest(".node").id);
  }

  /** Add a box's numbered badge, on a corner that is clear of arrows and other badges. Return its text. */
  #addBadge(id) {
    const box = this.parts.get(id);
    const room = ([x, y]) => this.taken.reduce((least, [u, v]) => Math.min(least, Math.hypot(x - u, y - v)), CLEARANCE);
    const corners = cornersOf(box);
    const place = corners.find((x) => room(x) === CLEARANCE) ?? corners.sort((a, b) => room(b) - room(a))[0];
    this.taken.push(place);
    const disc = `<g class="badge" transform="translate(${place})"><circle r="7"/><text y="3"></text></g>`;
    box.insertAdjacentHTML("beforeend", disc);
    return box.querySelector(".badge text");
  }

  /** Show the step at `current`, with its first `shown` moves made. `fit` then brings it into view. */
  paint({ steps, given, squeezed = {}, fills }, current, shown, edges) {
    const step = steps[current];
    const writesOf = (some) => Object.assign({}, ...some.flatMap(({ moves }) => moves.map((move) => move.writes)));
    const fresh = writesOf([{ moves: step.moves.slice(0, shown) }]);
    const texts = { ...given, ...writesOf(steps.slice(0, current)), ...fresh };
    for (const id of Object.keys({ ...given, ...writesOf(steps) })) {
      const [part, text] = [this.parts.get(id), texts[id] ?? NOT_YET];
      if (!part) continue;
      setText(part, text);
      squeeze(part, squeezed[text]);
      part.classList.toggle("pending", !(id in texts));
      part.classList.toggle("fresh", id in fresh);
      fills[id]?.forEach((fill, i) => setAttribute(this.parts.get(`${id}-patch${i}`), "fill", id in texts ? fill : NO_FILL));
    }

    const pass = steps.filter(({ phase }) => phase === step.phase).map(({ box }) => box);
    for (const [box, badge] of this.badges) {
      const order = pass.indexOf(box) + 1;
      setText(badge, String(order || ""));
      this.parts.get(box).classList.toggle("visited", order <= pass.indexOf(step.box) + 1);
    }
    steps.forEach(({ phase, box, edges }, i) => {
      if (phase === "forward") for (const id of [box, ...edges]) this.parts.get(id).classList.toggle("ahead", i > current);
    });
    const active = new Set([step.box, ...edges].map((id) => this.parts.get(id)));
    for (const part of [...this.svg.querySelectorAll(".active"), ...active]) part.classList.toggle("active", active.has(part));

    const found = Object.keys(fresh).filter((id) => this.parts.has(id));
    this.focus = shown < step.moves.length ? [...edges, step.box] : [step.box, ...found];
  }

  /** Zoom to show the whole graph if that is legible, and otherwise scroll to the current step. */
  fit() {
    const zoomFor = ({ width, height }) =>
      Math.min((this.frame.offsetWidth - 2 * MARGIN) / width, (this.frame.offsetHeight - 2 * MARGIN) / height);
    const whole = zoomFor(this.size);
    if (whole >= (this.frame.offsetWidth > PHONE_WIDTH ? this.smallestZoom : SCROLLING_ZOOM)) return this.#zoom(Math.min(whole, LARGEST_ZOOM));
    this.#zoom(SCROLLING_ZOOM);
    const share = zoomFor(this.#around(this.focus));
    if (share < 1) this.#zoom(Math.max(SMALLEST_ZOOM, SCROLLING_ZOOM * share * 0.95));
    // If the focus does not all fit, its last part stays in view.
    for (const ids of [this.focus, this.focus.slice(-1)]) this.#scrollTo(this.#around(ids));
  }

  #zoom(zoom) {
    setAttribute(this.svg, "style", `width: ${this.size.width * zoom}px; height: ${this.size.height * zoom}px`);
  }

  /** Return the rectangle on the screen around the parts with these ids. */
  #around(ids) {
    const boxes = ids.map((id) => this.parts.get(id).getBoundingClientRect());
    const [left, top] = ["left", "top"].map((side) => Math.min(...boxes.map((box) => box[side])));
    const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...boxes.map((box) => box[side])));
    return new DOMRect(left, top, right - left, bottom - top);
  }

  /** Scroll a rectangle into view. `scrollIntoView` would scroll the notebook around the player too. */
  #scrollTo(box) {
    const view = this.frame.getBoundingClientRect();
    const overhang = (before, after) => (Math.min(before, after) < MARGIN ? (before - after) / 2 : 0);
    this.frame.scrollBy(
      overhang(box.left - view.left, view.right - box.right),
      overhang(box.top - view.top, view.bottom - box.bottom),
    );
  }
}
