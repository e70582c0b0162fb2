"""Check each op alone: its local gradients against differences of its own value.

That names the op at fault, and finds it even where the whole function hides it behind a kink, a
tiny upstream gradient, a huge sum or a second mistake.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from microgrid import ops
from microgrid.checking.differences import ROUNDING, TOLERANCE, Curve, Status, Verdict, or_nan
from microgrid.checking.flat_graph import CONSTANT, FlatGraph
from microgrid.operation import Op

Numbers = tuple[float, ...]

# What rounding inside an op can erase, so that a disagreement this small needs a second opinion.
FAINT_SLOPE = 1e-12  # as in log(1 + exp(x)) at −40
FAINT_RISE = 1e-6  # relative to the output, as in a float32 tanh at 10

FEWEST_FOR_ARRAYS = 8  # nodes of one op


@dataclass(frozen=True)
class RuleCheck:
    """One local gradient of one op, judged at one point."""

    op: Op
    operands: Numbers
    position: int
    claimed: float
    verdict: Verdict

    @property
    def status(self) -> Status:
        return self.verdict.status

    @property
    def steepness(self) -> float:
        """A bound on the slopes at a kink. It is not finite at a jump or the domain's edge."""
        return sum(map(abs, self.verdict.sides or ()))

    @property
    def is_plainly_wrong(self) -> bool:
        if self.status is not Status.WRONG:
            return False
        slope, _, step = self.verdict.estimate
        rise = abs(self.claimed) * min(step, 1.0)
        flat = slope == 0 and rise < FAINT_RISE * abs(self.op(*self.operands))
        return not (flat or abs(self.claimed - slope) < FAINT_SLOPE)


def check_rules(graph: FlatGraph) -> tuple[np.ndarray, dict[int, RuleCheck]]:
    """Each edge's slope by differences, and the check of each that was not ok on the spot.

    Where differences find no slope, it counts as 0.
    """
    slopes = _slopes_on_arrays(graph)
    open_edges = np.flatnonzero(np.isnan(slopes))
    slopes[open_edges] = 0.0
    checks = {}
    done: dict[tuple[Op, Numbers, int], RuleCheck] = {}
    for edge, source in zip(open_edges.tolist(), graph.sources[open_edges].tolist()):
        if source not in graph.live:
            continue
        node, op, position = graph.locate(edge)
        numbers = node.operand_data
        if not all(map(math.isfinite, (node.output, *numbers))):
            continue
        key = op, numbers, position
        if key not in done:
            done[key] = _check_thoroughly(*key)
        check = done[key]
        is_here = check.operands == numbers
        is_confirmed = check.status is Status.OK and check.claimed != 0
        if is_here and (is_confirmed or check.status is Status.WRONG):
            slopes[edge] = check.verdict.estimate.slope
        if check.status is not Status.OK or not is_here:
            checks[edge] = check
    return slopes, checks


def _slopes_on_arrays(graph: FlatGraph) -> np.ndarray:
    groups: dict[tuple[Op, int], list[int]] = {}
    for index, kind in enumerate(zip(graph.ops, graph.arities)):
        groups.setdefault(kind, []).append(index)
    slopes = np.full(len(graph.sources), math.nan)
    slopes[-1] = 1.0  # the edge to the root is ours, not the function's
    for (op, arity), members in groups.items():
        if len(members) >= FEWEST_FOR_ARRAYS or op in (ops.dot, ops.total):
            edges = graph.first_edges[members] + np.arange(arity)[:, None]
            slopes[edges] = _confirmed_slopes(graph, op, edges)
    return slopes


def _confirmed_slopes(graph: FlatGraph, op: Op, edges: np.ndarray) -> np.ndarray:
    """`Curve.glance` for all of an op's nodes at once: a slope, or NaN where that is not enough.

    `edges` has a row for each operand and a column for each node.
    """
    numbers, claimed = graph.numbers[edges], graph.local_grads[edges]
    if op is ops.total:
        return np.where(claimed == 1, 1.0, math.nan)
    if op is ops.dot:  # it is linear in each operand, so a difference is exactly its partner
        half = len(numbers) // 2
        partners = np.vstack([numbers[half:-1], numbers[:half], np.ones_like(numbers[:1])])
        return np.where(claimed == partners, partners, math.nan)

    output, noise = graph.outputs[graph.targets[edges[0]]], graph.rounding[graph.targets[edges[0]]]
    # A user's op that is flat at a height may only be saturated, which needs a closer look.
    may_be_flat = (output == 0) | (ops.TABLE.get(op.name) is op)
    slopes = np.full(edges.shape, math.nan)
    for i, (x, claim) in enumerate(zip(numbers, claimed)):
        if (graph.sources[edges[i]] == CONSTANT).all():
            slopes[i] = claim
            continue
        step = np.where(x != 0, 1e-5 * abs(x), 1e-5)
        step = np.where(claim != 0, np.maximum(step, noise / abs(claim) / TOLERANCE), step)
        left, right = (
            (op.on_arrays(*numbers[:i], place, *numbers[i + 1 :]) - output) / (place - x)
            for place in (x - step, x + step)
        )
        slope = (left + right) / 2
        is_smooth = abs(right - left) < 0.01 * abs(slope)
        agrees = is_smooth & (abs(slope - claim) <= noise / step + TOLERANCE * abs(slope))
        is_flat = may_be_flat & (claim == 0) & (left == 0) & (right == 0)
        slopes[i] = np.where(agrees | is_flat, slope, math.nan)
    return slopes


def _check_thoroughly(op: Op, numbers: Numbers, position: int) -> RuleCheck:
    """Where differences say little (a kink, a saturated op), try the rule nearby as well."""
    here = _check(op, numbers, position)
    if here.claimed == 0 and here.status is Status.OK and ops.TABLE.get(op.name) is not op:
        # Flat to the last digit is not always flat, as tanh shows at 25.
        others = (_check(op, point, position) for point in _unsaturated(numbers, position))
        return next((there for there in others if there.is_plainly_wrong), here)
    if here.status is Status.OK or here.is_plainly_wrong:
        return here
    if here.status is Status.KINK:
        beside = [_check(op, point, position) for point in _beside(numbers, position)]
        if wrong := [check for check in beside if check.is_plainly_wrong]:
            return wrong[0]
        if any(check.status is Status.OK for check in beside):
            return here
    for point in (*_beside(numbers, position), *_unsaturated(numbers, position)):
        there = _check(op, point, position)
        if there.is_plainly_wrong:
            return here if here.status is Status.WRONG else there
        if there.status is Status.OK and there.claimed != 0:
            return here if here.status is Status.KINK else there
    if here.status is Status.KINK:
        return RuleCheck(op, numbers, position, here.claimed, Verdict(Status.UNSURE))
    return here


def _check(op: Op, numbers: Numbers, position: int) -> RuleCheck:
    before, x, after = numbers[:position], numbers[position], numbers[position + 1 :]

    def value(x: float) -> float:
        return op.evaluate(*before, x, *after)

    def claim(x: float) -> float:
        return float(op.local_grads(value(x), *before, x, *after)[position])

    y = or_nan(value, x)
    if math.isnan(y):
        return RuleCheck(op, numbers, position, math.nan, Verdict(Status.UNSURE))
    partials = op.local_grads(y, *numbers)
    curve = Curve(value, claim, x, y, _rounding(y, numbers, partials), 1e12 * max(abs(x), 1.0))
    return RuleCheck(op, numbers, position, partials[position], curve.judge(partials[position]))


def _rounding(output: float, numbers: Numbers, partials: Sequence[float]) -> float:
    """The error to expect in an op's output: its own last digit, and that of each operand."""
    shifts = (abs(x * local) for x, local in zip(numbers, partials))
    return ROUNDING * (abs(output) + sum(filter(math.isfinite, shifts)))


def _replaced(numbers: Numbers, position: int, x: float) -> Numbers:
    return (*numbers[:position], x, *numbers[position + 1 :])


def _beside(numbers: Numbers, position: int) -> list[Numbers]:
    x = numbers[position]
    return [_replaced(numbers, position, x + side * (abs(x) or 1.0)) for side in (-0.01, 0.01)]


def _unsaturated(numbers: Numbers, position: int) -> Iterator[Numbers]:
    """Points ever closer to size 1, on the same side of 0: first one operand moves, then all."""
    shares = (0.9, 0.7, 0.5, 0.25, 0.1, 0.01, 0.0)

    def shrink(x: float, share: float) -> float:
        return math.copysign(0.9 * abs(x) ** share, x)

    for share in shares:
        yield _replaced(numbers, position, shrink(numbers[position], share))
    for share in shares:
        yield tuple(shrink(x, share) * (1 + 0.1 / (i + 1)) for i, x in enumerate(numbers))
