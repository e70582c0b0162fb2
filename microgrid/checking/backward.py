"""Check a backward pass that the user wrote: one row for each input, and why any is wrong."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from microgrid.checking import messages
from microgrid.checking.differences import WORST_FIRST, Status
from microgrid.checking.mistakes import Diagnosis, index_of
from microgrid.checking.passes import Arrays, Path, UserPasses, is_float, name_of
from microgrid.checking.probes import (
    DOUBLE,
    SINGLE,
    Survey,
    WeightedOutput,
    precision_of,
    signed_draws,
)
from microgrid.checking.report import IN_PLACE, Report, Row

MOST_ENTRIES_NAMED = 4
MOST_ENTRIES_COMPARED = 16
MOST_ENTRIES_MAPPED = 200
SINGLE_DRIFT = 0.01  # how far a float32 result may be from the float64 one, relatively


class BackwardCheck:
    """A check of a user's backward pass against their forward pass, for one upstream gradient."""

    def __init__(self, passes: UserPasses) -> None:
        self.passes = passes
        self.notes: list[str] = []
        draws = signed_draws(np.random.default_rng(0), passes.output.shape)
        self.upstream = draws if draws.size > 1 else np.ones(1)  # a loss shows its own gradient
        self.gradients = passes.gradients(self.upstream, {})
        self.settings = passes.settings(self.gradients)
        self.point = self._inputs_to_check()

    def report(self) -> Report:
        """Return a Report with a row for each input's gradient, and notes on what is wrong.

        An input changed in place fails. All fail if the output is not finite or a pass is random.
        """
        passes = self.passes
        if not np.isfinite(passes.output).all():
            return self._given_up("not finite", "The function's output is not finite.")
        if any((passes.forward({}) != passes.output).any() for _ in range(4)):
            return self._given_up("random", messages.NOT_REPEATABLE)
        self.gradients, again = (passes.gradients(self.upstream, self.point) for _ in range(2))
        if any(x.tobytes() != again[path].tobytes() for path, x in self.gradients.items()):
            return self._given_up("not repeatable", messages.BACKWARD_NOT_REPEATABLE, Status.WRONG)

        rows, changes = self._rows(), []
        for path, culprit in passes.changed.items():
            if path[0] not in self.settings:
                name = name_of(path)
                changes.append(f"{culprit} changes {name} in place")
                self.notes.insert(0, f"{changes[-1]}. Work on a copy of it.")
                row = rows.get(name, Row(name))
                rows[name] = replace(row, status=Status.WRONG, remark=IN_PLACE)
        if fixed := [name_of(path) for path in passes.inputs if path not in self.point]:
            self.notes.append(f"Held fixed, and not checked: {', '.join(fixed)}.")
        return Report(tuple(rows.values()), tuple(self.notes), changes=tuple(changes))

    def _rows(self) -> dict[str, Row]:
        """Measure each input's gradient, and return its row of the report, by name."""
        precision = precision_of(self.point, self.gradients, self.passes.outputs)
        objective = WeightedOutput(self.passes, self._in_float64(), self.upstream)
        surveys = [
            Survey(objective, path, self.gradients.get(path, 0 * x), precision)
            for path, x in self.point.items()
        ]
        failed = [survey for survey in surveys if survey.has_failed]
        return {survey.name: self._row(survey, failed) for survey in surveys}

    def _row(self, survey: Survey, failed: list[Survey]) -> Row:
        """Return an input's row, which shows its worst entry, and add a note if the input fails.

        `survey` has its measurements, and `failed` those of every input whose gradient is wrong.
        """
        rows = _entry_rows(survey)
        if (row := rows[0]).status is Status.OK and not survey.has_failed:
            return replace(row, entries=())
        entries = sorted(entry.entries[0] for entry in rows if entry.status is row.status)
        row, cause, explanation = replace(row, entries=tuple(entries)), "", messages.TOO_COARSE
        if survey.has_failed:
            cause, explanation = Diagnosis(survey, failed).cause()
            if survey.path not in self.gradients:
                cause, explanation = "missing", messages.MISSING
            if (shape := survey.returned.shape) != survey.x.shape:
                row = Row(row.name, status=Status.WRONG)
                explanation = f"It has shape {shape}, and the input {survey.x.shape}. {explanation}"
            if not cause and len(rows) > 1:
                comparison = sorted(rows[:MOST_ENTRIES_COMPARED], key=lambda entry: entry.entries)
                row = replace(row, comparison=tuple(comparison), pattern=_pattern(survey, row))
        elif row.status is Status.KINK:
            kinks = np.array([probe.entry for probe in survey.found[Status.KINK]])
            if survey.adds_up(kinks) is not False:
                return row
            row, cause, explanation = replace(row, status=Status.WRONG), "ties", messages.TIES
        where = _where(survey, row)
        self.notes.append(
            f"The gradient for {row.name} is {row.status}{where}. {explanation}".strip()
        )
        return replace(row, remark=cause)

    def _inputs_to_check(self) -> dict[Path, np.ndarray]:
        """Return the float inputs, and any integer inputs that backward gives a gradient for."""
        point = {}
        has_floats = any(map(is_float, self.passes.inputs.values()))
        for path, x in self.passes.inputs.items():
            gradient = self.gradients.get(path)
            if not x.size or (gradient is None and path[0] in self.settings):
                continue
            if not np.isfinite(x).all():
                raise ValueError(f"gradcheck needs finite inputs, and {name_of(path)} is not")
            if is_float(x):
                point[path] = x
            elif gradient is not None and (gradient.any() or not has_floats):
                with suppress(Exception):  # an index cannot be a float
                    self.passes.forward({path: x.astype(float)})
                    point[path] = x.astype(float)
        if not point:
            raise ValueError("gradcheck has nothing to check: no input holds floats")
        return point

    def _in_float64(self) -> Arrays:
        """Return the inputs in float64, for sharper differences, and redo `gradients` in float64.

        Return them unchanged if they are float64 already, or if fn's output would differ there.
        """
        point = {path: x.astype(float) for path, x in self.point.items()}
        output = self.passes.output
        if precision_of(self.point) == DOUBLE or not _is_near(
            self.passes.forward_or_nan(point), output, abs(output).max()
        ):
            return self.point
        with suppress(Exception):  # backward may insist on float32
            sharper = self.passes.gradients(self.upstream, point)
            size = max(abs(x).max(initial=0) for x in sharper.values())
            for path, gradient in sharper.items():
                if _is_near(gradient, self.gradients[path], size):
                    self.gradients[path] = gradient
        return point

    def _given_up(self, cause: str, reason: str, status: Status = Status.UNSURE) -> Report:
        """Return a report that gives every input the same status, since none could be checked."""
        rows = (Row(name_of(path), status=status, remark=cause) for path in self.point)
        return Report(tuple(rows), (reason,))


def _entry_rows(survey: Survey) -> list[Row]:
    """Return a row for each entry that was measured alone, with the worst or largest first."""
    rows = []
    for status in WORST_FIRST:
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
            for probe in survey.found[status]
        ]
        rows += sorted(found, key=lambda r: -abs(r.numeric - r.analytic * (r.status == "wrong")))
    return rows


def _pattern(survey: Survey, row: Row) -> str:
    """Draw the array with a # at each wrong entry. Return "" if that would not help or fit."""
    marks = np.full(survey.x.shape, ".")
    for index in row.entries:
        marks[index] = "#"
    is_useful = survey.is_complete and len(row.entries) < marks.size <= MOST_ENTRIES_MAPPED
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


def _is_near(a: np.ndarray, b: np.ndarray, size: float) -> bool:
    """Whether two arrays with entries of about `size` differ only by float32 rounding."""
    return bool((abs(a - b) <= SINGLE_DRIFT * size + 10 * SINGLE).all())
