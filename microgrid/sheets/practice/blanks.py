"""A problem's blanks in the order that they are worked, each as a formula in the earlier ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.derivatives.recording import dependents
from microgrid.engine import Value, backpropagate, topological_order
from microgrid.lessons.quantities import Quantity, Use
from microgrid.operation import MATH_ERRORS, checking_only
from microgrid.sheets.exercise import Exercise
from microgrid.sheets.practice.program import Program, Step
from microgrid.sheets.problems import nodes_of
from microgrid.symbolic import arrays
from microgrid.symbolic.array_ops import Linear, Symmetric
from microgrid.symbolic.term import Term

Kind = Literal["value", "local", "tangent", "gradient", "step"]
Formula = Step | float


class Cell(NamedTuple):
    """The address of one answer in an exercise's table."""

    kind: Kind
    row: int
    use: int = 0  # which of the row's local gradients


@dataclass
class Blank:
    """One answer that the student gives, with the formulas that derive it from earlier ones."""

    term: Term
    first: int  # the place of its first entry among all the answers
    answers: list[Step]  # what the student puts for each entry
    # For each way to work it out, the place of each entry's formula in the program.
    ways: list[list[int]] = field(default_factory=list)


def local_uses(exercise: Exercise) -> dict[int, list[Use]]:
    """Map each scalar row's index to its uses of inputs whose local gradients are asked.

    It is empty if the formula has cases, or only the forward pass is asked for.
    """
    if exercise.problem.reading.has_cases or exercise.problem.passes == {"forward"}:
        return {}
    needed = dependents(exercise.graph.order, (x for y in exercise.asked for x in nodes_of(y).flat))
    found = {
        stage.box.node: [use for use in stage.uses if use.source.of in needed]
        for stage in exercise.derivation.stages
        if stage.holds_numbers and all(use.origin and use.rule is None for use in stage.uses)
    }
    rows = ((i, x.nodes.item()) for i, x in enumerate(exercise.rows) if not x.nodes.shape)
    return {i: found[node] for i, node in rows if found.get(node)}


def blanks_of(
    exercise: Exercise, asked: Mapping[Cell, Term], uses: Mapping[int, Sequence[Use]]
) -> tuple[Program, dict[Cell, Blank]]:
    """Express each asked cell in terms of earlier answers. Return the program and the blanks."""
    program, blanks = Program(), dict[Cell, Blank]()
    with checking_only(False), np.errstate(all="ignore"):
        for from_outputs in (True, False):
            _Working(exercise, asked, uses, program, blanks, from_outputs).run()
    return program, blanks


@dataclass
class _Working:
    """One way to work through an exercise's table, with formulas in place of numbers.

    The slope of y = exp(x) can be taken `from_outputs`, as y, or from x. After a slip they differ.
    """

    exercise: Exercise
    asked: Mapping[Cell, Term]
    uses: Mapping[int, Sequence[Use]]
    program: Program
    blanks: dict[Cell, Blank]
    from_outputs: bool

    def run(self) -> None:
        """Work each pass that the problem asks for, and add its formulas to the blanks."""
        self.graph, self.rows = self.exercise.graph, self.exercise.rows
        self.values: dict[Value, Formula] = {}
        self.named: dict[object, Any] = {}  # the entries of each answer so far
        self.members = [self._forward(i) for i in range(len(self.rows))]
        if "forward-mode" in self.exercise.problem.passes:
            self._tangents()
        if "backward" in self.exercise.problem.passes:
            self._backward()

    def _forward(self, row: int) -> list[Value]:
        """Add the formula for one row's value, and return the nodes that this row computes."""
        members = []
        for entry in self._nodes(row):
            for node in topological_order(entry, stop=self.values.__contains__):
                if node not in self.values:
                    members.append(node)
                    self.values[node] = self._value(node)
        # An entry that the output does not use has no node, so it goes by the row's formula.
        x, unused = self.rows[row], 0.0
        if x.formula is not None and any(node is None for node in x.nodes.flat):
            unused = self._spelt(x.formula)
        self._answer_nodes(Cell("value", row), self.values, unused)
        return members

    def _tangents(self) -> None:
        """Give each row's tangent blank its formula in earlier answers, first row to last."""
        tangents: dict[Value, Formula] = {self.exercise.source: 1.0}
        for row, members in enumerate(self.members):
            edges = self._edges(row)
            for node in filter(edges.get, members):
                tangents[node] = sum(local * tangents.get(x, 0.0) for x, local in edges[node])
            self._answer_nodes(Cell("tangent", row), tangents)

    def _backward(self) -> None:
        """Add the formula for each row's gradient, from the last row back, and then the updates."""
        grads: dict[Value, Formula] = {self.graph.root: 1.0}
        tensors = {x.name: x for x in self.exercise.derivation.quantities.values() if x.shape}
        for row in reversed(range(len(self.rows))):
            cell = Cell("gradient", row)
            self._answer_nodes(cell, grads)
            if cell in self.blanks and (x := tensors.get(str(self.rows[row].value.name))):
                self._add_way(cell, np.ravel(self._by_rules(x)).tolist())
            grads = backpropagate(self.members[row], self._edges(row).__getitem__, grads)
        rate = self.exercise.problem.lr or 0.0
        for cell in (cell for cell in self.asked if cell.kind == "step"):
            self._answer(cell, [x.data - rate * grads.get(x, 0.0) for x in self._nodes(cell.row)])

    # The graph's ops, on the answers

    def _nodes(self, row: int) -> Iterator[Value]:
        return (x for x in self.rows[row].nodes.flat if isinstance(x, Value))

    def _operands(self, node: Value) -> list[Step]:
        """Return a node's operands as program steps, using any answers of the student's."""
        pairs = zip(node.operands, node.operand_data)
        found = (self.values.get(x, y) if isinstance(x, Value) else y for x, y in pairs)
        return list(map(self.program.step, found))

    def _value(self, node: Value) -> Formula:
        """Return the formula for a node's value, in terms of earlier answers."""
        node = self.graph.definition(node)
        return node.output if node.op is None else node.op(*self._operands(node))

    def _edges(self, row: int) -> dict[Value, list[tuple[Value, Formula]]]:
        """Map each node of a row to its inputs, each with the formula of its local gradient.

        If the row's local gradients are asked, its output leads straight to its inputs, by those
        answers.
        """
        edges = {node: self._local_gradients(node) for node in self.members[row]}
        if row not in self.uses or (output := self.rows[row].nodes.item()) not in edges:
            return edges
        across = backpropagate(self.members[row], edges.__getitem__)
        is_one_op = sum(bool(node.op) and node in self.graph.inputs for node in edges) == 1
        direct: list[tuple[Value, Formula]] = []
        for i, use in enumerate(self.uses[row]):
            (x,) = use.source.places
            local = across.get(x, 0.0)
            if is_one_op:  # x·x uses x twice
                local = self._partials(output)[use.position]
            direct.append((x, self._answer(Cell("local", row, i), [local])[0]))
        return {node: direct if node is output else [] for node in edges}

    def _local_gradients(self, node: Value) -> list[tuple[Value, Formula]]:
        """Pair each input of a node with the formula of its local gradient, even where it is 0.

        A slip may bring a dead ReLU to life.
        """
        pairs = zip(self.graph.definition(node).operands, self._partials(node))
        return [(x, local) for x, local in pairs if isinstance(x, Value)]

    def _partials(self, node: Value) -> Sequence[Formula]:
        """Return the formula of a node's local gradient for each operand."""
        defined = self.graph.definition(node)
        if defined.op is None:
            return []
        y = self.program.step(self.values[node] if self.from_outputs else self._value(node))
        if defined.op is ops.sigmoid:
            self.program.overrides = {ops.one_minus_sigmoid: 1 - y}
        if defined.op is ops.tanh:
            self.program.overrides = {ops.one_minus_tanh_squared: 1 - y * y}
        try:
            return defined.op.partials(y, *self._operands(defined))
        except (TypeError, *MATH_ERRORS):  # a user's rule that takes only floats
            return defined.partials
        finally:
            self.program.overrides = {}

    # The key's rules for arrays, on the answers. They take short cuts, such as p − y.

    def _by_rules(self, x: Quantity) -> Any:
        """Return the formula for an array's gradient by the key's matrix rules, such as p − y."""
        total = np.zeros(x.shape)
        for use in x.uses:
            formula = use.edge and use.edge.target.formula
            if formula and formula.delta and formula.delta.formula is not None:
                self.named[formula.delta.symbol.name] = self._spelt(formula.delta.formula)
            total = total + self._spelt(use.product)
        return total

    def _spelt(self, term: Term) -> Any:
        """Evaluate a formula of the key, with the student's answers for the named quantities."""
        if term.name and term.name in self.named:
            return self.named[term.name]
        is_known = isinstance(term.op, Linear | Symmetric) or getattr(term.op, "name", "") in (
            "sum",
            "mean",
        )
        if term.op is None or (isinstance(term.op, arrays.Notation) and not is_known):
            return arrays.as_number(term.number)
        return getattr(term.op, "compute", term.op)(*map(self._spelt, term.operands))

    # Blanks

    def _answer_nodes(self, cell: Cell, found: dict[Value, Formula], missing: Any = 0.0) -> None:
        """Give a cell's blank the formulas that `found` has for its row's nodes, or else `missing`.

        If the cell is asked, `found` is updated to hold the student's answers for those nodes.
        """
        nodes = self.rows[cell.row].nodes
        defaults = np.resize(missing, nodes.size).tolist()
        answers = self._answer(cell, [found.get(x, y) for x, y in zip(nodes.flat, defaults)])
        found.update((x, y) for x, y in zip(nodes.flat, answers) if isinstance(x, Value))

    def _answer(self, cell: Cell, formulas: Sequence[Formula]) -> Sequence[Formula]:
        """Record `formulas` as a way to work out a cell, and return the student's answers to it.

        The answers are program steps. If the cell is not asked, return `formulas` unchanged.
        """
        if cell not in self.asked:
            return formulas
        term = self.asked[cell]
        if cell not in self.blanks:
            first = sum(len(x.answers) for x in self.blanks.values())
            numbers = enumerate(np.ravel(term.number).tolist(), first)
            self.blanks[cell] = Blank(term, first, [self.program.answer(*x) for x in numbers])
        self._add_way(cell, formulas)
        answers = self.blanks[cell].answers
        entries = np.reshape(np.array(answers, object), arrays.shape_of(term))
        self.named[term.name] = entries if entries.shape else answers[0]
        return answers

    def _add_way(self, cell: Cell, formulas: Sequence[Formula]) -> None:
        """Record `formulas`, one for each entry, as a way to work out a cell's blank.

        A formula that does not give the key's number is replaced by that number.
        """
        blank, way = self.blanks[cell], []
        for formula, answer in zip(map(self.program.step, formulas), blank.answers, strict=True):
            holds = math.isclose(formula.number, answer.number, rel_tol=1e-6, abs_tol=1e-12)
            way.append((formula if holds else self.program.step(answer.number)).place)
        if way not in blank.ways:
            blank.ways.append(way)
