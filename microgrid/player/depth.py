"""The scenes that a page holds: the top one, and then what its boxes open into, breadth first."""

import base64
import gzip
import html
import json
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Visit, narrate
from microgrid.pictures import dot, picture, svg
from microgrid.pictures.render import render
from microgrid.player.data import numbers_json, roomiest_frame
from microgrid.player.targets import Json
from microgrid.scene.scene import Scene

_PATCH_FILL = re.compile(r'(<path id="[^"]*-patch\d+") fill="[^"]*"')  # the player paints these
_BATCH = 32  # scenes to one call of the renderer, which is slow to start
_BUILDING_SHARE = 0.5  # of the time that is left; the rest is for laying out and writing


class Budget(NamedTuple):
    characters: int
    seconds: float


@dataclass
class Level:
    """A scene that is ready to play."""

    scene: Scene
    visits: Sequence[Visit]
    opened: Sequence[str]  # what `open=` takes to show it
    key: str = ""  # the ids of the boxes that lead to it, as in "/n3/n0"
    drawing: str = ""


def draw_all(levels: Sequence[Level], style: dot.Style) -> None:
    """Give each its drawing, with one call of the renderer for each layout engine."""
    sources: dict[str, list[tuple[Level, str]]] = defaultdict(list)
    for level in levels:
        frame = roomiest_frame(level.scene, level.visits, style)
        graph, engine = picture.graph_and_engine(level.scene, style, frame)
        sources[engine].append((level, svg.prepare(graph.source)))
    for engine, jobs in sources.items():
        drawings = render([source for _, source in jobs], "svg", engine)
        for (level, _), raw in zip(jobs, drawings, strict=True):
            level.drawing = svg.tidy(raw, picture.describe(level.scene))


def packed_scenes(top: Level, style: dot.Style, budget: Budget) -> dict[str, str]:
    """As many as the budget allows, by their keys. The top one is there whatever it takes."""
    scenes = {top.key: _packed(top, style)}
    room = budget.characters - len(scenes[top.key])
    for level in _inner_levels(top, style, time.monotonic() + budget.seconds):
        packed = _packed(level, style)
        room -= len(packed) + len(level.key) + len('"": "", ')
        if room < 0:
            break
        scenes[level.key] = packed
    return scenes


def _inner_levels(top: Level, style: dot.Style, deadline: float) -> Iterator[Level]:
    waiting = deque(_doors(top))
    while waiting and (now := time.monotonic()) < deadline:
        batch: list[Level] = []
        while waiting and len(batch) < _BATCH:
            inside, opened, key = waiting.popleft()
            scene = inside()
            batch.append(Level(scene, narrate(Derivation(scene), style.digits), opened, key))
            waiting += _doors(batch[-1])
            if time.monotonic() > now + _BUILDING_SHARE * (deadline - now):
                break
        draw_all(batch, style)
        yield from batch


def _doors(level: Level) -> Iterator[tuple[Callable[[], Scene], list[str], str]]:
    for box in level.scene.boxes:
        if box.inside:
            yield box.inside, [*level.opened, box.name], f"{level.key}/{box.id}"


def _packed(level: Level, style: dot.Style) -> str:
    """Gzipped JSON in base64, in which no label can end a <script>."""
    opens: Json = {}
    for _, opened, key in _doors(level):
        argument = html.escape(f"open={json.dumps(opened, ensure_ascii=False)}", quote=False)
        advice = f"This page has no room for the inside. Call mg.steps with <code>{argument}</code>"
        opens[key.rpartition("/")[2]] = {"name": opened[-1], "key": key, "advice": advice}
    data = numbers_json(level.scene, level.visits, style)
    data |= {"drawing": _PATCH_FILL.sub(r"\1", level.drawing), "opens": opens}
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
