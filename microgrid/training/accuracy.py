"""Counting how many samples a model classifies correctly, for the history's accuracy curves."""

from typing import Any

import numpy as np

from microgrid.nn.matrix import NUMBERS_AT_A_TIME
from microgrid.nn.prediction import decide
from microgrid.training.datasets import Dataset


class AccuracyCounter:
    """Counts correct classifications, if the dataset has classes.

    Outputs wait in a list and are checked many batches at a time, which is quicker.
    """

    def __init__(self, data: Dataset) -> None:
        self._targets: Any = data.targets
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._correct = self._count = 0

    def add(self, outputs: np.ndarray, batch: np.ndarray) -> None:
        """Record the model's outputs, a column for each of the samples that `batch` indexes."""
        if self._targets and self._targets.truth is not None:
            if len(self._waiting) * outputs.size > NUMBERS_AT_A_TIME:
                self._check_waiting()
            self._waiting.append((outputs, batch))

    def take(self) -> list[float]:
        """Return [accuracy] since the last call, or [] if nothing was counted. Reset the count."""
        if not self._waiting:
            return []
        self._check_waiting()
        accuracy = self._correct / self._count
        self._correct = self._count = 0
        return [accuracy]

    def _check_waiting(self) -> None:
        outputs, samples = (np.concatenate(x, -1) for x in zip(*self._waiting))
        decided = decide(outputs, self._targets.classes, self._targets.threshold)[0]
        self._correct += int(np.count_nonzero(decided == self._targets.truth[samples]))
        self._count += len(samples)
        self._waiting = []
