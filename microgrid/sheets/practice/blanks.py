"""A problem's blanks in the order that they are worked, each as a formula in the earlier ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from microgrid.engine import Value, backpropagate, topological_order
from microgrid.lessons.quantities import Quantity, Use
from microgrid.operation import MATH_ERRORS, checking_only
from microgrid.sheets.exercise import Exercise, Kind, Row
from microgrid.sheets.practice.program import Program, Step
from microgrid.symbolic import arrays
from microgrid.symbolic.array_ops import Linear, Symmetric
from microgrid.symbolic.rounding import slopes_by_hand
from microgrid.symbolic.term import Term

Formula = Step | float


@dataclass
class Blank:
    """One answer that the student gives, with the formulas that derive it from earlier ones."""

    kind: Kind
    row: Row
    first: int  # the place of its first entry among all the answers
    answers: list[Step]  # what the student puts for each entry
    # For each way to work it out, the place of each entry's formula in the program.
    ways: list[list[int]] = field(default_factory=list)


def local_uses(exercise: Exercise, row: Row) -> list[Use]:
    """List the uses of inputs whose local gradients are asked in a row.

    There are none unless the row is a step on single numbers, and some derivative is asked.
    """
    is_on_numbers = all(use.origin and use.rule is None for use in row.inputs)
    if not is_on_numbers or exercise.problem.passes == {"forward"}:
        return []
    return [use for use in row.inputs if use.source.of in exercise.needed]


class Working:
    """An exercise's table, worked through with formulas in place of numbers.

    `blanks` maps each right answer to its blank, and their formulas are steps of `program`.
    """

    def __init__(self, exercise: Exercise) -> None:
        self.exercise, self.graph, self.program = exercise, exercise.graph, Program()
        self.blanks: dict[Term, Blank] = {}
        with checking_only(False), np.errstate(all="ignore"):
            # The slope of y = exp(x) can be taken as y, or from x. After a slip they differ.
            self._run(from_outputs=True)
            self._run(from_outputs=False)

    def _run(self, from_outputs: bool) -> None:
        """Work each pass that the problem asks for, and add its formulas to the blanks."""
        self.from_outputs = from_outputs
        self.values: dict[Value, Formula] = {}
        self.named: dict[object, Any] = {}  # the entries of each answer so far
        self.members = {row: self._forward(row) for row in self.exercise.rows}
        if "tangent" in self.exercise.columns:
            self._tangents()
        if "gradient" in self.exercise.columns:
            self._backward()

    def _forward(self, row: Row) -> list[Value]:
        """Add the formula for one row's value, and return the nodes that this row computes."""
        members = []
        for entry in row.tensor.places:
            for node in topological_order(entry, stop=self.values.__contains__):
                if node not in self.values:
                    members.append(node)
                    self.values[node] = self._value(node)
        # An entry that the output does not use has no node, so it goes by the row's formula.
        unused = (
            self._spelt(row.formula) if row.formula is not None and row.tensor.lost.any() else 0.0
        )
        self._answer_nodes("value", row, self.values, unused)
        return members

    def _tangents(self) -> None:
        """Give each row's tangent blank its formula in earlier answers, first row to last."""
        tangents: dict[Value, Formula] = {self.exercise.source: 1.0}
        for row in self.members:
            for node, edges in self._edges(row).items():
                if edges:
                    tangents[node] = sum(local * tangents.get(x, 0.0) for x, local in edges)
            self._answer_nodes("tangent", row, tangents)

    def _backward(self) -> None:
        """Add the formula for each row's gradient, from the last row back, and then the updates."""
        exercise = self.exercise
        grads: dict[Value, Formula] = {self.graph.root: 1.0}
        tensors = {x.name: x for x in exercise.derivation.quantities.values() if x.shape}
        for row, members in reversed(self.members.items()):
            blank = self._answer_nodes("gradient", row, grads)
            if blank and row.name in tensors:
                self._add_way(blank, np.ravel(self._by_rules(tensors[row.name])).tolist())
            grads = backpropagate(members, self._edges(row).__getitem__, grads)
        rate = exercise.problem.lr or 0.0
        for row, term in exercise.columns.get("update", {}).items():
            steps = [x.data - rate * grads.get(x, 0.0) for x in row.tensor.places]
            self._answer("update", row, term, steps)

    # The graph's ops, on the answers

    def _operands(self, node: Value) -> list[Step]:
        """Return a node's operands as program steps, using any answers of the student's."""
        pairs = zip(node.operands, node.operand_data)
        return [self.program.step(self.values.get(x, y)) for x, y in pairs]  # type: ignore[arg-type]

    def _value(self, node: Value) -> Formula:
        """Return the formula for a node's value, in terms of earlier answers."""
        node = self.graph.definition(node)
        return node.output if node.op is None else node.op(*self._operands(node))

    def _edges(self, row: Row) -> dict[Value, list[tuple[Value, Formula]]]:
        """Map each node of a row to its inputs, each with the formula of its local gradient.

        If the row's local gradients are asked, its output leads straight to its inputs, by those
        answers.
        """
        members = self.members[row]
        edges = {x: self.graph.definition(x).edges(self._partials(x)) for x in members}
        if not (uses := local_uses(self.exercise, row)):
            return edges
        across = backpropagate(members, edges.__getitem__)
        output, is_one_op = members[-1], sum(bool(x.op) for x in members) == 1
        edges = {node: [] for node in members}
        for use in uses:
            (x,) = use.source.places
            # In x·x, each use of x has its own.
            local = self._partials(output)[use.position] if is_one_op else across.get(x, 0.0)
            blank = self._answer("local gradient", row, use.local, [local])
            edges[output].append((x, blank.answers[0] if blank else local))
        return edges

    def _partials(self, node: Value) -> Sequence[Formula]:
        """Return the formula of a node's local gradient for each operand, even where it is 0.

        A slip may bring a dead ReLU to life.
        """
        defined = self.graph.definition(node)
        if defined.op is None:
            return []
        y: Any = self.program.step(self.values[node] if self.from_outputs else self._value(node))
        try:
            return slopes_by_hand(defined.op, y, self._operands(defined))  # type: ignore[arg-type]
        except (TypeError, *MATH_ERRORS):  # a user's rule that takes only floats
            return defined.partials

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
        if term.name in self.named:
            return self.named[term.name]
        is_known = isinstance(term.op, Linear | Symmetric) or term.op_name in ("sum", "mean")
        if term.op is None or (isinstance(term.op, arrays.Notation) and not is_known):
            return arrays.as_number(term.number)
        return getattr(term.op, "compute", term.op)(*map(self._spelt, term.operands))

    # Blanks

    def _answer_nodes(
        self, kind: Kind, row: Row, found: dict[Any, Formula], missing: Any = 0.0
    ) -> Blank | None:
        """Answer a row's cell with the formulas that `found` has for its nodes, or else `missing`.

        If the cell is asked, return its blank, and update `found` to hold the student's answers.
        """
        nodes = row.tensor.nodes.ravel()
        formulas = [found.get(x, y) for x, y in zip(nodes, np.resize(missing, nodes.size).tolist())]
        blank = self._answer(kind, row, self.exercise.columns[kind].get(row), formulas)
        answers = blank.answers if blank else formulas
        found.update((x, y) for x, y in zip(nodes, answers) if x is not None)
        return blank

    def _answer(
        self, kind: Kind, row: Row, term: Term | None, formulas: Sequence[Formula]
    ) -> Blank | None:
        """Record `formulas` as a way to the answer `term`, and return its blank, if it is asked."""
        if term is None or self.exercise.is_told(kind, row):
            return None
        numbers = np.asarray(term.number)
        if not np.isfinite(numbers).all():
            return None
        if term not in self.blanks:
            first = sum(len(x.answers) for x in self.blanks.values())
            answers = [self.program.answer(*x) for x in enumerate(numbers.flat, first)]
            self.blanks[term] = Blank(kind, row, first, answers)
        self._add_way(blank := self.blanks[term], formulas)
        self.named[term.name] = np.array(blank.answers, object).reshape(numbers.shape)[()]
        return blank

    def _add_way(self, blank: Blank, formulas: Sequence[Formula]) -> None:
        """Record `formulas`, one for each entry, as a way to work out a blank.

        A formula that does not give the key's number is replaced by that number.
        """
        way = []
        for formula, answer in zip(map(self.program.step, formulas), blank.answers, strict=True):
            holds = math.isclose(formula.number, answer.number, rel_tol=1e-6, abs_tol=1e-12)
            way.append((formula if holds else self.program.step(answer.number)).place)
        if way not in blank.ways:
            blank.ways.append(way)
