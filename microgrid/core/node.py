"""What a node keeps of the forward pass, and how it is stored.

Operands sit in two fixed slots, since a tuple for each node would double the garbage collector's
work. Each has its node (None for a constant) and the number it had when the op ran::

    op           _a             _b
    −x           x              None
    x × y        x              y
    sum          (x₀, x₁, …)    None
    dot          (*w, bias)     (*x, 1)
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from microgrid import ops
from microgrid.core.tracing import refuse_under_trace, tracer
from microgrid.operation import MATH_ERRORS, NUMBER, Op, Operand, as_float

N = TypeVar("N", bound="Node")
Vector = tuple[tuple[Any, ...], tuple[float, ...]]  # nodes (None for a constant), and numbers

_serials = itertools.count()
next_serial = _serials.__next__
open_block: ContextVar[Any] = ContextVar("open_block", default=None)
current_block: Callable[[], Any] = open_block.get
blank_nodes: Iterator[Any]  # of the class `Value`, which is not defined yet
# Whatever changes the `_data` or `_grad` of existing nodes adds to its count here. While a count
# stands still, an Array need not read those numbers again.
writes = {"data": 0, "grad": 0}

_USE_DEFINE_OP = (
    'make a new op with mg.define_op, as in define_op("cube", lambda x: x**3, '
    "lambda y, x: (3 * x**2,)). A Value's second argument is its label"
)


def _renamed(name: str, advice: str) -> property:
    """Return a property for micrograd's attribute `name` that raises an error with `advice`."""

    def refuse(*_: object) -> NoReturn:
        raise AttributeError(f"micrograd's {name} has no effect here: {advice}")

    return property(refuse, refuse)


class Node(Operand):
    """The storage of a Value: its number, its gradient, and the record of the op that made it."""

    __slots__ = (
        "_a",
        "_a_data",
        "_b",
        "_b_data",
        "_data",
        "_grad",
        "_mark",
        "_output",
        "block",
        "label",
        "op",
        "serial",
    )

    op: Op | None  # None for a leaf
    _a: Any
    _b: Any
    _a_data: Any
    _b_data: Any
    _mark: object  # of the last search that found this node

    def __init_subclass__(cls) -> None:
        global blank_nodes
        if Node in cls.__bases__:  # ops give plain Values, even on a user's subclass
            blank_nodes = itertools.starmap(object.__new__, itertools.repeat((cls,)))

    def __init__(self, data: float, label: str | None = None, *surplus: NoReturn) -> None:
        if surplus or (label is not None and _holds_nodes(label)):
            raise TypeError(f"a Value cannot be given its inputs by hand: {_USE_DEFINE_OP}")
        self.op = self._a = self._b = self._a_data = self._b_data = self._mark = None
        if type(data) is not float:
            if isinstance(data, Node) and data.stands_for_number:
                self.op, self._a, self._a_data = ops.identity, data, data._data
            data = data._data if self.op else as_float(data)
        self._data = self._output = data
        self._grad = 0.0
        self.label = label
        self.block = current_block()
        self.serial = next(_serials)

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Self:
        """Run `op` on Values and plain numbers, and return its output as a new node."""
        node: Self
        if len(operands) == 1 and isinstance(x := operands[0], Node):
            node = new_node(op, x, None, x._data, None)
        else:
            nodes, numbers = snapshot(operands)
            node = new_node(op, nodes, None, numbers, None)
        return node

    # Numbers

    @property
    def data(self) -> float:
        """The Value's number. Setting it does not change the nodes already computed from it."""
        return trace.data_of(self) if (trace := tracer.get()) else self._data

    @data.setter
    def data(self, number: float) -> None:
        refuse_under_trace("sets .data")
        writes["data"] += 1
        self._data = number if type(number) is float else as_float(number)

    @property
    def grad(self) -> float:
        """The gradient of the output with respect to this Value, as `backward` left it."""
        refuse_under_trace("reads .grad")
        return self._grad

    @grad.setter
    def grad(self, number: float) -> None:
        writes["grad"] += 1
        self._grad = number if type(number) is float else as_float(number)

    @property
    def output(self) -> float:
        """The number that the op computed, even if `data` has been overwritten since."""
        refuse_under_trace("reads .output")
        return self._data if self.op is None else self._output

    def item(self) -> float:
        """Return the Value's number as a float."""
        return self.data

    def detach(self) -> Self:
        """Return a new leaf with the same number, so that no gradient flows back through it."""
        if trace := tracer.get():
            detached: Self = trace.detach(self)
            return detached
        leaf: Self = next(blank_nodes)
        Node.__init__(leaf, self._data, self.label)
        return leaf

    # The record

    @property
    def inputs(self) -> tuple[Self, ...]:
        """The Values that this node was computed from. One that is used twice is listed twice."""
        a, b = self._a, self._b
        if type(a) is tuple:
            return tuple([x for x in self._flatten(a, b) if x is not None])
        if a is None:
            return () if b is None else (b,)
        return (a,) if b is None else (a, b)

    @property
    def local_grads(self) -> tuple[float, ...]:
        """The local gradient, ∂output/∂input, for each of `inputs`."""
        pairs = zip(self._flatten(self._a, self._b), self.partials, strict=True)
        return tuple([local for x, local in pairs if x is not None])

    def edges(self, partials: Iterable[Any] | None = None) -> list[tuple[Self, Any]]:
        """Return a pair (input, local gradient) for each input that a gradient passes to.

        `partials`, if given, replaces the node's own local gradients, and has one for each
        operand.
        """
        if self.op is None:
            return []
        if partials is None:
            partials = self.partials
        pairs = zip(self._flatten(self._a, self._b), partials)
        if self.zero_is_flat:
            return [(x, local) for x, local in pairs if x is not None and not _is_zero(local)]
        return [(x, local) for x, local in pairs if x is not None]

    @property
    def zero_is_flat(self) -> bool:
        """Whether a local gradient of 0 here blocks even an infinite upstream gradient.

        It does at a dead ReLU, which is constant nearby, but not for x² at 0.
        """
        if self.op is ops.mul:
            return len(self.inputs) == 1  # the other factor is a plain number, such as a mask
        return self.op is not None and self.op.flat

    @property
    def operands(self) -> tuple[Self | float, ...]:
        """All the op's arguments: its input Values, and its constants as plain numbers."""
        a, b = self._a, self._b
        if type(a) is not tuple and self._b_data is not None:
            return self._a_data if a is None else a, self._b_data if b is None else b
        pairs = zip(self._flatten(a, b), self.operand_data)
        return tuple([number if x is None else x for x, number in pairs])

    @property
    def partials(self) -> Sequence[float]:
        """The local gradient, ∂output/∂operand, for each of `operands`."""
        refuse_under_trace("reads a local gradient")
        if self.op is None:
            return ()
        return self.op.local_grads(self._output, *self._flatten(self._a_data, self._b_data))

    @property
    def operand_data(self) -> tuple[float, ...]:
        """The number that each operand had when the op ran."""
        return self._flatten(self._a_data, self._b_data)

    @property
    def inputs_as_used(self) -> dict[Self, float]:
        """A dict from each input to the number that it had when the op ran."""
        used = dict(zip(self._flatten(self._a, self._b), self.operand_data))
        used.pop(None, None)
        return used

    def _flatten(self, a: Any, b: Any) -> tuple[Any, ...]:
        """Return one tuple in operand order, given `_a` and `_b`, or else their numbers."""
        if type(a) is tuple:
            return a if b is None else ops.dot_operands(a, b)
        if self._b_data is not None:
            return a, b
        return () if a is None else (a,)

    if not TYPE_CHECKING:
        _prev = _children = _renamed("_prev", f"read .inputs, and {_USE_DEFINE_OP}")
        _op = _renamed("_op", f"read .op, and {_USE_DEFINE_OP}")
        _backward = _renamed("_backward", f"read .local_grads, and {_USE_DEFINE_OP}")


def _holds_nodes(label: object) -> bool:
    items = label if isinstance(label, tuple | list | set | frozenset) else [label]
    return any(isinstance(item, Node) for item in items)


def _is_zero(local: object) -> bool:
    return isinstance(local, (float, int)) and local == 0


def new_node(op: Op, a: Any, b: Any, a_data: Any, b_data: Any) -> Any:
    """Run the forward pass of one op, and return a node that keeps what the backward pass needs."""
    node = next(blank_nodes)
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
    node.label = node._mark = None
    node.block = current_block()
    node.serial = next(_serials)
    return node


def unary(op: Op) -> Callable[[N], N]:
    """Return the method of Value that applies a one-operand op, such as `x.exp()`."""

    def method(x: Node) -> Any:
        return new_node(op, x, None, x._data, None)

    method.__doc__ = f"Return {op.name} of this Value, as a new node."
    return method


def binary(op: Op) -> Callable[[N, Node | float], N]:
    """Return the method of Value for `op(a, b)`, where b is a Value or a plain number."""

    def method(a: Node, b: Any) -> Any:
        if type(b) is float:
            return new_node(op, a, None, a._data, b)
        if isinstance(b, Node):
            return new_node(op, a, b, a._data, b._data)
        if isinstance(b, NUMBER):
            return new_node(op, a, None, a._data, float(b))
        return NotImplemented

    return method


def reflected(op: Op) -> Callable[[N, float], N]:
    """Return the reflected method of Value for `op(a, b)`, where a is a plain number."""

    def method(b: Node, a: Any) -> Any:
        if isinstance(a, NUMBER):
            return new_node(op, None, b, float(a), b._data)
        return NotImplemented

    return method


def snapshot(operands: Sequence[Any]) -> Vector:
    """Return the operands' nodes (None for a constant), and the number that each has now."""
    try:
        return tuple(operands), tuple([x._data for x in operands])
    except AttributeError:
        nodes = [x if isinstance(x, Node) else None for x in operands]
        numbers = [x._data if isinstance(x, Node) else as_float(x) for x in operands]
        return tuple(nodes), tuple(numbers)


def is_current(vector: Vector, operands: Sequence[Any]) -> bool:
    """Return whether a snapshot still holds exactly these nodes and their current numbers."""
    nodes, numbers = vector
    for x, node, number in zip(operands, nodes, numbers):
        if x is not node or x._data is not number:
            return False
    return len(operands) == len(nodes)


def weighted_sum(weights: Vector, inputs: Vector) -> Any:
    """Return a `dot` node for w·x + b, given snapshots of (w…, bias) and (x…, 1)."""
    node = new_node(ops.inner_product, weights[0], inputs[0], weights[1], inputs[1])
    node.op = ops.dot
    return node
