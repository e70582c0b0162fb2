"""Split typed mathematics into tokens that have one spelling each and know their place."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import Literal, NamedTuple

SUBSCRIPTS = "₀-₉ₐ-ₜᵢ-ᵪⱼ"
SUPERSCRIPTS = "⁰¹²³⁴-⁹⁺⁻ⁱⁿʰ-ʸˡˢˣᵃ-ᵡᶜᶠᶻ"  # no brackets: x⁽²⁾ is an index, not a power
FRACTIONS = "¼-¾⅐-⅞"
LETTER = rf"[^\W\d{SUBSCRIPTS}{SUPERSCRIPTS}{FRACTIONS}]"

# One character for one, so that places in the text stay as they were.
RESPELLED = str.maketrans(
    {chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)}  # the full-width forms
    | dict.fromkeys("−–—‐‑‒", "-")
    | dict.fromkeys("·⋅∙•×✕∗\N{INVISIBLE TIMES}", "*")
    | dict.fromkeys("÷∕⁄", "/")
    | dict.fromkeys("ˆ", "^")
    | dict.fromkeys("\u200b\u200e\u200f\u2060\u2061\ufeff", " ")  # unseen, but pasted along
)

TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|\#.*)
       | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[{FRACTIONS}])
       | (?P<name>{LETTER}(?:{LETTER}|\d)*(?P<subscript>[{SUBSCRIPTS}]+|(?<=_)\{{\w+\}})?)
       | (?P<raised>[{SUPERSCRIPTS}]+)
       | (?P<symbol>\*\*|[-+*/^√()\[\]{{}}|,=;\n])""",
    re.VERBOSE,
)
RAISED_AGAIN = re.compile(r"\s*(\^|\*\*)")  # x²^3 looks like (x²)³, and ^ groups the other way

HINTS = {
    ".": "a dot belongs only in a number: write exp(x), not np.exp(x), and * for a product",
    **dict.fromkeys("\\$", r"LaTeX is not read: write a/b for \frac{a}{b} and * for \cdot"),
    **dict.fromkeys("<>≤≥", "comparisons are not read: use max, min, relu or sign"),
}


class FormulaError(ValueError):
    """A formula cannot be read. The first line says where and why; the next two point there."""

    def __init__(self, problem: str, text: str, place: int) -> None:
        super().__init__(problem, text, place)
        self.problem, self.text, self.place = problem, text, place

    def __str__(self) -> str:
        before = self.text[: self.place].split("\n")[-1][-40:]
        after = self.text[self.place :].split("\n")[0][:40]
        excerpt = "".join(c if c.isprintable() else " " for c in before + after)
        indent = sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in before)
        return f"{self.where}: {self.problem}\n  {excerpt}\n  {' ' * indent}^"

    @property
    def where(self) -> str:
        earlier = self.text[: self.place].split("\n")
        line = f"line {len(earlier)}, " if "\n" in self.text.strip() else ""
        return f"{line}column {len(earlier[-1]) + 1}"


class Token(NamedTuple):
    kind: Literal["number", "name", "symbol"]
    text: str
    place: int
    subscripted: bool = False


def tokenize(text: str) -> Iterator[Token]:
    plain, place = text.translate(RESPELLED), 0
    # To `re`, the hat of x̂ and the vowel signs of some scripts are not letters.
    marks = {ord(c): "a" for c in set(plain) if unicodedata.category(c) in ("Mn", "Mc")}
    lettered = plain.translate(marks)
    while place < len(plain):
        match = TOKEN.match(lettered, place)
        found = plain[place : match.end()] if match else ""
        if match is None or (match["name"] and not spelling(found).isidentifier()):
            hint = HINTS.get(plain[place], "use numbers, names, brackets and + - * / ^")
            raise FormulaError(f"cannot read {text[place]!r}: {hint}", text, place)
        if match.lastgroup == "number":
            number = unicodedata.numeric(found) if len(found) == 1 else float(found)
            if math.isinf(number):
                raise FormulaError("this number is too large: the limit is 1.8e308", text, place)
            yield Token("number", repr(number), place)
        elif match.lastgroup == "name":
            yield Token("name", spelling(found), place, bool(match["subscript"]))
        elif match.lastgroup == "raised":
            yield from _exponent(found, text, place)
            if RAISED_AGAIN.match(plain, match.end()):
                raise FormulaError("this power could be read two ways: add brackets", text, place)
        elif match.lastgroup == "symbol":
            yield Token("symbol", "^" if found == "**" else found, place)
        place = match.end()


def _exponent(raised: str, text: str, place: int) -> list[Token]:
    try:
        tokens = list(tokenize(f"^({unicodedata.normalize('NFKC', raised)})"))
    except FormulaError as error:
        raise FormulaError(error.problem, text, place) from None
    return [token._replace(place=place) for token in tokens]


def spelling(name: str) -> str:
    """A name as it can be a Python keyword argument: w₀ is w0, and w_{0} is w_0."""
    return re.sub("[{}]", "", unicodedata.normalize("NFKC", name))


def key(name: str) -> str:
    """What the spellings of one variable share. w_0 and w0 are drawn alike, so they are alike."""
    plain = re.sub(r"(?<=[^\W\d_])_(?=\d+$)", "", spelling(name))
    return "pi" if plain == "π" else plain
