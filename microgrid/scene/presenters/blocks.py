"""The boxes of detail="blocks": what a line, a layer or a loss gives out, and the inputs."""

from functools import partial

import numpy as np

from microgrid.core.blocks import Source
from microgrid.scene.assembly import Assembly
from microgrid.scene.presenters.folds import link_across
from microgrid.scene.presenters.neurons import activations
from microgrid.scene.scene import Box, add_number
from microgrid.scene.tree import Part, kind_of
from microgrid.symbolic.text import counted, printable

_RUN_NOUNS = ("turn", "line", "layer", "neuron")


def present_block(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in the box of a line, a call or an array op, and link it to its inputs."""
    box.operation = part.operation or _operation(part)
    if part.block and isinstance(part.block.detail, Source):
        box.source = printable(part.block.detail.text)
    add_tensors(assembly, box)
    link_across(assembly, box, part)


def _operation(part: Part) -> str:
    """Describe a part in a word or two, for a box whose formula is missing or too long."""
    if part.kind == "run":
        kind, *others = set(map(kind_of, part.children))
        return counted(len(part.children), kind if kind in _RUN_NOUNS and not others else "step")
    if part.kind in ("layer", "neuron"):
        return activations(part.units)
    if block := part.block:
        if part.kind not in ("line", "turn"):
            return printable(block.name)
        if block.detail.text.isidentifier():  # a call that a bridge repeated
            return str(block.detail.text)
    only, *siblings = part.children
    if isinstance(only, Part) and not siblings:
        return _operation(only)
    return counted(len(part.members), "op")


def add_tensors(assembly: Assembly, box: Box) -> None:
    """Add to a box the value and the gradient of each of its tensors."""
    graph = assembly.graph
    for i, tensor in enumerate(box.tensors):
        name, suffix = assembly.names.of_tensor(tensor), str(i or "")
        add = partial(add_number, box, shape=tensor.shape, unknown=tensor.unknown)
        caption = "" if name == box.name else name
        add("value" + suffix, "value", tensor.values.ravel().tolist(), caption)
        if box.kind != "constant":
            lost = np.flatnonzero(tensor.lost).tolist() if graph.mode == "forward" else ()
            grads = tensor.read(graph.grads).ravel().tolist()
            add("grad" + suffix, "grad", grads, unknown=tensor.unknown.union(lost))
