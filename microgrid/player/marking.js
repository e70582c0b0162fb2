// Marking an answer. Pure: it needs no page, and every number in a question comes from questions.py.

import { readEntries, Unreadable } from "./arithmetic.js";

const ROUGH = 0.05; // a slip is not read into a number that is further from it than this share
const CLOSE = 0.02;
const OF_A_STEP = 0.25; // the share of an update's step that rounding to three digits may cost

/**
 * Mark a typed answer. Return { verdict, message }: "right", "wrong" or "unclear", and HTML.
 * An answer may be rounded by up to the share `roughest`. Past a half, as in 0.0 for 0.03, it has no sign.
 */
export function mark(typed, question, roughest = 0.5) {
  let entries;
  try {
    entries = readEntries(typed);
  } catch (error) {
    if (error instanceof Unreadable) return unclear(error.message);
    throw error;
  }
  const { answer } = question;
  if (entries.length !== answer.length) {
    if (answer.length === 1) return unclear("Type one number. Use a point for decimals, and no commas.");
    return unclear(`Type ${answer.length} numbers, with commas between them and a point for decimals.`);
  }

  const each = (test, targets = answer) => entries.every((entry, i) => test(entry, targets[i]));
  if (each(agrees)) return { verdict: "right", message: "Right." };
  if (each(fits)) {
    // 0.5 is a rounding of 0.5 + 0.03, but it is also what a missing path gives.
    const isSlip = question.slips.some((slip) => each(agrees, slip.answer));
    const mayLose = ({ number, slack }) => (slack < Math.abs(number) / 199 ? Math.max(roughest, OF_A_STEP) : roughest);
    const tells = each((entry, target) => agrees(entry, target) || isWithin(mayLose(entry), entry, target));
    if (tells && (!isSlip || each(lacksOneDigit))) return { verdict: "right", message: "Right, to the digits you gave." };
    if (tells || !isSlip) return unclear("That is too rough to tell: give more digits.");
  }

  // A slip is named only if no other explains the answer.
  const slips = question.slips.filter((slip) => each(showsSlip, slip.answer));
  const [slip] = slips;
  if (slip && slips.every(({ hint }) => hint === slip.hint)) return (slip.excused ? unclear : wrong)(slip.hint);
  if (!slip && each((entry, target) => fits(entry, target) || isClose(entry, target))) {
    const advice = "It is close: carry more digits as you work.";
    return entries.some(({ slack }) => slack) ? wrong(advice) : unclear(advice);
  }
  const off = entries.flatMap((entry, i) => (fits(entry, answer[i]) ? [] : [i + 1]));
  if (off.length === entries.length) return wrong(question.hint);
  return wrong(`Look again at number ${off.join(" and number ")} of your ${entries.length}.`);
}

const unclear = (message) => ({ verdict: "unclear", message });
const wrong = (hint) => ({ verdict: "wrong", message: `Not quite. ${hint}` });

// A target is { ways, margin, origin }: the exact number, then what the page's rounded numbers lead
// to. Its size is measured from the origin, which is 0, or for an update the number before the step.

/** Whether a typed number is within the target's range. */
function agrees({ number }, { ways, margin }) {
  return Math.min(...ways) - margin <= number && number <= Math.max(...ways) + margin;
}

/** Whether a typed number is within the target's range, or is a rounding of one of its numbers. */
function fits(entry, target) {
  const roundsTo = (way) => Math.abs(entry.number - way) <= entry.slack * (1 + 1e-9);
  return agrees(entry, target) || target.ways.some(roundsTo);
}

/** Whether a typed number is off the exact one by at most this share of its size. */
export function isWithin(share, { number }, { ways: [exact], origin = 0 }) {
  return Math.abs(number - exact) <= share * Math.abs(exact - origin);
}

const lacksOneDigit = (entry, target) => agrees(entry, { ...target, margin: 10 * target.margin });
const isClose = (entry, target) => isWithin(CLOSE, entry, target);
const showsSlip = (entry, target) => agrees(entry, target) || (fits(entry, target) && isWithin(ROUGH, entry, target));
