"""The record of a run of `fit`, and the progress bar that shows it growing."""

import sys
import time
from dataclasses import dataclass, field
from typing import Any, Literal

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


class Progress:
    """A bar over the epochs. With `show=None` it appears after a second, if someone can see it."""

    def __init__(self, history: History, epochs: int, show: bool | None) -> None:
        self.history, self.epochs = history, epochs
        in_notebook = "ipykernel" in sys.modules
        self.stream = sys.stdout if in_notebook else sys.stderr  # Jupyter paints stderr red
        self.show = show or (show is None and (in_notebook or sys.stderr.isatty()))
        self.due = 0.0 if show else time.monotonic() + 1
        self.bar: Any = None
        self.update()

    def update(self) -> None:
        if not self.show or time.monotonic() < self.due:
            return
        if self.bar is None:
            from tqdm import tqdm

            done = self.history.epochs
            self.bar = tqdm(total=self.epochs, initial=done, unit="epoch", file=self.stream)
        self.bar.set_postfix_str(", ".join(self.history.latest()), refresh=False)
        self.bar.update(self.history.epochs - self.bar.n)
        self.due = time.monotonic() + 0.1

    def close(self) -> None:
        if self.bar is not None:
            self.due = 0.0
            self.update()
            self.bar.close()
