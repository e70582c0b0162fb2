// The playground's main script. The page's state is a lesson: a formula, its values and what is on
// display. After each change, the page asks Python for the results and paints them.

import { Descent } from "./descent.js";
import { Inputs } from "./inputs.js";
import { fromLink, lesson as newLesson, toLink } from "./link.js";
import { Player } from "./player.js";
import { plot, range } from "./plot.js";
import { ask, firstAnswer, started } from "./python.js";

const MILLISECONDS_TO_SETTLE = 250; // wait before updating the URL, since browsers limit how often it may change
const MILLISECONDS_TO_READ = 5000;
const AT_THE_END = { places: [{ step: Infinity }] };

const element = (id) => document.getElementById(id);
const gallery = await (await fetch("gallery.json")).json();
let lesson; // its fields are listed in link.js; `hand` is the selected input and entry
let scene = null; // the latest drawing, with the latest numbers
let changes = 0; // how many changes were made, to recognize an answer that is out of date
let asking = null;
let needsStepText = false; // whether the player came to a step without text while a request was out
let linkTimer;
let shownValues = {}; // the value of every input, whether the lesson gives it or Python chose it
let lastPlace = null; // the player's state, but null while a scene is being loaded
let isAllSelected = false; // whether what is being typed replaces the whole formula

const isAtTheEnd = () => player.state.places[0].step === scene.steps.length - 1;
const subject = ({ formula, values, names, hand, mode } = lesson) => ({ formula, values, names, hand, mode });
const without = (list, names) => list.filter((name) => !names.includes(name));
const exampleLesson = (example) => newLesson({ ...example, trained: without(Object.keys(example.values), example.fixed ?? []) });
const askAbout = (parts) => ask({ ...subject(), ...parts });

const player = new Player(document.querySelector(".player"), {
  async describe(step) {
    needsStepText = Boolean(asking);
    if (!needsStepText) return (await askAbout({ ask: "step", step })).step;
  },
  inside: async ({ path }) => (await askAbout({ ask: "inside", path })).scene,
  onChange(state) {
    if (lastPlace && lastPlace.places.length !== state.places.length) branch(lastPlace);
    lastPlace &&= state;
    saveSoon();
  },
});

const inputs = new Inputs(element("inputs"), {
  onValue(name, value, place) {
    descent.forget();
    change({ values: { ...lesson.values, [name]: value }, hand: [name, place] });
  },
  onHand(name, place) {
    if (lesson.hand[0] !== name || lesson.hand[1] !== place) change({ hand: [name, place] });
  },
  onTick(name, ticked) {
    for (const list of ["fixed", "trained"]) lesson[list] = without(lesson[list], [name]);
    lesson[ticked ? "trained" : "fixed"].push(name);
    paintTrained();
    saveSoon();
  },
});

const descent = new Descent(element, {
  ask: (count) => askAbout({ ask: "descent", count, lr: lesson.lr, chosen: inputs.ticked }),
  move: (values) => change({ values: { ...lesson.values, ...values } }),
});

// Asking

/** Update the lesson and refresh the page. Only one request runs at a time, so a quick drag skips values. */
function change(parts) {
  Object.assign(lesson, parts);
  changes++;
  element("stage").classList.add("stale");
  return (asking ??= catchUp());
}

/** Refresh the page until no change is left unanswered. */
async function catchUp() {
  document.body.ariaBusy = true;
  try {
    for (let seen = 0; seen !== changes; ) await refresh((seen = changes));
  } finally {
    asking = null;
    document.body.ariaBusy = false;
  }
  if (needsStepText) player.goTo(player.step);
  needsStepText = false;
  saveSoon();
}

async function refresh(seen) {
  const [asked, about, { formula, hand, mode, view, place }] = [lesson, subject(), lesson];
  const step = Math.min(place?.places[0].step ?? (isAtTheEnd() ? Infinity : player.step), Number.MAX_SAFE_INTEGER);
  const answer = await ask({ ...about, step, span: inputs.span(hand[0]), layout: place ? null : scene.layout });
  if (view === "solution" && !answer.error) Object.assign(answer, await ask({ ...about, ask: "solution.html" }));
  if (asked !== lesson || formula !== lesson.formula || mode !== lesson.mode) return;
  if (seen === changes) adopt(answer);
  await paint(answer);
}

/**
 * Copy the selected input, and the values as Python read them, into the lesson.
 * Default values are not copied, so that their shapes can keep following the formula.
 */
function adopt({ inputs, curve }) {
  if (curve) lesson.hand = curve.hand;
  const read = (inputs ?? []).filter(({ name, value }) => name in lesson.values && value !== null);
  lesson.values = { ...lesson.values, ...Object.fromEntries(read.map(({ name, value }) => [name, value])) };
}

// Painting

const markups = {};

/** Set an element's HTML, unless it is unchanged: MathML is slow to lay out. */
function setMarkup(id, markup = "") {
  if (markups[id] !== markup) element(id).innerHTML = markups[id] = markup;
}

async function paint(answer) {
  const { error } = answer;
  element("stage").classList.remove("stale");
  setMarkup("reading", answer.reading);
  element("formula").ariaInvalid = Boolean(error?.parts);
  shownValues = Object.fromEntries((answer.inputs ?? []).map(({ name, value }) => [name, value]));
  if (answer.inputs) inputs.show(answer.inputs, { ...lesson, values: { ...shownValues, ...lesson.values } });
  paintTrained();
  paintCures("cures", answer.cures);
  paintCures("offers", element("gallery").value ? [] : answer.offers);
  element("inputs").inert = !answer.inputs;
  element("descend").disabled = element("download").disabled = Boolean(error);
  element("flags").textContent = answer.scene?.flags.join(" ") ?? "";
  setMarkup("solution", answer.text);
  paintSlope(answer);
  paintStage(error);
  if (!error) await paintScene({ ...answer.scene, point: JSON.stringify([lesson.formula, answer.inputs, lesson.mode === "forward" && answer.curve.hand]) });
}

function paintTrained() {
  const [moved, kept] = [inputs.ticked, without(inputs.names, inputs.ticked)];
  const text = moved.length ? `Trains ${moved.join(", ")}${kept.length ? `, and keeps ${kept.join(", ")} fixed` : ""}.` : "Tick an input to train it.";
  if (element("trained").textContent !== text) element("trained").textContent = text;
}

function paintCures(id, cures = []) {
  if (markups[id] === (markups[id] = JSON.stringify(cures))) return;
  const button = (cure) => Object.assign(document.createElement("button"), { textContent: cure.label, onclick: () => apply(cure) });
  element(id).replaceChildren(...cures.map(button));
}

function paintStage(error) {
  element("error").hidden = !error;
  element("error-message").textContent = error?.message ?? "";
  const [before, part, after] = error?.parts ?? [];
  const mark = Object.assign(document.createElement("mark"), { textContent: part || " " });
  element("error-place").replaceChildren(...(error?.parts ? [before, mark, after] : []));
  element("solution").hidden = Boolean(error) || lesson.view !== "solution";
  player.root.classList.toggle("away", Boolean(error) || lesson.view !== "steps");
  for (const view of ["steps", "solution"]) element(`show-${view}`).ariaPressed = lesson.view === view;
}

async function paintScene(news) {
  const { places, practising } = player.state;
  const { place } = lesson;
  const [before, isMidway] = [scene, scene && !isAtTheEnd()];
  scene = { ...scene, ...news };
  delete lesson.place;
  if (news.drawing) {
    await load(place ?? { ...(isMidway && !practising ? { places: [places[0]] } : AT_THE_END), practising });
  } else if (before.point !== news.point) {
    // With the same numbers, as when another input is selected, the player is left alone and practice goes on.
    if (places.length > 1) await load({ places, practising });
    else player.update(news);
  }
}

async function load(place) {
  lastPlace = null;
  await player.load(scene, place);
  lastPlace = player.state;
}

function paintSlope({ curve, tangent }) {
  const heights = curve?.points.map(([, y]) => y) ?? [];
  const y = tangent?.y ?? null;
  element("slope").hidden = y === null && heights.every((x) => x === null);
  element("slopes").hidden = !tangent;
  element("remark").textContent = tangent?.remark ?? "";
  if (element("slope").hidden) return;
  plot(element("tangent-plot"), {
    across: [-curve.span, curve.span],
    up: range(heights, y === null ? [] : [y]),
    names: [curve.name, tangent?.output ?? "The output"],
    lines: { curve: curve.points, tangent: tangent?.line ?? [] },
    dot: [curve.x, y],
  });
  setMarkup("gradient-name", tangent?.name);
  for (const id of ["gradient", "difference", "h"]) element(id).textContent = tangent?.[id] ?? "";
}

function say(text) {
  element("status").textContent = text;
  setTimeout(() => element("status").textContent === text && element("status").replaceChildren(), MILLISECONDS_TO_READ);
}

// Lessons and links

function open(next) {
  descent.forget();
  lesson = { place: AT_THE_END, ...next };
  shownValues = {};
  if (element("formula").value !== lesson.formula) element("formula").value = lesson.formula;
  element("lr").value = lesson.lr;
  element("mode").value = lesson.mode;
  element("gallery").value = gallery.find(({ formula }) => formula === lesson.formula)?.title ?? "";
  inputs.show([], lesson);
  return change({});
}

/** Write the lesson and the player's position into the URL. */
function save(state = lesson.place ?? player.state) {
  const isShown = (name) => name in shownValues;
  const values = Object.entries({ ...shownValues, ...lesson.values }).filter(([name]) => isShown(name) || !Object.keys(shownValues).length);
  const isAtRest = !lesson.place && state.places.length === 1 && state.places[0].step === scene.steps.length - 1;
  const link = toLink({ ...lesson, values: Object.fromEntries(values) }, isAtRest ? { ...state, ...AT_THE_END } : state);
  history.replaceState(state, "", link);
}

/** Start a new entry in the browser's history, so that Back returns to the current state. */
function branch(state) {
  save(state);
  history.pushState(null, "");
}

/** Open the lesson that the URL describes, or else the first example. */
function follow() {
  clearTimeout(linkTimer);
  const linked = fromLink(location.hash) ?? exampleLesson(gallery[0]);
  return open(history.state ? { ...linked, place: history.state } : linked); // history.state also keeps the progress of practice
}

/** Make the change that a button beside an error offers. */
function apply({ formula = lesson.formula, names = [], forget = [] }) {
  branch();
  descent.forget();
  element("formula").value = formula;
  const values = Object.fromEntries(Object.entries(lesson.values).filter(([name]) => !forget.includes(name)));
  change({ formula, values, names: [...lesson.names, ...names] });
}

/** Whether an edit replaced most of the formula. If so, the values, ticks and learning rate are reset. */
function isNewFormula(before, after) {
  const alike = (at) => {
    let count = 0;
    while (count < before.length && at(before, count) === at(after, count)) count++;
    return count;
  };
  return isAllSelected || alike((text, i) => text[i]) + alike((text, i) => text.at(-1 - i)) < before.length / 2;
}

function saveSoon() {
  clearTimeout(linkTimer);
  linkTimer = setTimeout(() => asking || save(), MILLISECONDS_TO_SETTLE);
}

async function share() {
  save();
  try {
    await navigator.clipboard.writeText(location.href);
    say("The link is copied.");
  } catch {
    say("Copy the link from the address bar.");
  }
}

async function download(name) {
  element("download").value = "";
  const { text, error } = await askAbout({ ask: name });
  if (error) return say(error.message);
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Starting

element("gallery").append(...gallery.map(({ title }) => new Option(title)));
element("gallery").onchange = ({ target }) => {
  const example = gallery.find(({ title }) => title === target.value);
  branch();
  open({ ...exampleLesson(example), mode: lesson.mode });
};
element("formula").addEventListener("beforeinput", ({ target }) => {
  isAllSelected = target.value !== "" && target.selectionEnd - target.selectionStart === target.value.length;
});
element("formula").oninput = ({ target: { value: formula } }) => {
  element("gallery").value = "";
  descent.forget();
  if (!isNewFormula(lesson.formula, formula)) return change({ formula });
  isAllSelected = false;
  branch();
  open(newLesson({ formula, mode: lesson.mode, view: lesson.view, place: { ...AT_THE_END, practising: player.state.practising } }));
};
element("lr").oninput = ({ target }) => {
  lesson.lr = target.value;
  saveSoon();
};
for (const view of ["steps", "solution"]) element(`show-${view}`).onclick = () => change({ view });
element("mode").onchange = ({ target }) => change({ mode: target.value, place: { ...AT_THE_END, practising: player.state.practising } });
element("share").onclick = share;
element("download").onchange = ({ target }) => download(target.value);
addEventListener("popstate", follow);

follow();
element("status").textContent = "Starting Python…";
started.then(() => element("status").replaceChildren());
const isFirst = toLink(lesson, {}) === toLink(exampleLesson(gallery[0]), {}); // the precomputed answer fits only the first example
const first = isFirst && (await firstAnswer());
if (first && changes === 1 && asking) await paint(first);
