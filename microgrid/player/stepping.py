"""`steps`: the forward pass and then the backward pass, one node at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from microgrid.engine import Value
from microgrid.files import StrPath, write_whole
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Phase, Visit, narrate
from microgrid.lessons.quantities import Quantity, Use
from microgrid.pictures import animation
from microgrid.pictures.picture import notebook_png, to_graph
from microgrid.pictures.style import Frame, Style
from microgrid.player import Player
from microgrid.player.data import writes_of
from microgrid.scene.graph import Graph, Mode, Outputs
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail
from microgrid.scene.wrt import Wrt, one_pass
from microgrid.symbolic.writer import Writer


class Flow(NamedTuple):
    """One use of the chain rule in a `Step`: after = before + upstream × local.

    `before` and `after` are the gradient of `input`. In forward mode, `upstream` is the input's
    tangent, and `before` and `after` are the tangent of the step's node.

    >>> (flow,) = steps(Value(3.0) ** 2)[2].flows
    >>> flow.before, flow.upstream, flow.local, flow.after
    (0.0, 1.0, 6.0, 6.0)
    """

    input: Value
    upstream: float
    local: float
    before: float
    after: float


@dataclass(frozen=True, eq=False)
class Step:
    """One step of the forward or the backward pass, which visits one box of the graph.

    `phase` is "forward" or "backward", and `text` is the step's working. `node` is the Value that
    it visits, or None for a box of many nodes, such as a layer.

    >>> step = steps(Value(3.0) ** 2)[1]
    >>> step.phase, step.node.data
    ('forward', 9.0)
    """

    phase: Phase
    node: Value | None  # None for a box that is no single node, such as a layer
    text: str
    _flows: Callable[[], list[Flow]] = field(repr=False)
    _history: Sequence[tuple[Value, float]] = field(repr=False)  # of every step: it is shared
    _reached: int = field(repr=False)

    @cached_property
    def flows(self) -> Sequence[Flow]:
        """Each use of the chain rule in this step. A step on arrays has one for each op inside."""
        return self._flows()

    @property
    def grads(self) -> dict[Value, float]:
        """Each Value's gradient after this step. A Value that is not yet reached is left out."""
        return dict(self._history[: self._reached])

    def __str__(self) -> str:
        return self.text


class Steps(Sequence[Step]):
    """The sequence of `Step` objects that `steps` returns. A notebook shows it as a player.

    >>> [step.phase for step in steps(Value(3.0) ** 2)]
    ['forward', 'forward', 'backward', 'backward']
    """

    def __init__(self, derivation: Derivation, style: Style) -> None:
        self._derivation, self._scene, self._style = derivation, derivation.scene, style
        self._visits = narrate(derivation, style.digits)

    @cached_property
    def _steps(self) -> list[Step]:
        """The steps, which are written only when they are asked for. The player needs none."""
        graph, writer = self._derivation.graph, Writer(self._style.digits)
        found, history = list[Step](), list[tuple[Value, float]]()
        for visit in self._visits:
            stage = visit.stage
            if visit.phase == "backward":
                history += _held((x, x.after) for x in stage.uses if not _is_view(x.source))
            if visit.phase == "backward" or graph.mode == "forward":
                history += [(node, graph.grads[node]) for node in stage.box.members]
            if visit is self._visits[-1]:  # by the end, what was folded is complete too
                history += graph.grads.items()
            lines = [visit.title, *(line for move in visit.moves for line in move.lines)]
            text, flows = "\n".join(map(writer.line, lines)), partial(_flows, graph, visit)
            found.append(Step(visit.phase, stage.box.node, text, flows, history, len(history)))
        return found

    @overload
    def __getitem__(self, index: int) -> Step: ...
    @overload
    def __getitem__(self, index: slice) -> list[Step]: ...
    def __getitem__(self, index: int | slice) -> Step | list[Step]:
        return self._steps[index]

    def __len__(self) -> int:
        return len(self._visits)

    @property
    def text(self) -> str:
        """The working of every step, as numbered paragraphs of plain text."""
        return "\n\n".join(map(self._caption, range(len(self))))

    @property
    def html(self) -> str:
        """The player as one self-contained page."""
        return self._player.page()

    def save(self, path: StrPath) -> Path:
        """Write the steps as .html, .gif or .pdf, by the suffix of `path`, and return the path.

        A name with no suffix is a folder, which gets a numbered PNG for each step.
        """
        suffix = Path(path).suffix.lower()
        if not suffix or Path(path).expanduser().is_dir():
            return animation.write_folder(path, self._scene, self._style, self._frames())
        if suffix in (".html", ".htm"):
            return write_whole(path, self.html.encode())
        if suffix not in (".gif", ".pdf"):
            raise ValueError(
                f"cannot save {str(path)!r}: end the name in .html, .gif or .pdf, or give a "
                "folder's name, with no suffix, for numbered frames"
            )
        make = animation.gif if suffix == ".gif" else animation.pdf
        return write_whole(path, make(self._scene, self._style, self._frames()))

    def _caption(self, index: int) -> str:
        """Return a step's text after its place in its pass, such as "Forward 2 of 5"."""
        step, length = self[index], len(self._scene.boxes)
        return f"{step.phase.title()} {index % length + 1} of {length}. {step.text}"

    def _frames(self) -> list[Frame]:
        """Make a frame of the picture for each step, for an animation."""
        animation.check_length(len(self))
        texts: dict[str, str] = {}
        pending = {number.id for number in self._scene.numbers if number.kind != "parameter"}
        frames = []
        for i, visit in enumerate(self._visits):
            texts = texts | writes_of(visit)
            active = {visit.stage.box.id, *(edge.id for edge in visit.active_edges)}
            frames.append(
                Frame(pending - texts.keys(), texts, active, animation.fitted(self._caption(i)))
            )
        return frames

    @cached_property
    def _player(self) -> Player:
        return Player(self._derivation, self._visits, self._style)

    def _repr_html_(self) -> str:
        return self._player.embedded()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        still = self._player.still
        return notebook_png(to_graph(still.scene, still.style))

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<{len(self)} steps, by {self._scene.level}: print them, or .save(path)>"


def _is_view(x: Quantity) -> bool:
    """Whether a quantity only rearranges another, as a slice or a transpose does."""
    return x.box is not None and x.box.kind == "view"


def _held(totals: Iterable[tuple[Use, Any]]) -> Iterator[tuple[Value, float]]:
    """Yield (Value, gradient) for each entry of some uses' sources, given each source's total."""
    for use, total in totals:
        numbers = np.broadcast_to(total, use.source.shape)
        yield from ((x, numbers.item(at)) for x, at in use.source.places.items())


def _flows(graph: Graph, visit: Visit) -> list[Flow]:
    """List the uses of the chain rule in one step: none on the forward pass of reverse mode."""
    stage, flows = visit.stage, list[Flow]()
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
    held = dict(_held((use, use.before) for use in reversed(stage.uses)))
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
    """Step through a graph's forward pass and then its backward pass, one box at a time.

    It returns a `Steps`: a sequence that prints as text, shows as a player in a notebook, and can
    be saved as a page, a GIF or a PDF. No `.grad` or `.data` changes.

    `root` is the output, and the keywords are those of `draw`. With `mode="forward"` there is one
    pass, of values and tangents.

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
