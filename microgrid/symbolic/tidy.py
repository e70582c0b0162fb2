"""Simplifications for readers: those that a person makes without thinking, as 3·x² for 3·x³⁻¹.

Here each term knows its number, so `where` keeps just the branch that applies, and notes why.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.operation import DomainError, Op, checking_only
from microgrid.symbolic import exact, symbols
from microgrid.symbolic.term import Term, as_term, is_exactly, term_of
from microgrid.symbolic.text import SURE_DIGITS

LONGEST_FORMULA = 40  # in terms; past that the number says more than the formula


class TooLongError(Exception):
    """Raised when a formula grows too long to be worth showing."""


class Tidy:
    """The rules that simplify terms for a reader. Put them in force with `following`.

    >>> from microgrid.symbolic.term import following
    >>> from microgrid.symbolic.writer import Writer
    >>> x = Term(2.0, "x")
    >>> with following(Tidy()):
    ...     slope = -(1 / x) / x
    >>> Writer().maths(slope), slope.number
    ('−1/x²', -0.25)
    """

    def apply(self, op: Op, operands: Sequence[Any]) -> Term:
        terms = [as_term(x) for x in operands]
        simpler = _simplified(op, terms)
        result = written(op, *terms) if simpler is None else as_term(simpler)
        if result.size > LONGEST_FORMULA:
            raise TooLongError
        return _because(result, (reason for term in terms for reason in term.reasons))

    def choose(self, condition: Term, if_true: Any, if_false: Any) -> Term:
        branch = if_true if np.all(condition.number) else if_false
        return _because(as_term(branch() if callable(branch) else branch), _facts(condition))


def written(op: Op, *operands: Term, number: Any = None) -> Term:
    """Build the term for `op` on these terms, unsimplified. Its number is computed unless given."""
    if number is None:
        number = _unchecked(op, [x.number for x in operands])
    return term_of(op, *operands, number=number)


def chained(op: Op, terms: Iterable[Term]) -> Term:
    """Join terms with a binary op from left to right, as in (a·b)·c."""
    return functools.reduce(functools.partial(written, op), terms)


def added(terms: Sequence[Term]) -> Term:
    """Build the plain sum of these terms. A single term stays itself."""
    return terms[0] if len(terms) == 1 else written(ops.total, *terms)


def on_paper(op: Op, numbers: Sequence[float]) -> float:
    """Evaluate an op as on paper, with sums in decimal arithmetic: 1.1 − 1 is exactly 0.1."""
    if op is ops.dot:
        weights, inputs, bias = ops.split_dot(numbers)
        return on_paper(ops.total, [*(w * x for w, x in zip(weights, inputs)), bias])
    result = float(_unchecked(op, numbers))
    if op in (ops.add, ops.sub, ops.total) and result and math.isfinite(result):
        largest = max(map(abs, numbers))
        return round(result, SURE_DIGITS - 1 - math.floor(math.log10(largest)))
    return result


def _unchecked(op: Op, numbers: Sequence[Any]) -> Any:
    """Evaluate an op, giving NaN or ±∞ outside its domain in place of an error."""
    try:
        return op(*numbers)
    except DomainError:
        with checking_only(False):
            return op(*numbers)


def _simplified(op: Op, terms: Sequence[Term]) -> Any:
    if op in (ops.add, ops.sub, ops.neg, ops.mul) and all(x.is_constant for x in terms):
        return on_paper(op, [x.number for x in terms])
    if (simpler := exact.simplified(op, terms)) is not None:
        return simpler
    a, b = terms[0], terms[-1]
    match op:
        case ops.mul:
            return _product(a, b)
        case ops.neg if a.op is ops.sub:
            return a.operands[1] - a.operands[0]
        case ops.div if a.op is ops.neg:
            return -(a.operands[0] / b)
        case ops.div if a.op is ops.div and written_form(a.operands[1]) == written_form(b):
            return a.operands[0] / b**2
        case ops.power if is_exactly(b, 0):
            return 1.0
    return None


def _product(a: Term, b: Term) -> Any:
    if b.is_constant:
        return b * a
    if is_exactly(a, 0):
        return a
    if a.op is ops.div and is_exactly(a.operands[0], 1):
        return b / a.operands[1]
    if a.is_constant and b.op is ops.mul and b.operands[0].is_constant:
        return (a * b.operands[0]) * b.operands[1]
    return a**2 if written_form(a) == written_form(b) else None


def written_form(term: Term) -> object:
    """Return a hashable key that is equal for terms that are written alike."""
    if term.op is not None and not (term.name and isinstance(term.number, np.ndarray)):
        return term.op, *map(written_form, term.operands)
    return term.name or (id(term) if isinstance(term.number, np.ndarray) else term.number)


def _because(term: Term, reasons: Iterable[Term]) -> Term:
    """Return the term with `reasons` added: the comparisons that say why its branch applies."""
    # Comparing a with b says all there is to say of b and a.
    distinct = {frozenset(map(written_form, x.operands)): x for x in (*term.reasons, *reasons)}
    return replace(term, reasons=tuple(distinct.values())) if distinct else term


def _facts(condition: Term) -> list[Term]:
    """Return the comparisons that are true of a condition's operands, as terms.

    For x ≤ 0 at x = −1, that is [x < 0]. Comparisons of two constants are left out.
    """
    if condition.op in (symbols.both, symbols.either):
        return [fact for part in condition.operands for fact in _facts(part)]
    if condition.op not in symbols.CONDITIONS or all(x.is_constant for x in condition.operands):
        return []
    relations = (symbols.less, symbols.equal, symbols.greater)
    return [fact for op in relations if np.all((fact := written(op, *condition.operands)).number)]
