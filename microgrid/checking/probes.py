"""Find the wrong entries of an array's gradient: along random directions, then entry by entry.

The function that is differenced is Σ upstream × output, since its gradient is what a backward pass
should return.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm

from microgrid.checking.differences import GROWTH, RESOLUTION, TOLERANCE, WORST_FIRST, Curve, Status
from microgrid.checking.passes import Arrays, Path, UserPasses, is_float, name_of, signed_draws

DOUBLE, SINGLE = 2.0**-52, 2.0**-23  # the precision of float64 and of float32
FEW_ENTRIES = 8  # a group this small is checked entry by entry
MOST_FAILURES = 64  # entries, after which the search stops

Entries = list[int] | np.ndarray  # flat indices into one input


class WeightedOutput:
    """The scalar function Σ upstream × output near one point, with each term's rounding noise."""

    def __init__(self, passes: UserPasses, point: Arrays) -> None:
        self.passes, self.point = passes, point
        self.random = np.random.default_rng(1)
        self.output = passes.forward(point)

        # A function may round to float32 whatever it is given, as JAX does.
        nearby = passes.forward_or_nan({path: x * 1.0000333 for path, x in point.items()})
        is_single = (nearby != self.output).any() and (nearby == np.float32(nearby)).all()
        self.precision = max(precision_of(point), SINGLE if is_single else DOUBLE)

        # A kink nearby spoils a ray or its opposite, but not both, so take the lesser sample.
        typical = np.maximum(*(np.minimum(*self._rounding()) for _ in range(2)))
        # Anything far above float32's rounding is the function's own shape, as in sin(1e6 x).
        self.sizes = abs(passes.upstream * self.output)
        ceiling = 10 * max(SINGLE, self.precision) * self.sizes.max()
        self.noise = np.clip(typical / 1.5, self.precision * self.sizes, ceiling)

    def rises(self, moved: Arrays) -> Any:
        """Return the change in each term of the sum when some inputs move."""
        return self.passes.upstream * (self.passes.forward_or_nan(self.point | moved) - self.output)

    def _rounding(self) -> Iterator[np.ndarray]:
        """Yield each term's rounding error along a random direction, and then its opposite.

        Over such short steps, a third difference cancels everything but rounding.
        """
        step = max(1e-5, 100 * self.precision)
        ray = {
            p: x * signed_draws(self.random, x.shape).astype(x.dtype) for p, x in self.point.items()
        }
        for h in (step, -step):
            points = ({p: x + k * h * ray[p] for p, x in self.point.items()} for k in (1, 2, 3))
            yield abs(np.nan_to_num(np.dot([3, -3, 1], list(map(self.rises, points)))))


class Probe(NamedTuple):
    """The measured slope along one direction, which moves some entries of one input."""

    entries: Entries
    direction: np.ndarray
    slope: float
    error: float
    leeway: float  # how far a right gradient may be from the slope, with that error included
    sides: tuple[float, float] | None  # at a kink, the slopes to its left and right
    curve: Curve  # which holds every difference that was taken
    terms: np.ndarray  # what each output entry adds to the slope

    @property
    def entry(self) -> int:
        """The flat index of the first entry that the probe moves."""
        return int(self.entries[0])


class Survey:
    """The measurements of one input's gradient. `precision` is that of the backward pass.

    `found` has the entries that were measured singly, by status. All the others are right, unless
    the search stopped early. `gradient` is the one `returned`, or zeros if that has a wrong shape.
    For each of the `wrong` entries, `claimed` has the gradient and `numeric` the measured slope.
    """

    def __init__(
        self, objective: WeightedOutput, path: Path, returned: np.ndarray | None, precision: float
    ) -> None:
        self.objective, self.path, self.x = objective, path, objective.point[path]
        self.passes = objective.passes
        self.name = name_of(path)
        self.precision = max(precision, objective.precision)
        self.is_missing, zeros = returned is None, np.zeros(self.x.shape)
        self.returned = zeros if self.is_missing else np.array(returned, float)
        is_misshapen = self.returned.shape != zeros.shape
        self.gradient = zeros if is_misshapen else self.returned
        self.scale = _root_mean_square(self.x) or 1.0
        self.size = _root_mean_square(_finite(self.gradient))
        self.resolution = max(RESOLUTION, 2 * objective.precision ** (1 / 3))
        # Terms that cancel, as for a bias ahead of batch norm, leave their rounding in place of 0.
        self.residue = 4 * self.precision * norm(objective.sizes) / max(self.scale, 1.0)
        self.trusted: list[Probe] = []  # what a corrected gradient must agree with
        self.found: dict[Status, list[Probe]] = {status: [] for status in WORST_FIRST}
        self.wrong = self.found[Status.WRONG]
        self.is_complete = self._search()
        self.has_failed = is_misshapen or bool(self.wrong)
        self.claimed = self.gradient.flat[self.entries(Status.WRONG)]
        self.numeric = np.array([probe.slope for probe in self.wrong])

    def entries(self, status: Status) -> list[int]:
        """Return the flat index of each entry that was found to have this status."""
        return [probe.entry for probe in self.found[status]]

    def fits(self, gradient: np.ndarray) -> bool:
        """Whether another gradient agrees with everything that was measured."""
        is_alike = gradient.shape == self.x.shape and np.isfinite(gradient).all()
        return bool(is_alike) and all(self.agrees(probe, gradient) for probe in self.trusted)

    def adds_up(self, entries: Entries) -> bool | None:
        """Whether these entries' gradients add up to the slope when they all move together.

        Return None if the function has a kink, or no measurable slope, in that direction.
        """
        probe = self._measure(entries, np.ones(len(entries)))
        return None if probe.sides or math.isnan(probe.slope) else self.agrees(probe, self.gradient)

    def rerun(self, moved: Arrays, mask: Any = 1) -> np.ndarray:
        """Return this input's gradient from `UserPasses.gradients`, or all NaN if that raises."""
        try:
            return self.passes.gradients(self.objective.point | moved, mask)[self.path]
        except Exception:  # these numbers are not the user's
            return self.x * math.nan

    def _search(self) -> bool:
        """Look for wrong entries by testing groups and halving those that fail, filling `found`.

        Return False if it stopped early because there were too many failures.
        """
        groups = [self.objective.random.permutation(self.x.size)]
        while groups and len(self.wrong + self.found[Status.UNSURE]) < MOST_FAILURES:
            group = groups.pop()
            if len(group) <= FEW_ENTRIES:
                for entry in group:
                    self._check_entry(entry)
                continue
            # The second direction favours small entries, whose mistakes the large ones would hide.
            weights = 1 / (1 + 1e4 * abs(self.gradient.take(group)) / (self.size or 1.0))
            if not (self._passes(group, 1.0) and self._passes(group, weights / weights.max())):
                groups += np.array_split(group, 2)
        if not any(self.found.values()):  # so that the report has an entry to show
            self._check_entry(int(abs(self.gradient).argmax()))
        return not groups

    def _passes(self, group: np.ndarray, weights: np.ndarray | float) -> bool:
        """Whether a group's gradient matches the slope along one random direction."""
        probe = self._measure(group, weights * signed_draws(self.objective.random, group.shape))
        if probe.sides or not probe.error <= self.resolution * (self.size or 1.0):
            return False  # a wrong entry could hide in the error
        self.trusted.append(probe)
        return self.agrees(probe, self.gradient)

    def _check_entry(self, entry: int) -> None:
        """Measure the slope for one entry, and file the result in `found` under its status."""
        claimed, along = self.gradient.flat[entry], ([entry], np.ones(1))
        probe = self._measure(*along)
        size = max(self.size, *map(abs, probe.sides or [probe.slope]))
        if not probe.error <= max(TOLERANCE, self.objective.precision**0.45) * size:
            probe = self._measure(*along, is_thorough=True)

        confirms = functools.partial(math.isclose, claimed, rel_tol=self.resolution)
        is_comparable = math.isfinite(probe.leeway) or not math.isfinite(claimed)
        is_sharp = probe.error <= self.resolution * max(abs(probe.slope), self.size, 1.0)
        if is_comparable and not self.agrees(probe, self.gradient):
            status = Status.KINK if self._is_fair_tie(entry) else Status.WRONG
        elif is_sharp or (claimed and confirms(probe.slope)):
            status = Status.KINK if probe.sides else Status.OK
        else:  # a jump or a kink nearby spoils the differences on one side only
            one_sided = list(map(probe.curve.quotient, probe.curve.rises))
            is_seen = any(one_sided) and any(map(confirms, one_sided))
            status = Status.KINK if is_seen else Status.UNSURE
        self.found[status].append(probe)
        if status in (Status.OK, Status.WRONG):
            self.trusted.append(probe)

    def _is_fair_tie(self, entry: int) -> bool:
        """Whether an entry is in a tie, as in a sort, whose gradient is shared out rightly.

        The middle one of three equal entries has a slope that moving it alone cannot show.
        """
        tied = np.flatnonzero(self.x == self.x.flat[entry])
        return len(tied) > 2 and self._passes_without_ties and bool(self.adds_up(tied))

    @functools.cached_property
    def _passes_without_ties(self) -> bool:
        """Whether the gradient is right at a nearby random point, where no entries are equal."""
        moved = {
            self.path: self.x + self.objective.random.uniform(0, self.scale / 10, self.x.shape)
        }
        if np.isnan(gradient := self.rerun(moved)).any():
            return False
        nearby = WeightedOutput(self.passes, self.objective.point | moved)
        return not Survey(nearby, self.path, gradient, self.precision).has_failed

    def agrees(self, probe: Probe, gradient: np.ndarray) -> bool:
        """Whether a gradient gives the probe's slope, allowing for rounding in both passes."""
        parts = gradient.take(probe.entries) * probe.direction
        largest = abs(_finite(gradient)).max()
        share = self.precision**0.6
        slack = max(TOLERANCE, share) * norm(parts) + share / 8 * largest * norm(probe.direction)
        return bool(abs(parts.sum() - probe.slope) - slack <= probe.leeway)

    def _measure(self, entries: Entries, direction: np.ndarray, is_thorough: bool = False) -> Probe:
        """Return a Probe with the slope, error and any kink as `entries` move along `direction`.

        It takes two steps on each side, or many if `is_thorough`.
        """
        origin, shift = self.x.item(entries[0]), np.zeros(self.x.shape, self.x.dtype)
        shift.flat[entries] = direction

        @functools.cache
        def rises(place: float) -> Any:
            return self.objective.rises({self.path: self.x + (place - origin) * shift})

        step = self.objective.precision ** (1 / 3) * max(self.scale, abs(origin)) / 2
        noises = self.objective.noise
        noise = 2 * float(norm(noises[rises(origin + step) != 0]) + noises.max())
        reach = max(self.scale, abs(origin), 1.0) / 4 if is_thorough else step * GROWTH
        curve = Curve(lambda place: float(rises(place).sum()), abs, origin, 0.0, noise, reach)
        start = curve.shortest_useful_step() if is_thorough else step
        slope, error, step = curve.estimate(curve.central, start)

        # Half the change of slope from left to right, in each term. Curvature cancels out of it.
        ahead, back, far_ahead, far_back = (
            rises(origin + k * step) / step for k in (1, -1, GROWTH, -GROWTH)
        )
        bends = (GROWTH * (ahead + back) - (far_ahead + far_back) / GROWTH) / (2 * GROWTH - 2)
        bend, leeway = bends.sum(), abs(bends).sum()  # each term may take either side of its kink
        is_kink = leeway > 10 * error * math.sqrt(np.count_nonzero(bends))
        leeway = 4 * error + (leeway if is_kink else abs(bend))
        if abs(slope) <= error:
            leeway += self.residue * norm(direction)
        sides = (slope - bend, slope + bend) if is_kink else None
        return Probe(entries, direction, slope, error, leeway, sides, curve, (ahead - back) / 2)


def precision_of(*groups: Arrays) -> float:
    """Return the machine epsilon of the least precise float type among some arrays."""
    floats = (x for arrays in groups for x in arrays.values() if is_float(x))
    return max([DOUBLE, *(float(np.finfo(x.dtype).eps) for x in floats)])


def _finite(array: np.ndarray) -> np.ndarray:
    """Return the array with 0 in place of each NaN or infinity."""
    return np.where(np.isfinite(array), array, 0)


def _root_mean_square(array: np.ndarray) -> float:
    return math.sqrt(np.square(array, dtype=float).mean())
