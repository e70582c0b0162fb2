"""From tokens to statements, each with a tree from Python's parser.

Python sees only the shape of a formula: every name reaches it as `n`, and the tree's columns lead
back to the tokens. So `lambda` is a name like any other, and nothing typed is ever run.
"""

import ast
import bisect
import itertools
from collections.abc import Iterator
from typing import NoReturn

from microgrid.formula.tokens import FormulaError, Token, tokenize

CLOSERS = {"(": ")", "[": "]", "{": "}", "|": "|"}
INFIX = ("+", "*", "/", "^")  # and the minus, which may also start a formula
IN_PYTHON = {"^": "**", "√": "~"}
COMMA_HINT = "a comma only separates a function's arguments: write 1.5 for 1,5 and 1000 for 1,000"


class Statement:
    """`expression`, `name = expression` or `name(parameters) = expression`."""

    def __init__(self, text: str, tokens: list[Token], equals: int | None) -> None:
        self.text = text
        self.target: Token | None = None
        self.parameters: list[Token] = []
        if equals is not None:
            self._read_head(tokens[:equals])
        self.tokens = tokens if equals is None else tokens[equals + 1 :]
        words = ["n" if t.kind == "name" else IN_PYTHON.get(t.text, t.text) for t in self.tokens]
        self._columns = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
        try:
            self.tree = ast.parse(" ".join(words), mode="eval").body
        except (RecursionError, MemoryError):
            self.fail("this is too long for one statement: split it, as in a = …; b = a + …")
        except SyntaxError as error:
            place = self._token_at_column((error.offset or 1) - 1)
            self.fail(f"cannot read this: {error.msg}", place)

    def token(self, node: ast.expr | ast.keyword) -> Token:
        """The token at which a node of the tree starts."""
        return self._token_at_column(node.col_offset)

    def fail(self, problem: str, token: Token | None = None) -> NoReturn:
        raise FormulaError(problem, self.text, (token or self.tokens[0]).place) from None

    def _token_at_column(self, column: int) -> Token:
        return self.tokens[min(bisect.bisect(self._columns, column), len(self.tokens)) - 1]

    def _read_head(self, head: list[Token]) -> None:
        shape = "".join("n" if token.kind == "name" else token.text for token in head)
        if shape not in ("n", f"n({','.join('n' * (len(head) // 2 - 1))})"):
            self.fail("the left of = must be a name, as in y = … or f(w, x) = …", head[0])
        self.target, self.parameters = head[0], head[2::2]


def statements(text: str) -> Iterator[Statement]:
    reader = _Reader(text)
    tokens = [*tokenize(text), Token("symbol", ";", len(text.rstrip()))]
    for token, following in itertools.pairwise([*tokens, tokens[-1]]):
        if token.text == "\n" and (reader.is_midway() or following.text in INFIX):
            continue
        if token.text not in (";", "\n"):
            reader.add(token)
        elif reader.tokens:
            yield reader.finish(token)
            reader = _Reader(text)


class _Reader:
    """Takes one statement's tokens in turn, and stops at the first that cannot come next."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[Token] = []
        self.open: list[tuple[Token, bool]] = []  # each bracket, and whether it starts a call
        self.equals: int | None = None
        self.after_operand = False

    def is_midway(self) -> bool:
        return bool(self.open) or not self.after_operand

    def add(self, token: Token) -> None:
        if token.kind != "symbol":
            self._start_operand(token)
            self.tokens.append(token)
            self.after_operand = True
        elif token.text in ")]}" or (token.text == "|" and self.after_operand and self.open):
            self._close(token)
        elif token.text in CLOSERS:
            self._open(token)
        else:
            self._operator(token)

    def finish(self, end: Token) -> Statement:
        if self.open:
            self._fail(f"this {self.open[-1][0].text} is never closed", self.open[-1][0])
        if not self.after_operand:
            self._fail(f"a number or a name is missing after {self.tokens[-1].text}", end)
        return Statement(self.text, self.tokens, self.equals)

    def _start_operand(self, token: Token) -> None:
        if not self.after_operand:
            return
        last = self.tokens[-1]
        if not (last.subscripted and token.kind == "name"):
            self._fail(
                "an operator is missing: write * for a product, as in 2*x, and brackets for a "
                "function, as in sin(x) or sin(x)^2",
                token,
            )
        # w₀x₀ is a product, but readers disagree on 1/w₀x₀ and e^w₀x₀.
        earlier = (t.text for t in itertools.islice(reversed(self.tokens), 1, None))
        if next((text for text in earlier if text not in ("+", "-")), "") in ("/", "^", "√"):
            self._fail("this product could be read two ways: add brackets or *", token)
        self.tokens.append(Token("symbol", "*", token.place))

    def _open(self, token: Token) -> None:
        is_call = self.after_operand and self.tokens[-1].kind == "name" and token.text != "|"
        if not is_call:
            self._start_operand(token)
        if token.text == "|":
            self.tokens.append(Token("name", "abs", token.place))
        self.open.append((token, is_call))
        self.tokens.append(token._replace(text="("))
        self.after_operand = False

    def _close(self, token: Token) -> None:
        if not self.open or CLOSERS[self.open.pop()[0].text] != token.text:
            self._fail(f"this {token.text} has no bracket of its kind to close", token)
        if not self.after_operand:
            self._fail(f"a number or a name is missing before {token.text}", token)
        self.tokens.append(token._replace(text=")"))

    def _operator(self, token: Token) -> None:
        if token.text == "√":
            self._start_operand(token)
        elif not self.after_operand and token.text not in "+-":
            self._fail(f"a number or a name is missing before {token.text}", token)
        elif token.text == "," and not (self.open and self.open[-1][1]):
            self._fail(COMMA_HINT, token)
        elif token.text == "=" and not self.open:
            if self.equals is not None:
                self._fail("a statement takes one =: separate statements with ;", token)
            self.equals = len(self.tokens)
        self.tokens.append(token)
        self.after_operand = False

    def _fail(self, problem: str, token: Token) -> NoReturn:
        raise FormulaError(problem, self.text, token.place)
