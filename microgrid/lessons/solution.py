"""`explain`: the worked solution, as a teacher would write it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from microgrid.engine import Value
from microgrid.files import StrPath, write_whole
from microgrid.lessons import document
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.fractions import exact_fractions
from microgrid.lessons.passes import Passes
from microgrid.lessons.sections import Sections
from microgrid.lessons.update import check_rate
from microgrid.pictures.style import Style
from microgrid.scene.graph import Mode, Outputs
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail
from microgrid.scene.wrt import Wrt, check_mode, chosen, sources
from microgrid.symbolic.latex import without_escapes
from microgrid.symbolic.writer import Fractions

MOST_INPUTS = 5_000  # in `wrt`


class Solution:
    """A worked solution. It prints as text, and shows in a notebook as typeset mathematics."""

    def __init__(
        self, passages: Sequence[document.Passage], digits: int, fractions: Fractions | None = None
    ) -> None:
        self.passages, self._digits, self._fractions = passages, digits, fractions

    @property
    def text(self) -> str:
        return document.as_text(self.passages, self._digits, self._fractions)

    @property
    def markdown(self) -> str:
        return without_escapes(self._repr_markdown_())

    @property
    def html(self) -> str:
        """A part of a page, with its mathematics in MathML."""
        return document.as_html(self.passages, self._digits, self._fractions)

    @property
    def latex(self) -> str:
        """A whole document, ready for pdflatex or xelatex."""
        return document.as_latex(self.passages, self._digits, self._fractions)

    def save(self, path: StrPath) -> Path:
        """Write the solution as .txt, .md or .tex, by the suffix of `path`."""
        form = {".txt": "text", ".md": "markdown", ".tex": "latex"}.get(Path(path).suffix.lower())
        if form is None:
            raise ValueError(f"cannot save {str(path)!r}: end the name in .txt, .md or .tex")
        return write_whole(path, getattr(self, form).encode())

    def _repr_markdown_(self) -> str:
        return document.as_markdown(self.passages, self._digits, self._fractions)

    def __repr__(self) -> str:
        return self.text


def explain(
    root: Outputs,
    *,
    mode: Mode = "reverse",
    wrt: Wrt = None,
    lr: float | None = None,
    blank: bool = False,
    symbolic: bool = False,
    fractions: bool = False,
    detail: Detail = "auto",
    open: Open = (),
    names: Mapping[str, Any] | None = None,
    start: int = 0,
    digits: int = 3,
) -> Solution:
    """Work out the gradient of `root` in writing. No `.grad` or `.data` changes.

    mode: "forward" works one pass of tangents for each of `wrt`, and takes several outputs.
    wrt: the Values or Arrays, or their names, to differentiate by. By default every input, or
        where the graph shows as neurons or layers, the weights and biases.
    lr: adds one step of gradient descent at this learning rate.
    blank: leaves the gradients for a learner to fill in.
    symbolic: gives each gradient in closed form, with no numbers. It needs SymPy.
    fractions: writes a number as a fraction where it is exactly one.

    The other keywords are those of `draw`.

    >>> from microgrid import variables
    >>> w, x = variables(w=2, x=3)
    >>> print(explain((w * x).named("f"), wrt=w, lr=0.1).text.splitlines()[-1])
      w ← w − η × ∂f/∂w = 2 − 0.1 × 3 = 1.7
    """
    style = Style(digits=digits)
    check_rate(lr)
    check_mode(mode)
    if symbolic and (lr is not None or mode == "forward"):
        raise ValueError("an answer in symbols has no update and no mode: leave out lr and mode")
    scene = build_scene(root, detail, names, open, start, worked=True, on_paper=True)
    rate = None if lr is None else float(lr)
    inputs = sources(scene, wrt) if mode == "forward" else []
    if mode == "forward":
        passages = Passes(scene, inputs, rate, blank, style.digits).passages()
    else:
        derivation = Derivation(scene)
        nodes = None if wrt is None else _chosen(wrt, derivation)
        sections = Sections(derivation, nodes, rate, blank, style.digits)
        if symbolic:
            return Solution(_in_symbols(sections), style.digits)
        passages = sections.passages()
    exact = exact_fractions(scene.graph, rate, inputs) if fractions else None
    return Solution(passages, style.digits, exact)


def _in_symbols(sections: Sections) -> list[document.Passage]:
    if find_spec("sympy") is None:
        raise ImportError(
            'answers in symbols need SymPy: run pip install ".[symbolic]" in your clone, '
            "or pip install sympy"
        )
    from microgrid.lessons.in_symbols import in_symbols  # here, since SymPy is an extra

    return in_symbols(sections)


def _chosen(wrt: Wrt, derivation: Derivation) -> list[Value]:
    nodes = chosen(derivation.scene, wrt)
    in_arrays = {node for x in derivation.quantities.values() if x.shape for node in x.places}
    if len(set(nodes) - in_arrays) > MOST_INPUTS:
        raise ValueError(
            f"wrt lists {len(nodes):,} Values: give from 1 to {MOST_INPUTS:,}, or leave it out"
        )
    return nodes
