"""Neurons that the user wrote by hand: with `mg.dot`, or with * and +."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from microgrid import ops
from microgrid.engine import Value
from microgrid.scene.graph import Graph, in_order
from microgrid.scene.labels import Labels
from microgrid.scene.scene import Unit

ACTIVATIONS = {
    *(ops.sigmoid, ops.tanh, ops.softplus, ops.sign),
    *(ops.relu, ops.leaky_relu, ops.elu, ops.swish),
}
_ADDITIONS = {ops.add, ops.total}

Operand = tuple[Value | float, float]  # with the number that it had


def unit_at(z: Value, dot: Value) -> Unit | None:
    """Return a neuron with node `z` and the weights, inputs and bias of `dot`, z's definition.

    Return None if a weight or the bias is computed, or if all of them are plain numbers.
    """
    weights, inputs, bias = ops.split_dot(dot.operands)
    made_by = {x.op for x in (*weights, bias) if isinstance(x, Value)}
    if not weights or made_by != {None}:
        return None
    return Unit([z], z, weights, inputs, bias, dot.operand_data)


def written_neurons(graph: Graph, labels: Labels, recorded: Container[Value]) -> list[Unit]:
    """Return the hand-written neurons, f(w·x + b), among the nodes not in `recorded`, unsorted."""
    activations = {
        z: node
        for node, inputs in graph.inputs.items()
        if inputs and node not in recorded and graph.definition(node).op in ACTIVATIONS
        if (z := inputs[0]) is graph.definition(node).operands[0] and graph.uses[z] == 1
    }
    sums = _WeightedSums(graph, labels, activations)
    units = [unit for unit in sums.units() if unit.z not in recorded]
    for z in (node for node in graph.order if node not in recorded):
        dot = graph.definition(z)
        if dot.op is ops.dot and z not in sums.inside:
            unit = unit_at(z, dot)
            # A bare w·x may be any weighted sum, and w·w is a penalty.
            is_bare = unit and z not in activations and not isinstance(unit.bias, Value)
            if unit and not is_bare and _nodes([*unit.weights, unit.bias]).isdisjoint(unit.inputs):
                units.append(unit)
    for unit in units:
        if unit.z in activations:
            unit.members.append(activations[unit.z])
            unit.activation = _symbol(graph.definition(unit.a))
    return units


@dataclass
class _Sum:
    """A weighted sum that was written as additions of products and at most one bias."""

    z: Value
    members: list[Value] = field(default_factory=list)
    products: list[tuple[Operand, Operand]] = field(default_factory=list)
    bias: Operand = (0.0, 0.0)


class _WeightedSums:
    """A finder of neurons written with products and additions.

    Σ wx + b counts as a neuron if an activation follows it, or if all its inputs are neurons.
    """

    def __init__(self, graph: Graph, labels: Labels, activations: dict[Value, Value]) -> None:
        self.graph, self.labels = graph, labels
        self.sums: list[_Sum] = []
        outputs: set[Value] = set()
        for z in self._ends_of_runs() if activations else ():
            if (z in activations or outputs) and (found := self._sum_at(z)):
                has_bias = isinstance(found.bias[0], Value)
                after_neurons = all(
                    a in outputs or b in outputs for (a, _), (b, _) in found.products
                )
                if z in activations or (has_bias and after_neurons):
                    self.sums.append(found)
                    outputs.add(activations.get(z, z))
        self._biases = defaultdict[object, set[object]](set)  # that each factor is found with
        self._weights = set[object]()  # the leaves that somewhere multiply what is no leaf
        for found in self.sums:
            for (a, _), (b, _) in found.products:
                self._biases[a].add(found.bias[0])
                self._biases[b].add(found.bias[0])
                if _is_leaf(a) != _is_leaf(b):
                    self._weights.add(a if _is_leaf(a) else b)
        self.inside: set[Value] = set()

    def units(self) -> Iterator[Unit]:
        for found in self.sums:
            pairs = [sorted(product, key=self._rank_as_weight) for product in found.products]
            weights, inputs = zip(*pairs)
            # A weight keeps to its own bias: in tanh(w·h + x), x is none.
            if all(_is_leaf(w) and len(self._biases[w]) == 1 for w, _ in weights):
                nodes, numbers = zip(*weights, *inputs, found.bias)
                self.inside.update(found.members)
                yield Unit(in_order(found.members), found.z, *ops.split_dot(nodes), numbers)

    def _rank_as_weight(self, factor: Operand) -> tuple[bool, bool, int, bool]:
        """Return a sort key that puts first the factor of a product that is its weight.

        The neurons of a layer share their inputs, but not their weights.
        """
        x = factor[0]
        is_called_x = isinstance(x, Value) and self.labels[x].startswith("x")
        return not _is_leaf(x), x not in self._weights, len(self._biases[x]), is_called_x

    def _ends_of_runs(self) -> list[Value]:
        """Return the additions that no further addition continues."""
        graph = self.graph
        additions = [node for node in graph.order if graph.definition(node).op in _ADDITIONS]
        continued = {x for node in additions for x in graph.inputs[node] if self._is_private(x)}
        return [node for node in additions if node not in continued]

    def _is_private(self, x: Value) -> bool:
        """Check whether a neuron's box may hide this node: it has one use and no label."""
        return self.graph.uses[x] == 1 and x not in self.labels.explicit

    def _sum_at(self, z: Value) -> _Sum | None:
        """Read z as a sum of products with at most one bias, or return None if it is not one."""
        found, waiting = _Sum(z), list[Operand]([(z, 0.0)])
        while waiting:
            x, number = waiting.pop()
            if not isinstance(x, Value) or x.op is None:
                if isinstance(x, Value) or x != 0:
                    if isinstance(found.bias[0], Value) or found.bias[0] != 0:
                        return None
                    found.bias = x, number
                continue
            node = self.graph.definition(x)
            operands = list(zip(node.operands, node.operand_data))
            if x is not z and not self._is_private(x):
                return None
            found.members.append(x)
            if node.op in _ADDITIONS:
                waiting += reversed(operands)
            elif node.op is ops.mul:
                found.products.append((operands[0], operands[1]))
            elif node.op is ops.dot:
                weights, inputs, bias = ops.split_dot(operands)
                found.products += zip(weights, inputs)
                waiting.append(bias)
            else:
                return None
        return found if found.products else None


def _is_leaf(x: object) -> bool:
    return isinstance(x, Value) and x.op is None


def _nodes(operands: Sequence[Value | float]) -> set[Value]:
    return {x for x in operands if isinstance(x, Value)}


def _symbol(a: Value) -> str:
    assert a.op is not None
    learns_slope = a.op is ops.leaky_relu and len(a.inputs) > 1
    return "PReLU" if learns_slope else a.op.symbol
