"""Equations between numbers, vectors or matrices, with the digits that make them true."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from microgrid.symbolic.arrays import has_arrays, shape_of
from microgrid.symbolic.rounding import calculation, entry_by_entry, with_numbers
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import digits_to_keep
from microgrid.symbolic.writer import Line, Writer

LONGEST_ROW = 6  # of a longer vector, only the range is given
INEXACT = " (in floating point)"  # follows a result that differs on paper


@dataclass(frozen=True, eq=False)
class Equation:
    """A line of working: left = formula = the formula with numbers = result.

    A side that would repeat another is left out.

    With neither a formula nor a result, it leaves a blank. Arrays are not put into a formula, so
    such a line has a side in numbers only if it is given one.
    """

    left: Term | None
    formula: Term | None = None
    result: Term | None = None
    sign: str = "="  # after the left side
    numbers: Term | None = None  # one op on arrays, such as the sum of a gradient's shares

    def written_by(self, writer: Writer) -> str:
        left = "" if self.left is None else writer.piece(self.left).text
        if self.result is not None and is_large(self.result):
            sides = [left] if left else []
            if self.formula is not None and self.formula.has_letters:
                sides.append(writer.piece(self.formula).text)
            return _range(writer, writer.sign(f" {self.sign} ").join(sides), self.result)
        if self.left is None:
            return self._right(writer, "")
        return left + writer.sign(f" {self.sign} ") + self._right(writer, left)

    def _right(self, writer: Writer, left: str) -> str:
        """Write an equation's right side: formula = numbers = result, or a blank to fill in.

        A step is left out if it repeats the next one or `left`, the text of the left side.
        """
        if self.result is None:
            return writer.blank() if self.formula is None else writer.piece(self.formula).text
        if self.formula is None:
            return writer.piece(with_numbers(self.result)).text
        formula, result, holds = self.formula, with_numbers(self.result), True
        terms = [formula] if formula.has_letters else []
        working = formula if self.numbers is None else self.numbers
        if not has_arrays(working) and not shape_of(result):
            numbers, result, holds = calculation(working, result, writer.digits)
            terms.append(numbers)
        elif self.numbers is not None:
            numbers, result, holds = entry_by_entry(working, result, writer.digits)
            terms.append(numbers)
        sides = [writer.piece(term).text for term in (*terms, result)]
        steps = [
            x for x, later in pairwise(sides) if writer.bare(x) not in (left, writer.bare(later))
        ]
        if holds or not steps:
            return writer.sign(" = ").join([*steps, sides[-1]])
        return (
            writer.sign(" = ").join(steps) + writer.sign(" ≈ ") + sides[-1] + writer.name(INEXACT)
        )


def is_large(term: Term) -> bool:
    """Check whether an array is too large to write out, so that only its range is given."""
    return max(shape_of(term), default=0) > LONGEST_ROW or np.size(term.number) > LONGEST_ROW**2


def _range(writer: Writer, name: str, array: Term) -> str:
    ends = (float(array.number.min()), float(array.number.max()))
    low, high = (writer.piece(replace(array, name="", op=None, number=x, digits=0)) for x in ends)
    return f"{name}{writer.sign(' ∈ ')}[{low.text}, {high.text}]"


def given(number: Any, name: str) -> Term:
    """Build the term for a number or an array that the problem states, with its typed digits."""
    term = Term(number, name, "value")
    if not shape_of(term):
        term.digits = digits_to_keep(number)
    elif not is_large(term):
        entries = np.asarray(number).ravel().tolist()
        term.digits = np.reshape(list(map(digits_to_keep, entries)), number.shape)
    return term


def worked(left: Term, formula: Term | None = None) -> Equation:
    """Build the equation "name = formula = numbers = result" for the quantity `left`.

    With no formula it is just "name = result".
    """
    return Equation(left, formula, left)


def blanked(line: Line) -> Line:
    """Return the line as just its equation's left side, with a blank for a learner to fill in.

    A line that does not start with an equation is returned unchanged.
    """
    first = line[0]
    return [Equation(first.left, sign=first.sign)] if isinstance(first, Equation) else line


def in_cells(formula: Term, result: Term, digits: int) -> list[Line]:
    """Return two cells for a table: a formula with its numbers put in, and its result."""
    if has_arrays(formula):
        return [[], [with_numbers(result)]]
    numbers, result, holds = calculation(formula, result, digits)
    return [[numbers], [result] if holds else ["≈ ", result, INEXACT]]
