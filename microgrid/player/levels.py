"""The scenes that a page holds: the top one, and what its boxes open into.

A small graph opens everywhere. In a larger one every box of the top two levels opens, and so does
the first step of each level below a top box, down to a single op. A matrix product opens its first
and last entries. A box whose inside is left out loses its ⊞.
"""

import base64
import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Visit, narrate
from microgrid.pictures import picture, svg
from microgrid.pictures.render import render
from microgrid.pictures.style import Style
from microgrid.player.data import numbers_json, roomiest_frame
from microgrid.scene.scene import Scene

HEAT_MAP = re.compile(r'<path id="([^"]*-patch)0"[^>]*>(?:\s*<path id="\1\d+"[^>]*>)*')
_RECTANGLE = re.compile(r'd="M(\S+) (\S+)H(\S+)V(\S+)H')
_SMALL = 100  # ops
_FULL_LEVELS = 2


@dataclass
class Level:
    """One scene of a player, with its steps and its SVG: the top scene, or a box's inside."""

    scene: Scene
    visits: Sequence[Visit]
    style: Style
    key: str = ""  # the ids of the boxes that lead to it, as in "/n3/n0"
    drawing: str = ""


def draw_all(levels: Sequence[Level]) -> None:
    """Render each level's SVG into its `drawing`, with one call of Graphviz for each engine."""
    sources: dict[str, list[tuple[Level, str]]] = defaultdict(list)
    for level in levels:
        frame = roomiest_frame(level.scene, level.visits, level.style)
        graph, engine = picture.graph_and_engine(level.scene, level.style, frame)
        sources[engine].append((level, svg.prepare(graph.source)))
    for engine, jobs in sources.items():
        drawings = render([source for _, source in jobs], "svg", engine)
        for (level, _), raw in zip(jobs, drawings, strict=True):
            level.drawing = svg.tidy(raw, picture.describe(level.scene))


def with_insides(top: Level) -> list[Level]:
    """List the top level, and a level for the inside of each box that the page can open."""
    is_small = sum(len(box.members) for box in top.scene.boxes if box.inside) <= _SMALL
    return [top] + [
        Level(scene, narrate(Derivation(scene), top.style.digits), top.style, key)
        for key, scene in _insides(top.scene, "", is_small, is_on_path=True)
    ]


def packed(levels: Sequence[Level]) -> str:
    """Pack the levels as gzipped JSON in base64, in which no label can end a <script>."""
    scenes = {level.key: _as_json(level) for level in levels}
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


def _as_json(level: Level) -> dict[str, object]:
    """Return a level as JSON for player.js: its numbers, steps, SVG and boxes that open."""
    closed = (box for box in level.scene.boxes if box.inside)
    return numbers_json(level.scene, level.visits, level.style) | {
        "drawing": HEAT_MAP.sub(_as_grid, level.drawing),
        "opens": {box.id: {"name": box.name, "key": f"{level.key}/{box.id}"} for box in closed},
    }


def _as_grid(heat_map: re.Match[str]) -> str:
    """Return a heat map's matched SVG patches as one short <grid> tag, which page.js expands.

    Patches that do not form a full grid are returned unchanged.
    """
    patches = _RECTANGLE.findall(heat_map[0])
    xs, ys = (sorted({x for patch in patches for x in patch[i::2]}, key=float) for i in (0, 1))
    if (len(xs) - 1) * (len(ys) - 1) != len(patches):
        return heat_map[0]
    return f"<grid {heat_map[1]} {','.join(xs)} {','.join(ys)}>"
