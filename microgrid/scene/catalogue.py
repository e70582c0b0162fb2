"""Every vector and matrix that a graph is known to hold, named or not."""

import copy
from collections.abc import Iterable, Iterator, Sequence

from microgrid.core.blocks import Entries
from microgrid.engine import Value
from microgrid.scene.graph import Graph
from microgrid.scene.grouping import grouped
from microgrid.scene.labels import Labels
from microgrid.scene.neurons import Network
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.text import layer_mark


class Catalogue:
    """The vector or matrix that each node is an entry of, in `tensor_of`.

    A node belongs to the first of these that holds it: an array that the user named, a layer's W, b
    or a, the output of a block (the outermost first), or the input of a block.
    """

    def __init__(self, labels: Labels, network: Network) -> None:
        self._labels, self._graph = labels, network.graph
        self.tensor_of = dict(labels.tensors)
        blocks = sorted(network.tree.parts, key=lambda block: len(list(block.lineage())))
        for tensor in self._of_layers(network):
            nodes = [x for x in tensor.nodes.flat if x is not None]
            if len(nodes) == len(tensor.places):  # a bias that all share is one number
                self._add(tensor)
        for block in blocks:
            if block.shape:
                nodes = list(map(labels.by_serial.get, block.outputs))
                label = "p" if block.name == "softmax" else ""
                self._add_entries(label, Entries(nodes, block.numbers, block.shape))
        for block in blocks:
            if block.kind in ("call", "gate") and not any(block.outputs):
                self._add_results(network.tree.parts[block])
        for block in blocks:
            for entries in block.inputs if block.kind != "neuron" else ():
                if entries is not None and entries.shape:
                    self._add_entries("x" if block.kind == "layer" else "", entries)

    def on(self, graph: Graph) -> "Catalogue":
        """Return a copy of the catalogue for a graph that has some extra nodes."""
        catalogue = copy.copy(self)
        catalogue._graph = graph
        return catalogue

    def _add_entries(self, label: str, entries: Entries) -> None:
        """Add a block's input or output, unless one of its nodes already has an array or a name."""
        inside = [x for x in entries.nodes if x in self._graph.inputs]
        is_new = self.tensor_of.keys().isdisjoint(inside)
        if inside and is_new and self._labels.scalars.keys().isdisjoint(inside):
            self._add(self._labels.tensor(label, entries.nodes, entries.shape, entries.numbers))

    def _add_results(self, call: Part) -> None:
        """Add as one vector the results of a call that did not record its outputs."""
        if call.members[-1] not in self.tensor_of:
            nodes = [x for x in self._graph.leaving(call.members) if x not in self.tensor_of]
            if len(nodes) > 1:
                self._add_entries("", Entries(nodes, (), (len(nodes),)))

    def _add(self, tensor: Tensor) -> None:
        if self.tensor_of.keys().isdisjoint(tensor.places):
            self.tensor_of |= dict.fromkeys(tensor.places, tensor)

    def _of_layers(self, network: Network) -> Iterator[Tensor]:
        """Yield each layer's W, b and γ, and its output a on each sample."""
        neurons = (next(iter(uses)) for uses in network.uses.values())
        for layer, units in grouped(neurons, lambda unit: unit.layer).items():
            above = layer_mark(layer)
            weights = [w for unit in units for w in unit.weights]
            is_matrix = len({len(unit.weights) for unit in units}) == 1
            if is_matrix and len(weights) > 1:
                if units[0].index is not None:
                    yield self._tensor("W" + above, weights, (len(units), -1))
                # The w and u of tanh(w·h + u·x) are two named numbers, and no vector.
                elif self._labels.scalars.keys().isdisjoint(weights):
                    yield self._tensor("w", weights)
            if len(units) > 1:
                yield self._tensor("b" + above, [unit.bias for unit in units])
                if all(len(unit.extras) == 1 for unit in units):
                    yield self._tensor("γ" + above, [unit.extras[0] for unit in units])
        for units in network.layer_uses():
            is_in_matrix = len(getattr(units[0].a.block, "shape", ())) > 1  # that is the tensor
            if len(units) > 1 and not is_in_matrix:
                yield self._tensor("a" + layer_mark(units[0].layer), [unit.a for unit in units])

    def _tensor(
        self, label: str, entries: Sequence[Value | float], shape: tuple[int, ...] = (-1,)
    ) -> Tensor:
        return Tensor.of_operands(label, entries, shape, self._graph.values)

    def of_outputs(self, item: Item, outputs: Sequence[Value]) -> list[Tensor]:
        """Return the tensors that an item's `outputs` belong to.

        An array that the item made is returned whole, unused entries too; of any other, just the
        part.
        """
        members = set(item.members if isinstance(item, Part) else ())
        wholes = [(tensor, tensor.whole or tensor) for tensor in self.split(outputs)]
        return [whole if members.issuperset(whole.places) else part for part, whole in wholes]

    def owner_of(self, node: Value) -> Tensor | Value | None:
        """Return the known tensor that holds a node, else the node if it has a name, else None."""
        return self.tensor_of.get(node, node if node in self._labels.scalars else None)

    def split(self, nodes: Iterable[Value]) -> list[Tensor]:
        """Group nodes into a list of tensors, by the known array that each belongs to.

        A named number is a tensor by itself, and all the remaining nodes make one more.
        """
        known = grouped(nodes, self.owner_of)
        rest = known.pop(None, [])
        tensors = [
            key.around(found) if isinstance(key, Tensor) else self._tensor("", found, ())
            for key, found in known.items()
        ]
        if rest:
            tensors.append(self._tensor("", rest, (-1,) if len(rest) > 1 else ()))
        return tensors
