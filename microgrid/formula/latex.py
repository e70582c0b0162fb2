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
_STYLES = _table("""
    ∅ mathbf mathrm mathit mathsf mathtt mathcal mathscr mathbb mathbbm boldsymbol bm pmb vec
    ∅ mathop operatorname text textrm textbf textit textsf mbox
""")
_LAYOUT = r"\\(?:begin|end)\{(?:equation|align|aligned|gather|gathered|split|displaymath)\*?\}"
_PIECE = re.compile(
    rf"(?P<layout>{_LAYOUT}|\\(?:label|tag|hspace)\{{[^{{}}]*\}}|[$~]|&(?=\s*=))"
    r"|(?P<opening>\\left\\\{\s*\\begin\{array\}\{\w+\})|(?P<closing>\\end\{array\}\s*\\right\.)"
    r"|(?P<row>\\\\)(?:\[[\d.]+(?:pt|ex|em|mm)\])?"
    r"|\\(?P<command>[a-zA-Z]+|.)|#.*?(?=\n|$)|.",
    re.DOTALL,
)
_BY_KIND = {"layout": " ", "opening": r"\begin{cases}", "closing": r"\end{cases}", "row": "\\\\"}
_NAME = re.compile(rf"[\s{BREAK}]*[^\W\d][\w\s\u0300-\u036f{BREAK}]*")
_SUBSCRIPT = re.compile(r"\s*(_|\^\s*\{?[(\[])")
_KEYWORD = re.compile(rf"[\s{BREAK}]*({'|'.join(KEYWORDS)})\b")
_LONGEST_NAME = 60


def unicode_for(text: str) -> tuple[str, Sequence[int]]:
    """Return the text with its LaTeX commands replaced, and a map back to the original.

    The map has the position in `text` of each character of the result, and then the text's length.
    """
    if "\\" not in text and "$" not in text:
        return text, range(len(text) + 1)
    written: list[tuple[str, int]] = []
    groups: list[tuple[int, bool]] = []  # where each open brace is, and whether a style opened it
    accent, is_styled = "", False
    for piece in _PIECE.finditer(text):
        command, place = piece["command"], piece.start()
        spelling = _SPELLINGS.get(command) or _BY_KIND.get(str(piece.lastgroup), piece[0])
        if command in _STYLES or command in _ACCENTS:
            accent, is_styled = _ACCENTS.get(command, accent), True
            written.append((BREAK, place))
            continue
        if is_styled and piece[0].isspace():
            continue
        if spelling == "{":
            groups.append((len(written), is_styled))
        elif spelling == "}" and groups:
            start, was_styled = groups.pop()
            inside = "".join(c for c, _ in written[start + 1 : start + _LONGEST_NAME])
            is_base = _SUBSCRIPT.match(text, piece.end()) and not _is_argument(written, start)
            is_name = len(written) - start < _LONGEST_NAME and _NAME.fullmatch(inside)
            if _KEYWORD.match(inside) or (is_name and (was_styled or is_base)):
                written[start], spelling = (BREAK, written[start][1]), BREAK
        is_styled = False
        for character in spelling:
            written.append((character, place))
            if accent and character.isalpha():
                written.append((accent, place))
                accent = ""
        if spelling[1:].endswith(BREAK):  # so that a name which ends here takes in the command
            written[-1] = (BREAK, piece.end())
    return "".join(c for c, _ in written), [*(place for _, place in written), len(text)]


def _is_argument(written: list[tuple[str, int]], brace: int) -> bool:
    """Whether the brace at this position opens a subscript, an exponent or a second argument."""
    return brace > 0 and written[brace - 1][0] in "^_}"
