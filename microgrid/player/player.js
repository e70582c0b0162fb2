// The player, as a component: `new Player(root, host)`, where `root` holds player.html.
//
// A scene is { drawing, given, fills, steps, opens }, as levels.py packs it. A step is a list of moves, and a
// move has lines of working and the numbers that it writes into the picture. In practice, a move
// that asks stays hidden until it is answered.
//
// The host may give any of these:
//   describe(index)  for a step that came without its text: the whole step, or a promise of it
//   inside(entry)    for an entry of `opens`: the scene, or a promise of it, or nothing
//   onChange(state)  hears of each change, with what `load` takes to come back to it
//   keys             the element whose key presses count; `root` by default

import { Board } from "./board.js";
import { mark } from "./marking.js";
import { Picture } from "./picture.js";
import { Practice } from "./practice.js";

const MILLISECONDS_A_STEP = { forward: 900, backward: 2000 };

export class Player {
  #levels = []; // from the top scene to the one on show, each { scene, step, box, name, steppedInto }
  #records = {}; // of practice, by the boxes that lead to a scene
  #marked = ""; // what was last checked
  #timer = null;

  constructor(root, host = {}) {
    this.root = root;
    this.host = host;
    this.element = (id) => root.querySelector(`#${id}`);
    this.board = new Board(this.element);
    this.#wire();
  }

  /** Show a scene with a layout of its own, from the start or from a `state`. Step Infinity is the last, or in practice the first question. */
  async load(scene, { places = [{ step: 0 }], practising = false, records = {} } = {}) {
    this.#pause();
    this.#records = records;
    this.element("practice").checked = practising;
    const levels = [];
    for (const place of places) {
      const entry = scene.opens?.[place.box];
      if (levels.length) scene = entry?.name !== undefined && (await this.host.inside(entry));
      if (!scene) break; // a link may name a box that is not there
      levels.push({ ...place, name: entry?.name, scene, step: Math.min(place.step, scene.steps.length - 1) });
    }
    this.#enter(levels);
    if (practising && places.at(-1).step === Infinity) this.goTo(this.practice.unanswered[0]?.step ?? this.step);
  }

  /** Replace the scene's numbers by those from `numbers_json` in data.py, and keep the layout and the step. */
  update(numbers) {
    const { scene, step } = this.#level;
    this.#level.scene = { ...scene, ...numbers };
    this.#records = {};
    this.#startPractice();
    this.goTo(step);
  }

  get step() {
    return this.#level.step;
  }

  get state() {
    const places = this.#levels.map(({ scene, ...place }) => place);
    return { places, practising: this.#practising, records: this.#records };
  }

  goTo(index) {
    this.#level.step = Math.max(0, Math.min(this.#steps.length - 1, index));
    this.element("answer").value = this.#marked = "";
    this.#paint();
  }

  get #level() {
    return this.#levels.at(-1);
  }

  get #steps() {
    return this.#level.scene.steps;
  }

  get #atEnd() {
    return this.step === this.#steps.length - 1;
  }

  get #practising() {
    return this.element("practice").checked;
  }

  get #asked() {
    return this.#practising ? this.practice.unanswered.find(({ step }) => step === this.step) : undefined;
  }

  // Moving

  #jump(index) {
    this.#pause();
    this.goTo(index);
  }

  /** Move by one step. As in a debugger, the end of a box that was stepped into leads back out of it. */
  #move(by) {
    const leaves = () => this.#level.steppedInto && this.#steps[this.step + by]?.phase !== this.#steps[this.step].phase;
    if (leaves()) {
      this.#enter(this.#levels.slice(0, -1));
      if (by > 0) this.#move(by);
    } else if (by > 0 && this.#atEnd && this.#practising) {
      this.#paintEnd(true);
    } else {
      this.goTo(this.step + by);
    }
  }

  #stepBy(by) {
    this.#pause();
    if (by > 0 && this.#hasUnmarkedAnswer) this.#check();
    else this.#move(by);
    if (this.#asked) this.#focusOnWhatIsNext();
  }

  #play() {
    this.element("play").textContent = "Pause";
    this.#timer = setTimeout(() => {
      this.#move(1);
      if (this.#asked || (this.#atEnd && !this.#level.steppedInto)) this.#pause();
      else this.#play();
    }, MILLISECONDS_A_STEP[this.#steps[this.step].phase]);
  }

  #pause() {
    clearTimeout(this.#timer);
    this.#timer = null;
    this.element("play").textContent = "Play";
  }

  #togglePlay() {
    if (this.#timer) return this.#pause();
    if (this.#hasUnmarkedAnswer) return this.#check();
    if (this.#atEnd && !this.#level.steppedInto) this.goTo(0);
    this.#play();
  }

  // Opening

  /** Show the last of these nested scenes, with a trail of buttons back to the others. */
  #enter(levels) {
    this.#levels = levels;
    const { scene, step } = this.#level;
    for (const id of ["controls", "board"]) this.element(id).hidden = false;
    this.element("depth").hidden = levels.length === 1;
    this.element("into").hidden = !Object.keys(levels[0].scene.opens ?? {}).length;
    const crumbs = levels.map(({ name = "Top" }, i) => {
      const crumb = Object.assign(document.createElement("button"), { textContent: name });
      crumb.onclick = () => this.#leave(levels.length - 1 - i);
      return crumb;
    });
    this.element("trail").replaceChildren(...crumbs);
    this.element("trail").scrollLeft = this.element("trail").scrollWidth;
    this.picture = new Picture(this.element("picture"), scene, (box) => this.#onBox(box));
    this.#startPractice();
    this.board.reserve(scene.steps);
    this.goTo(step);
  }

  #onBox(box) {
    const { phase } = this.#steps[this.step];
    const visit = this.#steps.findIndex((step) => step.box === box && step.phase === phase);
    if (visit < 0) return;
    this.#jump(visit);
    this.#open(false);
  }

  /** Open the current step's box, and go to the start of the same pass inside it. */
  async #open(steppedInto) {
    const [levels, { box, phase }] = [this.#levels, this.#steps[this.step]];
    const entry = this.#level.scene.opens?.[box];
    if (!entry) return;
    this.#pause();
    const scene = await this.host.inside?.(entry);
    if (!scene || levels !== this.#levels) return; // the host failed, or a second click came first
    const step = scene.steps.findIndex((step) => step.phase === phase);
    this.#enter([...levels, { scene, step, box, name: entry.name, steppedInto }]);
  }

  #leave(count) {
    this.#pause();
    if (!count || count >= this.#levels.length) return;
    this.#enter(this.#levels.slice(0, -count));
    this.element("picture").focus({ preventScroll: true });
  }

  // Painting

  #paint() {
    const { element, step: index } = this;
    const [steps, step] = [this.#steps, this.#steps[index]];
    const pass = steps.filter(({ phase }) => phase === step.phase);
    const place = `${step.phase === "forward" ? "Forward" : "Backward"} ${pass.indexOf(step) + 1} of ${pass.length}`;
    const shown = this.#asked?.move ?? step.moves.length;
    const wasAnswering = element("question").contains(document.activeElement);
    this.root.dataset.phase = step.phase;
    this.root.classList.toggle("practising", this.#practising);
    element("place").textContent = place;
    element("tally").textContent = this.#practising ? this.practice.tally : "";
    Object.assign(element("slider"), { max: steps.length - 1, value: index, ariaValueText: place });
    // Not `disabled`, which would take the keyboard's focus away.
    element("previous").ariaDisabled = index === 0 && !this.#level.steppedInto;
    element("next").ariaDisabled = this.#atEnd && !this.#level.steppedInto && !this.#asked;
    element("into").ariaDisabled = !this.#level.scene.opens?.[step.box];
    this.#paintEnd(this.#practising && (!this.practice.unanswered.length || (this.#atEnd && !this.#asked)));
    const edge = step.moves[shown]?.question?.edge;
    this.picture.paint(this.#level.scene, index, shown, edge ? [edge] : step.edges);
    // These measure, so they come last: the browser then lays the page out only once.
    this.board.write(step, shown);
    this.board.tell("", "");
    this.picture.fit();
    if (wasAnswering) this.#focusOnWhatIsNext();
    if (step.title === undefined) this.#describe(steps, index);
    this.host.onChange?.(this.state);
  }

  /** Fetch a step's text from the host, and show it if that step is still the current one. */
  async #describe(steps, index) {
    const step = await this.host.describe?.(index);
    if (!step) return;
    steps[index] = step;
    if (steps === this.#steps && index === this.step) this.#paint();
  }

  #paintEnd(reached) {
    this.element("end").hidden = !reached;
    this.element("summary").textContent = reached ? this.practice.summary : "";
    this.element("again").hidden = !this.practice.questions.length;
  }

  // Practice

  #startPractice() {
    const path = this.#levels.map(({ box }) => box).join("/");
    this.practice = new Practice(this.#steps, (this.#records[path] ??= {}));
  }

  get #hasUnmarkedAnswer() {
    return Boolean(this.#asked) && ![this.#marked, ""].includes(this.element("answer").value.trim());
  }

  #check() {
    this.#marked = this.element("answer").value.trim();
    const { verdict, message } = mark(this.#marked, this.#steps[this.step].moves[this.#asked.move].question);
    this.#settle(verdict);
    this.board.tell(verdict, message);
  }

  /** Record a verdict on the current question, and move on if it is now answered. */
  #settle(verdict) {
    this.practice.note(this.#asked, verdict);
    if (verdict === "right" || verdict === "shown") return this.goTo(this.step);
    this.element("answer").select(); // so that the next try replaces it
    this.host.onChange?.(this.state);
  }

  #goToAQuestion(from) {
    const { unanswered } = this.practice;
    const next = unanswered.find(({ step }) => step >= from) ?? unanswered[0];
    this.#jump(this.#practising && next ? next.step : this.step);
    if (this.#asked) this.#focusOnWhatIsNext();
  }

  #focusOnWhatIsNext() {
    this.element(this.#asked ? "answer" : "next").focus({ preventScroll: true });
  }

  // Wiring

  #onKey(event) {
    const { target, key } = event;
    const answering = target === this.element("answer");
    const opens = !this.element("into").hidden;
    const actions = {
      ArrowLeft: () => this.#stepBy(-1),
      ArrowRight: () => this.#stepBy(1),
      ArrowDown: opens && (() => this.#open(true)),
      ArrowUp: opens && (() => this.#leave(1)),
      Home: () => this.#jump(0),
      End: () => this.#jump(Infinity),
      " ": !target.matches("button, input") && (() => this.#togglePlay()),
    };
    const typing = answering && target.value !== "";
    const action = answering && key === "Enter" ? () => this.#check() : !typing && actions[key];
    if (!action || !this.picture || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  }

  #wire() {
    const clicks = {
      previous: () => this.#stepBy(-1),
      next: () => this.#stepBy(1),
      play: () => this.#togglePlay(),
      into: () => this.#open(true),
      out: () => this.#leave(1),
      check: () => this.#check(),
      reveal: () => this.#settle("shown"),
      practice: () => this.#goToAQuestion(this.#atEnd ? 0 : this.step),
      again: () => {
        this.practice.reset();
        this.#goToAQuestion(0);
      },
    };
    for (const [id, action] of Object.entries(clicks)) this.element(id).addEventListener("click", action);
    this.element("slider").oninput = ({ target }) => this.#jump(target.valueAsNumber);
    (this.host.keys ?? this.root).addEventListener("keydown", (event) => this.#onKey(event));
    new ResizeObserver(() => this.picture?.fit()).observe(this.element("picture"));
    new ResizeObserver(([{ contentRect }]) => {
      const rewraps = this.picture && contentRect.width !== this.width; // a phone's keyboard takes only height
      this.width = contentRect.width;
      if (!rewraps) return;
      this.board.reserve(this.#steps);
      this.#paint();
    }).observe(this.root);
  }
}
