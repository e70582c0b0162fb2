"""The function's slopes to the left and right of a point where a kink or a branch lies inside it.

At a kink the gradient is a convention, and conventions need not add up: relu(x) − relu(−x) is x,
yet both its ReLUs give 0 at 0. So what counts is whether the whole function has a kink. Slopes
here come from the chain rule, which sees what differences would lose in rounding.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from microgrid.checking.differences import (
    RESOLUTION,
    ROUNDING,
    TOLERANCE,
    Estimate,
    Status,
    Verdict,
)
from microgrid.checking.flat_graph import FlatGraph
from microgrid.checking.function import Function
from microgrid.engine import Value
from microgrid.operation import checking_only

INPUTS_AT_ONCE = 512
NUDGE = 1e-9  # off a kink, relative to the operands
STEPS = tuple(1e-9 * 9.7**k for k in range(7))  # onto a branch, relative to the input

Sides = tuple[Estimate, Estimate]  # a function's slopes to the left and to the right of a point


def judge(sides: Sides, claimed: float) -> Verdict:
    """Return KINK if two slopes differ, and otherwise whether the claimed slope matches them."""
    left, right = sides
    slopes = left.slope, right.slope
    are_alike = left.allows(right.slope) or right.allows(left.slope, margin=2)
    if any(map(math.isinf, slopes)) or not are_alike:
        return Verdict(Status.KINK, sides=slopes)
    matches = any(side.allows(claimed, margin=4) for side in sides)
    return Verdict(Status.OK if matches else Status.WRONG, Estimate(sum(slopes) / 2))


def sides_through_kinks(graph: FlatGraph, kinks: Mapping[int, float]) -> dict[Value, Sides]:
    """Return the function's slopes for each input that leads to a kink, where they are finite.

    `kinks` maps each edge that is at a kink to a bound on its slopes.
    """
    edges = list(kinks)
    kinked = {graph.locate(edge)[0] for edge in edges}
    on_the_way = graph.behind(edges) | kinked
    inputs, order = ([x for x in xs if x in on_the_way] for xs in (graph.inputs, graph.nodes))
    steepest = abs(graph.local_grads)
    steepest[edges] = list(kinks.values())
    rounding = 10 * ROUNDING * graph.chain_rule(steepest)

    found = {}
    for start in range(0, len(inputs), INPUTS_AT_ONCE):
        batch = inputs[start : start + INPUTS_AT_ONCE]
        for x, falling, rising, size in zip(batch, *_corrections(graph, order, kinked, batch)):
            slot = graph.slots[x]
            gradient = graph.grads.item(slot)
            error = rounding.item(slot) + 100 * NUDGE * size
            if math.isfinite(gradient + error):
                found[x] = Estimate(gradient - falling, error), Estimate(gradient + rising, error)
    return found


def _corrections(
    graph: FlatGraph, order: Sequence[Value], kinked: set[Value], inputs: Sequence[Value]
) -> Any:
    """Return the true one-sided derivatives minus the conventional ones, by forward mode.

    The result is three lists, with an entry for each input: the correction as it falls, that as it
    rises, and the total size of their terms, to bound their error.
    """
    identity = np.eye(len(inputs))
    tangents: dict[Any, np.ndarray] = dict(zip(inputs, np.stack([-identity, identity], axis=1)))
    corrections, sizes, still = np.zeros((3, 2, len(inputs)))
    for node in order:
        if tangents.keys().isdisjoint(node.inputs):
            continue
        flows = (local * tangents[x] for x, local in node.edges() if x in tangents)
        tangents[node] = by_convention = sum(flows, still)
        if node in kinked:
            moves = np.array([tangents.get(x, still) for x in node.operands])
            tangents[node] = true = still.copy()
            is_moved = moves.any(axis=0)
            true[is_moved] = _directional(node, moves[:, is_moved])
            missed = graph.grads[graph.slots[node]] * (true - by_convention)
            corrections += missed
            sizes += abs(missed)
    return *corrections.tolist(), sizes.sum(axis=0).tolist()


def _directional(node: Any, tangents: np.ndarray) -> Any:
    """Return the one-sided derivative of a node's op along each column of `tangents`."""
    point, speed = np.array(node.operand_data)[:, None], abs(tangents).max(axis=0)
    scale = np.where(tangents, abs(point), 0.0).max(axis=0)
    step = NUDGE * np.where(scale, scale, 1.0) / speed

    def nudged(distance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        operands = point + distance * tangents
        output = node.op.on_arrays(*operands)
        with checking_only(False):
            return output, sum(map(np.multiply, node.op.partials(output, *operands), tangents))

    output, near = nudged(step)
    by_rule = 2 * near - nudged(2 * step)[1]  # extrapolated back to the kink
    # A nudge along the kink, as in max(x, x), stays on it, and there only the value can tell.
    by_value = (output - node.output) / step
    error = RESOLUTION * (speed + abs(by_rule)) + 10 * ROUNDING * abs(output) / step
    return np.where(abs(by_rule - by_value) > error, by_value, by_rule)


def sides_across_branches(function: Function, graph: FlatGraph, x: Value) -> Sides | None:
    """Return the slopes on each side of a branch, from graphs built there; None if unsure."""
    gradient = graph.grads.item(graph.slots[x])
    found = {}  # by their error
    for left, right in zip(*(_limits(function, graph, x, side) for side in (-1, 1))):
        error = left.error + right.error
        size = max(filter(math.isfinite, map(abs, (0.0, gradient, left.slope, right.slope))))
        agrees = left.allows(gradient) and right.allows(gradient)
        if agrees or error <= 10 * RESOLUTION * size:
            found[error] = left, right
        if error <= TOLERANCE * size:
            break
    return found[min(found)] if found else None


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
        beside = FlatGraph(function.record({x: x.data + step}), graph.inputs)
    except Exception:  # the step left the domain
        return Neighbour(step)
    slot = graph.slots[x]
    (lost, noise), (lost_beside, noise_beside) = graph.compensation, beside.compensation
    rise = (beside.output - graph.output) + (lost_beside - lost)
    rounding = 10 * ROUNDING * beside.uncancelled.item(slot)
    # A formula that cancels near the point, as (1 − cos x) / x does, spoils its gradient too.
    rounding += max(noise_beside - 4 * noise, 0.0) / abs(step)
    return Neighbour(step, rise, noise + noise_beside, beside.grads.item(slot), rounding)
