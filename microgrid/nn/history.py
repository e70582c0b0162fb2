"""The record of a run of `fit` or `train`."""

from dataclasses import dataclass, field
from typing import Literal

CURVES = ("loss", "accuracy", "validation_loss", "validation_accuracy")


@dataclass(repr=False)
class History:
    """Each curve has an entry for each epoch, or is empty if it does not apply.

    `loss` and `accuracy` are means over the epoch's batches, each taken just before its step.
    `loss` includes the L2 penalty. The validation curves are taken at the epoch's end, without it.
    """

    loss: list[float] = field(default_factory=list)
    accuracy: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    validation_accuracy: list[float] = field(default_factory=list)
    best_epoch: int | None = None  # from 1: the one with the lowest validation loss
    steps: int = 0
    stopped: Literal["finished", "early", "diverged", "interrupted"] | None = None
    backend: Literal["native", "numpy", "engine"] | None = None  # "engine" if any sample was there

    @property
    def epochs(self) -> int:
        return len(self.loss)

    @property
    def curves(self) -> dict[str, list[float]]:
        """The curves that have entries, by name."""
        return {name: getattr(self, name) for name in CURVES if getattr(self, name)}

    def latest(self) -> list[str]:
        return [f"{name}={curve[-1]:.4g}" for name, curve in self.curves.items()]

    def __repr__(self) -> str:
        best = [] if self.best_epoch is None else [f"best_epoch={self.best_epoch}"]
        parts = [f"epochs={self.epochs}", *self.latest(), *best, f"stopped={self.stopped!r}"]
        return f"History({', '.join(parts)})"
