"""Reading and checking the arguments of a loss: numbers, Values or traced numbers."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from microgrid import functions, ops
from microgrid.compiler.indexing import pick
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NUMBER, as_float, where

SUM_TOLERANCE = 1e-5  # how far from 1 a distribution's sum may be: float32 rounds this much
_SUM_TOLERANCE_OF_VALUES = 1e-2  # a gradient check nudges them one at a time


def is_traced(x: object) -> bool:
    """Return whether x is a Value under a trace, so that its number may differ at run time."""
    return isinstance(x, Value) and tracer.get() is not None


def is_single(x: object) -> bool:
    """Return whether x is one number or label, as opposed to a sequence of them."""
    return isinstance(x, str) or not isinstance(x, Iterable) or getattr(x, "ndim", 1) == 0


def listed(given: Any) -> list[Any]:
    """Return a sequence as a list, and a single item as a list of one."""
    return [given] if is_single(given) else list(given)


def as_vector(given: Any, size: int | None = None) -> list[Any]:
    """Convert one number or several to a list of Values and floats, of length `size` if given."""
    if getattr(given, "ndim", 1) > 1:
        raise ValueError(
            f"this loss takes one sample's vector, not shape {given.shape}: "
            "call it on each row, and add the results up with mg.sum"
        )
    entries = [x if type(x) is Value else _as_entry(x) for x in listed(given)]
    if not entries:
        raise ValueError("a loss needs at least one number, and was given none")
    if size not in (None, len(entries)):
        raise ValueError(f"expected {size} target(s), one for each output, got {len(entries)}")
    return entries


def _as_entry(x: Any) -> Any:
    if not isinstance(x, Value):
        return as_float(x)
    return x.item() * 1.0 if x.stands_for_number else x


def require(valid: Any, message: str, *details: object) -> None:
    """Raise a ValueError unless `valid`. Under a trace, add a run-time check instead.

    The `details` fill the braces of `message`, and are formatted only if there is an error.
    """
    if is_traced(valid):
        tracer.get().require(valid)
    elif not valid:
        raise ValueError(message.format(*details))


def as_distribution(given: Any, size: int | None = None) -> list[Any]:
    """Check that the entries are at least 0 and sum to 1, and return them as a list.

    Plain numbers are divided by their sum, to remove rounding. Values are kept as they are.
    """
    p = as_vector(given, size)
    numbers = [x.data if isinstance(x, Value) else x for x in p]
    is_plain = all(not isinstance(x, Value) or x.stands_for_number for x in p)
    total, least = functions.sum(numbers), functools.reduce(ops.minimum, numbers)
    tolerance = SUM_TOLERANCE if is_plain else _SUM_TOLERANCE_OF_VALUES
    require(
        (least >= 0) & (abs(total - 1) <= tolerance),
        "{!r:.200} is not a distribution: the entries must be at least 0 and sum to 1. Turn scores "
        "into one with softmax",
        numbers,
    )
    return [x / total for x in p] if is_plain else p


def as_class_index(target: Any, classes: int) -> Any:
    """Check that a target is a valid class index, and return it as an int or a traced number."""
    index: Any = np.asarray(target, object).tolist()
    is_number = isinstance(index, (Value, *NUMBER))
    index = index.data if isinstance(index, Value) else index
    require(
        is_number and (index >= 0) & (index < classes) & (index == index // 1),
        "with {} scores the class must be a whole number from 0 to {}, not {!r:.60}",
        classes,
        classes - 1,
        target,
    )
    return index if is_traced(index) else int(index)


def of_class(entries: Sequence[Any], target: Any) -> Any:
    """Return `entries[target]`, where the target is a class index that may be traced."""
    index = as_class_index(target, len(entries))
    return Value.apply(pick, (index, *entries)) if is_traced(index) else entries[index]


def one_hot(target: Any, classes: int) -> list[Any]:
    """Return a list with 1 at the target's class and 0 at the others."""
    index = as_class_index(target, classes)
    return [where(index == j, 1.0, 0.0) for j in range(classes)]
