"""Practice on vectors and matrices: a block's share of a gradient, and a layer's equations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microgrid.lessons.narration import Move
from microgrid.lessons.tensors import Share
from microgrid.lessons.writing import Statement, is_large, worked
from microgrid.player.targets import MISSING_PATH, SIGNS, Json, slips, targets
from microgrid.symbolic import arrays
from microgrid.symbolic.rounding import by_hand, each_rounded
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Line, Writer

_MOST_TYPED = 6  # entries; of a larger matrix, the first row is asked


def one_equation_each(moves: Sequence[Move]) -> Iterator[Move]:
    """A layer's step is one move. Practice needs one for each equation."""
    for move in moves:
        if len(move.lines) > 1 and all(isinstance(line[0], Statement) for line in move.lines):
            yield from (Move([line]) for line in move.lines[:-1])
            move = replace(move, lines=move.lines[-1:])
        yield move


def asks(move: Move) -> bool:
    """Only for what can be worked out from numbers that are on the page."""
    if share := move.share:
        if share.rule is None or not np.isfinite(_result(share)).all():
            return False
        return not any(map(is_large, [share.flow, *arrays.subterms(share.rule)]))
    statement = move.lines[0][0] if len(move.lines) == 1 else None
    if not isinstance(statement, Statement) or statement.quantity != "grad" or not statement.rows:
        return False
    rule, entries = statement.rule, np.concatenate(statement.rows)
    is_in_sight = rule and "other uses" not in rule and "Σ" not in rule
    return bool(is_in_sight and entries.size <= _MOST_TYPED and np.isfinite(entries).all())


def question(move: Move, writer: Writer) -> Json:
    """For a move that `asks`."""
    if move.share:
        return _of_share(move.share, writer)
    statement = move.lines[0][0]
    assert isinstance(statement, Statement) and statement.rows
    exact = np.concatenate(statement.rows)
    drift = np.concatenate(statement.drift(writer.digits))
    ways = [exact, exact - drift, exact + drift]
    order = ", row by row," if len(statement.rows) > 1 else ""
    return {
        "prompt": writer.line([Statement(statement.left), order, " ="]),
        "given": [],
        "answer": targets(ways, writer.digits),
        "slips": list(slips({SIGNS: [-x for x in ways]}, writer.digits)),
        "hint": writer.line(["The rule is ", Statement(statement.rule), "."]),
    }


def _of_share(share: Share, writer: Writer) -> Json:
    assert share.rule is not None
    x, exact, digits = share.source, _result(share), writer.digits
    held = exact - share.flow.number
    flow = np.asarray(by_hand(share.rule, digits))
    flows = [share.flow.number, flow, each_rounded(flow, digits)]
    wrong = {SIGNS: [held - way for way in flows]}
    if held.any():
        wrong[MISSING_PATH] = flows
    if exact.ndim == 2 and len(exact) == len(exact.T):
        wrong["That is the transpose."] = [held + way.T for way in flows]
    ways = [exact, *(each_rounded(held, digits) + way for way in flows[1:])]

    prompt: Line = [x.grad, ", row by row, =" if exact.ndim > 1 else " ="]
    asked = slice(None)
    if exact.size > _MOST_TYPED:
        prompt, asked = ["the first row of ", x.grad, " ="], slice(exact.shape[-1])
    if share is not x.shares[-1]:
        prompt = ["With this path, so far ", *prompt]
    ending = ", added to what the other paths brought." if held.any() else "."
    return {
        "prompt": writer.line(prompt),
        "given": list(map(writer.line, _given(share))),
        "edge": share.edge.id,
        "answer": targets(ways, digits)[asked],
        "slips": [x | {"answer": x["answer"][asked]} for x in slips(wrong, digits)],
        "hint": writer.line(["The rule is ", share.rule, ending]),
    }


def _result(share: Share) -> np.ndarray:
    """The last path completes a gradient, with the uses that the scene does not show."""
    is_last = share is share.source.shares[-1]
    return np.asarray(share.source.grad.number if is_last else share.after)


def _given(share: Share) -> Iterator[Line]:
    assert share.rule is not None
    x = share.source
    if share.jacobian:
        yield share.local_line()
    values = {y.name: y for y in arrays.subterms(share.rule) if y.name and y.quantity == "value"}
    yield from ([worked(y)] for y in values.values())
    if share is not x.shares[0]:
        yield ["Earlier paths brought ", Term(share.before, quantity="grad"), "."]
    if share is x.shares[-1] and x.other_uses is not None:
        rest = replace(x.other_uses, name="")
        yield ["The other uses of ", x.value, ", not shown here, bring ", rest, "."]
