"""The graph as JSON for the page's player. It is laid out again only when its shape changes."""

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
_PLACEHOLDER = "−0.888"  # each number is squeezed into this width, plus the margins
_MARGINS = 5  # points
_LONGEST_SQUEEZED = len("−8.88e−888")
_MEASURED_STEPS = 3  # the player sizes its board by this many of the longest steps
_MORE_TO_COME = " + …"


def scene_json(
    shown: Pass, path: Sequence[str] = (), layout: str | None = None, step: int | None = None
) -> Json:
    """Return the graph, or the inside of the box that `path` leads to, as JSON for the player.

    The drawing is left out if `layout`, the fingerprint of the page's drawing, still matches.
    Writing the steps' text is slow, so if `step` is given, most other steps get none.
    """
    scene, visits = _narrated(shown, path)
    flags = [_flag_note(box) for box in scene.boxes if box.flag]
    for box in scene.boxes:  # flags vary with the numbers, so they are shown outside the drawing
        box.flag = ""
    placeholders, squeezed = _placeholders(scene, visits)
    fingerprint = _fingerprint(scene, placeholders)
    found: Json = {"flags": flags, "squeezed": squeezed, "layout": fingerprint}
    stops = played(visits)
    with_text = [min(step or 0, len(stops) - 1)]
    if layout != fingerprint:
        lines = [sum(len(move.lines) for move in visit.moves) for visit in stops]
        with_text += sorted(range(len(stops)), key=lines.__getitem__)[-_MEASURED_STEPS:]
        found["drawing"] = to_svg(scene, _STYLE, Frame(texts=placeholders))
        found["opens"] = {
            x.id: {"name": x.name, "path": [*path, x.id]} for x in scene.boxes if x.inside
        }
    return found | numbers_json(scene, visits, _STYLE, None if step is None else with_text)


def one_step(shown: Pass, index: int) -> Json:
    """Return the player's JSON, with its text, for the step at `index` of the pass `shown`."""
    _, visits = _narrated(shown, ())
    return step_json(played(visits)[index], MathMLWriter(_STYLE.digits))


def _narrated(shown: Pass, path: Sequence[str]) -> tuple[Scene, list[Visit]]:
    """Return the scene of a pass, and the steps that explain it.

    `path` has the ids of the nested boxes to look inside, and is empty for the whole graph.
    """
    scene = one_pass(build_scene(shown.root, worked=True), shown.mode, shown.wrt)
    for name in path:
        scene = {box.id: box.inside for box in scene.boxes if box.inside}[name]()
    return scene, narrate(Derivation(scene), _STYLE.digits)


def _flag_note(box: Box) -> str:
    """Return a sentence that explains a box's warning flag."""
    meaning = FLAG_MEANINGS.get(box.flag)
    return f"{box.name} is {box.flag}: {meaning}." if meaning else f"{box.name}: {box.flag}."


def _placeholders(scene: Scene, visits: Sequence[Visit]) -> tuple[dict[str, str], dict[str, float]]:
    """Return two dicts: each cell's placeholder by id, and a width for each too-wide text.

    Each number is laid out as a placeholder of fixed width, so that dragging a slider moves no box.
    """
    placeholders, squeezed = dict[str, str](), {}
    writes = [move.writes for visit in visits for move in visit.moves]
    for texts in (number_texts(scene, _STYLE), *writes):
        for name, text in texts.items():
            placeholder, width = _placeholder_for(text)
            placeholders[name] = max(placeholders.get(name, ""), placeholder, key=len)
            if width:
                squeezed[text] = width
    return placeholders, squeezed


@lru_cache(maxsize=4096)
def _placeholder_for(text: str) -> tuple[str, float | None]:
    """Return the stand-in to lay a number's text out with, and a width to squeeze it into.

    The width is None if the text fits as it is.
    """
    number = text.removesuffix(_MORE_TO_COME)
    if len(number) > _LONGEST_SQUEEZED:
        return "8" * 10 * math.ceil(len(text) / 10), None
    placeholder = _PLACEHOLDER + text.removeprefix(number)
    width = round(text_width(placeholder) + _MARGINS)
    return placeholder, width if text_width(text) > width else None


def _fingerprint(scene: Scene, placeholders: dict[str, str]) -> str:
    """Return a hash of everything that a drawing shows except its numbers."""
    boxes = [
        (x.kind, x.name, x.operation, x.holds, x.unit_flags, bool(x.inside)) for x in scene.boxes
    ]
    edges = [(x.source.id, x.target.id, x.rule, x.weight and x.weight.name) for x in scene.edges]
    numbers = [(x.id, x.shape, x.caption) for x in scene.numbers]
    shape = repr((boxes, edges, numbers, scene.legend, scene.notes, placeholders))
    return hashlib.sha256(shape.encode()).hexdigest()[:16]
