"""A scene as the quantities that a person would write down, for steps, solutions and questions.

Each box is a *stage*. An op holds one quantity, a neuron or a layer two (z and a), and a block one
for each array that it gives out.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from microgrid import ops
from microgrid.derivatives import Gate
from microgrid.engine import Value, backpropagate
from microgrid.lessons.layers import LayerDerivation
from microgrid.lessons.local_gradients import (
    applied,
    definition,
    formulas_across,
    if_it_equals,
    local_formulas,
)
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.writing import LONGEST_ROW, Equation, asked, given, worked
from microgrid.scene.grouping import grouped
from microgrid.scene.scene import Box, Edge, Link, Scene
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import array_ops, symbols
from microgrid.symbolic.array_ops import flat_indices
from microgrid.symbolic.arrays import agree, as_number, has_arrays
from microgrid.symbolic.term import Partial, Role, Term, term_of, written
from microgrid.symbolic.text import digits_to_keep, is_typed, printable, significant_digits
from microgrid.symbolic.writer import Line


@dataclass(eq=False)
class Stage:
    """One box of a scene, with the quantities that it computes and their uses of its inputs."""

    box: Box
    edges: list[Edge]  # into the box
    quantities: list[Quantity] = field(default_factory=list)  # in the order of the forward pass
    uses: list[Use] = field(default_factory=list)  # in the order of the backward pass
    entries: list[Quantity] = field(default_factory=list)  # of its output, that have own names

    @property
    def is_stated(self) -> bool:
        """Whether the box is an input or a constant, which a solution states at its start."""
        return self.box.kind in ("input", "constant")

    @property
    def is_given(self) -> bool:
        """Whether the box computes nothing: it is an input, a constant, or a fold of those."""
        box = self.box
        return box.kind == "input" or not (self.edges or any(node.op for node in box.members))

    @property
    def holds_numbers(self) -> bool:
        """Whether the box's output is one single number, as opposed to an array."""
        return self.box.node is not None and self.box.kind != "layer"

    def symbol_equations(self) -> Iterator[Equation]:
        """Yield the equations that define the box's helper symbols, such as z, p and y."""
        formula = self.box.formula
        for x in formula.steps + formula.for_rules if formula else ():
            symbol = given(x.symbol.number, x.symbol.name) if x.formula is None else x.symbol
            yield worked(symbol, x.formula)

    def value_lines(self) -> list[Line]:
        """Return the box's lines in the forward pass."""
        lines: list[Line] = [[x] for x in self.symbol_equations()]
        lines += [x.value_line for x in self.quantities]
        lines += [[worked(x.value), ", from ", self.quantities[-1].value] for x in self.entries]
        return lines

    def with_delta(self, lines: list[Line]) -> list[Line]:
        """Return `lines`, which work out the box's gradient, with its δ defined if it has one.

        If δ is that very gradient, it joins the last line. Otherwise it gets a line of its own.
        """
        delta = self.box.formula and self.box.formula.delta
        if not delta or delta.formula is None:
            return lines
        if not (delta.formula.name and lines):
            return [*lines, [asked(delta.symbol, delta.formula)]]
        equation, *rest = lines[-1]
        both = term_of(symbols.equal, delta.symbol, delta.formula)
        return [*lines[:-1], [replace(equation, left=both), *rest]]  # type: ignore[type-var]


class Derivation:
    """The forward and backward passes of one scene, as quantities and their uses."""

    def __init__(self, scene: Scene) -> None:
        if not scene.graph.has_gradient:
            raise TypeError(
                "a gradient is of one Value: pick one output, or combine them with mg.sum"
            )
        self.scene, self.graph = scene, scene.graph
        self.names, self.root_name = scene.names, scene.names[scene.graph.root]
        self.level = scene.level
        self.is_inside = bool(scene.trail)  # whether the scene is the inside of an opened box
        self._typed_digits = _most_digits_typed(scene)
        self.quantities: dict[Value | Tensor, Quantity] = {}
        self.parameters: list[Quantity] = []  # the W, b and γ of layers
        edges = grouped(scene.edges, lambda edge: edge.target)
        self.stage_of = {box: Stage(box, edges[box]) for box in scene.boxes}
        self.stages = list(self.stage_of.values())
        with np.errstate(all="ignore"):
            for stage in self.stages:
                self._derive(stage)
            self._list_uses()
        for stage in self.stages:
            if not stage.holds_numbers and scene.level != "blocks":
                named = map(self.quantities.get, stage.box.outputs)
                stage.entries = [x for x in named if x and not x.is_leaf]

    def number(self, node: Value) -> Quantity:
        """Return the quantity for a single node, creating it on first use."""
        if node not in self.quantities:
            self.quantities[node] = self._number(node, self.names[node])
        return self.quantities[node]

    def array(self, tensor: Tensor, name: str, box: Box | None = None) -> Quantity:
        """Create and register the quantity for a vector or a matrix."""
        values, grads = as_number(tensor.values), as_number(tensor.read(self.graph.grads))
        if box and box.view_grad is not None:
            grads = box.view_grad
        if tensor.shape and tensor.unknown:
            values = np.ma.masked_where(
                np.isin(flat_indices(tensor.shape), list(tensor.unknown)), values
            )
        if self.graph.mode == "forward" and tensor.lost.any():
            grads = np.ma.masked_where(tensor.lost, grads)
        grad = Term(grads, self.names.of_derivative(name), "grad")
        x = self.quantities[tensor] = Quantity(tensor, Term(values, name, "value"), grad, box)
        if x.is_leaf:
            x.value = given(values, name)
        return x

    def holding(self, nodes: Sequence[Value]) -> list[Quantity]:
        """Return quantities for these nodes: the arrays that they fill, and the rest one by one."""
        chosen, stages = set(nodes), (x for x in self.stages if x.box.tensors and x.box.members)
        boxed = (x for stage in stages for x in stage.quantities if x.shape)
        arrays = [x for x in (*boxed, *self.parameters) if x.places and chosen.issuperset(x.places)]
        chosen.difference_update(*(x.places for x in arrays))
        return arrays + [self.number(x) for x in nodes if x in chosen]

    def known(self, number: float, role: Role, name: str | Partial = "") -> Term:
        """Build the term for a computed number, with as many digits as the user's own numbers have.

        Beside a typed 1.0004, the result 2.0004 is then not rounded to 2.
        """
        digits = significant_digits(number)
        if digits > self._typed_digits:
            digits = min(digits_to_keep(number), self._typed_digits)
        return Term(number, name, role, digits=digits)

    def _number(self, node: Value, name: str) -> Quantity:
        number = self.graph.values[node]
        value = given(number, name) if node.op is None else self.known(number, "value", name)
        grad = self.known(self.graph.grads[node], "grad", self.names.of_derivative(name))
        return Quantity(node, value, grad)

    def term(self, node: Value) -> Term:
        """Return the term for a node's value."""
        return self.number(node).value

    def _list_uses(self) -> None:
        """List each use under its source and its target, with what its source held before it."""
        for use in (use for stage in self.stages for use in stage.uses):
            use.source.uses_in_order.append(use)
            if use.target:
                use.target.inputs.append(use)
        for use in (use for stage in reversed(self.stages) for use in stage.uses):
            if earlier := use.source.uses:
                use.before = earlier[-1].after
            earlier.append(use)

    def _derive(self, stage: Stage) -> None:
        """Fill in a stage's quantities and uses, according to the kind of its box."""
        box = stage.box
        if box.kind == "layer":
            LayerDerivation(self, stage).derive()
        elif box.node is None:
            stage.quantities = self._arrays_of(box)
            stage.uses = [self._use(link, None) for link in box.links]
        else:
            output = self.number(box.node)
            stage.quantities, output.box = [output], box
            derive = {"op": self._derive_op, "neuron": self._derive_neuron}
            if box.kind != "input":
                derive.get(box.kind, self._derive_fold)(stage)
            if output.definition is not None:
                output.remark = _branch_taken(box.members)
        _take_formula(stage)
        if self.level == "blocks":  # an array's entries get their gradients together
            singly, stage.uses = stage.uses, [use for use in stage.uses if use.edge]
            if self.graph.mode == "reverse":
                uses = [*stage.uses, *self._uses_of_arrays(stage, singly)]
                stage.uses = [y for x in uses for y in self._by_jacobians(x, stage) or [x]]

    def _arrays_of(self, box: Box) -> list[Quantity]:
        """Return the quantities of a box that gives out arrays, a fold's numbers or a constant."""
        if box.tensors or not (box.outputs or box.value is not None):
            return [self.array(x, self.names.of_tensor(x), box) for x in box.tensors]
        shape = (-1,) if box.outputs else ()
        tensor = Tensor.of("", box.outputs or [box.value], shape, self.graph.values)
        return [self.array(tensor, box.name, box)]

    # Single numbers

    def _use(self, link: Link, target: Quantity | None) -> Use:
        flow, x = self.known(link.flow, "grad"), self.number(link.source)
        return Use(x, target, flow, link.edge, position=link.position, flat=link.flat)

    def _add_use(
        self, stage: Stage, link: Link, formula: Term | None, origin: str, which: str = ""
    ) -> None:
        """Add a stage's use of one input, with the local gradient's `formula` if that is right.

        The local gradient is ∂output/∂input, tagged with `which`, such as "use 2", or "direct".
        """
        assert link.local is not None
        y = stage.quantities[-1]
        stage.uses.append(use := self._use(link, y))
        if not which and self._is_ambiguous(y, link.source, stage.box.members):
            which = "direct"
        use.formula, use.origin = if_it_equals(link.local, formula), origin
        use.local = self.known(link.local, "local", Partial(y.name, use.source.name, which))

    def _is_ambiguous(self, y: Quantity, x: Value, members: Sequence[Value]) -> bool:
        """Check whether the local gradient ∂y/∂x could pass for another number of that name.

        That is the tangent of y, or the derivative along all paths if some avoid y's `members`.
        """
        graph = self.graph
        if x is graph.source and isinstance(y.grad.name, Partial):
            return True
        is_wanted = y.is_root or x is graph.source
        return is_wanted and graph.uses[x] > 1 and x in graph.leaving([x, *members])

    def _derive_op(self, stage: Stage) -> None:
        (output,), links = stage.quantities, stage.box.links
        node, formulas = self.graph.definition(stage.box.members[0]), []
        if len(links) == len(node.inputs):  # or it has too many to write out
            output.definition = definition(node, self.term)
            formulas = local_formulas(output.definition)
        times, seen = Counter(node.inputs), Counter[Value]()
        for link in links:
            seen[x := link.source] += 1
            which = f"use {seen[x]}" if times[x] > 1 else ""
            formula = formulas[link.position] if formulas else None
            self._add_use(stage, link, formula, _origin(node), which)

    def _derive_fold(self, stage: Stage) -> None:
        box = stage.box
        is_of_arrays = box.formula is not None and has_arrays(box.formula.term)
        has_formula = len(box.links) == len(stage.edges) and not is_of_arrays  # all inputs named
        self._derive_across(stage, box.members if has_formula else (), "through the folded ops")

    def _derive_across(self, stage: Stage, members: Sequence[Value], origin: str) -> None:
        """Define a stage's output by the ops `members`, and add its uses of their inputs."""
        output = stage.quantities[-1]
        output.definition, formulas = formulas_across(self.graph, members, self.term)
        for link in stage.box.links:
            if link.target is output.of:
                self._add_use(stage, link, formulas.get(link.source), origin)

    def _derive_neuron(self, stage: Stage) -> None:
        (unit,), (a,) = stage.box.units, stage.quantities
        place = self.names.of_unit(unit)
        if unit.activation:
            z = self.number(unit.z)
            self._derive_across(stage, unit.activation_members, f"by the rule of {unit.activation}")
            slope = stage.uses[0].local  # the use of z comes before that of any parameter
            assert slope is not None
            slope.name = f"{unit.activation}′({z.name})"
        else:  # z and a are one node
            z = self._number(unit.z, self.names.unique("z" + place))
            a.definition = z.value
            stage.uses.append(Use(z, a, replace(a.grad, name=""), local=Term(1.0)))
        if self.graph.mode == "reverse":
            is_indexed = re.fullmatch(r"z[₀-₉⁰¹²³⁴-⁹⁽⁾,]+", z.name)  # then z₄ has δ₄
            z.grad.name = self.names.unique("δ" + (z.name[1:] if is_indexed else place))
        stage.quantities = [z, a]

        operands = [*unit.weights, *unit.inputs, unit.bias]
        terms = [self.term(x) if isinstance(x, Value) else Term(x) for x in operands]
        for edge in stage.edges:  # plain numbers as inputs have boxes, and so names
            if edge.source.kind == "constant" and edge.position is not None:
                i = len(unit.weights) + edge.position
                terms[i] = given(terms[i].number, edge.source.name)
        z.definition = applied(ops.dot, terms, unit.operand_data, z.value.number)
        formulas = local_formulas(z.definition)
        for link in stage.box.links:
            if link.target is unit.z:
                stage.uses.append(use := self._use(link, z))
                local = formulas[link.position]  # the last is the bias's, a plain 1
                use.local = local if local is formulas[-1] else replace(local, quantity="local")

    # Blocks

    def _uses_of_arrays(self, stage: Stage, singly: Sequence[Use]) -> Iterator[Use]:
        """Yield a `Use` for each input array of a stage, with the gradient sent back to it.

        `singly` are the stage's uses of single numbers; each array's use lists those of its
        entries.
        """
        target = stage.quantities[0] if len(stage.quantities) == 1 else None
        for edge in stage.edges:
            for tensor in filter(self.quantities.__contains__, edge.shares):
                x, flow = self.quantities[tensor], as_number(edge.shares[tensor])
                use = Use(x, target, Term(flow, quantity="grad"), edge, rule=edge.rules.get(tensor))
                use.entries = [y for y in singly if y.source.of in tensor.places]
                _name_softmax_jacobian(use)
                yield use

    def _by_jacobians(self, use: Use, stage: Stage) -> list[Use]:
        """Split a use that has no rule into a list of uses, one an output, each with its Jacobian.

        Return [] if it has a rule, or unless the input and outputs are numbers or short vectors.
        """
        x, outputs = use.source, stage.quantities
        is_small = max(len(stage.box.outputs), len(x.places)) <= LONGEST_ROW
        has_matrix_or_root = any(len(y.shape) > 1 or y.is_root for y in (x, *outputs))
        if use.has_rule or not is_small or has_matrix_or_root:
            return []
        found = []
        for y in outputs:
            grads = [backpropagate(stage.box.members, self.graph.edges, {n: 1.0}) for n in y.places]
            rows = [[row.get(node, 0.0) for node in x.places] for row in grads]
            if np.size(rows) != math.prod(y.shape + x.shape):  # an entry is plain, or unused
                return []
            jacobian = as_number(np.reshape(rows, y.shape + x.shape))
            local = Term(jacobian, Partial(y.name, x.name), "local")
            rule = array_ops.product(y.grad, local) if y.shape else written(ops.mul, y.grad, local)
            flow, origin = Term(rule.number, quantity="grad"), "by backpropagation inside it"
            found.append(Use(x, y, flow, use.edge, local, origin=origin, rule=rule))
        return found if agree(sum(y.flow.number for y in found), use.flow.number) else []


def _take_formula(stage: Stage) -> None:
    """Give a stage the formula of its box, and the rules on its edges."""
    box, formula = stage.box, stage.box.formula
    for x in stage.quantities:
        if formula and (x.definition is None or has_arrays(formula.term) or formula.steps):
            whole = formula.term if formula.last is None else formula.last
            x.definition = formula.parts.get(x.of, whole)  # type: ignore[arg-type]
        elif x.definition is None and box.kind == "block":
            x.remark = f", by {box.source or box.operation}"
    for use in stage.uses:
        if use.edge and use.edge.rules and use.formula is None:
            (use.rule,), use.origin = use.edge.rules.values(), ""


def _name_softmax_jacobian(use: Use) -> None:
    """If `use` is of a softmax's input, set its local gradient to the Jacobian diag(p) − ppᵀ.

    The Jacobian then gets a line of its own. Any other use is left unchanged.
    """
    match use.target, use.rule:
        case (
            Quantity(name=name, definition=Term(op_name="softmax", operands=[scores])),
            Term(op=array_ops.matmul, operands=[jacobian, _]),
        ) if scores.name == use.source.name:
            use.formula, use.origin = jacobian, "by the rule of softmax"
            use.local = Term(jacobian.number, Partial(name, scores.name), "local")


def _most_digits_typed(scene: Scene) -> int:
    """Return the most significant digits in any input or constant that the scene shows."""
    numbers = {box.value for box in scene.boxes if box.kind == "input" and box.value is not None}
    for box in scene.boxes:
        for node in box.members if box.kind in ("op", "neuron") else ():
            for x, number in zip(node.operands, node.operand_data):
                if not isinstance(x, Value) or x.op is None:
                    numbers.add(number)
    return max(map(significant_digits, filter(is_typed, numbers)), default=0)


def _origin(node: Value) -> str:
    """Say where a node's local gradients come from, as in "by the rule of tanh"."""
    assert node.op
    name = printable(node.op.symbol)
    if not isinstance(node.op, Gate):
        return f"by the rule of {name}"
    return "by backpropagation inside the gate" + ("" if name == "gate" else f" {name}")


def _branch_taken(nodes: Sequence[Value]) -> str:
    """Return the remark for a formula that holds on one branch of a `where`, or else "".

    The graph keeps no condition, so the remark quotes the line that has it, if that was recorded.
    """
    for node in nodes:
        if node.op is ops.chosen:
            blocks = node.block.lineage() if node.block else ()
            line = next((f" in {printable(x.detail.text)}" for x in blocks if x.kind == "line"), "")
            return f", the branch that where chose{line}"
    return ""
