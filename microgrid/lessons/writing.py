"""Terms and equations written out, with just the brackets that they need."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from microgrid import ops
from microgrid.core.operation import Op
from microgrid.lessons.algebra import Partial, Quantity, Term
from microgrid.lessons.rounding import calculation
from microgrid.ops import split_dot
from microgrid.symbolic import symbols
from microgrid.symbolic.text import format_constant, format_number, printable, superscript

LONGEST_ROW = 6  # of a longer vector, only the range is given
BLANK = Term(0.0, "blank")  # a line for the learner to write on
INEXACT = " (in floating point)"  # follows a result that differs on paper


@dataclass(frozen=True, eq=False)
class Equation:
    """left = formula = the formula with numbers = result, without a side that repeats another."""

    left: Term | None
    formula: Term | None
    result: Term | None
    sign: str = "="  # after the left side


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


Maths = Term | Equation | Statement
Line = Sequence[str | Maths]  # prose, with mathematics in it


class Binding(IntEnum):
    """How tightly a piece of a formula holds together."""

    SUM = 0
    SIGNED = 1
    QUOTIENT = 2
    PRODUCT = 3
    POWER = 4
    ATOM = 5


class Piece(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM


class Writer:
    """Writes plain text. Other formats override how each part is spelt, and keep the grammar."""

    def __init__(self, digits: int = 3) -> None:
        self.digits = digits

    def line(self, line: Line) -> str:
        return "".join(self.prose(x) if isinstance(x, str) else self.maths(x) for x in line)

    def maths(self, part: Maths) -> str:
        if isinstance(part, Term):
            return self.piece(part).text
        return self._equation(part) if isinstance(part, Equation) else self._statement(part)

    def _statement(self, statement: Statement) -> str:
        formula, rows = self.notation(statement.formula), statement.rows
        if not rows:
            return formula if rows is not None else f"{formula} = {self.blank()}"

        def spelt(numbers: Sequence[float]) -> list[str]:
            quantity, digits = statement.quantity, statement.least_digits
            return [self.piece(Term(x, quantity=quantity, digits=digits(x))).text for x in numbers]

        if max(len(rows), *map(len, rows)) > LONGEST_ROW:
            entries = np.concatenate(rows)
            low, high = spelt([entries.min(), entries.max()])
            return f"{formula} {self.sign('∈')} [{low}, {high}]"
        return f"{formula} = {self.matrix(list(map(spelt, rows)))}"

    def _equation(self, equation: Equation) -> str:
        left, formula, result, holds = equation.left, equation.formula, equation.result, True
        terms = [formula]
        if result is not None:
            numbers, result, holds = calculation(
                result if formula is None else formula, result, self.digits
            )
            in_letters = formula is not None and _has_letters(formula)
            terms = [formula if in_letters else None, numbers, result]
        sides = [self.piece(term).text for term in terms if term is not None]
        first = "" if left is None else self.piece(left).text
        steps = [x for x, later in pairwise(sides) if self.bare(x) not in (first, self.bare(later))]
        text = " = ".join([*steps, sides[-1]])
        if not holds:
            text = f"{' = '.join(steps)} {self.sign('≈')} {sides[-1]}{self.name(INEXACT)}"
        return f"{first} {self.sign(equation.sign)} {text}" if first else text

    def piece(self, term: Term) -> Piece:
        if term is BLANK:
            return Piece(self.blank())
        if isinstance(term.name, Partial):
            return self.partial(term.name)
        if term.name:
            return Piece(self.name(term.name), _binding_of_name(term.name))
        if term.op is not None:
            return self._applied(term.op, term.operands)
        if term.is_constant and not term.digits:
            text = format_constant(term.number, self.digits)
        else:
            text = format_number(term.number, max(self.digits, term.digits))
        binding = Binding.PRODUCT if "e" in text else Binding.ATOM
        signed = text.startswith("−")
        return Piece(self.number(text, term.quantity), Binding.SIGNED if signed else binding)

    def within(self, term: Term, binding: Binding) -> str:
        """The term, in brackets unless it holds together at least this tightly."""
        piece = self.piece(term)
        return piece.text if piece.binding >= binding else self.brackets(piece.text)

    def _applied(self, op: Op, operands: Sequence[Term]) -> Piece:
        if op is ops.dot:
            weights, inputs, bias = split_dot(operands)
            products = [Term(0.0, op=ops.mul, operands=pair) for pair in zip(weights, inputs)]
            unbiased = bias.is_constant and bias.number == 0
            return self._applied(ops.total, products if unbiased else [*products, bias])
        if op in (ops.identity, ops.chosen, ops.total) and len(operands) <= 1:
            return self.piece(operands[0] if operands else Term(0.0))
        if op in (ops.add, ops.sub, ops.total):
            first, *rest = operands
            parts = [self.piece(first).text, *(self.within(x, Binding.QUOTIENT) for x in rest)]
            return Piece(f" {self.sign('−' if op is ops.sub else '+')} ".join(parts), Binding.SUM)
        if op is ops.neg:
            negated = self.within(operands[0], Binding.QUOTIENT)
            return Piece(self.sign("−") + negated, Binding.SIGNED)
        if op is ops.mul:
            return self._product(*operands)
        if op is ops.div:
            return self.quotient(*operands)
        if op is ops.power:
            return self.power(*operands)
        if op in symbols.CONDITIONS:
            sides = (self.piece(x).text for x in operands)
            return Piece(f" {self.sign(op.symbol)} ".join(sides), Binding.SUM)
        if op.notation:
            return self._from_notation(op.notation, operands)
        return self.call(op, operands)

    def _product(self, a: Term, b: Term) -> Piece:
        of_derivatives = isinstance(a.name, Partial) or isinstance(b.name, Partial)
        times = self.times(dot=not of_derivatives and (_has_letters(a) or _has_letters(b)))
        return Piece(times.join(self.within(x, Binding.PRODUCT) for x in (a, b)), Binding.PRODUCT)

    def _from_notation(self, notation: str, operands: Sequence[Term]) -> Piece:
        parts = re.split(r"\{(\d+)\}", notation)  # text, operand, text, …
        spelt = [
            self.notation(part) if i % 2 == 0 else self.piece(operands[int(part)]).text
            for i, part in enumerate(parts)
        ]
        is_sum = " " in re.sub(r"\(.*\)", "", notation)
        return Piece("".join(spelt), Binding.SUM if is_sum else Binding.ATOM)

    # The spelling

    def prose(self, text: str) -> str:
        return text

    def name(self, name: str) -> str:
        return self.prose(name)

    def notation(self, text: str) -> str:
        return self.prose(text)

    def sign(self, sign: str) -> str:
        return self.prose(sign)

    def number(self, text: str, quantity: Quantity | None) -> str:
        return text

    def bare(self, text: str) -> str:
        """Without whatever `number` adds for the eye alone."""
        return text

    def blank(self) -> str:
        return "_" * 12

    def brackets(self, text: str) -> str:
        return f"({text})"

    def matrix(self, rows: Sequence[Sequence[str]]) -> str:
        def listed(entries: Sequence[str]) -> str:
            return self.brackets(", ".join(entries)) if len(entries) > 1 else entries[0]

        return listed(list(map(listed, rows)))

    def times(self, dot: bool) -> str:
        return "·" if dot else " × "

    def partial(self, name: Partial) -> Piece:
        of, by = (self.within(Term(0.0, x), Binding.POWER) for x in (name.of, name.by))
        if name.which:
            return Piece(f"(∂{of}/∂{by}, {name.which})")
        return Piece(f"∂{of}/∂{by}", Binding.PRODUCT)

    def quotient(self, a: Term, b: Term) -> Piece:
        above, below = self.within(a, Binding.PRODUCT), self.within(b, Binding.POWER)
        return Piece(f"{above}/{below}", Binding.QUOTIENT)

    def power(self, base: Term, exponent: Term) -> Piece:
        if exponent.is_constant and exponent.number.is_integer() and abs(exponent.number) < 1000:
            raised = superscript(int(exponent.number))
        else:
            raised = "^" + self.within(exponent, Binding.ATOM)
        return Piece(self.within(base, Binding.ATOM) + raised, Binding.POWER)

    def call(self, op: Op, operands: Sequence[Term]) -> Piece:
        if op is ops.sqrt:
            return Piece(op.symbol + self.within(operands[0], Binding.ATOM), Binding.POWER)
        arguments = ", ".join(self.piece(x).text for x in operands)
        return Piece(f"{self.name(printable(op.symbol))}({arguments})")


def _binding_of_name(name: str) -> Binding:
    """A label such as "a + b" needs brackets wherever a sum would, and z¹ before a power."""
    if not re.fullmatch(r"[\w′⁽⁾,‖]+(\([\w⁽⁾,]+\)|(\[\d+\])*)", name):
        return Binding.SUM
    return Binding.POWER if re.search("[⁰¹²³⁴⁵⁶⁷⁸⁹]", name) else Binding.ATOM


def _has_letters(term: Term) -> bool:
    return bool(term.name) or any(map(_has_letters, term.operands))
