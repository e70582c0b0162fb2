"""The grammar of a whole formula: statements, their separators, and the names that they assign."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from microgrid import ops
from microgrid.formula.cursor import unexpected
from microgrid.formula.grammar import Grammar
from microgrid.formula.latex import KEYWORDS, accent_before
from microgrid.formula.names import key
from microgrid.formula.scope import KnownNames
from microgrid.formula.tokens import Token, tokenize, with_depths
from microgrid.formula.tree import Statement, Syntax, run_walk

CONTINUING = "+*/^·×⊙@="  # not the minus, which may start a formula
UNFINISHED = CONTINUING + "-√<>≤≥"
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


def joined_tokens(text: str) -> list[Token]:
    """Return a formula's tokens and an end token, without the line breaks inside statements."""
    length = len(text.rstrip())
    found, kept, bars = [*tokenize(text), Token(text, length, length, "end", "")], list[Token](), 0
    for (token, depth), following in zip(with_depths(found), found[1:]):
        bars += token.kind in "|‖" and not depth
        if token.kind == "\n":
            following.spaced = True
            goes_on = following.kind in CONTINUING or following.text in ("\n", "else")
            if depth > 0 or bars % 2 or goes_on or not kept or kept[-1].kind in UNFINISHED:
                continue
        kept.append(token)
    # Wikipedia wraps each formula in braces.
    is_braced = kept and kept[0].kind == "{" and not accent_before(text, kept[0].start)
    if is_braced and (wrapped := re.match(r"\{[.+]*\}(?=;|$)", _outline(kept))):
        del kept[wrapped.end() - 1], kept[0]
    return [*kept, found[-1]]


def _outline(tokens: list[Token]) -> str:
    """Summarize tokens as one character each, so that regular expressions can match them.

    A word is w and a separator is ;. Inside brackets, a sign is + and anything else is a dot.
    """
    marks = []
    for (token, depth), before in zip(with_depths(tokens), tokens[:1] + tokens):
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
        target = next((x for x in tokens[slice(*head.span("name"))] if x.kind == "word"), None)
        listed = [x for x in tokens[slice(*head.span("list"))] if x.kind not in "(),;"]
        parameters = listed if all(x.kind == "word" for x in listed) else []
        yield tokens[head.start()], _Head(target, parameters, bool(head["list"]), len(head[0]))


class Parser(Grammar):
    """The complete parser, which adds statements to the grammar of expressions."""

    def __init__(self, tokens: list[Token], scope: KnownNames) -> None:
        super().__init__(tokens, scope)
        self.heads = dict(_heads(tokens))  # by the first token
        for head in self.heads.values():
            scope.known.update(key(x.text) for x in (head.target, *head.parameters) if x)
            scope.has_header |= head.is_function

    def statements(self) -> list[Statement]:
        """Parse the formula's statements, and return them in the order in which they run.

        Statements after a `where` run before the statement that it follows.
        """
        found: list[Statement] = []
        place = 0  # where the next statement goes
        while self.next.kind != "end":
            if self.accept(";", "\n", "\\\\", "&"):
                continue
            found.insert(place, statement := self._statement())
            place += 1
            token = self.next
            if token.kind == ",":
                self.refuse_decimal_comma()
            is_punctuated = self.accept(",", ".")
            if self.after_next in self.heads and self.accept("where", "with", "and"):
                place = place if self.last.text == "and" else len(found) - 1
            elif self.next.kind in ("end", ";", "\n", "\\\\"):
                place = len(found)
            elif not (is_punctuated and statement.target):
                raise unexpected(token)
        if not found:
            raise self.next.error("the formula is empty: write one such as w*x + b")
        return found

    def _statement(self) -> Statement:
        """Parse and return one statement, and mark its targets and parameters as having values."""
        heads = []
        while head := self.heads.get(self.next):
            heads.append(head)
            for _ in range(head.length):
                self.take()
        (target, parameters, is_function, _), *others = heads or [_Head(None, [], False, 0)]
        self.scope.valued.update(key(x.text) for x in parameters)
        tree = run_walk(self.expression())
        if self.next.kind == "=" and not heads:
            raise tree.error("the left of = must be a name, as in y = … or f(w, x) = …")
        if tree.kind == "indicator":
            raise tree.error("comparisons choose between values, as in 1 if x > 0 else 0")
        if not (_makes_nodes(tree) if target else tree.depth):
            tree = self.op(ops.identity, tree)  # y = x gets a node, so that x keeps its label
        aliases = [x.target for x in others if not x.is_function]
        assigns = {key(x.text) for x in (target, *aliases) if x}
        self.scope.valued |= assigns
        if target and is_function:
            self.headers.add(target.text)
        return Statement(target, parameters, tree, assigns)


def _makes_nodes(tree: Syntax) -> bool:
    """Whether a tree computes new nodes, and does not just pick or rearrange existing ones."""
    if tree.kind == "call":
        return bool(tree.detail[0] != "transpose")
    return tree.kind in ("op", "product", "inverse", "exponential", "cases", "series")
