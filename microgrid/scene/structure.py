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
    """Indices in names count from `start`."""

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
        """The same parts, in forward mode."""
        structure = copy.copy(self)
        structure.graph = self.graph.seeded(source)
        return structure

    def on(self, graph: Graph) -> "Structure":
        """The same parts, in a graph that has some nodes more."""
        structure = copy.copy(self)
        structure.graph, structure.catalogue = graph, self.catalogue.on(graph)
        return structure

    def with_open_gates(self) -> "Structure":
        if not self.tree.of_kind("gate"):
            return self
        graph = Graph(self.graph.outputs, self.graph.stored, open_gates=True)
        return Structure(graph, self._names, self.start)
