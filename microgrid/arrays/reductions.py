"""NumPy's reductions on Values: sum, prod, max, min, mean, var and std.

Parameters have NumPy's names. `where` and `initial` become ops of their own around the plain
reduction, so that a formula shows them.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays import operations
from microgrid.arrays.operations import Axis, Lane
from microgrid.arrays.values import as_array, as_result
from microgrid.core.blocks import Block, entries
from microgrid.core.node import snapshot, weighted_sum
from microgrid.engine import Value
from microgrid.operation import Op


def _total(lane: Lane) -> Value:
    """Add up a list of entries as one node."""
    return Value.apply(ops.total, lane)


def _extreme(of_two: Op, of_many: Op, lane: Lane) -> Any:
    """Return the largest or the smallest of a list of entries, as one node.

    A chain of `of_two` would share the gradient of three tied entries as ¼, ¼ and ½.
    """
    return Value.apply(of_many, lane) if len(lane) > 2 else operations.fold(of_two, lane)


# For each ufunc, the name of its reduction, and the function that reduces one lane of entries.
BY_UFUNC: dict[np.ufunc, tuple[str, Callable[[Lane], Any]]] = {
    np.add: ("sum", _total),
    np.multiply: ("prod", lambda lane: operations.fold(ops.mul, lane)),
    np.maximum: ("max", lambda lane: _extreme(ops.maximum, ops.largest, lane)),
    np.minimum: ("min", lambda lane: _extreme(ops.minimum, ops.smallest, lane)),
}


def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Axis = 0,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """Implement a ufunc's `reduce`, and so also `np.sum`, `np.prod`, `np.max` and `np.min`."""
    name, on_lane = BY_UFUNC[ufunc]
    neutral = initial if ufunc.identity is None else ufunc.identity
    if where is not True:
        if neutral is None:
            raise ValueError(f"{name} needs an initial beside where, since it may pick nothing")
        a = np.where(np.broadcast_to(where, a.shape), a, neutral)
    if a.size:
        result = operations.reduce(name, on_lane, a, axis, keepdims)
    else:  # then NumPy knows the answer, or that there is none
        empty = ufunc.reduce(np.empty(a.shape), axis, keepdims=keepdims, initial=neutral)
        result = as_result(as_array(empty))
    return result if initial is None else ufunc(result, initial)


def _mean(lane: Lane) -> Value:
    return _total(lane) / len(lane)


def _masked_mean(a: Any, axis: Axis, keepdims: bool, where: Any, lost: float) -> Any:
    """Add the entries that the mask `where` picks, and divide by their number less `lost`."""
    count = np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)
    return reduce(np.add, a, axis, keepdims, where=where) / np.maximum(count - lost, 0)


def mean(a: Any, axis: Axis = None, keepdims: bool = False, where: Any = True) -> Any:
    """Implement `np.mean`: the sum along `axis`, divided by the number of entries."""
    if where is True:
        return operations.reduce("mean", _mean, a, axis, keepdims)
    return _masked_mean(a, axis, keepdims, where, 0)


def _spread(
    name: str,
    finish: Callable[[Any], Any],
    a: Any,
    axis: Axis = None,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float = 0,
) -> Any:
    """Implement `np.var` or `np.std`: return `finish` of the variance, as a block called `name`."""
    if ddof and correction:
        raise ValueError("ddof and correction are two names for one thing: give one")
    lost = ddof + correction

    def on_lane(lane: Lane) -> Any:
        centre = _mean(lane)
        deviations = [x - centre for x in lane]
        squares = weighted_sum(snapshot((*deviations, 0.0)), snapshot((*deviations, 1.0)))
        return finish(squares / max(len(lane) - lost, 0))

    if where is True and mean is None:
        return operations.reduce(name, on_lane, a, axis, keepdims)
    centre = np.mean(a, axis, keepdims=True, where=where) if mean is None else mean
    return finish(_masked_mean((a - centre) ** 2, axis, keepdims, where, lost))


variance = functools.partial(_spread, "var", lambda x: x)
standard_deviation = functools.partial(_spread, "std", ops.sqrt)


def standardized(a: Any, axes: tuple[int, ...], eps: float) -> Any:
    """Return (a − mean) / √(variance + eps) along `axes`, as in layer and batch normalization."""
    with Block("array", "standardize", [entries(a)], (axes, eps)) as block:
        result = (a - mean(a, axes, True)) / np.sqrt(variance(a, axes, keepdims=True) + eps)
    block.give(entries(result))
    return result
