"""The words and formulas of a picture: titles, shapes, rules, and the symbols that rules use."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from microgrid.pictures.dot import MOST_LINES, wrap
from microgrid.pictures.tables import shape_text
from microgrid.scene.scene import Box, Edge, Number, Scene
from microgrid.symbolic.text import printable, typeset
from microgrid.symbolic.writer import Writer

# Where a line may break: after a comma, and around an operator.
_BREAKS = re.compile(r"(?<=[,;]) | [+−⊙@*/-] | into |(?<=\)[·/])")
_MOST_SHAPES = 4  # on a line each
_SLACK = 4  # characters by which a line may run over
_BRACKET = 8  # characters by which a line would rather fall short than break within a bracket


def heading(box: Box, name: str) -> tuple[str, str]:
    """A box's title, and the user's line of code if that says something more."""
    if box.kind == "neuron":
        return f"{name} = {box.operation}(z)" if box.operation != "linear" else f"{name} = z", ""
    if box.spelt_out:
        return " = ".join(filter(None, (name, box.operation))), ""
    variable, assigns, code = box.source.partition(" = ")
    if assigns and box.name.startswith(typeset(variable)):
        return f"{box.name} = {code}", ""
    is_the_call = f"{box.operation}(" in box.source
    return ": ".join(filter(None, (name, box.operation))), "" if is_the_call else box.source


def shapes(values: Sequence[Number], title: str) -> list[str]:
    """The names and shapes of a box's several arrays, but for names that its title has given."""
    if title == ", ".join(x.caption for x in values):
        return [", ".join(f"({shape_text(x) or 1})" for x in values)] * any(x.shape for x in values)
    runs = groupby(values, lambda x: f" ({shape_text(x)})" if x.shape else "")
    lines = [", ".join(x.caption for x in run) + shape for shape, run in runs]
    return lines if len(lines) <= _MOST_SHAPES else ["; ".join(lines)]


def rules(scene: Scene, edge: Edge) -> list[tuple[str, str]]:
    """Each rule of an edge, after the name of its array if the source holds several."""
    if edge.rule:
        return [("", edge.rule)]
    several = len(edge.source.tensors) > 1
    return [
        (scene.names.of_tensor(tensor) if several else "", Writer().maths(rule))
        for tensor, rule in edge.rules.items()
    ]


def definitions(scene: Scene, box: Box) -> Iterator[str]:
    """What the symbols in a box's rules mean, for a picture that has no rows of their numbers."""
    if (formula := box.formula) is None:
        return
    maths = Writer().maths
    yield from (f"{x.symbol.name} = {maths(x.formula)}" for x in formula.for_rules if x.formula is not None)
    if (delta := formula.delta) and delta.formula is not None:
        meaning = maths(delta.formula)
        if formula.last is not None:  # the gradient inside the activation
            meaning = f"∂{scene.names[scene.graph.root]}/∂({maths(formula.term.operands[0])})"
        yield f"{delta.symbol.name} = {meaning}"


def formula_lines(text: str, width: int) -> list[str]:
    """Lines of about `width` characters. They break late, but within as few brackets as they can.

    >>> formula_lines("h = f(a + b) + g(c + d)", 18)
    ['h = f(a + b)', '+ g(c + d)']
    """
    lines, rest = [], printable(text)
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
