"""The built-in losses on whole batches, for the matrix form, with their checks of the model and y.

Outputs s and targets y have a row for each output and a column for each sample. Each loss is
tested against the one of its name in `nn.losses`. The local gradients come from the table of
ops, and only the chain rule is written out. Compiling `nn.losses` would take several array
operations for each class, where these take a few for the whole batch.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.nn import activations, losses
from microgrid.nn.activations import Activation
from microgrid.nn.loss_arguments import SUM_TOLERANCE


class BatchLoss:
    """The interface of a loss in `fit`. In its methods, `output` is the last layer's activation."""

    low = 0.0  # the target of the first of two classes on one output; the second's is 1
    is_binary = False  # whether it reads each output as a choice between two classes
    squashes = False  # whether it takes raw scores, and turns them into probabilities
    takes_classes = False  # whether a y of one column must hold class labels
    needs = ""  # the targets that it `accepts`, in words

    def __init__(self, of_sample: Callable[[Any, Any], Any]) -> None:
        self.of_sample, self.name = of_sample, of_sample.__name__  # the same loss on Values

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the loss summed over the samples, and its gradient with respect to s."""
        raise NotImplementedError

    def accepts(self, y: np.ndarray) -> Any:
        """Return, for each row of y, whether it is a valid target."""
        return True

    def check_model(self, outputs: int, output: Activation) -> None:
        """Raise a ValueError if this loss cannot train a model with these outputs."""
        if self.squashes and activations.squashes(output):
            raise ValueError(
                f"{self.name} squashes raw scores itself, and the model's output has already been "
                f"through {activations.name_of(output)}. Build the model with output=None, "
                'or use loss="squared_error"'
            )

    def check_targets(self, y: np.ndarray, outputs: int, name: str) -> None:
        """Raise a ValueError unless each row of y is a valid target for this loss."""
        if self.takes_classes and y.shape[1] == 1:  # it holds fractions, or too many classes
            self._require(y[:, 0] % 1 == 0, "class labels", y, name)
            raise ValueError(
                f"{name} has {len(np.unique(y))} class(es) and the model has {outputs} output(s): "
                "give it an output for each class, or set model.classes"
            )
        if y.shape[1] != outputs:
            raise ValueError(
                f"{name} has {y.shape[1]} number(s) for each sample and the model has "
                f"{outputs} output(s): give it {y.shape[1]}"
            )
        self._require(self.accepts(y), self.needs, y, name)

    def check_reach(self, low: float, high: float, output: Activation) -> None:
        """Raise a ValueError if the output cannot come near targets from `low` to `high`."""

    def threshold(self, low: float, high: float, output: Activation) -> float:
        """Return the output that divides predictions of the target `low` from those of `high`.

        By default it is the centre of the `output` activation. A subclass may use the targets, or
        return NaN if it cannot tell.
        """
        return activations.centre(output)

    def threshold_of_several(self) -> float | None:
        """Return the threshold of a model with an output for each class.

        It is None if training makes the right class's output the largest, and NaN if it may not.
        """

    def _require(self, valid: Any, need: str, y: np.ndarray, name: str) -> None:
        """Raise a ValueError that names the first row of y that is not `valid`, if there is one."""
        if not np.all(valid):
            row = np.argmin(valid)
            raise ValueError(
                f"{self.name} needs {need}, and row {row} of {name} is {y[row].squeeze()}. For "
                'regression use loss="squared_error"; for several labels a sample, '
                '"binary_cross_entropy"'
            )


class CrossEntropy(BatchLoss):
    """The softmax cross-entropy loss, log Σ exp(s) − y·s."""

    squashes = takes_classes = True
    needs = "labels or rows that are distributions"

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        shifted = s - np.maximum.reduce(s)
        powers = np.exp(shifted)
        total = np.add.reduce(powers)
        log_total = np.log(total)
        (through_exp,) = ops.exp.partials(powers, shifted)
        (through_log,) = ops.log.partials(log_total, total)
        return float(np.add.reduce(log_total) - np.vdot(y, shifted)), through_exp * through_log - y

    def accepts(self, y: np.ndarray) -> Any:
        return is_distribution(y)

    def check_model(self, outputs: int, output: Activation) -> None:
        if outputs == 1:
            raise ValueError(
                "cross_entropy needs an output for each class, and the model has one. Use "
                'loss="binary_cross_entropy" for two classes, or "squared_error" for regression'
            )
        super().check_model(outputs, output)

    def check_targets(self, y: np.ndarray, outputs: int, name: str) -> None:
        super().check_targets(y, outputs, name)
        y /= y.sum(axis=1, keepdims=True)  # the gradient above takes the sum to be exactly 1


class Hinge(BatchLoss):
    """The hinge loss of a support vector machine.

    On one score it is relu(1 − ys). On several it is Σ relu(s − y·s + 1) over the wrong classes.
    """

    low, takes_classes = -1.0, True
    needs = "labels or one-hot rows"

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        single = len(s) == 1
        margin = 1 - y * s if single else (s - np.add.reduce(y * s) + 1) * (1 - y)
        excess = np.maximum(margin, 0)
        (active,) = ops.relu.partials(excess, margin)
        gradient = -y * active if single else active - y * np.add.reduce(active)
        return float(excess.sum()), gradient

    def accepts(self, y: np.ndarray) -> Any:
        return is_distribution(y) & (y % 1 == 0).all(axis=1)


class BinaryCrossEntropy(BatchLoss):
    """The logistic loss softplus(s) − ys, computed so that large scores do not cancel."""

    is_binary = squashes = True
    needs = "two labels or numbers from 0 to 1"

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        softplus = np.logaddexp(0, s)
        (through_softplus,) = ops.softplus.partials(softplus, s)
        loss = np.vdot(y, np.logaddexp(0, -s)) + np.vdot(1 - y, softplus)
        return float(loss), through_softplus - y

    def accepts(self, y: np.ndarray) -> Any:
        return ((y >= 0) & (y <= 1)).all(axis=1)


class SquaredError(BatchLoss):
    """Half the squared error, ½ (s − y)·(s − y)."""

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        error = s - y
        square = np.vdot(error, error)
        through_either, _ = ops.mul.partials(square, error, error)  # the ½ cancels the other's
        return 0.5 * float(square), through_either

    def check_reach(self, low: float, high: float, output: Activation) -> None:
        floor, ceiling = activations.output_range(output)
        # A little noise beyond the range does no harm. Half of y's span beyond it does.
        if (low < floor or high > ceiling) and not floor < (low + high) / 2 < ceiling:
            raise ValueError(
                f"y runs from {low:g} to {high:g}, and a {output} output only from {floor} to "
                f"{ceiling}. Bring y into that range, or build the model with output=None"
            )

    def threshold(self, low: float, high: float, output: Activation) -> float:
        return (low + high) / 2


_BUILT_IN = (
    CrossEntropy(losses.cross_entropy),
    Hinge(losses.hinge),
    BinaryCrossEntropy(losses.binary_cross_entropy),
    SquaredError(losses.squared_error),
)
BY_NAME = {loss.name: loss for loss in _BUILT_IN}


def is_distribution(y: np.ndarray) -> Any:
    """Return, for each row of y, whether its entries are at least 0 and sum to 1."""
    return (y >= 0).all(axis=1) & (abs(y.sum(axis=1) - 1) <= SUM_TOLERANCE)
