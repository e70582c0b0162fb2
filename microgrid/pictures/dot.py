"""The look of a scene in DOT: the colours, and what each box, edge and the footer holds."""

import textwrap
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from microgrid.pictures import cells
from microgrid.pictures.labels import (
    Cell,
    Face,
    Rows,
    box_cell,
    empty_cell,
    label,
    patch_cell,
    table_cell,
    text_cell,
)
from microgrid.scene.extent import far_edges
from microgrid.scene.scene import SATURATED, Box, Edge, Number, Parameter, Scene
from microgrid.symbolic.text import NOT_YET, printable

Grads = bool | Literal["stored", "blank"]
Attributes = dict[str, str]  # of a node or an edge in DOT

# Hue is never the only cue: gradients are italic, and local gradients stand on the edges.
COLOURS = {"value": "#0b5cad", "parameter": "#1f2933", "grad": "#a84000", "local": "#6b3fa0"}
INK, MUTED, LINE, ACTIVE = "#1f2933", "#566170", "#8792a2", "#00796b"
FILLS = {"input": "#eaf1f8", "constant": "#f4f5f7", "sum": "#f4f5f7", "fold": "#f4f5f7"}
ROOT_FILL, ACTIVE_FILL = "#fff4d6", "#dff5ef"
FLAG_FILLS = {"dead": "#dfe2e7", "off": "#eff1f3", "saturated": "#fde8d7"}
ALARM, ALARM_FILL = "#b3261e", "#ffe5e5"

_MEANINGS = {
    "dead": "slope 0 on every sample here",
    "off": "slope 0 here, so no gradient passes",
    "saturated": f"slope below {SATURATED}",
}

LONGEST_LINE = 90
MOST_DIGITS = 17

_MOST_LINES = 12
_BLANK = (44, 16)  # points across and up, for a pupil to write in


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
    texts: Mapping[str, str] = field(default_factory=dict)  # by id, in place of a number or a flag
    active: Collection[str] = frozenset()  # ids of the boxes and edges that stand out
    caption: str = ""  # below the picture; it may have several lines
    width: int = 0  # in points, the least for the legend and the caption
    fills: Mapping[str, str] = field(default_factory=dict)  # by id, in place of a patch's colour


FINISHED = Frame()


class Painter:
    """The DOT attributes of each part of one frame."""

    def __init__(self, scene: Scene, style: Style, frame: Frame) -> None:
        self.scene, self.style, self.frame = scene, style, frame
        self.shows_gradients = style.grads in (True, "stored")
        self.outputs = set(scene.graph.outputs)
        self.far_edges = far_edges(scene)
        self.far_sources = {edge.source for edge in self.far_edges}
        self.weight_uses = Counter(edge.weight.node for edge in scene.edges if edge.weight)

    def box(self, box: Box) -> Attributes:
        flag = self._flag(box)
        look = {
            "label": label(self._rows(box, flag)),
            "style": "rounded,filled",
            "fillcolor": FLAG_FILLS.get(flag, self._fill(box)),
            "color": LINE,
        }
        if box.kind == "fold":
            look["style"] += ",dashed"
        if _is_alarm(flag):
            look |= {"color": ALARM, "fillcolor": ALARM_FILL}
        if box.id in self.frame.active:
            look |= {"color": ACTIVE, "fillcolor": ACTIVE_FILL, "penwidth": "2.5"}
        return look

    def line(self, edge: Edge) -> Attributes:
        return {"color": ACTIVE, "penwidth": "2.5"} if edge.id in self.frame.active else {}

    def edge_label(self, edge: Edge) -> Attributes:
        row = [self._number(number, padding=2) for number in self._shown(edge.numbers)]
        return {"label": label([row])} if row else {}

    def tag(self, edge: Edge) -> Attributes:
        """A weight and its gradient, which the edge runs through."""
        row = [self._number(number, padding=3) for number in self._shown(edge.numbers)]
        if edge.weight and self._shows_name(edge.weight):
            name = _one_line(edge.weight.name)
            row.insert(0, text_cell(f"{edge.id}-weight-caption", name, MUTED, padding=3))
        return {"label": label([row]), "shape": "plain"}

    def stand_in(self, edge: Edge) -> Attributes:
        """The name of a far-off source."""
        name = text_cell(f"{edge.id}-source-title", _one_line(edge.source.name), MUTED, "bold")
        return {"label": label([[name]]), "style": "rounded,dotted", "color": LINE, "width": "0.3"}

    def footer(self) -> str:
        """The label that holds the legend, the notes and the caption."""
        lines = [empty_cell(self.frame.width, 6)]
        if legend := self._legend():
            lines.append(table_cell([legend], spacing=1))
        notes = [line for note in self._notes() for line in _wrap(note)]
        lines += [text_cell(f"note{i}", line, MUTED) for i, line in enumerate(notes)]
        captions = caption_lines(self.frame.caption)
        lines += [text_cell(f"caption{i}", line, INK) for i, line in enumerate(captions)]
        return label([[line] for line in lines])

    def _legend(self) -> list[Cell]:
        kinds = {number.kind for number in self._shown(self.scene.numbers)}
        return [
            text_cell(f"legend-{kind}", f"  {meaning}  ", COLOURS[kind], _face(kind))
            for kind, meaning in self.scene.legend.items()
            if kind in kinds
        ]

    def _notes(self) -> list[str]:
        if not self.shows_gradients:
            return self.scene.notes
        shown = {flag for box in self.scene.boxes for flag in (box.flag, *box.unit_flags)}
        flags = [f"{flag}: {meaning}" for flag, meaning in _MEANINGS.items() if flag in shown]
        return [*self.scene.notes, "; ".join(flags)]

    def _rows(self, box: Box, flag: str) -> Rows:
        numbers = self._shown(cells.shown_numbers(box))
        is_table = any(number.shape for number in numbers)
        captioned = not is_table and any(number.caption for number in numbers)
        span = 2 if captioned else 1
        rows = []
        for i, line in enumerate(_wrap(self._title(box))):
            rows.append([text_cell(f"{box.id}-title{i or ''}", line, INK, "bold", span=span)])
        for i, line in enumerate([*box.holds, *self._flag_counts(box)]):
            rows.append([text_cell(f"{box.id}-holds{i}", line, MUTED, span=span)])
        for number in numbers:
            row = [self._tensor(number) if is_table else self._number(number)]
            if captioned:
                row.insert(0, text_cell(f"{number.id}-caption", f"{number.caption} ", MUTED))
            rows.append(row)
        if text := self.frame.texts.get(f"{box.id}-flag", flag):
            colour = ALARM if _is_alarm(flag) else INK
            rows.append([text_cell(f"{box.id}-flag", text, colour, span=span)])
        return rows

    def _tensor(self, number: Number) -> Cell:
        texts = [
            self._text(number, *x, 1) for x in cells.cell_texts(number, self.style.digits).items()
        ]
        if cells.is_heat_map(number):
            fills = cells.cell_fills(number)
            if number.id in self.frame.pending or (
                self.style.grads == "blank" and number.kind == "grad"
            ):
                fills = dict.fromkeys(fills, cells.NO_FILL)
            patches = [
                patch_cell(name, 3, 3, self.frame.fills.get(name, fill))
                for name, fill in fills.items()
            ]
            across = cells.patches(number)[1]
            grid = [patches[i : i + across] for i in range(0, len(patches), across)]
            return table_cell([[table_cell(grid, tight=True), *texts]])
        across = number.shape[-1] if number.shape else len(texts)
        return table_cell([texts[i : i + across] for i in range(0, len(texts), across)], 2)

    def _flag_counts(self, box: Box) -> list[str]:
        return [f"{number:,} {flag}" for flag, number in sorted(box.unit_flags.items())]

    def _flag(self, box: Box) -> str:
        """A flag would give away a gradient on a worksheet, or one that is yet to come."""
        if any(number.id in self.frame.pending for number in self._shown(box.numbers)):
            return ""
        if self.shows_gradients or box.flag == "not finite":
            return box.flag
        return ""

    def _fill(self, box: Box) -> str:
        if (
            not self.outputs.isdisjoint(box.members) and "value" in self.scene.legend
        ):  # a bare model has no output
            return ROOT_FILL
        return FILLS.get(box.kind, "white")

    def _shows_name(self, weight: Parameter) -> bool:
        tied = weight.node is not None and self.weight_uses[weight.node] > 1
        return weight.named or tied or self.style.all_names

    def _title(self, box: Box) -> str:
        name = box.name if box.named or self.style.all_names or box in self.far_sources else ""
        if box.kind == "neuron":
            return f"{name} = {box.operation}(z)" if box.operation != "linear" else f"{name} = z"
        separator = " = " if box.spelt_out else ": "
        return separator.join(part for part in (name, box.operation) if part)

    def _shown(self, numbers: Iterable[Number]) -> list[Number]:
        return [n for n in numbers if self.style.grads or n.kind in ("parameter", "value")]

    def _number(self, number: Number, padding: int = 1) -> Cell:
        ((name, text),) = cells.cell_texts(number, self.style.digits).items()
        return self._text(number, name, text, padding)

    def _text(self, number: Number, name: str, text: str, padding: int) -> Cell:
        colour = COLOURS[number.kind]
        if self.style.grads == "blank" and number.kind in ("grad", "local"):
            return box_cell(*_BLANK, outline=colour, fill="white")
        is_rewritten = name != number.id and name in self.frame.texts
        if name in self.frame.pending or (number.id in self.frame.pending and not is_rewritten):
            return text_cell(name, NOT_YET, MUTED, padding=padding)
        text = self.frame.texts.get(name) or text
        return text_cell(name, text, colour, _face(number.kind), padding=padding)


def number_texts(scene: Scene, style: Style) -> dict[str, str]:
    """Each number as the finished picture shows it, by its id."""
    texts = (cells.cell_texts(number, style.digits) for number in scene.numbers)
    return {name: text for found in texts for name, text in found.items()}


def caption_lines(caption: str) -> list[str]:
    return [part for line in caption.splitlines() for part in _wrap(line) or [""]]


def _face(kind: str) -> Face:
    return "oblique" if kind == "grad" else "regular"


def _is_alarm(flag: str) -> bool:
    return flag.startswith("not finite")


def _wrap(text: str, most_lines: int = _MOST_LINES) -> list[str]:
    return textwrap.wrap(printable(text), LONGEST_LINE, max_lines=most_lines, placeholder=" …")


def _one_line(text: str) -> str:
    return "".join(_wrap(text, most_lines=1))
