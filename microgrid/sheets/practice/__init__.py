"""The practice form of a paper: the student types the whole solution, and the page marks it.

`blanks` writes each blank as a formula in the earlier ones, into a `program`. follow.js works
those out on what was typed, and leaves the verdicts to the player's marking.js.

A problem is JSON: its `points`, its `steps`, and its `fields` in the order of working. A field has

    row, column   its cell in the table
    label         HTML to stand before it; empty for the later rows of a matrix
    name, text    what it asks, as HTML and as text
    first         the place of its first entry among all the answers
    question      as the player's
    ways          for each way to work it out, the step that gives each entry
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Heading, Paragraph, Passage, Table
from microgrid.lessons.narration import narrate
from microgrid.player import assets, questions
from microgrid.player.targets import SIGNS, slips, targets
from microgrid.scene.levels import forward_scene
from microgrid.sheets import documents
from microgrid.sheets.exercise import Exercise
from microgrid.sheets.figures import Figures
from microgrid.sheets.practice.blanks import Blank, Cell, Kind, blanks_of, local_uses
from microgrid.sheets.problems import DIGITS
from microgrid.symbolic.arrays import shape_of
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Line, Writer

_INTRODUCTION = (
    "Type numbers or arithmetic, such as −0.25 or 2*cos(1), with commas between the entries of a "
    "vector. After a slip, later steps get credit if they follow from it."
)
_NO_STEP = "That is the number before the step. Give enough digits to show the change."
_UPHILL = "That step goes uphill: take the learning rate × the gradient away."
_NOUNS: dict[Kind, str] = {
    "value": "value",
    "local": "local gradient",
    "tangent": "tangent",
    "gradient": "gradient",
    "step": "update",
}
_HINTS: dict[Kind, str] = {
    "value": "Work out this row's formula from the values above it.",
    "local": "Differentiate this row's formula by that input alone, then put in the values.",
    "tangent": "Add up local gradient × tangent over the inputs. The seed's own tangent is 1.",
    "gradient": "Add up upstream gradient × local gradient over each use. The output's own is 1.",
    "step": "Take the learning rate × the gradient away from the old value.",
}


def practice_page(title: str, variant: str, exercises: Sequence[Exercise], figures: Figures) -> str:
    """Write one variant of a sheet as an HTML page that marks the student's answers."""
    sections: list[list[Passage]] = [
        [Heading([f"{title}: practice"], 1), Paragraph([_INTRODUCTION])]
    ]
    problems = []
    for number, exercise in enumerate(exercises, 1):
        table = _Table(exercise)
        heading = Heading([exercise.problem.heading(number, variant)])
        sections.append([heading, *exercise.statement(figures), table.grid()])
        problems.append(table.json())
    body = documents.html_body(sections)
    # Typed answers are kept under this name, by their places.
    names = [[field["text"] for field in x["fields"]] for x in problems]
    paper = hashlib.sha256(f"{body}{names}".encode()).hexdigest()[:16]
    modules = [
        assets.read("arithmetic.js"),
        assets.read("marking.js"),
        assets.read("follow.js", __package__),
    ]
    additions = assets.filled(
        "practice.html",
        __package__,
        style=assets.read("practice.css", __package__),
        data=json.dumps({"paper": paper, "problems": problems}).replace("<", r"\u003c"),
        script=assets.joined([*modules, assets.read("page.js", __package__)]),
    )
    return documents.html_document(title, [body, additions])


class _Table:
    """An exercise's table for practice: the exam's, with a column for the local gradients."""

    def __init__(self, exercise: Exercise) -> None:
        self.exercise, self.exam = exercise, exercise.grid(filled=False)
        passes = exercise.problem.passes
        self.kinds: list[Kind] = ["value"]  # of the exam's columns
        if "forward-mode" in passes:
            self.kinds.append("tangent")
        if "backward" in passes:
            self.kinds += ["gradient", "step"]
        self.uses = local_uses(exercise)
        self.asked = dict(self._asked())

    def _asked(self) -> Iterator[tuple[Cell, Term]]:
        """Yield each cell that the student fills in, with its right answer."""
        for row, (_, *cells) in enumerate(self.exam.rows):
            for kind, column, cell in zip(self.kinds, self.exercise.columns, cells):
                term = column.answers[row]
                if not cell and term is not None and _is_finite(term):
                    yield Cell(kind, row), term
            for i, use in enumerate(self.uses.get(row, ())):
                if use.local is not None and _is_finite(use.local):
                    yield Cell("local", row, i), use.local

    def grid(self) -> Table:
        """Build the table with empty cells, into which page.js puts the input fields."""

        def with_locals(cells: Sequence[Any], cell: Line) -> Sequence[Line]:
            return [*cells[:2], cell, *cells[2:]] if self.uses else cells

        # Past the values, a cell holds at most a dash.
        rows = [with_locals([*x[:2], *([] for _ in x[2:])], []) for x in self.exam.rows]
        return Table(with_locals(self.exam.header, ["Local gradients"]), rows, [1] * len(rows))

    def json(self) -> dict[str, Any]:
        """Return what page.js needs to mark this exercise: its points, formulas and fields."""
        program, blanks = blanks_of(self.exercise, self.asked, self.uses)
        fields = [field for cell, blank in blanks.items() for field in self._fields(cell, blank)]
        points = self.exercise.problem.points
        return {"points": points, "steps": list(program.steps), "fields": fields}

    def _fields(self, cell: Cell, blank: Blank) -> Iterator[dict[str, object]]:
        """Yield the JSON of a cell's input fields: one for a number or vector, or a matrix row."""
        columns = ["value", "local", *self.kinds[1:]] if self.uses else self.kinds
        question, noun = self._question(cell), _NOUNS[cell.kind]
        symbol, text = MathMLWriter(DIGITS).maths(blank.term), Writer().maths(blank.term)
        size, length = len(blank.answers), (1, *shape_of(blank.term))[-1]
        for i, start in enumerate(range(0, size, length)):
            span = slice(start, start + length)
            wrong = [x | {"answer": x["answer"][span]} for x in question["slips"]]
            what = f"the {noun}" if length == size else f"row {i} of the {noun}"
            yield {
                "row": cell.row,
                "column": 1 + columns.index(cell.kind),
                "label": "" if i else f"<small>{noun}</small> {symbol} =",
                "name": f"{what} {symbol}",
                "text": f"{what} {text}",
                "first": blank.first + start,
                "question": question | {"answer": question["answer"][span], "slips": wrong},
                "ways": [way[span] for way in blank.ways],
            }

    def _question(self, cell: Cell) -> dict[str, Any]:
        """Return a cell's question as JSON: the right "answer", likely "slips" and a "hint".

        The slips are those of the step-by-step player, if it asks for the same quantity.
        """
        exact, row = self.asked[cell].number, self.exercise.rows[cell.row]
        origin, wrong = 0.0, {SIGNS: [-exact]}
        if cell.kind == "step":
            origin, step = row.value.number, exact - row.value.number
            wrong = {_NO_STEP: [origin], _UPHILL: [origin - step]}
            if rate := self.exercise.problem.lr:
                wrong["You left out the learning rate."] = [origin + step / rate]
        answer, found = targets([exact], DIGITS, origin), list(slips(wrong, DIGITS, origin))
        known = self._players.get((cell.kind, row.value.name))
        if known and len(known["answer"]) == len(answer):
            found = known["slips"]
        return {"answer": answer, "slips": found, "hint": _HINTS[cell.kind]}

    @cached_property
    def _players(self) -> dict[tuple[Kind, object], Any]:
        """The player's question on each whole gradient and tangent, keyed by (kind, name)."""
        exercise, writer = self.exercise, MathMLWriter(DIGITS)
        found: dict[tuple[Kind, object], Any] = {}
        for visit in narrate(exercise.derivation, DIGITS) if "gradient" in self.kinds else ():
            for move in visit.moves:
                if move.use and move.use.is_last and questions.asks(move):
                    found["gradient", move.use.source.name] = questions.question(move, writer)
        if "tangent" in self.kinds and exercise.source in exercise.graph.grads:
            forward = Derivation(forward_scene(exercise.derivation.scene, exercise.source))
            for visit in narrate(forward, DIGITS):
                if questions.asks(last := visit.moves[-1]):
                    found["tangent", visit.stage.box.name] = questions.question(last, writer)
        return found


def _is_finite(term: Term) -> bool:
    return bool(np.isfinite(np.asarray(term.number)).all())
