"""Arithmetic with no rounding, to learn which numbers are exactly fractions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from microgrid import ops
from microgrid.operation import MATH_ERRORS, Op
from microgrid.symbolic import symbols
from microgrid.symbolic.python import OPERATORS
from microgrid.symbolic.text import is_typed

LARGEST_DENOMINATOR = 10_000  # of a fraction that is worth reading
MOST_BITS = 500

# Python's own operators, which work on fractions as they stand.
_RATIONAL = {*OPERATORS, ops.absolute}


def as_fraction(number: float) -> Fraction | None:
    """Return the fraction that a typed float stands for, such as 1/10 or 1/3, or else None."""
    if not math.isfinite(number):
        return None
    simple = Fraction(number).limit_denominator(LARGEST_DENOMINATOR)
    if is_typed(number):
        return Fraction(repr(float(number)))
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
        known = [x for x in fractions if x is not None]
        if op in (ops.mul, symbols.both) and 0 in known:
            return cls(Fraction(0))
        try:
            result = _value(op, known) if len(known) == len(fractions) else None
        except (TypeError, *MATH_ERRORS):  # as from math.exp, which takes only floats
            result = None
        return cls(None if result is None or _bits(result) > MOST_BITS else result)

    def choose(self, if_true: Any, if_false: Any) -> Exact:
        if self.fraction is None:
            return self
        branch = if_true if self.fraction else if_false
        return self.of(branch() if callable(branch) else branch)


def _value(op: Op, operands: Sequence[Fraction]) -> Fraction | None:
    """Evaluate an op exactly, or return None if the result is not known to be a fraction."""
    if op in (ops.power, ops.sqrt):
        return _power(*operands)
    if op in _RATIONAL:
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
    return max(x.numerator.bit_length(), x.denominator.bit_length())
