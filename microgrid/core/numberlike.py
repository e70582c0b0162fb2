"""Making a Value behave like a number: in comparisons, in branches, in print and in NumPy."""

from __future__ import annotations

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from microgrid import ops
from microgrid.core.conditions import Equality, Relation, Truth
from microgrid.core.differentiating import is_differentiated, nested
from microgrid.core.node import Node, binary, reflected, unary
from microgrid.core.tracing import tracer
from microgrid.operation import NUMBER, Operand, where

FLOAT_ARRAY_CURE = "start from mg.array(np.zeros(shape)), or np.zeros_like of an Array"
RESULTS_ARE_VALUES = (
    "grad, hessian and their family give Values when the function uses any from outside, such as "
    "a model's weights: take each result's .data, or use mg.compile in place of value_and_grad"
)


def _comparison(relation: Relation) -> Callable[[Any, Any], bool]:
    """Return the method of Value for one comparison operator, such as <.

    It compares the numbers, and gives a plain bool unless that could mislead: see `conditions`.
    """
    is_equality = relation in (operator.eq, operator.ne)

    def method(a: Any, b: Any) -> Any:
        if not isinstance(b, (Node, *NUMBER)):
            if isinstance(b, list | tuple) and b and is_differentiated(a):
                return _with_each_entry(relation, a, b)
            return NotImplemented
        by_number = relation(a._data, b._data if isinstance(b, Node) else float(b))
        if nested.get():
            if trace := tracer.get():
                return trace.compare(relation, a, b)
            if a.is_pythons_float and getattr(b, "is_pythons_float", type(b) in (float, int)):
                return by_number
            caller = sys._getframe(1).f_globals.get("__name__", "")
            return by_number if caller.startswith("microgrid.") else Truth(by_number)
        if not is_equality or not isinstance(b, Node):
            return by_number
        by_identity = relation(id(a), id(b))
        if by_identity == by_number or is_differentiated(a, b):
            return by_number
        return Equality(by_identity, by_number)

    return method


def _with_each_entry(relation: Relation, a: Node, entries: Sequence[Any]) -> Any:
    """Return an array of `relation(a, entry)` for each entry of a list, as a NumPy float would.

    == and != are refused unless the Value came from an array, since Python's floats would
    differ.
    """
    is_numpys = a.block is not None and a.block.kind == "array"
    if relation in (operator.eq, operator.ne) and not is_numpys:
        raise TypeError(
            "== between a list and a Value could mean the list or each entry, as it does with "
            "Python's floats and with NumPy's. For each entry, write np.equal(v, x)"
        )
    return relation(a, np.array(entries))


@numbers.Number.register  # so that np.isscalar says what it would of a float
class NumberLike(Operand):
    """The part of Value that imitates a float: comparisons, formatting and NumPy's methods."""

    __slots__ = ()

    _data: float
    _grad: float
    label: str | None
    is_pythons_float = False  # true where it is known to stand for one, and not for NumPy's

    # What NumPy's code reads from one of its own scalars. `arrays` adds the methods.
    shape, ndim, size, dtype, imag = (), 0, 1, np.dtype(object), 0.0
    T = property(lambda self: self)

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = object.__hash__

    __mod__, __rmod__ = binary(ops.mod), reflected(ops.mod)
    __floordiv__, __rfloordiv__ = binary(ops.floor_divide), reflected(ops.floor_divide)

    # On a plain array of objects, a ufunc calls each entry's method of its own name.
    exp2, log2, log10 = unary(ops.exp2), unary(ops.log2), unary(ops.log10)
    sinh, cosh, sinc = unary(ops.sinh), unary(ops.cosh), unary(ops.sinc)
    arcsin, arccos, arctan = unary(ops.arcsin), unary(ops.arccos), unary(ops.arctan)
    arcsinh, arccosh, arctanh = unary(ops.arcsinh), unary(ops.arccosh), unary(ops.arctanh)
    arctan2, hypot = binary(ops.arctan2), binary(ops.hypot)
    erf, erfc, gelu = unary(ops.erf), unary(ops.erfc), unary(ops.gelu)
    fabs, rint = unary(ops.absolute), unary(ops.rint)
    __floor__, __ceil__ = unary(ops.floor), unary(ops.ceil)
    degrees = rad2deg = unary(ops.degrees)
    radians = deg2rad = unary(ops.radians)

    def __divmod__(self, divisor: Any) -> tuple[Any, Any]:
        return ops.floor_divide(self, divisor), ops.mod(self, divisor)

    def __bool__(self: Any) -> bool:
        return bool(self.data)

    def choose(self, if_true: Any, if_false: Any) -> Any:
        if trace := tracer.get():
            return trace.choose(self, if_true, if_false)
        return where(bool(self), if_true, if_false)

    def __float__(self) -> NoReturn:
        raise TypeError(
            "turning a Value into a float would drop its gradient. Use mg.exp, mg.log and the "
            "like in place of math's functions, or .data if you want the bare number. To write "
            f"Values into an array, {FLOAT_ARRAY_CURE}. Note that {RESULTS_ARE_VALUES}"
        )

    __int__ = __float__

    def __xor__(self, exponent: Any) -> NoReturn:
        raise TypeError("Python writes a power as x**2, not x^2")

    @property
    def _mask(self) -> NoReturn:
        """Refuse NumPy's masked arrays, which read this attribute and would drop the gradient."""
        raise TypeError(
            "a MaskedArray has an arithmetic of its own, which would drop a Value's gradient. "
            "Use an ordinary array, and np.where for the mask"
        )

    def conjugate(self) -> Self:  # np.var and np.std ask for it
        return self

    def __format__(self: Any, spec: str) -> str:
        return format(self.data, spec) if spec else repr(self)

    def __repr__(self: Any) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Value(data={self.data!r}, grad={self._grad!r}{label})"
