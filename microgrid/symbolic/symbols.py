"""Symbols: objects that take the place of numbers that are not known yet.

Running an op's rule on symbols builds the rule's formula, for a worked solution or for the
compiler's generated code. Unlike a `Value`, a symbol cannot answer a comparison, so comparisons and
`where` become ops too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from microgrid import ops
from microgrid.operation import NUMBER, Op, Operand, where


def _condition(name: str, value: Callable[..., Any], symbol: str) -> Op:
    return Op(name, value, lambda y, a, b: (0.0, 0.0), symbol=symbol, flat=True)


less = _condition("less", operator.lt, "<")
less_equal = _condition("less_equal", operator.le, "≤")
greater = _condition("greater", operator.gt, ">")
greater_equal = _condition("greater_equal", operator.ge, "≥")
equal = _condition("equal", operator.eq, "=")
not_equal = _condition("not_equal", operator.ne, "≠")
both = _condition("both", lambda a, b: (a != 0) & (b != 0), "and")
either = _condition("either", lambda a, b: (a != 0) | (b != 0), "or")
CONDITIONS = frozenset({less, less_equal, greater, greater_equal, equal, not_equal, both, either})

detached = Op("detach", operator.pos, lambda y, x: (0.0,), flat=True)
# What `where` becomes when its condition is not known yet.
select = Op(
    "select",
    lambda condition, a, b: where(condition != 0, a, b),
    lambda y, condition, a, b: (0.0, where(condition, 1.0, 0.0), where(condition, 0.0, 1.0)),
    flat=True,
)

_BY_NUMPY_NAME = {
    **{op.name: op for op in CONDITIONS},
    "subtract": ops.sub,
    "multiply": ops.mul,
    "divide": ops.div,
    "negative": ops.neg,
    "positive": ops.identity,
    "power": ops.power,
    "absolute": ops.absolute,
    "fabs": ops.absolute,
    "float_power": ops.power,
    "remainder": ops.mod,
    "rad2deg": ops.degrees,
    "deg2rad": ops.radians,
}


def op_of_ufunc(ufunc: np.ufunc) -> Op | None:
    """Return the op that does what a NumPy ufunc does, found by name, or else None."""
    return _BY_NUMPY_NAME.get(ufunc.__name__) or ops.TABLE.get(ufunc.__name__)


def _method(op: Op) -> Callable[..., Any]:
    return lambda *operands: op(*operands)


def _both_ways(op: Op) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return an operator's method, and the reflected one for a plain number on the left."""
    return _method(op), lambda b, a: op(a, b)


class Symbol(Operand):
    """The base of all symbols. Python's operators and NumPy's ufuncs call the subclass's `apply`.

    Whatever needs an actual number, such as `if`, `float` or `math.exp`, raises a TypeError.
    """

    __slots__ = ()

    __add__, __radd__ = _both_ways(ops.add)
    __sub__, __rsub__ = _both_ways(ops.sub)
    __mul__, __rmul__ = _both_ways(ops.mul)
    __truediv__, __rtruediv__ = _both_ways(ops.div)
    __pow__, __rpow__ = _both_ways(ops.power)
    __mod__, __rmod__ = _both_ways(ops.mod)
    __floordiv__, __rfloordiv__ = _both_ways(ops.floor_divide)
    __neg__, __abs__ = _method(ops.neg), _method(ops.absolute)
    __lt__, __le__ = _method(less), _method(less_equal)
    __gt__, __ge__ = _method(greater), _method(greater_equal)
    __eq__, __ne__ = _method(equal), _method(not_equal)
    __and__ = __rand__ = _method(both)
    __or__ = __ror__ = _method(either)
    __hash__ = object.__hash__

    def __pos__(self) -> Self:
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError("a symbol is neither true nor false: branch with mg.where")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        op = op_of_ufunc(ufunc)
        scalars = all(isinstance(x, (Symbol, *NUMBER)) for x in operands)
        if op is None or method != "__call__" or options or not scalars:
            return NotImplemented
        return op(*operands)

    def choose(self, if_true: Any, if_false: Any) -> Any:
        return select(self, *(x() if callable(x) else x for x in (if_true, if_false)))
