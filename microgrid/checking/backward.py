"""Check a backward pass that the user wrote: one row for each input, and why any is wrong."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid.checking import messages
from microgrid.checking.differences import FAILING, Status
from microgrid.checking.mistakes import diagnose, index_of
from microgrid.checking.passes import Arrays, UserPasses, is_float, name_of
from microgrid.checking.probes import (
    DOUBLE,
    SINGLE,
    Survey,
    WeightedOutput,
    precision_of,
)
from microgrid.checking.report import IN_PLACE, Report, Row

MOST_ENTRIES_NAMED = 4
MOST_ENTRIES_COMPARED = 16
MOST_ENTRIES_MAPPED = 200
REORDERING = 100  # how many roundings a sum may move by, if its terms come in another order
SINGLE_DRIFT = 0.01  # how far a float32 result may be from the float64 one, relatively


def check_backward(
    fn: Callable[..., Any], backward: Callable[..., Any], arguments: dict[str, Any]
) -> Report:
    """Return a Report with a row for each input's gradient, and notes on what is wrong.

    An input changed in place fails. All fail if the output is not finite or a pass is random.
    """
    passes = UserPasses(fn, backward, arguments)
    gradients = passes.gradients({})
    settings = passes.settings(gradients)
    point = _inputs_to_check(passes, gradients, settings)

    def given_up(cause: str, reason: str, status: Status = Status.UNSURE) -> Report:
        rows = (Row(name_of(path), status=status, remark=cause) for path in point)
        return Report(tuple(rows), (reason,))

    if not np.isfinite(passes.output).all():
        return given_up("not finite", "The function's output is not finite.")
    if not passes.is_repeatable():
        return given_up("random", messages.NOT_REPEATABLE)
    gradients, again = passes.gradients(point), passes.gradients(point)
    precision = precision_of(point, gradients, passes.outputs)
    if not _is_repeated(gradients, again, precision):
        return given_up("not repeatable", messages.BACKWARD_NOT_REPEATABLE, Status.WRONG)
    # Only those at the user's own numbers count, so they are listed before any others are tried.
    changes = {
        name_of(path): f"{culprit} changes {name_of(path)} in place"
        for path, culprit in passes.changed.items()
        if path[0] not in settings
    }

    objective = WeightedOutput(passes, _in_float64(passes, point, gradients))
    surveys = [Survey(objective, path, gradients.get(path), precision) for path in point]
    notes: list[str] = []
    rows = {survey.name: _row(survey, surveys, notes) for survey in surveys}
    if not passes.is_repeatable():
        return given_up("random", messages.NOT_REPEATABLE)
    for name, change in changes.items():
        notes.insert(0, f"{change}. Work on a copy of it.")
        rows[name] = replace(rows.get(name, Row(name)), status=Status.WRONG, remark=IN_PLACE)
    if fixed := [name_of(path) for path in passes.inputs if path not in point]:
        notes.append(f"Held fixed, and not checked: {', '.join(fixed)}.")
    return Report(tuple(rows.values()), tuple(notes), changes=tuple(changes.values()))


def _inputs_to_check(passes: UserPasses, gradients: Arrays, settings: set[str]) -> Arrays:
    """Return the float inputs, and any integer inputs that backward gives a gradient for."""
    point = {}
    has_floats = any(map(is_float, passes.inputs.values()))
    for path, x in passes.inputs.items():
        gradient = gradients.get(path)
        if not x.size or (gradient is None and path[0] in settings):
            continue
        if not np.isfinite(x).all():
            raise ValueError(f"gradcheck needs finite inputs, and {name_of(path)} is not")
        if is_float(x):
            point[path] = x
        elif gradient is not None and (gradient.any() or not has_floats):
            with suppress(Exception):  # an index cannot be a float
                passes.forward(as_float := {path: x.astype(float)})
                point |= as_float
    if not point:
        raise ValueError("gradcheck has nothing to check: no input holds floats")
    return point


def _in_float64(passes: UserPasses, point: Arrays, gradients: Arrays) -> Arrays:
    """Return the inputs in float64, for sharper differences, and redo `gradients` in float64.

    Return them unchanged if they are float64 already, or if fn's output would differ there.
    """
    precise = {path: x.astype(float) for path, x in point.items()}
    if precision_of(point) == DOUBLE or not _is_near(
        passes.forward_or_nan(precise), passes.output, abs(passes.output).max()
    ):
        return point
    with suppress(Exception):  # backward may insist on float32
        sharper = passes.gradients(precise)
        size = max(abs(x).max(initial=0) for x in sharper.values())
        gradients |= {p: x for p, x in sharper.items() if _is_near(x, gradients[p], size)}
    return precise


def _row(survey: Survey, surveys: list[Survey], notes: list[str]) -> Row:
    """Return an input's row, which shows its worst entry, and add to `notes` if the input fails.

    `survey` has its measurements, and `surveys` those of every input.
    """
    rows = _entry_rows(survey)
    row = rows[0]
    entries = sorted(
        r.entries[0] for r in rows if r.status is row.status and r.status is not Status.OK
    )
    row, cause, explanation = replace(row, entries=tuple(entries)), "", messages.TOO_COARSE
    blank = Row(row.name, status=Status.WRONG)  # for a fault that no one entry shows
    if not survey.has_failed:
        if row.status is Status.KINK and survey.adds_up(survey.entries(Status.KINK)) is False:
            row, cause, explanation = blank, "ties", messages.TIES
    elif survey.is_missing:
        row, cause, explanation = blank, "missing", messages.MISSING
    else:
        cause, explanation = diagnose(survey, surveys)
        if (shape := survey.returned.shape) != survey.x.shape:
            row = blank
            explanation = f"It has shape {shape}, and the input {survey.x.shape}. {explanation}"
        elif not cause and len(rows) > 1:
            comparison = sorted(rows[:MOST_ENTRIES_COMPARED], key=lambda r: r.entries)
            row = replace(row, comparison=tuple(comparison), pattern=_pattern(survey))
    if row.status in FAILING:
        where = _where(survey, row)
        notes.append(f"The gradient for {row.name} is {row.status}{where}. {explanation}".strip())
    return replace(row, remark=cause)


def _entry_rows(survey: Survey) -> list[Row]:
    """Return a row for each entry that was measured alone, with the worst or largest first."""
    rows = []
    for status, probes in survey.found.items():
        found = [
            Row(
                survey.name,
                survey.x.item(probe.entry),
                survey.gradient.item(probe.entry),
                0.0 if abs(probe.slope) < probe.error else probe.slope,
                status,
                sides=probe.sides,
                index=str(index := index_of(probe.entry, survey.x)),
                entries=(tuple(index),),
            )
            for probe in probes
        ]
        rows += sorted(found, key=lambda r: -abs(r.numeric - r.analytic * (r.status == "wrong")))
    return rows


def _pattern(survey: Survey) -> str:
    """Draw the array with a # at each wrong entry. Return "" if that would not help or fit."""
    marks = np.full(survey.x.shape, ".")
    marks.put(survey.entries(Status.WRONG), "#")
    is_useful = survey.is_complete and len(survey.wrong) < marks.size <= MOST_ENTRIES_MAPPED
    return str(marks).replace("'", "") if is_useful else ""


def _where(survey: Survey, row: Row) -> str:
    """Return a phrase that says which entries have the row's status, or "" if none need saying."""
    count, size = len(row.entries), survey.x.size
    if count in (0, size):
        return f" at all {size} entries" if count > 1 else ""
    named = ", ".join(str(list(index)) for index in row.entries[:MOST_ENTRIES_NAMED])
    others = ", and others" if count > MOST_ENTRIES_NAMED else ""
    more = "" if survey.is_complete else " or more"
    return f" at {count}{more} of {size:,} entries: {named}{others}"


def _is_repeated(first: Arrays, second: Arrays, precision: float) -> bool:
    """Whether two backward passes gave the same gradients, but for the order of their sums."""
    size = max((np.max(abs(x), initial=0, where=np.isfinite(x)) for x in first.values()), default=0)
    tolerance = REORDERING * precision * size
    return all(
        x.shape == second[path].shape and np.allclose(x, second[path], 0, tolerance, equal_nan=True)
        for path, x in first.items()
    )


def _is_near(a: np.ndarray, b: np.ndarray, size: float) -> bool:
    """Whether two arrays with entries of about `size` differ only by float32 rounding."""
    return bool((abs(a - b) <= SINGLE_DRIFT * size + 10 * SINGLE).all())
