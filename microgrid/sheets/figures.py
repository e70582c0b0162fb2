"""The figure of a problem's graph. It has no numbers, so it serves every variant."""

from dataclasses import replace
from functools import cached_property
from xml.etree import ElementTree

from microgrid.lessons.document import Image
from microgrid.pictures import picture
from microgrid.pictures.style import Style
from microgrid.scene.scene import Scene

_STYLE = Style(grads=False, numbers=False, all_names=True)
_ROOM = 500  # points across and down
_LEAST_SCALE = 0.48  # below this, a long graph reads better from top to bottom


class Figure:
    """A graph's diagram as HTML and as PDF, running across or down as best fits a page."""

    def __init__(self, filename: str, scene: Scene) -> None:
        graphs = {}  # by their SVGs
        for style in (_STYLE, replace(_STYLE, direction="TB")):
            graph = picture.to_graph(scene, style)
            svg = picture.to_svgs({scene: graph})[scene]
            graphs[svg] = graph
            if _scale(svg) >= _LEAST_SCALE:
                break
        best = max(graphs, key=_scale)
        self._graph = graphs[best]
        self.image = Image(filename, picture.notebook_html(best, picture.describe(scene)))

    @cached_property
    def pdf(self) -> bytes:
        return picture.to_bytes(self._graph, "pdf")


def _scale(svg: str) -> float:
    """Return the factor by which an SVG must be scaled to fit a page."""
    *_, width, height = ElementTree.fromstring(svg).attrib["viewBox"].split()
    return _ROOM / max(float(width), float(height))


Figures = dict[object, Figure]  # the distinct figures of one sheet, by the outlines of their graphs


def figure_of(scene: Scene, drawn: Figures) -> Image:
    """Return a scene's figure, and add it to `drawn` if no scene of that structure is there yet.

    A problem has several figures only if an index, as in p[y], differs between variants.
    """
    titles = ((box.name, box.operation) for box in scene.boxes)
    outline = *titles, *((edge.source.id, edge.target.id) for edge in scene.edges)
    if outline not in drawn:
        drawn[outline] = Figure(f"figure-{len(drawn) + 1}.pdf", scene)
    return drawn[outline].image
