"""The blocks of one graph, as a tree of parts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from microgrid.core.blocks import Block, BlockKind
from microgrid.engine import Value
from microgrid.scene.graph import Graph, in_order
from microgrid.scene.scene import BoxKind, Unit
from microgrid.scene.tensors import Tensor


@dataclass(eq=False)
class Part:
    """A group of nodes that can be one box: a recorded `block`, or an inferred group with none."""

    kind: BlockKind | BoxKind | Literal["statement", "run"]
    children: list[Item] = field(default_factory=list)
    block: Block | None = None
    operation: str = ""  # what its box is to say
    holds: Sequence[str] = ()
    unit: Unit | None = None  # of a neuron
    constant: tuple[int, float] | None = None  # a neuron's plain input: its position and number
    tensors: Sequence[Tensor] = ()  # of an input, or of an array of plain numbers

    @cached_property
    def members(self) -> list[Value]:
        """The nodes inside, in topological order."""
        return in_order(x for part in self.parts() for x in part.children if isinstance(x, Value))

    def __post_init__(self) -> None:
        if self.unit:  # a large network has many, and a search of each would be slow
            self.members = self.unit.members

    @property
    def units(self) -> list[Unit]:
        return [part.unit for part in self.parts() if part.unit]

    @property
    def constants(self) -> list[float]:
        return [part.constant[1] for part in self.parts() if part.constant]

    def parts(self) -> Iterator[Part]:
        """Yield this part, and then all the parts inside it, depth first."""
        waiting = [self]
        while waiting:
            yield (part := waiting.pop())
            if part.block or not part.unit:  # a neuron that was inferred has only nodes
                waiting += [x for x in reversed(part.children) if isinstance(x, Part)]


Item = Value | Part  # anything that can have a box


def neuron_part(unit: Unit) -> Part:
    """Return a part for a neuron, whose children are its nodes."""
    return Part("neuron", list(unit.members), unit=unit)


def members_of(item: Item) -> Sequence[Value]:
    return (item,) if isinstance(item, Value) else item.members


def kind_of(item: Item) -> str:
    """Return the kind of a part, or "op" for a single node."""
    return "op" if isinstance(item, Value) else item.kind


def block_of(item: Item) -> Block | None:
    """Return the recorded block that an item stands for, or None for a node or an inferred part."""
    return None if isinstance(item, Value) else item.block


def unit_of(item: Item) -> Unit | None:
    """Return the neuron that an item stands for, or None if it is not a neuron."""
    return None if isinstance(item, Value) else item.unit


def replaced(items: Sequence[Item], parts: Sequence[Part]) -> list[Item]:
    """Return the items with these parts, at the end, in place of the nodes that they hold."""
    inside = {node for part in parts for node in part.members}
    return [*(item for item in items if item not in inside), *parts]


class Tree:
    """The recorded blocks that a graph passes through, as a tree of parts.

    Leaves are left out, except for constants that an op on arrays gave out, as `where` does.
    """

    def __init__(self, graph: Graph) -> None:
        self.top: list[Item] = []
        self.parts: dict[Block, Part] = {}
        for node in graph.order:
            block = graph.definition(node).block
            if node.op or (block and block.kind == "array"):
                self._place(node, block)

    def _place(self, item: Item, block: Block | None) -> None:
        while block is not None and block not in self.parts:
            item = self.parts[block] = Part(block.kind, [item], block)
            block = block.parent
        siblings = self.top if block is None else self.parts[block].children
        siblings.append(item)

    def of_kind(self, kind: BlockKind) -> list[Part]:
        """Return the parts of this kind, in the order in which they began."""
        return [part for part in self.parts.values() if part.kind == kind]
