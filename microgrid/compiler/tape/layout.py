"""Turning a Graph into instructions: addresses for each node, then both passes.

A tape may compute several samples side by side, each in a *lane*. A node that varies with the
sample has an address for each lane, and any other has one. A node's gradient is at its address +
`half`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.compiler.indexing import pick
from microgrid.compiler.program import Step
from microgrid.compiler.tape import products
from microgrid.compiler.tape.graph import Graph, long_sum
from microgrid.compiler.tape.instructions import (
    Block,
    Instruction,
    Map,
    Pick,
    backward_formula,
    forward_formula,
)
from microgrid.operation import Op

ALIGNMENT = 8  # floats in a line of the cache
NARROW = 4  # a group with fewer nodes than this, in one lane, is no use as a vector
SHORTEST_BLOCK, LONGEST_BLOCK = 24, 256  # steps
MOST_UNREPEATED = 600  # steps in blocks that are used once, since each must be compiled

Backward = Callable[[int], Sequence[Instruction]]  # from `half` to a part of the backward pass


class Space:
    """Hands out addresses in order. Those from `end` on are free."""

    def __init__(self, end: int = 0) -> None:
        self.end = end

    def reserve(self, count: int) -> range:
        """Return `count` new addresses, from the start of a line of the cache."""
        start, self.end = self.end, self.end + -(-count // ALIGNMENT) * ALIGNMENT
        return range(start, start + count)


class Layout(Space):
    """Assigns addresses from `start` on to a graph's nodes, and writes its instructions.

    `placed` has the address of each constant and leaf. The leaves in `given` are a sample's
    numbers: that address is for lane 0, and each further lane is `spacing` addresses on.
    """

    def __init__(
        self,
        graph: Graph,
        placed: Mapping[int, int],
        given: Iterable[int],
        spacing: int,
        start: int,
        lanes: int,
    ) -> None:
        self.graph, self.lanes, self.end = graph, lanes, start
        self.forward: list[Instruction] = []
        self._backward: list[Backward] = []
        self._address, self._is_varying = np.zeros((2, graph.size), int)
        self._address[[*placed]], self._is_varying[[*graph.varying]] = [*placed.values()], True
        self._copies: dict[tuple[bytes, bool], np.ndarray] = {}
        self._unrepeated = 0
        # A copy puts the lanes of each of a sample's numbers next to each other.
        if lanes > 1 and (used := [x for x in given if x in graph.uses]):
            apart = self.at(used, 1) + spacing * np.arange(lanes)
            self._address[used] = self.copied(apart, False)[:, 0]
        narrow: list[int] = []
        for group in graph.groups:
            op, width = graph.steps[group[0]].op, lanes if group[0] in graph.varying else 1
            if width == 1 and len(group) < NARROW and op not in _WRITERS:
                narrow += group
                continue
            self._blocks(narrow)
            narrow = []
            _WRITERS.get(op, Layout._side_by_side)(self, group, width)
        self._blocks(narrow)

    def backward(self, half: int) -> list[Instruction]:
        """Return the instructions of the backward pass, with gradients `half` past their values."""
        return [x for make in reversed(self._backward) for x in make(half)]

    # Addresses

    def lanes_of(self, nodes: Any) -> int:
        """Return the number of lanes that these nodes need: 1 unless any of them varies."""
        return 1 if self.graph.varying.isdisjoint(np.ravel(nodes).tolist()) else self.lanes

    def operands(self, group: Sequence[int]) -> np.ndarray:
        """Return a table of a group's operands, with a row for each of its nodes."""
        return np.array([self.graph.steps[node].operands for node in group])

    def at(self, nodes: Any, lanes: int) -> np.ndarray:
        """Return the addresses of these nodes, as an array with a last axis for the lanes."""
        nodes = np.asarray(nodes)[..., np.newaxis]
        addresses: np.ndarray = self._address[nodes] + self._is_varying[nodes] * np.arange(lanes)
        return addresses

    def place(self, nodes: Any, lanes: int) -> np.ndarray:
        """Give these nodes new consecutive addresses, and return them as `at` does."""
        self._address.put(nodes, self.reserve(np.size(nodes) * lanes)[::lanes])
        return self.at(nodes, lanes)

    def copied(self, addresses: np.ndarray, is_active: bool) -> np.ndarray:
        """Emit a copy of the numbers at `addresses` to consecutive ones, and return those.

        An equal earlier copy is reused. With `is_active`, gradients flow back through the copy.
        """
        key = addresses.tobytes(), is_active
        if key not in self._copies:
            self._copies[key] = self.reserve(addresses.size).start + np.arange(addresses.size)
            active = (0,) if is_active else ()
            self.map(ops.identity, addresses[np.newaxis], self._copies[key], active)
        return self._copies[key].reshape(addresses.shape)

    def is_active(self, nodes: Any) -> bool:
        """Return whether a gradient flows through any of these nodes."""
        return not self.graph.active.isdisjoint(np.ravel(nodes).tolist())

    def active_operands(self, nodes: Any, operands: Any) -> tuple[int, ...]:
        """Return the positions of the operands that receive a gradient from these nodes."""
        if not self.is_active(nodes):
            return ()
        return tuple(i for i, x in enumerate(operands) if self.is_active(x))

    # Instructions

    def write(self, forward: Instruction, backward: Backward | None = None) -> None:
        """Append a forward instruction, and any function that will make its backward ones."""
        self.forward.append(forward)
        if backward:
            self._backward.append(backward)

    def map(
        self,
        op: Op,
        reads: np.ndarray,
        writes: np.ndarray,
        active: tuple[int, ...],
        adds: tuple[int, ...] = (),
    ) -> None:
        """Emit both passes of an op, entry by entry. `reads` has each operand's addresses.

        The `active` operands get gradients, and `adds` is as in a Map.
        """
        count = len(reads)
        block = Block(count, (Step(op, tuple(range(count))),), (count,))
        forward = Map(forward_formula(block), reads.reshape(count, -1), writes.reshape(1, -1), adds)
        self._both_passes(forward, block, active)

    def _both_passes(self, forward: Map, block: Block, active: tuple[int, ...]) -> None:
        """Emit the Map of a Block, and a backward pass to the inputs that are `active`, if any."""
        _, reads, writes, _, in_order = forward

        def backward(half: int) -> list[Map]:
            formula, used = backward_formula(block, active)
            known, grads = np.vstack([reads, writes, writes + half]), reads[[*active]] + half
            order, every = slice(None, None, -1 if in_order else 1), tuple(range(len(active)))
            return [Map(formula, known[used, order], grads[:, order], every, in_order)]

        self.write(forward, backward if active else None)

    def _side_by_side(self, group: Sequence[int], lanes: int) -> None:
        """Emit a group of independent nodes of one op as a single Map."""
        op, operands = self.graph.steps[group[0]].op, self.operands(group).T
        active = self.active_operands(group[0], operands)
        self.map(op, self.at(operands, lanes), self.place(group, lanes), active)

    def _picks(self, group: Sequence[int], lanes: int) -> None:
        """Emit a group of `pick` nodes as a single Pick."""
        operands, is_active = self.operands(group), self.is_active(group[0])
        tables, which = np.unique(operands[:, 1:], axis=0, return_inverse=True)
        options = self.at(tables, self.lanes_of(tables))
        if np.diff(options, 2, axis=1).any():  # they are not evenly spaced
            options = self.copied(options, is_active)
        last = options.shape[1] - 1
        first, second = options[which.ravel(), 0], options[which.ravel(), min(last, 1)]
        chosen = self.place(group, lanes)
        fields = chosen, self.at(operands[:, 0], lanes), first, second - first, last
        chosen, index, first, step, lasts = map(np.ravel, np.broadcast_arrays(*fields))

        def backward(half: int) -> list[Pick]:
            return [Pick(chosen + half, index, first + half, step, lasts, is_backward=True)]

        self.write(Pick(chosen, index, first, step, lasts), backward if is_active else None)

    # Narrow groups run one step after another, in blocks.

    def _blocks(self, nodes: Sequence[int]) -> None:
        """Emit nodes that cannot run as vectors, cut into Blocks that run one after another.

        Once there are too many unrepeated Blocks to compile, each of their nodes becomes its own.
        """
        stretches = list(_stretches(nodes, [self.graph.steps[x].op for x in nodes]))
        found, pieces = list(map(self._as_block, stretches)), []
        counts = Counter(key for key, _, _ in found)
        for stretch, piece in zip(stretches, found):
            is_rare = counts[piece[0]] < 3
            self._unrepeated += len(stretch) * is_rare
            is_too_many = is_rare and self._unrepeated > MOST_UNREPEATED
            pieces += [self._as_block([x]) for x in stretch] if is_too_many else [piece]
        for (block, active), alike in groupby(pieces, key=lambda piece: piece[0]):
            _, inputs, kept = zip(*alike)
            self.place(kept, 1)
            reads, writes = self._address.take(inputs).T, self._address.take(kept).T
            self._both_passes(Map(forward_formula(block), reads, writes, (), True), block, active)

    def _as_block(
        self, nodes: Sequence[int]
    ) -> tuple[tuple[Block, tuple[int, ...]], list[int], list[int]]:
        """Turn nodes into a Block. Return (block, active inputs), nodes read and nodes kept."""
        graph, own = self.graph, set(nodes)
        uses = Counter(x for node in nodes for x in graph.steps[node].operands)
        inputs = [x for x in uses if x not in own]
        kept = [x for x in nodes if uses[x] < graph.uses[x]]
        number = {x: i for i, x in enumerate([*inputs, *nodes])}.__getitem__
        steps = (
            Step(op, tuple(map(number, operands)))
            for op, operands in map(graph.steps.__getitem__, nodes)
        )
        active = self.active_operands(nodes, inputs)
        block = Block(len(inputs), tuple(steps), tuple(map(number, kept)))
        return (block, active), inputs, kept


# These ops have instructions of their own, however few their nodes.
_WRITERS: dict[Op, Callable[[Layout, Sequence[int], int], None]] = {
    ops.inner_product: products.write_dots,
    long_sum: products.write_sums,
    pick: Layout._picks,
}


def _stretches(nodes: Sequence[int], kinds: Sequence[Op]) -> Iterator[Sequence[int]]:
    """Cut `nodes` where their ops begin to repeat, so that a loop's turns give equal pieces."""
    start = 0
    while start < len(nodes):
        head = kinds[start : start + SHORTEST_BLOCK]
        ends = range(start + SHORTEST_BLOCK, min(start + LONGEST_BLOCK, len(nodes)))
        end = next((i for i in ends if kinds[i : i + SHORTEST_BLOCK] == head), ends.start)
        yield nodes[start:end]
        start = end
