"""Neurons that the user wrote by hand: with `mg.dot`, or with * and +."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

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
IsPrivate = Callable[[Value], bool]


def unit_at(z: Value, dot: Value) -> Unit | None:
    """Return a neuron with node `z` and the weights, inputs and bias of `dot`, z's definition.

    Return None if that is no dot, if a weight or the bias is computed, or if all are plain numbers.
    """
    if dot.op is not ops.dot:
        return None
    weights, inputs, bias = ops.split_dot(dot.operands)
    made_by = {x.op for x in (*weights, bias) if isinstance(x, Value)}
    if not weights or made_by != {None}:
        return None
    return Unit([z], z, weights, inputs, bias, dot.operand_data)


def written_neurons(graph: Graph, labels: Labels, recorded: Container[Value]) -> list[Unit]:
    """Return the hand-written neurons, f(w·x + b), among the nodes not in `recorded`, unsorted."""
    nodes = {
        node: graph.definition(node) for node in graph.order if node.op and node not in recorded
    }
    activations = {
        z: node
        for node, f in nodes.items()
        if f.op in ACTIVATIONS and isinstance(z := f.operands[0], Value) and graph.uses[z] == 1
    }

    def is_private(x: Value) -> bool:
        """Check whether a neuron's box may hide this node: it has one use and no label."""
        return graph.uses[x] == 1 and x in nodes and x not in labels.explicit

    sums = list(_weighted_sums(nodes, activations, is_private)) if activations else []
    units = list(_with_weights_chosen(sums, labels))
    inside = {node for unit in units for node in unit.members}
    for z, dot in nodes.items():
        if dot.op is ops.dot and z not in inside and (unit := unit_at(z, dot)):
            # A bare w·x may be any weighted sum, and w·w is a penalty.
            is_bare = z not in activations and not isinstance(unit.bias, Value)
            if not is_bare and not any(map(_is_leaf, set(unit.weights).intersection(unit.inputs))):
                units.append(unit)
    for unit in units:
        if unit.z in activations:
            unit.members.append(activations[unit.z])
            unit.activation = _symbol(nodes[unit.a])
    return units


class _Sum(NamedTuple):
    """A weighted sum that was written as additions of products and at most one bias."""

    members: list[Value]  # its result first
    products: list[Sequence[Operand]]
    bias: Operand = (0.0, 0.0)


def _weighted_sums(
    nodes: Mapping[Value, Value], activations: Mapping[Value, Value], is_private: IsPrivate
) -> Iterator[_Sum]:
    """Yield each Σ wx + b that an activation follows, or whose inputs are all neurons.

    `nodes` has the definition of each node to look at.
    """
    additions = {node: x for node, x in nodes.items() if x.op in _ADDITIONS}
    continued = {x for node in additions.values() for x in node.inputs if is_private(x)}
    outputs = set[Value]()
    for z in additions:
        is_candidate = z not in continued and (z in activations or outputs)
        if is_candidate and (found := _sum_at(z, nodes, is_private)):
            after_neurons = all(a in outputs or b in outputs for (a, _), (b, _) in found.products)
            if z in activations or (after_neurons and _is_leaf(found.bias[0])):
                outputs.add(activations.get(z, z))
                yield found


def _sum_at(z: Value, nodes: Mapping[Value, Value], is_private: IsPrivate) -> _Sum | None:
    """Read z as a sum of products with at most one bias, or return None if it is not one."""
    members, products, biases = [], list[Sequence[Operand]](), []
    waiting: list[Operand] = [(z, 0.0)]
    while waiting:
        x, number = waiting.pop()
        if not isinstance(x, Value) or x.op is None:
            if _is_leaf(x) or x != 0:
                biases.append((x, number))
            continue
        if x is not z and not is_private(x):
            return None
        members.append(x)
        node = nodes[x]
        operands = list(zip(node.operands, node.operand_data))
        if node.op in _ADDITIONS:
            waiting += reversed(operands)
        elif node.op is ops.mul:
            products.append(operands)
        elif node.op is ops.dot:
            weights, inputs, bias = ops.split_dot(operands)
            products += zip(weights, inputs)
            waiting.append(bias)
        else:
            return None
    return _Sum(members, products, *biases) if products and len(biases) <= 1 else None


def _with_weights_chosen(sums: Sequence[_Sum], labels: Labels) -> Iterator[Unit]:
    """Yield a neuron for each sum in which one factor of every product is plainly a weight."""
    biases = defaultdict[object, set[object]](set)  # that each factor is found with
    partners = set[object]()  # the factors that somewhere multiply what is no leaf
    for found in sums:
        for product in found.products:
            for (x, _), (other, _) in permutations(product):
                biases[x].add(found.bias[0])
                if not _is_leaf(other):
                    partners.add(x)

    def rank_as_weight(factor: Operand) -> tuple[bool, bool, int, bool]:
        # The neurons of a layer share their inputs, but not their weights.
        x: Any = factor[0]
        return not _is_leaf(x), x not in partners, len(biases[x]), labels[x].startswith("x")

    for members, products, bias in sums:
        weights, inputs = zip(*(sorted(product, key=rank_as_weight) for product in products))
        # A weight keeps to its own bias: in tanh(w·h + x), x is none.
        if all(_is_leaf(w) and len(biases[w]) == 1 for w, _ in weights):
            operands, numbers = zip(*weights, *inputs, bias)
            yield Unit(in_order(members), members[0], *ops.split_dot(operands), numbers)


def _is_leaf(x: object) -> bool:
    return isinstance(x, Value) and x.op is None


def _symbol(a: Value) -> str:
    assert a.op is not None
    learns_slope = a.op is ops.leaky_relu and len(a.inputs) > 1
    return "PReLU" if learns_slope else a.op.symbol
