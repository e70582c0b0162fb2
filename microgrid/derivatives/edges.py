"""A graph's local gradients, and the chain rule through them."""

from collections.abc import Iterable, Sequence
from typing import Any

from microgrid.derivatives.recording import CONSTANT_OPS
from microgrid.engine import Value, backpropagate
from microgrid.operation import checking_only

# For each node, in topological order: the nodes that it hands on to, and their local gradients.
Edges = dict[Value, list[tuple[Value, Any]]]


def edges_behind(order: Sequence[Value], sources: Sequence[Value], as_values: bool) -> Edges:
    """Return the edges from each node of `order` that depends on `sources` to its inputs.

    With `as_values` the local gradients are Values, so results can be differentiated again. This
    does the work of `Node.edges`, unrolled for nodes that keep their operands in two slots.
    """
    edges: Edges = {source: [] for source in sources}
    with checking_only(False):  # a rule never raises where its op did not
        for node in order:
            op, a, b = node.op, node._a, node._b
            if op is None or op in CONSTANT_OPS or node in edges:
                continue
            if type(a) is tuple:
                if not edges.keys().isdisjoint(node.inputs):
                    partials = op.local_grads(node, *node.operands) if as_values else None
                    edges[node] = [edge for edge in node.edges(partials) if edge[0] in edges]
                continue
            to_a, to_b = a in edges, b in edges
            if not (to_a or to_b):
                continue
            if as_values:
                operands = (a,) if node._b_data is None else node.operands
                slopes = op.local_grads(node, *operands)
            elif node._b_data is None:
                slopes = op.local_grads(node._output, node._a_data)
            else:
                slopes = op.local_grads(node._output, node._a_data, node._b_data)
            edges[node] = found = [(a, slopes[0])] if to_a else []
            if to_b:
                found.append((b, slopes[1]))
            for _, local in found:
                if not isinstance(local, Value) and not local:
                    edges[node] = [edge for edge in node.edges(slopes) if edge[0] in edges]
    return edges


def chain_rule(
    edges: Edges, starts: Iterable[Value], seeds: Iterable[Any], ends: Sequence[Value]
) -> list[Any]:
    """Give each of `starts` its seed, propagate along `edges`, and return what reaches `ends`."""
    given: dict[Value, Any] = {}
    for node, seed in zip(starts, seeds):
        if type(seed) is not float or seed:  # a plain 0 starts nothing, so it never meets an ∞
            given[node] = given[node] + seed if node in given else seed
    found = backpropagate(list(edges), edges.__getitem__, given)
    results = [found.get(node, 0.0) for node in ends]
    return [x + 0.0 if isinstance(x, float) else x for x in results]  # which makes 0 of −0
