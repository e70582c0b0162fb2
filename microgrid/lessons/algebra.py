"""Formulas for local gradients, found by running the table's rules on named terms.

A `Term` knows its number as well as its name. So it can be written either way, and `where` can
keep just the branch that applies, together with the reason.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from microgrid import ops
from microgrid.core.custom import FloatsOnlyError
from microgrid.core.operation import MATH_ERRORS, Op, checking_only
from microgrid.derivatives import Gate
from microgrid.engine import Value, backpropagate
from microgrid.symbolic import symbols
from microgrid.symbolic.symbols import Symbol
from microgrid.symbolic.text import SURE_DIGITS

Quantity = Literal["value", "grad", "local"]

LONGEST_FORMULA = 40  # in terms; past that the number says more than the formula


class Partial(NamedTuple):
    """The name ∂of/∂by. `which` tells it from another derivative that would be written alike."""

    of: str
    by: str
    which: str = ""


@dataclass(frozen=True, eq=False, slots=True)
class Term(Symbol):
    """A name, a number, or an op on other terms."""

    number: float
    name: str | Partial = ""
    quantity: Quantity | None = None  # set if the reader has this number already
    op: Op | None = None
    operands: tuple[Term, ...] = ()
    reasons: tuple[Term, ...] = ()  # the comparisons that chose this branch
    size: int = 1
    digits: int = 0  # to print, where the usual number of them would be too few

    @property
    def is_constant(self) -> bool:
        return self.op is None and self.quantity is None and not self.name

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Term:
        terms = [as_term(x) for x in operands]
        result = _tidied(op, *terms) if op in _TIDIED else None
        result = written(op, *terms) if result is None else result
        if result.size > LONGEST_FORMULA:
            raise _TooLongError
        return _because(result, (reason for term in terms for reason in term.reasons))

    def choose(self, if_true: Any, if_false: Any) -> Term:
        branch = if_true if self.number else if_false
        return _because(as_term(branch() if callable(branch) else branch), _facts(self))


class _TooLongError(Exception):
    pass


def as_term(x: Any) -> Term:
    return x if isinstance(x, Term) else Term(float(x))


def written(op: Op, *operands: Term) -> Term:
    """`op` on these terms just as it stands, with nothing simplified."""
    with checking_only(False):
        number = float(op.evaluate(*(x.number for x in operands)))
    return _unevaluated(number, op, operands)


def on_paper(op: Op, numbers: Sequence[float]) -> float:
    """An op's value with sums worked in decimals, so that 1.1 − 1 is 0.1 and no more."""
    if op is ops.dot:
        weights, inputs, bias = ops.split_dot(numbers)
        return on_paper(ops.total, [*(w * x for w, x in zip(weights, inputs)), bias])
    with checking_only(False):
        result = float(op.evaluate(*numbers))
    if op in (ops.add, ops.sub, ops.total) and result and math.isfinite(result):
        largest = max(map(abs, numbers))
        return round(result, SURE_DIGITS - 1 - math.floor(math.log10(largest)))
    return result


def _unevaluated(number: float, op: Op, operands: Sequence[Term]) -> Term:
    return Term(number, op=op, operands=tuple(operands), size=1 + sum(x.size for x in operands))


def added(terms: Sequence[Term]) -> Term:
    return terms[0] if len(terms) == 1 else written(ops.total, *terms)


def definition(node: Value, term_of: Callable[[Value], Term]) -> Term:
    """A node's op on the terms for its inputs, with the numbers of the pass that made it."""
    assert node.op is not None
    operands = []
    for x, number in zip(node.operands, node.operand_data, strict=True):
        term = term_of(x) if isinstance(x, Value) else Term(number)
        if term.number != number and not math.isnan(number):
            term = Term(number)  # x was updated between two uses, and its name means the other
        operands.append(term)
    return _unevaluated(node.output, node.op, operands)


def local_formulas(output: Term) -> Sequence[Term] | None:
    """∂output/∂operand for each of its operands. None if the op has no formula to give."""
    op = output.op
    if op is None or isinstance(op, Gate):
        return None
    try:
        with checking_only(False):
            results = op.partials(replace(output, quantity="value"), *output.operands)
    except (FloatsOnlyError, _TooLongError, *MATH_ERRORS):
        return None
    formulas = [as_term(x) for x in results]
    if op is ops.power:  # its branches only guard against 0⁰ and log 0, which teaches nothing
        return [replace(x, reasons=()) for x in formulas]
    return formulas


def formulas_across(
    members: Sequence[Value], term_of: Callable[[Value], Term]
) -> tuple[Term | None, dict[Value, Term]]:
    """Several ops as one formula, and its derivative by each input, as far as they stay short."""
    if len(members) > LONGEST_FORMULA:
        return None, {}
    terms: dict[Value, Term] = {}
    for node in members:
        if node.op is not None:
            terms[node] = definition(node, lambda x: terms[x] if x in terms else term_of(x))
    whole = terms.get(members[-1])
    if whole is None or whole.size > LONGEST_FORMULA:
        return None, {}
    formulas = {node: local_formulas(term) for node, term in terms.items()}
    if any(x is None for x in formulas.values()):
        return whole, {}
    try:
        return whole, backpropagate(members, lambda node: node.edges(formulas.get(node) or ()))
    except _TooLongError:
        return whole, {}


def if_it_gives(number: float, formula: Term | None) -> Term | None:
    """A user's rule may act otherwise on terms than on floats. Then its formula would mislead."""
    agrees = formula is not None and math.isclose(
        formula.number, number, rel_tol=1e-6, abs_tol=1e-300
    )
    return formula if agrees else None


def _because(term: Term, reasons: Iterable[Term]) -> Term:
    # Comparing a with b says all there is to say of b and a.
    distinct = {frozenset(map(_key, x.operands)): x for x in (*term.reasons, *reasons)}
    return replace(term, reasons=tuple(distinct.values())) if distinct else term


def _key(term: Term) -> object:
    """Equal for terms that are written alike."""
    if term.op is not None:
        return term.op, *map(_key, term.operands)
    return term.name or term.number


def _facts(condition: Term) -> list[Term]:
    """What is true of the things that a condition compares, whichever way it fell."""
    if condition.op in (symbols.both, symbols.either):
        return [fact for part in condition.operands for fact in _facts(part)]
    if condition.op not in symbols.CONDITIONS or all(x.is_constant for x in condition.operands):
        return []
    relations = (symbols.less, symbols.equal, symbols.greater)
    return [fact for op in relations if (fact := written(op, *condition.operands)).number]


_TIDIED = frozenset({ops.add, ops.sub, ops.neg, ops.mul, ops.div, ops.power})


def _is(term: Term, constant: float) -> bool:
    return term.is_constant and term.number == constant


def _tidied(op: Op, *terms: Term) -> Term | None:
    """What a person would write without thinking: 3·x² for 3·x³⁻¹, −1/x² for −(1/x)/x."""
    a, b = terms[0], terms[-1]
    if a.is_constant and b.is_constant and op not in (ops.div, ops.power):
        return Term(on_paper(op, [x.number for x in terms]))
    result: Any = None
    match op:
        case ops.add if _is(a, 0):
            result = b
        case ops.add | ops.sub if _is(b, 0):
            result = a
        case ops.neg if a.op is ops.neg:
            result = a.operands[0]
        case ops.neg if a.op is ops.sub:
            result = a.operands[1] - a.operands[0]
        case ops.mul:
            result = _tidied_product(a, b)
        case ops.div | ops.power if _is(b, 1):
            result = a
        case ops.div if a.op is ops.neg:
            result = -(a.operands[0] / b)
        case ops.div if a.op is ops.div and _key(a.operands[1]) == _key(b):
            result = a.operands[0] / b**2
        case ops.power if _is(b, 0):
            result = Term(1.0)
    return None if result is None else as_term(result)


def _tidied_product(a: Term, b: Term) -> Any:
    if b.is_constant:
        return b * a
    if _is(a, 0):
        return a
    if _is(a, 1):
        return b
    if _is(a, -1):
        return -b
    if a.op is ops.div and _is(a.operands[0], 1):
        return b / a.operands[1]
    if a.is_constant and b.op is ops.mul and b.operands[0].is_constant:
        return (a * b.operands[0]) * b.operands[1]
    return a**2 if _key(a) == _key(b) else None
