"""Judge a claimed slope by finite differences, knowing how far they can be trusted.

A small step drowns in rounding and a large one feels the curve, so no one step serves. Each
estimate here carries its error, and a claim is refuted only when it lies well outside that.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import NamedTuple

ROUNDING = 2 * sys.float_info.epsilon  # the most that one op is taken to lose, relatively
TOLERANCE = 1e-6  # slopes this close, relatively, are the same
RESOLUTION = 1e-3  # an estimate with more relative error than this confirms nothing
GROWTH = 4.1  # from one step to the next; not whole, so that steps do not keep time with a period


class Status(StrEnum):
    OK = "ok"
    KINK = "kink"
    WRONG = "wrong"
    UNSURE = "unsure"


class Estimate(NamedTuple):
    slope: float = math.nan
    error: float = math.inf
    step: float = 0.0

    def allows(self, slope: float, margin: float = 1.0) -> bool:
        return abs(slope - self.slope) <= margin * self.error + TOLERANCE * abs(self.slope)


class Verdict(NamedTuple):
    status: Status
    estimate: Estimate = Estimate()
    sides: tuple[float, float] | None = None  # at a kink, the slopes to its left and right


class Curve:
    """A function of one number and the slope claimed for it, around the point (x, y).

    `noise` is the rounding error to expect in y, and `reach` the longest step to take.
    """

    def __init__(
        self,
        value: Callable[[float], float],
        claim: Callable[[float], float],
        x: float,
        y: float,
        noise: float,
        reach: float,
    ) -> None:
        self.value, self.claim, self.x, self.y, self.reach = value, claim, x, y, reach
        self.noise = noise + 4 * math.ulp(0.0)
        self.usual_step = usual_step(x)
        self.least_step = max(16 * math.ulp(x), sys.float_info.min) if x else 1e-30
        self.rises: dict[float, float] = {}  # of y, for each step taken so far

    def judge(self, claimed: float) -> Verdict:
        verdict = self.glance(claimed)
        if verdict.status is not Status.OK:
            verdict = self._study(claimed)
        if verdict.status is Status.WRONG and self._outruns_the_floats():
            return Verdict(Status.UNSURE)
        return verdict

    def is_flat(self) -> bool:
        return self.rise(self.usual_step) == 0 == self.rise(-self.usual_step)

    def first_step(self, claimed: float) -> float:
        """Long enough for the claimed slope to show six digits above the noise, if that can be."""
        step = self.noise / abs(claimed) / TOLERANCE if claimed else 0.0
        return step if self.usual_step < step <= self.reach else self.usual_step

    def glance(self, claimed: float) -> Verdict:
        """Two evaluations confirm most claims, since six digits do not agree by chance."""
        if claimed == 0 == self.y and self.is_flat():
            return Verdict(Status.OK, Estimate(0.0, 0.0))
        step = self.first_step(claimed)
        left, right = self._left(step), self._right(step)
        estimate = Estimate((left + right) / 2, self.noise / step, step)
        smooth = abs(right - left) < 0.01 * abs(estimate.slope)
        if not (smooth and estimate.error <= 2 * TOLERANCE * max(abs(claimed), abs(left))):
            return Verdict(Status.UNSURE)
        return Verdict(Status.OK if estimate.allows(claimed) else Status.UNSURE, estimate)

    def _study(self, claimed: float) -> Verdict:
        self._measure_grain()
        start = self.least_step
        while 1e4 * start < self.reach and self._is_lost_in_noise(1e4 * start):
            start *= 500  # short of the step just tried, which may be the last before a kink
        left, right = self._side(self._left, start), self._side(self._right, start)
        sides = left.slope, right.slope
        if any(map(math.isinf, sides)):  # a jump or a vertical tangent: any number is a convention
            return Verdict(Status.WRONG if math.isnan(claimed) else Status.KINK, sides=sides)
        slack = left.error + right.error + TOLERANCE * max(map(abs, sides))
        if abs(left.slope - right.slope) > 4 * slack:
            between = min(sides) <= claimed <= max(sides)
            fits = between or left.allows(claimed, 10) or right.allows(claimed, 10)
            return Verdict(Status.KINK if fits else Status.WRONG, sides=sides)

        estimate, margin = self._settle(self._central, start), 10
        if math.isnan(estimate.slope):  # the edge of the domain, where slopes settle slowly
            estimate, margin = right if math.isnan(left.slope) else left, 1000
        if estimate.allows(claimed):
            sharp = estimate.error <= RESOLUTION * abs(estimate.slope)
            return Verdict(Status.OK if sharp or claimed == 0 else Status.UNSURE, estimate)
        close = math.isnan(estimate.slope) or estimate.allows(claimed, margin)
        if close or self._may_mislead(estimate, claimed):
            return Verdict(Status.UNSURE, estimate)
        return Verdict(Status.WRONG, estimate)

    # Differences

    def rise(self, step: float) -> float:
        if step not in self.rises:
            self.rises[step] = or_nan(self.value, self.x + step) - self.y
        return self.rises[step]

    def _right(self, step: float) -> float:
        return self.rise(step) / ((self.x + step) - self.x)  # the step as it was rounded

    def _left(self, step: float) -> float:
        return self._right(-step)

    def _central(self, step: float) -> float:
        return (self._left(step) + self._right(step)) / 2

    # Choosing the step

    def _steps(self, step: float, longest: float) -> Iterator[float]:
        while step <= longest:
            yield step
            step *= GROWTH

    def _settle(self, difference: Callable[[float], float], start: float) -> Estimate:
        """Lengthen the step for as long as that sharpens the estimate without contradicting it."""
        best, noise = Estimate(), self.noise
        for step, longer in itertools.pairwise(self._steps(start, self.reach)):
            slope = difference(step)
            drift = abs(difference(longer) - slope)
            noise = max(noise, drift * step)  # what short steps saw is noise to long ones
            error = 2 * noise / step
            if not math.isfinite(drift) or error > 10 * best.error:
                break
            if abs(slope - best.slope) > error + best.error:
                break
            if error < best.error:
                best = Estimate(slope, error, step)
            if error <= TOLERANCE / 100 * abs(slope):
                break
        return best

    def _side(self, difference: Callable[[float], float], start: float) -> Estimate:
        """The slope on one side. It is infinite if it keeps growing as the step shrinks."""
        first, second, third = (difference(start * k) for k in (1, GROWTH, GROWTH * GROWTH))
        steep = abs(first) > 1.2 * abs(second) > 1.44 * abs(third)
        if steep and abs(first) * start > 1e4 * self.noise:
            return Estimate(math.copysign(math.inf, first))
        return self._settle(difference, start)

    def _is_lost_in_noise(self, step: float) -> bool:
        return abs(self.rise(step)) <= self.noise and abs(self.rise(-step)) <= self.noise

    def _measure_grain(self) -> None:
        """A function that rounds inside (to float32, say) climbs in stairs, which are noise."""
        if self.rise(self.least_step) and self.rise(-self.least_step):
            return
        widest = min(self.usual_step, 1e-3)  # wider stairs are meant, as those of floor
        if self.rise(widest) * self.rise(-widest) < 0:
            for step in self._steps(self.least_step, widest):
                if self.rise(step) * self.rise(-step) < 0:
                    self.noise = max(self.noise, min(abs(self.rise(s)) for s in (step, -step)))
                    return

    def _outruns_the_floats(self) -> bool:
        """Whether the slope changes from one float to the next, as that of sin does at 1e17."""
        if abs(self.x) <= 1:
            return False
        a, b, c, d = (or_nan(self.claim, self.x + k * math.ulp(self.x)) for k in (-2, -1, 1, 2))
        return abs(a - b) > RESOLUTION * abs(b) or abs(c - d) > RESOLUTION * abs(c)

    def _may_mislead(self, estimate: Estimate, claimed: float) -> bool:
        """Whether the step, and not the claim, could be to blame for their disagreeing."""
        if not math.isfinite(claimed):
            return False
        gap = abs(estimate.slope - claimed)

        # Too long: the claimed slope itself changes within the step.
        steps = [self.least_step, *(estimate.step * k for k in (1.0, 0.61, 0.37, 0.23))]
        pairs = [[or_nan(self.claim, self.x + s) for s in (step, -step)] for step in steps]
        means = [a if math.isnan(b) else b if math.isnan(a) else (a + b) / 2 for a, b in pairs]
        if max(means) - min(means) > gap / 4:
            return True

        # Too short: part of the function was rounded away, and longer steps side with the claim.
        longer = self._steps(estimate.step, min(self.reach, 0.1 * max(abs(self.x), 1.0)))
        near = min(gap, abs(claimed)) / 10
        agreed = (abs(self._central(step) - claimed) < near for step in longer)
        return any(a and b for a, b in itertools.pairwise(agreed))


def usual_step(x: float) -> float:
    """About the cube root of a float's precision, where rounding and curvature cost the same."""
    return max(1e-5 * abs(x), sys.float_info.min) if x else 1e-5


def or_nan(function: Callable[..., float], *numbers: float) -> float:
    """The function's result, or NaN if it has no finite one there.

    The numbers are ours and not the user's, so however the function objects, it is no fault.
    """
    try:
        result = function(*numbers)
    except Exception:
        return math.nan
    return result if math.isfinite(result) else math.nan
