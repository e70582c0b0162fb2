"""A scene as the quantities that a person would write down, for `steps` and `explain` to tell.

Each box is a *stage*. An op holds one variable, and a neuron two: z and a. A block that gives out
arrays holds tensor variables, and a use of one of those is a *share*.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from microgrid import ops
from microgrid.derivatives import Gate
from microgrid.engine import Value
from microgrid.lessons.algebra import (
    applied,
    definition,
    formulas_across,
    if_it_gives,
    local_formulas,
)
from microgrid.lessons.tensors import (
    Share,
    TensorVariable,
    last_step,
    send,
    tensor_variables,
    through_outputs,
)
from microgrid.lessons.variables import Use, Variable
from microgrid.lessons.writing import given
from microgrid.scene.scene import Box, Edge, Link, Scene, Unit
from microgrid.symbolic.arrays import has_arrays
from microgrid.symbolic.term import Partial, Quantity, Term
from microgrid.symbolic.text import digits_to_keep, is_typed, printable, significant_digits


@dataclass(eq=False)
class Stage:
    box: Box
    edges: list[Edge]  # into the box
    variables: list[Variable] = field(default_factory=list)  # in the order of the forward pass
    uses: list[Use] = field(default_factory=list)  # in the order of the backward pass
    tensors: list[TensorVariable] = field(default_factory=list)  # if it has no variables
    shares: list[Share] = field(default_factory=list)

    @property
    def is_given(self) -> bool:
        return self.box.kind == "input" or all(node.op is None for node in self.box.members)

    @property
    def is_vector(self) -> bool:
        return self.box.kind == "layer" or (self.box.kind != "constant" and self.box.node is None)


class Derivation:
    """Both passes of one graph at one level of detail."""

    def __init__(self, scene: Scene) -> None:
        if not scene.graph.has_gradient:
            raise TypeError(
                "a gradient is of one Value: pick one output, or combine them with mg.sum"
            )
        self.scene, self.graph = scene, scene.graph
        self.names, self.root_name = scene.names, scene.names[scene.graph.root]
        self._typed_digits = _most_digits_typed(scene)
        self.variables: dict[Value, Variable] = {}
        edges = defaultdict(list)
        for edge in scene.edges:
            edges[edge.target].append(edge)
        self.stages = [self._stage(box, edges[box]) for box in scene.boxes]
        self.tensors = {x.tensor: x for stage in self.stages for x in stage.tensors}
        for stage in reversed(self.stages):
            if scene.level == "blocks" and self.graph.mode == "reverse":
                self._share_out(stage)
            for use in stage.uses:
                use.source.uses.append(use)
                if use.target:
                    use.target.inputs.append(use)

    def variable(self, node: Value) -> Variable:
        if node not in self.variables:
            self.variables[node] = self._new(node, self.names[node])
        return self.variables[node]

    def entries_used(self, stage: Stage) -> list[Variable]:
        """What a box of vectors gives out that other lines call by a name of its own."""
        if self.scene.level == "blocks":  # where an entry goes by its array's name and its index
            return []
        named = (self.variables[x] for x in stage.box.outputs if x.op and x in self.variables)
        return [x for x in named if x.node is self.graph.root or any(use.target for use in x.uses)]

    def known(self, number: float, quantity: Quantity, name: str | Partial = "") -> Term:
        """A computed number. Beside a typed 1.0004, neither 2.0004 nor 1.0008001 is cut short."""
        digits = significant_digits(number)
        if digits > self._typed_digits:
            digits = min(digits_to_keep(number), self._typed_digits)
        return Term(number, name, quantity, digits=digits)

    def _new(self, node: Value, name: str) -> Variable:
        number = self.graph.values[node]
        value = given(number, name) if node.op is None else self.known(number, "value", name)
        grad = self.known(self.graph.grads[node], "grad", self.names.of_derivative(name))
        return Variable(node, value, grad)

    def _term(self, node: Value) -> Term:
        return self.variable(node).value

    def _stage(self, box: Box, edges: list[Edge]) -> Stage:
        stage = Stage(box, edges)
        if box.node is not None:
            self.variable(box.node).box = box
        else:
            stage.tensors = tensor_variables(self.scene, box)
        if stage.is_vector:
            stage.uses = [Use(link, self.variable(link.source)) for link in box.links]
        elif box.node is not None:
            stage.variables = [self.variable(box.node)]
            derive = {"op": self._derive_op, "neuron": self._derive_neuron}
            if box.kind != "input":
                derive.get(box.kind, self._derive_fold)(stage)
        if self.scene.level == "blocks":  # an array's entries get their gradients in its shares
            stage.uses = [use for use in stage.uses if use.link.edge]
        self._take_formula(stage)
        return stage

    def _take_formula(self, stage: Stage) -> None:
        formula = last_step(stage.box)
        if stage.box.formula is None or formula is None:
            return
        for x in stage.variables:
            if x.definition is None or has_arrays(formula) or stage.box.formula.steps:
                x.definition = formula
        for use in stage.uses:
            if use.link.edge and use.link.edge.rules and use.formula is None:
                (use.rule,) = use.link.edge.rules.values()

    def _share_out(self, stage: Stage) -> None:
        outputs = [x.grad for x in stage.tensors] + [x.grad for x in stage.variables]
        for edge in stage.edges:
            for x in filter(None, map(self.tensors.get, edge.shares)):
                stage.shares.append(send(self.scene, edge, x, outputs))
        for use in (x for x in stage.uses if x.rule is None and x.target is None):
            use.rule, use.jacobian = through_outputs(
                self.scene, use.source.node, use.link.flow, stage.tensors
            )

    def _use(
        self, link: Link, target: Variable, name: str | Partial, formula: Term | None, origin: str
    ) -> Use:
        assert link.local is not None
        local, formula = self.known(link.local, "local", name), if_it_gives(link.local, formula)
        return Use(link, self.variable(link.source), target, local, formula, origin)

    def _partial(self, output: Variable, x: Value, which: str = "") -> Partial:
        """∂root/∂x names x's whole gradient, so a local gradient that is a part of it is marked."""
        is_namesake = x is self.graph.source or (output.is_root and self.graph.uses[x] > 1)
        if not which and is_namesake:
            which = "direct"
        return Partial(output.name, self.variable(x).name, which)

    def _derive_op(self, stage: Stage) -> None:
        (output,), links = stage.variables, stage.box.links
        node, formulas = self.graph.definition(output.node), None
        if len(links) == len(node.inputs):  # or it has too many to write out
            output.definition = definition(node, self._term)
            formulas = local_formulas(output.definition)
        times, seen = Counter(node.inputs), Counter[Value]()
        for link in links:
            seen[x := link.source] += 1
            name = self._partial(output, x, f"use {seen[x]}" if times[x] > 1 else "")
            formula = None if formulas is None else formulas[link.position]
            stage.uses.append(self._use(link, output, name, formula, _origin(node)))

    def _derive_fold(self, stage: Stage) -> None:
        (output,) = stage.variables
        formulas: dict[Value, Term] = {}
        is_of_arrays = stage.box.formula is not None and has_arrays(stage.box.formula.term)
        if len(stage.box.links) == len(stage.edges) and not is_of_arrays:  # each input has a name
            output.definition, formulas = formulas_across(self.graph, stage.box.members, self._term)
        for link in stage.box.links:
            name, formula = self._partial(output, link.source), formulas.get(link.source)
            stage.uses.append(self._use(link, output, name, formula, "through the folded ops"))

    def _derive_neuron(self, stage: Stage) -> None:
        (unit,), (a,), links = stage.box.units, stage.variables, stage.box.links
        index = self.names.of_unit(unit)
        if unit.activation:
            z = self.variable(unit.z)
            self._derive_activation(stage, unit, z, a)
        else:  # z and a are one node
            z = self._new(unit.z, self.names.unique("z" + index))
            a.definition = z.value
            stage.uses.append(Use(Link(z.node, a.node, 1.0, flow=a.grad.number), z, a, Term(1.0)))
        if self.graph.mode == "reverse":
            z.grad = replace(z.grad, name=self.names.unique("δ" + index))
        stage.variables = [z, a]

        operands = [*unit.weights, *unit.inputs, unit.bias]
        terms = [self._term(x) if isinstance(x, Value) else Term(x) for x in operands]
        for edge in stage.edges:  # plain numbers as inputs have boxes, and so names
            if edge.source.kind == "constant" and edge.position is not None:
                place = len(unit.weights) + edge.position
                terms[place] = given(terms[place].number, edge.source.name)
        z.definition = applied(ops.dot, terms, unit.operand_data, z.value.number)
        formulas = local_formulas(z.definition) or ()
        for link in (link for link in links if link.target is unit.z):
            local = formulas[link.position]
            if link.position < len(operands) - 1:  # the bias's is a plain 1
                local = replace(local, quantity="local")
            stage.uses.append(Use(link, self.variable(link.source), z, local))

    def _derive_activation(self, stage: Stage, unit: Unit, z: Variable, a: Variable) -> None:
        a.definition, formulas = formulas_across(self.graph, unit.activation_members, self._term)
        origin = f"by the rule of {unit.activation}"
        for link in (link for link in stage.box.links if link.target is unit.a):
            x = link.source
            name = f"{unit.activation}′({z.name})" if x is unit.z else self._partial(a, x)
            stage.uses.append(self._use(link, a, name, formulas.get(x), origin))


def _most_digits_typed(scene: Scene) -> int:
    """The length of the longest given or constant that is written out."""
    numbers = {box.value for box in scene.boxes if box.kind == "input" and box.value is not None}
    for box in scene.boxes:
        for node in box.members if box.kind in ("op", "neuron") else ():
            for x, number in zip(node.operands, node.operand_data):
                if not isinstance(x, Value) or x.op is None:
                    numbers.add(number)
    return max(map(significant_digits, filter(is_typed, numbers)), default=0)


def _origin(node: Value) -> str:
    assert node.op is not None
    way = "by backpropagation inside the gate" if isinstance(node.op, Gate) else "by the rule of"
    return f"{way} {printable(node.op.symbol)}"
