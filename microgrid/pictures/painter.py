"""Deciding what each box, each edge and the footer of a picture shows, as DOT attributes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from copy import copy
from functools import cached_property

from microgrid.pictures import cells, wording
from microgrid.pictures.block_layout.compactness import FULL_DETAIL, Fit, Form
from microgrid.pictures.block_layout.plan import Plan, is_planned
from microgrid.pictures.labels import (
    Cell,
    Rows,
    centred,
    empty_cell,
    label,
    table_cell,
    text_cell,
    text_lines,
)
from microgrid.pictures.style import (
    ACTIVE,
    ACTIVE_FILL,
    ALARM,
    ALARM_FILL,
    CLUSTER_FILL,
    COLOURS,
    FILLS,
    FINISHED,
    FLAG_FILLS,
    INK,
    LINE,
    MUTED,
    ROOT_FILL,
    RULE,
    Frame,
    Style,
    caption_lines,
    face_of,
    one_line,
    wrap,
)
from microgrid.pictures.tables import Row, Tables, hides_shape, shape_text, with_shares
from microgrid.scene.extent import far_edges
from microgrid.scene.scene import SATURATED, Box, Edge, Number, Parameter, Scene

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
_HEAT_MAPS = "In a heat map, blue and orange are above 0, and grey and green below."
_RULES = {
    "reverse": "rule for the gradient that goes back",
    "forward": "rule for the tangent that goes on",
}
_LONGEST_NAME = 32  # characters, before a rule
_RULE_LINE = 28
_MOST_RULES = 3  # on one arrow


class Painter:
    """Produces the DOT attributes of each box and edge of a scene, for one frame."""

    def __init__(self, scene: Scene, style: Style, frame: Frame, fit: Fit = FULL_DETAIL) -> None:
        self.scene, self.style, self.frame, self.fit = scene, style, frame, fit
        self.plan = Plan(scene) if is_planned(scene) else None
        self.tables = Tables(style, frame)
        self.shows_gradients = style.grads in (True, "stored")
        self.outputs = set(scene.graph.outputs)
        self.far_edges = set() if self.plan else far_edges(scene)
        self.far_sources = {edge.source for edge in self.far_edges}
        self.weight_uses = Counter(edge.weight.node for edge in scene.edges if edge.weight)
        self._rules = {x: wording.rules(scene, x) for x in scene.edges if self.shows_gradients}
        self._first_with_source = {box.source: box for box in reversed(scene.boxes)}
        self._tables: dict[tuple[Box, Form], Cell] = {}
        self._footnote_marks, self._footnotes = self._number_long_rules()

    def fitted(self, fit: Fit) -> "Painter":
        """Return a copy of this painter at the level of detail `fit`, sharing its cached tables."""
        other = copy(self)
        other.fit = fit
        other._footnote_marks, other._footnotes = other._number_long_rules()
        return other

    def form(self, box: Box) -> Form:
        """Return how a box shows its numbers: "numbers", "shares", "maps" or "shapes".

        That is digits, digits with each use's share of a gradient, small heat maps, or shapes
        alone.
        """
        if not self.style.numbers:
            return "shapes"
        form = self.fit.compactness.form(box) if self.style.grads != "blank" else "numbers"
        # A pass that is stepped through writes each entry, and adds the shares up as it goes.
        if self.frame is not FINISHED and form != "shapes":
            return "numbers"
        return "numbers" if form == "shares" and self.style.grads is not True else form

    def box(self, box: Box) -> Attributes:
        """Return the DOT attributes of a box: its label, its fill and its outline."""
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
        """Return the DOT attributes of an edge's line, which is highlighted if it is active."""
        return {"color": ACTIVE, "penwidth": "2.5"} if edge.id in self.frame.active else {}

    def edge_label(self, edge: Edge) -> Attributes:
        """Return the DOT `label` attribute of an edge, or no attribute if it shows nothing."""
        rows = self.edge_rows(edge)
        return {"label": label(rows)} if rows else {}

    def edge_rows(self, edge: Edge) -> Rows:
        """Return the rows of an edge's label, or [] if the label goes inside its source box.

        An edge from a cluster names its source box.
        """
        if self._is_boxed(edge):
            return []
        is_from_cluster = self.plan and len(self.plan.group_of[edge.source]) > 1
        return self._label_rows(edge, edge.source.name if is_from_cluster else "")

    def _is_boxed(self, edge: Edge) -> bool:
        """Whether an edge's label goes inside its source box, for lack of room on its arrow."""
        if self.plan is None:
            return False
        source, target = self.plan.group_of[edge.source], self.plan.group_of[edge.target]
        return edge in self.fit.boxed or len(source) > _MOST_RULES or len(target) > 1

    def _label_rows(self, edge: Edge, caption: str) -> Rows:
        """Build the rows with an edge's rules and then its numbers, the first after `caption`."""
        numbers = self.tables.shown(edge.numbers)
        rows: list[tuple[str, Row]] = []
        for name, rule in self._shown_rules(edge):
            for line in wording.formula_lines(self._footnote_marks.get(rule, rule), _RULE_LINE):
                text = text_cell(f"{edge.id}-rule{len(rows) or ''}", line, COLOURS["local"])
                rows.append((name, [text]))
                name = ""
        if numbers:
            rows.append(("", [x for number in numbers for x in self.tables.texts(number, 2)]))
        for i, (name, row) in enumerate(rows):
            if said := one_line(f"{name} {'' if i else caption}".strip(), _LONGEST_NAME):
                row.insert(0, text_cell(f"{edge.id}-from{i or ''}", f"{said}:", MUTED, margin=4))
        return [[centred(row)] for _, row in rows]

    def _number_long_rules(self) -> tuple[dict[str, str], list[str]]:
        """Return a dict from each long gradient rule to its footnote mark, and the footnotes."""
        rules = (rule for edge in self.scene.edges for _, rule in self._shown_rules(edge))
        return wording.footnotes(rules, self.fit.compactness.longest_rule)

    def _shown_rules(self, edge: Edge) -> list[tuple[str, str]]:
        """List an edge's gradient rules as (array's name, formula) pairs.

        There are none if gradients are hidden, or if the edge's local gradient says the same.
        """
        is_said = any(number.kind == "local" for number in self.tables.shown(edge.numbers))
        # A local gradient multiplies the box's own gradient, and not a δ inside its activation.
        has_inner_delta = edge.target.formula is not None and edge.target.formula.last is not None
        return [] if is_said and not has_inner_delta else self._rules.get(edge, [])

    def cluster(self) -> Attributes:
        """Return the DOT attributes of the outline around a cluster of boxes."""
        return {"label": "", "style": "rounded,filled", "fillcolor": CLUSTER_FILL, "color": RULE}

    def tag(self, edge: Edge) -> Attributes:
        """Return the DOT attributes of the node that shows an edge's weight and its gradient."""
        row = []
        for number in self.tables.shown(edge.numbers):
            row += self.tables.texts(number, padding=3)
            if number.key == "weight-share":
                row.append(text_cell(f"{number.id}-of", "of", MUTED, padding=0))
        if edge.weight and self._shows_name(edge.weight):
            name = one_line(edge.weight.name)
            row.insert(0, text_cell(f"{edge.id}-weight-caption", name, MUTED, padding=3))
        return {"label": label([row]), "shape": "plain"}

    def repeated_source(self, edge: Edge) -> Attributes:
        """Return the DOT attributes of a dotted box that repeats the name of a distant source."""
        name = text_cell(f"{edge.id}-source-title", one_line(edge.source.name), MUTED, "bold")
        return {"label": label([[name]]), "style": "rounded,dotted", "color": LINE, "width": "0.3"}

    def footer(self) -> Rows:
        """Build the rows beneath the picture: footnotes, the legend, notes and the caption."""
        lines = [empty_cell(self.frame.width, 6)]
        lines += text_lines("rule", self._footnotes, COLOURS["local"])
        if legend := self._legend():
            lines.append(table_cell([legend], spacing=1, side="center"))
        notes = [line for note in self._notes() for line in wrap(note)]
        lines += text_lines("note", notes, MUTED)
        lines += text_lines("caption", caption_lines(self.frame.caption), INK)
        return [[line] for line in lines]

    def _legend(self) -> list[Cell]:
        """Build the legend, with a cell in its own colour for each kind of number that shows."""
        kinds = {number.kind for number in self._all_numbers()}
        meanings = {kind: text for kind, text in self.scene.legend.items() if kind in kinds}
        if any(map(self._shown_rules, self.scene.edges)):
            rules = _RULES[self.scene.graph.mode]
            meanings["local"] = ", ".join(filter(None, [meanings.get("local"), rules]))
        return [
            text_cell(f"legend-{kind}", f"  {meaning}  ", COLOURS[kind], face_of(kind))
            for kind, meaning in meanings.items()
        ]

    def _notes(self) -> list[str]:
        """List the notes beneath the picture, which explain whatever special marks it has."""
        notes = list(self.scene.notes)
        if not self.style.numbers:
            return notes if self.scene.trail else []
        is_reverse = self.scene.graph.mode == "reverse"
        if is_reverse and self.shows_gradients:
            keys = {number.key for number in self.scene.numbers}
            notes += [note for key, note in _HOW_TO_READ.items() if key in keys]
        forms = {box: self.form(box) for box in self.scene.boxes}
        has_small_maps = any(x.shape for box in forms if forms[box] == "maps" for x in box.numbers)
        if has_small_maps or any(map(cells.is_heat_map, self._all_numbers())):
            notes.append(_HEAT_MAPS)
        if not self.shows_gradients:
            return notes
        inputs = [x for x in forms if x.kind == "input" and forms[x] != "shapes"]
        shared = (x for x in inputs if _is_large(x) and len(self._uses[x]) > 1)
        if is_reverse and inputs and (self.scene.trail or any(shared)):
            notes.append("An input's gradient is the sum over all its uses.")
        shown = {flag for box in self.scene.boxes for flag in (box.flag, *box.unit_flags)}
        flags = [f"{flag}: {meaning}" for flag, meaning in FLAG_MEANINGS.items() if flag in shown]
        said = "; ".join(flags)
        return [*notes, said if is_reverse else said.replace("gradient", "tangent")]

    def _numbers(self, box: Box) -> list[Number]:
        """List the numbers that a box shows in its current form."""
        return [] if self.form(box) == "shapes" else self.tables.shown(cells.shown_numbers(box))

    def _all_numbers(self) -> Iterator[Number]:
        """Yield every number that the picture shows, in boxes and on edges."""
        for box in self.scene.boxes:
            yield from self._numbers(box)
        for edge in self.scene.edges:
            yield from self.tables.shown(edge.numbers)

    def rows(self, box: Box) -> Rows:
        """Build the rows of a box's label."""
        return [[cell] for cell in self._lines(box)]

    def _lines(self, box: Box) -> Iterator[Cell]:
        """Yield a box's lines: its title, source code, remarks, numbers, rules and flag."""
        flag, width = self._flag(box), self.fit.compactness.line
        title, code = wording.heading(
            box, self._name(box), self._first_with_source[box.source] is not box
        )
        lines = wording.formula_lines(title, width) if box.kind == "block" else wrap(title)
        *first, last = [
            text_cell(f"{box.id}-title{i or ''}", line, INK, "bold")
            for i, line in enumerate(lines or [""])
        ]
        yield from first
        marks = self._marks(box)
        if title or marks:
            yield centred([last, *marks])
        yield from text_lines(f"{box.id}-source", wording.formula_lines(code, width), MUTED)
        yield from text_lines(f"{box.id}-holds", self._remarks(box), MUTED)
        if self._numbers(box):
            yield self._table(box)
        for edge in filter(self._is_boxed, self._uses[box]):
            yield from (cell for (cell,) in self._label_rows(edge, f"via {edge.target.name}"))
        if text := self.frame.texts.get(f"{box.id}-flag", flag):
            yield text_cell(f"{box.id}-flag", text, ALARM if _is_alarm(flag) else INK)

    @cached_property
    def _uses(self) -> dict[Box, list[Edge]]:
        """The edges that leave each box."""
        uses = defaultdict[Box, list[Edge]](list)
        for edge in self.scene.edges:
            uses[edge.source].append(edge)
        return uses

    def _table(self, box: Box) -> Cell:
        """Build the table of a box's numbers, in its current form."""
        form, numbers = self.form(box), self._numbers(box)
        if (box, form) not in self._tables:
            if form == "shares" and box.kind == "input":
                numbers = with_shares(box, numbers, self._uses[box])
            draw = self.tables.small_maps if form == "maps" else self.tables.table
            self._tables[box, form] = draw(numbers)
        return self._tables[box, form]

    def _marks(self, box: Box) -> Row:
        """Build the marks after a box's title: its shape if not evident, and ⊞ if it opens."""
        marks, values = {}, _own_values(box)
        if len(values) == 1 and values[0].shape and not values[0].caption:
            is_hidden = hides_shape(values[0]) or self.form(box) in ("maps", "shapes")
            marks = {"shape": f"({shape_text(values[0])})"} if is_hidden else {}
        if box.inside and self.style.numbers:
            marks["opens"] = "⊞"
        return [text_cell(f"{box.id}-{key}", f"\u00a0{x}", MUTED) for key, x in marks.items()]

    def _remarks(self, box: Box) -> Iterator[str]:
        """Yield the grey lines beneath a box's title, such as its shapes or its dead neurons."""
        yield from box.holds
        if self.style.numbers:
            yield from (f"{count:,} {flag}" for flag, count in sorted(box.unit_flags.items()))
        if self.form(box) == "shapes":
            remarks = wording.shapes([x for x in _own_values(box) if x.caption], box.name)
            remarks += wording.definitions(self.scene, box) if self.shows_gradients else []
            for remark in remarks:
                yield from wording.formula_lines(remark, self.fit.compactness.line)
        elif len(cells.shown_numbers(box)) < len(box.numbers):
            yield f"first and last of {len(box.tensors):,}"

    def _flag(self, box: Box) -> str:
        """Return a box's flag, such as "dead", or "" if it would give away a hidden number."""
        numbers = self.tables.shown(box.numbers)
        if not self.style.numbers or any(number.id in self.frame.pending for number in numbers):
            return ""
        if self.shows_gradients or box.flag == "not finite":
            return box.flag
        return ""

    def _fill(self, box: Box) -> str:
        """Choose a box's background colour. Outputs stand out."""
        has_output = "value" in self.scene.legend  # a bare model has none
        if has_output and not self.outputs.isdisjoint(box.members):
            return ROOT_FILL
        return FILLS.get(box.kind, "white")

    def _shows_name(self, weight: Parameter) -> bool:
        """Whether a weight's name shows on its edge, as it does if the user named or tied it."""
        tied = weight.node is not None and self.weight_uses[weight.node] > 1
        return weight.named or tied or self.style.all_names or not self.style.numbers

    def _name(self, box: Box) -> str:
        """Return the name to show on a box, or "" for a generated name that is not needed there."""
        is_all_it_has = not box.operation and self.form(box) == "shapes"
        is_referred_to = self.style.all_names or box in self.far_sources
        return box.name if box.named or is_all_it_has or is_referred_to else ""


def _own_values(box: Box) -> list[Number]:
    """List the values that a box outputs, without those of the symbols in its rules."""
    return [number for number in box.numbers if number.key.startswith("value")]


def _is_large(box: Box) -> bool:
    """Whether a box has a heat map, and so may lack room for each use's share of a gradient."""
    return any(map(cells.is_heat_map, box.numbers))


def _is_alarm(flag: str) -> bool:
    """Whether a flag reports a fault, such as a number that is not finite."""
    return bool(flag) and flag not in FLAG_MEANINGS
