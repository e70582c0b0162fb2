"""Both passes of one graph, worked out once for a view. No `.grad` or `.data` is touched."""

from collections import Counter
from functools import cached_property
from itertools import chain
from math import isfinite

from microgrid.engine import Value, backpropagate, topological_order
from microgrid.scene.scene import Flag


class Record:
    def __init__(self, root: Value, stored: bool = False) -> None:
        if not isinstance(root, Value):
            hint = "combine several with mg.sum" if isinstance(root, list | tuple) else "the output"
            raise TypeError(f"expected one Value ({hint}), got {type(root).__name__} {root!r:.60}")
        self.root = root
        self.stored = stored  # whether the gradients are those in `.grad`
        self.order = topological_order(root)
        self.grads = dict.fromkeys(self.order, 0.0) | backpropagate(self.order)
        self.inputs = {node: node.inputs for node in self.order}
        # Each node's number in the pass that made the graph, even if a leaf was updated since.
        self.values = {node: node.output for node in self.order}
        for node in self.order:
            self.values.update(node.inputs_as_used)
        if stored:
            self.grads = {node: node.grad for node in self.order}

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
            for node in self.order
            if isfinite(grads[node])
            and not all(isfinite(grads[node] * local) for local in node.local_grads)
        }
