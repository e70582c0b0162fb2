"""A graph for the player. While its shape stays, the page keeps its layout."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache

from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import Visit, narrate
from microgrid.pictures.labels import text_width
from microgrid.pictures.painter import FLAG_MEANINGS
from microgrid.pictures.picture import to_svg
from microgrid.pictures.style import Frame, Style, number_texts
from microgrid.player.data import numbers_json, played, step_json
from microgrid.player.targets import Json
from microgrid.playground.problem import Pass
from microgrid.scene.levels import build_scene
from microgrid.scene.scene import Box, Scene
from microgrid.scene.wrt import one_pass
from microgrid.symbolic.mathml import MathMLWriter

_STYLE = Style(all_names=True)
_ROOM = "−0.888"  # a number is squeezed into this and its margins, so that a drag moves no box
_MARGINS = 5  # points
_LONGEST_SQUEEZED = len("−8.88e−888")
_MEASURED_STEPS = 3  # the player sizes its board by the longest
_MORE_TO_COME = " + …"


def scene_json(
    shown: Pass, path: Sequence[str] = (), layout: str | None = None, step: int | None = None
) -> Json:
    """The scene inside the boxes of `path`, with a drawing unless the page's `layout` will serve.

    Text is most of the work, so given a `step`, the others go without.
    """
    scene, visits = _narrated(shown, path)
    flags = [_flag_note(box) for box in scene.boxes if box.flag]
    for box in scene.boxes:  # they come and go with the numbers, so the page writes them beside it
        box.flag = ""
    rooms, squeezed = _rooms(scene, visits)
    fingerprint = _fingerprint(scene, rooms)
    found: Json = {"flags": flags, "squeezed": squeezed, "layout": fingerprint}
    stops = played(visits)
    told = range(len(stops)) if step is None else [min(step, len(stops) - 1)]
    if layout == fingerprint:
        return found | numbers_json(scene, visits, _STYLE, told)
    lines = [sum(len(move.lines) for move in visit.moves) for visit in stops]
    longest = sorted(range(len(stops)), key=lines.__getitem__)[-_MEASURED_STEPS:]
    found |= numbers_json(scene, visits, _STYLE, {*told, *longest})
    return found | {
        "drawing": to_svg(scene, _STYLE, Frame(texts=rooms)),
        "opens": {x.id: {"name": x.name, "path": [*path, x.id]} for x in scene.boxes if x.inside},
    }


def one_step(shown: Pass, index: int) -> Json:
    _, visits = _narrated(shown, ())
    return step_json(played(visits)[index], MathMLWriter(_STYLE.digits))


def _narrated(shown: Pass, path: Sequence[str]) -> tuple[Scene, list[Visit]]:
    scene = one_pass(build_scene(shown.root, worked=True), shown.mode, shown.wrt)
    for name in path:
        scene = {box.id: box.inside for box in scene.boxes if box.inside}[name]()
    return scene, narrate(Derivation(scene), _STYLE.digits)


def _flag_note(box: Box) -> str:
    meaning = FLAG_MEANINGS.get(box.flag)
    return f"{box.name} is {box.flag}: {meaning}." if meaning else f"{box.name}: {box.flag}."


def _rooms(scene: Scene, visits: Sequence[Visit]) -> tuple[dict[str, str], dict[str, float]]:
    """A stand-in to lay out each place by, and the width in points of each text that overflows."""
    rooms, squeezed = dict[str, str](), {}
    writes = [move.writes for visit in visits for move in visit.moves]
    for texts in (number_texts(scene, _STYLE), *writes):
        for name, text in texts.items():
            room, width = _room_for(text)
            rooms[name] = max(rooms.get(name, ""), room, key=len)
            if width:
                squeezed[text] = width
    return rooms, squeezed


@lru_cache(maxsize=4096)
def _room_for(text: str) -> tuple[str, float | None]:
    number = text.removesuffix(_MORE_TO_COME)
    if len(number) > _LONGEST_SQUEEZED:
        return "8" * 10 * math.ceil(len(text) / 10), None
    room = _ROOM + text.removeprefix(number)
    width = round(text_width(room) + _MARGINS)
    return room, width if text_width(text) > width else None


def _fingerprint(scene: Scene, rooms: dict[str, str]) -> str:
    """Of all that a drawing shows but its numbers."""
    boxes = [
        (x.kind, x.name, x.operation, x.holds, x.unit_flags, bool(x.inside)) for x in scene.boxes
    ]
    edges = [(x.source.id, x.target.id, x.rule, x.weight and x.weight.name) for x in scene.edges]
    numbers = [(x.id, x.shape, x.caption) for x in scene.numbers]
    shape = repr((boxes, edges, numbers, scene.legend, scene.notes, rooms))
    return hashlib.sha256(shape.encode()).hexdigest()[:16]
