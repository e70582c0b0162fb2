"""The one table of a scene's names, for its picture and its equations. No name is used twice.

A thing takes the user's name for it, else its place in a network, else a made-up v₁ or M₁.
Namesakes are numbered over the whole graph, as h⁽¹⁾ and h⁽²⁾, unless the scene shows only one.
When a box opens, all that had a name keeps it, and what comes into view gets a new one.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.scene.grouping import grouped, turn_marks
from microgrid.scene.scene import Box, Level, Unit
from microgrid.scene.structure import Structure
from microgrid.scene.tensors import Index, Tensor
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.term import Partial
from microgrid.symbolic.text import dotted, index_text, layer_mark, numbered, subscript

_MOST_LISTED = 4  # tensors in the name of a box
# For made-up names, which must not pass for the entries of an array.
_SPARE_STEMS, _MATRIX_STEMS = (*"vuqrs", "node"), (*"MABC", "matrix")
_OTHER_TARGETS = {"y": "t", "Y": "T"}


class Names:
    """The names of one scene's quantities. `names[node]` is the name of a node.

    Indices count from `start`, which is 0 or 1. `outer` has the names of the scene that this one
    was opened from.
    """

    def __init__(
        self,
        structure: Structure,
        boxes: Mapping[Item, Box],
        level: Level,
        outer: "Names | None" = None,
    ) -> None:
        self.labels, self.start, self._level = structure.labels, structure.start, level
        self._graph, self._network = structure.graph, structure.network
        self._names: dict[Item | Tensor, str] = {}
        self._taken = set(self.labels.namesakes)
        self.defined: set[str] = set()  # the symbols without a box that some formula has defined
        self._plain: dict[object, str] = {}
        self._clashes = Counter[str]()
        self._made_up, self._made_up_matrices = map(self._series, (_SPARE_STEMS, _MATRIX_STEMS))
        nodes = [x.node for x in boxes.values() if x.node is not None and x.kind != "layer"]
        tensors = [x.whole or x for box in boxes.values() for x in box.tensors]
        self._tensors = list(dict.fromkeys(x for x in tensors if x.shape))
        self._shown: set[Any] = {*nodes, *map(self.labels.tensors.get, nodes), *self._tensors}
        self._tensor_of = {node: x for x in self._tensors for node in x.places}
        self._entries: dict[Value, str] = {}  # of folds
        layers = (box for box in boxes.values() if box.kind == "layer")
        self._layer_turns = turn_marks(layers, lambda box: box.units[0].layer)
        if outer:
            self._inherit(outer)
        self._number_namesakes(boxes)
        for item, box in boxes.items():
            self._name_box(box, item)
        # Symbols that formulas add later, such as δ, belong to this scene alone.
        self._of_boxes: dict[Item | Tensor, str] = dict(self._names)

    def _series(self, stems: Sequence[str]) -> Iterator[str]:
        """Return an iterator of unused names such as v₁, v₂, …, on the first spare stem."""
        stem = self.spare(stems)
        return (name for i in count(1) if (name := stem + subscript(i)) not in self._taken)

    def _inherit(self, outer: "Names") -> None:
        """Keep the names that the outer scene gave to its boxes."""
        kept = outer._of_boxes
        by_entries = {_entries(x): name for x, name in kept.items() if isinstance(x, Tensor)}
        same = ((x, by_entries.get(_entries(x))) for x in self._tensors)
        self._names = kept | {tensor: name for tensor, name in same if name}
        self._plain = dict(outer._plain)
        self._taken.update(kept.values(), self._plain.values())
        self._tensor_of = outer._tensor_of | self._tensor_of
        self._shown |= outer._shown

    def __getitem__(self, node: Value) -> str:
        if node not in self._names:
            label = "" if self.goes_by_place(node) else self.labels.scalars.get(node)
            self._names[node] = (
                self._given(node, label) if label else self.unique(self._usual(node))
            )
        return self._names[node]

    def goes_by_place(self, node: Value) -> bool:
        """Check whether a node is named by its place, as w¹₀₂ for layers[0].neurons[0].w[2]."""
        if self._level != "neurons" or node in self.labels.explicit:
            return False
        return not self.labels.scalars.get(node, "").isalnum() and bool(self._place(node))

    def has_own_name(self, node: Value) -> bool:
        """Check whether a node is named by the user or by its place in a network, not as v₁."""
        return bool(self.labels[node] or self._place(node))

    def unique(self, name: str) -> str:
        """Reserve this name and return it, with a number added if it is already taken."""
        free = name
        while free in self._taken:
            self._clashes[name] += 1
            free = numbered(name, self._clashes[name] + 1)
        self._taken.add(free)
        return free

    def proposed(self, name: str) -> str:
        """Reserve and return a conventional name such as p or y, or another if the user has it."""
        name = _OTHER_TARGETS.get(name, name) if self.labels.uses(name) else name
        made_up = self._made_up_matrices if name[0].isupper() else self._made_up
        return self.unique(next(made_up) if self.labels.uses(name) else name)

    def of_plain(self, label: str, numbers: Any, is_users: bool) -> str:
        """Return a unique name based on `label` for an array of plain numbers, the same each time.

        `is_users` says that the label is the user's own. The zeros that a loop's h starts from are
        h⁽⁰⁾.
        """
        key = label, np.shape(numbers), np.asarray(numbers, float).tobytes()
        if key not in self._plain:
            starts_loop = label in self.labels.namesakes and numbered(label, 0) not in self._taken
            own = numbered(label, 0) if starts_loop else label
            self._plain[key] = self.unique(own) if is_users else self.proposed(label)
        return self._plain[key]

    def spare(self, names: Sequence[str]) -> str:
        """Return the first of these names that the user has not used, or else the very first."""
        return next((x for x in names if not self.labels.uses(x)), names[0])

    def of_unit_vector(self, index: int) -> str:
        """Name the unit vector for this index: e₂, or onehot₂ if the user has an e."""
        below = self._below(index)
        is_taken = self.labels.uses("e") or self.labels.uses("e" + below)
        return ("onehot" if is_taken else "e") + below

    def of_derivative(self, name: str) -> str | Partial:
        """Name a derivative: ∂out/∂x in reverse mode, and ẋ or ∂x/∂source in forward mode."""
        if self._graph.source is None:
            return Partial(self[self._graph.root], name)
        tangent, stem = dotted(name), dotted(name[0])
        is_free = tangent and not any(x.startswith(stem) for x in self.labels.namesakes)
        return tangent if is_free else Partial(name, self[self._graph.source])

    def of_tensor(self, tensor: Tensor) -> str:
        """Name a number, an array, or a part of an array."""
        if not tensor.shape and (node := tensor.nodes.item()) is not None:
            return self[node]
        if tensor.whole:
            return self.indexed(self.of_tensor(tensor.whole), tensor.index)
        if tensor not in self._names:
            if tensor in self.labels.turns:
                self._names[tensor] = self._given(tensor, tensor.label)
            else:
                made_up = self._made_up_matrices if len(tensor.shape) > 1 else self._made_up
                label = tensor.label or self.labels.of_leaves(tensor)
                self._names[tensor] = self.unique(label or next(made_up))
        return self._names[tensor]

    def indexed(self, name: str, index: Index) -> str:
        """Name some entries or rows of an array, as in x₂, xs[2] or W[1…3]."""
        entry = [i for i in index if isinstance(i, int)]
        if len(name) == 1 and len(entry) == len(index):
            return name + self._below(*entry)
        return name + index_text(index, self.start)

    def of_unit(self, unit: Unit) -> str:
        """Return the indices that follow z, a and δ in a neuron's names, as in z¹₀."""
        index = layer_mark(unit.layer) + self._below(unit.index)
        uses, shown = self._network.uses[unit.neuron], self._shown_uses[unit.neuron]
        return index if len(uses) == 1 or shown == [unit] else numbered(index, uses.index(unit) + 1)

    def of_parameter(self, letter: str, unit: Unit, position: int | None) -> str:
        """Name a neuron's parameter, as in w¹₀₂ or b¹₀."""
        return letter + layer_mark(unit.layer) + self._below(unit.index, position)

    def of_layer(self, box: Box) -> tuple[str, str]:
        """Return two suffixes for a layer's names: for its W and b, and for its z, a and δ.

        Both are the layer's superscript. The second adds ⁽²⁾ and so on if the layer is used
        repeatedly.
        """
        turn = self._layer_turns[box]
        index = layer_mark(box.units[0].layer or (0 if turn else 1))
        return index, index + turn

    def layer_parameters(self) -> dict[str, list[Value]]:
        """Return the nodes of each layer's W¹, b¹ and γ¹, row by row. One alone is W or W¹."""
        return {
            letter + layer_mark(layer): [x for row in rows for x in row if isinstance(x, Value)]
            for letter, (unit, *_), rows in self._network.parameter_tables()
            for layer in (unit.layer, unit.layer or 1)
        }

    def _below(self, *indices: int | None) -> str:
        return subscript(*(i + self.start for i in indices if i is not None))

    def _given(self, thing: Value | Tensor, label: str) -> str:
        """Return the user's name for a thing, numbered if others of that name are shown."""
        namesakes = self.labels.namesakes[label].keys()
        if len(namesakes) == 1 or namesakes & self._shown == {thing}:
            return label
        return self.unique(numbered(label, self.labels.turns[thing]))

    def _place(self, node: Value) -> str:
        """Name a node by its place in a network, as in z¹₀ or w¹₀₂. Return "" if it has none."""
        network = self._network
        if node.op and (unit := network.unit_of.get(node)):
            is_z = node is unit.z and (bool(unit.activation) or self._level == "ops")
            name = ("z" if is_z else "a") + self.of_unit(unit)
        elif node in network.places:
            _, unit, _ = place = network.places[node]
            name = self.of_parameter(*place)
        else:
            return ""
        return name if unit.recorded or self._level != "ops" else ""

    def _usual(self, node: Value) -> str:
        """Name a node that has no label: by its place, as an array's entry, as "out", or as v₁."""
        tensor = None if self.goes_by_place(node) else self.labels.tensors.get(node)
        name = None if tensor else self._place(node) or self._entries.get(node)
        if name and not self._misleads(name, node):
            return name
        if tensor := tensor or self._tensor_of.get(node):
            return self.indexed(self.of_tensor(tensor), tensor.places[node])
        graph = self._graph
        is_output = node is graph.root and len(graph.outputs) == 1 and "out" not in self._taken
        return "out" if is_output else next(self._made_up)

    def _misleads(self, name: str, node: Value) -> bool:
        """Check whether a name such as a¹₂ disagrees with the node's index in its vector."""
        tensor = self._tensor_of.get(node)
        if tensor is None or self._level != "blocks":
            return False
        entry = self.of_tensor(tensor) + self._below(*tensor.places[node])
        return name.lower() != entry.lower()  # W¹ holds w¹₀₂

    def _name_box(self, box: Box, item: Item) -> None:
        if isinstance(item, Part) and item.block and item.kind == "turn":
            box.name = self._names[item] = self._names.get(item) or self.unique(item.block.name)
        elif box.tensors:
            box.name = _listed(list(map(self.of_tensor, box.tensors)))
        elif box.kind == "layer":
            box.name = f"layer {box.units[0].layer or 1}{self._layer_turns[box]}"
        elif box.node is not None:
            box.name = self[box.node]
            box.named = self.has_own_name(box.node) or box.node is self._graph.source
        elif box.kind == "constant":
            box.name = self._names[item]
        else:
            takes_samples = self._level == "layers" and not any(node.op for node in box.members)
            box.name, box.named = self.unique("x" if takes_samples else next(self._made_up)), False
            for i, node in enumerate(box.outputs, self.start):
                self._entries[node] = f"{box.name}[{i}]"

    def _number_namesakes(self, boxes: Mapping[Item, Box]) -> None:
        """Number the things that share a conventional name, such as each sample's x₀."""
        labels: dict[Item | Tensor, str] = {
            item: "x" + self._below(item.constant[0])
            for item in boxes
            if isinstance(item, Part) and item.constant
        }
        for tensor in self._tensors:
            if not tensor.label or tensor in self.labels.turns or tensor in self._names:
                continue
            if not tensor.places and tensor.label in self.labels.constant_names:
                self._names[tensor] = self.of_plain(tensor.label, tensor.values, is_users=True)
            else:
                labels[tensor] = tensor.label
        for thing, mark in turn_marks(labels, labels.get).items():
            is_users = labels[thing] in self.labels.namesakes
            self._names[thing] = self.proposed(labels[thing] + ("" if is_users else mark))

    @cached_property
    def _shown_uses(self) -> dict[tuple[int, int | None], list[Unit]]:
        units = filter(None, map(self._network.unit_of.get, self._shown))
        return grouped(set(units), lambda unit: unit.neuron)


def _entries(tensor: Tensor) -> Hashable:
    """Return a key that identifies a tensor across scenes, by its shape, numbers and nodes."""
    return tensor.shape, tensor.values.tobytes(), *map(id, tensor.nodes.flat)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_LISTED else f"{names[0]} … {names[-1]}"
