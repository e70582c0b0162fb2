"""Finding which numbers of a solution are exactly fractions, by exact arithmetic."""

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

from microgrid.engine import Value, backpropagate
from microgrid.operation import checking_only
from microgrid.scene.graph import Graph
from microgrid.scene.grouping import collated
from microgrid.symbolic.fractions import LARGEST_DENOMINATOR, Exact
from microgrid.symbolic.writer import fraction_key


def exact_fractions(
    graph: Graph, lr: float | None, sources: Sequence[Value]
) -> dict[str, Fraction]:
    """Return the solution's numbers that are exactly simple fractions, keyed by `fraction_key`.

    A fraction is left out if an inexact number of the solution has the same digits. `sources` are
    the inputs that forward-mode passes start from.
    """
    numbers = partial(_numbers, Graph(graph.outputs, open_gates=True), lr or 0.0, sources)
    found: dict[str, Fraction] = {}
    refused = set()
    with checking_only(False):
        for number, exact in zip(numbers(float), numbers(Exact.of), strict=True):
            key, size = fraction_key(number), abs(Exact.of(exact).fraction or Fraction(0))
            is_simple = 1 < size.denominator <= LARGEST_DENOMINATOR
            if not is_simple or fraction_key(float(size)) != key:
                refused.add(key)
            found[key] = size
    return {key: size for key, size in found.items() if key not in refused}


def _numbers(
    graph: Graph, lr: float, sources: Sequence[Value], kind: Callable[[float], Any]
) -> Iterator[Any]:
    """Yield each value, local gradient, gradient, tangent and update, worked in this `kind`."""
    values: dict[Value, Any] = {}
    edges: dict[Value, list[tuple[Value, Any]]] = {}
    for node in graph.order:
        defined = graph.definition(node)
        operands = [values[x] if isinstance(x, Value) else kind(x) for x in defined.operands]
        op = defined.op
        values[node] = op(*operands) if op else kind(graph.values[node])
        try:
            partials = op.local_grads(values[node], *operands) if op else ()
        except TypeError:  # the rule takes only floats
            partials = [kind(math.nan)] * len(operands)
        pairs = zip(defined.operands, partials)
        edges[node] = [(x, kind(local)) for x, local in pairs if isinstance(x, Value)]
        yield from (values[node], *operands, *partials)
    for node, grad in backpropagate(graph.order, edges.__getitem__).items():
        yield grad
        yield from (grad * local for _, local in edges[node])
        if lr and node.op is None:
            yield values[node] - kind(lr) * grad
    uses = collated((x, (node, local)) for node in graph.order for x, local in edges[node])
    for source in sources:
        yield from backpropagate(graph.order[::-1], uses.__getitem__, {source: 1.0}).values()
    yield lr
