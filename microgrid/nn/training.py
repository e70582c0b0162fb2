"""`fit`: mini-batch training on the matrix form."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from microgrid.core.operation import DomainError
from microgrid.nn import shortcut
from microgrid.nn.data import Samples, Seed, Table, column_names, generator
from microgrid.nn.history import History
from microgrid.nn.loop import Loop, hold_out
from microgrid.nn.matrix import NUMBERS_AT_A_TIME, MatrixForm
from microgrid.nn.network import MLP
from microgrid.nn.prediction import decide
from microgrid.nn.structure import indices_in, require_mlp
from microgrid.nn.taping import Tapes
from microgrid.nn.targets import Loss, Targets, Task
from microgrid.optim import Adam, Optimizer, read_data, setting


def fit(
    model: MLP,
    X: Table,
    y: Table,
    *,
    loss: Loss = "cross_entropy",
    optimizer: Optimizer | None = None,
    epochs: int = 100,
    batch_size: int | None = 32,
    l2: float = 0.0,
    validation: tuple[Table, Table] | float | None = None,
    patience: int | None = None,
    seed: Seed = None,
    dtype: DTypeLike = "float64",
    jit: bool | None = None,
    progress: bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train `model` on the rows of X, and return the history. It is also kept as `model.history`.

    loss: a name, or a function of one sample's (scores, target) on Values.
    optimizer: one made on some or all of `model.parameters()`; Adam by default.
    batch_size: None takes the whole set in each step.
    l2: the λ of the penalty ½λ‖W‖². Biases and slopes are not penalised.
    validation: a pair (X, y), or the share of the samples to hold out.
    patience: stop after this many epochs with no lower validation loss, and restore the best.
    jit: whether to use numba. None does where it is installed and the run is long enough.
    callback: called with the history after each epoch, while the model holds the current weights.

    >>> model = MLP(1, [2], seed=0)
    >>> history = fit(model, [-20, -10, 10, 20], ["cold", "cold", "warm", "warm"], epochs=500)
    >>> model.classify([-15, 15]).tolist()
    ['cold', 'warm']
    """
    require_mlp(model)
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: pass validation=0.2, or (X, y)")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
    form = MatrixForm(model, dtype, setting("l2", l2))
    optimizer = Adam(form.slots) if optimizer is None else optimizer
    loop = Loop(optimizer, generator(seed), epochs, batch_size, patience, jit, progress, callback)

    samples = Samples(X, model.sizes[0], model.features, dtype)
    names = model.target_names or column_names(y)
    column = samples.column(y, names)
    task = Task(model, loss, column)
    training, held_out = DataSet(samples.rows, task.targets(column, dtype)), None
    if isinstance(validation, tuple | list) and len(validation) == 2:
        held = Samples(validation[0], model.sizes[0], samples.features, dtype, "the validation X")
        held_y = held.column(validation[1], names, "the validation y")
        held_out = DataSet(held.rows, task.targets(held_y, dtype, "the validation y"))
    elif validation is not None:
        training, held_out = map(training.subset, hold_out(validation, len(column), loop.draws))
    objective = NetworkObjective(form, task, optimizer, training, held_out)
    _require_trainable(model, form, task, optimizer)
    task.check_reach(training.targets)

    model.classes, model.threshold, model.history = task.classes, task.threshold, loop.history
    model.features, model.target_names = samples.features, names if column.ndim > 1 else None
    if jit is None:
        loop.fuses = shortcut.fuses(loop, objective.size)
    if shortcut.wants_tape(loop, form, objective.size):
        objective.record = lambda: shortcut.record(model, form, task, *training[:2], loop)
    return loop.run(objective)


class DataSet(NamedTuple):
    rows: np.ndarray
    targets: Targets
    places: np.ndarray | None = None  # where each row is in X, if this is only a part of X

    def subset(self, samples: np.ndarray) -> "DataSet":
        return DataSet(self.rows[samples], self.targets.subset(samples), samples)


class NetworkObjective:
    """The matrix form and its data, as the loop's `Objective`."""

    def __init__(
        self,
        form: MatrixForm,
        task: Task,
        optimizer: Optimizer,
        training: DataSet,
        held_out: DataSet | None,
    ) -> None:
        self.form, self.task, self.training, self.held_out = form, task, training, held_out
        self.size, self.usual_loss = len(training.rows), training.targets.mean_square() / 2
        if not np.isfinite(form.theta).all():
            raise ValueError("the model has weights that are not finite: build or load it anew")
        # Without ties or frozen parameters, the optimizer's order is the form's.
        self.theta, params = form.theta, optimizer.params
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
        self.record: Callable[[], Tapes | None] | None = None  # called after the first step
        self.tapes: Tapes | None = None

    def leap(
        self, order: np.ndarray, batch_size: int, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        if self.record is not None:
            self.tapes, self.record = self.record(), None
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
        if self.record is not None:  # before the model can change
            self.tapes, self.record = self.record(), None
        functions = self.form.user_functions(self.task.loss)
        yield
        for function in functions:
            if function.refresh():
                self.tapes = None
        if self.tapes is not None:
            self.tapes.read_frozen()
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


def _require_trainable(model: MLP, form: MatrixForm, task: Task, optimizer: Optimizer) -> None:
    signs = [number for number, layer in enumerate(model.layers, 1) if layer.activation == "sign"]
    if signs:
        above = {x for layer in model.layers[signs[-1] :] for x in layer.parameters()}
        if not above.issuperset(optimizer.params):
            raise ValueError(
                f"a sign unit passes no gradient, so fit could not train layer {signs[-1]} or any "
                "below it. Use nn.Perceptron and its learning rule, a smooth activation such as "
                "tanh, or an optimizer made on the layers above"
            )
    if captured := form.captured(task.loss):
        raise ValueError(
            f"the loss or an activation uses {min(captured, key=lambda x: x.serial)!r} from "
            "outside, and fit cannot train it there. If it is a constant, use a plain number. "
            'Otherwise use activation="prelu", l2=, or a loop on Values with optimizer.step()'
        )
