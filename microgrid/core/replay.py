"""Run a recorded graph again, on other numbers or on whatever stands in for numbers."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from microgrid.engine import Value

Result = TypeVar("Result")


def replay(
    order: Iterable[Value],
    given: Mapping[Value, Result],
    apply: Callable[[Value, list[Result | float]], Result],
) -> dict[Value, Result]:
    """`given`, and `apply(node, operands)` for each node of `order` that depends on it.

    An operand that does not depend on `given` is the number that it was when the op ran.

    >>> x = Value(3.0)
    >>> y = x * 2
    >>> replay([x, y], {x: 5.0}, lambda node, operands: node.op(*operands))[y]
    10.0
    """
    results = dict(given)
    for node in order:
        if node not in results and not results.keys().isdisjoint(node.inputs):
            operands = [
                results.get(x, number) if isinstance(x, Value) else number
                for x, number in zip(node.operands, node.operand_data)
            ]
            results[node] = apply(node, operands)
    return results
