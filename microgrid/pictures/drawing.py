"""`draw`: a picture of a graph, with every value, gradient and local gradient."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from microgrid.engine import Value
from microgrid.files import StrPath, write_whole
from microgrid.pictures import picture
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.render import fonts
from microgrid.pictures.style import Grads, Style
from microgrid.scene.graph import Mode, Outputs
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail, Scene
from microgrid.scene.wrt import Wrt, one_pass, passes_needed

if TYPE_CHECKING:
    import graphviz

    from microgrid.nn import Module


class Drawing:
    """A picture of a graph, as `draw` returns it. A notebook shows it, and `save` writes it.

    It keeps the numbers that the graph had when it was drawn.

    >>> draw(Value(2.0, "x") ** 2, detail="ops")
    <Drawing of 2 boxes, by ops: .save(path) writes it>
    """

    def __init__(self, scene: Scene, style: Style) -> None:
        self.scene = scene
        self.style = style

    @cached_property
    def _graph(self) -> graphviz.Digraph:
        """The DOT graph that every format is rendered from. Finding its layout is the slow part."""
        return picture.to_graph(self.scene, self.style)

    @cached_property
    def svg(self) -> str:
        """The picture as the text of an SVG element."""
        return picture.to_svgs({self.scene: self._graph})[self.scene]

    @property
    def dot(self) -> graphviz.Digraph:
        """The picture as a `graphviz.Digraph`, to edit or to render with your own Graphviz."""
        return to_dot(self.scene, self.style)

    def save(self, path: StrPath) -> Path:
        """Write the picture as .svg, .png, .pdf or .dot, by `path`'s suffix; return the path."""
        suffix = Path(path).suffix.lower()
        if suffix == ".svg":
            return write_whole(path, self.svg.encode())
        if suffix == ".dot":
            return write_whole(path, self.dot.source.encode())
        if suffix not in (".png", ".pdf"):
            raise ValueError(f"cannot save {str(path)!r}: end the name in .svg, .png, .pdf or .dot")
        fonts.warn_of_missing(self._graph.source)
        return write_whole(path, picture.to_bytes(self._graph, suffix[1:]))

    # A bare SVG would overflow its cell in JupyterLab, and need Inkscape in nbconvert.
    def _repr_html_(self) -> str:
        return picture.notebook_html(self.svg, picture.describe(self.scene))

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return picture.notebook_png(self._graph)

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
    """Draw a computation graph, with each value, gradient and local gradient.

    It works the gradients out by itself, and changes no `.grad` or `.data`. It returns a `Drawing`,
    which a notebook shows and `save` writes to a file.

    Args:
        root: The output, a list or an Array of outputs, or a model with no sample. It may
            also be a PyTorch tensor from `record`, or an output of your own Value class.
        grads: True works the gradients out, False draws only the forward pass, "stored" shows
            what `.grad` holds now, and "blank" leaves empty boxes for a worksheet.
        numbers: False shows only names, shapes, formulas and rules: a diagram for a slide.
        mode: "forward" shows tangents in place of gradients.
        wrt: The Value, or its name, that forward mode differentiates by.
        detail: What one box stands for: "ops", "blocks", "neurons" or "layers". "auto" picks
            the level that reads best.
        open: The names of blocks whose insides are to show.
        names: Names for nodes that have no label. `locals()` names them by their variables.
        start: The number at which indices begin, 0 or 1.
        direction: "LR", "RL", "TB" or "BT". Without one, blocks are arranged and shrunk to fit.
        digits: The number of significant digits.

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
