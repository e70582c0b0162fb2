"""The scenes of `detail="blocks"`, and opening their boxes.

A box that `open=` names opens in place if the result fits, and is otherwise shown alone. A box of
the user's code that would hide its rules opens automatically, where there is room.
"""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from microgrid.core.blocks import Source
from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import Cut
from microgrid.scene.inference.dots import inside_dot, lone_dot
from microgrid.scene.names import Names
from microgrid.scene.presenters import present
from microgrid.scene.scene import Box, Scene
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, block_of, kind_of, members_of
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import typeset
from microgrid.symbolic.writer import Writer

_MOST_SUGGESTED = 12
_LONGEST_RULE, _LONGEST_PRINTED = 36, 80  # characters
_CODE = ("line", "call", "turn")


class Room(NamedTuple):
    """The most that a scene may hold."""

    steps: int  # boxes other than inputs
    arrows: int


_IN_A_PICTURE = Room(steps=18, arrows=40)  # more cannot be read in a notebook's cell
_ON_PAPER = Room(steps=80, arrows=400)


@dataclass(eq=False)
class Zoom:
    """One scene of blocks: the inside of `focus` or the whole graph, with some parts opened."""

    structure: Structure
    focus: Item | None = None  # a Value here is a dot
    opened: frozenset[Item] = frozenset()
    trail: tuple[str, ...] = ()
    outer: Names | None = None  # of the scene that this one was opened from
    repeats: frozenset[Item] = frozenset()  # closed, beside one like them that shows their rules

    @functools.cached_property
    def _contents(self) -> tuple[Cut, Structure]:
        if isinstance(self.focus, Value):
            return inside_dot(self.structure, self.focus)
        return self.structure.outline.cut(self.focus, self.opened), self.structure

    @functools.cached_property
    def assembly(self) -> Assembly:
        return Assembly(*self._contents, worked=True, outer=self.outer)

    def fits(self, room: Room) -> bool:
        items = self._contents[0].inputs
        steps = sum(kind_of(x) not in ("input", "constant") for x in items)
        return steps <= room.steps and sum(map(len, items.values())) <= room.arrows

    @functools.cached_property
    def closed(self) -> dict[Item, Box]:
        """The boxes that can be opened, by their items."""
        return {
            item: box
            for item, box in self.assembly.boxes.items()
            if box.kind == "block" or (box.kind == "op" and self._dot(item))
            if not isinstance(self.focus, Value)
        }

    def _dot(self, item: Item) -> Value | None:
        return lone_dot(self.structure.graph, item)

    @functools.cached_property
    def scene(self) -> Scene:
        scene = present(self.assembly, without_rules=self.repeats)
        scene.trail, scene.seeded = self.trail, self._seeded
        for item, box in self.closed.items():
            box.inside = functools.partial(self._scene_inside, item)
        if self.trail:
            scene.notes = [f"Inside {' › '.join(self.trail)}."]
        return scene

    def _seeded(self, source: Value) -> Scene:
        return replace(self, structure=self.structure.seeded(source)).scene

    def _scene_inside(self, item: Item) -> Scene:
        return self.into(item).scene

    def into(self, item: Item) -> "Zoom":
        """Return the zoom that shows only the inside of this item."""
        trail = (*self.trail, self.closed[item].name)
        return Zoom(self.structure, self._dot(item) or item, trail=trail, outer=self.assembly.names)

    def in_place(self, items: Iterable[Item]) -> "Zoom":
        """Return this zoom with these items opened where they stand."""
        return replace(self, opened=self.opened.union(items), outer=self.assembly.names)

    def with_rules(self, room: Room) -> "Zoom":
        """Return a zoom with boxes of code opened where they hide gradient rules, within `room`.

        Of the boxes that a loop repeats, all open if they fit. If not, and they lack rules, just
        the middle one opens.
        """
        zoom, tried = self, set[Item]()
        while waiting := [x for x in zoom._hiding_rules() if x not in tried]:
            likeness = self.structure.outline.likeness
            repeats = [x for x in waiting if likeness(x) == likeness(waiting[0])]
            tried.update(repeats)
            middle = repeats[(len(repeats) - 1) // 2]
            every = zoom.in_place(repeats)
            one = replace(zoom.in_place([middle]), repeats=zoom.repeats.union(repeats))
            # One open repeat explains the others too, so it is worth more arrows.
            roomier = room._replace(arrows=room.arrows * (2 if repeats[1:] else 1))
            if every.fits(room):
                zoom = every
            elif zoom._lacks_rules(repeats) and one.fits(roomier):
                zoom = one
        return zoom

    def _lacks_rules(self, items: Sequence[Item]) -> bool:
        """Check whether an arrow into one of these boxes has no rule, or one too long to print."""
        boxes = {self.closed[x] for x in items}
        edges = (x for x in self.scene.edges if x.target in boxes and x.source.kind != "constant")
        return any(
            not x.rules or any(_is_long(rule, _LONGEST_PRINTED) for rule in x.rules.values())
            for x in edges
        )

    def _hiding_rules(self) -> list[Item]:
        """Return the closed boxes of code that are worth opening to show their gradient rules.

        They lack a rule, or have a long one and lines inside, or are a lone call such as
        `model(x)`.
        """
        code = [x for x in self.closed if _is_code(x)]
        if not code:
            return []
        calls = [x for x in code if any(y.kind == "call" for y in _parts(x))]
        lone = [x for x in calls if len(calls) == 1 and _has_lines(x)]
        edges = [x for x in self.scene.edges if x.source.kind != "constant" and x.local is None]
        has_gradient = self.structure.graph.has_gradient
        bare = {x.target for x in edges if not (x.rules if has_gradient else x.target.formula)}
        wordy = {x.target for x in edges if any(map(_is_long, x.rules.values()))}
        return [
            x
            for x in code
            if x in lone
            or (box := self.closed[x]) in bare
            or (box in wordy and _has_inner_lines(x))
        ]

    def opening(self, name: str, may_zoom: bool) -> "Zoom":
        """Return a zoom with the boxes called `name` opened, and any boxes around them.

        With `may_zoom`, a box too large to open in place is shown alone. Raise LookupError if no
        box has the name.
        """
        wanted, zoom = _normalized(name), self
        while not (found := zoom._called(wanted)):
            around = [part for part in zoom.closed if zoom._hides(part, wanted)]
            if not around and (lines := [x for x in zoom.closed if _calls(x, name)]):
                return zoom._after(lines, may_zoom)
            around = around or [
                x for x in zoom.closed if any(_calls(y, name) for y in _inner_parts(x))
            ]
            if not around:
                raise LookupError(name)
            zoom = zoom._after(around, may_zoom)
        return zoom._after(found, may_zoom)

    def _after(self, items: Sequence[Item], may_zoom: bool) -> "Zoom":
        """Return a zoom with these items opened in place, or with only the first one's inside.

        The latter is for items that do not fit, if `may_zoom`, and for a dot product, whose terms
        are not among the graph's own nodes.
        """
        if all(map(self._dot, items)) and (may_zoom or isinstance(items[0], Value)):
            return self.into(items[0])
        wider = self.in_place(items)
        return wider if wider.fits(_IN_A_PICTURE) or not may_zoom else self.into(items[0])

    def _called(self, wanted: str) -> list[Item]:
        """Return the closed items whose title, block or output has the `wanted` name."""
        names = self.assembly.names
        closed = self.closed.items()
        by_title = [part for part, box in closed if _normalized(box.name) == wanted]
        by_output = [
            part
            for part, box in closed
            if any(
                wanted in (_normalized(names.of_tensor(x)), _normalized(x.label))
                for x in box.tensors
            )
            or (box.node is not None and _normalized(names.labels[box.node]) == wanted)
        ]
        by_block = [part for part in self.closed if _has_block(_wrappers(part), wanted)]
        return by_title or by_block or by_output

    def _hides(self, item: Item, wanted: str) -> bool:
        """Check whether a block or a node with the `wanted` name lies inside this item."""
        labels = self.structure.labels
        if _has_block(_inner_parts(item), wanted):
            return True
        return not self._dot(item) and wanted in map(
            _normalized, {labels[x] for x in members_of(item)}
        )


def opened_scene(structure: Structure, names: Sequence[str], on_paper: bool) -> Scene:
    """Return the scene of blocks with the boxes in `names` opened; an unknown name is a ValueError.

    Boxes that hide their rules open too where there is room, and there is more `on_paper`.
    """
    failures = []
    top = Zoom(structure)
    # A name is that of a box in the picture, or else of one that opened by itself.
    pictured = top if on_paper and not names else top.with_rules(_IN_A_PICTURE)
    for zoom, may_zoom in product([pictured, top], [True, False]):
        try:
            for name in names:
                zoom = zoom.opening(name, may_zoom)
        except LookupError as error:
            failures.append((error.args[0], zoom))
        else:
            return (zoom.with_rules(_ON_PAPER) if on_paper else zoom).scene
    missing, stuck = failures[0]
    known = [box.name for box in stuck.closed.values()]
    known.sort(
        key=lambda x: -difflib.SequenceMatcher(None, _normalized(x), _normalized(missing)).ratio()
    )
    listed = ", ".join(map(repr, known[:_MOST_SUGGESTED]))
    advice = f"These do: {listed}" if known else ""
    raise ValueError(f"open has {missing!r}, and no box of that name opens. {advice}".strip())


def _parts(item: Item) -> Iterator[Part]:
    return item.parts() if isinstance(item, Part) else iter(())


def _wrappers(item: Item) -> Iterator[Part]:
    """Yield a part and its chain of only children, such as a line and its one call."""
    while isinstance(item, Part):
        yield item
        item, *others = item.children
        if others:
            return


def _inner_parts(item: Item) -> list[Part]:
    return list(_parts(item))[1:]


def _has_block(parts: Iterable[Part], wanted: str) -> bool:
    """Check whether any of these parts is a recorded block with the `wanted` name."""
    return any(x.block and _normalized(x.block.name) == wanted for x in parts)


def _is_code(item: Item) -> bool:
    """Check whether an item is a line, call or turn with blocks inside. A gate does not count."""
    wrappers = list(_wrappers(item))
    is_recorded = bool(wrappers) and all(x.kind in _CODE for x in wrappers)
    return is_recorded and any(isinstance(x, Part) for x in wrappers[-1].children)


def _has_lines(item: Item) -> bool:
    """Check whether an item is, or merely wraps, a call or a turn as opposed to a single line."""
    *_, innermost = _wrappers(item)
    return innermost.kind != "line"


def _has_inner_lines(item: Item) -> bool:
    """Check whether an item would open into further lines of code."""
    return any(x.kind == "line" for x in _inner_parts(item))


def _is_long(rule: Term, characters: int = _LONGEST_RULE) -> bool:
    return len(Writer().maths(rule)) > characters


def _calls(item: Item, name: str) -> bool:
    """Check whether an item is a line whose text calls `name`, such as a lambda or `model.step`."""
    line = getattr(block_of(item), "detail", None)
    call = rf"(?<!\w){re.escape(name)}\("
    return isinstance(line, Source) and bool(name and re.search(call, line.text))


def _normalized(name: str) -> str:
    """Normalize a name, so that h⁽²⁾ matches h(2), x₁ matches x_1, and α matches alpha."""
    letters = unicodedata.normalize("NFKC", typeset(name))
    return letters.replace(" ", "").replace("_", "")
