"""What the page plots: the output against one input, its tangent, and the loss in descent."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from microgrid.checking.differences import ROUNDING, Curve, Status, or_nan
from microgrid.formula import Formula
from microgrid.formula.inputs import read_value
from microgrid.operation import DomainError
from microgrid.player.targets import Json
from microgrid.playground.problem import Entry, Problem, round_span
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.text import format_number

POINTS = 81
MOST_STEPS = 1_000
_DIGITS = 6

_Frozen = tuple[tuple[str, tuple[int, ...], bytes], ...]  # each input's name, shape and numbers


def span_of(problem: Problem, hand: Entry, wanted: float | None) -> float:
    """Return how far from 0 the slider of the selected entry, `hand`, reaches.

    That is `wanted` if it covers the entry, and otherwise a round number that covers the input.
    """
    x = problem.values[hand.name].flat[hand.place]
    return (
        wanted if wanted and abs(x) <= wanted < math.inf else round_span(problem.values[hand.name])
    )


def curve(problem: Problem, hand: Entry, span: float) -> Json:
    """Return JSON for a plot of the output as the input entry `hand` goes from −span to span.

    It has the entry, its name, its value x, the span, and (x, y) points with None for no y.
    """
    x = float(problem.values[hand.name].flat[hand.place])
    points = _points(problem.formula, _frozen_inputs(problem, hand), hand, span)
    return {"hand": hand, "name": problem.entry_name(hand), "x": x, "span": span, "points": points}


def tangent(problem: Problem, hand: Entry, span: float) -> Json:
    """Return JSON for the output's tangent line at the input entry `hand`, from −span to span.

    It has the output's name and value, the line's ends, the gradient, a finite difference with its
    step h, and a remark if the two disagree.
    """
    output = _output_function(problem.formula, _frozen_inputs(problem, hand), hand)
    x, y = float(problem.values[hand.name].flat[hand.place]), problem.root.data
    slope = float(problem.gradients[hand.name].flat[hand.place])
    near = Curve(output, lambda _: slope, x, y, 10 * ROUNDING * abs(y), 1e-4 * max(abs(x), 1))
    h = near.first_step(slope)
    left, right = near.rise(-h) / -h, near.rise(h) / h
    ends = [[end, y + slope * (end - x)] for end in (-span, span)]
    name = Term(name=Partial(problem.output_name, problem.entry_name(hand)))
    return {
        "output": problem.output_name,
        "y": _finite(y),
        "line": ends if np.isfinite(ends).all() else [],
        "name": MathMLWriter().line([name]),
        "gradient": format_number(slope, _DIGITS),
        "difference": format_number((left + right) / 2, _DIGITS),
        "h": format_number(h, 2),
        "remark": _remark(near, slope, left, right),
    }


def descent(problem: Problem, chosen: Sequence[str], rate: object, count: int) -> Json:
    """Run `count` steps of gradient descent on the chosen inputs, and return the run as JSON.

    "path" has their values at each point, and "losses" the loss. If a step leaves the domain or
    overflows, the run ends there and "stopped" says why.
    """
    lr = read_value("rate", rate)
    if lr.ndim or lr <= 0:
        raise ValueError("The learning rate must be one number above 0, such as 0.1.")
    if not chosen:
        raise ValueError("Tick the inputs that descent may move.")
    if count not in range(1, MOST_STEPS + 1):
        raise ValueError(f"Descent takes from 1 to {MOST_STEPS:,} steps.")
    problem.check()
    path, losses, stopped = [], [], ""
    values = problem.values
    for step in range(count + 1):
        try:
            loss = math.inf if problem.faults else problem.root.data  # a fault is an overflow here
        except DomainError as error:
            stopped = f"Step {step} would leave the domain: {error}."
            break
        if not math.isfinite(loss):
            stopped = f"Step {step} would leave the finite numbers."
            break
        path.append({name: values[name].tolist() for name in chosen})
        losses.append(loss)
        with np.errstate(all="ignore"):
            values = values | {name: values[name] - lr * problem.gradients[name] for name in chosen}
        problem = Problem(problem.formula.text, values, problem.names)
    return {"path": path, "losses": losses, "stopped": stopped}


def _remark(near: Curve, slope: float, left: float, right: float) -> str:
    """Explain why the one-sided differences disagree with the gradient, or return ""."""
    if math.isnan(left + right):
        return "The output has no finite value on one side, so there is no difference to take."
    if all(math.isclose(side, slope, rel_tol=1e-3) for side in (left, right)):
        return ""
    verdict = near.judge(slope)
    if verdict.status is Status.KINK and verdict.sides:
        before, after = (format_number(side) for side in verdict.sides)
        return f"There is no one slope here: it is {before} to the left, and {after} to the right."
    if math.isclose((left + right) / 2, slope, rel_tol=1e-3):
        return ""
    return "A difference is only an estimate: here rounding, or a bend within h, outweighs it."


def _frozen_inputs(problem: Problem, hand: Entry) -> _Frozen:
    """Return each input's (name, shape, bytes), as a cache key for the curve.

    The selected entry, `hand`, is set to 0, so that dragging its slider reuses the curve.
    """
    values = problem.values | {hand.name: problem.values[hand.name].copy()}
    values[hand.name].flat[hand.place] = 0.0
    return tuple((name, x.shape, x.tobytes()) for name, x in values.items())


@lru_cache(maxsize=1)
def _points(
    formula: Formula, others: _Frozen, hand: Entry, span: float
) -> list[tuple[float, float | None]]:
    """Return (x, output) pairs as the entry `hand` goes evenly from −span to span.

    The output is None where it is undefined. `others` has the values of all the inputs.
    """
    output = _output_function(formula, others, hand)
    return [(x, _finite(or_nan(output, x))) for x in (np.linspace(-1, 1, POINTS) * span).tolist()]


def _output_function(formula: Formula, others: _Frozen, hand: Entry) -> Callable[[float], float]:
    """Return the formula as a function of the one entry `hand`, with the rest from `others`."""
    arrays = {name: np.frombuffer(data).reshape(shape).copy() for name, shape, data in others}
    held = arrays[hand.name]
    given = {name: x if x.ndim else float(x) for name, x in arrays.items()}

    def output(x: float) -> float:
        held.flat[hand.place] = x
        with np.errstate(all="ignore"):
            result = formula(**given | {hand.name: held if held.ndim else x})
        return float(np.asarray(result).item())

    return output


def _finite(number: float) -> float | None:
    """Return the number, or None for inf and nan, which JSON cannot hold."""
    return number if math.isfinite(number) else None
