"""Neurons that the user wrote by hand with `mg.dot`."""

from collections.abc import Container, Iterator

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.graph import Graph
from microgrid.scene.scene import Unit

ACTIVATIONS = {
    *(ops.sigmoid, ops.tanh, ops.softplus, ops.sign),
    *(ops.relu, ops.leaky_relu, ops.elu, ops.swish),
}


def written_neurons(graph: Graph, recorded: Container[Value]) -> Iterator[Unit]:
    """Each `dot` on leaves that has a bias or a built-in activation, outside `recorded`."""
    units: dict[Value, Unit] = {}
    for node in graph.order:
        if node.op is ops.dot and node not in recorded:
            unit = unit_at(node)
            if unit and {*unit.weights, unit.bias}.isdisjoint(
                node_inputs(unit)
            ):  # w·w is a penalty
                units[node] = unit
        elif units and node.op in ACTIVATIONS:
            z = node.operands[0]
            if isinstance(z, Value) and z in units and graph.uses[z] == 1:
                units[z].members.append(node)
                units[z].activation = _symbol(node)
    # A bare w·x, with neither bias nor activation, may be any weighted sum.
    return (unit for unit in units.values() if unit.activation or isinstance(unit.bias, Value))


def unit_at(z: Value) -> Unit | None:
    """The neuron that starts at a `dot`, if its weights and its bias are plain parameters."""
    weights, inputs, bias = ops.split_dot(z.operands)
    parameters = [x for x in (*weights, bias) if isinstance(x, Value)]
    if not weights or not parameters or any(x.op for x in parameters):
        return None
    return Unit([z], z, weights, inputs, bias, z.operand_data)


def node_inputs(unit: Unit) -> list[Value]:
    return [x for x in unit.inputs if isinstance(x, Value)]


def _symbol(a: Value) -> str:
    assert a.op is not None
    learns_slope = a.op is ops.leaky_relu and len(a.inputs) > 1
    return "PReLU" if learns_slope else a.op.symbol
