"""`Run`: the options that `fit` and `train` share, checked, and the history so far."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from microgrid.compiler import native
from microgrid.nn import noise
from microgrid.nn.data import count
from microgrid.nn.history import History
from microgrid.optim import Optimizer

_BACKENDS = [None, "numpy", "native", "engine"]  # a run is known by the last of these that it used


@dataclass
class Run:
    """The checked options of one call of `fit` or `train`, and its history so far."""

    optimizer: Optimizer
    draws: np.random.Generator
    epochs: int
    batch_size: int | None
    validation: Any
    patience: int | None
    jit: bool | None
    progress: bool | None
    callback: Callable[[History], object] | None
    history: History = field(default_factory=History)
    epoch: int = 0  # from 0: the one that is running, or being validated

    def __post_init__(self) -> None:
        self.epochs = count("epochs", self.epochs)
        if self.batch_size is not None:
            self.batch_size = count("batch_size", self.batch_size)
        if self.patience is not None:
            self.patience = count("patience", self.patience)
            if self.validation is None:
                raise ValueError(
                    "patience watches the validation loss: pass validation=0.2, or held-out data, "
                    "which is (X, y) for fit and samples for train"
                )
        if self.callback is not None and not callable(self.callback):
            raise TypeError(
                f"callback must be a function of the history, not {self.callback!r:.60}"
            )
        if not isinstance(self.optimizer, Optimizer):
            raise TypeError(
                "optimizer must be one made on the model's parameters, such as "
                f"optim.Adam(model.parameters(), lr=0.01), not {self.optimizer!r:.60}"
            )
        if type(self.optimizer).step is not Optimizer.step:
            raise TypeError(
                f"{type(self.optimizer).__name__} has a step() of its own, which training would "
                "not call. Give it a rule instead, or use it in a loop on Values"
            )
        self.optimizer.require_same_values()
        if self.jit:
            native.load()  # say now if llvmlite is missing

    def note_backend(self, backend: Any) -> None:
        """Set the history's `backend`, unless it has a later one of numpy, native and engine."""
        self.history.backend = max(self.history.backend, backend, key=_BACKENDS.index)

    @property
    def volatile(self) -> list[tuple[Any, str]]:
        """The attributes that training changes, as (object, name). A tape must not read them."""
        names = ["steps", "state"] if self.optimizer.is_built_in else vars(self.optimizer)
        changing = [(self.optimizer, name) for name in names if name not in ("params", "_arrays")]
        return changing + [(self.history, name) for name in vars(self.history)]

    def batch_for(self, size: int) -> int:
        """Return the batch size for a training set of `size` samples."""
        return min(self.batch_size or size, size)

    def is_native(self, repays_compiling: bool) -> bool:
        """Return whether to use native code: as `jit` says, or else if it pays and is installed."""
        return repays_compiling and native.is_available() if self.jit is None else bool(self.jit)

    def noise_keys(self, samples: np.ndarray) -> np.ndarray:
        """Return the key that seeds each of these samples' random numbers in this epoch."""
        return noise.hashed(self._key, samples + (self.epoch << 32))

    @functools.cached_property
    def _key(self) -> Any:
        spare = self.draws.spawn(1)[0]  # so that the shuffles do not depend on it
        return spare.integers(2**64, size=1, dtype=np.uint64)
