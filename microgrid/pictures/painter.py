"""The look of a scene in DOT: what each box, each edge and the footer holds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import get_args

from microgrid.pictures import cells
from microgrid.pictures.dot import (
    ACTIVE,
    ACTIVE_FILL,
    ALARM,
    ALARM_FILL,
    COLOURS,
    FILLS,
    FINISHED,
    FLAG_FILLS,
    INK,
    LINE,
    MUTED,
    ROOT_FILL,
    RULE,
    TRAY_FILL,
    Frame,
    Style,
    caption_lines,
    face_of,
    one_line,
    wrap,
)
from microgrid.pictures.labels import Cell, Rows, empty_cell, label, table_cell, text_cell
from microgrid.pictures.plan import Plan, is_planned
from microgrid.pictures.tables import Row, Tables, hides_shape, shape_text, with_shares
from microgrid.scene.extent import far_edges
from microgrid.scene.graph import Fault
from microgrid.scene.scene import SATURATED, Box, Edge, Number, Parameter, Scene
from microgrid.symbolic.text import typeset

Attributes = dict[str, str]  # of a node or an edge in DOT

FLAG_MEANINGS = {
    "dead": "slope 0 on every sample here",
    "off": "slope 0 here, so no gradient passes",
    "saturated": f"slope below {SATURATED}",
}
_HOW_TO_READ = {  # by a number's key
    "weight-share": "On a weight, “1 of 3” is this use's share and that sum. A bias's share is δ.",
    "flow": "An edge into several numbers shows the gradient that comes back along it.",
}
_HEAT_MAPS = (
    "A heat map stands beside its range. Blue and orange are above 0, grey and green below."
)
_RULES = {
    "reverse": "rule for the gradient that goes back",
    "forward": "rule for the tangent that goes on",
}
_CODE_LINE, _CODE_LINES = 32, 2  # characters, and lines
_FORMULA_LINE = 36
_MOST_RULES = 3  # on one arrow


class Painter:
    """The DOT attributes of each part of one frame."""

    def __init__(self, scene: Scene, style: Style, frame: Frame) -> None:
        self.scene, self.style, self.frame = scene, style, frame
        self.plan = Plan(scene) if is_planned(scene) else None
        self.tables = Tables(style, frame)
        self.shows_gradients = style.grads in (True, "stored")
        self.outputs = set(scene.graph.outputs)
        self.far_edges = set() if self.plan else far_edges(scene)
        self.far_sources = {edge.source for edge in self.far_edges}
        self.weight_uses = Counter(edge.weight.node for edge in scene.edges if edge.weight)
        self._rows: dict[Box, Rows] = {}

    def box(self, box: Box) -> Attributes:
        flag = self._flag(box)
        look = {
            "label": label(self.rows(box)),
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
        row = self.edge_rows.get(edge)
        return {"label": label([row])} if row else {}

    @cached_property
    def edge_rows(self) -> dict[Edge, Row]:
        """What stands on each edge. One from a tray says which of the tray's boxes it is from."""
        rows = {edge: row for edge in self.scene.edges if (row := self._edge_row(edge))}
        for (source, target), edges in self.plan.arrows.items() if self.plan else ():
            for edge in edges:
                if (len(source) > _MOST_RULES or len(target) > 1) and not edge.numbers:
                    rows.pop(edge, None)
                elif len(source) > 1 and edge in rows:
                    name = one_line(edge.source.name, _CODE_LINE)
                    rows[edge].insert(0, text_cell(f"{edge.id}-from", f"{name}:", MUTED, padding=2))
        return rows

    def _edge_row(self, edge: Edge) -> Row:
        row = [
            x for number in self.tables.shown(edge.numbers) for x in self.tables.texts(number, 2)
        ]
        if edge.rule and self.shows_gradients and not row:
            row = [text_cell(f"{edge.id}-rule", one_line(edge.rule), COLOURS["local"], padding=2)]
        return row

    def tray(self) -> Attributes:
        return {"label": "", "style": "rounded,filled", "fillcolor": TRAY_FILL, "color": RULE}

    def tag(self, edge: Edge) -> Attributes:
        """A weight and its gradient, which the edge runs through."""
        row = []
        for number in self.tables.shown(edge.numbers):
            row += self.tables.texts(number, padding=3)
            if number.key == "weight-share":
                row.append(text_cell(f"{number.id}-of", "of", MUTED, padding=0))
        if edge.weight and self._shows_name(edge.weight):
            name = one_line(edge.weight.name)
            row.insert(0, text_cell(f"{edge.id}-weight-caption", name, MUTED, padding=3))
        return {"label": label([row]), "shape": "plain"}

    def stand_in(self, edge: Edge) -> Attributes:
        """The name of a far-off source."""
        name = text_cell(f"{edge.id}-source-title", one_line(edge.source.name), MUTED, "bold")
        return {"label": label([[name]]), "style": "rounded,dotted", "color": LINE, "width": "0.3"}

    def footer(self) -> Rows:
        """The legend, the notes and the caption."""
        lines = [empty_cell(self.frame.width, 6)]
        if legend := self._legend():
            lines.append(table_cell([legend], spacing=1, side="center"))
        notes = [line for note in self._notes() for line in wrap(note)]
        lines += [text_cell(f"note{i}", line, MUTED) for i, line in enumerate(notes)]
        captions = caption_lines(self.frame.caption)
        lines += [text_cell(f"caption{i}", line, INK) for i, line in enumerate(captions)]
        return [[line] for line in lines]

    def _legend(self) -> list[Cell]:
        kinds = {number.kind for number in self.tables.shown(self.scene.numbers)}
        meanings = {kind: text for kind, text in self.scene.legend.items() if kind in kinds}
        if any(edge.rule and not edge.numbers for edge in self.edge_rows):
            rules = _RULES[self.scene.graph.mode]
            meanings["local"] = ", ".join(filter(None, [meanings.get("local"), rules]))
        return [
            text_cell(f"legend-{kind}", f"  {meaning}  ", COLOURS[kind], face_of(kind))
            for kind, meaning in meanings.items()
        ]

    def _notes(self) -> list[str]:
        notes = list(self.scene.notes)
        is_reverse = self.scene.graph.mode == "reverse"
        if is_reverse and self.shows_gradients:
            keys = {number.key for number in self.scene.numbers}
            notes += [note for key, note in _HOW_TO_READ.items() if key in keys]
        if any(map(cells.is_heat_map, self.scene.numbers)):
            notes.append(_HEAT_MAPS)
        if not self.shows_gradients:
            return notes
        shared = (x for x in self.scene.boxes if _is_large_input(x) and len(self._uses[x]) > 1)
        if is_reverse and (self.scene.trail or any(shared)):
            notes.append("An input's gradient is the sum over all its uses.")
        shown = {flag for box in self.scene.boxes for flag in (box.flag, *box.unit_flags)}
        flags = [f"{flag}: {meaning}" for flag, meaning in FLAG_MEANINGS.items() if flag in shown]
        said = "; ".join(flags)
        return [*notes, said if is_reverse else said.replace("gradient", "tangent")]

    def rows(self, box: Box) -> Rows:
        """All that a box holds."""
        if box not in self._rows:
            self._rows[box] = [[cell] for cell in self._lines(box)]
        return self._rows[box]

    def _lines(self, box: Box) -> Iterator[Cell]:
        numbers, flag = self.tables.shown(cells.shown_numbers(box)), self._flag(box)
        # A pass that is stepped through adds the shares up as it goes.
        if box.kind == "input" and self.style.grads is True and self.frame is FINISHED:
            numbers = with_shares(box, numbers, self._uses[box])
        title, code = self._heading(box)
        *first, last = [
            text_cell(f"{box.id}-title{i or ''}", line, INK, "bold")
            for i, line in enumerate(title or [""])
        ]
        yield from first
        marks = self._marks(box, numbers)
        if title or marks:
            yield table_cell([[last, *marks]], side="center") if marks else last
        yield from (text_cell(f"{box.id}-source{i}", x, MUTED) for i, x in enumerate(code))
        holds = [*box.holds, *self._flag_counts(box)]
        if len(cells.shown_numbers(box)) < len(box.numbers):
            holds.append(f"first and last of {len(box.tensors):,}")
        yield from (text_cell(f"{box.id}-holds{i}", x, MUTED) for i, x in enumerate(holds))
        if numbers:
            yield self.tables.table(numbers)
        if text := self.frame.texts.get(f"{box.id}-flag", flag):
            yield text_cell(f"{box.id}-flag", text, ALARM if _is_alarm(flag) else INK)

    @cached_property
    def _uses(self) -> dict[Box, list[Edge]]:
        uses = defaultdict[Box, list[Edge]](list)
        for edge in self.scene.edges:
            uses[edge.source].append(edge)
        return uses

    def _heading(self, box: Box) -> tuple[list[str], list[str]]:
        """The lines of the title, and those of the user's code beneath it."""
        title = self._title(box)
        variable, assigns, code = box.source.partition(" = ")
        if assigns and not box.spelt_out and box.name.startswith(typeset(variable)):
            return wrap(f"{box.name} = {code}", _CODE_LINE, _CODE_LINES), []
        is_repeat = title.replace(" ", "") == box.source.replace(" ", "")
        lines = wrap(title, _FORMULA_LINE) if box.kind == "block" else wrap(title)
        if is_repeat or not box.source:
            return lines, []
        room = max([_CODE_LINE, *map(len, lines)])
        return lines, [box.source if len(box.source) <= room else f"{box.source[: room - 1]}…"]

    def _marks(self, box: Box, numbers: Sequence[Number]) -> Row:
        """After the title: a shape that is not plain to see, and the sign of a box that opens."""
        marks, values = {}, [number for number in numbers if number.kind == "value"]
        if len(values) == 1 and not values[0].caption and hides_shape(values[0]):
            marks["shape"] = f"({shape_text(values[0])})"
        if box.inside:
            marks["opens"] = "⊞"
        return [text_cell(f"{box.id}-{key}", f"\u00a0{x}", MUTED) for key, x in marks.items()]

    def _flag_counts(self, box: Box) -> list[str]:
        return [f"{number:,} {flag}" for flag, number in sorted(box.unit_flags.items())]

    def _flag(self, box: Box) -> str:
        """A flag would give away a gradient on a worksheet, or one that is yet to come."""
        if any(number.id in self.frame.pending for number in self.tables.shown(box.numbers)):
            return ""
        if self.shows_gradients or box.flag == "not finite":
            return box.flag
        return ""

    def _fill(self, box: Box) -> str:
        has_output = "value" in self.scene.legend  # a bare model has none
        if has_output and not self.outputs.isdisjoint(box.members):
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


def _is_large_input(box: Box) -> bool:
    """Whether it may have no room to show each use's share."""
    return box.kind == "input" and any(map(cells.is_heat_map, box.numbers))


def _is_alarm(flag: str) -> bool:
    return flag in get_args(Fault)
