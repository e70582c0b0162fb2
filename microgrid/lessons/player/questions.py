"""Practice: for each gradient, the answers that count as right and those that show a known slip."""

import math
from typing import Any

from microgrid.lessons.derivation import Use, Variable
from microgrid.lessons.writing import Equation, worked
from microgrid.symbolic.rounding import by_hand, half_unit
from microgrid.symbolic.text import rounded
from microgrid.symbolic.tidy import LONGEST_FORMULA
from microgrid.symbolic.writer import Line, Writer


def question(use: Use, writer: Writer) -> dict[str, Any] | None:
    """What practice.js needs to ask for the gradient that a use's source holds next."""
    held = use.link.before
    if use.target is None or use.local is None or use.local.is_constant:
        return None
    upstream, local, exact = use.target.grad, use.local, held + use.link.flow
    if use.stopped or not math.isfinite(exact):
        return None

    # Someone who works from the rounded numbers on the page is right too.
    digits = writer.digits
    shown_held, shown_upstream = rounded(held, digits), by_hand(upstream, digits)
    ways = [local] if use.formula is None else [local, use.formula]
    answers = [exact, *(shown_held + shown_upstream * by_hand(way, digits) for way in ways)]
    answers += [shown_held + rounded(x - shown_held, digits) for x in answers[1:]]
    near = [
        x for x in answers if math.isclose(x, exact, abs_tol=_reach(held, use.link.flow, digits))
    ]
    margin = half_unit(exact, digits)

    grad = writer.maths(use.source.grad)
    rule = writer.maths(local if use.formula is None else Equation(local, use.formula))
    return {
        "prompt": f"{grad} =" if use.source.has_one_path else f"With this path, {grad} holds",
        "given": writer.line(_given(use, use.target)),
        "edge": use.link.edge and use.link.edge.id,
        "exact": exact,
        "low": min(near) - margin,
        "high": max(near) + margin,
        "held": held,
        "upstream": upstream.number,
        "upstreamName": writer.maths(upstream),
        "local": local.number,
        "rule": rule,
        "output": _finite_or_none(use.target.value.number),
    }


def _given(use: Use, output: Variable) -> Line:
    """The numbers to work from, which may be out of sight in the picture."""
    if use.formula is None and not use.evident:  # then the local gradient cannot be worked out
        return use.local_line()
    short = output.definition is not None and output.definition.size <= LONGEST_FORMULA
    return [worked(output.value, output.definition)] if short else []


def _reach(held: float, flow: float, digits: int) -> float:
    """How far rounding may carry an answer. Beyond that, it has cost the reader every digit."""
    return (abs(held) + abs(flow)) * min(0.2, 10.0 ** (2 - digits))


def _finite_or_none(number: float) -> float | None:
    return number if math.isfinite(number) else None
