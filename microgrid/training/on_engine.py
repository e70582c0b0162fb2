"""Computing a batch on the engine, a sample at a time. This is the reference for the tapes."""

import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from microgrid.derivatives.recording import Recording, scalar_result
from microgrid.engine import Value, topological_order
from microgrid.nn import noise
from microgrid.optim.parameters import read_data, write_data
from microgrid.training.datasets import Dataset
from microgrid.training.run import Run

# From a sample to its loss, and then any outputs that are wanted with it.
SampleLoss = Callable[[Any], Sequence[Any]]


class BatchResult(NamedTuple):
    """A batch's mean loss, its gradient (in training), and its outputs, a column a sample."""

    loss: float
    gradient: Any
    outputs: np.ndarray


class OnEngine:
    """The back end that computes each sample's loss and gradient on Values."""

    backend, samples_at_a_time = "engine", sys.maxsize

    def __init__(self, loss: SampleLoss, data: Dataset, run: Run) -> None:
        self._loss, self._data, self._run, self._params = loss, data, run, run.optimizer.params
        self._constants: set[Value] = set()  # results from outside that no parameter is behind

    def measure(self, batch: np.ndarray, theta: np.ndarray, training: bool) -> BatchResult:
        """Return a batch's mean loss, its gradient (0 unless `training`) and its outputs.

        `theta` is first written into the parameters, and then takes any change that the loss makes.
        """
        write_data(self._params, theta)
        total, gradient, outputs = 0.0, np.zeros(len(theta)), list[list[float]]()
        for index, key in zip(batch.tolist(), self._run.noise_keys(batch)[:, np.newaxis]):
            with noise.Stream(key, float(training)):
                call = self._call(index, outputs)
            total += call.root.data
            if training:
                self.require_fresh(takewhile(lambda x: not call.is_new(x), call.order))  # noqa: B023
                grads = call.gradients()
                gradient += [grads.get(x, 0.0) for x in self._params]
        theta[:] = read_data(self._params)  # the loss may have set some, as to clip them
        return BatchResult(total / len(batch), gradient / len(batch), np.transpose(outputs))

    def _call(self, index: int, outputs: list[list[float]]) -> Recording:
        """Return a `Recording` of one sample's loss, and append its other outputs to `outputs`."""

        def run() -> Value:
            loss, *others = self._loss(self._data[index])
            outputs.append([scalar_result(x).data for x in others])
            return scalar_result(loss)

        try:
            return Recording(run)
        except Exception as error:
            error.add_note(f"This is in the loss of {self._data.name(index)}.")
            raise

    def require_fresh(self, from_outside: Iterable[Value]) -> None:
        """Raise a ValueError if the loss uses a node that was computed earlier from a parameter.

        Such a node keeps its old number, however the parameter moves.
        """
        for node in from_outside:
            if node.op is not None and node not in self._constants:
                if not set(self._params).isdisjoint(topological_order(node)):
                    raise ValueError(
                        f"the loss uses {node!r}, which was made from a parameter before the call "
                        "and would not follow it. Work it out inside the loss, or .detach() it"
                    )
                self._constants.add(node)
