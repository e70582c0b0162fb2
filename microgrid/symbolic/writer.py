"""Writing terms as text, with just the brackets that they need.

`Writer` holds the grammar and spells it as plain text. A dialect overrides the spelling. A new op
needs a row in `operators` or a `notation` in the table of ops, and is otherwise written as a call.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from fractions import Fraction
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import array_ops, symbols
from microgrid.symbolic.term import Partial, Role, Term, as_term, is_exactly, term_of
from microgrid.symbolic.text import NOT_YET, format_constant, format_number, printable, superscript


class Binding(IntEnum):
    """Levels of precedence, from the loosest to the tightest."""

    LOOSE = auto()  # a comparison, or a label that is no single word
    EITHER = auto()
    BOTH = auto()
    SUM = auto()
    SIGNED = auto()
    QUOTIENT = auto()
    PRODUCT = auto()
    FACTOR = auto()
    POWER = auto()
    ATOM = auto()


@dataclass(slots=True)
class Piece:
    """The text of a part of a formula, with the precedence of its outermost operator."""

    text: str
    binding: Binding = Binding.ATOM


class Operator(NamedTuple):
    """An infix or prefix operator: its sign, and the precedence that it asks of its operands."""

    sign: str  # with the spaces around it
    binding: Binding  # of the whole
    first: Binding  # what the first operand needs to go without brackets
    rest: Binding = Binding.ATOM  # and the others


class Composite(Protocol):
    """Mathematics that is made of terms and can write itself, such as an equation."""

    def written_by(self, writer: Writer) -> str: ...


Fractions = Mapping[str, Fraction]  # the sizes to write as fractions, by `fraction_key`
Maths = Term | Composite
Line = Sequence[str | Maths]  # prose, with mathematics in it


@dataclass(eq=False)
class Writer:
    """A writer of terms as plain text, and the base of the writers for other formats.

    Numbers get `digits` significant digits, and those in `fractions` are written as fractions.

    >>> a, b = Term(name="a"), Term(name="b")
    >>> difference = Term(op=ops.sub, operands=(a, b))
    >>> Writer().maths(Term(op=ops.mul, operands=(Term(-2.0), difference)))
    '(−2)·(a − b)'
    """

    operators: ClassVar[Mapping[Op, Operator]] = {
        ops.add: Operator(" + ", Binding.SUM, Binding.SUM, Binding.QUOTIENT),
        ops.sub: Operator(" − ", Binding.SUM, Binding.SUM, Binding.QUOTIENT),
        ops.mul: Operator(" × ", Binding.PRODUCT, Binding.PRODUCT, Binding.PRODUCT),
        ops.div: Operator("/", Binding.QUOTIENT, Binding.PRODUCT, Binding.POWER),
        ops.neg: Operator("−", Binding.SIGNED, Binding.QUOTIENT),
        ops.sqrt: Operator("√", Binding.POWER, Binding.ATOM),
        array_ops.inner: Operator("·", Binding.QUOTIENT, Binding.POWER, Binding.POWER),
    } | {
        op: Operator(f" {op.symbol} ", Binding.LOOSE, Binding.SUM, Binding.SUM)
        for op in symbols.CONDITIONS
    }
    comma: ClassVar = ", "

    digits: int = 3
    fractions: Fractions | None = None

    def line(self, line: Line) -> str:
        """Write a line of prose and mathematics."""
        return "".join(self.prose(x) if isinstance(x, str) else self.maths(x) for x in line)

    def maths(self, part: Maths) -> str:
        """Write one term or equation."""
        return self.piece(part).text if isinstance(part, Term) else part.written_by(self)

    # The grammar

    def piece(self, term: Term) -> Piece:
        """Write a term, and return a `Piece`: its text and the precedence of its outermost op."""
        if isinstance(term.name, Partial):
            return self.partial(term.name)
        if term.name:
            return Piece(self.name(term.name), binding_of_name(term.name))
        if term.op is not None:
            return self.applied(term.op, term.operands)
        return self.entries(term) if term.shape else self.numeral(term)

    def within(self, term: Term, binding: Binding) -> str:
        """Write a term, in brackets if its precedence is lower than `binding`."""
        piece = self.piece(term)
        return piece.text if piece.binding >= binding else self.brackets(piece.text)

    def joined(self, operator: Operator, operands: Sequence[Term]) -> Piece:
        """Write an operator between its operands, or before a lone operand."""
        sign, first = self.sign(operator.sign), self.within(operands[0], operator.first)
        rest = [self.within(x, operator.rest) for x in operands[1:]]
        return Piece(sign.join([first, *rest]) if rest else sign + first, operator.binding)

    def applied(self, op: Op, operands: Sequence[Term]) -> Piece:
        """Write an op on its operands: with an operator, in the op's own notation, or as a call."""
        if op is ops.dot:
            weights, inputs, bias = ops.split_dot(operands)
            products = [term_of(ops.mul, *pair) for pair in zip(weights, inputs)]
            return self.applied(ops.total, products if is_exactly(bias, 0) else [*products, bias])
        if op.notation == "{0}" or (op is ops.total and len(operands) <= 1):
            return self.piece(operands[0] if operands else Term(0.0))
        if op is ops.power:
            return self.power(*operands)
        if op is array_ops.outer:
            row = term_of(array_ops.transpose, operands[1])
            return self.applied(array_ops.matmul, [operands[0], row])
        if operator := self._operator(op, operands):
            return self.joined(operator, operands)
        if isinstance(op, array_ops.ArrayOp) and op.notation.startswith("{0}"):
            mark = op.notation.removeprefix("{0}")
            if mark.startswith(" "):  # it is words, as in "δ into row 2"
                text = self.within(operands[0], Binding.FACTOR) + self.name(mark)
                return Piece(text, Binding.LOOSE)
            return Piece(self.postfix(self.within(operands[0], Binding.ATOM), mark), Binding.POWER)
        if op.notation:
            return self._from_notation(op.notation, operands)
        return self.call("" if op.name == "stack" else printable(op.symbol), operands)

    def _operator(self, op: Op, operands: Sequence[Term]) -> Operator | None:
        """Return the operator that an op has between these operands, or None if it has none."""
        if op is array_ops.matmul:
            sign = "" if all(map(_stands_apart, operands)) else "·"
            first = Binding.FACTOR if operands[0].op is op else Binding.POWER
            return Operator(sign, Binding.FACTOR, first, Binding.POWER)
        if op is ops.mul:
            return self.operators[op]._replace(sign=self.times(operands))
        if op is ops.div and isinstance(operands[0].name, Partial):
            return self.operators[op]._replace(first=Binding.ATOM)
        return self.operators.get(ops.add if op is ops.total else op)

    def entries(self, array: Term) -> Piece:
        """Write the numbers of a vector, a matrix or a list of matrices.

        A masked entry shows as "?".
        """
        entries = np.array(array.number.tolist(), object)  # with None for a masked one
        numbers = np.broadcast(entries, array.digits)
        texts = [
            self.notation(NOT_YET)
            if x is None
            else self.numeral(replace(array, number=x, digits=least)).text
            for x, least in numbers
        ]
        return Piece(self._nested(np.reshape(texts, numbers.shape)))

    def _nested(self, texts: np.ndarray) -> str:
        if texts.ndim == 2 and min(texts.shape) > 1:
            return self.matrix(texts.tolist())
        return self.listed(texts if texts.ndim == 1 else map(self._nested, texts))

    def listed(self, texts: Iterable[str]) -> str:
        """Write some texts in brackets, with commas between them."""
        return self.brackets(self.comma.join(texts))

    def call(self, function: str, operands: Sequence[Term]) -> Piece:
        return Piece(self.name(function) + self.listed([self.piece(x).text for x in operands]))

    def after_partial(self, name: str) -> str:
        """Write a name as it follows ∂, in brackets unless it is a single symbol."""
        text = self.name(name)
        return text if binding_of_name(name) >= Binding.POWER else self.brackets(text)

    def _from_notation(self, notation: str, operands: Sequence[Term]) -> Piece:
        parts = re.split(r"\{(\d+)\}", notation)  # text, operand, text, …
        spelt = [
            self.piece(operands[int(part)]).text if i % 2 else self.notation(part)
            for i, part in enumerate(parts)
        ]
        is_sum = " " in re.sub(r"[(\[].*[)\]]", "", notation)
        return Piece("".join(spelt), Binding.SUM if is_sum else Binding.ATOM)

    def numeral(self, term: Term) -> Piece:
        """Write a term's number, with the digits that it needs or as a fraction."""
        if self.fractions and (fraction := self.fractions.get(fraction_key(term.number))):
            quotient = term_of(ops.div, *map(as_term, fraction.as_integer_ratio()))
            return self.piece(term_of(ops.neg, quotient) if term.number < 0 else quotient)
        if term.is_constant and not term.digits:
            text = format_constant(term.number, self.digits)
        else:
            text = format_number(term.number, max(self.digits, term.digits))
        binding = Binding.PRODUCT if "e" in text else Binding.ATOM
        signed = text.startswith("−")
        return Piece(self.number(text, term.quantity), Binding.SIGNED if signed else binding)

    # The spelling

    def prose(self, text: str) -> str:
        return text

    name = notation = sign = prose  # plain text spells them all as they are

    def number(self, text: str, quantity: Role | None) -> str:
        return text

    def bare(self, text: str) -> str:
        """Remove any styling that `number` added, so that two texts can be compared."""
        return text

    def blank(self) -> str:
        """Write a blank for a learner to fill in."""
        return "_" * 12

    def brackets(self, text: str) -> str:
        return f"({text})"

    def matrix(self, rows: Sequence[Sequence[str]]) -> str:
        return self.listed(map(self.listed, rows))

    def times(self, factors: Sequence[Term]) -> str:
        """Choose a product's sign: ⊙ for arrays, · for letters, × for numbers and derivatives."""
        if all(x.shape for x in factors):
            return " ⊙ "
        of_derivatives = any(isinstance(x.name, Partial) for x in factors)
        return "·" if not of_derivatives and any(x.has_letters for x in factors) else " × "

    def partial(self, name: Partial) -> Piece:
        of, by = self.after_partial(name.of), self.after_partial(name.by)
        if name.which:
            return Piece(f"(∂{of}/∂{by}, {name.which})")
        return Piece(f"∂{of}/∂{by}", Binding.PRODUCT)

    def power(self, base: Term, exponent: Term) -> Piece:
        if is_whole(exponent) and abs(exponent.number) < 1000:
            raised = superscript(int(exponent.number))
        else:
            raised = "^" + self.within(exponent, Binding.ATOM)
        return Piece(self.within(base, Binding.ATOM) + raised, Binding.POWER)

    def postfix(self, base: str, mark: str) -> str:
        return base + mark


def fraction_key(number: float) -> str:
    """Return the key of a number among `Fractions`: its magnitude, to 12 digits."""
    return f"{abs(number):.12g}"


def is_whole(term: Term) -> bool:
    """Check whether a term is a constant integer that a float holds exactly."""
    return term.is_constant and term.number.is_integer() and abs(term.number) < 1e16


def _stands_apart(factor: Term) -> bool:
    """Check whether a factor can touch another, as in Wx, without reading as one word."""
    if factor.name:
        return sum(x.isalpha() or x.isdecimal() for x in str(factor.name)) <= 1
    if factor.op in (array_ops.transpose, array_ops.matmul, array_ops.outer):
        return all(map(_stands_apart, factor.operands))
    return factor.op in Writer.operators


@functools.lru_cache(maxsize=4096)
def binding_of_name(name: str) -> Binding:
    """Return a name's precedence. A label such as "a + b" needs brackets beside any sign."""
    last = re.sub(r"^(?:[^\W\d]\w*(?:\[\d+\])*\.(?=[^\W\d]))+", "", name)  # of net[0].fc.weight
    if not re.fullmatch(r"[\w\u0300-\u036f'′⁽⁾⁺⁻₊₋,‖]+(\([\w⁽⁾,]+\)|(\[[\d…, ]+\])*)", last):
        return Binding.LOOSE
    return Binding.POWER if re.search("[⁰¹²³⁴⁵⁶⁷⁸⁹]", name) else Binding.ATOM
