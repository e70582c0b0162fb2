"""`Objective`: a batch's loss and gradient, from the quickest back end that can give them.

Samples run on compiled tapes where there are any. The rest run in matrix form if the model is a
plain network, and otherwise on the engine.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.capture import require_agreement
from microgrid.compiler.obstacles import NOWHERE, STATE, UNEVEN_WRITES, Obstacle, Obstacles
from microgrid.compiler.snapshot import Snapshot
from microgrid.nn.prediction import decide
from microgrid.optim.parameters import read_data, write_data
from microgrid.training.datasets import Dataset
from microgrid.training.on_engine import BatchResult, OnEngine, SampleLoss
from microgrid.training.on_matrices import OnMatrices
from microgrid.training.on_tapes import OnTapes
from microgrid.training.programs import Programs
from microgrid.training.run import Run

# Whether compiling pays is judged by counts and not by a clock, so that a run repeats exactly.
NODES_WORTH_COMPILING = 2_500_000  # nodes computed over the whole run
NODES_A_STEP = 5000  # NumPy's overhead in one step, as a number of nodes
STEPS_WORTH_A_TAPE = 6000  # a shorter run stays in matrix form
UPDATES_WORTH_COMPILING = 30_000_000  # steps × parameters, to compile the optimizer's rule
LARGEST_TAPED_STEP = 500_000  # weights × samples; past this, BLAS is the quicker
MOST_FALLBACKS = 100  # samples, and more than a tenth of all so far, before the user is told

_NOT_FINITE = Obstacle(NOWHERE, "often meets an infinity or a NaN, or fails a check of its own")


class Objective:
    """The loss to minimise over a dataset, as a function of the parameter vector `theta`.

    The loop changes `theta` in place, and each method uses its current numbers.
    """

    def __init__(
        self, loss: SampleLoss, data: Dataset, run: Run, matrices: OnMatrices | None = None
    ) -> None:
        self.data, self._loss, self._run = data, loss, run
        self._engine, self._matrices = OnEngine(loss, data, run), matrices
        self._fallback = matrices or self._engine
        self.theta = matrices.theta if matrices else read_data(run.optimizer.params)
        if not np.isfinite(self.theta).all():
            raise ValueError("the optimizer has parameters that are not finite: make them anew")
        self._batch_size = run.batch_for(len(data.training))
        self._steps = run.epochs * math.ceil(len(data.training) / self._batch_size)
        is_long = self._steps * len(self.theta) >= UPDATES_WORTH_COMPILING
        self.compiles_update = run.optimizer.is_built_in and run.is_native(is_long)
        if matrices and self.compiles_update:
            run.note_backend("native")
        self._tapes: OnTapes | None = None
        self._obstacles: Obstacles | None = None  # to warn of, once the engine has not raised
        self._must_compile = matrices is None or self._repays_a_tape(matrices)
        self._must_warn = matrices is None
        self._next_comparison, self._fallbacks = 1, 0
        self._truth = data.targets and data.targets.truth  # each sample's class, or None
        self._chosen = np.zeros_like(self._truth)  # the class that the model last gave it

    def _repays_a_tape(self, matrices: OnMatrices) -> bool:
        """Return whether a network is small enough, and the run long enough, for native tapes."""
        is_small = len(matrices.form.slots) * max(self._batch_size, 8) <= LARGEST_TAPED_STEP
        can_use_tape = is_small and self.theta.dtype == float and self._run.optimizer.is_built_in
        return can_use_tape and self._run.is_native(self._steps >= STEPS_WORTH_A_TAPE)

    # What the loop asks

    def begin(self, epoch: int) -> None:
        """Prepare for an epoch, compiling the loss if that is due."""
        self._run.epoch = epoch
        reasons = self._obstacles and {x.reason for x in self._obstacles.found}
        if self._must_compile or (epoch == 1 and reasons == {STATE}):  # a cache may be full by now
            self._must_compile = False
            with self._leaving_tapes_at_obstacles():
                self._compile()

    def measure(self, batch: np.ndarray, training: bool) -> tuple[float, Any]:
        """Return a batch's mean loss and, in `training`, its gradient. Note the classes chosen.

        Samples that the tapes cannot do run in matrix form or on the engine.
        """
        tapes = self._tapes
        size = (tapes or self._fallback).samples_at_a_time
        if len(batch) > size and (tapes or not training):  # BLAS is quickest on a whole batch
            return self._in_parts(np.split(batch, range(size, len(batch), size)), training)
        if tapes is None:
            found = self._without_tapes(batch, training)
        elif (has_tape := tapes.tape_of[batch] >= 0).any() and not has_tape.all():
            return self._in_parts([batch[has_tape], batch[~has_tape]], training)
        else:
            taped = tapes.measure(batch, self.theta, training)
            found = taped or self._beside_tapes(tapes.programs, batch, training)
        self._classify(found.outputs, batch)
        return found[:2]

    def run_steps(
        self, order: np.ndarray, batch_size: int, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        """Take training steps on the tapes. Return (samples used, total loss), or (0, 0.0).

        Batches come from the start of `order`. The steps stop before a loss above `limit`, and
        `accepted` gets the last θ whose loss was within it.
        """
        steps = self._run.history.steps
        if self._tapes and steps >= self._next_comparison:  # at steps 1, 2, 4, 8 and so on
            self._next_comparison = 2 * steps
            with self._leaving_tapes_at_obstacles():
                self._compare(self._tapes, order[:1])
        if not self._tapes:
            return 0, 0.0
        order = order[: (self._next_comparison - steps) * batch_size]
        results = self._tapes.run_steps(order, batch_size, self.theta, limit, accepted)
        self._classify(results[:, 1:].T, order[: len(results)])
        return len(results), float(results[:, 0].sum())

    def accuracy(self, samples: np.ndarray) -> list[float]:
        """Return [the share of these samples last classified correctly], or [] without classes."""
        if self._truth is None:
            return []
        return [int(np.count_nonzero((self._chosen == self._truth)[samples])) / len(samples)]

    def _classify(self, outputs: np.ndarray, samples: np.ndarray) -> None:
        """Note the class that the model gives these samples. `outputs` has a column for each."""
        if self._truth is not None:
            targets: Any = self.data.targets
            self._chosen[samples] = decide(outputs, targets.classes, targets.threshold)[0]

    def loss_again(self, batch: np.ndarray) -> float:
        """Return the loss of a batch that has just been trained on, with the updated parameters.

        If the loss sets attributes, as in `self.out = …`, it also runs once on the engine, so
        that they hold real Values.
        """
        loss, _ = self.measure(batch, training=True)
        if self._tapes and self._tapes.programs.written and math.isfinite(loss):
            self._engine.measure(batch[-1:], self.theta, training=True)
        return loss

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Run a callback in this block, and then catch up with whatever it changed."""
        before = self._tapes and Snapshot(self._tapes.programs.capturer.reach)
        yield
        self.data.refresh()
        if self._matrices:
            self._matrices.refresh()
        if before:
            self._must_compile = True
            if before.changed():
                self._tapes = None

    # Batches that the tapes cannot do whole

    def _in_parts(self, parts: Sequence[np.ndarray], training: bool) -> tuple[float, Any]:
        """Measure a batch part by part, and return its mean loss and gradient."""
        size, loss, gradient = sum(map(len, parts)), 0.0, 0.0
        for part in parts:
            its_loss, its_gradient = self.measure(part, training)
            loss += len(part) / size * its_loss
            gradient += len(part) / size * its_gradient
        return loss, gradient

    def _without_tapes(self, batch: np.ndarray, training: bool) -> BatchResult:
        """Return a batch's mean loss, gradient and outputs, from the matrix form or the engine.

        On the engine, warn once of whatever kept the loss from being compiled.
        """
        found = self._fallback.measure(batch, self.theta, training)
        if math.isfinite(found.loss):
            self._run.note_backend(self._fallback.backend)
        if self._obstacles and self._must_warn:
            self._must_warn = False
            self._obstacles.warn("this loss often" if self._tapes else "this loss")
        return found

    def _beside_tapes(self, programs: Programs, batch: np.ndarray, training: bool) -> BatchResult:
        """Return the result for samples that the tapes could not do, and warn if there are many.

        On the engine they may take an untraced path, and change what the tapes have built in. Then
        the tapes are discarded.
        """
        self._fallbacks += len(batch)
        if self._fallbacks > max(MOST_FALLBACKS, self._run.history.steps * self._batch_size / 10):
            self._obstacles = Obstacles(programs.gaps or [_NOT_FINITE])
        before = Snapshot(programs.capturer.reach)
        found = self._without_tapes(batch, training)
        written = before.written()
        if written is None or not programs.written.issuperset(x.key for x in written):
            self._obstacles, self._tapes = Obstacles([UNEVEN_WRITES]), None
        return found

    # Making tapes, and checking them against the engine

    @contextlib.contextmanager
    def _leaving_tapes_at_obstacles(self) -> Iterator[None]:
        """If this block raises Obstacles, discard the tapes and go on without them."""
        try:
            yield
        except Obstacles as obstacles:
            self._obstacles, self._tapes = obstacles, None

    def _compile(self) -> None:
        """Capture the loss for any new samples, build the tapes, and check them on the engine."""
        run, flat, tapes = self._run, self.data.flat(), self._tapes
        write_data(run.optimizer.params, self.theta)
        if tapes and tapes.programs.knows_objects_of(flat):
            programs = tapes.programs
        else:
            programs = Programs(self._loss, flat, run)
        known, tape_of = len(programs.found), programs.assign(self.data, flat)
        if tapes is None or len(programs.found) > known:
            for program in programs.found[known:]:
                self._engine.require_fresh(program.captured.values())
            nodes = np.take([len(x.steps) for x in programs.found], tape_of[tape_of >= 0]).sum()
            tapes_a_step = min(self._batch_size, len(programs.found))
            work = nodes * run.epochs + NODES_A_STEP * self._steps * tapes_a_step
            is_native = run.is_native(bool(self._matrices or work >= NODES_WORTH_COMPILING))
            self._tapes = tapes = OnTapes(programs, run, self._batch_size, is_native)
        tapes.load(flat, tape_of)
        for tape in range(known, len(programs.found)):
            self._compare(tapes, np.flatnonzero(tape_of == tape)[-1:])  # the first was the example
        run.note_backend(tapes.backend)

    def _compare(self, tapes: OnTapes, batch: np.ndarray) -> None:
        """Raise Obstacles if the tapes and the engine give different results for a batch."""
        if found := tapes.measure(batch, self.theta, training=True):
            with tapes.programs.capturer.dry_run(), contextlib.suppress(ArithmeticError):
                require_agreement(found, self._engine.measure(batch, self.theta, training=True))
