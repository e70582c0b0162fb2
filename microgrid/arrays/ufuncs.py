"""Catching NumPy's operators and ufuncs when they are called on Values or Arrays.

A ufunc finds its op in the table, by name, or its formula in `FORMULAS`. For anything else, NumPy's
own loop runs on the Values, one at a time.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.arrays import fallback, operations, reductions
from microgrid.arrays.binding import Function, call_supported, require_storable, store
from microgrid.arrays.values import Array, adopt, as_array, as_result, is_value_or_array
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NUMBER, Op, require_ordinary
from microgrid.symbolic import symbols

_SCALAR = (Value, *NUMBER)

FORMULAS: dict[str, Function] = {
    "matmul": operations.matmul,
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "trunc": lambda x: np.sign(x) * np.floor(np.abs(x)),
    "fmod": lambda a, b: np.where(np.less(a, 0), np.mod(a, -np.abs(b)), np.mod(a, np.abs(b))),
    "cbrt": lambda x: np.where(np.less(x, 0), -1, 1) * np.where(np.less(x, 0), -x, x) ** (1 / 3),
    "heaviside": lambda x, at_zero: np.where(np.equal(x, 0), at_zero, (np.sign(x) + 1) / 2),
    "copysign": lambda a, b: np.abs(a) * np.where(np.signbit(b), -1, 1),
    # Comparisons stay in a traced graph, for the code to work out when it runs.
    "logical_not": lambda x: np.equal(x, 0),
    "logical_and": lambda a, b: np.not_equal(a, 0) & np.not_equal(b, 0),
    "logical_or": lambda a, b: np.not_equal(a, 0) | np.not_equal(b, 0),
    "isnan": lambda x: as_array(x) != x,
    "isinf": lambda x: ~(np.isfinite(x) | np.isnan(x)),
    "isfinite": lambda x: np.greater(x, -math.inf) & np.less(x, math.inf),
}


def call_ufunc(_: object, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    """Run a ufunc that was given a Value or an Array. This is `__array_ufunc__`.

    NumPy has bound the call already, so every argument but the operands comes by name.
    """
    require_ordinary(*operands)
    if method == "at":
        require_storable(operands[0], operands[-1])
    implementation = _implementation_of(ufunc, method, "axes" in options)
    if not options:
        return implementation(*operands)
    out, *others = options.pop("out", [None])
    if others:
        raise TypeError(f"{ufunc.__name__} of Values takes no out: use what it returns")
    for about_storage in ("casting", "order", "subok"):  # these keywords change no number
        options.pop(about_storage, None)
    if method != "__call__" or "where" not in options:
        return call_supported(ufunc.__name__, implementation, operands, options | {"out": out})
    # Only the chosen entries are worked out, since the others may be outside the op's domain.
    shape = np.broadcast(where := options.pop("where"), out, *operands).shape
    chosen = np.broadcast_to(np.asarray(where, bool), shape)
    parts = [np.broadcast_to(x, shape)[chosen] if np.ndim(x) else x for x in operands]
    result = call_supported(ufunc.__name__, implementation, parts, options)
    return store(result, adopt(np.zeros(shape, result.dtype)) if out is None else out, chosen)


@functools.cache
def _implementation_of(ufunc: np.ufunc, method: str, moves_axes: bool) -> Function:
    """Return the function that does a ufunc's `method`, such as `np.add.reduce`, on Values."""
    op, name = symbols.op_of_ufunc(ufunc), f"{ufunc.__name__}.{method}".removesuffix(".__call__")
    if method == "__call__" and op in symbols.CONDITIONS:
        return functools.partial(_compare, op)
    if method == "__call__" and op:
        return lambda *operands: apply(op, operands)
    if name in FORMULAS and not moves_axes:
        return FORMULAS[name]
    if method == "outer":
        return lambda a, b: ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)
    if method == "reduce" and ufunc in reductions.BY_UFUNC:
        return functools.partial(reductions.reduce, ufunc)
    # NumPy's loops for objects overlook a NaN, and lack some functions. So loop over the op.
    scalar = None if ufunc.signature else op or FORMULAS.get(ufunc.__name__)
    loop = np.frompyfunc(scalar, ufunc.nin, 1, identity=ufunc.identity) if scalar else ufunc

    def on_values(*operands: Any, **options: Any) -> Any:
        bare = [np.asarray(x) if is_value_or_array(x) else x for x in operands]
        return getattr(loop, method)(*bare, **options)

    is_users = ufunc.ntypes == 1  # made by np.vectorize, of a function that must not run twice
    on_floats = None if is_users else getattr(ufunc, method)
    return functools.partial(fallback.run, name, on_values, on_floats)


def apply(op: Op, operands: Sequence[Any]) -> Any:
    """Apply an op to Values and numbers, or entry by entry if any operand is an array."""
    for x in operands:
        if not isinstance(x, _SCALAR):
            return as_result(operations.entrywise(op, operands))
    return op(*[x if isinstance(x, Value) else float(x) for x in operands])


def _compare(op: Op, *operands: Any, dtype: Any = None) -> Any:
    """Compare entry by entry. The result is booleans, or nodes while the compiler is tracing.

    With no Array among the operands, == between Values tests for the very same node.
    """
    if dtype is not None:
        return _compare(op, *operands).astype(dtype)
    arrays = list(map(np.asarray, operands))
    operations.common_shape(op.symbol, arrays)
    if trace := tracer.get():  # each entry is a node, for `where` to read when the code runs
        return trace.compare(op.value, *operands, relation_on_numbers=getattr(np, op.name))
    if not any(isinstance(x, Array) for x in operands):  # then == still finds the very node
        return op.value(*arrays)
    return op.value(*map(operations.numbers, arrays))
