"""`explain`: the worked solution, as a teacher would write it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from microgrid.files import StrPath, write_whole
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.document import (
    HTML,
    LATEX,
    MARKDOWN,
    TEXT,
    Equations,
    Format,
    Passage,
    Table,
    latex_document,
)
from microgrid.lessons.forward_mode import forward_solution
from microgrid.lessons.fractions import exact_fractions
from microgrid.lessons.reverse_mode import ReverseSolution
from microgrid.lessons.update import check_rate
from microgrid.lessons.writing import blanked
from microgrid.pictures.style import Style
from microgrid.scene.graph import Mode, Outputs
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail
from microgrid.scene.wrt import Wrt, check_mode, chosen, sources
from microgrid.symbolic.latex import without_escapes
from microgrid.symbolic.writer import Fractions


class Solution:
    """A worked solution, as `explain` returns it.

    It prints as plain text, and shows in a notebook as typeset mathematics. Use `text`, `markdown`,
    `html` or `latex` to get it as a string, and `save` to write it to a file.

    >>> from microgrid import variables
    >>> w, x = variables(w=2, x=3)
    >>> solution = explain((w * x).named("f"))
    >>> solution.text.splitlines()[0]
    'Worked solution: the gradient of f'
    """

    def __init__(
        self, passages: Sequence[Passage], digits: int, fractions: Fractions | None = None
    ) -> None:
        self.passages, self._digits, self._fractions = passages, digits, fractions

    @property
    def text(self) -> str:
        """The solution as plain text."""
        return self._as(TEXT)

    @property
    def markdown(self) -> str:
        """The solution as Markdown, with its mathematics in LaTeX between dollar signs."""
        return without_escapes(self._repr_markdown_())

    @property
    def html(self) -> str:
        """The solution as a fragment of HTML, with its mathematics in MathML."""
        return self._as(HTML)

    @property
    def latex(self) -> str:
        """The solution as a whole LaTeX document, ready for pdflatex or xelatex."""
        return latex_document(self._as(LATEX))

    def save(self, path: StrPath) -> Path:
        """Write the solution to a .txt, .md or .tex file, by the suffix of `path`.

        Return the path.
        """
        form = {".txt": "text", ".md": "markdown", ".tex": "latex"}.get(Path(path).suffix.lower())
        if form is None:
            raise ValueError(f"cannot save {str(path)!r}: end the name in .txt, .md or .tex")
        return write_whole(path, getattr(self, form).encode())

    def _as(self, form: Format) -> str:
        return form.write(self.passages, self._digits, self._fractions)

    def _repr_markdown_(self) -> str:
        return self._as(MARKDOWN)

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
    """Write a worked solution for the gradient of `root`. No `.grad` or `.data` changes.

    The solution has the forward pass, each local gradient, and the chain rule for each quantity.

    Args:
        root: The output to differentiate. Forward mode also takes a list or an Array of outputs.
        mode: "reverse" for backpropagation, or "forward" for a pass of tangents for each of `wrt`.
        wrt: The Values or Arrays, or their names, to differentiate by. The default is every input,
            or the weights and biases where the graph shows as neurons or layers.
        lr: A learning rate. If given, the solution ends with one step of gradient descent.
        blank: Whether to leave the gradients blank, as a worksheet for a learner.
        symbolic: Whether to give each gradient in closed form, with no numbers. This needs SymPy,
            and cannot be combined with `lr` or forward mode.
        fractions: Whether to write a number as a fraction where it is exactly one.
        detail: The size of a step: "ops", "blocks", "neurons" or "layers". "auto" chooses one.
        open: The names of the blocks whose insides are to be worked too.
        names: A mapping from names to Values and Arrays, such as `locals()`.
        start: The number that printed indices count from, 0 or 1.
        digits: The significant digits to print. A line gets more if its result needs them.

    Returns:
        A `Solution`, which prints as text and shows in a notebook as typeset mathematics.

    >>> from microgrid import variables
    >>> w, x = variables(w=2, x=3)
    >>> print(explain((w * x).named("f"), wrt=w, lr=0.1).text.splitlines()[-1])
      w ← w − η × ∂f/∂w = 2 − 0.1 × 3 = 1.7
    """
    digits = Style(digits=digits).digits
    check_rate(lr)
    check_mode(mode)
    if symbolic and (lr is not None or mode == "forward"):
        raise ValueError("an answer in symbols has no update and no mode: leave out lr and mode")
    scene = build_scene(root, detail, names, open, start, worked=True, on_paper=True)
    rate = None if lr is None else float(lr)
    inputs = sources(scene, wrt) if mode == "forward" else []
    if mode == "forward":
        passages = forward_solution(scene, inputs, rate, blank, digits)
    else:
        nodes = None if wrt is None else chosen(scene, wrt)
        reverse = ReverseSolution(Derivation(scene), nodes, rate, blank, digits)
        passages = _in_symbols(reverse) if symbolic else reverse.passages()
    exact = exact_fractions(scene.graph, rate, inputs) if fractions and not symbolic else None
    return Solution(list(map(_with_blanks, passages)) if blank else passages, digits, exact)


def _with_blanks(passage: Passage) -> Passage:
    """Return a passage as a worksheet has it, with a blank in each line that is asked."""
    match passage:
        case Equations(lines):
            return Equations(list(map(blanked, lines)))
        case Table(header, rows):
            return Table(header, [list(map(blanked, row)) for row in rows])
    return passage


def _in_symbols(reverse: ReverseSolution) -> list[Passage]:
    if find_spec("sympy") is None:
        raise ImportError(
            'answers in symbols need SymPy: run pip install ".[symbolic]" in your clone, '
            "or pip install sympy"
        )
    from microgrid.lessons.in_symbols import in_symbols  # here, since SymPy is an extra

    return in_symbols(reverse)
