"""Computing a batch's loss and gradient with the matrix form of a network."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn.matrix import MatrixForm
from microgrid.nn.structure import indices_in
from microgrid.operation import DomainError
from microgrid.optim.parameters import read_data
from microgrid.training.datasets import Rows
from microgrid.training.on_engine import BatchResult
from microgrid.training.targets import Task
from microgrid.training.user_loss import UserLoss


class UserFunctions:
    """The user's own activations and loss, compiled. `captured` holds outside Values they use."""

    def __init__(
        self, form: MatrixForm, task: Task, volatile: Sequence[tuple[Any, str]] = ()
    ) -> None:
        trials: dict[Any, Sequence[Any]] = dict.fromkeys(form.user_activations(), ([0.5],))
        if isinstance(task.loss, UserLoss):
            trials[task.loss.compiled] = task.loss.trial
        self.compiled, self.captured = list(trials), set[Value]()
        for function, arguments in trials.items():
            function.volatile = volatile
            self.captured |= function.survey(*arguments)

    @property
    def are_compiled(self) -> bool:
        return not any(function.obstacles for function in self.compiled)


class OnMatrices:
    """The back end that computes a batch with a network's matrix form.

    `theta` holds the numbers of the optimizer's parameters, in the optimizer's order.
    """

    def __init__(
        self, form: MatrixForm, functions: UserFunctions, data: Rows, params: Sequence[Value]
    ) -> None:
        self.form, self.theta, self._functions, self._data = form, form.theta, functions, data
        if not np.isfinite(form.theta).all():
            raise ValueError("the model has weights that are not finite: build or load it anew")
        # Without ties or frozen parameters, the optimizer's order is the form's.
        if len(params) != len(form.slots) or not all(map(operator.is_, params, form.slots)):
            sources = indices_in(form.slots, params)
            self._trained = np.flatnonzero(sources >= 0)
            self._sources = sources[self._trained]
            if len(np.unique(self._sources)) < len(params):
                raise ValueError(
                    "the optimizer holds Values that are not parameters of this model, and fit "
                    "cannot train those. Make it on model.parameters(), or on some of them"
                )
            self.theta = read_data(params).astype(form.theta.dtype)

    @property
    def backend(self) -> str:
        return "numpy" if self._functions.are_compiled else "engine"

    def refresh(self) -> None:
        """Catch up with a callback's changes to the user's functions and to frozen weights."""
        for function in self._functions.compiled:
            function.refresh()
        if self.theta is not self.form.theta:
            self.form.theta[:] = read_data(self.form.slots)

    def measure(self, batch: np.ndarray, theta: np.ndarray, training: bool) -> BatchResult:
        """Return a batch's mean loss, gradient (0 unless `training`) and outputs at `theta`."""
        form, data = self.form, self._data
        if theta is not form.theta:
            form.theta[self._trained] = theta[self._sources]
        rows = data.rows.take(batch, 0) if len(batch) < len(data.rows) else data.rows
        y = data.targets.columns(batch)
        try:
            if not training:
                outputs = form.forward(rows)
                return BatchResult(data.task.loss(outputs, y)[0] / len(batch), 0.0, outputs)
            loss, gradient = form.backpropagate(rows, y, data.task.loss), form.grad
        except DomainError as error:
            error.add_note(f"Rows here count within a batch, which is rows {batch} of X.")
            raise
        if theta is not form.theta:
            gradient = np.bincount(self._sources, gradient[self._trained]).astype(theta.dtype)
        return BatchResult(loss, gradient, form.layers[-1].a)
