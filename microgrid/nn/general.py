"""`train`: mini-batch training of any function of Values."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from microgrid.core.recording import Recording
from microgrid.engine import Value, topological_order
from microgrid.nn.data import Seed, generator
from microgrid.nn.history import History
from microgrid.nn.loop import Loop, hold_out
from microgrid.optim import Optimizer, read_data, write_data

SampleLoss = Callable[[Any], Value | float]


def train(
    loss: SampleLoss,
    samples: Iterable[Any],
    optimizer: Optimizer,
    *,
    epochs: int = 1,
    batch_size: int | None = 1,
    validation: Iterable[Any] | float | None = None,
    patience: int | None = None,
    seed: Seed = None,
    jit: bool | None = None,
    progress: bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train the optimizer's Values on the mean of `loss(sample)`, and return the history.

    samples: numbers, whole numbers, or lists, tuples, dicts and arrays of them, of any length.
    validation: more samples, or the share of the samples to hold out.
    The other options are those of `fit`.

    >>> from microgrid.optim import SGD
    >>> w = Value(0.0)
    >>> def loss(sample):
    ...     x, y = sample
    ...     return (w * x - y) ** 2
    >>> history = train(loss, [(1.0, 3.0), (2.0, 6.0)], SGD([w], lr=0.1), epochs=20)
    >>> round(w.data, 6)
    3.0
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of one sample, not {loss!r:.60}")
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: pass validation=0.2, or samples")
    loop = Loop(
        optimizer, generator(seed), epochs, batch_size, patience, bool(jit), progress, callback
    )
    given = _listed(samples, "samples")
    size = len(given)
    training, held_out = np.arange(size), np.arange(0)
    if isinstance(validation, Iterable):
        given += _listed(validation, "validation")
        held_out = np.arange(size, len(given))
    elif validation is not None:
        training, held_out = hold_out(validation, size, loop.draws)

    def name(index: int) -> str:
        return f"sample {index}" if index < size else f"validation sample {index - size}"

    return loop.run(SampleObjective(loss, given, training, held_out, name, optimizer))


def _listed(samples: Iterable[Any], name: str) -> list[Any]:
    is_table = hasattr(samples, "columns")  # a data frame would give its column names
    if is_table or isinstance(samples, str | Mapping) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{name} must be a list with an entry for each sample, such as list(zip(X, y)) or a "
            f"data frame's .to_numpy(), not a {type(samples).__name__}"
        )
    if not (listed := list(samples)):
        raise ValueError(f"{name} is empty. For a loss that needs no data, pass [None]")
    return listed


class SampleObjective:
    """A loss on Values and its samples, as the loop's `Objective`.

    `training` and `held_out` are indices of `samples`, and `name` says one as the user counts it.
    """

    usual_loss = 1.0

    def __init__(
        self,
        loss: SampleLoss,
        samples: Sequence[Any],
        training: np.ndarray,
        held_out: np.ndarray,
        name: Callable[[int], str],
        optimizer: Optimizer,
    ) -> None:
        self.loss, self.samples, self.name = loss, samples, name
        self.training, self.held_out, self.size = training, held_out, len(training)
        self.params, self.theta = optimizer.params, read_data(optimizer.params)
        if not np.isfinite(self.theta).all():
            raise ValueError("the optimizer has parameters that are not finite: make them anew")
        self._trained = set(self.params)
        self._constants: set[Value] = set()  # results from outside that no parameter is behind

    def loss_and_gradient(self, samples: np.ndarray) -> tuple[float, np.ndarray]:
        write_data(self.params, self.theta)
        total, gradient = 0.0, np.zeros(len(self.params))
        for index in self.training[samples].tolist():
            call = self._call(index)
            self._require_fresh(call)
            grads = call.gradients()
            total += call.root.data
            gradient += [grads.get(x, 0.0) for x in self.params]
        return total / len(samples), gradient / len(samples)

    def take_accuracy(self) -> float | None:
        return None

    def validate(self) -> tuple[float, float | None] | None:
        if not len(self.held_out):
            return None
        write_data(self.params, self.theta)
        losses = [self._call(index).root.data for index in self.held_out.tolist()]
        return sum(losses) / len(losses), None

    @contextmanager
    def paused(self) -> Iterator[None]:
        yield

    def _call(self, index: int) -> Recording:
        try:
            return Recording(lambda: self.loss(self.samples[index]))
        except Exception as error:
            error.add_note(f"This is in the loss of {self.name(index)}.")
            raise

    def _require_fresh(self, call: Recording) -> None:
        """A node that was made earlier keeps its number, however the parameters move."""
        for node in call.order:
            if call.is_new(node):
                break
            if node.op is not None and node not in self._constants:
                if not self._trained.isdisjoint(topological_order(node)):
                    raise ValueError(
                        f"the loss uses {node!r}, which was made from a parameter before the call "
                        "and would not follow it. Work it out inside the loss, or .detach() it"
                    )
                self._constants.add(node)
