"""`Value`: a number that remembers how it was made, and backpropagation through that record.

Each op on Values makes a new Value: a node that holds the op and its inputs. Together the nodes
form a graph. The backward pass visits them from the output back, and applies the chain rule:

    gradient of an input += upstream gradient × local gradient

The local gradients come from the table in `ops`. That table and this file are the whole idea; what
makes it quick and safe is in `core`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from microgrid import ops
from microgrid.core import unrolled
from microgrid.core.node import Node, binary, reflected, unary
from microgrid.core.numberlike import NumberLike


class Value(NumberLike, Node):
    """A scalar in a computation graph.

    `Value(data, label=None)` makes a leaf. Arithmetic on Values, and functions such as `exp`, make
    new Values that remember their inputs.

    A Value has its number (`data`), its gradient (`grad`), a name for pictures (`label`), the
    `op` that made it (None for a leaf), that op's `inputs`, and ∂output/∂input for each
    (`local_grads`).

    >>> x = Value(3.0)
    >>> y = x * x + 2 * x
    >>> y.backward()
    >>> y.data, x.grad
    (15.0, 8.0)
    """

    __slots__ = ()

    # The forward pass. Each of these works out its op's value, and returns it as a new node.

    __add__, __radd__ = binary(ops.add), reflected(ops.add)
    __sub__, __rsub__ = binary(ops.sub), reflected(ops.sub)
    __mul__, __rmul__ = binary(ops.mul), reflected(ops.mul)
    __truediv__, __rtruediv__ = binary(ops.div), reflected(ops.div)
    __pow__, __rpow__ = binary(ops.power), reflected(ops.power)
    __neg__, __pos__, __abs__ = unary(ops.neg), unary(ops.identity), unary(ops.absolute)

    exp, log, sqrt = unary(ops.exp), unary(ops.log), unary(ops.sqrt)
    expm1, log1p = unary(ops.expm1), unary(ops.log1p)
    sin, cos, tan = unary(ops.sin), unary(ops.cos), unary(ops.tan)
    tanh, sigmoid, softplus = unary(ops.tanh), unary(ops.sigmoid), unary(ops.softplus)
    relu, sign = unary(ops.relu), unary(ops.sign)

    def leaky_relu(self, slope: Value | float = ops.leaky_relu.defaults["slope"]) -> Value:
        """Return x where x > 0, and slope × x elsewhere."""
        return self.apply(ops.leaky_relu, (self, slope))

    def elu(self, gamma: Value | float = ops.elu.defaults["gamma"]) -> Value:
        """Return x where x > 0, and γ(eˣ − 1) elsewhere."""
        return self.apply(ops.elu, (self, gamma))

    def swish(self, beta: Value | float = ops.swish.defaults["beta"]) -> Value:
        """Return x σ(βx)."""
        return self.apply(ops.swish, (self, beta))

    # The backward pass

    def backward(self) -> None:
        """Backpropagate from this Value: put ∂self/∂node in the `grad` of every node behind it.

        A leaf adds the gradient to its `grad`. Any other node's `grad` is replaced.
        """
        if unrolled.backward(self):  # the same loop, written for speed, serves all but infinities
            return
        order = topological_order(self)
        unrolled.store(order, backpropagate(order))

    def named(self, label: str) -> Self:
        """Label this Value and return it."""
        self.label = label
        return self


def topological_order(root: Value, *, stop: Callable[[Value], bool] | None = None) -> list[Value]:
    """Return every node that `root` was made from, each after its inputs, and `root` last.

    The search does not look behind a node for which `stop(node)` is true.

    >>> a = Value(2.0, "a")
    >>> b = (a + 1).named("b")
    >>> [node.label for node in topological_order((a * b).named("c"))]
    ['a', 'b', 'c']
    """
    found, waiting = {root}, [root]
    while waiting:  # a loop and not a recursion, so that no graph is too deep
        node = waiting.pop()
        if stop is None or not stop(node):
            for x in node.inputs:
                if x not in found:
                    found.add(x)
                    waiting.append(x)
    # Nodes are numbered as they are made, and a node is always made after its inputs.
    return sorted(found, key=lambda node: node.serial)


def backpropagate(
    order: Sequence[Value],
    edges: Callable[[Value], Iterable[tuple[Value, Any]]] = Value.edges,
    seeds: Mapping[Value, Any] | None = None,
) -> dict[Value, Any]:
    """Apply the chain rule, and return ∂output/∂node for each node that a gradient reaches.

    `order` is topological, so a node's gradient is complete before it is handed on. The pass starts
    from ∂output/∂output = 1 at the last node, or else from `seeds`.

    `edges(node)` pairs the node's inputs with their local gradients. Those are numbers by default,
    but the same loop on Values gives a graph of the gradient, and on symbols its formula.

    >>> a, b = Value(2.0), Value(1.0)
    >>> grads = backpropagate(topological_order((a + b) * (b + 1)))
    >>> grads[a], grads[b]
    (2.0, 5.0)
    """
    grads = {order[-1]: 1.0} if seeds is None else dict(seeds)
    for node in reversed(order):
        if node not in grads:  # nothing reached it, as behind a dead ReLU
            continue
        upstream = grads[node]
        for x, local in edges(node):
            flow = upstream * local
            grads[x] = grads[x] + flow if x in grads else flow
    return grads
