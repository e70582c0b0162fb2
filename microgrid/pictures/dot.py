"""A scene as DOT: the whole look of the pictures is here."""

from __future__ import annotations

import html
import textwrap
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

from microgrid.scene.extent import columns, crowded, far_edges, skips
from microgrid.scene.neurons import SATURATED
from microgrid.scene.scene import Box, Edge, Number, Parameter, Scene
from microgrid.symbolic.text import NOT_YET, format_entries, printable

if TYPE_CHECKING:
    import graphviz

Grads = bool | Literal["stored", "blank"]
Positions = Mapping[str, Mapping[str, str]]  # DOT attributes that fix each node and edge, by id

# Hue is never the only cue: gradients are italic, and local gradients stand on the edges.
COLOURS = {"value": "#0b5cad", "parameter": "#1f2933", "grad": "#a84000", "local": "#6b3fa0"}
INK, MUTED, LINE, ACTIVE = "#1f2933", "#566170", "#8792a2", "#00796b"
FILLS = {"input": "#eaf1f8", "constant": "#f4f5f7", "group": "#f4f5f7"}
ROOT_FILL, ACTIVE_FILL = "#fff4d6", "#dff5ef"
FLAG_FILLS = {"dead": "#dfe2e7", "off": "#eff1f3", "saturated": "#fde8d7"}
ALARM, ALARM_FILL = "#b3261e", "#ffe5e5"

_MEANINGS = {
    "dead": "slope 0 on every sample here",
    "off": "slope 0 here, so no gradient passes",
    "saturated": f"slope below {SATURATED}",
}
_SIDES = {"LR": ("e", "w"), "RL": ("w", "e"), "TB": ("s", "n"), "BT": ("n", "s")}  # out, in

_MANY_EDGES = 400

# DejaVu Sans is wide, so text still fits its box where a browser puts another font in its place.
FONT = "DejaVu Sans,Verdana,sans-serif"
POINTS = 12
LONGEST_LINE = 90
MOST_DIGITS = 17


@dataclass(frozen=True)
class Style:
    """How a scene is drawn. The first three are `draw`'s arguments."""

    grads: Grads = True
    direction: str = "LR"
    digits: int = 3
    all_names: bool = False  # show made-up names too, so that text can refer to every box

    def __post_init__(self) -> None:
        if self.grads not in (True, False, "stored", "blank"):
            raise ValueError(f'grads must be True, False, "stored" or "blank", not {self.grads!r}')
        if self.direction not in ("LR", "RL", "TB", "BT"):
            raise ValueError(f'direction must be "LR", "RL", "TB" or "BT", not {self.direction!r}')
        if self.digits not in range(1, MOST_DIGITS + 1) or isinstance(self.digits, bool | float):
            raise ValueError(
                f"digits must be a whole number from 1 to {MOST_DIGITS}, not {self.digits!r}"
            )


@dataclass(frozen=True)
class Frame:
    """One moment of a pass. The default is the finished picture."""

    pending: Collection[str] = frozenset()  # ids of the numbers that show as NOT_YET
    texts: Mapping[str, str] = field(default_factory=dict)  # by id, in place of a final number
    active: Collection[str] = frozenset()  # ids of the boxes and edges that stand out
    caption: str = ""  # below the picture; it may have several lines
    width: int = 0  # in points, the least for the legend and the caption


FINISHED = Frame()


def to_dot(
    scene: Scene, style: Style, frame: Frame = FINISHED, positions: Positions | None = None
) -> graphviz.Digraph:
    """The DOT of one frame. Every box, edge and number carries its id from the scene."""
    import graphviz

    painter, placed = _Painter(scene, style, frame), positions or {}
    font = {"fontname": FONT, "fontsize": str(POINTS)}
    graph = graphviz.Digraph(
        graph_attr=font | {"rankdir": style.direction, "bgcolor": "white", "pad": "0.12"},
        node_attr=font | {"shape": "box", "margin": "0.06,0.04", "width": "0.62", "height": "0.3"},
        edge_attr=font | {"color": LINE, "arrowsize": "0.65"},
    )
    # Labels on edges push the columns apart by themselves, but edges that cross need more room.
    labelled = any(not edge.weight and painter.label(edge) for edge in scene.edges)
    gap = "0.6" if crowded(scene) else "0.12" if labelled else "0.3"
    graph.attr(ranksep=gap, nodesep="0.16")

    def node(name: str, look: dict[str, str]) -> None:
        graph.node(name, id=name, **look | dict(placed.get(name, {})))

    def line(name: str, source: str, target: str, look: dict[str, str]) -> None:
        graph.edge(source, target, id=name, **look | dict(placed.get(name, {})))

    if len(scene.edges) > _MANY_EDGES:  # settle for a rougher layout, in a fraction of the time
        graph.attr(nslimit="2", mclimit="0.1", splines="line")
    for box in scene.boxes:
        node(box.id, painter.box(box))
    for edge in scene.edges:
        source = edge.source.id
        if edge in painter.far:
            node(source := f"{edge.id}-source", painter.echo(edge))
        if edge.weight:
            # Labels beside crossing edges are a puzzle. A tag that the edge runs through is not.
            node(tag := f"{edge.id}-tag", painter.tag(edge))
            tail, head = _SIDES[style.direction]
            lead = {"arrowhead": "none", "tailport": tail, "headport": head, "minlen": "4"}
            line(f"{edge.id}-lead", source, tag, painter.line(edge) | lead)
            arrow = {"tailport": tail, "weight": "20"}
            line(edge.id, tag, edge.target.id, painter.line(edge) | arrow)
        else:
            # Stand-ins give way, so that a long chain runs straight.
            pull = {"weight": "4"} if painter.far and edge not in painter.far else {}
            line(edge.id, source, edge.target.id, painter.line(edge) | painter.label(edge) | pull)
    if positions:  # the footer is a node then, to cover the part of the picture behind it
        graph.attr(outputorder="edgesfirst")
        node("footer", {"label": painter.footer(), "style": "filled", "color": "white"})
    else:
        graph.attr(label=painter.footer())
        _line_up(graph, scene)
    return graph


def _line_up(graph: graphviz.Digraph, scene: Scene) -> None:
    """Keep each layer's neurons, their inputs and their weights in order."""
    column = columns(scene)
    rows: dict[float, dict[str, None]] = defaultdict(dict)
    for edge in scene.edges:
        if edge.weight:
            rows[column[edge.target]][edge.target.id] = None
            rows[column[edge.target] + 0.5][f"{edge.id}-tag"] = None
            if edge.source.kind != "neuron":
                rows[column[edge.source] + 0.25][edge.source.id] = None
    if rows and not skips(scene):
        graph.attr(splines="line")  # none has a box in its way
    for names in rows.values():
        with graph.subgraph(graph_attr={"rank": "same"}) as row:
            for first, second in pairwise(names):
                row.edge(first, second, style="invis", minlen="0")


def caption_lines(caption: str) -> list[str]:
    return [part for line in caption.splitlines() for part in _wrap(line) or [""]]


class _Painter:
    """The DOT attributes of each part of one frame."""

    def __init__(self, scene: Scene, style: Style, frame: Frame) -> None:
        self.scene, self.style, self.frame = scene, style, frame
        self.answers = style.grads in (True, "stored")
        self.far = far_edges(scene)
        self.ties = Counter(x.weight.node for x in scene.edges if x.weight)
        self.echoed = {edge.source for edge in self.far}

    def box(self, box: Box) -> dict[str, str]:
        numbers = self._shown(box.numbers)
        span = 2 if any(number.caption for number in numbers) else 1
        rows = [
            _cell(f"{box.id}-title{i or ''}", line, INK, "b", span)
            for i, line in enumerate(_wrap(self._title(box)))
        ]
        rows += [
            _cell(f"{box.id}-holds{i}", line, MUTED, span=span) for i, line in enumerate(box.holds)
        ]
        for number in numbers:
            caption = (
                _cell(f"{number.id}-caption", f"{number.caption} ", MUTED) if span == 2 else ""
            )
            rows.append(caption + self._number(number))
        # A flag would give away a gradient on a worksheet, or one that is yet to come.
        flag = box.flag if self.answers or box.flag == "not finite" else ""
        if any(number.id in self.frame.pending for number in numbers):
            flag = ""
        alarm = flag.startswith("not finite")
        if flag:
            rows.append(_cell(f"{box.id}-flag", flag, ALARM if alarm else INK, span=span))
        is_root = box is self.scene.root and "value" in self.scene.legend  # a bare model has none
        fill = ROOT_FILL if is_root else FILLS.get(box.kind, "white")
        look = {
            "label": _table(rows),
            "style": "rounded,filled" + ",dashed" * (box.kind == "group" and box.operation != "Σ"),
            "fillcolor": ALARM_FILL if alarm else FLAG_FILLS.get(flag, fill),
            "color": ALARM if alarm else LINE,
        }
        if box.id in self.frame.active:
            look |= {"color": ACTIVE, "fillcolor": ACTIVE_FILL, "penwidth": "2.5"}
        return look

    def line(self, edge: Edge) -> dict[str, str]:
        return {"color": ACTIVE, "penwidth": "2.5"} if edge.id in self.frame.active else {}

    def label(self, edge: Edge) -> dict[str, str]:
        cells = [self._number(number) for number in self._shown(edge.numbers)]
        return {"label": _table(["".join(cells)], padding=2)} if cells else {}

    def tag(self, edge: Edge) -> dict[str, str]:
        cells = [self._number(number) for number in self._shown(edge.numbers)]
        if (weight := edge.weight) and (
            weight.named or self.style.all_names or self._is_tied(weight)
        ):
            cells.insert(0, _cell(f"{edge.id}-weight-caption", weight.name, MUTED))
        return {"label": _table(["".join(cells)], padding=3), "shape": "plain"}

    def echo(self, edge: Edge) -> dict[str, str]:
        """The name of a far-off source, which stands in for it."""
        name = _wrap(edge.source.name)[0]
        label = _table([_cell(f"{edge.id}-source-title", name, MUTED, "b")])
        return {"label": label, "style": "rounded,dotted", "color": LINE, "width": "0.3"}

    def footer(self) -> str:
        kinds = {number.kind for number in self._shown(self.scene.numbers)}
        legend = "".join(
            _cell(f"legend-{kind}", f"  {meaning}  ", COLOURS[kind], "i" * (kind == "grad"))
            for kind, meaning in self.scene.legend.items()
            if kind in kinds
        )
        said = " ".join(f"{box.flag} {' '.join(box.holds)}" for box in self.scene.boxes).split()
        flags = [f"{flag}: {meaning}" for flag, meaning in _MEANINGS.items() if flag in said]
        notes = [*self.scene.notes, "; ".join(flags) * self.answers]
        notes = [line for note in notes for line in _wrap(note)]
        rows = [f'<td height="6" width="{self.frame.width}"></td>']
        rows += [f"<td>{_table([legend])[1:-1]}</td>"] if legend else []
        rows += [_cell(f"note{i}", line, MUTED) for i, line in enumerate(notes)]
        captions = caption_lines(self.frame.caption)
        rows += [_cell(f"caption{i}", line, INK) for i, line in enumerate(captions)]
        return _table(rows, padding=1)

    def _is_tied(self, weight: Parameter) -> bool:
        return weight.node is not None and self.ties[weight.node] > 1

    def _title(self, box: Box) -> str:
        name = box.name if box.named or self.style.all_names or box in self.echoed else ""
        if box.kind == "neuron":
            return f"{name} = {box.operation}(z)" if box.operation != "linear" else f"{name} = z"
        joint = " = " if box.spelt_out else ": "
        return joint.join(part for part in (name, box.operation) if part)

    def _shown(self, numbers: Iterable[Number]) -> list[Number]:
        return [n for n in numbers if self.style.grads or n.kind in ("parameter", "value")]

    def _number(self, number: Number) -> str:
        colour = COLOURS[number.kind]
        if self.style.grads == "blank" and number.kind in ("grad", "local"):
            space = f'<td border="1" color="{colour}" bgcolor="white" width="44" height="16"></td>'
            return f'<td><table border="0" cellspacing="1"><tr>{space}</tr></table></td>'
        if number.id in self.frame.pending:
            return _cell(number.id, NOT_YET, MUTED)
        text = self.frame.texts.get(number.id) or format_entries(number.entries, self.style.digits)
        return _cell(number.id, text, colour, "i" * (number.kind == "grad"))


def _wrap(text: str) -> list[str]:
    return textwrap.wrap(printable(text), LONGEST_LINE, max_lines=12, placeholder=" …")


def _cell(name: str, text: str, colour: str, tag: str = "", span: int = 1) -> str:
    """A table cell with one run of text."""
    markup = html.escape(text if text.strip() else "\u00a0").replace("\\", "\\\\")
    # Within <i>, Graphviz sets text on a higher baseline than its neighbours'.
    face = f' face="{FONT} Italic"' * (tag == "i")
    markup = f"<b>{markup}</b>" if tag == "b" else markup
    wide = f' colspan="{span}"' * (span > 1)
    return f'<td id="{name}"{wide}><font color="{colour}"{face}>{markup}</font></td>'


def _table(rows: Iterable[str], padding: int = 1) -> str:
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="{padding}">{body}</table>>'
