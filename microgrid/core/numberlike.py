"""How a Value stands in for a number: in comparisons, in branches, in print and in NumPy."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any, NoReturn, Self

from microgrid import ops
from microgrid.core.differentiating import is_differentiated
from microgrid.core.node import Node, binary, reflected, unary
from microgrid.core.operation import NUMBER, Operand, where
from microgrid.core.tracing import BRANCH, refuse_under_compile, tracer

Relation = Callable[[Any, Any], Any]

FLOAT_ARRAY_CURE = "start from mg.array(np.zeros(shape)), or np.zeros_like of an Array"


class Equality:
    """What == or != gives for two Values where identity says one thing and their numbers another.

    Its truth goes by identity, so that a list finds the very node. `mg.where` reads `by_number`.
    """

    __array_ufunc__ = None  # so that an array leaves & and | to this class

    def __init__(self, by_identity: bool, by_number: bool) -> None:
        self.by_identity, self.by_number = by_identity, by_number

    def __bool__(self) -> bool:
        return self.by_identity

    def __eq__(self, other: object) -> bool:
        return self.by_identity == other

    def __repr__(self) -> str:
        return repr(self.by_identity)

    def _join(self, other: Any, junction: Relation) -> Any:
        by_number = junction(self.by_number, getattr(other, "by_number", other))
        if getattr(other, "ndim", 0):  # an array of conditions is about numbers
            return by_number
        return Equality(junction(self.by_identity, bool(other)), bool(by_number))

    __and__ = __rand__ = partialmethod(_join, junction=operator.and_)
    __or__ = __ror__ = partialmethod(_join, junction=operator.or_)
    __xor__ = __rxor__ = partialmethod(_join, junction=operator.xor)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            "two Values with one number were compared, and == could mean either. Write "
            "mg.where(a == b, 1, 0) for their numbers, or `a is b` for the nodes"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __float__ = __int__ = _refuse
    __invert__ = _refuse


def _comparison(relation: Relation) -> Callable[[Any, Any], bool]:
    is_equality = relation in (operator.eq, operator.ne)

    def method(a: Node, b: Any) -> Any:
        if not isinstance(b, (Node, *NUMBER)):
            return NotImplemented
        if trace := tracer.get():
            return trace.compare(relation, a, b)
        if not isinstance(b, Node):
            return relation(a._data, float(b))
        by_number = relation(a._data, b._data)
        if not is_equality:
            return by_number
        by_identity = relation(id(a), id(b))
        if by_identity == by_number or is_differentiated(a, b):
            return by_number
        return Equality(by_identity, by_number)

    return method


@numbers.Number.register  # so that np.isscalar says what it would of a float
class NumberLike(Operand):
    __slots__ = ()

    _data: float
    _grad: float
    label: str | None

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

    def __bool__(self) -> bool:
        refuse_under_compile(BRANCH)
        return self._data != 0

    def choose(self, if_true: Any, if_false: Any) -> Any:
        if trace := tracer.get():
            return trace.choose(self, if_true, if_false)
        return where(bool(self), if_true, if_false)

    def __float__(self) -> NoReturn:
        raise TypeError(
            "turning a Value into a float would drop its gradient. Use mg.exp, mg.log and the "
            "like in place of math's functions, or .data if you want the bare number. To write "
            f"Values into an array, {FLOAT_ARRAY_CURE}"
        )

    __int__ = __float__

    def __xor__(self, exponent: Any) -> NoReturn:
        raise TypeError("Python writes a power as x**2, not x^2")

    def conjugate(self) -> Self:  # np.var and np.std ask for it
        return self

    def __format__(self, spec: str) -> str:
        return format(self._data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Value(data={self._data!r}, grad={self._grad!r}{label})"
