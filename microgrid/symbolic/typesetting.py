"""What LaTeX and MathML have in common: fractions with a bar, roots, and real scripts."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import ClassVar

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.text import SUBSCRIPTS, SUPERSCRIPTS
from microgrid.symbolic.writer import Binding, Piece, Writer

_RAISED = SUPERSCRIPTS + "⁽⁾ᵀ"
SCRIPTS = _RAISED + SUBSCRIPTS
_LOWERED = rf"(?:[{SUBSCRIPTS}]+(?:,[{SUBSCRIPTS}]+)*)?"


class Typesetter(Writer):
    """The base of the writers that set mathematics in two dimensions.

    A subclass gives a template for each layout, with a pair of braces for each of its parts.
    """

    fraction: ClassVar[str]
    root: ClassVar[str]
    raised: ClassVar[str]  # a base and its exponent
    transposed: ClassVar[str]
    tagged: ClassVar[str]  # a derivative, and the words that tell it from another

    def applied(self, op: Op, operands: Sequence[Term]) -> Piece:
        # A fraction's bar and a root's sign do the work of brackets.
        texts = (self.piece(x).text for x in operands)
        if op is ops.div:
            return Piece(self.fraction.format(*texts), Binding.PRODUCT)
        return Piece(self.root.format(*texts)) if op is ops.sqrt else super().applied(op, operands)

    def partial(self, name: Partial) -> Piece:
        sides = (self.notation("∂") + self.after_partial(x) for x in (name.of, name.by))
        text = self.fraction.format(*sides)
        return Piece(self.tagged.format(self.brackets(text), name.which) if name.which else text)

    def power(self, base: Term, exponent: Term) -> Piece:
        text = self.raised.format(self.within(base, Binding.ATOM), self.piece(exponent).text)
        return Piece(text, Binding.POWER)

    def postfix(self, base: str, mark: str) -> str:
        return self.transposed.format(base) if mark == "ᵀ" else base + self.notation(mark)


def symbols_in(text: str, symbol: str, marks: str = "") -> Iterator[tuple[str, str, str]]:
    """Split text into (symbol, superscript, subscript), with the scripts in ordinary characters.

    `symbol` is a pattern for what counts as one. Any other character is a symbol by itself, and a
    script that follows nothing has an empty one. `marks` are more characters to raise.

    >>> list(symbols_in("δ¹₀+loss₁₂", "[a-z]+"))
    [('δ', '1', '0'), ('+', '', ''), ('loss', '', '12')]
    """
    raised = f"[{_RAISED}{marks}]*"
    pattern = rf"(?!\Z)({symbol}|[^{SCRIPTS}{marks}]|)({raised})({_LOWERED})({raised})"
    for base, before, lowered, after in re.findall(pattern, text):
        yield (
            base,
            unicodedata.normalize("NFKC", before + after),
            unicodedata.normalize("NFKC", lowered),
        )


def with_accent_apart(symbol: str) -> tuple[str, str]:
    """Return a symbol's first letter and all that follows it, such as the combining hat of ŷ."""
    decomposed = unicodedata.normalize("NFD", symbol)
    return decomposed[:1], decomposed[1:]
