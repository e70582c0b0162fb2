"""The losses of a whole batch, for the matrix form. Each is tested against its twin on Values.

Outputs s and targets y have a row for each output and a column for each sample. A batch loss
returns the sum over the samples, and its gradient with respect to s.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid import functions, ops
from microgrid.derivatives import scalar_result
from microgrid.engine import Value
from microgrid.nn import losses
from microgrid.nn.own import OwnFunction
from microgrid.operation import Array

Loss = str | Callable[[Any, Any], Any]
BatchLoss = Callable[[Array, Array], tuple[float, Array]]


def cross_entropy(s: Array, y: Array) -> tuple[float, Array]:
    shifted = s - np.maximum.reduce(s)
    powers = np.exp(shifted)
    total = np.add.reduce(powers)
    return float(np.add.reduce(np.log(total)) - np.vdot(y, shifted)), powers / total - y


def hinge(s: Array, y: Array) -> tuple[float, Array]:
    margin = 1 - y * s if len(s) == 1 else (s - np.add.reduce(y * s) + 1) * (1 - y)
    excess = np.maximum(margin, 0)
    (active,) = ops.relu.partials(excess, margin)
    return float(excess.sum()), -y * active if len(s) == 1 else active - y * np.add.reduce(active)


def binary_cross_entropy(s: Array, y: Array) -> tuple[float, Array]:
    loss = np.vdot(y, np.logaddexp(0, -s)) + np.vdot(1 - y, np.logaddexp(0, s))
    return float(loss), ops.sigmoid(s) - y


def squared_error(s: Array, y: Array) -> tuple[float, Array]:
    error = s - y
    return 0.5 * float(np.vdot(error, error)), error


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
    """A loss that the user wrote on Values.

    With `classes`, y is a row of class indices. The function then gets each as a Python int, so
    that `scores[target]` works.
    """

    def __init__(self, function: Callable[[Any, Any], Any], classes: int = 0) -> None:
        def of_class(scores: Any, index: int) -> Value:
            return scalar_result(function(scores, index))

        def of_sample(scores: Any, y: Any) -> Any:
            scores, y = (x[0] if len(x) == 1 else list(x) for x in (scores, y))
            if not classes:
                return function(scores, y)
            return functions.sum(
                functions.where(y == index, functools.partial(of_class, scores, index), 0.0)
                for index in range(classes)
            )

        self.own = OwnFunction(of_sample)

    def __call__(self, s: Array, y: Array) -> tuple[float, Array]:
        each, gradient = self.own.batch(s.T, y.T)
        return float(each.sum()), gradient.T

    def captured(self, outputs: int, targets: int) -> set[Value]:
        return self.own.captured([0.0] * outputs, [0.0] * targets)
