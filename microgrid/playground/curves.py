"""What the page plots: the output against one input, its tangent, and the loss in descent."""

import math
import pickle
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

import numpy as np

from microgrid.checking.differences import ROUNDING, Curve, Status, or_nan
from microgrid.formula import Formula
from microgrid.formula.inputs import read_value
from microgrid.operation import DomainError
from microgrid.player.targets import Json
from microgrid.playground.problem import Entry, Problem, Values, round_span
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.text import format_number

POINTS = 81
MOST_STEPS = 1_000
_DIGITS = 6


def plot(problem: Problem, hand: Entry, wanted: float | None) -> Iterator[Json]:
    """Yield JSON for the output's "curve" against the input entry `hand`, and then its "tangent".

    Both go from −span to span. That is `wanted` if it covers the entry, and otherwise a round
    number that covers the input. The curve has (x, y) points, with None for no y.
    """
    numbers, name = problem.values[hand.name], problem.entry_name(hand)
    x = numbers.item(hand.place)
    span = wanted if wanted and abs(x) <= wanted < math.inf else round_span(numbers)
    points = _points(problem.formula, pickle.dumps(_moved(problem.values, hand, 0)), hand, span)
    yield {"curve": {"hand": hand, "name": name, "x": x, "span": span, "points": points}}
    yield {"tangent": _tangent(problem, hand, x, span)}


def _tangent(problem: Problem, hand: Entry, x: float, span: float) -> Json:
    """Return JSON for the output's tangent line where the input entry `hand` is x.

    It has the output's name and value, the line's ends, the gradient, a finite difference with its
    step h, and a remark if the two disagree.
    """
    output = partial(_output, problem.formula, problem.values, hand)
    y, slope = problem.root.data, problem.gradients[hand.name].item(hand.place)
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


@lru_cache(maxsize=1)
def _points(
    formula: Formula, pickled: bytes, hand: Entry, span: float
) -> list[tuple[float, float | None]]:
    """Return (x, output) pairs as the entry `hand` goes evenly from −span to span.

    The inputs' values are `pickled`, to be the cache's key. They have 0 for that entry, so that
    dragging its slider reuses the curve.
    """
    output = partial(_output, formula, pickle.loads(pickled), hand)
    return [(x, _finite(or_nan(output, x))) for x in (np.linspace(-1, 1, POINTS) * span).tolist()]


def _output(formula: Formula, values: Values, hand: Entry, x: float) -> float:
    """Return the formula's output when the entry `hand` is x."""
    moved = _moved(values, hand, x)
    given = {name: array if array.ndim else array.item() for name, array in moved.items()}
    with np.errstate(all="ignore"):
        return float(np.asarray(formula(**given)).item())


def _moved(values: Values, hand: Entry, x: float) -> Values:
    """Return a copy of the inputs' values in which the entry `hand` is x."""
    moved = values[hand.name].copy()
    moved.flat[hand.place] = x
    return {**values, hand.name: moved}


def _finite(number: float) -> float | None:
    """Return the number, or None for inf and nan, which JSON cannot hold."""
    return number if math.isfinite(number) else None
