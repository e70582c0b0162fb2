"""Check each op alone: its local gradients against differences of its own value.

That names the op at fault, and finds it even where the whole function hides it behind a kink, a
tiny upstream gradient, a huge sum or a second mistake.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from microgrid import ops
from microgrid.checking.differences import ROUNDING, Curve, Status, Verdict, or_nan
from microgrid.core.operation import Op
from microgrid.engine import Value

Numbers = tuple[float, ...]

# What rounding inside an op can erase, so that a disagreement this small needs a second opinion.
FAINT_SLOPE = 1e-12  # as in log(1 + exp(x)) at −40
FAINT_RISE = 1e-6  # relative to the output, as in a float32 tanh at 10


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
    def is_plainly_wrong(self) -> bool:
        if self.status is not Status.WRONG:
            return False
        slope, _, step = self.verdict.estimate
        rise = abs(self.claimed) * min(step, 1.0)
        flat = slope == 0 and rise < FAINT_RISE * abs(self.op(*self.operands))
        return not (flat or abs(self.claimed - slope) < FAINT_SLOPE)


def check_rules(order: Sequence[Value], live: set[Value]) -> list[tuple[Value, RuleCheck]]:
    """Each check that was not ok on the spot, with the input that its local gradient leads to."""
    found = []
    done: dict[tuple[Op, Numbers, int], RuleCheck] = {}
    for turn, node in enumerate(order):
        if node.op is None or node not in live:
            continue
        numbers = node.operand_data
        if not all(map(math.isfinite, (node.output, *numbers))):
            continue
        inputs = [(i, x) for i, x in enumerate(node.operands) if isinstance(x, Value) and x in live]
        if node.op in (ops.dot, ops.total):  # each of n operands would cost n: take turns
            inputs = [inputs[turn % len(inputs)]]
        for position, x in inputs:
            key = node.op, numbers, position
            if key not in done:
                done[key] = _check_thoroughly(*key)
            if done[key].status is not Status.OK or done[key].operands != numbers:
                found.append((x, done[key]))
    return found


def _check_thoroughly(op: Op, numbers: Numbers, position: int) -> RuleCheck:
    """Where differences say little (a kink, a saturated op), try the rule nearby as well."""
    here = _check(op, numbers, position)
    if here.status is Status.OK or here.is_plainly_wrong:
        return here
    if here.status is Status.KINK:
        beside = [_check(op, point, position) for point in _beside(numbers, position)]
        if wrong := [check for check in beside if check.is_plainly_wrong]:
            return wrong[0]
        if any(check.status is Status.OK for check in beside):
            return here
    for point in (*_beside(numbers, position), *_tamer(numbers, position)):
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
    curve = Curve(value, claim, x, y, rounding(y, numbers, partials), 1e12 * max(abs(x), 1.0))
    return RuleCheck(op, numbers, position, partials[position], curve.judge(partials[position]))


def rounding(output: float, numbers: Numbers, partials: Sequence[float]) -> float:
    """The error to expect in an op's output: its own last digit, and that of each operand."""
    shifts = (abs(x * local) for x, local in zip(numbers, partials))
    return ROUNDING * (abs(output) + sum(filter(math.isfinite, shifts)))


def _replaced(numbers: Numbers, position: int, x: float) -> Numbers:
    return (*numbers[:position], x, *numbers[position + 1 :])


def _beside(numbers: Numbers, position: int) -> list[Numbers]:
    x = numbers[position]
    return [_replaced(numbers, position, x + side * (abs(x) or 1.0)) for side in (-0.01, 0.01)]


def _tamer(numbers: Numbers, position: int) -> Iterator[Numbers]:
    """Points ever closer to size 1, on the same side of 0: first one operand moves, then all."""
    shares = (0.9, 0.7, 0.5, 0.25, 0.1, 0.01, 0.0)

    def tame(x: float, share: float) -> float:
        return math.copysign(0.9 * abs(x) ** share, x)

    for share in shares:
        yield _replaced(numbers, position, tame(numbers[position], share))
    for share in shares:
        yield tuple(tame(x, share) * (1 + 0.1 / (i + 1)) for i, x in enumerate(numbers))
