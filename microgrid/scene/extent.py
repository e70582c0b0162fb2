"""Estimates of a scene's size on the page, made before Graphviz lays it out."""

from collections import Counter, defaultdict

from microgrid.scene.scene import Box, Edge, Number, Scene
from microgrid.symbolic.text import format_entries

# In pixels. Text of 16 keeps 14 when this much is scaled to fit 1,920 × 1,080.
WIDTH, HEIGHT = 2190, 1230
_LETTER, _LINE, _GAP = 9.5, 22, 20
_WRAPPED = 12  # a long label is the user's choice, and no reason to fold

# Graphviz's time follows the total length of the edges, counted in columns.
_QUICK_LENGTH = 1200
_NEAR = 4

_FEW_INPUTS = 4
_SHALLOW = 10  # columns


def columns(scene: Scene) -> dict[Box, int]:
    """Return each box's column: its distance from the root, by the longest path."""
    column = dict.fromkeys(scene.boxes, 0)
    for edge in reversed(scene.edges):
        column[edge.source] = max(column[edge.source], column[edge.target] + 1)
    return column


def crowded(scene: Scene) -> bool:
    """Check whether a shallow scene has an op with so many inputs that its edges need more room."""
    if scene.level != "ops":
        return False
    inputs = Counter(edge.target for edge in scene.edges if edge.target.kind == "op")
    return max(inputs.values(), default=0) > _FEW_INPUTS and max(columns(scene).values()) < _SHALLOW


def readable(scene: Scene) -> bool:
    """Estimate whether a scene fits on one screen with text that can still be read."""
    column = columns(scene)
    widths, heights = defaultdict[float, float](float), defaultdict[float, float](float)

    def put(place: float, lines: list[str]) -> None:
        widths[place] = max(widths[place], _GAP + _LETTER * max(map(len, lines), default=0))
        heights[place] += _GAP + _LINE * len(lines)

    for box in scene.boxes:
        title = f"{box.name if box.named else ''} {box.operation}"[:_WRAPPED]
        flag = [box.flag] if box.flag else []
        put(column[box], [title, *box.holds, *box.unit_flags, *map(_text, box.numbers), *flag])
    for edge in scene.edges:
        start, end = column[edge.target], column[edge.source]
        text = " ".join(map(_text, edge.numbers))
        if edge.weight:
            name = edge.weight.name if edge.weight.named else ""
            text += name + " " * 9  # and the lines to its tag
        put(start + 0.5, [text] if text else [])
        for passed in range(start + 1, end):
            heights[passed] += _GAP
    # The terms of a sum lie at different distances from the root, and are stacked all the same.
    depth = dict.fromkeys(scene.boxes, 0)
    for edge in scene.edges:
        depth[edge.target] = max(depth[edge.target], depth[edge.source] + 1)
    stacked = max(Counter(depth[edge.target] for edge in scene.edges).values(), default=0)
    height = max(*heights.values(), stacked * (_GAP + _LINE))
    footer = _GAP + _LINE * 3
    width = sum(widths.values()) + _GAP * len(widths) * crowded(scene)
    return width <= WIDTH and height + footer <= HEIGHT


def _text(number: Number) -> str:
    return number.caption + format_entries(number.entries)


def skips(scene: Scene) -> dict[Edge, int]:
    """Return the edges that pass over a column of boxes, each with its length in columns."""
    column = columns(scene)
    lengths = {edge: column[edge.source] - column[edge.target] for edge in scene.edges}
    return {edge: length for edge, length in lengths.items() if length > 1}


def far_edges(scene: Scene) -> set[Edge]:
    """Return the long edges to replace by their source's name, if layout would be slow."""
    far = {edge: length for edge, length in skips(scene).items() if length > _NEAR}
    return set(far) if sum(far.values()) > _QUICK_LENGTH else set()
