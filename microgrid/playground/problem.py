"""A formula with a value for each of its inputs, as the page sends them."""

import itertools
import math
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from microgrid.arrays import Array, array
from microgrid.engine import Value, backpropagate, topological_order
from microgrid.formula import Formula, Reading, parse
from microgrid.formula.names import label
from microgrid.player.targets import Json
from microgrid.scene.graph import Mode
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import format_number, typeset

MOST_CHARACTERS = 10_000
MOST_ENTRIES = 1_000  # of all the inputs together

_STARTS = (0.5, 0.8, 0.3, 0.6, 0.9, 0.2, 0.7)  # within the domains of log(p), log(1 − p) and so on
_LENGTH = 3  # of a new vector, where no other array suggests one

Values = Mapping[str, np.ndarray]  # a number has no axes


class Entry(NamedTuple):
    """One number of an input, counted row by row."""

    name: str
    place: int


class Pass(NamedTuple):
    """What the views show: the backward pass, or the forward pass of tangents from `wrt`."""

    root: Value
    mode: Mode
    wrt: Value | None


class Problem:
    def __init__(self, text: str, given: Mapping[str, object]) -> None:
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"A formula here can have {MOST_CHARACTERS:,} characters. Use Python.")
        self.formula, reading = _read(text)
        self.faults: dict[str, str] = {}  # why a value cannot be read, by its input's name
        values: dict[str, np.ndarray] = {}
        for name in (name for name in reading.inputs if name in given):
            try:
                values[name] = read_numbers(name, given[name])
            except ValueError as error:
                self.faults[name] = str(error)
        length = next((x.shape[-1] for x in values.values() if x.ndim), _LENGTH)
        self.values: dict[str, np.ndarray] = {}
        for i, (name, axes) in enumerate(reading.inputs.items()):
            if name in values and (values[name].ndim or not axes):
                self.values[name] = values[name]
            else:
                self.values[name] = np.resize(np.roll(_STARTS, -i), (length,) * axes)
        if sum(x.size for x in self.values.values()) > MOST_ENTRIES:
            raise ValueError(f"The inputs here can have {MOST_ENTRIES:,} entries. Use Python.")

    @property
    def reading(self) -> str:
        """How the formula was read, in MathML."""
        return _typeset_reading(self.formula, tuple(k for k, x in self.values.items() if x.ndim))

    def check(self) -> None:
        """Refuse to go on with a stand-in for a value that could not be read."""
        if self.faults:
            raise ValueError(next(iter(self.faults.values())))

    def entry(self, name: str, place: int) -> Entry | None:
        """That entry, or the first one if the formula no longer has it."""
        if name in self.values and place in range(self.values[name].size):
            return Entry(name, place)
        return next((Entry(first, 0) for first in self.values), None)

    def one_pass(self, mode: Mode, hand: Entry | None) -> Pass:
        if mode == "reverse":
            return Pass(self.root, mode, None)
        if hand is None:
            raise ValueError("Forward mode starts from an input, and the formula has none.")
        if self._leaf(hand) not in set(topological_order(self.root)):
            raise ValueError(
                f"At these values {self.output_name} does not use {self.entry_name(hand)}, so "
                "there is no tangent to follow. Touch another input to start from that."
            )
        return Pass(self.root, mode, self._leaf(hand))

    def entry_name(self, entry: Entry) -> str:
        return typeset(str(self._leaf(entry).label))

    def _leaf(self, entry: Entry) -> Value:
        return _entries(self._leaves[entry.name])[entry.place]

    @property
    def output_name(self) -> str:
        return typeset(self.root.label or "out")

    @cached_property
    def root(self) -> Value:
        self.check()
        result = self.formula(**self._leaves)
        if np.size(result) > 1:
            raise ValueError(
                f"The result has {np.size(result)} entries, and a gradient is of one number. "
                "Put it in sum(…) or mean(…), or pick an entry, as in y[0]."
            )
        result = np.ravel(result)[0]
        return result if isinstance(result, Value) else Value(result)

    @cached_property
    def gradients(self) -> Values:
        grads = backpropagate(topological_order(self.root))
        return {
            name: np.reshape([grads.get(x, 0.0) for x in _entries(leaf)], self.values[name].shape)
            for name, leaf in self._leaves.items()
        }

    @cached_property
    def _leaves(self) -> dict[str, Value | Array]:
        return {
            name: array(x, label(name)) if x.ndim else Value(float(x), label(name))
            for name, x in self.values.items()
        }

    def inputs_json(self, gradients: Values | None = None) -> list[Json]:
        return [
            {
                "name": name,
                "label": _typeset(name),
                "value": None if name in self.faults else x.tolist(),
                "span": round_span(x),
                "grad": format_number(float(gradients[name])) if gradients and not x.ndim else "",
            }
            for name, x in self.values.items()
        ]


def _entries(leaf: Value | Array) -> list[Value]:
    return list(leaf.flat) if isinstance(leaf, Array) else [leaf]


def read_numbers(name: str, given: object) -> np.ndarray:
    """A number, a vector or a matrix, as JSON or as it was typed: 1/3, pi/4, [1, 2]."""
    try:
        numbers = np.array(parse(given)() if isinstance(given, str) else given, dtype=float)
    except (ValueError, TypeError, ArithmeticError):
        numbers = np.array(math.nan)
    if not (numbers.size and np.isfinite(numbers).all()):
        raise ValueError(f"{name} needs a value such as -1.5, 2e-3, 1/3 or [1, 2].")
    return numbers


def round_span(numbers: np.ndarray) -> float:
    """How far a slider reaches: the first of 2, 5, 10, 20, … that leaves room to move."""
    largest = float(np.abs(numbers).max())
    spans = (digit * 10.0**power for power, digit in itertools.product(range(308), (2, 5, 10)))
    return next((span for span in spans if span >= 1.5 * largest), largest)


@lru_cache(maxsize=8)
def _typeset_reading(formula: Formula, arrays: tuple[str, ...]) -> str:
    equations = formula.reading(arrays=arrays).equations
    return " ".join(f"<span>{MathMLWriter().maths(x)}</span>" for x in equations)


@lru_cache(maxsize=8)
def _read(text: str) -> tuple[Formula, Reading]:
    formula = parse(text)
    return formula, formula.reading()


@lru_cache(maxsize=MOST_ENTRIES)
def _typeset(name: str) -> str:
    return MathMLWriter().line([Term(name=typeset(label(name)))])
