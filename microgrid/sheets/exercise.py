"""One problem with its numbers: what the exam asks, and what the key and the CSV answer."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from microgrid.derivatives.recording import dependents
from microgrid.engine import Value, topological_order
from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.document import Equations, Heading, Paragraph, Passage, Table
from microgrid.lessons.forward_mode import pass_of
from microgrid.lessons.quantities import Use
from microgrid.lessons.reverse_mode import ReverseSolution
from microgrid.lessons.tangents import Tangents
from microgrid.lessons.update import update
from microgrid.lessons.writing import Equation, given, listed, worked
from microgrid.scene.levels import build_scene, forward_scene
from microgrid.scene.tensors import Tensor
from microgrid.scene.wrt import cost_of_modes
from microgrid.sheets.figures import Figures, figure_of
from microgrid.sheets.problems import DIGITS, Leaf, Point, Problem, nodes_of
from microgrid.symbolic.arrays import as_number
from microgrid.symbolic.rounding import with_numbers
from microgrid.symbolic.term import Partial, Term
from microgrid.symbolic.text import printable, typeset
from microgrid.symbolic.writer import Line

Kind = Literal["value", "local gradient", "tangent", "gradient", "update"]  # of an answer

MOST_ROWS = 60

_CONVENTIONS = {  # by what the statement holds
    r"\blog\(": "Logarithms are natural. ",
    r"(sin|cos|tan|cot|sec|csc)\(": "Angles are in radians. ",
    r"\[": "Entries are counted from 0. ",
}


@dataclass(eq=False)
class Row:
    """One quantity in an exercise's table."""

    value: Term
    tensor: Tensor
    is_given: bool = True
    formula: Term | None = None
    inputs: Sequence[Use] = ()

    @property
    def name(self) -> str:
        return str(self.value.name)

    def read(self, derivatives: Mapping[Value, float], name: Partial) -> Term:
        """Return a term called `name`, with the derivative of each entry, or else 0."""
        return Term(as_number(self.tensor.read(derivatives)), name, "grad")


class Exercise:
    """A problem with particular numbers, from which an exam, a key and answers are written."""

    def __init__(self, problem: Problem, point: Point) -> None:
        self.problem, leaves = problem, problem.leaves(point)
        inputs = {
            name: Row(given(x.data, typeset(x.label)), _tensor(x)) for name, x in leaves.items()
        }
        self.givens, self.asked = list(inputs.values()), [inputs[name] for name in problem.wrt]
        root = _output(problem, leaves)
        # "auto" goes by how wide the numbers print, and all variants must ask the same.
        by_blocks = problem.detail == "blocks" or any(x.block for x in topological_order(root))
        indices = (inputs[name] for name in problem.indices)
        names = {x.name: int(x.value.number) for x in indices if not x.tensor.shape}
        self._scene = partial(
            build_scene, root, "blocks" if by_blocks else "ops", names, worked=True
        )
        self.derivation = Derivation(self._scene())
        self.graph, self.name = self.derivation.graph, self.derivation.root_name
        self.wrt = [node for x in self.asked for node in x.tensor.places]
        self.source, self.needed = self.wrt[0], dependents(self.graph.order, self.wrt)
        self.rows = [*self.asked, *self._steps()]
        if len(self.rows) > MOST_ROWS:
            raise ValueError(
                f"{len(self.rows):,} quantities are too many for one problem, where the limit is "
                f'{MOST_ROWS}. Name its parts, and ask for just those with detail="blocks"'
            )

    def exam(self) -> list[Passage]:
        """Write what follows the statement in the exam: a table to fill in."""
        return [self.grid(filled=False)]

    def key(self) -> list[Passage]:
        """Write what follows the statement in the key: the filled table, and the working."""
        return [self.grid(filled=True), *self._working()]

    def answers(self) -> Iterator[tuple[str, float]]:
        """Yield the name and the number of each entry of each given and each answer."""
        terms = [x.value for x in self.givens]
        terms += (x for column in self.columns.values() for x in column.values())
        for name, number in {x.name: x.number for x in terms}.items():
            text = name if isinstance(name, str) else f"∂{name.of}/∂{name.by}"
            for place, entry in np.ndenumerate(number):
                yield f"{text}{list(place) or ''}", entry

    # What is asked

    def _steps(self) -> Iterator[Row]:
        """Yield the rows that follow those of the asked inputs.

        A formula with cases gets only its output, as its steps would tell which case holds.
        """
        if self.problem.reading.has_cases:
            yield Row(self.derivation.term(self.graph.root), _tensor(self.graph.root), False)
            return
        stated = {x.name for x in self.givens}
        for stage in self.derivation.stages:
            for x in _rows_of(stage):  # the W of weights that were given one by one needs a row
                if stage.box.kind != "input" or (x.tensor.shape and x.name not in stated):
                    yield x

    @cached_property
    def columns(self) -> dict[Kind, dict[Row, Term]]:
        """The answers for the rows that have one: values, and any tangents, gradients, updates."""
        problem, graph, rows = self.problem, self.graph, self.rows
        columns: dict[Kind, dict[Row, Term]] = {"value": {x: x.value for x in rows}}
        if "forward-mode" in problem.passes:
            tangents, by = graph.tangents(self.source), self._source_name
            whole = (x for x in rows if not x.tensor.lost.any())  # an unused entry has no tangent
            columns["tangent"] = {x: x.read(tangents, Partial(x.name, by)) for x in whole}
        if "backward" in problem.passes:
            needed = self.needed | {graph.root}
            columns["gradient"] = grads = {
                x: x.read(graph.grads, Partial(self.name, x.name))
                for x in rows
                if not needed.isdisjoint(x.tensor.places)
            }
        if problem.lr is not None:
            columns["update"] = {x: self._updated(x, grads[x]) for x in self.asked}
        return columns

    def _updated(self, row: Row, grad: Term) -> Term:
        """Return an input after one step of gradient descent."""
        new = update(row.value, grad, self._rate, DIGITS).result
        assert new is not None
        return replace(new, name=f"new {row.name}")

    def is_told(self, kind: Kind, row: Row) -> bool:
        """Check whether the exam gives this answer, and does not ask for it."""
        return kind == "value" and (row.is_given or "forward" not in self.problem.passes)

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
        yield Equations([[*listed("Given ", (worked(x.value) for x in self.givens)), "."]])
        yield Paragraph(list(self._tasks()))
        if not self.problem.reading.has_cases:
            yield figure_of(self.derivation.scene, figures)

    def _tasks(self) -> Iterator[str | Term]:
        """Yield the sentences that say which passes to work, by what conventions, how to round."""
        problem = self.problem
        if problem.reading.has_cases:
            yield "Draw the graph of the case that holds. "
        if "forward" in problem.passes:
            yield "Work the forward pass. "
        if "forward-mode" in problem.passes:
            source = Term(name=self._source_name)
            yield from ("Find each tangent with respect to ", source, ", in forward mode. ")
        if "backward" in problem.passes:
            yield from ("Find each gradient of ", Term(name=self.name), " by backpropagation. ")
        if problem.lr is not None:
            yield from (
                "Take one step of gradient descent, at the learning rate ",
                self._rate,
                ". ",
            )
        for pattern, sentence in _CONVENTIONS.items():
            if re.search(pattern, str(problem.reading)):
                yield sentence
        step = ", and enough to show the step" if problem.lr else ""
        yield f"Give at least {DIGITS} significant digits{step}."

    def grid(self, filled: bool) -> Table:
        """Build the exercise's table, with the answers if `filled`, or else with blanks."""
        headings: dict[Kind, Line] = {
            "value": ["Value"],
            "tangent": ["Tangent ", Term(name=Partial("·", self._source_name))],
            "gradient": ["Gradient ", Term(name=Partial(self.name, "·"))],
            "update": ["After the step"],
        }

        def cells(x: Row) -> Iterator[Line]:
            yield [x.value if x.formula is None else Equation(x.value, x.formula)]
            for kind, column in self.columns.items():
                if x not in column:
                    yield ["–"]
                else:
                    yield [with_numbers(column[x])] if filled or self.is_told(kind, x) else []

        header = [["Quantity"], *(headings[kind] for kind in self.columns)]
        heights = [1 if filled else math.prod(x.tensor.shape[:-1]) for x in self.rows]
        return Table(header, [list(cells(x)) for x in self.rows], heights)

    def _working(self) -> Iterator[Passage]:
        """Yield the worked solution: the forward pass, then any other pass that is asked for."""
        scene, passes = self._scene(on_paper=True), self.problem.passes
        used = [x for x in self.wrt if x in self.graph.grads]
        solution = ReverseSolution(Derivation(scene), used, self.problem.lr, False, DIGITS)
        forward, *backward = solution.sections()
        sections = [forward]
        if "forward-mode" in passes and self.source in used:
            working = pass_of(Tangents(Derivation(forward_scene(scene, self.source))), True)
            sections.append((["Forward mode"], [*working, Paragraph([cost_of_modes(self.graph)])]))
        for title, body in sections + backward if "backward" in passes else sections:
            yield from (Heading(title, 3), *body)


def _output(problem: Problem, leaves: Mapping[str, Leaf]) -> Value:
    """Return a problem's output. If the formula does not name it, it is called f or the like."""
    root = problem.output(leaves)
    if problem.reading.equations[-1].left is not None:
        return root
    taken = {typeset(x.label) for x in [*topological_order(root), *leaves.values()]}
    root = root if root.op else +root  # an input keeps its own name
    return root.named(next((x for x in ("f", "L", "g") if x not in taken), "out"))


def _tensor(x: Leaf) -> Tensor:
    """Return a Value or an Array as a tensor with all its nodes, even those that go unused."""
    return Tensor("", nodes_of(x), np.asarray(x.data))


def _rows_of(stage: Stage) -> Iterator[Row]:
    """Yield a row for each result of one stage, and for each array of constants that it uses."""
    box, formula = stage.box, stage.box.formula
    if box.kind == "view":
        return
    for step in formula.steps if formula else ():
        if step.formula is None:  # an array of constants, which has a letter
            constants = np.asarray(step.symbol.number)
            nodes = np.full(constants.shape, None)
            yield Row(given(step.symbol.number, step.symbol.name), Tensor("", nodes, constants))
    for x in stage.quantities:
        # Spelt out from its ops, a block could print a computed number, such as softmax's shift.
        shown = x.definition if formula or box.kind == "op" else None
        if formula and not formula.parts:
            shown = formula.term
        tensor = x.of if isinstance(x.of, Tensor) else _tensor(x.of)
        yield Row(x.value, tensor, stage.is_stated, shown, x.inputs)
