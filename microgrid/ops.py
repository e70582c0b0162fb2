"""The table of operations. Every derivative in microgrid is written here, once.

A row gives an op's name, its value and its local gradients: `lambda y, *operands`, where y is the
op's output. So the row for a × b says that ∂y/∂a = b and ∂y/∂b = a:

    mul = row("mul", operator.mul, lambda y, a, b: (b, a))

Rules branch with `where`, never `if`, so that they also run on arrays and symbols.

An op is `flat` if a slope of 0 means that it is constant there, as a dead ReLU is. No gradient
passes through it then, not even an infinite one.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from microgrid.operation import ZERO, Op, where

T = TypeVar("T")

TABLE: dict[str, Op] = {}
SMALLEST = sys.float_info.min  # 1 / x overflows just below this
LN_2, LN_10 = math.log(2), math.log(10)


def row(
    name: str, value: Callable[..., Any], partials: Callable[..., Sequence[Any]], **details: Any
) -> Op:
    """Make an op, add it to the table, and return it."""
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

# On two whole vectors, which is how a node keeps a dot product. The bias is a weight on 1.
inner_product = Op("dot", lambda ws, xs: sum(map(operator.mul, ws, xs), ZERO), mul.partials)


def split_dot(operands: Sequence[T]) -> tuple[Sequence[T], Sequence[T], T]:
    """Split the operands of a `dot` into its weights, its inputs and its bias."""
    n = len(operands) // 2
    return operands[:n], operands[n:-1], operands[-1]


def _vectors(operands: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    weights, inputs, bias = split_dot(operands)
    return (*weights, bias), (*inputs, 1.0)


def dot_operands(weights: tuple[Any, ...], inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """Convert a dot's two vectors, (w…, bias) and (x…, 1), to its operands (w…, x…, bias)."""
    return weights[:-1] + inputs[:-1] + weights[-1:]


def _dot_partials(y: Any, *operands: Any) -> tuple[Any, ...]:
    return dot_operands(*inner_product.partials(y, *_vectors(operands)))


dot = row("dot", lambda *xs: inner_product.value(*_vectors(xs)), _dot_partials, symbol="w·x + b")
total = row(
    "sum", lambda *xs: sum(xs, ZERO) if xs else 0.0, lambda y, *xs: (1.0,) * len(xs), symbol="Σ"
)


# Functions with a kink. Each value is phrased so that a NaN passes through.


def _share(a: Any, b: Any) -> Any:
    """Return a's share of the gradient of max(a, b): 1 if it wins, 0 if it loses, ½ at a tie."""
    return where(a > b, 1.0, where(a < b, 0.0, 0.5))


def _even_shares(losers: Sequence[Any]) -> list[Any]:
    """Return each operand's share of a gradient: 0 if `losers` marks it, else an equal part."""
    wins = [where(loses, 0.0, 1.0) for loses in losers]
    share = 1 / total(*wins)
    return [win * share for win in wins]


absolute = row("abs", abs, lambda y, x: (sign(x),), array=np.abs, notation="|{0}|")
sign: Op = row(
    "sign",
    lambda x: where(x > 0, 1.0, where(x < 0, -1.0, abs(x))),
    lambda y, x: (0.0,),
    array=np.sign,
    flat=True,
)
# Of any number of operands, as in a.max(). Those of two follow.
largest: Op = row(
    "largest",
    lambda *xs: functools.reduce(maximum, xs),
    lambda y, *xs: _even_shares([x < y for x in xs]),
    symbol="max",
    flat=True,
)
smallest: Op = row(
    "smallest",
    lambda *xs: functools.reduce(minimum, xs),
    lambda y, *xs: _even_shares([x > y for x in xs]),
    symbol="min",
    flat=True,
)
maximum: Op = row(
    "maximum",
    lambda a, b: where((a > b) | (a != a), a, b),
    lambda y, a, b: (_share(a, b), _share(b, a)),
    array=np.maximum,
    symbol="max",
    flat=True,
)
minimum: Op = row(
    "minimum",
    lambda a, b: where((a < b) | (a != a), a, b),
    lambda y, a, b: (_share(b, a), _share(a, b)),
    array=np.minimum,
    symbol="min",
    flat=True,
)
# A pool's maximum, as in PyTorch: at a tie the earlier entry wins, and takes all of the gradient.
first_maximum = row(
    "first_maximum",
    maximum.value,
    lambda y, a, b: (where(b > a, 0.0, 1.0), where(b > a, 1.0, 0.0)),
    array=np.maximum,
    symbol="first_max",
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


# The normal distribution. NumPy has no erf, so on arrays it is worked entry by entry.


def _erf_slope(x: Any) -> Any:
    return 2 / math.sqrt(math.pi) * exp(-(x * x))


def _normal_cdf(x: Any) -> Any:
    return erfc(-x / math.sqrt(2)) / 2  # 1 + erf would leave nothing of the left tail


erf = row("erf", math.erf, lambda y, x: (_erf_slope(x),), array=np.vectorize(math.erf, "d"))
erfc = row("erfc", math.erfc, lambda y, x: (-_erf_slope(x),), array=np.vectorize(math.erfc, "d"))
gelu = row(
    "gelu",
    lambda x: x * _normal_cdf(x),
    lambda y, x: (_normal_cdf(x) + x * exp(-(x * x) / 2) / math.sqrt(2 * math.pi),),
    symbol="GELU",
)


# Sums of exponentials. The largest term is taken out, so that none overflows.


def _logsumexp(*xs: Any) -> Any:
    top = functools.reduce(maximum, xs)
    ties = sum([where(x < top, 0.0, 1.0) for x in xs], -1.0)
    return top + log1p(sum([where(x < top, exp(x - top), 0.0) for x in xs], ties))


def _softmax(y: Any, *xs: Any) -> list[Any]:
    terms = [exp(x - y) for x in xs]
    whole = total(*terms)  # 1, but for the rounding of a large y
    return [term / whole for term in terms]


logsumexp = row("logsumexp", _logsumexp, _softmax)


# The rest of NumPy's functions, under its names. They bring no new idea, so a first reading can
# stop here. 1 − x² is factored, to keep its digits near ±1.

# fmt: off
square = row("square", lambda x: x * x, lambda y, x: (2 * x,))
reciprocal = row("reciprocal", lambda x: 1 / x, lambda y, x: (-y / x,), domain="division by zero")
exp2 = row("exp2", lambda x: 2.0**x, lambda y, x: (LN_2 * y,), array=np.exp2)
log2 = row("log2", math.log2, lambda y, x: (1 / LN_2 / x,), array=np.log2, domain="it needs x > 0")
log10 = row("log10", math.log10, lambda y, x: (1 / LN_10 / x,), array=np.log10,
            domain="it needs x > 0")
sinh = row("sinh", math.sinh, lambda y, x: (cosh(x),), array=np.sinh)
cosh: Op = row("cosh", math.cosh, lambda y, x: (sinh(x),), array=np.cosh)
arcsin = row("arcsin", math.asin, lambda y, x: (div(1, sqrt((1 - x) * (1 + x))),),
             array=np.arcsin, domain="it needs −1 ≤ x ≤ 1")
arccos = row("arccos", math.acos, lambda y, x: (div(-1, sqrt((1 - x) * (1 + x))),),
             array=np.arccos, domain="it needs −1 ≤ x ≤ 1")
arctan = row("arctan", math.atan, lambda y, x: (1 / (1 + x * x),), array=np.arctan)
arcsinh = row("arcsinh", math.asinh, lambda y, x: (1 / hypot(x, 1.0),), array=np.arcsinh)
arccosh = row("arccosh", math.acosh, lambda y, x: (div(1, sqrt(x - 1) * sqrt(x + 1)),),
              array=np.arccosh, domain="it needs x ≥ 1")
arctanh = row("arctanh", math.atanh, lambda y, x: (1 / ((1 - x) * (1 + x)),), array=np.arctanh,
              domain="it needs −1 < x < 1")
arctan2 = row("arctan2", math.atan2,
              lambda y, a, b: (b / hypot(a, b) / hypot(a, b), -a / hypot(a, b) / hypot(a, b)),
              array=np.arctan2)
hypot: Op = row("hypot", math.hypot,  # at the origin its slope is 0, as that of |x| is
                lambda y, a, b: (a / where(y == 0.0, 1.0, y), b / where(y == 0.0, 1.0, y)),
                array=np.hypot)
degrees = row("degrees", math.degrees, lambda y, x: (180 / math.pi,), array=np.degrees)
radians = row("radians", math.radians, lambda y, x: (math.pi / 180,), array=np.radians)
mod = row("mod", operator.mod, lambda y, a, b: (1.0, -floor_divide(a, b)),
          domain="division by zero")
floor_divide: Op = row("floor_divide", operator.floordiv, lambda y, a, b: (0.0, 0.0),
                       domain="division by zero", flat=True)
floor = row("floor", lambda x: where(abs(x) < math.inf, x // 1.0, x), lambda y, x: (0.0,),
            array=np.floor, flat=True)
ceil = row("ceil", lambda x: -floor(-x), lambda y, x: (0.0,), array=np.ceil, flat=True)
fmax = row("fmax", lambda a, b: maximum(*_without_nan(a, b)),
           lambda y, a, b: _shares_without_nan(maximum, a, b), array=np.fmax, flat=True)
fmin = row("fmin", lambda a, b: minimum(*_without_nan(a, b)),
           lambda y, a, b: _shares_without_nan(minimum, a, b), array=np.fmin, flat=True)
# fmt: on


def _without_nan(a: Any, b: Any) -> tuple[Any, Any]:
    return where(a != a, b, a), where(b != b, a, b)


def _shares_without_nan(op: Op, a: Any, b: Any) -> tuple[Any, Any]:
    is_a_known, is_b_known = abs(a) >= 0.0, abs(b) >= 0.0
    share = where(is_a_known, where(is_b_known, op.partials(None, a, b)[0], 1.0), 0.0)
    return share, 1 - share


def _rint(x: Any) -> Any:
    below = floor(x)
    goes_up = (x - below > 0.5) | ((x - below == 0.5) & (below % 2.0 == 1.0))  # a tie goes to even
    return where(goes_up, below + 1, below)


def _sinc(x: Any) -> Any:
    whole = rint(x)  # taken off first, since πx would round away what is left
    sine = (1 - 2 * (whole % 2.0)) * sin(math.pi * (x - whole))
    return where(x == 0.0, 1.0, lambda: sine / (math.pi * x))


def _sinc_partials(y: Any, x: Any) -> tuple[Any]:
    def series() -> Any:  # near 0 the closed form is a difference of nearly equal numbers
        s = (math.pi * x) ** 2
        return -(math.pi**2) / 3 * x * (1 - s / 10 * (1 - s / 28 * (1 - s / 54 * (1 - s / 88))))

    return (where(abs(x) < 0.05, series, lambda: (cos(math.pi * (x % 2.0)) - y) / x),)


rint = row("rint", _rint, lambda y, x: (0.0,), array=np.rint, flat=True)
sinc = row("sinc", _sinc, _sinc_partials)

logaddexp = row(
    "logaddexp", _logsumexp, lambda y, a, b: (sigmoid(a - b), sigmoid(b - a)), array=np.logaddexp
)
logaddexp2 = row(
    "logaddexp2",
    lambda a, b: maximum(a, b) + log1p(where(a == b, 1.0, exp2(-abs(a - b)))) / LN_2,
    lambda y, a, b: (sigmoid(LN_2 * (a - b)), sigmoid(LN_2 * (b - a))),
    array=np.logaddexp2,
)
