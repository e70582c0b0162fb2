"""The training loop: epochs of mini-batches, validation, callbacks, and ending safely."""

import math
from collections.abc import Callable

import numpy as np

from microgrid.nn.history import History
from microgrid.optim import DivergenceError
from microgrid.optim.parameters import read_data, write_data
from microgrid.training.objective import Objective
from microgrid.training.progress import progress_bar
from microgrid.training.run import Run

BLOW_UP = 1e6  # training has diverged when the loss is this many times the first one


class Loop:
    """The training loop. However it ends, the parameters keep the last numbers known to work."""

    def __init__(self, run: Run, objective: Objective) -> None:
        self.run, self._objective = run, objective
        self.history, self.optimizer = run.history, run.optimizer
        self._accepted = objective.theta.copy()  # the last θ that is known to work
        self._unwritten = False  # whether the parameters may differ from `_accepted`
        self._limit: float | None = None  # of the loss; the first step sets it
        self._share_done = 0.0  # of the present epoch

    def train(self) -> History:
        """Train until the epochs or the patience run out, and return the history.

        The parameters' Values are left with the last numbers that worked, or with `patience` the
        best.
        """
        run, history = self.run, self.history
        try:
            with progress_bar(run, lambda: self._share_done), np.errstate(all="ignore"):
                while history.epochs < run.epochs and not self._out_of_patience():
                    self._epoch()
                    if len(self._objective.data.held_out):
                        self._validate()
                    if run.callback is not None:
                        self._call_back(run.callback)
                if run.callback is None:
                    self._check_last_step()
            if run.patience is not None and history.best_epoch is not None:
                self._accepted, self._unwritten = self._best, True
            history.stopped = "finished" if history.epochs == run.epochs else "early"
        except BaseException as error:
            history.stopped = "diverged" if isinstance(error, DivergenceError) else "interrupted"
            if isinstance(error, KeyboardInterrupt):  # its traceback is of no interest
                message = f"stopped after {history.steps} steps, whose progress is kept"
                raise KeyboardInterrupt(message) from None
            raise
        finally:
            self._write_back()
        return history

    def _epoch(self) -> None:
        """Train on every sample once, and add the epoch's loss and any accuracy to the history."""
        objective, history = self._objective, self.history
        order, epoch = objective.data.training, history.epochs
        size, start, total = len(order), 0, 0.0
        batch_size = self.run.batch_for(size)
        if batch_size < size:
            order = order[self.run.draws.permutation(size)]
        objective.begin(epoch)
        while start < size:
            done = 0
            if self._limit is not None:
                self._unwritten = True
                done, loss = objective.run_steps(
                    order[start:], batch_size, self._limit, self._accepted
                )
            if not done:
                done, loss = self._step(order[start : start + batch_size])
            start, total = start + done, total + loss
            self._share_done = start / size % 1
        self._last_batch = order[(size - 1) // batch_size * batch_size :]
        history.loss.append(total / size)
        history.accuracy += objective.accuracy(order)

    def _step(self, batch: np.ndarray) -> tuple[int, float]:
        """Take one optimizer step on a batch. Return its number of samples and their total loss."""
        loss, gradient = self._objective.measure(batch, training=True)
        self._accept(loss, self.history.steps + 1)
        self.optimizer.update(self._objective.theta, gradient, self._objective.compiles_update)
        self.history.steps += 1
        return len(batch), loss * len(batch)

    def _validate(self) -> None:
        """Add the validation loss to the history, and keep the parameters if they are the best."""
        history, objective = self.history, self._objective
        loss, _ = objective.measure(objective.data.held_out, training=False)
        lowest = history.validation_loss[history.best_epoch - 1] if history.best_epoch else math.inf
        history.validation_loss.append(loss)
        history.validation_accuracy += objective.accuracy(objective.data.held_out)
        if loss < lowest:
            history.best_epoch, self._best = history.epochs, objective.theta.copy()

    def _out_of_patience(self) -> bool:
        waited = self.history.epochs - (self.history.best_epoch or 0)
        return self.run.patience is not None and waited >= self.run.patience

    def _call_back(self, callback: Callable[[History], object]) -> None:
        """Call the user's callback with the parameters up to date, and adopt its changes."""
        self._check_last_step()
        self._write_back()
        with self._objective.paused():
            callback(self.history)
            self._objective.theta[:] = self._accepted[:] = read_data(self.optimizer.params)

    def _check_last_step(self) -> None:
        """Check that the latest step did not diverge, by computing its batch's loss again."""
        loss = self._objective.loss_again(self._last_batch)
        is_finite = np.isfinite(self._objective.theta).all()
        self._accept(loss if is_finite else math.nan, self.history.steps)

    def _accept(self, loss: float, step: int) -> None:
        """Keep the current parameters as known to work, or raise if their loss has diverged."""
        if self._limit is None:
            self._limit = BLOW_UP * (max(abs(loss), self._objective.data.usual_loss) or 1)
        if not (math.isfinite(loss) and abs(loss) <= self._limit):
            raise self.optimizer.diverged(step, f"the loss reached {loss:.3g}")
        self._accepted[:], self._unwritten = self._objective.theta, True

    def _write_back(self) -> None:
        """Copy the last numbers that were known to work into the parameters' Values."""
        if self._unwritten and np.isfinite(self._accepted).all():
            write_data(self.optimizer.params, self._accepted)
        self._unwritten = False
