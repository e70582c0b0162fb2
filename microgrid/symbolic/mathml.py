"""A writer of HTML with MathML Core, which browsers typeset without any script."""

import functools
import html
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic.term import Partial, Role, Term
from microgrid.symbolic.text import LOWERED, RAISED
from microgrid.symbolic.writer import Binding, Maths, Piece, Writer

_RAISED, _LOWERED = "".join(RAISED.values()) + "⁽⁾ᵀ", "".join(LOWERED.values())
_TOKEN = re.compile(
    rf"(?P<base>\d+\.\d+|(?:[^\W{_RAISED}{_LOWERED}][\u0300-\u036f]*)+| [^\w\s(] |.)"
    rf"(?P<raised>[{_RAISED}]*)(?P<lowered>(?:[{_LOWERED}]+(?:,[{_LOWERED}]+)*)?)"
    rf"(?P<raised_last>[{_RAISED}]*)",
    re.DOTALL,
)
_AFTER_PARTIAL = r"\([^()]*\)|(?:[\w⁽⁾⁺⁻₊₋\u0300-\u036f]|\[[^\]]*\])+"
_DERIVATIVE = re.compile(rf"∂({_AFTER_PARTIAL})/∂({_AFTER_PARTIAL})")
_NOT_IN_A_SYMBOL = re.compile(r"[^\w′⁽⁾⁺⁻₊₋,:‖()\[\]\u0300-\u036f]")
# A bracket stretches only in a font for mathematics, which many devices lack. Borders always do.
_BRACKETS = (
    "border-inline: 0.07em solid; border-radius: 0.5em / 40%; border-collapse: separate; "
    "margin: 0.1em 0.15em"
)
_ACCENTS = {
    "\u0302": "<mo>ˆ</mo>",
    "\u0303": "<mo>˜</mo>",
    "\u0304": "<mo>¯</mo>",
    # The fonts' own dot is too faint to tell ẋ from x.
    "\u0307": '<mpadded voffset="0.12em"><mtext mathsize="45%">•</mtext></mpadded>',
}
_INFIX, _COMMA = '<mo form="infix">', "<mo>,</mo>"
_TEXT = re.compile(r"((?:<(?:mi|mn|mo|mtext)\b[^>]*>[^<]*|<[^>]*>)+)|[^<]+")
_TAG = re.compile("<[^>]*>")
_PLACES = re.compile(f"{_COMMA}|{_TAG.pattern}")
_SHORT = 16  # characters; a formula of no more, such as x = (1, −2), stays on one line


class MathMLWriter(Writer):
    """A writer of HTML and MathML. A number's CSS class is its role: value, grad or local.

    >>> MathMLWriter().line(["Take ", Term(name="w₁")])
    'Take <math><msub><mi>w</mi><mn>1</mn></msub></math>'
    """

    def maths(self, part: Maths) -> str:
        # A composite may write punctuation as it stands, and MathML shows no text outside a token.
        markup = _TEXT.sub(lambda found: found[1] or _symbols(found[0]), super().maths(part))
        if len(_TAG.sub("", markup)) <= _SHORT:
            return f"<math>{markup}</math>"
        # Chromium never breaks a line within <math>, so each place to break starts a new one.
        return "<wbr>".join(f"<math>{run}</math>" for run in _runs(markup))

    def applied(self, op: Op, operands: Sequence[Term]) -> Piece:
        # A fraction's bar and a root's sign do the work of brackets.
        if op is ops.div:
            return Piece(
                _element("mfrac", *(self.piece(x).text for x in operands)), Binding.PRODUCT
            )
        if op is ops.sqrt:
            return Piece(_element("msqrt", self.piece(operands[0]).text))
        return super().applied(op, operands)

    def prose(self, text: str) -> str:
        return html.escape(text, quote=False)

    def name(self, name: str) -> str:
        return _text(name) if _NOT_IN_A_SYMBOL.search(name) else _symbols(name)

    def notation(self, text: str) -> str:
        before, *rest = _DERIVATIVE.split(text)
        parts = [_symbols(before)]
        for of, by, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            parts += [_derivative(_symbols(of), _symbols(by)), _symbols(after)]
        return "".join(parts)

    def sign(self, sign: str) -> str:
        bare = sign.strip()
        if not bare:
            return ""
        if bare.isalpha():
            return _text(sign)
        if sign == "−":
            return '<mo form="prefix">−</mo>'
        return f"{'<mo>' if bare in '×·' else _INFIX}{self.prose(bare)}</mo>"

    def number(self, text: str, quantity: Role | None) -> str:
        mantissa, _, exponent = text.partition("e")
        start = "<mn>" if quantity is None else f'<mn class="{quantity}">'
        if exponent:
            return f"<msup>{start}{mantissa}×10</mn>{start}{exponent}</mn></msup>"
        return f"{start}{text}</mn>"

    def bare(self, text: str) -> str:
        return re.sub(r' class="\w+"', "", text)

    def blank(self) -> str:
        return _text(super().blank())

    def brackets(self, text: str) -> str:
        # Brackets that stretch keep what they hold on one line, so they are only for what is tall.
        if "<mfrac>" in text or "<mtable" in text:
            return f"<mrow><mo>(</mo>{text}<mo>)</mo></mrow>"
        return _symbols("(") + text + _symbols(")")

    def matrix(self, rows: Sequence[Sequence[str]]) -> str:
        if len(rows) > 1 and len(rows[0]) > 1:
            lines = ("".join(f"<mtd>{entry}</mtd>" for entry in row) for row in rows)
            return f'<mtable style="{_BRACKETS}"><mtr>{"</mtr><mtr>".join(lines)}</mtr></mtable>'
        entries = [entry for row in rows for entry in row]
        return self.brackets(_COMMA.join(entries)) if len(entries) > 1 else entries[0]

    def partial(self, name: Partial) -> Piece:
        fraction = _derivative(self.after_partial(name.of), self.after_partial(name.by))
        if name.which:
            return Piece(_element("msub", self.brackets(fraction), _text(name.which)))
        return Piece(fraction)

    def power(self, base: Term, exponent: Term) -> Piece:
        below, raised = self.within(base, Binding.ATOM), self.piece(exponent).text
        return Piece(_element("msup", below, raised), Binding.POWER)

    def postfix(self, operand: Term, mark: str) -> Piece:
        base = self.within(operand, Binding.ATOM)
        text = _element("msup", base, _script(mark)) if mark == "ᵀ" else base + _symbols(mark)
        return Piece(text, Binding.POWER)

    def call(self, function: str, operands: Sequence[Term]) -> Piece:
        arguments = _COMMA.join(self.piece(x).text for x in operands)
        return Piece(self.name(function) + self.brackets(arguments))


def _element(tag: str, *parts: str) -> str:
    return f"<{tag}><mrow>{'</mrow><mrow>'.join(parts)}</mrow></{tag}>"


def _derivative(of: str, by: str) -> str:
    return _element("mfrac", f"<mi>∂</mi>{of}", f"<mi>∂</mi>{by}")


def _text(text: str) -> str:
    return f"<mtext>{html.escape(text, quote=False).replace(' ', '&nbsp;')}</mtext>"


@functools.lru_cache(maxsize=4096)  # names and signs recur on every line
def _symbols(text: str) -> str:
    """Convert plain notation to MathML. A lone letter is a variable, and a word is upright."""
    parts = []
    for token in _TOKEN.finditer(text):
        base = _symbol(token["base"])
        above, below = _script(token["raised"] + token["raised_last"]), _script(token["lowered"])
        tag = "m" + ("sub" if below else "") + ("sup" if above else "")
        parts.append(f"<{tag}>{base}{below}{above}</{tag}>" if above or below else base)
    return "".join(parts)


def _symbol(token: str) -> str:
    escaped = html.escape(token.strip(), quote=False)
    letter, *marks = list(unicodedata.normalize("NFD", token))
    if letter.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f'<mover accent="true"><mi>{letter}</mi>{_ACCENTS[marks[0]]}</mover>'
    if token[0].isnumeric():
        return f"<mn>{escaped}</mn>"
    if token[0].isalpha() or token[0] in "_∂′":
        return f"<mi>{escaped}</mi>"
    if token.isspace():
        return '<mspace width="0.25em"></mspace>'
    if token == ",":
        return _COMMA
    return f"{_INFIX}{escaped}</mo>" if token[0] == " " else f'<mo stretchy="false">{escaped}</mo>'


def _script(text: str) -> str:
    return f"<mn>{unicodedata.normalize('NFKC', text)}</mn>" if text else ""


def _runs(markup: str) -> list[str]:
    """Split MathML where a line may break: after outermost commas, and before outermost signs.

    The first such place is skipped, so that a name stays with its equals sign.
    """
    cuts, depth = [], 0
    for place in _PLACES.finditer(markup):
        tag = place[0]
        if depth == 0 and tag in (_INFIX, _COMMA):
            cuts.append(place.start() if tag == _INFIX else place.end())
        if tag != _COMMA:
            depth += -1 if tag.startswith("</") else 1
    return [markup[start:end] for start, end in pairwise([0, *cuts[1:], len(markup)])]
