"""What a worked solution says, section by section."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from microgrid import ops
from microgrid.derivatives.recording import dependents
from microgrid.engine import Value
from microgrid.lessons.algebra import formulas_across, if_it_gives
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage
from microgrid.lessons.forward_pass import ForwardPass, stating
from microgrid.lessons.paths import check_by_paths
from microgrid.lessons.tensors import (
    TensorVariable,
    chain_rule,
    with_delta,
)
from microgrid.lessons.update import update
from microgrid.lessons.variables import Variable
from microgrid.lessons.vectors import Vectors
from microgrid.lessons.writing import Equation, Statement, blanked, given, worked
from microgrid.scene.scene import Box
from microgrid.symbolic.term import Partial, Term, is_exactly
from microgrid.symbolic.tidy import written
from microgrid.symbolic.writer import Line

_CHAIN_RULE = (
    " Each gradient is upstream gradient × local gradient, "
    "summed over the places where the quantity is used."
)


class Sections:
    def __init__(
        self,
        derivation: Derivation,
        wrt: Sequence[Value] | None,
        lr: float | None,
        blank: bool,
        digits: int,
    ) -> None:
        self.derivation, self.lr, self.blank, self.digits = derivation, lr, blank, digits
        self.root = derivation.variable(derivation.graph.root)
        self.vectors = Vectors(derivation)
        self.by_layers = bool(self.vectors.layers) and wrt is None  # so W and b are solved for
        self.has_neurons = any(stage.box.kind == "neuron" for stage in derivation.stages)
        self.by_blocks = derivation.scene.level == "blocks"
        nodes = self._default_wrt() if wrt is None else wrt
        chosen, order = set(nodes), derivation.graph.order
        self.wrt_tensors = [
            x
            for x in derivation.tensors.values()
            if self.by_blocks and x.tensor.places and chosen.issuperset(x.tensor.places)
        ]
        chosen.difference_update(*(x.tensor.places for x in self.wrt_tensors))
        self.wrt = [derivation.variable(x) for x in nodes if x in chosen]
        self.needed = set(order) if self.by_layers else dependents(order, nodes)

    def _default_wrt(self) -> list[Value]:
        """A network's parameters, or else every input that has a box or a name."""
        derivation = self.derivation
        if self.by_layers:
            return []
        if self.by_blocks:
            boxes = derivation.scene.boxes
            return [node for box in boxes if box.kind == "input" for node in box.members]
        boxed = {stage.box.node for stage in derivation.stages}
        leaves = [node for node in derivation.graph.order if node.op is None]
        if self.has_neurons:
            return [x for x in leaves if x in derivation.variables and x not in boxed]
        return [x for x in leaves if x in derivation.variables or derivation.names.labels[x]]

    def passages(self) -> list[Passage]:
        kind = "Worksheet" if self.blank else "Worked solution"
        forward = ForwardPass(self.derivation, self.vectors, self.digits)
        passages = [Heading([f"{kind}: the gradient of ", self.root.value], 1), *forward.preamble()]
        sections = {
            "Forward pass": forward.passages(),
            "Local gradients": self._local_gradients(),
            "Backward pass": self._backward(),
            "Gradients": self._gradients(),
            "Update": self._update(),
        }
        filled = [(title, body) for title, parts in sections.items() if (body := list(parts))]
        for number, (title, body) in enumerate(filled, 1):
            passages += [Heading([f"{number}. {title}"]), *body]
        return passages

    def _local_gradients(self) -> Iterator[Passage]:
        lines: list[tuple[Line, bool]] = []  # each with whether it has no formula
        for stage in self.derivation.stages:
            for use in stage.uses:
                if use.source.node in self.needed:
                    lines += [(line, use.formula is None) for line in use.local_lines()]
            for share in stage.shares:
                if share.jacobian and self._is_needed(share.source):
                    lines.append((share.local_line(), share.jacobian.formula is None))
        if not lines:
            return
        yield Paragraph(
            ["Differentiate each step by each of its own inputs, and put the numbers in."]
        )
        # A learner cannot find a local gradient that has no formula, so even a worksheet gives it.
        yield Equations([line if told else self._or_blank(line) for line, told in lines])

    def _is_needed(self, x: TensorVariable) -> bool:
        return not self.needed.isdisjoint(x.tensor.places)

    def _tensor_lines(self, x: TensorVariable) -> list[Line]:
        if not self.by_blocks:
            return [self._or_blank([worked(x.grad)])]
        return [self._or_blank(line) if follows else line for line, follows in chain_rule(x)]

    def _backward(self) -> Iterator[Passage]:
        yield Paragraph(["Work from the output back.", "" if self.blank else _CHAIN_RULE])
        if self.has_neurons or self.by_layers:
            delta = Statement("δ", rule=f"∂{self.root.name}/∂z")
            yield Paragraph(["For a neuron, ", delta, "."])
        if self.blank:
            yield from stating(list(self._meanings_of_deltas()), "Write ")
        asked: list[Variable | TensorVariable] = [*self.wrt, *self.wrt_tensors]
        wanted = {x for x in asked if not _has_delta(x.box)}
        lines: list[Line] = []
        for stage in reversed(self.derivation.stages):
            start = len(lines)
            for tensor in stage.tensors:
                if self._is_needed(tensor) and tensor not in wanted:
                    lines += self._tensor_lines(tensor)
            if stage.is_vector and not stage.tensors:
                lines += [self._or_blank([x]) for x in self.vectors.backward(stage)]
            for x in reversed(stage.variables):
                if x is self.root:
                    lines.append([worked(x.grad)])
                elif x.node in self.needed and x not in wanted and not _is_hidden(x):
                    lines.append(self._chain_rule(x))
            if not self.needed.isdisjoint(stage.box.outputs):
                lines[start:] = with_delta(lines[start:], stage.box, self._or_blank)
        yield Equations(lines)
        if not self.blank and (deltas := list(self._output_deltas())):
            yield Paragraph(["Put together, the steps down to an output's δ are one formula."])
            yield Equations(deltas)

    def _meanings_of_deltas(self) -> Iterator[Equation]:
        """Of those before an activation. In a solution, their rules make that plain."""
        for box in self.derivation.scene.boxes:
            if box.formula and box.formula.delta and box.formula.last is not None:
                by_z = Partial(self.root.name, str(box.formula.steps[-1].symbol.name))
                yield Equation(box.formula.delta.symbol, Term(name=by_z))

    def _output_deltas(self) -> Iterator[Line]:
        """The textbook's δ = ŷ(1 − ŷ)(ŷ − y), or what it is for this activation and this loss."""
        stages = self.derivation.stages
        outputs = [s for s in stages if s.box.kind == "neuron" and not _is_hidden(s.variables[1])]
        after = dependents(self.derivation.graph.order, (s.variables[1].node for s in outputs))
        loss = [s.box for s in stages if s.box.node in after and s not in outputs]
        if not loss or any(box.kind != "op" for box in loss):
            return
        members = [node for box in loss for node in box.members]
        _, formulas = formulas_across(
            self.derivation.graph, members, lambda node: self.derivation.variable(node).value
        )
        for z, a in (stage.variables for stage in outputs):
            slope = z.uses[0].local if z.uses[0].evident else z.uses[0].formula
            upstream = if_it_gives(a.grad.number, formulas.get(a.node))
            if slope is None or upstream is None or z.why_stopped:
                continue
            if z.node in self.needed:
                yield [worked(z.grad, _times_slope(slope, upstream))]

    def _gradients(self) -> Iterator[Passage]:
        if not self.wrt and not self.wrt_tensors:
            return
        if self.has_neurons and not self.blank:
            rule = "A weight's gradient is its neuron's δ times its input, and a bias's is δ."
            yield Paragraph([rule])
        lines: list[Line] = []
        for tensor in self.wrt_tensors:
            if _has_delta(tensor.box):
                lines.append(self._or_blank([worked(tensor.grad)]))
            else:
                lines += self._tensor_lines(tensor)
        for x in self.wrt:
            is_known = _has_delta(x.box)
            lines.append(self._or_blank([worked(x.grad)]) if is_known else self._chain_rule(x))
        yield Equations(lines)
        if not self.blank and self.derivation.scene.level == "ops":
            yield from check_by_paths(self.derivation, self.wrt, self.digits)

    def _update(self) -> Iterator[Passage]:
        if self.lr is None:
            return
        rate = given(self.lr, self.derivation.names.unique("η"))
        tensors = [x for x in self.wrt_tensors if not any(node.op for node in x.tensor.places)]
        scalars = [x for x in self.wrt if not (x.node.op and self.derivation.scene.trail)]
        pairs = [(x.value, x.grad) for x in tensors] + [(x.value, x.grad) for x in scalars]
        for parameters in self.vectors.parameters if self.by_layers else ():
            pairs.append(self.vectors.terms(parameters))
        if pairs:
            yield Paragraph(["Take one step of gradient descent, with ", worked(rate), "."])
            yield Equations([self._or_blank([update(*x, rate, self.digits)]) for x in pairs])

    def _chain_rule(self, x: Variable) -> Line:
        if x.box and not x.uses and self.derivation.scene.trail:
            return [worked(x.grad), ", from outside"]
        formula = x.sum_of_paths
        if x.uses and (a := x.uses[0].target) and _is_hidden(a) and x.box is None:
            slope = x.uses[0].local  # then δ = f′(z) × Σ δw, with no stop at a
            if slope is not None and isinstance(slope.name, str):
                formula = _times_slope(slope, a.sum_of_paths)
        direct = ", its local gradient" if formula.name == x.grad.name else ""
        return self._or_blank([worked(x.grad, formula), direct, x.why_stopped])

    def _or_blank(self, line: Line) -> Line:
        return blanked(line) if self.blank else line


def _has_delta(box: Box | None) -> bool:
    """Then its gradient must be worked out on the way, even if it is one that was asked for."""
    return bool(box and box.formula and box.formula.delta)


def _times_slope(slope: Term, upstream: Term) -> Term:
    factors = [x for x in (slope, upstream) if not is_exactly(x, 1)]
    return written(ops.mul, *factors) if len(factors) == 2 else next(iter(factors), slope)


def _is_hidden(x: Variable) -> bool:
    """Whether this is the a of a neuron that has no learnt slope and feeds only other neurons."""
    is_output = x.box is not None and x.box.kind == "neuron" and len(x.inputs) == 1
    if not is_output or any(use.stopped for use in (*x.inputs, *x.uses)):
        return False
    return bool(x.uses) and all(use.evident for use in x.uses)
