"""Both passes of one graph, worked out once for a view. No `.grad` or `.data` is touched."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from math import isfinite

from microgrid.engine import Value, backpropagate, topological_order
from microgrid.scene.scene import Flag


class Graph:
    def __init__(self, root: Value, stored: bool = False) -> None:
        if not isinstance(root, Value):
            hint = "combine several with mg.sum" if isinstance(root, list | tuple) else "the output"
            raise TypeError(f"expected one Value ({hint}), got {type(root).__name__} {root!r:.60}")
        self.root = root
        self.stored = stored  # whether the gradients are those in `.grad`
        self.order = topological_order(root)
        self.inputs = {node: node.inputs for node in self.order}
        # Each node's number in the pass that made the graph, even if a leaf was updated since.
        self.values = {node: node.output for node in self.order}
        for node in self.order:
            self.values.update(node.inputs_as_used)

    @cached_property
    def reached(self) -> dict[Value, float]:
        """The gradient of each node that one reaches: none does behind a dead ReLU."""
        return backpropagate(self.order)

    @cached_property
    def grads(self) -> dict[Value, float]:
        if self.stored:
            return {node: node.grad for node in self.order}
        return dict.fromkeys(self.order, 0.0) | self.reached

    def tangents(self, source: Value) -> dict[Value, float]:
        """∂node/∂source for each node that it reaches: the same loop, with every edge turned."""
        uses = defaultdict(list)
        for node in self.order:
            for x, local in node.edges():
                uses[x].append((node, local))
        return backpropagate(self.order[::-1], uses.__getitem__, seeds={source: 1.0})

    def across(self, members: Sequence[Value]) -> dict[Value, float]:
        """∂(last member)/∂x for each x that it reaches, by paths through the members alone."""
        return backpropagate(members)

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter(chain.from_iterable(self.inputs.values()))

    @cached_property
    def faults(self) -> dict[Value, Flag]:
        """The nodes at which a number that is not finite first appears."""
        values, grads = self.values, self.grads
        if not all(map(isfinite, values.values())):
            return {
                node: "not finite"
                for node, inputs in self.inputs.items()
                if not isfinite(values[node]) and all(isfinite(values[x]) for x in inputs)
            }
        if all(map(isfinite, grads.values())):
            return {}
        return {
            node: "not finite going back"
            for node, grad in self.reached.items()
            if isfinite(grad) and not all(isfinite(grad * local) for _, local in node.edges())
        }
