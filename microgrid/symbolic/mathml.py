"""A writer of HTML with MathML Core, which browsers typeset without any script."""

import functools
import html
import re
from collections.abc import Sequence
from itertools import pairwise

from microgrid.symbolic.term import Role
from microgrid.symbolic.typesetting import SCRIPTS, Typesetter, symbols_in, with_accent_apart
from microgrid.symbolic.writer import Maths

# A number, a word with its accents, or a sign between spaces.
_SYMBOL = rf"\d+\.\d+|(?:[^\W{SCRIPTS}][\u0300-\u036f]*)+| [^\w\s(] "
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
_TAG = re.compile("<[^>]*>")
_PLACES = re.compile(f"{_COMMA}|{_TAG.pattern}")
_SHORT = 16  # characters; a formula of no more, such as x = (1, −2), stays on one line


class MathMLWriter(Typesetter):
    """A writer of HTML and MathML. A number's CSS class is its role: value, grad or local.

    >>> from microgrid.symbolic.term import Term
    >>> MathMLWriter().line(["Take ", Term(name="w₁")])
    'Take <math><msub><mi>w</mi><mn>1</mn></msub></math>'
    """

    comma = _COMMA
    fraction = "<mfrac><mrow>{}</mrow><mrow>{}</mrow></mfrac>"
    root = "<msqrt><mrow>{}</mrow></msqrt>"
    raised = "<msup><mrow>{}</mrow><mrow>{}</mrow></msup>"
    transposed = "<msup><mrow>{}</mrow><mrow><mn>T</mn></mrow></msup>"
    tagged = "<msub><mrow>{}</mrow><mrow><mtext>{}</mtext></mrow></msub>"

    def maths(self, part: Maths) -> str:
        markup = super().maths(part)
        if len(_TAG.sub("", markup)) <= _SHORT:
            return f"<math>{markup}</math>"
        # Chromium never breaks a line within <math>, so each place to break starts a new one.
        return "<wbr>".join(f"<math>{run}</math>" for run in _runs(markup))

    def prose(self, text: str) -> str:
        return html.escape(text, quote=False)

    def name(self, name: str) -> str:
        return _text(name) if _NOT_IN_A_SYMBOL.search(name) else _symbols(name)

    def notation(self, text: str) -> str:
        return _symbols(text)

    def sign(self, sign: str) -> str:
        bare = sign.strip()
        if not bare:
            return ""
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
        return f'<mo stretchy="false">(</mo>{text}<mo stretchy="false">)</mo>'

    def matrix(self, rows: Sequence[Sequence[str]]) -> str:
        lines = (f"<mtr><mtd>{'</mtd><mtd>'.join(row)}</mtd></mtr>" for row in rows)
        return f'<mtable style="{_BRACKETS}">{"".join(lines)}</mtable>'


def _text(text: str) -> str:
    return f"<mtext>{html.escape(text, quote=False).replace(' ', '&nbsp;')}</mtext>"


@functools.lru_cache(maxsize=4096)  # names and signs recur on every line
def _symbols(text: str) -> str:
    """Convert plain notation to MathML. A lone letter is a variable, and a word is upright."""
    parts = []
    for symbol, above, below in symbols_in(text, _SYMBOL):
        base, scripts = _symbol(symbol), "".join(f"<mn>{x}</mn>" for x in (below, above) if x)
        tag = "m" + (below and "sub") + (above and "sup")
        parts.append(f"<{tag}>{base}{scripts}</{tag}>" if scripts else base)
    return "".join(parts)


def _symbol(token: str) -> str:
    escaped = html.escape(token.strip(), quote=False)
    first, accent = with_accent_apart(token)
    if first.isalpha() and accent in _ACCENTS:
        return f'<mover accent="true"><mi>{first}</mi>{_ACCENTS[accent]}</mover>'
    if first.isnumeric():
        return f"<mn>{escaped}</mn>"
    if first.isalpha() or first in "_∂′":
        return f"<mi>{escaped}</mi>"
    if token.isspace():
        return '<mspace width="0.25em"></mspace>'
    if token == ",":
        return _COMMA
    return f"{_INFIX}{escaped}</mo>" if first == " " else f'<mo stretchy="false">{escaped}</mo>'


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
