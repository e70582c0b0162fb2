"""The grammar of a whole formula: statements, what parts them, and the names that they assign."""

from collections.abc import Iterator, Sequence

from microgrid.formula.errors import FormulaError
from microgrid.formula.grammar import Grammar
from microgrid.formula.names import key
from microgrid.formula.scope import KnownNames
from microgrid.formula.tokens import Token, tokenize
from microgrid.formula.tree import Assignment, finish

CONTINUING = ("+", "*", "/", "^", "·", "×", "⊙", "@")  # not the minus, which may start a formula
UNFINISHED = (*CONTINUING, "-", "=", "√", "<", ">", "≤", "≥")
SEPARATORS = (";", "\n", "\\\\", ",")


def joined_tokens(text: str) -> list[Token]:
    """The tokens, without the line breaks that end no statement."""
    found, kept, depth, bars = list(tokenize(text)), list[Token](), 0, 0
    for i, token in enumerate(found):
        kind = token.kind
        if kind in ("(", "[", "{", "⟨") or token.text.startswith("\\begin"):
            depth += 1
        elif kind in (")", "]", "}", "⟩") or token.text.startswith("\\end"):
            depth -= 1
        elif kind in ("|", "‖"):
            bars += 1
        elif kind == "\n":
            following = found[min(i + 1, len(found) - 1)]
            goes_on = following.kind in (*CONTINUING, "\n") or following.text == "else"
            if depth > 0 or bars % 2 or goes_on or not kept or kept[-1].kind in UNFINISHED:
                continue
        if i and found[i - 1].kind == "\n":
            token = token._replace(spaced=True)
        kept.append(token)
    return kept


def _head(tokens: Sequence[Token], equals: int) -> list[Token]:
    """The target and the parameters before an =, or nothing if that is no head."""
    start = equals - 1
    if start > 0 and tokens[start].kind == ")":
        start -= 1
        while start > 1 and tokens[start].kind == "word" and tokens[start - 1].kind in ",;":
            start -= 2
        if start < 2 or (tokens[start].kind, tokens[start - 1].kind) != ("word", "("):
            return []
        start -= 2
    if start < 0 or tokens[start].kind != "word":
        return []
    return [x for x in tokens[start:equals] if x.kind == "word"]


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
        self.heads: dict[int, list[Token]] = {}  # by the place of the target
        for i in (i for i, token in enumerate(tokens) if token.kind == "="):
            if head := _head(tokens, i):
                before = tokens[max(i - 2 * len(head) - (len(head) > 1), 0)]
                is_first = before is head[0] or before.kind in (*SEPARATORS, "{", "&")
                if is_first or before.text in ("where", "with", "and"):
                    self.heads[head[0].start] = head
        depth = 0
        for token in tokens:  # a keyword argument or a sum's i=1 assigns nothing
            depth += (token.kind in "([{") - (token.kind in ")]}")
            if token.kind == "word" and depth == 0 and token.start in self.heads:
                head = self.heads[token.start]
                scope.known.update(key(x.text) for x in head)
                self.has_header = self.has_header or len(head) > 1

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
        # Wikipedia wraps each formula in {\displaystyle …}.
        is_wrapped = self.rest[-1].kind == "{" and self.rest[-2].start in self.heads
        if is_wrapped:
            self.enter()
        first = self.rest[-1]
        head = self.heads.get(first.start, []) if first.kind == "word" else []
        while head and self.take().kind != "=":
            pass
        tree = finish(self.expression())
        if self.rest[-1].kind == "=" and not head:
            self.fail("the left of = must be a name, as in y = … or f(w, x) = …", tree)
        if is_wrapped:
            self.takes(".", ",")
            self.leave()
        if tree.kind == "condition":
            self.fail("comparisons choose between values, as in 1 if x > 0 else 0", tree)
        if len(head) > 1:
            self.headers.add(head[0].text)
        return Assignment(head[0] if head else None, head[1:], tree)

    def _separator(self, before: Assignment) -> str:
        token = self.rest[-1]
        if token.kind == ",":
            self.refuse_decimal_comma()
        is_punctuated = self.takes(",", ".")
        following = self.rest[-1]
        if following.text in ("where", "with", "and") and self.rest[-2].start in self.heads:
            return self.take().text
        if following.kind in ("end", ";", "\n", "\\\\"):
            return following.kind
        if not (is_punctuated and before.target):
            self.unexpected(token)
        return ","
