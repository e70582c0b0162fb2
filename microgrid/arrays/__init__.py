"""Vectors and matrices of Values, which behave as NumPy's do. Each entry is still one node."""

from microgrid.arrays.values import Array, array, as_array

__all__ = ["Array", "array", "as_array"]
