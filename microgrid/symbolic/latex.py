"""Writers for LaTeX and Markdown. They use only what TeX, MathJax and KaTeX all understand."""

import functools
import re
from collections.abc import Sequence

from microgrid.symbolic.term import Role, Term
from microgrid.symbolic.text import GREEK
from microgrid.symbolic.typesetting import SCRIPTS, Typesetter, symbols_in, with_accent_apart
from microgrid.symbolic.writer import Maths

# Text that means something to TeX, or to the Markdown around it, never stands as itself.
# fmt: off
_COMMANDS = {letter: f"\\{name} " for name, letter in GREEK.items() if name != "omicron"} | {
    "#": r"\#", "$": r"\$", "%": r"\%", "&": r"\&", "_": r"\_", "{": r"\{", "}": r"\}",
    "\\": r"\backslash ", "^": r"\hat{\ }", "~": r"{\sim}", "`": r"\grave{\ }", "*": r"{\ast}",
    "<": "{<}", ">": "{>}", "[": r"\lbrack ", "]": r"\rbrack ", "|": r"\vert ",
    "−": "-", "×": r"\times ", "÷": r"\div ", "·": r"\cdot ", "⊙": r"\odot ", "∂": r"\partial ",
    "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "←": r"\leftarrow ",
    "→": r"\to ", "…": r"\dots ", "√": r"\surd ", "∇": r"\nabla ", "∈": r"\in ",
    "≈": r"\approx ", "½": r"\tfrac{1}{2}", "‖": r"\Vert ", "𝟙": r"\mathbf{1}",
    "": "{}",  # to carry a script that follows no symbol
}
# fmt: on
_SIGNS = {" < ": " < ", " > ": " > ", " += ": r" \mathrel{+}= ", "·": r" \cdot "}
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot"}
_SPECIAL = re.escape("".join(_COMMANDS) + SCRIPTS + "′")
_SYMBOL = rf"[A-Za-zΑ-Ωα-ω][\u0302-\u0304\u0307]|[^\W{_SPECIAL}]+"  # an accented letter, or a word


@functools.lru_cache(maxsize=4096)  # names and signs recur on every line
def as_maths(text: str) -> str:
    r"""Convert any text to LaTeX's math mode. A lone letter is a variable, and a word is upright.

    >>> print(as_maths("δ¹₀"), as_maths("ŷ"), as_maths("loss_50%"))
    \delta ^{1}_{0} \hat{y} \text{loss}\_50\%
    """
    parts = []
    for symbol, above, below in symbols_in(text, _SYMBOL, marks="′"):
        scripts = (above and f"^{{{above}}}") + (below and f"_{{{below}}}")
        parts.append(_symbol(symbol) + scripts.replace("−", "-").replace("′", r"\prime "))
    return "".join(parts)


def _symbol(token: str) -> str:
    if token in _COMMANDS:
        return _COMMANDS[token]
    letter, accent = with_accent_apart(token)
    if accent in _ACCENTS:
        return f"\\{_ACCENTS[accent]}{{{_symbol(letter)}}}"
    return token if re.fullmatch("[0-9]+|[A-Za-z()+=,]", token) else f"\\text{{{token}}}"


class LatexWriter(Typesetter):
    """A writer of LaTeX, with the mathematics between dollar signs."""

    fraction = r"\frac{{{}}}{{{}}}"
    root = r"\sqrt{{{}}}"
    raised = "{{{}}}^{{{}}}"
    transposed = r"{{{}}}^{{\top}}"
    tagged = r"{}_{{\text{{{}}}}}"

    def maths(self, part: Maths) -> str:
        style = "" if isinstance(part, Term) else r"\displaystyle "
        return f"${style}{super().maths(part).strip()}$"

    def prose(self, text: str) -> str:
        return re.sub(f"[{_SPECIAL}]+", lambda run: f"${as_maths(run[0]).strip()}$", text)

    def name(self, name: str) -> str:
        return as_maths(name)

    def notation(self, text: str) -> str:
        return as_maths(re.sub(" ([=+−←⊙]) ", r"\1", text))  # TeX spaces these signs itself

    def sign(self, sign: str) -> str:
        bare = sign.strip()
        return _SIGNS.get(sign) or sign.replace(bare, as_maths(bare).strip())

    def number(self, text: str, quantity: Role | None) -> str:
        mantissa, _, exponent = text.replace("−", "-").replace("…", r"{\ldots}").partition("e")
        if exponent:
            return rf"{mantissa} \times 10^{{{exponent}}}"
        return mantissa.replace("∞", r"\infty").replace("NaN", r"\text{NaN}")

    def blank(self) -> str:
        return r"\underline{\hspace{12em}}"

    def brackets(self, text: str) -> str:
        # TeX cannot break a line between \left and \right, so they are only for what is tall.
        return rf"\left({text}\right)" if r"\frac" in text else f"({text})"

    def matrix(self, rows: Sequence[Sequence[str]]) -> str:
        body = r" \cr ".join(map(" & ".join, rows))  # Markdown may take \\ for one backslash
        return rf"\begin{{pmatrix}}{body}\end{{pmatrix}}"


class MarkdownWriter(LatexWriter):
    """A writer of Markdown, with LaTeX for the mathematics and with prose escaped."""

    def maths(self, part: Maths) -> str:
        # GitHub reads Markdown inside $…$ too, and takes a _ with no space around it for emphasis.
        return re.sub(r"(\\.)|_", lambda found: found[1] or " _ ", super().maths(part))

    def prose(self, text: str) -> str:
        text = re.sub(r"[\\`*_\[\]<>&|~#$]", lambda found: f"&#{ord(found[0])};", text)
        return text.replace("&#36;", "<span>&#36;</span>")  # MathJax pairs no $ across a tag


_LOOKALIKES = {
    r"\_": r"\underline{\hspace{0.5em}}",
    r"\{": r"\lbrace{}",
    r"\}": r"\rbrace{}",
    r"\#": r"\text{＃}",
    r"\$": r"\text{＄}",
    r"\%": r"\text{％}",
    r"\&": r"\text{＆}",
}


def without_escapes(markdown: str) -> str:
    """Replace LaTeX's escaped punctuation by look-alikes, as GitHub drops the backslashes."""
    return re.sub(r"\\.", lambda found: _LOOKALIKES.get(found[0], found[0]), markdown)
