// Marking a whole solution, with credit for what follows from a slip. Pure: it needs no page.
// The formulas come from blanks.py, and each verdict from the player's `mark`.

import { readEntries, Unreadable } from "../../player/arithmetic.js";
import { isWithin, mark } from "../../player/marking.js";

const DIGITS = 3;
const DRIFT = 0.05; // the share of an answer that earlier rounding may cost, and it is still right
const MOST_ROUNDED = 60; // steps before an answer, which bounds the work for a large block
const SLIP = { low: -Infinity, high: Infinity, hasSlip: true }; // what a slip may be rounded from

/**
 * Mark each field in the order of working, and return a { verdict, message } for each text in `typed`.
 * The verdict is "right", "follows", "wrong", "unclear" or "empty".
 */
export function markAll({ steps, fields }, typed) {
  const answers = []; // for each entry so far: { number, low, high, hasSlip }

  return fields.map(({ first, question, ways }, place) => {
    const text = (typed[place] ?? "").trim();
    const followed = ways.map((way) => way.map((step) => follow(steps, step, answers)));
    const { verdict, message, way } = judge(text, question, followed);
    const entries = entriesOf(text, question.answer.length);

    question.answer.forEach(({ ways: [exact] }, i) => {
      // The key's number ends a slip, unless the slip leads to much the same number.
      const due = verdict === "right" && way === undefined ? span([exact]) : followed[way ?? 0][i];
      answers[first + i] = entries ? carried(entries[i], verdict === "wrong" ? SLIP : due) : due;
    });
    return { verdict, message };
  });
}

/**
 * Return the range of numbers that a student may carry forward from a typed answer: the number as typed,
 * or the calculator's, which is `due` and rounds to what was typed; or either of them to three digits.
 */
function carried({ number, slack }, due) {
  const reach = (due === SLIP ? Math.min : Math.max)(slack, halfUnit(number));
  const unrounded = [due.low, due.high].map((x) => clamped(x, number, reach));
  const all = [number, ...unrounded];
  return { ...span([...all, ...(due === SLIP ? [number] : all).map(rounded)]), hasSlip: due.hasSlip };
}

/**
 * Evaluate a step on the student's earlier answers. Return its number, with the least and the most that
 * it can be, given how they may be carried. Unseen rounding of intermediate results may add DRIFT.
 */
function follow(steps, step, answers) {
  const shifted = (shifts) => valuesFor(steps, step, (x) => answers[x].number, shifts);
  const plain = shifted({});
  const places = Object.keys(plain);
  const isAnswer = (place) => steps[place][0] === "answer";
  const endsOf = (place) => (isAnswer(place) ? answers[steps[place][1]] : span([plain[place], rounded(plain[place])]));

  function extremes(moved) {
    const least = {};
    const most = {};
    for (const place of moved) {
      const { low, high } = endsOf(place);
      if (!(low < high)) continue;
      const shifts = [low - plain[place], high - plain[place]];
      const [down, up] = shifts.map((shift) => shifted({ [place]: shift })[step]);
      [least[place], most[place]] = down <= up ? shifts : shifts.reverse();
    }
    return [least, most].map((shifts) => shifted(shifts)[step]);
  }

  const typed = places.filter(isAnswer);
  const onTheWay = places.slice(-MOST_ROUNDED, -1).filter((place) => steps[place][0] !== "number");
  const number = plain[step];
  const unseen = extremes([...typed, ...onTheWay]).map((x) => clamped(x, number, DRIFT * Math.abs(number)));
  return { ...span([number, ...extremes(typed), ...unseen]), hasSlip: typed.some((place) => endsOf(place).hasSlip) };
}

const clamped = (x, centre, reach) => Math.max(centre - reach, Math.min(x, centre + reach));

function span(numbers) {
  const finite = numbers.filter(Number.isFinite);
  return { number: finite[0] ?? NaN, low: Math.min(...finite), high: Math.max(...finite) };
}

/** Mark one field against the key and the student's earlier answers. `way` says which formula it follows. */
function judge(text, question, followed) {
  if (!text) return { verdict: "empty", message: "" };
  const isAfterSlip = followed.flat().some(({ hasSlip }) => hasSlip);
  const byKey = mark(text, question, DRIFT);
  const byOwn = followed.map((entries) => {
    if (entries.some(({ number }) => Number.isNaN(number))) return byKey;
    const answer = entries.map((entry, i) => target(entry, question.answer[i].origin));
    return mark(text, { ...question, answer, slips: isAfterSlip ? [] : question.slips }, DRIFT);
  });
  const way = byOwn.findIndex(({ verdict }) => verdict === "right");
  if (way < 0) return isAfterSlip && byKey.verdict !== "right" ? byOwn[0] : byKey;
  if (byKey.verdict === "right") return { ...byKey, way };
  if (isAfterSlip) return { verdict: "follows", message: "Follows from your earlier answers.", way };

  const isNear = (entry, i) => isWithin(DRIFT, entry, question.answer[i]);
  if (readEntries(text).every(isNear)) return { verdict: "right", message: "Right, from your rounded numbers.", way };
  return { verdict: "follows", message: "Follows from your rounded numbers: carry more digits.", way };
}

function entriesOf(text, count) {
  try {
    const entries = readEntries(text);
    return entries.length === count ? entries : null;
  } catch (error) {
    if (error instanceof Unreadable) return null;
    throw error;
  }
}

const halfUnit = (x) => (x ? Math.min(0.5, 0.5 * 10 ** (Math.floor(Math.log10(Math.abs(x))) + 1 - DIGITS)) : 0);
const rounded = (x) => (Math.abs(x) < 10 ** DIGITS ? Number(x.toPrecision(DIGITS)) : Math.round(x));

function target({ number, low, high }, origin = 0) {
  const margin = Math.min(halfUnit(number) * (1 + 1e-9), Math.abs(number - origin) / 100);
  return { ways: [number, low, high], origin, margin: margin + 1e-12 };
}

/** Evaluate a step and all that it needs, adding `shifts` to them. Return their values, by place. */
function valuesFor(steps, step, answer, shifts = {}) {
  const values = {};
  const apply = (name, ...operands) => {
    if (name === "number") return operands[0];
    if (name === "answer") return answer(...operands);
    return (OPS[name] ?? Math[name.replace("arc", "a")])(...operands.map(at));
  };
  const at = (place) => (values[place] ??= Number(apply(...steps[place])) + (shifts[place] ?? 0));
  at(step);
  return values;
}

// The values that Math lacks.
const OPS = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  div: (a, b) => a / b,
  neg: (x) => -x,
  mod: (a, b) => a - b * Math.floor(a / b),
  floor_divide: (a, b) => Math.floor(a / b),
  degrees: (x) => (x * 180) / Math.PI,
  radians: (x) => (x * Math.PI) / 180,
  erf,
  erfc: (x) => 1 - erf(x),
  less: (a, b) => a < b,
  less_equal: (a, b) => a <= b,
  greater: (a, b) => a > b,
  greater_equal: (a, b) => a >= b,
  equal: (a, b) => a === b,
  not_equal: (a, b) => a !== b,
  both: (a, b) => a !== 0 && b !== 0,
  either: (a, b) => a !== 0 || b !== 0,
  select: (condition, a, b) => (condition ? a : b),
};

function erf(x) {
  if (Math.abs(x) > 6) return Math.sign(x);
  let sum = 0;
  for (let n = 1, term = x; n < 400; n += 2, term *= (2 * x * x) / n) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}
