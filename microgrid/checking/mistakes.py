"""Name the cause of a wrong gradient, where the evidence shows one.

Each cause comes with a test. Most tests correct the gradient in one way, and ask whether it then
agrees with every difference that was taken. The others run the backward pass again.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from microgrid.checking.differences import Status
from microgrid.checking.passes import LOSS_UPSTREAM, Arrays, is_float, name_of
from microgrid.checking.probes import Probe, Survey

ENTRIES_TAKEN_APART = 4
MOST_TERMS = 200  # of one such entry: each costs a backward pass
MOST_AXES = 5  # of an array whose axes are tried in every order
NEGLIGIBLE = 1e-6  # a gradient this many times the true one is rounding error, not a factor

# Whether a cause holds, its name for the table, and its explanation
Candidates = Iterator[tuple[object, str, str]]


class Diagnosis:
    """The search for why the gradient in `survey` is wrong.

    `surveys` has those of all the inputs.
    """

    def __init__(self, survey: Survey, surveys: Sequence[Survey]) -> None:
        self.survey, self.surveys, self.gradient = survey, surveys, survey.returned
        self.name, self.x, self.fits = survey.name, survey.x, survey.fits
        self.passes, self.upstream = survey.objective.passes, survey.objective.upstream
        self.point, self.wrong = survey.objective.point, survey.found[Status.WRONG]
        self.entries = survey.entries(Status.WRONG)
        self.claimed = survey.gradient.flat[self.entries]
        self.numeric = np.array([probe.slope for probe in self.wrong])
        # The least-squares ratio of claimed to true entries, or NaN if it is extreme
        ratio = self.claimed @ self.numeric / (self.numeric @ self.numeric)
        self.ratio = ratio if NEGLIGIBLE < abs(ratio) < 1 / NEGLIGIBLE else math.nan

    def cause(self) -> tuple[str, str]:
        """Return the short name and explanation of the first mistake that fits, or ("", "")."""
        candidates = itertools.chain(
            self._wrong_shape(),
            self._whole_gradient(),
            self._upstream_ignored(),
            self._rearranged(),
            self._factor(),
            self._missing_path(),
            self._missing_contributions(),
            self._repeated_index(),
            self._some_entries(),
        )
        return next(((cause, text) for holds, cause, text in candidates if holds), ("", ""))

    def _wrong_shape(self) -> Candidates:
        """Yield (holds, cause, explanation) for a missing reshape, transpose or sum over axes."""
        gradient = self.gradient
        if gradient.shape == self.x.shape:
            return
        yield not self.wrong, "shape", ""  # the true gradient is 0, which many sums would fit
        yield self._fits_reshaped(gradient), "shape", "Its numbers are right: reshape it."
        yield from self._rearranged()
        for count in range(gradient.ndim):
            for axes in itertools.combinations(range(gradient.ndim), count + 1):
                yield (
                    self._fits_reshaped(gradient.sum(axes)),
                    "broadcast",
                    f"If you sum its gradient over axis {axes if count else axes[0]}, it is right: "
                    "an input that is used many times, as by broadcasting, gets a sum.",
                )
        yield True, "shape", ""

    def _whole_gradient(self) -> Candidates:
        """Yield (holds, cause, explanation) for: not finite, all zeros, a kink, an unused input."""
        yield (
            not np.isfinite(self.gradient).all(),
            "not finite",
            "Look for 0 / 0, 0 × inf or an overflow in backward.",
        )
        yield (
            abs(self.gradient).max() <= NEGLIGIBLE * abs(self.numeric).max(),
            "all zeros",
            "It is 0 everywhere, or next to 0, but the output does change with the input.",
        )
        yield (
            all(probe.sides for probe in self.wrong),
            "",
            "The function has a kink there, and the gradient is not between its two slopes.",
        )
        yield (
            not any(probe.slope for probe in self.survey.trusted),
            "unused",
            f"The output does not change with {self.name} at all. fn is given a copy of each "
            "input, and must compute from that.",
        )

    def _upstream_ignored(self) -> Candidates:
        """Yield (holds, cause, explanation) for terms not multiplied by the upstream gradient."""
        constant = self._rerun(0 * self.upstream, {})
        rest = self.gradient - constant
        yield (
            not rest.any(),
            "upstream ignored",
            "It stays the same when the upstream gradient is 0. Multiply by the upstream "
            "gradient, even where the output is a loss.",
        )
        yield (
            self.upstream.size == 1 and self.fits(rest + LOSS_UPSTREAM * constant),
            "upstream ignored",
            "One of its terms is not multiplied by the upstream gradient.",
        )
        yield (
            self.fits(rest),
            "extra term",
            "It is right but for a term that is there even when the upstream gradient is 0, as in "
            "a sum that does not start from zeros.",
        )

    def _rearranged(self) -> Candidates:
        """Yield (holds, cause, explanation) for a gradient transposed, or swapped with another."""
        fits, gradient = self.fits, self.gradient
        for other in self.surveys:
            text = f"The right one is returned in {other.name}'s place."
            yield other.has_failed and fits(other.returned), "order", text
        orders = itertools.permutations(range(gradient.ndim)) if gradient.ndim <= MOST_AXES else ()
        for axes in orders:
            moved = gradient.transpose(axes)
            yield fits(moved), "transpose", f"With its axes in the order {axes} it is right."
            unmoved = np.transpose(gradient.reshape(moved.shape), np.argsort(axes))
            yield (
                self._fits_reshaped(moved) or fits(unmoved),
                "transpose",
                "Its numbers are right, but a reshape has put them in the wrong places.",
            )
        for path, x in self.point.items():
            if x.ndim == 2 and x.shape[0] == x.shape[1]:
                holds = fits(self._rerun(self.upstream, {path: x.T}))
                yield holds, "transpose", f"It is right if backward transposes {name_of(path)}."

    def _factor(self) -> Candidates:
        """Yield (holds, cause, explanation) for a wrong sign or factor, or a missing L2 penalty."""
        gradient, x, count, ratio = self.gradient, self.x, len(self.wrong), self.ratio
        yield self.fits(-gradient), "sign", "Its sign is flipped."
        # Any one number is some factor from any other, so only a usual factor counts there.
        is_evidence = count > 1 or round(max(ratio, 1 / ratio), 4) in self._usual_factors
        text = f"It is {self._describe_ratio(ratio)}"
        yield is_evidence and self.fits(gradient / ratio), "factor", text
        if count > 2 and self.upstream.size == 1:
            columns = np.c_[self.claimed, x.flat[self.entries]]
            share, rate = np.linalg.lstsq(columns, self.numeric)[0]
            yield (
                self.fits(gradient + rate * x),
                "penalty",
                f"It lacks {rate:.5g} × {self.name}, which is the form of an L2 penalty's "
                "gradient.",
            )
            yield (
                count > 3 and share > NEGLIGIBLE and self.fits(share * gradient + rate * x),
                "factor",
                f"Apart from a multiple of {self.name}, as from an L2 penalty, it is "
                + self._describe_ratio(1 / share),
            )

    def _missing_path(self) -> Candidates:
        """Yield (holds, cause, explanation) for a lost path: a skip, a gate or one output's."""
        advice = "was overwritten or left out. Add the paths up, with += and not =."
        gates = {f" × {name_of(path)}": x for path, x in self.passes.inputs.items()}
        for text, gate in ({"": np.ones_like(self.gradient)} | gates).items():
            if gate.shape == self.gradient.shape and gate.size == self.upstream.size > 1:
                holds = self.fits(self.gradient + gate * self.upstream.reshape(gate.shape))
                yield holds, "overwritten", f"A path that adds upstream{text} {advice}"
        terms = np.array([probe.terms for probe in self.wrong])
        for path, output in self.passes.outputs.items():
            through, terms = np.hsplit(terms, [output.size])
            holds = output.size < self.upstream.size and self._is_right(
                self.claimed + through.sum(1)
            )
            yield holds, "overwritten", f"The path through {name_of(path)} {advice}"

    def _missing_contributions(self) -> Candidates:
        """Yield (holds, cause, explanation) for an entry that gets only some outputs' gradients."""
        if self.upstream.size == self.gradient.size and len(self.wrong) > 1:
            off_diagonal = [probe.slope - probe.terms[probe.entry] for probe in self.wrong]
            yield (
                self.claimed.any() and self._is_right(self.claimed + off_diagonal),
                "diagonal",
                "Only the diagonal of the Jacobian was kept: each entry gets the gradient of the "
                "output at its own place, but other outputs depend on it too.",
            )
        probes = list(itertools.compress(self.wrong, self.claimed))[:ENTRIES_TAKEN_APART]
        found = list(map(self._contributions, probes))
        if not found or not all(kept for kept, _ in found):
            return
        kept, due = found[0]
        fact = (
            f"{len(due)} outputs depend on {self.name}{index_of(probes[0].entry, self.gradient)}, "
            f"and it gets the gradient of only {len(kept)}."
        )
        yield self._is_broadcast(), "broadcast", f"{fact} It was broadcast: sum over its copies."
        # An assignment keeps what was written last, whichever way the loop runs.
        yield (
            all(kept[-1] == due[-1] and 2 * len(kept) <= len(due) + 1 for kept, due in found)
            or all(kept == due[:1] for kept, due in found),
            "overwritten",
            f"{fact} The rest were overwritten or left out. Add them up, with += and not =, and "
            "with np.add.at where an index repeats.",
        )
        yield True, "missing terms", fact

    def _repeated_index(self) -> Candidates:
        """Yield (holds, cause, explanation) for errors only in rows that an index picks twice."""
        row_size = math.prod(self.x.shape[1:])
        wrong, right = (
            [probe.entry // row_size for probe in self.survey.found[status] if probe.slope]
            for status in (Status.WRONG, Status.OK)
        )
        for path, ids in self.passes.inputs.items():
            picks = ids.ravel().tolist().count
            if ids.dtype.kind in "iu" and wrong:
                yield (
                    min(map(picks, wrong)) > 1 and set(map(picks, right)) == {1},
                    "overwritten",
                    f"It is wrong only in rows that {name_of(path)} picks more than once. A "
                    "repeated index is overwritten, even by +=: use np.add.at.",
                )

    def _some_entries(self) -> Candidates:
        """Yield (holds, cause, explanation) for a mask, zeros, sign or factor at some entries."""
        if len(self.wrong) > 2:
            claimed, ratio = self.claimed, self.ratio
            yield not self.numeric.any(), "mask", "The output does not change with those entries."
            yield not claimed.any(), "dropped", "Those get 0, but the output changes with them."
            yield self._is_right(-claimed), "sign", "Its sign is flipped at those entries."
            text = f"Those entries are {self._describe_ratio(ratio)}"
            yield self._is_right(claimed / ratio), "factor", text

    # Evidence

    def _is_right(self, values: np.ndarray) -> bool:
        """Whether these numbers would be right for the entries that are wrong."""
        corrected = self.survey.gradient.copy()
        corrected.flat[self.entries] = values
        return all(self.survey.agrees(probe, corrected) for probe in self.wrong)

    def _fits_reshaped(self, gradient: np.ndarray) -> bool:
        """Whether a gradient is right once it is reshaped to the input's shape."""
        return gradient.size == self.x.size and self.fits(gradient.reshape(self.x.shape))

    def _describe_ratio(self, ratio: float) -> str:
        """Put a ratio in words, as in "too small by a factor of 4, the length of axis 1 of x"."""
        how, factor = ("large", ratio) if abs(ratio) > 1 else ("small", 1 / ratio)
        meaning = self._usual_factors.get(round(factor, 3), "")
        return f"too {how} by a factor of {factor:.6g}{meaning}."

    @functools.cached_property
    def _usual_factors(self) -> dict[float, str]:
        """The whole numbers that a gradient is often off by, with what each one counts."""
        meanings: dict[float, str] = {}
        for path, x in (self.passes.outputs | self.passes.inputs).items():
            name = name_of(path)
            for axis, length in enumerate(x.shape):
                meanings.setdefault(length, f", the length of axis {axis} of {name}")
            meanings.setdefault(x.size, f", the size of {name}")
            is_batch = path in self.passes.outputs and x.ndim > 1
            if is_batch or (x.ndim and not is_float(x)):  # the second is a list of labels
                meanings[len(x)] = f", the batch size (the length of {name})"
        return {2: ""} | meanings | {1: ""}

    def _contributions(self, probe: Probe) -> tuple[list[int], list[int]]:
        """Return the outputs whose gradient reaches an entry, and those whose gradient should.

        The first list is empty unless the entry's gradient is the sum over just those outputs.
        """
        due = np.flatnonzero(abs(probe.terms) > probe.leeway).tolist()
        kept = []
        for output in due if len(due) <= MOST_TERMS else ():
            alone = self._rerun(self.upstream * (np.arange(self.upstream.size) == output), {})
            if alone.item(probe.entry):
                if not self.survey.agrees(probe._replace(slope=probe.terms[output]), alone):
                    return [], due
                kept.append(output)
        partial = probe._replace(slope=probe.terms[kept].sum())
        return kept if kept != due and self.survey.agrees(partial, self.gradient) else [], due

    def _is_broadcast(self) -> bool:
        """Whether fn gives the same output when the input is repeated to the output's shape."""
        output, *_ = self.passes.outputs.values()
        try:
            copies = np.broadcast_to(self.x, output.shape)
        except ValueError:
            return False
        rises = self.survey.objective.rises({self.survey.path: copies})
        return copies.size > self.x.size and not rises.any()

    def _rerun(self, upstream: np.ndarray, moved: Arrays) -> np.ndarray:
        """Return this input's gradient from backward, run with `upstream` and any `moved` inputs.

        It is all NaN if the run raises.
        """
        try:
            return self.passes.gradients(upstream, self.point | moved)[self.survey.path]
        except Exception:
            return self.x * math.nan


def index_of(entry: int, array: np.ndarray) -> Any:
    """Convert a flat index to a list that prints as "[2, 0]", or to "" for a single number."""
    return list(map(int, np.unravel_index(entry, array.shape))) or ""
