"""How NumPy's operators and ufuncs find their ops when they meet Values.

A ufunc finds its op in the table, by name, or its formula in `FORMULAS`. For anything else NumPy's
own code runs on the Values, one at a time.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays import operations
from microgrid.arrays.values import (
    OWN_DTYPES,
    Array,
    adopt,
    as_array,
    as_result,
    is_value_or_array,
    require_writeable,
)
from microgrid.core.blocks import Block, entries_of
from microgrid.core.node import next_serial
from microgrid.core.numberlike import FLOAT_ARRAY_CURE, RESULTS_ARE_VALUES
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NUMBER, Op
from microgrid.symbolic import symbols

_SCALARS = {Value, float, int, np.float64, np.int64}
_TESTS = (np.isnan, np.isinf, np.isfinite, np.signbit)

FORMULAS: dict[str, Callable[..., Any]] = {
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "trunc": lambda x: np.sign(x) * np.floor(np.abs(x)),
    "fmod": lambda a, b: np.where(np.less(a, 0), np.mod(a, -np.abs(b)), np.mod(a, np.abs(b))),
    "cbrt": lambda x: np.where(np.less(x, 0), -1, 1) * np.where(np.less(x, 0), -x, x) ** (1 / 3),
    "heaviside": lambda x, at_zero: np.where(np.equal(x, 0), at_zero, (np.sign(x) + 1) / 2),
    "logical_not": lambda x: np.equal(x, 0),
    "logical_and": lambda a, b: np.not_equal(a, 0) & np.not_equal(b, 0),
    "logical_or": lambda a, b: np.not_equal(a, 0) | np.not_equal(b, 0),
}
# While a function is traced these stay in the graph, for the code to work out when it runs.
_TRACED_TESTS: dict[np.ufunc, Callable[[Any], Any]] = {
    np.isnan: lambda x: x != x,
    np.isinf: lambda x: abs(x) == math.inf,
    np.isfinite: lambda x: abs(x) < math.inf,
}


def call_ufunc(_: object, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    if method == "__call__" and not options and set(map(type, operands)) <= _SCALARS:
        op = symbols.op_of_ufunc(ufunc)
        if op is not None and op not in symbols.CONDITIONS:  # as in np.float64(2) * x, a hot path
            return op(*[x if type(x) is Value else float(x) for x in operands])
    if method == "at" and operands[0].dtype != object:
        raise TypeError(f"an array of floats cannot take Values in place: {FLOAT_ARRAY_CURE}")
    if is_value_or_array(options.get("where")):
        options["where"] = np.asarray(options["where"]).astype(bool)
    if "out" not in options:
        return _new_result(ufunc, method, operands, options)
    target = options.pop("out")[0]
    require_writeable(target)
    chosen = options.pop("where", True) if method == "__call__" else True
    result = _new_result(ufunc, method, operands, options)
    if target.dtype != object and is_value_or_array(result):
        raise TypeError(
            "an array of floats cannot take Values in place: write a = a + b and not a += b, or "
            f"{FLOAT_ARRAY_CURE}. For the numbers alone, take their .data"
        )
    if np.shape(result) != target.shape and len(operands) > 1 and operands[0] is target:
        raise ValueError(f"a result of shape {np.shape(result)} does not fit into {target.shape}")
    np.copyto(np.asarray(target), np.asarray(result), where=chosen)
    return target


def _new_result(ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Any) -> Any:
    op, name = symbols.op_of_ufunc(ufunc), ufunc.__name__
    options = {key: x for key, x in options.items() if not (key == "dtype" and x in OWN_DTYPES)}
    if method == "__call__" and not options:
        if op is not None:
            return _compare(op, operands) if op in symbols.CONDITIONS else apply(op, operands)
        if ufunc is np.matmul:
            return as_result(operations.matmul(*operands))
        if name in FORMULAS:
            return FORMULAS[name](*operands)
        if tracer.get() and ufunc in _TRACED_TESTS:
            return _TRACED_TESTS[ufunc](*operands)
        if ufunc in _TESTS:
            return ufunc(np.asarray(as_array(*operands).data))
    is_simple_method = method in _METHODS and options.keys() <= {"axis", "keepdims"}
    if is_simple_method and op and op.arity == 2 and op not in symbols.CONDITIONS:
        return _METHODS[method](op, *operands, **options)
    plain = [np.asarray(x) if is_value_or_array(x) else x for x in operands]
    name = name if method == "__call__" else f"{name}.{method}"
    return composite(name, lambda: getattr(ufunc, method)(*plain, **options), operands, options)


def _reduce(op: Op, array: Array, axis: operations.Axis = 0, keepdims: bool = False) -> Any:
    fold = operations.total if op is ops.add else functools.partial(operations.fold, op)
    return as_result(operations.reduce(f"{op.name}.reduce", fold, array, axis, keepdims))


def _accumulate(op: Op, array: Array, axis: int = 0) -> Any:
    def running(lane: operations.Lane) -> operations.Lane:
        return list(itertools.accumulate(lane, op))

    return as_result(operations.map_lanes(f"{op.name}.accumulate", running, array, axis))


def _outer(op: Op, a: Any, b: Any) -> Any:
    return apply(op, [np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b])


_METHODS: dict[str, Callable[..., Any]] = {
    "reduce": _reduce,
    "accumulate": _accumulate,
    "outer": _outer,
}


def apply(op: Op, operands: Sequence[Any]) -> Any:
    """An op on Values, numbers and arrays of either."""
    if all(isinstance(x, (Value, *NUMBER)) for x in operands):
        return op(*operands)
    return as_result(operations.entrywise(op, operands))


def _compare(op: Op, operands: Sequence[Any]) -> Any:
    arrays = [np.asarray(x) for x in operands]
    operations.common_shape(op.symbol, [x.shape for x in arrays])
    if trace := tracer.get():  # each entry is a node, for `where` to read when the code runs
        return trace.compare(op.value, *operands, relation_on_numbers=getattr(np, op.name))
    if not any(isinstance(x, Array) for x in operands):  # then == still finds the very node
        return op.value(*arrays)
    given = map(operations.entries, arrays)
    return op.value(*(np.reshape(x.numbers, x.shape) for x in given))


def _all_new(result: np.ndarray, since: int) -> np.ndarray:
    """An entry that is handed on as it is among new ones, as cumsum's first is, gets a node too."""
    is_new = [isinstance(x, Value) and x.serial > since for x in result.flat]
    if all(is_new) or not any(x.op for x in itertools.compress(result.flat, is_new)):
        return result
    entries = (+x if isinstance(x, Value) and x.serial < since else x for x in result.flat)
    return np.fromiter(entries, object, result.size).reshape(result.shape)


def composite(name: str, run: Callable[[], Any], arguments: Sequence[Any], options: Any) -> Any:
    """Let NumPy's own code work on the Values. If it only moves them, no node notes the block.

    The block's `detail` names any keywords, so that a formula never shows the call without them.
    """
    before = next_serial()
    with Block("array", name, detail=", ".join(options) or None) as block:
        try:
            result = run()
        except TypeError as error:
            error.add_note(
                f"If {name} needs floats, it has no derivative here: give it the .data. "
                f"Note that {RESULTS_ARE_VALUES}"
            )
            raise
        if isinstance(result, np.ndarray) and result.dtype == object:
            result = _all_new(result, before)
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
