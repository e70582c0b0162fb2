"""Turning a Graph into instructions: addresses for each node, then both passes.

A tape may compute several samples side by side, each in a *lane*. A node that varies with the
sample has an address for each lane, and any other has one. A node's gradient is at its address +
`half`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.compiler.indexing import pick
from microgrid.compiler.program import Step
from microgrid.compiler.tape import products
from microgrid.compiler.tape.graph import Graph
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


class Layout:
    """Assigns the addresses from `start` to `end` to a graph's nodes, and writes its instructions.

    `placed` has the address of each constant and shared leaf. `given` has the address of each of
    a sample's numbers in lane 0. Each further lane is `spacing` addresses on.
    """

    def __init__(
        self,
        graph: Graph,
        placed: Mapping[int, int],
        given: Mapping[int, int],
        spacing: int,
        start: int,
        lanes: int,
    ) -> None:
        self.graph, self.lanes, self.end = graph, lanes, start
        self.forward: list[Instruction] = []
        self._backward: list[Callable[[int], Instruction]] = []  # each is given `half`
        self._address, self._spacing = np.zeros((2, graph.size), int)
        self._address[[*placed, *given]] = [*placed.values(), *given.values()]
        self._spacing[[*given]] = spacing
        self._copies: dict[tuple[bytes, bool], int] = {}
        self._unrepeated = 0
        if lanes > 1 and (used := [x for x in given if x in graph.uses]):
            self._move(used, self.copied(self.at(used, lanes), False), lanes)
        narrow: list[int] = []
        for group in graph.groups:
            op, width = graph.steps[group[0]].op, self.lanes_of(group[0])
            if width == 1 and len(group) < NARROW and op not in (ops.dot, pick):
                narrow += group
                continue
            self._blocks(narrow)
            narrow = []
            if op is ops.dot:
                products.write_dots(self, group)
            else:
                (self._picks if op is pick else self._side_by_side)(group, width)
        self._blocks(narrow)

    def backward(self, half: int) -> list[Instruction]:
        """Return the instructions of the backward pass, with gradients `half` past their values."""
        return [make(half) for make in reversed(self._backward)]

    # Addresses

    def lanes_of(self, node: int) -> int:
        return self.lanes if node in self.graph.varying else 1

    def at(self, nodes: Any, lanes: int) -> np.ndarray:
        """Return the addresses of these nodes, as an array with a last axis for the lanes."""
        nodes = np.asarray(nodes)[..., np.newaxis]
        addresses: np.ndarray = self._address[nodes] + self._spacing[nodes] * np.arange(lanes)
        return addresses

    def place(self, nodes: Any, lanes: int) -> int:
        """Give these nodes new consecutive addresses, and return the first."""
        start = self._reserve(np.size(nodes) * lanes)
        self._move(nodes, start, lanes)
        return start

    def _move(self, nodes: Any, start: int, lanes: int) -> None:
        self._address[np.ravel(nodes)] = start + lanes * np.arange(np.size(nodes))
        self._spacing[np.ravel(nodes)] = lanes > 1

    def _reserve(self, count: int) -> int:
        start = -(-self.end // ALIGNMENT) * ALIGNMENT
        self.end = start + count
        return start

    def copied(self, addresses: np.ndarray, is_active: bool) -> int:
        """Emit a copy of the numbers at `addresses` to consecutive ones. Return the first address.

        An equal earlier copy is reused. With `is_active`, gradients flow back through the copy.
        """
        key = addresses.tobytes(), is_active
        if key not in self._copies:
            self._copies[key] = start = self._reserve(addresses.size)
            copies = start + np.arange(addresses.size)
            self.map(ops.identity, addresses.reshape(1, -1), copies, [0] if is_active else [])
        return self._copies[key]

    def is_active(self, nodes: Any) -> bool:
        """Return whether a gradient flows through any of these nodes."""
        return not self.graph.active.isdisjoint(np.ravel(nodes).tolist())

    def active_operands(self, nodes: Any, operands: Any) -> list[int]:
        """Return the positions of the operands that receive a gradient from these nodes."""
        if not self.is_active(nodes):
            return []
        return [i for i, x in enumerate(operands) if self.is_active(x)]

    # Instructions

    def write(
        self, forward: Instruction, backward: Iterable[Callable[[int], Instruction]] = ()
    ) -> None:
        """Append a forward instruction, and the functions that will make its backward ones."""
        self.forward.append(forward)
        self._backward += backward

    def map(
        self,
        op: Op,
        reads: np.ndarray,
        writes: np.ndarray,
        active: Sequence[int],
        adds: bool = False,
    ) -> None:
        """Emit both passes of an op on each column of `reads`. The `active` rows get gradients."""
        count = len(reads)
        block = Block(count, (Step(op, tuple(range(count))),), (count,))
        self._block(block, reads, writes.reshape(1, -1), tuple(active), adds)

    def _block(
        self,
        block: Block,
        reads: np.ndarray,
        writes: np.ndarray,
        active: tuple[int, ...],
        adds: bool = False,
        in_order: bool = False,
    ) -> None:
        """Emit a Block's forward pass on each column of addresses in `reads`, into `writes`.

        Also emit its backward pass if any inputs are `active`, which means that they get gradients.
        """

        def back(half: int) -> Map:
            order = slice(None, None, -1 if in_order else 1)
            known, grads = np.vstack([reads, writes, writes + half]), reads[[*active]] + half
            formula, every = backward_formula(block, active), tuple(range(len(active)))
            return Map(formula, known[:, order], grads[:, order], every, in_order)

        forward = Map(forward_formula(block), reads, writes, (0,) if adds else (), in_order)
        self.write(forward, [back] if active else [])

    def _side_by_side(self, group: Sequence[int], lanes: int) -> None:
        """Emit a group of independent nodes of one op as a single Map."""
        op, operands = self.graph.steps[group[0]].op, self._operands(group).T
        active = self.active_operands(group[0], operands)
        self.place(group, lanes)
        self.map(
            op, self.at(operands, lanes).reshape(len(operands), -1), self.at(group, lanes), active
        )

    def _operands(self, group: Sequence[int]) -> np.ndarray:
        return np.array([self.graph.steps[node].operands for node in group])

    def _picks(self, group: Sequence[int], lanes: int) -> None:
        """Emit a group of `pick` nodes as a single Pick."""
        operands, is_active = self._operands(group), self.is_active(group[0])
        tables, which = np.unique(operands[:, 1:], axis=0, return_inverse=True)
        options = self.at(tables, lanes if self.graph.varying.intersection(tables.flat) else 1)
        if np.diff(options, 2, axis=1).any():  # they are not evenly spaced
            start = self.copied(options, is_active)
            options = start + np.arange(options.size).reshape(options.shape)
        self.place(group, lanes)
        last = options.shape[1] - 1
        first, second = options[which.ravel(), 0], options[which.ravel(), min(last, 1)]
        fields = self.at(group, lanes), self.at(operands[:, 0], lanes), first, second - first, last
        columns: Any = map(np.ravel, np.broadcast_arrays(*fields))
        forward = Pick(*columns)

        def back(half: int) -> Pick:
            return forward._replace(
                chosen=forward.chosen + half, first=forward.first + half, adds=True
            )

        self.write(forward, [back] if is_active else [])

    # Narrow groups run one step after another, in blocks.

    def _blocks(self, nodes: Sequence[int]) -> None:
        """Emit nodes that cannot run as vectors, cut into Blocks that run one after another."""
        stretches = list(_stretches(nodes, [self.graph.steps[x].op for x in nodes]))
        found = list(map(self._as_block, stretches))
        counts, runs = Counter(key for key, _, _ in found), list[Any]()
        for stretch, block in zip(stretches, found):
            is_rare = counts[block[0]] < 3
            self._unrepeated += len(stretch) * is_rare
            is_too_many = is_rare and self._unrepeated > MOST_UNREPEATED
            for key, inputs, kept in (
                [self._as_block([x]) for x in stretch] if is_too_many else [block]
            ):
                if not runs or runs[-1][0] != key:
                    runs.append((key, [], []))
                runs[-1][1].append(inputs)
                runs[-1][2].append(kept)
        for (block, active), inputs, kept in runs:
            self.place(kept, 1)
            reads, writes = self.at(inputs, 1)[..., 0].T, self.at(kept, 1)[..., 0].T
            self._block(block, reads, writes, active, in_order=True)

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
        has_gradient = not graph.active.isdisjoint(own)
        active = tuple(number(x) for x in inputs if has_gradient and x in graph.active)
        block = Block(len(inputs), tuple(steps), tuple(map(number, kept)))
        return (block, active), inputs, kept


def _stretches(nodes: Sequence[int], kinds: Sequence[Op]) -> Iterator[Sequence[int]]:
    """Cut `nodes` where their ops begin to repeat, so that a loop's turns give equal pieces."""
    start = 0
    while start < len(nodes):
        head = kinds[start : start + SHORTEST_BLOCK]
        ends = range(start + SHORTEST_BLOCK, min(start + LONGEST_BLOCK, len(nodes)))
        end = next((i for i in ends if kinds[i : i + SHORTEST_BLOCK] == head), ends.start)
        yield nodes[start:end]
        start = end
