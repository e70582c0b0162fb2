"""Split a formula into tokens, each with a normalized spelling and its position in the text."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from microgrid.formula.errors import FormulaError, Span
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
SYMBOLS = {"**": "^", "<=": "≤", ">=": "≥", "!=": "≠", ":=": "=", "Σ": "∑"}
MARKS = {"raised": "^", "lowered": "_"}

_LETTER = rf"(?:[^\W\d_{SUBSCRIPTS}{SUPERSCRIPTS}{FRACTIONS}ᵀ]|∇)"
_GAP = rf"[ {BREAK}]{{0,9}}"
_BRACED = r"\{(?:[^{}=\n]|\{[^{}]*\}){1,60}\}"
_LOWERED = rf"[{SUBSCRIPTS}]+(?:[₊₋][{SUBSCRIPTS}]+)*"
_SUBSCRIPT = rf"{_GAP}_{_GAP}{_BRACED}|{_GAP}_{BREAK}+\w+|[ {BREAK}]{{1,9}}_\w|{BREAK}*{_LOWERED}"
_COUNT = rf"{_GAP}(?:\d+|{_LETTER}{_GAP}(?:[-+]{_GAP}\d+)?){_GAP}"
_TAG = rf"(?:\({_COUNT}\)|\[{_COUNT}\])"
_LAYER = rf"{_GAP}\^{_GAP}(?:\{{{_GAP}{_TAG}{_GAP}\}}|{_TAG})|⁽[{SUPERSCRIPTS}ᴸ]+⁾"
_SERIES = rf"{_GAP}_(?:{_GAP}\{{[^}}]{{1,60}}=|\ \w)"  # what makes a Σ a sum's sign, and no name
_LIBRARY = r"(?:np|numpy|jnp|math|torch|mg|tf|F|scipy)\.(?:(?:linalg|nn|functional|special)\.)*"
TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|\#.*)
       | (?P<transpose>ᵀ|\^{_GAP}(?:⊤|\{{{_GAP}⊤{_GAP}\}}))
       | (?P<symbol>\*\*|[<>!:=]=|\\\\|[-+*/^√()\[\]{{}}|,=;\n·×⊙@‖<>≤≥≠&:∑∏⟨⟩]|_(?=\{{)
                    |(?<=[|‖∑∏)\]}}{BREAK}])_|(?<=[‖∑∏]\ )_|Σ(?={_SERIES}))
       | (?P<number>(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|[{FRACTIONS}])
       | {_LIBRARY}(?!T\b)(?P<library>[a-zA-Z]\w*)
       | (?P<long_subscript>{_LETTER}_\()
       | (?P<word>(?:{_LETTER}|_)(?:{_LETTER}|\d|_(?!{_GAP}\{{|{BREAK}))*(?:{BREAK}*'+)?
                   (?:{_SUBSCRIPT})?'*(?:(?:{_LAYER})(?:{_SUBSCRIPT}|_\d+|_\w)?)?)
       | (?P<raised_twice>[{SUPERSCRIPTS}]+(?=\s*(?:\^|\*\*)))
       | (?P<raised>[{SUPERSCRIPTS}]+)
       | (?P<lowered>{_LOWERED})
       | (?P<ending>\\end\ ?\{{\w+\}})
       | (?P<command>\\begin\ ?\{{\w+\}}|\\[a-zA-Z]+)
       | (?P<dot>\.)
       | (?P<unseen>{BREAK}+)
       | (?P<unknown>.)""",
    re.VERBOSE,
)
# What belongs to a name though a power or a transpose comes between, as in x^2_i and W^{[2]T}.
LATE_SUBSCRIPT = re.compile(rf"{_GAP}\^{_GAP}(?P<raised>[\dT⊤]|{_BRACED})(?P<own>{_SUBSCRIPT}|_\w)")
TURNED_LAYER = re.compile(rf"{_GAP}(?P<own>\^\{{{_TAG}){_GAP}(?P<raised>[T⊤]){_GAP}\}}")
MISTAKES = {
    "long_subscript": "a long subscript takes braces, as in h_{t-1}",
    # x²^3 looks like (x²)³, and ^ groups the other way.
    "raised_twice": "this power could be read two ways: write (a^b)^c or a^(b^c)",
}
_NO_DERIVATIVES = "write the function itself, and microgrid finds its derivatives"
HINTS = {
    "∂": _NO_DERIVATIVES,
    "'": f"a prime is read only as part of a name. For a transpose write ^T; or {_NO_DERIVATIVES}",
    "!": "factorials are not supported",
    "%": "write a percentage as a fraction, such as 0.05. Remainders are not supported",
    "∫": "integrals are not supported",
    "…": "write every term, or a sum such as ∑_i w_i x_i",
}


@dataclass(eq=False, slots=True)
class Token(Span):
    """A number, word or symbol, and the span of the formula's text that it came from."""

    # number, word, library, command, ending (of an environment), transpose, dot or end. A symbol is
    # its own kind.
    kind: str
    text: str
    spaced: bool = False  # whether a blank comes before it

    @property
    def is_command(self) -> bool:
        """Whether the token was typed as a LaTeX command."""
        return self.source.startswith("\\", self.start)


def tokenize(text: str) -> Iterator[Token]:
    """Yield the tokens of a formula. Small raised or lowered characters become ^{…} or _{…}."""
    if lost := LOST_BACKSLASH.search(text):
        problem = 'a backslash was lost here: in Python, put r before the quotes, as in r"\\frac12"'
        raise FormulaError(problem, text, *lost.span())
    bare = TRAILING_REMARK.sub(lambda found: " " * len(found[0]), text.translate(RESPELLED))
    plain, places = unicode_for(bare)
    lettered = plain.translate({ord(c): _stand_in(c) for c in set(plain)})
    place, spaced = 0, False
    while match := TOKEN.match(lettered, place):
        kind, start, place = str(match.lastgroup), places[place], match.end()
        if kind in ("blank", "unseen"):
            spaced |= kind == "blank"
            continue
        found = plain[match.start(kind) : place]
        late = kind == "word" and (
            LATE_SUBSCRIPT.match(plain, place) or TURNED_LAYER.match(plain, place)
        )
        if late:
            found, place = found + late["own"] + "}" * (late.re is TURNED_LAYER), late.end()
        if kind == "symbol":
            kind = found = SYMBOLS.get(found, found)
        elif not found.isalpha():
            found = without_blanks(found)
        token = Token(text, start, max(places[place], start + 1), kind, found, spaced)
        if kind == "unknown":
            hint = HINTS.get(found, "it is no number, name, bracket or operator")
            raise token.error(f"cannot read {found!r}: {hint}")
        if kind in MISTAKES:
            raise token.error(MISTAKES[kind])
        if kind in MARKS:
            yield from tokens_at(token, f"{MARKS[kind]}{{{unicodedata.normalize('NFKC', found)}}}")
        else:
            yield token
        if late:
            yield from tokens_at(token, f"^{{{late['raised'].strip('{}')}}}")
        spaced = False


def tokens_at(at: Span, text: str) -> list[Token]:
    """Return the tokens of `text`, which stands for the span `at`, each placed at that span."""
    try:
        return [
            Token(at.source, at.start, at.end, x.kind, x.text, x.spaced) for x in tokenize(text)
        ]
    except FormulaError as error:
        raise at.error(error.problem) from None


def with_depths(tokens: list[Token]) -> Iterator[tuple[Token, int]]:
    """Yield each token, with the number of brackets around it."""
    depth = 0
    for token in tokens:
        depth -= token.kind in ")]}⟩" or token.kind == "ending"
        yield token, depth
        depth += token.kind in "([{⟨" or token.text.startswith("\\begin")


def _stand_in(character: str) -> str:
    """Return the character that `TOKEN` should see in place of this one.

    To `re`, the hat of x̂ and the vowel signs of some scripts are not letters, and ① is one.
    """
    category = unicodedata.category(character)
    if category == "No" and not re.match(f"[{SUBSCRIPTS}{SUPERSCRIPTS}{FRACTIONS}]", character):
        return "?"
    return "a" if category in ("Mn", "Mc") else character
