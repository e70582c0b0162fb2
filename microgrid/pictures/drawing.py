"""`draw`: a picture of a graph, with every value, gradient and local gradient."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from microgrid.engine import Value
from microgrid.files import StrPath, write_whole
from microgrid.pictures import fonts, picture
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.dot import Grads, Style
from microgrid.scene.graph import Mode, Outputs
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail, Scene
from microgrid.scene.wrt import Wrt, one_pass, passes_needed

if TYPE_CHECKING:
    import graphviz

    from microgrid.nn import Module


class Drawing:
    """A picture. It shows in a notebook, and keeps the numbers that it was made with."""

    def __init__(self, scene: Scene, style: Style) -> None:
        self.scene = scene
        self.style = style

    @cached_property
    def svg(self) -> str:
        return picture.to_svg(self.scene, self.style)

    @property
    def dot(self) -> graphviz.Digraph:
        return to_dot(self.scene, self.style)

    def save(self, path: StrPath) -> Path:
        """Write the picture as svg, png, pdf or dot, by the suffix of `path`."""
        suffix = Path(path).suffix.lower()
        if suffix == ".svg":
            return write_whole(path, self.svg.encode())
        if suffix == ".dot":
            return write_whole(path, self.dot.source.encode())
        if suffix not in (".png", ".pdf"):
            raise ValueError(f"cannot save {str(path)!r}: end the name in .svg, .png, .pdf or .dot")
        fonts.warn_of_missing(self.dot.source)
        return write_whole(path, picture.to_bytes(self.scene, self.style, suffix[1:]))

    # A bare SVG would overflow its cell in JupyterLab, and need Inkscape in nbconvert.
    def _repr_html_(self) -> str:
        return picture.notebook_html(self.svg, picture.describe(self.scene))

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return picture.notebook_png(self.scene, self.style)

    def __repr__(self) -> str:
        scene = self.scene
        return f"<Drawing of {len(scene.boxes)} boxes, by {scene.level}: .save(path) writes it>"


def draw(
    root: Outputs | Module,
    *,
    grads: Grads = True,
    numbers: bool = True,
    mode: Mode = "reverse",
    wrt: Wrt = None,
    detail: Detail = "auto",
    open: Open = (),
    names: Mapping[str, Any] | None = None,
    start: int = 0,
    direction: str | None = None,
    digits: int = 3,
) -> Drawing:
    """Draw the graph of one output or several, or a bare model. No `.grad` or `.data` changes.

    An output may be of your own Value class. The picture then has the gradients that it left.

    grads: True works them out, False draws the forward pass, "stored" shows what `.grad` holds
        now, and "blank" leaves empty boxes for a worksheet.
    numbers: False leaves names, shapes, formulas and rules alone: the diagram for a slide.
    mode: "forward" shows tangents in place of gradients.
    wrt: the Value, or its name, that forward mode differentiates by.
    detail: "ops", "blocks", "neurons", "layers", or "auto" for the one that reads best.
    open: the names of blocks whose insides are to show.
    names: `locals()` names the nodes that have no label by their variables.
    start: where indices begin, 0 or 1.
    direction: "LR", "RL", "TB" or "BT". Without one, blocks are arranged and shrunk to fit.
    digits: significant digits.

    >>> from microgrid import variables
    >>> w, x = variables(w=2, x=-1)
    >>> draw(w * x).svg.startswith("<svg")
    True
    """
    stored, worksheet = grads == "stored", grads == "blank"
    style = Style(grads, direction, digits, numbers, all_names=worksheet)
    if not isinstance(root, Value):
        from microgrid.nn import Module  # graphs by themselves need not load nn
        from microgrid.scene.architecture import build_architecture

        if isinstance(root, Module):
            if mode != "reverse" or wrt is not None:
                raise ValueError("mode and wrt need a pass: draw the model's output on a sample")
            return Drawing(build_architecture(root, detail, names, start, stored), style)
    own = None if grads is True and mode == "reverse" else stored
    scene = one_pass(build_scene(root, detail, names, open, start, own, worksheet), mode, wrt)
    if mode == "forward" and grads is True:
        scene.notes.append(passes_needed(scene.graph))
    return Drawing(scene, style)
