"""The scenes of `detail="blocks"`, and opening their boxes.

A box that `open=` names opens in place if the result fits, and is otherwise shown alone. A box of
the user's code that would hide its rules opens automatically, where there is room.
"""

import difflib
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import Cut
from microgrid.scene.inference.dots import inside_dot, lone_dot
from microgrid.scene.names import Names
from microgrid.scene.outline import Outline
from microgrid.scene.presenters import present
from microgrid.scene.scene import Box, Scene
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, block_of, kind_of, members_of
from microgrid.symbolic.text import typeset
from microgrid.symbolic.writer import Writer

_MOST_SUGGESTED = 12
_LONGEST_RULE, _LONGEST_PRINTED = 36, 80  # characters
_CALLED = re.compile(r"(?<!\w)(?=(\w[\w.\[\]]*)\()")  # both `model.step` and `step`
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

    outline: Outline
    structure: Structure  # the outline's own, or its copy in forward mode
    focus: Item | None = None  # a Value here is a dot
    opened: frozenset[Item] = frozenset()
    trail: tuple[str, ...] = ()
    outer: Names | None = None  # of the scene that this one was opened from
    repeats: frozenset[Item] = frozenset()  # closed, beside one like them that shows their rules

    @functools.cached_property
    def _contents(self) -> tuple[Cut, Structure]:
        if isinstance(self.focus, Value):
            return inside_dot(self.structure, self.focus)
        return self.outline.cut(self.focus, self.opened), self.structure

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
        scene.trail = self.trail
        scene.seeded = lambda source: replace(self, structure=self.structure.seeded(source)).scene
        for item, box in self.closed.items():
            box.inside = functools.partial(lambda x: self.into(x).scene, item)
        if self.trail:
            scene.notes.insert(0, f"Inside {' › '.join(self.trail)}.")
        return scene

    def into(self, item: Item) -> "Zoom":
        """Return the zoom that shows only the inside of this item."""
        trail = (*self.trail, self.closed[item].name)
        focus, outer = self._dot(item) or item, self.assembly.names
        return Zoom(self.outline, self.structure, focus, trail=trail, outer=outer)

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
            likeness = self.outline.likeness
            repeats = [x for x in waiting if likeness(x) == likeness(waiting[0])]
            tried.update(repeats)
            middle = repeats[(len(repeats) - 1) // 2]
            every = zoom.in_place(repeats)
            one = replace(zoom.in_place([middle]), repeats=zoom.repeats.union(repeats))
            # One open repeat explains the others too, so it is worth more arrows.
            roomier = room._replace(arrows=room.arrows * (2 if repeats[1:] else 1))
            if every.fits(room):
                zoom = every
            elif any(zoom._lacks_rules(x, _LONGEST_PRINTED) for x in repeats) and one.fits(roomier):
                zoom = one
        return zoom

    def _lacks_rules(self, item: Item, longest: int) -> bool:
        """Check whether an arrow into this box has neither a local gradient nor a rule.

        A rule of over `longest` characters counts as none, if the box has lines to shorten it.
        """
        box = self.closed[item]
        into = (x for x in self.scene.edges if x.target is box and x.source.kind != "constant")
        edges, has_gradient = [x for x in into if x.local is None], self.scene.graph.has_gradient
        if not all(x.rules if has_gradient else box.formula for x in edges):
            return True
        is_long = (len(Writer().maths(rule)) > longest for x in edges for rule in x.rules.values())
        return any(x.kind == "line" for x in _parts(item)[1:]) and any(is_long)

    def _hiding_rules(self) -> list[Item]:
        """Return the closed boxes of code that lack rules, or are a lone call, as `model(x)` is."""
        code = list(filter(_is_code, self.closed))
        calls = [x for x in code if any(y.kind == "call" for y in _parts(x))]
        return [
            x
            for x in code
            if (calls == [x] and _wrappers(x)[-1].kind != "line")
            or self._lacks_rules(x, _LONGEST_RULE)
        ]

    def opening(self, name: str, may_zoom: bool) -> "Zoom":
        """Return a zoom with the boxes called `name` opened, and any boxes around them.

        With `may_zoom`, a box too large to open in place is shown alone. Raise LookupError if no
        box has the name.
        """

        def having(names_of: Callable[[Item], set[str]]) -> list[Item]:
            return [x for x in self.closed if _normalized(name) in map(_normalized, names_of(x))]

        if found := having(lambda x: {self.closed[x].name}) or having(self._other_names):
            return self._after(found, may_zoom)
        if not (found := having(self._inner_names)):
            raise LookupError(name)
        zoom = self._after(found, may_zoom)
        with suppress(LookupError):  # a call's inside may be in view already
            zoom = zoom.opening(name, may_zoom)
        return zoom

    def _other_names(self, item: Item) -> set[str]:
        """Return the other names that a box goes by: those of its blocks and of its outputs."""
        box, names = self.closed[item], self.assembly.names
        return {
            *(x.block.name for x in _wrappers(item) if x.block),
            *(name for x in box.tensors for name in (names.of_tensor(x), x.label)),
            *map(names.labels.__getitem__, box.outputs),
        }

    def _inner_names(self, item: Item) -> set[str]:
        """Return the names of all that a box holds, and of what its lines call, as `model.step`."""
        found = set(map(self.structure.labels.__getitem__, members_of(item)))
        for block in filter(None, map(block_of, _parts(item))):
            found.update([block.name], _CALLED.findall(getattr(block.detail, "text", "")))
        return found

    def _after(self, items: Sequence[Item], may_zoom: bool) -> "Zoom":
        """Return a zoom with these items opened in place, or with only the first one's inside.

        The latter is for items that do not fit, if `may_zoom`, and for a dot product, whose terms
        are not among the graph's own nodes.
        """
        if all(map(self._dot, items)) and (may_zoom or isinstance(items[0], Value)):
            return self.into(items[0])
        wider = self.in_place(items)
        return wider if wider.fits(_IN_A_PICTURE) or not may_zoom else self.into(items[0])


def opened_scene(structure: Structure, names: Sequence[str], on_paper: bool) -> Scene:
    """Return the scene of blocks with the boxes in `names` opened; an unknown name is a ValueError.

    Boxes that hide their rules open too where there is room, and there is more `on_paper`.
    """
    failures = []
    top = Zoom(Outline(structure), structure)
    # A name is that of a box in the picture, or else of one that opened by itself.
    pictured = top if on_paper and not names else top.with_rules(_IN_A_PICTURE)
    for zoom, may_zoom in product([pictured, top], [True, False]):
        try:
            for name in names:
                zoom = zoom.opening(name, may_zoom)
        except LookupError as error:
            failures.append((error.args[0], zoom))
        else:
            zoom.assembly.cut.check_size("open")
            return (zoom.with_rules(_ON_PAPER) if on_paper else zoom).scene
    missing, stuck = failures[0]
    known = [box.name for box in stuck.closed.values()]
    # The nearest names come first, and those that tie keep the picture's order.
    known.sort(key=lambda x: -difflib.SequenceMatcher(None, x, typeset(missing)).ratio())
    advice = f" These do: {', '.join(map(repr, known[:_MOST_SUGGESTED]))}" if known else ""
    raise ValueError(f"open has {missing!r}, and no box of that name opens.{advice}")


def _parts(item: Item) -> list[Part]:
    """Return a part and all the parts inside it, or [] for a node."""
    return list(item.parts()) if isinstance(item, Part) else []


def _wrappers(item: Item) -> list[Part]:
    """Return a part and its chain of only children, such as a line and its one call."""
    if not isinstance(item, Part):
        return []
    return [item] if item.children[1:] else [item, *_wrappers(item.children[0])]


def _is_code(item: Item) -> bool:
    """Check whether an item is a line, call or turn with blocks inside. A gate does not count."""
    wrappers = _wrappers(item)
    is_recorded = bool(wrappers) and all(x.kind in _CODE for x in wrappers)
    return is_recorded and any(isinstance(x, Part) for x in wrappers[-1].children)


def _normalized(name: str) -> str:
    """Normalize a name, so that h⁽²⁾ matches h(2), x₁ matches x_1, and α matches alpha."""
    letters = unicodedata.normalize("NFKC", typeset(name))
    return letters.replace(" ", "").replace("_", "")
