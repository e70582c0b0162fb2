"""All that is known of one graph, from which any number of scenes are cut."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from microgrid.engine import Value
from microgrid.scene.catalogue import known_tensors
from microgrid.scene.graph import Graph
from microgrid.scene.grouping import grouped
from microgrid.scene.labels import Labels
from microgrid.scene.neurons import Network
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Tree


class Structure:
    """A graph with its tree of blocks, its names and its neurons. Indices count from `start`."""

    def __init__(self, graph: Graph, names: Mapping[str, Any] | None, start: int = 0) -> None:
        if start not in (0, 1) or not isinstance(start, int):
            raise ValueError(f"start is where indices begin, 0 or 1, not {start!r}")
        self.graph, self.start = graph, start
        self.tree, self.labels = Tree(graph), Labels(graph, names, start)
        self.network = Network(graph, self.tree, self.labels)

    @cached_property
    def tensor_of(self) -> dict[Value, Tensor]:
        """The vector or matrix that each node is known to be an entry of."""
        return known_tensors(self.network)

    def on(self, graph: Graph) -> "Structure":
        """Return a copy for the same graph in forward mode, or with some extra nodes."""
        structure = copy.copy(self)
        structure.graph = graph
        return structure

    def seeded(self, source: Value) -> "Structure":
        """Return a copy in forward mode, for the pass that starts from `source`."""
        return self.on(self.graph.seeded(source))

    def owner_of(self, node: Value) -> Tensor | Value | None:
        """Return the known tensor that holds a node, else the node if it has a name, else None."""
        return self.tensor_of.get(node, node if node in self.labels.scalars else None)

    def split(self, nodes: Iterable[Value], whole: Iterable[Value] = ()) -> list[Tensor]:
        """Group nodes into a list of tensors, by the known array that each belongs to.

        An array whose nodes are all in `whole` keeps its unused entries. A named number is a tensor
        by itself, and all the remaining nodes make one more.
        """
        groups, covers = grouped(nodes, self.owner_of), set(whole).issuperset
        return [
            (owner if covers(owner.places) else owner.cut_to(found))
            if isinstance(owner, Tensor)
            else Tensor.of("", found, (-1,) if found[1:] else (), self.graph.values)
            for owner, found in sorted(groups.items(), key=lambda group: group[0] is None)
        ]
