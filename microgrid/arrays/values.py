"""`Array`, and how NumPy's operators and functions find their ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from microgrid import ops
from microgrid.arrays import operations
from microgrid.arrays.floats import Floats, write
from microgrid.arrays.operations import Axis, Lane
from microgrid.core.blocks import Block, EntryLabel, NamedArray, entries_of
from microgrid.core.node import next_serial
from microgrid.core.operation import NUMBER, Op
from microgrid.core.tracing import refuse_under_compile, tracer
from microgrid.engine import Value
from microgrid.symbolic import symbols


def _reduction(name: str, function: Callable[[Lane], Any]) -> Callable[..., Any]:
    def method(self: Any, axis: Axis = None, *, keepdims: bool = False) -> Any:
        return _result(operations.reduce(name, function, self, axis, keepdims))

    method.__name__ = method.__qualname__ = name
    return method


def _on_plain_array(name: str) -> Callable[..., Any]:
    """One of NumPy's methods, whose result need not hold Values."""
    return lambda self, *arguments, **options: _adopt(
        getattr(np.asarray(self), name)(*arguments, **options)
    )


class Array(np.ndarray):
    """A NumPy array of Values, whose `data` and `grad` are arrays of floats.

    >>> W, x = array([[1, 2], [3, 4]]), array([1, -1])
    >>> (W @ x).sum().backward()
    >>> W.grad.tolist(), x.grad.tolist()
    ([[1.0, -1.0], [1.0, -1.0]], [4.0, 6.0])
    """

    def __new__(cls, numbers: Any, label: str | None = None) -> Self:
        made = _as_values(np.array(numbers, object)).view(cls)
        return made if label is None else made.named(label)

    @property  # type: ignore[override]
    def data(self) -> np.ndarray:
        """The numbers. Changing them leaves the nodes already made from them as they are."""
        return Floats.read(np.asarray(self), "data")

    @data.setter
    def data(self, numbers: Any) -> None:
        write(np.asarray(self), "data", numbers)

    @property
    def grad(self) -> np.ndarray:
        """The gradients that `backward` left here."""
        return Floats.read(np.asarray(self), "grad")

    @grad.setter
    def grad(self, numbers: Any) -> None:
        write(np.asarray(self), "grad", numbers)

    def named(self, label: str) -> Self:
        """Label each entry, as in "W[0, 1]", and return the Array."""
        nodes, numbers, shape = operations.entries(self)
        whole = NamedArray(label, shape, numbers)
        for place, (node, suffix) in enumerate(zip(nodes, _subscripts(shape))):
            node.label = entry = EntryLabel(f"{label}{suffix}")
            entry.array, entry.place = whole, place
        return self

    def detach(self) -> Array:
        """The same numbers as new leaves, so that no gradient flows back through them."""
        return as_array(np.frompyfunc(Value.detach, 1, 1)(np.asarray(self)))

    def backward(self) -> None:
        if self.size != 1:
            raise ValueError(
                f"backward starts from one number, and this Array has shape {self.shape}: "
                "take its .sum() or .mean(), or pick an entry"
            )
        self.item().backward()

    sum = _reduction("sum", operations.total)
    mean = _reduction("mean", operations.mean)
    max = _reduction("max", functools.partial(operations.fold, ops.maximum))
    min = _reduction("min", functools.partial(operations.fold, ops.minimum))
    prod = _reduction("prod", functools.partial(operations.fold, ops.mul))

    def var(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:  # type: ignore[override]
        variance = functools.partial(operations.variance, ddof=ddof)
        return _result(operations.reduce("var", variance, self, axis, keepdims))

    def std(self, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Any:  # type: ignore[override]
        def deviation(lane: Lane) -> Value:
            return operations.variance(lane, ddof).sqrt()

        return _result(operations.reduce("std", deviation, self, axis, keepdims))

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return _dot(self, other)

    argmax, argmin = _on_plain_array("argmax"), _on_plain_array("argmin")
    argsort, astype = _on_plain_array("argsort"), _on_plain_array("astype")

    def __getitem__(self, index: Any) -> Any:
        try:
            return super().__getitem__(index)
        except IndexError as error:
            if any(map(_holds_values, index if isinstance(index, tuple) else [index])):
                refuse_under_compile("Indexing by a Value")
            raise IndexError(f"{error} (the Array has shape {self.shape})") from None

    def __setitem__(self, index: Any, given: Any) -> None:
        values = _as_values(np.array(given, object))
        if values.ndim and isinstance(self[index], Value):  # NumPy would store it whole
            raise ValueError(f"one entry cannot be set from shape {values.shape}")
        super().__setitem__(index, values[()])

    def fill(self, number: Any) -> None:
        self[...] = np.full(self.shape, number)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return _call_ufunc(ufunc, method, operands, options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function in FUNCTIONS:
            return FUNCTIONS[function](*arguments, **options)
        run = functools.partial(super().__array_function__, function, types, arguments, options)
        return _composite(function.__name__, run, arguments)

    def __getattr__(self, name: str) -> Any:
        """A Value's own ops, such as `tanh`, are an Array's too."""
        if name in ops.TABLE and hasattr(Value, name):
            return functools.partial(ops.TABLE[name], self)
        raise AttributeError(f"'Array' object has no attribute {name!r}")

    def __repr__(self) -> str:
        numbers = np.reshape(operations.entries(self).numbers, self.shape)
        shown = np.array2string(numbers, separator=", ", prefix="Array(")
        first = self.flat[0].label if self.size else None
        if isinstance(first, EntryLabel) and first.array.shape == self.shape:
            labels = [f"{first.array.name}{suffix}" for suffix in _subscripts(self.shape)]
            if [x.label for x in self.flat] == labels:
                return f"Array({shown}, label={first.array.name!r})"
        return f"Array({shown})"

    __str__ = __repr__


def array(numbers: Any, label: str | None = None) -> Array:
    """An Array with a new leaf for each number. A Value among them is kept as it is.

    >>> array([1, 2], "x") * 2
    Array([2., 4.])
    """
    return Array(list(numbers) if isinstance(numbers, Iterator) else numbers, label)


def as_array(values: Any) -> Array:
    """The same, but an array that already holds only Values is shared and not copied."""
    return _as_values(np.asarray(values, object)).view(Array)


def _as_values(objects: np.ndarray) -> np.ndarray:
    items = objects.ravel().tolist()
    if all(issubclass(kind, Value) for kind in set(map(type, items))):
        return objects
    if rows := [x for x in items if isinstance(x, list | tuple | np.ndarray) and np.ndim(x)]:
        shapes = dict.fromkeys(str(np.shape(x)) for x in (items[0], *rows, *items))
        raise ValueError(f"an Array's rows must be of one shape, not {' and '.join(shapes)}")
    values = (x if isinstance(x, Value) else Value(x) for x in items)
    return np.fromiter(values, object, len(items)).reshape(objects.shape)


@functools.lru_cache(maxsize=32)
def _subscripts(shape: tuple[int, ...]) -> list[str]:
    return [str(list(index)) if index else "" for index in np.ndindex(shape)]


def _holds_values(thing: object) -> bool:
    return isinstance(thing, Value | Array)


def _result(values: np.ndarray) -> Any:
    """As in NumPy, a result with no axes is its one entry."""
    return as_array(values) if values.ndim else values.item()


def _adopt(result: Any) -> Any:
    """What NumPy's own code gave, with each array of objects as an Array."""
    if type(result) in (list, tuple):
        return type(result)(map(_adopt, result))
    if not isinstance(result, np.ndarray):
        return result
    if result.dtype != object:
        return np.asarray(result)
    return as_array(result)


def _composite(name: str, run: Callable[[], Any], arguments: Sequence[Any]) -> Any:
    """Let NumPy's own code work on the Values. If it only moves them, no node notes the block."""
    before = next_serial()
    with Block("array", name) as block:
        result = run()
    made_nodes = next_serial() > before + 1
    result = _adopt(result)
    if made_nodes:
        block.inputs = list(map(entries_of, arguments))
        block.give(entries_of(result))
    return result


# NumPy's functions that have an op of their own


def _dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    if np.ndim(a) > 1 and np.ndim(b) > 2:  # every row meets every matrix
        rows = np.reshape(a, np.shape(a)[:-1] + (1,) * (np.ndim(b) - 1) + np.shape(a)[-1:])
        return _result(operations.matmul(rows, b)[..., 0, :])
    return _result(operations.matmul(a, b))


def _where(condition: Any, *branches: Any) -> Any:
    if not branches:
        return np.nonzero(np.asarray(condition))
    return _result(operations.where(condition, *branches))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sum: Array.sum,
    np.mean: Array.mean,
    np.prod: Array.prod,
    np.max: Array.max,
    np.amax: Array.max,
    np.min: Array.min,
    np.amin: Array.min,
    np.var: Array.var,
    np.std: Array.std,
    np.dot: _dot,
    np.where: _where,
}


# NumPy's ufuncs


_TESTS = (np.isnan, np.isinf, np.isfinite, np.signbit)


def _call_ufunc(ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Any) -> Any:
    (target, *_) = options.pop("out", [None])
    if target is None:
        return _new_result(ufunc, method, operands, options)
    chosen = options.pop("where", True) if method == "__call__" else True
    result = _new_result(ufunc, method, operands, options)
    if target.dtype != object and _holds_values(result):
        raise TypeError(
            "an array of floats cannot take Values in place: write a = a + b and not a += b, or "
            "start from mg.array(a). For the numbers alone, take their .data"
        )
    if np.shape(result) != target.shape and len(operands) > 1 and operands[0] is target:
        raise ValueError(f"a result of shape {np.shape(result)} does not fit into {target.shape}")
    np.copyto(np.asarray(target), np.asarray(result), where=chosen)
    return target


def _new_result(ufunc: np.ufunc, method: str, operands: Sequence[Any], options: Any) -> Any:
    if method == "__call__" and not options:
        if ufunc is np.matmul:
            return _result(operations.matmul(*operands))
        if ufunc is np.square:
            return apply(ops.power, [*operands, 2])
        if ufunc in _TESTS:
            return ufunc(np.asarray(as_array(*operands).data))
        op = symbols.op_of_ufunc(ufunc)
        if op in symbols.CONDITIONS:
            return _compare(op, operands)
        if op is not None:
            return apply(op, operands)
    plain = [np.asarray(x) if _holds_values(x) else x for x in operands]
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    return _composite(name, lambda: getattr(ufunc, method)(*plain, **options), operands)


def apply(op: Op, operands: Sequence[Any]) -> Any:
    """An op on Values, numbers and arrays of either."""
    if all(isinstance(x, (Value, *NUMBER)) for x in operands):
        return op(*operands)
    return _result(operations.entrywise(op, operands))


def _compare(op: Op, operands: Sequence[Any]) -> Any:
    arrays = [np.asarray(x) for x in operands]
    operations.common_shape(op.symbol, [x.shape for x in arrays])
    if tracer.get():  # each entry is a node, for `where` to read when the code runs
        return _adopt(np.frompyfunc(op.value, 2, 1)(*arrays))
    if not any(isinstance(x, Array) for x in operands):  # then == still finds the very node
        return op.value(*arrays)
    given = map(operations.entries, arrays)
    return op.value(*(np.reshape(x.numbers, x.shape) for x in given))


# A Value that meets an array gives an Array. The engine knows nothing of them, so it is told here.
Value.__array_ufunc__ = Array.__array_ufunc__  # type: ignore[attr-defined]
Value.apply_to_arrays = staticmethod(apply)  # type: ignore[method-assign]
