"""Turning a Formula's terms into LLVM instructions.

The C library takes one number at a time, so on vectors exp, log, sin and their relatives are
computed by polynomials. They agree with `math` to a few last bits. All other arithmetic is
exactly Python's: nothing is fused or reordered.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from microgrid import ops
from microgrid.compiler.native.ir import Register, alike, call, intrinsic, joined, select, widened
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.python import OPERATORS
from microgrid.symbolic.term import Term, is_exactly

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # adding this leaves the nearest whole number in the low bits
# ln 2 and π/2 in parts, the first so short that their whole multiples are exact.
_LN2 = round(math.log(2) * 2**32) / 2**32, -4.2009150726810846e-11
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21
_LARGEST_ANGLE = 2.0**20
_UP_TO_TWO = round((2 - math.sqrt(2)) * 2**_FRACTION_BITS)  # added to the bits of √2, it gives 2

# Taylor coefficients, lowest first: of (eʳ − 1 − r) / r², and of (atanh s − s) / s³ in s².
_EXP_SERIES = [1 / math.factorial(n) for n in range(2, 14)]
_ATANH_SERIES = [1 / n for n in range(3, 23, 2)]
# Of (sin r − r) / r³ and of (cos r − 1) / r², both in r².
_SIN_SERIES = [(-1) ** (n // 2) / math.factorial(n) for n in range(3, 18, 2)]
_COS_SERIES = [(-1) ** (n // 2) / math.factorial(n) for n in range(2, 17, 2)]


multiply_add = functools.partial(intrinsic, "fmuladd")  # a × b + c


def _polynomial(x: Register, coefficients: Sequence[Any]) -> Register:
    """Emit a polynomial in x by Estrin's scheme, lowest coefficient first. Return its register."""
    pairs = [multiply_add(x, b, a) for a, b in zip(coefficients[::2], coefficients[1::2])]
    pairs += coefficients[2 * len(pairs) :]
    return _polynomial(x * x, pairs) if len(pairs) > 1 else pairs[0]


def _reduced(x: Register, parts: Sequence[float]) -> tuple[Register, Register]:
    """Return k and r such that x = k × period + r, where the period is the sum of `parts`.

    k is in the low bits of an integer register.
    """
    shifted = multiply_add(x, 1 / sum(parts), _ROUNDER)
    for part in parts:
        x = multiply_add(shifted - _ROUNDER, -part, x)
    return shifted.to("i64"), x


def _exponential(x: Register) -> tuple[Register, Register]:
    """Return k and a small p such that eˣ = 2ᵏ (1 + p)."""
    k, r = _reduced(x, _LN2)
    return k, multiply_add(r * r, _polynomial(r, _EXP_SERIES), r)


def _two_to(k: Register) -> Register:
    return ((k + _EXPONENT_BIAS) << _FRACTION_BITS).to("double")


def exp(x: Register) -> Register:
    """Emit the instructions for eˣ on a vector, and return the result's register."""
    is_zero = x < -746.0  # as for a masked score; an underflow would be slow
    k, p = _exponential(select(is_zero, 0.0, select(x > 710.0, 710.0, x)))
    half = k >> 1  # 2ᵏ may not fit in a float, so it is applied in two halves
    scale = _two_to(half)
    return multiply_add(p, scale, scale) * select(is_zero, 0.0, _two_to(k - half))


def _expm1_near(x: Register) -> Register:
    """Compute eˣ − 1 for x up to 40. Below −40 the result is −1."""
    k, p = _exponential(select(x < -40.0, -40.0, x))
    scale = _two_to(k)
    return multiply_add(p, scale, scale - 1.0)


def expm1(x: Register) -> Register:
    return select(x > 40.0, exp(x), _expm1_near(x))


def tanh(x: Register) -> Register:
    t = _expm1_near(-2.0 * abs(x))
    return intrinsic("copysign", t / (t + 2.0), x)


def log(x: Register) -> Register:
    """Emit the instructions for the natural logarithm of a vector. Return the result's register."""
    # x = 2ᵏ m with m between √½ and √2, and ln m = 2 atanh s.
    is_tiny = x < 2.0**-1000  # a subnormal x has no exponent to read
    bits = select(is_tiny, x * 2.0**64, x).to("i64")
    exponent = ((bits + _UP_TO_TWO) >> _FRACTION_BITS) - _EXPONENT_BIAS
    m = (bits - (exponent << _FRACTION_BITS)).to("double")
    k = exponent.to("i32", "trunc").to("double", "sitofp") - select(is_tiny, 64.0, 0.0)
    s = (m - 1.0) / (m + 1.0)
    ln_m = 2.0 * multiply_add(s * s * s, _polynomial(s * s, _ATANH_SERIES), s)
    finite = multiply_add(k, _LN2[0], multiply_add(k, _LN2[1], ln_m))
    return select(x > 0.0, select(x < math.inf, finite, x), select(x == 0.0, -math.inf, math.nan))


def log1p(x: Register) -> Register:
    rounded = 1.0 + x
    return log(rounded) + select(abs(x) < 1.0, (x - (rounded - 1.0)) / rounded, 0.0)


def sin(x: Register, quarter_turns: int = 0) -> Register:
    """Compute sin(x + quarter_turns × π/2). A huge angle gives NaN, so the engine takes over."""
    k, r = _reduced(x, _HALF_PI)
    k, square = k + quarter_turns, r * r
    sine = multiply_add(square * r, _polynomial(square, _SIN_SERIES), r)
    size = select((k & 1) != 0, multiply_add(square, _polynomial(square, _COS_SERIES), 1.0), sine)
    return select(abs(x) < _LARGEST_ANGLE, select((k & 2) != 0, -size, size), math.nan)


def cos(x: Register) -> Register:
    return sin(x, 1)


def _from_c(name: str, *operands: Any) -> Register:
    """Emit a call of the C function `name` for each entry, and return a vector of the results."""
    return joined([call(f"@{name}", *xs) for xs in zip(*map(Register.entries, alike(*operands)))])


def _power(x: Register, n: Any) -> Register:
    """Emit xⁿ: by products and √ if n is a small constant multiple of ½, else by C's `pow`."""
    if isinstance(n, Register) or not 0 < abs(n) <= 8 or n % 0.5:
        return _from_c("pow", x, n)
    if n < 0:
        return widened(1.0, 1) / _power(x, -n)
    return x if n == 1 else _sqrt(x) if n == 0.5 else x * _power(x, n - 1)


def _mod(a: Register, b: Any) -> Register:
    """Compute Python's `a % b`, whose result has the sign of the divisor."""
    rest = _from_c("fmod", a, b)
    return select((rest != 0.0) & ((rest < 0.0) != (b < 0.0)), rest + b, rest)


def _floor_divide(a: Register, b: Any) -> Register:
    return intrinsic("floor", a) if is_exactly(b, 1) else intrinsic("rint", (a - _mod(a, b)) / b)


_sqrt = functools.partial(intrinsic, "sqrt")

ON_VECTORS: dict[Op, Callable[..., Register]] = {
    ops.TABLE[function.__name__]: function for function in (exp, expm1, tanh, log, log1p, sin, cos)
}
_WRITERS: dict[Op, Callable[..., Register]] = {op: op.value for op in OPERATORS} | {
    ops.sqrt: _sqrt,
    ops.absolute: abs,
    ops.power: _power,
    ops.mod: _mod,
    ops.floor_divide: _floor_divide,
    ops.degrees: lambda x: x * (180 / math.pi),
    ops.radians: lambda x: x * (math.pi / 180),
    symbols.select: select,
    symbols.both: operator.and_,
    symbols.either: operator.or_,
}


def write(terms: Iterable[Term], known: dict[Any, Any]) -> None:
    """Emit each term whose operands are all in `known`, and add its register to `known`."""
    for term in terms:
        operands = [known.get(x, x.number) for x in term.operands]
        if term.op is None or term in known or any(x is None for x in operands):
            continue
        first = operands[0] = alike(operands[0])[0]  # an op's first operand must be a register
        writer = _WRITERS.get(term.op) or (first.width > 1 and ON_VECTORS.get(term.op))
        known[term] = writer(*operands) if writer else _from_c(term.op.value.__name__, *operands)
