"""The results of comparing Values, for the cases in which a plain bool could mislead."""

import numbers
import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any, NoReturn

import numpy as np

from microgrid.operation import NEGATION

Relation = Callable[[Any, Any], Any]


class Equality:
    """The result of == or != on two different Values that hold the same number.

    As a bool it compares identity, so that `list.index` finds the very node. `mg.where` uses
    `by_number` instead, and arithmetic on it is refused.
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


@numbers.Integral.register
class Truth:
    """The result of a comparison under `grad`, where a Value may replace a Python or a NumPy float.

    It acts as a bool, but refuses the two operations on which Python's and NumPy's bools differ:
    ~, and True + True. It is not a subclass of int, since NumPy would read a list of those as
    indices and not as a mask.
    """

    def __init__(self, holds: bool) -> None:
        self.holds = holds

    def __bool__(self) -> bool:
        return self.holds

    def __invert__(self) -> NoReturn:
        raise TypeError(NEGATION)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.holds, dtype)

    def __getattr__(self, name: str) -> Any:
        """Provide the methods of NumPy's bools, such as `astype`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.bool_(self.holds), name)


def _as_on_bool(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    """Return a method of Truth that applies `function` to plain bools, and refuses True + True."""
    keeps_bools = function.__name__.strip("_") in ("and", "or", "xor", "add", "mul")

    def method(*operands: Any) -> Any:
        plain = [x.holds if isinstance(x, Truth) else x for x in operands]
        result = function(*(reversed(plain) if is_reflected else plain))
        if not keeps_bools or set(map(type, plain)) != {bool}:
            return result
        if result == 2:
            raise TypeError(
                "True + True is 2 with Python's floats and True with NumPy's, and Values may stand "
                "for either. To count, write int(a > 0) + int(b > 0). For either, use |"
            )
        return Truth(bool(result))

    return method


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Truth, f"__{_name}__", _as_on_bool(getattr(operator, f"__{_name}__")))
    setattr(Truth, f"__r{_name}__", _as_on_bool(getattr(operator, f"__{_name}__"), True))
for _name in "index neg pos abs eq ne lt le gt ge".split():  # noqa: SIM905
    setattr(Truth, f"__{_name}__", _as_on_bool(getattr(operator, _name)))
for _function in (int, float, hash, repr, format, round):
    setattr(Truth, f"__{_function.__name__}__", _as_on_bool(_function))
