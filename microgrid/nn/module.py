"""`Module`: the base of every model, microgrid's or your own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn import prediction
from microgrid.nn.data import Name, Table
from microgrid.nn.history import History


class Module:
    """Anything with parameters. One that can be called on a sample can be given to `fit`."""

    # What `fit` notes about its data and its run.
    classes: Sequence[Any] | None = None  # the label of each output; low and high for one output
    threshold: float | None = None  # an output above it is of the high class; NaN if unknown
    features: Sequence[Name] | None = None  # the columns of X, if it was a data frame
    target_names: Sequence[Name] | None = None  # those of y, if it had several
    history: History | None = None

    def parameters(self) -> list[Value]:
        """Every Value that training changes. A tied one is listed once."""
        return []

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = 0.0

    def predict(self, X: Table) -> np.ndarray:
        """The outputs for each row of X, with dropout off. They are flat if there is one a row."""
        return prediction.predict(self, X)

    def classify(self, X: Table) -> np.ndarray:
        """The label for each row of X, of the kind that `fit` was given."""
        return prediction.classify(self, X)
