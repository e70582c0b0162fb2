"""A formula as the grammar understood it."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from microgrid.formula.tokens import Token

T = TypeVar("T")
Kind = Literal[
    "number",  # detail: the float
    "name",  # detail: its key and how it was typed
    "counter",  # the i of a sum; detail: its letter
    "op",  # detail: the Op
    "product",  # of two factors that may be arrays; detail: the sign, or "" for none
    "transpose",  # detail: the sign
    "inverse",  # a power of −1: the base and the exponent
    "call",  # of a function on arrays; detail: its name and its keywords
    "index",  # x[0, 1:]: x, then each index
    "slice",  # detail: which of start, stop and step its parts are
    "entry",  # z_y, or w_i in a sum: the array, then each index
    "length",  # the n of ∑_{i=1}^n, from an array; detail: its axis, and the sum's first count
    "member",  # w_i in a sum over w1, w2 and so on: the counter, then those; detail: their stem
    "vector",
    "condition",  # detail: a comparison's sign, "and" or "or"
    "cases",  # a condition, the value if it holds, and perhaps the value if not
    "series",  # ∑ or ∏: the term, then perhaps both bounds; detail: the sign and the counter
]


@dataclass(eq=False, slots=True)
class Syntax:
    kind: Kind
    detail: Any
    parts: tuple[Syntax, ...]
    start: int
    end: int
    depth: int = 0

    @property
    def key(self) -> str:
        """That of a name. Any other tree has none."""
        return self.detail[0] if self.kind == "name" else ""


class Assignment(NamedTuple):
    """`tree`, `target = tree`, `target(parameters) = tree` or `target = alias = tree`."""

    target: Token | None
    parameters: list[Token]
    tree: Syntax
    aliases: list[Token]


# A walk that yields each walk that it would call, and is sent the result. `finish` keeps the stack,
# so Python's own limit on recursion is never met.
Walk = Generator[Any, Any, T]


def finish(walk: Walk[T]) -> T:
    stack: list[Walk[Any]] = [walk]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    final: T = result
    return final
