"""Practice in forward mode: a step's tangent, from those of its inputs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.lessons.narration import Move
from microgrid.lessons.writing import Equation, is_large, worked
from microgrid.player.targets import SIGNS, Json, slips, targets
from microgrid.symbolic.arrays import has_arrays, shape_of, subterms
from microgrid.symbolic.rounding import by_hand, each_rounded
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
    wrong = {SIGNS: [-x for x in ways]}
    if not has_arrays(rule):
        wrong |= _slips(rule, digits)
    order = ", row by row," if len(shape_of(tangent)) > 1 else ""
    recipe: Line = ["The rule is ", rule, "."] if has_arrays(rule) else [_RECIPE]
    given = [part for x in _named(rule) for part in (", ", worked(x))]
    return {
        "prompt": writer.line([tangent, order, " ="]),
        "given": [writer.line(given[1:])],
        "answer": targets(ways, digits),
        "slips": list(slips(wrong, digits)),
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
    """What a reader gets from the rounded numbers, with and without rounding each product."""
    products = [by_hand(x, digits) for x in _summands(rule)]
    return [np.asarray(sum(products)), np.asarray(sum(each_rounded(x, digits) for x in products))]


def _slips(rule: Term, digits: int) -> dict[str, list[Any]]:
    terms = list(_summands(rule))
    wrong = {"You left out the input's tangent: multiply by it.": _without_tangents(rule)}
    if len(terms) == 2:
        wrong["A term is missing: add what the second input brings."] = terms[0]
        wrong["A term is missing: add what the first input brings."] = terms[1]
    ways = {hint: [x.number, *_from_the_page(x, digits)] for hint, x in wrong.items()}
    bare = sum(x.number for x in _named(rule) if x.quantity == "grad")
    return ways | {"That leaves out the local gradient.": [bare, rounded(bare, digits)]}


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
