"""A scene as the quantities that a person would write down, for `steps` and `explain` to tell.

Each box is a *stage*. An op holds one variable, and a neuron two: z and a. A *link* is one use of
a variable by another, along which the chain rule sends upstream gradient × local gradient.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from microgrid import ops
from microgrid.derivatives import Gate
from microgrid.engine import Value, backpropagate
from microgrid.lessons.algebra import definition, formulas_across, if_it_gives, local_formulas
from microgrid.lessons.writing import worked
from microgrid.scene.levels import build_scene
from microgrid.scene.naming import Names
from microgrid.scene.neurons import local_grads_across
from microgrid.scene.record import Record
from microgrid.scene.scene import Box, Detail, Edge, Scene
from microgrid.symbolic.rounding import with_numbers
from microgrid.symbolic.term import Partial, Quantity, Term
from microgrid.symbolic.text import (
    digits_to_keep,
    is_typed,
    numbered,
    printable,
    significant_digits,
)
from microgrid.symbolic.tidy import added, written
from microgrid.symbolic.writer import Line

MOST_LOOSE_OPERANDS = 12  # of an op whose inputs have no boxes, such as a penalty's weights


@dataclass(eq=False)
class Variable:
    node: Value
    value: Term
    grad: Term
    box: Box | None = None  # None for a parameter, or an entry of a vector
    definition: Term | None = None
    links: list[Link] = field(default_factory=list)  # from its inputs
    uses: list[Link] = field(default_factory=list)  # in the order of the backward pass

    @property
    def name(self) -> str:
        return str(self.value.name)

    @property
    def remark(self) -> str:
        """What to add to a definition that would otherwise seem to do nothing."""
        return ", the branch that where chose" if self.node.op is ops.chosen else ""

    @property
    def why_stopped(self) -> str:
        """What to add to a gradient that leaves out a path."""
        reasons = dict.fromkeys(link.stopped for link in self.uses_in_order if link.stopped)
        return f", as {' and '.join(reasons)}" if reasons else ""

    @property
    def is_root(self) -> bool:
        return self.grad.name == Partial(self.name, self.name)

    @property
    def has_one_path(self) -> bool:
        return len(self.uses) == 1 and not self.other_uses

    @property
    def uses_in_order(self) -> list[Link]:
        return sorted(self.uses, key=lambda link: link.target.node.serial if link.target else 0)

    @cached_property
    def other_uses(self) -> float:
        """The part of the gradient that comes from uses that the scene does not show."""
        flows = [link.flow for link in self.uses]
        rest = self.grad.number - sum(flows)
        return rest if flows and abs(rest) > 1e-9 * sum(map(abs, flows)) else 0.0

    @property
    def sum_of_paths(self) -> Term:
        """The gradient, by the chain rule."""
        terms = [link.product for link in self.uses_in_order]
        if self.other_uses:
            terms.append(Term(self.other_uses, "other uses", "grad"))
        return added(terms) if terms else with_numbers(self.grad)


@dataclass(eq=False)
class Link:
    source: Variable
    flow: float
    edge: Edge | None = None
    target: Variable | None = None  # None, like `local`, into a box that gives out a vector
    local: Term | None = None
    formula: Term | None = None  # of the local gradient
    origin: str = ""  # of the local gradient, to be said if it has no formula
    stopped: str = ""  # why the flow is 0, where upstream gradient × local gradient would be NaN

    @property
    def evident(self) -> bool:
        """Whether the local gradient is a neuron's weight or input, or 1, and needs no line."""
        return self.local is not None and not self.origin

    @property
    def product(self) -> Term:
        """Upstream gradient × local gradient."""
        if self.target is None or self.local is None or self.stopped:
            return Term(self.flow, quantity="grad")
        if self.local.is_constant:
            return self.target.grad
        if self.target.is_root:  # ∂f/∂x = ∂f/∂f × ∂f/∂x would read as a circle
            return self.local
        return written(ops.mul, self.target.grad, self.local)

    def local_line(self) -> Line:
        """The local gradient as a formula, then with numbers, and why that formula applies."""
        assert self.local is not None
        line: list[Any] = [worked(self.local, self.formula)]
        if self.formula is None:
            return [*line, f", {self.origin}"]
        for i, reason in enumerate(self.formula.reasons):
            line += [" and " if i else ", since ", reason]
        return line


@dataclass(eq=False)
class Stage:
    box: Box
    edges: list[Edge]  # into the box
    variables: list[Variable] = field(default_factory=list)  # in the order of the forward pass
    links: list[Link] = field(default_factory=list)  # in the order of the backward pass

    def link(
        self,
        source: Variable,
        target: Variable,
        local: Term,
        edge: Edge | None = None,
        formula: Term | None = None,
        origin: str = "",
    ) -> None:
        link = Link(source, target.grad.number * local.number, edge, target, local, formula, origin)
        target.links.append(link)
        self.links.append(link)

    @property
    def is_vector(self) -> bool:
        return self.box.kind == "layer" or (self.box.kind == "group" and self.box.node is None)


class Working:
    """Both passes of one graph at one level of detail."""

    def __init__(self, root: Value, detail: Detail, names: Mapping[str, Any] | None) -> None:
        self.record = Record(root)
        self.names = Names(self.record, names)
        self.scene = scene = build_scene(self.record, self.names, detail, worked=True)
        self._taken = {box.name for box in scene.boxes}
        self._namesakes = Counter[str]()
        self._typed_digits = _most_digits_typed(scene)
        self._indices = _neuron_indices(scene)
        self._suggested = _suggest_names(scene, self._indices)
        self.root_name = scene.root.name if scene.root.kind != "layer" else self._name(root)
        self.variables: dict[Value, Variable] = {}
        edges = defaultdict(list)
        for edge in scene.edges:
            edges[edge.target].append(edge)
        self.stages = [self._stage(box, edges[box]) for box in scene.boxes]
        for stage in reversed(self.stages):
            for link in stage.links:
                link.source.uses.append(link)
                if math.isnan(link.flow) and (reason := self._why_stopped(link, stage.box)):
                    link.flow, link.stopped = 0.0, reason

    @cached_property
    def _reached(self) -> Container[Value]:
        return backpropagate(self.record.order)

    def _why_stopped(self, link: Link, box: Box) -> str:
        """A flat op passes no gradient, not even an infinite one."""
        if link.target is None:
            return ""
        if link.target.node not in self._reached:
            return f"no gradient reaches {link.target.name}"
        if link.source.node not in backpropagate(box.members, seeds={link.target.node: 1.0}):
            return f"{link.target.name} is flat here and passes no gradient"
        return ""

    def variable(self, node: Value) -> Variable:
        if node not in self.variables:
            is_root = node is self.record.root
            self.variables[node] = self._new(node, self.root_name if is_root else self._name(node))
        return self.variables[node]

    def entries_used(self, stage: Stage) -> list[Variable]:
        """What a box of vectors gives out that other lines call by a name of its own."""
        named = (self.variables[x] for x in stage.box.outputs if x.op and x in self.variables)
        return [x for x in named if x.is_root or any(link.target for link in x.uses)]

    def known(self, number: float, quantity: Quantity, name: str | Partial = "") -> Term:
        """A computed number. Beside a typed 1.0004, 2.0004 and 1.00040008 do not look whole."""
        digits = significant_digits(number)
        if digits > self._typed_digits:
            digits = min(digits_to_keep(number), self._typed_digits)
        return Term(number, name, quantity, digits=digits)

    def unique(self, name: str) -> str:
        """This name for one more quantity, with a number if it is taken."""
        free = name
        while free in self._taken:
            self._namesakes[name] += 1
            free = numbered(name, self._namesakes[name] + 1)
        self._taken.add(free)
        return free

    def _name(self, node: Value) -> str:
        return self.unique(
            self.names.given(node) or self._suggested.get(node) or self.names(node) or "u"
        )

    def _new(self, node: Value, name: str, box: Box | None = None) -> Variable:
        number = self.record.values[node]
        value = given(number, name) if node.op is None else self.known(number, "value", name)
        grad = self.known(self.record.grads[node], "grad", Partial(self.root_name, name))
        return Variable(node, value, grad, box)

    def _term(self, node: Value) -> Term:
        return self.variable(node).value

    def _stage(self, box: Box, edges: list[Edge]) -> Stage:
        stage = Stage(box, edges)
        if box.node is not None and box.kind == "layer":
            self.variable(box.node).box = box
        elif box.node is not None:
            self.variables[box.node] = self._new(box.node, box.name, box)
            stage.variables = [self.variables[box.node]]
        if box.kind == "neuron":
            self._link_neuron(stage)
        elif stage.is_vector:
            stage.links = [
                Link(self.variable(edge.source.node), edge.flow, edge)
                for edge in edges
                if edge.source.node is not None and edge.flow is not None
            ]
        elif box.kind == "op":
            self._link_op(stage)
        elif box.kind == "group":
            self._link_group(stage)
        return stage

    def _direct(self, x: Value, output: Value) -> str:
        """∂root/∂x names x's whole gradient, so a local gradient that is a part of it is marked."""
        return "direct" * (output is self.record.root and self.record.uses[x] > 1)

    def _link_op(self, stage: Stage) -> None:
        (output,) = stage.variables
        node, edges = output.node, {edge.position: edge for edge in stage.edges}
        positions = [i for i, x in enumerate(node.operands) if isinstance(x, Value)]
        formulas = None
        in_full = len(positions) - len(edges) <= MOST_LOOSE_OPERANDS
        if in_full:
            output.definition = definition(node, self._term)
            formulas = local_formulas(output.definition)
        times, seen = Counter(node.inputs), Counter[Value]()
        for i, x, number in zip(positions, node.inputs, node.local_grads, strict=True):
            if in_full or i in edges:
                seen[x] += 1
                source = self.variable(x)
                which = f"use {seen[x]}" if times[x] > 1 else self._direct(x, node)
                name = Partial(output.name, source.name, which)
                formula = None if formulas is None else if_it_gives(number, formulas[i])
                local, edge = self.known(number, "local", name), edges.get(i)
                stage.link(source, output, local, edge, formula, _origin(node))

    def _link_group(self, stage: Stage) -> None:
        (output,) = stage.variables
        output.definition, formulas = formulas_across(stage.box.members, self._term)
        for edge in stage.edges:
            if edge.source.node is not None and edge.local is not None:
                source = self.variable(edge.source.node)
                name = Partial(output.name, source.name, self._direct(source.node, output.node))
                local = self.known(edge.local, "local", name)
                formula = if_it_gives(edge.local, formulas.get(source.node))
                stage.link(source, output, local, edge, formula, "through the folded ops")

    def _link_neuron(self, stage: Stage) -> None:
        (unit,), (a,) = stage.box.units, stage.variables
        index = self._indices[unit.z_node]
        name = self._name(unit.z_node) if unit.activation else self.unique("z" + index)
        z = self._new(unit.z_node, name)
        z.grad = replace(z.grad, name=self.unique("δ" + index))
        stage.variables = [z, a]
        if unit.activation:
            self.variables[z.node] = z
            self._link_activation(stage, z, a)
        else:
            a.definition = z.value
            stage.link(z, a, Term(1.0))

        edges = {edge.position: edge for edge in stage.edges}
        whole = definition(z.node, self._term)
        n, operands = len(whole.operands) // 2, list(whole.operands)
        for i in range(n):  # plain numbers as inputs have boxes, and so names
            if i in edges and edges[i].source.kind == "constant":
                operands[n + i] = given(operands[n + i].number, edges[i].source.name)
        z.definition = replace(whole, operands=tuple(operands))
        formulas = local_formulas(z.definition) or ()
        nodes = z.node.operands
        for i in [*range(n), 2 * n, *range(n, 2 * n)]:  # the parameters, and then the inputs
            if isinstance(x := nodes[i], Value):
                local = formulas[i] if i == 2 * n else replace(formulas[i], quantity="local")
                edge = None if i == 2 * n else edges.get(i % n)
                stage.link(self.variable(x), z, local, edge)

    def _link_activation(self, stage: Stage, z: Variable, a: Variable) -> None:
        members = stage.box.members[1:]
        a.definition, formulas = formulas_across(members, self._term)
        edges = {edge.source.node: edge for edge in stage.edges if edge.weight is None}
        numbers = {z.node: 0.0} | local_grads_across(members)
        for x in members:
            numbers.pop(x, None)
        symbol = stage.box.units[0].activation
        for x, number in numbers.items():
            source = self.variable(x)
            name = f"{symbol}′({z.name})" if source is z else Partial(a.name, source.name)
            formula = if_it_gives(number, formulas.get(x))
            local = self.known(number, "local", name)
            stage.link(source, a, local, edges.get(x), formula, f"by the rule of {symbol}")


def given(number: float, name: str) -> Term:
    """A number that the problem states."""
    return Term(number, name, "value", digits=digits_to_keep(number))


def _most_digits_typed(scene: Scene) -> int:
    """The length of the longest given or constant that is written out."""
    numbers = {box.value for box in scene.boxes if box.kind == "input" and box.value is not None}
    for box in scene.boxes:
        for node in box.members if box.kind in ("op", "neuron") else ():
            for x, number in zip(node.operands, node.operand_data):
                if not isinstance(x, Value) or x.op is None:
                    numbers.add(number)
    return max(map(significant_digits, filter(is_typed, numbers)), default=0)


def _neuron_indices(scene: Scene) -> dict[Value, str]:
    """What follows z and δ, by the node of z. A neuron that is applied again is numbered."""
    alike = defaultdict(list)
    for box in scene.boxes:
        if box.kind == "neuron":
            alike[box.units[0].index].append(box.units[0].z_node)
    return {
        node: numbered(index, i) if len(nodes) > 1 else index
        for index, nodes in alike.items()
        for i, node in enumerate(nodes, 1)
    }


def _origin(node: Value) -> str:
    assert node.op is not None
    way = "by backpropagation inside the gate" if isinstance(node.op, Gate) else "by the rule of"
    return f"{way} {printable(node.op.symbol)}"


def _suggest_names(scene: Scene, indices: Mapping[Value, str]) -> dict[Value, str]:
    """Names for the nodes that have no box of their own."""
    names: dict[Value | None, str] = {}
    for box in scene.boxes:
        if box.kind == "group":
            names |= {node: f"{box.name}[{i}]" for i, node in enumerate(box.outputs)}
        for unit in box.units:
            index = indices.get(unit.z_node, unit.index)
            names |= {unit.z_node: "z" + index, unit.a_node: "a" + index}
        names |= {x.node: x.name for x in (box.bias, *box.parameters) if x and x.name}
    names |= {edge.weight.node: edge.weight.name for edge in scene.edges if edge.weight}
    return {node: name for node, name in names.items() if node is not None}
