"""Running a function, and telling the nodes that it made from those that existed before."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from microgrid.core import unrolled
from microgrid.core.node import next_serial
from microgrid.derivatives.arguments import release
from microgrid.engine import Value, backpropagate
from microgrid.operation import NUMBER, as_float
from microgrid.symbolic import symbols

CONSTANT_OPS = {*symbols.CONDITIONS, symbols.detached}  # no gradient passes through these


class Recording:
    """One run of a function and the graph that it built. Nodes older than `since` are outside."""

    # Kept by hand: in Python 3.11, `cached_property` takes longer than a small function's graph.
    _root: Value | None = None
    _order: list[Value] | None = None

    def __init__(self, run: Callable[[], Any]) -> None:
        self.since = next_serial()
        self.result = run()

    def is_new(self, node: Value) -> bool:
        return node.serial > self.since

    @property
    def root(self) -> Value:
        """The function's result as a Value. It must be one number."""
        if self._root is None:
            self._root = scalar_result(self.result)
        return self._root

    @property
    def order(self) -> list[Value]:
        """The new nodes behind the root, and the older ones that they use, in topological order."""
        if self._order is None:
            self._order = self._sort(self.root)
        return self._order

    def order_of(self, output: Value) -> list[Value]:
        """List the new nodes behind `output`, and the older ones that they use, inputs first."""
        return self.order if output is self.result else self._sort(output)

    def _sort(self, output: Value) -> list[Value]:
        order = unrolled.sort(output, self.since)
        release(order)
        return order

    @cached_property
    def made(self) -> list[Value]:
        """The nodes behind the root that ops made during this run."""
        return [node for node in self.order if node.op and node.serial > self.since]

    def gradients(self) -> dict[Value, float]:
        """Return {node: the root's gradient by it} for each node of `order`. No `grad` changes."""
        order = self.order
        if (quick := unrolled.gradients(order, self.since, order)) is not None:
            return dict(zip(order, quick))
        return dict.fromkeys(order, 0.0) | self.reached(order)

    def reached(self, order: Sequence[Value]) -> dict[Value, float]:
        """Backpropagate from the last node of `order`, and return {node: gradient} where reached.

        The pass does not go behind nodes that are older than this run.
        """
        return backpropagate(order, lambda node: node.edges() if self.is_new(node) else ())


def scalar_result(result: Any) -> Value:
    """Convert a function's result to a Value, or raise TypeError if it is not one number."""
    if isinstance(result, Value):
        return result
    if isinstance(result, np.ndarray) and result.size == 1:
        result = result.item()
    if not isinstance(result, (Value, *NUMBER)):
        raise TypeError(
            f"the function must return one Value, and returned {type(result).__name__}: "
            "add several up with mg.sum, or pick one. grad also takes has_aux=True for a pair "
            "(output, aux), and jacobian takes any outputs"
        )
    return result if isinstance(result, Value) else Value(as_float(result))


def dependents(order: Sequence[Value], sources: Iterable[Value]) -> set[Value]:
    """Return `sources`, and every node of `order` from which a gradient can flow back to one."""
    found = set(sources)
    for node in order:
        if node.op not in CONSTANT_OPS and not found.isdisjoint(node.inputs):
            found.add(node)
    return found
