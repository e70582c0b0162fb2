"""`explain`: the worked solution, as a teacher would write it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from microgrid.core.operation import NUMBER
from microgrid.engine import Value
from microgrid.files import StrPath, write_whole
from microgrid.lessons import document
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.sections import Sections
from microgrid.pictures.dot import Style
from microgrid.scene.levels import Open, build_scene
from microgrid.scene.scene import Detail
from microgrid.symbolic.latex import without_escapes
from microgrid.symbolic.text import typeset

MOST_INPUTS = 5_000  # in `wrt`

Wrt = Value | np.ndarray | str | Iterable[Value | np.ndarray | str] | None


class Solution:
    """A worked solution. It prints as text, and shows in a notebook as typeset mathematics."""

    def __init__(self, passages: Sequence[document.Passage], digits: int) -> None:
        self._passages, self._digits = passages, digits

    @property
    def text(self) -> str:
        return document.as_text(self._passages, self._digits)

    @property
    def markdown(self) -> str:
        return without_escapes(self._repr_markdown_())

    @property
    def html(self) -> str:
        """A part of a page, with its mathematics in MathML."""
        return document.as_html(self._passages, self._digits)

    @property
    def latex(self) -> str:
        """A whole document, ready for pdflatex or xelatex."""
        return document.as_latex(self._passages, self._digits)

    def save(self, path: StrPath) -> Path:
        """Write the solution as .txt, .md or .tex, by the suffix of `path`."""
        form = {".txt": "text", ".md": "markdown", ".tex": "latex"}.get(Path(path).suffix.lower())
        if form is None:
            raise ValueError(f"cannot save {str(path)!r}: end the name in .txt, .md or .tex")
        return write_whole(path, getattr(self, form).encode())

    def _repr_markdown_(self) -> str:
        return document.as_markdown(self._passages, self._digits)

    def __repr__(self) -> str:
        return self.text


def explain(
    root: Value,
    *,
    wrt: Wrt = None,
    lr: float | None = None,
    blank: bool = False,
    detail: Detail = "auto",
    open: Open = (),
    names: Mapping[str, Any] | None = None,
    start: int = 0,
    digits: int = 3,
) -> Solution:
    """Work out the gradient of `root` in writing. No `.grad` or `.data` changes.

    wrt: the Values or Arrays, or their names, to differentiate by. By default every input, or
        where the graph shows as neurons or layers, the weights and biases.
    lr: adds one step of gradient descent at this learning rate.
    blank: leaves the gradients for a learner to fill in.

    The other keywords are those of `draw`.

    >>> from microgrid import variables
    >>> w, x = variables(w=2, x=3)
    >>> print(explain((w * x).named("f"), wrt=w, lr=0.1).text.splitlines()[-1])
      w ← w − η × ∂f/∂w = 2 − 0.1 × 3 = 1.7
    """
    style = Style(digits=digits)
    if lr is not None and not (isinstance(lr, NUMBER) and 0 <= float(lr) < math.inf):
        raise ValueError(
            f"lr must be a finite number that is not negative, such as 0.1, not {lr!r}"
        )
    derivation = Derivation(build_scene(root, detail, names, open, start, worked=True))
    chosen = None if wrt is None else _chosen(wrt, derivation)
    sections = Sections(derivation, chosen, None if lr is None else float(lr), blank, style.digits)
    return Solution(sections.passages(), style.digits)


def _chosen(wrt: Any, derivation: Derivation) -> list[Value]:
    is_single = isinstance(wrt, str | np.ndarray) or not isinstance(wrt, Iterable)
    listed = [wrt] if is_single else list(wrt)
    by_name = _by_name(derivation) if any(isinstance(x, str) for x in listed) else {}
    nodes: list[Value] = []
    for x in listed:
        entries = by_name.get(typeset(x), []) if isinstance(x, str) else _entries(x)
        used = [node for node in entries if node in derivation.graph.grads]
        if not used:
            raise ValueError(
                f"wrt has {x!r:.200}, and {derivation.root_name} was not made from it: "
                "check the name, or leave it out"
            )
        nodes += used
    in_arrays = {node for x in derivation.tensors for node in x.places}
    if not nodes or len(set(nodes) - in_arrays) > MOST_INPUTS:
        raise ValueError(
            f"wrt lists {len(nodes):,} Values: give from 1 to {MOST_INPUTS:,}, or leave it out"
        )
    return list(dict.fromkeys(nodes))


def _entries(x: Any) -> list[Value]:
    entries = x.ravel().tolist() if isinstance(x, np.ndarray) else [x]
    if not all(isinstance(entry, Value) for entry in entries):
        raise TypeError(
            f"wrt takes Values, Arrays or their names, such as model.parameters(), not {x!r:.60}"
        )
    return list(entries)


def _by_name(derivation: Derivation) -> dict[str, list[Value]]:
    labels = derivation.names.labels
    found = {derivation.names[node]: [node] for node in labels.explicit & labels.scalars.keys()}
    found |= {x.name: [node] for node, x in derivation.variables.items()}
    for tensor in dict.fromkeys(labels.tensors.values()):
        found[derivation.names.of_tensor(tensor)] = list(tensor.places)
        found |= {derivation.names[node]: [node] for node in tensor.places}
    return found | {x.name: list(x.tensor.places) for x in derivation.tensors.values()}
