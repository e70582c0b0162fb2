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

from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import Cut
from microgrid.scene.inference.dots import inside_dot, lone_dot
from microgrid.scene.names import Names
from microgrid.scene.outline import Outline
from microgrid.scene.presenters import present
from microgrid.scene.scene import Box, Edge, Scene
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part, block_of, kind_of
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


class _Lead(NamedTuple):
    """Some names by which `open=` reaches an item."""

    item: Item
    names: Iterable[str]
    is_within: bool = False  # whether they name what is inside it, which must then open too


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
            elif any(map(zoom._lacks_rules, repeats)) and one.fits(roomier):
                zoom = one
        return zoom

    def _lacks_rules(self, item: Item) -> bool:
        """Check whether an arrow into this box has no rule, or one too long to print."""
        edges = self._arrows_into(item)
        return not all(x.rules for x in edges) or _longest_rule(edges) > _LONGEST_PRINTED

    def _arrows_into(self, item: Item) -> list[Edge]:
        box = self.closed[item]
        return [x for x in self.scene.edges if x.target is box and x.source.kind != "constant"]

    def _hiding_rules(self) -> list[Item]:
        """Return the closed boxes of code that are worth opening to show their gradient rules.

        They lack a rule, or have a long one and lines inside, or are a lone call such as
        `model(x)`.
        """
        code = [x for x in self.closed if _is_code(x)]
        calls = [x for x in code if any(y.kind == "call" for y in _parts(x))]
        has_gradient = self.structure.graph.has_gradient

        def hides_rules(item: Item) -> bool:
            edges = [edge for edge in self._arrows_into(item) if edge.local is None]
            has_inner_lines = any(x.kind == "line" for x in _parts(item)[1:])
            return (
                (calls == [item] and _wrappers(item)[-1].kind != "line")
                or not all(x.rules if has_gradient else x.target.formula for x in edges)
                or (has_inner_lines and _longest_rule(edges) > _LONGEST_RULE)
            )

        return list(filter(hides_rules, code))

    def opening(self, name: str, may_zoom: bool) -> "Zoom":
        """Return a zoom with the boxes called `name` opened, and any boxes around them.

        With `may_zoom`, a box too large to open in place is shown alone. Raise LookupError if no
        box has the name.
        """
        wanted = _normalized(name)
        for leads in zip(*map(self._leads, self.closed)):
            if found := [x.item for x in leads if wanted in map(_normalized, x.names)]:
                zoom = self._after(found, may_zoom)
                return zoom.opening(name, may_zoom) if leads[0].is_within else zoom
        raise LookupError(name)

    def _leads(self, item: Item) -> Iterator[_Lead]:
        """Yield the groups of names that lead to an item, from the most to the least direct."""
        box, names, inner = self.closed[item], self.assembly.names, _parts(item)[1:]
        label = names.labels.__getitem__
        yield _Lead(item, [box.name])
        yield _Lead(item, _block_names(_wrappers(item)))
        of_tensors = (name for x in box.tensors for name in (names.of_tensor(x), x.label))
        yield _Lead(item, [*of_tensors, *map(label, box.outputs)])
        yield _Lead(item, {*map(label, box.members), *_block_names(inner)}, is_within=True)
        yield _Lead(item, _called([item]))
        yield _Lead(item, _called(inner), is_within=True)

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
    wanted = _normalized(missing)
    known.sort(key=lambda x: -difflib.SequenceMatcher(None, _normalized(x), wanted).ratio())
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


def _block_names(parts: Iterable[Part]) -> list[str]:
    return [x.block.name for x in parts if x.block]


def _is_code(item: Item) -> bool:
    """Check whether an item is a line, call or turn with blocks inside. A gate does not count."""
    wrappers = _wrappers(item)
    is_recorded = bool(wrappers) and all(x.kind in _CODE for x in wrappers)
    return is_recorded and any(isinstance(x, Part) for x in wrappers[-1].children)


def _longest_rule(edges: Iterable[Edge]) -> int:
    """Return the number of characters in the longest rule on these edges."""
    return max((len(Writer().maths(rule)) for x in edges for rule in x.rules.values()), default=0)


def _called(items: Sequence[Item]) -> Iterator[str]:
    """Yield the names that the lines among these items call, such as `model.step` and `step`."""
    for item in items:
        text = getattr(getattr(block_of(item), "detail", None), "text", "")
        yield from re.findall(r"(?<!\w)(?=(\w[\w.\[\]]*)\()", text)


def _normalized(name: str) -> str:
    """Normalize a name, so that h⁽²⁾ matches h(2), x₁ matches x_1, and α matches alpha."""
    letters = unicodedata.normalize("NFKC", typeset(name))
    return letters.replace(" ", "").replace("_", "")
