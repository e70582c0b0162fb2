"""Practice: what is asked, the answers that are right, and those that a known slip leads to.

A question is JSON for marking.js:

    prompt, given   HTML: what is asked, and lines with the numbers to work from
    answer          a target for each entry, from `targets`
    slips           each {"answer", "hint"}; one that is "excused" does not count as wrong
    hint            for a wrong answer that no one slip explains
    edge            the id of the edge that it is about

A hint names quantities, and never holds a number or a formula, which might be the answer.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from microgrid.lessons.narration import Move
from microgrid.lessons.variables import Use, Variable
from microgrid.lessons.writing import worked
from microgrid.player.targets import MISSING_PATH, SIGNS, Json, targets
from microgrid.symbolic.rounding import by_hand
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import rounded
from microgrid.symbolic.tidy import LONGEST_FORMULA
from microgrid.symbolic.writer import Line, Writer


class _Factors(NamedTuple):
    """answer = held + upstream × local"""

    held: float
    upstream: float
    local: float


class _Slip(NamedTuple):
    gives: Callable[[_Factors], float]
    hint: str
    excused: bool = False


def asks(move: Move) -> bool:
    """Whether a move has a question. This writes no text, so it is quick."""
    use = move.use
    if use is None or use.target is None or use.local is None or use.local.is_constant:
        return False
    if use.target.is_root and _local_is_given(use):  # it would be the answer
        return False
    return not use.stopped and math.isfinite(_held(use) + use.link.flow)


def question(move: Move, writer: Writer) -> Json:
    """For a move that `asks`."""
    assert move.use and move.use.target and move.use.local is not None
    use, output, digits = move.use, move.use.target, writer.digits
    readings = _readings(use, output.grad, move.use.local, digits)
    slips = [
        {"answer": targets(ways, digits), "hint": slip.hint, "excused": slip.excused}
        for slip in _slips(use, output, writer)
        if all(map(math.isfinite, ways := [slip.gives(x) for x in readings]))
    ]
    answers = [x.held + x.upstream * x.local for x in readings]
    answers += [x.held + rounded(x.upstream * x.local, digits) for x in readings[1:]]
    grad = writer.maths(use.source.grad)
    return {
        "prompt": f"{grad} =" if _is_last(use) else f"With this path, {grad} holds so far",
        "given": list(map(writer.line, _given(use, output))),
        "edge": use.link.edge and use.link.edge.id,
        "answer": targets([_completed(use), *answers[1:]], digits),
        "slips": slips,
        "hint": _recipe(use, output, writer),
    }


def _completed(use: Use) -> float:
    return use.source.grad.number if _is_last(use) else _held(use) + use.link.flow


def _readings(use: Use, upstream: Term, local: Term, digits: int) -> list[_Factors]:
    """The exact factors, and then those of someone who works from the numbers on the page."""
    held, flow = _held(use), use.link.flow
    shown_held = rounded(use.link.before, digits) + rounded(held - use.link.before, digits)
    ways = [local] if use.formula is None else [local, use.formula]
    shown = [_Factors(shown_held, by_hand(upstream, digits), by_hand(x, digits)) for x in ways]
    # Beyond this, rounding has cost the reader every digit.
    reach = (abs(held) + abs(flow)) * min(0.2, 10.0 ** (2 - digits))
    near = [x for x in shown if abs(x.held + x.upstream * x.local - held - flow) <= reach]
    return [_Factors(held, upstream.number, local.number), *near]


def _is_last(use: Use) -> bool:
    return use is use.source.uses[-1]


def _held(use: Use) -> float:
    """The last path completes a gradient, so the uses that the scene does not show count there."""
    return use.link.before + (use.source.other_uses if _is_last(use) else 0.0)


def _local_is_given(use: Use) -> bool:
    return use.formula is None and not use.evident


def _given(use: Use, output: Variable) -> Iterator[Line]:
    """The numbers to work from, which may be out of sight in the picture."""
    if _local_is_given(use):
        yield use.local_line()
    elif output.definition is not None and output.definition.size <= LONGEST_FORMULA:
        yield [worked(output.value, output.definition)]
    if use is not use.source.uses[0]:
        yield ["Earlier paths brought ", Term(use.link.before, quantity="grad"), "."]
    if _is_last(use) and use.source.other_uses:
        rest = Term(use.source.other_uses, quantity="grad")
        yield ["The other uses of ", use.source.value, ", not shown here, bring ", rest, "."]


def _local_name(use: Use, writer: Writer) -> str:
    if use.local is None or not use.local.name:
        return "the local gradient"
    return f"the local gradient, {writer.maths(use.local)}"


def _recipe(use: Use, output: Variable, writer: Writer) -> str:
    if output.is_root:
        output_name, input_name = writer.maths(output.value), writer.maths(use.source.value)
        work = f"Ask how fast {output_name} changes when only this use of {input_name} moves."
    else:
        upstream = writer.maths(output.grad)
        work = f"Multiply the upstream gradient, {upstream}, by {_local_name(use, writer)}."
    return f"{work} Then add what the other paths brought." if _held(use) else work


def _slips(use: Use, output: Variable, writer: Writer) -> Iterator[_Slip]:
    source = use.source
    yield from map(_added_to_the_rest, _slips_along_the_path(use, output, writer))
    if _held(use):
        yield _Slip(lambda x: x.upstream * x.local, MISSING_PATH)
        yield _Slip(lambda x: x.held, MISSING_PATH)
        yield _Slip(lambda x: x.held * x.upstream * x.local, "Paths add up; they do not multiply.")
    if not _is_last(use):
        hint = "That counts paths that are yet to come. What has arrived so far?"
        yield _Slip(lambda x: source.grad.number, hint, excused=True)


def _added_to_the_rest(slip: _Slip) -> _Slip:
    return _Slip(lambda x: x.held + slip.gives(x), slip.hint)


def _slips_along_the_path(use: Use, output: Variable, writer: Writer) -> Iterator[_Slip]:
    """Each gives a wrong flow."""
    upstream, local = writer.maths(output.grad), _local_name(use, writer)
    yield _Slip(lambda x: -x.upstream * x.local, SIGNS)
    name, value = writer.maths(use.source.value), use.source.value.number
    if value != 1:  # or it is the same as leaving the local gradient out
        yield _Slip(lambda x: x.upstream * value, f"You took the value of {name} for {local}.")
    yield _Slip(lambda x: x.upstream, "That leaves out the local gradient.")
    hint = f"You took the value of {writer.maths(output.value)} for the upstream gradient."
    yield _Slip(lambda x: output.value.number * x.local, hint)
    if not output.is_root:
        yield _Slip(lambda x: x.local, f"You left out the upstream gradient, {upstream}.")
        yield _Slip(lambda x: x.upstream + x.local, "The chain rule multiplies; you added.")
