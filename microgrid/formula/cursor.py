"""The parser's position in the tokens. It splits words into names as it reaches them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid.formula import names
from microgrid.formula.errors import FormulaError, Span, did_you_mean, two_ways
from microgrid.formula.latex import KEYWORDS
from microgrid.formula.scope import KnownNames
from microgrid.formula.tokens import Token, tokens_at
from microgrid.formula.tree import Kind, Syntax
from microgrid.operation import Op

MOST_BRACKETS = 200
MOST_OPERATORS = 3000  # in one chain

CLOSERS = {"(": ")", "[": "]", "{": "}", "|": "|", "‖": "‖", "⟨": "⟩"}
STARTERS = {"number", "word", "name", "library", "command", "(", "[", "{", "⟨", "√", "∑", "∏"}
TRUTHS = {"True": 1, "False": 0}
_PREFIXES = "Δδ∇"  # Δ w is one name, if Δw has a value
_SERIES = re.compile(r"(?:Σ|sum)(_[a-z]|_\{.*|[ᵢⱼₖ].*)")
_UPRIGHT = re.compile(r"\\(?:text\w*|mathrm|operatorname) ?\{$")  # makes a word one name
_LAYER = re.compile(r"(.*?)\^(\{?[(\[].*[)\]]\}?)")
_MISPLACED = {
    "=": "only names can stand before the last =: separate statements with ;",
    "_": "this subscript follows no name or bracket",
    ",": "a comma parts arguments, entries, or statements such as a = 1, b = 2",
}


class Cursor:
    """The base of the parser: it takes tokens, matches brackets and builds trees.

    A "word" token is a run of letters such as wx. It becomes one or more "name" tokens only when
    the parser reaches it, because the split depends on the names defined by then.
    """

    def __init__(self, tokens: list[Token], scope: KnownNames) -> None:
        self.scope = scope
        self.last = tokens[-1]  # the token that was taken most recently; at first, the end
        self.text = self.last.source
        self.rest = [self.last] * 3 + tokens[::-1]  # reversed, so pop() is next
        self.open: list[Token] = []  # the brackets that are still open
        self.headers: set[str] = set()  # each f of an f(w, x) = … that has been read

    @property
    def next(self) -> Token:
        return self.rest[-1]

    @property
    def after_next(self) -> Token:
        return self.rest[-2]

    def take(self) -> Token:
        """Consume the next token and return it."""
        self.last = self.rest.pop()
        return self.last

    def accept(self, *texts: str) -> bool:
        """Consume the next token if it is one of `texts`, and return whether it was."""
        return self.next.text in texts and bool(self.take())

    def starts_operand(self, ahead: int = 1) -> bool:
        """Whether the token `ahead` places on begins a factor. 1 is the next token."""
        token = self.rest[-ahead]
        if token.kind in "|‖":
            return not self.is_inside(token.kind)
        return token.kind in STARTERS and token.text not in KEYWORDS

    def starts_function(self, ahead: int = 1) -> bool:
        """Whether the token `ahead` places on is the name of a function."""
        text = self.rest[-ahead].text
        if not self.scope.function(text):
            return False
        return self.rest[-ahead - 1].kind == "(" or not self.scope.variable(text)

    def is_inside(self, kind: str) -> bool:
        """Whether the innermost open bracket is of this kind."""
        return bool(self.open) and self.open[-1].kind == kind

    def open_bracket(self) -> Token:
        """Consume an opening bracket and return it."""
        self.open.append(self.take())
        if len(self.open) > MOST_BRACKETS:
            raise self.last.error(f"brackets can be {MOST_BRACKETS} deep: name a part, as in a = …")
        return self.last

    def close_bracket(self) -> None:
        """Consume the closing bracket, which must match the innermost open one."""
        opener, token = self.open.pop(), self.take()
        if token.kind in ("end", ";"):
            raise opener.error(f"this {opener.text} is never closed")
        if token.text != CLOSERS.get(opener.kind, opener.text.replace("begin", "end")):
            raise unexpected(token)

    def tree(
        self,
        kind: Kind,
        detail: Any,
        *parts: Syntax,
        inner: tuple[Syntax, ...] = (),
        first: Span | None = None,
    ) -> Syntax:
        """Return a syntax tree whose text ends with the token that was taken last.

        The text starts at `first`, or by default at the first of `parts`.
        """
        tree = Syntax(
            self.text, (first or parts[0]).start, self.last.end, kind, detail, parts, inner
        )
        for part in parts + inner:
            tree.depth = max(tree.depth, part.depth + 1)
        if tree.depth > MOST_OPERATORS:
            raise tree.error("this is too long for one statement: split it, as in a = …; b = a + …")
        return tree

    def op(self, op: Op, *parts: Syntax, first: Span | None = None) -> Syntax:
        """Return a syntax tree that applies a scalar op to `parts`."""
        return self.tree("op", op, *parts, first=first)

    # Words

    def split_next(self) -> Token:
        """Split the next token into names if it is a word, and return the first, unconsumed.

        Any other token is returned as it is.
        """
        while (token := self.rest[-1]).kind == "word":
            self.rest += reversed(self._pieces(self.rest.pop()))
        return token

    def cut(self, length: int) -> None:
        """Split the next token in two after its first `length` characters, if it is longer."""
        token = self.next
        if rest := token.text[length:]:
            if rest[0] == "^":
                raise token.error(f"cannot read the index of {token} here: add braces")
            self.rest[-1:] = reversed(_sliced(token, [token.text[:length], rest], "word"))

    def _pieces(self, word: Token) -> list[Token]:
        """Return the tokens that a word stands for: one name, a product, a power or a ∑."""
        scope, text, following = self.scope, word.text, self.next
        whole = [Token(self.text, word.start, word.end, "name", text, word.spaced)]
        if (len(text) == 1 and text not in _PREFIXES) or text in TRUTHS or scope.is_known(text):
            return whole
        if text in _PREFIXES and scope.variable(text + following.text):
            return [replace(word, text=text + following.text, end=self.rest.pop().end)]
        if (series := _SERIES.fullmatch(text)) and self.starts_operand():
            return tokens_at(word, "∑" + series[1])
        if ways := scope.splits(text):
            if len(ways) > 1:
                raise word.ambiguous(*map(self._as_product, ways))
            return self._factors(word, ways[0])
        if (layer := _LAYER.fullmatch(text)) and self._is_power(word, *layer.groups()):
            base, raised = _sliced(word, [layer[1], "^" + layer[2]], "word")
            return [base, *tokens_at(raised, raised.text)]
        if following.kind == "(":
            self._check_not_a_function(word)
        if scope.runs != "letters" or _UPRIGHT.search(self.text, word.start - 20, word.start):
            return whole
        return self._factors(word, self._letters(word))

    def _factors(self, word: Token, pieces: list[str]) -> list[Token]:
        """Return a token for each factor of a word, but refuse ex, which may be a pasted eˣ."""
        if "e" in pieces[:-1] and "e" not in self.scope.known:
            exponent = "".join(pieces[pieces.index("e") + 1 :])
            raise word.error(two_ways(f"e^({exponent})", f"e*{exponent}"))
        return _sliced(word, pieces, "name")

    def _letters(self, word: Token) -> list[str]:
        """Split a word into its letters, or raise FormulaError if it may be one name, as bias may.

        A word in lower case, like wx, is recorded as having been read as a product.
        """
        scope, text = self.scope, word.text
        pieces = scope.letters(text)
        if len(pieces) == 1:
            return pieces
        if any(x[0] in "_{" for x in pieces):
            raise word.error(f"cannot read the subscript of {word}")
        letters = "".join(x[0] for x in pieces if not scope.is_known(x) or len(x) == 1)
        if (len(letters) > 2 and re.search("[eiou]|.a", letters)) or text == "tr":
            problem = f"{text} could be one name, or {self._as_product(pieces)}: "
            raise word.error(
                f"{problem}give {text} a value, or write * between its letters", [text], pieces
            )
        if re.fullmatch("[a-z]+", text):
            scope.products.append(text)
        return pieces

    def _as_product(self, way: list[str]) -> str:
        """Write the pieces of a word as an explicit product, such as w*x, for a message."""
        return "".join(x + (" " if self.scope.function(x) else "*") for x in way)[:-1]

    def _is_power(self, word: Token, base: str, raised: str) -> bool:
        """Whether a word is a power such as x^(2), and not a name such as w^[2] or an entry."""
        scope, count = self.scope, raised.strip("{}()[]")
        if scope.entry(word.text):
            return False
        if raised[0] == "(" or base == "e" or scope.function(base):
            return True
        has_base = scope.is_known(base) or bool(scope.splits(base))
        if has_base and count.isdecimal() and scope.runs != "whole":
            raise word.error(
                f"{word.text} could be read two ways: write {base}^{count} for a power, "
                f"or give {names.key(word.text)} a value for a layer's"
            )
        return has_base and not count.isdecimal()

    def _check_not_a_function(self, word: Token) -> None:
        """Raise an error if a word before ( looks like a misspelt or unsupported function."""
        scope, text = self.scope, word.text
        if scope.function(text.partition("'")[0]):
            raise word.error(f"{text} is a derivative: write the function, and microgrid finds it")
        is_product = any(scope.function(text[i:]) for i in (1, 2))  # as in xsin(x)
        is_long = scope.runs != "whole" and len(text) > 3 and text.isalpha()
        is_slip = len(text) > 4 and did_you_mean(text, scope.functions, 0.8)
        is_greek = len(names.key(text)) < 3
        if _is_numpys(text) or ((is_long or is_slip) and not (is_product or is_greek)):
            raise self.unknown_function(word)

    def unknown_function(self, word: Token) -> FormulaError:
        """Return the error for an unknown function, with a suggestion if a name is close."""
        advice = did_you_mean(word.text, self.scope.functions, 0.75)
        if not (advice and word.text[2:].isalpha()) or _is_numpys(word.text):  # cbrt is no slip
            advice = "Write it with exp, ln and the like, or add it in Python with define_op."
        return word.error(f"{word} is not a known function. {advice}")


def _sliced(token: Token, pieces: list[str], word_kind: str) -> list[Token]:
    """Return a token for each piece of `token`, with its own position where possible."""
    is_literal = token.source.startswith(token.text, token.start)  # and not spelt in LaTeX
    tokens, place = list[Token](), token.start
    for piece in pieces:
        start, end = (place, place + len(piece)) if is_literal else (token.start, token.end)
        kind = "number" if re.fullmatch(r"\d+\.?\d*|\.\d+", piece) else word_kind
        tokens.append(Token(token.source, start, end, kind, piece, token.spaced and not tokens))
        place += len(piece)
    return tokens


def unexpected(token: Token) -> FormulaError:
    """Return the most helpful error for a token that cannot stand where it is."""
    if token.kind in CLOSERS.values() or token.kind == "ending":
        return token.error(f"this {token.text} has no bracket of its kind to close")
    return token.error(_MISPLACED.get(token.text[:1], f"cannot read '{token}' here"))


def _is_numpys(name: str) -> bool:
    """Whether NumPy has an elementwise function of this name."""
    return isinstance(vars(np).get(name), np.ufunc)
