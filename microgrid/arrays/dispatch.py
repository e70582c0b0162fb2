"""Catching NumPy's functions when they are called on Values, Arrays or lists of Values.

A function in `FUNCTIONS` has an implementation here. For any other, NumPy's own code runs on the
Values. Importing this module installs the hooks that NumPy looks for.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays import fallback, linalg, operations, reductions
from microgrid.arrays.binding import Function, by_name, call_supported
from microgrid.arrays.ufuncs import apply, call_ufunc
from microgrid.arrays.values import (
    Array,
    ValueList,
    adopt,
    as_array,
    as_result,
    keeps_values,
    map_nested,
)
from microgrid.core.differentiating import nested
from microgrid.engine import Value
from microgrid.operation import require_ordinary

_LARGEST = sys.float_info.max


def _dot(a: Any, b: Any, out: None = None) -> Any:
    """Implement `np.dot`. `out` is unused: it supplies the signature that older NumPy lacks."""
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    if np.ndim(b) > 2:  # every row meets every matrix
        return np.tensordot(a, b, (-1, -2))
    return operations.matmul(a, b)


def _where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """Implement `np.where`: choose between `x` and `y`, or without them list the true entries."""
    if x is y is None:
        return np.nonzero(condition)
    return as_result(operations.where(getattr(condition, "by_number", condition), x, y))


def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    """Implement `np.isclose` with comparisons that the compiler can trace."""
    a, b = as_array(a), as_array(b)
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = _LARGEST, neginf: Any = -_LARGEST
) -> Any:
    """Implement `np.nan_to_num`: replace NaN and infinities, and keep the other gradients."""
    result = np.where(np.isnan(x), nan, x)
    result = np.where(np.equal(x, math.inf), posinf, result)
    result = np.where(np.equal(x, -math.inf), neginf, result)
    if not copy and isinstance(x, Array):
        x[...] = result
    return result


def _rearranged(function: Function, a: Any, axis: int | None = -1, **options: Any) -> Any:
    """Implement `function`, which is `np.sort` or `np.partition`: move Values by their numbers."""
    numbers = np.asarray(as_array(a).data)
    ranks = function(numbers, axis=axis, **options).argsort(axis, "stable").argsort(axis)
    in_order = np.take_along_axis(a, numbers.argsort(axis, "stable"), axis)
    return np.take_along_axis(in_order, ranks, axis)


def _quantile(function: Function, a: Any, q: Any, **options: Any) -> Any:
    """Implement `function`, which is `np.quantile` or `np.percentile`, by asking for an array.

    On objects, NumPy's code needs an array to write into, and has none for a single quantile.
    """
    return _call_numpy(function, as_array(a), np.expand_dims(q, 0), **options)[0]


FUNCTIONS: dict[Function, Function] = {
    **{
        getattr(np, name): partial(reductions.reduce, ufunc, axis=None)
        for ufunc, (name, _) in reductions.BY_UFUNC.items()
    },
    np.mean: reductions.mean,
    np.var: reductions.variance,
    np.std: reductions.standard_deviation,
    np.dot: _dot,
    np.sinc: lambda x: ops.sinc(x),
    np.where: _where,
    np.isclose: _isclose,
    np.nan_to_num: _nan_to_num,
    **{x: partial(_rearranged, x) for x in (np.sort, np.partition)},
    **{x: partial(_quantile, x) for x in (np.quantile, np.percentile)},
    np.copy: lambda a, order="K", subok=False: a.copy(order),
    **linalg.FUNCTIONS,
}

# These only call a ufunc, or never look at a number, or must not run twice. So no run on floats
# checks them.
_UNCHECKED = """amax amin shape ndim size result_type can_cast shares_memory may_share_memory
    empty_like zeros_like ones_like full_like reshape ravel transpose swapaxes moveaxis squeeze
    expand_dims broadcast_to atleast_1d atleast_2d concatenate stack vstack hstack split take
    take_along_axis copyto put putmask place put_along_axis fill_diagonal
    apply_along_axis apply_over_axes piecewise save savez savez_compressed savetxt"""
_UNCHECKED_NAMES = frozenset(_UNCHECKED.split())
_NUMPY_IMPLEMENTATION = np.empty(0).__array_function__


def _call_function(_: object, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    """Run a NumPy function that was given a Value or an Array. This is `__array_function__`."""
    arguments, options = map_nested(_operand, (arguments, options))
    if function not in FUNCTIONS:
        return _call_numpy(function, *arguments, **options)
    name, implementation = function.__name__, FUNCTIONS[function]

    def implemented(*arguments: Any, **options: Any) -> Any:
        return call_supported(
            name, implementation, (), by_name(function, implementation, arguments, options)
        )

    if function in linalg.FUNCTIONS:
        return fallback.as_block(name, implemented, arguments, options)
    return implemented(*arguments, **options)


def _call_numpy(function: Function, *arguments: Any, **options: Any) -> Any:
    """Run NumPy's own code for a function on Values, checked against floats where possible."""
    name = function.__name__

    def on_values(*arguments: Any, **options: Any) -> Any:
        return _NUMPY_IMPLEMENTATION(function, (np.ndarray,), arguments, options)

    if name not in _UNCHECKED_NAMES:
        return call_supported(name, fallback.run, (name, on_values, function, *arguments), options)
    if nested.get() and "dtype" in options and keeps_values(options["dtype"]):
        options["dtype"] = None  # there, Values stand for float64
    result = on_values(*arguments, **options)
    if function is np.empty_like:
        np.asarray(result).fill(0)  # in place of None
    return adopt(result)


def _operand(given: Any) -> Any:
    """Convert a `ValueList` to an Array, or to floats if it has no Values. Leave anything else."""
    require_ordinary(given)
    return adopt(np.array(given)) if isinstance(given, ValueList) else given


def _list_function(_: object, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    """Call a NumPy function again, with each `ValueList` among its arguments as an array."""
    return function(*map_nested(_operand, arguments), **map_nested(_operand, options))


def _list_ufunc(_: object, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    """Call a ufunc again, with each `ValueList` among its operands as an array."""
    return _list_function(_, getattr(ufunc, method), (), operands, options)


def _list_operator(name: str) -> Callable[..., Any]:
    """Make an operator by which a `ValueList` and a Value give an Array, as in v - np.mean(v)."""

    def method(entries: ValueList, other: Any) -> Any:
        if isinstance(other, Value):
            return getattr(as_array(entries), name)(other)
        if name == "__add__" and isinstance(other, list):
            return list.__add__(entries, other)
        return NotImplemented

    return method


def _as_on_array(name: str) -> Callable[..., Any]:
    """Make a method of Value that calls the Array method of this name on an Array with no axes."""

    def method(value: Value, *arguments: Any, **options: Any) -> Any:
        result = getattr(as_array(value), name)(*arguments, **options)
        return as_result(result) if isinstance(result, Array) else result

    return method


_LIST_OPERATORS = "add radd sub rsub truediv rtruediv pow rpow"  # * would repeat a list
_SCALAR_METHODS = "astype clip copy dot flatten max mean min ravel reshape round squeeze sum"
_HOOKS = {
    "__array_function__": _call_function,
    "__array_ufunc__": call_ufunc,
    "real": property(lambda self: self),
}

# The engine knows nothing of arrays, so a Value is told here how to pass for a NumPy scalar.
_ATTRIBUTES: dict[type, dict[str, object]] = {
    Array: _HOOKS,
    ValueList: {
        "__array_function__": _list_function,
        "__array_ufunc__": _list_ufunc,
        **{f"__{name}__": _list_operator(f"__{name}__") for name in _LIST_OPERATORS.split()},
    },
    Value: {
        **_HOOKS,
        "apply_to_arrays": staticmethod(apply),
        **{name: _as_on_array(name) for name in _SCALAR_METHODS.split()},
    },
}
for _kind, _attributes in _ATTRIBUTES.items():
    for _name, _attribute in _attributes.items():
        setattr(_kind, _name, _attribute)
