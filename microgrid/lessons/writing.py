"""Equations: between numbers, and between vectors or matrices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from microgrid.symbolic.rounding import calculation, with_numbers
from microgrid.symbolic.term import Quantity, Term
from microgrid.symbolic.writer import Writer

LONGEST_ROW = 6  # of a longer vector, only the range is given
INEXACT = " (in floating point)"  # follows a result that differs on paper


@dataclass(frozen=True, eq=False)
class Equation:
    """left = formula = the formula with numbers = result, without a side that repeats another.

    With neither a formula nor a result, it leaves a blank.
    """

    left: Term | None
    formula: Term | None = None
    result: Term | None = None
    sign: str = "="  # after the left side

    def written_by(self, writer: Writer) -> str:
        if self.left is None:
            return self._right(writer, "")
        left = writer.piece(self.left).text
        return left + writer.sign(f" {self.sign} ") + self._right(writer, left)

    def _right(self, writer: Writer, left: str) -> str:
        if self.result is None:
            return writer.blank() if self.formula is None else writer.piece(self.formula).text
        if self.formula is None:
            return writer.piece(with_numbers(self.result)).text
        formula = self.formula
        numbers, result, holds = calculation(formula, self.result, writer.digits)
        terms = [formula, numbers, result] if formula.has_letters else [numbers, result]
        sides = [writer.piece(term).text for term in terms]
        steps = [
            x for x, later in pairwise(sides) if writer.bare(x) not in (left, writer.bare(later))
        ]
        if holds or not steps:
            return writer.sign(" = ").join([*steps, sides[-1]])
        working = writer.sign(" = ").join(steps)
        return working + writer.sign(" ≈ ") + sides[-1] + writer.name(INEXACT)


def worked(left: Term, formula: Term | None = None) -> Equation:
    """How a quantity comes to its number."""
    return Equation(left, formula, left)


@dataclass(frozen=True)
class Statement:
    """An equation between vectors or matrices, and the rows of its result."""

    formula: str
    rows: Sequence[Sequence[float]] | None = ()  # None leaves a blank
    quantity: Quantity = "value"
    least_digits: Callable[[float], int] = lambda entry: 0

    def written_by(self, writer: Writer) -> str:
        formula, rows, equals = writer.notation(self.formula), self.rows, writer.sign(" = ")
        if not rows:
            return formula if rows is not None else formula + equals + writer.blank()

        def spelt(entries: Sequence[float]) -> list[str]:
            terms = (Term(x, quantity=self.quantity, digits=self.least_digits(x)) for x in entries)
            return [writer.piece(term).text for term in terms]

        if max(len(rows), *map(len, rows)) > LONGEST_ROW:
            entries = np.concatenate(rows)
            low, high = spelt([entries.min(), entries.max()])
            return f"{formula}{writer.sign(' ∈ ')}[{low}, {high}]"
        return formula + equals + writer.matrix(list(map(spelt, rows)))
