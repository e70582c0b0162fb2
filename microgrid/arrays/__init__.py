"""Vectors and matrices of Values, which behave as NumPy's do. Each entry is still one node."""

from microgrid.arrays import dispatch as _dispatch  # noqa: F401  (teaches NumPy about Values)
from microgrid.arrays.values import Array, array, as_array

__all__ = ["Array", "array", "as_array"]
