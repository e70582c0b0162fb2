"""Formulas in a student's own answers, as a list of steps that follow.js works out.

A step is ["number", text], ["answer", place], or an op's name and the places of earlier steps.
Arithmetic on the givens is kept as steps too, since a student may round its results.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.symbols import Symbol

_NAMES = (
    "add sub mul div neg pow abs mod floor_divide exp expm1 log log1p log2 log10 sqrt hypot "
    "sin cos tan sinh cosh tanh arcsin arccos arctan arctan2 arcsinh arccosh arctanh "
    "degrees radians erf erfc"
)
# follow.js has the values of these. Any other op is spelt out in terms of them.
_BUILT_IN = {*map(ops.TABLE.get, _NAMES.split()), *symbols.CONDITIONS, symbols.select}


@dataclass(eq=False, slots=True)
class Step(Symbol):
    """One step of a `Program`. Arithmetic on it adds further steps to that program."""

    program: Program
    place: int
    number: float  # what it comes to if every answer is right

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Step:
        return next(x for x in operands if isinstance(x, Step)).program.apply(op, operands)


class Program:
    """A list of arithmetic steps on a student's answers, with each distinct step held once."""

    def __init__(self) -> None:
        self.steps: dict[tuple[str | int, ...], Step] = {}

    def step(self, x: Step | float) -> Step:
        """Return the step for a constant, or `x` itself if it is a step already."""
        if isinstance(x, Step):
            return x
        return self._add(("number", json.dumps(float(x))), x)

    def answer(self, place: int, number: float) -> Step:
        """Return the step that reads the student's answer at `place`. `number` is the key's."""
        return self._add(("answer", place), number)

    def apply(self, op: Op, operands: Sequence[Step | float]) -> Step:
        """Return the step for an op, spelt out in simpler ops if follow.js does not know it."""
        steps = list(map(self.step, operands))
        number = op(*(x.number for x in steps))
        if op in _BUILT_IN:
            return self._add((op.name, *(x.place for x in steps)), number)
        try:
            return self.step(op.value(*steps))
        except TypeError:  # a user's op that takes only floats
            return self.step(number)

    def _add(self, key: tuple[str | int, ...], number: float) -> Step:
        return self.steps.setdefault(key, Step(self, len(self.steps), float(number)))
