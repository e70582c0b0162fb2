"""Name a network's parameters by layer and neuron, from the blocks that its graph recorded."""

from collections.abc import Collection, Iterable

from microgrid import ops
from microgrid.core.blocks import Block
from microgrid.engine import Value


def parameter_names(nodes: Iterable[Value], unnamed: Collection[Value]) -> dict[Value, str]:
    """As in "layer 1, neuron 0, w[2]". A parameter that is used again keeps its first name."""
    places: dict[Value, tuple[Block | None, str]] = {}
    layers: dict[Block | None, list[Block]] = {}  # of each network
    labels: dict[Block, tuple[Block | None, str]] = {}
    for node in nodes:
        if len(places) == len(unnamed):
            break
        neuron = node.block
        if neuron is None or neuron.kind != "neuron":
            continue
        if neuron in labels:  # its activation
            parameters = {x: "slope" for x in node.inputs if x in unnamed and x not in places}
        elif node.op is ops.dot:
            weights = node.operands[: len(node.operands) // 2]
            if all(x in places or x not in unnamed for x in (node.operands[0], node.operands[-1])):
                continue
            parameters = {x: f"w[{i}]" for i, x in enumerate(weights) if isinstance(x, Value)}
            if isinstance(bias := node.operands[-1], Value):
                parameters[bias] = "b"
            labels[neuron] = _label(neuron, layers, len(labels))
        else:
            continue
        network, label = labels[neuron]
        for x, role in parameters.items():
            if x in unnamed:
                places.setdefault(x, (network, f"{label}, {role}"))

    if len(layers) < 2:
        return {x: name for x, (_, name) in places.items()}
    prefixes = {network: f"network {i}, " for i, network in enumerate(layers, 1)}
    return {x: prefixes.get(network, "") + name for x, (network, name) in places.items()}


def _label(
    neuron: Block, layers: dict[Block | None, list[Block]], count: int
) -> tuple[Block | None, str]:
    around = {block.kind: block for block in reversed(list(neuron.lineage()))}
    layer, network = around.get("layer"), around.get("network")
    if layer is None:
        return None, f"neuron {count}"
    seen = layers.setdefault(network, [])
    if layer not in seen:
        seen.append(layer)
    (output,) = neuron.outputs
    return network, f"layer {seen.index(layer) + 1}, neuron {list(layer.outputs).index(output)}"
