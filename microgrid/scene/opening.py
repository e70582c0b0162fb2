"""detail="blocks", and the boxes that `open=` names: in place if that fits, or else alone."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from microgrid.core.blocks import Source
from microgrid.engine import Value
from microgrid.scene.assembly import Assembly
from microgrid.scene.cuts import Cut
from microgrid.scene.names import Names
from microgrid.scene.presenters import present
from microgrid.scene.scene import Box, Scene
from microgrid.scene.structure import Structure
from microgrid.scene.tree import Item, Part
from microgrid.symbolic.text import typeset

_MOST_STEPS_IN_PLACE = 18  # boxes other than inputs
_MOST_BOXES_IN_PLACE = 24  # more cannot be read in a notebook's cell
_MOST_SUGGESTED = 12


@dataclass(eq=False)
class Zoom:
    """One scene of blocks: the inside of `focus` or the whole graph, with some parts opened."""

    structure: Structure
    focus: Part | None = None
    opened: frozenset[Part] = frozenset()
    trail: tuple[str, ...] = ()
    outer: Names | None = None  # of the scene that this one was opened from

    @functools.cached_property
    def cut(self) -> Cut:
        return self.structure.outline.cut(self.focus, self.opened)

    @functools.cached_property
    def assembly(self) -> Assembly:
        return Assembly(self.cut, self.structure, worked=True, outer=self.outer)

    @property
    def fits(self) -> bool:
        steps = sum(getattr(x, "kind", "op") not in ("input", "constant") for x in self.cut.inputs)
        return steps <= _MOST_STEPS_IN_PLACE and len(self.cut.inputs) <= _MOST_BOXES_IN_PLACE

    @property
    def closed(self) -> dict[Part, Box]:
        """The boxes that can be opened."""
        boxes = self.assembly.boxes.items()
        return {x: box for x, box in boxes if isinstance(x, Part) and box.kind == "block"}

    def scene(self) -> Scene:
        scene = present(self.assembly)
        scene.trail, scene.seeded = self.trail, self._seeded
        for part, box in self.closed.items():
            box.inside = functools.partial(self._scene_inside, part)
        if self.trail:
            scene.notes = [f"Inside {' › '.join(self.trail)}."]
        return scene

    def _seeded(self, source: Value) -> Scene:
        return replace(self, structure=self.structure.seeded(source)).scene()

    def _scene_inside(self, part: Part) -> Scene:
        return self.into(part).scene()

    def into(self, part: Part) -> "Zoom":
        trail = (*self.trail, self.closed[part].name)
        return Zoom(self.structure, part, trail=trail, outer=self.assembly.names)

    def in_place(self, parts: Iterable[Part]) -> "Zoom":
        return replace(self, opened=self.opened.union(parts), outer=self.assembly.names)

    def opening(self, name: str, may_zoom: bool) -> "Zoom":
        """Open the boxes of this name, and on the way to one that is hidden, those around it."""
        wanted, zoom = _plain(name), self
        while not (found := zoom._called(wanted)):
            around = [part for part in zoom.closed if zoom._hides(part, wanted)]
            if not around and (lines := [x for x in zoom.closed if _calls(x, name)]):
                return zoom._after(lines, may_zoom)
            around = around or [
                x for x in zoom.closed if any(_calls(y, name) for y in x.parts() if y is not x)
            ]
            if not around:
                raise LookupError(name)
            zoom = zoom._after(around, may_zoom)
        return zoom._after(found, may_zoom)

    def _after(self, parts: Sequence[Part], may_zoom: bool) -> "Zoom":
        wider = self.in_place(parts)
        return wider if wider.fits or not may_zoom else self.into(parts[0])

    def _called(self, wanted: str) -> list[Part]:
        names = self.assembly.names
        closed = self.closed.items()
        by_title = [part for part, box in closed if _plain(box.name) == wanted]
        by_output = [
            part
            for part, box in closed
            if any(wanted in (_plain(names.of_tensor(x)), _plain(x.label)) for x in box.tensors)
            or (box.node is not None and _plain(names.labels[box.node]) == wanted)
        ]
        return by_title or [part for part, _ in closed if _runs(part, wanted)] or by_output

    def _hides(self, part: Part, wanted: str) -> bool:
        labels = self.structure.labels
        inner = (x for x in part.parts() if x is not part)
        if any(x.block and _plain(x.block.name) == wanted for x in inner):
            return True
        return wanted in map(_plain, {labels[node] for node in part.members})


def opened_scene(structure: Structure, names: Sequence[str]) -> Scene:
    """Boxes that lie apart cannot all be shown by themselves, so they open in place at any size."""
    failures = []
    for may_zoom in (True, False):
        zoom = Zoom(structure)
        try:
            for name in names:
                zoom = zoom.opening(name, may_zoom)
        except LookupError as error:
            failures.append((error.args[0], zoom))
        else:
            return zoom.scene()
    missing, stuck = failures[0]
    known = [box.name for box in stuck.closed.values()]
    known.sort(key=lambda x: -difflib.SequenceMatcher(None, _plain(x), _plain(missing)).ratio())
    listed = ", ".join(map(repr, known[:_MOST_SUGGESTED]))
    advice = f"These do: {listed}" if known else ""
    raise ValueError(f"open has {missing!r}, and no box of that name opens. {advice}".strip())


def _runs(part: Part, wanted: str) -> bool:
    """Whether this part is a block of that name, or a line that does no more than call one."""
    if part.block and _plain(part.block.name) == wanted:
        return True
    only, *others = part.children
    return isinstance(only, Part) and not others and _runs(only, wanted)


def _calls(item: Item, name: str) -> bool:
    """Whether this line calls something by a name that no block has: a lambda, or `model.step`."""
    line = item.block.detail if isinstance(item, Part) and item.block else None
    call = rf"(?<!\w){re.escape(name)}\("
    return isinstance(line, Source) and bool(name and re.search(call, line.text))


def _plain(name: str) -> str:
    """The same for h⁽²⁾ and h(2), for x₁ and x_1, and for α and alpha."""
    letters = unicodedata.normalize("NFKC", typeset(name))
    return letters.replace(" ", "").replace("_", "")
