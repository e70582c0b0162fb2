"""exp, log, sin and their relatives in plain arithmetic, for loops that numba compiles.

A call into the C library keeps a loop to one row at a time. These have no calls and no branches
but selections, so LLVM runs several rows at once. They agree with `math` to a few last bits.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

_inline: Callable[[Callable[..., Any]], Callable[..., Any]] = numba.njit(
    error_model="numpy", fastmath={"contract"}, forceinline=True
)

_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_MANTISSA_BITS  # adding this leaves the nearest whole number in the low bits
# ln 2 in two parts, the first so short that its whole multiples are exact.
_LN2_HEAD = round(math.log(2) * 2**32) / 2**32
_LN2_TAIL = -4.2009150726810846e-11
_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)  # likewise
_LARGEST_ANGLE = 2.0**20
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))

# Taylor coefficients, highest first: of (eʳ − 1 − r) / r², and of (atanh s − s) / s³ in s².
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, 1, -1))
_ATANH_SERIES = tuple(1 / n for n in range(25, 1, -2))
# Of (sin r − r) / r³ and of (cos r − 1) / r², both in r².
_SIN_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(17, 1, -2))
_COS_SERIES = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(16, 0, -2))


@_inline
def _polynomial(x: float, coefficients: tuple[float, ...]) -> float:
    """Four coefficients at a time: Horner's rule would make each step wait for the last."""
    total, square = 0.0, x * x
    for i in range(0, len(coefficients), 4):
        a, b, c, d = coefficients[i], coefficients[i + 1], coefficients[i + 2], coefficients[i + 3]
        four = (a * x + b) * square + (c * x + d)
        total = total * (square * square) + four if i else four
    return total


@_inline
def _power_of_two(k: int) -> Any:
    return np.int64((k + _EXPONENT_BIAS) << _MANTISSA_BITS).view(np.float64)


@_inline
def _nearest(x: float) -> tuple[float, Any]:
    """The nearest whole number, as a float and as an integer."""
    shifted = x + _ROUNDER
    bits = np.float64(shifted).view(np.int64) - np.float64(_ROUNDER).view(np.int64)
    return shifted - _ROUNDER, bits


@_inline
def _reduce(x: float) -> tuple[Any, float]:
    """k and p such that eˣ = 2ᵏ (1 + p)."""
    x = -750.0 if x < -750.0 else 710.0 if x > 710.0 else x  # beyond these, eˣ is 0 or inf
    k, whole = _nearest(x * (1 / math.log(2)))
    r = (x - k * _LN2_HEAD) - k * _LN2_TAIL
    return whole, r + r * r * _polynomial(r, _EXP_SERIES)


@_inline
def exp(x: float) -> Any:
    k, p = _reduce(x)
    return (1 + p) * _power_of_two(k >> 1) * _power_of_two(k - (k >> 1))  # 2ᵏ itself may not fit


@_inline
def expm1(x: float) -> Any:
    k, p = _reduce(x)
    scale = _power_of_two(k)
    return exp(x) - 1 if abs(x) > 40 else scale * p + (scale - 1)


@_inline
def tanh(x: float) -> float:
    t = expm1(-2 * abs(x))
    return math.copysign(t / (t + 2), x)


@_inline
def log(x: float) -> Any:
    # x = 2ᵏ m with m near 1, and ln m = 2 atanh s.
    lift = 64 if x < 2.0**-1000 else 0  # a subnormal x has no exponent to read
    bits = np.float64(x * _power_of_two(lift)).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    m = np.int64(bits - (k << _MANTISSA_BITS)).view(np.float64)
    s, doublings = (m - 1) / (m + 1), float(np.int32(k - lift))
    ln_m = 2 * (s + s * s * s * _polynomial(s * s, _ATANH_SERIES))
    finite = doublings * _LN2_HEAD + (doublings * _LN2_TAIL + ln_m)
    return finite if (x > 0) & (x < math.inf) else x if x > 0 else -math.inf if x == 0 else math.nan


@_inline
def log1p(x: float) -> Any:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + (lost if abs(x) < 1 else 0.0)


@_inline
def _sine(x: float, quarter_turns: int) -> Any:
    """sin(x + quarter_turns × π/2). A huge angle gives NaN, which sends its row to the engine."""
    k, whole = _nearest(x * (2 / math.pi))
    r = ((x - k * _HALF_PI[0]) - k * _HALF_PI[1]) - k * _HALF_PI[2]
    sine = r + r * r * r * _polynomial(r * r, _SIN_SERIES)
    cosine = 1 + r * r * _polynomial(r * r, _COS_SERIES)
    quadrant = whole + quarter_turns
    size = cosine if quadrant & 1 else sine
    return (-size if quadrant & 2 else size) if abs(x) < _LARGEST_ANGLE else math.nan


@_inline
def sin(x: float) -> Any:
    return _sine(x, 0)


@_inline
def cos(x: float) -> Any:
    return _sine(x, 1)


FUNCTIONS = {function.__name__: function for function in (exp, expm1, tanh, log, log1p, sin, cos)}
