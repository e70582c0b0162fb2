"""From a cut to a scene. Each kind of box has one presenter, which fills it in and wires it up."""

from collections.abc import Callable, Container
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid.scene.assembly import Assembly
from microgrid.scene.graph import Mode
from microgrid.scene.presenters import blocks, flows, folds, neurons, notation, ops, tangents
from microgrid.scene.presenters.titles import is_word
from microgrid.scene.scene import Box, BoxKind, Edge, Number, Scene, add_number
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
    graph, boxes = assembly.graph, list(assembly.boxes.values())
    for item, box in assembly.boxes.items():
        first = len(assembly.edges)
        is_given_tensor = box.kind in ("input", "constant") and box.tensors
        presenter = blocks.present_given if is_given_tensor else PRESENTERS[box.kind]
        presenter(assembly, box, item)
        joined = {edge.source for edge in assembly.edges[first:]}
        for source in assembly.sources(item):
            if source not in joined:  # it gives out a vector, which has no one local gradient
                assembly.edge(source, box)
    grads = graph.grads if graph.stored else graph.reached
    flows.send(graph, boxes, grads, graph.mode)
    if graph.source is not None:
        tangents.relabel(assembly, graph.source)
    else:
        flows.share_out(graph, assembly.edges, grads)
        for edge in assembly.edges:
            if edge.local is None and edge.flow is not None and not graph.stored:
                add_number(edge, "flow", "grad", [edge.flow])
    notation.annotate(assembly, without_rules)
    boxes = list(assembly.boxes.values())  # now with the views
    _flag_faults(assembly)
    level, names = assembly.cut.level, assembly.names
    scene = Scene(level, graph, boxes, assembly.edges, names, _legend(assembly))
    for owner in scene.elements:
        owner.numbers = [_marked(number, owner, graph.mode) for number in owner.numbers]
        if not graph.has_gradient:
            owner.numbers = [number for number in owner.numbers if number.kind != "grad"]
    return scene


def _marked(number: Number, owner: Box | Edge, mode: Mode) -> Number:
    """Return the number with `given` set if it is a parameter or an input's value.

    For a box's tensor, `unknown` is also set to the entries that have no number to show.
    """
    if number.kind == "parameter":
        return replace(number, given=True)
    if isinstance(owner, Edge):
        return number
    if number.kind == "value" and not any(node.op for node in owner.members):
        number = replace(number, given=True)
    for i, tensor in enumerate(owner.tensors):
        if number.key == f"{number.kind}{i or ''}" and number.shape == tensor.shape:
            is_tangent = number.kind == "grad" and mode == "forward"
            lost = np.flatnonzero(tensor.lost).tolist() if is_tangent else ()
            return replace(number, unknown=tensor.unknown.union(lost))
    return number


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
    root = assembly.names[assembly.graph.root]
    gradient = f"gradient ∂{root if is_word(root) else 'out'}/∂node"
    if assembly.graph.source is not None:
        source = assembly.names[assembly.graph.source]
        gradient = f"tangent ∂node/∂{source}" if " " not in source else f"tangent by {source}"
    local = "local gradient ∂output/∂input"
    if assembly.cut.level in ("neurons", "layers"):
        local = f"slope f′(z), {local}"
    return {
        "parameter": "constant" if assembly.cut.level == "blocks" else "weight, bias",
        "value": "value",
        "grad": "stored .grad" if assembly.graph.stored else gradient,
        "local": local,
    }
