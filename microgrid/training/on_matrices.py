"""Computing a batch's loss and gradient with the matrix form of a network."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.compiler import Compiled
from microgrid.engine import Value
from microgrid.nn.activations import UserActivation
from microgrid.nn.data import indices_in
from microgrid.nn.matrix import MatrixForm
from microgrid.operation import DomainError
from microgrid.optim.parameters import read_data
from microgrid.training.datasets import Rows
from microgrid.training.on_engine import BatchResult
from microgrid.training.run import Run
from microgrid.training.targets import Targets
from microgrid.training.user_loss import UserLoss


def survey(
    form: MatrixForm, targets: Targets, volatile: Sequence[tuple[Any, str]] = ()
) -> tuple[list[Compiled], set[Value]]:
    """Compile the user's own activations and loss. Return them, and the outside Values they use."""
    functions, captured = [], set[Value]()
    for part in [*(layer.f for layer in form.layers), targets.loss]:
        if isinstance(part, UserActivation | UserLoss):
            functions.append(part.compiled)
            part.compiled.volatile = volatile
            captured |= part.compiled.survey(*part.trial)
    return functions, captured


def on_matrices(form: MatrixForm, data: Rows, run: Run) -> "OnMatrices | None":
    """Return the matrix back end, or None if it cannot follow the user's loss and activations.

    It cannot if they use Values from outside, or cannot be compiled. An outside Value that
    neither the optimizer nor the model holds is an error.
    """
    functions, captured = survey(form, data.targets, run.volatile)
    if captured and (untrained := captured.difference(run.optimizer.params, form.slots)):
        raise ValueError(
            f"the loss or an activation uses {min(untrained, key=lambda x: x.serial)!r} from "
            "outside, and fit cannot train it unless the optimizer has it too, as in "
            "optim.Adam([*model.parameters(), it]). If it is a constant, use a plain number"
        )
    if captured or any(function.obstacles for function in functions):
        return None
    return OnMatrices(form, functions, data, run.optimizer.params)


class OnMatrices:
    """The back end that computes a batch with a network's matrix form.

    `theta` holds the numbers of the optimizer's parameters, in the optimizer's order.
    """

    def __init__(
        self, form: MatrixForm, functions: Sequence[Compiled], data: Rows, params: Sequence[Value]
    ) -> None:
        self.form, self.theta, self._functions, self._data = form, form.theta, functions, data
        self.samples_at_a_time = form.rows_at_a_time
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
        return "engine" if any(function.obstacles for function in self._functions) else "numpy"

    def refresh(self) -> None:
        """Catch up with a callback's changes to the user's functions and to frozen weights."""
        for function in self._functions:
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
                return BatchResult(data.targets.loss(outputs, y)[0] / len(batch), 0.0, outputs)
            loss, gradient = form.backpropagate(rows, y, data.targets.loss), form.grad
        except DomainError as error:
            error.add_note(f"Rows here count within a batch, which is rows {batch} of X.")
            raise
        if theta is not form.theta:
            gradient = np.bincount(self._sources, gradient[self._trained]).astype(theta.dtype)
        return BatchResult(loss, gradient, form.layers[-1].a)
