"""Practice on vectors and matrices: a layer's equations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microgrid.lessons.narration import Move
from microgrid.lessons.player.questions import Json, target
from microgrid.lessons.writing import Statement
from microgrid.symbolic.writer import Writer

_MOST_TYPED = 6  # entries
_SIGNS = "Check the signs in your working."


def one_equation_each(moves: Sequence[Move]) -> Iterator[Move]:
    """A layer's step is one move. Practice needs one for each equation."""
    for move in moves:
        if len(move.lines) > 1 and all(isinstance(line[0], Statement) for line in move.lines):
            yield from (Move([line]) for line in move.lines[:-1])
            move = replace(move, lines=move.lines[-1:])
        yield move


def asks(move: Move) -> bool:
    """Only for what can be worked out from numbers that are on the page."""
    statement = move.lines[0][0] if len(move.lines) == 1 else None
    if not isinstance(statement, Statement) or statement.quantity != "grad" or not statement.rows:
        return False
    _, _, rule = statement.formula.partition(" = ")
    entries = np.concatenate(statement.rows)
    is_in_sight = rule and "other uses" not in rule and "Σ" not in rule
    return bool(is_in_sight and entries.size <= _MOST_TYPED and np.isfinite(entries).all())


def question(move: Move, writer: Writer) -> Json:
    """For a move that `asks`."""
    statement = move.lines[0][0]
    assert isinstance(statement, Statement) and statement.rows
    name, _, rule = statement.formula.partition(" = ")
    exact = np.concatenate(statement.rows)
    # Its rule is only text, so allow for two factors' rounding on the largest entry.
    drift = np.abs(exact).max() * min(0.1, 10.0 ** (1 - writer.digits))
    ways = [exact, exact - drift, exact + drift]
    order = ", row by row," if len(statement.rows) > 1 else ""
    return {
        "prompt": writer.line([Statement(name), order, " ="]),
        "given": [],
        "answer": _targets(ways, writer),
        "slips": [{"answer": _targets([-x for x in ways], writer), "hint": _SIGNS}],
        "hint": writer.line(["The rule is ", Statement(rule), "."]),
    }


def _targets(ways: Sequence[np.ndarray], writer: Writer) -> list[Json]:
    return [target(entry, writer.digits) for entry in zip(*(np.ravel(x).tolist() for x in ways))]
