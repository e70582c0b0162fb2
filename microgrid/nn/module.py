"""`Module`: the base of every model, microgrid's or your own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn import prediction
from microgrid.nn.data import Name, Table
from microgrid.nn.history import History


class Module:
    """The base class of every model.

    A subclass lists its Values or Arrays in `parameters`. If it also defines `__call__` on one
    sample, it can be trained by `fit`, and `predict` and `classify` work on it.

    >>> class Line(Module):
    ...     def __init__(self):
    ...         self.w, self.b = Value(2.0), Value(1.0)
    ...     def __call__(self, x):
    ...         return self.w * x[0] + self.b
    ...     def parameters(self):
    ...         return [self.w, self.b]
    >>> Line().predict([[0], [3]])
    array([1., 7.])
    """

    # What `fit` notes about its data and its run.
    classes: Sequence[Any] | None = None  # the label of each output; low and high for one output
    threshold: float | None = None  # an output above it is of the high class; NaN if unknown
    features: Sequence[Name] | None = None  # the columns of X, if it was a data frame
    target_names: Sequence[Name] | None = None  # those of y, if it had several
    history: History | None = None

    def parameters(self) -> list[Value]:
        """Return every Value that training changes. A tied one is listed once."""
        return []

    def zero_grad(self) -> None:
        """Set every parameter's `grad` to 0, as is needed before each `backward()`."""
        for parameter in self.parameters():
            parameter.grad = 0.0

    def predict(self, X: Table) -> np.ndarray:
        """Return the model's outputs for each row of X as a plain array, with dropout off.

        Its shape is samples × outputs, or it is flat if the model has one output.
        """
        return prediction.predict(self, X)

    def classify(self, X: Table) -> np.ndarray:
        """Return the predicted label for each row of X, of the kind that `fit` was given.

        The largest output decides, unless `threshold` is set. `classes` gives the labels.
        """
        return prediction.classify(self, X)
