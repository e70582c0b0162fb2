"""A scene as SVG, PNG or PDF: one picture, or many frames on one layout.

In the SVG, each box and edge is a <g> with its id from the scene and the class "node" or "edge".
Its first <path> is the outline or the line, and an edge's <polygon> is its arrowhead. Each number
is a centred <text> with the id of its `Number` and nothing but the number in it. A box's flag is
the <text> with the id "n3-flag".
"""

import json
from collections.abc import Sequence
from typing import Literal

from microgrid.viz.dot import FINISHED, Frame, Positions, Style, caption_lines, to_dot
from microgrid.viz.rendering import fonts, svg
from microgrid.viz.rendering.render import render
from microgrid.viz.scenes.scene import Scene
from microgrid.viz.text import format_entries

DPI = 192  # twice a screen's, so that a PNG stays sharp on slides
LONGEST_SIDE = 16_000  # pixels; Cairo stops at 32,767


def to_svg(scene: Scene, style: Style, frame: Frame = FINISHED) -> str:
    """One <svg> element. To leave room for numbers that a script will write, see `roomiest`."""
    (raw,) = render([(svg.prepare(to_dot(scene, style, frame).source), "svg")])
    return svg.tidy(raw, f"Computation graph of {scene.root.name}")


def to_bytes(scene: Scene, style: Style, kind: Literal["png", "pdf"], dpi: int = DPI) -> bytes:
    """The finished picture. This does not warn of missing characters: see `fonts`."""
    graph = to_dot(scene, style)
    graph.attr(**_resolution(kind, dpi))
    return render([(graph.source, kind)])[0]


def render_frames(
    scene: Scene,
    style: Style,
    frames: Sequence[Frame],
    kind: Literal["png", "pdf", "svg"],
    dpi: int = DPI,
) -> list[bytes]:
    """One file for each frame, all of one size and on one layout. `dpi` is for png.

    Warns if png or pdf has no font for a character.
    """
    room = roomiest(scene, style, frames)
    positions, corners = _lay_out(to_dot(scene, style, room).source)
    height = len(caption_lines(room.caption))
    sources = []
    for frame in frames:
        lines = caption_lines(frame.caption)
        caption = "\n".join(lines + ["\u00a0"] * (height - len(lines)))
        padded = Frame(frame.pending, frame.texts, frame.active, caption)
        graph = to_dot(scene, style, padded, positions)
        graph.attr(**_resolution(kind, dpi))
        for i, corner in enumerate(corners):  # or Graphviz would trim each frame to what it holds
            graph.node(f"corner{i}", "", pos=corner, style="invis", width="0", height="0")
        sources.append(svg.prepare(graph.source) if kind == "svg" else graph.source)
    results = render([(source, kind) for source in sources], engine="nop2")
    if kind == "svg":
        return [svg.tidy(raw, f.caption).encode() for raw, f in zip(results, frames, strict=True)]
    fonts.warn_of_missing("".join(sources))
    return results


def roomiest(scene: Scene, style: Style, frames: Sequence[Frame]) -> Frame:
    """A frame with the longest text that each place ever holds, to lay them all out by."""
    texts = {number.id: format_entries(number.entries, style.digits) for number in scene.numbers}
    for frame in frames:
        for name, text in frame.texts.items():
            texts[name] = max(texts.get(name, ""), text, key=len)
    captions = [caption_lines(frame.caption) for frame in frames]
    lines = list(dict.fromkeys(line for caption in captions for line in caption))
    height = max(map(len, captions), default=0)
    return Frame(texts=texts, caption="\n".join([max(lines, key=len, default="")] * height))


def _lay_out(source: str) -> tuple[Positions, list[str]]:
    """Where everything goes, and two opposite corners of the whole."""
    layout = json.loads(render([(source, "json0")])[0], strict=False)
    positions = {"graph": {"lp": layout["lp"]}}
    for node in layout["objects"][layout["_subgraph_cnt"] :]:
        place = {name: node[name] for name in ("pos", "width", "height")}
        positions[node["id"]] = place | {"fixedsize": "shape"}
    for edge in layout.get("edges", ()):
        positions[edge.get("id", "")] = {name: edge[name] for name in ("pos", "lp") if name in edge}
    left, bottom, right, top = map(float, layout["bb"].split(","))
    return positions, [f"{left - 24},{bottom - 2}", f"{right + 24},{top + 2}"]


def _resolution(kind: str, dpi: int) -> dict[str, str]:
    return {"dpi": str(dpi), "size": f"{LONGEST_SIDE / dpi:g}"} if kind == "png" else {}
