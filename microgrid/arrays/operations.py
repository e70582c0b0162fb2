"""The operations on arrays of Values. Each makes scalar nodes, and records a block around them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from microgrid import operation, ops
from microgrid.arrays.values import as_result
from microgrid.core.blocks import Block, Entries, Shape, entries
from microgrid.core.node import new_node, snapshot, weighted_sum
from microgrid.engine import Value
from microgrid.operation import DomainError, Op

Axis = int | tuple[int, ...] | None
Lane = list[Any]  # the entries along an axis

_NOTHING: Any = itertools.repeat(None)
_NO_OPERAND = Entries(_NOTHING, _NOTHING, ())  # what fills the second slot of a one-operand node


def numbers(operand: Any) -> np.ndarray:
    """Return the present numbers of an array of Values, plain numbers or both, as a new array."""
    _, flat, shape = entries(operand)
    return np.array(flat).reshape(shape)


def give(block: Block, outputs: Sequence[Any], shape: Shape) -> np.ndarray:
    """Record `outputs` as a block's result, and return them as NumPy's own array of this shape."""
    block.give(Entries(*snapshot(outputs), shape))
    return np.fromiter(outputs, object).reshape(shape)


# Entry by entry


def entrywise(op: Op, operands: Sequence[Any], on_entry: Any = None) -> np.ndarray:
    """Apply a scalar op to each entry of the operands, with broadcasting. Return the nodes.

    `on_entry`, if given, is the function that makes each node, in place of the op itself.
    """
    arrays = list(map(np.asarray, operands))
    shape, inputs = common_shape(op.name, arrays), list(map(entries, arrays))
    spread = [
        given if given.shape == shape else entries(np.broadcast_to(array, shape))
        for array, given in zip(arrays, inputs)
    ]
    outputs: list[Value] = []
    with Block("array", op.name, inputs, op) as block:
        try:
            outputs.extend(_nodes(on_entry or op, spread))
        except DomainError as error:
            place = list(map(int, np.unravel_index(len(outputs), shape)))
            raise type(error)(f"entry {place}: {error}") from None
    return give(block, outputs, shape)


def _nodes(op: Op, inputs: Sequence[Entries]) -> Iterable[Any]:
    """Return an iterator that applies `op` to each entry of `inputs`, which have one shape."""
    if len(inputs) > 2 or all(type(None) in map(type, x.nodes) for x in inputs):
        return map(op, *map(_operands, inputs))
    a, b, *_ = *inputs, _NO_OPERAND  # each result is sure to be a node, so make it directly
    return map(new_node, itertools.repeat(op), a.nodes, b.nodes, a.numbers, b.numbers)


def _operands(given: Entries) -> list[Any]:
    """List each entry as its node, or as its plain number if it has no node."""
    return [number if x is None else x for x, number in zip(given.nodes, given.numbers)]


def common_shape(name: str, arrays: Sequence[np.ndarray]) -> Shape:
    """Return the shape that `arrays` broadcast to, or raise an error that names the op."""
    by_shape = {x.shape: x for x in arrays}  # since np.broadcast takes at most 64 arrays
    try:
        return np.broadcast(*by_shape.values()).shape
    except ValueError:
        raise ValueError(
            f"{name} cannot broadcast shapes {' and '.join(str(x.shape) for x in arrays)}: "
            "counting from the last axis, the sizes must be equal, or one of them 1"
        ) from None


def where(*condition_and_branches: Any) -> np.ndarray:
    """Choose between two arrays, entry by entry. A result's one input is the entry that it took."""
    return entrywise(ops.chosen, condition_and_branches, _chosen)


def _chosen(*condition_and_branches: Any) -> Any:
    """Return the node for one entry of `where`."""
    taken = operation.where(*condition_and_branches)
    return ops.chosen(taken) if isinstance(taken, Value) else Value(taken)


# Products


def matmul(left: Any, right: Any) -> Any:
    """Multiply matrices, vectors or stacks of matrices, with one `dot` node for each entry.

    To save memory, the nodes of a row share one tuple of operands, as do those of a column.
    """
    a, b = entries(left), entries(right)
    refusal = f"@ cannot multiply shapes {a.shape} and {b.shape}"
    if not a.shape or not b.shape:
        raise ValueError(f"{refusal}: to scale, use *")
    down = max(len(b.shape) - 2, 0)  # the axis of b's columns
    if a.shape[-1] != b.shape[down]:
        raise ValueError(
            f"{refusal}: a row on the left has {a.shape[-1]} entries, "
            f"and a column on the right {b.shape[down]}"
        )
    rows, columns = _vectors(a, -1, 0.0), _vectors(b, down, 1.0)  # a bias of 0, times 1
    if rows.ndim and columns.ndim:  # every row of a matrix meets every column
        rows, columns = rows[..., None], columns[..., None, :]
    try:
        pairs: Any = np.broadcast(rows, columns)
    except ValueError:
        raise ValueError(f"{refusal}: their stacks of matrices do not pair up") from None
    with Block("array", "matmul", [a, b]) as block:
        outputs = list(itertools.starmap(weighted_sum, pairs))
    return as_result(give(block, outputs, pairs.shape))


def _vectors(given: Entries, axis: int, last: float) -> np.ndarray:
    """Return an array with a `Vector` for each lane along `axis`, ending in the constant `last`."""
    nodes, numbers, shape = given
    length, *later_axes = shape[axis:]
    step = math.prod(later_axes)
    size = length * step
    starts = (i * size + j for i in range(math.prod(shape[:axis])) for j in range(step))
    lanes = (slice(start, start + size, step) for start in starts)
    vectors = (((*nodes[lane], None), (*numbers[lane], last)) for lane in lanes)
    return np.fromiter(vectors, object).reshape((*shape[:axis], *later_axes))


# Along an axis


def reduce(
    name: str, function: Callable[[Lane], Any], array: Any, axis: Axis, keepdims: bool
) -> Any:
    """Reduce each lane of entries along `axis` with `function`. Return an Array or one Value."""
    block, axes, lanes = _lanes(name, array, axis)
    with block:
        outputs = list(map(function, lanes))
    sizes = enumerate(array.shape)
    shape = tuple(1 if i in axes else size for i, size in sizes if keepdims or i not in axes)
    return as_result(give(block, outputs, shape))


def map_lanes(
    name: str, function: Callable[[Lane], Lane], array: np.ndarray, axis: Axis
) -> np.ndarray:
    """Replace each lane of entries along `axis` by `function` of that lane, as softmax does."""
    block, axes, lanes = _lanes(name, array, axis)
    result = np.empty(array.shape, object)
    with block:
        outputs = np.fromiter(itertools.chain(*map(function, lanes)), object)
    _moved_last(result, axes).flat[:] = outputs
    block.give(entries(result))
    return result


def _lanes(name: str, array: Any, axis: Axis) -> tuple[Block, Shape, list[Lane]]:
    """Split an array into lanes, which are the lists of entries along `axis`.

    Return a block for the op, the axes counted from the front, and the lanes.
    """
    given = range(array.ndim) if axis is None else axis
    axes = normalize_axis_tuple(given, array.ndim, f"{name} of shape {array.shape}")
    if axis is not None:
        axis = axes[0] if len(axes) == 1 else axes
    moved, others = _moved_last(array, axes), array.ndim - len(axes)
    lanes = moved.reshape(math.prod(moved.shape[:others]), math.prod(moved.shape[others:]))
    return Block("array", name, [entries(array)], axis), axes, lanes.tolist()


def _moved_last(array: Any, axes: Shape) -> np.ndarray:
    """Return a view of an array in which these axes come last."""
    return np.asarray(array).transpose(*(i for i in range(array.ndim) if i not in axes), *axes)


def fold(op: Op, lane: Lane) -> Any:
    """Combine a list's entries from left to right by a binary op, as in max(max(a, b), c)."""
    return functools.reduce(op, lane) if len(lane) > 1 else +lane[0]
