"""The words and formulas of a picture: titles, shapes, rules, and the symbols that rules use."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from microgrid.pictures.style import MOST_LINES, wrap
from microgrid.pictures.tables import shape_text
from microgrid.scene.scene import Box, Edge, Number, Scene
from microgrid.symbolic.text import printable, typeset
from microgrid.symbolic.writer import Writer

# Where a line may break: after a comma, and around an operator.
_BREAKS = re.compile(r"(?<=[,;]) | [+−⊙@*/-] | into |(?<=\)[·/])|(?<=\w\()|(?<=[a-z]{4})(?=\[)")
_MOST_LISTED = 4
_FOOTNOTE_LINE = 110
_LONGEST_FOOTNOTES = 800  # characters, in all
_SLACK = 4  # characters by which a line may run over
_BRACKET = 8  # characters by which a line would rather fall short than break within a bracket


def heading(box: Box, name: str, is_repeat: bool) -> tuple[str, str]:
    """Return a box's title, and the user's line of code if that says something more.

    `is_repeat` says that an earlier box comes from the same line.
    """
    if box.kind == "neuron":
        return f"{name} = {box.operation}(z)" if box.operation != "linear" else f"{name} = z", ""
    if box.spelt_out:
        return " = ".join(filter(None, (name, box.operation))), ""
    title = ": ".join(filter(None, (name, box.operation)))
    is_the_call = f"{box.operation}(" in box.source
    variable, assigns, code = box.source.partition(" = ")
    if assigns and box.name.startswith(typeset(variable)) and not (is_repeat and is_the_call):
        return f"{box.name} = {code}", ""
    return title, "" if is_the_call or is_repeat else box.source


def shapes(values: Sequence[Number], title: str) -> list[str]:
    """Return lines with the names and shapes of a box's arrays, such as "W (2 × 3)".

    If the names are just the box's `title`, only the shapes are given.
    """
    runs = [(shape, [x.caption for x in run]) for shape, run in groupby(values, shape_text)]
    names = [_listed(captions) for _, captions in runs]
    if ", ".join(names) == title:
        return (
            [", ".join(f"({shape})" for shape, _ in runs)] if all(x.shape for x in values) else []
        )
    lines = [f"{listed} ({shape})" if shape else listed for listed, (shape, _) in zip(names, runs)]
    return lines if len(lines) <= _MOST_LISTED else ["; ".join(lines)]


def _listed(names: Sequence[str]) -> str:
    """Join names with commas, or give only the first and the last of many."""
    return ", ".join(names) if len(names) <= _MOST_LISTED else f"{names[0]} … {names[-1]}"


def rules(scene: Scene, edge: Edge) -> list[tuple[str, str]]:
    """List an edge's gradient rules as (name, formula) pairs of text.

    The name is that of the source's array if the source has several, and otherwise "".
    """
    if edge.rule:
        return [("", edge.rule)]
    several = len(edge.source.tensors) > 1
    return [
        (scene.names.of_tensor(tensor) if several else "", Writer().maths(rule))
        for tensor, rule in edge.rules.items()
    ]


def footnotes(texts: Iterable[str], longest: int) -> tuple[dict[str, str], list[str]]:
    """Return a dict from each rule over `longest` characters to its mark, and the footnotes.

    If the footnotes would be too long in all, the longest rules are marked "see inside" instead.
    """
    long = [text for text in dict.fromkeys(texts) if len(text) > longest]
    is_wall = sum(map(len, long)) > _LONGEST_FOOTNOTES
    kept = (text for text in long if not is_wall or len(text) < _FOOTNOTE_LINE)
    marks = {text: f"rule {i}" for i, text in enumerate(kept, 1)}
    lines = [x for text in marks for x in formula_lines(f"{marks[text]}: {text}", _FOOTNOTE_LINE)]
    return dict.fromkeys(long, "see inside") | marks, lines


def definitions(scene: Scene, box: Box) -> Iterator[str]:
    """Yield a definition of each symbol in a box's rules, such as δ, for a bare diagram."""
    if (formula := box.formula) is None:
        return
    maths = Writer().maths
    yield from (
        f"{x.symbol.name} = {maths(x.formula)}" for x in formula.for_rules if x.formula is not None
    )
    if (delta := formula.delta) and delta.formula is not None:
        meaning = maths(delta.formula)
        if formula.last is not None:  # the gradient inside the activation
            meaning = f"∂{scene.names[scene.graph.root]}/∂({maths(formula.term.operands[0])})"
        yield f"{delta.symbol.name} = {meaning}"


def formula_lines(text: str, width: int) -> list[str]:
    """Break a formula into lines of about `width` characters, if possible outside brackets.

    >>> formula_lines("h = f(a + b) + g(c + d)", 18)
    ['h = f(a + b)', '+ g(c + d)']
    """
    lines, rest = list[str](), printable(text).strip()
    while len(rest) > width + _SLACK and len(lines) < MOST_LINES - 1:
        merits = {
            at: at - _BRACKET * (sum(map(rest[:at].count, "([")) - sum(map(rest[:at].count, ")]")))
            for found in _BREAKS.finditer(rest, 0, width + _SLACK)
            if (at := found.start()) > width / 3
        }
        end = max(merits, key=merits.__getitem__, default=0) or len(wrap(rest, width)[0])
        lines.append(rest[:end])
        rest = rest[end:].lstrip()
    return lines + wrap(rest, width + _SLACK, most_lines=1)
