"""The part of `reader` that works a side with vectors and matrices in it, from its text alone."""

import ast
import functools
import itertools
import re
from typing import NamedTuple

import numpy as np
from scipy import signal

NUMBER = r"(?:[0-9]+(?:\.\d+)?…?(?:e−?\d+)?|∞|NaN)"
RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
LOWERED = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
ONE_HOT = "(?:e|onehot)([₀₁₂₃₄₅₆₇₈₉]+)"
MOST_WAYS = 3000
TRIES = 12  # at moving each number within its rounding, to see how far that moves the result


def softmax(s, axis=-1):
    powers = np.exp(s - s.max(axis=axis, keepdims=True))
    return powers / powers.sum(axis=axis, keepdims=True)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def logsumexp(x, **along):
    return np.log(np.sum(np.exp(x), **along))


def norm(x, **along):
    return np.sqrt(np.sum(x**2, **along))


def by_image(function):
    """A function of two matrices, for stacks of channels and of samples too."""

    def conv2d(x, K, stride=1, padding=0):
        if x.ndim == 4:
            return np.array([conv2d(image, K, stride, padding) for image in x])
        if x.ndim == 3:
            return np.array([sum(conv2d(*pair, stride, padding) for pair in zip(x, k)) for k in K])
        return function(np.pad(x, padding), K, "valid")[::stride, ::stride]

    return conv2d


def correlate(x, delta, stride=1, padding=0):
    if x.ndim == 1:
        return np.correlate(x, delta)
    if x.ndim == 4:
        return sum(correlate(*pair, stride, padding) for pair in zip(x, delta))
    if x.ndim == 3:
        return np.array([[correlate(channel, d, stride, padding) for channel in x] for d in delta])
    if stride > 1:
        raise NotGivenError  # the kernel's size goes unsaid
    return signal.correlate2d(np.pad(x, padding), delta, "valid")


def full_convolve(delta, K, stride=1, padding=0):
    if delta.ndim == 4:
        return np.array([full_convolve(d, K, stride, padding) for d in delta])
    if delta.ndim == 3:
        by_kernel = [[full_convolve(d, k, stride, padding) for k in ks] for d, ks in zip(delta, K)]
        return np.sum(by_kernel, axis=0)
    if stride > 1:
        raise NotGivenError
    full = signal.convolve2d(delta, K)
    return full[padding : len(full) - padding, padding : full.shape[1] - padding]


def maxpool(x, size):
    *others, height, width = x.shape
    x = x[..., : height // size * size, : width // size * size]
    return x.reshape(*others, height // size, size, width // size, size).max(axis=(-3, -1))


REDUCTIONS = {
    name: getattr(np, name) for name in ["sum", "mean", "var", "std", "max", "min", "prod"]
}
REDUCTIONS |= {"logsumexp": logsumexp, "norm": norm}
FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "log", "sin", "cos", "tanh", "diag", "trace"]},
    **{name: getattr(np, name) for name in ["convolve", "cumsum", "flip", "where", "reshape"]},
    **REDUCTIONS,
    **{f"col{x}": functools.partial(f, axis=0) for x, f in REDUCTIONS.items()},
    **{f"row{x}": functools.partial(f, axis=-1, keepdims=True) for x, f in REDUCTIONS.items()},
    "max": lambda *xs, **along: np.maximum(*xs) if len(xs) == 2 else np.max(*xs, **along),
    "min": lambda *xs, **along: np.minimum(*xs) if len(xs) == 2 else np.min(*xs, **along),
    "σ": sigmoid,
    "σ′": lambda x: sigmoid(x) * sigmoid(-x),
    "tanh′": lambda x: np.cosh(x) ** -2.0,
    "sin′": np.cos,
    "ReLU": lambda x: np.maximum(x, 0),
    "ReLU′": lambda x: 1.0 * (x > 0),
    "correlate": correlate,
    "convolve-valid": lambda x, k: np.convolve(x, k, "valid"),
    "correlate-full": lambda x, k: np.correlate(x, k, "full"),
    "conv2d": by_image(signal.correlate2d),
    "full-convolve": full_convolve,
    "maxpool": maxpool,
    "softmax": softmax,
    "flatten": np.ravel,
    "permute": lambda x, *order: np.transpose(x, [round(float(i)) for i in order]),
    "concat": lambda *parts, axis=0: np.concatenate(list(map(np.atleast_1d, parts)), axis),
    "cross-entropy": lambda s, y: -np.mean(np.sum(y * np.log(softmax(s)), axis=-1)),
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
        return not np.any((self.low > other.high) | (other.low > self.high))

    def plus(self, other):
        if self.printed is None or other.printed is None:
            return Range(None, -np.inf, np.inf)
        return Entries(*(a + np.asarray(b, float) for a, b in zip(self, other)))


class Range(Entries):
    """An array of which only the least and the greatest entry were printed."""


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

    def check(self, result, exact, is_range=False):
        """Insist that this side gives the result. Return whether it could be worked at all."""
        self.is_range = is_range
        if is_range and re.search(f"𝟙(?!\\[)|{ONE_HOT}| into ", self.text):
            return False  # a size goes unsaid
        result = Entries(*(np.asarray(x, float) for x in result))
        shapes = {np.shape(x.printed) for x in self.symbols.values()} | {result.printed.shape}
        shapes |= {(length,) for shape in (*shapes, (2, 3)) for length in shape}
        shapes |= {(*shape[:-2], shape[-1], shape[-2]) for shape in shapes if len(shape) > 1}
        unsaid = len(
            re.findall(f"𝟙(?!\\[)|{ONE_HOT}| into ", self.text)
        )  # each has a size of its own
        likely = [(shape,) * unsaid for shape in (result.printed.shape, *shapes)]
        ways = itertools.chain(likely, itertools.product(shapes, repeat=unsaid))
        try:
            with np.errstate(all="ignore"):
                tried = itertools.islice(ways, MOST_WAYS)
                assert any(self.gives(result, x, exact) for x in tried), f"not {self.text}"
        except NotGivenError:
            return False
        return True

    def gives(self, result, unsaid, exact):
        self.unsaid, self.has_symbols = unsaid, False
        try:
            found = self.value(shaken=False)
        except (ValueError, IndexError):
            return False
        if np.squeeze(found).shape != np.squeeze(result.printed).shape:
            return False

        def is_within(margin):
            low, high = np.reshape([found - margin, found + margin], (2, *result.printed.shape))
            is_lost = np.isnan(low) & np.isfinite(result.printed)
            return not np.any(is_lost) and result.meets(Entries(found, low, high))

        margin = 1e-13 * max(1, np.abs(found).max())
        if is_within(margin):
            return True
        if exact and not self.has_symbols:
            return False
        moves = [np.abs(self.value(shaken=True) - found) for _ in range(TRIES)]
        return is_within(margin + 4 * np.max(moves, axis=0))

    def value(self, shaken):
        self.rest, self.shaken, self.shapes = self.text, shaken, iter(self.unsaid)
        found = self.sum()
        assert not self.rest, f"cannot read {self.rest!r} in {self.text!r}"
        return np.array([np.min(found), np.max(found)]) if self.is_range else found

    def take(self, pattern):
        found = re.match(pattern, self.rest)
        if found:
            self.rest = self.rest[found.end() :]
        return found and found[0]

    def sum(self):
        total = self.product()
        while sign := self.take(" [+−] "):
            total = total + self.product() if "+" in sign else total - self.product()
        if self.take(" (into|at) the maxima"):
            raise NotGivenError
        if self.take(" into "):
            zeros = np.zeros(next(self.shapes))
            index = (
                self.indices(self.take(r"rows? (\w+|\[[\d, \[\]]+\])").split(" ", 1)[1])
                if self.rest.startswith("row")
                else self.subscript()
            )
            np.add.at(zeros, index, np.reshape(total, zeros[index].shape))
            return zeros
        return total

    def subscript(self):
        """What stands in square brackets, or in several pairs of them."""
        parts = []
        while self.rest.startswith("["):
            end = next(
                i
                for i in itertools.count(1)
                if self.rest[:i].count("[") == self.rest[:i].count("]")
            )
            parts += map(self.indices, split(self.rest[1 : end - 1]))
            self.rest = self.rest[end:]
            if not isinstance(parts[-1], int):
                break
        return tuple(parts)

    def indices(self, text):
        if text in self.symbols:
            if self.symbols[text].printed is None:
                raise NotGivenError
            return np.asarray(self.symbols[text].printed, float).astype(int) - self.start
        if "…" in text:
            low, high = (int(end) - self.start for end in text.split("…"))
            return slice(low, high + 1)
        found = ast.literal_eval(text)
        return found - self.start if isinstance(found, int) else np.array(found) - self.start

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
        while self.take("·") or re.match(r"[^ ,)/‖|\]]", self.rest):
            factor = self.power()
            if isinstance(factor, Row):
                product = np.outer(product, np.asarray(factor))
            else:
                both_arrays = np.ndim(product) and np.ndim(factor)
                product = product @ factor if both_arrays else product * factor
        return product

    def power(self):
        base = self.atom()
        while True:
            if self.take("ᵀ"):
                base = (
                    np.asarray(base).view(Row) if np.ndim(base) == 1 else np.swapaxes(base, -1, -2)
                )
            elif raised := self.take("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+"):
                base = base ** float(raised.translate(RAISED))
            elif self.take(r"\^"):
                base = base ** self.atom()
            elif lowered := self.take("[₀₁₂₃₄₅₆₇₈₉]"):
                base = base[int(lowered.translate(LOWERED)) - self.start]
            elif self.rest.startswith("["):
                base = base[self.subscript()]
            else:
                return base

    def atom(self):
        names = [name for name in self.symbols if self.rest.startswith(name)]
        name, call = max(names, key=len, default=""), re.match(r"([\w′-]+)\(", self.rest)
        if not name.startswith("e") and (unit := self.take(ONE_HOT)):
            place = int(re.match(ONE_HOT, unit)[1].translate(LOWERED)) - self.start
            return 1.0 * (np.arange(max(next(self.shapes)[:1], default=0)) == place)
        if call and (call[1] in FUNCTIONS or not (name and self.is_product(call[1]))):
            self.rest = self.rest[call.end() :]
            settings = {}
            arguments = self.listed(settings)
            if call[1] not in FUNCTIONS:
                raise NotGivenError
            return FUNCTIONS[call[1]](*arguments, **settings)
        if name:
            if self.symbols[name].printed is None or name == "other uses":
                raise NotGivenError
            self.rest, self.has_symbols = self.rest[len(name) :], True
            return self.drawn(self.symbols[name])
        if number := self.take(NUMBER):
            return self.drawn(self.read_number(number))
        if self.take(r"𝟙\["):
            left, sign, right = self.sum(), self.take(" [<=>] "), self.sum()
            assert self.take(r"\]")
            return 1.0 * {" < ": np.less, " = ": np.isclose, " > ": np.greater}[sign](left, right)
        if self.take("𝟙"):
            return np.ones(next(self.shapes))
        if self.take("‖"):
            inside = self.sum()
            assert self.take("‖")
            return norm(inside)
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

    def listed(self, settings=None):
        parts = [self.sum()]
        while self.take(", "):
            if setting := self.take(r"\w+=(\d+|\([\d, ]+\))|keepdims"):
                name, _, value = setting.partition("=")
                settings[name] = ast.literal_eval(value or "True")
            elif shape := self.take(r"\d+(×\d+)+"):
                parts.append(tuple(map(int, shape.split("×"))))
            else:
                parts.append(self.sum())
        assert self.take(r"\)"), f"expected ) at {self.rest!r} in {self.text!r}"
        return parts

    def drawn(self, reading):
        printed, low, high = (np.asarray(x, float) for x in reading)
        return (
            np.where(self.draws.random(printed.shape) < 0.5, low, high) if self.shaken else printed
        )


class Row(np.ndarray):
    """A transposed vector. It is an outer product's second factor, or lies along each row."""

    def __array_wrap__(self, result, *_):
        return np.asarray(result)
