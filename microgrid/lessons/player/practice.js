// Marking a learner's answer. The factors and the range of right answers come from questions.py.

const NUMBER = String.raw`[+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?`;
const ANSWER = new RegExp(`^(${NUMBER})(?:/(${NUMBER}))?$`);
const ROUGHEST = 0.05; // how far off a correctly rounded answer may be, as a share of the exact one

/** What was typed, and half a unit in its last place. Null if it is not a number. */
function readAnswer(typed) {
  const tidy = typed
    .normalize("NFKC")
    .toLowerCase()
    .replace(/[−–—]/g, "-")
    .replace(/⁄/g, "/")
    .replace(/[()]/g, "")
    .replace(/\s*([-+/])\s*/g, "$1");
  const [, above, below] = ANSWER.exec(tidy.trim()) ?? [];
  const number = Number(above) / Number(below ?? 1);
  if (!Number.isFinite(number)) return null;
  const [, decimals = "", exponent = 0] = /\d*(?:\.(\d*))?(?:e(.*))?$/.exec(above);
  return { number, slack: below ? 0 : 0.5 * 10 ** (exponent - decimals.length) };
}

/** The answers that the usual mistakes lead to, each with the factor that went wrong. */
function slips({ held, upstream, upstreamName, local, rule, output }) {
  const flow = upstream * local;
  const both = `Multiply the upstream gradient, ${upstreamName}, by the local gradient, ${rule}.`;
  return [
    [flow, "That is this path alone. Add it to what the input already holds."],
    [held + local, `You left out the upstream gradient, ${upstreamName}.`],
    [held + upstream, `You left out the local gradient, ${rule}.`],
    [held - flow, `The sign is wrong. ${both}`],
    [held + output * local, `The upstream gradient is ${upstreamName}, not the output's value.`],
    [held + upstream + local, `You added the two factors. ${both}`],
  ];
}

/** The verdict ("right", "wrong" or "unclear") and what to tell the learner, as HTML. */
function mark(typed, question) {
  const answer = readAnswer(typed);
  if (!answer) {
    const advice = typed.includes(",") ? "Use a point for decimals, and no commas." : "";
    return ["unclear", advice || "Type one number, such as 0.2, −0.5, 1e-3 or -1/2."];
  }
  const { number, slack } = answer;
  const { exact, low, high, upstream, held } = question;
  if (low <= number && number <= high) return ["right", "Right."];

  const off = (target) => Math.abs(number - target);
  const roundsTo = (target) => off(target) <= slack * (1 + 1e-9);
  const near = (target) => off(target) <= ROUGHEST * Math.abs(target);
  const slip = slips(question)
    .filter(([target]) => off(target) < off(exact))
    .find(([target]) => near(target) && (roundsTo(target) || off(target) <= (high - low) / 2));
  if (slip) return ["wrong", `Not quite. ${slip[1]}`];
  if (roundsTo(exact) && near(exact)) return ["right", "Right, to the digits you gave."];
  if (roundsTo(exact) && !Number.isInteger(number)) return ["unclear", "That is too rough: give more digits."];

  if (upstream === 0) return ["wrong", "Not quite. Look at the upstream gradient: it is 0."];
  const implied = String(Number(((number - held) / upstream).toPrecision(3))).replace("-", "−");
  const advice = `Check that factor, which is ${question.rule}.`;
  return ["wrong", `Not quite. Your answer takes the local gradient as ${implied}. ${advice}`];
}
