"""All that is known of one graph, from which any number of scenes are cut."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from microgrid.engine import Value
from microgrid.scene.catalogue import Catalogue
from microgrid.scene.graph import Graph
from microgrid.scene.labels import Labels
from microgrid.scene.neurons import Network
from microgrid.scene.outline import Outline
from microgrid.scene.tree import Tree


class Structure:
    """A graph with its tree of blocks, its names and its neurons. Indices count from `start`."""

    def __init__(self, graph: Graph, names: Mapping[str, Any] | None, start: int = 0) -> None:
        if start not in (0, 1) or not isinstance(start, int):
            raise ValueError(f"start is where indices begin, 0 or 1, not {start!r}")
        self.graph, self._names, self.start = graph, names, start
        self.tree, self.labels = Tree(graph), Labels(graph, names, start)
        self.network = Network(graph, self.tree, self.labels)

    @cached_property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.labels, self.network)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.network, self.labels, self.catalogue)

    def seeded(self, source: Value) -> "Structure":
        """Return a copy in forward mode, for the pass that starts from `source`."""
        structure = copy.copy(self)
        structure.graph = self.graph.seeded(source)
        return structure

    def on(self, graph: Graph) -> "Structure":
        """Return a copy for a graph that has some extra nodes."""
        structure = copy.copy(self)
        structure.graph, structure.catalogue = graph, self.catalogue.on(graph)
        return structure

    def with_open_gates(self) -> "Structure":
        """Return the structure of the same outputs with the insides of their gates included."""
        if not self.tree.of_kind("gate"):
            return self
        graph = Graph(self.graph.outputs, self.graph.stored, open_gates=True)
        return Structure(graph, self._names, self.start)
