"""Name a network's parameters by layer and neuron, from the blocks that its graph recorded."""

from collections.abc import Collection, Iterable
from typing import Any

from microgrid import ops
from microgrid.core.blocks import Block
from microgrid.engine import Value


def parameter_names(nodes: Iterable[Value], unnamed: Collection[Value]) -> dict[Value, str]:
    """Name each unnamed parameter by its first use, such as "layer 1, neuron 0, w[2]"."""
    places: dict[Any, tuple[Block, str]] = {}
    for node in nodes:
        if len(places) == len(unnamed):
            break
        if node.block and node.block.kind == "neuron":
            *factors, last = node.operands
            roles = {x: f"w[{i}]" for i, x in enumerate(factors[: len(factors) // 2])}
            roles[last] = "b" if node.op is ops.dot else "slope"  # of a PReLU
            for x, role in roles.items():
                if x in unnamed:
                    places.setdefault(x, (node.block, role))
    labels = _neuron_labels(dict.fromkeys(neuron for neuron, _ in places.values()))
    return {x: f"{labels[neuron]}, {role}" for x, (neuron, role) in places.items()}


def _neuron_labels(neurons: Iterable[Block]) -> dict[Block, str]:
    """Label each neuron by its layer and position, and by its network if there are several."""
    networks: dict[Block | None, dict[Block, int]] = {}  # the number of each one's layers
    labels = {}
    for count, neuron in enumerate(neurons):
        around = {block.kind: block for block in reversed(list(neuron.lineage()))}
        labels[neuron] = f"neuron {count}"
        if layer := around.get("layer"):
            layers = networks.setdefault(network := around.get("network"), {})
            (output,) = neuron.outputs
            labels[neuron] = (
                f"network {list(networks).index(network) + 1}, "
                f"layer {layers.setdefault(layer, len(layers) + 1)}, "
                f"neuron {list(layer.outputs).index(output)}"
            )
    redundant = "network 1, " if len(networks) == 1 else ""
    return {neuron: label.removeprefix(redundant) for neuron, label in labels.items()}
