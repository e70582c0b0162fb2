"""The grammar of a whole formula: statements, what parts them, and the names that they assign."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from microgrid.formula.errors import FormulaError
from microgrid.formula.grammar import Grammar
from microgrid.formula.latex import KEYWORDS
from microgrid.formula.names import key
from microgrid.formula.scope import KnownNames
from microgrid.formula.tokens import Token, tokenize
from microgrid.formula.tree import Assignment, finish

CONTINUING = ("+", "*", "/", "^", "·", "×", "⊙", "@")  # not the minus, which may start a formula
UNFINISHED = (*CONTINUING, "-", "=", "√", "<", ">", "≤", "≥")
SEPARATORS = (";", "\n", "\\\\", ",", "&", "where", "with", "and")
# What can stand before an =, in the characters of `_outline`: y, f(w, x), log p(y | x), σ(z)_i
_HEAD = re.compile(
    r"(?<![^;=])(?:(?P<name>w|\{\.\})|-?w+(?=\())(?P<list>\(\.*\)(?:_w|_\{\.+\})?)?="
)


class _Head(NamedTuple):
    """The left of an =."""

    target: Token | None  # log p(y | x) names nothing
    parameters: list[Token]
    is_function: bool
    length: int  # in tokens, with the =


def _with_depths(tokens: list[Token]) -> Iterator[tuple[Token, int]]:
    """Each token, and how many brackets are around it."""
    depth = 0
    for token in tokens:
        depth -= token.kind in ")]}⟩" or token.text.startswith("\\end")
        yield token, depth
        depth += token.kind in "([{⟨" or token.text.startswith("\\begin")


def joined_tokens(text: str) -> list[Token]:
    """The tokens, without the line breaks that end no statement."""
    found, kept, bars = list(tokenize(text)), list[Token](), 0
    for i, (token, depth) in enumerate(_with_depths(found)):
        bars += token.kind in "|‖" and not depth
        if token.kind == "\n":
            following = found[min(i + 1, len(found) - 1)]
            goes_on = following.kind in (*CONTINUING, "\n", "=") or following.text == "else"
            if depth > 0 or bars % 2 or goes_on or not kept or kept[-1].kind in UNFINISHED:
                continue
        if i and found[i - 1].kind == "\n":
            token = token._replace(spaced=True)
        kept.append(token)
    if wrapped := re.match(r"\{[.+]*\}(?=;|$)", _outline(kept)):  # as Wikipedia's formulas are
        del kept[wrapped.end() - 1], kept[0]
    return kept


def _outline(tokens: list[Token]) -> str:
    """A character for each token: w for a word, ; for a separator, and . or + inside brackets."""
    marks = []
    for (token, depth), before in zip(_with_depths(tokens), tokens[:1] + tokens):
        if depth:
            marks.append("+" if token.kind in "+-" and before.kind != "=" else ".")
        elif token.text in SEPARATORS:
            marks.append(";")
        else:
            marks.append("?" if token.text in KEYWORDS else token.kind[0])
    return "".join(marks)


def _heads(tokens: list[Token]) -> Iterator[tuple[Token, _Head]]:
    for head in _HEAD.finditer(_outline(tokens)):
        named = [x for x in tokens[slice(*head.span("name"))] if x.kind == "word"]
        listed = [x for x in tokens[slice(*head.span("list"))] if x.kind not in "(),;"]
        parameters = listed if all(x.kind == "word" for x in listed) else []
        target = named[0] if named else None
        yield tokens[head.start()], _Head(target, parameters, bool(head["list"]), len(head[0]))


def statements(text: str, tokens: list[Token], scope: KnownNames) -> list[Assignment]:
    """In the order in which they run: those after a `where` come before the one that it follows."""
    grammar = _Statements(text, tokens, scope)
    found: list[Assignment] = []
    place = None
    for separator, statement in grammar.each():
        if separator in ("where", "with"):
            place = len(found) - 1
        elif separator not in (",", "and"):
            place = None
        found.insert(len(found) if place is None else place, statement)
        if place is not None:
            place += 1
    if not found:
        raise FormulaError("the formula is empty: write one such as w*x + b", text, 0)
    return found


class _Statements(Grammar):
    def __init__(self, text: str, tokens: list[Token], scope: KnownNames) -> None:
        super().__init__(text, tokens, scope)
        self.heads = dict(_heads(tokens))  # by the first token
        for head in self.heads.values():
            scope.known.update(key(x.text) for x in (head.target, *head.parameters) if x)
            self.has_header = self.has_header or head.is_function

    def each(self) -> Iterator[tuple[str, Assignment]]:
        """Each statement, after the separator that came before it."""
        separator = ""
        while True:
            while self.takes(";", "\n", "\\\\", "&"):
                pass
            if self.rest[-1].kind == "end":
                return
            statement = self._statement()
            yield separator, statement
            separator = self._separator(statement)

    def _statement(self) -> Assignment:
        heads = []
        while head := self.heads.get(self.rest[-1]):
            heads.append(head)
            for _ in range(head.length):
                self.take()
        first, *others = heads or [_Head(None, [], False, 0)]
        self.scope.valued.update(key(x.text) for x in first.parameters)
        tree = finish(self.expression())
        if self.rest[-1].kind == "=" and not heads:
            self.fail("the left of = must be a name, as in y = … or f(w, x) = …", tree)
        if tree.kind == "condition":
            self.fail("comparisons choose between values, as in 1 if x > 0 else 0", tree)
        aliases = [x.target for x in others if x.target and not x.is_function]
        self.scope.valued.update(key(x.text) for x in (first.target, *aliases) if x)
        if first.target and first.is_function:
            self.headers.add(first.target.text)
        return Assignment(first.target, first.parameters, tree, aliases)

    def _separator(self, before: Assignment) -> str:
        token = self.rest[-1]
        if token.kind == ",":
            self.refuse_decimal_comma()
        is_punctuated = self.takes(",", ".")
        following = self.rest[-1]
        if following.text in ("where", "with", "and") and self.rest[-2] in self.heads:
            return self.take().text
        if following.kind in ("end", ";", "\n", "\\\\"):
            return following.kind
        if not (is_punctuated and before.target):
            self.unexpected(token)
        return ","
