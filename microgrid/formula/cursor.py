"""The grammar's place in the tokens. Words come apart into names as it reaches them."""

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

MOST_BRACKETS = 200
MOST_OPERATORS = 3000  # in one chain

CLOSERS = {"(": ")", "[": "]", "{": "}", "|": "|", "‖": "‖", "⟨": "⟩"}
STARTERS = {"number", "word", "name", "library", "(", "[", "{", "⟨", "√", "∑", "∏"}
TRUTHS = {"True": 1, "False": 0}
_SERIES = re.compile(r"(?:Σ|sum)(_[a-z]|_\{.*|[ᵢⱼₖ].*)")
_UPRIGHT = re.compile(r"\\(?:text\w*|mathrm|operatorname) ?\{$")  # which makes a word one name
_LAYER = re.compile(r"(.*?)\^(\{?[(\[].*[)\]]\}?)")


class Cursor:
    def __init__(self, text: str, tokens: list[Token], scope: KnownNames) -> None:
        self.text, self.scope = text, scope
        end = len(text.rstrip())
        self.rest = [Token("end", "", end, end)] * 3 + tokens[::-1]  # the next token is the last
        self.last = self.rest[0]
        self.open: list[Token] = []  # the brackets
        self.has_header = False
        self.headers: set[str] = set()  # each f of an f(w, x) = … that has been read

    def take(self) -> Token:
        self.last = self.rest[-1]
        if self.last.kind != "end":
            self.rest.pop()
        return self.last

    def takes(self, *texts: str) -> bool:
        is_next = self.rest[-1].text in texts
        if is_next:
            self.take()
        return is_next

    def starts_operand(self, ahead: int = 1) -> bool:
        """Whether a factor comes next, just after another."""
        token = self.rest[-ahead]
        if token.kind in ("|", "‖"):
            return not (self.open and self.open[-1].kind == token.kind)
        if token.kind == "command":
            return not token.text.startswith("\\end")
        return token.kind in STARTERS and token.text not in KEYWORDS

    def starts_function(self, ahead: int = 1) -> bool:
        token = self.rest[-ahead]
        if token.kind not in ("word", "name", "library") or not self.scope.function(token.text):
            return False
        return self.rest[-ahead - 1].kind == "(" or not self.scope.variable(token.text)

    def is_command(self, token: Token) -> bool:
        return self.text.startswith("\\", token.start)

    def enter(self) -> Token:
        self.open.append(self.take())
        if len(self.open) > MOST_BRACKETS:
            self.fail(f"brackets can be {MOST_BRACKETS} deep: name a part, as in a = …", self.last)
        return self.last

    def leave(self) -> Token:
        opener, token = self.open.pop(), self.take()
        if token.text != (CLOSERS.get(opener.kind) or opener.text.replace("begin", "end")):
            if token.kind in ("end", ";"):
                self.fail(f"this {opener.text} is never closed", opener)
            self.unexpected(token)
        return token

    def tree(self, kind: Kind, detail: Any, parts: tuple[Syntax, ...], start: int) -> Syntax:
        """A tree that ends with the last token."""
        depth = 1 + max([x.depth for x in parts], default=0)
        tree = Syntax(kind, detail, parts, start, self.last.end, depth)
        if depth > MOST_OPERATORS:
            self.fail("this is too long for one statement: split it, as in a = …; b = a + …", tree)
        return tree

    # Words

    def settle(self) -> Token:
        """The next token, once a word there has become the names that it is made of."""
        while self.rest[-1].kind == "word":
            word = self.rest.pop()
            self.rest += reversed(self._pieces(word))
        return self.rest[-1]

    def cut(self, length: int) -> None:
        """Make a token of the next one's first characters."""
        token = self.rest[-1]
        if token.text[length:].startswith("^"):
            self.fail(f"cannot read the index of {self.quote(token)} here: add braces", token)
        if len(token.text) > length:
            self.rest[-1:] = reversed(self._as(token, [token.text[:length], token.text[length:]]))

    def _pieces(self, word: Token) -> list[Token]:
        scope, text, following = self.scope, word.text, self.rest[-1]
        whole = [Token("name", text, word.start, word.end, word.spaced)]
        if len(text) == 1 and text not in "Δδ∇":
            return whole
        if text in TRUTHS or self._is_known(text):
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
        layer = _LAYER.fullmatch(text)
        if layer and (power := self._as_power(word, layer[1], layer[2], ways)):
            return power
        if following.kind == "(" and not (ways and all(map(self._is_known, ways[0]))):
            self._refuse_misspelt_function(word)
        is_upright = _UPRIGHT.search(self.text, max(word.start - 20, 0), word.start)
        if scope.runs == "letters" and not ways and not is_upright:
            ways = scope.splits(text)
        if not ways:
            return whole
        if len(ways) > 1:
            self.refuse_both(map(self._spaced, ways), word)
        if len(ways[0]) > 1 and not all(map(self._is_known, ways[0])):
            self._check_letters(word, ways[0])
        if "e" in ways[0][:-1] and "e" not in scope.known:  # as a pasted eˣ comes out
            exponent = "".join(ways[0][ways[0].index("e") + 1 :])
            self.fail(two_ways(f"e^({exponent})", f"e*{exponent}"), word)
        return [x._replace(kind="name") if x.kind == "word" else x for x in self._as(word, ways[0])]

    def _check_letters(self, word: Token, pieces: list[str]) -> None:
        """wx is a product, but bias is more likely a name."""
        if any(x.startswith("_") for x in pieces):
            self.fail(f"cannot read the subscript of {self.quote(word)}", word)
        letters = "".join(x[0] for x in pieces if not self._is_known(x) or len(x) == 1)
        if (len(letters) > 2 and re.search("[eiou]|.a", letters)) or word.text == "tr":
            problem = f"{word.text} could be one name, or {self._spaced(pieces)}: "
            problem += f"give {word.text} a value, or write * between its letters"
            raise curable(problem, self.text, word, [word.text], pieces)
        if re.fullmatch("[a-z]+", word.text):
            self.scope.products.append(word.text)

    def _is_known(self, piece: str) -> bool:
        return self.scope.has_value(piece) or bool(self.scope.function(piece))

    def _may_split(self, ways: list[list[str]]) -> bool:
        """Before values are given, only a header such as f(w, x) = can split a run."""
        self.scope.is_provisional = True
        return len(ways) == 1 and self.has_header and "e" not in ways[0][:-1]

    def _spaced(self, way: list[str]) -> str:
        return "".join(x + (" " if self.scope.function(x) else "*") for x in way)[:-1]

    def _as_power(self, word: Token, base: str, raised: str, ways: list[list[str]]) -> list[Token]:
        """The tokens of x^(2) or e^{(x)}. There are none if it is a name, as w^[2] is."""
        scope, count = self.scope, raised.strip("{}()[]")
        if (ways and all(map(self._is_known, ways[0]))) or scope.entry(word.text):
            return []
        has_base = self._is_known(base) or any(
            all(map(self._is_known, way)) for way in scope.splits(base)
        )
        if raised[0] != "(" and base != "e" and not scope.function(base):
            if not has_base or (scope.runs == "whole" and count.isdecimal()):
                scope.is_provisional = True
                return []
            if count.isdecimal():
                problem = f"{word.text} could be read two ways: write {base}^{count} for a power, "
                self.fail(f"{problem}or give {names.key(word.text)} a value for a layer's", word)
        head, tail = self._as(word, [base, raised])[0], self._retokenized(word, f"^{raised}")
        return [head, *(x._replace(start=head.end) for x in tail)]

    def _refuse_misspelt_function(self, word: Token) -> None:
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
        name = brief(word.text)
        advice = did_you_mean(name, self.scope.functions, 0.75) if name[2:].isalpha() else ""
        if not advice or _is_numpys(name):  # cbrt is no slip for sqrt
            advice = "Write it with exp, ln and the like, or add it in Python with define_op."
        self.fail(f"{name} is not a known function. {advice}", word)

    def _as(self, token: Token, pieces: list[str]) -> list[Token]:
        is_literal = self.text.startswith(token.text, token.start)  # and not spelt in LaTeX
        tokens, place = list[Token](), token.start
        for piece in pieces:
            start, end = (place, place + len(piece)) if is_literal else (token.start, token.end)
            kind = "number" if re.fullmatch(r"\d+\.?\d*|\.\d+", piece) else "word"
            tokens.append(Token(kind, piece, start, end, token.spaced and not tokens))
            place += len(piece)
        return tokens

    def _retokenized(self, word: Token, text: str) -> list[Token]:
        return [x._replace(start=word.start, end=word.end) for x in tokenize(text)]

    # Mistakes

    def quote(self, first: Token | Syntax, last: Token | Syntax | None = None) -> str:
        return brief(self.text[first.start : (last or first).end].strip())

    def fail(self, problem: str, at: Token | Syntax, to: Token | Syntax | None = None) -> NoReturn:
        raise FormulaError(problem, self.text, at.start, (to or at).end)

    def refuse_both(self, readings: Iterable[str], at: Span, to: Span | None = None) -> NoReturn:
        """Refuse a part that has two readings, either of which can be put in its place."""
        rewrites, part = list(readings), Token("", "", at.start, (to or at).end)
        raise curable(two_ways(*rewrites), self.text, part, rewrites=rewrites)

    def unexpected(self, token: Token) -> NoReturn:
        if token.kind in (")", "]", "}", "⟩", "|", "‖") or token.text.startswith("\\end"):
            self.fail(f"this {token.text} has no bracket of its kind to close", token)
        if token.kind in ("=", "=="):
            self.fail("only names can stand before the last =: separate statements with ;", token)
        if token.kind == "_" or token.text.startswith("_"):
            self.fail("this subscript follows no name or bracket", token)
        if token.kind == ",":
            self.fail("a comma parts arguments, entries, or statements such as a = 1, b = 2", token)
        self.fail(f"cannot read {self.quote(token)!r} here", token)


def _is_numpys(name: str) -> bool:
    return isinstance(vars(np).get(name), np.ufunc)
