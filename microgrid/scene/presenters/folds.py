"""The box of several ops: a fold, a run of additions, or a gate with several outputs."""

from microgrid.scene.assembly import Assembly
from microgrid.scene.scene import Box, Link, add_number
from microgrid.scene.tree import Part
from microgrid.symbolic.text import printable


def present(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in a box of several ops, and link it to its inputs."""
    box.operation = printable(part.block.name) if part.block else part.operation
    box.holds = part.holds
    if box.outputs:
        assembly.add_value_and_grad(box)
    else:
        add_number(box, "value", "value", part.constants)
    link_across(assembly, box, part)


def link_across(assembly: Assembly, box: Box, part: Part) -> None:
    """Link a box of several ops to each input that is a single number.

    If the box's output is a single number too, the edge shows the local gradient across all the
    ops.
    """
    sources = {source.node: source for source in assembly.sources(part) if source.node is not None}
    local_grads = assembly.graph.across(box.members) if sources and box.node is not None else {}
    for x, source in sources.items():
        if box.node is None:
            box.links.append(Link(x, None, None, edge=assembly.edge(source, box)))
        else:
            local = local_grads.get(x, 0.0)
            edge = assembly.labelled_edge(source, box, local)
            box.links.append(Link(x, box.node, local, edge=edge, flat=x not in local_grads))
