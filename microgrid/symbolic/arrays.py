"""Notation for vectors and matrices: terms whose numbers are arrays.

A vector is a column. An op of the table acts entry by entry, and broadcasts as in NumPy.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from microgrid.operation import Op
from microgrid.symbolic.term import Term, term_of

Shape = tuple[int, ...]

ONES = "𝟙"


class Notation(Op):
    """An op that exists only to be written in formulas of arrays. It has no scalar rule.

    It is written by its `notation`, such as "‖{0}‖" or "{0}ᵀ", or else as a call.
    """

    def __init__(self, name: str, notation: str = "") -> None:
        super().__init__(name, NotImplemented, NotImplemented, notation=notation)

    def of(self, number: Any, *operands: Term) -> Term:
        """Build the term for this op on these operands, whose value is known to be `number`."""
        return term_of(self, *operands, number=as_number(number))


@functools.cache
def function(name: str) -> Notation:
    """Return the notation for a call of this name. The same name always gives the same op."""
    return Notation(name)


def as_number(number: Any) -> Any:
    """Convert to a Python float, or to an array of floats if there are axes."""
    return np.asarray(number, float) if np.ndim(number) else float(number)


def entrywise(function: Callable[..., Any], *numbers: Any) -> Any:
    """Apply a function of floats to single numbers, or to each entry of arrays of one shape."""
    if not isinstance(numbers[0], np.ndarray):
        return function(*numbers)
    entries = (np.ravel(np.ma.filled(x, 0.0)).tolist() for x in numbers)
    return np.reshape(list(map(function, *entries)), numbers[0].shape)


def subterms(term: Term) -> Iterator[Term]:
    """Yield a term and the terms that are written out within it. A name is not looked into."""
    yield term
    for x in () if term.name else term.operands:
        yield from subterms(x)


def has_arrays(term: Term) -> bool:
    """Check whether a term, or any term written within it, is a vector or a matrix."""
    return any(x.shape for x in subterms(term))


def agree(a: Any, b: Any, parts: Iterable[Any] = ()) -> bool:
    """Check that two arrays are equal but for rounding, at the scale of b or its `parts`."""
    if type(a) is type(b) is float and a == b:
        return True
    if np.shape(a) != np.shape(b):
        return False
    unmasked = map(np.asarray, (b, *parts))
    scale = max(np.abs(x).max(initial=0.0, where=np.isfinite(x)) for x in unmasked)
    return bool(np.allclose(a, b, rtol=1e-7, atol=1e-12 * scale, equal_nan=True))


def gives(rule: Term, gradient: Any) -> bool:
    """Check that a rule evaluates to this gradient, allowing for terms that cancel to 0."""
    upstream = (x.number for x in subterms(rule) if x.quantity == "grad")
    return agree(rule.number, gradient, upstream)


def zeros_like(term: Term) -> Term:
    return Term(as_number(np.zeros(term.shape)))


def ones(shape: Shape) -> Term:
    return Term(np.ones(shape), ONES)
