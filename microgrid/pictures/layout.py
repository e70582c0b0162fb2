"""Computing a scene's layout once, so that many frames can share it."""

import json
from collections.abc import Sequence

from microgrid.pictures.block_layout.fitting import best_layout
from microgrid.pictures.block_layout.placing import Layout
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.labels import text_width
from microgrid.pictures.painter import Painter
from microgrid.pictures.render import render
from microgrid.pictures.style import Frame, Style, caption_lines, number_texts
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
    for node in layout["objects"][layout["_subgraph_cnt"] :]:
        positions[node["id"]] = {name: node[name] for name in ("pos", "width", "height")}
    for position in positions.values():
        position["fixedsize"] = "shape"
    for edge in layout.get("edges", ()):
        positions[edge.get("id", "")] = {name: edge[name] for name in ("pos", "lp") if name in edge}
    # Graphviz curves every edge or none. A skip must curve, but the lines to weights would tangle.
    curved = skips(scene)
    for edge in scene.edges:
        if edge.weight and edge not in curved:
            first, *_, last = positions[f"{edge.id}-lead"]["pos"].split()
            positions[f"{edge.id}-lead"]["pos"] = f"{first} {first} {last} {last}"
    return Layout(positions, coordinates(layout["bb"]))


def roomiest(scene: Scene, style: Style, frames: Sequence[Frame]) -> Frame:
    """Make a frame with room for the text of any of `frames`, so that one layout fits them all.

    Each cell gets its widest text, and the caption is as wide and as tall as any caption.
    """
    texts = number_texts(scene, style)
    for frame in frames:
        for name, text in frame.texts.items():
            texts[name] = max(texts.get(name, ""), text, key=text_width)
    captions = [caption_lines(frame.caption) for frame in frames]
    lines = dict.fromkeys(line for caption in captions for line in caption)
    widest = max(lines, key=text_width, default="")
    height = max(map(len, captions), default=0)
    return Frame(texts=texts, caption="\n".join([widest] * height))


def coordinates(text: str) -> list[float]:
    """Parse Graphviz's comma-separated numbers, such as "12,34.5"."""
    return list(map(float, text.split(",")))
