"""How a worked solution starts: what is given, and the value of each quantity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import Equations, Paragraph, Passage, Table
from microgrid.lessons.tensors import (
    TensorVariable,
    definitions,
    forward_line,
)
from microgrid.lessons.variables import Variable
from microgrid.lessons.vectors import Vectors, entries
from microgrid.lessons.writing import Statement, given, in_cells, worked
from microgrid.symbolic.rounding import with_numbers
from microgrid.symbolic.text import digits_to_keep
from microgrid.symbolic.writer import Line, Maths


class ForwardPass:
    def __init__(self, derivation: Derivation, vectors: Vectors, digits: int) -> None:
        self.derivation, self.vectors, self.digits = derivation, vectors, digits
        self.by_blocks = derivation.scene.level == "blocks"

    def preamble(self) -> list[Passage]:
        rounding = (
            "Numbers are rounded only for printing, with more digits where a line needs them."
        )
        return [*self._given(), Paragraph([" ".join([*self.derivation.scene.notes, rounding])])]

    def passages(self) -> Iterator[Passage]:
        return self._as_equations() if self.by_blocks else self._as_tables()

    def _given(self) -> Iterator[Passage]:
        boxes = [stage.box for stage in self.derivation.stages]
        if self.by_blocks:
            yield from stating([worked(x.value) for x in self._inputs()])
            return
        terms = [given(box.value or 0.0, box.name) for box in boxes if box.kind == "constant"]
        matrices = {x.name: x.rows for x in self.vectors.parameters}
        inside = {w for rows in matrices.values() for row in rows for w in row}
        variables = self.derivation.variables.values()
        leaves = [x for x in variables if x.node.op is None and x.node not in inside]
        terms += [x.value for x in sorted(leaves, key=lambda x: x.node.serial)]
        stated: list[Maths] = list(map(worked, terms))
        for name, nodes in matrices.items():
            rows = entries(nodes, self.derivation.graph.values.__getitem__)
            stated.append(Statement(name, rows, least_digits=digits_to_keep))
        yield from stating(stated)

    def _inputs(self) -> Iterator[Variable | TensorVariable]:
        for stage in self.derivation.stages:
            if stage.box.kind in ("input", "constant"):
                yield from stage.variables
                yield from stage.tensors

    def _as_equations(self) -> Iterator[Passage]:
        lines: list[Line] = []
        for stage in self.derivation.stages:
            box = stage.box
            if box.kind not in ("input", "constant"):
                lines += [*definitions(box), *map(forward_line, stage.tensors)]
                for x in stage.variables:
                    origin = f", by {box.source or box.operation}" if x.definition is None else ""
                    lines.append([worked(x.value, x.definition), x.remark, origin])
        if lines:
            yield Equations(lines)

    def _as_tables(self) -> Iterator[Passage]:
        if any(len(layer.samples) > 1 for layer in self.vectors.layers.values()):
            yield Paragraph(["x, z, a and δ have a row for each sample, and Σ adds over them."])
        rows: list[list[Line]] = []
        for stage in self.derivation.stages:
            lines = [*definitions(stage.box), *map(forward_line, stage.tensors)]
            if lines:
                yield from _forward_table(rows)
                if stage.tensors:
                    lines += self.vectors.entries_used(stage)
                yield Equations(lines)
                rows = []
            elif stage.is_vector and not self.vectors.is_restated(stage.box):
                yield from _forward_table(rows)
                layer = self.vectors.layers.get(stage.box)
                if layer and not layer.is_fully_connected:
                    apart = "do not share their inputs: each row of W meets only its own."
                    yield Paragraph([f"The neurons of {stage.box.name} {apart}"])
                yield Equations(self.vectors.forward(stage))
                rows = []
            for x in stage.variables if stage.box.kind != "input" else ():
                cells: list[Line] = [[stage.box.operation], [], [with_numbers(x.value)]]
                if x.definition is not None:
                    cells = [
                        [x.definition, x.remark],
                        *in_cells(x.definition, x.value, self.digits),
                    ]
                rows.append([[x.value], *cells])
        yield from _forward_table(rows)


def stating(givens: Sequence[Maths], opening: str = "Given ") -> Iterator[Passage]:
    if givens:
        listed = [part for maths in givens for part in (", ", maths)]
        yield Paragraph([opening, *listed[1:], "."])


def _forward_table(rows: list[list[Line]]) -> Iterator[Passage]:
    if rows:
        yield Table(["Node", "Formula", "With numbers", "Value"], rows)
