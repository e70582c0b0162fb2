"""The lines that a user would have written: a quantity, with the unnamed ops that only serve it."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.catalogue import Catalogue
from microgrid.scene.cuts import Inputs, closing
from microgrid.scene.graph import Graph
from microgrid.scene.inference.neurons import ACTIVATIONS
from microgrid.scene.labels import Labels
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item, Part, members_of

# Ops on arrays in one statement. Without a name to go by, that is about a layer's f(Wx + b).
_MOST_NAMED, _MOST_UNNAMED = 8, 3
_MOST_PEELED = 3


class Statements:
    def __init__(self, graph: Graph, labels: Labels, catalogue: Catalogue) -> None:
        self.graph, self.labels, self.catalogue = graph, labels, catalogue

    def of(self, items: Sequence[Item]) -> list[Item]:
        return self._absorbed(self._vectors(items))

    def within(self, items: Sequence[Item]) -> list[Item]:
        """The same for what was itself one statement: its entries, or the terms of its last ops."""
        found = self._absorbed(items)
        last: list[Item] = []
        while len(found) == 1 and len(last) < _MOST_PEELED and len(items) > 1:
            *items, final = self._with_final_sum(items)
            last.insert(0, final)
            found = self._absorbed(items)
        return found + last if len(found) > 1 else [*items, *last]

    def is_named(self, item: Item) -> bool:
        return any(self.labels[node] for node in self.graph.leaving(members_of(item)))

    def _vectors(self, items: Sequence[Item]) -> list[Item]:
        """Single nodes that are the entries of one vector, and independent, become one part."""
        entries = defaultdict[Tensor, list[Value]](list)
        for item in items:
            if isinstance(item, Value) and item in self.catalogue.tensor_of:
                entries[self.catalogue.tensor_of[item]].append(item)
        vectors = [
            nodes for nodes in entries.values() if len(nodes) > 1 and self._independent(nodes)
        ]
        inside = {node for nodes in vectors for node in nodes}
        kept = [item for item in items if item not in inside]
        return kept + [Part("statement", list(nodes)) for nodes in vectors]

    def _independent(self, entries: list[Value]) -> bool:
        first, seen = min(node.serial for node in entries), set[Value]()
        waiting = [x for node in entries for x in self.graph.inputs[node]]
        while waiting:
            if (node := waiting.pop()).serial >= first and node not in seen:
                seen.add(node)
                waiting += self.graph.inputs[node]
        return seen.isdisjoint(entries)

    def _absorbed(self, items: Sequence[Item]) -> list[Item]:
        inputs = among(self.graph, items)
        users = defaultdict[Item, set[Item]](set)
        for item, sources in inputs.items():
            for x in sources:
                users[x].add(item)
        leaving = set(self.graph.leaving([node for item in items for node in members_of(item)]))
        head_of: dict[Item, Item] = {}
        room = Counter[Item]()  # for ops on arrays
        for item in reversed(list(inputs)):
            head, *others = {head_of[user] for user in users[item]} or [item]
            is_array_op = isinstance(item, Part)
            fits = head is not item and not others and room[head] >= is_array_op
            if fits and not self.is_named(head) and _ends_a_layer(item, users[item]):
                fits = False
            if not (fits and _is_expression(head) and self._only_serves(item, leaving)):
                head = item
                room[head] = _MOST_NAMED if self.is_named(item) else _MOST_UNNAMED
            head_of[item] = head
            room[head] -= is_array_op
        groups = defaultdict[Item, list[Item]](list)
        for item in inputs:
            groups[head_of[item]].append(item)
        heads = [item for item in inputs if head_of[item] is item]
        return [
            head if len(groups[head]) == 1 else Part("statement", groups[head]) for head in heads
        ]

    def _only_serves(self, item: Item, leaving: Container[Value]) -> bool:
        if not _is_expression(item) or self.is_named(item):
            return False
        return not any(node in leaving for node in members_of(item))

    def _with_final_sum(self, items: Sequence[Item]) -> list[Item]:
        """In topological order, with a last run of additions as one part."""
        ordered, graph = list(among(self.graph, items)), self.graph
        inside, run = set(ordered), ordered[-1:]
        while isinstance(node := run[-1], Value) and graph.definition(node).op is ops.add:
            earlier = graph.inputs[node][0]
            adds = graph.definition(earlier).op is ops.add and not self.labels[earlier]
            if not (adds and earlier in inside and graph.uses[earlier] == 1):
                break
            run.append(earlier)
        if len(run) in (1, len(ordered)):
            return ordered
        taken = set(run)
        return [
            *(x for x in ordered if x not in taken),
            Part("statement", run[::-1], operation="Σ"),
        ]


def among(graph: Graph, items: Sequence[Item]) -> Inputs:
    """How these items use each other."""
    inside = {node for item in items for node in members_of(item)}
    nodes = sorted(inside, key=lambda node: node.serial)
    inputs = {node: [x for x in graph.inputs[node] if x in inside] for node in nodes}
    return closing(inputs, [item for item in items if isinstance(item, Part)])


def _ends_a_layer(item: Item, users: set[Item]) -> bool:
    """Whether this is an activation that a product of matrices goes on from."""
    block, *later = (x.block if isinstance(x, Part) else None for x in (item, *users))
    if block is None or block.kind != "array" or block.detail not in (*ACTIVATIONS, ops.maximum):
        return False
    return any(x is not None and x.name == "matmul" for x in later)


def _is_expression(item: Item) -> bool:
    return isinstance(item, Value) or item.kind in ("array", "statement")
