"""The boxes of detail="blocks": what a line, a layer or a loss gives out, and the inputs."""

from microgrid.core.blocks import Source
from microgrid.scene.assembly import Assembly
from microgrid.scene.presenters.folds import link_across
from microgrid.scene.presenters.neurons import activations
from microgrid.scene.scene import Box, Number, NumberKind
from microgrid.scene.tree import Item, Part, kind_of
from microgrid.symbolic.text import counted, printable

_RUN_NOUNS = ("turn", "line", "layer", "neuron")


def present_block(assembly: Assembly, box: Box, part: Part) -> None:
    """Fill in the box of a line, a call or an array op, and link it to its inputs."""
    box.operation = part.operation or _operation(part)
    if part.block and isinstance(part.block.detail, Source):
        box.source = printable(part.block.detail.text)
    add_tensors(assembly, box)
    link_across(assembly, box, part)


def present_given(assembly: Assembly, box: Box, _: Item) -> None:
    """Fill in the box of an input or a constant that holds tensors."""
    add_tensors(assembly, box)


def _operation(part: Part) -> str:
    """Describe a part in a word or two, for a box whose formula is missing or too long."""
    if part.kind == "run":
        kind, *others = set(map(kind_of, part.children))
        return counted(len(part.children), kind if kind in _RUN_NOUNS and not others else "step")
    if part.kind in ("layer", "neuron"):
        return activations(part.units)
    if part.block and part.kind not in ("line", "turn"):
        return printable(part.block.name)
    if (
        part.kind == "line" and part.block and part.block.detail.text.isidentifier()
    ):  # a call that a bridge repeated
        return str(part.block.detail.text)
    only, *siblings = part.children
    if isinstance(only, Part) and not siblings:
        return _operation(only)
    return counted(len(part.members), "op")


def add_tensors(assembly: Assembly, box: Box) -> None:
    """Add to a box the value and the gradient of each of its tensors."""
    for i, tensor in enumerate(box.tensors):
        name = assembly.names.of_tensor(tensor)
        tables: dict[NumberKind, list[float]] = {"value": tensor.values.ravel().tolist()}
        if box.kind != "constant":
            tables["grad"] = tensor.read(assembly.graph.grads).ravel().tolist()
        for kind, entries in tables.items():
            caption = name if name != box.name and kind == "value" else ""
            key = f"{kind}{i or ''}"
            box.numbers.append(Number(box.id, key, kind, entries, caption, shape=tensor.shape))
