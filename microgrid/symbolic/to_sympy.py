"""Translation of the ops and their derivative rules into SymPy's expressions.

SymPy differentiates nothing, and is never given a user's text: each quantity is a `Dummy`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from sympy import Expr

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.fractions import as_fraction
from microgrid.symbolic.tidy import TooLongError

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
    if (
        exponent.is_Rational
        and abs(exponent) * math.log2(abs(factor.p * factor.q) or 1) > MOST_BITS
    ):
        raise TooLongError
    return base**exponent


def _complement(holds: Expr) -> Expr:
    """Return the indicator of the opposite condition: 1 − `holds`."""
    if isinstance(holds, OpaqueCall) and holds.op in _RELATIONS:
        return _indicator(~_RELATIONS[holds.op](*holds.args, evaluate=False))
    return 1 - holds


def _cases(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    """Translate `where` into a Piecewise, or into a sum if the condition is an indicator."""
    if isinstance(condition, Expr):  # an indicator, from a condition that the graph has recorded
        return condition * if_true + _complement(condition) * if_false
    return sympy.Piecewise((if_true, condition), (if_false, True))


_FUNCTIONS = {
    op: getattr(sympy, op.name)
    for op in (ops.exp, ops.log, ops.sin, ops.cos, ops.tan, ops.tanh, ops.sinh, ops.cosh)
}
_ARITHMETIC = (ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.identity, ops.chosen, ops.square)
_RELATIONS = {
    symbols.less: sympy.Lt,
    symbols.less_equal: sympy.Le,
    symbols.greater: sympy.Gt,
    symbols.greater_equal: sympy.Ge,
    symbols.equal: sympy.Eq,
    symbols.not_equal: sympy.Ne,
}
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
# In a rule, a condition stays SymPy's own until the branches are known.
_IN_RULES: dict[Op, Callable[..., Any]] = {
    **_RELATIONS,
    symbols.both: sympy.And,
    symbols.either: sympy.Or,
}
OPS = {function: op for op, function in (_FUNCTIONS | _RELATIONS).items()}

_PI, _LOG = sympy.pi, sympy.log
_ROOTS = map(sympy.sqrt, (2, _PI / 4, _PI / 2, 2 * _PI))
_IRRATIONALS = [
    x**sign
    for x in (_PI, 2 * _PI, _PI / 180, sympy.E, _LOG(2), _LOG(10), *_ROOTS)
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
        parts = list(map(_unwrapped, operands))
        return cls(_IN_RULES[op](*parts) if op in _IN_RULES else value(op, parts))


def _unwrapped(x: _InRule | float) -> Expr:
    return x.expression if isinstance(x, _InRule) else constant(float(x))


@functools.lru_cache(maxsize=256)
def _rule(op: Op, count: int) -> tuple[list[Expr], list[Expr]]:
    """Return (placeholders, local gradients) in SymPy for an op with `count` operands.

    The placeholders stand for the output and then each operand, and the gradients are in them.
    """
    placeholders = [sympy.Dummy(real=True) for _ in range(count + 1)]
    partials = list(map(_unwrapped, op.partials(*map(_InRule, placeholders))))
    if op is ops.power:  # its branches only guard against 0⁰ and log 0, so take those of 1¹
        ones = dict.fromkeys(placeholders, sympy.S.One)
        conditions = (x for partial in partials for x in partial.atoms(sympy.Rel))
        settled = {x: x.xreplace(ones) for x in conditions}
        return placeholders, [x.xreplace(settled) for x in partials]
    if not op.arity:  # each operand may have cases of its own, too many to multiply out
        return placeholders, [
            x.replace(lambda y: y.is_Piecewise, _with_indicators) for x in partials
        ]
    return placeholders, list(map(_with_indicators, partials))


def local_gradients(op: Op, output: Expr, operands: Sequence[Expr]) -> list[Expr]:
    """Return ∂output/∂operand for each operand of an op, as SymPy expressions."""
    placeholders, partials = _rule(op, len(operands))
    given = dict(zip(placeholders, [output, *operands]))
    given[1 - placeholders[1]] = _complement(operands[0])
    return [x.xreplace(given).replace(_call(ops.sigmoid), _sigmoid) for x in partials]


def _with_indicators(x: Expr) -> Expr:
    """Rewrite a Piecewise as a sum of its branches, each times the indicator of its case."""
    if not x.has(sympy.Piecewise):
        return x
    cases = sympy.piecewise_exclusive(sympy.piecewise_fold(x))
    if not isinstance(cases, sympy.Piecewise):
        return cases
    return sympy.Add(*(branch * _indicator(sympy.simplify(when)) for branch, when in cases.args))


def _indicator(condition: Any) -> Expr:
    if isinstance(condition, sympy.And):
        return sympy.Mul(*map(_indicator, condition.args))
    if isinstance(condition, sympy.Or):
        return 1 - _indicator(sympy.And(*map(sympy.Not, condition.args)))
    if condition.is_Relational:
        return _call(OPS[condition.func])(*condition.args)
    return sympy.Integer(bool(condition))


@functools.lru_cache(maxsize=4096)
def size(x: Expr) -> int:
    """Count the nodes in a SymPy expression."""
    return 1 + sum(map(size, x.args))
