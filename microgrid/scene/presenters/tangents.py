"""How the boxes differ in forward mode, where the places for gradients hold tangents."""

from dataclasses import replace

from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.scene import Box, Edge, Number, add_number
from microgrid.symbolic.text import dotted

_CAPTIONS = {"grad": "ȧ", "delta": "ż", "bias-grad": "ḃ", "weight-grad": "Ẇ"}
_LAST = ("slope", "delta", "grad")  # of a neuron's rows, in the order of the pass


def relabel(assembly: Assembly, source: Value) -> None:
    """Recaption a scene for forward mode, and hide the tangents of all parameters but `source`."""
    for edge in assembly.edges:
        edge.numbers = _kept(edge)
    for box in assembly.boxes.values():
        box.numbers = _kept(box)
        box.named |= box.node is source
        if box.kind == "neuron" and box.bias and box.bias.node is source:
            box.numbers = [number for number in box.numbers if number.key != "bias-grad"]
            add_number(box, "bias-grad", "grad", [1.0], of_parameter=True)
        if box.kind == "layer":
            add_number(box, "grad", "grad", [assembly.graph.grads[unit.a] for unit in box.units])
        if box.kind in ("neuron", "layer"):
            box.numbers = sorted((_captioned(x, box) for x in box.numbers), key=_place)


def _kept(owner: Box | Edge) -> list[Number]:
    def is_idle(number: Number) -> bool:
        return number.kind == "grad" and number.of_parameter and not any(number.entries)

    return [x for x in owner.numbers if x.key != "weight-share" and not is_idle(x)]


def _captioned(number: Number, box: Box) -> Number:
    if number.kind != "grad":
        return number
    if number.key == "delta" and box.kind == "neuron" and not box.units[0].activation:
        return replace(number, caption="ż = ȧ")
    name = number.caption.removeprefix("∂/∂")
    return replace(number, caption=_CAPTIONS.get(number.key) or dotted(name) or f"d{name}")


def _place(number: Number) -> int:
    return _LAST.index(number.key) if number.key in _LAST else -1
