"""Practice in forward mode: a step's tangent, from those of its inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microgrid import ops
from microgrid.lessons.narration import Move
from microgrid.lessons.player.questions import Json, target
from microgrid.lessons.writing import Equation, is_large, worked
from microgrid.symbolic.arrays import has_arrays, shape_of, subterms
from microgrid.symbolic.rounding import by_hand
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import rounded
from microgrid.symbolic.tidy import written
from microgrid.symbolic.writer import Line, Writer

_MOST_TYPED = 6  # entries
_MOST_GIVEN = 12
_RECIPE = "Multiply each input's tangent by its local gradient, and add the products."


def asks(move: Move) -> bool:
    """Only for what can be worked out from numbers that are on the page."""
    tangent, rule = _sides(move)
    if np.size(tangent.number) > _MOST_TYPED or not np.isfinite(tangent.number).all():
        return False
    return len(_named(rule)) <= _MOST_GIVEN and not any(map(is_large, subterms(rule)))


def question(move: Move, writer: Writer) -> Json:
    """For a move that `asks`."""
    (tangent, rule), digits = _sides(move), writer.digits
    ways = [tangent.number, *_from_the_page(rule, digits)]
    slips = {"Check the signs in your working.": [-x for x in ways]}
    if not has_arrays(rule):
        slips |= _slips(rule, digits)
    order = ", row by row," if len(shape_of(tangent)) > 1 else ""
    recipe: Line = ["The rule is ", rule, "."] if has_arrays(rule) else [_RECIPE]
    given = [part for x in _named(rule) for part in (", ", worked(x))]
    return {
        "prompt": writer.line([tangent, order, " ="]),
        "given": [writer.line(given[1:])],
        "answer": _targets(ways, digits),
        "slips": [{"answer": _targets(x, digits), "hint": hint} for hint, x in slips.items()],
        "hint": writer.line(recipe),
    }


def _sides(move: Move) -> tuple[Term, Term]:
    equation = move.tangent
    assert isinstance(equation, Equation)
    assert equation.left is not None and equation.formula is not None
    return equation.left, equation.formula


def _named(rule: Term) -> list[Term]:
    return list({x.name: x for x in subterms(rule) if x.name and x.quantity}.values())


def _from_the_page(rule: Term, digits: int) -> list[np.ndarray]:
    """What a reader gets from the rounded numbers, unless rounding has cost every digit."""
    terms = list(_summands(rule))
    reach = sum(np.abs(x.number).max() for x in terms) * min(0.2, 10.0 ** (2 - digits))
    if has_arrays(rule):  # allow for two factors' rounding on the largest entry
        return [rule.number - reach / 10, rule.number + reach / 10]
    products = [by_hand(x, digits) for x in terms]
    ways = [sum(products), sum(rounded(x, digits) for x in products)]
    return [np.asarray(x) for x in ways if abs(x - rule.number) <= reach]


def _slips(rule: Term, digits: int) -> dict[str, list[np.ndarray]]:
    terms = list(_summands(rule))
    wrong = {"You left out the input's tangent: multiply by it.": _without_tangents(rule)}
    if len(terms) == 2:
        wrong["A term is missing: add what the second input brings."] = terms[0]
        wrong["A term is missing: add what the first input brings."] = terms[1]
    slips = {hint: [x.number, *_from_the_page(x, digits)] for hint, x in wrong.items()}
    bare = sum(x.number for x in _named(rule) if x.quantity == "grad")
    slips["That leaves out the local gradient."] = [bare, rounded(bare, digits)]
    return {hint: ways for hint, ways in slips.items() if np.isfinite(ways).all()}


def _summands(term: Term) -> Iterator[Term]:
    if term.name or term.op not in (ops.add, ops.sub, ops.total):
        yield term
        return
    for i, x in enumerate(term.operands):
        is_taken_away = term.op is ops.sub and i == 1
        yield from [written(ops.neg, x)] if is_taken_away else _summands(x)


def _without_tangents(term: Term) -> Term:
    if term.quantity == "grad":
        return replace(term, number=1.0)
    if term.op is None or term.quantity:
        return term
    return written(term.op, *map(_without_tangents, term.operands))


def _targets(ways: Sequence[np.ndarray], digits: int) -> list[Json]:
    return [target(entry, digits) for entry in zip(*(np.ravel(x).tolist() for x in ways))]
