"""Simplifications for readers: those that a person makes without thinking, as 3·x² for 3·x³⁻¹.

Here each term knows its number, so `where` keeps just the branch that applies, and notes why.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.operation import Op, where
from microgrid.symbolic import exact, symbols
from microgrid.symbolic.factors import times
from microgrid.symbolic.term import Term, as_term, is_exactly, unchecked, written, written_form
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
        branch = where(bool(np.all(condition.number)), if_true, if_false)
        return _because(as_term(branch), _facts(condition))


def on_paper(op: Op, numbers: Sequence[float]) -> float:
    """Evaluate an op as on paper, with sums in decimal arithmetic: 1.1 − 1 is exactly 0.1."""
    if op is ops.dot:
        weights, inputs, bias = ops.split_dot(numbers)
        return on_paper(ops.total, [*(w * x for w, x in zip(weights, inputs)), bias])
    result = float(unchecked(op, numbers))
    if op in (ops.add, ops.sub, ops.total) and result and math.isfinite(result):
        largest = max(map(abs, numbers))
        return round(result, SURE_DIGITS - 1 - math.floor(math.log10(largest)))
    return result


def _simplified(op: Op, terms: Sequence[Term]) -> Any:
    if op in (ops.add, ops.sub, ops.neg, ops.mul) and all(x.is_constant for x in terms):
        return on_paper(op, [x.number for x in terms])
    if op is ops.mul and any(is_exactly(x, 0) for x in terms):
        return 0.0
    if op in (ops.mul, ops.div, ops.neg):
        return times(written(op, *terms))
    return 1.0 if op is ops.power and is_exactly(terms[1], 0) else exact.simplified(op, terms)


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
