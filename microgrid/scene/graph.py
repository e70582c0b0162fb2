"""Both passes of one graph, worked out once for a view. No `.grad` or `.data` is touched."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from math import inf, isfinite
from typing import Any, Literal

import numpy as np

from microgrid import ops
from microgrid.core import node as storage
from microgrid.derivatives import Gate
from microgrid.engine import Value, backpropagate, topological_order

Fault = Literal["not finite", "not finite going back", "not finite tangent"]
Mode = Literal["reverse", "forward"]
Outputs = Value | Sequence[Value] | np.ndarray
Edges = Callable[[Value], list[tuple[Value, float]]]

_SUSPECT = 1e-12  # a graph with no smaller gradient than this needs no second look
CANCELLED = 1e-15  # the share of its terms' sizes that a sum's rounding can leave


class Graph:
    """The nodes behind one output or several.

    It leaves out the 0 + x that Python's `sum` starts with, and with `open_gates` it takes in the
    insides of gates. So ask `definition` for a node's op and operands, and not the node.

    A graph that is `seeded` at a source is in forward mode: its gradients are tangents.
    """

    def __init__(self, outputs: Outputs, stored: bool = False, open_gates: bool = False) -> None:
        self.outputs = _as_outputs(outputs)
        storage.current_block()  # within `record`, this finishes the line before
        self.root = self.outputs[-1]
        self.stored = stored  # whether the gradients are those in `.grad`
        self.source: Value | None = None
        self.marks: dict[Value, str] = {}  # flags from a bridge, such as a wrong gradient
        self.order = _ancestors(self.outputs, open_gates)
        self.size = len(self.order)
        self.inputs = {node: node.inputs for node in self.order}
        self.stand_ins: dict[Value, Value] = {}  # for a node that is left out, the one that is kept
        self._definitions: dict[Value, Value] = {}
        self._edges: dict[Value, list[tuple[Value, float]]] = {}  # several passes ask for them
        if open_gates:
            self._open_gates()
        self._drop_zeros()
        self.order = list(self.inputs)

    def seeded(self, source: Value) -> "Graph":
        graph = copy.copy(self)
        graph.source, graph.marks = source, {}
        for name in ("reached", "grads", "faults"):
            vars(graph).pop(name, None)
        return graph

    def with_terms(self, node: Value, total: Value, terms: Sequence[Value]) -> "Graph":
        """A copy in which `node` is defined as the `total` of these new nodes, and perhaps more."""
        graph = copy.copy(self)
        place = self.order.index(node)
        graph.order = [*self.order[:place], *terms, *self.order[place:]]
        graph.inputs = self.inputs | {x: x.inputs for x in terms} | {node: total.inputs}
        graph._definitions = self._definitions | {node: total}
        graph._edges = {}
        # The rest of the graph has the same numbers, so neither pass is run again.
        graph.values = self.values | {x: x.output for x in terms}
        graph.uses, graph.faults = self.uses.copy(), self.faults
        graph.uses.update(terms)
        if self.source is None:
            reached = dict.fromkeys(terms, self.grads[node]) if node in self.reached else {}
        else:
            flows = {
                term: [local * self.reached[x] for x, local in term.edges() if x in self.reached]
                for term in terms
            }
            reached = {term: sum(parts) for term, parts in flows.items() if parts}
        graph.reached = self.reached | reached
        graph.grads = self.grads | dict.fromkeys(terms, 0.0) | reached
        return graph

    @property
    def mode(self) -> Mode:
        return "reverse" if self.source is None else "forward"

    @cached_property
    def leaves(self) -> list[Value]:
        return [node for node in self.order if node.op is None]

    def definition(self, node: Value) -> Value:
        """A node with the op, the operands and the block that this one has here."""
        return self._definitions.get(node, node)

    def edges(self, node: Value) -> list[tuple[Value, float]]:
        if (edges := self._edges.get(node)) is None:
            edges = self._edges[node] = self._definitions.get(node, node).edges()
        return edges

    @property
    def has_gradient(self) -> bool:
        """With several outputs, a gradient would not say which it is of."""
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
        """The gradient of each node that one reaches: none does behind a dead ReLU."""
        if self.source is not None:
            return self.tangents(self.source)
        return _on_paper(self.order, self.edges, self.root) if len(self.outputs) == 1 else {}

    @cached_property
    def grads(self) -> dict[Value, float]:
        if self.stored:
            return {node: node.grad for node in self.order}
        return dict.fromkeys(self.order, 0.0) | self.reached

    def tangents(self, source: Value) -> dict[Value, float]:
        """∂node/∂source for each node that it reaches: the same loop, with every edge turned."""
        uses = defaultdict(list)
        for node in self.order:
            for x, local in self.edges(node):
                uses[x].append((node, local))
        return _on_paper(self.order[::-1], uses.__getitem__, source)

    def across(self, members: Sequence[Value]) -> dict[Value, float]:
        """∂(last member)/∂x for each x that it reaches, by paths through the members alone."""
        return backpropagate(members, self.edges)

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter(chain.from_iterable(self.inputs.values()))

    def leaving(self, members: Sequence[Value]) -> list[Value]:
        """The members that something else uses, or that are outputs of the whole graph."""
        if 2 * len(members) > len(self.order):  # then the others are fewer to go through
            others = self.inputs.keys() - members
            used = self._output_set.union(*map(self.inputs.__getitem__, others))
            return [x for x in members if x in used]
        inner_uses = Counter(chain.from_iterable(map(self.inputs.__getitem__, members)))
        return [x for x in members if self.uses[x] > inner_uses[x] or x in self._output_set]

    @cached_property
    def _output_set(self) -> set[Value]:
        return set(self.outputs)

    @cached_property
    def faults(self) -> dict[Value, Fault]:
        """The nodes at which a number that is not finite first appears."""
        values, grads = self.values, self.grads
        if not all(map(isfinite, values.values())):
            firsts = [
                node
                for node, inputs in self.inputs.items()
                if not isfinite(values[node]) and all(isfinite(values[x]) for x in inputs)
            ]
            if all(isfinite(values[x]) for x in self.outputs):
                firsts = [node for node in firsts if not _is_masked(self.definition(node))]
            if firsts:
                return dict.fromkeys(firsts, "not finite")
        if all(map(isfinite, grads.values())):
            return {}
        if self.mode == "forward":
            return {
                node: "not finite tangent"
                for node, inputs in self.inputs.items()
                if not isfinite(grads[node]) and all(isfinite(grads[x]) for x in inputs)
            }
        return {
            node: "not finite going back"
            for node, grad in self.reached.items()
            if isfinite(grad) and not all(isfinite(grad * local) for _, local in self.edges(node))
        }

    def _open_gates(self) -> None:
        """A gate's node takes the place of the result inside it, or if it cannot, repeats it."""
        insides = {node: x for node in self.order if (x := _inside(node)) is not None}
        self.inputs |= {node: (inside,) for node, inside in insides.items()}
        uses = Counter(chain(self.outputs, *self.inputs.values()))
        for node, inside in insides.items():
            is_its_own = inside.block is not None and node.block in inside.block.lineage()
            if uses[inside] == 1 and inside.op and is_its_own:
                self._definitions[node] = self.definition(inside)
                self.inputs[node] = self.inputs.pop(inside)
                self.stand_ins[inside] = node
            else:
                self._definitions[node] = +inside
                self._definitions[node].block = node.block

    def _drop_zeros(self) -> None:
        zeros = {
            x
            for x in self.inputs
            if x.op is ops.add and len(self.inputs[x]) == 1 and _starts_a_sum(x)
        }
        if not zeros:
            return
        uses = Counter(chain(self.outputs, *self.inputs.values()))
        for node, inputs in list(self.inputs.items()):
            if inputs and inputs[0] in zeros and uses[zero := inputs[0]] == 1:
                definition = self.definition(node)
                if definition._a is zero and definition.block is zero.block:
                    twin = self._definitions[node] = copy.copy(definition)
                    twin._a, twin.block = self.inputs.pop(zero)[0], definition.block
                    self.inputs[node] = twin.inputs


def flow_sizes(grads: dict[Value, float], edges: Edges) -> dict[Value, float]:
    """For each node, the sum of the sizes of the terms that its gradient adds up."""
    sizes = defaultdict[Value, float](float)
    for node, upstream in grads.items():
        for x, local in edges(node) if upstream else ():
            sizes[x] += abs(upstream * local)
    return sizes


def _on_paper(order: Sequence[Value], edges: Edges, seed: Value) -> dict[Value, float]:
    """The chain rule, where terms that cancel but for rounding come to 0 and not to 3e−17."""
    grads = backpropagate(order, edges, {seed: 1.0})
    if min(filter(None, map(abs, grads.values()))) > _SUSPECT:
        return grads
    sizes = flow_sizes(grads, edges)
    noise = {x for x, grad in grads.items() if abs(grad) < CANCELLED * sizes[x]}

    def quiet(node: Value) -> list[tuple[Value, float]]:
        return [(x, 0.0 if x in noise else local) for x, local in edges(node)]

    return backpropagate(order, quiet, {seed: 1.0}) if noise else grads


def _as_outputs(given: Outputs) -> list[Value]:
    several = isinstance(given, list | tuple | np.ndarray)
    outputs: list[Any] = np.array(given, object).ravel().tolist() if several else [given]
    if not outputs or not all(isinstance(x, Value) for x in outputs):
        raise TypeError(
            f"expected the output: one Value or a list of them, not {type(given).__name__} "
            f"{given!r:.60}"
        )
    return sorted(set(outputs), key=lambda node: node.serial)


def _ancestors(outputs: Sequence[Value], open_gates: bool) -> list[Value]:
    if len(outputs) == 1 and not open_gates:
        return topological_order(outputs[0])
    found, waiting = dict[Value, None](), list(outputs)
    while waiting:
        new = topological_order(waiting.pop(), stop=found.__contains__ if found else None)
        new = [node for node in new if node not in found]
        found |= dict.fromkeys(new)
        if open_gates:
            waiting += [inside for inside in map(_inside, new) if inside is not None]
    return sorted(found, key=lambda node: node.serial)


def _inside(node: Value) -> Value | None:
    return node.op.inside if isinstance(node.op, Gate) else None


def _starts_a_sum(node: Value) -> bool:
    first = node.operands[0]
    return type(first) is float and first == 0 and node.label is None


def _is_masked(node: Value) -> bool:
    """Whether the user put in a plain −∞, as attention does to hide a score."""
    return any(isinstance(x, float) and x == -inf for x in node.operands)
