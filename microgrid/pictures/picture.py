"""A scene as one picture in SVG, PNG or PDF.

In the SVG, each box and edge is a <g> with its id from the scene and the class "node" or "edge".
Its first <path> is the outline or the line, and an edge's <polygon> is its arrowhead. Each number
is a centred <text> with nothing but the number in it, and each patch of a heat map is a <path>:
`cells.cell_texts` and `cells.cell_fills` give their ids. A box's flag is the <text> "n3-flag".
An input that has shrunk to its name and shape has no cells.

So new numbers need no new layout. Draw once, with a `Frame` whose texts are the widest to come,
flags included, and then put each scene's `number_texts` in by their ids, as `svg.with_texts` does.
"""

from __future__ import annotations

import base64
import html
from collections.abc import Mapping
from typing import TYPE_CHECKING

from microgrid.pictures import svg
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.layout import lay_out
from microgrid.pictures.render import render
from microgrid.pictures.style import FINISHED, Frame, Style
from microgrid.scene.extent import skips
from microgrid.scene.scene import Scene

if TYPE_CHECKING:
    import graphviz

_SCREEN_DPI = 96
DPI = 2 * _SCREEN_DPI  # so that a PNG stays sharp on slides
LONGEST_SIDE = 16_000  # pixels; Cairo stops at 32,767


def to_svg(scene: Scene, style: Style, frame: Frame = FINISHED) -> str:
    """Render one frame of a scene as an <svg> element."""
    return to_svgs({scene: to_graph(scene, style, frame)})[scene]


def to_svgs(graphs: Mapping[Scene, graphviz.Digraph]) -> dict[Scene, str]:
    """Render each scene's DOT graph as an <svg> element, with one call of Graphviz."""
    results = render([svg.prepare(graph.source) for graph in graphs.values()], "svg")
    return {scene: svg.tidy(raw, describe(scene)) for scene, raw in zip(graphs, results)}


def to_bytes(graph: graphviz.Digraph, kind: str) -> bytes:
    """Render a DOT graph as a "png" or a "pdf"."""
    graph = graph.copy()
    graph.attr(**resolution(kind, DPI))
    return render([graph.source], kind)[0]


def notebook_png(graph: graphviz.Digraph) -> tuple[bytes, dict[str, int]]:
    """Return a graph's PNG, and the {"width": …} that shows it at its SVG's size in a notebook."""
    png = to_bytes(graph, "png")
    pixels_across = int.from_bytes(png[16:20])
    return png, {"width": pixels_across * _SCREEN_DPI // DPI}


def notebook_html(picture: str, description: str) -> str:
    """Wrap an SVG in an <img>, which fits its cell and shows even in an untrusted notebook."""
    source = f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
    return f'<img alt="{html.escape(description)}" style="max-width:100%" src="{source}">'


def describe(scene: Scene) -> str:
    """Return a picture's alternative text, for screen readers."""
    return f"Computation graph of {scene.root.name}"


def to_graph(scene: Scene, style: Style, frame: Frame = FINISHED) -> graphviz.Digraph:
    """Build a frame's DOT graph. One with weights and skips is laid out first, to straighten it."""
    has_both = any(edge.weight for edge in scene.edges) and skips(scene)
    return to_dot(scene, style, frame, lay_out(scene, style, frame) if has_both else None)


def resolution(kind: str, dpi: int) -> dict[str, str]:
    """Return the DOT attributes for a PNG's resolution and largest size; {} for other kinds."""
    return {"dpi": str(dpi), "size": f"{LONGEST_SIDE / dpi:g}"} if kind == "png" else {}
