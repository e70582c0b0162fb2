"""Equations between numbers, vectors or matrices, with the digits that make them true."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from microgrid.symbolic.arrays import entrywise, has_arrays, shape_of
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
    is_asked: bool = False  # whether a worksheet leaves it for the learner

    def written_by(self, writer: Writer) -> str:
        left = "" if self.left is None else writer.piece(self.left).text
        opening = left and left + writer.sign(f" {self.sign} ")
        if self.result is None:
            right = writer.blank() if self.formula is None else writer.piece(self.formula).text
            return opening + right
        if is_large(self.result):
            if self.formula is not None and self.formula.has_letters:
                left = opening + writer.piece(self.formula).text
            return left + writer.sign(" ∈ ") + _range(writer, self.result)
        terms, holds = self._sides(self.result, writer.digits)
        sides = [writer.piece(term).text for term in terms]
        steps = [
            x for x, later in pairwise(sides) if writer.bare(x) not in (left, writer.bare(later))
        ]
        if holds or not steps:
            return opening + writer.sign(" = ").join([*steps, sides[-1]])
        ending = writer.sign(" ≈ ") + sides[-1] + writer.name(INEXACT)
        return opening + writer.sign(" = ").join(steps) + ending

    def _sides(self, result: Term, digits: int) -> tuple[list[Term], bool]:
        """Return the sides after the left one, and whether the result follows from the numbers."""
        formula = self.formula
        if formula is None:
            return [with_numbers(result)], True
        in_letters = [formula] if formula.has_letters else []
        if self.numbers is not None:
            found = entry_by_entry(self.numbers, result, digits)
        elif has_arrays(formula) or shape_of(result):
            return [*in_letters, with_numbers(result)], True
        else:
            found = calculation(formula, result, digits)
        return [*in_letters, found.numbers, found.result], found.holds


def is_large(term: Term) -> bool:
    """Check whether an array is too large to write out, so that only its range is given."""
    return max(shape_of(term), default=0) > LONGEST_ROW or np.size(term.number) > LONGEST_ROW**2


def _range(writer: Writer, array: Term) -> str:
    """Write the interval from the least to the greatest entry of an array, as in [−0.5, 2]."""
    ends = array.number.min(), array.number.max()
    texts = (writer.piece(Term(float(x), quantity=array.quantity)).text for x in ends)
    return writer.notation("[") + writer.comma.join(texts) + writer.notation("]")


def given(number: Any, name: str) -> Term:
    """Build the term for a number or an array that the problem states, with its typed digits."""
    term = Term(number, name, "value")
    if not is_large(term):
        term.digits = entrywise(digits_to_keep, number)
    return term


def worked(left: Term, formula: Term | None = None) -> Equation:
    """Build the equation "name = formula = numbers = result" for the quantity `left`.

    With no formula it is just "name = result".
    """
    return Equation(left, formula, left)


def asked(left: Term, formula: Term | None = None) -> Equation:
    """Build the same equation as `worked` does, as one that a worksheet leaves blank."""
    return Equation(left, formula, left, is_asked=True)


def blanked(line: Line) -> Line:
    """Return a line as a worksheet has it: if it starts with an asked equation, as just a blank."""
    match line:
        case [Equation(left, sign=sign, is_asked=True), *_]:
            return [Equation(left, sign=sign)]
    return line


def in_cells(formula: Term, result: Term, digits: int) -> list[Line]:
    """Return two cells for a table: a formula with its numbers put in, and its result."""
    numbers, result, holds = calculation(formula, result, digits)
    return [[numbers], [result] if holds else ["≈ ", result, INEXACT]]
