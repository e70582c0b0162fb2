"""`Array`, a NumPy array of Values: its numbers, names and indexing. `ufuncs` has its operators."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from microgrid import ops
from microgrid.arrays.floats import Floats, write
from microgrid.core.blocks import Alias, EntryLabel, NamedArray, entries
from microgrid.core.differentiating import is_differentiated
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import ARRAY_PRIORITY, require_ordinary


def _on_numbers(function: Any) -> Any:
    """Make a method that calls a NumPy function, such as `np.argmax`, on an Array's numbers."""
    return lambda self, *arguments, **options: function(
        np.asarray(as_array(self).data), *arguments, **options
    )


def _refusing_memory_order(method: Any) -> Any:
    """Wrap a method so that order="K" or "A" raises a ValueError on two or more axes.

    An op on Values stores its result row by row, where the same op on floats may not.
    """

    def checked(self: np.ndarray, *arguments: Any, **options: Any) -> Any:
        order = options.get("order", arguments[0] if arguments else None)
        if self.ndim > 1 and isinstance(order, str) and order.upper() in "KA":
            raise ValueError(
                f'an Array may lie in memory otherwise than floats would, so order="{order}" '
                'could give other entries. Write order="C" or order="F"'
            )
        return method(self, *arguments, **options)

    return checked


class Array(np.ndarray):
    """A NumPy array of Values, whose `data` and `grad` are arrays of floats.

    Make one with `array`. NumPy's operators, indexing and functions work on it, and build a graph
    with a node for each entry. It also has a Value's activations as methods, such as `tanh`.

    >>> W, x = array([[1, 2], [3, 4]]), array([1, -1])
    >>> (W @ x).sum().backward()
    >>> W.grad.tolist(), x.grad.tolist()
    ([[1.0, -1.0], [1.0, -1.0]], [4.0, 6.0])
    """

    stands_for_numbers = False
    __array_priority__ = ARRAY_PRIORITY  # `floats.dot(W)` calls no hook, and picks a class by this

    def __new__(cls, numbers: Any, label: str | None = None) -> Self:
        require_ordinary(numbers)
        made = _as_values(np.array(numbers, object)).view(cls)
        return made if label is None else made.named(label)

    @property  # type: ignore[override]
    def data(self) -> np.ndarray:
        """The entries' numbers, as floats. Writing to them does not update nodes made earlier."""
        if trace := tracer.get():
            return trace.data_of(self._with_leaves())  # type: ignore[no-any-return]
        return Floats.read(self, "data")

    @data.setter
    def data(self, numbers: Any) -> None:
        write(self._with_leaves(), "data", numbers)

    @property
    def grad(self) -> np.ndarray:
        """The entries' gradients, as floats, which `backward` adds to. They can be written."""
        return Floats.read(self, "grad")

    @grad.setter
    def grad(self, numbers: Any) -> None:
        write(self._with_leaves(), "grad", numbers)

    @property
    def label(self) -> str | None:
        """The name that `named` gave, or None if the entries or their order have changed since."""
        nodes = self._with_leaves().ravel().tolist()
        if not nodes or not isinstance(first := nodes[0].label, EntryLabel):
            return None
        key = self.shape, tuple(x.serial for x in nodes)
        views = (alias.name for alias in first.aliases if (alias.shape, alias.entries) == key)
        return first.array.name if self._is_whole(first.array, nodes) else next(views, None)

    def _is_whole(self, array: NamedArray, nodes: Sequence[Value]) -> bool:
        """Whether `nodes` are all the entries of a named array, in their order and shape."""
        labels = [f"{array.name}{suffix}" for suffix in _subscripts(array.shape)]
        return array.shape == self.shape and [x.label for x in nodes] == labels

    def named(self, label: str) -> Self:
        """Name the Array, label each entry after it, and return the Array.

        Naming a view of a named Array, such as one row, leaves the entries' labels as they are.

        >>> array([[1, 2], [3, 4]]).named("W")[0, 1].label
        'W[0, 1]'
        """
        nodes, numbers, shape = entries(self._with_leaves())
        held = [x.label for x in nodes if isinstance(x.label, EntryLabel)]
        if held and not self._is_whole(held[0].array, nodes):
            alias = Alias(label, shape, tuple(x.serial for x in nodes))
            for entry in held:
                entry.aliases = (alias, *(x for x in entry.aliases if x.name != label))
            return self
        whole = NamedArray(label, shape, numbers)
        for place, (node, suffix) in enumerate(zip(nodes, _subscripts(shape))):
            node.label = entry = EntryLabel(f"{label}{suffix}")
            entry.array, entry.place = whole, place
        return self

    def detach(self) -> Array:
        """Return the same numbers as new leaves, so that no gradient flows back through them."""
        return as_array(np.frompyfunc(Value.detach, 1, 1)(np.asarray(self._with_leaves())))

    def _with_leaves(self) -> Self:
        """Replace any plain number that NumPy wrote into this Array by a leaf. Return the Array."""
        objects = np.asarray(self)
        if (values := _as_values(objects)) is not objects:
            objects[...] = values
        return self

    def backward(self) -> None:
        """Backpropagate from an Array's only entry. With more entries it raises ValueError."""
        if self.size != 1:
            raise ValueError(
                f"backward starts from one number, and this Array has shape {self.shape}: "
                "take its .sum() or .mean(), or pick an entry"
            )
        self.item().backward()

    # These methods take what NumPy's functions do, so they are those functions.
    sum, mean, prod, var, std = np.sum, np.mean, np.prod, np.var, np.std  # type: ignore[assignment]
    max, min, dot = np.max, np.min, np.dot

    argmax, argmin, argsort, argpartition, searchsorted = map(
        _on_numbers, [np.argmax, np.argmin, np.argsort, np.argpartition, np.searchsorted]
    )

    ravel, flatten, reshape = map(
        _refusing_memory_order, [np.ndarray.ravel, np.ndarray.flatten, np.ndarray.reshape]
    )

    def sort(self, *arguments: Any, **options: Any) -> None:
        """Sort the entries in place, by their numbers."""
        self[...] = np.sort(self, *arguments, **options)

    def partition(self, *arguments: Any, **options: Any) -> None:
        """Partition the entries in place, by their numbers, as `np.partition` does."""
        self[...] = np.partition(self, *arguments, **options)

    def copy(self, order: Any = "C") -> Any:
        """Return an Array with numbers of its own, through which gradients flow back to this one.

        >>> W = array([1, 2])
        >>> best = W.copy()
        >>> W.data -= 1
        >>> best
        Array([1., 2.])
        """
        return as_array(np.asarray(+self, object).copy(order))

    __copy__ = copy

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        """Convert the entries to `dtype`. Integers and booleans have no gradient.

        Under `grad` and its family, converting to float keeps the Values.
        """
        if np.dtype(dtype).kind in "biu":
            return self.data.copy().astype(dtype, *arguments, **options)
        if keeps_values(dtype) and is_differentiated(*self.flat):
            dtype = object
        return adopt(np.asarray(self).astype(dtype, *arguments, **options))

    def __getitem__(self, index: Any) -> Any:
        if trace := tracer.get():
            return trace.look_up(self, index)
        try:
            return super().__getitem__(index)
        except IndexError as error:
            raise IndexError(f"{error} (the Array has shape {self.shape})") from None

    def __setitem__(self, index: Any, given: Any) -> None:
        require_writeable(self)
        if trace := tracer.get():
            index = trace.fixed_index(index)
        require_ordinary(given)
        objects, target = np.array(given, object), self[index]
        if not isinstance(target, np.ndarray):
            if objects.ndim:  # NumPy would store it whole
                raise ValueError(f"one entry cannot be set from shape {objects.shape}")
            super().__setitem__(index, _as_values(objects).item())
            return
        spread = np.empty(target.shape, object)
        spread[...] = objects  # first, so that each plain number gets a leaf of its own
        super().__setitem__(index, _as_values(spread))

    def fill(self, number: Any) -> None:
        """Set every entry to a number or a Value."""
        self[...] = number

    def __getattr__(self, name: str) -> Any:
        """Look up a Value's ops, such as `tanh`, as methods that work entry by entry."""
        if name in ops.TABLE and hasattr(Value, name):
            return functools.partial(ops.TABLE[name], self)
        raise AttributeError(f"'Array' object has no attribute {name!r}")

    def __format__(self, spec: str) -> str:
        numbers = np.asarray(as_array(self).data, float)
        if spec:
            return np.array2string(numbers, formatter={"float": lambda x: format(x, spec)})
        shown = np.array2string(numbers, separator=", ", prefix="Array(")
        return f"Array({shown})" if self.label is None else f"Array({shown}, label={self.label!r})"

    def __repr__(self) -> str:
        return format(self)

    __str__ = __repr__


class ValueList(list[Any]):
    """A list that NumPy reads as an Array if it holds Values, and not as bare objects."""

    __slots__ = ()


def array(numbers: Any, label: str | None = None) -> Array:
    """Make an Array, with a new leaf for each number. A Value among the numbers is kept as it is.

    `numbers` is a nested list, a NumPy array or an iterator. `label` names the Array in pictures,
    and labels its entries `x[0]`, `x[1]` and so on.

    >>> array([1, 2], "x") * 2
    Array([2., 4.])
    """
    return Array(list(numbers) if isinstance(numbers, Iterator) else numbers, label)


def as_array(values: Any) -> Array:
    """Convert to an Array. An array that already holds only Values is shared, and not copied."""
    return _as_values(np.asarray(values, object)).view(Array)


def _as_values(objects: np.ndarray) -> np.ndarray:
    """Return an array of objects with each plain number as a new leaf, or itself if it has none."""
    items = objects.ravel().tolist()
    if all(map(_is_value_class, set(map(type, items)))):
        return objects
    if any(isinstance(x, list | tuple | np.ndarray) and np.ndim(x) for x in items):
        shapes = dict.fromkeys(str(np.shape(x)) for x in items)
        raise ValueError(f"an Array's rows must be of one shape, not {' and '.join(shapes)}")
    values = (x if _is_value_class(type(x)) else Value(x) for x in items)
    return np.fromiter(values, object, len(items)).reshape(objects.shape)


def _is_value_class(kind: type) -> bool:
    """Whether a class is that of a true Value, and not of a number that the compiler traces."""
    return issubclass(kind, Value) and not kind.stands_for_number


@functools.lru_cache(maxsize=32)
def _subscripts(shape: tuple[int, ...]) -> list[str]:
    """List the subscript of each entry of a shape, as in "[0, 1]"."""
    return [str(list(index)) if index else "" for index in np.ndindex(shape)]


def require_writeable(target: np.ndarray) -> None:
    """Raise an error that says what to do instead, if an array is read-only."""
    if not target.flags.writeable:
        raise ValueError(
            "this array is read-only, as a layer's W and b are. Change its numbers through "
            ".data, as in layer.W.data[0, 1] = 2, or set it whole, as in layer.W = ..."
        )


def is_array_of_values(thing: object) -> bool:
    """Whether `thing` is an Array of Values, and not plain numbers that the compiler traces."""
    return isinstance(thing, Array) and not thing.stands_for_numbers


def is_value_or_array(thing: object) -> bool:
    return isinstance(thing, Value | Array)


def as_result(values: np.ndarray) -> Any:
    """Return an array of Values as an Array, or as its one Value if it has no axes."""
    return as_array(values) if values.ndim else values.item()


def keeps_values(dtype: Any) -> bool:
    """Whether Values already count as this dtype, which is so for object and float."""
    return np.dtype(dtype) in (object, float)


def map_nested(function: Callable[[Any], Any], given: Any) -> Any:
    """Apply `function` to each item in nested lists, tuples and dicts, and keep the nesting."""
    if type(given) is dict:
        return {key: map_nested(function, x) for key, x in given.items()}
    if type(given) in (list, tuple):
        return type(given)([map_nested(function, x) for x in given])
    return function(given)


def adopt(result: Any) -> Any:
    """Return a result of NumPy's own code, with each array of objects in it as an Array."""
    return map_nested(_adopted, result)


def _adopted(x: Any) -> Any:
    """Convert an array of objects to an Array, and any other array to a plain NumPy array.

    Anything that is not an array is returned as it is.
    """
    if not isinstance(x, np.ndarray):
        return x
    return as_array(x) if x.dtype == object else np.asarray(x)
