"""A list of parameters: checking it, and moving its numbers to and from one array."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from microgrid.core.node import writes
from microgrid.core.tracing import refuse_under_trace
from microgrid.engine import Value


def flattened(params: Iterable[Any]) -> list[Any]:
    """Return a flat list of parameters, with each array replaced by its entries."""
    return [x for p in params for x in (p.flat if isinstance(p, np.ndarray) else [p])]


def require_leaves(params: Sequence[object]) -> None:
    """Raise an error unless every parameter is a leaf Value."""
    for parameter in params:
        if not isinstance(parameter, Value):
            raise TypeError(
                f"a parameter must be a Value, not {parameter!r:.60}: "
                "wrap it in one, or several in mg.array"
            )
        if parameter.op is not None:
            raise ValueError(
                f"a parameter must be a leaf, and {parameter!r} is the output of "
                f"{parameter.op.name}. Change a parameter through its .data, as in w.data -= 0.1"
            )


def distinct(params: list[Value]) -> list[Value]:
    """Return the parameters in order, without repeats."""
    return params if len(set(params)) == len(params) else list(dict.fromkeys(params))


# These two use `_data` itself: on a large network the `data` property costs as much as 30 steps.


def read_data(params: Sequence[Value]) -> np.ndarray:
    """Return the parameters' numbers as one float array."""
    refuse_under_trace("reads a model's numbers, as predict and an optimizer's step do")
    return np.fromiter(map(operator.attrgetter("_data"), params), float, len(params))


def write_data(params: Sequence[Value], numbers: np.ndarray) -> None:
    """Write an array's numbers into the parameters."""
    writes["data"] += 1
    for parameter, number in zip(params, numbers.tolist()):
        parameter._data = number
