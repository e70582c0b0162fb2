"""A scene under construction: what the presenters work with."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import count

from microgrid.engine import Value
from microgrid.scene.cuts import Cut
from microgrid.scene.names import Names
from microgrid.scene.scene import Box, BoxKind, Edge, Link, Parameter, add_number
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, members_of

_GIVEN: tuple[BoxKind, ...] = ("input", "constant")
_BOXES_OF_THEIR_OWN: tuple[BoxKind, ...] = ("constant", "neuron", "layer", "sum", "gate", "fold")


class Assembly:
    """A scene under construction. It starts with a named, empty box for each item of a cut.

    A `worked` scene is one that equations will refer to, so its titles use made-up names too.
    The names of an `outer` scene, which this one opens from, still hold.
    """

    def __init__(
        self, cut: Cut, structure: Structure, worked: bool, outer: Names | None = None
    ) -> None:
        self.cut, self.structure, self.graph = cut, structure, structure.graph
        self.worked = worked
        self.boxes = {item: self._bare_box(i, item) for i, item in enumerate(cut.inputs)}
        self.owner = {node: box for box in self.boxes.values() for node in box.members}
        self.order = list(self.boxes.values())  # which the boxes of views join later
        self.edges: list[Edge] = []
        self._edge_numbers = count()
        self.names = Names(structure, self.boxes, cut.level, outer)

    def _bare_box(self, place: int, item: Item) -> Box:
        box = Box(f"n{place}", self._kind(item), members=members_of(item))
        box.outputs = self.graph.leaving(box.members) if box.kind != "input" else box.members
        if isinstance(item, Part):
            box.units, box.tensors = item.units, item.tensors
        if not box.tensors and (box.kind == "block" or self.cut.level == "blocks"):
            # An array that the item made shows whole, with its unused entries.
            made = box.members if isinstance(item, Part) else ()
            box.tensors = self.structure.split(box.outputs, made)
        gives_one = len(box.outputs) == 1 and not any(x.shape for x in box.tensors)
        if gives_one and not (isinstance(item, Part) and item.constants):
            (box.node,) = box.outputs
            box.value, box.grad = self.graph.values[box.node], self.graph.grads[box.node]
        return box

    def _kind(self, item: Item) -> BoxKind:
        if isinstance(item, Value):
            return "op" if item.op else "input"
        own = _GIVEN if self.cut.level == "blocks" else _BOXES_OF_THEIR_OWN
        return item.kind if item.kind in own else "block"

    @cached_property
    def giving(self) -> dict[Value, Box]:
        """The boxes whose output is a single number, by the node of that number."""
        return {box.node: box for box in self.order if box.node is not None}

    def sources(self, item: Item) -> list[Box]:
        """Return the boxes that an item takes its inputs from, each once."""
        return [self.boxes[x] for x in dict.fromkeys(self.cut.inputs[item])]

    def edges_into(self, box: Box) -> list[Edge]:
        return [edge for edge in self.edges if edge.target is box]

    def edge(self, source: Box, target: Box, local: float | None = None) -> Edge:
        """Add an edge to the scene, and return it."""
        self.edges.append(Edge(f"e{next(self._edge_numbers)}", source, target, local))
        return self.edges[-1]

    def link(self, box: Box, link: Link) -> None:
        """Add a link to a box, and if its source has a box, an edge with its local gradient."""
        if source := self.giving.get(link.source):
            link.edge = self.edge(source, box, link.local)
            if link.local is not None:
                add_number(link.edge, "local", "local", [link.local])
        box.links.append(link)

    def link_across(self, box: Box, members: Sequence[Value], inputs: Iterable[Value]) -> None:
        """Link a box's output to each of these inputs, by the local gradient across `members`."""
        local_grads = self.graph.across(members)
        for x in inputs:
            self.link(box, Link(x, box.node, local_grads.get(x, 0.0), flat=x not in local_grads))

    def add_value_and_grad(self, box: Box) -> None:
        add_number(box, "value", "value", [self.graph.values[node] for node in box.outputs])
        add_number(box, "grad", "grad", [self.graph.grads[node] for node in box.outputs])

    def parameter(self, x: Value | float, name: str = "") -> Parameter:
        """Return a `Parameter` with the name, value and gradient of the weight or bias x.

        A plain number has no gradient, and is called `name`.
        """
        if not isinstance(x, Value):
            return Parameter(name, False, None, float(x), None, shared=False)
        graph, named = self.graph, bool(self.names.labels[x]) and not self.names.goes_by_place(x)
        shared = graph.uses[x] > 1
        return Parameter(self.names[x], named, x, graph.values[x], graph.grads[x], shared)
