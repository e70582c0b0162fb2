"""Tapes as the training loop uses them: for a loss and its gradient, or for many whole steps."""

import importlib.util
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from microgrid.compiler.tape.graph import SampleGraph
from microgrid.engine import Value
from microgrid.optim import Optimizer
from microgrid.optim.parameters import read_data

if TYPE_CHECKING:
    from microgrid.compiler.tape.machine import SampleInputs

STEPS_AHEAD = 1024  # for which an optimizer's constants are worked out together


def has_numba() -> bool:
    return importlib.util.find_spec("numba") is not None


class Tapes:
    """Recorded graphs, ready to run. They share the optimizer's parameters, and then `frozen`."""

    def __init__(
        self,
        graphs: Sequence[SampleGraph],
        inputs: tuple[np.ndarray, ...],
        optimizer: Optimizer,
        frozen: Sequence[Value],
        batch_size: int,
    ) -> None:
        from microgrid.compiler.tape import machine

        lanes = machine.lanes_for(batch_size, graphs[0]) if len(graphs) == 1 else 1
        self.machine = machine.Machine(graphs, graphs[0].shared, lanes)
        self.inputs: SampleInputs = machine.SampleInputs(*inputs)
        self.optimizer, self.frozen = optimizer, frozen
        self._update = machine.TapeUpdate
        self.refresh()

    def refresh(self) -> None:
        """Read again what the user may have changed: frozen numbers, and the optimizer's."""
        self.machine.shared[len(self.optimizer.params) :] = read_data(self.frozen)
        self._planned = range(0)  # the counts of steps that `_schedule` has a row for

    def total(
        self, samples: np.ndarray, theta: np.ndarray, with_gradient: bool = True
    ) -> tuple[float, np.ndarray] | None:
        """The sum of these samples' losses and its gradient, or None if either is not finite."""
        loss, gradient = self.machine.total(self.inputs, samples, theta, with_gradient)
        return (loss, gradient) if math.isfinite(loss) else None

    def leap(
        self, order: np.ndarray, size: int, theta: np.ndarray, limit: float, accepted: np.ndarray
    ) -> tuple[int, float]:
        """See `Objective.leap`."""
        machine, optimizer = self.machine, self.optimizer
        steps = min(machine.steps_at_a_time(size), math.ceil(len(order) / size))
        if not (steps and optimizer.is_built_in):
            return 0, 0.0
        if optimizer.steps not in self._planned or optimizer.steps + steps > self._planned.stop:
            self._planned = range(optimizer.steps, optimizer.steps + max(steps, STEPS_AHEAD))
            self._schedule = optimizer.schedule(len(self._planned))
            self._rule = optimizer.jitted().address
        constants = self._schedule[optimizer.steps - self._planned.start :]
        state = optimizer.state_as(theta.dtype)
        update = self._update(self._rule, state, constants, limit, accepted)
        machine.done[:] = 0
        try:
            machine.run(self.inputs, order[: steps * size], size, theta, update)
        finally:  # Ctrl-C arrives as the loop returns
            count, total = machine.done.tolist()
            optimizer.steps += math.ceil(count / size)
        return int(count), total
