"""Arithmetic with no rounding, to learn which numbers are exactly fractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from microgrid import ops
from microgrid.operation import MATH_ERRORS, Op, where
from microgrid.symbolic import symbols
from microgrid.symbolic.python import OPERATORS
from microgrid.symbolic.text import is_typed

LARGEST_DENOMINATOR = 10_000  # of a fraction that is worth reading
MOST_BITS = 500


def as_fraction(number: float) -> Fraction | None:
    """Return the fraction that a typed float stands for, such as 1/10 or 1/3, or else None."""
    if not math.isfinite(number):
        return None
    if is_typed(number):
        return Fraction(str(number))
    simple = Fraction(number).limit_denominator(LARGEST_DENOMINATOR)
    return simple if float(simple) == number and abs(number) < LARGEST_DENOMINATOR else None


class Exact(symbols.Symbol):
    """A number in exact arithmetic. Its `fraction` is None if it is not known to be rational.

    >>> ops.sigmoid(Exact.of(0.0)).fraction, ops.sigmoid(Exact.of(1e-20)).fraction
    (Fraction(1, 2), None)
    """

    def __init__(self, fraction: Fraction | None) -> None:
        self.fraction = fraction

    @classmethod
    def of(cls, x: Exact | float) -> Exact:
        return x if isinstance(x, Exact) else cls(as_fraction(float(x)))

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Exact:
        fractions = [cls.of(x).fraction for x in operands]
        if op in (ops.mul, symbols.both) and 0 in fractions:
            return cls(Fraction(0))
        try:
            result = None if None in fractions else _value(op, fractions)
        except (TypeError, *MATH_ERRORS):  # as from math.exp, which takes only floats
            result = None
        return cls(None if result is None or _bits(result) > MOST_BITS else result)

    def choose(self, if_true: Any, if_false: Any) -> Exact:
        if self.fraction is None:
            return self
        return self.of(where(bool(self.fraction), if_true, if_false))


def _value(op: Op, operands: Sequence[Any]) -> Fraction | None:
    """Evaluate an op exactly, or return None if the result is not known to be a fraction."""
    if op in (ops.power, ops.sqrt):
        return _power(*operands)
    if op in OPERATORS or op is ops.absolute:  # these work on fractions as they stand
        return Fraction(op.value(*operands))
    x = operands[0]
    if op.arity == 1 and x in (0, 1) and op in ops.TABLE.values() and op(float(x)).is_integer():
        return Fraction(op(float(x)))  # exp 0, log 1 and their like
    return getattr(op.value(*map(Exact, operands)), "fraction", None)


def _power(base: Fraction, exponent: Fraction = Fraction(1, 2)) -> Fraction | None:
    """Return a power of a fraction, by default its root, or None if that is irrational or huge."""
    if _bits(base) * max(abs(exponent.numerator), exponent.denominator) > MOST_BITS:
        return None
    if exponent.denominator == 1:
        return base**exponent.numerator
    root = Fraction(*(round(x ** (1 / exponent.denominator)) for x in base.as_integer_ratio()))
    return root**exponent.numerator if root**exponent.denominator == base else None


def _bits(x: Fraction) -> int:
    return max(map(int.bit_length, x.as_integer_ratio()))
