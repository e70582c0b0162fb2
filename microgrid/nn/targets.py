"""From the user's y to what a loss compares the outputs with, refusing pairs that do not fit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.core.operation import NUMBER
from microgrid.nn import activations, batch_losses
from microgrid.nn.data import copy_numbers, distinct_labels, holds_numbers, reads_as_number, some
from microgrid.nn.losses import SUM_TOLERANCE

if TYPE_CHECKING:
    from microgrid.nn.network import MLP


@dataclass(frozen=True)
class Targets:
    """Sample i has the target `table[:, codes[i]]`, so labels need one column for each class."""

    table: np.ndarray
    codes: np.ndarray
    rows: np.ndarray  # where each sample is in X
    truth: np.ndarray | None = None  # each sample's class index, where accuracy has a meaning

    def subset(self, samples: np.ndarray) -> Targets:
        truth = None if self.truth is None else self.truth[samples]
        return Targets(self.table, self.codes[samples], self.rows[samples], truth)


class Task:
    """A model, a loss and how y is to be read for them. The first y settles the reading.

    y either `has_labels`, which are turned into targets, or holds the targets themselves.
    `classes` and `threshold` are what `classify` will need; `known` are the model's classes so far.
    """

    def __init__(self, model: MLP, loss: Any, y: np.ndarray) -> None:
        self.loss = batch_losses.standard(loss)
        self.outputs, self.output = model.sizes[-1], model.layers[-1].activation
        self._check_model()
        multi_label = self.outputs > 1 and model.threshold is not None
        self.known = tuple(() if model.classes is None or multi_label else model.classes)
        self.columns = y.shape[1:]
        self.has_labels = y.ndim == 1 and self._reads_as_labels(y)
        self.classes = self._classes(y)
        self.batch_loss = self._batch_loss()
        self.threshold = self._threshold()

    def targets(self, y: np.ndarray, dtype: Any = float, name: str = "y") -> Targets:
        if y.shape[1:] != self.columns:
            raise ValueError(f"{name} has shape {y.shape}: give it the form of the training y")
        if self.has_labels:
            return self._label_targets(y, dtype, name)
        numbers = self._checked(self._numbers(y, name, dtype), name)
        truth = None
        if self.outputs == 1 and self.threshold is not None and self.classes:
            truth = (numbers[:, 0] > sum(self._low_and_high()) / 2).astype(int)
        elif self.threshold is None and self.columns == (self.outputs,):
            is_classification = self.loss == "cross_entropy" or _is_one_hot(numbers).all()
            truth = numbers.argmax(axis=1) if is_classification else None
        rows = np.arange(len(y))
        return Targets(np.ascontiguousarray(numbers.T), rows, rows, truth)

    def _check_model(self) -> None:
        if self.loss == "cross_entropy" and self.outputs == 1:
            raise ValueError(
                "cross_entropy needs an output for each class, and the model has one. Use "
                'loss="binary_cross_entropy" for two classes, or "squared_error" for regression'
            )
        from_scores = self.loss in ("cross_entropy", "binary_cross_entropy")
        if from_scores and activations.squashes(self.output):
            raise ValueError(
                f"{self.loss} squashes raw scores itself, and the model's output has already been "
                f"through {activations.name_of(self.output)}. Build the model with output=None, "
                'or use loss="squared_error"'
            )

    def _reads_as_labels(self, y: np.ndarray) -> bool:
        if not holds_numbers(y):
            return bool(self.known) or not self._is_faulty_regression(y)
        if self.outputs == 1 and self.loss not in ("hinge", "binary_cross_entropy"):
            return False
        levels = np.unique(self._numbers(y, "y"))
        if self.known and set(levels.tolist()) <= set(self.known):
            return True
        whole = bool((levels % 1 == 0).all())
        return whole and not (callable(self.loss) and len(levels) > self.outputs)

    def _is_faulty_regression(self, y: np.ndarray) -> bool:
        """Whether y is numbers with a stray word or gap among them, and not labels at all."""
        entries = set(y.tolist())
        if self.outputs == 1 and sum(map(reads_as_number, entries)) > 2:
            return True
        return any(isinstance(entry, float) and entry % 1 > 0 for entry in entries)

    def _classes(self, y: np.ndarray) -> tuple[Any, ...] | None:
        if self.has_labels:
            classes = self.known or choose_classes(distinct_labels(y, "y")[0], self.outputs)
            self._check_classes(classes)
            return classes
        if self.loss == "binary_cross_entropy":
            return 0, 1
        if self.outputs > 1:
            return self.known or None
        return self._two_levels(y)  # regression, unless there are only two targets

    def _two_levels(self, y: np.ndarray) -> tuple[Any, ...]:
        """The low and the high number in y, or nothing if it holds others."""
        if len(np.unique(self._numbers(y, "y"))) > 2 or y.ndim > 1:
            return ()
        levels = distinct_labels(y, "y")[0]
        if set(levels) < set(self.known) and holds_numbers(np.array(self.known)):
            levels = sorted(self.known)
        return tuple(levels) if len(levels) == 2 else ()

    def _check_classes(self, classes: Sequence[Any]) -> None:
        if self.outputs == 1 and len(classes) < 2:
            raise ValueError(f"y has only the class {classes[0]!r}: set model.classes to the two")
        if len(set(classes)) < len(classes):
            raise ValueError(f"model.classes has a label twice: list each once, not {classes}")
        if len(classes) > max(self.outputs, 2):
            advice = (
                f'Correct any stray label, or give it {len(classes)}, with loss="cross_entropy"'
            )
            if all(isinstance(label, NUMBER) for label in classes):
                advice += '; for regression give it one, with loss="squared_error"'
            raise ValueError(
                f"y has {len(classes)} classes ({some(classes)}) and the model has {self.outputs} "
                f"output(s). {advice}"
            )

    def _batch_loss(self) -> batch_losses.BatchLoss:
        if isinstance(self.loss, str):
            return batch_losses.BY_NAME[self.loss]
        labels: Sequence[int] = ()
        if self.outputs > 1 and self.has_labels:
            labels = range(len(self.classes or ()))
        elif self.outputs == 1 and self.classes:
            low, high = self._low_and_high()
            labels = (int(low), int(high)) if low % 1 == high % 1 == 0 else ()
        return batch_losses.OwnLoss(self.loss, self.outputs, math.prod(self.columns), labels)

    def _label_targets(self, y: np.ndarray, dtype: Any, name: str) -> Targets:
        labels, codes = distinct_labels(y, name)
        places = {label: place for place, label in enumerate(self.classes or ())}
        for code, label in enumerate(labels):
            if label not in places:
                raise ValueError(
                    f"{name} has the unseen label {label!r} in row {np.argmax(codes == code)}; the "
                    f"classes are {some(list(places))}. Correct it, or set model.classes"
                )
        indices = np.array([places[label] for label in labels])
        if self.outputs == 1:
            table = np.array([self._low_and_high()])[:, indices]
        elif callable(self.loss):
            table = indices[np.newaxis]
        else:
            table = np.arange(self.outputs)[:, np.newaxis] == indices  # one-hot
        return Targets(np.ascontiguousarray(table, dtype), codes, np.arange(len(y)), indices[codes])

    def _low_and_high(self) -> tuple[float, float]:
        """The targets that stand for the two classes of a single output."""
        if self.has_labels:
            return (-1.0 if self.loss == "hinge" else 0.0), 1.0
        low, high = map(float, self.classes or ())
        return low, high

    def _threshold(self) -> float | None:
        """The output that divides a low target from a high one, where there are such."""
        if self.loss == "binary_cross_entropy" and (self.outputs == 1 or not self.has_labels):
            return 0.0
        if self.outputs > 1 or not self.classes:
            return None
        low, high = self._low_and_high()
        return activations.centre(self.output) if self._takes_scores(low) else (low + high) / 2

    def _takes_scores(self, low: float) -> bool:
        """Whether the loss pushes an output on past its target, as a distance would not."""
        if isinstance(self.loss, str):
            return self.loss != "squared_error"
        try:
            at, past = (self.batch_loss(np.array([[s]]), np.array([[low]])) for s in (low, low - 1))
        except ArithmeticError:  # so it takes a probability
            return False
        return past[0] < at[0]

    def _numbers(self, y: np.ndarray, name: str, dtype: Any = float) -> np.ndarray:
        table = y.reshape(len(y), -1)
        return copy_numbers(table, name, np.empty(table.shape, dtype))

    def _checked(self, y: np.ndarray, name: str) -> np.ndarray:
        """Targets that are numbers, not labels, if they suit the loss."""
        if self.loss in ("cross_entropy", "hinge") and y.shape[1] == 1:
            _require(y[:, 0] % 1 == 0, y, name, f"{self.loss} needs class labels")
        if isinstance(self.loss, str) and y.shape[1] != self.outputs:
            raise ValueError(
                f"{name} has {y.shape[1]} number(s) for each sample and the model has "
                f"{self.outputs} output(s): give it {y.shape[1]}"
            )
        if self.loss == "cross_entropy":
            totals = y.sum(axis=1, keepdims=True)
            sound = (y >= 0).all(axis=1) & (abs(totals[:, 0] - 1) <= SUM_TOLERANCE)
            _require(sound, y, name, "cross_entropy needs labels or rows that are distributions")
            y /= totals
        elif self.loss == "hinge":
            _require(_is_one_hot(y), y, name, "hinge needs labels or one-hot rows")
        elif self.loss == "binary_cross_entropy":
            sound = ((y >= 0) & (y <= 1)).all(axis=1)
            _require(sound, y, name, "binary_cross_entropy needs two labels or numbers from 0 to 1")
        return y


def choose_classes(labels: Sequence[Any], outputs: int) -> tuple[Any, ...]:
    """The sorted labels, except that indices keep their own outputs even when some are absent."""
    kind = type(labels[0])
    if kind in (int, float) or (kind is bool and outputs <= 2):
        for usual in [range(outputs)] if outputs > 1 else [(0, 1), (-1, 1)]:
            if set(labels) <= set(usual):
                return tuple(map(kind, usual))
    return tuple(labels)


def _require(sound: Any, y: np.ndarray, name: str, need: str) -> None:
    if not sound.all():
        row = np.argmin(sound)
        raise ValueError(
            f"{need}, and row {row} of {name} is {y[row].squeeze()}. For regression use "
            'loss="squared_error"; for several labels a sample, "binary_cross_entropy"'
        )


def _is_one_hot(y: np.ndarray) -> Any:
    return ((y == 0) | (y == 1)).all(axis=1) & (y.sum(axis=1) == 1)
