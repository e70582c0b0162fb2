"""The boxes of detail="blocks": what a line, a layer or a loss gives out, and the inputs."""

from collections import Counter

from microgrid.core.blocks import Source
from microgrid.scene.assembly import Assembly
from microgrid.scene.presenters.folds import link_across
from microgrid.scene.scene import Box, Number, NumberKind
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.text import counted, printable

_RUN_NOUNS = {"turn": "turn", "line": "line", "layer": "layer", "neuron": "neuron"}


def present_block(assembly: Assembly, box: Box, part: Part) -> None:
    box.operation = part.operation or _operation(part)
    if part.block and isinstance(part.block.detail, Source):
        box.source = printable(part.block.detail.text)
    add_tensors(assembly, box)
    link_across(assembly, box, part)


def present_given(assembly: Assembly, box: Box, _: Item) -> None:
    add_tensors(assembly, box)


def _operation(part: Part) -> str:
    """What a box says of itself where no formula is short enough."""
    if part.kind == "run":
        ((kind, count),) = Counter(getattr(x, "kind", "op") for x in part.children).most_common(1)
        is_uniform = count == len(part.children) and kind in _RUN_NOUNS
        return counted(len(part.children), _RUN_NOUNS[kind] if is_uniform else "step")
    if part.kind in ("layer", "neuron"):
        return ", ".join(dict.fromkeys(unit.activation or "linear" for unit in part.units))
    if part.block and part.kind not in ("line", "turn"):
        return printable(part.block.name)
    only, *others = part.children
    if isinstance(only, Part) and not others:
        return _operation(only)
    return counted(len(part.members), "op")


def add_tensors(assembly: Assembly, box: Box) -> None:
    for i, tensor in enumerate(box.tensors):
        name = assembly.names.of_tensor(tensor)
        tables: dict[NumberKind, list[float]] = {"value": tensor.values.ravel().tolist()}
        if box.kind != "constant":
            tables["grad"] = tensor.read(assembly.graph.grads).ravel().tolist()
        for kind, entries in tables.items():
            caption = name if name != box.name and kind == "value" else ""
            key = f"{kind}{i or ''}"
            box.numbers.append(Number(box.id, key, kind, entries, caption, shape=tensor.shape))
