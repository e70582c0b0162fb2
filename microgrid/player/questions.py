"""Practice questions: what is asked, the right answers, and the answers that known slips give.

A question is JSON for marking.js:

    prompt, given   HTML: what is asked, and lines with the numbers to work from
    answer          a target for each entry, from `targets`
    slips           each {"answer", "hint"}; one that is "excused" does not count as wrong
    hint            for a wrong answer that no one slip explains
    edge            the id of the edge that it is about

A hint names quantities, and never holds a number or a formula, which might be the answer.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.lessons.narration import Move
from microgrid.lessons.quantities import Use
from microgrid.lessons.writing import Equation, is_large, worked
from microgrid.player.targets import MISSING_PATH, SIGNS, Json, slips, targets
from microgrid.symbolic.arrays import Notation, has_arrays, subterms
from microgrid.symbolic.rounding import by_hand, each_rounded, slopes_by_hand
from microgrid.symbolic.term import Term, written
from microgrid.symbolic.tidy import LONGEST_FORMULA
from microgrid.symbolic.writer import Line, Writer

_MOST_TYPED = 6  # entries; of a larger matrix, the first row is asked
_MOST_GIVEN = 12
_NO_LOCAL = "That leaves out the local gradient."
_TOO_SOON = "That counts paths that are yet to come. What has arrived so far?"
_FROM_OUTPUT = {"σ": ops.sigmoid, "tanh": ops.tanh}

Ways = list[Any]  # an exact number or array, then what the page's rounded numbers lead to


class _Question(NamedTuple):
    """A question before it is written as JSON: its answer, its givens and its likely slips."""

    asked: Term
    ways: Ways
    given: Iterable[Line]
    hint: Line
    slips: Mapping[str, Ways]  # by their hints


def asks(move: Move) -> bool:
    """Whether a move computes a gradient or tangent that makes a fair practice question.

    It must be finite, not obvious, and workable from the numbers that the page shows.
    """
    if use := move.use:
        result, rule = _result(use), use.product
        is_evident = use.rule is None and (use.local is None or use.local.is_constant)
        is_told = rule is use.local and _local_is_given(use)  # it would be the answer
        if is_evident or is_told or use.stopped:
            return False
    elif equation := _tangent(move):
        result, rule = equation[0].number, equation[1]
    else:
        return False
    is_of_arrays = has_arrays(rule) or np.ndim(result)
    if is_of_arrays and any(map(is_large, [Term(result), *subterms(rule)])):
        return False
    if (is_of_arrays or not use) and len(_named(rule)) > _MOST_GIVEN:
        return False
    return bool(np.isfinite(result).all())


def question(move: Move, writer: Writer) -> Json:
    """Return a move's practice question as JSON: prompt, givens, edge, answer, slips and hint.

    Call it only for a move that `asks` accepts. Of a large matrix, only the first row is asked.
    """
    use, digits = move.use, writer.digits
    with np.errstate(all="ignore"):
        found = _of_use(use, writer) if use else _of_tangent(digits, *_tangent(move))
    asked, ways, given, hint, wrong = found
    prompt: Line = [asked, ", row by row, =" if np.ndim(ways[0]) > 1 else " ="]
    part = slice(None)
    if np.size(ways[0]) > _MOST_TYPED:
        prompt, part = ["the first row of ", asked, " ="], slice(np.shape(ways[0])[-1])
    opening = "With this path, so far " if use and not use.is_last else ""
    return {
        "prompt": writer.line([opening, *prompt]),
        "given": list(map(writer.line, given)),
        "edge": use and use.edge and use.edge.id,
        "answer": targets(ways, digits)[part],
        "slips": [
            x | {"answer": x["answer"][part], "excused": x["hint"] == _TOO_SOON}
            for x in slips(wrong, digits)
        ],
        "hint": writer.line(hint),
    }


def _named(rule: Term) -> list[Term]:
    """List the distinct named values and gradients that a rule uses."""
    return list({x.name: x for x in subterms(rule) if x.name and x.quantity}.values())


# Reverse mode: what a gradient holds once one use has added its share


def _of_use(use: Use, writer: Writer) -> _Question:
    """Make the question about an input's gradient, after one of its uses has added to it."""
    x, digits, exact = use.source, writer.digits, _result(use)
    held = use.before + (x.other_uses.number if use.is_last and x.other_uses is not None else 0.0)
    shown = each_rounded(use.before, digits) + each_rounded(held - use.before, digits)
    flows = [use.flow.number, *_flows_by_hand(use, digits)]
    ways = [exact, *(shown + y for flow in flows[1:] for y in (flow, each_rounded(flow, digits)))]
    along = {SIGNS: [-flow for flow in flows], **dict(_slips_in_factors(use, writer))}
    if len(x.shape) == 2 and x.shape[0] == x.shape[1]:
        along["That is the transpose."] = [np.transpose(flow) for flow in flows]
    wrong = {hint: [held + y for y in found] for hint, found in along.items()}
    hint = [*_recipe(use)]
    if np.any(held):
        hint.append(" Then add what the other paths brought.")
        wrong[MISSING_PATH] = flows
        wrong["A path is missing: add what this one brings."] = [held, shown]
        wrong["Paths add up; they do not multiply."] = [held * flow for flow in flows]
    if not use.is_last:
        wrong[_TOO_SOON] = [x.grad.number]
    return _Question(x.grad, ways, _given(use), hint, wrong)


def _result(use: Use) -> Any:
    """Return an input's gradient once this use has added its share.

    After the last use it is the whole gradient, including any uses outside the scene.
    """
    return use.source.grad.number if use.is_last else use.after


def _flows_by_hand(use: Use, digits: int) -> Iterator[Any]:
    """Yield what upstream × local comes to from rounded numbers, by each reasonable method.

    A student may take the local gradient as printed, from its formula, or for σ and tanh from their
    output.
    """
    yield by_hand(use.product, digits)
    y = use.target
    if use.rule is not None or y is None:
        return
    if use.formula is not None:
        yield by_hand(use.product_by(use.formula), digits)
    if y.definition is not None and (op := y.definition.op) and op.symbol in _FROM_OUTPUT:
        (slope,) = slopes_by_hand(_FROM_OUTPUT[op.symbol], by_hand(y.value, digits), ())
        yield by_hand(y.grad, digits) * slope


def _slips_in_factors(use: Use, writer: Writer) -> Iterator[tuple[str, Ways]]:
    """Yield a hint and the wrong result for each common mistake in upstream × local."""
    x, y, local = use.source, use.target, use.local
    if use.rule is not None or y is None or local is None:
        return

    def by(slip: Callable[..., Any], *factors: Term) -> Ways:
        shown = (by_hand(z, writer.digits) for z in factors)
        return [slip(*(z.number for z in factors)), slip(*shown)]

    of_x, of_y, upstream = map(writer.maths, (x.value, y.value, y.grad))
    if np.any(x.value.number != 1):  # or it is the same as leaving the local gradient out
        hint = f"You took the value of {of_x} for {writer.line(_local_name(local))}."
        yield hint, by(np.multiply, y.grad, x.value)
    yield _NO_LOCAL, by(np.positive, y.grad)
    yield (
        f"You took the value of {of_y} for the upstream gradient.",
        by(np.multiply, y.value, local),
    )
    if not y.is_root:
        yield f"You left out the upstream gradient, {upstream}.", by(np.positive, local)
        yield "The chain rule multiplies; you added.", by(np.add, y.grad, local)


def _local_is_given(use: Use) -> bool:
    """Whether a use's local gradient has no formula, so that the question must state it."""
    return bool(use.origin) and use.formula is None


def _local_name(local: Term) -> Line:
    """Return the words for a local gradient in a hint, with its symbol if it has one."""
    return ["the local gradient, ", local] if local.name else ["the local gradient"]


def _given(use: Use) -> Iterator[Line]:
    """Yield the lines of text that state the numbers needed for the question about a use."""
    x, y = use.source, use.target
    if use.rule is not None or _local_is_given(use):
        yield from use.local_lines()
        yield from ([worked(z)] for z in _named(use.product) if z.quantity == "value")
    elif y and y.definition is not None and y.definition.size <= LONGEST_FORMULA:
        yield [worked(y.value, y.definition)]
    if use is not x.uses[0]:
        yield ["Earlier paths brought ", Term(use.before, quantity="grad"), "."]
    if use.is_last and x.other_uses is not None:
        rest = replace(x.other_uses, name="")
        yield ["The other uses of ", x.value, ", not shown here, bring ", rest, "."]


def _recipe(use: Use) -> Line:
    """Return the general hint for a use, which says how to apply the chain rule there."""
    y = use.target
    if use.rule is not None or y is None or use.local is None:
        return ["The rule is ", use.product, "."]
    if y.is_root:
        x = use.source.value
        return ["Ask how fast ", y.value, " changes when only this use of ", x, " moves."]
    return ["Multiply the upstream gradient, ", y.grad, ", by ", *_local_name(use.local), "."]


# Forward mode: a tangent, from those of its inputs


def _tangent(move: Move) -> tuple[Term, ...]:
    """Return the pair (tangent, formula) that a move works out, or () if it works out none."""
    line = move.lines[0][0] if move.is_tangent else None
    if not isinstance(line, Equation) or line.formula is None or line.left is None:
        return ()
    return (line.left, line.formula) if line.left.quantity == "grad" else ()


def _of_tangent(digits: int, tangent: Term, rule: Term) -> _Question:
    """Make the question about a tangent in forward mode, which `rule` computes."""

    def ways(term: Term) -> Ways:
        products = [by_hand(x, digits) for x in _summands(term)]
        return [term.number, sum(products), sum(each_rounded(x, digits) for x in products)]

    given = [[part for x in _named(rule) for part in (", ", worked(x))][1:]]
    right = [tangent.number, *ways(rule)[1:]]
    wrong = {SIGNS: [-x for x in right]}
    if has_arrays(rule):
        return _Question(tangent, right, given, ["The rule is ", rule, "."], wrong)
    wrong["You left out the input's tangent: multiply by it."] = ways(_without_tangents(rule))
    if len(terms := list(_summands(rule))) == 2:
        wrong["A term is missing: add what the second input brings."] = ways(terms[0])
        wrong["A term is missing: add what the first input brings."] = ways(terms[1])
    bare = sum(x.number for x in _named(rule) if x.quantity == "grad")
    wrong[_NO_LOCAL] = [bare, each_rounded(bare, digits)]
    hint = "Multiply each input's tangent by its local gradient, and add the products."
    return _Question(tangent, right, given, [hint], wrong)


def _summands(term: Term) -> Iterator[Term]:
    """Yield the terms that a sum adds up, with those that it subtracts negated."""
    if term.name or term.op not in (ops.add, ops.sub, ops.total):
        yield term
        return
    for i, x in enumerate(term.operands):
        is_taken_away = term.op is ops.sub and i == 1
        yield from [written(ops.neg, x)] if is_taken_away else _summands(x)


def _without_tangents(term: Term) -> Term:
    """Return a formula with each tangent replaced by 1, as if a student had left them out."""
    if term.quantity == "grad":
        return replace(term, number=1.0)
    if term.op is None or term.quantity or isinstance(term.op, Notation):  # such as σ′(z)
        return term
    return written(term.op, *map(_without_tangents, term.operands))
