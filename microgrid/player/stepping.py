"""`steps`: the forward pass and then the backward pass, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from microgrid.engine import Value
from microgrid.files import StrPath, write_whole
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Phase, Visit, narrate
from microgrid.lessons.quantities import Quantity, Use
from microgrid.pictures import film
from microgrid.pictures.dot import Frame, Style
from microgrid.player import Player
from microgrid.scene.graph import Mode, Outputs
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail
from microgrid.scene.wrt import Wrt, one_pass
from microgrid.symbolic.writer import Writer


class Flow(NamedTuple):
    """One use of the chain rule: after = before + upstream × local.

    In forward mode `upstream` is the input's tangent, and the sum is that of the step's node.
    """

    input: Value
    upstream: float
    local: float
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class Step:
    """One visit to a node."""

    phase: Phase
    node: Value | None  # None for a box that is no single node, such as a layer
    text: str
    _flows: Callable[[], list[Flow]] = field(repr=False)
    _history: Sequence[tuple[Value, float]] = field(repr=False)  # of every step: it is shared
    _reached: int = field(repr=False)

    @cached_property
    def flows(self) -> Sequence[Flow]:
        """What a backward step sends to its inputs. Into arrays, that is a flow for each op."""
        return self._flows()

    @property
    def grads(self) -> dict[Value, float]:
        """What each gradient holds after this step. One that is not yet reached is left out."""
        return dict(self._history[: self._reached])

    def __str__(self) -> str:
        return self.text


class Steps(Sequence[Step]):
    """The steps of both passes. In a notebook they show as a player."""

    def __init__(self, derivation: Derivation, style: Style) -> None:
        self._derivation, self._scene, self._style = derivation, derivation.scene, style
        self._visits = narrate(derivation, style.digits)
        self._steps: list[Step] = []
        writer, history = Writer(style.digits), list[tuple[Value, float]]()
        for visit in self._visits:
            flows = partial(_flows, derivation, visit)
            if visit.phase == "backward":
                history += _held([x for x in visit.stage.uses if not _is_view(x.source)], True)
            if visit.phase == "backward" or derivation.graph.mode == "forward":
                history += [
                    (node, derivation.graph.grads[node]) for node in visit.stage.box.members
                ]
            lines = [visit.title, *(line for move in visit.moves for line in move.lines)]
            text = "\n".join(map(writer.line, lines))
            step = Step(visit.phase, visit.stage.box.node, text, flows, history, len(history))
            self._steps.append(step)
        history += derivation.graph.grads.items()  # by the end, what was folded is complete too
        self._steps[-1] = replace(self._steps[-1], _reached=len(history))

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def text(self) -> str:
        """Every step, numbered."""
        return "\n\n".join(map(self._caption, range(len(self))))

    @property
    def html(self) -> str:
        """The player as one self-contained page."""
        return self._player.page()

    def save(self, path: StrPath) -> Path:
        """Write the steps as .html, .gif or .pdf. A name with no suffix is a folder of frames."""
        suffix = Path(path).suffix.lower()
        if not suffix or Path(path).expanduser().is_dir():
            return film.write_folder(path, self._scene, self._style, self._frames())
        if suffix in (".html", ".htm"):
            return write_whole(path, self.html.encode())
        if suffix not in (".gif", ".pdf"):
            raise ValueError(
                f"cannot save {str(path)!r}: end the name in .html, .gif or .pdf, or give a "
                "folder's name, with no suffix, for numbered frames"
            )
        make = film.gif if suffix == ".gif" else film.pdf
        return write_whole(path, make(self._scene, self._style, self._frames()))

    def _caption(self, index: int) -> str:
        step, length = self[index], len(self._scene.boxes)
        return f"{step.phase.title()} {index % length + 1} of {length}. {step.text}"

    def _frames(self) -> list[Frame]:
        film.check_length(len(self))
        texts: dict[str, str] = {}
        pending = {number.id for number in self._scene.numbers if number.kind != "parameter"}
        frames = []
        for i, visit in enumerate(self._visits):
            texts = texts | {k: v for move in visit.moves for k, v in move.writes.items()}
            active = {visit.stage.box.id, *(edge.id for edge in visit.active_edges)}
            frames.append(
                Frame(pending - texts.keys(), texts, active, film.fitted(self._caption(i)))
            )
        return frames

    @cached_property
    def _player(self) -> Player:
        return Player(self._derivation, self._visits, self._style)

    def _repr_html_(self) -> str:
        return self._player.embedded()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self._player.still_png()

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<{len(self)} steps, by {self._scene.level}: print them, or .save(path)>"


def _is_view(x: Quantity) -> bool:
    return x.box is not None and x.box.kind == "view"


def _held(uses: Sequence[Use], after: bool) -> Iterator[tuple[Value, float]]:
    """What the gradients of a box's inputs hold, before the step back through it or after."""
    for use in uses if after else reversed(uses):
        numbers = np.broadcast_to(use.after if after else use.before, use.source.shape)
        yield from ((x, numbers.item(at)) for x, at in use.source.places.items())


def _flows(derivation: Derivation, visit: Visit) -> list[Flow]:
    stage, graph, flows = visit.stage, derivation.graph, list[Flow]()
    if graph.mode == "forward":
        return [
            Flow(link.source, graph.grads[link.source], link.local, link.before, link.after)
            for link in reversed(stage.box.links)
            if link.local is not None
        ]
    if visit.phase == "forward":
        return flows
    if stage.holds_numbers and not any(use.source.shape for use in stage.uses):
        for use in stage.uses:
            if use.target and use.local is not None:
                (x,), upstream = use.source.places, use.target.grad.number
                flows.append(Flow(x, upstream, use.local.number, use.before, use.after))
        return flows
    held = dict(_held(stage.uses, after=False))
    for node in filter(graph.reached.__contains__, reversed(stage.box.members)):
        for x, local in graph.edges(node):
            if x in held:
                upstream = graph.grads[node]
                flows.append(Flow(x, upstream, local, held[x], held[x] + upstream * local))
                held[x] = flows[-1].after
    return flows


def steps(
    root: Outputs,
    *,
    mode: Mode = "reverse",
    wrt: Wrt = None,
    detail: Detail = "auto",
    open: Open = (),
    names: Mapping[str, Any] | None = None,
    start: int = 0,
    direction: str | None = None,
    digits: int = 3,
) -> Steps:
    """Walk through the graph that made `root`, forward and back. No `.grad` or `.data` changes.

    The keywords are those of `draw`. With mode="forward" there is one pass, of values and tangents.

    >>> from microgrid import variables
    >>> w, x = variables(w=2, x=-1)
    >>> print(steps((w * x).named("f"))[3])
    Back through f
    ∂f/∂f = 1 starts the backward pass, so each input gets just its local gradient.
    ∂f/∂w = x = −1
    ∂f/∂x = w = 2
    """
    style = Style(direction=direction, digits=digits, all_names=True)
    scene = one_pass(build_scene(root, detail, names, open, start, worked=True), mode, wrt)
    return Steps(Derivation(scene), style)
