"""What a worked solution says, section by section."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from microgrid import ops
from microgrid.core.recording import dependents
from microgrid.engine import Value
from microgrid.lessons import vectors
from microgrid.lessons.algebra import (
    Term,
    added,
    formulas_across,
    if_it_gives,
    with_numbers,
    written,
)
from microgrid.lessons.document import Block, Equations, Heading, Paragraph, Table
from microgrid.lessons.stages import Link, Variable, Working
from microgrid.lessons.writing import BLANK, Equation, Line, Maths, Statement, worked

MOST_PATHS = 6  # of one input, for them to be listed one by one
LONGEST_PATH = 12
MOST_EXTRA_DIGITS = 3


class Sections:
    def __init__(
        self, working: Working, wrt: Sequence[Value] | None, lr: float | None, blank: bool
    ) -> None:
        self.working, self.lr, self.blank = working, lr, blank
        self.root = working.variable(working.record.root)
        self.layers = [s.box for s in working.stages if s.box.kind == "layer" and wrt is None]
        self.has_neurons = any(stage.box.kind == "neuron" for stage in working.stages)
        self.wrt = list(map(working.variable, self._default_wrt() if wrt is None else wrt))
        order = working.record.order
        self.needed = set(order) if self.layers else dependents(order, (x.node for x in self.wrt))

    def _default_wrt(self) -> list[Value]:
        """A network's parameters, or else every input that has a box or a name."""
        working = self.working
        if self.layers:
            return []
        boxed = {stage.box.node for stage in working.stages}
        leaves = [node for node in working.record.order if node.op is None]
        if self.has_neurons:
            return [x for x in leaves if x in working.variables and x not in boxed]
        return [x for x in leaves if x in working.variables or working.names.given(x)]

    def blocks(self) -> list[Block]:
        kind = "Worksheet" if self.blank else "Worked solution"
        blocks: list[Block] = [Heading([f"{kind}: the gradient of ", self.root.value], 1)]
        rounding = (
            "Numbers are rounded only where they are printed, so your last digits may differ."
        )
        blocks += [*self._given(), Paragraph([" ".join([*self.working.scene.notes, rounding])])]
        sections = {
            "Forward pass": self._forward(),
            "Local gradients": self._local_gradients(),
            "Backward pass": self._backward(),
            "Gradients": self._gradients(),
            "Update": self._update(),
        }
        filled = [(title, body) for title, parts in sections.items() if (body := list(parts))]
        for number, (title, body) in enumerate(filled, 1):
            blocks += [Heading([f"{number}. {title}"]), *body]
        return blocks

    def _given(self) -> Iterator[Block]:
        boxes = [stage.box for stage in self.working.stages]
        terms = [Term(box.value or 0.0, box.name) for box in boxes if box.kind == "constant"]
        matrices: dict[str, list[list[Value]]] = {}
        for layer in (box for box in boxes if box.kind == "layer"):
            matrices |= vectors.parameters(layer)
        inside = {w for rows in matrices.values() for row in rows for w in row}
        variables = self.working.variables.values()
        leaves = [x for x in variables if x.node.op is None and x.node not in inside]
        terms += [x.value for x in sorted(leaves, key=lambda x: x.node.serial)]
        given: list[Maths] = [worked(term, None) for term in terms]
        for name, nodes in matrices.items():
            given.append(
                Statement(name, vectors.entries(nodes, self.working.record.values.__getitem__))
            )
        if given:
            listed = [part for maths in given for part in (", ", maths)]
            yield Paragraph(["Given ", *listed[1:], "."])

    def _forward(self) -> Iterator[Block]:
        if any(unit.sample for stage in self.working.stages for unit in stage.box.units):
            yield Paragraph(["x, z, a and δ have a row for each sample, and Σ adds over them."])
        rows: list[list[Line]] = []
        for stage in self.working.stages:
            if stage.is_vector:
                yield from _forward_table(rows)
                if stage.box.kind == "layer" and not vectors.is_fully_connected(stage.box):
                    apart = "do not share their inputs: each row of W meets only its own."
                    yield Paragraph([f"The neurons of {stage.box.name} {apart}"])
                yield Equations([[statement] for statement in vectors.forward(stage, self.working)])
                rows = []
            for x in stage.variables if stage.box.kind != "input" else ():
                formula: list[Line] = [[stage.box.operation], []]
                if x.definition is not None:
                    formula = [[x.definition, x.remark], [with_numbers(x.definition)]]
                rows.append([[x.value], *formula, [with_numbers(x.value)]])
        yield from _forward_table(rows)

    def _local_gradients(self) -> Iterator[Block]:
        links = [
            link
            for stage in self.working.stages
            for link in stage.links
            if link.local is not None and not link.evident and link.source.node in self.needed
        ]
        if not links:
            return
        yield Paragraph(
            ["Differentiate each step by each of its own inputs, and put the numbers in."]
        )
        # A learner cannot find a local gradient that has no formula, so even a worksheet gives it.
        lines = ((link.local_line(), link.formula is None) for link in links)
        yield Equations([line if given else self._or_blank(line) for line, given in lines])

    def _backward(self) -> Iterator[Block]:
        yield Paragraph(
            [
                "Work from the output back. Each gradient is upstream gradient × local gradient, "
                "summed over the places where the quantity is used."
            ]
        )
        if self.has_neurons or self.layers:
            delta = Statement(f"δ = ∂{self.root.name}/∂z")
            yield Paragraph(["For a neuron, ", delta, "."])
        wanted = set(self.wrt)
        lines: list[Line] = []
        for stage in reversed(self.working.stages):
            if stage.is_vector:
                lines += [self._or_blank([x]) for x in vectors.backward(stage, self.working)]
            for x in reversed(stage.variables):
                if x is self.root:
                    lines.append([worked(x.grad, None)])
                elif x.node in self.needed and x not in wanted and not _is_hidden(x):
                    lines.append(self._chain_rule(x))
        yield Equations(lines)
        if not self.blank and (deltas := list(self._output_deltas())):
            yield Paragraph(["Put together, the steps down to an output's δ are one formula."])
            yield Equations(deltas)

    def _output_deltas(self) -> Iterator[Line]:
        """The textbook's δ = ŷ(1 − ŷ)(ŷ − y), or what it is for this activation and this loss."""
        stages = self.working.stages
        outputs = [s for s in stages if s.box.kind == "neuron" and not _is_hidden(s.variables[1])]
        after = dependents(self.working.record.order, (s.variables[1].node for s in outputs))
        loss = [s.box for s in stages if s.box.node in after and s not in outputs]
        if not loss or any(box.kind != "op" for box in loss):
            return
        members = [node for box in loss for node in box.members]
        _, formulas = formulas_across(members, lambda node: self.working.variable(node).value)
        for z, a in (stage.variables for stage in outputs):
            slope = z.uses[0].local if z.uses[0].evident else z.uses[0].formula
            upstream = if_it_gives(a.grad.number, formulas.get(a.node))
            if slope is not None and upstream is not None and z.node in self.needed:
                yield [worked(z.grad, _times_slope(slope, upstream))]

    def _gradients(self) -> Iterator[Block]:
        if not self.wrt:
            return
        if self.has_neurons:
            rule = "A weight's gradient is its neuron's δ times its input, and a bias's is δ."
            yield Paragraph([rule])
        yield Equations([self._chain_rule(x) for x in self.wrt])
        if self.blank or self.working.scene.level != "ops":
            return
        paths = _paths(self.working)
        if all(x in paths for x in self.wrt) and any(len(paths[x][0]) > 1 for x in self.wrt):
            check = "As a check, multiply the local gradients along each path, and add the paths."
            yield Paragraph([check])
            rows = [row for x in self.wrt for row in _path_rows(x, paths[x])]
            yield Table(["Path", "Local gradients", "Product"], rows)

    def _update(self) -> Iterator[Block]:
        lr, record = self.lr, self.working.record
        if lr is None:
            return
        rate = Term(lr, "η", "value")
        yield Paragraph(["Take one step of gradient descent, with ", worked(rate, None), "."])
        lines: list[Line] = []
        updated = [[x.node] for x in self.wrt]  # for each line
        for x in self.wrt:
            new = written(ops.sub, x.value, written(ops.mul, rate, x.grad))
            sides = [x.value, new, with_numbers(new), Term(new.number, quantity="value")]
            lines.append([Equation(sides, "←")])
        for layer in self.layers:
            for name, nodes in vectors.parameters(layer).items():
                rows = vectors.entries(nodes, lambda w: record.values[w] - lr * record.grads[w])
                lines.append([Statement(f"{name} ← {name} − η ∂{self.root.name}/∂{name}", rows)])
                updated.append(nodes[0])
        extra = [
            max(_digits_to_show(record.values[w], lr * record.grads[w]) for w in nodes)
            for nodes in updated
        ]
        yield Equations(list(map(self._or_blank, lines)), extra)

    def _chain_rule(self, x: Variable) -> Line:
        formula = x.sum_of_paths
        if x.uses and (a := x.uses[0].target) and _is_hidden(a) and x.box is None:
            slope = x.uses[0].local  # then δ = f′(z) × Σ δw, with no stop at a
            if slope is not None and isinstance(slope.name, str):
                formula = _times_slope(slope, a.sum_of_paths)
        direct = ", its local gradient" * (formula.name == x.grad.name)
        return self._or_blank([worked(x.grad, formula), direct])

    def _or_blank(self, line: Line) -> Line:
        """On a worksheet, only the left side stays."""
        first = line[0]
        if self.blank and isinstance(first, Equation):
            return [Equation([first.sides[0], BLANK], first.sign)]
        if self.blank and isinstance(first, Statement):
            return [replace(first, rows=None)]
        return line


def _forward_table(rows: list[list[Line]]) -> Iterator[Block]:
    if rows:
        yield Table(["Node", "Formula", "With numbers", "Value"], rows)


def _times_slope(slope: Term, upstream: Term) -> Term:
    return (
        upstream if slope.is_constant and slope.number == 1 else written(ops.mul, slope, upstream)
    )


def _is_hidden(x: Variable) -> bool:
    """Whether this is the a of a neuron that has no learnt slope and feeds only other neurons."""
    is_output = x.box is not None and x.box.kind == "neuron" and len(x.links) == 1
    return is_output and bool(x.uses) and all(link.evident for link in x.uses)


def _paths(working: Working) -> dict[Variable, list[list[Link]]]:
    """The paths from each variable to the root, for those that have few and short ones."""
    paths: dict[Variable, list[list[Link]]] = {}
    for x in (x for stage in reversed(working.stages) for x in stage.variables):
        if all(link.target in paths for link in x.uses):
            uses = x.uses_in_order
            found = [[use, *rest] for use in uses if use.target for rest in paths[use.target]]
            if len(found) <= MOST_PATHS and all(len(path) <= LONGEST_PATH for path in found):
                paths[x] = found or [[]]
    return paths


def _path_rows(x: Variable, paths: list[list[Link]]) -> Iterator[list[Line]]:
    products = []
    for path in paths:
        stops = [part for link in path if link.target for part in (" → ", link.target.value)]
        factors = [with_numbers(link.local) for link in path if link.local is not None]
        product = reduce(lambda a, b: written(ops.mul, a, b), factors or [Term(1.0)])
        products.append(Term(product.number))
        yield [[x.value, *stops], [product], [products[-1]]]
    if len(paths) > 1:
        yield [["all paths from ", x.value], [added(products)], [with_numbers(x.grad)]]


def _digits_to_show(value: float, change: float) -> int:
    """How many more digits it takes for a small change not to be rounded away."""
    if not 0 < abs(change) < abs(value) < math.inf:
        return 0
    return min(MOST_EXTRA_DIGITS, int(math.log10(abs(value)) - math.log10(abs(change))))
