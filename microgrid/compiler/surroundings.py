"""Notice when something that a traced function reads has been replaced.

Generated code reads captured Values afresh on each call, but all else is built into it: a global
`k = 2`, a data array, which Value sits in `neuron.w[0]`. If any of that changes, it is stale.
"""

import array
import contextlib
import dis
import functools
import math
import operator
import pickle
import random
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Collection, Iterable, Iterator, Sized
from itertools import chain
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from microgrid.core.operation import NUMBER
from microgrid.engine import Value

MOST_WATCHED = 1_000_000  # objects, and entries of one array
_RUN_ONCE = {"__init__", "__new__", "__post_init__", "__repr__", "__getstate__", "__setstate__"}


class Surroundings:
    """What a function can reach from some objects: by its variables, through containers, and by
    the attribute names that its code mentions.

    With `steady`, the caller vouches that none of it will change, so there is no limit on its size.
    """

    def __init__(self, function: Any, arguments: Iterable[Any], steady: bool = False) -> None:
        self._steady = steady
        self.values: set[Value] = set()
        self._home = getattr(function, "__module__", None)
        self._variables: dict[tuple[int, str], tuple[Any, str]] = {}  # (namespace, name)
        self._attributes: list[tuple[Any, str]] = []
        self._containers: list[Collection[Any]] = []
        self._arrays: list[Any] = []
        self._sized: list[Sized] = []  # namespaces in which a new name could hide an old one
        self._generators: list[Any] = []
        self._mentioned = {"__call__"}
        self._unmentioned: dict[str, list[tuple[Any, bool]]] = {}  # namespaces that have the name
        self._found = [function, *arguments]  # kept, so that no id is reused
        seen = set()
        for thing in self._found:
            if id(thing) not in seen and not isinstance(thing, (str, float, int, type(None))):
                seen.add(id(thing))
                self._found += self._watch(thing)
                if not steady:
                    _refuse_if_too_many(len(self._found), "containers")
        self._namespaces = [namespace for namespace, _ in self._variables.values()]
        self._names = [name for _, name in self._variables.values()]
        self._objects, self._summary = self._read_objects(), self._summarise()

    def changed(self) -> bool:
        if self._steady:
            return False
        try:
            objects = self._read_objects()
        except (KeyError, AttributeError, ValueError):  # something was deleted
            return True
        return not all(map(operator.is_, objects, self._objects)) or (
            self._summarise() != self._summary
        )

    def random_state(self) -> bytes:
        """The state of the global random generators, and of any within reach."""
        return pickle.dumps([random.getstate(), np.random.get_state(), self._generators])

    def _read_objects(self) -> list[Any]:
        objects = [*map(operator.getitem, self._namespaces, self._names)]
        for owner, name in self._attributes:
            objects.append(getattr(owner, name))
        if self._containers:
            objects += chain.from_iterable(self._containers)
        return objects

    def _summarise(self) -> list[Any]:
        summary: list[Any] = [*map(len, self._containers), *map(len, self._sized)]
        for table in self._arrays:  # a data frame's pickle has its labels too
            summary.append(table.tobytes() if type(table) is np.ndarray else pickle.dumps(table))
        return summary

    def _watch(self, thing: Any) -> Iterable[Any]:
        """Start watching one object, and return what it leads to."""
        if isinstance(thing, Value):
            self.values.add(thing)
            return ()
        if type(thing) in (random.Random, np.random.Generator, np.random.RandomState):
            self._generators.append(thing)
            return ()
        if isinstance(thing, FunctionType):
            return self._watch_function(thing)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, BuiltinMethodType):
            return [thing.__self__]
        if isinstance(thing, UserDict | UserList | ChainMap):
            return [*vars(thing).values(), *self._watch_instance(thing)]
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, property):
            return [thing.fget]
        if isinstance(thing, ModuleType):
            return self._offer(vars(thing), watch=True) if self._is_users(thing.__name__) else ()
        if isinstance(thing, type):
            return self._watch_class(thing)
        is_table = hasattr(type(thing), "__array__") or isinstance(thing, array.array | bytearray)
        if is_table and not isinstance(thing, NUMBER):
            return self._watch_array(thing)
        if hasattr(thing, "__wrapped__"):  # a static method, a cache or a compiled function
            return [thing.__wrapped__]
        return self._watch_instance(thing)

    def _watch_function(self, function: FunctionType) -> Iterator[Any]:
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
                self._attributes.append((cell, "cell_contents"))
        yield from (function.__defaults__, function.__kwdefaults__)
        is_users = self._is_users(function.__module__)
        if is_users:
            self._attributes.append((function, "__code__"))  # %autoreload swaps it in place
            yield from self._offer(vars(function), watch=True)
            for name in _globals_in(function.__code__) & function.__globals__.keys():
                yield self._follow(function.__globals__, name, watch=True)
        if is_users or _is_ours(function.__module__):
            for name in _names_in(function.__code__):
                self._mentioned.add(name)
                for namespace, watch in self._unmentioned.pop(name, ()):
                    yield self._follow(namespace, name, watch)

    def _watch_class(self, kind: type) -> Iterator[Any]:
        is_users = self._is_users(kind.__module__)
        if is_users or _is_ours(kind.__module__):
            yield from self._offer(vars(kind), watch=is_users)
            yield from kind.__bases__
            if is_users:
                self._sized.append(vars(kind))
            for name, member in vars(kind).items():  # operators are called without being named
                if name.startswith("__") and name not in _RUN_ONCE and callable(member):
                    yield member

    def _watch_array(self, table: Any) -> Iterable[Any]:
        if self._steady or _is_frozen(table):
            return ()
        shape = getattr(table, "shape", None) or np.shape(table)
        _refuse_if_too_many(math.prod(shape), f"a {type(table).__name__} of shape {tuple(shape)}")
        self._arrays.append(table)
        return table.flat if isinstance(table, np.ndarray) and table.dtype == object else ()

    def _watch_instance(self, thing: Any) -> Iterator[Any]:
        yield type(thing)
        if isinstance(thing, dict):
            self._containers += [thing, thing.values()]
            yield from thing.values()
        elif isinstance(thing, list | set | deque | tuple | frozenset):
            if not isinstance(thing, tuple | frozenset):
                self._containers.append(thing)
            yield from thing
        if hasattr(thing, "__dict__"):
            is_ours = _is_ours(type(thing).__module__)
            if not is_ours:
                self._containers.append(vars(thing).values())
            yield from self._offer(vars(thing), watch=is_ours)
        for kind in type(thing).__mro__:
            for name in vars(kind) if "__slots__" in vars(kind) else ():
                if isinstance(vars(kind)[name], MemberDescriptorType) and hasattr(thing, name):
                    if not _is_ours(kind.__module__):
                        self._attributes.append((thing, name))
                    yield getattr(thing, name)

    def _offer(self, namespace: Any, watch: bool) -> Iterator[Any]:
        """Follow each name in a namespace, now or later, once some code mentions it."""
        for name in list(namespace):
            if name in self._mentioned:
                yield self._follow(namespace, name, watch)
            else:
                self._unmentioned.setdefault(name, []).append((namespace, watch))

    def _follow(self, namespace: Any, name: str, watch: bool) -> Any:
        thing = namespace[name]
        if watch and not isinstance(thing, ModuleType):
            self._variables[id(namespace), name] = namespace, name
        return thing

    def _is_users(self, module: str | None) -> bool:
        """Whether a module is the user's own, as against a library, whose insides stay put."""
        if _is_ours(module):
            return False
        if module in (self._home, "__main__"):
            return True
        installed = "-packages" in str(getattr(sys.modules.get(module or ""), "__file__", ""))
        return not installed and str(module).partition(".")[0] not in sys.stdlib_module_names


def _is_ours(module: str | None) -> bool:
    return str(module).partition(".")[0] == "microgrid"


def _is_frozen(table: Any) -> bool:
    """A read-only view still changes with the array behind it."""
    while isinstance(table, np.ndarray) and not table.flags.writeable and table.dtype != object:
        if not isinstance(table.base, np.ndarray):
            return True
        table = table.base
    return False


def _with_inner(code: CodeType) -> list[CodeType]:
    codes = [code]
    for part in codes:
        codes += [x for x in part.co_consts if isinstance(x, CodeType)]
    return codes


def _names_in(code: CodeType) -> Iterator[str]:
    """The names that code uses, and its strings, which getattr could use as names."""
    for part in _with_inner(code):
        yield from part.co_names
        yield from (x for x in part.co_consts if isinstance(x, str))


def _globals_in(code: CodeType) -> set[str]:
    instructions = chain.from_iterable(map(dis.get_instructions, _with_inner(code)))
    return {x.argval for x in instructions if x.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


class TooMuchToWatchError(ValueError):
    """A function under `compile` can reach more data than each call could look over."""


def _refuse_if_too_many(count: int, place: str) -> None:
    if count > MOST_WATCHED:
        raise TooMuchToWatchError(
            f"this function can reach more than {MOST_WATCHED:,} items in {place}, too many to "
            "check for changes on each call. Pass the part that it needs as an argument, or keep "
            "the data in an array that cannot change: X = np.array(X); X.flags.writeable = False"
        )
