"""Traceable substitutes for functions that cannot be overloaded, such as `float` and `max`.

While a function is traced, they replace the real ones among its variables. On ordinary numbers,
and in any other thread, each behaves exactly as the real one does.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.arrays import Array
from microgrid.compiler import obstacles
from microgrid.compiler.reach import CACHED, Reach
from microgrid.compiler.traced_numbers import TracedArray, TracedScalar, concrete, example_of, typed
from microgrid.compiler.traced_text import TextTable, TracedText
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NUMBER, where

LARGEST_TABLE = 10_000  # entries of a plain array that traced numbers may index, or be written to


def _as_table(array: Any) -> Any:
    """Convert a small plain array to a TracedArray of constants. Return anything else unchanged."""
    is_small = type(array) is np.ndarray and array.ndim and 0 < array.size <= LARGEST_TABLE
    return typed(array.astype(object), array) if is_small and array.dtype.kind in "biuf" else array


def _made(function: Any, *arguments: Any, **options: Any) -> Any:
    """Substitute for `np.zeros` and the like: return the array, as a TracedArray if it is small."""
    return _as_table(function(*concrete(arguments, obstacles.NUMBER), **options))


def _converted(function: Any, given: Any, *arguments: Any, **options: Any) -> Any:
    """Substitute for `np.array` and `np.asarray`: return a TracedArray of the given numbers.

    Anything but an array of plain or traced numbers goes to the real `function`.
    """
    nodes = np.array(given, object)
    if all(isinstance(x, (TracedScalar, *NUMBER)) for x in nodes.flat):
        example = function(before := example_of(given), *arguments, **options)
        if example is before:  # it is the same array, and not a copy
            return given
        if example.dtype.kind in "biuf" and example.ndim:
            return typed(nodes.reshape(example.shape), example)
    return function(given, *arguments, **options)


def _cast(kind: Any, *arguments: Any) -> Any:
    """Substitute for `float` and `int`: convert a traced number, and keep it traced.

    With anything but one traced number, return `kind(*arguments)`.
    """
    if list(map(type, arguments)) != [TracedScalar]:
        return kind(*arguments)
    return typed(arguments[0], kind(arguments[0].example))


def _chosen(function: Any, *arguments: Any, **options: Any) -> Any:
    """Substitute for `max` and `min`: on Values, return the winner as chosen by `where`.

    The first of equal numbers wins. With no Values, or with keywords, the real `function` runs.
    """
    items = list(arguments[0] if len(arguments) == 1 else arguments)
    are_numbers = all(isinstance(x, (Value, *NUMBER)) for x in items)
    if options or not (are_numbers and any(isinstance(x, Value) for x in items)):
        return function(items, **options)
    return functools.reduce(lambda a, b: where(b > a if function is max else b < a, b, a), items)


def _on_bare_objects(function: Any, first: Any, *rest: Any, **options: Any) -> Any:
    """Substitute for `np.max`, `np.clip` and the like: compute the result with `where`.

    That is for a list or a plain array of Values, where NumPy would branch on their numbers. Any
    other argument goes to the real `function`.
    """
    is_bare = type(first) in (list, np.ndarray) and np.asarray(first).dtype == object
    if is_bare and not any(isinstance(x, Array) for x in rest):
        function = _WITH_WHERE[function]
    return function(first, *rest, **options)


def _plain(thing: Any) -> Any:
    """Return a plain stand-in for traced numbers or text, for a type test, or else `thing`."""
    if type(thing) is TracedText:
        return ""
    return example_of(thing) if type(thing) in (TracedScalar, TracedArray) else thing


def _type_of(_: object, thing: Any, *definition: Any) -> Any:
    """Substitute for `type`: return `thing`'s type, or its example's if it is traced.

    With three arguments it makes a class, as `type` does.
    """
    if definition:
        return type(thing, *definition)
    kind = type(_plain(thing))
    own = sys._getframe(2).f_globals.get(kind.__name__)  # so that `type(x) is float` holds
    return own if own is not None and own is _SUBSTITUTES.get(id(kind)) else kind


def _from_math(function: Any, *arguments: Any) -> Any:
    """Substitute for a `math` function: apply its op if a number is traced, else call it."""
    op = _OPS_OF_MATH[function]
    if len(arguments) != op.arity or TracedScalar not in map(type, arguments):
        return function(*arguments)
    return op(*[_cast(float, x) for x in arguments])


def _substitute(real: Any, on_traced: Callable[..., Any]) -> Any:
    """Return a stand-in for the function or type `real`, which calls it unless a trace is active.

    Under a trace it calls `on_traced(real, *arguments)`.
    """

    def call(*arguments: Any, **options: Any) -> Any:
        if tracer.get():
            return on_traced(real, *arguments, **options)
        return real(*arguments, **options)

    if not isinstance(real, type):
        return call
    methods = {  # so that it still serves as a type, and as a dtype
        "__call__": staticmethod(call),
        "__instancecheck__": staticmethod(lambda x: isinstance(_plain(x), real)),
        "__eq__": staticmethod(lambda other: other == real),
        "__hash__": staticmethod(lambda: hash(real)),
    }
    return type("type", (type,), methods)(real.__name__, (real,), {"dtype": np.dtype(real)})


class _Module:
    """A proxy for a library module, which returns the substitute for any function that has one."""

    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return _SUBSTITUTES.get(id(real := getattr(self.__module, name)), real)


_LARGER = np.frompyfunc(lambda a, b: where(a >= b, a, b), 2, 1, identity=None)
_SMALLER = np.frompyfunc(lambda a, b: where(a <= b, a, b), 2, 1, identity=None)
_WITH_WHERE: dict[Any, Callable[..., Any]] = {
    np.maximum: _LARGER,
    np.minimum: _SMALLER,
    np.max: lambda x, axis=None, **options: _LARGER.reduce(x, axis, **options),
    np.min: lambda x, axis=None, **options: _SMALLER.reduce(x, axis, **options),
    np.clip: lambda x, low, high: _SMALLER(_LARGER(x, low), high),
}
_OPS_OF_MATH = {op.value: op for op in ops.TABLE.values() if op.value in vars(math).values()}
_OPS_OF_MATH |= {math.pow: ops.power, math.fabs: ops.absolute}
_HANDLERS: dict[Callable[..., Any], Iterable[Any]] = {
    _made: (np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange),
    _converted: (np.array, np.asarray),
    _cast: (float, int),
    _chosen: (max, min),
    _from_math: _OPS_OF_MATH,
    _on_bare_objects: _WITH_WHERE,
    _type_of: (type,),
    lambda real, thing, kinds: real(_plain(thing), kinds): (isinstance,),
}
_SUBSTITUTES = {id(x): _substitute(x, handler) for handler, xs in _HANDLERS.items() for x in xs}
_SUBSTITUTES |= {id(module): _Module(module) for module in (np, math)}


def _stand_in(real: Any) -> Any:
    """Return the substitute for a function, a module, a small array or a dict, or else `real`."""
    if type(real) is CACHED:  # a trace must not fill a cache
        return real.__wrapped__
    if TextTable.can_copy(real):
        return TextTable(real)
    if (table := _as_table(real)) is not real:
        table.flags.writeable = False  # since a write would not reach the real array
    return _SUBSTITUTES.get(id(real), table)


@contextlib.contextmanager
def substituted(reach: Reach, of_all: bool) -> Iterator[None]:
    """Within this block, the traced function's variables hold substitutes for the real functions.

    `type`, `isinstance` and cached functions are always replaced, and the rest if `of_all` is true.
    """
    changes = []
    try:
        for variable in reach.bindings:
            real = variable.read()
            is_wanted = of_all or real is type or real is isinstance or type(real) is CACHED
            if is_wanted and (substitute := _stand_in(real)) is not real:
                changes.append((variable, real, substitute))
                variable.write(substitute)
        yield
    finally:
        for variable, real, substitute in changes:
            if variable.read() is substitute:  # or the function has set it, which must show
                variable.write(real)
