"""How numbers and names are written, in every view."""

import functools
import math
import re
import unicodedata
from collections.abc import Sequence

NOT_YET = "?"  # in place of a number that a pass has not reached

_SMALL_GREEK = dict(
    zip(
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho "  # noqa: SIM905
        "sigma tau upsilon phi chi psi omega".split(),
        "αβγδεζηθικλμνξοπρστυφχψω",
        strict=True,
    )
)
GREEK = _SMALL_GREEK | {
    name.title(): letter.upper()
    for name, letter in _SMALL_GREEK.items()
    if letter in "γδθλξπσφψω"  # the other capitals look like Latin ones
}

SUBSCRIPTS, SUPERSCRIPTS = "₀₁₂₃₄₅₆₇₈₉₊₋ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁱʲᵏˡᵐⁿᵗᴸ"
_LOWERED = str.maketrans("0123456789+-aehijklmnoprstuvx", SUBSCRIPTS, "_{}")
_RAISED = str.maketrans("0123456789+-ijklmntL([)]", SUPERSCRIPTS + "⁽⁽⁾⁾", "^")
# A letter or its name, then an index as in w0, x_t or h_{t-1}, and then a layer as in ^(l-1).
_SCRIPTED = re.compile(
    r"([^\W\d_]+[\u0300-\u036f]?)"
    r"(_?[0-9]+|_[aeh-pr-vx]{1,2}|_\{[aeh-pr-vx][-+][0-9]+\}|)"
    r"(\^[(\[](?:[0-9]+|[i-ntL](?:[-+][0-9]+)?)[)\]]|)"
)
_LETTER_WITH_INDICES = rf"[A-Za-hk-zΑ-Ωα-ω](?:[{SUBSCRIPTS}{SUPERSCRIPTS}⁽⁾]|,(?! )|\[[\d…, ]+\])*"
# Control characters, lone surrogates, and the two that XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_LONGEST_VECTOR = 4

SURE_DIGITS = 15  # any decimal of this many significant digits comes back from a float as it was
_MOST_TYPED_DIGITS = 12  # a longer number was computed, as 1/3 or a random weight is


@functools.lru_cache(maxsize=4096)  # a solution prints each number many times
def format_number(number: float, digits: int = 3) -> str:
    """Write a number to `digits` significant digits. Below a million, whole digits all stay.

    >>> [format_number(x) for x in (-0.19661, 1234.0, 1e-5, 1e300, -0.0, -math.inf, math.nan)]
    ['−0.197', '1234', '1e−5', '1e300', '0', '−∞', 'NaN']
    """
    mantissa, _, exponent = _decimal(number + 0.0, digits).partition("e")
    text = f"{mantissa}e{int(exponent)}" if exponent else mantissa
    return text.replace("-", "−").replace("inf", "∞").replace("nan", "NaN")


def rounded(number: float, digits: int) -> float:
    """Round a number just as `format_number` does when it prints it."""
    return float(_decimal(number, digits))


def _decimal(number: float, digits: int) -> str:
    """Write a number as Python does to `digits` digits, but keep whole digits below a million."""
    text = f"{number:.{digits}g}"
    return f"{number:.0f}" if "e" in text and 1 <= abs(number) < 1e6 else text


@functools.lru_cache(maxsize=4096)
def significant_digits(number: float) -> int:
    """Count a number's significant digits, ignoring the noise in a float's last bits.

    >>> significant_digits(1.005), significant_digits(1200.0), significant_digits(0.1 + 0.2)
    (4, 2, 1)
    """
    mantissa, _, _ = f"{abs(number):.{SURE_DIGITS - 1}e}".partition("e")
    return len(mantissa.replace(".", "").rstrip("0"))


def is_typed(number: float) -> bool:
    """Check whether a number has few enough digits for someone to have typed it."""
    return not math.isfinite(number) or rounded(number, _MOST_TYPED_DIGITS) == number


@functools.lru_cache(maxsize=4096)
def digits_to_keep(number: float) -> int:
    """Return the fewest digits with which to print an input or a constant.

    A typed number keeps all its digits. A computed one keeps enough not to look like a whole
    number.

    >>> [digits_to_keep(x) for x in (1.0004, 1 + 1 / 365, math.pi)]
    [5, 4, 2]
    """
    if is_typed(number):
        return significant_digits(number)
    counts = range(1, SURE_DIGITS + 1)
    return next((n for n in counts if not rounded(number, n).is_integer()), 1)


def format_constant(number: float, digits: int = 3) -> str:
    """Write a constant of a formula: as it was typed, or else rounded and followed by "…".

    >>> [format_constant(x) for x in (1.0000001, math.pi, 1 + 1 / 365)]
    ['1.0000001', '3.14…', '1.003…']
    """
    digits = max(digits, digits_to_keep(number))
    text = format_number(number, digits)
    if is_typed(number) or rounded(number, digits) == number:
        return text
    return re.sub("^[^e]+", r"\g<0>…", text)  # before any exponent


def format_entries(entries: Sequence[float], digits: int = 3) -> str:
    """Write one number, a short vector, or the range of a long vector.

    >>> format_entries([1.0, -2.0]), format_entries(range(100))
    ('(1, −2)', '0 … 99')
    """
    if len(entries) <= _LONGEST_VECTOR:
        listed = ", ".join(format_number(x, digits) for x in entries)
        return listed if len(entries) == 1 else f"({listed})"
    return format_range(entries, digits)


def format_range(entries: Sequence[float], digits: int) -> str:
    """Write the smallest and the largest entry, as in "0 … 99", and mention any NaN."""
    numbers = [x for x in entries if x == x]
    ends = [min(numbers), max(numbers)] if numbers else []
    span = " … ".join(dict.fromkeys(format_number(x, digits) for x in ends))
    return span if len(numbers) == len(entries) else f"{span}, NaN".removeprefix(", ")


def typeset(label: object) -> str:
    """Write a label as a textbook would, with its index as a subscript and Greek names as letters.

    Any other text stays as typed.

    >>> [typeset(label) for label in ("w0", "w_12", "theta1", "Delta", "w_{1}", "layer2")]
    ['w₀', 'w₁₂', 'θ₁', 'Δ', 'w_{1}', 'layer2']
    >>> [typeset(label) for label in ("x_t", "h_{t-1}", "W_ij^[2]", "a^(l-1)")]
    ['xₜ', 'hₜ₋₁', 'Wᵢⱼ⁽²⁾', 'a⁽ˡ⁻¹⁾']
    """
    text = str(label)
    if name := _SCRIPTED.fullmatch(text):
        stem, index, layer = name.groups()
        letter = GREEK.get(stem, stem)
        if sum(map(str.isalpha, letter)) == 1:
            return letter + index.translate(_LOWERED) + layer.translate(_RAISED)
    return printable(text)


def printable(text: str) -> str:
    r"""Spell out the characters that no format can show, as Python does: a tab becomes \t."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def subscript(*indices: int) -> str:
    """Write indices as a subscript, with commas only if one of them has several digits.

    >>> subscript(0, 1), subscript(1, 12)
    ('₀₁', '₁,₁₂')
    """
    separator = "," if any(index > 9 for index in indices) else ""
    return separator.join(map(str, indices)).translate(_LOWERED)


def superscript(number: int) -> str:
    return str(number).translate(_RAISED)


def layer_mark(layer: int) -> str:
    """Write a layer's number as a superscript, as in W². Return "" for 0, which is a lone layer."""
    return superscript(layer) if layer else ""


def dotted(name: str) -> str:
    """Put a dot over a name, to denote its tangent. Return "" unless the name is a single letter.

    >>> [dotted(name) for name in ("x₁", "W[0…2]", "loss", "ŷ")]
    ['ẋ₁', 'Ẇ[0…2]', '', '']
    """
    if not re.fullmatch(_LETTER_WITH_INDICES, name):
        return ""
    return unicodedata.normalize("NFC", name[0] + "\u0307") + name[1:]


def numbered(name: str, number: int) -> str:
    """Add a number to a name that several things share, as in h⁽²⁾."""
    return f"{name}⁽{superscript(number)}⁾"


def counted(count: float, noun: str) -> str:
    """Write a count with its noun, in the singular or the plural.

    >>> counted(1, "op"), counted(1200, "more term")
    ('1 op', '1,200 more terms')
    """
    return f"{count:,} {noun}{'s' * (count != 1)}"


def index_text(index: Sequence[int | slice], start: int = 0) -> str:
    """Write an index of integers and slices, counting from `start`. A slice includes both ends.

    >>> index_text((1, 2)), index_text((0, slice(1, 4)), start=1)
    ('[1][2]', '[1, 2…4]')
    """

    def spelt(i: int | slice) -> str:
        ends = [i] if isinstance(i, int) else sorted({i.start, i.stop - 1})
        return "…".join(str(end + start) for end in ends)

    sign = "][" if all(isinstance(i, int) for i in index) else ", "
    return f"[{sign.join(map(spelt, index))}]"
