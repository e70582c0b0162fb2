"""What a comparison of Values gives where a bool could mislead."""

import functools
import numbers
import operator
from collections.abc import Callable
from functools import partialmethod
from opcode import opmap
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from microgrid.operation import NEGATION

Relation = Callable[[Any, Any], Any]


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


@numbers.Integral.register
class Truth:
    """A bool that refuses ~, which negates a comparison of NumPy's floats but not of Python's.

    It is no subclass of int, since NumPy would read a list of those as indices and not as a mask.
    """

    def __init__(self, holds: bool) -> None:
        self.holds = holds

    def __invert__(self) -> NoReturn:
        raise TypeError(NEGATION)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.holds, dtype)


def _as_on_bool(name: str) -> Callable[..., Any]:
    on_bool = getattr(bool, name)
    joins = name.strip("_").removeprefix("r") in ("and", "or", "xor")

    def method(truth: Truth, *others: Any) -> Any:
        plain = [x.holds if isinstance(x, Truth) else x for x in others]
        if plain and isinstance(plain[0], float):  # which would not know a Truth
            return getattr(float(truth.holds), name)(*plain)
        result = on_bool(truth.holds, *plain)
        return Truth(result) if joins and type(result) is bool else result

    return method


_BOOL_METHODS = """bool int float index hash repr format neg abs eq ne lt le gt ge
    add radd sub rsub mul rmul truediv rtruediv pow rpow and rand or ror xor rxor"""

for _name in _BOOL_METHODS.split():
    setattr(Truth, f"__{_name}__", _as_on_bool(f"__{_name}__"))


def guard_against_inversion(holds: bool, caller: FrameType | None) -> bool | Truth:
    """A Truth if the code that compared, or a caller inside the differentiated call, has a ~."""
    while caller and not caller.f_globals.get("__name__", "").startswith("microgrid."):
        if _inverts(caller.f_code):
            return Truth(holds)
        caller = caller.f_back
    return holds


@functools.lru_cache(maxsize=256)
def _inverts(code: CodeType) -> bool:
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return opmap["UNARY_INVERT"] in code.co_code[::2] or any(map(_inverts, inner))
