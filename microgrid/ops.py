"""The table of operations. Every derivative in microgrid is written here, once.

A row gives an op's name, its value and its local gradients: `lambda y, *operands`, where y is the
op's output. Rules branch with `where`, never `if`, so that they also run on arrays and symbols.

An op is `flat` if a slope of 0 means that it is constant there, as a dead ReLU is. No gradient
passes through it then, not even an infinite one.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from microgrid.core.operation import Op, where

T = TypeVar("T")

TABLE: dict[str, Op] = {}
SMALLEST = sys.float_info.min  # 1 / x overflows just below this


def row(
    name: str, value: Callable[..., Any], partials: Callable[..., Sequence[Any]], **details: Any
) -> Op:
    TABLE[name] = Op(name, value, partials, **details)
    return TABLE[name]


# Arithmetic

add = row("add", operator.add, lambda y, a, b: (1.0, 1.0), symbol="+")
sub = row("sub", operator.sub, lambda y, a, b: (1.0, -1.0), symbol="−")
mul = row("mul", operator.mul, lambda y, a, b: (b, a), symbol="×")
div = row("div", operator.truediv, lambda y, a, b: (1 / b, -y / b), symbol="÷",
          domain="division by zero")  # fmt: skip
neg = row("neg", operator.neg, lambda y, x: (-1.0,), symbol="−")
identity = row("identity", operator.pos, lambda y, x: (1.0,), symbol="=", notation="{0}")


# Elementary functions

# fmt: off
exp = row("exp", math.exp, lambda y, x: (y,), array=np.exp)
expm1 = row("expm1", math.expm1, lambda y, x: (exp(x),), array=np.expm1, notation="exp({0}) − 1")
log = row("log", math.log, lambda y, x: (1 / x,), array=np.log, domain="it needs x > 0")
log1p = row("log1p", math.log1p, lambda y, x: (1 / (1 + x),), array=np.log1p,
            notation="log(1 + {0})", domain="it needs x > −1")
sqrt = row("sqrt", math.sqrt, lambda y, x: (1 / (2 * y),), array=np.sqrt, symbol="√",
           domain="it needs x ≥ 0")
sin = row("sin", math.sin, lambda y, x: (cos(x),), array=np.sin, domain="it needs a finite x")
cos: Op = row("cos", math.cos, lambda y, x: (-sin(x),), array=np.cos, domain="it needs a finite x")
tan = row("tan", math.tan, lambda y, x: (1 + y * y,), array=np.tan, domain="it needs a finite x")
# fmt: on


# Powers


def _power_partials(y: Any, x: Any, n: Any) -> tuple[Any, Any]:
    base = where((n == 0.0) & (abs(x) < SMALLEST), 1.0, x)  # x⁰ is flat, even at 0
    log_x = log(where(x > 0.0, x, where(x < 0.0, math.nan, 1.0)))  # and so is 0ⁿ
    return n * base ** (n - 1.0), y * log_x


power = row(
    "pow",
    lambda x, n: math.pow(x, n) if x == x and n == n else math.nan,  # C has it that NaN⁰ is 1
    _power_partials,
    array=lambda x, n: np.where(np.isnan(x) | np.isnan(n), np.nan, np.power(x, n)),
    symbol="^",
    domain="a negative base needs a whole exponent, and 0 cannot take a negative one",
)


# Any number of operands


class _Uncompensated(float):
    """From Python 3.12, `sum` rounds otherwise than a run of + does, unless it starts on these."""


_ZERO = _Uncompensated() if sys.version_info >= (3, 12) else 0.0

# On two whole vectors, which is how a node keeps a dot product. The bias is a weight on 1.
inner_product = Op("dot", lambda ws, xs: sum(map(operator.mul, ws, xs), _ZERO), mul.partials)


def split_dot(operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T], T]:
    """The weights, the inputs and the bias of a `dot`."""
    n = len(operands) // 2
    return operands[:n], operands[n:-1], operands[-1]


def _vectors(operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    weights, inputs, bias = split_dot(operands)
    return (*weights, bias), (*inputs, 1.0)


def dot_operands(weights: tuple[Any, ...], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """From the two vectors back to the order of the operands."""
    return weights[:-1] + inputs[:-1] + weights[-1:]


def _dot_partials(y: Any, *operands: Any) -> tuple[Any, ...]:
    return dot_operands(*inner_product.partials(y, *_vectors(operands)))


dot = row("dot", lambda *xs: inner_product.value(*_vectors(xs)), _dot_partials, symbol="w·x + b")
total = row(
    "sum", lambda *xs: sum(xs, _ZERO) if xs else 0.0, lambda y, *xs: (1.0,) * len(xs), symbol="Σ"
)


# Functions with a kink. Each value is phrased so that a NaN passes through.


def _share(a: Any, b: Any) -> Any:
    """How much of the gradient goes to a when the larger of the two wins. A tie splits evenly."""
    return where(a > b, 1.0, where(a < b, 0.0, 0.5))


absolute = row("abs", abs, lambda y, x: (sign(x),), array=np.abs, notation="|{0}|")
sign: Op = row(
    "sign",
    lambda x: where(x > 0, 1.0, where(x < 0, -1.0, abs(x))),
    lambda y, x: (0.0,),
    array=np.sign,
    flat=True,
)
maximum = row(
    "maximum",
    lambda a, b: where((a > b) | (a != a), a, b),
    lambda y, a, b: (_share(a, b), _share(b, a)),
    array=np.maximum,
    symbol="max",
    flat=True,
)
minimum = row(
    "minimum",
    lambda a, b: where((a < b) | (a != a), a, b),
    lambda y, a, b: (_share(b, a), _share(a, b)),
    array=np.minimum,
    symbol="min",
    flat=True,
)


# Activations. They take exp only of −|x|, which cannot overflow. The factors 1 − σ and 1 − tanh²
# of their slopes have rows of their own, since far from 0 the subtraction would leave nothing.


def _sigmoid(x: Any) -> Any:
    small = exp(-abs(x))
    return where(x > 0, 1.0, small) / (1 + small)


def _sech_squared(x: Any) -> Any:
    small = exp(-2 * abs(x))
    return 4 * small / ((1 + small) * (1 + small))


def _swish_partials(y: Any, x: Any, beta: Any) -> tuple[Any, Any]:
    rest = one_minus_sigmoid(beta * x)
    return sigmoid(beta * x) + beta * (y * rest), x * (y * rest)


sigmoid = row("sigmoid", _sigmoid, lambda y, x: (y * one_minus_sigmoid(x),), symbol="σ")
tanh = row("tanh", math.tanh, lambda y, x: (one_minus_tanh_squared(x),), array=np.tanh)
softplus = row("softplus", lambda x: relu(x) + log1p(exp(-abs(x))), lambda y, x: (sigmoid(x),))
relu: Op = row(
    "relu",
    lambda x: where(x <= 0.0, 0.0, x),
    lambda y, x: (where(x > 0.0, 1.0, 0.0),),
    array=lambda x: np.maximum(x, 0.0),
    symbol="ReLU",
    flat=True,
)
leaky_relu = row(
    "leaky_relu",
    lambda x, slope: where(x > 0, 1.0, slope) * x,
    lambda y, x, slope: (where(x > 0, 1.0, slope), where(x > 0, 0.0, x)),
    defaults={"slope": 0.1},
    symbol="LeakyReLU",
    flat=True,
)
elu = row(
    "elu",
    lambda x, gamma: where(x > 0, x, gamma * expm1(-abs(x))),
    lambda y, x, gamma: (
        where(x > 0, 1.0, lambda: gamma * exp(x)),
        where(x > 0, 0.0, lambda: expm1(x)),
    ),
    defaults={"gamma": 1.0},
    symbol="ELU",
    flat=True,
)
swish = row("swish", lambda x, beta: x * sigmoid(beta * x), _swish_partials, defaults={"beta": 1.0})

one_minus_sigmoid: Op = row(
    "one_minus_sigmoid",
    lambda x: _sigmoid(-x),
    lambda y, x: (-y * sigmoid(x),),
    symbol="1 − σ",
    notation="1 − σ({0})",
)
one_minus_tanh_squared: Op = row(
    "one_minus_tanh_squared",
    _sech_squared,
    lambda y, x: (-2 * y * tanh(x),),
    symbol="1 − tanh²",
    notation="1 − tanh²({0})",
)

# The branch that `mg.where` took. The other one is no input, so it cannot touch a gradient.
chosen = row("where", operator.pos, lambda y, x: (1.0,), notation="{0}")
