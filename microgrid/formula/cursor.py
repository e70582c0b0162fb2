"""The parser's position in the tokens. It splits words into names as it reaches them."""

import re
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from microgrid.formula import names
from microgrid.formula.errors import FormulaError, Span, brief, curable, did_you_mean, two_ways
from microgrid.formula.latex import KEYWORDS
from microgrid.formula.scope import KnownNames
from microgrid.formula.tokens import Token, tokenize
from microgrid.formula.tree import Kind, Syntax
from microgrid.operation import Op

MOST_BRACKETS = 200
MOST_OPERATORS = 3000  # in one chain

CLOSERS = {"(": ")", "[": "]", "{": "}", "|": "|", "‖": "‖", "⟨": "⟩"}
STARTERS = {"number", "word", "name", "library", "(", "[", "{", "⟨", "√", "∑", "∏"}
TRUTHS = {"True": 1, "False": 0}
_SERIES = re.compile(r"(?:Σ|sum)(_[a-z]|_\{.*|[ᵢⱼₖ].*)")
_UPRIGHT = re.compile(r"\\(?:text\w*|mathrm|operatorname) ?\{$")  # makes a word one name
_LAYER = re.compile(r"(.*?)\^(\{?[(\[].*[)\]]\}?)")


class Cursor:
    """The base of the parser: it takes tokens, matches brackets, builds trees and raises errors.

    A "word" token is a run of letters such as wx. It becomes one or more "name" tokens only when
    the parser reaches it, because the split depends on the names defined by then.
    """

    def __init__(self, text: str, tokens: list[Token], scope: KnownNames) -> None:
        self.text, self.scope = text, scope
        end = len(text.rstrip())
        self.rest = [Token("end", "", end, end)] * 3 + tokens[::-1]  # reversed, so pop() is next
        self.last = self.rest[0]  # the token that was taken most recently
        self.open: list[Token] = []  # the brackets that are still open
        self.has_header = False
        self.headers: set[str] = set()  # each f of an f(w, x) = … that has been read

    @property
    def next(self) -> Token:
        return self.rest[-1]

    @property
    def after_next(self) -> Token:
        return self.rest[-2]

    def take(self) -> Token:
        """Consume the next token and return it. The end token is never used up."""
        self.last = self.rest.pop()
        if self.last.kind == "end":
            self.rest.append(self.last)
        return self.last

    def accept(self, *texts: str) -> bool:
        """Consume the next token if it is one of `texts`, and return whether it was."""
        is_next = self.next.text in texts
        if is_next:
            self.take()
        return is_next

    def starts_operand(self, ahead: int = 1) -> bool:
        """Whether the token `ahead` places on begins a factor. 1 is the next token."""
        token = self.rest[-ahead]
        if token.kind in ("|", "‖"):
            return not self.is_inside(token.kind)
        if token.kind == "command":
            return not token.ends_environment
        return token.kind in STARTERS and token.text not in KEYWORDS

    def starts_function(self, ahead: int = 1) -> bool:
        """Whether the token `ahead` places on is the name of a function."""
        token = self.rest[-ahead]
        if token.kind not in ("word", "name", "library") or not self.scope.function(token.text):
            return False
        return self.rest[-ahead - 1].kind == "(" or not self.scope.variable(token.text)

    def is_inside(self, kind: str) -> bool:
        """Whether the innermost open bracket is of this kind."""
        return bool(self.open) and self.open[-1].kind == kind

    def is_command(self, token: Token) -> bool:
        """Whether a token was typed as a LaTeX command."""
        return self.text.startswith("\\", token.start)

    def open_bracket(self) -> Token:
        """Consume an opening bracket and return it."""
        self.open.append(self.take())
        if len(self.open) > MOST_BRACKETS:
            self.fail(f"brackets can be {MOST_BRACKETS} deep: name a part, as in a = …", self.last)
        return self.last

    def close_bracket(self) -> Token:
        """Consume and return the closing bracket, which must match the innermost open one."""
        opener, token = self.open.pop(), self.take()
        if token.text != (CLOSERS.get(opener.kind) or opener.text.replace("begin", "end")):
            if token.kind in ("end", ";"):
                self.fail(f"this {opener.text} is never closed", opener)
            self.unexpected(token)
        return token

    def tree(self, kind: Kind, detail: Any, *parts: Syntax, first: Span | None = None) -> Syntax:
        """Return a syntax tree whose text ends with the token that was taken last.

        The text starts at `first`, or by default at the first of `parts`.
        """
        depth = 1
        for part in parts:
            depth = max(depth, part.depth + 1)
        tree = Syntax(kind, detail, parts, (first or parts[0]).start, self.last.end, depth)
        if depth > MOST_OPERATORS:
            self.fail("this is too long for one statement: split it, as in a = …; b = a + …", tree)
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
        if token.text[length:].startswith("^"):
            self.fail(f"cannot read the index of {self.quote(token)} here: add braces", token)
        if len(token.text) > length:
            self.rest[-1:] = reversed(
                self._sliced(token, [token.text[:length], token.text[length:]])
            )

    def _pieces(self, word: Token) -> list[Token]:
        """Return the tokens that a word stands for: one name, a product, a power or a ∑."""
        scope, text, following = self.scope, word.text, self.next
        whole = [Token("name", text, word.start, word.end, word.spaced)]
        if (len(text) == 1 and text not in "Δδ∇") or text in TRUTHS or self._is_known(text):
            return whole
        if text[1:] == "_" and following.kind == "(":
            self.fail("a long subscript takes braces, as in h_{t-1}", word, following)
        if text in "Δδ∇" and following.kind == "word" and scope.variable(text + following.text):
            return [word._replace(text=text + following.text, end=self.rest.pop().end)]
        if (series := _SERIES.fullmatch(text)) and self.starts_operand():
            return self._retokenized(word, "∑" + series[1])
        ways = scope.splits(text) if scope.runs == "known" or scope.known else []
        if scope.runs == "whole" and not (ways and self._may_split(ways)):
            ways = []
        is_known_product = bool(ways) and self._are_known(ways[0])
        layer = None if is_known_product else _LAYER.fullmatch(text)
        if layer and (power := self._as_power(word, *layer.groups())):
            return power
        if following.kind == "(" and not is_known_product:
            self._refuse_misspelt_function(word)
        is_upright = _UPRIGHT.search(self.text, max(word.start - 20, 0), word.start)
        if scope.runs == "letters" and not ways and not is_upright:
            ways = scope.splits(text)
        if not ways:
            return whole
        if len(ways) > 1:
            self.refuse_both(map(self._as_product, ways), word)
        pieces = ways[0]
        if len(pieces) > 1 and not self._are_known(pieces):
            self._check_letters(word, pieces)
        if "e" in pieces[:-1] and "e" not in scope.known:  # eˣ, pasted as plain text, becomes ex
            exponent = "".join(pieces[pieces.index("e") + 1 :])
            self.fail(two_ways(f"e^({exponent})", f"e*{exponent}"), word)
        return self._sliced(word, pieces, "name")

    def _check_letters(self, word: Token, pieces: list[str]) -> None:
        """Raise FormulaError if a word split into `pieces` may be one name, as bias may.

        Otherwise, if it is all lower case like wx, record it as having been read as a product.
        """
        if any(x.startswith("_") for x in pieces):
            self.fail(f"cannot read the subscript of {self.quote(word)}", word)
        letters = "".join(x[0] for x in pieces if not self._is_known(x) or len(x) == 1)
        if (len(letters) > 2 and re.search("[eiou]|.a", letters)) or word.text == "tr":
            problem = f"{word.text} could be one name, or {self._as_product(pieces)}: "
            problem += f"give {word.text} a value, or write * between its letters"
            raise curable(problem, self.text, word, [word.text], pieces)
        if re.fullmatch("[a-z]+", word.text):
            self.scope.products.append(word.text)

    def _is_known(self, piece: str) -> bool:
        """Whether a piece of a word has a value or names a function."""
        return self.scope.has_value(piece) or bool(self.scope.function(piece))

    def _are_known(self, pieces: list[str]) -> bool:
        return all(map(self._is_known, pieces))

    def _may_split(self, ways: list[list[str]]) -> bool:
        """Whether to split a word before any values are given, and mark the parse as provisional.

        It is split only under a header such as f(w, x), and only if there is just one way.
        """
        self.scope.is_provisional = True
        return len(ways) == 1 and self.has_header and "e" not in ways[0][:-1]

    def _as_product(self, way: list[str]) -> str:
        """Write the pieces of a word as an explicit product, such as w*x, for a message."""
        return "".join(x + (" " if self.scope.function(x) else "*") for x in way)[:-1]

    def _as_power(self, word: Token, base: str, raised: str) -> list[Token]:
        """Return the tokens of a power such as x^(2), or [] if the word is a name like w^[2]."""
        scope, count = self.scope, raised.strip("{}()[]")
        if scope.entry(word.text):
            return []
        has_base = self._is_known(base) or any(map(self._are_known, scope.splits(base)))
        if raised[0] != "(" and base != "e" and not scope.function(base):
            if not has_base or (scope.runs == "whole" and count.isdecimal()):
                scope.is_provisional = True
                return []
            if count.isdecimal():
                problem = f"{word.text} could be read two ways: write {base}^{count} for a power, "
                self.fail(f"{problem}or give {names.key(word.text)} a value for a layer's", word)
        head, tail = self._sliced(word, [base, raised])[0], self._retokenized(word, f"^{raised}")
        return [head, *(x._replace(start=head.end) for x in tail)]

    def _refuse_misspelt_function(self, word: Token) -> None:
        """Raise an error if a word before ( looks like a misspelt or unsupported function."""
        scope, text = self.scope, word.text
        if "'" in text and scope.function(text.partition("'")[0]):
            self.fail(f"{text} is a derivative: write the function, and microgrid finds it", word)
        is_product = any(scope.function(text[i:]) for i in (1, 2))  # as in xsin(x)
        if len(names.key(text)) < 3 or (is_product and not _is_numpys(text)):
            return
        is_long = scope.runs != "whole" and len(text) > 3 and text.isalpha()
        is_slip = len(text) > 4 and did_you_mean(text, scope.functions, 0.8)
        if is_long or is_slip or _is_numpys(text):
            self.unknown_function(word)

    def unknown_function(self, word: Token) -> NoReturn:
        """Raise the error for an unknown function, with a suggestion if a name is close."""
        name = brief(word.text)
        advice = did_you_mean(name, self.scope.functions, 0.75) if name[2:].isalpha() else ""
        if not advice or _is_numpys(name):  # cbrt is no slip for sqrt
            advice = "Write it with exp, ln and the like, or add it in Python with define_op."
        self.fail(f"{name} is not a known function. {advice}", word)

    def _sliced(self, token: Token, pieces: list[str], word_kind: str = "word") -> list[Token]:
        """Return a token for each piece of `token`, with its own position where possible."""
        is_literal = self.text.startswith(token.text, token.start)  # and not spelt in LaTeX
        tokens, place = list[Token](), token.start
        for piece in pieces:
            start, end = (place, place + len(piece)) if is_literal else (token.start, token.end)
            kind = "number" if re.fullmatch(r"\d+\.?\d*|\.\d+", piece) else word_kind
            tokens.append(Token(kind, piece, start, end, token.spaced and not tokens))
            place += len(piece)
        return tokens

    def _retokenized(self, word: Token, text: str) -> list[Token]:
        """Tokenize `text`, and give every token the position of `word`."""
        return [x._replace(start=word.start, end=word.end) for x in tokenize(text)]

    # Mistakes

    def quote(self, first: Token | Syntax, last: Token | Syntax | None = None) -> str:
        """Return the formula's text from `first` to `last`, shortened for a message."""
        return brief(self.text[first.start : (last or first).end].strip())

    def fail(self, problem: str, at: Token | Syntax, to: Token | Syntax | None = None) -> NoReturn:
        """Raise a FormulaError that points at the text from `at` to `to`."""
        raise FormulaError(problem, self.text, at.start, (to or at).end)

    def refuse_both(self, readings: Iterable[str], at: Span, to: Span | None = None) -> NoReturn:
        """Raise an error for ambiguous text, and offer each reading as a replacement."""
        rewrites, part = list(readings), Token("", "", at.start, (to or at).end)
        raise curable(two_ways(*rewrites), self.text, part, rewrites=rewrites)

    def unexpected(self, token: Token) -> NoReturn:
        """Raise the most helpful error for a token that cannot stand where it is."""
        if token.kind in (")", "]", "}", "⟩", "|", "‖") or token.ends_environment:
            self.fail(f"this {token.text} has no bracket of its kind to close", token)
        if token.kind in ("=", "=="):
            self.fail("only names can stand before the last =: separate statements with ;", token)
        if token.kind == "_" or token.text.startswith("_"):
            self.fail("this subscript follows no name or bracket", token)
        if token.kind == ",":
            self.fail("a comma parts arguments, entries, or statements such as a = 1, b = 2", token)
        self.fail(f"cannot read {self.quote(token)!r} here", token)


def _is_numpys(name: str) -> bool:
    """Whether NumPy has an elementwise function of this name."""
    return isinstance(vars(np).get(name), np.ufunc)
