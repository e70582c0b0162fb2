"""The matrix form of a network and its data, as the loop's `Objective`."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from microgrid.nn import shortcut
from microgrid.nn.loop import Loop
from microgrid.nn.matrix import NUMBERS_AT_A_TIME, MatrixForm
from microgrid.nn.network import MLP
from microgrid.nn.prediction import decide
from microgrid.nn.structure import indices_in
from microgrid.nn.taping import Tapes
from microgrid.nn.targets import Targets, Task
from microgrid.operation import DomainError
from microgrid.optim.parameters import read_data


class DataSet(NamedTuple):
    rows: np.ndarray
    targets: Targets
    places: np.ndarray | None = None  # where each row is in X, if this is only a part of X

    def subset(self, samples: np.ndarray) -> "DataSet":
        return DataSet(self.rows[samples], self.targets.subset(samples), samples)


class NetworkObjective:
    """A small network may also be given a tape, which then takes the ordinary steps."""

    def __init__(
        self,
        model: MLP,
        form: MatrixForm,
        task: Task,
        loop: Loop,
        training: DataSet,
        held_out: DataSet | None,
    ) -> None:
        self.form, self.task, self.training, self.held_out = form, task, training, held_out
        self.size, self.usual_loss = len(training.rows), training.targets.mean_square() / 2
        if not np.isfinite(form.theta).all():
            raise ValueError("the model has weights that are not finite: build or load it anew")
        # Without ties or frozen parameters, the optimizer's order is the form's.
        self.theta, params = form.theta, loop.optimizer.params
        if len(params) != len(form.slots) or not all(map(operator.is_, params, form.slots)):
            sources = indices_in(form.slots, params)
            self.trained = np.flatnonzero(sources >= 0)
            self.sources = sources[self.trained]
            if len(np.unique(self.sources)) < len(params):
                raise ValueError(
                    "the optimizer holds Values that are not parameters of this model, and fit "
                    "cannot train those. Make it on model.parameters(), or on some of them"
                )
            self.theta = read_data(params).astype(form.theta.dtype)
        # Small batches are marked many at a time, since marking each would slow its step.
        self.unmarked: list[tuple[np.ndarray, np.ndarray]] = []
        self.right = 0
        self.tapes: Tapes | None = None
        self._record: Callable[[], Tapes | None] | None = None  # waits for the first step
        if shortcut.wants_tape(loop, form, self.size):
            self._record = lambda: shortcut.record(model, form, task, *training[:2], loop)
        if loop.jit is None:
            loop.fuses = shortcut.fuses(loop, self.size)

    def leap(
        self, order: np.ndarray, batch_size: int, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        if self._record is not None:
            self.tapes, self._record = self._record(), None
        if self.tapes is None:
            return 0, 0.0
        count, total = self.tapes.leap(order, batch_size, self.theta, limit, accepted)
        if (truth := self.training.targets.truth) is not None:
            outputs = self.tapes.inputs.outputs
            if count < self.size:
                outputs, truth = outputs.take(order[:count], 0), truth.take(order[:count])
            self.right += self._count_right(outputs.T, truth)
        return count, total

    def loss_and_gradient(self, samples: np.ndarray) -> tuple[float, np.ndarray]:
        form, (rows, targets, places) = self._current_form(), self.training
        batch = rows.take(samples, 0) if len(samples) < self.size else rows
        try:
            loss = form.backpropagate(batch, targets.columns(samples), self.task.loss)
        except DomainError as error:
            in_x = samples if places is None else places[samples]
            error.add_note(f"Rows here count within a batch, which is rows {in_x} of X.")
            raise
        if targets.truth is not None:
            outputs = form.layers[-1].a
            self.unmarked.append((outputs, samples))
            if len(self.unmarked) * outputs.size > NUMBERS_AT_A_TIME:
                self._mark(targets.truth)
        if self.theta is form.theta:
            return loss, form.grad
        summed = np.bincount(self.sources, form.grad[self.trained])
        return loss, summed.astype(self.theta.dtype, copy=False)

    def take_accuracy(self) -> float | None:
        if self.training.targets.truth is None:
            return None
        self._mark(self.training.targets.truth)
        accuracy, self.right = self.right / self.size, 0
        return accuracy

    def validate(self) -> tuple[float, float | None] | None:
        if self.held_out is None:
            return None
        (rows, targets, _), total, right = self.held_out, 0.0, 0
        for part, outputs in self._current_form().outputs(rows):
            total += self.task.loss(outputs, targets.columns(part))[0]
            if targets.truth is not None:
                right += self._count_right(outputs, targets.truth[part])
        return total / len(rows), None if targets.truth is None else right / len(rows)

    @contextmanager
    def paused(self) -> Iterator[None]:
        if self._record is not None:  # before the model can change
            self.tapes, self._record = self._record(), None
        functions = self.form.user_functions(self.task.loss)
        yield
        for function in functions:
            if function.refresh():
                self.tapes = None
        if self.tapes is not None:
            self.tapes.refresh()
        if self.theta is not self.form.theta:  # frozen parameters may have changed too
            self.form.theta[:] = read_data(self.form.slots)

    def _current_form(self) -> MatrixForm:
        if self.theta is not self.form.theta:
            self.form.theta[self.trained] = self.theta[self.sources]
        return self.form

    def _mark(self, truth: np.ndarray) -> None:
        if self.unmarked:
            outputs, samples = zip(*self.unmarked)
            self.unmarked = []
            self.right += self._count_right(
                np.concatenate(outputs, 1), truth[np.concatenate(samples)]
            )

    def _count_right(self, outputs: np.ndarray, truth: np.ndarray) -> int:
        decided = decide(outputs, self.task.classes, self.task.threshold)[0]
        return int(np.count_nonzero(decided == truth))
