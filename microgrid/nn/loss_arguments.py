"""Reading and checking what a loss is given: numbers, Values, labels, or stand-ins in a trace."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from microgrid import functions, ops
from microgrid.compiler.tape.indexing import can_pick
from microgrid.compiler.trace import Given
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.nn.labels import Label
from microgrid.operation import NUMBER, as_float, where

SUM_TOLERANCE = 1e-5  # how far from 1 a distribution's sum may be: float32 rounds this much
_SUM_TOLERANCE_OF_VALUES = 1e-2  # a gradient check nudges them one at a time


def is_traced(x: object) -> bool:
    """Whether x stands for numbers that `compile` will be given later."""
    return isinstance(x, Value) and tracer.get() is not None


def is_single(x: object) -> bool:
    return isinstance(x, str) or not isinstance(x, Iterable) or getattr(x, "ndim", 1) == 0


def listed(given: Any) -> list[Any]:
    return [given] if is_single(given) else list(given)


def as_vector(given: Any, size: int | None = None) -> list[Any]:
    """One number or several as a list of Values and floats."""
    if getattr(given, "ndim", 1) > 1:
        raise ValueError(
            f"this loss takes one sample's vector, not shape {given.shape}: "
            "call it on each row, and add the results up with mg.sum"
        )
    entries = [x if isinstance(x, Value) else as_float(x) for x in listed(given)]
    if not entries:
        raise ValueError("a loss needs at least one number, and was given none")
    if size not in (None, len(entries)):
        raise ValueError(f"expected {size} target(s), one for each output, got {len(entries)}")
    return entries


def paired(outputs: Any, target: Any) -> tuple[Any, Any]:
    """A matrix of outputs and its targets as vectors, for a loss that adds over the entries."""
    if getattr(outputs, "ndim", 1) < 2:
        return outputs, target
    if np.shape(target) != outputs.shape:
        raise ValueError(
            f"outputs of shape {outputs.shape} need targets of that shape, not {np.shape(target)}"
        )
    return outputs.ravel(), np.ravel(target)


def as_targets(target: Any, outputs: int) -> list[Any]:
    """A number for each output. A label is 0 or 1 on one output, and one-hot on several."""
    if isinstance(target, Label):
        index = target.class_index
        target = index if outputs == 1 else one_hot(index, outputs)
    return as_vector(target, outputs)


def checked(y: Any, valid: Any, need: str) -> Any:
    """y, if it is valid. Generated code divides by 0 where it is not, and the engine says why."""
    if is_traced(y):
        return y / where(valid, 1.0, 0.0)
    if not valid:
        raise ValueError(f"{need}, not {y!r}")
    return y


def as_distribution(given: Any, size: int | None = None) -> list[Any]:
    p = as_vector(given, size)
    if any(map(is_traced, p)):
        return _traced_distribution(p) if can_pick() else p
    numbers = [x.data if isinstance(x, Value) else x for x in p]
    plain, total = not any(isinstance(x, Value) for x in p), math.fsum(numbers)
    if min(numbers) < 0 or not abs(total - 1) <= (
        SUM_TOLERANCE if plain else _SUM_TOLERANCE_OF_VALUES
    ):
        raise ValueError(
            f"{np.array(numbers)} is not a distribution: the entries must be at least 0 and sum "
            "to 1. Turn scores into one with softmax"
        )
    return [x / total for x in p] if plain else p


def _traced_distribution(p: list[Any]) -> list[Any]:
    """The checks above, for a tape. A sample's numbers are Given."""
    plain = all(isinstance(x, Given) or not isinstance(x, Value) for x in p)
    total, least = functions.sum(p), functools.reduce(ops.minimum, p)
    valid = (least >= 0) & (
        abs(total - 1) <= (SUM_TOLERANCE if plain else _SUM_TOLERANCE_OF_VALUES)
    )
    divisor = where(valid, total if plain else 1.0, 0.0)
    return [x / divisor for x in p]


def as_class_index(target: Any, classes: int) -> int:
    index = target.data if isinstance(target, Value) else np.asarray(target, object).tolist()
    if not isinstance(index, NUMBER) or float(index) not in range(classes):
        raise ValueError(
            f"with {classes} scores the class must be a whole number from 0 to {classes - 1}, "
            f"not {target!r:.60}"
        )
    return int(float(index))


def one_hot(target: Any, classes: int) -> list[Any]:
    hits = [where(target == j, 1.0, 0.0) for j in range(classes)]
    total = functions.sum(hits)  # 0 for a class that does not exist, so dividing by it raises
    return [hit / total for hit in hits]
