"""Pickle and deepcopy for graphs of any depth.

Both recurse into whatever an object holds, and remember what they have seen. So each node first
lists its ancestors that are still to be written, oldest first: by the time a node's turn comes
its inputs are remembered, and the recursion stays one level deep.

Saved files name the functions here, so each keeps its name and takes what it always took.
"""

import copyreg
import operator
import pickle
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from microgrid import custom_ops, ops
from microgrid.core.blocks import Block
from microgrid.core.differentiating import sources_behind
from microgrid.core.node import Node, next_serial
from microgrid.core.tracing import refuse_under_trace
from microgrid.derivatives import Gate
from microgrid.derivatives.arguments import Intermediate
from microgrid.engine import Value, topological_order
from microgrid.operation import Op

_SLOTS = ("_a", "_a_data", "_b", "_b_data", "_data", "_output", "op", "_grad", "label", "block")
_read_slots = operator.attrgetter(*_SLOTS)

Serials = dict[int, int]  # from each node's serial number to that of its copy


class _Written(set[Value]):
    """The set of nodes that the running pickler has already been given.

    The pickler's memo keeps it alive until the pickler is done. It is unpickled as the `Serials`
    that all the copies share.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        self.clear()  # a pickler asks this once, so a new one has begun
        return dict, ()


_written_by_thread: weakref.WeakValueDictionary[int, _Written] = weakref.WeakValueDictionary()


def _written() -> _Written:
    """Return this thread's set of the nodes that are already pickled."""
    return _written_by_thread.setdefault(threading.get_ident(), _Written())


def _class_of(node: Value) -> type[Value]:
    return Value if isinstance(node, Intermediate) else type(node)


def _refuse_if_differentiated_by(node: Value) -> None:
    """Refuse to copy a node that a running `grad` differentiates by, with a TypeError.

    Any copy also stops the compiler's trace, if one is active.
    """
    refuse_under_trace("copies a Value")
    if node in sources_behind(node):
        raise TypeError(
            "a copy of an argument that is differentiated would drop its gradient. Use the Values "
            "themselves: v.copy() keeps the gradient, and .detach() gives a constant"
        )


def _subclass_attributes(node: Value) -> Any:
    """Return the attributes that a user's subclass adds, as pickle's (dict, slots), or None."""
    if _class_of(node) is Value:
        return None
    state: Any = object.__getstate__(node)
    in_dict, in_slots = state
    return in_dict, {name: x for name, x in in_slots.items() if name not in Node.__slots__}


def _reduce_value(node: Value) -> tuple[Any, ...]:
    """Tell pickle how to rebuild a Value, listing its unwritten ancestors first."""
    _refuse_if_differentiated_by(node)
    attributes = _subclass_attributes(node)
    if node.op is None and node.block is None:
        fields = _class_of(node), node._data, node._grad, node.label, None
        return _restore_leaf, fields, attributes
    written = _written()
    written.discard(node)
    ancestors = topological_order(node, stop=written.__contains__)[:-1]
    written.add(node)
    unwritten = [x for x in ancestors if x not in written]
    arguments = written, unwritten, _read_slots(node), _class_of(node), node.serial
    return _restore_node, arguments, attributes


def _restore_leaf(kind: type[Value], data: float, grad: float, label: Any, _role: Any) -> Value:
    """Rebuild a pickled leaf."""
    leaf = object.__new__(kind)
    Value.__init__(leaf, data, label)
    leaf._grad = grad
    return leaf


def _restore_node(
    serials: Serials,
    _ancestors: Any,
    fields: Sequence[Any],
    kind: type[Value] = Value,
    serial: int | None = None,
) -> Value:
    """Return a node rebuilt from `fields`, the contents of its slots, with a new serial number.

    If its old `serial` is given, `serials` maps that to the new one.
    """
    node = object.__new__(kind)
    for slot, content in zip(_SLOTS, fields, strict=True):
        setattr(node, slot, content)
    node._mark = None
    node.serial = next_serial()  # another process counts from zero
    if serial is not None:
        serials[serial] = node.serial
    elif not isinstance(node.block, Block | None):
        _block_from_role(node, node.block)
    return node


def _block_from_role(node: Value, role: Any) -> None:
    """Convert the marker on a neuron's node in a 0.1.0 pickle into that neuron's block."""
    node.block = None
    if role.part == "z":
        node.block = Block("neuron", role.activation)
        return
    inside = topological_order(node, stop=lambda x: x.block is not None)
    marked = [place for place, x in enumerate(inside) if x.block is not None]
    for x in inside[marked[-1] + 1 :] if marked else ():
        x.block = inside[marked[-1]].block


def _copy_value(node: Value) -> Value:
    """Return a shallow copy of a Value, which has the same inputs."""
    _refuse_if_differentiated_by(node)
    twin = _restore_node({}, None, _read_slots(node), _class_of(node))
    twin.block = None
    for attributes in _subclass_attributes(node) or ():
        for name, content in (attributes or {}).items():
            setattr(twin, name, content)
    return twin


class _Renumbered:
    """The new serial numbers of a copied block's outputs.

    They are looked up only when iterated, since the block is copied before its outputs are.
    """

    def __init__(self, originals: Sequence[int | None], serials: Serials) -> None:
        self.originals, self.serials = originals, serials

    def __iter__(self) -> Iterator[int | None]:
        return (None if x is None else self.serials.get(x) for x in self.originals)


def _reduce_block(block: Block) -> tuple[Any, ...]:
    fields = {name: getattr(block, name) for name in Block.__slots__ if not name.startswith("_")}
    return _restore_block, (_written(), fields | {"outputs": list(block.outputs)})


def _restore_block(serials: Serials, fields: dict[str, Any]) -> Block:
    block = object.__new__(Block)
    outputs: Iterable[int | None] = _Renumbered(fields["outputs"], serials)
    for name, content in (fields | {"outputs": outputs}).items():
        setattr(block, name, content)
    return block


def _reduce_op(op: Op) -> tuple[Any, ...]:
    """Tell pickle to save an op by its name, since the lambdas in it cannot be pickled.

    A `Gate` is saved by its contents. An op that has since been redefined is a PicklingError.
    """
    if isinstance(op, Gate):
        return Gate, (op.name, op.value(), op.partials(), op.flat, op.inside)
    if ops.TABLE.get(op.name) is op:
        return _built_in_op, (op.name,)
    if custom_ops.DEFINED.get(op.name) is op:
        return _defined_op, (op.name,)
    raise pickle.PicklingError(
        f"op {op.name!r} has been defined again since this graph was built: build the graph anew"
    )


def _built_in_op(name: str) -> Op:
    return ops.TABLE[name]


def _defined_op(name: str) -> Op:
    if name not in custom_ops.DEFINED:
        raise pickle.UnpicklingError(f"this graph uses the op {name!r}: call its define_op first")
    return custom_ops.DEFINED[name]


# Set on the class, since copyreg would pass over subclasses.
Value.__reduce__ = _reduce_value  # type: ignore[method-assign,assignment]
Value.__copy__ = _copy_value  # type: ignore[attr-defined]
copyreg.pickle(Block, _reduce_block)
copyreg.pickle(Op, _reduce_op)
copyreg.pickle(Gate, _reduce_op)
