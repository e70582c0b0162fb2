"""The one table of a scene's names, for its picture and its equations. No name is used twice.

A node takes the user's name for it, else its place in a network, else a made-up v₁, v₂, ….
Namesakes are numbered over the whole graph, as h⁽¹⁾ and h⁽²⁾, unless the scene shows only one.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from itertools import count

from microgrid.engine import Value
from microgrid.scene.labels import Labels
from microgrid.scene.neurons import Network
from microgrid.scene.scene import Box, Level, Unit
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.text import numbered, subscript, superscript


def neuron_index(layer: int, *indices: int | None) -> str:
    """The layer above the line and the rest below it, leaving out what a lone neuron lacks.

    >>> "w" + neuron_index(2, 0, 1), "w" + neuron_index(0, None, 1)
    ('w²₀₁', 'w₁')
    """
    above = superscript(layer) if layer else ""
    return above + subscript(*(i for i in indices if i is not None))


class Names:
    def __init__(
        self, labels: Labels, network: Network, boxes: Mapping[Item, Box], level: Level
    ) -> None:
        self.labels, self._network, self._level = labels, network, level
        self._names: dict[Value, str] = {}
        self._taken = set(labels.namesakes)
        self._clashes = Counter[str]()
        self._made_up = (name for i in count(1) if (name := "v" + subscript(i)) not in self._taken)
        self._shown = {x.node for x in boxes.values() if x.node is not None and x.kind != "layer"}
        self._entries: dict[Value, str] = {}
        self._layer_uses = _uses_of_layers(list(boxes.values()))
        self._name_constants(boxes)
        for place, box in enumerate(boxes.values()):
            self._name_box(box, is_first=place == 0)

    def __getitem__(self, node: Value) -> str:
        if node not in self._names:
            self._names[node] = self._given(node) or self.unique(self._usual(node))
        return self._names[node]

    def is_real(self, node: Value) -> bool:
        """Whether the node's name is other than a made-up one."""
        return bool(self.labels[node] or self._place(node))

    def unique(self, name: str) -> str:
        """This name for one more quantity, with a number if it is taken."""
        free = name
        while free in self._taken:
            self._clashes[name] += 1
            free = numbered(name, self._clashes[name] + 1)
        self._taken.add(free)
        return free

    def of_unit(self, unit: Unit) -> str:
        """What follows z, a and δ in a neuron's names."""
        index = neuron_index(unit.layer, unit.index)
        uses, shown = self._uses[unit.neuron], self._shown_uses[unit.neuron]
        return index if len(uses) == 1 or shown == {unit} else numbered(index, uses[unit])

    def of_weight(self, unit: Unit, position: int) -> str:
        return "w" + neuron_index(unit.layer, unit.index, position)

    def of_layer(self, box: Box) -> tuple[str, str]:
        """What follows a layer's W and b, and what follows the z, a and δ of this use of it."""
        if box not in self._layer_uses:
            index = neuron_index(box.units[0].layer or 1)
            return index, index
        index = neuron_index(box.units[0].layer)
        return index, numbered(index, self._layer_uses[box])

    def _given(self, node: Value) -> str:
        label = self.labels[node]
        if not label or len(self.labels.namesakes[label]) == 1:
            return label
        if self._shown_namesakes[label] == 1 and node in self._shown:
            return label
        return self.unique(numbered(label, self._turns[node]))

    def _place(self, node: Value) -> str:
        network = self._network
        if node.op and (unit := network.unit_of.get(node)):
            is_z = node is unit.z and (bool(unit.activation) or self._level == "ops")
            name = ("z" if is_z else "a") + self.of_unit(unit)
        elif node in network.parameters:
            letter, unit, position = network.places[node]
            name = letter + neuron_index(unit.layer, unit.index, position)
        else:
            return ""
        return name if unit.recorded or self._level != "ops" else ""

    def _usual(self, node: Value) -> str:
        if name := self._place(node) or self._entries.get(node):
            return name
        is_output = node is self._network.graph.root and "out" not in self._taken
        return "out" if is_output else next(self._made_up)

    def _name_box(self, box: Box, is_first: bool) -> None:
        if box.kind == "layer":
            name = f"layer {box.units[0].layer or 1}"
            box.name = numbered(name, self._layer_uses[box]) if box in self._layer_uses else name
        elif box.node is not None:
            box.name, box.named = self[box.node], self.is_real(box.node)
        elif not box.name:
            takes_samples = is_first and self._level == "layers"
            box.name, box.named = self.unique("x" if takes_samples else next(self._made_up)), False
            self._entries |= {node: f"{box.name}[{i}]" for i, node in enumerate(box.outputs)}

    def _name_constants(self, boxes: Mapping[Item, Box]) -> None:
        namesakes = defaultdict(list)
        for item, box in boxes.items():
            if isinstance(item, Part) and item.constant:
                namesakes["x" + subscript(item.constant[0])].append(box)
        for name, alike in namesakes.items():
            for turn, box in enumerate(alike, 1):
                box.name = self.unique(numbered(name, turn) if len(alike) > 1 else name)

    @cached_property
    def _shown_namesakes(self) -> Counter[str]:
        return Counter(self.labels[node] for node in self._shown)

    @cached_property
    def _turns(self) -> dict[Value, int]:
        """Each namesake's number. What a loop starts from is number 0."""
        turns: dict[Value, int] = {}
        for first, *rest in self.labels.namesakes.values():
            starts_loop = first.op is None and all(node.op for node in rest)
            turns |= zip([first, *rest], count(0 if starts_loop else 1))
        return turns

    @cached_property
    def _uses(self) -> dict[object, dict[Unit, int]]:
        uses = defaultdict[object, dict[Unit, int]](dict)
        for unit in self._network.units:
            uses[unit.neuron][unit] = len(uses[unit.neuron]) + 1
        return uses

    @cached_property
    def _shown_uses(self) -> dict[object, set[Unit]]:
        shown = defaultdict[object, set[Unit]](set)
        for unit in filter(None, map(self._network.unit_of.get, self._shown)):
            shown[unit.neuron].add(unit)
        return shown


def _uses_of_layers(boxes: list[Box]) -> dict[Box, int]:
    """The number of each box of a layer that has several."""
    uses = defaultdict(list)
    for box in boxes:
        if box.kind == "layer":
            uses[box.units[0].layer].append(box)
    return {box: i for alike in uses.values() if len(alike) > 1 for i, box in enumerate(alike, 1)}
