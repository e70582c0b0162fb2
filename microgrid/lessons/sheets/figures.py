"""A problem's graph with no number in it. So it gives nothing away, and serves every variant."""

from dataclasses import dataclass, replace
from functools import cached_property

from microgrid.pictures import picture
from microgrid.pictures.dot import Style
from microgrid.scene.scene import Scene

_STYLE = Style(grads=False, all_names=True)


@dataclass(eq=False)
class Figure:
    filename: str
    scene: Scene

    @cached_property
    def html(self) -> str:
        svg = picture.to_svg(self.scene, _STYLE)
        return picture.notebook_html(svg, picture.describe(self.scene))

    @cached_property
    def pdf(self) -> bytes:
        return picture.to_bytes(self.scene, _STYLE, "pdf")


class Figures:
    """Those of one sheet. A problem has several only if an index, as in p[y], is drawn."""

    def __init__(self) -> None:
        self.drawn: dict[object, Figure] = {}

    def of(self, scene: Scene) -> Figure:
        titles = tuple((box.name, box.operation) for box in scene.boxes)
        outline = titles, tuple((edge.source.id, edge.target.id) for edge in scene.edges)
        if outline not in self.drawn:
            self.drawn[outline] = Figure(f"figure-{len(self.drawn) + 1}.pdf", _bare(scene))
        return self.drawn[outline]


def _bare(scene: Scene) -> Scene:
    boxes = {x: replace(x, numbers=[], inside=None, holds=(), flag="") for x in scene.boxes}
    edges = [
        replace(x, source=boxes[x.source], target=boxes[x.target], numbers=[], rule="")
        for x in scene.edges
    ]
    return replace(scene, boxes=list(boxes.values()), edges=edges, notes=[])
