"""Practice: for each gradient, the answers that count as right and those that show a known slip."""

import math
from typing import Any

from microgrid.lessons.stages import Link, Variable
from microgrid.lessons.writing import Equation, worked
from microgrid.symbolic.rounding import by_hand, half_unit
from microgrid.symbolic.text import rounded
from microgrid.symbolic.tidy import LONGEST_FORMULA
from microgrid.symbolic.writer import Line, Writer


def question(link: Link, held: float, writer: Writer) -> dict[str, Any] | None:
    """What practice.js needs to ask for the gradient that a link's source holds next."""
    if link.target is None or link.local is None or link.local.is_constant:
        return None
    upstream, local, exact = link.target.grad, link.local, held + link.flow
    if link.stopped or not math.isfinite(exact):
        return None

    # Someone who works from the rounded numbers on the page is right too.
    digits = writer.digits
    shown_held, shown_upstream = rounded(held, digits), by_hand(upstream, digits)
    ways = [local] if link.formula is None else [local, link.formula]
    answers = [exact, *(shown_held + shown_upstream * by_hand(way, digits) for way in ways)]
    answers += [shown_held + rounded(x - shown_held, digits) for x in answers[1:]]
    near = [x for x in answers if math.isclose(x, exact, abs_tol=_reach(held, link.flow, digits))]
    margin = half_unit(exact, digits)

    grad = writer.maths(link.source.grad)
    rule = writer.maths(local if link.formula is None else Equation(local, link.formula))
    return {
        "prompt": f"{grad} =" if link.source.has_one_path else f"With this path, {grad} holds",
        "given": writer.line(_given(link, link.target)),
        "edge": link.edge and link.edge.id,
        "exact": exact,
        "low": min(near) - margin,
        "high": max(near) + margin,
        "held": held,
        "upstream": upstream.number,
        "upstreamName": writer.maths(upstream),
        "local": local.number,
        "rule": rule,
        "output": _finite_or_none(link.target.value.number),
    }


def _given(link: Link, output: Variable) -> Line:
    """The numbers to work from, which may be out of sight in the picture."""
    if link.formula is None and not link.evident:  # then the local gradient cannot be worked out
        return link.local_line()
    short = output.definition is not None and output.definition.size <= LONGEST_FORMULA
    return [worked(output.value, output.definition)] if short else []


def _reach(held: float, flow: float, digits: int) -> float:
    """How far rounding may carry an answer. Beyond that, it has cost the reader every digit."""
    return (abs(held) + abs(flow)) * min(0.2, 10.0 ** (2 - digits))


def _finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None
