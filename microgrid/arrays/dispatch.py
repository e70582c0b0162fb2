"""How NumPy's functions find their ops when they meet Values, and how NumPy learns of those.

A function is looked up in `FUNCTIONS`. For any other, NumPy's own code runs on the Values.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays import linalg, operations
from microgrid.arrays.ufuncs import apply, call_ufunc, composite
from microgrid.arrays.values import Array, ValueList, adopt, as_array, as_result, is_value_or_array
from microgrid.core.differentiating import Differentiating
from microgrid.engine import Value


def _dot(a: Any, b: Any, out: None = None) -> Any:
    if out is not None:
        raise TypeError("dot gives new Values, so it takes no out")
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    if np.ndim(a) > 1 and np.ndim(b) > 2:  # every row meets every matrix
        rows = np.reshape(a, np.shape(a)[:-1] + (1,) * (np.ndim(b) - 1) + np.shape(a)[-1:])
        return as_result(operations.matmul(rows, b)[..., 0, :])
    return as_result(operations.matmul(a, b))


def _where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(np.asarray(condition))
    return as_result(operations.where(getattr(condition, "by_number", condition), *branches))


def _empty_like(prototype: Array, *arguments: Any, **options: Any) -> Any:
    return adopt(np.zeros_like(np.asarray(prototype), *arguments, **options))


def _isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Any:
    a, b = as_array(a), as_array(b)
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


def _quantile(a: Any, q: Any, *arguments: Any, **options: Any) -> Any:
    """NumPy's own code needs an array to write into, which it has only for several quantiles."""
    found = _call_numpy(np.quantile, (as_array(a), np.ravel(q), *arguments), options)
    return as_result(found.reshape(np.shape(q) + found.shape[1:]))


def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    largest = np.finfo(float).max
    result = np.where(np.isnan(x), nan, x)
    result = np.where(np.equal(x, math.inf), largest if posinf is None else posinf, result)
    result = np.where(np.equal(x, -math.inf), -largest if neginf is None else neginf, result)
    if not copy and isinstance(x, Array):
        x[...] = result
    return result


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
    np.isclose: _isclose,
    np.allclose: lambda *arguments, **options: bool(np.all(_isclose(*arguments, **options))),
    np.nan_to_num: _nan_to_num,
    np.quantile: _quantile,
    np.percentile: lambda a, q, *rest, **options: _quantile(a, np.divide(q, 100), *rest, **options),
    np.ndim: lambda a: a.ndim,
    np.shape: lambda a: a.shape,
}


_OWN_CODE = np.empty(0).__array_function__

# On floats these put NaN last. On objects they would leave it anywhere, and the rest unsorted.
_BY_ORDER = {np.partition, np.argpartition, np.lexsort, np.searchsorted, np.digitize, np.unique}
_BY_ORDER |= {np.union1d, np.intersect1d, np.setdiff1d, np.setxor1d}


def _holds_nan(given: Any) -> bool:
    entries = np.asarray(given, object).flat
    return any(isinstance(x, Value) and math.isnan(x._data) for x in entries)


def _call_function(_: object, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    if function in FUNCTIONS:
        return FUNCTIONS[function](*arguments, **options)
    return _call_numpy(function, arguments, options)


def _call_numpy(function: Any, arguments: Any, options: Any) -> Any:
    if function in _BY_ORDER and any(map(_holds_nan, arguments)):
        raise TypeError(f"{function.__name__} cannot put Values in order when one is NaN")

    def run() -> Any:
        with Differentiating():  # the code was written for floats, and means their ==
            if function in linalg.FUNCTIONS:
                return linalg.FUNCTIONS[function](*arguments, **options)
            return _OWN_CODE(function, (np.ndarray,), arguments, options)

    return composite(function.__name__, run, arguments, options)


def _with_arrays(given: Any) -> Any:
    """The same arguments, with an array for each ValueList: one of floats if it has no Values."""
    if isinstance(given, ValueList):
        entries = np.array(given)
        has_values = any(isinstance(x, Value) for x in entries.flat)
        return as_array(entries) if has_values else entries
    if type(given) is dict:
        return {name: _with_arrays(x) for name, x in given.items()}
    return type(given)(map(_with_arrays, given)) if type(given) in (list, tuple) else given


def _list_function(_: object, function: Any, types: Any, arguments: Any, options: Any) -> Any:
    arguments, options = _with_arrays((arguments, options))
    if any(map(is_value_or_array, (*arguments, *options.values()))):
        return _call_function(None, function, types, arguments, options)
    return adopt(_OWN_CODE(function, (np.ndarray,), arguments, options))


def _list_ufunc(_: object, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    return getattr(ufunc, method)(*_with_arrays(operands), **_with_arrays(options))


def _list_operator(name: str) -> Callable[..., Any]:
    """A list and one of NumPy's floats give an array, as in v - np.mean(v)."""

    def method(entries: ValueList, other: Any) -> Any:
        if isinstance(other, Value):
            return getattr(as_array(entries), name)(other)
        if name == "__add__" and isinstance(other, list):
            return list.__add__(entries, other)
        return NotImplemented

    return method


def _as_on_array(name: str) -> Callable[..., Any]:
    def method(value: Value, *arguments: Any, **options: Any) -> Any:
        result = getattr(as_array(value), name)(*arguments, **options)
        return as_result(result) if isinstance(result, Array) else result

    return method


_LIST_OPERATORS = "add radd sub rsub truediv rtruediv pow rpow"  # * would repeat a list
_SCALAR_METHODS = "astype clip copy dot flatten max mean min ravel reshape round squeeze sum"

# The engine knows nothing of arrays, so a Value is told here how to pass for a NumPy scalar.
_ATTRIBUTES: dict[type, dict[str, object]] = {
    Array: {"__array_function__": _call_function, "__array_ufunc__": call_ufunc},
    ValueList: {
        "__array_function__": _list_function,
        "__array_ufunc__": _list_ufunc,
        **{f"__{name}__": _list_operator(f"__{name}__") for name in _LIST_OPERATORS.split()},
    },
    Value: {
        "__array_function__": _call_function,
        "__array_ufunc__": call_ufunc,
        "apply_to_arrays": staticmethod(apply),
        **{"shape": (), "ndim": 0, "size": 1, "dtype": np.dtype(object), "imag": 0.0},
        **dict.fromkeys(["T", "real"], property(lambda value: value)),
        **{name: _as_on_array(name) for name in _SCALAR_METHODS.split()},
    },
}
for _kind, _attributes in _ATTRIBUTES.items():
    for _name, _attribute in _attributes.items():
        setattr(_kind, _name, _attribute)
