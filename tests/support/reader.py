"""A reader who checks the text of `explain` and `steps` with a calculator, line by line.

It shares no code with microgrid. It insists that

- a side in numbers, worked exactly as printed, gives the result at the digits shown;
- a side in symbols gives it too, for some values that round to what earlier lines printed;
- a symbol is defined before it is used, and is worked out only once.

Sides with vectors or matrices in them go to `array_reader`.
"""

import itertools
import re
import sys
import unicodedata
from decimal import Decimal
from functools import cache
from typing import NamedTuple

import array_reader
import mpmath

mp = mpmath.mp.clone()
mp.dps = 340  # so that 1 − tanh² keeps its digits as far down as a float goes

NUMBER = r"(?:\d+(?:\.\d+)?…?(?:e−?\d+)?|∞|NaN)"
RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
INEXACT = " (in floating point)"
REMARK = r", (?:since|its local|by |through |the |complete|from |as )| starts the | \(path "


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


FUNCTIONS = {
    "exp": mp.exp,
    "log": mp.log,
    "sin": mp.sin,
    "cos": mp.cos,
    "tan": mp.tan,
    "tanh": mp.tanh,
    "tanh²": lambda x: mp.tanh(x) ** 2,
    "σ": sigmoid,
    "sign": mp.sign,
    "max": max,
    "min": min,
    "softplus": lambda x: mp.log1p(mp.exp(x)),
    **{
        f"arc{name}": getattr(mp, f"a{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
    },
    **{
        name: getattr(mp, name)
        for name in ["sinh", "cosh", "log10", "hypot", "erf", "erfc", "floor", "ceil"]
    },
    "degrees": mp.degrees,
    "radians": mp.radians,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "mod": lambda a, b: a % b,
    "floor_divide": lambda a, b: mp.floor(a / b),
    "rint": mp.nint,
    "fmax": max,
    "first_max": max,
    "fmin": min,
    "sinc": mp.sincpi,
    "GELU": lambda x: x * mp.ncdf(x),
    "logsumexp": lambda *xs: mp.log(sum(map(mp.exp, xs))),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "logaddexp2": lambda a, b: mp.log(2**a + 2**b, 2),
    "ReLU": lambda x: max(x, 0),
    "LeakyReLU": lambda x, slope: x if x > 0 else slope * x,
    "ELU": lambda x, gamma: x if x > 0 else gamma * mp.expm1(x),
    "swish": lambda x, beta: x * sigmoid(beta * x),
}
OPERATORS = {
    "+": lambda a, b: a + b,
    "−": lambda a, b: a - b,
    "×": lambda a, b: a * b,
    "·": lambda a, b: a * b,
    "/": lambda a, b: a / b if b else a * mp.inf,
    "^": lambda a, b: mp.inf if a == 0 and b < 0 else a**b,
}


class Reading(NamedTuple):
    """A number as printed, and the range of those that it may stand for."""

    printed: object
    low: object
    high: object

    def meets(self, other):
        if mp.isnan(self.printed) or mp.isnan(other.printed):
            return True
        return self.low <= other.high and other.low <= self.high


ANYTHING = Reading(mp.nan, -mp.inf, mp.inf)


def applied(function, *arguments):
    """A function of readings. Its range is taken over their ends, and 0, where kinks lie."""
    samples = [{x.printed, x.low, x.high, *([0] if x.low < 0 < x.high else [])} for x in arguments]
    results = [function(*map(mp.mpf, point)) for point in itertools.product(*samples)]
    printed = function(*(x.printed for x in arguments))
    printed = mp.nan if mp.im(printed) else mp.mpf(mp.re(printed))
    periodic = function in (mp.sin, mp.cos, mp.tan) and arguments[0].high - arguments[0].low > 0.05
    if periodic or not all(mp.isfinite(x) and not mp.im(x) for x in results):
        return ANYTHING._replace(printed=printed)
    return Reading(printed, min(map(mp.re, results)), max(map(mp.re, results)))


@cache
def read_number(text, digits):
    """Trailing zeros are not printed, so a number is good to `digits` at the least."""
    plain = text.replace("−", "-").replace("…", "").replace("∞", "inf").replace("NaN", "nan")
    number = mp.mpf(plain)
    if number == 0 or not mp.isfinite(number):
        return Reading(number, number, number)
    shown = len(re.sub(r"e.*|\D", "", plain).lstrip("0"))
    place = Decimal(plain).adjusted() + 1 - max(digits, shown)
    half = mp.mpf(10) ** place * 0.501
    return Reading(number, number - half, number + half)


class Formula:
    """One side of an equation, by recursive descent."""

    def __init__(self, text, symbols, digits):
        self.text, self.rest, self.symbols, self.digits = text, text, symbols, digits
        self.has_symbols = False
        self.reading = self.sum()
        assert not self.rest, f"cannot read {self.rest!r} in {text!r}"

    def take(self, pattern):
        found = re.match(rf" *({pattern})", self.rest)
        if found:
            self.rest = self.rest[found.end() :]
        return found and found[1]

    def expect(self, pattern):
        assert self.take(pattern), f"expected {pattern} at {self.rest!r} in {self.text!r}"

    def sum(self):
        total = self.product()
        while sign := self.take("[+−]"):
            total = applied(OPERATORS[sign], total, self.product())
        return total

    def product(self):
        if self.take("−"):
            return applied(lambda x: -x, self.product())
        product = self.power()
        while sign := self.take("[×·/]"):
            product = applied(OPERATORS[sign], product, self.power())
        return product

    def power(self):
        base = self.atom()
        if raised := self.take("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+"):
            return applied(lambda x: OPERATORS["^"](x, int(raised.translate(RAISED))), base)
        return applied(OPERATORS["^"], base, self.atom()) if self.take(r"\^") else base

    def atom(self):
        self.rest = self.rest.lstrip()
        call = re.match(r"(\w+)\(", self.rest)
        if call and call[1] in FUNCTIONS:
            self.rest = self.rest[call.end() :]
            arguments = [self.sum()]
            while self.take(","):
                arguments.append(self.sum())
            self.expect(r"\)")
            return applied(FUNCTIONS[call[1]], *arguments)
        if names := [name for name in self.symbols if self.rest.startswith(name)]:
            name = max(names, key=len)
            self.rest, self.has_symbols = self.rest[len(name) :], True
            return self.symbols[name]
        if number := self.take(NUMBER):
            return read_number(number, self.digits)
        if self.take("√"):
            return applied(mp.sqrt, self.atom())
        if self.take(r"\|"):
            inside = self.sum()
            self.expect(r"\|")
            return applied(abs, inside)
        assert self.take(r"\("), f"an undefined symbol at {self.rest!r} in {self.text!r}"
        inside = self.sum()
        self.expect(r"\)")
        return inside


class Reader:
    """`symbols` holds what the lines read so far say of each symbol, and `texts` its spelling."""

    def __init__(self, digits=3, known=None, start=0):
        self.digits, self.start = digits, start
        self.symbols = {"other uses": ANYTHING, **(known or {})}
        self.texts = {}
        self.given = {}
        self.worked_out = set()
        self.calculations = 0  # sides in numbers that were checked
        self.inexact = 0
        self.rules = 0  # sides with arrays that were checked

    def read(self, text):
        table = None
        for line in map(str.strip, text.splitlines()):
            cells = re.split(" {3,}", line)
            try:
                if not line or cells[0] in ("Node", "Path", "Value"):
                    table = cells[0]
                elif table == "Value":
                    for cell in cells:
                        self.sentence(cell)
                elif table:
                    self.row(table, *cells)
                else:
                    self.sentence(line)
            except AssertionError as error:
                raise AssertionError(f"{line}\n{error}") from None
        return self

    def row(self, table, first, *cells):
        chain = " = ".join(re.split(REMARK, cell)[0] for cell in cells).replace("= ≈", "≈")
        if table == "Path":
            result = self.chain(chain)
            if first.startswith("all paths from "):
                wrt = first.removeprefix("all paths from ")
                assert result.meets(self.symbols[f"∂{self.root}/∂{wrt}"])
        else:
            assert first not in self.given, f"{first} is given too"
            self.define(first, chain if len(cells) == 3 else cells[-1])

    def sentence(self, line):
        if title := re.fullmatch("Work.*: the gradient of (.*)", line):
            self.root = title[1]
        elif re.match(r"\d+\. Pass for ", line):
            self.start_pass()
        elif line.startswith("Given "):
            for stated in array_reader.split(line[6:-1]):
                name, number = re.split(" = | (?=∈)", stated, maxsplit=1)
                assert name not in self.symbols, f"{name} is given twice"
                self.given[name] = self.define(name, number)
        elif rate := re.fullmatch(r"Take one step .*, with (.*) = (.*)\.", line):
            assert rate[1] not in self.symbols, f"{rate[1]} means something else"
            self.define(rate[1], rate[2])
        elif " ← " in line:
            self.chain(line.partition(" ← ")[2])
        elif " += " in line:
            self.addition(line)
        elif line.startswith("Put together"):
            self.worked_out -= {name for name in self.worked_out if name.startswith("δ")}
        elif re.search(" [=∈] ", line) and not line.startswith("For a neuron"):
            name, chain = re.split(" = | (?=∈)", re.split(REMARK, line)[0], maxsplit=1)
            again = bool(re.search(", the sum of", line))
            if name.startswith("δ") and (both := re.match(r"(∂\S+/∂[^=∈]+?) (?:= |(?=∈))", chain)):
                self.define(both[1], chain[both.end() :], again)
                chain = f"{both[1]} = {self.texts[both[1]]}".replace("= ∈", "∈")
            self.define(name, chain, again)
            self.reasons(line)

    def start_pass(self):
        """Each pass of forward mode has tangents of its own, and may work the values again."""
        self.worked_out.clear()
        self.symbols = {
            name: reading
            for name, reading in self.symbols.items()
            if name in self.given or "\u0307" not in unicodedata.normalize("NFD", name)
        }

    def addition(self, line):
        name, _, rest = line.partition(" += ")
        flow, _, rest = rest.partition(", which makes ")
        running, _, whole = rest.partition(". With its other uses, ")
        running = re.split(REMARK, running)[0]
        before = self.symbols.get(name, read_number("0", self.digits))
        total = self.chain(running)
        flow = self.chain(re.split(REMARK, flow)[0])
        if isinstance(total, Reading):
            assert total.meets(applied(OPERATORS["+"], before, flow))
        else:
            assert total.meets(flow.plus(before))
        self.symbols[name] = self.chain(whole.removeprefix(name).lstrip(" =")) if whole else total

    def reasons(self, line):
        for a, sign, b in re.findall(r"(?:since| and) (.+?) ([<=>]) (.+?)(?= and |$)", line):
            a, b = (Formula(x, self.symbols, self.digits).reading for x in (a, b))
            assert {"<": a.low < b.high, ">": a.high > b.low, "=": a.meets(b)}[sign], "no reason"

    def define(self, name, chain, again=False):
        """A line may restate a symbol's number, and only one may work it out."""
        result = self.chain(chain)
        if name in self.symbols:
            assert result.meets(self.symbols[name]), f"{name} had another number"
        if re.search(" [=≈] ", chain) and not again:
            assert name not in self.worked_out, f"{name} is defined twice"
            self.worked_out.add(name)
        self.symbols[name], self.texts[name] = result, re.split(" [=≈] ", chain)[-1]
        return result

    def chain(self, text):
        """Check that sides which are set equal are so, and return the last."""
        exact = not text.endswith(INEXACT)
        assert exact == (" ≈ " not in text)
        *sides, last = re.split(r" [=≈] (?![^\[]*\])", text.removesuffix(INEXACT))
        if "∈" in text:
            return self.range(sides, last)
        if last.startswith("("):
            result = array_reader.read_array(last, self.read_number)
            for side in sides:
                self.check_arrays(side, result, exact)
            return result
        assert re.fullmatch(f"−?{NUMBER}", last), "it does not end in a number"
        result = read_number(last, self.digits)
        self.inexact += not exact
        scalars = {name: x for name, x in self.symbols.items() if isinstance(x, Reading)}
        for text in sides:
            try:
                side = Formula(text, scalars, self.digits)
            except AssertionError:
                self.check_arrays(text, result, exact)
                continue
            found = side.reading
            if not side.has_symbols and exact:
                self.calculations += 1
                assert _gives(found.printed, result), f"{side.text} is {mp.nstr(found.printed, 9)}"
            else:
                assert found.meets(result) or _gives(found.printed, result), f"not {side.text}"
        return result

    def range(self, sides, last):
        """An array too large to print: its formula must give its least and its greatest entry."""
        side, ends = re.fullmatch(r"(.*?) ?∈ \[(.*)\]", last).groups()
        low, high = map(self.read_number, ends.split(", "))
        for text in filter(None, [*sides, side]):
            formula = array_reader.Formula(text, self.symbols, self.read_number, self.start)
            self.rules += formula.check(array_reader.Entries(*zip(low, high)), True, is_range=True)
        return array_reader.Range(None, low.low, high.high)

    def read_number(self, text):
        return read_number(text, self.digits)

    def check_arrays(self, side, result, exact):
        formula = array_reader.Formula(side, self.symbols, self.read_number, self.start)
        self.rules += formula.check(result, exact)


def _gives(number, result):
    """Whether a number prints as the result. A float's range ends in 0 and ∞."""
    if mp.isnan(result.printed):
        return mp.isnan(number)
    if abs(result.printed) < sys.float_info.min:
        return abs(number) < sys.float_info.min
    return result.low <= number <= result.high or float(number) == float(result.printed)
