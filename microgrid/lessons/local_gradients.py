"""Formulas for local gradients, found by running the ops' own rules on named terms."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from microgrid import ops
from microgrid.custom_ops import FloatsOnlyError
from microgrid.derivatives import Gate
from microgrid.derivatives.replay import replay
from microgrid.engine import Value, backpropagate
from microgrid.operation import MATH_ERRORS, Op, checking_only
from microgrid.scene.graph import Graph
from microgrid.symbolic.factors import times
from microgrid.symbolic.term import Term, as_term, following
from microgrid.symbolic.tidy import LONGEST_FORMULA, Tidy, TooLongError, written


def definition(node: Value, term_of: Callable[[Value], Term]) -> Term:
    """Return a node's formula: its op on `term_of(x)` for each input x, with its numbers."""
    assert node.op is not None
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


def local_formulas(output: Term) -> Sequence[Term] | None:
    """Return the formula of ∂output/∂operand for each operand, or None if the op has none."""
    op = output.op
    if op is None or isinstance(op, Gate):
        return None
    try:
        with following(Tidy()), checking_only(False):
            results = op.partials(replace(output, quantity="value"), *output.operands)
    except (FloatsOnlyError, TooLongError, *MATH_ERRORS):
        return None
    formulas = [as_term(x) for x in results]
    if op is ops.power:  # its branches only guard against 0⁰ and log 0, which teaches nothing
        return list(map(_without_reasons, formulas))
    return formulas


def _without_reasons(term: Term) -> Term:
    operands = term.operands if term.name else tuple(map(_without_reasons, term.operands))
    return replace(term, reasons=(), operands=operands)


def tidied(formula: Term) -> Term:
    """Cancel the factors that the chain rule left in a formula: 2·(h − y)/2 becomes h − y."""
    if formula.name:
        return formula
    if formula.op in (ops.add, ops.sub):
        shorter = written(formula.op, *map(tidied, formula.operands))
    else:
        shorter = times(formula)
    return replace(shorter, reasons=formula.reasons) if shorter.size < formula.size else formula


def formulas_across(
    graph: Graph, members: Sequence[Value], term_of: Callable[[Value], Term]
) -> tuple[Term | None, dict[Value, Term]]:
    """Return a formula for the last of `members`, and a dict of its derivative by each input.

    `term_of` gives the term for each input node. A formula that would be too long is None, and the
    dict is empty if the derivatives are too long or an op has no formula for them.
    """
    if len(members) > LONGEST_FORMULA:
        return None, {}
    made = dict.fromkeys(node for node in members if node.op is not None)
    given = {x: term_of(x) for node in made for x in graph.inputs[node] if x not in made}

    def apply(node: Value, operands: list[Term | float]) -> Term:
        assert node.op is not None
        return applied(node.op, list(map(as_term, operands)), node.operand_data, node.output)

    terms = {
        node: term
        for node, term in replay(made, given, apply, graph.definition).items()
        if node not in given
    }
    whole = terms.get(members[-1])
    if whole is None or whole.size > LONGEST_FORMULA:
        return None, {}
    formulas = {node: local_formulas(term) for node, term in terms.items()}
    if any(x is None for x in formulas.values()):
        return whole, {}
    try:
        with following(Tidy()):
            return whole, backpropagate(
                members, lambda x: graph.definition(x).edges(formulas.get(x) or ())
            )
    except TooLongError:
        return whole, {}


def if_it_equals(number: float, formula: Term | None) -> Term | None:
    """Return the formula if it evaluates to `number`, and otherwise None.

    A user's rule may act differently on terms than on floats, and then its formula would mislead.
    """
    agrees = formula is not None and math.isclose(
        formula.number, number, rel_tol=1e-6, abs_tol=1e-300
    )
    return formula if agrees else None
