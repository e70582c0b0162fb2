"""What is said at each step, and which numbers it writes into the picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from microgrid.lessons import vectors
from microgrid.lessons.stages import Link, Stage, Variable, Working, given
from microgrid.lessons.writing import Equation, worked
from microgrid.scene.scene import Box, Edge, Number
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import counted, format_entries, format_number
from microgrid.symbolic.tidy import added
from microgrid.symbolic.writer import Line

Phase = Literal["forward", "backward"]


@dataclass
class Move:
    """One part of a step. A move with a link sends a gradient along it."""

    lines: Sequence[Line]
    writes: dict[str, str] = field(default_factory=dict)  # texts, by their ids in the picture
    link: Link | None = None
    held: float = 0.0  # the gradient that the link's source had before


@dataclass
class Visit:
    phase: Phase
    stage: Stage
    title: Line
    moves: list[Move]

    @property
    def active_edges(self) -> list[Edge]:
        """Those into the box, or where a finished gradient is only added up, those out of it."""
        if self.stage.edges or self.phase == "forward":
            return self.stage.edges
        return [link.edge for x in self.stage.variables for link in x.uses if link.edge]


def narrate(working: Working, digits: int) -> list[Visit]:
    narrator = _Narrator(working, digits)
    stages = working.stages
    return [*map(narrator.forward, stages), *map(narrator.backward, reversed(stages))]


class _Narrator:
    def __init__(self, working: Working, digits: int) -> None:
        self.working, self.digits = working, digits
        self.held: dict[Variable, float] = {}
        self.paths: dict[Variable, int] = {}  # how many have arrived
        self.weight_places: dict[object, list[Number]] = {}
        for edge in working.scene.edges:
            if edge.weight:
                self.weight_places.setdefault(edge.weight.node, []).extend(
                    _places(edge, "weight-grad")
                )
        for box in working.scene.boxes:
            if box.bias:
                self.weight_places.setdefault(box.bias.node, []).extend(_places(box, "bias-grad"))

    def forward(self, stage: Stage) -> Visit:
        box = stage.box
        lines: list[Line] = [[worked(x.value, x.definition), x.remark] for x in stage.variables]
        if stage.is_vector:
            lines = [[statement] for statement in vectors.forward(stage, self.working)]
            lines += vectors.entries_by_name(stage, self.working)
        elif box.kind == "constant" and box.value is not None:
            lines = [[worked(given(box.value, box.name))]]
        title = ["Take " if _is_given(stage) else "Compute ", *_subject(box)]
        writes = self._final([n for n in box.numbers if n.kind == "value"])
        return Visit("forward", stage, title, [Move(lines, writes)])

    def backward(self, stage: Stage) -> Visit:
        box = stage.box
        if not box.members:
            opening = Move([["Plain numbers are data, and need no gradient."]])
        elif stage.is_vector:
            opening = Move([[statement] for statement in vectors.backward(stage, self.working)])
        else:
            opening = Move([self._gathered(stage.variables[-1])])
        opening.writes = self._final(_places(box, "grad"))
        moves = [opening, *(self._send(stage, link) for link in stage.links)]
        if box.kind == "op" and box.parameters and not stage.links:
            unseen = counted(len(box.parameters), "parameter")
            moves.append(Move([[f"It goes on to {unseen}, and counts among their other uses."]]))
        # Whatever the lines did not name, such as a layer's vectors, is known by now too.
        told = {name for move in moves for name in move.writes}
        numbers = box.numbers + [n for edge in stage.edges for n in edge.numbers]
        rest = [n for n in numbers if n.id not in told]
        moves[-1].writes |= self._final([n for n in rest if n.kind in ("grad", "local")])
        title = ["Arrive at " if _is_given(stage) else "Back through ", *_subject(box)]
        return Visit("backward", stage, title, moves)

    def _gathered(self, x: Variable) -> Line:
        """A variable's gradient, which is complete when the pass arrives at it."""
        known = worked(x.grad)
        if x.is_root:
            so = ", so each input gets just its local gradient" * bool(x.links)
            return [known, f" starts the backward pass{so}."]
        if len(x.uses) <= 1 or x.other_uses:
            return [known, ", the upstream gradient." if x.node.op else ", complete."]
        flows = added([self.working.known(link.flow, "grad") for link in x.uses])
        return [worked(x.grad, flows), f", the sum of {counted(len(x.uses), 'path')}."]

    def _send(self, stage: Stage, link: Link) -> Move:
        x = link.source
        held = self.held.get(x, 0.0)
        self.held[x] = total = held + link.flow
        self.paths[x] = path = self.paths.get(x, 0) + 1
        lines = [] if link.evident or link.local is None else [link.local_line()]
        if len(x.uses) > 1:
            lines.append(list(_addition(link, held, path, self.working)))
        elif x.other_uses or link.product.name != x.grad.name:  # or the line above said it all
            lines.append([worked(x.grad, x.sum_of_paths), x.why_stopped])
        writes = self._final(_places(link.edge, "local", "flow"))
        if x in stage.variables:  # a neuron's z
            writes |= self._final(_places(stage.box, "slope", "delta"))
        places = _places(x.box, "grad") if x.box else self.weight_places.get(x.node, [])
        if path == len(x.uses):
            writes |= self._final(places)
        else:
            writes |= {place.id: f"{format_number(total, self.digits)} + …" for place in places}
        return Move(lines, writes, link, held)

    def _final(self, numbers: Sequence[Number]) -> dict[str, str]:
        return {number.id: format_entries(number.entries, self.digits) for number in numbers}


def _addition(link: Link, held: float, path: int, working: Working) -> Iterator[str | Equation]:
    """One of several paths joins a gradient."""
    x, flow = link.source, working.known(link.flow, "grad")
    yield Equation(x.grad, link.product, flow, sign="+=")
    if link.stopped:
        yield f", as {link.stopped}"
    yield ", which makes "
    running = added([working.known(held, "grad"), flow])
    yield Equation(None, running, working.known(running.number, "grad"))
    if not x.other_uses:
        yield f" (path {path} of {len(x.uses)})"
    elif path == len(x.uses):
        yield ". With its other uses, "
        yield worked(x.grad)


def _is_given(stage: Stage) -> bool:
    return all(node.op is None for node in stage.box.members)


def _subject(box: Box) -> Line:
    name = Term(name=box.name)
    if box.kind in ("input", "constant"):
        return ["the input ", name]
    if box.kind == "neuron":
        return ["neuron ", name]
    return [box.name, f" ({box.operation})"] if box.kind != "op" else [name]


def _places(owner: Box | Edge | None, *keys: str) -> list[Number]:
    if owner is None:
        return []
    return [n for n in owner.numbers if n.id.removeprefix(f"{owner.id}-") in keys]
