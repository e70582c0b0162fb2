"""Finite differences of a function of arrays: along random directions, then entry by entry.

What is differenced is upstream · output, whose gradient is what a backward pass should return.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from microgrid.checking.differences import RESOLUTION, TOLERANCE, Estimate, Status
from microgrid.checking.passes import Arrays, Path, UserPasses

DOUBLE, SINGLE = (float(np.finfo(kind).eps) for kind in (np.float64, np.float32))
FEW_ENTRIES = 8  # a group of so many is not worth a direction
DIRECTIONS = 2  # that a whole array must pass
MOST_WRONG = 64  # entries, after which the search stops
STEP_FACTORS = (1, 1 / 23, 23, 1 / 510, 510, 1e-4, 1.1e4, 3e-6, 2.3e5, 5e6)


class WeightedOutput:
    """upstream · output around one point, and how much rounding it suffers there."""

    def __init__(
        self, passes: UserPasses, point: Arrays, upstream: np.ndarray, precision: float
    ) -> None:
        self.passes, self.point, self.upstream = passes, point, upstream
        self.draws = np.random.default_rng(1)
        self.output = passes.forward(point)
        self.precision = precision  # of the arithmetic in the forward pass
        self.noise = self._measure_noise()

    def rises(self, moved: Arrays) -> np.ndarray:
        """The change in each term of the sum. The numbers are ours, so an error is no fault."""
        try:
            output = self.passes.forward({**self.point, **moved})
            return np.asarray(self.upstream * (output - self.output))
        except Exception:
            return np.full_like(self.output, math.nan)

    def _measure_noise(self) -> np.ndarray:
        """Of each term. A fourth difference over short steps leaves nothing but rounding."""
        trials = []
        for _ in range(3):
            ray = {path: x * signed_draws(self.draws, x.shape) for path, x in self.point.items()}
            step = 1e-5 if self.precision == DOUBLE else 100 * self.precision
            rises = [
                self.rises({p: _moved(x, k * step * ray[p]) for p, x in self.point.items()})
                for k in (1, 2, 3, 4)
            ]
            trials.append(np.nan_to_num(np.diff([0 * self.output, *rises], 4, axis=0)[0]))
        typical = np.median(np.abs(trials), axis=0)  # one of the three may have crossed a kink
        last_digit = self.precision * abs(self.upstream * self.output)
        return np.asarray(np.maximum(typical / 3, last_digit))


class Probe(NamedTuple):
    """The slope along one direction, which moves some entries of one input."""

    entries: np.ndarray
    direction: np.ndarray
    estimate: Estimate = Estimate()
    sides: tuple[float, float] | None = None  # at a kink
    leeway: float = 0.0  # how far from the slope the conventions at that kink can lead
    terms: np.ndarray | None = None  # what each output adds to the slope

    @property
    def entry(self) -> int:
        return int(self.entries[0])

    def overshoots(self, other: "Probe") -> bool:
        """Whether this step crossed a kink that a shorter one stopped short of."""
        slope, error, step = self.estimate
        shorter = Estimate(other.estimate.slope, other.estimate.error + other.leeway + 2 * error)
        agrees = all(map(shorter.allows, self.sides or [slope]))
        return step > other.estimate.step and math.isfinite(shorter.error) and not agrees


class Survey:
    """The evidence on one input's gradient, which has `precision` as its relative rounding."""

    def __init__(
        self, objective: WeightedOutput, path: Path, gradient: np.ndarray, precision: float
    ) -> None:
        self.objective, self.path, self.precision = objective, path, precision
        self.x = objective.point[path]
        self.gradient = gradient.astype(float)
        self.scale = _typical(self.x) or 1.0
        self.size = _typical(np.nan_to_num(self.gradient, posinf=0, neginf=0))
        self.slack = self._slack(self.gradient)
        # Terms that cancel, as for a bias ahead of batch norm, leave their rounding in place of 0.
        terms = float(np.linalg.norm(objective.upstream * objective.output))
        self.residue = 4 * precision * terms / max(self.scale, 1.0)
        self.probes: list[Probe] = []  # along directions
        self.entries: dict[Status, list[Probe]] = {status: [] for status in Status}
        self.is_complete = True

    def search(self) -> None:
        """Clear whole groups of entries by a direction, and halve those that do not pass."""
        groups = [self.objective.draws.permutation(self.x.size)]
        while groups:
            if len(self.entries[Status.WRONG]) + len(self.entries[Status.UNSURE]) >= MOST_WRONG:
                self.is_complete = False
                return
            group = groups.pop()
            if len(group) <= FEW_ENTRIES:
                for entry in group:
                    self.examine(entry)
            elif not all(self._clears(group) for _ in range(DIRECTIONS)):
                groups += np.array_split(group, 2)

    def examine(self, entry: int) -> None:
        probe = self._measure(np.array([entry]), np.ones(1), len(STEP_FACTORS))
        gap, error = self._gap(probe, self.gradient, self.slack), probe.estimate.error
        if not math.isfinite(self.gradient.item(entry)) or gap > 4 * error:
            status = Status.WRONG
        elif not error <= self._resolution * max(abs(probe.estimate.slope), self.size, 1.0):
            status = self._second_opinion(probe)
        else:
            status = Status.KINK if probe.sides else Status.OK
        self.entries[status].append(probe)

    def _second_opinion(self, probe: Probe) -> Status:
        """A kink or a jump nearby spoils the estimate, but not the slope on the other side."""
        claimed, (slope, _, step) = self.gradient.item(probe.entry), probe.estimate
        if claimed and math.isclose(claimed, slope, rel_tol=self._resolution):
            return Status.OK
        shift = np.zeros(self.x.shape)
        shift.reshape(-1)[probe.entry] = step
        left, right = (
            self.objective.rises({self.path: _moved(self.x, k * shift)}).sum() / (k * step)
            for k in (-1, 1)
        )
        fits = any(math.isclose(claimed, x, rel_tol=self._resolution) for x in (left, right))
        return Status.KINK if fits and left != right else Status.UNSURE

    def overcounts_ties(self) -> bool:
        """Tied entries of a maximum have no kink if they move together, so their sum is known."""
        entries = np.array([probe.entry for probe in self.entries[Status.KINK]])
        if len(entries) < 2:
            return False
        probe = self._measure(entries, np.ones(len(entries)), len(STEP_FACTORS))
        is_wrong = self._gap(probe, self.gradient, self.slack) > 4 * probe.estimate.error
        return is_wrong and not probe.sides

    def fits(self, gradient: np.ndarray) -> bool:
        """Whether another gradient agrees with everything that was measured."""
        if gradient.shape != self.x.shape or not np.isfinite(gradient).all():
            return False
        slack = self._slack(gradient)
        return not any(self._gap(p, gradient, slack) > 4 * p.estimate.error for p in self.measured)

    def agrees(self, probe: Probe, slope: float, other: float) -> bool:
        """Whether two slopes are the same, as far as this probe can tell."""
        return bool(abs(slope - other) <= 4 * probe.estimate.error + self.slack[probe.entry])

    @property
    def measured(self) -> list[Probe]:
        smooth = [probe for probe in self.probes if not probe.sides]
        return [*self.entries[Status.WRONG], *self.entries[Status.OK], *smooth]

    @property
    def _resolution(self) -> float:
        return max(RESOLUTION, 2 * self.objective.precision ** (1 / 3))

    def _slack(self, gradient: np.ndarray) -> np.ndarray:
        """What rounding in the backward pass may have cost each entry."""
        sizes = abs(np.nan_to_num(gradient.ravel(), posinf=0, neginf=0))
        share = self.precision**0.6
        return np.asarray(max(TOLERANCE, share) * sizes + share / 8 * sizes.max())

    def _gap(self, probe: Probe, gradient: np.ndarray, slack: np.ndarray) -> float:
        claimed = gradient.ravel()[probe.entries] @ probe.direction
        allowed = probe.leeway + np.linalg.norm(slack[probe.entries])
        if abs(probe.estimate.slope) <= 4 * probe.estimate.error:
            allowed += self.residue * math.sqrt(len(probe.entries))
        return float(abs(claimed - probe.estimate.slope) - allowed)

    def _clears(self, group: np.ndarray) -> bool:
        probe = self._measure(group, signed_draws(self.objective.draws, group.shape), 3)
        self.probes.append(probe._replace(terms=None))
        error = probe.estimate.error
        is_sharp = error <= self._resolution * (self.size or 1.0)  # or one entry could hide
        return is_sharp and not probe.sides and self._gap(probe, self.gradient, self.slack) <= error

    def _measure(self, entries: np.ndarray, direction: np.ndarray, tries: int) -> Probe:
        """The sharpest of a few steps. The first is nearly always sharp enough."""
        best, noise, too_long = Probe(entries, direction), 0.0, math.inf
        useful = (h for h in self._steps() if h < too_long and noise / h < best.estimate.error)
        for step in itertools.islice(useful, tries):
            probe, noise = self._difference(entries, direction, step)
            if probe.estimate.error < best.estimate.error and not probe.overshoots(best):
                best = probe
            elif step > best.estimate.step:
                too_long = step
            slope, error, _ = best.estimate
            if error <= max(TOLERANCE, self.objective.precision**0.45) * max(abs(slope), self.size):
                break
        return best

    def _steps(self) -> Iterator[float]:
        usual = self.objective.precision ** (1 / 3) * self.scale
        steps = (usual * factor for factor in STEP_FACTORS)
        return (step for step in steps if step <= max(self.scale, 1.0) / 4)

    def _difference(
        self, entries: np.ndarray, direction: np.ndarray, step: float
    ) -> tuple[Probe, float]:
        """From two steps to each side. Also the noise in the terms that moved."""
        shift = np.zeros(self.x.shape)
        shift.reshape(-1)[entries] = step * direction
        back2, back, ahead, ahead2 = rises = np.array(
            [self.objective.rises({self.path: _moved(self.x, k * shift)}) for k in (-2, -1, 1, 2)]
        )
        noises = self.objective.noise
        noise = 4 * float(np.linalg.norm(noises[rises.any(axis=0)]) + noises.max())
        near, far = (ahead - back) / (2 * step), (ahead2 - back2) / (4 * step)
        terms = (4 * near - far) / 3
        error = noise / step + 2 * abs(float((near - far).sum()))
        if not math.isfinite(error):
            return Probe(entries, direction), 0.0
        slope = float(terms.sum())
        probe = Probe(entries, direction, Estimate(slope, error, step), terms=terms)

        # Half the difference between the slopes to the right and to the left.
        bends = (4 * (ahead + back) - (ahead2 + back2)) / (4 * step)
        bend, leeway = float(bends.sum()), float(abs(bends).sum())
        if leeway > 10 * error * math.sqrt(np.count_nonzero(bends)):
            probe = probe._replace(sides=(slope - bend, slope + bend), leeway=leeway)
        else:
            probe = probe._replace(estimate=Estimate(slope, error + abs(bend), step))
        return probe, noise


def signed_draws(draws: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Between 0.5 and 1.5 in size, so that none hides what it multiplies."""
    numbers = draws.uniform(-1, 1, shape)
    return np.asarray(numbers + np.copysign(0.5, numbers))


def _moved(x: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return np.asarray(x + shift, x.dtype)


def _typical(array: np.ndarray) -> float:
    return float(np.linalg.norm(array.astype(float).ravel())) / math.sqrt(array.size)
