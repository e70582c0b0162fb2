"""What an operation is, and how one definition serves numbers, arrays and graphs.

The operations themselves are listed in `ops`.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, TypeVar, overload

import numpy as np

Kind = TypeVar("Kind", bound="Operand | float | np.ndarray")

NUMBER = (float, int, np.floating, np.integer, np.bool_, Real)  # the quickest to test come first
MATH_ERRORS = (ArithmeticError, ValueError)
NEGATION = (
    "~ does not negate a Python condition (~True is -2), and Values may stand for Python's floats: "
    "turn the comparison round, or use np.logical_not"
)

_checked: ContextVar[bool | np.ndarray] = ContextVar("checked", default=True)


class _Uncompensated(float):
    """A float that makes `sum` round exactly as a chain of + does, when the sum starts from it.

    From Python 3.12, `sum` of plain floats uses compensated summation.
    """


ZERO = _Uncompensated() if sys.version_info >= (3, 12) else 0.0  # where a sum starts


class DomainError(ValueError, ArithmeticError):
    """Raised when an op is given operands for which it has no real value.

    It is both a `ValueError` and an `ArithmeticError`.

    >>> import microgrid as mg
    >>> try:
    ...     mg.log(-1.0)
    ... except mg.DomainError as error:
    ...     print(error)
    log(-1.0) is undefined: it needs x > 0
    """


class DivisionByZeroError(DomainError, ZeroDivisionError):
    """The DomainError for a division by zero, which is also a `ZeroDivisionError`."""


class Operand:
    """The base class of things that record the ops applied to them: `Value` and `Symbol`."""

    __slots__ = ()

    stands_for_number = False  # true of a plain number that the compiler is tracing

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Any:
        """Record `op` on operands of this class or plain numbers, and return its output."""
        raise NotImplementedError

    @staticmethod
    def apply_to_arrays(op: Op, operands: Sequence[Any]) -> Any:
        """Record `op` entry by entry, on arrays that hold operands of this class."""
        with np.errstate(all="ignore"):
            return np.frompyfunc(op, len(operands), 1)(*operands)

    def choose(self, if_true: Any, if_false: Any) -> Any:
        """Return `where(self, if_true, if_false)`, with this operand as the condition."""
        raise NotImplementedError


@dataclass(eq=False, slots=True)
class Op:
    """One operation, such as `exp` or `relu`: its value, its local gradients and its notation.

    Call it on Values to get a new node, on numbers to get a float, or on arrays to apply it to each
    entry.

    `partials(output, *operands)` gives one local gradient for each operand. It is written in
    plain arithmetic and other ops, so that one rule gives numbers on floats, arrays on arrays, a
    graph on Values and a formula on symbols.

    >>> import microgrid as mg
    >>> mg.relu(-2), mg.relu([-2, 3]), mg.relu(mg.Value(3.0)).local_grads
    (0.0, array([0., 3.]), (1.0,))
    """

    name: str
    value: Callable[..., Any]
    partials: Callable[..., Sequence[Any]]
    array: Callable[..., Any] | None = None  # the value on arrays, where `value` does not serve
    symbol: str = ""  # what a picture shows, where that is not the name
    notation: str = ""  # a template over the operands, where that is not symbol(a, b)
    domain: str = ""  # what the operands must satisfy, for an op that can refuse them
    defaults: Mapping[str, float] = field(default_factory=dict)  # for the operands after the first
    flat: bool = False  # whether it is constant around any point where a local gradient is 0
    arity: int = field(init=False)  # how many operands it takes; 0 for any number

    def __post_init__(self) -> None:
        self.symbol = self.symbol or self.name
        code = getattr(self.partials, "__code__", None)
        self.arity = max(code.co_argcount - 1, 0) if code else 0

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Op:
        return self

    @overload
    def __call__(self, x: Kind, /) -> Kind: ...
    @overload
    def __call__(self, *operands: Any, **named: Any) -> Any: ...
    def __call__(self, *operands: Any, **named: Any) -> Any:
        if self.defaults or named:
            operands = self._with_defaults(operands, named)
        if self.arity and len(operands) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} operand(s), not {len(operands)}")
        recorder = None
        for operand in operands:
            if type(operand) is not float:
                if not isinstance(operand, Operand):
                    return self._on_anything(operands)
                recorder = operand
        if recorder is not None:
            return recorder.apply(self, operands)
        try:
            return self.value(*operands)
        except MATH_ERRORS:
            return self.evaluate(*operands)

    def evaluate(self, *numbers: float) -> float:
        """Return the op's value on floats. Overflow gives ±inf, and bad operands a DomainError.

        Nothing is raised for an operand that is NaN, or while `checking_only` limits the checks.
        """
        try:
            output: float = self.value(*numbers)
        except MATH_ERRORS as error:
            output = float(self.on_arrays(*map(np.float64, numbers)))
            overflowed = isinstance(error, OverflowError) and math.isinf(output)
            if not overflowed and _checked.get() is True and not any(map(math.isnan, numbers)):
                kind = DivisionByZeroError if isinstance(error, ZeroDivisionError) else DomainError
                call = f"{self.name}({', '.join(map(repr, numbers))})"
                reason = "it overflows" if isinstance(error, OverflowError) else self.domain
                raise kind(f"{call} is undefined: {reason or error}") from None
        return output

    def local_grads(self, output: Any, *operands: Any) -> Sequence[Any]:
        """Return ∂output/∂operand for each operand. An infinite slope gives `inf`, not an error."""
        try:
            return self.partials(output, *operands)
        except MATH_ERRORS:
            lenient = [np.float64(x) if isinstance(x, NUMBER) else x for x in (output, *operands)]
            with checking_only(False), np.errstate(all="ignore"):
                return [x if isinstance(x, Operand) else float(x) for x in self.partials(*lenient)]

    def on_arrays(self, *arrays: Any) -> Any:
        """Return the op's value on arrays, with NaN or ±inf outside its domain."""
        with np.errstate(all="ignore"):
            return (self.array or self.value)(*arrays)

    def _with_defaults(self, operands: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        """Return the operands, completed from keyword arguments and the op's defaults."""
        missing = list(self.defaults.items())[len(operands) - 1 :]
        operands += tuple(named.pop(name, default) for name, default in missing)
        if named:
            raise TypeError(f"{self.name} got an unexpected argument {next(iter(named))!r}")
        return operands

    def _on_anything(self, operands: Sequence[Any]) -> Any:
        """Apply the op to operands that are not all floats or Operands: ints, lists or arrays."""
        operands = [float(x) if isinstance(x, NUMBER) else x for x in operands]
        if all(isinstance(x, (Operand, float)) for x in operands):
            return self(*operands)
        arrays = [x if isinstance(x, float) else self._as_array(x) for x in operands]
        if objects := [x for x in arrays if isinstance(x, np.ndarray) and x.dtype == object]:
            recorders = (x for array in objects for x in array.flat if isinstance(x, Operand))
            return next(recorders, Operand).apply_to_arrays(self, arrays)
        output = self.on_arrays(*arrays)
        if self.domain and not np.isfinite(output).all():
            self._find_fault(output, arrays)
        return output

    def _as_array(self, operand: Any) -> np.ndarray:
        require_ordinary(operand)
        array = np.asarray(operand)
        if array.dtype.kind in "biu":
            return array.astype(float)
        if array.dtype.kind == "f":
            return array
        if array.dtype == object and (array.ndim or isinstance(array.item(), Operand)):
            return array
        raise TypeError(f"{self.name} takes Values, real numbers or arrays, not {operand!r}")

    def _find_fault(self, output: np.ndarray, arrays: Sequence[Any]) -> None:
        """Raise the scalar op's DomainError for the first entry that is outside the domain."""
        suspect, *arrays = np.broadcast_arrays(~np.isfinite(output) & _checked.get(), *arrays)
        for index in np.argwhere(suspect & ~np.isnan(arrays).any(axis=0)).tolist():
            try:
                with checking_only(True):
                    self.evaluate(*(float(array[tuple(index)]) for array in arrays))
            except DomainError as error:
                place = f"row {index[0]}" if len(index) == 1 else f"entry {tuple(index)}"
                raise type(error)(f"{place}: {error}") from None


class checking_only:
    """A context in which only the given rows raise domain errors, and the others give NaN.

    `rows` is a mask, or True for all rows, or False for none.
    """

    def __init__(self, rows: bool | np.ndarray) -> None:
        self._rows = rows

    def __enter__(self) -> None:
        self._token = _checked.set(self._rows)

    def __exit__(self, *_: object) -> None:
        _checked.reset(self._token)


def where(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` where `condition` holds, else `if_false`. Rules use this in place of `if`.

    It works on numbers, arrays and symbols. A branch that is a function is called for its result,
    and can raise a domain error only where it is chosen.
    """
    if condition is True:
        return if_true() if callable(if_true) else if_true
    if condition is False:
        return if_false() if callable(if_false) else if_false
    if isinstance(condition, Operand):
        return condition.choose(if_true, if_false)
    condition = getattr(condition, "by_number", condition)  # of == between two Values
    if type(condition) is int and condition in (-1, -2):
        raise TypeError(NEGATION)
    if np.ndim(condition) == 0:
        return where(bool(condition), if_true, if_false)
    if_true, if_false = branch_results(condition, if_true, if_false)
    if type(if_true) is type(if_false) is float and (if_true, if_false) == (1, 0):
        return np.asarray(condition, bool).astype(float)  # a ReLU's slope, several times quicker
    return np.where(condition, if_true, if_false)


def branch_results(condition: Any, if_true: Any, if_false: Any) -> tuple[Any, Any]:
    """Return the two branches of a `where` on arrays, calling each one that is a function."""
    if callable(if_true):
        if_true = _branch_on_rows(if_true, np.asarray(condition, bool))
    if callable(if_false):
        if_false = _branch_on_rows(if_false, ~np.asarray(condition, bool))
    return if_true, if_false


def _branch_on_rows(branch: Callable[[], Any], chosen: np.ndarray) -> Any:
    """Return the result of a `where` branch, raising domain errors only for the `chosen` rows."""
    counted = _checked.get() & chosen
    with checking_only(counted), np.errstate(all="ignore"):
        result = branch()
        # The Values in an array do not know their rows, so they kept quiet about every fault.
        of_values = np.asarray(result).dtype == object and counted.any()
        faulty = of_values and np.any(counted & ~(np.abs(result) < math.inf))
    return branch() if faulty else result


# Just above a plain array's 0. A kind of array with its own arithmetic ranks higher still.
ARRAY_PRIORITY = 1e-9


def require_ordinary(*operands: Any) -> None:
    """Raise a TypeError for a masked array, a matrix or any other array with its own arithmetic."""
    for x in operands:
        if isinstance(x, np.ndarray) and x.__array_priority__ > ARRAY_PRIORITY:
            raise TypeError(
                f"a {type(x).__name__} has an arithmetic of its own, which Values do not follow. "
                "Use an ordinary array: np.asarray(a) of a matrix, and np.where for a mask"
            )


def as_float(number: Any) -> float:
    """Convert a real number to a Python float. Anything else, text included, is a TypeError."""
    if isinstance(number, np.ndarray) and number.ndim == 0:
        number = number.item()
    if isinstance(number, NUMBER) or getattr(number, "stands_for_number", False):
        return float(number)
    if isinstance(number, Operand):
        raise TypeError("expected a number, got a Value: use it as it is, or take its .data")
    shown = "" if isinstance(number, np.ndarray | list | tuple) else f" {number!r:.60}"
    raise TypeError(f"expected one real number, got {type(number).__name__}{shown}")
