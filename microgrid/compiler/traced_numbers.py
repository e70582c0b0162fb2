"""The traced objects that replace plain numbers and NumPy arrays while a function is traced.

Each carries an *example*: the concrete number that it has in this call, with its real type.
Every operation is applied twice, to the graph's nodes and to the examples. The example's result
shows what type Python or NumPy gives, and the nodes are rounded to that type. So bools add as
"or", whole numbers drop their fractions, and float32 keeps its 24 bits.
"""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid import ops, trees
from microgrid.arrays import Array, as_array, ufuncs
from microgrid.arrays.values import require_writeable
from microgrid.compiler import obstacles
from microgrid.compiler.arguments import LARGEST_WHOLE
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NEGATION, Op, where
from microgrid.symbolic import symbols


class _NotPlainError(Exception):
    """Raised by `example_of` when an operand is a real Value, and not a traced plain number."""


def _as_seen_by_user(real: Callable[[Any], Any], of_example: Callable[[Any], Any]) -> property:
    """Return a property that gives user code the example's attribute, and other code the real one.

    This is how `isinstance(x, float)` and `x.dtype` give their usual answers under a trace.
    """

    def get(traced: Any) -> Any:
        is_asked_by_user = obstacles.is_users_frame(sys._getframe(1))
        return of_example(example_of(traced)) if is_asked_by_user else real(traced)

    return property(get)


def _conversion(convert: Callable[..., Any], reason: str) -> Any:
    """Return a method that makes a traced number concrete, and then applies `convert`."""
    return lambda traced, *options: convert(concrete(traced, reason), *options)


def _array_method(name: str) -> Any:
    """Return the method called `name`, which is NumPy's on examples and Array's on nodes."""
    on_examples, on_nodes = getattr(np.ndarray, name), getattr(Array, name)
    return lambda *operands, **options: _apply_to_both(on_examples, on_nodes, *operands, **options)


class _Traced:
    """What traced numbers and arrays share: NumPy's functions, and conversion to text."""

    __slots__ = ()

    __format__ = _conversion(format, obstacles.TEXT)
    __repr__ = _conversion(repr, obstacles.TEXT)
    __str__ = _conversion(str, obstacles.TEXT)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        on_nodes = functools.partial(ufuncs.call_ufunc, None, ufunc, method)
        result = _apply_to_both(getattr(ufunc, method), on_nodes, *operands, **options)
        if isinstance(target := options.get("out", [None])[0], TracedArray):
            require_writeable(target)
            np.asarray(target)[...] = typed(as_array(result), example_of(result))
            return target
        return result

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        def on_nodes(*operands: Any, **options: Any) -> Any:
            return Array.__array_function__(None, function, types, operands, options)  # type: ignore[arg-type]

        return _apply_to_both(function, on_nodes, *operands, **options)


class TracedScalar(_Traced, Value):
    """A Value that replaces the plain number `example` during a trace.

    It is an input of the trace, or else takes its number from `node`.
    """

    __slots__ = ("example",)
    stands_for_number = True

    def __init__(self, example: Any, node: Value | None = None) -> None:
        super().__init__(float(example))
        self.example = example
        if node is not None:
            self.op, self._a, self._a_data = ops.identity, node, node._data

    __class__ = _as_seen_by_user(type, type)
    __index__ = _conversion(operator.index, obstacles.INDEX)
    __int__ = _conversion(int, obstacles.NUMBER)
    __float__ = _conversion(float, obstacles.NUMBER)
    __round__ = _conversion(round, obstacles.NUMBER)

    def __bool__(self) -> bool:
        return bool(concrete(self != 0, obstacles.BRANCH))

    def __invert__(self) -> Any:
        if type(self.example) is bool:
            raise TypeError(NEGATION)
        return self == 0 if type(self.example) is np.bool_ else ~concrete(self, obstacles.NUMBER)

    @classmethod
    def apply(cls, op: Op, operands: Sequence[Any]) -> Any:
        return _apply_to_both(op, lambda *xs: Value.apply(op, xs), *operands)

    @staticmethod
    def apply_to_arrays(op: Op, operands: Sequence[Any]) -> Any:
        return _apply_to_both(op, lambda *xs: ufuncs.apply(op, xs), *operands)

    def __hash__(self) -> int:
        if not obstacles.is_users_frame(sys._getframe(1)):
            return object.__hash__(self)
        return hash(concrete(self, obstacles.TEXT))

    def item(self) -> Any:
        return TracedScalar(np.asarray(self.example).item(), self)


class TracedArray(_Traced, Array):
    """An Array of TracedScalars, which replaces a plain NumPy array during a trace."""

    stands_for_numbers = True
    __array_priority__ = 0.0  # a result that NumPy makes unasked may hold real Values
    dtype = _as_seen_by_user(lambda _: np.dtype(object), lambda x: x.dtype)
    argmax, argmin, argsort = map(_array_method, ["argmax", "argmin", "argsort"])

    def __getitem__(self, index: Any) -> Any:
        part = super().__getitem__(index)
        if isinstance(part, TracedArray | TracedScalar):
            return part
        return typed(part, example_of(self)[example_of(index, of_values_too=True)])

    def __setitem__(self, index: Any, given: Any) -> None:
        require_writeable(self)
        example, nodes = example_of(self), np.array(self, object)
        example[example_of(index, of_values_too=True)] = example_of(given)
        tracer.get().assign(nodes, index, given)
        np.asarray(self)[...] = typed(nodes, example)

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        return typed(self, example_of(self).astype(dtype, *arguments, **options))

    def copy(self, order: Any = "C") -> Any:
        return np.ndarray.copy(self, order)

    __copy__ = copy

    def tolist(self) -> Any:
        return np.frompyfunc(TracedScalar.item, 1, 1)(np.asarray(self)).tolist()


def example_of(thing: Any, of_values_too: bool = False) -> Any:
    """Return a copy of `thing` with each traced number or array replaced by its example.

    A real Value raises `_NotPlainError`, or with `of_values_too` is replaced by its number.
    """

    def example(x: Any) -> Any:
        if type(x) is TracedScalar:
            return x.example
        if isinstance(x, np.ndarray) and x.dtype == object:
            return np.array([*map(example, x.flat)]).reshape(x.shape)
        if isinstance(x, Value) and not of_values_too:
            raise _NotPlainError
        return x._data if isinstance(x, Value) else x

    return trees.map_leaves(example, thing)


def concrete(thing: Any, reason: str) -> Any:
    """Return the concrete numbers of `thing`, and tell the trace that Python needed them.

    The trace is then valid only for these numbers. `reason` is what a warning would say.
    """
    if (nodes := trees.values_in(thing)) and (trace := tracer.get()):
        trace.demand(nodes, reason)
    return example_of(thing, of_values_too=True)


def traced_like(example: Any, make: Callable[..., Value], *nodes: Any) -> Any:
    """Return `make(number, *nodes)` for a number, or a TracedArray of that for an array."""
    if not isinstance(example, np.ndarray):
        return make(example, *nodes)
    entries = map(make, example.flat, *(np.asarray(x, object).flat for x in nodes))
    return np.fromiter(entries, object, example.size).reshape(example.shape).view(TracedArray)


def typed(result: Any, example: Any) -> Any:
    """Return the nodes in `result` as traced numbers with the type and shape of `example`.

    Lists and tuples are done item by item. If `result` holds no nodes, return `example`.
    """
    if type(result) in (list, tuple):
        return type(result)(map(typed, result, example))
    if not isinstance(result, Value) and getattr(result, "dtype", None) != np.dtype(object):
        return example
    return traced_like(example, _cast, result if np.ndim(example) else np.ravel(result)[0])


def _cast(example: Any, node: Any) -> Value:
    """Return a TracedScalar for `node`, rounded or truncated to the type of `example`.

    A cast to a whole number adds a run-time check that it fits the type.
    """
    while getattr(node, "op", None) is ops.identity and type(node) is not TracedScalar:
        node = node._a
    if type(node) is TracedScalar and type(node.example) is type(example):
        return node
    if type(node) is not TracedScalar and getattr(node, "op", None) is None:
        return TracedScalar(example, Value(example))
    dtype = np.dtype(type(example))
    if dtype.kind == "b" and node.op not in symbols.CONDITIONS:
        node = Value.apply(symbols.not_equal, (node, 0.0))
    elif dtype.kind in "iu":
        limits = np.iinfo(dtype)  # past these NumPy wraps round, so the engine must work it
        low, high = max(limits.min - 1, -LARGEST_WHOLE), min(limits.max + 1, LARGEST_WHOLE)
        tracer.get().require((node > low) & (node < high))
        if node.op is ops.power:  # a negative power of a whole number is a float, or an error
            tracer.get().require(ops.floor(node) == node)
        node = Value.apply(_truncated, (node,))
    elif dtype.kind == "f" and dtype.itemsize < 8:
        node = Value.apply(_rounding(dtype), (node,))
    elif dtype.kind not in "bf":
        raise TypeError(f"a traced number cannot be of the type {dtype}")
    return TracedScalar(example, node)


_truncated = Op("trunc", lambda x: ops.sign(x) * ops.floor(abs(x)), ops.floor.partials, flat=True)


@functools.cache
def _rounding(dtype: np.dtype[Any]) -> Op:
    """Return the op that rounds to float32 or float16. It uses Veltkamp's splitting."""
    limits = np.finfo(dtype)
    factor, rounder = 2.0 ** (52 - limits.nmant) + 1, 1.5 * 2**52 * float(limits.smallest_subnormal)

    def value(x: Any) -> Any:
        tiny, usual = x + rounder - rounder, x * factor - (x * factor - x)
        finite = where(abs(x) < float(limits.smallest_normal), tiny, usual)
        return where(abs(x) <= float(limits.max), finite, x * math.inf)

    return Op(dtype.name, value, ops.floor.partials, flat=True)


def with_weak_floats(operands: Sequence[Any], examples: Sequence[Any]) -> Sequence[Any]:
    """Return the operands, with Python floats rounded to float32 or float16 where NumPy would.

    It would if all the NumPy values among `examples`, the operands' plain numbers, have that type.
    """
    dtypes = {x.dtype for x in examples if isinstance(x, np.ndarray | np.generic)}
    if dtypes not in ({np.dtype("float32")}, {np.dtype("float16")}):
        return operands
    kind = dtypes.pop().type
    return [
        _cast(kind(e), x) if type(getattr(x, "example", x)) is float else x
        for x, e in zip(operands, examples)
    ]


def _apply_to_both(
    on_examples: Callable[..., Any], on_nodes: Any, *operands: Any, **options: Any
) -> Any:
    """Call `on_examples` on the operands' plain numbers and `on_nodes` on their nodes.

    Return the nodes' result, traced with the type of the plain one. If an operand is a real Value,
    just return `on_nodes`' result. If `on_nodes` raises a TypeError, return the plain result, and
    tell the trace that Python needed those numbers.
    """
    try:
        examples, example_options = example_of((operands, options))
    except _NotPlainError:
        return on_nodes(*operands, **options)
    try:
        example = on_examples(*examples, **example_options)
    except ArithmeticError:  # perhaps in a branch that is not taken
        example = math.nan
    if example is NotImplemented:
        return example
    try:
        result = on_nodes(*with_weak_floats(operands, examples), **options)
    except TypeError:
        concrete((operands, options), obstacles.NUMBER)
        return example
    return typed(result, math.nan if type(example) is complex else example)


# Python's operators


def _operator(function: Callable[..., Any], op: Op, is_reflected: bool = False) -> Any:
    """Return the method of TracedScalar that is `function` on examples, and `op` on nodes."""

    def on_nodes(*operands: Any) -> Any:
        if op in symbols.CONDITIONS and np.result_type(*example_of(operands, True)).kind != "b":
            raise TypeError("this works on the bits of whole numbers")
        return Value.apply(op, operands)

    def method(*operands: Any) -> Any:
        if isinstance(operands[-1], list | tuple | str | np.ndarray):
            return NotImplemented
        if op is ops.add and all(type(getattr(x, "example", x)) is bool for x in operands):
            tracer.get().require(~np.logical_and(*operands))  # leave True + True to the engine
        return _apply_to_both(function, on_nodes, *(operands[::-1] if is_reflected else operands))

    return method


_UNARY: dict[Any, Op] = {
    operator.neg: ops.neg,
    abs: ops.absolute,
    math.floor: ops.floor,
    math.ceil: ops.ceil,
}
_BINARY = {
    "add": ops.add,
    "sub": ops.sub,
    "mul": ops.mul,
    "truediv": ops.div,
    "pow": ops.power,
    "mod": ops.mod,
    "floordiv": ops.floor_divide,
    "and": symbols.both,
    "or": symbols.either,
    "xor": symbols.not_equal,
}
for _function, _op in _UNARY.items():
    setattr(TracedScalar, f"__{_function.__name__}__", _operator(_function, _op))
for _name, _op in _BINARY.items():
    _function = getattr(operator, f"__{_name}__")
    setattr(TracedScalar, f"__{_name}__", _operator(_function, _op))
    setattr(TracedScalar, f"__r{_name}__", _operator(_function, _op, is_reflected=True))
