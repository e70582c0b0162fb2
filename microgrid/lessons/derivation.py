"""A scene as the quantities that a person would write down, for steps, solutions and questions.

Each box is a *stage*. An op holds one quantity, a neuron or a layer two (z and a), and a block one
for each array that it gives out.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
    tidied,
)
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.writing import LONGEST_ROW, Equation, given, worked
from microgrid.scene.grouping import grouped
from microgrid.scene.scene import Box, Edge, Link, Scene, Unit
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import array_ops, symbols
from microgrid.symbolic.arrays import agree, as_number, has_arrays
from microgrid.symbolic.term import Partial, Role, Term
from microgrid.symbolic.text import digits_to_keep, is_typed, printable, significant_digits
from microgrid.symbolic.tidy import written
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
    def is_given(self) -> bool:
        """Whether the box is an input or a constant, and so computes nothing."""
        box = self.box
        return box.kind == "input" or not (self.edges or any(node.op for node in box.members))

    @property
    def holds_numbers(self) -> bool:
        """Whether the box's output is one single number, as opposed to an array."""
        return self.box.node is not None and self.box.kind != "layer"

    def symbol_lines(self) -> Iterator[Line]:
        """Yield the lines that define the box's helper symbols, such as z, p and y."""
        formula = self.box.formula
        for x in (*formula.steps, *formula.for_rules) if formula else ():
            is_given = x.formula is None
            symbol = given(x.symbol.number, str(x.symbol.name)) if is_given else x.symbol
            yield [worked(symbol, x.formula)]

    def value_lines(self) -> list[Line]:
        """Return the box's lines in the forward pass."""
        lines = [*self.symbol_lines(), *(x.value_line for x in self.quantities)]
        for x in self.entries:
            lines.append([worked(x.value), ", from ", self.quantities[-1].value])
        return lines

    def with_delta(self, lines: Sequence[Line], shown: Callable[[Line], Line] = list) -> list[Line]:
        """Return `lines`, which work out the box's gradient, with its δ defined if it has one.

        If δ is that very gradient, it joins the last line. Otherwise it gets a line of its own,
        which passes through `shown`.
        """
        delta = self.box.formula.delta if self.box.formula else None
        if delta is None or delta.formula is None:
            return list(lines)
        if delta.formula.name and lines:
            equation, *rest = lines[-1]
            assert isinstance(equation, Equation)
            both = Term(op=symbols.equal, operands=(delta.symbol, delta.formula))
            return [*lines[:-1], [replace(equation, left=both), *rest]]
        return [*lines, shown([worked(delta.symbol, delta.formula)])]


class Derivation:
    """The forward and backward passes of one scene, as quantities and their uses."""

    def __init__(self, scene: Scene) -> None:
        if not scene.graph.has_gradient:
            raise TypeError(
                "a gradient is of one Value: pick one output, or combine them with mg.sum"
            )
        self.scene, self.graph = scene, scene.graph
        self.names, self.root_name = scene.names, scene.names[scene.graph.root]
        self._typed_digits = _most_digits_typed(scene)
        self.quantities: dict[Value | Tensor, Quantity] = {}
        self.parameters: list[Quantity] = []  # the W, b and γ of layers
        edges = grouped(scene.edges, lambda edge: edge.target)
        self.stage_of = {box: Stage(box, edges[box]) for box in scene.boxes}
        self.stages = list(self.stage_of.values())
        with np.errstate(all="ignore"):
            for stage in self.stages:
                self._derive(stage)
            self._send_back()
        for stage in (x for x in self.stages if not x.holds_numbers and scene.level != "blocks"):
            named = filter(None, map(self.quantities.get, stage.box.outputs))
            used = (x for x in named if x.of is self.graph.root or any(u.target for u in x.uses))
            stage.entries = [x for x in used if not x.is_leaf]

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
            unknown = np.isin(range(values.size), list(tensor.unknown)).reshape(tensor.shape)
            values = np.ma.masked_where(unknown, values)
        if self.graph.mode == "forward" and tensor.lost.any():
            grads = np.ma.masked_where(tensor.lost, grads)
        grad = Term(grads, self.names.of_derivative(name), "grad")
        x = self.quantities[tensor] = Quantity(tensor, Term(values, name, "value"), grad, box)
        if x.is_leaf:
            x.value = given(values, name)
        return x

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

    def _term(self, node: Value) -> Term:
        return self.number(node).value

    def _send_back(self) -> None:
        """List each use under its source and its target, in the order of the backward pass."""
        for place, stage in reversed(list(enumerate(self.stages))):
            for use in stage.uses:
                earlier = use.source.uses
                use.stage, use.before = place, earlier[-1].after if earlier else 0.0
                earlier.append(use)
                if use.target:
                    use.target.inputs.append(use)

    def _derive(self, stage: Stage) -> None:
        """Fill in a stage's quantities and uses, according to the kind of its box."""
        box = stage.box
        if box.kind == "layer":
            LayerDerivation(self, stage).derive()
        elif box.node is not None:
            stage.quantities = [self.number(box.node)]
            stage.quantities[0].box = box
            derive = {"op": self._derive_op, "neuron": self._derive_neuron}
            if box.kind != "input":
                derive.get(box.kind, self._derive_fold)(stage)
        elif box.tensors:
            stage.quantities = [self.array(x, self.names.of_tensor(x), box) for x in box.tensors]
        elif box.outputs or box.value is not None:  # a fold's numbers, or one plain number
            shape = (len(box.outputs),) if box.outputs else ()
            plain = [] if box.value is None else [box.value]
            tensor = Tensor.of("", box.outputs or [None], shape, self.graph.values, plain)
            stage.quantities = [self.array(tensor, box.name, box)]
        if box.node is None and not stage.uses:
            stage.uses = [self._use(link, None) for link in box.links]
        self._take_formula(stage)
        if self.scene.level == "blocks":  # an array's entries get their gradients together
            singly, stage.uses = stage.uses, [use for use in stage.uses if use.edge]
            if self.graph.mode == "reverse":
                uses = [*stage.uses, *self._uses_of_arrays(stage, singly)]
                stage.uses = [y for x in uses for y in self._by_jacobians(x, stage) or [x]]

    # Single numbers

    def _use(self, link: Link, target: Quantity | None) -> Use:
        flow, x = self.known(link.flow, "grad"), self.number(link.source)
        return Use(x, target, flow, link.edge, position=link.position, flat=link.flat)

    def _with_local(
        self, link: Link, target: Quantity, name: str | Partial, formula: Term | None, origin: str
    ) -> Use:
        assert link.local is not None
        use = self._use(link, target)
        use.local, use.origin = self.known(link.local, "local", name), origin
        use.formula = if_it_equals(link.local, formula)
        return use

    def _partial(self, output: Quantity, x: Value, which: str = "") -> Partial:
        """Return the name ∂output/∂x for a local gradient, with `which`, such as "use 2", as a tag.

        The default tag is "direct" where the name could pass for x's whole gradient.
        """
        is_namesake = x is self.graph.source or (output.is_root and self.graph.uses[x] > 1)
        return Partial(output.name, self.number(x).name, which or "direct" * is_namesake)

    def _derive_op(self, stage: Stage) -> None:
        (output,), links = stage.quantities, stage.box.links
        node, formulas = self.graph.definition(stage.box.members[0]), None
        if len(links) == len(node.inputs):  # or it has too many to write out
            output.definition = definition(node, self._term)
            formulas = local_formulas(output.definition)
        if node.op is ops.chosen:
            output.remark = ", the branch that where chose"
        times, seen = Counter(node.inputs), Counter[Value]()
        for link in links:
            seen[x := link.source] += 1
            name = self._partial(output, x, f"use {seen[x]}" if times[x] > 1 else "")
            formula = None if formulas is None else formulas[link.position]
            stage.uses.append(self._with_local(link, output, name, formula, _origin(node)))

    def _derive_fold(self, stage: Stage) -> None:
        (output,), box = stage.quantities, stage.box
        formulas: dict[Value, Term] = {}
        is_of_arrays = box.formula is not None and has_arrays(box.formula.term)
        if len(box.links) == len(stage.edges) and not is_of_arrays:  # each input has a name
            output.definition, formulas = formulas_across(self.graph, box.members, self._term)
        for link in box.links:
            x = link.source
            name, formula = self._partial(output, x), tidied(formulas[x]) if x in formulas else None
            stage.uses.append(
                self._with_local(link, output, name, formula, "through the folded ops")
            )

    def _derive_neuron(self, stage: Stage) -> None:
        (unit,), (a,), links = stage.box.units, stage.quantities, stage.box.links
        if unit.activation:
            z = self.number(unit.z)
            self._derive_activation(stage, unit, z, a)
        else:  # z and a are one node
            z = self._number(unit.z, self.names.unique("z" + self.names.of_unit(unit)))
            a.definition = z.value
            stage.uses.append(Use(z, a, replace(a.grad, name=""), local=Term(1.0)))
        if self.graph.mode == "reverse":
            z.grad = replace(
                z.grad, name=self.names.unique("δ" + _marks(z.name, self.names.of_unit(unit)))
            )
        stage.quantities = [z, a]

        operands = [*unit.weights, *unit.inputs, unit.bias]
        terms = [self._term(x) if isinstance(x, Value) else Term(x) for x in operands]
        for edge in stage.edges:  # plain numbers as inputs have boxes, and so names
            if edge.source.kind == "constant" and edge.position is not None:
                place = len(unit.weights) + edge.position
                terms[place] = given(terms[place].number, edge.source.name)
        z.definition = applied(ops.dot, terms, unit.operand_data, z.value.number)
        formulas = local_formulas(z.definition) or ()
        for link in (link for link in links if link.target is unit.z):
            stage.uses.append(use := self._use(link, z))
            use.local = formulas[link.position]
            if link.position < len(operands) - 1:  # the bias's is a plain 1
                use.local = replace(use.local, quantity="local")

    def _derive_activation(self, stage: Stage, unit: Unit, z: Quantity, a: Quantity) -> None:
        a.definition, formulas = formulas_across(self.graph, unit.activation_members, self._term)
        origin = f"by the rule of {unit.activation}"
        for link in (link for link in stage.box.links if link.target is unit.a):
            x = link.source
            name = f"{unit.activation}′({z.name})" if x is unit.z else self._partial(a, x)
            stage.uses.append(self._with_local(link, a, name, formulas.get(x), origin))

    # Blocks

    def _take_formula(self, stage: Stage) -> None:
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
        sizes = [np.size(y.value.number) for y in outputs]
        is_small = max(sum(sizes), np.size(x.value.number)) <= LONGEST_ROW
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
            factors = (array_ops.transposed(local), y.grad) if x.shape else (y.grad, local)
            rule = array_ops.product(*factors) if y.shape else written(ops.mul, y.grad, local)
            flow, origin = Term(rule.number, quantity="grad"), "by backpropagation inside it"
            found.append(Use(x, y, flow, use.edge, local, origin=origin, rule=rule))
        return found if agree(sum(y.flow.number for y in found), use.flow.number) else []


def _name_softmax_jacobian(use: Use) -> None:
    """If `use` is of a softmax's input, set its local gradient to the Jacobian diag(p) − ppᵀ.

    The Jacobian then gets a line of its own. Any other use is left unchanged.
    """
    y, rule = use.target, use.rule
    if y is None or y.definition is None or rule is None or rule.op is not array_ops.matmul:
        return
    is_softmax = y.definition.op_name == "softmax"
    if is_softmax and y.definition.operands[0].name == use.source.name:
        use.formula, use.origin = rule.operands[0], "by the rule of softmax"
        use.local = Term(use.formula.number, Partial(y.name, use.source.name), "local")


def _most_digits_typed(scene: Scene) -> int:
    """Return the most significant digits in any input or constant that the scene shows."""
    numbers = {box.value for box in scene.boxes if box.kind == "input" and box.value is not None}
    for box in scene.boxes:
        for node in box.members if box.kind in ("op", "neuron") else ():
            for x, number in zip(node.operands, node.operand_data):
                if not isinstance(x, Value) or x.op is None:
                    numbers.add(number)
    return max(map(significant_digits, filter(is_typed, numbers)), default=0)


def _marks(z: str, place: str) -> str:
    """Return the index for a neuron's δ: the ₄ if its name `z` is like z₄, or else `place`."""
    return z[1:] if re.fullmatch(r"z[₀-₉⁰¹²³⁴-⁹⁽⁾,]+", z) else place


def _origin(node: Value) -> str:
    """Say where a node's local gradients come from, as in "by the rule of tanh"."""
    assert node.op is not None
    way = "by backpropagation inside the gate" if isinstance(node.op, Gate) else "by the rule of"
    return f"{way} {printable(node.op.symbol)}"
