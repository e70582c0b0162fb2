"""From a cut to a scene. Each kind of box has one presenter, which fills it in and wires it up."""

from collections.abc import Callable, Container
from typing import Any

from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import SOFTMAXES
from microgrid.scene.presenters import blocks, flows, folds, neurons, notation, ops
from microgrid.scene.presenters.titles import is_word
from microgrid.scene.scene import Box, BoxKind, Scene, add_number
from microgrid.scene.tree import Item

PRESENTERS: dict[BoxKind, Callable[[Assembly, Box, Any], None]] = {
    "input": ops.present,
    "op": ops.present,
    "constant": neurons.present_constant,
    "neuron": neurons.present_neuron,
    "layer": neurons.present_layer,
    "sum": folds.present,
    "gate": folds.present,
    "fold": folds.present,
    "block": blocks.present_block,
}


def present(assembly: Assembly, without_rules: Container[Item] = ()) -> Scene:
    """Return the finished `Scene`, with the numbers, formulas and rules of its boxes and edges.

    The items in `without_rules` get no formula.
    """
    graph = assembly.graph
    for item, box in assembly.boxes.items():
        first = len(assembly.edges)
        if box.kind in ("input", "constant") and box.tensors:
            blocks.add_tensors(assembly, box)
        else:
            PRESENTERS[box.kind](assembly, box, item)
        joined = {edge.source for edge in assembly.edges[first:]}
        for source in assembly.sources(item):
            if source not in joined:  # it gives out a vector, which has no one local gradient
                assembly.edge(source, box)
    flows.send(graph, assembly.order)
    if graph.mode == "reverse":
        flows.share_out(graph, assembly.edges)
        for edge in assembly.edges:
            if edge.local is None and edge.flow is not None and not graph.stored:
                add_number(edge, "flow", "grad", [edge.flow])
    notation.annotate(assembly, without_rules)
    _flag_faults(assembly)
    level, names = assembly.cut.level, assembly.names
    scene = Scene(level, graph, assembly.order, assembly.edges, names, _legend(assembly))
    if not graph.has_gradient:
        for owner in scene.elements:
            owner.numbers = [number for number in owner.numbers if number.kind != "grad"]
    scene.notes = _remarks(scene)
    return scene


def _flag_faults(assembly: Assembly) -> None:
    """Flag the boxes in which a NaN or an infinity first appears, or that a bridge marked."""
    marks = assembly.graph.marks
    faults = marks | assembly.graph.faults
    unboxed = faults.keys() - assembly.owner.keys()  # parameters: flag the boxes that use them
    for node, box in assembly.owner.items() if faults else ():
        if node in faults:
            box.flag = faults[node]
        elif used := unboxed.intersection(assembly.graph.inputs[node]):
            box.flag = marks.get(used.pop(), "not finite")


def _legend(assembly: Assembly) -> dict[str, str]:
    """Return the legend's text for each kind of number: parameter, value, grad and local."""
    graph, names, level = assembly.graph, assembly.names, assembly.cut.level
    root = names[graph.root]
    gradient = f"gradient ∂{root if is_word(root) else 'out'}/∂node"
    if graph.source is not None:
        source = names[graph.source]
        gradient = f"tangent ∂node/∂{source}" if " " not in source else f"tangent by {source}"
    local = "local gradient ∂output/∂input"
    if level in ("neurons", "layers"):
        local = f"slope f′(z), {local}"
    return {
        "parameter": "constant" if level == "blocks" else "weight, bias",
        "value": "value",
        "grad": "stored .grad" if graph.stored else gradient,
        "local": local,
    }


def _remarks(scene: Scene) -> list[str]:
    """Return the notes that pictures and solutions share, such as that on softmax's shift."""
    remarks = []
    shown = (scene.graph.definition(box.members[0]) for box in scene.boxes if box.kind == "op")
    if any(node.block and node.block.name in SOFTMAXES for node in shown):
        remarks += [
            "Softmax subtracts the largest score from each, so that exp cannot overflow.",
            "Any shift gives the same result, so it counts as a constant.",
        ]
    if not scene.graph.has_gradient:
        remarks.append("With several outputs there is no one gradient, so none is shown.")
    elif scene.graph.mode == "reverse" and any(x.weight and x.weight.shared for x in scene.edges):
        remarks.append("A shared parameter's gradient is the sum over all its uses.")
    return remarks
