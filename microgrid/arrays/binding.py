"""Binding a NumPy call to the function that follows it on Values.

That function names the parameters that it follows, as NumPy does. `out` and `dtype` are followed
here. Any other argument is refused, so a keyword of a future NumPy cannot be lost in silence.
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
    """Those of the first function that has a signature. In older NumPy, C functions have none."""
    try:
        return inspect.signature(functions[0]).parameters
    except ValueError:
        return _parameters(*functions[1:])


def by_name(function: Function, follower: Function, arguments: Any, options: Any) -> dict[str, Any]:
    """A call's arguments under NumPy's names, without those that are NumPy's defaults."""
    known = _parameters(function, follower)
    given = dict(zip([*known][: len(arguments)], arguments, strict=True), **options)
    return {key: x for key, x in given.items() if key not in known or x is not known[key].default}


def follow(name: str, follower: Function, operands: Any, options: dict[str, Any]) -> Any:
    """Call `follower`, or refuse. One that takes `**options` must hand them all on to NumPy."""
    known, out = _parameters(follower), options.pop("out", None)
    if "dtype" not in known and keeps_values(options.get("dtype")):
        options.pop("dtype", None)
    if "options" not in known and (unknown := options.keys() - known.keys()):
        raise TypeError(
            f"{name} of Values cannot follow this {' or '.join(sorted(unknown))}: leave it out, "
            "or take their .data if you need no gradient"
        )
    result = follower(*operands, **options)
    return result if out is None else store(result, out)


def require_room(out: np.ndarray, result: Any) -> None:
    """Refuse to write into an array that cannot take this result."""
    require_writeable(out)
    if out.dtype != object and is_value_or_array(result):
        raise TypeError(
            "an array of floats cannot take Values in place: write a = a + b and not a += b, or "
            f"{FLOAT_ARRAY_CURE}. For the numbers alone, take their .data"
        )


def store(result: Any, out: np.ndarray, where: Any = ...) -> np.ndarray:
    """Write a result into `out`, or into the entries of it that a mask picks."""
    require_room(out, result)
    if where is ... and common_shape("out", [np.shape(result), out.shape]) != out.shape:
        raise ValueError(f"a result of shape {np.shape(result)} does not fit into {out.shape}")
    np.asarray(out)[where] = np.asarray(result)
    return out
