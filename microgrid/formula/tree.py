"""The syntax tree of a formula, and ways to build and visit it without Python's stack."""

from __future__ import annotations

from collections.abc import Generator, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from microgrid.formula.errors import Span
from microgrid.formula.tokens import Token

Kind = Literal[
    "number",  # detail: the float
    "name",  # detail: how it was typed
    "counter",  # the i of a sum; detail: its Series
    "op",  # detail: the Op
    "product",  # of two factors that may be arrays; detail: the sign, or "" for none
    "transpose",  # detail: the sign
    "inverse",  # a power of −1: the base and the exponent
    "exponential",  # a power of the constant e: the base and the exponent
    "call",  # of a function on arrays; detail: its name and its keywords
    "index",  # x[0, 1:]: x, then each index
    "slice",  # detail: which of start, stop and step its parts are
    "entry",  # z_y, or w_i in a sum: the array, then each index; detail: what each counts from
    "member",  # w_i in a sum over w1, w2 and so on: the counter, then those; detail: their stem
    "vector",
    "condition",  # true or false; detail: a comparison's sign, "and" or "or"
    "indicator",  # a condition that is used as a number, 1 or 0
    "cases",  # a condition; inner: the value if it holds, and perhaps the value if not
    "series",  # ∑ or ∏; inner: the term, then both bounds or none; detail: the Series
]


@dataclass(eq=False, slots=True)
class Syntax(Span):
    """A node of the syntax tree. `Kind` lists what `detail`, `parts` and `inner` hold.

    Its `parts` are computed before it. Its `inner` trees are computed only as it needs them.
    """

    kind: Kind
    detail: Any
    parts: tuple[Syntax, ...] = ()
    inner: tuple[Syntax, ...] = ()
    depth: int = 0
    key: str = ""  # the canonical name, if this tree is a variable

    # `Program` fills these in.
    slot: Hashable = None  # what the tree's value is kept under
    steps: Sequence[Syntax] = ()  # what to compute, in order, for a statement or an inner tree

    @property
    def operands(self) -> list[Hashable]:
        """The slots of the tree's parts."""
        return [x.slot for x in self.parts]


@dataclass(eq=False)
class Series:
    """One ∑ or ∏. It is also the slot that holds its counter's value."""

    is_product: bool
    letter: str  # of the counter
    origin: int  # 1 if its lower bound is written as 1, and otherwise 0

    # `Program` fills these in.
    # What the counter runs along: an array's slot, its axis, and whether by a subscript. w_i counts
    # as the sum does, and w[i] from 0.
    axes: list[tuple[Hashable, int, bool]]
    is_subscript: bool = False  # whether a subscript starts with the counter, as in x_{i-1}


class Statement(NamedTuple):
    """A statement: `tree`, `target = tree`, `target(parameters) = tree` or `a = b = tree`."""

    target: Token | None
    parameters: list[Token]
    tree: Syntax
    assigns: set[str]  # the keys of the target, and of other names in a chain such as a = b = …


def in_order(root: Syntax) -> list[Syntax]:
    """Return a tree's nodes from left to right, each after its parts. Inner trees are left out."""
    found, waiting = [], [root]
    while waiting:
        found.append(tree := waiting.pop())
        waiting += tree.parts
    return found[::-1]


# A rule of the grammar, written as a generator: `tree = yield rule()` stands for `tree = rule()`.
# `run_walk` keeps the stack in a list, so a long formula cannot exceed Python's recursion limit.
Walk = Generator[Any, Syntax, Syntax]


def run_walk(walk: Walk) -> Any:
    """Run a `Walk`, and every walk that it yields, and return its tree."""
    stack = [walk]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return result
