"""What `microgrid grad` prints: a formula's value, and its derivative by each variable."""

from collections.abc import Callable, Collection
from functools import cache, partial

from microgrid.arrays import Array
from microgrid.engine import Value
from microgrid.formula.inputs import Leaf
from microgrid.scene.graph import Graph, Mode


def print_derivatives(
    root: Leaf, leaves: Collection[Leaf], digits: int, mode: Mode = "reverse"
) -> None:
    """Print the result and its derivative by each leaf. Several outputs give a Jacobian."""
    graph, name = Graph(root), root.label or "out"
    tangents = cache(graph.tangents)

    def derivative(output: Value, x: Value) -> str:
        number = graph.grads.get(x, 0.0) if mode == "reverse" else tangents(x).get(output, 0.0)
        return f"{number:.{digits}g}"

    def row(leaf: Leaf, output: Value) -> str:
        return _each(leaf, partial(derivative, output))

    print(f"{name} = {_each(root, lambda entry: f'{entry.data:z.{digits}g}')}")
    points = [f"{x.label} = {_each(x, lambda entry: f'{entry.data:.15g}')}" for x in leaves]
    width = max(map(len, points), default=0)
    for point, leaf in zip(points, leaves):
        print(f"{point:{width}}   ∂{name}/∂{leaf.label} = {_each(root, partial(row, leaf))}")


def _each(leaf: Leaf, written: Callable[[Value], str]) -> str:
    """Format a Value with `written`, or an Array as nested lists of such texts."""
    if isinstance(leaf, Array):
        return f"[{', '.join(_each(row, written) for row in leaf)}]"
    return written(leaf)
