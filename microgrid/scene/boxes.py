"""From parts to a scene: each part's box, with its name and its numbers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from microgrid import ops
from microgrid.engine import Value
from microgrid.ops import split_dot
from microgrid.scene.edges import Wiring
from microgrid.scene.naming import Names, is_word, neuron_index, write_op
from microgrid.scene.neurons import Network, Site, flag_of
from microgrid.scene.parts import Cluster, Part, Partition
from microgrid.scene.scene import Box, Level, Parameter, Scene, Unit, add_number
from microgrid.symbolic.text import (
    counted,
    digits_to_keep,
    format_entries,
    numbered,
    printable,
    subscript,
)


class Assembly:
    def __init__(self, partition: Partition, network: Network, names: Names) -> None:
        self.partition, self.network, self.names = partition, network, names
        self.record = network.record
        self.boxes = {part: _bare_box(i, part) for i, part in enumerate(partition.inputs)}
        self.owner = {node: box for box in self.boxes.values() for node in box.members}

    def scene(self, worked: bool = False) -> Scene:
        self._find_outputs()
        for part, box in self.boxes.items():
            if len(box.outputs) == 1 and not (isinstance(part, Cluster) and part.constants):
                (box.node,) = box.outputs
                box.value, box.grad = self.record.values[box.node], self.record.grads[box.node]
            if isinstance(part, Value):
                self._fill_op(box, part)
            elif part.kind == "neuron":
                self._fill_neuron(box, part.sites[0])
            elif part.kind == "layer":
                self._fill_layer(box, part)
            else:
                self._fill_group(box, part)
        self._flag_faults()
        boxes = list(self.boxes.values())
        if worked:  # an equation needs a name for each thing, even for a loop's h, h, h
            _number_namesakes(boxes)
        elif not self.partition.notes:  # a fold would hide some of the numbers
            _number_namesakes(x for x in boxes if x.node is None or not self.names.given(x.node))
        _name_the_rest(boxes, self.partition.level)
        for part, box in self.boxes.items():
            if isinstance(part, Value):
                name = self._any_name if worked else self._real_name
                box.operation, box.spelt_out = write_op(part, name, box.named or worked)
        edges = Wiring(self.record, self.boxes, self._parameter).edges(self.partition)
        return Scene(self.partition.level, boxes, edges, self._legend(boxes[-1]))

    def _find_outputs(self) -> None:
        owner, used = self.owner, {self.record.root}
        for node, box in owner.items():
            for x in self.record.inputs[node]:
                if owner.get(x, box) is not box:
                    used.add(x)
        for box in self.boxes.values():
            box.outputs = [node for node in box.members if node in used]

    def _flag_faults(self) -> None:
        faults = self.record.faults
        unboxed = faults.keys() - self.owner.keys()  # parameters: flag the boxes that use them
        for node, box in self.owner.items() if faults else ():
            if node in faults:
                box.flag = faults[node]
            elif not unboxed.isdisjoint(self.record.inputs[node]):
                box.flag = "not finite"

    def _legend(self, root: Box) -> dict[str, str]:
        name = root.name if root.kind != "layer" and is_word(root.name) else "out"
        slope = "slope f′(z), local gradient" if self.partition.level != "ops" else "local gradient"
        gradient = "stored .grad" if self.record.stored else f"gradient ∂{name}/∂node"
        return {
            "parameter": "weight, bias",
            "value": "value",
            "grad": gradient,
            "local": f"{slope} ∂output/∂input",
        }

    # Names

    def _any_name(self, node: Value) -> str:
        box = self.owner.get(node)
        return self.names(node) if box is None or box.node is not node else box.name

    def _real_name(self, node: Value) -> str:
        return self._any_name(node) if node not in self.owner or self.owner[node].named else ""

    # Boxes

    def _fill_op(self, box: Box, node: Value) -> None:
        box.name = self.names(node)
        inline = [x for x in self.record.inputs[node] if x not in self.owner]
        if inline:
            box.parameters = [self._parameter(x, "") for x in dict.fromkeys(inline)]
            if len(node.operands) > 2:
                box.holds = [f"of {counted(len(box.parameters), 'parameter')}"]
        if node.operands and isinstance(node.operands[0], Value):
            box.flag = flag_of(node.op, node.local_grads[0])
        if node.op is ops.dot:  # its title has no room for the plain numbers
            for letter, vector in zip("wx", split_dot(node.operands)[:2]):
                numbers = [x for x in vector if not isinstance(x, Value)]
                if numbers and len(numbers) == len(vector):
                    digits = max(3, *map(digits_to_keep, numbers))
                    box.holds = [*box.holds, f"{letter} = {format_entries(numbers, digits)}"]
        self._add_value_and_grad(box)

    def _fill_group(self, box: Box, part: Cluster) -> None:
        box.name = part.name or (self.names(box.node) if box.node is not None else "")
        box.operation, box.holds = part.operation, part.holds
        if part.constants and not box.outputs:
            box.value = part.constants[0] if part.kind == "constant" else None
            add_number(box, "value", "value", part.constants)
        else:
            self._add_value_and_grad(box)

    def _add_value_and_grad(self, box: Box) -> None:
        add_number(box, "value", "value", [self.record.values[node] for node in box.outputs])
        add_number(box, "grad", "grad", [self.record.grads[node] for node in box.outputs])

    def _fill_neuron(self, box: Box, site: Site) -> None:
        box.units = (unit,) = [self._unit(site)]
        box.name = self.names.given(unit.a_node) or f"a{unit.index}"
        box.operation, box.flag = unit.activation or "linear", unit.flag
        box.bias = bias = self._parameter(site.bias, f"b{unit.index}")
        box.parameters = [self._parameter(x, f"γ{unit.index}") for x in unit.extras]
        add_number(box, "bias", "parameter", [bias.value], "b")
        for i, extra in enumerate(box.parameters):
            add_number(box, f"extra{i}", "parameter", [extra.value], extra.name)
        if unit.activation:
            add_number(box, "z", "value", [unit.z], "z")
            add_number(box, "value", "value", [unit.a], "a")
            add_number(box, "grad", "grad", [unit.grad], "∂/∂a")
            add_number(box, "slope", "local", [unit.slope], "f′(z)")
        else:
            add_number(box, "value", "value", [unit.a], "z = a")
        add_number(box, "delta", "grad", [unit.delta], "δ")
        if bias.grad is not None and (bias.shared or self.record.stored):  # otherwise it is δ
            add_number(box, "bias-grad", "grad", [bias.grad], "∂/∂b")
        for i, extra in enumerate(box.parameters):
            add_number(box, f"extra{i}-grad", "grad", [extra.grad or 0.0], f"∂/∂{extra.name}")

    def _fill_layer(self, box: Box, part: Cluster) -> None:
        box.units = units = list[Unit]()
        sites_of = defaultdict[object, list[Site]](list)
        for site in part.sites:
            units.append(self._unit(site, sample=len(sites_of[site.neuron])))
            sites_of[site.neuron].append(site)
        samples = max(map(len, sites_of.values()))
        # A neuron counts as dead or saturated only if it is so on every sample.
        flags = Counter(
            sites[0].flag
            for sites in sites_of.values()
            if sites[0].flag and len({site.flag for site in sites}) == 1
        )
        box.name = part.name
        box.operation = ", ".join(dict.fromkeys(unit.activation or "linear" for unit in units))
        box.holds = [
            counted(len(sites_of), "neuron") + f" × {counted(samples, 'sample')}" * (samples > 1),
            *(f"{number:,} {flag}" for flag, number in sorted(flags.items())),
        ]
        if len(sites_of) in flags.values():
            (box.flag,) = flags
        weights = [w for sites in sites_of.values() for w in sites[0].weights]
        values, grads = self.record.values, self.record.grads
        numbers = [values[w] if isinstance(w, Value) else float(w) for w in weights]
        weight_grads = [grads[w] for w in weights if isinstance(w, Value)]
        add_number(box, "weight", "parameter", numbers, "W")
        add_number(box, "z", "value", [unit.z for unit in units], "z")
        add_number(box, "value", "value", [unit.a for unit in units], "a")
        add_number(box, "delta", "grad", [unit.delta for unit in units], "δ")
        add_number(box, "weight-grad", "grad", weight_grads, "∂/∂W")

    def _unit(self, site: Site, sample: int = 0) -> Unit:
        z, a = site.members[0], site.members[-1]
        values, grads = self.record.values, self.record.grads
        return Unit(
            neuron_index(site.layer, site.index),
            printable(site.activation),
            z_node=z,
            a_node=a,
            sample=sample,
            extras=self.network.extra_parameters(site),
            z=values[z],
            a=values[a],
            slope=site.slope,
            grad=grads[a],
            delta=grads[z],
            flag=site.flag,
        )

    def _parameter(self, x: Value | float, fallback: str) -> Parameter:
        if not isinstance(x, Value):
            return Parameter(fallback, False, None, float(x), None, shared=False)
        record, given = self.record, self.names.given(x)
        name = given or self.names(x) or fallback
        return Parameter(
            name, bool(given), x, record.values[x], record.grads[x], record.uses[x] > 1
        )


def _bare_box(i: int, part: Part) -> Box:
    if isinstance(part, Value):
        return Box(f"n{i}", "op" if part.op else "input", "", members=[part])
    return Box(f"n{i}", part.kind, "", members=part.members)


def _number_namesakes(boxes: Iterable[Box]) -> None:
    """Tell boxes of one name apart as a⁽¹⁾, a⁽²⁾."""
    namesakes = defaultdict(list)
    for box in boxes:
        namesakes[box.name].append(box)
    for name, alike in namesakes.items():
        for i, box in enumerate(alike if name and len(alike) > 1 else (), 1):
            box.name = numbered(name, i)
            box.units = [replace(unit, index=numbered(unit.index, i)) for unit in box.units]


def _name_the_rest(boxes: list[Box], level: Level) -> None:
    taken = {box.name for box in boxes}
    fresh = (name for i in count(1) if (name := "v" + subscript(i)) not in taken)
    usual = {boxes[0]: "x"} if level == "layers" else {}
    usual[boxes[-1]] = "out"
    for box in boxes:
        if not box.name:
            box.named = False
            box.name = usual[box] if box in usual and usual[box] not in taken else next(fresh)
