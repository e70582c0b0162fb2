"""The boxes of a network: a neuron, a plain number that it takes, and a layer."""

from collections import Counter
from collections.abc import Sequence

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.grouping import grouped
from microgrid.scene.presenters.folds import link_across
from microgrid.scene.scene import Box, Edge, Link, Unit, add_number
from microgrid.scene.tree import Part
from microgrid.symbolic.text import counted


def present_constant(_: Assembly, box: Box, part: Part) -> None:
    (box.value,) = part.constants
    add_number(box, "value", "value", part.constants)


def present_neuron(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in a neuron's box with its bias, z, a, slope and δ, and add its weighted edges."""
    (unit,), values, grads = box.units, assembly.graph.values, assembly.graph.grads
    box.operation, box.flag = unit.activation or "linear", unit.flag
    box.bias = bias = assembly.parameter(unit.bias)
    box.parameters = list(map(assembly.parameter, unit.extras))
    add_number(box, "bias", "parameter", [bias.value], "b", of_parameter=True)
    for i, extra in enumerate(box.parameters):
        add_number(box, f"extra{i}", "parameter", [extra.value], extra.name, of_parameter=True)
    if unit.activation:
        add_number(box, "z", "value", [values[unit.z]], "z")
        add_number(box, "value", "value", [values[unit.a]], "a")
        add_number(box, "grad", "grad", [grads[unit.a]], "∂/∂a")
        add_number(box, "slope", "local", [unit.slope], "f′(z)")
    else:
        add_number(box, "value", "value", [values[unit.a]], "z = a")
    add_number(box, "delta", "grad", [grads[unit.z]], "δ")
    if bias.grad is not None and (bias.shared or assembly.graph.stored):  # otherwise it is δ
        caption = "∂/∂b" if assembly.graph.stored else "Σ ∂/∂b"
        add_number(box, "bias-grad", "grad", [bias.grad], caption, of_parameter=True)
    for i, extra in enumerate(box.parameters):
        caption = f"∂/∂{extra.name}"
        add_number(box, f"extra{i}-grad", "grad", [extra.grad or 0.0], caption, of_parameter=True)
    weighted = _weighted_edges(assembly, box, part)
    _link_activation(assembly, box, unit)
    _link_weighted_sum(assembly, box, unit, weighted)


def _weighted_edges(assembly: Assembly, box: Box, part: Part) -> dict[int, Edge]:
    """Add an edge with its weight from each input that has a box. Return them by position."""
    (unit,), edges = box.units, {}
    constants = {
        x.constant[0]: assembly.boxes[x]
        for x in assembly.cut.inputs[part]
        if isinstance(x, Part) and x.constant
    }
    for i, (w, x) in enumerate(zip(unit.weights, unit.inputs)):
        if source := assembly.giving.get(x) if isinstance(x, Value) else constants.get(i):
            weight = assembly.parameter(w, assembly.names.of_weight(unit, i))
            edge = edges[i] = assembly.edge(source, box, unit.slope * unit.operand_data[i])
            edge.position, edge.weight = i, weight
            add_number(edge, "weight", "parameter", [weight.value], of_parameter=True)
            if weight.shared and not assembly.graph.stored:
                delta = assembly.graph.reached.get(unit.z)
                x_data = unit.operand_data[len(unit.weights) + i]
                add_number(edge, "weight-share", "grad", [0.0 if delta is None else delta * x_data])
            if weight.grad is not None:
                add_number(edge, "weight-grad", "grad", [weight.grad], of_parameter=True)
    return edges


def _link_activation(assembly: Assembly, box: Box, unit: Unit) -> None:
    """Link a neuron's a back to its z, and to anything else that the activation takes."""
    members = unit.activation_members
    if not members:
        return
    local_grads, inside = assembly.graph.across(members), set(members)
    taken = [unit.z, *(x for node in members for x in assembly.graph.inputs[node])]
    for x in dict.fromkeys(x for x in taken if x not in inside):
        local, source = local_grads.get(x, 0.0), assembly.giving.get(x)
        edge = assembly.labelled_edge(source, box, local) if source else None
        box.links.append(Link(x, unit.a, local, edge=edge, flat=x not in local_grads))


def _link_weighted_sum(assembly: Assembly, box: Box, unit: Unit, edges: dict[int, Edge]) -> None:
    """Link a neuron's z back to its weights, its bias and its inputs, in that order."""
    size = len(unit.weights)
    operands = [*unit.weights, *unit.inputs, unit.bias]
    local_grads = ops.dot.partials(None, *unit.operand_data)
    for i in [*range(size), 2 * size, *range(size, 2 * size)]:
        if isinstance(x := operands[i], Value):
            edge = edges.get(i % size) if i < 2 * size else None
            box.links.append(Link(x, unit.z, local_grads[i], i, edge))


def present_layer(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in a layer's box with its W, z, a and δ, and link it to its inputs."""
    units, graph = box.units, assembly.graph
    neurons = grouped(units, lambda unit: unit.neuron).values()
    samples = max(map(len, neurons))
    box.operation = activations(units)
    size = counted(len(neurons), "neuron")
    # A neuron counts as dead or saturated only if it is so on every sample.
    flags = [{unit.flag for unit in uses} for uses in neurons]
    box.unit_flags = Counter(flag for flag, *others in flags if flag and not others)
    box.holds = [size if samples == 1 else f"{size} × {counted(samples, 'sample')}"]
    if len(neurons) in box.unit_flags.values():
        (box.flag,) = box.unit_flags
    weights = [w for first, *_ in neurons for w in first.weights]
    weight_grads = [graph.grads[w] for w in weights if isinstance(w, Value)]
    numbers = [w for first, *_ in neurons for w in ops.split_dot(first.operand_data)[0]]
    add_number(box, "weight", "parameter", numbers, "W", of_parameter=True)
    add_number(box, "z", "value", [graph.values[unit.z] for unit in units], "z")
    add_number(box, "value", "value", [graph.values[unit.a] for unit in units], "a")
    add_number(box, "delta", "grad", [graph.grads[unit.z] for unit in units], "δ")
    add_number(box, "weight-grad", "grad", weight_grads, "∂/∂W", of_parameter=True)
    link_across(assembly, box, part)


def activations(units: Sequence[Unit]) -> str:
    """List the distinct activations of these neurons, as the title of their box."""
    return ", ".join(dict.fromkeys(unit.activation or "linear" for unit in units))
