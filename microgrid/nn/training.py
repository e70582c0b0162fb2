"""`fit`: mini-batch training on the matrix form."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from microgrid.core.operation import DomainError
from microgrid.nn.activations import is_random
from microgrid.nn.data import Name, Samples, Seed, column_names, count, generator
from microgrid.nn.history import History, Progress
from microgrid.nn.matrix import NUMBERS_AT_A_TIME, MatrixForm, positions, require_mlp
from microgrid.nn.network import MLP
from microgrid.nn.prediction import decide
from microgrid.nn.targets import Loss, Targets, Task
from microgrid.optim import (
    Adam,
    DivergenceError,
    Optimizer,
    jitted,
    read_data,
    setting,
    write_data,
)

BLOW_UP = 1e6  # training has diverged when the loss is this many times the first one

DataSet = tuple[np.ndarray, Targets, np.ndarray]  # and where each sample is in X


def fit(
    model: MLP,
    X: Any,
    y: Any,
    *,
    loss: Loss = "cross_entropy",
    optimizer: Optimizer | None = None,
    epochs: int = 100,
    batch_size: int | None = 32,
    l2: float = 0.0,
    validation: tuple[Any, Any] | float | None = None,
    patience: int | None = None,
    seed: Seed = None,
    dtype: DTypeLike = "float64",
    jit: bool = False,
    progress: bool | None = None,
    callback: Callable[[History], Any] | None = None,
) -> History:
    """Train `model` on the rows of X, and return the history. It is also kept as `model.history`.

    loss: a name, or a function of one sample's (scores, target) on Values.
    optimizer: one made on some or all of `model.parameters()`; Adam by default.
    batch_size: None takes the whole set in each step.
    l2: the λ of the penalty ½λ‖W‖². Biases and slopes are not penalised.
    validation: a pair (X, y), or the share of the samples to hold out.
    patience: stop after this many epochs with no lower validation loss, and restore the best.
    jit: compile the optimizer's rule with numba. It pays on long runs of large networks.
    callback: called with the history after each epoch, while the model holds the current weights.

    >>> model = MLP(1, [2], seed=0)
    >>> history = fit(model, [-20, -10, 10, 20], ["cold", "cold", "warm", "warm"], epochs=500)
    >>> model.classify([-15, 15]).tolist()
    ['cold', 'warm']
    """
    require_mlp(model)
    epochs, draws = count("epochs", epochs), generator(seed)
    patience = None if patience is None else count("patience", patience)
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: pass validation=0.2, or (X, y)")
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}')
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of the history, not {callback!r:.60}")
    samples = Samples(X, model.sizes[0], model.features, dtype)
    names = model.target_names or column_names(y)
    y = samples.column(y, names)
    names = names if y.ndim > 1 else None
    task = Task(model, loss, y)
    training, held_out = _split(samples, task.targets(y, dtype), task, validation, names, draws)
    batch_size = len(training[0]) if batch_size is None else count("batch_size", batch_size)
    form = MatrixForm(model, dtype, setting("l2", l2))
    run = Run(form, task, Adam(form.slots) if optimizer is None else optimizer, jit)
    _require_trainable(model, form, task, run.optimizer)
    task.check_reach(training[1])

    model.target_names = names
    model.classes, model.threshold, model.features = task.classes, task.threshold, samples.features
    history = model.history = run.history
    bar = Progress(history, epochs, progress)
    try:
        with np.errstate(all="ignore"):
            for _ in range(epochs):
                run.epoch(*training, batch_size, draws)
                if held_out is not None:
                    run.validate(*held_out[:2])
                if callback is not None:
                    run.pause_for(callback)
                bar.update()
                if patience is not None and history.epochs - (history.best_epoch or 0) >= patience:
                    break
            run.finish(restore_best=patience is not None)
        history.stopped = "finished" if history.epochs == epochs else "early"
    except BaseException as error:
        history.stopped = "diverged" if isinstance(error, DivergenceError) else "interrupted"
        raise
    finally:
        run.write_back()
        bar.close()
    return history


class Run:
    """The state of one call of `fit`."""

    def __init__(self, form: MatrixForm, task: Task, optimizer: Optimizer, jit: bool) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "optimizer must be one made on the model's parameters, such as "
                f"optim.Adam(model.parameters(), lr=0.01), not {optimizer!r:.60}"
            )
        if type(optimizer).step is not Optimizer.step:
            raise TypeError(
                f"{type(optimizer).__name__} has a step() of its own, which fit would not call. "
                "Use it in a loop on Values"
            )
        if jit:
            jitted(optimizer.rule, optimizer.memory)  # fails now if numba is missing
        self.form, self.task, self.optimizer, self.jit = form, task, optimizer, jit
        self.history = History()
        self.limit: float | None = None
        # `theta` is in the optimizer's order. Without ties or frozen parameters that is the form's.
        self.theta = form.theta
        if optimizer.params != form.slots:
            sources = positions(form.slots, optimizer.params)
            self.trained = np.flatnonzero(sources >= 0)
            self.sources = sources[self.trained]
            if len(np.unique(self.sources)) < len(optimizer.params):
                raise ValueError(
                    "the optimizer holds Values that are not parameters of this model, and fit "
                    "cannot train those. Make it on model.parameters(), or on some of them"
                )
            self.theta = read_data(optimizer.params).astype(form.theta.dtype)
        if not np.isfinite(form.theta).all():
            raise ValueError("the model has weights that are not finite: build or load it anew")
        self.sound = self.theta.copy()  # the latest weights whose loss was seen to be sound
        self.best = self.theta.copy()
        self.unwritten = False  # whether the model's Values lag behind `sound`

    def epoch(
        self,
        rows: np.ndarray,
        targets: Targets,
        places: np.ndarray,
        size: int,
        draws: np.random.Generator,
    ) -> None:
        order = draws.permutation(len(rows)) if size < len(rows) else np.arange(len(rows))
        form, total, right, outputs, counted = self.form, 0.0, 0, [], 0
        for start in range(0, len(rows), size):
            chosen = order[start : start + size]
            batch = rows.take(chosen, 0) if size < len(rows) else rows
            self.batch = batch, targets.columns(chosen)
            try:
                loss = form.backpropagate(*self.batch, self.task.loss)
            except DomainError as error:
                error.add_note(
                    f"Rows here count within the batch of step {self.history.steps + 1}, which is "
                    f"rows {places[chosen]} of X."
                )
                raise
            if self.limit is None:
                # A first batch that happens to fit well must not make every later one look wild.
                guessing_zero = targets.mean_square() / 2
                self.limit = BLOW_UP * (max(abs(loss), guessing_zero) or 1)
            self._accept(loss, self.history.steps + 1)
            self._update()
            total += loss * len(batch)
            if targets.truth is not None:
                outputs.append(form.layers[-1].a)
                end = start + len(batch)
                if end == len(rows) or (end - counted) * self.task.outputs > NUMBERS_AT_A_TIME:
                    right += self._right(np.hstack(outputs), targets.truth[order[counted:end]])
                    outputs, counted = [], end
        self.history.loss.append(total / len(rows))
        if targets.truth is not None:
            self.history.accuracy.append(right / len(rows))

    def validate(self, rows: np.ndarray, targets: Targets) -> None:
        history, loss, right = self.history, 0.0, 0
        for part, outputs in self.form.outputs(rows):
            loss += self.task.loss(outputs, targets.columns(part))[0] / len(rows)
            if targets.truth is not None:
                right += self._right(outputs, targets.truth[part])
        lowest = history.validation_loss[history.best_epoch - 1] if history.best_epoch else math.inf
        history.validation_loss.append(loss)
        if history.accuracy and targets.truth is not None:
            history.validation_accuracy.append(right / len(rows))
        if loss < lowest:
            history.best_epoch, self.best[:] = history.epochs, self.theta

    def pause_for(self, callback: Callable[[History], Any]) -> None:
        """Call the user with the weights in the model, and take up any change to them."""
        self.finish(restore_best=False)
        self.write_back()
        with ExitStack() as stack:
            for own in self.form.own_functions(self.task.loss):
                stack.enter_context(own.watching())
            callback(self.history)
        self.form.theta[:] = read_data(self.form.slots)
        if self.theta is not self.form.theta:
            self.theta[:] = read_data(self.optimizer.params)

    def finish(self, restore_best: bool) -> None:
        """Check the last update, which no later batch will."""
        loss = self.form.backpropagate(*self.batch, self.task.loss)
        self._accept(loss if np.isfinite(self.theta).all() else math.nan, self.history.steps)
        if restore_best and self.history.best_epoch is not None:
            self.sound[:] = self.best

    def write_back(self) -> None:
        if self.unwritten and np.isfinite(self.sound).all():
            write_data(self.optimizer.params, self.sound)
        self.unwritten = False

    def _accept(self, loss: float, step: int) -> None:
        if not (math.isfinite(loss) and abs(loss) <= (self.limit or 0)):
            raise self.optimizer.diverged(step, f"the loss reached {loss:.3g}")
        self.sound[:] = self.theta
        self.unwritten = True

    def _update(self) -> None:
        form = self.form
        if self.theta is form.theta:
            self.optimizer.update(self.theta, form.grad, self.jit)
        else:
            summed = np.bincount(self.sources, form.grad[self.trained])
            self.optimizer.update(self.theta, summed.astype(self.theta.dtype, copy=False), self.jit)
            form.theta[self.trained] = self.theta[self.sources]
        self.history.steps += 1

    def _right(self, outputs: np.ndarray, truth: np.ndarray) -> int:
        decided = decide(outputs, self.task.classes, self.task.threshold)[0]
        return int(np.count_nonzero(decided == truth))


def _split(
    samples: Samples,
    targets: Targets,
    task: Task,
    validation: Any,
    names: Sequence[Name] | None,
    draws: np.random.Generator,
) -> tuple[DataSet, DataSet | None]:
    """The training set and the validation set."""
    rows = samples.rows
    if validation is None:
        return (rows, targets, np.arange(len(rows))), None
    if isinstance(validation, tuple | list) and len(validation) == 2:
        nin, name = rows.shape[1] - 1, "the validation y"
        held = Samples(validation[0], nin, samples.features, rows.dtype, "the validation X")
        held_targets = task.targets(held.column(validation[1], names, name), rows.dtype, name)
        return (rows, targets, np.arange(len(rows))), (
            held.rows,
            held_targets,
            np.arange(len(held.rows)),
        )
    if not (isinstance(validation, float | np.floating) and 0 < validation < 1):
        raise ValueError(
            f"validation must be a pair (X, y) or a share between 0 and 1, not {validation!r:.60}"
        )
    size = max(1, round(float(validation) * len(rows)))
    if size >= len(rows):
        raise ValueError(f"holding out {size} of {len(rows)} sample(s) leaves none to train on")
    out, kept = np.split(draws.permutation(len(rows)), [size])
    return (rows[kept], targets.subset(kept), kept), (rows[out], targets.subset(out), out)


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
    if any(is_random(layer.activation) for layer in model.layers):
        raise ValueError(
            "an activation draws random numbers, and fit would use one draw for the whole run. "
            "Train such a network in a loop on Values, with optimizer.step()"
        )
    if captured := form.captured(task.loss):
        raise ValueError(
            f"the loss or an activation uses {min(captured, key=lambda x: x.serial)!r} from "
            "outside, and fit cannot train it there. If it is a constant, use a plain number. "
            'Otherwise use activation="prelu", l2=, or a loop on Values with optimizer.step()'
        )
