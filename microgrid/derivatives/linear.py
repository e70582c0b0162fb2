"""The derivative of a function with several outputs, as a linear map that runs in either direction.

Reverse mode hands each node's gradient to its inputs. Forward mode hands each node's tangent to the
nodes that use it. That is the same loop, with the order and every edge turned round.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.derivatives.call import Call
from microgrid.derivatives.edges import Edges, chain_rule, edges_behind
from microgrid.engine import Value
from microgrid.operation import as_float
from microgrid.trees import Tree

DIRECTIONS_AT_ONCE = 128  # in one pass on arrays, so that memory stays in step with the graph
FEWEST_DIRECTIONS = 8  # that repay NumPy's overhead

_VECTORS = (list,)  # among outputs. A tuple there is several outputs

LinearMap = Callable[[Iterable[Any]], list[Any]]


class Linearization:
    """The derivative of `result`, a tree of outputs, with respect to a call's sources.

    Its results are Values, which can be differentiated again, if `as_values` asks for that or the
    graph is tied to Values from outside.
    """

    def __init__(self, call: Call, result: Tree, as_values: bool = False) -> None:
        self.call = call
        self._tree = trees.map_numbers(lambda x: x if isinstance(x, Value) else Value(x), result)
        self._outputs = trees.numbers_in(self._tree)
        order = call.order_behind(self._outputs)
        self.is_tied = call.is_tied(order)
        self.as_values = as_values or self.is_tied
        self._to_inputs = edges_behind(order, call.sources, self.as_values)

    # On flat lists

    def pull_back(self, upstream: Iterable[Any]) -> list[Any]:
        """Run reverse mode: turn a gradient for each output into a gradient for each source."""
        return chain_rule(self._to_inputs, self._outputs, upstream, self.call.sources)

    def push_forward(self, tangents: Iterable[Any]) -> list[Any]:
        """Run forward mode: turn a tangent for each source into a tangent for each output."""
        return chain_rule(self._to_users, self.call.sources, tangents, self._outputs)

    @cached_property
    def _to_users(self) -> Edges:
        users: Edges = {node: [] for node in reversed(self._to_inputs)}
        for node, edges in self._to_inputs.items():
            for x, local in edges:
                users[x].append((node, local))
        return users

    # On trees

    def value(self) -> Tree:
        """Return the outputs as the user gets them: in floats, unless they must stay in Values."""
        entries = [x if self.as_values else x.data for x in self._outputs]
        return trees.unflatten(self._tree, _as_entries(entries, self.as_values), _VECTORS)

    def jvp(self, tangents: Sequence[Tree]) -> Tree:
        """Return the outputs' tangents, given a tangent for each argument."""
        seeds = trees.flatten_like(self.call.trees, dict(enumerate(tangents)), "tangents")
        return trees.unflatten(self._tree, self._on_seeds(self.push_forward, seeds), _VECTORS)

    def vjp(self, upstream: Tree) -> Tree:
        """Return a gradient for each argument, given the outputs' upstream gradient."""
        seeds = trees.flatten_like(self._tree, upstream, "upstream")
        return self.call.arrange(self._on_seeds(self.pull_back, seeds))

    def jacobian(self) -> Tree:
        """Return the Jacobian as a tree like the outputs, with the arguments' tree at each leaf.

        It is computed in whichever mode is cheaper.
        """
        call = self.call
        height, width = len(self._outputs), len(call.sources)
        if width < height:
            transposed = self._on_unit_vectors(self.push_forward, width, height)
        else:
            transposed = self._on_unit_vectors(self.pull_back, height, width).T
        # A list of outputs becomes an axis only where that leaves the indices in their order.
        is_one_block = not call.is_several and trees.shape_of(*call.trees.values()) is not None
        return trees.unflatten(
            self._tree,
            transposed,
            _VECTORS if is_one_block else (),
            finish=lambda columns: call.arrange(columns.transpose(*range(1, columns.ndim), 0)),
        )

    def _on_seeds(self, linear_map: LinearMap, given: list[Any]) -> np.ndarray:
        """Return `linear_map` of the user's numbers or Values, as a flat array."""
        seeds = [x if isinstance(x, Value) else as_float(x) for x in given]
        as_values = self.as_values or any(isinstance(seed, Value) for seed in seeds)
        return _as_entries(linear_map(seeds), as_values)

    def _on_unit_vectors(self, linear_map: LinearMap, count: int, length: int) -> np.ndarray:
        """Return a (count, length) array whose row i is `linear_map` of the ith unit vector."""
        rows = np.full((count, length), np.nan, object if self.as_values else float)
        pending: Iterable[int] = range(count)
        if count >= FEWEST_DIRECTIONS and not self.as_values:
            for start in range(0, count, DIRECTIONS_AT_ONCE):
                chunk = rows[start : start + DIRECTIONS_AT_ONCE]
                with np.errstate(all="ignore"):
                    for j, column in enumerate(linear_map(np.eye(count, len(chunk), -start))):
                        chunk[:, j] = column
            rows += 0.0
            pending = np.flatnonzero(np.isnan(rows).any(axis=1)).tolist()  # perhaps from 0 × ∞
        for i in pending:
            rows[i] = linear_map(float(i == j) for j in range(count))
        return rows


def _as_entries(results: list[Any], as_values: bool) -> np.ndarray:
    return np.fromiter(results, object if as_values else float)
