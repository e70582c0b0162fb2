"""Running a recorded graph again, on other numbers or on symbols."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from microgrid.engine import Value

Result = TypeVar("Result")


def replay(
    order: Iterable[Value],
    given: Mapping[Value, Result],
    apply: Callable[[Value, list[Result | float]], Result],
    definition: Callable[[Value], Value] = lambda node: node,
) -> dict[Value, Result]:
    """Recompute the nodes of `order` that depend on those in `given`, and return {node: result}.

    `given` has a new result for some nodes, and `apply(node, operands)` computes each later one. An
    operand that does not depend on `given` is the number that it was when the op ran. `definition`
    gives the node whose op and operands stand for a node's own.

    >>> x = Value(3.0)
    >>> y = x * 2
    >>> replay([x, y], {x: 5.0}, lambda node, operands: node.op(*operands))[y]
    10.0
    """
    results = dict(given)
    for node in order:
        defined = definition(node)
        if node not in results and not results.keys().isdisjoint(defined.inputs):
            operands = [
                results.get(x, number) if isinstance(x, Value) else number
                for x, number in zip(defined.operands, defined.operand_data)
            ]
            results[node] = apply(defined, operands)
    return results
