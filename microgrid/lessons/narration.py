"""What is said at each step, and which numbers it writes into the picture."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from microgrid.lessons.derivation import Derivation, Stage
from microgrid.lessons.tangents import Tangents, worked_out
from microgrid.lessons.tensors import Share, TensorVariable, definitions, forward_line, with_delta
from microgrid.lessons.variables import Use, Variable
from microgrid.lessons.vectors import Vectors
from microgrid.lessons.writing import Equation, given, worked
from microgrid.pictures.cells import cell_texts
from microgrid.scene.scene import Box, Edge, Number
from microgrid.scene.wrt import cost_of_modes
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import counted, format_number
from microgrid.symbolic.tidy import added
from microgrid.symbolic.writer import Line, Maths

Phase = Literal["forward", "backward"]


@dataclass
class Move:
    """One part of a step. A move with a use or a share sends that gradient back."""

    lines: Sequence[Line]
    writes: dict[str, str] = field(default_factory=dict)  # texts, by their ids in the picture
    use: Use | None = None
    share: Share | None = None
    tangent: Equation | None = None  # in forward mode, the line that works one out


@dataclass
class Visit:
    phase: Phase
    stage: Stage
    title: Line
    moves: list[Move]
    seeds: bool = False  # whether forward mode starts here

    @property
    def active_edges(self) -> list[Edge]:
        """Those into the box, or where a finished gradient is only added up, those out of it."""
        if self.stage.edges or self.phase == "forward":
            return self.stage.edges
        edges = [use.link.edge for x in self.stage.variables for use in x.uses if use.link.edge]
        return edges + [share.edge for x in self.stage.tensors for share in x.shares]


def narrate(derivation: Derivation, digits: int) -> list[Visit]:
    narrator = Narrator(derivation, Vectors(derivation), digits)
    stages = derivation.stages
    if derivation.graph.mode == "forward":
        return narrator.with_tangents()
    return [*map(narrator.forward, stages), *map(narrator.backward, reversed(stages))]


class Narrator:
    def __init__(self, derivation: Derivation, vectors: Vectors, digits: int) -> None:
        self.derivation, self.digits = derivation, digits
        self.vectors = vectors
        self.paths: dict[Variable, int] = {}  # how many have arrived
        self.weight_places: dict[object, list[Number]] = {}
        for edge in derivation.scene.edges:
            if edge.weight:
                self.weight_places.setdefault(edge.weight.node, []).extend(
                    _places(edge, "weight-grad")
                )
        for box in derivation.scene.boxes:
            if box.bias:
                self.weight_places.setdefault(box.bias.node, []).extend(_places(box, "bias-grad"))

    def value_lines(self, stage: Stage) -> list[Line]:
        box = stage.box
        lines: list[Line] = [[worked(x.value, x.definition), x.remark] for x in stage.variables]
        if stage.tensors:
            lines = [*map(forward_line, stage.tensors), *self.vectors.entries_used(stage)]
        elif stage.is_vector:
            lines = self.vectors.forward(stage)
        elif box.kind == "constant" and box.value is not None:
            lines = [[worked(given(box.value, box.name))]]
        return [*definitions(box), *lines]

    def forward(self, stage: Stage) -> Visit:
        box = stage.box
        title = ["Take " if stage.is_given else "Compute ", *_subject(box)]
        writes = self._final([n for n in box.numbers if n.kind == "value"])
        return Visit("forward", stage, title, [Move(self.value_lines(stage), writes)])

    def with_tangents(self) -> list[Visit]:
        """Forward mode: one pass, in which each box's tangents follow its values."""
        tangents = Tangents(self.derivation, self.vectors)
        visits = list(map(self.forward, self.derivation.stages))
        for visit in visits:
            stage = visit.stage
            visit.seeds = tangents.source.node in stage.box.members
            visit.moves += [Move([x], tangent=worked_out(x)) for x in tangents.lines(stage)]
            numbers = stage.box.numbers + [n for edge in stage.edges for n in edge.numbers]
            derivatives = [n for n in numbers if n.kind in ("grad", "local")]
            visit.moves[-1].writes |= self._final(derivatives)
        if not self.derivation.scene.trail:
            visits[-1].moves.append(Move([*tangents.results(), [cost_of_modes(tangents.graph)]]))
        return visits

    def backward(self, stage: Stage) -> Visit:
        box = stage.box
        if not box.members:
            opening = Move([["Plain numbers are data, and need no gradient."]])
        elif stage.tensors:
            opening = Move(list(map(self._gathered_shares, stage.tensors)))
        elif stage.is_vector:
            opening = Move([[statement] for statement in self.vectors.backward(stage)])
        else:
            opening = Move([self._gathered(stage.variables[-1])])
        opening.lines = with_delta(opening.lines, box)
        opening.writes = self._final(_places(box, "grad", "delta" if box.formula else ""))
        for x in stage.tensors:
            opening.writes |= self._final(x.grad_numbers)
        moves = [opening, *(self._send(stage, use) for use in stage.uses)]
        moves += map(self._send_share, stage.shares)
        if box.kind == "op" and box.parameters and not stage.uses:
            unseen = counted(len(box.parameters), "parameter")
            moves.append(Move([[f"It goes on to {unseen}, and counts among their other uses."]]))
        # Whatever the lines did not name, such as a layer's vectors, is known by now too.
        told = {name for move in moves for name in move.writes}
        numbers = box.numbers + [n for edge in stage.edges for n in edge.numbers]
        texts = self._final([n for n in numbers if n.kind in ("grad", "local")])
        moves[-1].writes |= {name: text for name, text in texts.items() if name not in told}
        title = ["Arrive at " if stage.is_given else "Back through ", *_subject(box)]
        return Visit("backward", stage, title, moves)

    def _gathered(self, x: Variable) -> Line:
        """A variable's gradient, which is complete when the pass arrives at it."""
        known = worked(x.grad)
        if x.is_root:
            so = ", so each input gets just its local gradient" if x.inputs else ""
            return [known, f" starts the backward pass{so}."]
        if len(x.uses) <= 1 or x.other_uses:
            return [known, _what_it_is(x.box, bool(x.uses))]
        flows = added([self.derivation.known(use.link.flow, "grad") for use in x.uses])
        return [worked(x.grad, flows), f", the sum of {counted(len(x.uses), 'path')}."]

    def _gathered_shares(self, x: TensorVariable) -> Line:
        if len(x.shares) <= 1 or x.other_uses is not None:
            is_used = bool(x.shares) or self.derivation.scene.level != "blocks"
            return [worked(x.grad), _what_it_is(x.box, is_used)]
        flows = added([share.flow for share in x.shares])
        total = Equation(x.grad, flows, x.grad, numbers=flows)
        return [total, f", the sum of {counted(len(x.shares), 'path')}."]

    def _send_share(self, share: Share) -> Move:
        x, path = share.source, share.source.shares.index(share) + 1
        lines = [share.local_line()] if share.jacobian else []
        if x.has_one_path:
            lines.append([worked(x.grad, share.rule), *share.origin])
        else:
            line: list[str | Maths] = [
                Equation(x.grad, share.rule, share.flow, sign="+="),
                ", which makes ",
            ]
            line.append(Equation(None, None, replace(share.flow, number=share.after)))
            if x.other_uses is None:
                line.append(f" (path {path} of {len(x.shares)})")
            elif path == len(x.shares):
                line += [". With its other uses, ", worked(x.grad)]
            lines.append(line)
        places = x.grad_numbers
        if path < len(x.shares):
            places = [replace(n, entries=np.ravel(share.after).tolist()) for n in places]
        return Move(lines, self._final([*places, *share.edge.numbers]), share=share)

    def _send(self, stage: Stage, use: Use) -> Move:
        x = use.source
        self.paths[x] = path = self.paths.get(x, 0) + 1
        lines = use.local_lines()
        if len(x.uses) > 1:
            lines.append(list(_addition(use, path, self.derivation)))
        elif x.other_uses or use.product.name != x.grad.name:  # or the line above said it all
            lines.append([worked(x.grad, x.sum_of_paths), x.why_stopped])
        writes = self._final(_places(use.link.edge, "local", "flow"))
        if x in stage.variables:  # a neuron's z
            writes |= self._final(_places(stage.box, "slope", "delta"))
        places = _places(x.box, "grad") if x.box else self.weight_places.get(x.node, [])
        if path == len(x.uses):
            writes |= self._final(places)
        else:
            writes |= {
                place.id: f"{format_number(use.link.after, self.digits)} + …" for place in places
            }
        return Move(lines, writes, use)

    def _final(self, numbers: Sequence[Number]) -> dict[str, str]:
        texts = (cell_texts(number, self.digits) for number in numbers)
        return {name: text for cells in texts for name, text in cells.items()}


def _addition(use: Use, path: int, derivation: Derivation) -> Iterator[str | Equation]:
    """One of several paths joins a gradient."""
    x, flow = use.source, derivation.known(use.link.flow, "grad")
    yield Equation(x.grad, use.product, flow, sign="+=")
    if use.stopped:
        yield f", as {use.stopped}"
    yield ", which makes "
    running = added([derivation.known(use.link.before, "grad"), flow])
    yield Equation(None, running, derivation.known(running.number, "grad"))
    if not x.other_uses:
        yield f" (path {path} of {len(x.uses)})"
    elif path == len(x.uses):
        yield ". With its other uses, "
        yield worked(x.grad)


def _what_it_is(box: Box | None, is_used: bool) -> str:
    """Of a gradient that the pass arrives at."""
    if box is None or box.kind == "input" or all(node.op is None for node in box.members):
        return ", complete."
    return ", the upstream gradient." if is_used else ", from outside."


def _subject(box: Box) -> Line:
    name = Term(name=box.name)
    if box.kind in ("input", "constant"):
        return ["the input ", name]
    if box.kind == "neuron":
        return ["neuron ", name]
    return [name] if box.kind == "op" or box.formula else [box.name, f" ({box.operation})"]


def _places(owner: Box | Edge | None, *keys: str) -> list[Number]:
    if owner is None:
        return []
    return [n for n in owner.numbers if n.key in keys]
