"""The box of several ops: a fold, a run of additions, or a gate with several outputs."""

from microgrid.scene.assembly import Assembly
from microgrid.scene.scene import Box, Link, add_number
from microgrid.scene.tree import Part
from microgrid.symbolic.text import printable


def present(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in a box of several ops, and link it to its inputs."""
    box.operation = printable(part.block.name) if part.block else part.operation
    box.holds = part.holds
    assembly.add_value_and_grad(box)
    if not box.outputs:
        add_number(box, "value", "value", part.constants)
    link_across(assembly, box, part)


def link_across(assembly: Assembly, box: Box, part: Part) -> None:
    """Link a box of several ops to each input that is a single number.

    If the box's output is a single number too, the edge shows the local gradient across all the
    ops.
    """
    graph = assembly.graph
    inputs = [source.node for source in assembly.sources(part) if source.node is not None]
    if inputs and box.node is not None:
        assembly.link_across(box, box.members, inputs)
    elif inputs:
        taken = set(inputs)
        users = (node for node in box.members if not taken.isdisjoint(graph.inputs[node]))
        flows = graph.sent_back(users) if graph.mode == "reverse" else {}
        for x in inputs:
            assembly.link(box, Link(x, None, None, flow=flows.get(x, 0.0)))
