"""A graph's local gradients, and the chain rule through them in either direction.

Reverse mode hands each node's gradient to its inputs. Forward mode hands each node's tangent to the
nodes that use it. That is the same loop, with the order and every edge turned round.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from microgrid.derivatives.recording import CONSTANT_OPS
from microgrid.engine import Value, backpropagate
from microgrid.operation import as_float, checking_only

DIRECTIONS_AT_ONCE = 128  # in one pass on arrays, so that memory stays in step with the graph
FEWEST_DIRECTIONS = 8  # that repay NumPy's overhead

Edges = dict[Value, list[tuple[Value, Any]]]


class Linearization:
    """The derivative of `outputs` with respect to `sources`, as a linear map.

    With `as_values` the local gradients are Values, so results can be differentiated again.
    """

    def __init__(
        self,
        order: Sequence[Value],
        sources: Sequence[Value],
        outputs: Sequence[Value],
        as_values: bool,
    ) -> None:
        self.sources, self.outputs, self.as_values = sources, outputs, as_values
        self._to_inputs: Edges = {source: [] for source in sources}
        self._to_users: Edges = {}
        with checking_only(False):  # a rule never raises where its op did not
            _add_edges(self._to_inputs, order, as_values)
        self._order = [node for node in order if node in self._to_inputs]

    def pull_back(self, upstream: Iterable[Any]) -> list[Any]:
        """Run reverse mode: turn a gradient for each output into a gradient for each source."""
        return _chain_rule(self._order, self._to_inputs, zip(self.outputs, upstream), self.sources)

    def push_forward(self, tangents: Iterable[Any]) -> list[Any]:
        """Run forward mode: turn a tangent for each source into a tangent for each output."""
        if not self._to_users:
            self._to_users = {node: [] for node in self._to_inputs}
            for node, edges in self._to_inputs.items():
                for x, local in edges:
                    self._to_users[x].append((node, local))
        seeds = zip(self.sources, tangents)
        return _chain_rule(self._order[::-1], self._to_users, seeds, self.outputs)

    def matrix(self) -> np.ndarray:
        """Compute the Jacobian, with a row for each output, in whichever mode is cheaper."""
        height, width = len(self.outputs), len(self.sources)
        if width < height:
            return self._on_unit_vectors(self.push_forward, width, height).T
        return self._on_unit_vectors(self.pull_back, height, width)

    def _on_unit_vectors(
        self, linear_map: Callable[[Iterable[Any]], list[Any]], count: int, length: int
    ) -> np.ndarray:
        """Return a (count, length) array whose row i is `linear_map` of the ith unit vector."""
        rows = np.full((count, length), np.nan, object if self.as_values else float)
        pending: Iterable[int] = range(count)
        if count >= FEWEST_DIRECTIONS and not self.as_values:
            for start in range(0, count, DIRECTIONS_AT_ONCE):
                chunk = rows[start : start + DIRECTIONS_AT_ONCE]
                with np.errstate(all="ignore"):
                    for j, column in enumerate(linear_map(np.eye(count, len(chunk), -start))):
                        chunk[:, j] = column
                chunk += 0.0
            pending = np.flatnonzero(np.isnan(rows).any(axis=1)).tolist()  # perhaps from 0 × ∞
        for i in pending:
            rows[i] = linear_map(float(i == j) for j in range(count))
        return rows


def _add_edges(edges: Edges, order: Sequence[Value], as_values: bool) -> None:
    """Add to `edges` each node that depends on one already there, with its local gradients.

    This does the work of `Node.edges`, unrolled for nodes that keep their operands in two slots.
    """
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


def _chain_rule(
    order: Sequence[Value], edges: Edges, given: Iterable[tuple[Value, Any]], ends: Sequence[Value]
) -> list[Any]:
    """Propagate the `given` seeds along `edges`, and return what reaches each of `ends`."""
    seeds: dict[Value, Any] = {}
    for node, seed in given:
        if type(seed) is not float or seed:  # a plain 0 starts nothing, so it never meets an ∞
            seeds[node] = seeds[node] + seed if node in seeds else seed
    found = backpropagate(order, edges.__getitem__, seeds)
    results = [found.get(node, 0.0) for node in ends]
    return [x + 0.0 if isinstance(x, float) else x for x in results]  # which makes 0 of −0


def as_seeds(entries: Iterable[Any]) -> list[Value | float]:
    """Convert the user's tangents or upstream gradients to floats, and keep any Values."""
    return [x if isinstance(x, Value) else as_float(x) for x in entries]
