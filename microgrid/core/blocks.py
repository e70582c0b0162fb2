"""Blocks: the structure that the user wrote, recorded as the graph is made.

Each node notes the innermost block that was open when it was made, and each block its parent, so
the blocks form a tree over the graph. The views cut through that tree; the gradients ignore it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, ParamSpec, Self, TypeVar

import numpy as np

from microgrid.core import node
from microgrid.core.node import Node, snapshot
from microgrid.operation import NUMBER

Shape = tuple[int, ...]
# The last four are the blocks of `record`.
BlockKind = Literal[
    "gate", "neuron", "layer", "network", "loss", "array", "record", "line", "call", "turn"
]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MOST_PLAIN_NUMBERS = 10_000  # in an argument that a block keeps a copy of


class Entries(NamedTuple):
    """A snapshot of a block's input or output: its nodes and numbers, row by row, and its shape."""

    nodes: Sequence[Any]  # None for a plain number
    numbers: Sequence[float]
    shape: Shape


class NamedArray(NamedTuple):
    """The name, shape and numbers of a labelled array, which all its entries' labels share."""

    name: str
    shape: Shape
    numbers: Sequence[float]  # when it was named, since a graph may not reach every entry


class Alias(NamedTuple):
    """A name for an array that makes no nodes of its own: a view of other Values, or numbers."""

    name: str
    shape: Shape
    entries: tuple[Any, ...]  # the serial number of each Value, or else the plain numbers
    is_plain: bool = False


class EntryLabel(str):
    """The label of one entry of a named array, such as "W[0, 1]"."""

    array: NamedArray  # the same object for all the entries
    place: int  # among them, row by row
    aliases: tuple[Alias, ...] = ()  # the named views that hold this entry


class Source(NamedTuple):
    """The source code and variable names of a block that `record` made, kept as its `detail`."""

    text: str  # the statement, or the head of a loop; empty if there is no source to read
    outputs: Sequence[tuple[str, Shape]] = ()  # the variables, which share out the block's outputs
    inputs: Sequence[str] = ()  # the variable that held each of the block's inputs
    reads: Sequence[Alias] = ()  # the arrays in the variables that a line reads


def entries(operand: Any) -> Entries:
    """Split an array into its nodes (None for a plain number), its numbers and its shape."""
    array = np.asarray(operand)
    if array.dtype.kind in "biuf":
        return Entries((None,) * array.size, array.astype(float).ravel().tolist(), array.shape)
    return Entries(*snapshot(array.ravel().tolist()), array.shape)


def entries_of(thing: object) -> Entries | None:
    """Return the Entries of a Value, a number or a rectangular array of them, or else None.

    A very large array of plain numbers also gives None, so that no block keeps a copy of it.
    """
    if isinstance(thing, (Node, *NUMBER)):
        return Entries(*snapshot([thing]), ())
    if not isinstance(thing, list | tuple | np.ndarray):
        return None
    is_plain_data = isinstance(thing, np.ndarray) and thing.dtype != object
    if is_plain_data and np.size(thing) > _MOST_PLAIN_NUMBERS:
        return None
    try:
        return entries(np.array(thing, object))
    except (TypeError, ValueError):
        return None


class Block:
    """A group of nodes that one call made: of a gate, a neuron, a layer, a loss or an array op.

    Nodes that are made inside its `with` statement belong to it::

        with Block("loss", "hinge", [entries_of(scores)]) as block:
            block.give(entries_of(...))

    Its outputs point to it, so it knows them only by their serial numbers: a cycle would leave
    every graph to the garbage collector.
    """

    __slots__ = (
        "_token",
        "detail",
        "inputs",
        "kind",
        "name",
        "numbers",
        "outputs",
        "parent",
        "shape",
    )

    def __init__(
        self,
        kind: BlockKind,
        name: str,
        inputs: Sequence[Entries | None] = (),
        detail: Any = None,
        parent: Block | None = None,
    ) -> None:
        self.kind = kind
        self.name = name
        self.inputs = inputs  # None for an argument that is no array of numbers
        self.detail = detail  # what else a view needs for this kind, such as an axis
        self.parent: Block | None = parent or node.current_block()
        self.outputs: Iterable[int | None] = ()  # None for a plain number
        self.numbers: Sequence[float] = ()  # of the outputs, since a graph may not reach them all
        self.shape: Shape = ()

    def __enter__(self) -> Self:
        self._token = node.open_block.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        node.open_block.reset(self._token)
        del self._token

    def give(self, outputs: Entries | None) -> None:
        """Record the block's outputs."""
        if outputs is not None:
            self.outputs = [None if x is None else x.serial for x in outputs.nodes]
            self.numbers, self.shape = outputs.numbers, outputs.shape

    def lineage(self) -> Iterator[Block]:
        """Yield this block, then its parent, and so on up to the outermost block."""
        block: Block | None = self
        while block is not None:
            yield block
            block = block.parent

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}>"


def recorded(
    kind: BlockKind,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Return a decorator that records each call of a function as a block of this kind."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(function)
        def run(*arguments: Any, **named: Any) -> Result:
            if named:
                bound = inspect.signature(function).bind(*arguments, **named)
                arguments, named = bound.args, bound.kwargs
            given: list[Any] = [list(x) if isinstance(x, Iterator) else x for x in arguments]
            with Block(kind, function.__name__, list(map(entries_of, given))) as block:
                result = function(*given, **named)
            block.give(entries_of(result))
            return result

        return run

    return decorate
