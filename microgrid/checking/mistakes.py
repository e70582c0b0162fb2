"""Name the cause of a wrong gradient, where the evidence shows one.

Each cause comes with a test. Most tests correct the gradient in one way, and ask whether it then
agrees with every difference that was taken. The others run the backward pass again.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from microgrid.checking.differences import Status
from microgrid.checking.passes import LOSS_UPSTREAM, UserPasses, is_float, name_of
from microgrid.checking.probes import Probe, Survey

ENTRIES_TAKEN_APART = 4
MOST_TERMS = 200  # of one such entry: each costs a backward pass
MOST_AXES = 5  # of an array whose axes are tried in every order
NEGLIGIBLE = 1e-6  # a gradient this many times the true one is rounding error, not a factor

# Whether a cause holds, its name for the table, and its explanation
Candidates = Iterator[tuple[object, str, str]]


def diagnose(survey: Survey, surveys: Sequence[Survey]) -> tuple[str, str]:
    """Return the short name and explanation of the first mistake that fits, or ("", "").

    `survey` has the measurements of the wrong gradient, and `surveys` those of every input.
    """
    rearranged = _rearranged(survey, surveys)
    if survey.returned.shape != survey.x.shape:
        candidates = _wrong_shape(survey, rearranged)
    else:
        candidates = itertools.chain(
            _whole_gradient(survey),
            _upstream_ignored(survey),
            rearranged,
            _factor(survey),
            _missing_path(survey),
            _missing_contributions(survey),
            _repeated_index(survey),
            _some_entries(survey),
        )
    return next(((cause, text) for holds, cause, text in candidates if holds), ("", ""))


def _wrong_shape(survey: Survey, rearranged: Candidates) -> Candidates:
    """Yield (holds, cause, explanation) for a missing reshape, transpose or sum over axes."""
    gradient = survey.returned
    yield not survey.wrong, "shape", ""  # the true gradient is 0, which many sums would fit
    yield _fits_reshaped(survey, gradient), "shape", "Its numbers are right: reshape it."
    yield from rearranged
    for count in range(gradient.ndim):
        for axes in itertools.combinations(range(gradient.ndim), count + 1):
            yield (
                _fits_reshaped(survey, gradient.sum(axes)),
                "broadcast",
                f"If you sum its gradient over axis {axes if count else axes[0]}, it is right: "
                "an input that is used many times, as by broadcasting, gets a sum.",
            )
    yield True, "shape", ""


def _whole_gradient(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for: not finite, all zeros, a kink, an unused input."""
    largest = abs(survey.gradient).max()
    yield (
        not largest < math.inf,
        "not finite",
        "Look for 0 / 0, 0 × inf or an overflow in backward.",
    )
    yield (
        largest <= NEGLIGIBLE * abs(survey.numeric).max(),
        "all zeros",
        "It is 0 everywhere, or next to 0, but the output does change with the input.",
    )
    yield (
        all(probe.sides for probe in survey.wrong),
        "",
        "The function has a kink there, and the gradient is not between its two slopes.",
    )
    yield (
        not any(probe.slope for probe in survey.trusted),
        "unused",
        f"The output does not change with {survey.name} at all. fn is given a copy of each "
        "input, and must compute from that.",
    )


def _upstream_ignored(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for terms not multiplied by the upstream gradient."""
    constant = survey.rerun({}, mask=0)
    rest = survey.gradient - constant
    yield (
        not rest.any(),
        "upstream ignored",
        "It stays the same when the upstream gradient is 0. Multiply by the upstream "
        "gradient, even where the output is a loss.",
    )
    yield (
        survey.passes.is_loss and survey.fits(rest + LOSS_UPSTREAM * constant),
        "upstream ignored",
        "One of its terms is not multiplied by the upstream gradient.",
    )
    yield (
        survey.fits(rest),
        "extra term",
        "It is right but for a term that is there even when the upstream gradient is 0, as in "
        "a sum that does not start from zeros.",
    )


def _rearranged(survey: Survey, surveys: Sequence[Survey]) -> Candidates:
    """Yield (holds, cause, explanation) for a gradient transposed, or swapped with another."""
    gradient = survey.returned
    for other in surveys:
        text = f"The right one is returned in {other.name}'s place."
        yield other.has_failed and survey.fits(other.returned), "order", text
    orders = itertools.permutations(range(gradient.ndim)) if gradient.ndim <= MOST_AXES else ()
    for axes in orders:
        moved = gradient.transpose(axes)
        yield survey.fits(moved), "transpose", f"With its axes in the order {axes} it is right."
        unmoved = gradient.reshape(moved.shape).transpose(np.argsort(axes))
        yield (
            _fits_reshaped(survey, moved) or survey.fits(unmoved),
            "transpose",
            "Its numbers are right, but a reshape has put them in the wrong places.",
        )
    for path, x in survey.objective.point.items():
        if x.ndim == 2 and x.shape == x.T.shape:
            holds = survey.fits(survey.rerun({path: x.T}))
            yield holds, "transpose", f"It is right if backward transposes {name_of(path)}."


def _factor(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for a wrong sign or factor, or a missing L2 penalty."""
    gradient, count, ratio = survey.gradient, len(survey.wrong), _ratio(survey)
    yield survey.fits(-gradient), "sign", "Its sign is flipped."
    # Any one number is some factor from any other, so only a usual factor counts there.
    is_evidence = count > 1 or round(max(ratio, 1 / ratio), 4) in _usual_factors(survey.passes)
    text = f"It is {_describe_ratio(survey, ratio)}"
    yield is_evidence and survey.fits(gradient / ratio), "factor", text
    if count > 2 and survey.passes.is_loss:
        columns = np.c_[survey.claimed, survey.x.take(survey.entries(Status.WRONG))]
        share, rate = np.linalg.lstsq(columns, survey.numeric)[0]
        penalty = rate * survey.x
        yield (
            survey.fits(gradient + penalty),
            "penalty",
            f"It lacks {rate:.5g} × {survey.name}, which is the form of an L2 penalty's gradient.",
        )
        yield (
            count > 3 and share > NEGLIGIBLE and survey.fits(share * gradient + penalty),
            "factor",
            f"Apart from a multiple of {survey.name}, as from an L2 penalty, it is "
            + _describe_ratio(survey, 1 / share),
        )


def _missing_path(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for a lost path: a skip, a gate or one output's."""
    passes, shape = survey.passes, survey.x.shape
    advice = "was overwritten or left out. Add the paths up, with += and not =."
    if survey.x.size == passes.output.size > 1:
        gates = {f" × {name_of(path)}": x for path, x in passes.inputs.items() if x.shape == shape}
        for text, gate in ({"": 1} | gates).items():
            holds = survey.fits(survey.gradient + gate * passes.upstream.reshape(shape))
            yield holds, "overwritten", f"A path that adds upstream{text} {advice}"
    terms = np.array([probe.terms for probe in survey.wrong])
    for path, output in passes.outputs.items():
        through, terms = np.hsplit(terms, [output.size])
        holds = len(passes.outputs) > 1 and _is_right(survey, survey.claimed + through.sum(1))
        yield holds, "overwritten", f"The path through {name_of(path)} {advice}"


def _missing_contributions(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for an entry that gets only some outputs' gradients."""
    wrong, claimed = survey.wrong, survey.claimed
    if survey.x.size == survey.passes.output.size and len(wrong) > 1:
        yield (
            claimed.any()
            and all(_has_only(survey, survey.gradient, probe, probe.entry) for probe in wrong),
            "diagonal",
            "Only the diagonal of the Jacobian was kept: each entry gets the gradient of the "
            "output at its own place, but other outputs depend on it too.",
        )
    probes = list(itertools.compress(wrong, claimed))[:ENTRIES_TAKEN_APART]
    found = [_contributions(survey, probe) for probe in probes]
    if not found or not all(kept for kept, _ in found):
        return
    kept, due = found[0]
    fact = (
        f"{len(due)} outputs depend on {survey.name}{index_of(probes[0].entry, survey.x)}, "
        f"and it gets the gradient of only {len(kept)}."
    )
    yield _is_broadcast(survey), "broadcast", f"{fact} It was broadcast: sum over its copies."
    # An assignment keeps what was written last, whichever way the loop runs.
    yield (
        all(kept[-1] == due[-1] and 2 * len(kept) <= len(due) + 1 for kept, due in found)
        or all(kept == due[:1] for kept, due in found),
        "overwritten",
        f"{fact} The rest were overwritten or left out. Add them up, with += and not =, and "
        "with np.add.at where an index repeats.",
    )
    yield True, "missing terms", fact


def _repeated_index(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for errors only in rows that an index picks twice."""
    row_size = math.prod(survey.x.shape[1:])
    wrong, right = (
        [probe.entry // row_size for probe in probes if probe.slope]
        for probes in (survey.wrong, survey.found[Status.OK])
    )
    for path, ids in survey.passes.inputs.items():
        picks = ids.ravel().tolist().count
        if ids.dtype.kind in "iu" and wrong:
            yield (
                min(map(picks, wrong)) > 1 and set(map(picks, right)) == {1},
                "overwritten",
                f"It is wrong only in rows that {name_of(path)} picks more than once. A "
                "repeated index is overwritten, even by +=: use np.add.at.",
            )


def _some_entries(survey: Survey) -> Candidates:
    """Yield (holds, cause, explanation) for a mask, zeros, sign or factor at some entries."""
    if len(survey.wrong) > 2:
        claimed, ratio = survey.claimed, _ratio(survey)
        yield not survey.numeric.any(), "mask", "The output does not change with those entries."
        yield not claimed.any(), "dropped", "Those get 0, but the output changes with them."
        yield _is_right(survey, -claimed), "sign", "Its sign is flipped at those entries."
        text = f"Those entries are {_describe_ratio(survey, ratio)}"
        yield _is_right(survey, claimed / ratio), "factor", text


# Evidence


def _is_right(survey: Survey, values: np.ndarray) -> bool:
    """Whether these numbers would be right for the entries that are wrong."""
    corrected = survey.gradient.copy()
    corrected.put(survey.entries(Status.WRONG), values)
    return all(survey.agrees(probe, corrected) for probe in survey.wrong)


def _fits_reshaped(survey: Survey, gradient: np.ndarray) -> bool:
    """Whether a gradient is right once it is reshaped to the input's shape."""
    return gradient.size == survey.x.size and survey.fits(gradient.reshape(survey.x.shape))


def _ratio(survey: Survey) -> Any:
    """Return the least-squares ratio of the wrong entries to the true, or NaN if it is extreme."""
    ratio = survey.claimed @ survey.numeric / (survey.numeric @ survey.numeric)
    return ratio if NEGLIGIBLE < abs(ratio) < 1 / NEGLIGIBLE else math.nan


def _describe_ratio(survey: Survey, ratio: float) -> str:
    """Put a ratio in words, as in "too small by a factor of 4, the length of axis 1 of x"."""
    how, factor = ("large", ratio) if abs(ratio) > 1 else ("small", 1 / ratio)
    meaning = _usual_factors(survey.passes).get(round(factor, 3), "")
    return f"too {how} by a factor of {factor:.6g}{meaning}."


def _usual_factors(passes: UserPasses) -> dict[float, str]:
    """Return the whole numbers that a gradient is often off by, with what each one counts."""
    meanings: dict[float, str] = {}
    for path, x in (passes.outputs | passes.inputs).items():
        name = name_of(path)
        for axis, length in enumerate(x.shape):
            meanings.setdefault(length, f", the length of axis {axis} of {name}")
        meanings.setdefault(x.size, f", the size of {name}")
        is_batch = path in passes.outputs and x.ndim > 1
        if is_batch or (x.ndim and not is_float(x)):  # the second is a list of labels
            meanings[len(x)] = f", the batch size (the length of {name})"
    return {2: ""} | meanings | {1: ""}


def _contributions(survey: Survey, probe: Probe) -> tuple[list[int], list[int]]:
    """Return the outputs whose gradient reaches an entry, and those whose gradient should.

    The first list is empty unless the entry's gradient is the sum over just those outputs.
    """
    due = np.flatnonzero(abs(probe.terms) > probe.leeway).tolist()
    kept = []
    for output in due if len(due) <= MOST_TERMS else ():
        alone = survey.rerun({}, mask=np.arange(probe.terms.size) == output)
        if alone.item(probe.entry):
            if not _has_only(survey, alone, probe, output):
                return [], due
            kept.append(output)
    return kept if kept != due and _has_only(survey, survey.gradient, probe, kept) else [], due


def _has_only(survey: Survey, gradient: np.ndarray, probe: Probe, outputs: Any) -> bool:
    """Whether the probe's entry of a gradient is the sum of just these outputs' contributions."""
    return survey.agrees(probe._replace(slope=probe.terms[outputs].sum()), gradient)


def _is_broadcast(survey: Survey) -> bool:
    """Whether fn gives the same output when the input is repeated to the output's shape."""
    output, *_ = survey.passes.outputs.values()
    try:
        copies = np.broadcast_to(survey.x, output.shape)
    except ValueError:
        return False
    return copies.size > survey.x.size and not survey.objective.rises({survey.path: copies}).any()


def index_of(entry: int, array: np.ndarray) -> Any:
    """Convert a flat index to a list that prints as "[2, 0]", or to "" for a single number."""
    return list(map(int, np.unravel_index(entry, array.shape))) or ""
