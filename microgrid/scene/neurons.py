"""The neurons of a graph, recorded or inferred: their numbers, their parameters and their flags."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

from microgrid import ops
from microgrid.engine import Value
from microgrid.operation import Op
from microgrid.scene.graph import Graph
from microgrid.scene.grouping import grouped
from microgrid.scene.inference.neurons import unit_at, written_neurons
from microgrid.scene.labels import Labels
from microgrid.scene.scene import SATURATED, Flag, Unit
from microgrid.scene.tree import Part, Tree, members_of
from microgrid.symbolic.text import printable

_SATURATING = {ops.sigmoid, ops.tanh, ops.softplus, ops.elu}


def flag_of(op: Op | None, slope: float) -> Flag:
    """Return "off" for a ReLU with slope 0, "saturated" for a nearly flat activation, or ""."""
    if op is ops.relu and slope == 0:
        return "off"
    return "saturated" if op in _SATURATING and abs(slope) < SATURATED else ""


def _activation(name: str) -> str:
    """Return the symbol for the activation that a neuron's block is named after."""
    symbol = ops.TABLE[name].symbol if name in ops.TABLE else name
    return printable("PReLU" if name == "prelu" else symbol)


def parameters_of(units: Sequence[Unit]) -> set[Value]:
    """Return the nodes that are weights, biases or learnt slopes of these units."""
    found = set[Value | float]()
    for unit in units:
        found.update(unit.weights, unit.extras, [unit.bias])
    return {x for x in found if isinstance(x, Value)}


class Network:
    """The neurons of a graph, with their layers and parameters.

    A `Unit` is one neuron on one sample.
    """

    def __init__(self, graph: Graph, tree: Tree, labels: Labels) -> None:
        self.graph, self.tree, self.labels = graph, tree, labels
        found = self._find_units()
        # Where a weight is also an input, there is no telling which factor is which.
        parameters = parameters_of(found)
        self.units = [unit for unit in found if parameters.isdisjoint(unit.inputs)]
        self.depths = self._measure_depths()
        self._number()
        self.uses = grouped(self.units, lambda unit: unit.neuron)  # the units of each neuron
        for units in self.uses.values():
            if units[1:] and all(unit.flag == "off" for unit in units):
                for unit in units:
                    unit.flag = "dead"

    def _find_units(self) -> list[Unit]:
        """Return the recorded and the hand-written units, in order, with their slopes and flags."""
        graph, units, recorded = self.graph, [], set[Value]()
        for part in self.tree.of_kind("neuron"):
            z, *activation = members = [x for child in part.children for x in members_of(child)]
            recorded.update(members)
            if part.block and (unit := unit_at(z, z)):
                part.unit, unit.recorded = unit, True
                units.append(unit)
                is_one_op = len(activation) == 1 and graph.uses[z] == 1  # the usual, quick case
                if is_one_op or (activation and len(graph.leaving(members)) == 1):
                    unit.members, unit.activation = members, _activation(part.block.name)
        units += written_neurons(graph, self.labels, recorded)
        for unit in units:
            if activation := unit.activation_members:
                leaves = {x: None for node in activation for x in graph.inputs[node] if not x.op}
                unit.extras = list(leaves)
                unit.slope = graph.across(activation).get(unit.z, 0.0)
                unit.flag = flag_of(graph.definition(unit.a).op, unit.slope)
        return sorted(units, key=lambda unit: unit.z.serial)

    def _measure_depths(self) -> dict[Value, int]:
        """Return, for each node, the most neurons on any path from an input to it."""
        if not self.units:
            return {}
        starts = {unit.z for unit in self.units}
        depths: dict[Value, int] = {}
        for node, inputs in self.graph.inputs.items():
            depths[node] = max(map(depths.__getitem__, inputs), default=0) + (node in starts)
        for unit in self.units:
            unit.depth = depths[unit.a]
        return depths

    def _number(self) -> None:
        """Give each unit its layer and its index. Units with the same parameters are one neuron.

        Layers are numbered in the order of their first use.
        """
        recorded = dict(self._recorded_places())
        layers: dict[Hashable, int] = {}  # by its part, or for loose neurons by their depth
        widths = Counter[int]()
        known: dict[Hashable, tuple[int, int]] = {}
        for unit in self.units:
            layer, index = recorded.get(unit, (unit.depth, None))
            key = index, unit.bias, *unit.weights
            if key not in known:
                number = layers.setdefault(layer, len(widths) + 1)
                known[key] = number, widths[number] if index is None else index
                widths[number] += 1
            unit.layer, unit.index = known[key]
            if index is not None:
                layers.setdefault(layer, unit.layer)
        if len(widths) == 1 and not self.tree.of_kind("network") and (recorded or len(known) == 1):
            for unit in self.units:  # a layer or a neuron by itself
                unit.layer, unit.index = 0, unit.index if recorded else None

    def _recorded_places(self) -> Iterator[tuple[Unit, tuple[Hashable, int | None]]]:
        """Yield each unit of a recorded layer, with that layer and the unit's index in it."""
        for layer in self.tree.of_kind("layer"):
            assert layer.block is not None
            indices = {serial: i for i, serial in enumerate(layer.block.outputs)}
            for part in layer.children:
                if isinstance(part, Part) and part.unit and part.block:
                    (output,) = part.block.outputs
                    yield part.unit, (layer, indices.get(output))

    @cached_property
    def is_deliberate(self) -> bool:
        """Whether the user meant to write a network, and did not just happen on tanh(w·x + b)."""
        if any(unit.recorded or unit.z.op is ops.dot for unit in self.units):
            return True
        inside = sum(len(unit.members) for unit in self.units)
        made = sum(node.op is not None for node in self.graph.order)
        has_sums = any(len(unit.weights) > 1 for unit in self.units)  # which a·b + c is not
        return 2 * inside >= made and len(self.uses) > 1 and has_sums and not self.is_recurrent

    @cached_property
    def is_recurrent(self) -> bool:
        """Whether some neuron has an input that depends on that neuron's own earlier output."""
        return len({(x.neuron, x.depth) for x in self.units}) > len(self.uses)

    def layer_uses(self) -> list[list[Unit]]:
        """Group the units by layer and sample: one list for each time that a layer is applied."""
        found = defaultdict[Hashable, dict[int | None, Unit]](dict)
        for unit in self.units:
            sample: tuple[object, ...] = unit.layer, *unit.inputs
            while unit.index in found[sample]:  # the same inputs once more
                sample = *sample, None
            found[sample][unit.index] = unit
        return [list(units.values()) for units in found.values()]

    @cached_property
    def unit_of(self) -> dict[Value, Unit]:
        """The unit that each z node and each a node belongs to."""
        return {node: unit for unit in self.units for node in (unit.z, unit.a)}

    def parameter_tables(self) -> Iterator[tuple[str, list[Unit], list[Sequence[Value | float]]]]:
        """Yield each layer's W, b and γ: the letter, a unit for each neuron, and a row for each."""
        neurons = (first for first, *_ in self.uses.values())
        for units in grouped(neurons, lambda unit: unit.layer).values():
            yield "W", units, [unit.weights for unit in units]
            yield "b", units, [[unit.bias] for unit in units]
            yield "γ", units, [unit.extras for unit in units]

    @cached_property
    def places(self) -> dict[Value | float, tuple[str, Unit, int | None]]:
        """Each parameter's letter, the first unit that takes it, and for a weight its position."""
        places: dict[Value | float, tuple[str, Unit, int | None]] = {}
        for letter, units, rows in self.parameter_tables():
            for unit, row in zip(units, rows):
                for i, x in enumerate(row):
                    places.setdefault(x, (letter.lower(), unit, i if letter == "W" else None))
        return places
