"""The words and formulas of a picture: titles, shapes, rules, and the symbols that rules use."""

import re
from collections.abc import Iterator

from microgrid.pictures.dot import MOST_LINES, wrap
from microgrid.scene.scene import Box, Edge, Scene
from microgrid.symbolic.text import typeset
from microgrid.symbolic.writer import Writer

# Where a line may break: after a comma but for one in an index, and around an operator.
_BREAKS = re.compile(r"(?<=,)(?= )(?![^\[]*\])|(?= [+−⊙@*/-] | into )|(?<=\)[·/])")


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
    yield from (f"{x.symbol.name} = {maths(x.formula)}" for x in formula.for_rules if x.formula)
    if (delta := formula.delta) and delta.formula:
        meaning = maths(delta.formula)
        if formula.last is not None:  # the gradient inside the activation
            meaning = f"∂{scene.names[scene.graph.root]}/∂({maths(formula.term.operands[0])})"
        yield f"{delta.symbol.name} = {meaning}"


def formula_lines(text: str, width: int) -> list[str]:
    """Lines of about `width` characters, which break between terms or arguments where they can.

    >>> formula_lines("h = tanh(W[0, 1] + Ux)", 16)
    ['h = tanh(W[0, 1]', '+ Ux)']
    """
    lines: list[str] = []
    for piece in _BREAKS.split(text):
        if lines and len(lines[-1] + piece) <= width:
            lines[-1] += piece
        else:
            lines.append(piece.lstrip())
    parts = [part for line in lines for part in wrap(line, width * 3 // 2)]
    return parts if len(parts) <= MOST_LINES else wrap(text, width)
