"""The part of `reader` that works a side with vectors and matrices in it, from its text alone."""

import re
from typing import NamedTuple

import numpy as np

NUMBER = r"(?:[0-9]+(?:\.\d+)?…?(?:e−?\d+)?|∞|NaN)"
RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
LOWERED = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
ONE_HOT = "(?:e|onehot)([₀₁₂₃₄₅₆₇₈₉]+)"
TRIES = 12  # at moving each number within its rounding, to see how far that moves the result


def softmax(s):
    powers = np.exp(s - s.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


REDUCTIONS = ["sum", "mean", "var", "std", "max", "min"]
FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "log", "sin", "cos", "tanh", "diag"]},
    **{name: getattr(np, name) for name in ["correlate", "convolve", *REDUCTIONS]},
    **{f"col{x}": lambda a, x=x: getattr(np, x)(a, axis=0) for x in REDUCTIONS},
    **{f"row{x}": lambda a, x=x: getattr(np, x)(a, axis=1, keepdims=True) for x in REDUCTIONS},
    "σ": sigmoid,
    "σ′": lambda x: sigmoid(x) * sigmoid(-x),
    "tanh′": lambda x: np.cosh(x) ** -2.0,
    "sin′": np.cos,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU′": lambda x: 1.0 * (x > 0),
    "convolve-valid": lambda x, k: np.convolve(x, k, "valid"),
    "softmax": softmax,
    "concat": lambda *parts: np.concatenate(parts),
    "cross-entropy": lambda s, y: -y @ np.log(softmax(s)),
    "binary-cross-entropy": lambda s, y: np.sum(np.logaddexp(0, s) - y * s),
}


class NotGivenError(Exception):
    """The side has a function of the user's, or an array that was too large to print."""


class Entries(NamedTuple):
    """An array as printed, and the range that each entry may stand for."""

    printed: object
    low: object
    high: object

    def meets(self, other):
        if self is UNKNOWN or other is UNKNOWN:
            return True
        return not np.any((self.low > other.high) | (other.low > self.high))

    def plus(self, other):
        if self is UNKNOWN or other is UNKNOWN:
            return UNKNOWN
        return Entries(*(a + np.asarray(b, float) for a, b in zip(self, other)))


UNKNOWN = Entries(None, None, None)


def split(text):
    """At the commas that are in no brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]


def read_array(text, read_number):
    if not text.startswith("("):
        return Entries(*map(float, read_number("NaN" if text == "?" else text)))
    entries = [read_array(part, read_number) for part in split(text[1:-1])]
    return Entries(*map(np.array, zip(*entries)))


class Formula:
    def __init__(self, text, symbols, read_number, start):
        self.text, self.symbols, self.read_number, self.start = text, symbols, read_number, start
        self.draws = np.random.default_rng(0)

    def check(self, result, exact):
        """Insist that this side gives the result. Return whether it could be worked at all."""
        result = Entries(*(np.asarray(x, float) for x in result))
        shapes = {np.shape(x.printed) for x in self.symbols.values()} | {result.printed.shape}
        shapes |= {(length,) for shape in shapes for length in shape}
        try:
            with np.errstate(all="ignore"):
                ways = shapes if re.search(f"𝟙|{ONE_HOT}", self.text) else [None]  # sizes go unsaid
                assert any(self.gives(result, x, exact) for x in ways), f"not {self.text}"
        except NotGivenError:
            return False
        return True

    def gives(self, result, shape_of_ones, exact):
        self.shape_of_ones, self.has_symbols = shape_of_ones, False
        try:
            found = self.value(shaken=False)
        except ValueError:
            return False
        if np.squeeze(found).shape != np.squeeze(result.printed).shape:
            return False
        margin = 1e-13 * max(1, np.abs(found).max())
        if self.has_symbols or not exact:
            moves = [np.abs(self.value(shaken=True) - found) for _ in range(TRIES)]
            margin += 4 * np.max(moves, axis=0)
        low, high = (np.reshape(x, result.printed.shape) for x in (found - margin, found + margin))
        is_lost = np.isnan(low) & np.isfinite(result.printed)
        return not np.any(is_lost) and result.meets(Entries(found, low, high))

    def value(self, shaken):
        self.rest, self.shaken = self.text, shaken
        found = self.sum()
        assert not self.rest, f"cannot read {self.rest!r} in {self.text!r}"
        return found

    def take(self, pattern):
        found = re.match(pattern, self.rest)
        if found:
            self.rest = self.rest[found.end() :]
        return found and found[0]

    def sum(self):
        total = self.product()
        while sign := self.take(" [+−] "):
            total = total + self.product() if "+" in sign else total - self.product()
        return total

    def product(self):
        if self.take("−"):
            return -self.product()
        product = self.chain()
        while sign := self.take(" [×⊙] |/"):
            product = product / self.power() if sign == "/" else product * self.chain()
        return product

    def chain(self):
        """Factors that touch, or have a dot between them. Vectors are columns."""
        product = self.power()
        while self.take("·") or re.match(r"[^ ,)/‖|]", self.rest):
            factor = self.power()
            if isinstance(factor, Row):
                product = np.outer(product, factor.entries)
            else:
                both_arrays = np.ndim(product) and np.ndim(factor)
                product = product @ factor if both_arrays else product * factor
        return product

    def power(self):
        base = self.atom()
        while True:
            if self.take("ᵀ"):
                base = Row(base) if np.ndim(base) == 1 else base.T
            elif raised := self.take("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+"):
                base = base ** float(raised.translate(RAISED))
            elif self.take(r"\^"):
                base = base ** self.atom()
            elif lowered := self.take("[₀₁₂₃₄₅₆₇₈₉]"):
                base = base[int(lowered.translate(LOWERED)) - self.start]
            elif rows := self.take(r"\[\[[\d, ]+\]\]"):
                base = base[[int(row) - self.start for row in rows[2:-2].split(", ")]]
            elif index := self.take(r"\[[\d…, ]+\]"):
                base = base[self.index(index[1:-1].split(", "))]
            else:
                return base

    def index(self, parts):
        spans = [[int(end) - self.start for end in part.split("…")] for part in parts]
        return tuple(slice(x[0], x[1] + 1) if len(x) == 2 else x[0] for x in spans)

    def atom(self):
        names = [name for name in self.symbols if self.rest.startswith(name)]
        name, call = max(names, key=len, default=""), re.match(r"([\w′-]+)\(", self.rest)
        if not name.startswith("e") and (unit := self.take(ONE_HOT)):
            place = int(re.match(ONE_HOT, unit)[1].translate(LOWERED)) - self.start
            return 1.0 * (np.arange(max(self.shape_of_ones[:1], default=0)) == place)
        if call and (call[1] in FUNCTIONS or not (name and self.is_product(call[1]))):
            self.rest = self.rest[call.end() :]
            arguments = self.listed()
            if call[1] not in FUNCTIONS:
                raise NotGivenError
            return FUNCTIONS[call[1]](*arguments)
        if name:
            if self.symbols[name] is UNKNOWN or name == "other uses":
                raise NotGivenError
            self.rest, self.has_symbols = self.rest[len(name) :], True
            return self.drawn(self.symbols[name])
        if number := self.take(NUMBER):
            return self.drawn(self.read_number(number))
        if self.take("𝟙"):
            return np.ones(self.shape_of_ones)
        if self.take("√"):
            return np.sqrt(self.atom())
        if self.take("½‖"):
            inside = self.sum()
            assert self.take("‖²")
            return np.sum(inside**2) / 2
        assert self.take(r"\("), f"an undefined symbol at {self.rest!r} in {self.text!r}"
        parts = self.listed()
        return parts[0] if len(parts) == 1 else np.array(parts)

    def is_product(self, word):
        return re.fullmatch(f"({'|'.join(map(re.escape, self.symbols))}|ᵀ)+", word)

    def listed(self):
        parts = [self.sum()]
        while self.take(", "):
            parts.append(self.sum())
        assert self.take(r"\)"), f"expected ) at {self.rest!r} in {self.text!r}"
        return parts

    def drawn(self, reading):
        printed, low, high = (np.asarray(x, float) for x in reading)
        return (
            np.where(self.draws.random(printed.shape) < 0.5, low, high) if self.shaken else printed
        )


class Row:
    """A transposed vector."""

    def __init__(self, entries):
        self.entries = entries
