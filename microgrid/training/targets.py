"""Reading the user's y, as labels or numbers, into targets for a loss and classes for a model."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from microgrid.nn import losses
from microgrid.nn.data import (
    choose_classes,
    class_indices,
    copy_numbers,
    distinct_labels,
    holds_numbers,
    reads_as_number,
    some,
)
from microgrid.nn.prediction import output_activation
from microgrid.operation import NUMBER
from microgrid.training.batch_losses import BY_NAME, BatchLoss, is_distribution
from microgrid.training.user_loss import LossFunction, UserLoss

Loss: TypeAlias = str | LossFunction
LARGEST_TABLE = 256  # classes; the one-hot columns of more are made a batch at a time


@dataclass(frozen=True)
class Targets:
    """The targets of all samples. That of sample i is the column `table[:, codes[i]]`.

    With labels, the table needs only one column for each class.
    """

    table: np.ndarray
    codes: np.ndarray
    truth: np.ndarray | None  # each sample's class index, where accuracy has a meaning

    def mean_square(self) -> float:
        return float(np.einsum("ij,ij->", self.table, self.table, dtype=float)) / self.table.size

    def columns(self, samples: np.ndarray | slice) -> np.ndarray:
        """Return the targets of these samples, with a column for each."""
        if self.table.flags.c_contiguous:  # take is the quicker, but would copy any other table
            return self.table.take(self.codes[samples], 1)
        return self.table[:, self.codes[samples]]


class Task:
    """Decides from the model, the loss and the training y how any y is to be read.

    If `has_labels`, y holds labels that are turned into targets. Otherwise it holds the targets
    themselves. `classes` and `threshold` are what `classify` will need, and `known` are the
    classes that the model already had.
    """

    def __init__(self, model: object, loss: Loss, y: np.ndarray, outputs: int) -> None:
        self.outputs, self.output = outputs, output_activation(model)
        classes, threshold = getattr(model, "classes", None), getattr(model, "threshold", None)
        multi_label = self.outputs > 1 and threshold is not None and not math.isnan(threshold)
        self.known = tuple(() if classes is None or multi_label else classes)
        self.shape = y.shape[1:]
        built_in = _built_in(loss)
        if built_in:
            built_in.check_model(self.outputs, self.output)
        self.has_labels = y.ndim == 1 and self._reads_as_labels(y, built_in)
        self.labels = self._labels(y) if self.has_labels else ()
        if built_in:
            self.loss = built_in
        elif callable(loss):
            example = np.zeros(1) if self.has_labels else _numbers(y, "y")[0]
            self.loss = UserLoss(loss, self.outputs, self.labels, example.reshape(self.shape))
            self.loss.check_model(self.outputs, self.output)
        self.classes, self.threshold = self._decision(y)

    def targets(self, ys: Mapping[str, np.ndarray], dtype: DTypeLike = float) -> Targets:
        """Check each y and join them into one Targets. The keys of `ys` name them in errors."""
        for name, y in ys.items():
            if y.shape[1:] != self.shape:
                raise ValueError(f"{name} has shape {y.shape}: give it the form of the training y")
        if self.has_labels:
            codes = np.concatenate([class_indices(y, self.labels, name) for name, y in ys.items()])
            return Targets(self._label_table(dtype), codes, codes if self._can_classify() else None)
        parts = {name: _numbers(y, name, dtype) for name, y in ys.items()}
        for name, part in parts.items():
            self.loss.check_targets(part, self.outputs, name)
        numbers = np.vstack([*parts.values()])
        truth = None
        if self._can_classify() and self.threshold is None:
            truth = numbers.argmax(axis=1)
        elif self._can_classify() and self.outputs == 1:
            truth = (numbers[:, 0] > sum(map(float, self.classes or ())) / 2).astype(int)
        return Targets(np.ascontiguousarray(numbers.T), np.arange(len(numbers)), truth)

    def check_reach(self, targets: Targets) -> None:
        """Raise a ValueError if the model's output activation cannot come near the targets."""
        low, high = (
            self._levels() if self.has_labels else (targets.table.min(), targets.table.max())
        )
        self.loss.check_reach(low, high, self.output)

    def _can_classify(self) -> bool:
        return self.classes != () and not math.isnan(self.threshold or 0)

    def _reads_as_labels(self, y: np.ndarray, built_in: BatchLoss | None) -> bool:
        """Return whether a flat y holds class labels, as opposed to numbers to be predicted."""
        if not holds_numbers(y):
            return bool(self.known) or not self._is_faulty_regression(y)
        if self.outputs == 1 and built_in is BY_NAME["squared_error"]:
            return False
        levels = set(np.unique(_numbers(y, "y")).tolist())
        if self.known and levels <= set(self.known):
            return True
        if any(level % 1 for level in levels):
            return False
        if built_in:
            return True
        if self.outputs == 1:
            return levels <= {-1, 0, 1} if len(levels) == 1 else len(levels) == 2
        return len(levels) <= self.outputs

    def _is_faulty_regression(self, y: np.ndarray) -> bool:
        """Return whether y looks like numbers with a stray word or gap, and not like labels."""
        entries = set(y.tolist())
        if self.outputs == 1 and sum(map(reads_as_number, entries)) > 2:
            return True
        return any(isinstance(entry, float) and entry % 1 > 0 for entry in entries)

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

    def _label_table(self, dtype: DTypeLike) -> np.ndarray:
        """Return a table with the target of each class as a column, such as one-hot vectors."""
        if isinstance(self.loss, UserLoss):
            return np.arange(len(self.labels), dtype=dtype)[np.newaxis]
        if self.outputs == 1:
            return np.array([self._levels()], dtype)
        if self.outputs <= LARGEST_TABLE:
            return np.eye(self.outputs, dtype=dtype)
        lone_one = np.eye(1, 2 * self.outputs - 1, self.outputs - 1, dtype)[0]
        return np.lib.stride_tricks.sliding_window_view(lone_one, self.outputs)[::-1]

    def _levels(self) -> tuple[float, float]:
        """Return the low and the high target that labels are turned into."""
        if self.outputs > 1:
            return 0.0, 1.0
        if isinstance(self.loss, UserLoss) and all(isinstance(x, NUMBER) for x in self.labels):
            return float(self.labels[0]), float(self.labels[1])
        return self.loss.low, 1.0

    def _decision(self, y: np.ndarray) -> tuple[tuple[Any, ...] | None, float | None]:
        """Return the `classes` and the `threshold` by which the trained model will classify.

        Classes of () mean regression. A threshold of None means that the largest output decides,
        and NaN that the rule is unknown.
        """
        if self.has_labels and self.outputs == 1:
            return self.labels, self.loss.threshold(*self._levels(), self.output)
        if self.has_labels:
            return self.labels, None if self.loss.favours_largest() else math.nan
        if self.loss.is_binary:
            return (0, 1), 0.0
        numbers = _numbers(y, "y")
        if numbers.shape[1] != self.outputs:
            return (), None
        levels = distinct_labels(y.ravel(), "y")[0] if len(np.unique(numbers)) <= 2 else []
        if self.outputs > 1:
            one_hot = len(levels) == 2 and ((numbers == numbers.max()).sum(axis=1) == 1).all()
            if one_hot or is_distribution(numbers).all():
                return self.known or None, None if self.loss.favours_largest() else math.nan
        if self.outputs == 1 and levels and set(levels) < set(self.known):
            levels = sorted(self.known) if holds_numbers(np.array(self.known)) else []
        if len(levels) != 2:
            return (), None  # regression
        return tuple(levels), self.loss.threshold(float(levels[0]), float(levels[1]), self.output)


def _built_in(loss: Loss) -> BatchLoss | None:
    """Return the built-in loss that the user named or passed, or None for a loss of their own."""
    if callable(loss):
        return next((BY_NAME[name] for name in BY_NAME if loss is getattr(losses, name)), None)
    name = str(loss).lower().replace("-", "_").replace(" ", "_")
    if name not in BY_NAME:
        raise ValueError(
            f"there is no loss {loss!r}. Use one of {', '.join(BY_NAME)}, "
            "or a function of (scores, target)"
        )
    return BY_NAME[name]


def _numbers(y: np.ndarray, name: str, dtype: DTypeLike = float) -> np.ndarray:
    """Return y as a table of finite floats with a row for each sample, or raise a ValueError."""
    table = y.reshape(len(y), -1)
    return copy_numbers(table, name, np.empty(table.shape, dtype))
