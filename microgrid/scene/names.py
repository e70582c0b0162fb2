"""The one table of a scene's names, for its picture and its equations. No name is used twice.

A thing takes the user's name for it, else its place in a network, else a made-up v₁ or M₁.
Namesakes are numbered over the whole graph, as h⁽¹⁾ and h⁽²⁾, unless the scene shows only one.
When a box opens, all that had a name keeps it, and what comes into view gets a new one.
"""

import unicodedata
from collections import ChainMap, Counter, defaultdict
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.scene.grouping import grouped
from microgrid.scene.scene import Box, Level, Unit
from microgrid.scene.structure import Structure
from microgrid.scene.tensors import Index, Tensor
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.term import Partial
from microgrid.symbolic.text import dotted, index_text, layer_mark, numbered, subscript

_MOST_LISTED = 4  # tensors in the name of a box
_SPARE_LETTERS = "vuqrs"  # for made-up names, which must not pass for the entries of an array
_MATRIX_LETTERS = "MABC"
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
        arrays = {tensor.label for tensor in self.labels.tensors.values()} | self.labels.aliases
        self._made_up = self._series(_SPARE_LETTERS, arrays, "node")
        self._made_up_matrices = self._series(_MATRIX_LETTERS, arrays, "matrix")
        self._shown = {x.node for x in boxes.values() if x.node is not None and x.kind != "layer"}
        tensors = [x.whole or x for box in boxes.values() for x in box.tensors]
        self._tensors = list(dict.fromkeys(x for x in tensors if x.shape))
        self._tensor_of = ChainMap({node: x for x in self._tensors for node in x.places})
        self._entries: dict[Value, str] = {}  # of folds
        self._layer_uses = _uses_of_layers(list(boxes.values()))
        if outer:
            self._inherit(outer)
        self._number_namesakes(boxes)
        for place, (item, box) in enumerate(boxes.items()):
            self._name_box(box, item, is_first=place == 0)
        # Symbols that formulas add later, such as δ, belong to this scene alone.
        self._of_boxes: dict[Item | Tensor, str] = dict(self._names)

    def _series(self, letters: str, arrays: Container[str], otherwise: str) -> Iterator[str]:
        """Return an iterator of unused names such as v₁, v₂, ….

        Their stem is the first of `letters` that is not in `arrays`, or else `otherwise`.
        """
        letter = next((x for x in letters if x not in arrays), otherwise)
        return (name for i in count(1) if (name := letter + subscript(i)) not in self._taken)

    def _inherit(self, outer: "Names") -> None:
        """Keep the names that the outer scene gave to its boxes."""
        kept = outer._of_boxes
        by_entries = {_entries(x): name for x, name in kept.items() if isinstance(x, Tensor)}
        same = ((x, by_entries.get(_entries(x))) for x in self._tensors)
        self._names = kept | {tensor: name for tensor, name in same if name}
        self._plain = dict(outer._plain)
        self._taken.update(kept.values(), self._plain.values())
        self._tensor_of.maps += outer._tensor_of.maps
        self._shown |= outer._shown
        self._tensors += outer._tensors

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

    def spare(self, letters: str) -> str:
        """Return the first of these letters that the user has not used as a name."""
        return next((x for x in letters if not self.labels.uses(x)), letters[0])

    def of_unit_vector(self, index: int) -> str:
        """Name the unit vector for this index: e₂, or onehot₂ if the user has an e."""
        name = "e" + self._below(index)
        is_free = self.labels.namesakes.keys().isdisjoint(["e", name])
        return name if is_free else "onehot" + self._below(index)

    def of_derivative(self, name: str) -> str | Partial:
        """Name a derivative: ∂out/∂x in reverse mode, and ẋ or ∂x/∂source in forward mode."""
        if self._graph.source is None:
            return Partial(self[self._graph.root], name)
        tangent = dotted(name)
        if tangent and not any(x.startswith(tangent[0]) for x in self._accented):
            return tangent
        return Partial(name, self[self._graph.source])

    @cached_property
    def _accented(self) -> set[str]:
        """The user's own dotted names, such as ẋ, which tangents must avoid."""
        return {x for x in self.labels.namesakes if "\u0307" in unicodedata.normalize("NFD", x)}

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
        return index if len(uses) == 1 or shown == [unit] else numbered(index, uses[unit])

    def of_weight(self, unit: Unit, position: int) -> str:
        return "w" + layer_mark(unit.layer) + self._below(unit.index, position)

    def of_layer(self, box: Box) -> tuple[str, str]:
        """Return two suffixes for a layer's names: for its W and b, and for its z, a and δ.

        Both are the layer's superscript. The second adds ⁽²⁾ and so on if the layer is used
        repeatedly.
        """
        if box not in self._layer_uses:
            index = layer_mark(box.units[0].layer or 1)
            return index, index
        index = layer_mark(box.units[0].layer)
        return index, numbered(index, self._layer_uses[box])

    def layer_parameters(self) -> dict[str, list[Value]]:
        """Return the nodes of each layer's W¹, b¹ and γ¹, row by row, by those names."""
        found = defaultdict[str, list[Value]](list)
        for unit in {unit.neuron: unit for unit in self._network.units}.values():
            for letter, row in {"W": unit.weights, "b": [unit.bias], "γ": unit.extras}.items():
                for index in {
                    layer_mark(unit.layer),
                    layer_mark(unit.layer or 1),
                }:  # one alone is W or W¹
                    found[letter + index] += [x for x in row if isinstance(x, Value)]
        return dict(found)

    def _below(self, *indices: int | None) -> str:
        return subscript(*(i + self.start for i in indices if i is not None))

    def _given(self, thing: Value | Tensor, label: str) -> str:
        """Return the user's name for a thing, numbered if others of that name are shown."""
        namesakes = self.labels.namesakes[label]
        if len(namesakes) == 1 or self._shown_namesakes[label] == {thing}:
            return label
        return self.unique(numbered(label, self.labels.turns[thing]))

    def _place(self, node: Value) -> str:
        """Name a node by its place in a network, as in z¹₀ or w¹₀₂. Return "" if it has none."""
        network = self._network
        if node.op and (unit := network.unit_of.get(node)):
            is_z = node is unit.z and (bool(unit.activation) or self._level == "ops")
            name = ("z" if is_z else "a") + self.of_unit(unit)
        elif node in network.parameters:
            letter, unit, position = network.places[node]
            name = letter + layer_mark(unit.layer) + self._below(unit.index, position)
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

    def _name_box(self, box: Box, item: Item, is_first: bool) -> None:
        if isinstance(item, Part) and item.block and item.kind == "turn":
            box.name = self._names[item] = self._names.get(item) or self.unique(item.block.name)
        elif box.tensors:
            box.name = _listed(list(map(self.of_tensor, box.tensors)))
        elif box.kind == "layer":
            name = f"layer {box.units[0].layer or 1}"
            box.name = numbered(name, self._layer_uses[box]) if box in self._layer_uses else name
        elif box.node is not None:
            box.name, box.named = self[box.node], self.has_own_name(box.node)
        elif not box.name:
            takes_samples = is_first and self._level == "layers"
            box.name, box.named = self.unique("x" if takes_samples else next(self._made_up)), False
            for i, node in enumerate(box.outputs, self.start):
                self._entries[node] = f"{box.name}[{i}]"

    def _number_namesakes(self, boxes: Mapping[Item, Box]) -> None:
        """Number the things that share a conventional name, such as each sample's x₀."""
        namesakes = defaultdict[str, list[Box | Tensor]](list)
        for item, box in boxes.items():
            if isinstance(item, Part) and item.constant:
                namesakes["x" + self._below(item.constant[0])].append(box)
        for tensor in self._tensors:
            if not tensor.label or tensor in self.labels.turns or tensor in self._names:
                continue
            if not tensor.places and tensor.label in self.labels.constant_names:
                self._names[tensor] = self.of_plain(tensor.label, tensor.values, is_users=True)
            else:
                namesakes[tensor.label].append(tensor)
        for label, things in namesakes.items():
            is_users = label in self.labels.namesakes
            for turn, thing in enumerate(things, 1):
                is_numbered = len(things) > 1 and not is_users
                name = self.proposed(numbered(label, turn) if is_numbered else label)
                if isinstance(thing, Box):
                    thing.name = name
                else:
                    self._names[thing] = name

    @cached_property
    def _shown_namesakes(self) -> dict[str, set[Value | Tensor]]:
        shown = defaultdict[str, set[Value | Tensor]](set)
        for node in self._shown:
            shown[self.labels.scalars.get(node, "")].add(node)
        for tensor in (*self._tensors, *filter(None, map(self.labels.tensors.get, self._shown))):
            shown[tensor.label].add(tensor)
        return shown

    @cached_property
    def _shown_uses(self) -> dict[tuple[int, int | None], list[Unit]]:
        units = filter(None, map(self._network.unit_of.get, self._shown))
        return grouped(set(units), lambda unit: unit.neuron)


def _entries(tensor: Tensor) -> Hashable:
    """Return a key that identifies a tensor across scenes, by its shape, numbers and nodes."""
    return tensor.shape, tensor.values.tobytes(), *map(id, tensor.nodes.flat)


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= _MOST_LISTED else f"{names[0]} … {names[-1]}"


def _uses_of_layers(boxes: list[Box]) -> dict[Box, int]:
    """Return {box: 1, 2, …} for the boxes of each layer that is applied more than once."""
    uses = grouped((box for box in boxes if box.kind == "layer"), lambda box: box.units[0].layer)
    return {box: i for alike in uses.values() if len(alike) > 1 for i, box in enumerate(alike, 1)}
