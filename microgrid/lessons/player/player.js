// The player. The picture is drawn once; a step only changes texts and classes in it.
//
// A step is a list of moves. A move has lines of working and the numbers that it writes into the
// picture. In practice mode, a move with a question stays hidden until that is answered.

const SMALLEST_ZOOM = 0.58; // a picture that does not fit at this is not legible whole
const SCROLLING_ZOOM = 0.8;
const LARGEST_ZOOM = 1.5;
const MARGIN = 30; // pixels kept in view around the active node
const MILLISECONDS_A_STEP = { forward: 900, backward: 2000 };

const element = (id) => document.getElementById(id);
const data = JSON.parse(element("data").textContent);
const { drawing, steps, notYet } = typeof data === "string" ? await unzip(data) : data;
const picture = element("picture");
picture.innerHTML = drawing;
const svg = picture.querySelector("svg");
const natural = { width: svg.width.baseVal.value, height: svg.height.baseVal.value };
const written = new Set(steps.flatMap(({ moves }) => moves.flatMap((m) => Object.keys(m.writes))));
const passLength = steps.length / 2;

let current = 0;
let shown = 0; // how many moves of the current step are on show
let timer = null;

function unzip(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Moving

function goTo(index) {
  current = Math.max(0, Math.min(steps.length - 1, index));
  showMovesFrom(0);
}

function showMovesFrom(first) {
  const { moves } = steps[current];
  const asks = (move, i) => i >= first && move.question && element("practice").checked;
  shown = moves.some(asks) ? moves.findIndex(asks) : moves.length;
  element("answer").value = "";
  tell("", "");
  paintPicture();
  paintBoard();
  scrollToActive();
}

const openMove = () => steps[current].moves[shown];

function play() {
  if (current === steps.length - 1) goTo(0);
  element("play").textContent = "Pause";
  timer = setTimeout(() => {
    goTo(current + 1);
    if (current === steps.length - 1 || openMove()) pause();
    else play();
  }, MILLISECONDS_A_STEP[steps[current].phase]);
}

function pause() {
  clearTimeout(timer);
  timer = null;
  element("play").textContent = "Play";
}

const togglePlay = () => (timer ? pause() : play());

function jump(index) {
  pause();
  goTo(index);
}

// Painting

function paintPicture() {
  const step = steps[current];
  const done = step.moves.slice(0, shown);
  const writesOf = (moves) => new Map(moves.flatMap((move) => Object.entries(move.writes)));
  const fresh = writesOf(done);
  const texts = writesOf([...steps.slice(0, current).flatMap((s) => s.moves), ...done]);
  for (const id of written) {
    element(id).textContent = texts.get(id) ?? notYet;
    element(id).classList.toggle("pending", !texts.has(id));
    element(id).classList.toggle("fresh", fresh.has(id));
  }

  steps.forEach(({ phase, box }, i) => {
    if (phase !== step.phase) return;
    element(box).classList.toggle("visited", i <= current);
    element(box).querySelector(".badge text").textContent = (i % passLength) + 1;
  });
  steps.slice(0, passLength).forEach(({ box, edges }, i) => {
    for (const id of [box, ...edges]) element(id).classList.toggle("ahead", i > current);
  });

  const asked = openMove()?.question.edge;
  for (const part of svg.querySelectorAll(".active")) part.classList.remove("active");
  for (const id of [step.box, ...(asked ? [asked] : step.edges)]) element(id).classList.add("active");
}

function paintBoard() {
  const { phase, title, moves } = steps[current];
  const pass = phase === "forward" ? "Forward" : "Backward";
  const place = `${pass} ${(current % passLength) + 1} of ${passLength}`;
  const lines = moves.slice(0, shown).flatMap((move) => move.lines);
  lines.push(openMove()?.question.given ?? "");
  const wasAnswering = element("question").contains(document.activeElement);
  document.body.className = phase;
  element("place").textContent = place;
  element("title").innerHTML = title;
  element("working").innerHTML = lines.map((line) => `<p>${line}</p>`).join("");
  element("question").hidden = !openMove();
  element("prompt").innerHTML = openMove()?.question.prompt ?? "";
  element("slider").value = current;
  element("slider").setAttribute("aria-valuetext", place);
  // Not `disabled`, which would take the keyboard's focus away.
  element("previous").setAttribute("aria-disabled", current === 0);
  element("next").setAttribute("aria-disabled", current === steps.length - 1);
  if (wasAnswering) focusOnWhatIsNext();
  scrollBoard();
}

function tell(verdict, message) {
  element("feedback").className = verdict;
  element("feedback").innerHTML = message;
  scrollBoard();
}

// scrollIntoView would move the notebook around the player too.
function scrollBoard() {
  const busy = openMove() || element("feedback").textContent;
  element("board").scrollTop = busy ? element("board").scrollHeight : 0;
}

function scrollToActive() {
  // The edge that a question is about, as far as that leaves the box in view.
  for (const id of [openMove()?.question.edge, steps[current].box]) if (id) scrollToPart(id);
}

function scrollToPart(id) {
  const view = picture.getBoundingClientRect();
  const box = element(id).getBoundingClientRect();
  const overhang = (before, after) => Math.min(0, before - MARGIN) - Math.min(0, after - MARGIN);
  picture.scrollBy(
    overhang(box.left - view.left, view.right - box.right),
    overhang(box.top - view.top, view.bottom - box.bottom),
  );
}

function fitPicture() {
  const across = (picture.offsetWidth - 22) / natural.width;
  const down = (picture.offsetHeight - 22) / natural.height;
  const fit = Math.min(LARGEST_ZOOM, across, down);
  const zoom = fit < SMALLEST_ZOOM ? SCROLLING_ZOOM : fit;
  svg.style = `width: ${natural.width * zoom}px; height: ${natural.height * zoom}px`;
  scrollToActive();
}

/** A disc on the corner of a box, for its place in the order of visits. */
function addBadge(box) {
  // Read from the outline's points, since nothing can be measured in a hidden notebook tab.
  const points = [...box.querySelector("path").getAttribute("d").matchAll(/(-?[\d.]+),(-?[\d.]+)/g)];
  const [x, y] = [1, 2].map((axis) => Math.min(...points.map((point) => point[axis])) - 1);
  box.insertAdjacentHTML(
    "beforeend",
    `<g class="badge" transform="translate(${x} ${y})"><circle r="7"/><text y="3"/></g>`,
  );
}

// Practice

function focusOnWhatIsNext() {
  element(openMove() ? "answer" : "next").focus({ preventScroll: true });
}

function check() {
  const [verdict, message] = mark(element("answer").value, openMove().question);
  if (verdict === "right") showMovesFrom(shown + 1);
  else element("answer").select(); // so that the next try replaces it
  tell(verdict, message);
}

function togglePractice() {
  const first = steps.findIndex(({ moves }) => moves.some((move) => move.question));
  jump(element("practice").checked ? Math.max(current, first) : current);
  if (openMove()) focusOnWhatIsNext();
}

// Wiring

function step(by) {
  jump(current + by);
  if (openMove()) focusOnWhatIsNext();
}

function onKey(event) {
  const answering = event.target === element("answer");
  const actions = {
    ArrowLeft: () => step(-1),
    ArrowRight: () => step(1),
    Home: () => jump(0),
    End: () => jump(steps.length - 1),
    " ": !event.target.matches("button, input") && togglePlay,
  };
  const typing = answering && event.target.value !== "";
  const action = answering && event.key === "Enter" ? check : !typing && actions[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
}

element("previous").onclick = () => step(-1);
element("next").onclick = () => step(1);
element("play").onclick = togglePlay;
element("slider").max = steps.length - 1;
element("slider").oninput = (event) => jump(event.target.valueAsNumber);
element("practice").onchange = togglePractice;
element("check").onclick = check;
element("reveal").onclick = () => showMovesFrom(shown + 1);
document.addEventListener("keydown", onKey);
steps.slice(0, passLength).forEach(({ box }, i) => {
  addBadge(element(box));
  element(box).onclick = () => jump(current < passLength ? i : steps.length - 1 - i);
});

element("controls").hidden = element("board").hidden = false;
new ResizeObserver(fitPicture).observe(picture);
goTo(0);
