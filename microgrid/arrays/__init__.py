"""Vectors and matrices of Values, which behave as NumPy's do. Each entry is still one node.

`values` defines `Array`, and `floats` its `data` and `grad`. `dispatch` and `ufuncs` catch NumPy's
calls, and send each one to `operations`, `reductions` or `linalg`, or else to the `fallback`.
"""

from microgrid.arrays import dispatch as _dispatch  # noqa: F401  (teaches NumPy about Values)
from microgrid.arrays.values import Array, array, as_array

__all__ = ["Array", "array", "as_array"]
