"""A scene under construction: what the presenters work with."""

from functools import cached_property

from microgrid.engine import Value
from microgrid.scene.cuts import Cut
from microgrid.scene.labels import Labels
from microgrid.scene.names import Names
from microgrid.scene.neurons import Network
from microgrid.scene.scene import Box, Edge, Parameter, add_number
from microgrid.scene.tree import Item, Part, members_of


class Assembly:
    """A bare box for each item of a cut, with its outputs and its name.

    A `worked` scene is one that equations will refer to, so its titles use made-up names too.
    """

    def __init__(self, cut: Cut, network: Network, labels: Labels, worked: bool) -> None:
        self.cut, self.graph, self.worked = cut, network.graph, worked
        self.boxes = {item: _bare_box(i, item) for i, item in enumerate(cut.inputs)}
        self.owner = {node: box for box in self.boxes.values() for node in box.members}
        self.edges: list[Edge] = []
        self._find_outputs()
        self.names = Names(labels, network, self.boxes, cut.level)

    def _find_outputs(self) -> None:
        owner, used = self.owner, {self.graph.root}
        for node, box in owner.items():
            used.update([x for x in self.graph.inputs[node] if owner.get(x) is not box])
        for item, box in self.boxes.items():
            box.outputs = [node for node in box.members if node in used]
            if len(box.outputs) == 1 and not (isinstance(item, Part) and item.constants):
                (box.node,) = box.outputs
                box.value, box.grad = self.graph.values[box.node], self.graph.grads[box.node]

    @cached_property
    def giving(self) -> dict[Value, Box]:
        """The boxes that give out one number, by its node."""
        return {box.node: box for box in self.boxes.values() if box.node is not None}

    def sources(self, item: Item) -> list[Box]:
        return [self.boxes[x] for x in dict.fromkeys(self.cut.inputs[item])]

    def edge(self, source: Box, target: Box, local: float | None = None) -> Edge:
        self.edges.append(Edge(f"e{len(self.edges)}", source, target, local))
        return self.edges[-1]

    def labelled_edge(self, source: Box, target: Box, local: float) -> Edge:
        edge = self.edge(source, target, local)
        add_number(edge, "local", "local", [local])
        return edge

    def add_value_and_grad(self, box: Box) -> None:
        add_number(box, "value", "value", [self.graph.values[node] for node in box.outputs])
        add_number(box, "grad", "grad", [self.graph.grads[node] for node in box.outputs])

    def parameter(self, x: Value | float, name: str = "") -> Parameter:
        """`name` is for a plain number."""
        if not isinstance(x, Value):
            return Parameter(name, False, None, float(x), None, shared=False)
        graph, named = self.graph, bool(self.names.labels[x])
        return Parameter(
            self.names[x], named, x, graph.values[x], graph.grads[x], graph.uses[x] > 1
        )


def _bare_box(i: int, item: Item) -> Box:
    if isinstance(item, Value):
        return Box(f"n{i}", "op" if item.op else "input", members=members_of(item))
    assert item.kind not in ("network", "loss", "array", "record", "line", "call", "turn")
    return Box(f"n{i}", item.kind, members=item.members, units=item.units)
