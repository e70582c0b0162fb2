"""Both passes of one graph, worked out once for a view. No `.grad` or `.data` is touched."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from math import inf, isfinite
from operator import attrgetter
from typing import Literal, TypeVar

import numpy as np

from microgrid import ops
from microgrid.core import node as storage
from microgrid.core.blocks import Block
from microgrid.engine import Value, backpropagate
from microgrid.scene.grouping import collated

T = TypeVar("T")
Fault = Literal["not finite", "not finite going back", "not finite tangent"]
Mode = Literal["reverse", "forward"]
Outputs = Value | Sequence[Value] | np.ndarray
Edges = Callable[[Value], list[tuple[Value, float]]]

_SUSPECT = 1e-12  # only a graph with a smaller gradient than this is searched for rounding noise
_CANCELLED = 1e-15  # a sum this small, relative to its terms, is rounding error


class Graph:
    """The nodes behind one or more outputs, with their values and gradients.

    It leaves out the 0 + x that Python's `sum` starts with, and with `open_gates` it takes in the
    insides of gates. So ask `definition` for a node's op and operands, and not the node.

    A graph that is `seeded` at a source is in forward mode: its gradients are tangents.
    """

    def __init__(self, outputs: Outputs, stored: bool = False, open_gates: bool = False) -> None:
        self.outputs = _as_outputs(outputs)
        storage.current_block()  # within `record`, this finishes the line before
        self.root = self.outputs[-1]
        self.stored = stored  # whether the gradients are those in `.grad`
        self.mode: Mode = "reverse"
        self.source: Value | None = None
        self.marks: dict[Value, str] = {}  # flags from a bridge, such as a wrong gradient
        found = ancestors(self.outputs, _through_gate if open_gates else attrgetter("inputs"))
        self.inputs = {node: found[node] for node in in_order(found)}
        self.size = len(self.inputs)
        # How many times each node is an input of another. To be an output is a use too.
        self.uses = Counter(chain(self.outputs, *self.inputs.values()))
        # For a node that is left out, the one that is kept.
        self.replaced_by: dict[Value, Value] = {}
        self._definitions: dict[Value, Value] = {}
        self._edges: dict[Value, list[tuple[Value, float]]] = {}  # several passes ask for them
        for node in list(filter(_inside, self.inputs)) if open_gates else ():
            self._open_gate(node)
        self._drop_zeros()
        self.order = list(self.inputs)

    def seeded(self, source: Value) -> "Graph":
        """Return a copy in forward mode, whose `grads` are the derivatives by `source`."""
        graph = copy.copy(self)
        graph.mode, graph.source, graph.marks = "forward", source, {}
        for name in ("reached", "grads", "faults"):
            vars(graph).pop(name, None)
        return graph

    def with_terms(self, node: Value, total: Value, terms: Sequence[Value]) -> "Graph":
        """Return a copy with the new nodes `terms`, in which `node` is defined as their `total`."""
        graph = copy.copy(self)
        place = self.order.index(node)
        graph.order = [*self.order[:place], *terms, *self.order[place:]]
        graph.inputs = self.inputs | {node: total.inputs}
        graph._definitions, graph._edges = self._definitions | {node: total}, {}
        # The rest of the graph has the same numbers, so neither pass is run again.
        graph.values, graph.uses = self.values.copy(), self.uses.copy()
        graph.reached, graph.grads = self.reached.copy(), self.grads.copy()
        for term in terms:
            graph.inputs[term], graph.values[term], graph.uses[term] = term.inputs, term.output, 1
            # A term gets the sum's gradient, or in forward mode its own inputs' tangents.
            senders = [(node, 1.0)] if self.source is None else term.edges()
            flows = [local * self.grads[x] for x, local in senders if x in self.reached]
            graph.grads[term] = sum(flows, 0.0)
            if flows:
                graph.reached[term] = graph.grads[term]
        return graph

    @cached_property
    def leaves(self) -> list[Value]:
        return [node for node in self.order if node.op is None]

    def definition(self, node: Value) -> Value:
        """Return a node with the op, operands and block that `node` has in this graph."""
        return self._definitions.get(node, node)

    def blocks_around(self, *nodes: Value) -> list[Block]:
        """Return the blocks that were open when these nodes were made, innermost first."""
        innermost = filter(None, {self.definition(node).block: None for node in nodes})
        return list({x: None for block in innermost for x in block.lineage()})

    def edges(self, node: Value) -> list[tuple[Value, float]]:
        """Return each input of a node with its local gradient."""
        if (edges := self._edges.get(node)) is None:
            edges = self._edges[node] = self._definitions.get(node, node).edges()
        return edges

    @property
    def has_gradient(self) -> bool:
        """Whether there are derivatives to show. Reverse mode has none for several outputs."""
        return len(self.outputs) == 1 or self.stored or self.mode == "forward"

    @cached_property
    def values(self) -> dict[Value, float]:
        """Each node's number in the pass that made the graph, even if a leaf was updated since."""
        values = {node: node.output for node in self.order}
        for node in self.order:
            if node.op:
                values.update(self._definitions.get(node, node).inputs_as_used)
        return values

    @cached_property
    def reached(self) -> dict[Value, float]:
        """The gradient or tangent of each node that the pass reaches.

        A dead ReLU stops the pass.
        """
        if self.source is not None:
            return self.tangents(self.source)
        return (
            _without_rounding_noise(self.order, self.edges, self.root)
            if len(self.outputs) == 1
            else {}
        )

    @cached_property
    def grads(self) -> dict[Value, float]:
        """The gradient or tangent of every node, which is 0 where the pass does not reach."""
        if self.stored:
            return {node: node.grad for node in self.order}
        return dict.fromkeys(self.order, 0.0) | self.reached

    def tangents(self, source: Value) -> dict[Value, float]:
        """Return ∂node/∂source for each node, by backpropagation along reversed edges."""
        uses = collated((x, (node, local)) for node in self.order for x, local in self.edges(node))
        return _without_rounding_noise(self.order[::-1], uses.__getitem__, source)

    def across(self, members: Sequence[Value]) -> dict[Value, float]:
        """Return {x: ∂(last member)/∂x} for members and their inputs, through members only."""
        return backpropagate(members, self.edges)

    @property
    def derivatives(self) -> dict[Value, float]:
        """The gradients or tangents that nodes hand on. A node that is absent hands on nothing."""
        return self.grads if self.stored else self.reached

    def sent_back(self, nodes: Iterable[Value]) -> dict[Value, float]:
        """Return the part of each input's gradient that comes back from these nodes."""
        return _shares_through(nodes, self.edges, self.derivatives)

    def leaving(self, members: Sequence[Value]) -> list[Value]:
        """Return the members that are used outside the group, or are outputs of the whole graph."""
        inner_uses = Counter(chain.from_iterable(map(self.inputs.__getitem__, members)))
        return [x for x in members if self.uses[x] > inner_uses.get(x, 0)]

    @cached_property
    def faults(self) -> dict[Value, Fault]:
        """The nodes at which a NaN or ±∞ first appears, each with the kind of fault.

        Values are searched first. Gradients or tangents are searched only if the values have none.
        """
        firsts = self._first_not_finite(self.values)
        if all(isfinite(self.values[x]) for x in self.outputs):
            firsts = [x for x in firsts if not _is_masked(self.definition(x))]
        if firsts:
            return dict.fromkeys(firsts, "not finite")
        if self.mode == "forward":
            return dict.fromkeys(self._first_not_finite(self.grads), "not finite tangent")
        if all(map(isfinite, self.grads.values())):
            return {}
        return {
            node: "not finite going back"
            for node, grad in self.reached.items()
            if isfinite(grad) and not all(isfinite(grad * local) for _, local in self.edges(node))
        }

    def _first_not_finite(self, numbers: dict[Value, float]) -> list[Value]:
        """Return the nodes whose number is NaN or ±∞ although their inputs' numbers are finite."""
        faulty = {node for node, number in numbers.items() if not isfinite(number)}
        return [node for node in in_order(faulty) if faulty.isdisjoint(self.inputs[node])]

    def is_reached(self, nodes: Iterable[Value]) -> bool:
        """Check whether the pass carries a gradient or a tangent to any of these nodes."""
        return not self.reached.keys().isdisjoint(nodes)

    def _open_gate(self, node: Value) -> None:
        """Define a gate's node by the result inside the gate.

        The node takes over that result's op if nothing else uses the result, or else copies it.
        """
        (inside,) = self.inputs[node]
        if inside.op and node.block in self.blocks_around(inside) and self.uses[inside] == 1:
            self._definitions[node] = self.definition(inside)
            self.inputs[node] = self.inputs.pop(inside)
            self.replaced_by[inside] = node
        else:
            self._definitions[node] = +inside
            self._definitions[node].block = node.block

    def _drop_zeros(self) -> None:
        """Leave out each 0 + x with which Python's `sum` begins."""
        additions = (x for x in self.inputs if x.op is ops.add and x.label is None)
        zeros = {x for x in additions if x._a is None and x._a_data == 0}  # a plain 0 is first
        for node in [x for x, inputs in self.inputs.items() if inputs and inputs[0] in zeros]:
            definition, zero = self.definition(node), self.inputs[node][0]
            if definition._a is zero and definition.block is zero.block and self.uses[zero] == 1:
                twin = self._definitions[node] = copy.copy(definition)
                twin._a, twin.block = self.inputs.pop(zero)[0], definition.block
                self.inputs[node] = twin.inputs


def in_order(nodes: Iterable[Value]) -> list[Value]:
    """Sort nodes in the order in which they were made, which is a topological order."""
    return sorted(nodes, key=attrgetter("serial"))


def ancestors(starts: Iterable[T], inputs_of: Callable[[T], Sequence[T]]) -> dict[T, Sequence[T]]:
    """Return `starts` and all that they come from, in no order, each with its inputs."""
    found: dict[T, Sequence[T]] = {}
    waiting = list(starts)
    while waiting:
        if (item := waiting.pop()) not in found:
            found[item] = inputs = inputs_of(item)
            waiting += inputs
    return found


def _shares_through(
    nodes: Iterable[Value], edges: Edges, grads: Mapping[Value, float]
) -> dict[Value, float]:
    """Return the part of each input's gradient that comes back from these nodes.

    Terms that cancel except for rounding error give exactly 0.
    """
    shares, sizes = defaultdict[Value, float](float), defaultdict[Value, float](float)
    for node in nodes:
        if node in grads:
            for x, local in edges(node):
                shares[x] += (flow := grads[node] * local)
                sizes[x] += abs(flow)
    return {x: 0.0 if abs(y) < _CANCELLED * sizes[x] else y for x, y in shares.items()}


def _without_rounding_noise(
    order: Sequence[Value], edges: Edges, seed: Value
) -> dict[Value, float]:
    """Return gradients by backpropagation from `seed`, with 0, not 3e−17, where terms cancel."""
    grads = backpropagate(order, edges, {seed: 1.0})
    if min(filter(None, map(abs, grads.values()))) > _SUSPECT:
        return grads
    shares = _shares_through(grads, edges, grads)
    noise = {x for x, share in shares.items() if share == 0 and grads[x] != 0}

    def quiet(node: Value) -> list[tuple[Value, float]]:
        return [(x, 0.0 if x in noise else local) for x, local in edges(node)]

    return backpropagate(order, quiet, {seed: 1.0}) if noise else grads


def _as_outputs(given: Outputs) -> list[Value]:
    outputs = np.array(given, object).ravel().tolist()
    if not outputs or not all(isinstance(x, Value) for x in outputs):
        raise TypeError(
            f"expected the output: one Value or a list of them, not {type(given).__name__} "
            f"{given!r:.60}"
        )
    return in_order(set(outputs))


def _inside(node: Value) -> tuple[Value, ...]:
    """Return the one result inside a gate's node, or nothing if the node is not a gate."""
    inside = getattr(node.op, "inside", None)
    return () if inside is None else (inside,)


def _through_gate(node: Value) -> tuple[Value, ...]:
    """Return a node's inputs. A gate's one input is the result inside it."""
    return _inside(node) or node.inputs


def _is_masked(node: Value) -> bool:
    """Check whether a node takes a plain −∞, as attention does to hide a score."""
    is_from_where = node.op is None and node.block and node.block.name == "where"
    plain = [node.output] if is_from_where else node.operands
    return any(isinstance(x, float) and x == -inf for x in plain)
