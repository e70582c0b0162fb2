"""How large a scene will be on the page, judged before Graphviz is asked."""

from collections import Counter

from microgrid.viz.scene import Box, Edge, Scene

# Text keeps about 14 px when this much is scaled to fit 1,920 × 1,080.
MOST_COLUMNS = 17
MOST_LINES = 52

# Graphviz's time follows the total length of the edges, counted in columns.
_QUICK_LENGTH = 1200
_NEAR = 4


def _columns(scene: Scene) -> dict[Box, int]:
    """Each box's distance from the root, by the longest path."""
    columns = dict.fromkeys(scene.boxes, 0)
    for edge in reversed(scene.edges):
        columns[edge.source] = max(columns[edge.source], columns[edge.target] + 1)
    return columns


def readable(scene: Scene) -> bool:
    """Whether the scene fits one screen."""
    columns = _columns(scene)
    lines: Counter[float] = Counter()
    for box in scene.boxes:
        lines[columns[box]] += 2 + len(box.holds) + len(box.numbers) + bool(box.flag)
    for edge in scene.edges:
        start, end = columns[edge.target], columns[edge.source]
        for column in range(start, end):
            lines[column + 0.5] += 2 if edge.numbers else 1
            lines[column] += column > start
    width = (1 + max(columns.values())) * (1 if scene.level == "ops" else 1.5)
    return width <= MOST_COLUMNS and max(lines.values()) <= MOST_LINES


def far_edges(scene: Scene) -> set[Edge]:
    """The edges to cut short, by repeating their source's name, where they would be too slow."""
    columns = _columns(scene)
    lengths = {edge: columns[edge.source] - columns[edge.target] for edge in scene.edges}
    far = {edge for edge, length in lengths.items() if length > _NEAR}
    return far if sum(lengths[edge] for edge in far) > _QUICK_LENGTH else set()
