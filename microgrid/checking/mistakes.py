"""Name the mistake in a gradient that is wrong.

Each guess here is put to the test. Most mend the gradient in one way, and stand only if the mended
one agrees with every difference that was taken. The others run the backward pass again.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from microgrid.checking.differences import Status
from microgrid.checking.passes import Arrays, arrays_in, is_float, name_of, plain
from microgrid.checking.probes import Probe, Survey

ENTRIES_TAKEN_APART = 4
MOST_TERMS = 200  # of one such entry: each costs a backward pass
FEWEST_FOR_A_PATTERN = 3  # entries


class Mistake(NamedTuple):
    cause: str = ""  # a word or two, for the table
    explanation: str = ""


def shape_mistake(survey: Survey, gradient: np.ndarray) -> Mistake:
    """`survey` has measured the input, and `gradient` is of another shape."""
    shape = survey.x.shape
    fact = f"It has shape {gradient.shape}, and the input {shape}."
    if gradient.size == survey.x.size and survey.fits(gradient.reshape(shape)):
        return Mistake("shape", f"{fact} Its numbers are right: reshape it.")
    if gradient.ndim <= 5:
        for axes in itertools.permutations(range(gradient.ndim)):
            if survey.fits(gradient.transpose(axes)):
                return Mistake("transpose", f"{fact} With its axes in order {axes} it is right.")
    for count in range(1, gradient.ndim + 1):
        for axes in itertools.combinations(range(gradient.ndim), count):
            total = np.asarray(gradient.sum(axes))
            if total.size == survey.x.size and survey.fits(total.reshape(shape)):
                return Mistake(
                    "broadcast",
                    f"{fact} The input was broadcast, so sum its gradient over axis "
                    f"{axes[0] if count == 1 else axes}: that sum is right.",
                )
    return Mistake("shape", fact)


class Diagnosis:
    """Of a gradient with the right shape. `gradients` are all that backward returned."""

    def __init__(self, survey: Survey, gradients: Arrays) -> None:
        self.survey, self.gradients, self.gradient = survey, gradients, survey.gradient
        self.objective, self.passes = survey.objective, survey.objective.passes
        self.name = name_of(survey.path)
        self.wrong = survey.entries[Status.WRONG]
        self.claimed = np.array([self.gradient.item(probe.entry) for probe in self.wrong])
        self.numeric = np.array([probe.estimate.slope for probe in self.wrong])
        self.outputs = arrays_in({"output": plain(self.passes.outputs)})

    def mistake(self) -> Mistake:
        guesses = itertools.chain(
            self._nothing_to_compare(),
            self._upstream_ignored(),
            self._only_at_kinks(),
            self._misplaced(),
            self._factor(),
            self._missing_term(),
            self._factor_beside_a_penalty(),
            self._missing_contributions(),
            self._repeated_index(),
            self._some_entries(),
        )
        return next(guesses, Mistake())

    def _nothing_to_compare(self) -> Iterator[Mistake]:
        if not np.isfinite(self.gradient).all():
            yield Mistake("not finite", "Look for 0 / 0, 0 × inf or an overflow in backward.")
        if not self.gradient.any():
            yield Mistake("all zeros", "It is all zeros, and the output does change with it.")
        if all(probe.estimate.slope == 0 and not probe.sides for probe in self.survey.measured):
            yield Mistake(
                "unused",
                f"The output does not change with {self.name} at all. fn is given a copy of each "
                "input, and must compute from that.",
            )

    def _upstream_ignored(self) -> Iterator[Mistake]:
        without = self._rerun(0 * self.objective.upstream)
        if np.array_equal(without, self.gradient):
            yield Mistake(
                "upstream ignored",
                "It is the same whatever the upstream gradient is. Multiply by that, even where "
                "the output is a loss.",
            )
        if not np.nan_to_num(without).any():
            return
        rest, upstream = self.gradient - without, self.objective.upstream
        if upstream.size == 1 and self.survey.fits(rest + upstream.item() * without):
            yield Mistake("upstream ignored", "One of its terms is not multiplied by upstream.")
        if self.survey.fits(rest):
            yield Mistake(
                "extra term",
                "It is right but for a term that is there even when the upstream gradient is 0, "
                "as in a sum that does not start from zeros.",
            )

    def _only_at_kinks(self) -> Iterator[Mistake]:
        if all(probe.sides for probe in self.wrong):
            yield Mistake("", "Those are at a kink, and it lies outside the slopes on both sides.")

    def _misplaced(self) -> Iterator[Mistake]:
        fits, gradient = self.survey.fits, self.gradient
        for path, other in self.gradients.items():
            if path != self.survey.path and fits(other):
                yield Mistake("order", f"The right one is returned in {name_of(path)}'s place.")
        for i, j in itertools.combinations(range(gradient.ndim), 2):
            if fits(gradient.swapaxes(i, j)):
                yield Mistake("transpose", f"With axes {i} and {j} swapped it is right.")
        for axes in itertools.permutations(range(gradient.ndim if gradient.ndim <= 5 else 0)):
            turned = gradient.transpose(axes) if axes else gradient
            unturned = (
                gradient.reshape(turned.shape).transpose(np.argsort(axes)) if axes else turned
            )
            if fits(turned.reshape(gradient.shape)) or fits(unturned):
                yield Mistake("transpose", "Its numbers are right, but a reshape mixed its axes.")
        for path, x in self.objective.point.items():
            is_square = x.ndim == 2 and x.shape[0] == x.shape[1]
            if is_square and fits(self._rerun(self.objective.upstream, {path: x.T})):
                yield Mistake("transpose", f"It is right if backward transposes {name_of(path)}.")

    def _factor(self) -> Iterator[Mistake]:
        ratio = self._ratio
        if not ratio:
            return
        if self.survey.fits(-self.gradient):
            yield Mistake("sign", "Its sign is flipped.")
        for count, meaning in self._counts().items():
            for factor, how in ((count, "large"), (1 / count, "small")):
                if self.survey.fits(self.gradient / factor):
                    yield Mistake("factor", f"It is too {how} by a factor of {count}{meaning}.")
        if len(self.wrong) > 1 and self.survey.fits(self.gradient / ratio):
            inverse = f", or 1/{1 / ratio:.5g}" if 0 < ratio < 1 else ""
            yield Mistake("factor", f"It is off by a factor of {ratio:.5g}{inverse}.")

    def _missing_term(self) -> Iterator[Mistake]:
        """Paths that are common enough to try: a skip connection, a gate and weight decay."""
        x, upstream = self.survey.x, self.objective.upstream
        overwritten = "was overwritten or left out. Add the paths up, with += and not =."
        if upstream.size == x.size:
            upstream = upstream.reshape(x.shape)
            terms = {"upstream": upstream} | {
                f"upstream × {name_of(path)}": upstream * other
                for path, other in self.passes.inputs.items()
                if other.shape == x.shape
            }
            for text, term in terms.items():
                if len(self.wrong) > 1 and self.survey.fits(self.gradient + term):
                    yield Mistake("overwritten", f"A path that adds {text} {overwritten}")
        if len(self.wrong) >= FEWEST_FOR_A_PATTERN and upstream.size == 1:
            at = np.array([x.item(probe.entry) for probe in self.wrong])
            rate = (self.numeric - self.claimed) @ at / (at @ at)
            if self.survey.fits(self.gradient + rate * x):
                yield Mistake(
                    "penalty",
                    f"It lacks {rate / upstream.item():.5g} × {self.name}, which is the form of "
                    "an L2 penalty's gradient.",
                )
        ends = np.cumsum([output.size for output in self.outputs.values()])
        for (path, output), end in zip(self.outputs.items(), ends) if len(ends) > 1 else ():
            through = [_terms(probe)[end - output.size : end].sum() for probe in self.wrong]
            if all(map(self.survey.agrees, self.wrong, self.claimed + through, self.numeric)):
                yield Mistake("overwritten", f"The path through {name_of(path)} {overwritten}")

    def _factor_beside_a_penalty(self) -> Iterator[Mistake]:
        """A loss whose data term was not averaged, though its L2 penalty may be right."""
        if len(self.wrong) <= FEWEST_FOR_A_PATTERN or self.objective.upstream.size > 1:
            return
        at = np.array([self.survey.x.item(probe.entry) for probe in self.wrong])
        inputs = np.column_stack([self.claimed, at])
        (share, rate), *_ = np.linalg.lstsq(inputs, self.numeric)
        if share > 0 and self.survey.fits(share * self.gradient + rate * self.survey.x):
            factor, how = (1 / share, "large") if share < 1 else (share, "small")
            meaning = self._counts().get(round(factor, 3), "")
            yield Mistake(
                "factor",
                f"Apart from a multiple of {self.name}, as from an L2 penalty, it is too {how} "
                f"by a factor of {factor:.5g}{meaning}.",
            )

    def _missing_contributions(self) -> Iterator[Mistake]:
        """An entry that feeds several outputs should get a contribution from each."""
        probes = list(itertools.compress(self.wrong, self.claimed))[:ENTRIES_TAKEN_APART]
        found = [self._contributions(probe) for probe in probes]
        if not found or not all(0 < len(kept) < len(due) for kept, due in found):
            return
        kept, due = found[0]
        count = (
            f"{self.name}{index_of(probes[0].entry, self.gradient.shape)} feeds {len(due)} "
            f"outputs, and gets the gradient of only {len(kept)}."
        )
        if all(self._is_broadcast(probe, due) for probe, (_, due) in zip(probes, found)):
            yield Mistake("broadcast", f"{count} It was broadcast: sum over all its copies.")
        # What an assignment leaves is the last to be written, whichever way the loop runs.
        is_last = all(kept[-1] == due[-1] for kept, due in found)
        is_first = all(kept == due[:1] for kept, due in found)
        if is_last or is_first:
            yield Mistake(
                "overwritten",
                f"{count} The rest were overwritten or left out. Add them up, with += and not =, "
                "and with np.add.at where an index repeats.",
            )
        yield Mistake("missing terms", count)

    def _repeated_index(self) -> Iterator[Mistake]:
        """Where a loss hides the contributions, the rows that are wrong can still tell."""
        shape = self.gradient.shape
        for path, ids in self.passes.inputs.items():
            if ids.dtype.kind not in "iu" or not shape:
                continue
            rows, counts = np.unique(ids, return_counts=True)
            wrong, right = (
                {
                    probe.entry // math.prod(shape[1:])
                    for probe in self.survey.entries[status]
                    if probe.estimate.slope
                }
                for status in (Status.WRONG, Status.OK)
            )
            repeated, single = set(rows[counts > 1].tolist()), set(rows[counts == 1].tolist())
            if wrong and right and wrong <= repeated and right <= single:
                yield Mistake(
                    "overwritten",
                    f"It is wrong only in rows that {name_of(path)} picks more than once. A "
                    "repeated index is overwritten, even by +=: use np.add.at.",
                )

    def _some_entries(self) -> Iterator[Mistake]:
        if len(self.wrong) < FEWEST_FOR_A_PATTERN or any(probe.sides for probe in self.wrong):
            return
        if not self.numeric.any():
            yield Mistake("mask", "The output does not change with those entries: mask them out.")
        if not self.claimed.any():
            yield Mistake("dropped", "Those entries get 0, and the output does change with them.")
        if all(map(self.survey.agrees, self.wrong, self.claimed, -self.numeric)):
            yield Mistake("sign", "Its sign is flipped at those entries.")
        if all(map(self.survey.agrees, self.wrong, self.claimed, self._ratio * self.numeric)):
            yield Mistake("factor", f"Those entries are off by a factor of {self._ratio:.5g}.")

    # Evidence

    @functools.cached_property
    def _ratio(self) -> float:
        """The factor from the true entries to the claimed ones that fits best."""
        return float(np.nan_to_num(self.claimed @ self.numeric / (self.numeric @ self.numeric)))

    def _counts(self) -> dict[int, str]:
        """The whole numbers that a gradient may be off by, with what each counts."""
        inputs = {path: x for path, x in self.passes.inputs.items() if x.ndim}
        outputs = {path: x for path, x in self.outputs.items() if x.ndim}
        labels = {path: x for path, x in inputs.items() if not is_float(x)}
        counts = {2: ""}
        for path, x in itertools.islice((labels or outputs or inputs).items(), 1):
            counts[len(x)] = f", the batch size (the length of {name_of(path)})"
        for path, x in (inputs | outputs).items():
            for axis, length in enumerate(x.shape):
                counts.setdefault(length, f", the length of axis {axis} of {name_of(path)}")
        for path, x in (inputs | outputs).items():
            counts.setdefault(x.size, f", the size of {name_of(path)}")
        return {count: meaning for count, meaning in counts.items() if count > 1}

    def _contributions(self, probe: Probe) -> tuple[list[int], list[int]]:
        """The outputs whose gradient reaches an entry, and those whose gradient should.

        Both are empty unless each contribution is either right or absent.
        """
        terms = _terms(probe)
        due = np.flatnonzero(abs(terms) > 4 * probe.estimate.error).tolist()
        if not 2 <= len(due) <= MOST_TERMS:
            return [], []
        kept = []
        for output in due:
            alone = np.zeros_like(terms)
            alone[output] = self.objective.upstream[output]
            if claimed := self._rerun(alone).item(probe.entry):
                if not self.survey.agrees(probe, claimed, terms[output]):
                    return [], []
                kept.append(output)
        is_whole = self.survey.agrees(probe, terms[kept].sum(), self.gradient.item(probe.entry))
        return (kept, due) if is_whole else ([], [])

    def _is_broadcast(self, probe: Probe, outputs: list[int]) -> bool:
        """Whether these are the outputs that broadcasting would put the entry in."""
        shape = next(iter(self.outputs.values())).shape
        try:
            copies = np.broadcast_to(
                np.arange(self.gradient.size).reshape(self.gradient.shape), shape
            )
        except ValueError:
            return False
        return set(outputs) <= set(np.flatnonzero(copies == probe.entry).tolist())

    def _rerun(self, upstream: np.ndarray, moved: Arrays | None = None) -> np.ndarray:
        """The gradient for other numbers. They are ours, so an error is no fault."""
        try:
            gradients = self.passes.gradients(upstream, {**self.objective.point, **(moved or {})})
            return gradients[self.survey.path].reshape(self.gradient.shape)
        except Exception:
            return np.full(self.gradient.shape, math.nan)


def index_of(entry: int, shape: tuple[int, ...]) -> str:
    return str(list(map(int, np.unravel_index(entry, shape)))) if shape else ""


def _terms(probe: Probe) -> np.ndarray:
    return np.zeros(0) if probe.terms is None else probe.terms
