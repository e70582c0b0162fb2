"""Reading the user's y, as labels or numbers, into targets for a loss and classes for a model."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from microgrid.nn.data import (
    choose_classes,
    class_indices,
    copy_numbers,
    distinct_labels,
    holds_numbers,
    reads_as_number,
    some,
)
from microgrid.nn.labels import Label, LabelReading
from microgrid.nn.prediction import output_activation
from microgrid.operation import NUMBER
from microgrid.training.batch_losses import BY_NAME, BatchLoss, is_distribution
from microgrid.training.user_loss import LossFunction, UserLoss

Loss: TypeAlias = str | LossFunction


class Targets:
    """The user's y, read as the targets of a loss for a model with this many `outputs`.

    `ys` holds the training y under the key "y", and then any other, under the name to give it in
    errors. Each is flat or a table.

    Attributes:
        loss: The loss, as a `BatchLoss`.
        table: A column for each sample, with its numbers or else the index of its class.
        labels: The classes that y's labels were found among, or () if y holds numbers.
        known: The classes that the model already had.
        classes, threshold: What `classify` will need. Classes of () mean regression. A threshold
            of None means that the largest output decides, and NaN that the rule is unknown.
        truth: Each sample's class index, or None where accuracy has no meaning.
    """

    classes: tuple[Any, ...] | None = ()
    threshold: float | None = None
    labels: tuple[Any, ...] = ()
    truth: np.ndarray | None = None
    _each_class: np.ndarray | None = None  # as a column, if a class is to become a one-hot column

    def __init__(
        self,
        model: object,
        loss: Loss,
        ys: Mapping[str, np.ndarray],
        outputs: int,
        dtype: DTypeLike = float,
    ) -> None:
        self.outputs, self._output, self._dtype = outputs, output_activation(model), dtype
        classes, threshold = getattr(model, "classes", None), getattr(model, "threshold", None)
        multi_label = outputs > 1 and threshold is not None and not math.isnan(threshold)
        self.known = tuple(() if classes is None or multi_label else classes)
        y, built_in = ys["y"], _built_in(loss)
        self.shape = y.shape[1:]
        for name, other in ys.items():
            if other.shape[1:] != self.shape:
                raise ValueError(
                    f"{name} has shape {other.shape}: give it the form of the training y"
                )
        if built_in:
            built_in.check_model(outputs, self._output)
        if y.ndim == 1 and self._reads_as_labels(y, built_in):
            self.labels = self._labels(y)
        examples = np.arange(len(self.labels)) if self.labels else _numbers(y, "y")[:1]
        self.loss = built_in or UserLoss(loss, outputs, self._output, self.labels, examples)
        (self._read_labels if self.labels else self._read_numbers)(ys)
        if math.isnan(self.threshold or 0):
            self.truth = None

    def columns(self, samples: np.ndarray) -> Any:
        """Return the targets of these samples for the `BatchLoss`, with a column for each."""
        columns = self.table.take(samples, 1)
        if self._each_class is None:
            return columns
        return np.equal(columns, self._each_class).astype(self._dtype)

    @property
    def on_values(self) -> LossFunction:
        """The loss of one sample, as a function of its outputs and its entry of `table`."""
        loss = self.loss.of_sample
        if self._each_class is None:
            return loss
        # A built-in loss needs only the index, and labels such as dates would stop it compiling.
        reading = LabelReading(range(self.outputs))
        return lambda scores, index: loss(scores, Label(reading, index))

    def check_reach(self) -> None:
        """Raise a ValueError if the model's output activation cannot come near the targets."""
        self.loss.check_reach(*self._span, self._output)

    # Labels

    def _reads_as_labels(self, y: np.ndarray, built_in: BatchLoss | None) -> bool:
        """Return whether a flat y holds class labels, as opposed to numbers to be predicted."""
        if not holds_numbers(y):  # which may be numbers with a stray word or gap
            entries = set(y.tolist())
            has_many_numbers = self.outputs == 1 and sum(map(reads_as_number, entries)) > 2
            has_fractions = any(isinstance(entry, float) and entry % 1 > 0 for entry in entries)
            return bool(self.known) or not (has_many_numbers or has_fractions)
        if self.outputs == 1 and built_in is BY_NAME["squared_error"]:
            return False
        levels = set(_numbers(y, "y").tolist())
        if levels <= set(self.known):
            return True
        if any(level % 1 for level in levels):
            return False
        if built_in:
            return True
        if self.outputs == 1:
            return len(levels) == 2 or levels in ({-1}, {0}, {1})
        return len(levels) <= self.outputs

    def _labels(self, y: np.ndarray) -> tuple[Any, ...]:
        """Return the classes in the order of the outputs, checking that they fit the model."""
        classes = self.known or choose_classes(distinct_labels(y, "y")[0], self.outputs)
        if self.outputs == 1 and len(classes) < 2:
            raise ValueError(f"y has only the class {classes[0]!r}: set model.classes to the two")
        if len(set(classes)) < len(classes):
            raise ValueError(f"model.classes has a label twice: list each once, not {classes}")
        if len(classes) > max(self.outputs, 2):
            advice = f'give it {len(classes)}, with loss="cross_entropy"'
            if all(isinstance(label, NUMBER) for label in classes):
                advice += '; for regression give it one, with loss="squared_error"'
            raise ValueError(
                f"y has {len(classes)} classes ({some(classes)}) and the model has {self.outputs} "
                f"output(s). Correct any stray label, or {advice}"
            )
        return classes

    def _read_labels(self, ys: Mapping[str, np.ndarray]) -> None:
        """Turn labels into class indices, and set `classes`, `table` and `threshold`.

        `table` holds the indices, or for a built-in loss on one output that loss's two levels.
        """
        self.classes, is_own = self.labels, isinstance(self.loss, UserLoss)
        self.truth = np.concatenate([class_indices(y, self.labels, name) for name, y in ys.items()])
        self.table, self.mean_square = self.truth[np.newaxis], 1 / self.outputs
        if self.outputs > 1:
            self._span, self.threshold = (0.0, 1.0), self.loss.threshold_of_several()
            self._each_class = None if is_own else np.arange(self.outputs)[:, np.newaxis]
            return
        self._span = self.loss.low, 1.0
        if not is_own:
            self.table = np.array(self._span, self._dtype)[self.table]
        elif all(isinstance(x, NUMBER) for x in self.labels):
            self._span = float(self.labels[0]), float(self.labels[1])
        self.threshold = self.loss.threshold(*self._span, self._output)

    # Numbers

    def _read_numbers(self, ys: Mapping[str, np.ndarray]) -> None:
        """Set the attributes from numbers. If they stand for classes, the model can classify."""
        parts = [_numbers(y, name, self._dtype).reshape(len(y), -1) for name, y in ys.items()]
        for name, part in zip(ys, parts):
            self.loss.check_targets(part, self.outputs, name)
        self.table = table = np.ascontiguousarray(np.vstack(parts).T)
        self._span = table.min(), table.max()
        self.mean_square = float(np.einsum("ij,ij->", table, table, dtype=float)) / table.size
        if len(table) != self.outputs:
            return
        numbers = parts[0]
        levels = np.unique(ys["y"])[:3].tolist()  # enough to tell whether there are just two
        if self.outputs == 1 and set(levels) < set(self.known):
            levels = sorted(self.known) if holds_numbers(np.array(self.known)) else []
        is_one_hot = len(levels) == 2 and ((numbers == numbers.max()).sum(axis=1) == 1).all()
        if self.loss.is_binary:
            self.classes, self.threshold = (0, 1), 0.0
        elif self.outputs > 1 and (is_one_hot or is_distribution(numbers).all()):
            self.classes, self.threshold = self.known or None, self.loss.threshold_of_several()
            self.truth = table.argmax(axis=0)
        elif len(levels) == 2:
            self.classes = tuple(levels)
            self.threshold = self.loss.threshold(float(levels[0]), float(levels[1]), self._output)
        if self.outputs == 1 and self.classes:
            self.truth = table[0] > sum(map(float, self.classes)) / 2


def _built_in(loss: Loss) -> BatchLoss | None:
    """Return the built-in loss that the user named or passed, or None for a loss of their own."""
    if callable(loss):
        return next((x for x in BY_NAME.values() if loss is x.of_sample), None)
    name = re.sub("[- ]", "_", str(loss).lower())
    if name not in BY_NAME:
        raise ValueError(
            f"there is no loss {loss!r}. Use one of {', '.join(BY_NAME)}, "
            "or a function of (scores, target)"
        )
    return BY_NAME[name]


def _numbers(y: np.ndarray, name: str, dtype: DTypeLike = float) -> np.ndarray:
    """Return a copy of y as finite floats, or raise a ValueError."""
    table = y.reshape(len(y), -1)
    return copy_numbers(table, name, np.empty(table.shape, dtype)).reshape(y.shape)
