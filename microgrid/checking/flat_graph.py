"""The graph of one call as flat arrays, so that all its edges can be worked on at once."""

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence

import numpy as np

from microgrid import ops
from microgrid.checking.differences import ROUNDING
from microgrid.derivatives.recording import Recording
from microgrid.engine import Value
from microgrid.operation import Op

CONSTANT = -1
SUMS = {ops.add, ops.sub, ops.total, ops.identity, ops.chosen}


class FlatGraph:
    """A graph as arrays. Each input and each op's node has a slot, and each operand is an edge."""

    def __init__(self, recording: Recording, inputs: Iterable[Value]) -> None:
        self.inputs = list(inputs)
        self.nodes = recording.made
        self.ops = [node.op for node in self.nodes if node.op]
        self.values = self.inputs + self.nodes
        self.slots: dict[Value | float, int] = {x: i for i, x in enumerate(self.values)}
        self.outputs = np.array([x.output for x in self.values])
        self.output = recording.root.data

        operands = [node.operands for node in self.nodes]
        self.arities = list(map(len, operands))
        self.first_edges = np.array([0, *itertools.accumulate(self.arities)])
        slots = map(self.slots.get, itertools.chain(*operands), itertools.repeat(CONSTANT))
        # For each edge: the slots at its two ends, the number it carried and its local gradient.
        self.sources = np.fromiter(slots, int)
        self.targets = np.arange(len(self.inputs), len(self.values)).repeat(self.arities)
        self.numbers = concatenate(node.operand_data for node in self.nodes)
        self.local_grads = concatenate(node.partials for node in self.nodes)

    def locate(self, edge: int) -> tuple[Value, Op, int]:
        """Return the node that an edge leads to, its op, and which operand the edge is."""
        index = self.targets.item(edge) - len(self.inputs)
        return self.nodes[index], self.ops[index], edge - self.first_edges.item(index)

    def behind(self, edges: Sequence[int]) -> set[Value]:
        """Return the nodes and inputs from which some path leads through one of `edges`."""
        if not edges:
            return set()
        grads = self.chain_rule(np.ones_like(self.numbers), self.sources[edges])
        return set(itertools.compress(self.values, grads))

    def chain_rule(self, local_grads: np.ndarray, seeds: Iterable[int] = (-1,)) -> np.ndarray:
        """Backpropagate with these local gradients; return each input's and node's gradient.

        The pass starts with a gradient of 1 in the slots `seeds`, by default the output's.
        """
        edges = np.flatnonzero((self.sources != CONSTANT) & (local_grads != 0))[::-1]
        grads = [0.0] * len(self.values)
        for slot in seeds:
            grads[slot] = 1.0
        columns = (self.sources[edges], self.targets[edges], local_grads[edges])
        for source, target, local in zip(*(column.tolist() for column in columns)):
            if upstream := grads[target]:
                grads[source] += upstream * local
        return np.array(grads)

    @functools.cached_property
    def grads(self) -> np.ndarray:
        """The output's gradient with respect to each input and node, in the order of `values`."""
        return self.chain_rule(self.local_grads)

    @functools.cached_property
    def uncancelled(self) -> np.ndarray:
        """Each input's and node's gradient if every local gradient were made positive.

        No paths then cancel, so the true gradient's rounding error scales with this.
        """
        return self.chain_rule(abs(self.local_grads))

    @functools.cached_property
    def rounding(self) -> np.ndarray:
        """The rounding error to expect in each input and node, from its last digit and operands."""
        shifts = abs(self.numbers * self.local_grads)
        shifts[~np.isfinite(shifts)] = 0.0
        return np.asarray(ROUNDING * (abs(self.outputs) + np.bincount(self.targets, shifts)))

    @functools.cached_property
    def noise(self) -> float:
        """The rounding error to expect in the output. Independent errors add in squares."""
        shifts = (self.grads * self.rounding)[len(self.inputs) :]
        return math.hypot(*filter(math.isfinite, shifts.tolist()))

    @functools.cached_property
    def compensation(self) -> tuple[float, float]:
        """A pair: what additions rounded off the output, as in 1e20 + x, and its other error."""
        lost, shifts = [], (self.grads * self.rounding).tolist()
        for slot, node in enumerate(self.nodes, len(self.inputs)):
            if node.op in SUMS and math.isfinite(shifts[slot]):
                terms = map(operator.mul, node.partials, node.operand_data)
                lost.append(float(self.grads[slot]) * math.fsum([*terms, -node.output]))
                shifts[slot] = ROUNDING * lost[-1]
        return sum(lost), math.hypot(*filter(math.isfinite, shifts))


def concatenate(rows: Iterable[Iterable[float]]) -> np.ndarray:
    """Join rows of floats into one flat array."""
    return np.fromiter(itertools.chain.from_iterable(rows), float)
