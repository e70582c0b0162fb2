"""Indexing an Array by traced whole numbers.

Each entry of the result is a `pick` node, which chooses among the possible entries when the code
runs. One trace therefore serves every index.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.arrays.values import as_result
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import Op, where
from microgrid.symbolic import symbols


def _picked(index: Any, *options: Any) -> Any:
    """Return `options[index]`, for a float index or a symbolic one.

    A float index that is out of range gives NaN.
    """
    if isinstance(index, float):
        return options[int(index)] if 0 <= index < len(options) else math.nan
    chosen = options[0]
    for place, option in enumerate(options[1:], 1):
        chosen = where(index == place, option, chosen)
    return chosen


pick = Op(
    "pick",
    _picked,
    lambda y, *xs: (0.0, *(where(xs[0] == j, 1.0, 0.0) for j in range(len(xs) - 1))),
    flat=True,
)


def look_up(array: np.ndarray, index: Any) -> Any:
    """Return `array[index]` as `pick` nodes, for an index that holds traced whole numbers.

    To find the layout of the result, each traced index is replaced by its position, and NumPy's
    own indexing is applied to that.
    """
    parts = index if isinstance(index, tuple) else (index,)
    shape, places, indices = list(array.shape), list(parts), {}
    for position, part in enumerate(parts):
        if trees.values_in(part):
            part = np.asarray(part, object)
            is_from_end = any(x is ... for x in parts[:position])
            axis = array.ndim - _axes(parts[position:]) if is_from_end else _axes(parts[:position])
            indices[axis] = [_from_front(x, shape[axis]) for x in part.flat]
            shape[axis], places[position] = part.size, np.arange(part.size).reshape(part.shape)
    sources = [np.broadcast_to(x, shape)[*places] for x in np.indices(shape, sparse=True)]

    def entry(*place: int) -> Value:
        first, *others = indices
        chosen = indices[first][place[first]]
        for axis in others:
            chosen = chosen * array.shape[axis] + indices[axis][place[axis]]
        options = array[*[slice(None) if axis in indices else i for axis, i in enumerate(place)]]
        return Value.apply(pick, (chosen, *options.ravel().tolist()))

    return as_result(np.asarray(np.frompyfunc(entry, array.ndim, 1)(*sources), object))


def assign(array: np.ndarray, index: Any, given: Any) -> None:
    """Perform `array[index] = given` for a traced index, by a `select` at each candidate entry."""
    picks = np.asarray(look_up(np.arange(array.size).reshape(array.shape), index), object)
    for node, new in zip(picks.flat, np.broadcast_to(np.asarray(given, object), picks.shape).flat):
        chosen, *places = node.operands
        for option, place in enumerate(map(int, places)):
            array.flat[place] = Value.apply(
                symbols.select, (chosen == option, new, array.flat[place])
            )


def _axes(parts: Sequence[Any]) -> int:
    """Return how many of an array's axes these parts of an index consume."""
    return sum(np.ndim(x) if np.asarray(x).dtype == bool else x is not None for x in parts)


def _from_front(index: Any, length: int) -> Any:
    """Return a traced index counted from the front, and add a check that it is in range."""
    index = Value(index)
    tracer.get().require((index >= -length) & (index < length))
    return where(index < 0, index + length, index)
