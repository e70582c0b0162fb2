r"""Replace LaTeX commands by Unicode characters: \alpha is α, \hat{y} is ŷ, and \left( is (.

Commands that have a structure, such as \frac and \begin{cases}, are left for the grammar.
"""

import re
from collections.abc import Sequence

from microgrid.symbolic.text import GREEK

BREAK = "\N{INVISIBLE SEPARATOR}"  # ends a name, but does not count as a space
KEYWORDS = ("if", "else", "and", "or", "for", "when", "otherwise", "where", "with")


def _table(rows: str) -> dict[str, str]:
    """Parse a table into a dict from each command to its replacement.

    Each line has a replacement, with ␣ for a space and ∅ for a BREAK, and then its commands.
    """
    lines = (row.split() for row in rows.strip().splitlines())
    return {x: first.replace("␣", " ").replace("∅", BREAK) for first, *rest in lines for x in rest}


_WORDS = "exp log ln lg sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan max min"
_SPELLINGS = (
    {name: BREAK + GREEK.get(name, name) + BREAK for name in (*GREEK, *_WORDS.split())}
    | {" ": " ", "\n": " "}
    | _table(r"""
        ∅ε∅    varepsilon
        ∅θ∅    vartheta
        ∅φ∅    varphi
        ∅ρ∅    varrho
        ∅l∅    ell
        ∅∇∅    nabla
        ␣      , ; : > ( ) [ ] quad qquad enspace space thinspace left
        ∅      right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr middle !
        ∅      displaystyle textstyle limits nolimits nonumber notag rm bf it sf
        ‖      | Vert lVert rVert parallel
        |      vert lvert rvert mid
        ≤      le leq leqslant
        ≥      ge geq geqslant
        ≠      ne neq
        <      lt
        >      gt
        =      coloneqq triangleq equiv leftarrow gets
        ⊙      odot circ
        ⊤      top intercal
        ␣and␣  land wedge
        ␣or␣   lor vee
        \frac␣ dfrac tfrac cfrac
        ·      cdot
        ×      times
        *      ast
        /      div
        '      prime
        ∑      sum
        ∏      prod
        ∂      partial
        …      dots ldots cdots
        ⟨      langle
        ⟩      rangle
        [      lbrack
        ]      rbrack
        (      { lbrace
        )      } rbrace
        _      _
    """)
)
_ACCENTS = _table(
    "\u0302 hat widehat \n \u0303 tilde widetilde \n \u0304 bar overline \n \u0307 dot"
)
STYLES = (  # the commands for fonts and accents
    "math(?:bf|rm|it|sf|tt|cal|scr|bbm?|op)|text(?:rm|bf|it|sf)?|boldsymbol|bm|pmb|vec|operatorname"
    f"|mbox|{'|'.join(_ACCENTS)}"
)
_PIECE = re.compile(
    rf"""(?P<layout>\\(?:begin|end)\{{(?:equation|align(?:ed)?|gather(?:ed)?|split|displaymath)\*?\}}
                  | \\(?:label|tag|hspace)\{{[^{{}}]*\}} | [$~] | &(?=\s*=))
       | (?P<opening>\\left\\\{{\s*\\begin\{{array\}}\{{\w+\}})
       | (?P<closing>\\end\{{array\}}\s*\\right\.)
       | (?P<row>\\\\)(?:\[[\d.]+(?:pt|ex|em|mm)\])?
       | \\(?P<style>{STYLES})(?![a-zA-Z])\s*
       | \\(?P<command>[a-zA-Z]+|.)
       | \#[^\n]* | .""",
    re.DOTALL | re.VERBOSE,
)
_STYLED = "\ufdd0"  # in no real text: it marks where a font or an accent was
_BY_KIND = {
    "layout": " ",
    "opening": r"\begin{cases}",
    "closing": r"\end{cases}",
    "row": "\\\\",
    "style": _STYLED,
}
_GAP = rf"[\s{BREAK}{_STYLED}]"
_NAME = re.compile(rf"{_GAP}*[^\W\d](?:[\w\u0300-\u036f]|{_GAP})*")
_KEYWORD = re.compile(rf"{_GAP}*(?:{'|'.join(KEYWORDS)})\b")
_SCRIPT = re.compile(r"\s*(?:_|\^\s*\{?[(\[])")  # a subscript, or a layer's index
_UNDER_ONE_BAR = re.compile(rf"\u0304{_GAP}*[^\W\d_]")  # as in \overline{xy}, which is no x̄y
_LAST_ACCENT = re.compile(rf"\\({'|'.join(_ACCENTS)})\s*$")
_LONGEST_NAME = 60


def unicode_for(text: str) -> tuple[str, Sequence[int]]:
    """Return the text with its LaTeX commands replaced, and a map back to the original.

    The map has the position in `text` of each character of the result, and then the text's length.
    """
    if "\\" not in text and "$" not in text:
        return text, range(len(text) + 1)
    plain, places, accent = "", [], ""
    for piece in _PIECE.finditer(text):
        spelling = _SPELLINGS.get(piece["command"]) or _BY_KIND.get(str(piece.lastgroup), piece[0])
        if accent and (letter := re.search(r"[^\W\d_]", spelling)):
            spelling, accent = spelling.replace(letter[0], letter[0] + accent, 1), ""
        accent = _ACCENTS.get(piece["style"], "") + accent  # the innermost comes first
        plain += spelling
        places += [piece.start()] * len(spelling)
        if spelling[1:].endswith(BREAK):  # so that a name which ends here takes in the command
            places[-1] = piece.end()
    return _without_idle_braces(plain).replace(_STYLED, BREAK), [*places, len(text)]


def accent_before(text: str, place: int) -> str:
    """Return the accent's command that comes just before this place, such as "hat", or else ""."""
    found = _LAST_ACCENT.search(text, max(place - _LONGEST_NAME, 0), place)
    return found[1] if found else ""


def _without_idle_braces(text: str) -> str:
    r"""Put a BREAK for each brace that would keep a name from its subscript, or hide a keyword.

    Those of \mathbf{x}, {x}_1 and \text{if x > 0} go, but those of a^{x}_1 stay.
    """
    kept, opened = list(text), []
    for place, character in enumerate(text):
        if character == "{":
            opened.append(place)
        elif character == "}" and opened:
            start = opened.pop()
            before = kept[start - 1] if start else " "
            inside = "".join(kept[start + 1 : min(place, start + _LONGEST_NAME)])
            is_short = place - start < _LONGEST_NAME
            is_name = is_short and _NAME.fullmatch(inside) and not _UNDER_ONE_BAR.search(inside)
            is_base = before not in "^_}" and _SCRIPT.match(text, place + 1)
            if _KEYWORD.match(inside) or (is_name and (before == _STYLED or is_base)):
                kept[start] = kept[place] = BREAK
    return "".join(kept)
