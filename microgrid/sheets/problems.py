"""`problem`: a formula, where its numbers come from, and what is asked of it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Literal, get_args

import numpy as np

from microgrid.arrays import Array
from microgrid.engine import Value
from microgrid.formula import parse
from microgrid.formula.errors import some
from microgrid.formula.inputs import Leaf as Leaf
from microgrid.formula.inputs import leaf
from microgrid.formula.names import key
from microgrid.lessons.update import check_rate
from microgrid.lessons.writing import LONGEST_ROW
from microgrid.operation import NUMBER
from microgrid.symbolic.text import counted

Pass = Literal["forward", "backward", "forward-mode"]
Entry = float | range | EllipsisType  # `...` is any small number
Given = Entry | Sequence["Given"] | np.ndarray
Point = tuple[float, ...]  # a number for each entry of each input, in order

DIGITS = 3  # significant, in the key and in what students write
MOST_IN_A_RANGE = 10**9


def nodes_of(leaf: Leaf) -> np.ndarray:
    """Return a Value or an Array as a plain NumPy array of its nodes."""
    return np.asarray(leaf, object)


class Problem:
    """One problem for a `sheet`: a formula, its inputs and what is asked. `problem` makes it.

    >>> problem("L = wx", x=2).wrt
    ['w', 'x']
    """

    def __init__(
        self,
        formula: str,
        given: Mapping[str, Given],
        wrt: str | Iterable[str] | None = None,
        passes: Pass | Iterable[Pass] = ("forward", "backward"),
        lr: float | None = None,
        detail: Literal["auto", "blocks"] = "auto",
        text: str = "",
        points: float | None = None,
    ) -> None:
        self.formula, self.passes = parse(formula), _passes(passes)
        self.lr, self.detail, self.text, self.points = lr, detail, text, _points(points)
        if not isinstance(text, str):
            raise TypeError(f"text must be the problem's wording, not {text!r:.60}")
        if detail not in ("auto", "blocks"):
            raise ValueError(f'detail must be "auto" or "blocks", not {detail!r}')
        check_rate(lr)
        if lr is not None and "backward" not in self.passes:
            raise ValueError('a step at the rate lr needs gradients: add "backward" to passes')
        tables = {name: _table(name, x) for name, x in given.items()}
        self.reading = self.formula.reading(tables)
        self.inputs = self._inputs(tables)
        # An index, such as the y of p[y], has no gradient.
        self.indices = [name for name in self.inputs if key(name) in self.reading.indices]
        self.entries = [(name, entry) for name, x in self.inputs.items() for entry in x.flat]
        self.wrt = self._wrt(wrt)

    def __repr__(self) -> str:
        return f"<Problem: {self.reading}>"

    @property
    def is_drawn(self) -> bool:
        """Whether any of the problem's numbers is drawn at random."""
        return not all(isinstance(entry, float) for _, entry in self.entries)

    def heading(self, number: int, variant: str) -> str:
        """Return the problem's heading, as in "Problem 2 (variant 1), 5 points"."""
        worth = f", {counted(self.points, 'point')}" if self.points else ""
        return f"Problem {number}{variant}{worth}"

    def leaves(self, point: Point) -> dict[str, Leaf]:
        """Make a Value or an Array for each input, by name, from one choice of numbers."""
        numbers = iter(point)
        return {
            name: leaf(name, np.fromiter(numbers, float, x.size).reshape(x.shape))
            for name, x in self.inputs.items()
        }

    def output(self, leaves: Mapping[str, Leaf]) -> Value:
        """Return the formula's output Value for these inputs; raise TypeError for an array."""
        output = self.formula(**leaves)
        if np.ndim(output):
            raise TypeError(
                f"{self.reading} gives {np.size(output)} numbers, and a gradient needs one: "
                "end with a loss, such as sum(y) or ‖y‖², or pick an entry, such as y[0]"
            )
        return output if isinstance(output, Value) else Value(output)

    def _inputs(self, tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return each input's array of entries, by name, in the formula's order.

        An input that `tables` lacks is filled with `...`. One that the formula lacks is refused.
        """
        shapes = self.reading.shapes
        used, given = list(map(key, shapes)), set(map(key, tables))
        if unused := [name for name in tables if key(name) not in used]:
            raise ValueError(
                f"{self.reading} does not use {some(unused)}: "
                f"its inputs are {some(list(shapes)) or 'none'}"
            )
        tables |= {name: np.full(shapes[name], ...) for name in shapes if key(name) not in given}
        return dict(sorted(tables.items(), key=lambda item: used.index(key(item[0]))))

    def _wrt(self, wrt: str | Iterable[str] | None) -> list[str]:
        """Check the names of the inputs to differentiate by, and list them. None means all."""
        names = {key(name): name for name in self.inputs if name not in self.indices}
        if not names:
            raise ValueError(f"{self.reading} has no variable to differentiate by")
        asked = list(names.values() if wrt is None else [wrt] if isinstance(wrt, str) else wrt)
        if not asked or not all(isinstance(x, str) and key(x) in names for x in asked):
            listed = some(list(names.values()))
            raise ValueError(f"wrt takes the names of inputs, here {listed}, not {wrt!r:.60}")
        return list(dict.fromkeys(names[key(x)] for x in asked))


def problem(
    formula: str,
    /,
    *,
    wrt: str | Iterable[str] | None = None,
    passes: Pass | Iterable[Pass] = ("forward", "backward"),
    lr: float | None = None,
    detail: Literal["auto", "blocks"] = "auto",
    text: str = "",
    points: float | None = None,
    **given: Given,
) -> Problem:
    """Define one problem for a `sheet`: a formula, its inputs, and what the student must work.

    Args:
        formula: The formula, as `parse` reads it.
        wrt: The names of the inputs whose gradients are asked for. By default, all.
        passes: What the student works: any of "forward", "backward" and "forward-mode". Forward
            mode differentiates by the first of `wrt`.
        lr: A learning rate, to ask also for one step of gradient descent.
        detail: "blocks" asks only for the named parts of the formula.
        text: Your own words, as plain text, to stand before the formula.
        points: What the problem is worth.
        **given: For each input, a number, a `range` to draw from, `...` for any small number, or
            an array of those. An input that is left out is drawn from small numbers.

    >>> problem("L = (wx - y)^2", x=range(1, 5), y=1, wrt="w")
    <Problem: L = (w·x − y)²>
    """
    return Problem(formula, given, wrt, passes, lr, detail, text, points)


def _points(points: object) -> float | None:
    """Return a problem's points as an int if whole, else a float, or None if there are none.

    Raise ValueError unless they are a finite number above 0.
    """
    if points is None:
        return None
    if not isinstance(points, NUMBER) or not 0 < (number := float(points)) < math.inf:
        raise ValueError(f"points must be a number above 0, not {points!r:.60}")
    return int(number) if number.is_integer() else number


def _passes(passes: Pass | Iterable[Pass]) -> frozenset[Pass]:
    """Check the names of the passes that are asked for, and return them as a set."""
    listed = [passes] if isinstance(passes, str) else list(passes)
    if not listed or not all(x in get_args(Pass) for x in listed):
        raise ValueError(
            f'passes takes "forward", "backward" and "forward-mode", not {passes!r:.60}'
        )
    return frozenset(listed)


def _table(name: str, given: object) -> np.ndarray:
    """Convert what was given for an input to an array of numbers, ranges and `...`.

    NumPy by itself would take a range for a row.
    """
    if isinstance(given, Value | Array):
        given = given.data
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if not isinstance(given, list | tuple):
        return np.fromiter([_entry(name, given)], object).reshape(())
    rows = [_table(name, row) for row in given[: LONGEST_ROW + 1]]
    if len({row.shape for row in rows}) != 1:
        raise ValueError(f"{name} must have entries, and its rows must be of one length")
    if len(rows) > LONGEST_ROW or len(rows) * rows[0].size > LONGEST_ROW**2:
        raise ValueError(
            f"{name} is too large to work by hand: it can be {LONGEST_ROW} × {LONGEST_ROW}. "
            f"To draw one number from several, write a range, as in {name}=range(1, 10)"
        )
    return np.stack(rows)


def _entry(name: str, given: object) -> Entry:
    """Check that one entry of an input is a finite number, a range or `...`, and return it."""
    if given is ...:
        return ...
    if isinstance(given, range):
        if not given or given[MOST_IN_A_RANGE:]:
            raise ValueError(f"{name}={given} must hold from 1 to {MOST_IN_A_RANGE:,} numbers")
        return given
    if not isinstance(given, NUMBER):
        raise TypeError(f"{name} takes a number, a range or an array of those, not {given!r:.60}")
    if not math.isfinite(number := float(given)):
        raise ValueError(f"{name} must be finite, not {given}")
    return number
