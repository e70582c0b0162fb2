"""`train`: mini-batch training of any function of Values."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn.data import Seed, generator
from microgrid.nn.history import History
from microgrid.nn.loop import Loop, hold_out
from microgrid.nn.objective import SampleObjective
from microgrid.nn.on_values import alone
from microgrid.optim import Optimizer

SampleLoss = Callable[[Any], Value | float]


def train(
    loss: SampleLoss,
    samples: Iterable[Any],
    optimizer: Optimizer,
    *,
    epochs: int = 1,
    batch_size: int | None = 1,
    validation: Iterable[Any] | float | None = None,
    patience: int | None = None,
    seed: Seed = None,
    jit: bool | None = None,
    progress: bool | None = None,
    callback: Callable[[History], object] | None = None,
) -> History:
    """Train the optimizer's Values on the mean of `loss(sample)`, and return the history.

    samples: numbers, whole numbers, or lists, tuples, dicts and arrays of them, of any length.
    validation: more samples, or the share of the samples to hold out.
    The other options are those of `fit`.

    >>> from microgrid.optim import SGD
    >>> w = Value(0.0)
    >>> def loss(sample):
    ...     x, y = sample
    ...     return (w * x - y) ** 2
    >>> history = train(loss, [(1.0, 3.0), (2.0, 6.0)], SGD([w], lr=0.1), epochs=20)
    >>> round(w.data, 6)
    3.0
    """
    if not callable(loss):
        raise TypeError(f"loss must be a function of one sample, not {loss!r:.60}")
    if patience is not None and validation is None:
        raise ValueError("patience watches the validation loss: pass validation=0.2, or samples")
    loop = Loop(optimizer, generator(seed), epochs, batch_size, patience, jit, progress, callback)
    given = _listed(samples, "samples")
    size = len(given)
    training, held_out = np.arange(size), np.arange(0)
    if isinstance(validation, Iterable):
        given += _listed(validation, "validation")
        held_out = np.arange(size, len(given))
    elif validation is not None:
        training, held_out = hold_out(validation, size, loop.draws)

    def name(index: int) -> str:
        return f"sample {index}" if index < size else f"validation sample {index - size}"

    return loop.run(SampleObjective(alone(loss), given, training, held_out, name, loop))


def _listed(samples: Iterable[Any], name: str) -> list[Any]:
    is_table = hasattr(samples, "columns")  # a data frame would give its column names
    if is_table or isinstance(samples, str | Mapping) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{name} must be a list with an entry for each sample, such as list(zip(X, y)) or a "
            f"data frame's .to_numpy(), not a {type(samples).__name__}"
        )
    if not (listed := list(samples)):
        raise ValueError(f"{name} is empty. For a loss that needs no data, pass [None]")
    return listed
