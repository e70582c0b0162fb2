"""A formula with a value for each of its inputs, as the page sends them."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from microgrid.engine import Value, topological_order
from microgrid.formula import Formula, Reading, parse
from microgrid.formula.inputs import leaf, one_output, read_value
from microgrid.formula.names import key, label
from microgrid.formula.solver import USUAL_LENGTH, Shape
from microgrid.player.targets import Json
from microgrid.scene.graph import Mode
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import format_number, typeset

MOST_CHARACTERS = 10_000
MOST_ENTRIES = 1_000  # of all the inputs together

_STARTS = (0.5, 0.8, 0.3, 0.6, 0.9, 0.2, 0.7)  # within the domains of log(p), log(1 − p) and so on
# By custom these name sizes, data and settings, which descent should leave alone.
_SIZE = re.compile("[nmNdD]|d_k")
_DATA = re.compile(r"[xXyYt](?!_pred)([\d_^].*)?|[λεΔ]|targets?|labels?|eps")

Values = Mapping[str, np.ndarray]  # a number has no axes


class Entry(NamedTuple):
    """One number of an input: the input's name, and the number's index in the flattened array."""

    name: str
    place: int


class Pass(NamedTuple):
    """What the views show: the backward pass, or the forward pass of tangents from `wrt`."""

    root: Value
    mode: Mode
    wrt: Value | None


class Problem:
    """A formula at one point, with its graph and gradients computed on demand."""

    def __init__(self, text: str, given: Mapping[str, object], names: Sequence[str] = ()) -> None:
        """Parse the text and read the given values. Other inputs get defaults of a fitting shape.

        `names` lists the runs of letters, such as pred, to read as one name and not as a product.
        """
        if len(text) > MOST_CHARACTERS:
            raise ValueError(f"A formula here can have {MOST_CHARACTERS:,} characters. Use Python.")
        self.formula, self.names = _parse(text), tuple(names)
        # The p of p_y is among `names`, but is no input until its value shows it to be an array.
        wanted = set(map(key, (*_read(self.formula, self.names).shapes, *names)))
        self.faults: dict[str, str] = {}  # why a value cannot be read, by its input's key
        self.given: dict[str, np.ndarray] = {}  # by key
        for name in (name for name in given if key(name) in wanted):
            try:
                self.given[key(name)] = read_value(name, given[name])
            except ValueError as error:
                self.faults[key(name)] = str(error)
        shapes = ((name, x.shape) for name, x in self.given.items())
        self.reading = _read(self.formula, self.names, *shapes)
        if sum(map(np.prod, self.reading.shapes.values())) > MOST_ENTRIES:
            raise ValueError(f"The inputs here can have {MOST_ENTRIES:,} entries. Use Python.")
        self.continuous = [x for x in self.reading.shapes if key(x) not in self.reading.indices]
        self.values: dict[str, np.ndarray] = {
            name: self.given[key(name)] if key(name) in self.given else self._start(name, i)
            for i, name in enumerate(self.reading.shapes)
        }
        self.leaves: dict[str, Any] = {name: leaf(name, x) for name, x in self.values.items()}

    def _start(self, name: str, place: int) -> np.ndarray:
        """Return an input's default value: 3 for a size, 1 for an index, or else some fractions.

        `place`, the input's position, varies the fractions between inputs.
        """
        numbers: Any = np.roll(_STARTS, -place)
        if self._is_size(name):
            numbers = float(USUAL_LENGTH)
        elif name not in self.continuous:
            numbers = 1.0  # an entry, whether they count from 0 or from 1
        return np.resize(numbers, self.reading.shapes[name])

    def _is_size(self, name: str) -> bool:
        """Whether an input is a count, as m is in 1/(2m) or as a sum's bound, but not in mx + b."""
        if not _SIZE.fullmatch(name):
            return False
        divides = re.search(rf"/[(√\d·]*{typeset(name)}\b", str(self.reading))
        return bool(divides) or name not in self.continuous

    def check(self) -> None:
        """Raise ValueError if any given value could not be read."""
        for fault in self.faults.values():
            raise ValueError(fault)

    def entry(self, name: str, place: int) -> Entry | None:
        """Return entry `place` of the input `name`, if it exists and is not an index.

        Otherwise return the first entry of the first trainable input, or None if there is none.
        """
        if name in self.continuous and place in range(self.values[name].size):
            return Entry(name, place)
        return next((Entry(first, 0) for first in self.trained), None)

    @cached_property
    def trained(self) -> list[str]:
        """The names of the inputs that descent moves by default. An index is never among them.

        Sizes are left out, and then names that look like data, unless that would leave nothing.
        """
        others = [x for x in self.continuous if not self._is_size(x)] or self.continuous
        return [x for x in others if not _DATA.fullmatch(key(x))] or others

    def one_pass(self, mode: Mode, hand: Entry | None) -> Pass:
        """Return the (root, mode, wrt) to display, where forward mode's `wrt` is the entry `hand`.

        In forward mode, raise ValueError if there is no such entry or the output does not use it.
        """
        if mode == "reverse":
            return Pass(self.root, mode, None)
        if hand is None:
            raise ValueError("Forward mode starts from an input, and the formula has none.")
        if (source := self._leaf(hand)) not in set(topological_order(self.root)):
            raise ValueError(
                f"At these values {self.output_name} does not use {self.entry_name(hand)}, so "
                "there is no tangent to follow. Touch another input to start from that."
            )
        return Pass(self.root, mode, source)

    def entry_name(self, entry: Entry) -> str:
        """Return the typeset name of an entry, such as w₀."""
        return typeset(str(self._leaf(entry).label))

    def _leaf(self, entry: Entry) -> Value:
        node: Value = np.ravel(self.leaves[entry.name])[entry.place]
        return node

    @property
    def output_name(self) -> str:
        return typeset(self.root.label or "out")

    @cached_property
    def root(self) -> Value:
        """The output node of the formula's graph. It must be a single number."""
        self.check()
        return one_output(self.formula(**self.leaves))

    @cached_property
    def gradients(self) -> Values:
        """The gradient of the output with respect to each input, by the input's name."""
        self.root.backward()
        return {name: np.asarray(x.grad) for name, x in self.leaves.items()}

    def inputs_json(self, gradients: Values | None = None) -> list[Json]:
        """Return a dict for each input's row: its name, label, value, slider range and flags.

        If `gradients` are given, an input that is a single number also has its gradient as text.
        """
        return [
            {
                "name": name,
                "label": _typeset(name),
                "value": None if key(name) in self.faults else x.tolist(),
                "span": round_span(x),
                "grad": format_number(float(gradients[name])) if gradients and not x.ndim else "",
                "isIndex": name not in self.continuous,
                "isTrained": name in self.trained,
            }
            for name, x in self.values.items()
        ]


def round_span(numbers: np.ndarray) -> float:
    """Return the first of 2, 5, 10, 20, … that is 1.5 times the largest |number| or more."""
    largest = float(np.abs(numbers).max())
    spans = (digit * 10.0**power for power in range(308) for digit in (2, 5, 10))
    return next((span for span in spans if span >= 1.5 * largest), largest)


_parse = lru_cache(maxsize=8)(parse)


@lru_cache(maxsize=32)
def _read(formula: Formula, names: tuple[str, ...], *shapes: tuple[str, Shape]) -> Reading:
    """Return how the formula is understood if each of `names` is one variable, given shapes."""
    return formula.reading(dict.fromkeys(names) | {name: np.empty(x) for name, x in shapes})


@lru_cache(maxsize=8)
def mathml(reading: Reading) -> str:
    """Return the formula as it was understood, in MathML."""
    return " ".join(f"<span>{MathMLWriter().maths(x)}</span>" for x in reading.equations)


@lru_cache(maxsize=MOST_ENTRIES)
def _typeset(name: str) -> str:
    """Return a name in MathML."""
    return MathMLWriter().line([Term(name=typeset(label(name)))])
