"""One check of a backward pass that the user wrote: a row for each input, and its mistake."""

import math
from dataclasses import replace

import numpy as np

from microgrid.checking import report
from microgrid.checking.differences import Status
from microgrid.checking.mistakes import Diagnosis, Mistake, index_of, shape_mistake
from microgrid.checking.passes import Arrays, Path, UserPasses, arrays_in, is_float, name_of, plain
from microgrid.checking.probes import DOUBLE, SINGLE, Survey, WeightedOutput, signed_draws
from microgrid.checking.report import Report, Row

MOST_ENTRIES_NAMED = 4
SINGLE_DRIFT = 0.01  # how far a float32 gradient may be from the float64 one, relatively


class BackwardCheck:
    def __init__(self, passes: UserPasses) -> None:
        self.passes = passes
        self.notes: list[str] = []
        self.output = passes.forward({})
        self.upstream = signed_draws(np.random.default_rng(0), self.output.shape)
        if self.output.size == 1:
            self.upstream[0] = 1.37  # not 1, which would hide it, nor like a sign or a count
        self.gradients = passes.gradients(self.upstream, {})
        self.point = self._differentiated()
        if not all(is_float(passes.inputs[path]) for path in self.point):
            self.gradients = passes.gradients(self.upstream, self.point)

    def report(self) -> Report:
        if not np.isfinite(self.output).all():
            return self._given_up("not finite", "The function's output is not finite.")
        if not self._is_repeatable():
            return self._given_up("random", report.NOT_REPEATABLE)
        again = self.passes.gradients(self.upstream, self.point)
        if not all(_is_same(again.get(path), x) for path, x in self.gradients.items()):
            return self._given_up("not repeatable", report.BACKWARD_NOT_REPEATABLE, Status.WRONG)
        changed = dict(self.passes.changed)

        precision = _precision(self.point, self.gradients, self._outputs())
        objective = self._in_float64() or WeightedOutput(
            self.passes, self.point, self.upstream, self._forward_precision(self.point)
        )
        precision = max(precision, objective.precision)
        rows = {path: self._row(objective, path, precision) for path in self.point}
        if not self._is_repeatable():
            return self._given_up("random", report.NOT_REPEATABLE)
        for path, culprit in changed.items():
            if not self.passes.is_settings(path[0]):
                name = name_of(path)
                self.notes.insert(0, f"{culprit} changes {name} in place. Work on a copy of it.")
                row = rows.get(path, Row(name, math.nan, math.nan))
                rows[path] = replace(row, status=Status.WRONG, remark="in place")
        if fixed := [name_of(path) for path in self.passes.inputs if path not in self.point]:
            self.notes.append(f"Not differentiated: {', '.join(fixed)}.")
        return Report(tuple(rows.values()), tuple(self.notes))

    def _row(self, objective: WeightedOutput, path: Path, precision: float) -> Row:
        x, gradient = objective.point[path], self.gradients.get(path)
        if gradient is not None and gradient.shape == x.shape:
            survey = Survey(objective, path, gradient, precision)
        else:
            survey = Survey(objective, path, np.zeros(x.shape), precision)
        survey.search()
        if not any(survey.entries.values()):  # so that the row has an entry to show
            survey.examine(int(abs(survey.gradient).argmax()))
        row = _worst_entry(survey)

        if gradient is not None and gradient.shape != x.shape:
            mistake = shape_mistake(survey, gradient)
        elif row.status is Status.WRONG and gradient is None:
            mistake = Mistake(
                "missing",
                "backward returns none, and the output does change with it. If it is meant to "
                "stay fixed, leave it out of inputs.",
            )
        elif row.status is Status.WRONG:
            cause, explanation = Diagnosis(survey, self.gradients).mistake()
            self.notes.append(f"{_where(survey, Status.WRONG)} {explanation}".strip())
            return replace(row, remark=cause)
        elif row.status is Status.KINK and survey.overcounts_ties():
            mistake = Mistake(
                "ties",
                "Its entries at kinks, moved together, have one slope, and their gradients do not "
                "add up to it. Where entries tie for a maximum, pick one or share it out.",
            )
        else:
            if row.status is Status.UNSURE:
                self.notes.append(f"{_where(survey, Status.UNSURE)} {report.TOO_COARSE}")
            return row
        self.notes.append(f"The gradient for {row.name} is wrong. {mistake.explanation}")
        return Row(row.name, math.nan, math.nan, status=Status.WRONG, remark=mistake.cause)

    def _differentiated(self) -> dict[Path, np.ndarray]:
        """The floats, and any whole numbers that backward treats as floats, as in [2, 3]."""
        point = {}
        has_floats = any(map(is_float, self.passes.inputs.values()))
        for path, x in self.passes.inputs.items():
            gradient = self.gradients.get(path)
            if not x.size or (gradient is None and self.passes.is_settings(path[0])):
                continue
            is_claimed = gradient is not None and (gradient.any() or not has_floats)
            if is_float(x):
                point[path] = x
            elif is_claimed and self._output_at({path: x.astype(float)}) is not None:
                point[path] = x.astype(float)
        if not point:
            raise ValueError("gradcheck has nothing to check: no input holds floats")
        for path, x in point.items():
            if not np.isfinite(x).all():
                raise ValueError(f"gradcheck needs finite inputs, and {name_of(path)} is not")
        return point

    def _in_float64(self) -> WeightedOutput | None:
        """Differences are far sharper there, if the function takes float64 and stays the same."""
        if _precision(self.point) == DOUBLE:
            return None
        point = {path: x.astype(float) for path, x in self.point.items()}
        output = self._output_at(point)
        if output is None or not _is_near(self.output, output, abs(output).max()):
            return None
        try:
            sharper = self.passes.gradients(self.upstream, point)
        except Exception:
            sharper = {}
        size = max((abs(x).max(initial=0) for x in sharper.values()), default=0)
        for path, gradient in self.gradients.items():
            if path in sharper and _is_near(gradient, sharper[path], size):
                self.gradients[path] = sharper[path]
        return WeightedOutput(self.passes, point, self.upstream, self._forward_precision(point))

    def _forward_precision(self, point: Arrays) -> float:
        """A function may round to float32 whatever it is given, as JAX does."""
        output = self._output_at({path: x * (1 + 1e-4 / 3) for path, x in point.items()})
        is_single = (
            output is not None
            and not np.array_equal(output, self.passes.forward(point))
            and np.array_equal(output, output.astype(np.float32))
        )
        return max(_precision(point), SINGLE if is_single else DOUBLE)

    def _outputs(self) -> Arrays:
        return arrays_in(plain(self.passes.outputs))

    def _output_at(self, point: Arrays) -> np.ndarray | None:
        try:
            return self.passes.forward({path: np.asarray(x) for path, x in point.items()})
        except Exception:  # the numbers are ours, so it is no fault
            return None

    def _is_repeatable(self) -> bool:
        return all(np.array_equal(self.passes.forward({}), self.output) for _ in range(2))

    def _given_up(self, cause: str, reason: str, status: Status = Status.UNSURE) -> Report:
        rows = (
            Row(name_of(path), math.nan, math.nan, math.nan, status, cause) for path in self.point
        )
        return Report(tuple(rows), (reason,))


def _worst_entry(survey: Survey) -> Row:
    status = next(status for status in report.WORST_FIRST if survey.entries[status])
    probes, shape = survey.entries[status], survey.x.shape
    if status is Status.WRONG:
        probe = max(probes, key=lambda p: abs(survey.gradient.item(p.entry) - p.estimate.slope))
    else:
        probe = max(probes, key=lambda p: abs(p.estimate.slope))
    entries = [] if status is Status.OK else sorted(p.entry for p in probes)
    upstream = survey.objective.upstream
    unit = upstream.item() if upstream.size == 1 else 1.0  # a loss shows its own gradient
    return Row(
        name_of(survey.path),
        survey.x.item(probe.entry),
        survey.gradient.item(probe.entry) / unit,
        probe.estimate.slope / unit,
        status,
        sides=probe.sides and (probe.sides[0] / unit, probe.sides[1] / unit),
        index=index_of(probe.entry, shape),
        entries=tuple(tuple(map(int, np.unravel_index(entry, shape))) for entry in entries),
    )


def _where(survey: Survey, status: Status) -> str:
    entries, size = sorted(probe.entry for probe in survey.entries[status]), survey.x.size
    fact = f"The gradient for {name_of(survey.path)} is {status}"
    if size == 1:
        return f"{fact}."
    if len(entries) == size:
        return f"{fact} at all {size} entries."
    named = [index_of(entry, survey.x.shape) for entry in entries[:MOST_ENTRIES_NAMED]]
    if len(entries) > MOST_ENTRIES_NAMED:
        named.append("and others")
    count = len(entries) if survey.is_complete else f"{len(entries)} or more"
    return f"{fact} at {count} of {size:,} entries: {', '.join(named)}."


def _precision(*groups: Arrays) -> float:
    floats = (x for arrays in groups for x in arrays.values() if is_float(x))
    return max([DOUBLE, *(float(np.finfo(x.dtype).eps) for x in floats)])


def _is_same(a: np.ndarray | None, b: np.ndarray) -> bool:
    return a is not None and np.array_equal(a, b, equal_nan=True)


def _is_near(a: np.ndarray, b: np.ndarray, size: float) -> bool:
    return a.shape == b.shape and bool((abs(a - b) <= SINGLE_DRIFT * size + 10 * SINGLE).all())
