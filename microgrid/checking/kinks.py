"""The function's slopes to the left and right of a point where a kink or a branch lies inside it.

At a kink the gradient is a convention, and conventions need not add up: relu(x) − relu(−x) is x,
yet both its ReLUs give 0 at 0. So what counts is whether the whole function has a kink. Slopes
here come from the chain rule, which sees what differences would lose in rounding.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from microgrid.checking.differences import RESOLUTION, ROUNDING, TOLERANCE, Estimate
from microgrid.checking.flat_graph import FlatGraph
from microgrid.checking.function import Function
from microgrid.derivatives.replay import replay
from microgrid.engine import Value
from microgrid.operation import Op, checking_only

INPUTS_AT_ONCE = 512
NUDGE = 1e-9  # off a kink, relative to the operands
STEPS = tuple(1e-9 * 9.7**k for k in range(7))  # onto a branch, relative to the input


class Sides(NamedTuple):
    """A function's slopes to the left and to the right of a point."""

    left: Estimate
    right: Estimate

    @property
    def is_kink(self) -> bool:
        """Whether the two slopes differ by more than their errors, or either is infinite."""
        left, right = self
        if math.isinf(left.slope) or math.isinf(right.slope):
            return True
        return not left.allows(right.slope) and not right.allows(left.slope, margin=2)

    def allows(self, slope: float) -> bool:
        """Whether `slope` matches either side, within its error."""
        return self.left.allows(slope, margin=4) or self.right.allows(slope, margin=4)


def sides_through_kinks(
    graph: FlatGraph, kinks: Mapping[int, float], inputs: Sequence[Value]
) -> Iterator[tuple[Value, Sides]]:
    """Yield (input, the function's left and right slopes) wherever those slopes are finite.

    `kinks` maps each edge that is at a kink to a bound on its slopes.
    """
    edges = list(kinks)
    kinked = {graph.locate(edge)[0] for edge in edges}
    on_the_way = graph.behind(edges) | kinked
    order = [node for node in graph.nodes if node in on_the_way]
    steepest = abs(graph.local_grads)
    steepest[edges] = list(kinks.values())
    rounding = 10 * ROUNDING * graph.chain_rule(steepest)

    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        batch = inputs[start : start + INPUTS_AT_ONCE]
        corrections, sizes = _corrections(graph, order, kinked, batch)
        for i, x in enumerate(batch):
            gradient = float(graph.grads[graph.slots[x]])
            left, right = gradient - corrections[i], gradient + corrections[len(batch) + i]
            error = float(rounding[graph.slots[x]]) + 100 * NUDGE * sizes[i]
            if math.isfinite(left + right + error):
                yield x, Sides(Estimate(left, error), Estimate(right, error))


def _corrections(
    graph: FlatGraph, order: Sequence[Value], kinked: set[Value], inputs: Sequence[Value]
) -> tuple[list[float], list[float]]:
    """Return the true one-sided derivatives minus the conventional ones, and their sizes.

    The first list has an entry for each input falling, and then for each input rising. The second
    has the total size of each input's corrections, to bound their error.
    """
    corrections, sizes = np.zeros((2, 2 * len(inputs)))

    def tangent(node: Value, operands: list[np.ndarray | float]) -> np.ndarray:
        moving = {i: x for i, x in enumerate(operands) if isinstance(x, np.ndarray)}
        local_grads = node.partials
        by_convention = np.asarray(sum(local_grads[i] * x for i, x in moving.items()))
        if node.op is None or node not in kinked:
            return by_convention
        tangents = np.zeros((len(operands), len(corrections)))
        tangents[list(moving)] = list(moving.values())
        columns = np.flatnonzero(tangents.any(axis=0))
        true = np.zeros_like(corrections)
        true[columns] = _directional(node.op, node.operand_data, tangents[:, columns])
        missed = graph.grads[graph.slots[node]] * (true - by_convention)
        corrections[:] += missed
        sizes[:] += abs(missed)
        return true

    identity = np.eye(len(inputs))
    replay(order, dict(zip(inputs, np.hstack([-identity, identity]))), tangent)
    return corrections.tolist(), sizes.reshape(2, -1).sum(axis=0).tolist()


def _directional(op: Op, numbers: Sequence[float], tangents: np.ndarray) -> np.ndarray:
    """Return the op's one-sided derivative along each column of `tangents`."""
    point = np.array(numbers)[:, None]
    scale = np.where(tangents != 0, abs(point), 0.0).max(axis=0)
    step = NUDGE * np.where(scale > 0, scale, 1.0) / abs(tangents).max(axis=0)

    def nudged(distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        operands = point + distance * tangents
        output = op.on_arrays(*operands)
        with checking_only(False):
            return output, sum(map(np.multiply, op.partials(output, *operands), tangents))

    output, near = nudged(step)
    by_rule = 2 * near - nudged(2 * step)[1]  # extrapolated back to the kink
    # A nudge along the kink, as in max(x, x), stays on it, and there only the value can tell.
    by_value = (output - op.evaluate(*numbers)) / step
    error = RESOLUTION * abs(tangents).max(axis=0) + 10 * ROUNDING * abs(output) / step
    is_on_kink = abs(by_rule - by_value) > error + RESOLUTION * abs(by_rule)
    return np.asarray(np.where(is_on_kink, by_value, by_rule))


def sides_across_branches(function: Function, graph: FlatGraph, x: Value) -> Sides | None:
    """Return the slopes on each side of a branch, from graphs built there; None if unsure."""
    gradient = float(graph.grads[graph.slots[x]])
    found = []
    for sides in map(Sides, _limits(function, graph, x, -1), _limits(function, graph, x, 1)):
        error = sides.left.error + sides.right.error
        slopes = (gradient, sides.left.slope, sides.right.slope)
        size = max(filter(math.isfinite, map(abs, slopes)), default=0.0)
        if error <= TOLERANCE * size:
            return sides
        agrees = math.isfinite(error) and all(side.allows(gradient) for side in sides)
        if agrees or error <= 10 * RESOLUTION * size:
            found.append((error, sides))
    return min(found)[1] if found else None


class Neighbour(NamedTuple):
    """The function's change and gradient one step away from the point, with their errors."""

    step: float
    rise: float = math.nan
    noise: float = math.nan
    gradient: float = math.nan
    rounding: float = math.nan  # of the gradient


def _limits(function: Function, graph: FlatGraph, x: Value, direction: int) -> Iterator[Estimate]:
    """Yield estimates of the slope on one side, from ever longer steps; infinite at a jump."""
    steps = (direction * share * (abs(x.data) or 1.0) for share in STEPS)
    for near, far in itertools.pairwise(_probe(function, graph, x, step) for step in steps):
        drift = far.gradient - near.gradient
        slope = near.gradient - drift * near.step / (far.step - near.step)
        error = abs(drift) + near.rounding
        near_gap, far_gap = (probe.rise - slope * probe.step for probe in (near, far))
        if abs(near_gap) <= 4 * (near.noise + error * abs(near.step)):
            yield Estimate(slope, error)
        elif math.isclose(near_gap, far_gap, rel_tol=RESOLUTION):
            yield Estimate(math.copysign(math.inf, near_gap * direction), error)
        else:
            yield Estimate()


def _probe(function: Function, graph: FlatGraph, x: Value, step: float) -> Neighbour:
    """Return the change in the output, the gradient and their errors with x moved by `step`.

    They are all NaN if the function fails there.
    """
    try:
        with function.moved({x: step}):
            beside = FlatGraph(function.record(), graph.inputs)
    except Exception:  # the step left the domain
        return Neighbour(step)
    slot = graph.slots[x]
    (lost, noise), (lost_beside, noise_beside) = graph.compensation, beside.compensation
    rise = (beside.output - graph.output) + (lost_beside - lost)
    rounding = 10 * ROUNDING * float(beside.uncancelled[slot])
    # A formula that cancels near the point, as (1 − cos x) / x does, spoils its gradient too.
    rounding += max(noise_beside - 4 * noise, 0.0) / abs(step)
    return Neighbour(step, rise, noise + noise_beside, float(beside.grads[slot]), rounding)
