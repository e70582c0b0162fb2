"""One problem with its numbers: what the exam asks, and what the key and the CSV answer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from microgrid.derivatives.recording import dependents
from microgrid.engine import Value, topological_order
from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.document import Equations, Heading, Image, Paragraph, Passage, Table
from microgrid.lessons.solution import Solution, explain
from microgrid.lessons.update import update
from microgrid.lessons.writing import Equation, given, worked
from microgrid.scene.levels import build_scene
from microgrid.scene.scene import Detail
from microgrid.sheets.figures import Figures
from microgrid.sheets.problems import DIGITS, Leaf, Point, Problem, nodes_of
from microgrid.symbolic.arrays import as_number, shape_of
from microgrid.symbolic.rounding import with_numbers
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.text import printable, typeset
from microgrid.symbolic.writer import Line

MOST_ROWS = 60

_CONVENTIONS = {  # by what the statement holds
    r"\blog\(": "Logarithms are natural.",
    r"(sin|cos|tan|cot|sec|csc)\(": "Angles are in radians.",
    r"\[": "Entries are counted from 0.",
}


class Row(NamedTuple):
    """One quantity in an exercise's table: its value, its formula and its nodes."""

    value: Term
    formula: Term | None
    nodes: np.ndarray  # of its shape
    is_given: bool


class Column(NamedTuple):
    """One column of an exercise's table, such as the gradients, with its answers."""

    heading: Line
    answers: Sequence[Term | None]  # for each row, if it has one
    is_asked: bool = True


class Exercise:
    """A problem with particular numbers, from which an exam, a key and answers are written."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, self.leaves = problem, problem.leaves(point)
        self.root = problem.output(self.leaves)
        order = topological_order(self.root)
        if problem.reading.equations[-1].left is None:
            taken = {typeset(x.label) for x in order} | set(map(_name, self.leaves.values()))
            self.root.label = next((x for x in ("f", "L", "g") if x not in taken), "out")
        # "auto" goes by how wide the numbers print, and all variants must ask the same.
        by_blocks = problem.detail == "blocks" or any(x.block for x in order)
        self.detail: Detail = "blocks" if by_blocks else "ops"
        indices = (self.leaves[x.name] for x in problem.inputs if x.is_index)
        self.indices = {_name(x): int(x.data) for x in indices if isinstance(x, Value)}
        self.derivation = Derivation(build_scene(self.root, self.detail, self.indices, worked=True))
        self.graph, self.name = self.derivation.graph, self.derivation.root_name
        self.asked = [self.leaves[name] for name in problem.wrt]
        self.source: Value = nodes_of(self.asked[0]).flat[0]  # of the tangents
        self.givens = [given(x.data, _name(x)) for x in self.leaves.values()]
        self.rows = list(self._rows())
        if len(self.rows) > MOST_ROWS:
            raise ValueError(
                f"{len(self.rows):,} quantities are too many for one problem, where the limit is "
                f'{MOST_ROWS}. Name its parts, and ask for just those with detail="blocks"'
            )

    def exam(self, figures: Figures) -> list[Passage]:
        """Write the exercise for the exam: its statement, and a table to fill in."""
        return [*self.statement(figures), self.grid(filled=False)]

    def key(self, figures: Figures) -> list[Passage]:
        """Write the exercise for the key: its statement, the filled table, and the working."""
        return [*self.statement(figures), self.grid(filled=True), *self._working()]

    def answers(self) -> Iterator[tuple[str, float]]:
        """Yield the name and the number of each entry of each given and each answer."""
        terms = [*self.givens, *(x for column in self.columns for x in column.answers)]
        for name, number in {_text(x.name): x.number for x in terms if x is not None}.items():
            for place, entry in np.ndenumerate(number):
                index = f"[{', '.join(map(str, place))}]" if place else ""
                yield name + index, float(entry)

    # What is asked

    def _rows(self) -> Iterator[Row]:
        """Yield the table's rows: the inputs whose gradients are asked for, and then each step.

        A formula with cases gets only its output as a step, so as not to give the case away.
        """
        for leaf in self.asked:
            yield Row(given(leaf.data, _name(leaf)), None, nodes_of(leaf), True)
        if self.problem.reading.has_cases:  # the graph would tell which case holds
            yield Row(self.derivation.number(self.root).value, None, nodes_of(self.root), False)
            return
        stated = {x.name for x in self.givens}
        for stage in (x for x in self.derivation.stages if x.box.kind != "view"):
            for x in _quantities(stage):  # the W of weights that were given one by one needs a row
                if stage.box.kind != "input" or (x.nodes.shape and x.value.name not in stated):
                    yield x

    @cached_property
    def columns(self) -> list[Column]:
        """The table's columns: values, and any tangents, gradients and updates that are asked."""
        passes, rows = self.problem.passes, self.rows
        columns = [Column(["Value"], [x.value for x in rows], "forward" in passes)]
        if "forward-mode" in passes:
            tangents, by = self.graph.tangents(self.source), self._source_name
            names = (Partial(str(x.value.name), by) for x in rows)
            found = [
                None if _is_partly_unused(x) else _read(x, tangents, name)
                for x, name in zip(rows, names)
            ]
            columns.append(Column(["Tangent ", Term(name=Partial("·", by))], found))
        if "backward" in passes:
            asked = (node for leaf in self.asked for node in nodes_of(leaf).flat)
            needed = dependents(self.graph.order, asked) | {self.root}
            grads = [
                _read(x, self.graph.grads, Partial(self.name, str(x.value.name)))
                if i < len(self.asked) or not needed.isdisjoint(x.nodes.flat)
                else None
                for i, x in enumerate(rows)
            ]
            columns.append(Column(["Gradient ", Term(name=Partial(self.name, "·"))], grads))
            if self.problem.lr is not None:
                columns.append(Column(["After the step"], self._updated(grads)))
        return columns

    def _updated(self, grads: Sequence[Term | None]) -> list[Term | None]:
        """Return each asked input after one step of gradient descent, and None for other rows."""
        updated: list[Term | None] = [None] * len(self.rows)
        for i, (row, grad) in enumerate(zip(self.rows[: len(self.asked)], grads)):
            assert grad is not None
            new = update(row.value, grad, self._rate, DIGITS).result
            assert new is not None
            updated[i] = replace(new, name=f"new {row.value.name}")
        return updated

    @property
    def _rate(self) -> Term:
        """The learning rate, as a term to print."""
        return given(float(self.problem.lr or 0), "")

    @property
    def _source_name(self) -> str:
        """The name of the input that forward mode differentiates by."""
        is_used = self.source in self.graph.grads
        return self.derivation.names[self.source] if is_used else typeset(self.source.label)

    # How it is set out

    def statement(self, figures: Figures) -> Iterator[Passage]:
        """Yield the problem's wording, equations, givens, tasks and figure."""
        for paragraph in filter(str.strip, re.split(r"\n\s*\n", self.problem.text)):
            yield Paragraph([printable(" ".join(paragraph.split()))])
        *parts, last = self.problem.reading.equations
        if last.left is None:
            last = replace(last, left=Term(name=self.name))
        yield Equations([[x] for x in (*parts, last)])
        listed = [part for x in self.givens for part in (", ", worked(x))]
        yield Equations([["Given ", *listed[1:], "."]])
        yield Paragraph([*self._tasks(), *self._conventions()])
        if not self.problem.reading.has_cases:
            figure = figures.of(self.derivation.scene)
            yield Image(figure.filename, figure.html)

    def _tasks(self) -> Iterator[str | Term]:
        """Yield the sentences that tell the student which passes to work."""
        passes = self.problem.passes
        if self.problem.reading.has_cases:
            yield "Draw the graph of the case that holds. "
        if "forward" in passes:
            yield "Work the forward pass. "
        if "forward-mode" in passes:
            yield from ("Find each tangent with respect to ", Term(name=self._source_name))
            yield ", in forward mode. "
        if "backward" in passes:
            yield from ("Find each gradient of ", Term(name=self.name), " by backpropagation. ")
        if self.problem.lr is not None:
            yield from (
                "Take one step of gradient descent, at the learning rate ",
                self._rate,
                ". ",
            )

    def _conventions(self) -> Iterator[str]:
        """Yield the sentences on conventions that the formula needs, and on how to round."""
        statement = str(self.problem.reading)
        for pattern, sentence in _CONVENTIONS.items():
            if re.search(pattern, statement):
                yield sentence + " "
        step = ", and enough to show the step" if self.problem.lr else ""
        yield f"Give at least {DIGITS} significant digits{step}."

    def grid(self, filled: bool) -> Table:
        """Build the exercise's table, with the answers if `filled`, or else with blanks."""
        rows = []
        for i, x in enumerate(self.rows):
            cells: list[Line] = [
                [Equation(x.value, x.formula) if x.formula is not None else x.value]
            ]
            for column in self.columns:
                answer = column.answers[i]
                is_told = not column.is_asked or (x.is_given and answer is x.value)
                if answer is None:
                    cells.append(["–"])
                else:
                    cells.append([with_numbers(answer)] if filled or is_told else [])
            rows.append(cells)
        heights = [1 if filled else math.prod(shape_of(x.value)[:-1]) for x in self.rows]
        return Table(["Quantity", *(x.heading for x in self.columns)], rows, heights)

    def _working(self) -> Iterator[Passage]:
        """Yield the worked solution: the forward pass, then any other pass that is asked for."""
        used = [x for x in self.asked if not self.graph.grads.keys().isdisjoint(nodes_of(x).flat)]
        solution = explain(
            self.root, wrt=used or None, lr=self.problem.lr, detail=self.detail, names=self.indices
        )
        forward, *backward = _sections(solution)
        yield from forward
        if "forward-mode" in self.problem.passes and self.source in self.graph.grads:
            tangents = explain(
                self.root, mode="forward", wrt=self.source, detail=self.detail, names=self.indices
            )
            yield Heading(["Forward mode"], 3)
            yield from _sections(tangents)[0][1:]
        for section in backward if "backward" in self.problem.passes else ():
            yield from section


def _sections(solution: Solution) -> list[list[Passage]]:
    """Split a worked solution into its sections, with their headings unnumbered and demoted."""
    sections: list[list[Passage]] = []
    for passage in solution.passages:
        if isinstance(passage, Heading) and passage.level == 2:
            title, *rest = passage.line
            sections.append([Heading([str(title).lstrip("0123456789. "), *rest], 3)])
        elif sections:
            sections[-1].append(passage)
    return sections


def _quantities(stage: Stage) -> Iterator[Row]:
    """Yield a row for each result of one stage, and for each array of constants that it uses."""
    box = stage.box
    for step in box.formula.steps if box.formula else ():
        if step.formula is None:  # an array of constants, which has a letter
            constants = given(step.symbol.number, str(step.symbol.name))
            yield Row(constants, None, np.full(shape_of(constants), None), True)
    formula = box.formula.term if box.formula else None
    for x in stage.quantities:
        # Spelt out from its ops, a block could print a computed number, such as softmax's shift.
        is_whole = formula is not None and not (box.formula and box.formula.parts)
        shown = formula if is_whole else x.definition if box.formula or box.kind == "op" else None
        nodes = nodes_of(x.of) if isinstance(x.of, Value) else x.of.nodes
        yield Row(x.value, shown, nodes, box.kind in ("input", "constant"))


def _is_partly_unused(x: Row) -> bool:
    """Whether a row has entries that the output does not use, which have no tangents."""
    nodes = [node for node in x.nodes.flat if node is not None]
    return len(nodes) < x.nodes.size and any(node.op for node in nodes)


def _read(x: Row, numbers: dict[Value, float], name: Partial) -> Term:
    """Return a term called `name` with the entry of `numbers`, or 0, for each node of row x."""
    entries = [numbers.get(node, 0.0) for node in x.nodes.flat]
    return Term(as_number(np.reshape(entries, x.nodes.shape)), name, "grad")


def _name(leaf: Leaf) -> str:
    """Return an input's name as it is printed, as in w₁."""
    return typeset(leaf.label)


def _text(name: str | Partial) -> str:
    """Write a quantity's name as plain text, as in ∂L/∂w."""
    return name if isinstance(name, str) else f"∂{name.of}/∂{name.by}"
