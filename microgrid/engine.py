"""`Value`: a number that remembers how it was made, and backpropagation through that record.

Each op on Values makes a new Value, a node that holds the op, its operands and the numbers they
had at that moment. `backward` visits the nodes in reverse and applies the chain rule:

    gradient of an input += upstream gradient × local gradient

The local gradients come from the table in `ops`, and `node` says how the record is stored.
"""

from __future__ import annotations

import itertools
import math
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from microgrid import ops
from microgrid.core.node import Node
from microgrid.core.operation import MATH_ERRORS, NUMBER, Op, as_float, where
from microgrid.core.tracing import refuse_under_compile, tracer, within_rule

# A node is always younger than its inputs, so sorting by this count is a topological sort.
next_serial = itertools.count().__next__
_by_age = operator.attrgetter("serial")
_one_pass_at_a_time = threading.RLock()

EQUALITIES = (operator.eq, operator.ne)
Vector = tuple[tuple["Value | None", ...], tuple[float, ...]]


def _unary(op: Op) -> Callable[[Value], Value]:
    def method(x: Value) -> Value:
        return _record(op, x, None, x._data, None)

    return method


def _binary(op: Op) -> Callable[[Value, Value | float], Value]:
    def method(a: Value, b: Any) -> Any:
        if isinstance(b, Value):
            return _record(op, a, b, a._data, b._data)
        return _record(op, a, None, a._data, float(b)) if isinstance(b, NUMBER) else NotImplemented

    return method


def _reflected(op: Op) -> Callable[[Value, float], Value]:
    def method(b: Value, a: Any) -> Any:
        return _record(op, None, b, float(a), b._data) if isinstance(a, NUMBER) else NotImplemented

    return method


def _comparison(relation: Callable[[Any, Any], Any]) -> Callable[[Value, Any], bool]:
    def method(a: Value, b: Any) -> Any:
        if not isinstance(b, (Value, *NUMBER)):
            return NotImplemented
        if trace := tracer.get():
            return trace.compare(relation, a, b)
        if not isinstance(b, Value):
            return relation(a._data, float(b))
        if relation in EQUALITIES and not within_rule.get():
            return NotImplemented  # == is then identity: equal weights are still different weights
        return relation(a._data, b._data)

    return method


class Value(Node):
    """A scalar in a computation graph.

    >>> x = Value(3.0)
    >>> y = x * x + 2 * x
    >>> y.backward()
    >>> y.data, x.grad
    (15.0, 8.0)
    """

    __slots__ = ("_grad", "label", "role", "serial")

    def __init__(self, data: float, label: str | None = None) -> None:
        self._data = self._output = data if type(data) is float else as_float(data)
        self._grad = 0.0
        self.op = self._a = self._b = self._a_data = self._b_data = None
        self.label = label
        self.role: Any = None  # a network marks each neuron's z and a, for pictures
        self.serial = next_serial()

    @property
    def data(self) -> float:
        """The number. Changing it leaves the nodes already made from it as they are."""
        refuse_under_compile("Reading .data")
        return self._data

    @data.setter
    def data(self, number: float) -> None:
        refuse_under_compile("Setting .data")
        self._data = number if type(number) is float else as_float(number)

    @property
    def grad(self) -> float:
        """The gradient that `backward` left here."""
        refuse_under_compile("Reading .grad")
        return self._grad

    @grad.setter
    def grad(self, number: float) -> None:
        self._grad = number if type(number) is float else as_float(number)

    def item(self) -> float:
        return self.data

    def named(self, label: str) -> Self:
        """Label this Value and return it."""
        self.label = label
        return self

    def detach(self) -> Value:
        """The same number as a new leaf, so that no gradient flows back through it."""
        trace = tracer.get()
        return trace.detach(self) if trace else Value(self._data, self.label)

    def backward(self) -> None:
        """Find ∂self/∂node for every node. Leaves add it to their `grad`; the rest replace it."""
        refuse_under_compile("Calling backward()")
        order = topological_order(self)
        with _one_pass_at_a_time:
            held = []
            for node in order:
                if node.op is None:
                    held.append((node, node._grad))
                node._grad = 0.0
            self._grad = 1.0
            try:
                _apply_chain_rule(order)
            except BaseException:
                for leaf, earlier in held:
                    leaf._grad = earlier  # half a pass is worse than none
                raise
            for leaf, earlier in held:
                leaf._grad += earlier

    # Ops

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Value:
        if len(operands) == 1 and isinstance(x := operands[0], Value):
            return _record(op, x, None, x._data, None)
        nodes, numbers = gather(operands)
        return _record(op, nodes, None, numbers, None)

    __add__, __radd__ = _binary(ops.add), _reflected(ops.add)
    __sub__, __rsub__ = _binary(ops.sub), _reflected(ops.sub)
    __mul__, __rmul__ = _binary(ops.mul), _reflected(ops.mul)
    __truediv__, __rtruediv__ = _binary(ops.div), _reflected(ops.div)
    __pow__, __rpow__ = _binary(ops.power), _reflected(ops.power)
    __neg__, __pos__, __abs__ = _unary(ops.neg), _unary(ops.identity), _unary(ops.absolute)
    exp, log, sqrt = _unary(ops.exp), _unary(ops.log), _unary(ops.sqrt)
    expm1, log1p = _unary(ops.expm1), _unary(ops.log1p)
    sin, cos, tan = _unary(ops.sin), _unary(ops.cos), _unary(ops.tan)
    tanh, sigmoid, softplus = _unary(ops.tanh), _unary(ops.sigmoid), _unary(ops.softplus)
    relu, sign = _unary(ops.relu), _unary(ops.sign)

    def leaky_relu(self, slope: Value | float = ops.leaky_relu.defaults["slope"]) -> Value:
        return self.apply(ops.leaky_relu, (self, slope))

    def elu(self, gamma: Value | float = ops.elu.defaults["gamma"]) -> Value:
        return self.apply(ops.elu, (self, gamma))

    def swish(self, beta: Value | float = ops.swish.defaults["beta"]) -> Value:
        return self.apply(ops.swish, (self, beta))

    # Behaving like a number

    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        refuse_under_compile("A Python branch on a Value (if, while, and, or, max, min)")
        return self._data != 0

    def choose(self, if_true: Any, if_false: Any) -> Any:
        if trace := tracer.get():
            return trace.choose(self, if_true, if_false)
        return where(bool(self), if_true, if_false)

    def __float__(self) -> NoReturn:
        raise TypeError(
            "turning a Value into a float would drop its gradient. Use mg.exp, mg.log and the "
            "like in place of math's functions, or .data if you want the bare number"
        )

    def __xor__(self, exponent: Any) -> NoReturn:
        raise TypeError("Python writes a power as x**2, not x^2")

    def conjugate(self) -> Self:  # np.var and np.std ask for it
        return self

    def __format__(self, spec: str) -> str:
        return format(self._data, spec) if spec else repr(self)

    def __repr__(self) -> str:
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Value(data={self._data!r}, grad={self._grad!r}{label})"


_blank_nodes = itertools.starmap(object.__new__, itertools.repeat((Value,)))  # skipping __init__


def _record(op: Op, a: Any, b: Any, a_data: Any, b_data: Any) -> Value:
    """The forward pass of one op: compute its output and keep what the backward pass needs."""
    node: Value = next(_blank_nodes)
    node.op = op
    node._a = a
    node._b = b
    node._a_data = a_data
    node._b_data = b_data
    value = op.value
    try:
        if b_data is not None:
            output = value(a_data, b_data)
        else:
            output = value(*a_data) if type(a_data) is tuple else value(a_data)
    except MATH_ERRORS:
        output = op.evaluate(*node.operand_data)  # slower, but names what went wrong
    node._data = node._output = output
    node._grad = 0.0
    node.label = node.role = None
    node.serial = next_serial()
    return node


def gather(operands: Sequence[Any]) -> Vector:
    """The nodes among `operands` (None for a constant), and the number that each has now."""
    try:
        return tuple(operands), tuple([x._data for x in operands])
    except AttributeError:
        nodes = [x if isinstance(x, Value) else None for x in operands]
        numbers = [x._data if isinstance(x, Value) else as_float(x) for x in operands]
        return tuple(nodes), tuple(numbers)


def weighted_sum(weights: Vector, inputs: Vector) -> Value:
    """The `dot` of (*w, bias) and (*x, 1). A layer gathers its inputs once for all its neurons."""
    node = _record(ops.inner_product, weights[0], inputs[0], weights[1], inputs[1])
    node.op = ops.dot
    return node


def topological_order(root: Value, *, stop: Callable[[Value], bool] | None = None) -> list[Value]:
    """Every node that `root` was made from, each after its inputs, and `root` last.

    The search does not look behind a node for which `stop` is true.

    >>> a = Value(2.0, "a")
    >>> b = (a + 1).named("b")
    >>> [node.label for node in topological_order((a * b).named("c"))]
    ['a', 'b', 'c']
    """
    found, seen, vectors_seen = [root], {root, None}, set()
    for node in found:  # the list grows as we go: no recursion, so no limit on depth
        if stop is not None and stop(node):
            continue
        a, b = node._a, node._b
        if type(a) is tuple:
            if id(a) not in vectors_seen or id(b) not in vectors_seen:  # neurons share theirs
                vectors_seen |= {id(a), id(b)}
                fresh = {*a, *(b or ())} - seen
                seen |= fresh
                found += fresh
            continue
        if a is not None and a not in seen:
            seen.add(a)
            found.append(a)
        if b is not None and b not in seen:
            seen.add(b)
            found.append(b)
    found.sort(key=_by_age)
    return found


def gradients(root: Value, since: int = 0) -> dict[Value, float]:
    """What `root.backward()` would find, in topological order, with every `grad` left as it was.

    The pass does not go behind a node that is older than `since`.
    """
    order = topological_order(root, stop=(lambda node: node.serial < since) if since else None)
    with _one_pass_at_a_time:
        held = [node._grad for node in order]
        try:
            for node in order:
                node._grad = 0.0
            root._grad = 1.0
            _apply_chain_rule([node for node in order if node.serial >= since])
            return {node: node._grad for node in order}
        finally:
            for node, grad in zip(order, held):
                node._grad = grad


def _apply_chain_rule(order: list[Value]) -> None:
    """From the output back, each node hands its gradient on to its inputs.

    The last two lines are the whole rule. The cases above them do the same without building tuples.
    """
    for node in reversed(order):
        if (op := node.op) is None:
            continue
        upstream, a, partials = node._grad, node._a, op.partials
        try:
            if type(a) is tuple:
                _hand_to_many(node, partials)
            elif node._b_data is None:
                a._grad += upstream * partials(node._output, node._a_data)[0]
            else:
                local_a, local_b = partials(node._output, node._a_data, node._b_data)
                if a is not None:
                    a._grad += upstream * local_a
                if (b := node._b) is not None:
                    b._grad += upstream * local_b
        except MATH_ERRORS:  # the rule met an infinite slope, which `local_grads` can express
            for x, local in zip(node.inputs, node.local_grads):
                x._grad += upstream * local


def _hand_to_many(node: Value, partials: Callable[..., Sequence[float]]) -> None:
    upstream, inputs = node._grad, node._a
    if node._b is None:
        local_grads = partials(node._output, *node._a_data)
    elif upstream == 0 and math.isfinite(node._output):
        return  # a dot product behind a dead ReLU, with no infinity to turn the 0 into NaN
    else:
        for_a, for_b = ops.inner_product.partials(node._output, node._a_data, node._b_data)
        inputs, local_grads = ops.dot_operands(inputs, node._b), ops.dot_operands(for_a, for_b)
    for x, local in zip(inputs, local_grads):
        if x is not None:
            x._grad += upstream * local
