// The practice page: a button under each table, the marks, and answers that outlast a reload.

import { markAll } from "./follow.js";

const { paper, problems } = JSON.parse(document.getElementById("practice").textContent);
const STORE = `microgrid-practice-${paper}`;

/** Run an action on the local storage, or return null if the browser refuses it. */
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    return null;
  }
}

const stored = () => withStorage((storage) => JSON.parse(storage.getItem(STORE))) ?? [];
const blank = () => ({ typed: [], isChecked: false });

/** Apply a change to one problem's stored work, reading it afresh since another tab may have written. */
function keep(place, change) {
  const all = stored();
  change((all[place] ??= blank()));
  withStorage((storage) => storage.setItem(STORE, JSON.stringify(all)));
}

function summary({ fields, points }, marks) {
  const count = (verdict) => marks.filter((x) => x.verdict === verdict).length;
  const credit = count("right") + count("follows");
  const score = points ? ` Points: ${+((points * credit) / marks.length).toFixed(1)} of ${points}.` : "";
  if (count("right") === marks.length) return `<strong>All ${marks.length} are right.</strong>${score}`;
  const words = { right: "right", follows: "followed through", wrong: "wrong", unclear: "unclear", empty: "empty" };
  const counts = Object.entries(words).flatMap(([verdict, word]) => (count(verdict) ? [`${count(verdict)} ${word}`] : []));
  const tally = `Credit for ${credit} of ${marks.length}: ${counts.join(", ")}.${score}`;
  const slip = marks.findIndex(({ verdict }) => verdict === "wrong");
  return slip < 0 ? tally : `<strong>The first slip is in ${fields[slip].name}.</strong> ${tally}`;
}

const copyOf = (template) => document.getElementById(template).content.firstElementChild.cloneNode(true);

/** Add a field to its cell of the table, and return its <input>, whose next sibling holds the feedback. */
function addField(table, { row, column, label, text, question }, id) {
  const cell = table.tBodies[0].rows[row].cells[column];
  if (label) cell.appendChild(copyOf("blank")).querySelector("span").innerHTML = label;
  const [input, note] = cell.lastChild.lastChild.appendChild(copyOf("field")).children;
  const count = question.answer.length;
  input.placeholder = count > 1 ? `${count} numbers` : "";
  input.setAttribute("aria-label", text);
  input.setAttribute("aria-describedby", (note.id = id));
  return input;
}

function mount(problem, place) {
  let work;
  const table = document.querySelectorAll(".grid")[place];
  const footer = table.insertAdjacentElement("afterend", copyOf("check"));
  const status = footer.querySelector("output");
  const inputs = problem.fields.map((field, i) => addField(table, field, `note-${place}-${i}`));

  /** Show the marks, and return the <input> of the first slip, if there is one. */
  function show() {
    const marks = work.isChecked ? markAll(problem, work.typed) : [];
    const slip = marks.findIndex(({ verdict }) => verdict === "wrong");
    inputs.forEach((input, i) => {
      const { verdict = "", message = "" } = marks[i] ?? {};
      input.className = i === slip ? `${verdict} first` : verdict;
      input.ariaInvalid = verdict === "wrong";
      input.nextSibling.innerHTML = i === slip ? `<strong>First slip.</strong> ${message}` : message;
    });
    status.innerHTML = marks.length ? summary(problem, marks) : "";
    return inputs[slip];
  }

  function load() {
    work = stored()[place] ?? blank();
    inputs.forEach((input, i) => (input.value = work.typed[i] ?? ""));
    show();
  }

  function edit(change) {
    change(work);
    keep(place, change);
    return show();
  }

  const check = () => edit((work) => (work.isChecked = true));

  inputs.forEach((input, i) => {
    input.addEventListener("input", () =>
      edit((work) => {
        work.typed[i] = input.value;
        work.isChecked = false;
      }),
    );
    input.addEventListener("keydown", ({ key }) => {
      if (key === "Enter") (inputs[i + 1] ?? check())?.focus();
    });
  });
  footer.querySelector("button").addEventListener("click", () => check()?.scrollIntoView({ block: "nearest" }));
  addEventListener("storage", load);
  load();
}

problems.forEach(mount);
