"""Whole numbers while a tape is recorded. To index an Array by one is an op, so any can follow."""

import math
from typing import Any

import numpy as np

from microgrid.arrays.values import as_result
from microgrid.compiler.trace import Trace
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import Op, where

pick = Op(
    "pick",
    lambda index, *options: options[int(index)] if index in range(len(options)) else math.nan,
    lambda y, *xs: (0.0, *(where(xs[0] == j, 1.0, 0.0) for j in range(len(xs) - 1))),
    flat=True,
)


class IndexingTrace(Trace):
    """A trace in which a `Given` may index an Array."""

    def look_up(self, array: Any, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        traced = [axis for axis, part in enumerate(parts) if _is_traced(part)]
        if len(traced) > 1 and all(isinstance(part, Value | int | slice) for part in parts):
            if traced[0] == 0:
                return array[parts[0]][parts[1:]]
        elif len(traced) == 1 and all(map(_takes_one_axis, parts)):
            return _picked(np.asarray(array), parts, traced[0])
        return super().look_up(array, index)


def can_pick() -> bool:
    return isinstance(tracer.get(), IndexingTrace)


def _is_traced(part: object) -> bool:
    return any(isinstance(x, Value) for x in np.asarray(part, object).flat)


def _takes_one_axis(part: object) -> bool:
    return part is not None and part is not Ellipsis and np.asarray(part).dtype != bool


def _picked(array: np.ndarray, parts: tuple[Any, ...], axis: int) -> Any:
    """NumPy itself says where each entry goes, given an axis with a place for each index."""
    given = np.asarray(parts[axis], object)
    indices, lanes = given.ravel().tolist(), np.moveaxis(array, axis, -1)
    shape = (*array.shape[:axis], len(indices), *array.shape[axis + 1 :])
    places = (*parts[:axis], np.arange(len(indices)).reshape(given.shape), *parts[axis + 1 :])
    sources = [np.broadcast_to(x, shape)[places] for x in np.indices(shape, sparse=True)]

    def entry(*place: int) -> Value:
        index, options = indices[place[axis]], lanes[place[:axis] + place[axis + 1 :]]
        chosen: Value = (
            Value.apply(pick, (index, *options.tolist()))
            if isinstance(index, Value)
            else options[index]
        )
        return chosen

    return as_result(np.asarray(np.frompyfunc(entry, array.ndim, 1)(*sources), object))
