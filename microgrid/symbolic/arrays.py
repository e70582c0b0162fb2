"""Notation for vectors and matrices: terms whose numbers are arrays.

A vector is a column. An op of the table acts entry by entry, and broadcasts as in NumPy.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from microgrid.operation import Op
from microgrid.symbolic.term import Term

Shape = tuple[int, ...]

ONES = "𝟙"


class Notation(Op):
    """A way to write arrays. It makes no nodes, so it has no scalar rule."""

    def __init__(self, name: str, notation: str = "") -> None:
        super().__init__(name, NotImplemented, NotImplemented, notation=notation)

    def of(self, number: Any, *operands: Term) -> Term:
        size = 1 + sum(x.size for x in operands)
        return Term(as_number(number), op=self, operands=operands, size=size)


class Postfix(Notation):
    """Its name follows its operand, as in Wᵀ."""


class Index(Postfix):
    """Some entries or rows, as in softmax(s)[1]."""

    def __init__(self, name: str, index: Any) -> None:
        super().__init__(name)
        self.index = index


matmul = Notation("matmul")
inner = Notation("inner")
outer = Notation("outer")
transpose = Postfix("ᵀ")
stack = Notation("stack")
half_square = Notation("half_square", "½‖{0}‖²")


@functools.cache
def function(name: str) -> Notation:
    return Notation(name)


def as_number(number: Any) -> Any:
    return np.asarray(number, float) if np.ndim(number) else float(number)


def shape_of(term: Term) -> Shape:
    return term.number.shape if isinstance(term.number, np.ndarray) else ()


def subterms(term: Term) -> Iterator[Term]:
    """Those that are written out, and so not what a name stands for."""
    yield term
    for x in () if term.name else term.operands:
        yield from subterms(x)


def has_arrays(term: Term) -> bool:
    return any(map(shape_of, subterms(term)))


def agree(a: Any, b: Any) -> bool:
    """Whether two arrays are the same, but for rounding."""
    if np.shape(a) != np.shape(b):
        return False
    scale = np.abs(np.extract(np.isfinite(b), b)).max(initial=0.0)
    return bool(np.allclose(a, b, rtol=1e-7, atol=1e-12 * scale, equal_nan=True))


def ones(shape: Shape) -> Term:
    return Term(np.ones(shape), ONES)


def transposed(x: Term) -> Term:
    if x.op is transpose:
        return x.operands[0]
    if x.op is outer:
        return outer_product(*reversed(x.operands))
    if x.op is matmul and len(shape_of(x)) == 2:
        return product(*map(transposed, reversed(x.operands)))
    return transpose.of(x.number.T, x)


def product(a: Term, b: Term) -> Term:
    """a @ b. A vector on the left of a matrix goes to its right, as a column does."""
    if len(shape_of(a)) == 1 and len(shape_of(b)) == 2:
        return product(transposed(b), a)
    number = a.number @ b.number
    return (matmul if np.ndim(number) else inner).of(number, a, b)


def outer_product(a: Term, b: Term) -> Term:
    return outer.of(np.outer(a.number, b.number), a, b)


def along(name: str, x: Term, axis: Any) -> Notation | None:
    """The function "sum" of a whole array, or "rowsum" or "colsum" of a matrix; and so on."""
    axes = len(shape_of(x))
    if axis is None or axes == 1:
        return function(name)
    return function(("col", "row")[axis] + name) if axes == 2 and axis in (0, 1) else None


def softmax(scores: Term) -> Term:
    """Of a vector, or of each row of a matrix."""
    powers = np.exp(scores.number - scores.number.max(axis=-1, keepdims=True))
    return function("softmax").of(powers / powers.sum(axis=-1, keepdims=True), scores)


def _sliding(name: str, x: Term, k: Term, shape: Shape) -> Term | None:
    """As in NumPy. The name tells a mode other than the default."""
    default = "valid" if name == "correlate" else "full"
    for mode in (default, "valid", "full", "same"):
        if (numbers := getattr(np, name)(x.number, k.number, mode)).shape == shape:
            return function(name if mode == default else f"{name}-{mode}").of(numbers, x, k)
    return None
