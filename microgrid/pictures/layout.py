"""Computing a scene's layout once, so that many frames can share it."""

import json
from collections.abc import Iterable, Mapping

from microgrid.pictures.block_layout.fitting import best_layout
from microgrid.pictures.block_layout.geometry import Point, Rect
from microgrid.pictures.block_layout.placing import Layout
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.labels import text_width
from microgrid.pictures.painter import Painter
from microgrid.pictures.render import render
from microgrid.pictures.style import Frame, Style, number_texts
from microgrid.scene.extent import skips
from microgrid.scene.scene import Scene


def lay_out(scene: Scene, style: Style, frame: Frame) -> Layout:
    """Compute the position of every node and edge, by `block_layout` or else by Graphviz."""
    painter = Painter(scene, style, frame)
    if painter.plan:
        return best_layout(painter, painter.plan)
    (answer,) = render([to_dot(scene, style, frame).source], "json0")
    layout = json.loads(answer, strict=False)
    footer = {"pos": layout["lp"], "width": layout["lwidth"], "height": layout["lheight"]}
    positions = {"footer": footer}
    for part in [*layout["objects"], *layout.get("edges", ())]:
        place = {name: part[name] for name in ("pos", "lp", "width", "height") if name in part}
        positions[part.get("id", "")] = place
    # Graphviz curves every edge or none. A skip must curve, but the lines to weights would tangle.
    curved = skips(scene)
    for edge in scene.edges:
        if edge.weight and edge not in curved:
            first, *_, last = positions[f"{edge.id}-lead"]["pos"].split()
            positions[f"{edge.id}-lead"]["pos"] = f"{first} {first} {last} {last}"
    *_, width, height = map(float, layout["bb"].split(","))
    return Layout(positions, Rect(0, -height, width, 0))


def roomiest(scene: Scene, style: Style, writes: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Return the widest text that each cell ever holds, by its id, so one layout fits all.

    Each of the `writes` has the texts of some cells at one step, by their ids.
    """
    texts = number_texts(scene, style)
    for written in writes:
        for name, text in written.items():
            texts[name] = max(texts.get(name, ""), text, key=text_width)
    return texts


def coordinates(text: str) -> Point:
    """Read a point such as "12,34.5" from Graphviz, whose y grows upward."""
    x, y = map(float, text.split(","))
    return x, -y
