"""Faster versions of the engine's topological sort and chain rule, which read nodes' slots.

They are several times quicker, since they build no tuples and no dict. The pass sends a gradient
even through a flat op, where 0 × ∞ would be NaN, so whenever it meets a NaN it gives up and
leaves the graph to the plain loop in `engine`. A property test checks that the two agree.
"""

import math
import operator
import threading
from collections.abc import Mapping, Sequence

from microgrid import ops
from microgrid.core import products
from microgrid.core.node import N, Node, writes
from microgrid.core.tracing import refuse_under_trace
from microgrid.operation import MATH_ERRORS

_by_serial = operator.attrgetter("serial")
_one_pass_at_a_time = threading.RLock()  # a pass works in the nodes' own slots


def backward(root: Node) -> bool:
    """Backpropagate from `root` and return True. At a NaN, change no leaf and return False."""
    refuse_under_trace("calls backward()")
    order = sort(root)
    with _one_pass_at_a_time:
        writes["grad"] += 1
        held = []
        for node in order:
            if node.op is None:
                held.append((node, node._grad))
            node._grad = 0.0
        root._grad = 1.0
        finished = False
        try:
            if _backpropagate(order):
                total = 0.0
                for leaf, earlier in held:
                    total += leaf._grad
                    leaf._grad += earlier
                finished = not math.isnan(total)  # a NaN anywhere ends up in a leaf
        finally:
            if not finished:  # half a pass is worse than none
                for leaf, earlier in held:
                    leaf._grad = earlier
    return finished


def store(order: Sequence[N], grads: Mapping[N, float]) -> None:
    """Write the gradients from the engine's plain loop into `grad`. Leaves add theirs."""
    with _one_pass_at_a_time:
        writes["grad"] += 1
        for node in order:
            earlier = node._grad if node.op is None else 0.0
            node._grad = earlier + grads.get(node, 0.0)


def gradients(order: Sequence[N], since: int, wanted: Sequence[N]) -> list[float] | None:
    """Return the gradient of the last node of `order` by each of `wanted`, or None at a NaN.

    No `grad` is changed. Nodes with a serial number below `since` are treated as leaves.
    """
    with _one_pass_at_a_time:
        held, new = [], []
        try:
            for node in order:
                held.append(node._grad)
                node._grad = 0.0
                if node.serial >= since:
                    new.append(node)
            order[-1]._grad = 1.0
            if not _backpropagate(new):
                return None
            grads = [node._grad for node in wanted]
            return None if math.isnan(sum(grads)) else grads
        finally:
            for node, grad in zip(order, held):
                node._grad = grad


def sort(root: N, since: int = 0) -> list[N]:
    """Return `topological_order(root)`, treating nodes with a serial below `since` as leaves."""
    found, vectors_seen = [root], set()
    with _one_pass_at_a_time:
        root._mark = seen = object()  # a set of a million nodes would miss the cache at each step
        for node in found:
            if since and node.serial < since:
                continue
            a, b = node._a, node._b
            if type(a) is tuple:
                for vector in (a, b):
                    if vector and id(vector) not in vectors_seen:  # neurons share theirs
                        vectors_seen.add(id(vector))
                        for x in vector:
                            if x is not None and x._mark is not seen:
                                x._mark = seen
                                found.append(x)
                continue
            if a is not None and a._mark is not seen:
                a._mark = seen
                found.append(a)
            if b is not None and b._mark is not seen:
                b._mark = seen
                found.append(b)
    found.sort(key=_by_serial)
    return found


def _backpropagate(order: Sequence[Node]) -> bool:
    """Apply the chain rule to `order` in reverse, adding to each input's `grad`. Return True.

    Stop and return False if a local gradient raises an error, as at an infinite slope.
    """
    product: list[Node] = []  # the entries of a matrix product, which wait to go together
    try:
        for node in reversed(order):
            if product:
                if node.block is product[0].block:
                    product.append(node)
                    continue
                _through_product(product)
            if (op := node.op) is None:
                continue
            upstream, a, partials = node._grad, node._a, op.partials
            if type(a) is tuple:
                if op is ops.dot and products.is_in_product(node):
                    product.append(node)
                else:
                    _through_many_operands(node)
            elif node._b_data is None:
                a._grad += upstream * partials(node._output, node._a_data)[0]
            else:
                local_a, local_b = partials(node._output, node._a_data, node._b_data)
                if a is not None:
                    a._grad += upstream * local_a
                if (b := node._b) is not None:
                    b._grad += upstream * local_b
        _through_product(product)
    except MATH_ERRORS:
        return False
    return True


def _through_product(dots: list[Node]) -> None:
    """Pass on the gradients of a matrix product's entries, and empty the list of them."""
    if not products.backpropagate(dots):
        for node in dots:
            _through_many_operands(node)
    dots.clear()


def _through_many_operands(node: Node) -> None:
    """Pass a node's gradient to its inputs, for a sum, a dot or another op stored as a tuple."""
    assert node.op is not None
    upstream = node._grad
    if node._b is None:
        for x, local in zip(node._a, node.op.partials(node._output, *node._a_data)):
            if x is not None:
                x._grad += upstream * local
    elif upstream != 0 or not math.isfinite(node._output):  # or it is a dot behind a dead ReLU
        for_a, for_b = ops.inner_product.partials(node._output, node._a_data, node._b_data)
        for a, b, local_a, local_b in zip(node._a, node._b, for_a, for_b):
            if a is not None:
                a._grad += upstream * local_a
            if b is not None:
                b._grad += upstream * local_b
