"""The record of a run of `fit` or `train`."""

from dataclasses import dataclass, field
from typing import Literal

CURVES = ("loss", "accuracy", "validation_loss", "validation_accuracy")


@dataclass(repr=False)
class History:
    """The learning curves and the outcome of one run of `fit` or `train`.

    Each curve is a list with an entry for each epoch, or is empty if it does not apply.

    Attributes:
        loss: The mean over the epoch's batches, each taken just before its step. It includes the
            L2 penalty.
        accuracy: The share of those batches' samples that were classified correctly.
        validation_loss: The loss on the held-out samples at the epoch's end, without the penalty.
        validation_accuracy: The accuracy on the held-out samples at the epoch's end.
        best_epoch: The epoch with the lowest validation loss, counted from 1.
        steps: The number of optimizer steps taken.
        stopped: Why the run ended: "finished", "early", "diverged" or "interrupted".
        backend: Where it ran: "native", "numpy", or "engine" if any sample ran on Values.

    >>> from microgrid import nn
    >>> history = nn.fit(nn.MLP(1, [2], seed=0), [-1, 1], ["low", "high"], epochs=3)
    >>> history.epochs, list(history.curves), history.stopped
    (3, ['loss', 'accuracy'], 'finished')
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
        """The number of epochs that have finished."""
        return len(self.loss)

    @property
    def curves(self) -> dict[str, list[float]]:
        """A dict of the learning curves that have entries, by name."""
        return {name: getattr(self, name) for name in CURVES if getattr(self, name)}

    def latest(self) -> list[str]:
        """Return a list with each curve's last entry as text, such as "loss=0.25"."""
        return [f"{name}={curve[-1]:.4g}" for name, curve in self.curves.items()]

    def __repr__(self) -> str:
        best = [] if self.best_epoch is None else [f"best_epoch={self.best_epoch}"]
        parts = [f"epochs={self.epochs}", *self.latest(), *best, f"stopped={self.stopped!r}"]
        return f"History({', '.join(parts)})"
