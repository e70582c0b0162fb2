"""The vectors and matrices that blocks give out, and each use's share of their gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.engine import Value, backpropagate
from microgrid.lessons.writing import LONGEST_ROW, Equation, given, worked
from microgrid.scene.scene import Box, Definition, Edge, Number, Scene
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import array_ops, symbols
from microgrid.symbolic.arrays import agree, as_number, shape_of
from microgrid.symbolic.factors import signed_sum
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.tidy import added, written
from microgrid.symbolic.writer import Line


@dataclass(eq=False)
class TensorVariable:
    tensor: Tensor
    box: Box
    value: Term
    grad: Term
    shares: list[Share] = field(default_factory=list)  # in the order of the backward pass

    @property
    def name(self) -> str:
        return str(self.value.name)

    @property
    def grad_numbers(self) -> list[Number]:
        """Where the picture shows its gradient."""
        key = f"grad{self.box.tensors.index(self.tensor) or ''}"
        return [number for number in self.box.numbers if number.key == key]

    @cached_property
    def other_uses(self) -> Term | None:
        """The part of the gradient that comes from uses that the scene does not show."""
        if not self.shares or not self.box.has_other_uses:
            return None
        rest = self.grad.number - self.shares[-1].after
        size = sum(np.abs(share.flow.number) for share in self.shares)
        return Term(rest, "other uses", "grad") if np.any(np.abs(rest) > 1e-9 * size) else None

    @property
    def has_one_path(self) -> bool:
        return len(self.shares) == 1 and self.other_uses is None


@dataclass(eq=False)
class Share:
    """What one box sends back to a tensor that it uses: after = before + flow."""

    source: TensorVariable
    edge: Edge
    flow: Term
    before: Any
    rule: Term | None = None  # that gives the flow
    jacobian: Definition | None = None  # that the rule uses

    @property
    def after(self) -> Any:
        return self.before + self.flow.number

    @property
    def origin(self) -> Line:
        """What to say of a flow that has no rule."""
        if self.rule is not None:
            return []
        return [", by backpropagation inside ", Term(name=self.edge.target.name)]

    def local_line(self) -> Line:
        assert self.jacobian is not None
        formula = self.jacobian.formula
        origin = ", by backpropagation inside it" if formula is None else ""
        return [worked(self.jacobian.symbol, formula), origin]


def tensor_variables(scene: Scene, box: Box) -> list[TensorVariable]:
    found = []
    for tensor in box.tensors:
        name, numbers = scene.names.of_tensor(tensor), as_number(tensor.values)
        if tensor.shape:
            absent = np.reshape([x is None for x in tensor.nodes.flat], tensor.shape)
            numbers = np.ma.masked_where(absent & np.isnan(numbers), numbers)
        is_stated = all(node.op is None for node in tensor.places)
        value = given(numbers, name) if is_stated else Term(numbers, name, "value")
        derivatives = as_number(tensor.read(scene.graph.grads))
        if scene.graph.mode == "forward" and tensor.lost.any():
            derivatives = np.ma.masked_where(tensor.lost, derivatives)
        grad = Term(derivatives, scene.names.of_derivative(name), "grad")
        found.append(TensorVariable(tensor, box, value, grad))
    return found


def send(scene: Scene, edge: Edge, x: TensorVariable, outputs: Sequence[Term]) -> Share:
    """The next share of x's gradient. `outputs` are the gradients of what the target gives out."""
    flow = Term(as_number(edge.shares[x.tensor]), quantity="grad")
    before = x.shares[-1].after if x.shares else as_number(np.zeros(x.tensor.shape))
    share = Share(x, edge, flow, before, edge.rules.get(x.tensor))
    target, by = edge.target, Partial(edge.target.name, x.name)
    if share.rule is None and len(outputs) == 1 and target.node is not scene.graph.root:
        _by_jacobian(scene, share, outputs[0], by)
    elif share.rule is not None and share.rule.op is array_ops.matmul and target.formula:
        term, factor = target.formula.term, share.rule.operands[0]
        if getattr(term.op, "name", "") == "softmax" and term.operands[0].name == x.name:
            share.jacobian = Definition(Term(factor.number, by, "local"), factor)
    x.shares.append(share)
    return share


def _by_jacobian(scene: Scene, share: Share, upstream: Term, name: Partial) -> None:
    box, x = share.edge.target, share.source.tensor
    (output,) = box.tensors
    if output.lost.any() or any(
        len(v.shape) > 1 or v.nodes.size > LONGEST_ROW for v in (x, output)
    ):
        return
    seeds = ({} if node is None else {node: 1.0} for node in output.nodes.flat)
    rows = [x.read(backpropagate(box.members, scene.graph.edges, seeds=one)) for one in seeds]
    jacobian = Term(as_number(np.reshape(rows, output.shape + x.shape)), name, "local")
    if not output.shape:
        rule = written(ops.mul, upstream, jacobian)
    else:
        rule = array_ops.product(array_ops.transposed(jacobian) if x.shape else jacobian, upstream)
    if agree(rule.number, share.flow.number):
        share.rule, share.jacobian = rule, Definition(jacobian)


def through_outputs(
    scene: Scene, x: Value, flow: float, outputs: Sequence[TensorVariable]
) -> tuple[Term | None, list[Term]]:
    """The rule for a number's flow out of a box with a few outputs, and the Jacobian in it."""
    if not 0 < sum(y.tensor.nodes.size for y in outputs) <= LONGEST_ROW:
        return None, []
    terms, jacobian = [], []
    for y in outputs:
        if len(y.tensor.shape) > 1:
            return None, []
        seeds = ({} if node is None else {node: 1.0} for node in y.tensor.nodes.flat)
        grads = (backpropagate(y.box.members, scene.graph.edges, seeds=one) for one in seeds)
        column = np.reshape([found.get(x, 0.0) for found in grads], y.tensor.shape)
        local = Term(as_number(column), Partial(y.name, scene.names[x]), "local")
        jacobian.append(local)
        terms.append(
            array_ops.product(y.grad, local) if column.shape else written(ops.mul, y.grad, local)
        )
    rule = added(terms)
    return (rule, jacobian) if agree(rule.number, flow) else (None, [])


# The lines that `steps` and `explain` have in common


def definitions(box: Box) -> list[Line]:
    """Of the symbols without a box that come before a box's output, such as z, p and y."""
    steps = [*box.formula.steps, *box.formula.for_rules] if box.formula else []
    return [
        [worked(given(x.symbol.number, str(x.symbol.name)))]
        if x.formula is None
        else [worked(x.symbol, x.formula)]
        for x in steps
    ]


def last_step(box: Box, output: Tensor | None = None) -> Term | None:
    """The box's output in terms of its `definitions`."""
    if box.formula is None:
        return None
    if output in box.formula.parts:
        return box.formula.parts[output]
    return box.formula.term if box.formula.last is None else box.formula.last


def forward_line(x: TensorVariable) -> Line:
    box = x.box
    origin = f", by {box.source or box.operation}" if box.kind == "block" else ""
    return [worked(x.value, last_step(box, x.tensor)), "" if box.formula else origin]


def with_delta(lines: Sequence[Line], box: Box, shown: Callable[[Line], Line] = list) -> list[Line]:
    """The lines that end in a box's gradient, and its δ: on the same line if it is that array."""
    delta = box.formula.delta if box.formula else None
    if delta is None or delta.formula is None:
        return list(lines)
    if delta.formula.name and shape_of(delta.symbol) and lines:
        equation, *rest = lines[-1]
        assert isinstance(equation, Equation)
        both = Term(op=symbols.equal, operands=(delta.symbol, delta.formula))
        return [*lines[:-1], [replace(equation, left=both), *rest]]
    return [*lines, shown([worked(delta.symbol, delta.formula)])]


def chain_rule(x: TensorVariable) -> Iterator[tuple[Line, bool]]:
    """The lines that come to a gradient, each with whether a reader could work it out."""
    if not x.shares:
        yield [worked(x.grad), ", from outside"], False
        return
    if x.has_one_path:
        (share,) = x.shares
        yield [worked(x.grad, share.rule), *share.origin], share.rule is not None
        return
    shares, terms = x.shares[::-1], []
    for i, share in enumerate(shares, 1):
        if share.rule is None:
            assert isinstance(x.grad.name, Partial)
            terms.append(replace(share.flow, name=x.grad.name._replace(which=f"use {i}")))
            yield [worked(terms[-1]), *share.origin], False
        else:
            terms.append(share.rule)
    flows = [share.flow for share in shares]
    if x.other_uses is not None:
        terms.append(x.other_uses)
        flows.append(replace(x.other_uses, name=""))
    yield [Equation(x.grad, signed_sum(terms), x.grad, numbers=added(flows)), *_skips(shares)], True


def _skips(shares: Sequence[Share]) -> Line:
    """The identity term of a residual connection."""
    for share in shares:
        formula, rule = share.edge.target.formula, share.rule
        is_bare = formula and formula.delta and rule is formula.delta.symbol
        if is_bare and rule is not None and len(shares) == 2 and shape_of(rule):
            other = next(x for x in shares if x is not share)
            if other.rule is None or other.rule.op is not None:
                return [", as the addition hands ", rule, " on unchanged"]
    return []
