"""Check each op alone: its local gradients against differences of its own value.

That names the op at fault, and finds it even where the whole function hides it behind a kink, a
tiny upstream gradient, a huge sum or a second mistake.
"""

import functools
import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.checking.differences import (
    ROUNDING,
    TOLERANCE,
    Curve,
    Estimate,
    Status,
    central_difference,
    or_nan,
)
from microgrid.checking.flat_graph import CONSTANT, FlatGraph
from microgrid.derivatives.recording import dependents
from microgrid.operation import Op

Numbers = tuple[float, ...]

# What rounding inside an op can erase, so that a disagreement this small needs a second opinion.
FAINT_SLOPE = 1e-12  # as in log(1 + exp(x)) at −40
FAINT_RISE = 1e-6  # relative to the output, as in a float32 tanh at 10

FEWEST_FOR_ARRAYS = 8  # nodes of one op
LINEAR = ops.dot, ops.total  # in each operand, of which they may have thousands


class RuleCheck(NamedTuple):
    """One local gradient of one op at one point, and then the fields of the `Verdict` on it."""

    op: Op
    operands: Numbers
    position: int
    claimed: float
    status: Status = Status.UNSURE
    estimate: Estimate = Estimate()
    sides: tuple[float, float] | None = None

    @property
    def is_plainly_wrong(self) -> bool:
        """Whether the rule is wrong by more than rounding inside the op could explain."""
        if self.status is not Status.WRONG:
            return False
        slope, _, step = self.estimate
        rise = abs(self.claimed) * min(step, 1.0)
        flat = slope == 0 and rise < FAINT_RISE * abs(self.op(*self.operands))
        return not (flat or abs(self.claimed - slope) < FAINT_SLOPE)


def check_rules(graph: FlatGraph) -> tuple[np.ndarray, dict[int, RuleCheck]]:
    """Check the local gradient on every edge against finite differences of its op.

    Return each edge's measured slope, which is 0 where none was found, and the checks that were not
    simply OK, keyed by edge.
    """
    slopes = _slopes_on_arrays(graph)
    checks, check_once = {}, functools.cache(_check_thoroughly)
    for edge in np.flatnonzero(np.isnan(slopes) & (graph.sources != CONSTANT)).tolist():
        node, op, position = graph.locate(edge)
        slopes[edge], numbers = 0.0, node.operand_data
        if all(map(math.isfinite, (node.output, *numbers))):
            check = check_once(op, numbers, position)
            is_here, is_ok = check.operands == numbers, check.status is Status.OK
            if is_here and ((is_ok and check.claimed) or check.status is Status.WRONG):
                slopes[edge] = check.estimate.slope
            if not (is_here and is_ok):
                checks[edge] = check
    live = dependents(graph.nodes if checks else [], graph.inputs)  # the rest get no gradient
    return slopes, {
        e: check for e, check in checks.items() if graph.values[graph.sources[e]] in live
    }


def _slopes_on_arrays(graph: FlatGraph) -> np.ndarray:
    """Return an array with each edge's measured slope, checking frequent ops in bulk.

    An entry is NaN if its op was not checked here, or its local gradient was not confirmed.
    """
    groups: dict[tuple[Op, int], list[int]] = {}
    for index, kind in enumerate(zip(graph.ops, graph.arities)):
        groups.setdefault(kind, []).append(index)
    slopes = np.full(len(graph.sources), math.nan)
    slopes[-1] = 1.0  # the edge to the root is ours, not the function's
    for (op, arity), members in groups.items():
        if len(members) >= FEWEST_FOR_ARRAYS or op in LINEAR:
            edges = graph.first_edges[members] + np.arange(arity)[:, None]
            slopes[edges] = _confirmed_slopes(graph, op, edges)
    return slopes


def _confirmed_slopes(graph: FlatGraph, op: Op, edges: np.ndarray) -> np.ndarray:
    """Check all of one op's nodes at once, and return each slope, or NaN if unconfirmed.

    This is `Curve.quick_estimate` on arrays. `edges` has a row for each operand and a column for
    each node.
    """
    numbers, claimed = graph.numbers[edges], graph.local_grads[edges]
    if op in LINEAR:  # a difference is exactly 1, or in a dot the operand's partner
        exact = np.ones_like(numbers)
        if op is ops.dot:
            exact[:-1] = np.roll(numbers[:-1], len(numbers) // 2, axis=0)
        return np.where(claimed == exact, exact, math.nan)

    nodes = graph.targets[edges[0]]
    output, noise = graph.outputs[nodes], graph.rounding[nodes]
    # A user's op that is flat at a height may only be saturated, which needs a closer look.
    may_be_flat = (output == 0) | (ops.TABLE.get(op.name) is op)
    slopes: np.ndarray = claimed.copy()
    for i in np.flatnonzero((graph.sources[edges] != CONSTANT).any(axis=1)):
        x, claim = numbers[i], claimed[i]
        least = np.where(claim, noise / abs(claim) / TOLERANCE, 0.0)
        step = np.maximum(1e-5 * np.where(x, abs(x), 1.0), least)
        left, right = (
            (op.on_arrays(*_replaced(numbers, i, place)) - output) / (place - x)
            for place in (x - step, x + step)
        )
        estimate = central_difference(left, right, noise / step)
        is_flat = may_be_flat & (claim == 0) & (left == 0) & (right == 0)
        slopes[i] = np.where(estimate.allows(claim), estimate.slope, math.nan)
        slopes[i, is_flat] = 0.0
    return slopes


def _check_thoroughly(op: Op, numbers: Numbers, position: int) -> RuleCheck:
    """Check an op's local gradient for operand `position`, and return the most telling check.

    At a kink, a flat spot or an unclear result, other points are tried, and the check that is
    returned may be from one of them.
    """
    here = _check(op, numbers, position)
    x, is_kink = numbers[position], here.status is Status.KINK
    # A user's op that is flat to the last digit may still have a slope, as tanh has at 25.
    may_be_saturated = here.claimed == 0 and ops.TABLE.get(op.name) is not op
    if here.is_plainly_wrong or (here.status is Status.OK and not may_be_saturated):
        return here
    further = (_check(op, point, position) for point in _unsaturated(numbers, position))
    if here.status is Status.OK:
        return next((there for there in further if there.is_plainly_wrong), here)

    places = (x + side * (abs(x) or 1.0) for side in (-0.01, 0.01))
    beside = [_check(op, _replaced(numbers, position, place), position) for place in places]
    beside.sort(key=lambda there: not there.is_plainly_wrong)
    for there in itertools.chain(beside, further):
        if there.is_plainly_wrong:
            return here if here.status is Status.WRONG else there
        if there.status is Status.OK and (there.claimed or (is_kink and there in beside)):
            return here if is_kink else there
    return here._replace(status=Status.UNSURE) if is_kink else here


def _check(op: Op, numbers: Numbers, position: int) -> RuleCheck:
    """Return the verdict of finite differences on an op's local gradient for operand `position`."""

    def value(x: float) -> float:
        return op.evaluate(*_replaced(numbers, position, x))

    def claim(x: float) -> float:
        return float(op.local_grads(value(x), *_replaced(numbers, position, x))[position])

    x = numbers[position]
    if math.isnan(y := or_nan(value, x)):
        return RuleCheck(op, numbers, position, y)
    partials = op.local_grads(y, *numbers)
    # The output's last digit may be off, and so may that of each operand.
    shifts = map(abs, map(operator.mul, numbers, partials))
    noise = ROUNDING * sum(filter(math.isfinite, shifts), abs(y))
    curve = Curve(value, claim, x, y, noise, 1e12 * max(abs(x), 1.0))
    return RuleCheck(op, numbers, position, partials[position], *curve.judge(partials[position]))


def _replaced(operands: Any, position: Any, x: Any) -> Numbers:
    """Return the operands with the one at `position` replaced by x."""
    return (*operands[:position], x, *operands[position + 1 :])


def _unsaturated(numbers: Numbers, position: int) -> Iterator[Numbers]:
    """Yield copies of `numbers` scaled ever closer to ±1, where ops do not saturate.

    First only the operand at `position` is scaled, and then all of them.
    """
    points = [
        [math.copysign(0.9 * abs(x) ** share, x) for x in numbers]
        for share in (0.9, 0.7, 0.5, 0.25, 0.1, 0.01, 0.0)
    ]
    for point in points:
        yield _replaced(numbers, position, point[position])
    for point in points:
        yield tuple(x * (1 + 0.1 / i) for i, x in enumerate(point, 1))  # no two are equal
