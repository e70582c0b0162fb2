"""Finite differences with error bounds: the one estimator of slopes that every check uses.

A short step is lost in rounding and a long one is bent by curvature, so no one step suits every
function. Each estimate carries its error, and a claimed slope is wrong only well outside that.
"""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from microgrid.operation import where

ROUNDING = 2 * sys.float_info.epsilon  # the most that one op is taken to lose, relatively
TOLERANCE = 1e-6  # slopes this close, relatively, are the same
RESOLUTION = 1e-3  # an estimate with more relative error than this confirms nothing
GROWTH = 4.1  # the ratio of successive steps; a whole number could resonate with a period


class Status(StrEnum):
    """The result of checking one gradient. OK and KINK pass, while WRONG and UNSURE fail.

    KINK means that the function's slopes to the left and the right differ. UNSURE means that finite
    differences could not decide. Each status is also a string.

    >>> from microgrid import gradcheck
    >>> gradcheck(abs, [0]).rows[0].status
    <Status.KINK: 'kink'>
    """

    OK = "ok"
    KINK = "kink"
    WRONG = "wrong"
    UNSURE = "unsure"


FAILING = (Status.WRONG, Status.UNSURE)
WORST_FIRST = (*FAILING, Status.KINK, Status.OK)


class Estimate(NamedTuple):
    """A slope, a bound on its error, and the step that it was measured with."""

    slope: float = math.nan
    error: float = math.inf
    step: float = 0.0

    def allows(self, slope: float, margin: float = 1.0) -> bool:
        """Whether `slope` differs from the estimate by at most `margin` times its error."""
        return abs(slope - self.slope) <= margin * self.error + TOLERANCE * abs(self.slope)


class Verdict(NamedTuple):
    """Whether a claimed slope is right, and what was measured."""

    status: Status
    estimate: Estimate = Estimate()
    sides: tuple[float, float] | None = None  # at a kink, the slopes to its left and right


def central_difference(left: Any, right: Any, error: Any) -> Estimate:
    """Return the mean of two one-sided differences, whose slope is NaN unless good to six digits.

    They may be floats, or arrays that hold many differences.
    """
    slope = (left + right) / 2
    is_sharp = (abs(right - left) < 0.01 * abs(slope)) & (error <= 2 * TOLERANCE * abs(slope))
    return Estimate(where(is_sharp, slope, math.nan), error)


class Curve:
    """A function of one number, to be differenced around the point (x, y).

    `claim` gives the slope that is claimed at any place. `noise` is the rounding error to expect
    in y, and `reach` the longest step to take.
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
        self.least_step = max(16 * math.ulp(x), sys.float_info.min) if x else 1e-30
        self.rises: dict[float, float] = {}  # of y, for each step taken so far

    # Judging a claimed slope

    def quick_estimate(self, claimed: float) -> Estimate:
        """Return the slope from one central difference, with a step that suits the claim."""
        step = self.first_step(claimed)
        if claimed == 0 == self.y and not any(self._rises_around(step)):
            return Estimate(0.0, 0.0)
        return central_difference(self.quotient(-step), self.quotient(step), self.noise / step)

    def judge(self, claimed: float) -> Verdict:
        """Return the verdict on a claimed slope, from one step or, failing that, from many."""
        estimate = self.quick_estimate(claimed)
        if estimate.allows(claimed):
            return Verdict(Status.OK, estimate)
        verdict = self._judge_thoroughly(claimed)
        if verdict.status is Status.WRONG and self._changes_between_floats():
            return Verdict(Status.UNSURE)
        return verdict

    def _judge_thoroughly(self, claimed: float) -> Verdict:
        """Return the verdict on a claimed slope from a range of steps, which detects kinks too."""
        start = self.shortest_useful_step()
        left, right = self._one_sided(-1, start), self._one_sided(1, start)
        sides = left.slope, right.slope
        if any(map(math.isinf, sides)):  # a jump or a vertical tangent: any number is a convention
            return Verdict(Status.WRONG if math.isnan(claimed) else Status.KINK, sides=sides)
        slack = left.error + right.error + TOLERANCE * max(map(abs, sides))
        if abs(left.slope - right.slope) > 4 * slack:
            between = min(sides) <= claimed <= max(sides)
            fits = between or left.allows(claimed, 10) or right.allows(claimed, 10)
            return Verdict(Status.KINK if fits else Status.WRONG, sides=sides)

        estimate, margin = self.estimate(self.central, start), 10
        if math.isnan(estimate.slope):  # the edge of the domain, where slopes settle slowly
            estimate, margin = right if math.isnan(left.slope) else left, 1000
        if estimate.allows(claimed):
            sharp = estimate.error <= RESOLUTION * abs(estimate.slope)
            return Verdict(Status.OK if sharp or claimed == 0 else Status.UNSURE, estimate)
        close = math.isnan(estimate.slope) or estimate.allows(claimed, margin)
        is_unsure = close or self._step_may_mislead(estimate, claimed)
        return Verdict(Status.UNSURE if is_unsure else Status.WRONG, estimate)

    def _changes_between_floats(self) -> bool:
        """Whether the slope changes from one float to the next, as that of sin does at 1e17."""
        near, far = (self._claims_around(k * math.ulp(self.x)) for k in (1, 2))
        return abs(self.x) > 1 and any(abs(a - b) > RESOLUTION * abs(a) for a, b in zip(near, far))

    def _step_may_mislead(self, estimate: Estimate, claimed: float) -> bool:
        """Whether the step, and not the claim, could be to blame for their disagreeing."""
        gap = abs(estimate.slope - claimed)

        # Too long: the claimed slope itself changes within the step.
        steps = [self.least_step, *(estimate.step * k for k in (1.0, 0.61, 0.37, 0.23))]
        pairs = map(self._claims_around, steps)  # one of a pair may be outside the domain
        means = [a if math.isnan(b) else b if math.isnan(a) else (a + b) / 2 for a, b in pairs]
        if max(means) - min(means) > gap / 4:
            return True

        # Too short: part of the function was rounded away, and longer steps side with the claim.
        longer = _steps(estimate.step, min(self.reach, 0.1 * max(abs(self.x), 1.0)))
        agreed = (
            abs(self.central(step) - claimed) < min(gap, abs(claimed)) / 10 for step in longer
        )
        return any(map(all, itertools.pairwise(agreed)))

    # Differences with one step

    def rise(self, step: float) -> float:
        """Return the change in y when x moves by `step`, or NaN outside the function's domain."""
        if step not in self.rises:
            self.rises[step] = or_nan(self.value, self.x + step) - self.y
        return self.rises[step]

    def quotient(self, step: float) -> float:
        """Return the difference quotient for this step: forward, or backward if it is negative."""
        return self.rise(step) / ((self.x + step) - self.x)  # the step as it was rounded

    def central(self, step: float) -> float:
        """Return the central difference quotient for this step."""
        return (self.quotient(-step) + self.quotient(step)) / 2

    def _rises_around(self, step: float) -> tuple[float, float]:
        """Return the changes in y for this step to the left and to the right."""
        return self.rise(-step), self.rise(step)

    def _claims_around(self, step: float) -> list[float]:
        """Return the slopes that are claimed at this step to the left and to the right."""
        return [or_nan(self.claim, self.x + shift) for shift in (-step, step)]

    # Choosing the step

    def first_step(self, claimed: float) -> float:
        """Return a step long enough to measure the claimed slope to six digits.

        Return the usual step if that is already long enough, or if the one needed is out of reach.
        """
        step = self.noise / abs(claimed) / TOLERANCE if claimed else 0.0
        return max(usual_step(self.x), step if step <= self.reach else 0.0)

    def shortest_useful_step(self) -> float:
        """Return a step just shorter than those at which y changes by more than the noise."""
        start = self.least_step
        widest = min(usual_step(self.x), 1e-3)  # wider stairs are meant, as those of floor
        # A function that rounds inside (to float32, say) climbs in stairs, which are noise.
        if not all(self._rises_around(start)) and self._climbs(widest):
            for step in itertools.islice(filter(self._climbs, _steps(start, widest)), 1):
                self.noise = max(self.noise, min(map(abs, self._rises_around(step))))
        while 1e4 * start < self.reach and all(
            abs(rise) <= self.noise for rise in self._rises_around(1e4 * start)
        ):
            start *= 500  # short of the step just tried, which may be the last before a kink
        return start

    def _climbs(self, step: float) -> bool:
        """Whether y rises on one side of x and falls on the other, at this step."""
        return math.prod(self._rises_around(step)) < 0

    def estimate(self, difference: Callable[[float], float], start: float) -> Estimate:
        """Return the best slope, with its error and step, that `difference(step)` gives.

        The step grows from `start` for as long as that reduces the error.
        """
        best, noise = Estimate(), self.noise
        for step, longer in itertools.pairwise(_steps(start, self.reach)):
            slope = difference(step)
            drift = abs(difference(longer) - slope)
            noise = max(noise, drift * step)  # what short steps saw is noise to long ones
            error = 2 * noise / step
            contradicts = abs(slope - best.slope) > error + best.error
            if contradicts or not math.isfinite(drift) or error > 10 * best.error:
                break
            if error < best.error:
                best = Estimate(slope, error, step)
            if error <= TOLERANCE / 100 * abs(slope):
                break
        return best

    def _one_sided(self, side: int, start: float) -> Estimate:
        """Estimate the slope on the left (`side` is −1) or on the right (1).

        It is infinite if it keeps growing as the steps shrink.
        """
        first, second, third = (self.quotient(side * start * GROWTH**k) for k in range(3))
        is_steep = abs(first) > 1.2 * abs(second) > 1.44 * abs(third)
        if is_steep and abs(first) * start > 1e4 * self.noise:
            return Estimate(first * math.inf)
        return self.estimate(lambda step: self.quotient(side * step), start)


def usual_step(x: float) -> float:
    """Return the default step at x, which roughly balances rounding error and curvature."""
    return max(1e-5 * abs(x), sys.float_info.min) if x else 1e-5


def or_nan(function: Callable[..., float], *numbers: float) -> float:
    """Call a function, and return NaN if it raises or its result is not finite.

    gradcheck chose these numbers, so an error is not the user's fault.
    """
    try:
        result = function(*numbers)
    except Exception:
        return math.nan
    return result if math.isfinite(result) else math.nan


def _steps(step: float, longest: float) -> Iterator[float]:
    """Yield a geometric sequence of steps, from `step` up to `longest`."""
    while step <= longest:
        yield step
        step *= GROWTH
