"""The losses of a whole batch, for the matrix form. Each is tested against its twin on Values.

Outputs s and targets y have a row for each output and a column for each sample. A batch loss
returns the sum over the samples, and its gradient with respect to s.

As in a layer's backward pass, the local gradients come from the table of ops and only the chain
rule is written out. Compiling the twins would take several array operations for each class, where
these take a few for the whole batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.nn import losses
from microgrid.nn.own import OwnFunction

Loss = str | Callable[[Any, Any], Any]
BatchLoss = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]


def cross_entropy(s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """log Σ exp(s) − y·s"""
    shifted = s - np.maximum.reduce(s)
    powers = np.exp(shifted)
    total = np.add.reduce(powers)
    log_total = np.log(total)
    (through_exp,) = ops.exp.partials(powers, shifted)
    (through_log,) = ops.log.partials(log_total, total)
    return float(np.add.reduce(log_total) - np.vdot(y, shifted)), through_exp * through_log - y


def hinge(s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """relu(1 − ys) on one score, and on several Σ relu(s − y·s + 1) over the wrong classes."""
    single = len(s) == 1
    margin = 1 - y * s if single else (s - np.add.reduce(y * s) + 1) * (1 - y)
    excess = np.maximum(margin, 0)
    (active,) = ops.relu.partials(excess, margin)
    gradient = -y * active if single else active - y * np.add.reduce(active)
    return float(excess.sum()), gradient


def binary_cross_entropy(s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """softplus(s) − ys, added up in a form where large scores do not cancel."""
    softplus = np.logaddexp(0, s)
    (through_softplus,) = ops.softplus.partials(softplus, s)
    loss = np.vdot(y, np.logaddexp(0, -s)) + np.vdot(1 - y, softplus)
    return float(loss), through_softplus - y


def squared_error(s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """½ (s − y)·(s − y)"""
    error = s - y
    square = np.vdot(error, error)
    through_either, _ = ops.mul.partials(square, error, error)  # the ½ cancels the other factor's
    return 0.5 * float(square), through_either


BY_NAME: dict[str, BatchLoss] = {
    loss.__name__: loss for loss in (cross_entropy, hinge, binary_cross_entropy, squared_error)
}


def standard(loss: Any) -> Loss:
    """What the user passed, checked, with each built-in loss as its name."""
    if callable(loss):
        return next((name for name in BY_NAME if loss is getattr(losses, name)), loss)
    name = str(loss).lower().replace("-", "_").replace(" ", "_")
    if name not in BY_NAME:
        raise ValueError(
            f"there is no loss {loss!r}. Use one of {', '.join(BY_NAME)}, "
            "or a function of (scores, target)"
        )
    return name


class OwnLoss:
    """A loss that the user wrote on Values, for `outputs` scores and `targets` numbers a sample.

    `labels` are the ints that a single target stands for, if it is a class.
    """

    def __init__(
        self, function: Callable[[Any, Any], Any], outputs: int, targets: int, labels: Sequence[int]
    ) -> None:
        def of_sample(scores: Any, target: Any) -> Any:
            scores = scores[0] if outputs == 1 else losses.ByClass(scores)
            return function(scores, target if targets == 1 else list(target))

        example = [0.0] * outputs, 0.0 if targets == 1 else [0.0] * targets
        self.own = OwnFunction(of_sample, example, labels)

    def __call__(self, s: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
        if self.own.labels and not (y % 1).any():
            y = y.astype(int)
        each, gradient = self.own.batch(s.T, y[0] if len(y) == 1 else y.T)
        return float(each.sum()), gradient.T
