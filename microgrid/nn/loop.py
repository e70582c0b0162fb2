"""The training loop: epochs of mini-batches, on whatever can give a loss and its gradient."""

import importlib
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from microgrid.nn.data import count
from microgrid.nn.history import History, Progress
from microgrid.optim import DivergenceError, Optimizer
from microgrid.optim.parameters import read_data, write_data

BLOW_UP = 1e6  # training has diverged when the loss is this many times the first one
LONGEST_LEAP = 4096  # steps


class Objective(Protocol):
    """What is trained. The loop changes `theta` in place, and each method uses it as it then is."""

    theta: np.ndarray  # the numbers of the optimizer's parameters, in their order
    size: int  # how many samples there are to train on
    usual_loss: float  # so that a first batch that fits well does not make the next look wild

    def loss_and_gradient(self, samples: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean loss of the samples with these indices, and its gradient."""

    def leap(
        self, order: np.ndarray, batch_size: int, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        """Take the steps that a tape can in a moment. Return how many samples, and their loss.

        It stops before a batch whose loss is beyond `limit`. Before each step θ goes to `accepted`.
        """

    def take_accuracy(self) -> float | None:
        """The accuracy of those batches since the last call, if it has a meaning."""

    def validate(self) -> tuple[float, float | None] | None:
        """The loss and the accuracy of the validation set, if there is one."""

    def paused(self) -> AbstractContextManager[None]:
        """A block in which the user's code runs, and may change whatever the loss reads."""


@dataclass
class Loop:
    """One run. `nn.fit` describes the options."""

    optimizer: Optimizer
    draws: np.random.Generator
    epochs: int
    batch_size: int | None
    patience: int | None
    jit: bool | None
    progress: bool | None
    callback: Callable[[History], object] | None

    def __post_init__(self) -> None:
        self.epochs = count("epochs", self.epochs)
        if self.batch_size is not None:
            self.batch_size = count("batch_size", self.batch_size)
        if self.patience is not None:
            self.patience = count("patience", self.patience)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(
                f"callback must be a function of the history, not {self.callback!r:.60}"
            )
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError(
                "optimizer must be one made on the model's parameters, such as "
                f"optim.Adam(model.parameters(), lr=0.01), not {self.optimizer!r:.60}"
            )
        if type(self.optimizer).step is not Optimizer.step:
            raise TypeError(
                f"{type(self.optimizer).__name__} has a step() of its own, which training would "
                "not call. Give it a rule instead, or use it in a loop on Values"
            )
        if self.jit:
            importlib.import_module("microgrid.compiler.jit")  # fails now if numba is missing
        self.fuses = bool(self.jit)  # whether a step that is not on a tape compiles its update
        self.history = History()

    def run(self, objective: Objective) -> History:
        """Train. However it ends, the parameters are left with the last numbers seen to work."""
        history, self._objective = self.history, objective
        self._accepted, self._best = objective.theta.copy(), objective.theta.copy()
        self._unwritten = False  # whether the parameters may differ from `_accepted`
        self._limit: float | None = None
        bar = Progress(history, self.epochs, self.progress)
        try:
            with np.errstate(all="ignore"):
                while history.epochs < self.epochs and not self._out_of_patience():
                    self._epoch()
                    self._validate()
                    if self.callback is not None:
                        self._call_back(self.callback)
                    bar.update()
                self._check_last_step()
            if self.patience is not None and history.best_epoch is not None:
                self._accepted[:] = self._best
            history.stopped = "finished" if history.epochs == self.epochs else "early"
        except BaseException as error:
            history.stopped = "diverged" if isinstance(error, DivergenceError) else "interrupted"
            raise
        finally:
            self._write_back()
            bar.close()
        return history

    def batch_for(self, size: int) -> int:
        return min(self.batch_size or size, size)

    def _epoch(self) -> None:
        objective, history, total = self._objective, self.history, 0.0
        size = objective.size
        batch_size = self.batch_for(size)
        order = self.draws.permutation(size) if batch_size < size else np.arange(size)
        start = 0
        while start < size:
            done, loss = self._leap(order[start : start + LONGEST_LEAP * batch_size], batch_size)
            if not done:
                done, loss = self._step(order[start : start + batch_size])
            start, total = start + done, total + loss
        self._last_batch = order[(size - 1) // batch_size * batch_size :]
        history.loss.append(total / size)
        if (accuracy := objective.take_accuracy()) is not None:
            history.accuracy.append(accuracy)

    def _step(self, batch: np.ndarray) -> tuple[int, float]:
        loss, gradient = self._objective.loss_and_gradient(batch)
        self._accept(loss, self.history.steps + 1)
        self.optimizer.update(self._objective.theta, gradient, self.fuses)
        self.history.steps += 1
        return len(batch), loss * len(batch)

    def _leap(self, order: np.ndarray, batch_size: int) -> tuple[int, float]:
        if self._limit is None:  # the first step sets it
            return 0, 0.0
        before = self.optimizer.steps
        try:
            return self._objective.leap(order, batch_size, self._limit, self._accepted)
        finally:
            self.history.steps += self.optimizer.steps - before
            self._unwritten |= self.optimizer.steps > before

    def _validate(self) -> None:
        if (measured := self._objective.validate()) is None:
            return
        history, (loss, accuracy) = self.history, measured
        lowest = history.validation_loss[history.best_epoch - 1] if history.best_epoch else math.inf
        history.validation_loss.append(loss)
        if accuracy is not None:
            history.validation_accuracy.append(accuracy)
        if loss < lowest:
            history.best_epoch, self._best[:] = history.epochs, self._objective.theta

    def _out_of_patience(self) -> bool:
        waited = self.history.epochs - (self.history.best_epoch or 0)
        return self.patience is not None and waited >= self.patience

    def _call_back(self, callback: Callable[[History], object]) -> None:
        """Call the user with the numbers in the parameters, and take up any change to them."""
        self._check_last_step()
        self._write_back()
        with self._objective.paused():
            callback(self.history)
        self._objective.theta[:] = self._accepted[:] = read_data(self.optimizer.params)

    def _check_last_step(self) -> None:
        """No later batch will show whether it went wrong."""
        loss, _ = self._objective.loss_and_gradient(self._last_batch)
        self._objective.take_accuracy()  # that batch was no part of an epoch
        is_finite = np.isfinite(self._objective.theta).all()
        self._accept(loss if is_finite else math.nan, self.history.steps)

    def _accept(self, loss: float, step: int) -> None:
        if self._limit is None:
            self._limit = BLOW_UP * (max(abs(loss), self._objective.usual_loss) or 1)
        if not (math.isfinite(loss) and abs(loss) <= self._limit):
            raise self.optimizer.diverged(step, f"the loss reached {loss:.3g}")
        self._accepted[:] = self._objective.theta
        self._unwritten = True

    def _write_back(self) -> None:
        if self._unwritten and np.isfinite(self._accepted).all():
            write_data(self.optimizer.params, self._accepted)
        self._unwritten = False


def hold_out(share: object, size: int, draws: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the samples to train on, and of those to validate with."""
    if not (isinstance(share, float | np.floating) and 0 < share < 1):
        raise ValueError(
            f"validation must be held-out data or a share between 0 and 1, not {share!r:.60}"
        )
    held = max(1, round(float(share) * size))
    if held >= size:
        raise ValueError(f"holding out {held} of {size} sample(s) leaves none to train on")
    order = draws.permutation(size)
    return order[held:], order[:held]
