"""Split a formula into tokens, each with a normalized spelling and its position in the text."""

import math
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from microgrid.formula.errors import FormulaError
from microgrid.formula.latex import BREAK, unicode_for
from microgrid.formula.names import SUBSCRIPTS, without_blanks

SUPERSCRIPTS = "⁰¹²³⁴-⁹⁺⁻ⁱⁿʰ-ʸˡˢˣᵃ-ᵡᶜᶠᶻ"  # no brackets: x⁽²⁾ is an index, not a power
FRACTIONS = "¼-¾⅐-⅞"

# Look-alike characters. Each is replaced by exactly one, so positions in the text do not change.
RESPELLED = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # the full-width forms
RESPELLED |= str.maketrans(
    "−–—‐‑‒⋅∙•\N{INVISIBLE TIMES}÷∕⁄∘○◦′’✕∗ˆ∥∣≔⩽⩾∆\u200b\u200e\u200f\u2060\u2061\ufeff",
    "------····///⊙⊙⊙''×*^‖|=≤≥Δ      ",  # invisible characters become spaces
)
# What a textbook puts after a formula: the set that it lies in, and the equation's number.
_SET = r"(?:\\mathbb\s*\{?R\}?|ℝ)(?:\^(?:\{[^{}]*\}|\w)|[ⁿᵈᵐ²³])?|[(\[]0,\ ?1[)\]]"
_EQUATION_NUMBER = r"[(\[]\d+(?:\.\d+)*[a-z]?[)\]]"
TRAILING_REMARK = re.compile(
    rf"""(?: (?:,\ ?(?:\\q?quad\ ?)?\w\ ?)? (?:\\in\b|∈)\ ?(?:{_SET})
           | (?:\\q?quad|\\hfill|\\eqno)\ ? (?:{_EQUATION_NUMBER}|\\text\{{{_EQUATION_NUMBER}\}}) )
         (?=[ \t.,$}}]{{0,80}}(?:$|[\r\n;]|\\[\\\])]|\\end|\\q?quad|{_EQUATION_NUMBER}))""",
    re.VERBOSE,
)
# Without its r, a Python string turns the start of \frac or \tanh into a control character.
LOST_BACKSLASH = re.compile(
    r"[\a\b\f\v][a-zA-Z]|\r(?:ight|ho|angle|[vV]ert|m\b)|\n(?:abla|eq\b)|(?<=[ ({])\nu\b(?! *=)"
    r"|\t(?:anh?\b|heta|imes|op\b|ext|au\b|ilde|frac|ag\b|riangle)"
)
SYMBOLS = {"**": "^", "<=": "≤", ">=": "≥", "!=": "≠", ":=": "=", "\\\\": "\\\\"}

_LETTER = rf"(?:[^\W\d_{SUBSCRIPTS}{SUPERSCRIPTS}{FRACTIONS}ᵀ]|∇)"
_GAP = rf"[ {BREAK}]{{0,9}}"
_BRACED = r"\{(?:[^{}=\n]|\{[^{}]*\}){1,60}\}"
_LOWERED = rf"[{SUBSCRIPTS}]+(?:[₊₋][{SUBSCRIPTS}]+)*"
_SUBSCRIPT = rf"{_GAP}_{_GAP}{_BRACED}|{_GAP}_{BREAK}+\w+|[ {BREAK}]{{1,9}}_\w|{BREAK}*{_LOWERED}"
_COUNT = rf"{_GAP}(?:\d+|{_LETTER}{_GAP}(?:[-+]{_GAP}\d+)?){_GAP}"
_TAG = rf"(?:\({_COUNT}\)|\[{_COUNT}\])"
_LAYER = rf"{_GAP}\^{_GAP}(?:\{{{_GAP}{_TAG}{_GAP}\}}|{_TAG})|⁽[{SUPERSCRIPTS}ᴸ]+⁾"
_LIBRARY = r"(?:np|numpy|jnp|math|torch|mg|tf|F|scipy)\.(?:(?:linalg|nn|functional|special)\.)*"
TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|\#.*)
       | (?P<transpose>ᵀ|\^{_GAP}(?:⊤|\{{{_GAP}⊤{_GAP}\}}))
       | (?P<symbol>\*\*|[<>!:=]=|\\\\|[-+*/^√()\[\]{{}}|,=;\n·×⊙@‖<>≤≥≠&:∑∏⟨⟩]|_(?=\{{)
                    |(?<=[|‖∑∏)\]}}{BREAK}])_|(?<=[‖∑∏]\ )_)
       | (?P<number>(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[{FRACTIONS}])
       | {_LIBRARY}(?!T\b)(?P<library>[a-zA-Z]\w*)
       | (?P<word>Σ(?={_GAP}_{_GAP}\{{[^}}]{{1,9}}=)
                  |(?:{_LETTER}|_)(?:{_LETTER}|\d|_(?!{_GAP}\{{|{BREAK}))*(?:{BREAK}*'+)?
                   (?:{_SUBSCRIPT})?'*(?:(?:{_LAYER})(?:{_SUBSCRIPT}|_\d+|_\w)?)?)
       | (?P<raised>[{SUPERSCRIPTS}]+)
       | (?P<lowered>{_LOWERED})
       | (?P<command>\\(?:begin|end)\ ?\{{\w+\}}|\\[a-zA-Z]+)
       | (?P<dot>\.)
       | (?P<unseen>{BREAK}+)""",
    re.VERBOSE,
)
# What belongs to a name though a power or a transpose comes between, as in x^2_i and W^{[2]T}.
LATE_SUBSCRIPT = re.compile(rf"{_GAP}\^(?P<raised>[\dT]|{_BRACED})(?P<own>{_SUBSCRIPT}|_\w)")
TURNED_LAYER = re.compile(rf"{_GAP}(?P<own>\^\{{{_TAG}){_GAP}(?P<raised>[T⊤]){_GAP}\}}")
RAISED_AGAIN = re.compile(r"\s*(\^|\*\*)")  # x²^3 looks like (x²)³, and ^ groups the other way
_NO_DERIVATIVES = "write the function itself, and microgrid finds its derivatives"
HINTS = {
    "∂": _NO_DERIVATIVES,
    "'": f"a prime is read only as part of a name. For a transpose write ^T; or {_NO_DERIVATIVES}",
    "!": "factorials are not supported",
    "%": "write a percentage as a fraction, such as 0.05. Remainders are not supported",
    "∫": "integrals are not supported",
    "…": "write every term, or a sum such as ∑_i w_i x_i",
}


class Token(NamedTuple):
    """A number, word or symbol, and the span of the formula's text that it came from."""

    kind: str  # number, word, library, command, transpose, dot or end; a symbol is its own kind
    text: str
    start: int
    end: int
    spaced: bool = False  # whether a blank comes before it

    @property
    def ends_environment(self) -> bool:
        r"""Whether this is a LaTeX \end{…}."""
        return self.text.startswith("\\end")


def tokenize(text: str) -> Iterator[Token]:
    """Yield the tokens of a formula. Small raised or lowered characters become ^{…} or _{…}."""
    if lost := LOST_BACKSLASH.search(text):
        problem = 'a backslash was lost here: in Python, put r before the quotes, as in r"\\frac12"'
        raise FormulaError(problem, text, *lost.span())
    bare = TRAILING_REMARK.sub(lambda found: " " * len(found[0]), text.translate(RESPELLED))
    plain, places = unicode_for(bare)
    # To `re`, the hat of x̂ and the vowel signs of some scripts are not letters.
    marks = {ord(c): "a" for c in set(plain) if unicodedata.category(c) in ("Mn", "Mc")}
    lettered, place, spaced = plain.translate(marks), 0, False
    while place < len(plain):
        match = TOKEN.match(lettered, place)
        start = places[place]
        if match is None:
            hint = HINTS.get(plain[place], "it is no number, name, bracket or operator")
            raise FormulaError(f"cannot read {plain[place]!r}: {hint}", text, start)
        kind, found, place = match.lastgroup, plain[place : match.end()], match.end()
        end = max(places[place], start + 1)
        if kind in ("blank", "unseen"):
            spaced = spaced or kind == "blank"
            continue
        late = kind == "word" and (
            LATE_SUBSCRIPT.match(plain, place) or TURNED_LAYER.match(plain, place)
        )
        if late:
            place, end = late.end(), places[late.end()]
            own = late["own"] + "}" * (late.re is TURNED_LAYER)
            yield Token("word", without_blanks(found + own), start, end, spaced)
            kind, found = "raised late", late["raised"].strip("{}").replace("⊤", "T")
        elif kind == "symbol":
            kind = found = SYMBOLS.get(found, found)
        elif kind in ("word", "command") and not found.isalpha():
            found = without_blanks(found)
        elif kind == "library":
            found = match["library"]
        elif kind == "number" and math.isinf(number(found)):
            raise FormulaError("this number is too large: the limit is 1.8e308", text, start, end)
        if kind == "word" and not found.isascii() and (odd := _not_in_names(found)):
            raise FormulaError(f"cannot read {odd!r} as part of a name", text, start, end)
        if kind == "raised" and RAISED_AGAIN.match(plain, place):
            problem = "this power could be read two ways: write (a^b)^c or a^(b^c)"
            raise FormulaError(problem, text, start, end)
        if kind in ("raised", "raised late", "lowered"):
            yield from _script("_" if kind == "lowered" else "^", found, text, start, end)
        else:
            yield Token(str(kind), found, start, end, spaced)
        spaced = False


def number(text: str) -> float:
    """Return the value of a number token, which may be a fraction such as ½."""
    return unicodedata.numeric(text) if len(text) == 1 else float(text)


def _not_in_names(word: str) -> str:
    """Return the first character that a name cannot contain, such as ①, or "" if there is none."""
    odd = (c for c in word if unicodedata.category(c) == "No")
    return next((c for c in odd if not re.match(f"[{SUBSCRIPTS}{SUPERSCRIPTS}]", c)), "")


def _script(mark: str, small: str, text: str, start: int, end: int) -> list[Token]:
    """Return the tokens of ^{…} or _{…} for superscript or subscript characters."""
    try:
        inside = list(tokenize(f"{{{unicodedata.normalize('NFKC', small)}}}"))
    except FormulaError as error:
        raise FormulaError(error.problem, text, start, end) from None
    return [Token(mark, mark, start, end), *(x._replace(start=start, end=end) for x in inside)]
