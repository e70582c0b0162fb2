"""Formulas for local gradients, found by running the ops' own rules on named terms."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from microgrid import ops
from microgrid.custom_ops import FloatsOnlyError
from microgrid.derivatives import Gate
from microgrid.engine import Value, backpropagate
from microgrid.operation import MATH_ERRORS, Op, checking_only
from microgrid.scene.graph import Graph
from microgrid.symbolic.term import Term, as_term, following, written
from microgrid.symbolic.tidy import LONGEST_FORMULA, Tidy, TooLongError


def definition(node: Value, term_of: Callable[[Value], Term]) -> Term:
    """Return a node's formula: its op on `term_of(x)` for each input x, with its numbers."""
    assert node.op
    terms = [term_of(x) if isinstance(x, Value) else Term(x) for x in node.operands]
    return applied(node.op, terms, node.operand_data, node.output)


def applied(op: Op, terms: Sequence[Term], numbers: Sequence[float], output: float) -> Term:
    """Build the term op(*terms), for an op that ran on `numbers` and gave `output`.

    A term that no longer equals its number, such as a leaf updated between two uses, is replaced by
    the plain number.
    """
    operands = [
        term if term.number == number or math.isnan(number) else Term(number)
        for term, number in zip(terms, numbers, strict=True)
    ]
    return written(op, *operands, number=output)


def local_formulas(output: Term) -> list[Term]:
    """Return the formula of ∂output/∂operand for each operand, or [] if the op has none."""
    op = output.op
    if op is None or isinstance(op, Gate):
        return []
    try:
        with following(Tidy()), checking_only(False):
            results = op.partials(replace(output, quantity="value"), *output.operands)
    except (FloatsOnlyError, TooLongError, *MATH_ERRORS):
        return []
    # A power's branches only guard against 0⁰ and log 0, which teaches nothing.
    return [_without_reasons(x) if op is ops.power else x for x in map(as_term, results)]


def _without_reasons(term: Term) -> Term:
    operands = term.operands if term.name else tuple(map(_without_reasons, term.operands))
    return replace(term, reasons=(), operands=operands)


def formulas_across(
    graph: Graph, members: Sequence[Value], term_of: Callable[[Value], Term]
) -> tuple[Term | None, dict[Value, Term]]:
    """Return a formula for the last of `members`, and a dict of its derivative by each input.

    `term_of` gives the term for each input node. A formula that would be too long is None, and the
    dict is empty if the derivatives are too long or an op has no formula for them.
    """
    if not 0 < len(members) <= LONGEST_FORMULA:
        return None, {}
    terms: dict[Value, Term] = {}
    for node in members:
        if node.op:
            terms[node] = definition(
                graph.definition(node), lambda x: terms[x] if x in terms else term_of(x)
            )
    whole = terms.get(members[-1])
    if whole is None or whole.size > LONGEST_FORMULA:
        return None, {}
    formulas = {node: local_formulas(term) for node, term in terms.items()}
    if all(formulas.values()):
        with suppress(TooLongError), following(Tidy()):
            return whole, backpropagate(
                members, lambda x: graph.definition(x).edges(formulas.get(x))
            )
    return whole, {}


def if_it_equals(number: float, formula: Term | None) -> Term | None:
    """Return the formula if it evaluates to `number`, and otherwise None.

    A user's rule may act differently on terms than on floats, and then its formula would mislead.
    """
    if formula is not None and math.isclose(formula.number, number, rel_tol=1e-6, abs_tol=1e-300):
        return formula
    return None
