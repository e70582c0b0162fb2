"""`Term`, the expression type that generated code, worked solutions and pictures all share."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from microgrid import ops
from microgrid.operation import DomainError, Op, checking_only
from microgrid.symbolic.symbols import Symbol

Role = Literal["value", "grad", "local"]


class Partial(NamedTuple):
    """The name of a derivative, ∂of/∂by. `which` tells apart two that would be written alike."""

    of: str
    by: str
    which: str = ""


@dataclass(eq=False, slots=True)
class Term(Symbol):
    """A symbolic expression: a name, a number, or an op on other terms.

    Arithmetic on terms makes new ones by the rules in force: see `following`.
    """

    number: Any = None  # what it comes to: a float, an array, or None until the code runs
    name: str | Partial = ""
    quantity: Role | None = None  # set if the reader has this number already
    op: Op | None = None
    operands: tuple[Term, ...] = ()
    index: int = 0  # its place in the order of computation, in code
    size: int = 1  # how many terms it takes to write out, for a reader
    reasons: tuple[Term, ...] = ()  # the comparisons that chose this branch
    digits: Any = 0  # to print, where the usual would be too few; an array may have one each

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the term's number, which is () unless that is an array."""
        return self.number.shape if isinstance(self.number, np.ndarray) else ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether the term is a literal number, as opposed to a quantity that has a value."""
        return self.op is None and self.number is not None and not (self.name or self.quantity)

    @property
    def has_letters(self) -> bool:
        """Whether a name appears anywhere in the term."""
        return bool(self.name) or any(x.has_letters for x in self.operands)

    @property
    def op_name(self) -> str:
        """The name of the term's op, or "" if it has none."""
        return self.op.name if self.op else ""

    def shows(self, *ops: Op) -> bool:
        """Check whether the term is written as one of these ops, and not as a name."""
        return self.op in ops and not self.name

    def walk(self) -> Iterator[Term]:
        """Yield the term and all the terms within it, even those that a name stands for."""
        yield self
        for x in self.operands:
            yield from x.walk()

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Any:
        return _rules.get().apply(op, operands)

    def choose(self, if_true: Any, if_false: Any) -> Any:
        return _rules.get().choose(self, if_true, if_false)


class Rules(Protocol):
    """A way to build terms: what applying an op, and choosing with `where`, should give."""

    def apply(self, op: Op, operands: Sequence[Any]) -> Any: ...

    def choose(self, condition: Term, if_true: Any, if_false: Any) -> Any: ...


_rules: ContextVar[Rules] = ContextVar("rules")


@contextmanager
def following(rules: Rules) -> Iterator[None]:
    """Make arithmetic on terms use these rules, for the length of a `with` block."""
    token = _rules.set(rules)
    try:
        yield
    finally:
        _rules.reset(token)


def term_of(op: Op, *operands: Term, number: Any = None) -> Term:
    """Build the term for an op on these operands, without simplifying or evaluating it."""
    return Term(number, op=op, operands=operands, size=1 + sum(x.size for x in operands))


def as_term(x: Any) -> Term:
    return x if isinstance(x, Term) else Term(float(x))


def is_exactly(x: Any, constant: float) -> bool:
    """Check whether x is this literal constant, and not a quantity that happens to equal it."""
    if isinstance(x, Term):
        return isinstance(x.number, float) and x.number == constant and x.is_constant
    return isinstance(x, float) and x == constant


def written(op: Op, *operands: Term, number: Any = None) -> Term:
    """Build the term for `op` on these terms, unsimplified. Its number is computed unless given."""
    if number is None:
        number = unchecked(op, [x.number for x in operands])
    return term_of(op, *operands, number=number)


def chained(op: Op, terms: Iterable[Term]) -> Term:
    """Join terms with a binary op from left to right, as in (a·b)·c."""
    return functools.reduce(functools.partial(written, op), terms)


def added(terms: Sequence[Term]) -> Term:
    """Build the plain sum of these terms. A single term stays itself."""
    return terms[0] if len(terms) == 1 else written(ops.total, *terms)


def written_form(term: Term) -> object:
    """Return a hashable key that is equal for terms that are written alike."""
    if term.op is not None and not (term.name and term.shape):
        return term.op.name, term.op.notation, *map(written_form, term.operands)
    return term.name or (id(term) if term.shape else term.number)


def unchecked(op: Op, numbers: Sequence[Any]) -> Any:
    """Evaluate an op, giving NaN or ±∞ outside its domain in place of an error."""
    try:
        return op(*numbers)
    except DomainError:
        with checking_only(False):
            return op(*numbers)
