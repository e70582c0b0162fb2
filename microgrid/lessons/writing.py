"""Equations between numbers, vectors or matrices, with the digits that make them true."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from microgrid.symbolic.arrays import entrywise, has_arrays
from microgrid.symbolic.rounding import calculation, entry_by_entry, with_numbers
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.text import digits_to_keep
from microgrid.symbolic.writer import Line, Maths, Writer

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
        def text(term: Term) -> str:
            return writer.piece(term).text

        formula, result = self.formula, self.result
        left = "" if self.left is None else text(self.left)
        opening = left and left + writer.sign(f" {self.sign} ")
        if result is None:
            return opening + (writer.blank() if formula is None else text(formula))
        sides = [text(formula)] if formula is not None and formula.has_letters else []
        if is_large(result):
            ends = result.number.min(), result.number.max()
            texts = (text(Term(float(x), quantity=result.quantity)) for x in ends)
            interval = writer.notation("[") + writer.comma.join(texts) + writer.notation("]")
            return (opening + sides[0] if sides else left) + writer.sign(" ∈ ") + interval
        terms, holds = self._in_numbers(result, writer.digits)
        sides += map(text, terms)
        steps = [
            x for x, later in pairwise(sides) if writer.bare(x) not in (left, writer.bare(later))
        ]
        equals = writer.sign(" = ")
        if holds or not steps:
            return opening + equals.join([*steps, sides[-1]])
        return opening + equals.join(steps) + writer.sign(" ≈ ") + sides[-1] + writer.name(INEXACT)

    def _in_numbers(self, result: Term, digits: int) -> tuple[list[Term], bool]:
        """Return the sides that are in numbers, and whether the result follows from them."""
        if self.numbers is not None:
            found = entry_by_entry(self.numbers, result, digits)
        elif self.formula is None or has_arrays(self.formula):
            return [with_numbers(result)], True
        else:
            found = calculation(self.formula, result, digits)
        return [found.numbers, found.result], found.holds


def is_large(term: Term) -> bool:
    """Check whether an array is too large to write out, so that only its range is given."""
    return max(term.shape, default=0) > LONGEST_ROW or np.size(term.number) > LONGEST_ROW**2


def given(number: Any, name: str | Partial) -> Term:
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


def listed(opening: str, parts: Iterable[Maths], separator: str = ", ") -> Line:
    """Write "Given x = 1, y = 2" and the like: an opening, then the parts. With none, it is []."""
    return [x for i, part in enumerate(parts) for x in (separator if i else opening, part)]


def since(reasons: Iterable[Term]) -> Line:
    """Write a clause such as ", since x > 0 and y < 1" for these comparisons."""
    return listed(", since ", reasons, " and ")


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
