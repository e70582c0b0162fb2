"""`Objective`: a batch's loss and gradient, from the quickest back end that can give them.

Samples run on compiled tapes where there are any. The rest run in matrix form if the model is a
plain network, and otherwise on the engine.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from microgrid.compiler.capture import require_agreement
from microgrid.compiler.obstacles import NOWHERE, STATE, UNEVEN_WRITES, Obstacle, Obstacles
from microgrid.compiler.snapshot import Snapshot
from microgrid.nn.matrix import NUMBERS_AT_A_TIME
from microgrid.optim.parameters import read_data, write_data
from microgrid.training.accuracy import AccuracyCounter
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

_BACKENDS = [None, "numpy", "native", "engine"]  # a run is known by the last of these that it used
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
        self._steps = run.steps_for(len(data.training))
        self._batch_size = run.batch_for(len(data.training))
        is_long = self._steps * len(self.theta) >= UPDATES_WORTH_COMPILING
        self.compiles_update = run.optimizer.is_built_in and run.is_native(is_long)
        self.tapes: OnTapes | None = None
        self._programs: Programs | None = None
        self._obstacles: Obstacles | None = None  # to warn of, once the engine has not raised
        self._must_compile = matrices is None or self._repays_a_tape(matrices)
        self._has_warned = False
        self._next_comparison, self._fallbacks = 1, 0
        self.accuracy = AccuracyCounter(data)

    def _repays_a_tape(self, matrices: OnMatrices) -> bool:
        """Return whether a network is small enough, and the run long enough, for native tapes."""
        is_small = len(matrices.form.slots) * max(self._batch_size, 8) <= LARGEST_TAPED_STEP
        can_use_tape = is_small and self.theta.dtype == float and self._run.optimizer.is_built_in
        return can_use_tape and self._run.is_native(self._steps >= STEPS_WORTH_A_TAPE)

    # What the loop asks

    def begin(self, epoch: int) -> None:
        """Prepare for an epoch, compiling the loss if that is due."""
        self._run.epoch = epoch
        reasons = {x.reason for x in self._obstacles.found} if self._obstacles else set()
        if self._must_compile or (epoch == 1 and reasons == {STATE}):  # a cache may be full by now
            self._must_compile = False
            with self._leaving_tapes_at_obstacles():
                self._compile()

    def loss_and_gradient(self, batch: np.ndarray) -> tuple[float, np.ndarray]:
        """Return a batch's mean loss and its gradient, and add it to the accuracy count."""
        loss, gradient, outputs = self._measure(batch, training=True)
        self.accuracy.add(outputs, batch)
        return loss, gradient

    def run_steps(
        self, order: np.ndarray, batch_size: int, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        """Take training steps on the tapes. Return (samples used, total loss), or (0, 0.0).

        Batches come from the start of `order`. The steps stop before a loss above `limit`, and
        `accepted` gets the last θ whose loss was within it.
        """
        steps = self._run.history.steps
        if steps >= self._next_comparison:  # at steps 1, 2, 4, 8 and so on
            self._next_comparison = 2 * steps
            with self._leaving_tapes_at_obstacles():
                self._compare(order[0])
        order = order[: (self._next_comparison - steps) * batch_size]
        taken = self.tapes and self.tapes.run_steps(order, batch_size, self.theta, limit, accepted)
        if not taken:
            return 0, 0.0
        count, total, outputs = taken
        self.accuracy.add(outputs, order[:count])
        return count, total

    def validation_loss(self) -> float:
        """Return the mean loss of the held-out samples, and add them to the accuracy count."""
        held_out, total = self.data.held_out, 0.0
        size = self._matrices.form.rows_at_a_time if self._matrices else NUMBERS_AT_A_TIME
        for start in range(0, len(held_out), size):
            batch = held_out[start : start + size]
            loss, _, outputs = self._measure(batch, training=False)
            total += loss * len(batch)
            self.accuracy.add(outputs, batch)
        return total / len(held_out)

    def loss_again(self, batch: np.ndarray) -> float:
        """Return the loss of a batch that has just been trained on, with the updated parameters.

        If the loss sets attributes, as in `self.out = …`, it also runs once on the engine, so
        that they hold real Values.
        """
        loss = self._measure(batch, training=True).loss
        if self._programs and self._programs.written and np.isfinite(loss):
            self._engine.measure(batch[-1:], self.theta, training=True)
        return loss

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Run a callback in this block, and then catch up with whatever it changed."""
        before = self._programs and Snapshot(self._programs.capturer.reach)
        yield
        self.data.refresh()
        if self._matrices:
            self._matrices.refresh()
        if before:
            self._must_compile = True
            if before.changed():
                self._programs = self.tapes = None

    # Choosing among tapes, matrices and the engine

    def _measure(self, batch: np.ndarray, training: bool) -> BatchResult:
        """Return a batch's mean loss, gradient and outputs, computed on the tapes where possible.

        Samples that the tapes cannot do run in matrix form or on the engine.
        """
        tapes = self.tapes
        if tapes is None:
            return self._without_tapes(batch, training)
        has_tape = tapes.tape_of[batch] >= 0
        taped = tapes.measure(batch[has_tape], self.theta, training) if has_tape.any() else None
        if taped and has_tape.all():
            return taped
        self._count_fallbacks(int((~has_tape).sum()) if taped else len(batch))
        with self._leaving_tapes_at_obstacles(), self._watching_state():
            rest = self._without_tapes(batch[~has_tape] if taped else batch, training)
        if not taped:
            return rest
        share = has_tape.mean()
        outputs = np.empty((len(rest.outputs), len(batch)))
        outputs[:, has_tape], outputs[:, ~has_tape] = taped.outputs, rest.outputs
        loss, gradient = (share * a + (1 - share) * b for a, b in zip(taped[:2], rest[:2]))
        return BatchResult(float(loss), gradient, outputs)

    def _without_tapes(self, batch: np.ndarray, training: bool) -> BatchResult:
        """Return a batch's mean loss, gradient and outputs, from the matrix form or the engine.

        On the engine, warn once of whatever kept the loss from being compiled.
        """
        measured = self._fallback.measure(batch, self.theta, training)
        if self._run.history.backend != "engine" and np.isfinite(measured.loss):
            self._note_backend("native" if self._matrices and self.compiles_update else None)
            self._note_backend(self._fallback.backend)
        if self._obstacles and not (self._has_warned or self._matrices):
            self._has_warned = True
            self._obstacles.warn("this loss" if self.tapes is None else "this loss often")
        return measured

    def _note_backend(self, backend: Any) -> None:
        """Set the history's `backend`, unless it has a later one of numpy, native and engine."""
        history = self._run.history
        history.backend = max(history.backend, backend, key=_BACKENDS.index)

    def _count_fallbacks(self, count: int) -> None:
        """Count samples that the tapes could not do, and prepare a warning if there are many."""
        self._fallbacks += count
        so_far = self._run.history.steps * self._batch_size
        if self._programs and self._fallbacks > max(MOST_FALLBACKS, so_far / 10):
            self._obstacles = Obstacles(self._programs.gaps or [_NOT_FINITE])

    # Making tapes, and checking them against the engine

    @contextlib.contextmanager
    def _leaving_tapes_at_obstacles(self) -> Iterator[None]:
        """If this block raises Obstacles, discard the tapes and go on without them."""
        try:
            yield
        except Obstacles as obstacles:
            self._obstacles, self._programs, self.tapes = obstacles, None, None

    @contextlib.contextmanager
    def _watching_state(self) -> Iterator[None]:
        """Raise Obstacles if this block changes state in a way that no trace did.

        A sample on the engine may take an untraced path, and change what the tapes have built
        in.
        """
        programs = self._programs
        assert programs is not None
        before = Snapshot(programs.capturer.reach)
        yield
        written = before.written()
        if written is None or not programs.written.issuperset(x.key for x in written):
            raise Obstacles([UNEVEN_WRITES])

    def _compile(self) -> None:
        """Capture the loss for any new samples, build the tapes, and check them on the engine."""
        run, flat = self._run, self.data.flat()
        write_data(run.optimizer.params, self.theta)
        programs = self._programs
        if (
            programs is None
            or programs.words != flat.words
            or any(id(x) not in programs.capturer.reach.seen for x in flat.others)
        ):
            programs, self.tapes = Programs(self._loss, flat, run), None
        tape_of = programs.assign(self.data, flat)
        self._programs = programs
        known = self.tapes.count if self.tapes else 0
        if self.tapes is None or len(programs.found) > known:
            for program in programs.found[known:]:
                self._engine.require_fresh(program.captured.values())
            nodes = np.take([len(x.steps) for x in programs.found], tape_of[tape_of >= 0]).sum()
            tapes_a_step = min(self._batch_size, len(programs.found))
            work = nodes * run.epochs + NODES_A_STEP * self._steps * tapes_a_step
            is_native = run.is_native(bool(self._matrices or work >= NODES_WORTH_COMPILING))
            self.tapes = OnTapes(programs, run, self._batch_size, is_native)
        self.tapes.load(flat, tape_of)
        for tape in range(known, self.tapes.count):
            self._compare(np.flatnonzero(tape_of == tape)[-1])  # the first was the example
        self._note_backend(self.tapes.backend)

    def _compare(self, index: int) -> None:
        """Raise Obstacles if a sample's tape and the engine give different results."""
        if not (self.tapes and self._programs and self.tapes.tape_of[index] >= 0):
            return
        batch = np.array([index])
        if found := self.tapes.measure(batch, self.theta, training=True):
            with self._programs.capturer.dry_run(), contextlib.suppress(ArithmeticError):
                require_agreement(found, self._engine.measure(batch, self.theta, training=True))
