"""Pickle and deepcopy for graphs of any depth.

Both recurse into whatever an object holds, and remember what they have seen. So each node first
lists its ancestors that are still to be written, oldest first: by the time a node's turn comes
its inputs are remembered, and the recursion stays one level deep.
"""

import copyreg
import operator
import pickle
import threading
import weakref
from typing import Any

from microgrid import ops
from microgrid.core import custom
from microgrid.core.node import next_serial
from microgrid.core.operation import Op
from microgrid.derivatives import Gate
from microgrid.engine import Value, topological_order

_SLOTS = ("_a", "_a_data", "_b", "_b_data", "_data", "_output", "op", "_grad", "label", "role")
_read_slots = operator.attrgetter(*_SLOTS)


class _Written(set[Value]):
    """The nodes that a pickler has been given. Its memo keeps this set alive until it is done."""

    def __reduce__(self) -> tuple[Any, ...]:
        self.clear()  # a pickler asks this once, so a new one has begun
        return tuple, ()


_written_by_thread: weakref.WeakValueDictionary[int, _Written] = weakref.WeakValueDictionary()


def _reduce_value(node: Value) -> tuple[Any, ...]:
    if node.op is None:
        fields = type(node), node._data, node._grad, node.label, node.role
        return _restore_leaf, fields, getattr(node, "__dict__", None)  # a user's subclass has one
    written = _written_by_thread.setdefault(threading.get_ident(), _Written())
    written.discard(node)
    ancestors = topological_order(node, stop=written.__contains__)[:-1]
    written.add(node)
    unwritten = [x for x in ancestors if x not in written]
    return _restore_node, (written, unwritten, _read_slots(node))


def _restore_leaf(kind: type[Value], data: float, grad: float, label: Any, role: Any) -> Value:
    leaf = object.__new__(kind)
    Value.__init__(leaf, data, label)
    leaf._grad, leaf.role = grad, role
    return leaf


def _restore_node(_written: Any, _ancestors: Any, fields: Any, kind: type[Value] = Value) -> Value:
    node = object.__new__(kind)
    for slot, content in zip(_SLOTS, fields, strict=True):
        setattr(node, slot, content)
    node.serial = next_serial()  # another process counts from zero
    return node


def _copy_value(node: Value) -> Value:
    twin = _restore_node(None, None, _read_slots(node), type(node))
    getattr(twin, "__dict__", {}).update(getattr(node, "__dict__", {}))
    return twin


def _reduce_op(op: Op) -> tuple[Any, ...]:
    """Ops hold lambdas, so they travel by name."""
    if isinstance(op, Gate):
        return Gate, (op.name, op.value(), op.partials(), op.flat)
    if ops.TABLE.get(op.name) is op:
        return _built_in_op, (op.name,)
    if custom.DEFINED.get(op.name) is op:
        return _defined_op, (op.name,)
    raise pickle.PicklingError(
        f"op {op.name!r} has been defined again since this graph was built: build the graph anew"
    )


def _built_in_op(name: str) -> Op:
    return ops.TABLE[name]


def _defined_op(name: str) -> Op:
    if name not in custom.DEFINED:
        raise pickle.UnpicklingError(f"this graph uses the op {name!r}: call its define_op first")
    return custom.DEFINED[name]


# Set on the class, since copyreg would pass over subclasses.
Value.__reduce__ = _reduce_value  # type: ignore[method-assign,assignment]
Value.__copy__ = _copy_value  # type: ignore[attr-defined]
copyreg.pickle(Op, _reduce_op)
copyreg.pickle(Gate, _reduce_op)
