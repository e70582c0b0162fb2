// Marking a whole solution, with credit for what follows from a slip. Pure: it needs no page.
// The formulas come from working.py, and each verdict from the player's `mark`.

import { readEntries, Unreadable } from "../../player/arithmetic.js";
import { isWithin, mark } from "../../player/marking.js";

const DIGITS = 3;
const DRIFT = 0.05; // the share of an answer that earlier rounding may cost, and it is still right

/**
 * For each field, in the order of working, { verdict, message }. `typed` has their texts.
 * The verdict is "right", "follows", "wrong", "unclear" or "empty".
 */
export function markAll({ steps, fields }, typed) {
  // A student may go on from a number as typed, or from the calculator's, which it is rounded from.
  const readings = [0, -1, 1].map((side) => new Reading(steps, side));
  const slipped = []; // for each answer so far, whether a slip is in it
  const hasSlip = overSteps(steps, (name, x) => (name === "answer" ? slipped[x] : false), (_, xs) => xs.some(Boolean));

  return fields.map(({ first, question, ways }, place) => {
    const text = (typed[place] ?? "").trim();
    const followed = ways.map((way) => way.map((step) => readings.map(({ value }) => value(step))));
    const isAfterSlip = ways.some((way) => way.some(hasSlip));
    const { verdict, message, way = 0 } = judge(text, question, followed, isAfterSlip);
    const entries = entriesOf(text, question.answer.length);
    const hasCredit = verdict === "right" || verdict === "follows";

    question.answer.forEach(({ ways: [exact] }, i) => {
      const entry = entries?.[i];
      const isSlip = Boolean(entry) && verdict === "wrong";
      slipped[first + i] = isSlip || (verdict !== "right" && hasSlip(ways[way][i]));
      readings.forEach(({ side, answers }, k) => {
        const due = verdict === "right" ? exact : followed[way][i][k];
        if (!entry) answers[first + i] = due;
        else if (!side) answers[first + i] = entry.number;
        else if (hasCredit) answers[first + i] = due;
        else answers[first + i] = entry.number + side * Math.min(entry.slack, halfUnit(entry.number));
      });
    });
    return { verdict, message };
  });
}

/** `followed` has, for each way and each entry, the number that each reading leads to. */
function judge(text, question, followed, isAfterSlip) {
  if (!text) return { verdict: "empty", message: "" };
  const byKey = mark(text, question);
  if (byKey.verdict === "right") return byKey;

  const byOwn = followed.map((entries) => {
    const answer = entries.map((numbers, i) => target(numbers.filter(Number.isFinite), question.answer[i].origin));
    return answer.every(({ ways }) => ways.length) ? mark(text, { ...question, answer, slips: [] }) : byKey;
  });
  const way = byOwn.findIndex(({ verdict }) => verdict === "right");
  if (way < 0) return isAfterSlip ? byOwn[0] : byKey;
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

function target(ways, origin = 0) {
  const margin = Math.min(halfUnit(ways[0]) * (1 + 1e-9), Math.abs(ways[0] - origin) / 4);
  return { ways, origin, margin: margin + 1e-12 };
}

/** The steps' values, with typed numbers as they are (side 0), or at one end of their rounding. */
class Reading {
  constructor(steps, side) {
    this.side = side;
    this.answers = [];
    const atLeaf = (name, x) => (name === "answer" ? this.answers[x] : Number(x));
    this.value = overSteps(steps, atLeaf, (name, xs) => Number((OPS[name] ?? Math[name.replace("arc", "a")])(...xs)));
  }
}

/** A function of a step's place, which works out each step once. */
function overSteps(steps, atLeaf, atOp) {
  const known = [];
  return function at(place) {
    const [name, ...operands] = steps[place];
    const isLeaf = name === "answer" || name === "number";
    return (known[place] ??= isLeaf ? atLeaf(name, ...operands) : atOp(name, operands.map(at)));
  };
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
