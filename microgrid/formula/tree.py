"""The syntax tree of a formula, and a way to recurse over it without Python's stack."""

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
    """A node of the syntax tree. `Kind` lists what `detail` and `parts` hold for each kind."""

    kind: Kind
    detail: Any
    parts: tuple[Syntax, ...]
    start: int
    end: int
    depth: int = 0

    @property
    def key(self) -> str:
        """The canonical name if this tree is a variable, and otherwise ""."""
        return self.detail[0] if self.kind == "name" else ""


class Assignment(NamedTuple):
    """A statement: `tree`, `target = tree`, `target(parameters) = tree` or `a = alias = tree`."""

    target: Token | None
    parameters: list[Token]
    tree: Syntax
    aliases: list[Token]


# A recursive function written as a generator: `result = yield f(x)` stands for `result = f(x)`.
# `run_walk` keeps the stack in a list, so a long formula cannot exceed Python's recursion limit.
Walk = Generator[Any, Any, T]


def run_walk(walk: Walk[T]) -> T:
    """Run a `Walk`, and every walk that it yields, and return its result."""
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
