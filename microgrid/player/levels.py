"""The scenes that a page holds: the top one, and what its boxes open into.

A small graph opens everywhere. In a larger one every box of the top two levels opens, and so does
the first step of each level below a top box, down to a single op. A matrix product opens its first
and last entries. A box whose inside is left out loses its ⊞.
"""

import base64
import gzip
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Visit, narrate
from microgrid.pictures.cells import is_heat_map, patches
from microgrid.pictures.layout import roomiest
from microgrid.pictures.picture import to_graph, to_svgs
from microgrid.pictures.style import Frame, Style
from microgrid.player.data import numbers_json
from microgrid.scene.scene import Scene

# All the patches of a heat map: its number's id, and the outlines of the first and the last.
HEAT_MAP = re.compile(
    r'<path id="([^"]*)-patch0"[^>]* d="([^"]*)"[^>]*>'
    r'(?:\s*<path id="\1-patch\d+"[^>]* d="([^"]*)"[^>]*>)*'
)
_GRID = r"<grid \1 \2 \3>"  # page.js expands it again
_SMALL = 100  # ops
_FULL_LEVELS = 2


class Level(NamedTuple):
    """One scene of a player, with its steps: the top scene, or a box's inside."""

    scene: Scene
    visits: Sequence[Visit]
    style: Style
    key: str = ""  # the ids of the boxes that lead to it, as in "/n3/n0"


def draw_all(levels: Sequence[Level]) -> dict[Scene, str]:
    """Render each level's scene as an SVG whose cells have room for their texts at any step."""
    graphs = {}
    for scene, visits, style, key in levels:
        writes = (move.writes for visit in visits for move in visit.moves)
        # page.js draws the patches of heat maps. Only the top scene ever shows without it.
        frame = Frame(texts=roomiest(scene, style, writes), plain_maps=bool(key))
        graphs[scene] = to_graph(scene, style, frame)
    return to_svgs(graphs)


def with_insides(top: Level) -> list[Level]:
    """List the top level, and a level for the inside of each box that the page can open."""
    is_small = sum(len(box.members) for box in top.scene.boxes if box.inside) <= _SMALL
    return [top] + [
        Level(scene, narrate(Derivation(scene), top.style.digits), top.style, key)
        for key, scene in _insides(top.scene, "", is_small, is_on_path=True)
    ]


def packed(levels: Sequence[Level], drawings: Mapping[Scene, str]) -> str:
    """Pack the levels as gzipped JSON in base64, in which no label can end a <script>."""
    scenes = {level.key: _as_json(level, drawings[level.scene]) for level in levels}
    text = json.dumps(scenes, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _insides(
    scene: Scene, key: str, is_small: bool, is_on_path: bool
) -> Iterator[tuple[str, Scene]]:
    """Yield (path of box ids, scene) for the inside of each box that will open, recursively.

    All open if `is_small`. Otherwise the top levels do, with a few samples further down, and the
    other boxes have their `inside` removed.
    """
    steps = [box for box in scene.boxes if box.kind in ("block", "op")]
    for box in scene.boxes:
        leads_down = is_on_path and (box in steps[:1] or not key)
        is_sample_dot = box.kind == "op" and box in (steps[0], steps[-1])
        if not (is_small or key.count("/") < _FULL_LEVELS or leads_down or is_sample_dot):
            box.inside = None
        if box.inside:
            inner_key, inner = f"{key}/{box.id}", box.inside()
            yield inner_key, inner
            yield from _insides(inner, inner_key, is_small, leads_down)


def _as_json(level: Level, drawing: str) -> dict[str, object]:
    """Return a level as JSON: its numbers, steps, SVG, boxes that open and heat maps' sizes."""
    scene, visits, style, key = level
    opens = {x.id: {"name": x.name, "key": f"{key}/{x.id}"} for x in scene.boxes if x.inside}
    return numbers_json(scene, visits, style) | {
        "drawing": HEAT_MAP.sub(_GRID, drawing),
        "opens": opens,
        "grids": {x.id: patches(x) for x in scene.numbers if is_heat_map(x)},
    }
