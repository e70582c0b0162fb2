"""`train`, for any function of Values, and the same for a model that `fit` is given."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn.data import Seed, generator
from microgrid.nn.history import History
from microgrid.nn.loop import Loop, hold_out
from microgrid.nn.matrix_objective import DataSet
from microgrid.nn.network import MLP, Layer, Neuron
from microgrid.nn.objective import SampleObjective
from microgrid.nn.on_values import alone, of_model, sample_targets
from microgrid.nn.prediction import decide
from microgrid.nn.targets import Task
from microgrid.optim import Optimizer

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
    loop = Loop(optimizer, generator(seed), epochs, batch_size, patience, jit, progress, callback)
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

    return loop.run(SampleObjective(alone(loss), given, training, held_out, name, loop))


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


class ModelObjective(SampleObjective):
    """What `fit` trains where the matrix form cannot follow the model or the loss."""

    def __init__(
        self,
        model: Any,
        task: Task,
        l2: float,
        loop: Loop,
        training: DataSet,
        held_out: DataSet | None,
        are_whole: bool,
    ) -> None:
        if set(loop.optimizer.params).isdisjoint(model.parameters()) and not isinstance(model, MLP):
            raise ValueError("the optimizer holds none of this model's parameters")
        if l2 and not isinstance(model, MLP | Layer | Neuron):
            raise ValueError(
                f"l2 cannot tell a {type(model).__name__}'s weights from its biases: add "
                "nn.l2(weights, strength) to a loss of your own"
            )
        samples: list[Any] = []
        names: list[str] = []
        for data in [training, held_out] if held_out else [training]:
            rows = data.rows[:, :-1]
            if are_whole and not (rows % 1).any():
                rows = rows.astype(int)
            targets = sample_targets(task, data.targets).tolist()
            samples += [(x, y, float(data is training)) for x, y in zip(rows.tolist(), targets)]
            table = "the validation X" if data is held_out and data.places is None else "X"
            places = range(len(rows)) if data.places is None else data.places
            names += [f"row {place} of {table}" for place in places]
        parts = np.split(np.arange(len(samples)), [len(training.rows)])
        loss = of_model(model, task, l2)
        super().__init__(loss, samples, parts[0], parts[1], names.__getitem__, loop, task.outputs)
        self.usual_loss = training.targets.mean_square() / 2
        self._task, self._data = task, (training, held_out)

    def take_accuracy(self) -> float | None:
        return self._accuracy(self.training, self._data[0])

    def validate(self) -> tuple[float, float | None] | None:
        measured = super().validate()
        return measured and (measured[0], self._accuracy(self.held_out, self._data[1]))

    def _accuracy(self, indices: np.ndarray, data: DataSet | None) -> float | None:
        if data is None or data.targets.truth is None:
            return None
        decided = decide(self.outputs[indices].T, self._task.classes, self._task.threshold)[0]
        return float(np.mean(decided == data.targets.truth))
