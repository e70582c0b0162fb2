// The page holds a lesson: a formula, its values and what is on show. After each change it asks
// Python for the view, and paints the answer.

import { Descent } from "./descent.js";
import { Inputs } from "./inputs.js";
import { fromLink, lesson as newLesson, toLink } from "./link.js";
import { Player } from "./player.js";
import { plot, range } from "./plot.js";
import { ask, firstAnswer, started } from "./python.js";

const MILLISECONDS_TO_SETTLE = 250; // before the address changes: browsers limit how often it may
const MILLISECONDS_TO_READ = 5000;
const AT_THE_END = { places: [{ step: Infinity }] };

const element = (id) => document.getElementById(id);
const gallery = await (await fetch("gallery.json")).json();
let lesson; // as link.js has it
let scene = null; // the last that had a drawing, with the newest numbers
let changes = 0; // counts them, to tell an answer that is out of date
let asking = null;
let untold = false; // whether the player came to a step without text while a request was out
let linkTimer;

const isAtTheEnd = () => player.state.places[0].step === scene.steps.length - 1;
const subject = ({ formula, values, hand, mode } = lesson) => ({ formula, values, hand, mode });
const askAbout = (parts) => ask({ ...subject(), ...parts });

const player = new Player(document.querySelector(".player"), {
  async describe(step) {
    untold = Boolean(asking);
    if (!untold) return (await askAbout({ ask: "step", step })).step;
  },
  inside: async ({ path }) => (await askAbout({ ask: "inside", path })).scene,
  onChange: saveSoon,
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
    lesson.fixed = ticked ? lesson.fixed.filter((x) => x !== name) : [...lesson.fixed, name];
    saveSoon();
  },
});

const descent = new Descent(element, {
  ask: (count) => askAbout({ ask: "descent", count, lr: lesson.lr, chosen: inputs.names.filter((x) => !lesson.fixed.includes(x)) }),
  move: (values) => change({ values: { ...lesson.values, ...values } }),
});

// Asking

/** One request is out at a time, so a quick drag skips to where it has got. */
function change(parts) {
  Object.assign(lesson, parts);
  changes++;
  element("stage").classList.add("stale");
  return (asking ??= catchUp());
}

async function catchUp() {
  document.body.ariaBusy = true;
  try {
    for (let seen = 0; seen !== changes; ) await refresh((seen = changes));
  } finally {
    asking = null;
    document.body.ariaBusy = false;
  }
  if (untold) player.goTo(player.step);
  untold = false;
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

/** Python chooses the values of new inputs, and what is in hand if the old one has gone. */
function adopt({ inputs, curve }) {
  if (curve) lesson.hand = curve.hand;
  if (!inputs) return;
  const numbers = Object.entries(lesson.values).filter(([, x]) => !Array.isArray(x)); // for a name that returns
  const current = inputs.map(({ name, value }) => [name, value ?? lesson.values[name]]);
  lesson.values = Object.fromEntries([...numbers, ...current]);
}

// Painting

const markups = {};

/** Mathematics is slow to lay out, so what has not changed is left alone. */
function setMarkup(id, markup = "") {
  if (markups[id] !== markup) element(id).innerHTML = markups[id] = markup;
}

async function paint(answer) {
  const { error } = answer;
  element("stage").classList.remove("stale");
  setMarkup("reading", answer.reading);
  element("formula").ariaInvalid = Boolean(error?.parts);
  const defaults = Object.fromEntries((answer.inputs ?? []).map(({ name, value }) => [name, value]));
  if (answer.inputs) inputs.show(answer.inputs, { ...lesson, values: { ...defaults, ...lesson.values } });
  element("inputs").inert = !answer.inputs;
  element("descend").disabled = element("download").disabled = Boolean(error);
  element("flags").textContent = answer.scene?.flags.join(" ") ?? "";
  setMarkup("solution", answer.text);
  paintSlope(answer);
  paintStage(error);
  if (!error) await paintScene({ ...answer.scene, point: JSON.stringify([lesson.formula, answer.inputs, lesson.mode === "forward" && answer.curve.hand]) });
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
    await player.load(scene, place ?? { ...(isMidway ? { places: [places[0]] } : AT_THE_END), practising });
  } else if (before.point !== news.point) {
    // With the same numbers, as when another input is taken in hand, practice goes on.
    if (places.length > 1) await player.load(scene, { places, practising });
    else player.update(news);
  }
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
  element("formula").value = lesson.formula;
  element("lr").value = lesson.lr;
  element("mode").value = lesson.mode;
  element("gallery").value = gallery.find(({ formula }) => formula === lesson.formula)?.title ?? "";
  inputs.show([], lesson);
  return change({});
}

function save() {
  if (lesson.place) return history.replaceState(null, "", toLink(lesson, {}));
  const { places, practising } = player.state;
  const values = Object.fromEntries(Object.entries(lesson.values).filter(([name]) => inputs.names.includes(name)));
  const step = isAtTheEnd() ? undefined : places[0].step;
  const fixed = lesson.fixed.filter((name) => inputs.names.includes(name));
  history.replaceState(player.state, "", toLink({ ...lesson, values, fixed }, { step, practising }));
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
element("gallery").onchange = ({ target }) => open(newLesson({ ...gallery.find(({ title }) => title === target.value), mode: lesson.mode }));
element("formula").oninput = ({ target }) => {
  element("gallery").value = "";
  descent.forget();
  change({ formula: target.value });
};
element("lr").oninput = ({ target }) => {
  lesson.lr = target.value;
  saveSoon();
};
for (const view of ["steps", "solution"]) element(`show-${view}`).onclick = () => change({ view });
element("mode").onchange = ({ target }) => change({ mode: target.value, place: { ...AT_THE_END, practising: player.state.practising } });
element("share").onclick = share;
element("download").onchange = ({ target }) => download(target.value);
addEventListener("hashchange", ({ newURL }) => open(fromLink(new URL(newURL).hash) ?? newLesson(gallery[0])));

const linked = fromLink(location.hash);
if (linked && history.state) linked.place = history.state; // a reload keeps what practice has come to
open(linked ?? newLesson(gallery[0]));
element("status").textContent = "Starting Python…";
started.then(() => element("status").replaceChildren());
const isFirst = toLink(lesson, {}) === toLink(newLesson(gallery[0]), {}); // for a link, another would mislead
const first = isFirst && (await firstAnswer());
if (first && changes === 1 && asking) await paint(first);
