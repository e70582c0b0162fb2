"""Writers for LaTeX and Markdown. They use only what TeX, MathJax and KaTeX all understand."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic.term import Partial, Role, Term
from microgrid.symbolic.text import GREEK, LOWERED, RAISED
from microgrid.symbolic.writer import Binding, Maths, Piece, Writer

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
}
# fmt: on
_SIGNS = {" < ": " < ", " > ": " > ", " += ": r" \mathrel{+}= ", "·": r" \cdot "}
_ACCENTS = {"\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0307": "dot"}
_RAISED, _LOWERED = "".join(RAISED.values()) + "⁽⁾ᵀ′", "".join(LOWERED.values())
_SPECIAL = re.escape("".join(_COMMANDS) + _RAISED + _LOWERED)
_TOKEN = re.compile(
    rf"(?P<raised>[{_RAISED}]+)|(?P<lowered>[{_LOWERED}]+(?:,[{_LOWERED}]+)*)"
    rf"|[A-Za-zΑ-Ωα-ω][{''.join(_ACCENTS)}]|(?P<word>[^\W{_SPECIAL}]+)|.",
    re.DOTALL,
)


@functools.lru_cache(maxsize=4096)  # names and signs recur on every line
def as_maths(text: str) -> str:
    r"""Convert any text to LaTeX's math mode. A lone letter is a variable, and a word is upright.

    >>> print(as_maths("δ¹₀"), as_maths("ŷ"), as_maths("loss_50%"))
    \delta ^{1}_{0} \hat{y} \text{loss}\_50\%
    """
    parts: list[str] = []
    scripts = {"^", "_"}  # those that the last symbol cannot take; TeX allows it one of each
    for token in _TOKEN.finditer(text):
        if token.lastgroup in ("raised", "lowered"):
            mark = "^" if token.lastgroup == "raised" else "_"
            if mark in scripts:
                parts.append("{}")
                scripts = set()
            scripts.add(mark)
            flat = unicodedata.normalize("NFKC", token[0]).replace("−", "-")
            parts.append(mark + "{" + flat.replace("′", r"\prime ") + "}")
        else:
            parts.append(_symbol(token[0]))
            scripts = set()
    return "".join(parts)


def _symbol(token: str) -> str:
    letter, *marks = list(unicodedata.normalize("NFD", token))
    if token in _COMMANDS:
        return _COMMANDS[token]
    if len(marks) == 1 and marks[0] in _ACCENTS and (letter.isascii() or letter in _COMMANDS):
        return f"\\{_ACCENTS[marks[0]]}{{{_COMMANDS.get(letter, letter)}}}"
    bare = token.isascii() and (token.isdigit() or (token.isalpha() and not marks))
    return token if bare or token in "()+=," else f"\\text{{{token}}}"


class LatexWriter(Writer):
    """A writer of LaTeX, with the mathematics between dollar signs."""

    def maths(self, part: Maths) -> str:
        style = "" if isinstance(part, Term) else r"\displaystyle "
        return f"${style}{super().maths(part).strip()}$"

    def applied(self, op: Op, operands: Sequence[Term]) -> Piece:
        # A fraction's bar and a root's sign do the work of brackets.
        if op is ops.div:
            above, below = (self.piece(x).text for x in operands)
            return Piece(rf"\frac{{{above}}}{{{below}}}", Binding.PRODUCT)
        if op is ops.sqrt:
            return Piece(rf"\sqrt{{{self.piece(operands[0]).text}}}")
        return super().applied(op, operands)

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
        if len(rows) == 1 or len(rows[0]) == 1:
            return super().matrix(rows)
        body = r" \cr ".join(map(" & ".join, rows))  # Markdown may take \\ for one backslash
        return rf"\begin{{pmatrix}}{body}\end{{pmatrix}}"

    def partial(self, name: Partial) -> Piece:
        of, by = self.after_partial(name.of), self.after_partial(name.by)
        fraction = rf"\frac{{\partial {of}}}{{\partial {by}}}"
        return Piece(
            f"{self.brackets(fraction)}_{{\\text{{{name.which}}}}}" if name.which else fraction
        )

    def postfix(self, operand: Term, mark: str) -> Piece:
        written = r"^{\top}" if mark == "ᵀ" else as_maths(mark)
        return Piece(f"{{{self.within(operand, Binding.ATOM)}}}{written}", Binding.POWER)

    def power(self, base: Term, exponent: Term) -> Piece:
        raised = self.piece(exponent).text
        return Piece(f"{{{self.within(base, Binding.ATOM)}}}^{{{raised}}}", Binding.POWER)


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
