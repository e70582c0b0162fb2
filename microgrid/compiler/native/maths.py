"""Turning a Formula's terms into LLVM instructions.

The C library takes one number at a time, so on vectors exp, log, sin and their relatives are
computed by polynomials. They agree with `math` to a few last bits. All other arithmetic is
exactly Python's: nothing is fused or reordered.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from microgrid import ops
from microgrid.compiler.native.ir import Function, Register
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.python import OPERATORS
from microgrid.symbolic.term import Term

_FRACTION_BITS, _EXPONENT_BIAS = 52, 1023
_ROUNDER = 1.5 * 2.0**_FRACTION_BITS  # adding this leaves the nearest whole number in the low bits
# ln 2 and π/2 in parts, the first so short that their whole multiples are exact.
_LN2 = round(math.log(2) * 2**32) / 2**32, -4.2009150726810846e-11
_HALF_PI = 1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21
_LARGEST_ANGLE = 2.0**20

# Taylor coefficients, lowest first: of (eʳ − 1 − r) / r², and of (atanh s − s) / s³ in s².
_EXP_SERIES = [1 / math.factorial(n) for n in range(2, 14)]
_ATANH_SERIES = [1 / n for n in range(3, 23, 2)]
# Of (sin r − r) / r³ and of (cos r − 1) / r², both in r².
_SIN_SERIES = [(-1) ** (n // 2) / math.factorial(n) for n in range(3, 18, 2)]
_COS_SERIES = [(-1) ** (n // 2) / math.factorial(n) for n in range(2, 17, 2)]


def multiply_add(a: Register, b: Any, c: Any) -> Register:
    return a.intrinsic("fmuladd", b, c)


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
    """Return 2ᵏ and a small p such that eˣ = 2ᵏ (1 + p)."""
    k, r = _reduced(x, _LN2)
    scale = ((k + _EXPONENT_BIAS) << _FRACTION_BITS).to("double")
    return scale, multiply_add(r * r, _polynomial(r, _EXP_SERIES), r)


def exp(x: Register) -> Register:
    """Emit the instructions for eˣ on a vector, and return the result's register."""
    # 2ᵏ may not fit in a float, so near either end it is worked a long way further in.
    is_low, is_zero = x < 0.0, x < -746.0  # as for a masked score; an underflow would be slow
    scale, p = _exponential(is_zero.select(0.0, (x > 710.0).select(710.0, x)))
    shift = is_low.select(x.function.widened(128 << _FRACTION_BITS, "i64", 1), -2 << _FRACTION_BITS)
    scale = (scale.to("i64") + shift).to("double")
    return multiply_add(p, scale, scale) * is_zero.select(0.0, is_low.select(2.0**-128, 4.0))


def _expm1_near(x: Register) -> Register:
    """Compute eˣ − 1 for x up to 40. Below −40 the result is −1."""
    scale, p = _exponential((x < -40.0).select(-40.0, x))
    return multiply_add(p, scale, scale - 1.0)


def expm1(x: Register) -> Register:
    return (x > 40.0).select(exp(x), _expm1_near(x))


def tanh(x: Register) -> Register:
    t = _expm1_near(-2.0 * abs(x))
    return (t / (t + 2.0)).intrinsic("copysign", x)


def log(x: Register) -> Register:
    """Emit the instructions for the natural logarithm of a vector. Return the result's register."""
    # x = 2ᵏ m with m near 1, and ln m = 2 atanh s.
    is_tiny = x < 2.0**-1000  # a subnormal x has no exponent to read
    bits = is_tiny.select(x * 2.0**64, x).to("i64")
    exponent = (bits + (2**_FRACTION_BITS - round((math.sqrt(2) - 1) * 2**52))) >> _FRACTION_BITS
    m = (bits - ((exponent - _EXPONENT_BIAS) << _FRACTION_BITS)).to("double")
    biased = (exponent | (_EXPONENT_BIAS + 52) << _FRACTION_BITS).to("double") - 2.0**52
    s, k = (m - 1.0) / (m + 1.0), biased - is_tiny.select(_EXPONENT_BIAS + 64.0, _EXPONENT_BIAS)
    ln_m = 2.0 * multiply_add(s * s * s, _polynomial(s * s, _ATANH_SERIES), s)
    finite = multiply_add(k, _LN2[0], multiply_add(k, _LN2[1], ln_m))
    return (x > 0.0).select(
        (x < math.inf).select(finite, x), (x == 0.0).select(-math.inf, math.nan)
    )


def log1p(x: Register) -> Register:
    rounded = 1.0 + x
    return log(rounded) + (abs(x) < 1.0).select((x - (rounded - 1.0)) / rounded, 0.0)


def sin(x: Register, quarter_turns: int = 0) -> Register:
    """Compute sin(x + quarter_turns × π/2). A huge angle gives NaN, so the engine takes over."""
    k, r = _reduced(x, _HALF_PI)
    sine = multiply_add(r * r * r, _polynomial(r * r, _SIN_SERIES), r)
    cosine = multiply_add(r * r, _polynomial(r * r, _COS_SERIES), 1.0)
    size = (((k + quarter_turns) & 1) != 0).select(cosine, sine)
    signed = (((k + quarter_turns) & 2) != 0).select(-size, size)
    return (abs(x) < _LARGEST_ANGLE).select(signed, math.nan)


def cos(x: Register) -> Register:
    return sin(x, 1)


def _from_c(name: str, *operands: Any) -> Register:
    """Emit a call of the C function `name` for each entry, and return a vector of the results."""
    function = next(x for x in operands if isinstance(x, Register)).function
    entries = zip(*(x.entries() for x in function.alike(*operands)))
    return function.joined([function.call("double", 1, f"@{name}", *xs) for xs in entries])


def _power(x: Any, n: Any) -> Any:
    """Emit xⁿ: by products and √ if n is a small constant multiple of ½, else by C's `pow`."""
    if isinstance(n, Register) or not 0 < abs(n) <= 8 or n % 0.5:
        return _from_c("pow", x, n)
    if n < 0:
        return 1.0 / _power(x, -n)
    return x if n == 1 else x.intrinsic("sqrt") if n == 0.5 else x * _power(x, n - 1)


def _mod(a: Any, b: Any) -> Register:
    """Compute Python's `a % b`, whose result has the sign of the divisor."""
    rest = _from_c("fmod", a, b)
    rest, divisor = rest.function.alike(rest, b)
    differs: Any = (rest != 0.0) & ((rest < 0.0) != (divisor < 0.0))
    return Register.select(differs, rest + divisor, rest)


def _floor_divide(a: Any, b: Any) -> Register:
    is_floor = isinstance(b, float) and b == 1
    return a.intrinsic("floor") if is_floor else ((a - _mod(a, b)) / b).intrinsic("rint")  # type: ignore[no-any-return]


ON_VECTORS: dict[Op, Callable[..., Register]] = {
    ops.TABLE[function.__name__]: function for function in (exp, expm1, tanh, log, log1p, sin, cos)
}
_WRITERS: dict[Op, Callable[..., Register]] = {op: op.value for op in OPERATORS} | {
    ops.sqrt: lambda x: x.intrinsic("sqrt"),
    ops.absolute: abs,
    ops.power: _power,
    ops.mod: _mod,
    ops.floor_divide: _floor_divide,
    ops.degrees: lambda x: x * (180 / math.pi),
    ops.radians: lambda x: x * (math.pi / 180),
    symbols.select: Register.select,
    symbols.both: operator.and_,
    symbols.either: operator.or_,
}


def write(function: Function, terms: Iterable[Term], known: dict[Any, Any]) -> None:
    """Emit each term whose operands are all in `known`, and add its register to `known`."""
    for term in terms:
        operands = [known.get(x, x.number) for x in term.operands]
        if term.op is None or term in known or any(x is None for x in operands):
            continue
        if not any(isinstance(x, Register) for x in operands):
            operands = function.alike(*operands)
        is_wide = getattr(operands[0], "width", 1) > 1
        writer = _WRITERS.get(term.op) or (ON_VECTORS.get(term.op) if is_wide else None)
        known[term] = writer(*operands) if writer else _from_c(term.op.value.__name__, *operands)
