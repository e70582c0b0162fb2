"""What a worked solution says, section by section."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from microgrid import ops
from microgrid.core.recording import dependents
from microgrid.engine import Value
from microgrid.lessons.algebra import formulas_across, if_it_gives
from microgrid.lessons.derivation import Derivation, Use, Variable
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage, Table
from microgrid.lessons.tensors import (
    TensorVariable,
    chain_rule,
    definitions,
    forward_line,
    with_delta,
)
from microgrid.lessons.update import update
from microgrid.lessons.vectors import Vectors, entries
from microgrid.lessons.writing import INEXACT, Equation, Statement, blanked, given, worked
from microgrid.scene.scene import Box
from microgrid.symbolic.arrays import has_arrays
from microgrid.symbolic.rounding import calculation, with_numbers
from microgrid.symbolic.term import Partial, Term, is_exactly
from microgrid.symbolic.text import digits_to_keep
from microgrid.symbolic.tidy import added, written
from microgrid.symbolic.writer import Line, Maths

MOST_PATHS = 6  # of one input, for them to be listed one by one
LONGEST_PATH = 12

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
        passages = [Heading([f"{kind}: the gradient of ", self.root.value], 1), *self.preamble()]
        sections = {
            "Forward pass": self._forward_by_blocks() if self.by_blocks else self._forward(),
            "Local gradients": self._local_gradients(),
            "Backward pass": self._backward(),
            "Gradients": self._gradients(),
            "Update": self._update(),
        }
        filled = [(title, body) for title, parts in sections.items() if (body := list(parts))]
        for number, (title, body) in enumerate(filled, 1):
            passages += [Heading([f"{number}. {title}"]), *body]
        return passages

    def preamble(self) -> list[Passage]:
        rounding = (
            "Numbers are rounded only for printing, with more digits where a line needs them."
        )
        return [*self._given(), Paragraph([" ".join([*self.derivation.scene.notes, rounding])])]

    def _given(self) -> Iterator[Passage]:
        boxes = [stage.box for stage in self.derivation.stages]
        if self.by_blocks:
            yield from _stated([worked(x.value) for x in self._inputs()])
            return
        terms = [given(box.value or 0.0, box.name) for box in boxes if box.kind == "constant"]
        matrices = {x.name: x.rows for x in self.vectors.parameters}
        inside = {w for rows in matrices.values() for row in rows for w in row}
        variables = self.derivation.variables.values()
        leaves = [x for x in variables if x.node.op is None and x.node not in inside]
        terms += [x.value for x in sorted(leaves, key=lambda x: x.node.serial)]
        stated: list[Maths] = list(map(worked, terms))
        for name, nodes in matrices.items():
            rows = entries(nodes, self.derivation.graph.values.__getitem__)
            stated.append(Statement(name, rows, least_digits=digits_to_keep))
        yield from _stated(stated)

    def _inputs(self) -> Iterator[Variable | TensorVariable]:
        for stage in self.derivation.stages:
            if stage.box.kind in ("input", "constant"):
                yield from stage.variables
                yield from stage.tensors

    def _forward_by_blocks(self) -> Iterator[Passage]:
        lines: list[Line] = []
        for stage in self.derivation.stages:
            box = stage.box
            if box.kind not in ("input", "constant"):
                lines += [*definitions(box), *map(forward_line, stage.tensors)]
                for x in stage.variables:
                    origin = f", by {box.source or box.operation}" if x.definition is None else ""
                    lines.append([worked(x.value, x.definition), x.remark, origin])
        if lines:
            yield Equations(lines)

    def _forward(self) -> Iterator[Passage]:
        if any(len(layer.samples) > 1 for layer in self.vectors.layers.values()):
            yield Paragraph(["x, z, a and δ have a row for each sample, and Σ adds over them."])
        rows: list[list[Line]] = []
        for stage in self.derivation.stages:
            lines = [*definitions(stage.box), *map(forward_line, stage.tensors)]
            if lines:
                yield from _forward_table(rows)
                yield Equations(
                    lines + self.vectors.entries_used(stage) if stage.tensors else lines
                )
                rows = []
            elif stage.is_vector and not self.vectors.is_restated(stage.box):
                yield from _forward_table(rows)
                if (layer := self.vectors.layers.get(stage.box)) and not layer.is_fully_connected:
                    apart = "do not share their inputs: each row of W meets only its own."
                    yield Paragraph([f"The neurons of {stage.box.name} {apart}"])
                yield Equations(self.vectors.forward(stage))
                rows = []
            for x in stage.variables if stage.box.kind != "input" else ():
                cells: list[Line] = [[stage.box.operation], [], [with_numbers(x.value)]]
                if x.definition is not None:
                    cells = [[x.definition, x.remark], *self._cells(x.definition, x.value)]
                rows.append([[x.value], *cells])
        yield from _forward_table(rows)

    def _cells(self, formula: Term, result: Term) -> list[Line]:
        """For a table: a formula with its numbers put in, and what it comes to."""
        if has_arrays(formula):
            return [[], [with_numbers(result)]]
        numbers, result, holds = calculation(formula, result, self.digits)
        return [[numbers], [result] if holds else ["≈ ", result, INEXACT]]

    def _local_gradients(self) -> Iterator[Passage]:
        lines: list[tuple[Line, bool]] = []  # each with whether it has no formula
        for stage in self.derivation.stages:
            for use in stage.uses:
                if use.has_line and use.source.node in self.needed:
                    lines.append((use.local_line(), use.formula is None))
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
            yield from _stated(list(self._meanings_of_deltas()), "Write ")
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
        if self.blank or self.derivation.scene.level != "ops":
            return
        paths = _paths(self.derivation)
        if all(x in paths for x in self.wrt) and any(len(paths[x][0]) > 1 for x in self.wrt):
            check = "As a check, multiply the local gradients along each path, and add the paths."
            yield Paragraph([check])
            rows = [row for x in self.wrt for row in self._path_rows(x, paths[x])]
            yield Table(["Path", "Local gradients", "Product"], rows)

    def _path_rows(self, x: Variable, paths: list[list[Use]]) -> Iterator[list[Line]]:
        products = []
        for path in paths:
            stops = [part for use in path if use.target for part in (" → ", use.target.value)]
            factors = [use.local for use in path if use.local is not None]
            product = reduce(lambda a, b: written(ops.mul, a, b), factors or [Term(1.0)])
            products.append(self.derivation.known(product.number, "grad"))
            yield [[x.value, *stops], *self._cells(product, products[-1])]
        if len(paths) > 1:
            yield [["all paths from ", x.value], *self._cells(added(products), x.grad)]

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


def _stated(givens: Sequence[Maths], opening: str = "Given ") -> Iterator[Passage]:
    if givens:
        listed = [part for maths in givens for part in (", ", maths)]
        yield Paragraph([opening, *listed[1:], "."])


def _has_delta(box: Box | None) -> bool:
    """Then its gradient must be worked out on the way, even if it is one that was asked for."""
    return bool(box and box.formula and box.formula.delta)


def _forward_table(rows: list[list[Line]]) -> Iterator[Passage]:
    if rows:
        yield Table(["Node", "Formula", "With numbers", "Value"], rows)


def _times_slope(slope: Term, upstream: Term) -> Term:
    factors = [x for x in (slope, upstream) if not is_exactly(x, 1)]
    return written(ops.mul, *factors) if len(factors) == 2 else next(iter(factors), slope)


def _is_hidden(x: Variable) -> bool:
    """Whether this is the a of a neuron that has no learnt slope and feeds only other neurons."""
    is_output = x.box is not None and x.box.kind == "neuron" and len(x.inputs) == 1
    if not is_output or any(use.stopped for use in (*x.inputs, *x.uses)):
        return False
    return bool(x.uses) and all(use.evident for use in x.uses)


def _paths(derivation: Derivation) -> dict[Variable, list[list[Use]]]:
    """The paths from each variable to the root, for those that have few and short ones."""
    paths: dict[Variable, list[list[Use]]] = {}
    for x in (x for stage in reversed(derivation.stages) for x in stage.variables):
        if all(use.target in paths and not use.stopped for use in x.uses):
            uses = x.uses_in_order
            found = [[use, *rest] for use in uses if use.target for rest in paths[use.target]]
            if len(found) <= MOST_PATHS and all(len(path) <= LONGEST_PATH for path in found):
                paths[x] = found or [[]]
    return paths
