"""Every vector and matrix that a graph is known to hold, named or not."""

from collections.abc import Iterator

from microgrid.core.blocks import Entries
from microgrid.engine import Value
from microgrid.scene.neurons import Network
from microgrid.scene.tensors import Tensor
from microgrid.symbolic.text import layer_mark


def known_tensors(network: Network) -> dict[Value, Tensor]:
    """Return the vector or matrix that each node is an entry of.

    A node belongs to the first of these that holds it: an array that the user named, a layer's W, b
    or a, the output of a block (the outermost first), or the input of a block.
    """
    labels = network.labels
    tensor_of = dict(labels.tensors)
    for tensor in _of_layers(network):
        size = sum(x is not None for x in tensor.nodes.flat)
        is_array = size > 1 and len(tensor.places) == size  # a bias that all share is one number
        if is_array and tensor_of.keys().isdisjoint(tensor.places):
            tensor_of |= dict.fromkeys(tensor.places, tensor)
    for label, entries in _of_blocks(network):
        nodes = entries.nodes
        if entries.shape and not any(x in tensor_of or x in labels.scalars for x in nodes):
            tensor = labels.tensor(label, entries)
            tensor_of |= dict.fromkeys(tensor.places, tensor)
    return tensor_of


def _of_layers(network: Network) -> Iterator[Tensor]:
    """Yield each layer's W, b and γ, and its output a on each sample."""
    values = network.graph.values
    for letter, units, rows in network.parameter_tables():
        entries = [x for row in rows for x in row]
        if units[0].index is None:
            # The w and u of tanh(w·h + u·x) are two named numbers, and no vector.
            if network.labels.scalars.keys().isdisjoint(entries):
                yield Tensor.of(letter.lower(), entries, (-1,), values)
        elif len(set(map(len, rows))) == 1:
            shape = (len(rows), -1) if letter == "W" else (-1,)
            yield Tensor.of(letter + layer_mark(units[0].layer), entries, shape, values)
    for units in network.layer_uses():
        is_in_matrix = len(getattr(units[0].a.block, "shape", ())) > 1  # that is the tensor
        if units[1:] and not is_in_matrix:
            yield Tensor.of("a" + layer_mark(units[0].layer), [x.a for x in units], (-1,), values)


def _of_blocks(network: Network) -> Iterator[tuple[str, Entries]]:
    """Yield the outputs of the recorded blocks and then their inputs, each with its usual name."""
    blocks = sorted(network.tree.parts, key=lambda block: len(list(block.lineage())))
    for block in blocks:
        yield "p" if block.name == "softmax" else "", network.labels.outputs_of(block)
    for block in blocks:
        for entries in filter(None, block.inputs if block.kind != "neuron" else ()):
            yield "x" if block.kind == "layer" else "", entries
