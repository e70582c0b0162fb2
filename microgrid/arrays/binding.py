"""Matching the arguments of a NumPy call to microgrid's implementation of that function.

An implementation names the parameters that it supports, as NumPy names them. `out` and `dtype` are
handled here. Any other argument is refused, so that a keyword of a future NumPy is never ignored.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from microgrid.arrays.operations import common_shape
from microgrid.arrays.values import is_value_or_array, keeps_values, require_writeable
from microgrid.core.numberlike import FLOAT_ARRAY_CURE

Function = Callable[..., Any]


@functools.cache
def _parameters(*functions: Function) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of the first function with a signature, which C functions may lack."""
    try:
        return inspect.signature(functions[0]).parameters
    except ValueError:
        return _parameters(*functions[1:])


def by_name(
    function: Function, implementation: Function, arguments: Any, options: Any
) -> dict[str, Any]:
    """Return a call's arguments by NumPy's names for them, omitting any left at its default."""
    known = _parameters(function, implementation)
    given = dict(zip(known, arguments), **options)  # NumPy has refused any surplus
    return {key: x for key, x in given.items() if key not in known or x is not known[key].default}


def call_supported(
    name: str, implementation: Function, operands: Any, options: dict[str, Any]
) -> Any:
    """Return an implementation's result, or raise TypeError for a keyword that it lacks.

    `out` and `dtype` are handled here. An implementation that takes `**options` accepts every
    keyword, and must hand them all on to NumPy.
    """
    known, out = _parameters(implementation), options.pop("out", None)
    if "dtype" not in known and keeps_values(options.get("dtype")):
        options.pop("dtype", None)
    if "options" not in known and (unknown := options.keys() - known.keys()):
        raise TypeError(
            f"{name} of Values cannot follow this {' or '.join(sorted(unknown))}: leave it out, "
            "or take their .data if you need no gradient"
        )
    result = implementation(*operands, **options)
    return result if out is None else store(result, out)


def require_storable(out: np.ndarray, result: Any) -> None:
    """Raise an error if `out` is read-only, or holds floats while the result holds Values."""
    require_writeable(out)
    if out.dtype != object and is_value_or_array(result):
        raise TypeError(
            "an array of floats cannot take Values in place: write a = a + b and not a += b, or "
            f"{FLOAT_ARRAY_CURE}. For the numbers alone, take their .data"
        )


def store(result: Any, out: np.ndarray, where: Any = ...) -> np.ndarray:
    """Write a result into `out`, or into the entries that the mask `where` picks. Return `out`."""
    require_storable(out, result)
    if where is ... and common_shape("out", [np.asarray(result), out]) != out.shape:
        raise ValueError(f"a result of shape {np.shape(result)} does not fit into {out.shape}")
    np.asarray(out)[where] = np.asarray(result)
    return out
