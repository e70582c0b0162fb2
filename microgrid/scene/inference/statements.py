"""Inferring a user's statements: each is a quantity with the unnamed ops that serve only it."""

from collections import Counter
from collections.abc import Iterable, Sequence

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.cuts import Inputs, contracted
from microgrid.scene.graph import Graph, ancestors, in_order
from microgrid.scene.grouping import collated, grouped
from microgrid.scene.inference.neurons import ACTIVATIONS
from microgrid.scene.inference.runs import additions, as_items
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, block_of, kind_of, members_of, replaced

# Ops on arrays in one statement. Without a name to go by, that is about a layer's f(Wx + b).
_MOST_NAMED, _MOST_UNNAMED = 8, 3
_MOST_PEELED = 3
_EXPRESSIONS = {"op", "array", "statement"}


class Statements:
    """A grouper of nodes and array ops into statements, each of which becomes one box."""

    def __init__(self, structure: Structure) -> None:
        self.graph, self.structure = structure.graph, structure

    def of(self, items: Sequence[Item]) -> list[Item]:
        """Return the items grouped into statements: each a result with the unnamed ops it needs."""
        return self._absorbed(self._vectors(items))

    def within(self, items: Sequence[Item]) -> list[Item]:
        """Split one statement's items into smaller statements, each a result and the ops it needs.

        While they form only one, its final op or sum is set apart, to be listed last. If the rest
        still do not split after a few tries, they are returned ungrouped.
        """
        last: list[Item] = []
        for _ in range(_MOST_PEELED + 1):
            found = self._absorbed(items)
            if len(found) > 1 or len(items) == 1:
                return found + last
            *items, final = self._with_final_sum(items)
            last.insert(0, final)
        return [*items, *last]

    def is_named(self, item: Item) -> bool:
        """Check whether the user named any output of an item."""
        return any(self.structure.labels[node] for node in self.graph.leaving(members_of(item)))

    def _vectors(self, items: Sequence[Item]) -> list[Item]:
        """Return the items, with nodes that are independent entries of a vector made one part."""
        tensor_of = self.structure.tensor_of
        singles = (x for x in items if isinstance(x, Value) and x in tensor_of)
        entries = grouped(singles, tensor_of.__getitem__)
        vectors = [
            Part("statement", list(nodes))
            for nodes in entries.values()
            if nodes[1:] and self._independent(nodes)
        ]
        return replaced(items, vectors)

    def _independent(self, entries: list[Value]) -> bool:
        """Check that none of these nodes is computed from another of them."""
        first, inputs = min(node.serial for node in entries), self.graph.inputs
        sources = (x for node in entries for x in inputs[node])
        behind = ancestors(sources, lambda x: inputs[x] if x.serial > first else ())
        return behind.keys().isdisjoint(entries)

    def _absorbed(self, items: Sequence[Item]) -> list[Item]:
        """Return the items as statements, each unnamed one merged into its only user.

        A statement takes in only a few ops on arrays.
        """
        inputs = among(self.graph, items)
        users = collated((x, item) for item, sources in inputs.items() for x in sources)
        leaving = set(self.graph.leaving([node for item in items for node in members_of(item)]))
        head_of: dict[Item, Item] = {}
        room = Counter[Item]()  # for ops on arrays
        for item in reversed(list(inputs)):
            head, *others = {head_of[user] for user in users[item]} or [item]
            is_array_op = isinstance(item, Part)
            joins = (
                head is not item
                and not others
                and room[head] >= is_array_op
                and {kind_of(head), kind_of(item)} <= _EXPRESSIONS
                and not self.is_named(item)
                and leaving.isdisjoint(members_of(item))
                and (not _ends_a_layer(item, users[item]) or self.is_named(head))
            )
            if not joins:
                head = item
                room[head] = _MOST_NAMED if self.is_named(item) else _MOST_UNNAMED
            head_of[item] = head
            room[head] -= is_array_op
        groups = grouped(inputs, head_of.__getitem__)
        return as_items("statement", (groups[item] for item in inputs if item in groups))

    def _with_final_sum(self, items: Sequence[Item]) -> list[Item]:
        """Put items in topological order, with the final run of additions as one part."""
        inputs, labels = among(self.graph, items), self.structure.labels
        run = additions(self.graph, list(inputs)[-1], lambda x: x in inputs and not labels[x])
        sums = [Part("statement", run, operation="Σ")] if 1 < len(run) < len(items) else []
        return replaced(list(inputs), sums)


def among(graph: Graph, items: Sequence[Item], given: Sequence[Part] = ()) -> Inputs:
    """Return the inputs that each of these items has among the others, in topological order.

    The `given` parts come first, and have no inputs.
    """
    nodes = in_order(node for item in items for node in members_of(item))
    return contracted({node: graph.inputs[node] for node in nodes}, [*given, *items])


def _ends_a_layer(item: Item, users: Iterable[Item]) -> bool:
    """Check whether an item is an activation whose result goes into a product of matrices."""
    is_activation = getattr(block_of(item), "detail", None) in (*ACTIVATIONS, ops.maximum)
    return is_activation and any(x.name == "matmul" for x in filter(None, map(block_of, users)))
