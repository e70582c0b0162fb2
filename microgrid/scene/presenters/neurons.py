"""The boxes of a network: a neuron, a plain number that it takes, and a layer."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.grouping import grouped
from microgrid.scene.presenters.folds import link_across
from microgrid.scene.scene import Box, Edge, Link, Unit, add_number
from microgrid.scene.tree import Part
from microgrid.symbolic.text import counted, dotted

_PLACES_OF_TANGENTS = {"slope": 1, "delta": 2, "grad": 3}


def present_constant(_: Assembly, box: Box, part: Part) -> None:
    (box.value,) = part.constants
    add_number(box, "value", "value", part.constants)


def present_neuron(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in a neuron's box with its bias, z, a, slope and δ, and add its weighted edges."""
    (unit,), graph, add = box.units, assembly.graph, partial(add_number, box)
    is_forward = graph.mode == "forward"
    box.operation, box.flag = activations(box.units), unit.flag
    box.bias = bias = assembly.parameter(unit.bias)
    box.parameters = list(map(assembly.parameter, unit.extras))
    add("bias", "parameter", [bias.value], "b", of_parameter=True)
    for i, extra in enumerate(box.parameters):
        add(f"extra{i}", "parameter", [extra.value], extra.name, of_parameter=True)
    if unit.activation:
        add("z", "value", [graph.values[unit.z]], "z")
    add("value", "value", [graph.values[unit.a]], "a" if unit.activation else "z = a")
    if unit.activation:
        add("grad", "grad", [graph.grads[unit.a]], "ȧ" if is_forward else "∂/∂a")
        add("slope", "local", [unit.slope], "f′(z)")
    tangent = "ż" if unit.activation else "ż = ȧ"
    add("delta", "grad", [graph.grads[unit.z]], tangent if is_forward else "δ")
    if bias.shared or graph.stored or is_forward:  # otherwise it is δ
        caption = "∂/∂b" if graph.stored else "Σ ∂/∂b"
        _add_grads(assembly, box, "bias", [unit.bias], "ḃ" if is_forward else caption)
    for i, extra in enumerate(box.parameters):
        tangent = dotted(extra.name) or f"d{extra.name}"
        caption = tangent if is_forward else f"∂/∂{extra.name}"
        _add_grads(assembly, box, f"extra{i}", [extra.node], caption)
    if is_forward:
        _put_tangents_in_order(box)
    weighted = _weighted_edges(assembly, box, part)
    if members := unit.activation_members:
        taken = (x for node in members for x in graph.inputs[node] if x not in members)
        assembly.link_across(box, members, dict.fromkeys([unit.z, *taken]))
    _link_weighted_sum(box, unit, weighted)


def _put_tangents_in_order(box: Box) -> None:
    """Move f′(z), ż and ȧ to the end of a box, in the order in which forward mode uses them."""
    box.numbers.sort(key=lambda number: _PLACES_OF_TANGENTS.get(number.key, 0))


def _add_grads(
    assembly: Assembly, owner: Box | Edge, key: str, parameters: Sequence[object], caption: str = ""
) -> None:
    """Add the gradients of some parameters, or their tangents unless those are all 0."""
    grads = [assembly.graph.grads[x] for x in parameters if isinstance(x, Value)]
    if assembly.graph.mode == "reverse" or any(grads):
        add_number(owner, f"{key}-grad", "grad", grads, caption, of_parameter=True)


def _weighted_edges(assembly: Assembly, box: Box, part: Part) -> dict[int, Edge]:
    """Add an edge with its weight from each input that has a box.

    Return the edges by the positions of their weights and inputs among the operands of the `dot`.
    """
    (unit,), graph, edges = box.units, assembly.graph, {}
    w_data, x_data, _ = ops.split_dot(unit.operand_data)
    constants = {
        x.constant[0]: assembly.boxes[x]
        for x in assembly.cut.inputs[part]
        if isinstance(x, Part) and x.constant
    }
    for i, (w, x) in enumerate(zip(unit.weights, unit.inputs)):
        if source := assembly.giving.get(x) if isinstance(x, Value) else constants.get(i):
            weight = assembly.parameter(w, assembly.names.of_parameter("w", unit, i))
            edge = assembly.edge(source, box, unit.slope * w_data[i])
            edges[i] = edges[len(w_data) + i] = edge
            edge.position, edge.weight = i, weight
            add_number(edge, "weight", "parameter", [weight.value], of_parameter=True)
            if weight.shared and graph.mode == "reverse" and not graph.stored:
                share = graph.grads[unit.z] * x_data[i] if unit.z in graph.reached else 0.0
                add_number(edge, "weight-share", "grad", [share])
            _add_grads(assembly, edge, "weight", [w])
    return edges


def _link_weighted_sum(box: Box, unit: Unit, edges: dict[int, Edge]) -> None:
    """Link a neuron's z back to its weights, its bias and its inputs, in that order."""
    size = len(unit.weights)
    operands = [*unit.weights, *unit.inputs, unit.bias]
    local_grads = ops.dot.partials(None, *unit.operand_data)
    for i in [*range(size), 2 * size, *range(size, 2 * size)]:
        if isinstance(x := operands[i], Value):
            box.links.append(Link(x, unit.z, local_grads[i], i, edges.get(i)))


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
    numbers = [w for first, *_ in neurons for w in ops.split_dot(first.operand_data)[0]]
    add, is_forward = partial(add_number, box), graph.mode == "forward"
    add("weight", "parameter", numbers, "W", of_parameter=True)
    add("z", "value", [graph.values[unit.z] for unit in units], "z")
    add("value", "value", [graph.values[unit.a] for unit in units], "a")
    add("delta", "grad", [graph.grads[unit.z] for unit in units], "ż" if is_forward else "δ")
    weights = [w for first, *_ in neurons for w in first.weights]
    _add_grads(assembly, box, "weight", weights, "Ẇ" if is_forward else "∂/∂W")
    if is_forward:
        add("grad", "grad", [graph.grads[unit.a] for unit in units], "ȧ")
        _put_tangents_in_order(box)
    link_across(assembly, box, part)


def activations(units: Sequence[Unit]) -> str:
    """List the distinct activations of these neurons, as the title of their box."""
    return ", ".join(dict.fromkeys(unit.activation or "linear" for unit in units))
