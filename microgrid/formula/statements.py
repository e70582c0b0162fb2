"""The grammar of a whole formula: statements, their separators, and the names that they assign."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from microgrid.formula.errors import FormulaError
from microgrid.formula.grammar import Grammar
from microgrid.formula.latex import KEYWORDS
from microgrid.formula.names import key
from microgrid.formula.scope import KnownNames
from microgrid.formula.tokens import Token, tokenize
from microgrid.formula.tree import Assignment, run_walk

CONTINUING = ("+", "*", "/", "^", "·", "×", "⊙", "@")  # not the minus, which may start a formula
UNFINISHED = (*CONTINUING, "-", "=", "√", "<", ">", "≤", "≥")
SEPARATORS = (";", "\n", "\\\\", ",", "&", "where", "with", "and")
# What can stand before an =, in the characters of `_outline`: y, f(w, x), log p(y | x), σ(z)_i
_HEAD = re.compile(
    r"(?<![^;=])(?:(?P<name>w|\{\.\})|-?w+(?=\())(?P<list>\(\.*\)(?:_w|_\{\.+\})?)?="
)


class _Head(NamedTuple):
    """The left-hand side of an =, such as y or f(w, x)."""

    target: Token | None  # log p(y | x) names nothing
    parameters: list[Token]
    is_function: bool
    length: int  # in tokens, with the =


def _with_depths(tokens: list[Token]) -> Iterator[tuple[Token, int]]:
    """Yield each token, with the number of brackets around it."""
    depth = 0
    for token in tokens:
        depth -= token.kind in ")]}⟩" or token.ends_environment
        yield token, depth
        depth += token.kind in "([{⟨" or token.text.startswith("\\begin")


def joined_tokens(text: str) -> list[Token]:
    """Tokenize a formula, and drop the line breaks that do not end a statement."""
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
    # Wikipedia wraps each formula in braces.
    if kept and kept[0].kind == "{" and (wrapped := re.match(r"\{[.+]*\}(?=;|$)", _outline(kept))):
        del kept[wrapped.end() - 1], kept[0]
    return kept


def _outline(tokens: list[Token]) -> str:
    """Summarize tokens as one character each, so that regular expressions can match them.

    A word is w and a separator is ;. Inside brackets, a sign is + and anything else is a dot.
    """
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
    """Yield the left-hand side of each =, along with its first token."""
    for head in _HEAD.finditer(_outline(tokens)):
        named = [x for x in tokens[slice(*head.span("name"))] if x.kind == "word"]
        listed = [x for x in tokens[slice(*head.span("list"))] if x.kind not in "(),;"]
        parameters = listed if all(x.kind == "word" for x in listed) else []
        target = named[0] if named else None
        yield tokens[head.start()], _Head(target, parameters, bool(head["list"]), len(head[0]))


def statements(text: str, tokens: list[Token], scope: KnownNames) -> list[Assignment]:
    """Parse a formula's statements, and return them in the order in which they run.

    Statements after a `where` run before the statement that it follows.
    """
    grammar = _Statements(text, tokens, scope)
    found: list[Assignment] = []
    place = 0  # where the next statement goes
    for separator, statement in grammar.each():
        if separator in ("where", "with"):
            place = len(found) - 1
        elif separator not in (",", "and"):
            place = len(found)
        found.insert(place, statement)
        place += 1
    if not found:
        raise FormulaError("the formula is empty: write one such as w*x + b", text, 0)
    return found


class _Statements(Grammar):
    """The complete parser, which adds statements to the grammar of expressions."""

    def __init__(self, text: str, tokens: list[Token], scope: KnownNames) -> None:
        super().__init__(text, tokens, scope)
        self.heads = dict(_heads(tokens))  # by the first token
        for head in self.heads.values():
            scope.known.update(key(x.text) for x in (head.target, *head.parameters) if x)
            self.has_header = self.has_header or head.is_function

    def each(self) -> Iterator[tuple[str, Assignment]]:
        """Yield each statement, along with the separator that came before it."""
        separator = ""
        while True:
            while self.accept(";", "\n", "\\\\", "&"):
                pass
            if self.next.kind == "end":
                return
            statement = self._statement()
            yield separator, statement
            separator = self._separator(statement)

    def _statement(self) -> Assignment:
        """Parse and return one statement, and mark its targets and parameters as having values."""
        heads = []
        while head := self.heads.get(self.next):
            heads.append(head)
            for _ in range(head.length):
                self.take()
        first, *others = heads or [_Head(None, [], False, 0)]
        self.scope.valued.update(key(x.text) for x in first.parameters)
        tree = run_walk(self.expression())
        if self.next.kind == "=" and not heads:
            self.fail("the left of = must be a name, as in y = … or f(w, x) = …", tree)
        if tree.kind == "condition":
            self.fail("comparisons choose between values, as in 1 if x > 0 else 0", tree)
        aliases = [x.target for x in others if x.target and not x.is_function]
        self.scope.valued.update(key(x.text) for x in (first.target, *aliases) if x)
        if first.target and first.is_function:
            self.headers.add(first.target.text)
        return Assignment(first.target, first.parameters, tree, aliases)

    def _separator(self, before: Assignment) -> str:
        """Check what follows a statement, and return the separator, such as ";" or "where"."""
        token = self.next
        if token.kind == ",":
            self.refuse_decimal_comma()
        is_punctuated = self.accept(",", ".")
        following = self.next
        if following.text in ("where", "with", "and") and self.after_next in self.heads:
            return self.take().text
        if following.kind in ("end", ";", "\n", "\\\\"):
            return following.kind
        if not (is_punctuated and before.target):
            self.unexpected(token)
        return ","
