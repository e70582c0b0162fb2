"""How a worked solution starts: what is given, and the value of each quantity."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby

from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.document import Equations, Paragraph, Passage, Table
from microgrid.lessons.quantities import Quantity
from microgrid.lessons.writing import in_cells, listed, worked
from microgrid.symbolic.rounding import with_numbers
from microgrid.symbolic.writer import Line, Maths

_ROUNDING = "Numbers are rounded only for printing, with more digits where a line needs them."


def preamble(derivation: Derivation) -> list[Passage]:
    """Write the opening of a solution: what is given, and the notes on folding and rounding."""
    givens = stating("Given ", (worked(x.value) for x in _givens(derivation)))
    return [*givens, Paragraph([" ".join([*derivation.scene.notes, _ROUNDING])])]


def _givens(derivation: Derivation) -> list[Quantity]:
    """List the given quantities: those with boxes, then other leaves, then layers' parameters."""
    boxed = [x for stage in derivation.stages if stage.is_stated for x in stage.quantities]
    if derivation.level == "blocks":
        return boxed
    inside = {node for x in derivation.parameters for node in x.places}
    loose = [x for x in derivation.graph.leaves if x in derivation.quantities and x not in inside]
    plain = [x for x in boxed if not x.places]
    return [*plain, *map(derivation.number, loose), *derivation.parameters]


def forward_pass(derivation: Derivation, digits: int) -> Iterator[Passage]:
    """Write the forward pass, with single numbers in tables and a line for each array."""
    stages = [x for x in derivation.stages if not x.is_stated]
    if any(x.box.kind == "layer" and len(x.quantities[-1].shape) > 1 for x in stages):
        yield Paragraph(["x, z, a and δ have a row for each sample."])

    def is_row(stage: Stage) -> bool:
        return derivation.level != "blocks" and stage.holds_numbers and not stage.box.formula

    for are_rows, run in groupby(stages, is_row):
        if are_rows:
            rows = [_row(x, stage.box.operation, digits) for stage in run for x in stage.quantities]
            yield Table([["Node"], ["Formula"], ["With numbers"], ["Value"]], rows)
        elif lines := [line for stage in run for line in stage.value_lines()]:
            yield Equations(lines)


def _row(x: Quantity, operation: str, digits: int) -> list[Line]:
    if x.definition is None:
        return [[x.value], [operation], [], [with_numbers(x.value)]]
    return [[x.value], [x.definition, x.remark], *in_cells(x.definition, x.value, digits)]


def stating(opening: str, parts: Iterable[Maths]) -> list[Passage]:
    """Write a paragraph that lists `parts` after `opening`, or nothing if there are none."""
    line = listed(opening, parts)
    return [Paragraph([*line, "."])] if line else []
