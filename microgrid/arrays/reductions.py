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
from microgrid.core.blocks import Block
from microgrid.core.node import snapshot, weighted_sum
from microgrid.engine import Value
from microgrid.operation import Op


def _along(name: str, on_lane: Callable[[Lane], Any], a: Any, axis: Axis, keepdims: bool) -> Any:
    """Reduce each lane along `axis` with `on_lane`, and return an Array or a single Value."""
    return as_result(operations.reduce(name, on_lane, np.asarray(a), axis, keepdims))


def _reduction(name: str, ufunc: np.ufunc, on_lane: Callable[[Lane], Any]) -> Callable[..., Any]:
    """Make a function like `np.sum` from `on_lane`, which reduces one list of entries.

    `ufunc` is the matching binary operation, which supplies the identity and applies `initial`.
    """

    def reduce(
        a: Any, axis: Axis = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        if not a.size:  # then NumPy knows the answer, or that there is none
            start = ufunc.identity if initial is None else initial
            empty = ufunc.reduce(np.empty(a.shape), axis, keepdims=keepdims, initial=start)
            return as_result(as_array(empty))
        if where is not True:
            neutral = initial if ufunc.identity is None else ufunc.identity
            if neutral is None:
                raise ValueError(f"{name} needs an initial beside where, since it may pick nothing")
            a = np.where(np.broadcast_to(where, a.shape), a, neutral)
        result = _along(name, on_lane, a, axis, keepdims)
        return result if initial is None else ufunc(result, initial)

    return reduce


def _total(lane: Lane) -> Value:
    """Add up a list of entries as one node."""
    return Value.apply(ops.total, lane)


def _extreme(of_two: Op, of_many: Op, lane: Lane) -> Any:
    """Return the largest or the smallest of a list of entries, as one node.

    A chain of `of_two` would share the gradient of three tied entries as ¼, ¼ and ½.
    """
    return Value.apply(of_many, lane) if len(lane) > 2 else operations.fold(of_two, lane)


total = _reduction("sum", np.add, _total)
product = _reduction("prod", np.multiply, functools.partial(operations.fold, ops.mul))
largest = _reduction("max", np.maximum, functools.partial(_extreme, ops.maximum, ops.largest))
smallest = _reduction("min", np.minimum, functools.partial(_extreme, ops.minimum, ops.smallest))


def _mean(lane: Lane) -> Value:
    return _total(lane) / len(lane)


def _count(a: Any, axis: Axis, keepdims: bool, where: Any) -> Any:
    """Count the entries that the mask `where` picks along `axis`."""
    return np.broadcast_to(where, a.shape).sum(axis, keepdims=keepdims)


def mean(a: Any, axis: Axis = None, keepdims: bool = False, where: Any = True) -> Any:
    """Implement `np.mean`: the sum along `axis`, divided by the number of entries."""
    if where is True:
        return _along("mean", _mean, a, axis, keepdims)
    return total(a, axis, keepdims, where=where) / _count(a, axis, keepdims, where)


def _spread(name: str, finish: Callable[[Any], Any]) -> Callable[..., Any]:
    """Make a function like `np.var` that applies `finish` to the variance: √ gives `np.std`."""

    def spread(
        a: Any,
        axis: Axis = None,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: float = 0,
    ) -> Any:
        if ddof and correction:
            raise ValueError("ddof and correction are two names for one thing: give one")
        lost = ddof + correction

        def on_lane(lane: Lane) -> Any:
            centre = _mean(lane)
            deviations = [x - centre for x in lane]
            squares = weighted_sum(snapshot((*deviations, 0.0)), snapshot((*deviations, 1.0)))
            return finish(squares / max(len(lane) - lost, 0))

        if where is True and mean is None:
            return _along(name, on_lane, a, axis, keepdims)
        centre = np.mean(a, axis, keepdims=True, where=where) if mean is None else mean
        squares = total((a - centre) ** 2, axis, keepdims, where=where)
        return finish(squares / np.maximum(_count(a, axis, keepdims, where) - lost, 0))

    return spread


variance = _spread("var", lambda x: x)
standard_deviation = _spread("std", ops.sqrt)


def standardized(a: Any, axes: tuple[int, ...], eps: float) -> Any:
    """Return (a − mean) / √(variance + eps) along `axes`, as in layer and batch normalization."""
    with Block("array", "standardize", [operations.entries(a)], (axes, eps)) as block:
        result = (a - mean(a, axes, True)) / np.sqrt(variance(a, axes, keepdims=True) + eps)
    block.give(operations.entries(result))
    return result
