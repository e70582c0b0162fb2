"""Finding which numbers of a solution are exactly fractions, by exact arithmetic."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction

from microgrid.engine import Value, backpropagate
from microgrid.operation import MATH_ERRORS
from microgrid.scene.graph import Graph
from microgrid.symbolic.fractions import LARGEST_DENOMINATOR, Exact
from microgrid.symbolic.writer import fraction_key


def exact_fractions(
    graph: Graph, lr: float | None, sources: Sequence[Value]
) -> dict[str, Fraction]:
    """Return the solution's numbers that are exactly simple fractions, keyed by `fraction_key`.

    A fraction is left out if an inexact number of the solution has the same digits. `sources` are
    the inputs that forward-mode passes start from.
    """
    found = defaultdict[str, set[Fraction | None]](set)
    for number, exact in _quantities(Graph(graph.outputs, open_gates=True), lr, sources):
        fraction = Exact.of(exact).fraction
        found[fraction_key(number)].add(None if fraction is None else abs(fraction))
    alone = {key: fractions.pop() for key, fractions in found.items() if len(fractions) == 1}
    return {
        key: x
        for key, x in alone.items()
        if x and 1 < x.denominator <= LARGEST_DENOMINATOR and fraction_key(float(x)) == key
    }


def _quantities(
    graph: Graph, lr: float | None, sources: Sequence[Value]
) -> Iterator[tuple[float, Exact | float]]:
    """Yield each value, local gradient, gradient, tangent and update, as a float and exactly."""
    values: dict[Value, Exact] = {}
    edges = defaultdict[Value, list[tuple[Value, Exact]]](list)
    uses = defaultdict[Value, list[tuple[Value, Exact]]](list)
    for node in graph.order:
        defined = graph.definition(node)
        if defined.op is None:
            values[node] = Exact.of(graph.values[node])
            continue
        operands = [values[x] if isinstance(x, Value) else Exact.of(x) for x in defined.operands]
        values[node] = Exact.apply(defined.op, operands)
        try:
            partials = list(map(Exact.of, defined.op.partials(values[node], *operands)))
        except (TypeError, *MATH_ERRORS):  # the rule takes only floats
            partials = [Exact(None)] * len(operands)
        yield from zip(defined.operand_data, operands)
        yield from zip(defined.partials, partials)
        for x, local in zip(defined.operands, partials):
            if isinstance(x, Value):
                edges[node].append((x, local))
                uses[x].append((node, local))
    yield from ((graph.values[node], exact) for node, exact in values.items())
    grads = backpropagate(graph.order, edges.__getitem__) if graph.has_gradient else {}
    for node, grad in grads.items():
        yield graph.grads[node], grad
        for slope, (_, local) in zip(graph.definition(node).local_grads, edges[node]):
            yield graph.grads[node] * slope, grad * local
        if lr is not None and node.op is None:
            yield lr, lr
            yield graph.values[node] - lr * graph.grads[node], values[node] - Exact.of(lr) * grad
    for source in sources:
        tangents = backpropagate(graph.order[::-1], uses.__getitem__, {source: 1.0})
        yield from ((x, tangents[node]) for node, x in graph.tangents(source).items())
