"""Choosing random numbers for each variant of a problem.

Variants avoid zero gradients and awkward sizes wherever the formula allows.
"""

import itertools
import math
import random
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from microgrid.formula import FormulaError
from microgrid.lessons.writing import LONGEST_ROW
from microgrid.operation import DomainError
from microgrid.sheets.problems import Point, Problem
from microgrid.sheets.trial import Awkwardness, Flaw, Trial

Pools = list[Sequence[float]]  # what each entry of a point is drawn from

_IDEAL = Awkwardness(is_unwieldy=False, zeros=0)
_SURVEY = 200  # points from each set of pools, to learn how little awkwardness there can be
_COMMON = 1 / 32  # of those, for an awkwardness to be one that many variants can have
_PATIENCE = 500  # misses in a row, before the next set
_LAST_PATIENCE = 5_000
_MOST_LISTED = 20_000  # points; as few as this are all tried before giving up


def _up_to(most: int, parts: int = 1) -> list[float]:
    """List the multiples of 1/`parts` from −`most` to `most`, without 0."""
    return [n / parts for n in range(-most * parts, most * parts + 1) if n]


# The friendliest first. An array's entries are smaller, since their products add up.
_FOR_NUMBERS = (_up_to(4), _up_to(9), _up_to(9, parts=2), _up_to(20, parts=10))
_FOR_ARRAYS = (_up_to(2), _up_to(1, parts=2), _up_to(5, parts=2), _up_to(1, parts=10))


def draw_points(problem: Problem, count: int, seed: str) -> list[Point]:
    """Choose `count` different sets of numbers for a problem, all fit to be worked by hand.

    With the same seed, a larger count begins with the same sets. A problem whose numbers are all
    fixed gets them `count` times.
    """
    if problem.is_drawn:
        return _Search(problem, seed).find(count)
    point = tuple(entry for _, entry in problem.entries)
    if Trial(problem, point).has_op_at_kink():
        warnings.warn(
            f"{problem.reading} is at a kink, where the key follows a convention", stacklevel=6
        )
    return [point] * count


class _Search:
    """A random search for good numbers, which tries small whole numbers before other ones."""

    def __init__(self, problem: Problem, seed: str) -> None:
        self.problem, self.random = problem, random.Random(seed)
        tiers = (_pools(problem, tier) for tier in range(len(_FOR_NUMBERS)))
        self.tiers = [pools for pools, _ in itertools.groupby(tiers)]
        self.bar = self._least_awkwardness()

    def find(self, count: int) -> list[Point]:
        """Return `count` different choices of numbers fit for an exam, or raise ValueError."""
        flaws: dict[Point, Flaw | None] = {}
        found: list[Point] = []
        for pools in self.tiers:
            patience: float = _PATIENCE
            if pools is self.tiers[-1]:
                patience = _LAST_PATIENCE if _size(pools) > _MOST_LISTED else math.inf
            misses = 0
            for point in _points(pools, self.random):
                misses += 1
                if point not in flaws:
                    flaws[point] = self._flaw(point)
                    if flaws[point] is None:
                        found.append(point)
                        misses = 0
                if len(found) == count:
                    return found
                if misses > patience:
                    break
        reasons = Counter(filter(None, flaws.values())).most_common()
        outcomes = ", ".join([f"{len(found):,} are fit", *(f"{n:,} {x}" for x, n in reasons)])
        raise ValueError(
            f"the ranges of {self.problem.reading} cannot give {count:,} different variants. "
            f"Of {len(flaws):,} choices of numbers, {outcomes}. "
            "Change the ranges, or ask for fewer variants"
        )

    def _least_awkwardness(self) -> Awkwardness:
        """Return the best Awkwardness that about 1 in 32 sampled choices of numbers reaches.

        It becomes the limit on zero gradients and unwieldy sizes for every variant.
        """
        least = []
        for pools in self.tiers:
            trials = sorted(self._survey(pools), key=lambda trial: trial.awkwardness)
            fit = (trial.awkwardness for trial in trials if trial.flaw() is None)
            least += list(itertools.islice(fit, math.ceil(len(trials) * _COMMON)))[-1:]
            if _IDEAL in least:
                break
        return min(least, default=_IDEAL)

    def _survey(self, pools: Pools) -> list[Trial]:
        """Run the problem on up to 200 draws from `pools`, and return the trials in its domain."""
        trials, errors = [], []
        for point in itertools.islice(_points(pools, self.random), _SURVEY):
            try:
                trials.append(Trial(self.problem, point))
            except DomainError:
                pass
            except FormulaError as error:
                errors.append(error)
        if errors and not trials:  # such as shapes that do not fit
            raise errors[0]
        return trials

    def _flaw(self, point: Point) -> Flaw | None:
        """Return the reason to reject a choice of numbers, or None if it is fit for an exam."""
        try:
            trial = Trial(self.problem, point)
        except (DomainError, FormulaError):  # an index past the end is outside a domain too
            return Flaw.DOMAIN
        is_unwieldy, zeros = trial.awkwardness
        if is_unwieldy and not self.bar.is_unwieldy:
            return Flaw.SIZE
        return Flaw.ZERO if zeros > self.bar.zeros else trial.flaw()


def _pools(problem: Problem, tier: int) -> Pools:
    """List the numbers that each entry may take: its range, or its fixed number.

    For `...` they are indices for an index, and else small numbers, less friendly by `tier`.
    """
    pools: Pools = []
    for name, entry in problem.entries:
        if entry is not ...:
            pools.append(entry if isinstance(entry, range) else [entry])
        elif name in problem.indices:
            pools.append(range(LONGEST_ROW))
        else:
            pools.append((_FOR_ARRAYS if problem.inputs[name].shape else _FOR_NUMBERS)[tier])
    return pools


def _size(pools: Pools) -> int:
    """Count the different points that the pools can give."""
    return math.prod(map(len, pools))


def _points(pools: Pools, generator: random.Random) -> Iterator[Point]:
    """Yield random tuples with one number from each pool: each once if few, or else endlessly."""
    if _size(pools) <= _MOST_LISTED:
        points = list(itertools.product(*pools))
        generator.shuffle(points)
        yield from points
        return
    while True:
        yield tuple(map(generator.choice, pools))
