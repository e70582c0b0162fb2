"""How NumPy's operators, ufuncs and functions find their ops when they meet Values.

A ufunc finds its op in the table, by name. A function finds it in `FUNCTIONS`. For anything else
NumPy's own code runs on the Values, one at a time.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays import operations
from microgrid.arrays.values import (
    Array,
    adopt,
    as_array,
    as_result,
    holds_values,
    require_writeable,
)
from microgrid.core.blocks import Block, entries_of
from microgrid.core.node import next_serial
from microgrid.core.operation import NUMBER, Op
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.symbolic import symbols


def _composite(name: str, run: Callable[[], Any], arguments: Sequence[Any]) -> Any:
    """Let NumPy's own code work on the Values. If it only moves them, no node notes the block."""
    before = next_serial()
    with Block("array", name) as block:
        result = run()
    made_nodes = next_serial() > before + 1
    result = adopt(result)
    if not made_nodes:
        return result
    outputs = entries_of(result)
    block.inputs = list(map(entries_of, arguments))
    block.give(outputs)
    new = [x for x in outputs.nodes if x is not None and x.serial > before] if outputs else []
    if not any(x.op for x in new):  # they only stand for plain numbers that it was given
        for leaf in new:
            leaf.block = block.parent
    return result


# NumPy's functions that have an op of their own


def _dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    if np.ndim(a) > 1 and np.ndim(b) > 2:  # every row meets every matrix
        rows = np.reshape(a, np.shape(a)[:-1] + (1,) * (np.ndim(b) - 1) + np.shape(a)[-1:])
        return as_result(operations.matmul(rows, b)[..., 0, :])
    return as_result(operations.matmul(a, b))


def _where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(np.asarray(condition))
    return as_result(operations.where(condition, *branches))


def _empty_like(prototype: Array, *arguments: Any, **options: Any) -> Any:
    return adopt(np.zeros_like(np.asarray(prototype), *arguments, **options))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sum: Array.sum,
    np.mean: Array.mean,
    np.prod: Array.prod,
    np.max: Array.max,
    np.amax: Array.max,
    np.min: Array.min,
    np.amin: Array.min,
    np.var: Array.var,
    np.std: Array.std,
    np.dot: _dot,
    np.sinc: ops.sinc,
    np.where: _where,
    np.empty_like: _empty_like,
}


def _call_function(array: Array, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    if function in FUNCTIONS:
        return FUNCTIONS[function](*arguments, **options)
    own_code = np.ndarray.__array_function__
    return _composite(
        function.__name__, lambda: own_code(array, function, types, arguments, options), arguments
    )


# NumPy's ufuncs


_SCALARS = {Value, float, int, np.float64, np.int64}
_TESTS = (np.isnan, np.isinf, np.isfinite, np.signbit)


def _call_ufunc(_: object, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    if method == "__call__" and not options and set(map(type, operands)) <= _SCALARS:
        op = symbols.op_of_ufunc(ufunc)
        if op is not None and op not in symbols.CONDITIONS:  # as in np.float64(2) * x, a hot path
            return op(*[x if type(x) is Value else float(x) for x in operands])
    if "out" not in options:
        return _new_result(ufunc, method, operands, options)
    target = options.pop("out")[0]
    require_writeable(target)
    chosen = options.pop("where", True) if method == "__call__" else True
    result = _new_result(ufunc, method, operands, options)
    if target.dtype != object and holds_values(result):
        raise TypeError(
            "an array of floats cannot take Values in place: write a = a + b and not a += b, or "
            "start from mg.array(a). For the numbers alone, take their .data"
        )
    if np.shape(result) != target.shape and len(operands) > 1 and operands[0] is target:
        raise ValueError(f"a result of shape {np.shape(result)} does not fit into {target.shape}")
    np.copyto(np.asarray(target), np.asarray(result), where=chosen)
    return target


def _new_result(ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Any) -> Any:
    if method == "__call__" and not options:
        if ufunc is np.matmul:
            return as_result(operations.matmul(*operands))
        if ufunc in _TESTS:
            return ufunc(np.asarray(as_array(*operands).data))
        op = symbols.op_of_ufunc(ufunc)
        if op in symbols.CONDITIONS:
            return _compare(op, operands)
        if op is not None:
            return apply(op, operands)
    plain = [np.asarray(x) if holds_values(x) else x for x in operands]
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return _composite(name, lambda: getattr(ufunc, method)(*plain, **options), operands)


def apply(op: Op, operands: Sequence[Any]) -> Any:
    """An op on Values, numbers and arrays of either."""
    if all(isinstance(x, (Value, *NUMBER)) for x in operands):
        return op(*operands)
    return as_result(operations.entrywise(op, operands))


def _compare(op: Op, operands: Sequence[Any]) -> Any:
    arrays = [np.asarray(x) for x in operands]
    operations.common_shape(op.symbol, [x.shape for x in arrays])
    if tracer.get():  # each entry is a node, for `where` to read when the code runs
        return adopt(np.frompyfunc(op.value, 2, 1)(*arrays))
    if not any(isinstance(x, Array) for x in operands):  # then == still finds the very node
        return op.value(*arrays)
    given = map(operations.entries, arrays)
    return op.value(*(np.reshape(x.numbers, x.shape) for x in given))


Array.__array_function__ = _call_function  # type: ignore[method-assign,assignment]
Array.__array_ufunc__ = _call_ufunc  # type: ignore[method-assign,assignment]
# A Value that meets an array gives an Array. The engine knows nothing of them, so it is told here.
Value.__array_ufunc__ = _call_ufunc  # type: ignore[attr-defined]
Value.apply_to_arrays = staticmethod(apply)  # type: ignore[method-assign]
