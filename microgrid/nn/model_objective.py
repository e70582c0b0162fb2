"""A model that `fit` is given, as the loop's `Objective` where the matrix form cannot follow."""

from typing import Any

import numpy as np

from microgrid.nn.loop import Loop
from microgrid.nn.matrix_objective import DataSet
from microgrid.nn.network import MLP, Layer, Neuron
from microgrid.nn.on_values import of_model, sample_targets
from microgrid.nn.prediction import decide
from microgrid.nn.sample_objective import SampleObjective
from microgrid.nn.targets import Task


class ModelObjective(SampleObjective):
    """Each sample is a row, its targets, and 1 if it bears the penalty: 0 if it is held out."""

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
