"""`Array`: a NumPy array of Values."""

import numpy as np


class Array(np.ndarray):
    """A NumPy array of Values, whose `data` and `grad` are arrays of floats."""

    @property
    def data(self) -> np.ndarray:  # type: ignore[override]
        return np.array([x.data for x in self.flat], float).reshape(self.shape)

    @property
    def grad(self) -> np.ndarray:
        return np.array([x.grad for x in self.flat], float).reshape(self.shape)
