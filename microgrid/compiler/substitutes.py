"""Substitutes for the functions that never ask a stand-in, such as `float`, `max` and `np.array`.

While a function is traced, they take the place of the real ones among its own variables. On
ordinary numbers, and in any other thread, each does just what the real one does.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.compiler import obstacles
from microgrid.compiler.snapshot import Variable
from microgrid.compiler.stand_ins import TracedScalar, demanded, example_of, typed
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.operation import NUMBER, where

LARGEST_TABLE = 10_000  # entries of a plain array that traced numbers may index, or be written to


def _as_table(array: Any) -> Any:
    """A plain array as stand-ins for its own numbers."""
    is_small = type(array) is np.ndarray and array.ndim and 0 < array.size <= LARGEST_TABLE
    return typed(array.astype(object), array) if is_small and array.dtype.kind in "biuf" else array


def _made(function: Any, *arguments: Any, **options: Any) -> Any:
    """np.zeros and the like."""
    return _as_table(function(*demanded(arguments, obstacles.NUMBER), **options))


def _converted(function: Any, given: Any, *arguments: Any, **options: Any) -> Any:
    """np.array and np.asarray."""
    nodes = np.array(given, object)
    if not all(isinstance(x, (TracedScalar, *NUMBER)) for x in nodes.flat):
        return function(given, *arguments, **options)
    example = function(before := example_of(given), *arguments, **options)
    if example is before:  # it is the same array, and not a copy
        return given
    if example.dtype.kind not in "biuf" or not example.ndim:
        return function(given, *arguments, **options)
    return typed(nodes.reshape(example.shape), example)


def _cast(kind: Any, *arguments: Any) -> Any:
    """float and int."""
    if list(map(type, arguments)) != [TracedScalar]:
        return kind(*arguments)
    return typed(arguments[0], kind(arguments[0].example))


def _chosen(function: Any, *arguments: Any, **options: Any) -> Any:
    """max and min. As in Python, the first of equals wins."""
    if options or not arguments:
        return function(*arguments, **options)
    items = list(arguments if len(arguments) > 1 else arguments[0])
    are_numbers = all(isinstance(x, (Value, *NUMBER)) for x in items)
    if not (are_numbers and any(isinstance(x, Value) for x in items)):
        return function(items)
    return functools.reduce(lambda a, b: where(b > a if function is max else b < a, b, a), items)


def _from_math(function: Any, *arguments: Any) -> Any:
    op, kinds = _OPS_OF_MATH[function], set(map(type, arguments))
    can_trace = len(arguments) == op.arity and all(
        issubclass(x, (TracedScalar, *NUMBER)) for x in kinds
    )
    if not (can_trace and TracedScalar in kinds):
        return function(*arguments)
    return op(*[_cast(float, x) for x in arguments])


def _substitute(real: Any, on_stand_ins: Callable[..., Any]) -> Any:
    def call(*arguments: Any, **options: Any) -> Any:
        if tracer.get():
            return on_stand_ins(real, *arguments, **options)
        return real(*arguments, **options)

    if not isinstance(real, type):
        return call
    methods = {  # so that it still serves as a type, and as a dtype
        "__call__": staticmethod(call),
        "__instancecheck__": staticmethod(lambda x: isinstance(example_of(x, True), real)),
        "__eq__": staticmethod(lambda other: other == real),
        "__hash__": staticmethod(lambda: hash(real)),
    }
    return type("type", (type,), methods)(real.__name__, (real,), {"dtype": np.dtype(real)})


class _Module:
    """A library's module, with the substitutes in it."""

    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return _SUBSTITUTES.get(id(real := getattr(self.__module, name)), real)


_OPS_OF_MATH = {op.value: op for op in ops.TABLE.values() if op.value in vars(math).values()}
_OPS_OF_MATH |= {math.pow: ops.power, math.fabs: ops.absolute}
_HANDLERS: dict[Callable[..., Any], Iterable[Any]] = {
    _made: (np.zeros, np.ones, np.empty, np.full, np.eye, np.identity, np.arange),
    _converted: (np.array, np.asarray),
    _cast: (float, int),
    _chosen: (max, min),
    _from_math: _OPS_OF_MATH,
}
_SUBSTITUTES = {id(x): _substitute(x, handler) for handler, xs in _HANDLERS.items() for x in xs}
_SUBSTITUTES |= {id(module): _Module(module) for module in (np, math)}


@contextlib.contextmanager
def substituted(bindings: Iterable[tuple[Variable, object]]) -> Iterator[None]:
    """Within a trace, put the substitutes in those of these variables that have one."""
    with contextlib.ExitStack() as stack:
        for variable, real in bindings:
            if (substitute := _SUBSTITUTES.get(id(real))) is not None:
                stack.callback(variable.write, variable.read())
                variable.write(substitute)
        yield
