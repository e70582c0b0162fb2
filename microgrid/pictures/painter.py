"""Deciding what each box, each edge and the footer of a picture shows, as DOT attributes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import chain

from microgrid.pictures import cells, wording
from microgrid.pictures.block_layout.compactness import COMPACTNESSES, FULL_DETAIL, Fit, Form
from microgrid.pictures.block_layout.plan import Plan, is_planned
from microgrid.pictures.labels import Cell, centred, empty_cell, label, text_cell, text_lines
from microgrid.pictures.style import (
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
_HIGHLIGHT = {"color": ACTIVE, "penwidth": "2.5"}
_LONGEST_NAME = 32  # characters, before a rule
_RULE_LINE = 28
_PURPLE = COLOURS["local"]


class Painter:
    """Produces the DOT attributes of each box and edge of a scene, for one frame."""

    def __init__(self, scene: Scene, style: Style, frame: Frame) -> None:
        self.scene, self.style, self.frame = scene, style, frame
        self.plan = Plan(scene) if is_planned(scene) else None
        self.far_edges = set() if self.plan else far_edges(scene)
        self._far_sources = {edge.source for edge in self.far_edges}
        self._tables = Tables(style, frame)
        self._table = cache(self._make_table)
        self._shows_gradients = style.grads in (True, "stored")
        self._outputs = set(scene.graph.outputs if "value" in scene.legend else ())  # of a pass
        self._weight_uses = Counter(edge.weight.node for edge in scene.edges if edge.weight)
        self._first_with_source = {box.source: box for box in reversed(scene.boxes)}
        self._uses = defaultdict[Box, list[Edge]](list)
        for edge in scene.edges:
            self._uses[edge.source].append(edge)
        # The numbers that each edge shows, and each box at the present level of detail.
        self._numbers: dict[Box | Edge, list[Number]] = {
            x: self._shown(x.numbers) for x in scene.edges
        }
        self._rules = {edge: self._shown_rules(edge) for edge in scene.edges}
        self.fit_to(FULL_DETAIL)

    def fit_to(self, fit: Fit) -> None:
        """Set the level of detail at which everything is painted from now on."""
        self._compactness = COMPACTNESSES[fit.level]
        self._boxed = fit.boxed.union(self.plan.unlabelled if self.plan else ())
        self._forms = {box: self._form(box) for box in self.scene.boxes}
        for box, form in self._forms.items():
            self._numbers[box] = [] if form == "shapes" else self._shown(cells.shown_numbers(box))
        rules = (rule for found in self._rules.values() for _, rule in found)
        self._marks, self._footnotes = wording.footnotes(rules, self._compactness.longest_rule)

    def _shown(self, numbers: list[Number]) -> list[Number]:
        """Select the numbers that the style shows: all, none, or all but the gradients."""
        if not self.style.numbers:
            return []
        return [x for x in numbers if self.style.grads or x.kind in ("parameter", "value")]

    def _form(self, box: Box) -> Form:
        """Choose how a box shows its numbers, from the level of detail and the style."""
        if not self.style.numbers:
            return "shapes"
        form = self._compactness.form(box)
        # A pass that is stepped through writes each entry, and adds the shares up as it goes.
        if self.style.grads == "blank" or (self.frame is not FINISHED and form != "shapes"):
            return "numbers"
        return "numbers" if form == "shares" and self.style.grads is not True else form

    def box(self, box: Box) -> Attributes:
        """Return the DOT attributes of a box: its label, its fill and its outline."""
        flag = self._flag(box)
        fill = FILLS.get(box.kind, "white") if self._outputs.isdisjoint(box.members) else ROOT_FILL
        look = {
            "label": label(self.lines(box)),
            "style": "rounded,filled,dashed" if box.kind == "fold" else "rounded,filled",
            "fillcolor": FLAG_FILLS.get(flag, fill),
            "color": LINE,
        }
        if _is_alarm(flag):
            look |= {"color": ALARM, "fillcolor": ALARM_FILL}
        if box.id in self.frame.active:
            look |= _HIGHLIGHT | {"fillcolor": ACTIVE_FILL}
        return look

    def line(self, edge: Edge) -> Attributes:
        """Return the DOT attributes of an edge's line, which is highlighted if it is active."""
        return dict(_HIGHLIGHT) if edge.id in self.frame.active else {}

    def edge_lines(self, edge: Edge) -> list[Cell]:
        """Build the lines of an edge's label. There are none if it goes inside the source's box.

        The edges from a cluster share one arrow. The first has all their lines, with their names.
        """
        if not self.plan:
            return list(self._label(edge, ""))
        source = self.plan.group_of[edge.source]
        edges = self.plan.arrows[source, self.plan.group_of[edge.target]]
        if edge is not edges[0] or edge in self._boxed:
            return []
        return [y for x in edges for y in self._label(x, x.source.name if len(source) > 1 else "")]

    def _label(self, edge: Edge, caption: str) -> Iterator[Cell]:
        """Yield the lines with an edge's rules and then its numbers, the first after `caption`."""
        rows: list[tuple[str, Row]] = []
        for name, rule in self._rules[edge]:
            for line in wording.formula_lines(self._marks.get(rule, rule), _RULE_LINE):
                rows.append((name, [text_cell(f"{edge.id}-rule{len(rows) or ''}", line, _PURPLE)]))
                name = ""
        if numbers := self._numbers[edge]:
            rows.append(("", [x for number in numbers for x in self._tables.texts(number, 2)]))
        for i, (name, row) in enumerate(rows):
            if said := one_line(f"{name} {caption}".strip(), _LONGEST_NAME):
                row.insert(0, text_cell(f"{edge.id}-from{i or ''}", f"{said}:", MUTED, margin=4))
            caption = ""
            yield centred(row)

    def _shown_rules(self, edge: Edge) -> list[tuple[str, str]]:
        """List an edge's gradient rules as (array's name, formula) pairs.

        There are none if gradients are hidden, or if the edge's local gradient says the same.
        """
        is_said = any(number.kind == "local" for number in self._numbers[edge])
        # A local gradient multiplies the box's own gradient, and not a δ inside its activation.
        has_inner_delta = edge.target.formula and edge.target.formula.last is not None
        is_wanted = self._shows_gradients and (has_inner_delta or not is_said)
        return wording.rules(self.scene, edge) if is_wanted else []

    def tag(self, edge: Edge, weight: Parameter) -> Cell:
        """Build the line that shows an edge's weight and its gradient.

        The weight's name shows too, if the user gave it or it stands on several edges.
        """
        row = []
        is_tied = weight.node is not None and self._weight_uses[weight.node] > 1
        if weight.named or is_tied or self.style.all_names or not self.style.numbers:
            row.append(
                text_cell(f"{edge.id}-weight-caption", one_line(weight.name), MUTED, padding=3)
            )
        for number in self._numbers[edge]:
            row += self._tables.texts(number, padding=3)
            if number.key == "weight-share":
                row.append(text_cell(f"{number.id}-of", "of", MUTED, padding=0))
        return centred(row)

    def repeated_source(self, edge: Edge) -> Attributes:
        """Return the DOT attributes of a dotted box that repeats the name of a distant source."""
        name = text_cell(f"{edge.id}-source-title", one_line(edge.source.name), MUTED, "bold")
        return {"label": label([name]), "style": "rounded,dotted", "color": LINE, "width": "0.3"}

    def footer(self) -> list[Cell]:
        """Build the lines beneath the picture: footnotes, the legend, notes and the caption."""
        return [
            empty_cell(0, 6),
            *text_lines("rule", self._footnotes, _PURPLE),
            *self._legend(),
            *text_lines("note", chain(*map(wrap, self._notes())), MUTED),
            *text_lines("caption", caption_lines(self.frame.caption), INK),
        ]

    def _legend(self) -> Iterator[Cell]:
        """Yield the legend, if there is one: each kind of number that shows, in its own colour."""
        kinds = {number.kind for numbers in self._numbers.values() for number in numbers}
        meanings = {kind: text for kind, text in self.scene.legend.items() if kind in kinds}
        if any(self._rules.values()):
            rules = _RULES[self.scene.graph.mode]
            meanings["local"] = ", ".join(filter(None, [meanings.get("local"), rules]))
        if row := [
            text_cell(f"legend-{kind}", f"  {meaning}  ", COLOURS[kind], face_of(kind))
            for kind, meaning in meanings.items()
        ]:
            yield centred(row, spacing=1)

    def _notes(self) -> Iterator[str]:
        """Yield the notes beneath the picture, which explain whatever special marks it has."""
        scene, forms = self.scene, self._forms
        if self.style.numbers or scene.trail:
            yield from scene.notes
        if any(
            cells.is_heat_map(x) or (x.shape and forms[box] == "maps")
            for box in forms
            for x in self._numbers[box]
        ):
            yield _HEAT_MAPS
        if not (self._shows_gradients and self.style.numbers):
            return
        shown = {flag for box in scene.boxes for flag in (box.flag, *box.unit_flags)}
        flags = "; ".join(
            f"{flag}: {text}" for flag, text in FLAG_MEANINGS.items() if flag in shown
        )
        if scene.graph.mode == "forward":
            yield flags.replace("gradient", "tangent")
            return
        keys = {number.key for number in scene.numbers}
        yield from (note for key, note in _HOW_TO_READ.items() if key in keys)
        inputs = (box for box in forms if box.kind == "input" and self._numbers[box])
        if any(scene.trail or (_is_large(box) and len(self._uses[box]) > 1) for box in inputs):
            yield "An input's gradient is the sum over all its uses."
        yield flags

    def lines(self, box: Box) -> list[Cell]:
        """Build the lines of a box's label: its title, code, remarks, numbers, rules and flag."""
        is_repeat = self._first_with_source[box.source] is not box
        title, code = wording.heading(box, self._name(box), is_repeat)
        lines = [
            *self._title(box, title),
            *text_lines(f"{box.id}-source", self._formula(code), MUTED),
            *text_lines(f"{box.id}-holds", self._remarks(box), MUTED),
        ]
        if self._numbers[box]:
            lines.append(self._table(box, self._forms[box]))
        for edge in self._uses[box]:
            if edge in self._boxed:
                lines += self._label(edge, f"via {edge.target.name}")
        flag = self._flag(box)
        if text := self.frame.texts.get(f"{box.id}-flag", flag):
            lines.append(text_cell(f"{box.id}-flag", text, ALARM if _is_alarm(flag) else INK))
        return lines

    def _make_table(self, box: Box, form: Form) -> Cell:
        """Build the table of a box's numbers, in a form that shows some."""
        numbers = self._numbers[box]
        if form == "shares" and box.kind == "input":
            numbers = with_shares(box, numbers, self._uses[box])
        return self._tables.small_maps(numbers) if form == "maps" else self._tables.table(numbers)

    def _title(self, box: Box, title: str) -> list[Cell]:
        """Build a title's lines, ending in the shape if it is not evident, and ⊞ if it opens."""
        lines = self._formula(title) if box.kind == "block" else wrap(title)
        found = [text_cell(f"{box.id}-title{i or ''}", x, INK, "bold") for i, x in enumerate(lines)]
        last = found[-1:]
        match _own_values(box):
            case [value] if value.shape and not value.caption:
                if hides_shape(value) or self._forms[box] in ("maps", "shapes"):
                    last.append(text_cell(f"{box.id}-shape", f"\u00a0({shape_text(value)})", MUTED))
        if box.inside and self.style.numbers:
            last.append(text_cell(f"{box.id}-opens", "\u00a0⊞", MUTED))
        return [*found[:-1], centred(last)] if last else []

    def _formula(self, text: str) -> list[str]:
        """Break a formula into lines, as long as the level of detail allows."""
        return wording.formula_lines(text, self._compactness.line)

    def _remarks(self, box: Box) -> Iterator[str]:
        """Yield the grey lines beneath a box's title, such as its shapes or its dead neurons."""
        yield from box.holds
        if self.style.numbers:
            yield from (f"{count:,} {flag}" for flag, count in sorted(box.unit_flags.items()))
        if self._forms[box] == "shapes":
            remarks = wording.shapes([x for x in _own_values(box) if x.caption], box.name)
            if self._shows_gradients:
                remarks += wording.definitions(self.scene, box)
            yield from chain(*map(self._formula, remarks))
        elif cells.shown_numbers(box) != box.numbers:
            yield f"first and last of {len(box.tensors):,}"

    def _flag(self, box: Box) -> str:
        """Return a box's flag, such as "dead", or "" if it would give away a hidden number."""
        is_known = self.style.numbers and all(x.id not in self.frame.pending for x in box.numbers)
        return box.flag if is_known and (self._shows_gradients or box.flag == "not finite") else ""

    def _name(self, box: Box) -> str:
        """Return the name to show on a box, or "" for a generated name that is not needed there."""
        is_all_it_has = not box.operation and self._forms[box] == "shapes"
        is_referred_to = self.style.all_names or box in self._far_sources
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
