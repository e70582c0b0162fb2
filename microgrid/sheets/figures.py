"""A problem's graph with no number in it. So it gives nothing away, and serves every variant."""

from dataclasses import replace
from functools import cached_property
from xml.etree import ElementTree

from microgrid.pictures import picture
from microgrid.pictures.dot import Style
from microgrid.pictures.drawing import Drawing
from microgrid.scene.scene import Scene

_STYLE = Style(grads=False, numbers=False, all_names=True)
_ROOM = 500  # points across and down
_LEAST_SCALE = 0.48  # below this, a long graph reads better from top to bottom


class Figure:
    def __init__(self, filename: str, scene: Scene) -> None:
        self.filename, self._scene = filename, scene
        drawing = Drawing(scene, _STYLE)
        if _scale(drawing) < _LEAST_SCALE:
            drawing = max(drawing, Drawing(scene, replace(_STYLE, direction="TB")), key=_scale)
        self._drawing = drawing
        self.html = picture.notebook_html(drawing.svg, picture.describe(scene))

    @cached_property
    def pdf(self) -> bytes:
        return picture.to_bytes(self._scene, self._drawing.style, "pdf")


def _scale(drawing: Drawing) -> float:
    """How much of its size it can keep on a page."""
    *_, width, height = ElementTree.fromstring(drawing.svg).attrib["viewBox"].split()
    return _ROOM / max(float(width), float(height))


class Figures:
    """Those of one sheet. A problem has several only if an index, as in p[y], is drawn."""

    def __init__(self) -> None:
        self.drawn: dict[object, Figure] = {}

    def of(self, scene: Scene) -> Figure:
        titles = tuple((box.name, box.operation) for box in scene.boxes)
        outline = titles, tuple((edge.source.id, edge.target.id) for edge in scene.edges)
        if outline not in self.drawn:
            self.drawn[outline] = Figure(f"figure-{len(self.drawn) + 1}.pdf", scene)
        return self.drawn[outline]
