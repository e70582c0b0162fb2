"""The loss of one sample on Values, with the outputs that are wanted beside it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.nn import losses
from microgrid.nn.targets import Targets, Task
from microgrid.nn.user_loss import UserLoss


def alone(loss: Callable[[Any], Any]) -> Callable[[Any], Sequence[Any]]:
    return lambda sample: [loss(sample)]


def outputs_of(model: Callable[[Any], Any], row: Sequence[Any]) -> list[Any]:
    return list(np.asarray(model(row), object).flat)


def of_model(model: Any, task: Task, l2: float) -> Callable[[Any], Sequence[Any]]:
    """For a sample that is a row, its entry of `sample_targets`, and 1 if it bears the penalty."""
    is_lone = _takes_class(task)
    if isinstance(task.loss, UserLoss):
        loss, is_lone = task.loss.compiled.function, is_lone or task.shape in ((), (1,))
    else:
        loss = getattr(losses, task.loss.name)

    def of_sample(sample: Any) -> Sequence[Any]:
        row, target, share = sample
        scores = outputs_of(model, list(row))
        total = loss(list(scores), target[0] if is_lone else list(target))
        if l2:
            total = total + losses.l2(model, l2 * share)
        return [total, *scores]

    return of_sample


def sample_targets(task: Task, targets: Targets) -> np.ndarray:
    """A row for each sample: its class, or its numbers."""
    if _takes_class(task):
        return targets.codes[:, np.newaxis]
    return targets.columns(slice(None)).T


def _takes_class(task: Task) -> bool:
    return task.has_labels and (
        isinstance(task.loss, UserLoss) or task.loss.name == "cross_entropy"
    )
