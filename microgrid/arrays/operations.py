"""The operations on arrays of Values. Each makes scalar nodes, and records a block around them.

They return NumPy's own arrays of objects, which `values` turns into Arrays.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from microgrid import operation, ops
from microgrid.core.blocks import Block, Entries, Shape
from microgrid.core.node import Vector, new_node, snapshot, weighted_sum
from microgrid.engine import Value
from microgrid.operation import DomainError, Op

Axis = int | tuple[int, ...] | None
Lane = list[Any]  # the entries along an axis


def entries(operand: Any) -> Entries:
    """Split an array into its nodes (None for a plain number), its numbers and its shape."""
    array = np.asarray(operand)
    if array.dtype.kind in "biuf":
        return Entries((None,) * array.size, array.astype(float).ravel().tolist(), array.shape)
    return Entries(*snapshot(array.ravel().tolist()), array.shape)


def numbers(operand: Any) -> np.ndarray:
    """The present numbers of an array of Values, plain numbers or both, as a new array."""
    _, flat, shape = entries(operand)
    return np.array(flat).reshape(shape)


def give(block: Block, outputs: Sequence[Any], shape: Shape) -> np.ndarray:
    """Record `outputs` as a block's result, and return them as an array of this shape."""
    block.give(Entries(*snapshot(outputs), shape))
    return np.fromiter(outputs, object, len(outputs)).reshape(shape)


# Entry by entry


def entrywise(op: Op, operands: Sequence[Any]) -> np.ndarray:
    """Apply a scalar op to each entry of the operands, with broadcasting."""
    inputs = [entries(x) for x in operands]
    shape = common_shape(op.name, [x.shape for x in inputs])
    outputs: list[Value] = []
    with Block("array", op.name, inputs, op) as block:
        try:
            outputs.extend(_nodes(op, [_broadcast(x, shape) for x in inputs]))
        except DomainError as error:
            place = [int(i) for i in np.unravel_index(len(outputs), shape)]
            raise type(error)(f"entry {place}: {error}") from None
    return give(block, outputs, shape)


def _nodes(op: Op, inputs: Sequence[Entries]) -> Iterable[Any]:
    """Return an iterator that applies `op` to each entry of `inputs`, which have one shape."""
    all_on_nodes = any(type(None) not in map(type, x.nodes) for x in inputs)
    if len(inputs) > 2 or not all_on_nodes:
        return map(op, *map(_operands, inputs))
    a, b = inputs[0], inputs[-1]
    if len(inputs) == 2:
        return map(new_node, itertools.repeat(op), a.nodes, b.nodes, a.numbers, b.numbers)
    nothing = itertools.repeat(None)
    return map(new_node, itertools.repeat(op), a.nodes, nothing, a.numbers, nothing)


def _operands(given: Entries) -> list[Any]:
    """List each entry as its node, or as its plain number if it has no node."""
    return [number if x is None else x for x, number in zip(given.nodes, given.numbers)]


def common_shape(name: str, shapes: Sequence[Shape]) -> Shape:
    """Return the shape that `shapes` broadcast to, or raise an error that names the op."""
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{name} cannot broadcast shapes {' and '.join(map(str, shapes))}: counting from the "
            "last axis, the sizes must be equal, or one of them 1"
        ) from None


def _places(old: Shape, new: Shape) -> list[int]:
    """For each entry of an array broadcast from shape `old` to `new`, give its old flat index."""
    places = np.empty(new, int)
    places[...] = np.arange(math.prod(old)).reshape(old)
    return places.ravel().tolist()


def _broadcast(given: Entries, shape: Shape) -> Entries:
    """Repeat entries to fill a shape, by NumPy's rules of broadcasting."""
    if given.shape == shape:
        return given
    places = _places(given.shape, shape)
    return Entries([given.nodes[i] for i in places], [given.numbers[i] for i in places], shape)


def where(condition: Any, if_true: Any, if_false: Any) -> np.ndarray:
    """Choose between two arrays, entry by entry. A result's one input is the entry that it took."""
    inputs = [entries(x) for x in (condition, if_true, if_false)]
    shape = common_shape("where", [x.shape for x in inputs])
    with Block("array", "where", inputs, ops.chosen) as block:
        taken = map(operation.where, *(_operands(_broadcast(x, shape)) for x in inputs))
        outputs = [ops.chosen(x) if isinstance(x, Value) else Value(x) for x in taken]
    return give(block, outputs, shape)


# Products


def matmul(left: Any, right: Any) -> np.ndarray:
    """Multiply matrices, vectors or stacks of matrices, with one `dot` node for each entry.

    To save memory, the nodes of a row share one tuple of operands, as do those of a column.
    """
    a, b = entries(left), entries(right)
    if not a.shape or not b.shape:
        raise ValueError(f"@ cannot take shapes {a.shape} and {b.shape}: to scale, use *")
    length, other_length = a.shape[-1], b.shape[-2:][0]
    if length != other_length:
        raise ValueError(
            f"@ cannot multiply shapes {a.shape} and {b.shape}: "
            f"a row on the left has {length} entries, and a column on the right {other_length}"
        )
    try:
        stack = common_shape("@", [a.shape[:-2], b.shape[:-2]])
    except ValueError:
        raise ValueError(f"@ cannot pair the matrices of shapes {a.shape} and {b.shape}") from None
    height, width = a.shape[-2:-1], b.shape[1:][-1:]  # () for a vector
    rows = _rows(a, math.prod(height), length)
    columns = _columns(b, length, math.prod(width))
    pairs = zip(_places(a.shape[:-2], stack), _places(b.shape[:-2], stack))
    with Block("array", "matmul", [a, b]) as block:
        outputs = [weighted_sum(w, x) for i, j in pairs for w in rows[i] for x in columns[j]]
    return give(block, outputs, stack + height + width)


def _rows(given: Entries, height: int, width: int) -> list[list[Vector]]:
    """Return the rows of each matrix in a stack, as the weights of a `dot` with a bias of 0."""
    return [
        [_vector(given, slice(i * width, (i + 1) * width), 0.0) for i in range(top, top + height)]
        for top in (k * height for k in range(math.prod(given.shape[:-2])))
    ]


def _columns(given: Entries, height: int, width: int) -> list[list[Vector]]:
    """Return the columns of each matrix in a stack, as the inputs of a `dot`.

    Each ends with the 1 that the bias multiplies.
    """
    size = height * width
    return [
        [_vector(given, slice(start + j, start + size, width), 1.0) for j in range(width)]
        for start in (k * size for k in range(math.prod(given.shape[:-2])))
    ]


def _vector(given: Entries, part: slice, last: float) -> Vector:
    """Return the nodes and the numbers of a slice of entries, followed by the constant `last`."""
    return (*given.nodes[part], None), (*given.numbers[part], last)


# Along an axis


def reduce(
    name: str, function: Callable[[Lane], Any], array: np.ndarray, axis: Axis, keepdims: bool
) -> np.ndarray:
    """Reduce an array along `axis`: `function` turns each lane of entries into one result."""
    axes, moved, lanes = _lanes(name, array, axis)
    shape = moved[: array.ndim - len(axes)]
    if keepdims:
        shape = tuple(1 if i in axes else size for i, size in enumerate(array.shape))
    with Block("array", name, [entries(array)], _recorded_axis(axis, axes)) as block:
        outputs = list(map(function, lanes))
    return give(block, outputs, shape)


def map_lanes(
    name: str, function: Callable[[Lane], Lane], array: np.ndarray, axis: Axis
) -> np.ndarray:
    """Replace each lane of entries along `axis` by `function` of that lane, as softmax does."""
    axes, moved, lanes = _lanes(name, array, axis)
    with Block("array", name, [entries(array)], _recorded_axis(axis, axes)) as block:
        outputs = np.fromiter(itertools.chain(*map(function, lanes)), object, array.size)
    in_place = np.moveaxis(outputs.reshape(moved), range(-len(axes), 0), axes)
    return give(block, in_place.ravel().tolist(), array.shape)


def _lanes(name: str, array: np.ndarray, axis: Axis) -> tuple[Sequence[int], Shape, list[Lane]]:
    """Split an array into lanes, which are the lists of entries along `axis`.

    Return the axes counted from the front, the shape with those axes moved last, and the lanes.
    """
    every = range(array.ndim)
    try:
        axes = normalize_axis_tuple(tuple(every) if axis is None else axis, array.ndim)
    except np.exceptions.AxisError:
        raise np.exceptions.AxisError(f"{name}: shape {array.shape} has no axis {axis}") from None
    others = [i for i in every if i not in axes]
    moved = np.asarray(array).transpose(*others, *axes)
    count, length = math.prod(moved.shape[: len(others)]), math.prod(moved.shape[len(others) :])
    return axes, moved.shape, moved.reshape(count, length).tolist()


def _recorded_axis(axis: Axis, axes: Sequence[int]) -> Axis:
    """Return `axis` as a block records it: None, or one or more axes counted from the front."""
    if axis is None:
        return None
    return axes[0] if len(axes) == 1 else tuple(axes)


def fold(op: Op, lane: Lane) -> Any:
    """Combine a list's entries from left to right by a binary op, as in max(max(a, b), c)."""
    return functools.reduce(op, lane) if len(lane) > 1 else +lane[0]
