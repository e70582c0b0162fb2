"""A loss on Values and its samples, as the loop's `Objective`: on tapes, or else on the engine."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.guard import UnsafeError, warn
from microgrid.derivatives.recording import Recording, scalar_result
from microgrid.engine import Value, topological_order
from microgrid.nn.loop import Loop
from microgrid.nn.loss_recorder import LossAndOutputs, LossRecorder
from microgrid.nn.taping import Tapes, has_numba
from microgrid.optim.parameters import read_data, write_data

# Work on the engine is counted in nodes. A weight in a `dot`, or a call, counts as this many.
WORK_OF_A_WEIGHT, WORK_OF_A_CALL = 0.05, 15
WORTH_COMPILING = 700_000  # about a second
USES_A_TAPE = 4  # runs of a sample on the engine that take as long as recording it
MOST_REWORKED = 100  # samples, and more than a tenth of all so far, before the user is told


class SampleObjective:
    """`training` and `held_out` are indices of `samples`, and `name` says one as the user would.

    Each sample's row of `outputs` has the `width` outputs that came with its latest loss.
    """

    usual_loss = 1.0

    def __init__(
        self,
        loss: LossAndOutputs,
        samples: Sequence[Any],
        training: np.ndarray,
        held_out: np.ndarray,
        name: Callable[[int], str],
        loop: Loop,
        width: int = 0,
    ) -> None:
        self.loss, self.samples, self.name, self.loop = loss, samples, name, loop
        self.training, self.held_out, self.size = training, held_out, len(training)
        self.params = loop.optimizer.params
        self.theta, self.outputs = read_data(self.params), np.zeros((len(samples), width))
        if not np.isfinite(self.theta).all():
            raise ValueError("the optimizer has parameters that are not finite: make them anew")
        self._trained = set(self.params)
        self._constants: set[Value] = set()  # results from outside that no parameter is behind
        self._tapes: Tapes | None = None
        self._may_record = loop.jit is not False
        self._work = 0.0  # of a sample on the engine, once one has run
        self._reworked, self._warned = 0, False

    def loss_and_gradient(self, samples: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = self._total(self.training[samples], with_gradient=True)
        return total / len(samples), gradient / len(samples)

    def leap(
        self, order: np.ndarray, batch_size: int, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        if self._tapes is None:
            return 0, 0.0
        return self._tapes.leap(self.training[order], batch_size, self.theta, limit, accepted)

    def take_accuracy(self) -> float | None:
        return None

    def validate(self) -> tuple[float, float | None] | None:
        if not len(self.held_out):
            return None
        return self._total(self.held_out, with_gradient=False)[0] / len(self.held_out), None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        yield
        if self._tapes and self._recorder.still_holds():
            self._tapes.refresh()
        elif self._tapes:
            self._tapes, self._may_record = None, True

    def _total(self, indices: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        total, gradient = 0.0, np.zeros(len(self.params))
        if self._may_record and not self._work:  # so that a mistake is met on the engine first
            total, gradient = self._on_engine(indices[:1], with_gradient)
            indices = indices[1:]
        if self._may_record:
            self._record()
        if self._tapes is not None:
            has_tape = self._tapes.inputs.tapes[indices] >= 0
            if taped := self._tapes.total(indices[has_tape], self.theta, with_gradient):
                total, gradient, indices = total + taped[0], gradient + taped[1], indices[~has_tape]
            self._count_reworked(len(indices), taped is not None)
        if len(indices):
            rest = self._on_engine(indices, with_gradient)
            total, gradient = total + rest[0], gradient + rest[1]
        return total, gradient

    # On the engine

    def _on_engine(self, indices: np.ndarray, with_gradient: bool) -> tuple[float, np.ndarray]:
        write_data(self.params, self.theta)
        total, gradient = 0.0, np.zeros(len(self.params))
        for index in indices.tolist():
            call = self._call(index)
            total += call.root.data
            if with_gradient:
                self._require_fresh(call.order, call.is_new)
                grads = call.gradients()
                gradient += [grads.get(x, 0.0) for x in self.params]
                self._work = self._work or _work(call.order)
        return total, gradient

    def _call(self, index: int) -> Recording:
        def run() -> Value:
            loss, *outputs = self.loss(self.samples[index])
            if outputs:
                self.outputs[index] = [scalar_result(x).data for x in outputs]
            return scalar_result(loss)

        try:
            return Recording(run)
        except Exception as error:
            error.add_note(f"This is in the loss of {self.name(index)}.")
            raise

    def _require_fresh(self, order: Sequence[Value], is_new: Callable[[Value], bool]) -> None:
        """A node that was made earlier keeps its number, however the parameters move."""
        for node in order:
            if is_new(node):
                break
            if node.op is not None and node not in self._constants:
                if not self._trained.isdisjoint(topological_order(node)):
                    raise ValueError(
                        f"the loss uses {node!r}, which was made from a parameter before the call "
                        "and would not follow it. Work it out inside the loss, or .detach() it"
                    )
                self._constants.add(node)

    # On tapes

    def _record(self) -> None:
        loop, self._may_record = self.loop, False
        epochs = loop.epochs - loop.history.epochs
        is_first = not hasattr(self, "_recorder")
        if not loop.jit and is_first and self._work * len(self.samples) * epochs < WORTH_COMPILING:
            return
        if not has_numba():
            self._warn('could run on a tape, but that needs numba (pip install ".[jit]")')
            return
        write_data(self.params, self.theta)
        fewest = 1 if loop.jit else USES_A_TAPE / (epochs if is_first else 1)
        outputs = self.outputs.copy()
        try:
            recorder = LossRecorder(self.loss, self.samples, self.params, fewest, self._check)
            shapes = recorder.shapes
            inputs = recorder.graph_of, shapes.starts, shapes.numbers, self.outputs
            batch_size = loop.batch_for(self.size)
            tapes = Tapes(recorder.graphs, inputs, loop.optimizer, recorder.frozen, batch_size)
            recorder.compare(tapes, self.theta)
            self._recorder, self._tapes = recorder, tapes
        except UnsafeError as error:
            self._warn(str(error))
        self.outputs[:] = outputs

    def _check(self, index: int) -> tuple[float, np.ndarray] | None:
        """The engine's result. A domain error may be gone by the time that the sample is due."""
        with contextlib.suppress(ArithmeticError):
            return self._on_engine(np.array([index]), with_gradient=True)
        return None

    def _count_reworked(self, count: int, is_finite: bool) -> None:
        self._reworked += count
        so_far = self.loop.history.steps * self.loop.batch_for(self.size)
        if count and self._reworked > max(MOST_REWORKED, so_far / 10):
            cause = "often meets an infinity, a NaN or a negative index"
            self._warn(self._recorder.gap if is_finite else cause, "often ")

    def _warn(self, reason: str, how_often: str = "") -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"this loss {reason}, so it {how_often}trains on the engine, which is slower than "
                "a tape. jit=False does that without this warning"
            )


def _work(order: Sequence[Value]) -> float:
    weights = sum(len(node.operand_data) for node in order if node.op and not node.op.arity)
    return len(order) + WORK_OF_A_WEIGHT * weights + WORK_OF_A_CALL
