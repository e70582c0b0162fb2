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

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Passage, Table
from microgrid.lessons.narration import Move, narrate
from microgrid.player import assets, questions
from microgrid.player.targets import SIGNS, Json, slips, targets
from microgrid.scene.levels import forward_scene
from microgrid.sheets import documents
from microgrid.sheets.exercise import Exercise, Kind
from microgrid.sheets.practice.blanks import Blank, Working, local_uses
from microgrid.sheets.problems import DIGITS
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Writer

INTRODUCTION = (
    "Type numbers or arithmetic, such as −0.25 or 2*cos(1), with commas between the entries of a "
    "vector. After a slip, later steps get credit if they follow from it."
)
_NO_STEP = "That is the number before the step. Give enough digits to show the change."
_UPHILL = "That step goes uphill: take the learning rate × the gradient away."
_HINTS: dict[Kind, str] = {
    "value": "Work out this row's formula from the values above it.",
    "local gradient": (
        "Differentiate this row's formula by that input alone, then put in the values."
    ),
    "tangent": "Add up local gradient × tangent over the inputs. The seed's own tangent is 1.",
    "gradient": "Add up upstream gradient × local gradient over each use. The output's own is 1.",
    "update": "Take the learning rate × the gradient away from the old value.",
}


def practice_grid(exercise: Exercise) -> list[Passage]:
    """Write an exercise's table for practice: the exam's, with a column for any local gradients.

    Past the values its cells are empty, and page.js puts the input fields into them.
    """
    exam, kinds = exercise.grid(filled=False), _kinds(exercise)
    header = list(exam.header)
    if "local gradient" in kinds:
        header.insert(2, ["Local gradients"])
    rows = [[*cells[:2], *([] for _ in kinds[1:])] for cells in exam.rows]
    return [Table(header, rows, [1] * len(rows))]


def _kinds(exercise: Exercise) -> list[Kind]:
    """List the kind of answer in each column of the practice table, from the values on."""
    kinds = list(exercise.columns)
    if any(local_uses(exercise, row) for row in exercise.rows):
        kinds.insert(1, "local gradient")
    return kinds


def practice_page(title: str, sections: documents.Paper, exercises: Sequence[Exercise]) -> str:
    """Write one variant of a sheet as an HTML page that marks the student's answers."""
    body, problems = documents.html_body(sections), list(map(_as_json, exercises))
    # Typed answers are kept under this name, by their places.
    names = [[field["text"] for field in x["fields"]] for x in problems]
    paper = hashlib.sha256(f"{body}{names}".encode()).hexdigest()[:16]
    shared = map(assets.read, ["arithmetic.js", "marking.js"])
    own = (assets.read(name, __package__) for name in ["follow.js", "page.js"])
    additions = assets.filled(
        "practice.html",
        __package__,
        style=assets.read("practice.css", __package__),
        data=json.dumps({"paper": paper, "problems": problems}).replace("<", r"\u003c"),
        script=assets.joined([*shared, *own]),
    )
    return documents.html_document(title, [body, additions])


def _as_json(exercise: Exercise) -> Json:
    """Return the dict from which page.js marks an exercise.

    It has what the exercise is worth, the steps of its calculation, and each box for an answer,
    with the right answer and the likely wrong ones.
    """
    working, moves, kinds = Working(exercise), _moves(exercise), _kinds(exercise)
    fields = []
    for term, blank in working.blanks.items():
        place = {"row": exercise.rows.index(blank.row), "column": 1 + kinds.index(blank.kind)}
        answer, wrong = _targets(term, blank, exercise.problem.lr)
        move = moves.get((blank.kind, blank.row.name))
        if move and questions.asks(move):  # then the player knows more of the likely slips
            asked = questions.question(move, MathMLWriter(DIGITS))
            wrong = asked["slips"] if len(asked["answer"]) == len(answer) else wrong
        fields += [place | x for x in _fields(term, blank, answer, wrong)]
    steps = list(working.program.steps)
    return {"points": exercise.problem.points, "steps": steps, "fields": fields}


def _moves(exercise: Exercise) -> dict[tuple[Kind, str], Move]:
    """Return the player's move that completes each gradient and tangent, by (kind, name)."""
    derivation = exercise.derivation
    used = (x for x in derivation.quantities.values() if x.uses)
    moves: dict[tuple[Kind, str], Move] = {
        ("gradient", x.name): Move([], use=x.uses[-1]) for x in used
    }
    if "tangent" in exercise.columns and exercise.source in exercise.graph.grads:
        for visit in narrate(Derivation(forward_scene(derivation.scene, exercise.source)), DIGITS):
            moves["tangent", visit.stage.box.name] = visit.moves[-1]
    return moves


def _targets(term: Term, blank: Blank, rate: float | None) -> tuple[list[Json], list[Json]]:
    """Return the targets of the right answer `term`, and the slips usual for its kind."""
    exact = term.number
    origin, wrong = 0.0, {SIGNS: [-exact]}
    if blank.kind == "update":
        origin = blank.row.value.number
        step = exact - origin
        wrong = {_NO_STEP: [origin], _UPHILL: [origin - step]}
        if rate:
            wrong["You left out the learning rate."] = [origin + step / rate]
    return targets([exact], DIGITS, origin), list(slips(wrong, DIGITS, origin))


def _fields(term: Term, blank: Blank, answer: list[Json], wrong: list[Json]) -> Iterator[Json]:
    """Yield the JSON of a blank's input fields: one for a number or a vector, or a matrix's row."""
    kind, symbol, length = blank.kind, MathMLWriter().maths(term), (1, *term.shape)[-1]
    for i, start in enumerate(range(0, len(answer), length)):
        span = slice(start, start + length)
        what = f"the {kind}" if length == len(answer) else f"row {i} of the {kind}"
        yield {
            "label": "" if i else f"<small>{kind}</small> {symbol} =",
            "name": f"{what} {symbol}",
            "text": f"{what} {Writer().maths(term)}",
            "first": blank.first + start,
            "question": {
                "answer": answer[span],
                "slips": [x | {"answer": x["answer"][span]} for x in wrong],
                "hint": _HINTS[kind],
            },
            "ways": [way[span] for way in blank.ways],
        }
