// Reading a typed answer: a number, arithmetic on numbers, or a list of those. Nothing is executed.

const LONGEST_ANSWER = 1000; // characters
const NUMERAL = /(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?/;
const TOKEN = new RegExp(`${NUMERAL.source}|[a-z]+|\\S`, "g");
const CONSTANTS = new Map(Object.entries({ e: Math.E, pi: Math.PI, π: Math.PI }));
const logistic = (x) => 1 / (1 + Math.exp(-x));
const FUNCTIONS = new Map([
  ..."sin cos tan asin acos atan sinh cosh tanh exp log sqrt abs".split(" ").map((name) => [name, Math[name]]),
  ...Object.entries({ ln: Math.log, sigmoid: logistic, σ: logistic, relu: (x) => Math.max(0, x) }),
]);
const CLOSING = new Map(Object.entries({ "(": ")", "[": "]", "{": "}" }));

/** The error for an answer that cannot be parsed. Its message is for the learner, and quotes no input. */
export class Unreadable extends Error {
  constructor(message = "Type a number or some arithmetic, such as −0.5, 1e-3, 2*0.5 or cos(5).") {
    super(message);
  }
}

/**
 * Parse an answer into its entries, row by row, each as { number, slack }: how far it may be rounded.
 * A plain numeral's slack is half a unit in its last place. Arithmetic has none. A whole number
 * is exact to three digits: 40 is not a rounding of 42, but 1230 is one of 1234.
 */
export function readEntries(typed) {
  if (typed.length > LONGEST_ANSWER) throw new Unreadable("That is too long for an answer.");
  if (/\d\s*[¼-¾⅐-⅞]/.test(typed)) throw new Unreadable("Write a mixed number as a sum, such as 1 + 1/2.");
  const reader = new Reader(tidied(typed).match(TOKEN) ?? []);
  const entries = reader.list();
  if (reader.tokens.length) throw new Unreadable();
  if (!entries.every(({ number }) => Number.isFinite(number))) {
    throw new Unreadable("That does not come to a finite number.");
  }
  return entries;
}

/** Rewrite the many ways to type arithmetic, such as −, × and ², in plain ASCII. */
function tidied(typed) {
  return typed
    .replace(/[⁻⁰¹²³⁴-⁹]+/g, "^($&)")
    .replace(/[¼-¾⅐-⅞]/g, "($&)")
    .normalize("NFKC")
    .toLowerCase()
    .replace(/^\s*[=≈]/, "")
    .replace(/[−–—]/g, "-")
    .replace(/[⁄÷]/g, "/")
    .replace(/\*\*/g, "^")
    .replace(/[×·⋅]|(?<![a-z])x(?![a-z])/g, "*")
    .replace(/^\s*(-?[\d.]+)\s*\*\s*10\^\(?(-?\d+)\)?\s*$/, "$1e$2");
}

const computed = (number) => [{ number, slack: 0 }];

function single(entries) {
  if (entries.length > 1) throw new Unreadable("Use a point for decimals, and work out each entry by itself.");
  return entries[0].number;
}

function numeral(text) {
  const [, whole, decimals, exponent] = /^0*(\d*)(?:\.(\d*))?(?:e(.*))?$/.exec(text);
  const zeros = /0*$/.exec(whole)[0].length;
  const place = decimals || exponent ? -(decimals?.length ?? 0) : Math.min(zeros, whole.length - 3);
  return [{ number: Number(text), slack: 0.5 * 10 ** (Number(exponent ?? 0) + place) }];
}

/** A parser by recursive descent, from the loosest binding to the tightest. Each rule gives a list of entries. */
class Reader {
  constructor(tokens) {
    this.tokens = tokens;
  }

  take(...wanted) {
    return wanted.includes(this.tokens[0]) ? this.tokens.shift() : null;
  }

  list() {
    const entries = this.sum();
    while (this.take(",", ";")) entries.push(...this.sum());
    return entries;
  }

  sum() {
    let left = this.product();
    for (let sign; (sign = this.take("+", "-")); ) {
      const right = single(this.product());
      left = computed(single(left) + (sign === "+" ? right : -right));
    }
    return left;
  }

  product() {
    let left = this.signed();
    for (let sign, last; (sign = this.take("*", "/")) || this.startsFactor(); last = sign) {
      if (!sign && last === "/") throw new Unreadable("That can be read two ways: put brackets round the divisor.");
      const right = single(this.signed());
      left = computed(sign === "/" ? single(left) / right : single(left) * right);
    }
    return left;
  }

  startsFactor() {
    const [next] = this.tokens;
    return CLOSING.has(next) || CONSTANTS.has(next) || FUNCTIONS.has(next) || next === "√";
  }

  signed() {
    if (this.take("+")) return this.signed();
    if (this.take("-")) return this.signed().map(({ number, slack }) => ({ number: -number, slack }));
    const base = this.atom();
    return this.take("^") ? computed(single(base) ** single(this.signed())) : base;
  }

  atom() {
    if (CLOSING.has(this.tokens[0])) return this.bracketed();
    const token = this.tokens.shift() ?? "";
    if (NUMERAL.test(token)) return numeral(token);
    if (CONSTANTS.has(token)) return computed(CONSTANTS.get(token));
    if (token === "√") return computed(Math.sqrt(single(this.atom())));
    if (!FUNCTIONS.has(token)) throw new Unreadable();
    const power = this.take("^") ? single(this.atom()) : 1; // as in tanh²(1)
    if (power < 0) throw new Unreadable("That can be read two ways: write 1/sin(…) or asin(…).");
    return computed(FUNCTIONS.get(token)(single(this.bracketed())) ** power);
  }

  bracketed() {
    const closing = CLOSING.get(this.tokens.shift());
    const entries = closing && this.list();
    if (!closing || !this.take(closing)) throw new Unreadable();
    return entries;
  }
}
