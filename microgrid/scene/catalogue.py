"""Every vector and matrix that a graph is known to hold, named or not."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from microgrid.core.blocks import Entries
from microgrid.engine import Value
from microgrid.scene.graph import Graph
from microgrid.scene.labels import Labels
from microgrid.scene.neurons import Network
from microgrid.scene.scene import Unit
from microgrid.scene.tensors import Tensor
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.text import superscript


class Catalogue:
    """A node belongs to the first of these that holds it: an array that the user named, a layer's
    W, b or a, the output of a block (the outermost first), or the input of one.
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
        """The same tensors, in a graph that has some nodes more."""
        catalogue = copy.copy(self)
        catalogue._graph = graph
        return catalogue

    def _add_entries(self, label: str, entries: Entries) -> None:
        inside = [x for x in entries.nodes if x in self._graph.inputs]
        is_new = self.tensor_of.keys().isdisjoint(inside)
        if inside and is_new and self._labels.scalars.keys().isdisjoint(inside):
            self._add(self._labels.tensor(label, entries.nodes, entries.shape, entries.numbers))

    def _add_results(self, call: Part) -> None:
        """What a call gave out unseen, in the order in which it was made."""
        if call.members[-1] not in self.tensor_of:
            nodes = [x for x in self._graph.leaving(call.members) if x not in self.tensor_of]
            if len(nodes) > 1:
                self._add_entries("", Entries(nodes, (), (len(nodes),)))

    def _add(self, tensor: Tensor) -> None:
        if self.tensor_of.keys().isdisjoint(tensor.places):
            self.tensor_of |= dict.fromkeys(tensor.places, tensor)

    def _of_layers(self, network: Network) -> Iterator[Tensor]:
        neurons = defaultdict[int, dict[int | None, Unit]](dict)
        for unit in network.units:
            neurons[unit.layer].setdefault(unit.index, unit)
        for layer, by_index in neurons.items():
            units, above = list(by_index.values()), superscript(layer) if layer else ""
            if (
                len({len(unit.weights) for unit in units}) == 1
                and len(units[0].weights) * len(units) > 1
            ):
                shape = len(units), len(units[0].weights)
                weights = [w for unit in units for w in unit.weights]
                lone = units[0].index is None
                # The w and u of tanh(w·h + u·x) are two named numbers, and no vector.
                if not lone or self._labels.scalars.keys().isdisjoint(weights):
                    yield self._tensor("w" if lone else "W" + above, weights, shape[lone:])
            if len(units) > 1:
                yield self._tensor("b" + above, [unit.bias for unit in units], (len(units),))
            if len(units) > 1 and all(len(unit.extras) == 1 for unit in units):
                yield self._tensor("γ" + above, [x.extras[0] for x in units], (len(units),))
        for units in network.layer_uses():
            above = superscript(units[0].layer) if units[0].layer else ""
            is_in_matrix = len(getattr(units[0].a.block, "shape", ())) > 1  # that is the tensor
            if len(units) > 1 and not is_in_matrix:
                yield self._tensor("a" + above, [unit.a for unit in units], (len(units),))

    def _tensor(
        self, label: str, entries: Sequence[Value | float], shape: tuple[int, ...]
    ) -> Tensor:
        nodes = [x if isinstance(x, Value) else None for x in entries]
        numbers = [0.0 if isinstance(x, Value) else x for x in entries]
        return Tensor.of(label, nodes, shape, self._graph.values, numbers)

    def of_outputs(self, item: Item, outputs: Sequence[Value]) -> list[Tensor]:
        """What an item gives out. An array that it makes shows whole, however little is used."""
        members = set(item.members if isinstance(item, Part) else ())
        wholes = [(tensor, tensor.whole or tensor) for tensor in self.split(outputs)]
        return [whole if members.issuperset(whole.places) else part for part, whole in wholes]

    def split(self, nodes: Iterable[Value]) -> list[Tensor]:
        """These nodes as parts of known tensors, named numbers, and one vector of the rest."""
        known, rest = defaultdict[Tensor | Value, list[Value]](list), []
        for node in nodes:
            if node in self.tensor_of:
                known[self.tensor_of[node]].append(node)
            elif node in self._labels.scalars:
                known[node].append(node)
            else:
                rest.append(node)
        tensors = [
            key.around(found) if isinstance(key, Tensor) else self._tensor("", found, ())
            for key, found in known.items()
        ]
        if rest:
            tensors.append(self._tensor("", rest, (len(rest),) if len(rest) > 1 else ()))
        return tensors
