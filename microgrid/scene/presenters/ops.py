"""The box of one node: an input, or an op."""

from collections.abc import Iterator, Sequence
from typing import Any

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.neurons import flag_of
from microgrid.scene.presenters.titles import write_op
from microgrid.scene.scene import Box, Link
from microgrid.symbolic.text import counted, digits_to_keep, format_entries

MOST_LOOSE_INPUTS = 12  # with no box, such as a penalty's weights, that still get a link each


def present(assembly: Assembly, box: Box, output: Value) -> None:
    """Fill in the box of one node, and link it to its inputs."""
    node = assembly.graph.definition(output)

    def name(x: Value) -> str:
        return assembly.names[x] if assembly.worked or assembly.names.has_own_name(x) else ""

    box.operation, box.spelt_out = write_op(node, name, box.named or assembly.worked)
    loose = dict.fromkeys(x for x in node.inputs if x not in assembly.owner)
    box.parameters = list(map(assembly.parameter, loose))
    if loose and len(node.operands) > 2:
        box.holds = [f"of {counted(len(loose), 'parameter')}"]
    if node.op is ops.dot:
        box.holds = [*box.holds, *_plain_vectors(node)]
    if node.operands and isinstance(node.operands[0], Value):
        box.flag = flag_of(node.op, node.partials[0])
    assembly.add_value_and_grad(box)
    links_all = sum(x not in assembly.giving for x in node.inputs) <= MOST_LOOSE_INPUTS
    for position, (x, local) in enumerate(zip(node.operands, node.partials)):
        if isinstance(x, Value) and (links_all or x in assembly.giving):
            flat = local == 0 and node.zero_is_flat
            assembly.link(box, Link(x, box.node, local, position, flat=flat))


def _plain_vectors(dot: Value) -> Iterator[str]:
    """Yield a line for a dot's weights or inputs where they are all plain numbers."""
    operands: Sequence[Any] = dot.operands
    for letter, vector in zip("wx", ops.split_dot(operands)):
        if vector and not any(isinstance(x, Value) for x in vector):
            yield f"{letter} = {format_entries(vector, max(3, *map(digits_to_keep, vector)))}"
