"""The steps of a walk through a graph: what each says, and what it adds to the picture."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.quantities import Quantity, Use
from microgrid.lessons.tangents import Tangents
from microgrid.lessons.writing import Equation, is_large, worked
from microgrid.pictures.cells import cell_texts
from microgrid.scene.scene import Box, Edge, Number
from microgrid.scene.wrt import cost_of_modes
from microgrid.symbolic.term import Term, added
from microgrid.symbolic.text import counted, format_number
from microgrid.symbolic.writer import Line, Maths

Phase = Literal["forward", "backward"]


@dataclass
class Move:
    """One part of a step: some lines of working, and the numbers that they add to the picture."""

    lines: Sequence[Line]
    writes: dict[str, str] = field(default_factory=dict)  # texts, by their ids in the picture
    use: Use | None = None  # whose gradient it sends back
    is_tangent: bool = False


@dataclass
class Visit:
    """One step: the visit of one pass to one box."""

    phase: Phase
    stage: Stage
    title: Line
    moves: list[Move]
    seeds: bool = False  # whether forward mode starts here

    @property
    def active_edges(self) -> list[Edge]:
        """The edges to highlight: those into the box, or on arriving at an input, out of it."""
        if self.stage.edges or self.phase == "forward":
            return self.stage.edges
        return [use.edge for x in self.stage.quantities for use in x.uses if use.edge]


def narrate(derivation: Derivation, digits: int) -> list[Visit]:
    """Return the steps of a derivation: forward and then backward, or one pass in forward mode."""
    narrator, stages = _Narrator(derivation, digits), derivation.stages
    if derivation.graph.mode == "forward":
        return narrator.with_tangents()
    return [*map(narrator.forward, stages), *map(narrator.backward, reversed(stages))]


class _Narrator:
    def __init__(self, derivation: Derivation, digits: int) -> None:
        self.derivation, self.digits = derivation, digits
        self.places = defaultdict[object, list[Number]](list)  # of each gradient in the picture
        for edge in derivation.scene.edges:
            if edge.weight:
                self.places[edge.weight.node] += _places(edge, "weight-grad")
        for box in derivation.scene.boxes:
            if box.bias:
                self.places[box.bias.node] += _places(box, "bias-grad")
            for i, output in enumerate(box.tensors if box.node is None else [box.node]):
                self.places[output] += _places(box, f"grad{i or ''}")

    def forward(self, stage: Stage) -> Visit:
        box = stage.box
        title = ["Take " if stage.is_given else "Compute ", *_subject(stage)]
        writes = self._final([n for n in box.numbers if n.kind == "value"])
        return Visit("forward", stage, title, [Move(stage.value_lines(), writes)])

    def with_tangents(self) -> list[Visit]:
        """Narrate forward mode: one pass, in which each box's tangents follow its values."""
        tangents = Tangents(self.derivation)
        visits = list(map(self.forward, self.derivation.stages))
        for visit in visits:
            stage = visit.stage
            visit.seeds = tangents.graph.source in stage.box.members
            visit.moves += [Move([x], is_tangent=True) for x in tangents.lines(stage)]
            visit.moves[-1].writes |= self._derivatives(stage)
        if not self.derivation.is_inside:
            visits[-1].moves.append(Move([*tangents.results(), [cost_of_modes(tangents.graph)]]))
        return visits

    def backward(self, stage: Stage) -> Visit:
        box = stage.box
        outputs = [x for x in stage.quantities if x.box and x.places]
        lines = [self._gathered(stage, x) for x in outputs]
        opening = Move(
            stage.with_delta(lines) or [["Plain numbers are data, and need no gradient."]]
        )
        known = [number for x in outputs for number in self.places[x.of]]
        opening.writes = self._final(known + _places(box, "grad", "delta" if box.formula else ""))
        moves = [opening, *(self._send(stage, use) for use in stage.uses)]
        if box.kind == "op" and box.parameters and not stage.uses:
            unseen = counted(len(box.parameters), "parameter")
            moves.append(Move([[f"It goes on to {unseen}, and counts among their other uses."]]))
        # Whatever the lines did not name is known by now too.
        told = {name for move in moves for name in move.writes}
        moves[-1].writes |= {
            k: text for k, text in self._derivatives(stage).items() if k not in told
        }
        title = ["Arrive at " if stage.is_given else "Back through ", *_subject(stage)]
        return Visit("backward", stage, title, moves)

    def _gathered(self, stage: Stage, x: Quantity) -> Line:
        """Return a line with x's complete gradient and its origin, such as a sum of paths."""
        if x.is_root:
            so = ", so each input gets just its local gradient" if x.inputs else ""
            return [worked(x.grad), f" starts the backward pass{so}."]
        if len(x.uses) > 1 and x.other_uses is None:
            flows = added([use.flow for use in x.uses])
            total = Equation(x.grad, flows, x.grad, numbers=flows if x.shape else None)
            return [total, f", the sum of {counted(len(x.uses), 'path')}."]
        if stage.is_given:
            return [worked(x.grad), ", complete."]
        is_outside = not x.uses and self.derivation.is_inside
        return [worked(x.grad), ", from outside." if is_outside else ", the upstream gradient."]

    def _send(self, stage: Stage, use: Use) -> Move:
        """Narrate how one use sends its share of the gradient back to its source."""
        x, lines = use.source, use.local_lines()
        if use.entries and (is_large(use.flow) or not use.has_rule):
            for entry in use.entries:
                sent = Equation(entry.source.grad, entry.product, entry.flow, sign="+=")
                lines += [*entry.local_lines(), [sent]]
        elif len(x.uses) > 1:
            lines.append(list(self._addition(use)))
        elif x.other_uses is not None or use.product.name != x.grad.name:  # or it is said above
            lines += x.by_chain_rule()
        writes = self._final(_places(use.edge, "local", "flow"))
        if x in stage.quantities:  # the z of a neuron or a layer
            writes |= self._final(_places(stage.box, "slope", "delta"))
        places = self.places[x.of]
        if use.is_last:
            writes |= self._final(places)
        elif x.shape:
            so_far = np.ravel(use.after).tolist()
            writes |= self._final([replace(place, entries=so_far) for place in places])
        else:
            text = f"{format_number(use.after, self.digits)} + …"
            writes |= {place.id: text for place in places}
        return Move(lines, writes, use)

    def _addition(self, use: Use) -> Iterator[str | Maths]:
        """Write the line that adds one of several paths to a gradient, with the running total."""
        x, known = use.source, self.derivation.known
        yield Equation(x.grad, use.product if use.has_rule else None, use.flow, sign="+=")
        if use.stopped:
            yield f", as {use.stopped}"
        yield ", which makes "
        if x.shape:
            yield Equation(None, None, replace(use.flow, number=use.after))
        else:
            running = added([known(use.before, "grad"), use.flow])
            yield Equation(None, running, known(running.number, "grad"))
        if x.other_uses is None:
            yield f" (path {x.uses.index(use) + 1} of {len(x.uses)})"
        elif use.is_last:
            yield from (". With its other uses, ", worked(x.grad))

    def _derivatives(self, stage: Stage) -> dict[str, str]:
        numbers = stage.box.numbers + [n for edge in stage.edges for n in edge.numbers]
        return self._final([n for n in numbers if n.kind in ("grad", "local")])

    def _final(self, numbers: Sequence[Number]) -> dict[str, str]:
        """Return the finished text of each of these numbers, by its id in the picture."""
        texts = (cell_texts(number, self.digits) for number in numbers)
        return {name: text for cells in texts for name, text in cells.items()}


def _subject(stage: Stage) -> Line:
    """Name a box for the title of a step."""
    box, name = stage.box, Term(name=stage.box.name)
    if stage.is_stated:
        return ["the input ", name]
    if box.kind == "neuron":
        return ["neuron ", name]
    return [name] if box.kind == "op" or box.formula else [box.name, f" ({box.operation})"]


def _places(owner: Box | Edge | None, *keys: str) -> list[Number]:
    return [n for n in owner.numbers if n.key in keys] if owner else []
