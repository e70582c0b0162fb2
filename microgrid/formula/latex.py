r"""LaTeX's ways to spell a character: \alpha is α, \hat{y} is ŷ, and \left( is a bracket.

Commands that have a structure, such as \frac and \begin{cases}, are left for the grammar.
"""

import re
from collections.abc import Sequence

from microgrid.symbolic.text import GREEK

BREAK = "\N{INVISIBLE SEPARATOR}"  # ends a name as a space would, but sets nothing apart
KEYWORDS = ("if", "else", "and", "or", "for", "when", "otherwise", "where", "with")


def _each(commands: str, spelling: str) -> dict[str, str]:
    return dict.fromkeys(commands.split(), spelling)


_LETTERS = GREEK | {f"var{name}": GREEK[name] for name in ("epsilon", "theta", "phi", "rho")}
_LETTERS |= {"ell": "l", "nabla": "∇"}
_OPERATORS = (
    "exp log ln lg sin cos tan cot sec csc sinh cosh tanh coth arcsin arccos arctan max min"
)
_SPELLINGS = (
    {name: BREAK + letter + BREAK for name, letter in _LETTERS.items()}
    | {name: BREAK + name + BREAK for name in _OPERATORS.split()}
    | _each(", ; : > ( ) [ ] quad qquad enspace space thinspace left", " ")
    | _each("right big Big bigg Bigg bigl bigr Bigl Bigr biggl biggr Biggl Biggr !", BREAK)
    | _each("displaystyle textstyle limits nolimits nonumber notag rm bf it sf", BREAK)
    | _each("| Vert lVert rVert", "‖")
    | _each("vert lvert rvert", "|")
    | _each("le leq leqslant", "≤")
    | _each("ge geq geqslant", "≥")
    | _each("ne neq", "≠")
    | _each("odot circ", "⊙")
    | _each("top intercal", "⊤")
    | _each("coloneqq triangleq equiv", "=")
    | _each("land wedge", " and ")
    | _each("lor vee", " or ")
    | _each("dfrac tfrac cfrac", "\\frac ")
    | {"cdot": "·", "times": "×", "ast": "*", "div": "/", "lt": "<", "gt": ">", "prime": "'"}
    | {"sum": "∑", "prod": "∏", "langle": "⟨", "rangle": "⟩", "lbrack": "[", "rbrack": "]"}
    | {"{": "(", "}": ")", "lbrace": "(", "rbrace": ")", "_": "_", " ": " ", "\n": " "}
)
_ACCENTS = (
    _each("hat widehat", "\u0302")
    | _each("tilde widetilde", "\u0303")
    | _each("bar overline", "\u0304")
    | _each("dot", "\u0307")
)
_STYLES = _each(
    "mathbf mathrm mathit mathsf mathtt mathcal mathscr mathbb boldsymbol bm pmb vec mathop "
    "operatorname text textrm textbf textit textsf mbox",
    "",
)
_LAYOUT = r"\\(?:begin|end)\{(?:equation|align|aligned|gather|gathered|split|displaymath)\*?\}"
_PIECE = re.compile(
    rf"(?P<layout>{_LAYOUT}|\\(?:label|tag|hspace)\{{[^{{}}]*\}}|[$~]|&(?=\s*=))"
    r"|(?P<cases>\\left\\\{\s*\\begin\{array\}\{\w+\}|\\end\{array\}\s*\\right\.)"
    r"|(?P<row>\\\\)(?:\[[\d.]+(?:pt|ex|em|mm)\])?"
    r"|\\(?P<command>[a-zA-Z]+|.)|#.*?(?=\n|$)|.",
    re.DOTALL,
)
_NAME = re.compile(rf"[\s{BREAK}]*[^\W\d][\w\s\u0300-\u036f{BREAK}]*")
_SUBSCRIPT = re.compile(r"\s*(_|\^\s*\{?[(\[])")
_KEYWORD = re.compile(rf"[\s{BREAK}]*({'|'.join(KEYWORDS)})\b")
_LONGEST_NAME = 60


def unicode_for(text: str) -> tuple[str, Sequence[int]]:
    """The text with characters for commands, and the place in `text` of each, and of the end."""
    if "\\" not in text and "$" not in text:
        return text, range(len(text) + 1)
    written: list[tuple[str, int]] = []
    groups: list[tuple[int, bool]] = []  # where each open brace is, and whether a style opened it
    accent, is_styled = "", False
    for piece in _PIECE.finditer(text):
        command, spelling = piece["command"], piece["row"] or piece[0]
        if command in _STYLES or command in _ACCENTS:
            accent, is_styled = _ACCENTS.get(command, accent), True
            written.append((BREAK, piece.start()))
            continue
        if is_styled and spelling.isspace():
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
        elif command:
            spelling = _SPELLINGS.get(command, spelling)
        elif piece["cases"]:
            spelling = "\\begin{cases}" if "begin" in spelling else "\\end{cases}"
        elif piece["layout"]:
            spelling = " "
        is_styled = False
        for character in spelling:
            written.append((character, piece.start()))
            if accent and character.isalpha():
                written.append((accent, piece.start()))
                accent = ""
        if spelling.endswith(BREAK):  # so that a name which ends here takes in the whole command
            written[-1] = (BREAK, piece.start() if spelling == BREAK else piece.end())
    return "".join(c for c, _ in written), [*(place for _, place in written), len(text)]


def _is_argument(written: list[tuple[str, int]], brace: int) -> bool:
    return brace > 0 and written[brace - 1][0] in "^_}"
