"""Translation of the ops and their derivative rules into SymPy's expressions.

SymPy differentiates nothing, and is never given a user's text: each quantity is a `Dummy`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy import Expr, pi

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.fractions import as_fraction

MOST_BITS = 200  # in a coefficient: SymPy would work out the 2ⁿ of (2x)ⁿ, however large


class OpaqueCall(sympy.Function):  # type: ignore[misc]
    """A call of an op that SymPy treats as an unknown function, and so never rewrites."""

    op: Op


@functools.cache
def _call(op: Op) -> Any:
    return type(op.name, (OpaqueCall,), {"op": op})


def _sigmoid(x: Expr) -> Expr:
    return 1 - _call(ops.sigmoid)(-x) if x.could_extract_minus_sign() else _call(ops.sigmoid)(x)


def _power(base: Expr, exponent: Expr) -> Expr:
    factor = base.as_coeff_Mul()[0]
    bits = math.log2(abs(factor.p * factor.q) or 1)
    if exponent.is_Rational and abs(exponent) * bits > MOST_BITS:
        raise ValueError("a power here is too large to work out in symbols")
    return base**exponent


# A comparison is an opaque call too. It stands for its indicator: 1 where it holds, and else 0.
_OPPOSITES = {
    symbols.less: symbols.greater_equal,
    symbols.greater: symbols.less_equal,
    symbols.equal: symbols.not_equal,
}
_OPPOSITES |= {opposite: op for op, opposite in _OPPOSITES.items()}


def _complement(holds: Expr) -> Expr:
    """Return the indicator of the opposite condition: 1 − `holds`."""
    is_comparison = isinstance(holds, OpaqueCall) and holds.op in _OPPOSITES
    return _call(_OPPOSITES[holds.op])(*holds.args) if is_comparison else 1 - holds


def _cases(holds: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Translate `where` into the sum of its branches, each times the indicator of its case."""
    otherwise = _complement(holds) * if_false
    if holds.func is _call(symbols.greater):  # neither greater nor less is a tie, as in max
        at_least, tie = (_call(op)(*holds.args) for op in (symbols.greater_equal, symbols.equal))
        otherwise = otherwise.subs(_complement(holds) * at_least, tie)
    return holds * if_true + otherwise


_FUNCTIONS = {
    op: getattr(sympy, op.name)
    for op in (ops.exp, ops.log, ops.sin, ops.cos, ops.tan, ops.tanh, ops.sinh, ops.cosh)
}
OPS = {function: op for op, function in _FUNCTIONS.items()}
_ARITHMETIC = (ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.identity, ops.chosen, ops.square)
_MEANINGS: dict[Op, Callable[..., Any]] = {
    **{op: op.value for op in (*_ARITHMETIC, ops.reciprocal)},
    **_FUNCTIONS,
    ops.total: sympy.Add,
    ops.dot: lambda *xs: sum(map(sympy.Mul, *ops.split_dot(xs)[:2]), xs[-1]),
    ops.power: _power,
    ops.sqrt: sympy.sqrt,
    ops.expm1: lambda x: sympy.exp(x) - 1,
    ops.log1p: lambda x: sympy.log(1 + x),
    ops.logsumexp: lambda *xs: sympy.log(sum(map(sympy.exp, xs))),
    symbols.select: _cases,
    symbols.both: sympy.Mul,
    symbols.either: lambda a, b: 1 - _complement(a) * _complement(b),
    ops.sigmoid: _sigmoid,
    ops.one_minus_sigmoid: lambda x: 1 - _sigmoid(x),
    ops.one_minus_tanh_squared: lambda x: 1 - sympy.tanh(x) ** 2,
}

_ROOTS = map(sympy.sqrt, (2, pi / 4, pi / 2, 2 * pi))
_IRRATIONALS = [
    x**sign
    for x in (pi, 2 * pi, pi / 180, sympy.E, sympy.log(2), sympy.log(10), *_ROOTS)
    for sign in (1, -1)
]


def constant(number: float) -> Expr:
    """Return the exact number that a float stands for, such as 1/3, π or log 2."""
    if (fraction := as_fraction(number)) is not None:
        return sympy.Rational(fraction.numerator, fraction.denominator)
    for x in _IRRATIONALS:
        if math.isclose(abs(number), float(x), rel_tol=1e-15):
            return x if number > 0 else -x
    return sympy.Rational(number) if math.isfinite(number) else sympy.Float(number)


def value(op: Op, operands: Sequence[Expr]) -> Expr:
    """Return the SymPy expression for an op on these operands."""
    return (_MEANINGS.get(op) or _call(op))(*operands)


class _InRule(symbols.Symbol):
    """A wrapper that lets an op's derivative rule run on SymPy expressions."""

    def __init__(self, expression: Expr) -> None:
        self.expression = expression

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> _InRule:
        return cls(value(op, list(map(_unwrapped, operands))))


def _unwrapped(x: _InRule | float) -> Expr:
    return x.expression if isinstance(x, _InRule) else constant(float(x))


def local_gradients(op: Op, output: Expr, operands: Sequence[Expr]) -> list[Expr]:
    """Return ∂output/∂operand for each operand of an op, as SymPy expressions."""
    if op is ops.power:  # its rule without the branches, which only guard against 0⁰ and log 0
        x, n = operands
        return [n * x ** (n - 1), output * sympy.log(x)]
    return list(map(_unwrapped, op.partials(*map(_InRule, (output, *operands)))))
