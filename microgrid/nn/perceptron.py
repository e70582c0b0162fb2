"""The perceptron: a sign unit, and the rule that trains it without any gradient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.engine import Value
from microgrid.nn.calls import Inputs
from microgrid.nn.data import (
    Samples,
    Table,
    by_name,
    choose_classes,
    class_indices,
    count,
    distinct_labels,
    label_array,
)
from microgrid.nn.network import MLP, Layer, Neuron
from microgrid.optim.base import setting
from microgrid.optim.parameters import read_data, require_leaves, write_data


@dataclass(frozen=True)
class Update:
    """One update by the perceptron rule: the misclassified sample, and the weights afterwards."""

    epoch: int  # from 1
    row: int  # of X, from 0
    w: tuple[float, ...]
    b: float


@dataclass(repr=False)
class PerceptronHistory:
    """The record of a run of `Perceptron.fit`.

    Attributes:
        start: The weights and then the bias, before any update.
        updates: Each update in turn, with its `epoch`, its `row` of X, and the new `w` and `b`.
        mistakes: The number of misclassified samples in each epoch.

    >>> history = Perceptron(1).fit([[-1], [1]], [0, 1])
    >>> history.mistakes, history.lines.tolist()
    ([1, 0], [[0.0, 0.0], [1.0, 1.0]])
    """

    start: tuple[float, ...]  # the weights and then the bias, before any update
    updates: list[Update]
    mistakes: list[int]  # in each epoch

    @property
    def converged(self) -> bool:
        """Whether a whole epoch passed without a mistake."""
        return self.mistakes[-1] == 0

    @property
    def epochs(self) -> int:
        """The number of epochs that were run."""
        return len(self.mistakes)

    @property
    def lines(self) -> np.ndarray:
        """The boundary w·x + b = 0 as a row (w₀, w₁, …, b), at first and after each update."""
        return np.array([self.start, *((*update.w, update.b) for update in self.updates)])

    def __repr__(self) -> str:
        effort = f"{self.epochs} epoch(s) and {len(self.updates)} update(s)"
        if self.converged:
            return f"Converged after {effort}."
        return (
            f"Did not converge: {self.mistakes[-1]} mistake(s) in the last of {effort}. "
            "Either no line separates the classes, or it needs more epochs."
        )


class Perceptron(Neuron):
    """A neuron on `nin` inputs that gives 1 where w·x + b > 0, and else −1. Weights start at 0.

    >>> corners = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> unit = Perceptron(2)
    >>> unit.fit(corners, [0, 0, 0, 1]).converged, unit.classify(corners).tolist()
    (True, [0, 0, 0, 1])
    """

    def __init__(self, nin: int) -> None:
        super().__init__(nin, "sign", seed=0)
        write_data(self.w, np.zeros(nin))

    def __call__(self, x: Inputs) -> Value:
        return super().__call__(by_name(x, self.features))

    def fit(self, X: Table, y: Table, *, lr: float = 1.0, epochs: int = 100) -> PerceptronHistory:
        """Train by the perceptron rule until an epoch has no mistake, and return the history.

        The samples are taken in order, for at most `epochs` epochs. With the two labels read as
        y = ±1 and the learning rate `lr` as η, each mistake does w ← w + ηyx and b ← b + ηy.
        """
        lr, epochs = setting("lr", lr), count("epochs", epochs)
        samples = Samples(X, len(self.w), self.features)
        self.classes, signs = self._signs(samples.column(y))
        self.features, rows, line = samples.features, samples.rows.tolist(), self._line()
        history = PerceptronHistory(line, [], [])
        try:
            for epoch in range(1, epochs + 1):
                before = len(history.updates)
                for row, (x, sign) in enumerate(zip(rows, signs)):
                    if _fires(line, x) != (sign > 0):
                        line = tuple([w + lr * sign * xi for w, xi in zip(line, x)])
                        history.updates.append(Update(epoch, row, line[:-1], line[-1]))
                history.mistakes.append(len(history.updates) - before)
                if history.converged:
                    break
        finally:
            write_data(self.slots(), np.array(line))
        return history

    def classify(self, X: Table) -> np.ndarray:
        """Return the label for each row of X: of the kind that `fit` was given, or else ±1."""
        samples, line = Samples(X, len(self.w), self.features), self._line()
        high = [_fires(line, x) for x in samples.rows.tolist()]
        return label_array(self.classes or (-1, 1)).take(high[0] if samples.single else high)

    def _line(self) -> tuple[float, ...]:
        """Return the weights and then the bias, which multiplies the 1 at the end of a row."""
        require_leaves(self.slots())
        return tuple(read_data(self.slots()).tolist())

    def _signs(self, y: np.ndarray) -> tuple[Sequence[Any], list[int]]:
        """Return the two classes, and −1 or 1 for each sample's label."""
        if y.ndim > 1:
            raise ValueError(f"a perceptron needs one label a sample, and y has shape {y.shape}")
        labels, known = distinct_labels(y, "y")[0], self.classes or ()
        classes = known if set(labels) <= set(known) else choose_classes(labels, 1)
        if len(classes) != 2:
            raise ValueError(f"a perceptron tells two classes apart, and y has {len(classes)}")
        return classes, (2 * class_indices(y, classes) - 1).tolist()

    def __repr__(self) -> str:
        return f"Perceptron({len(self.w)})"


def _fires(line: Sequence[float], row: Sequence[float]) -> Any:
    """Return whether w·x + b > 0, for a `line` of w and b, and a `row` of x and 1."""
    # The same sum as on Values: a matrix product may round a point on the line to the other side.
    return ops.inner_product.value(line, row) > 0


def separating_lines(model: Neuron | Layer | MLP) -> np.ndarray:
    """Return the line w·x + b = 0 of each neuron in the first layer, as rows (w₀, w₁, …, b).

    `model` is a `Neuron`, a `Layer` or an `MLP`.

    >>> separating_lines(xor_network()).tolist()
    [[1.0, 1.0, -0.5], [-1.0, -1.0, 1.5]]
    """
    first = model.layers[0] if isinstance(model, MLP) else model
    neurons = first.neurons if isinstance(first, Layer) else [first]
    return np.array([read_data([*neuron.w, neuron.b]) for neuron in neurons])


def xor_network() -> MLP:
    """Return a network of sign units that computes XOR of 0s and 1s: OR and NAND, then AND.

    >>> xor_network().classify([[0, 0], [0, 1], [1, 0], [1, 1]]).tolist()
    [-1, 1, 1, -1]
    """
    model = MLP(2, [2, 1], activation="sign", output="sign", seed=0)
    write_data(model.parameters(), np.ravel([[1, 1, -0.5], [-1, -1, 1.5], [1, 1, -1.0]]))
    return model
