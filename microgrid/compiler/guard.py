"""Whether a function can be traced once and replayed, and whether its trace still holds.

Generated code reads captured Values afresh, but all else is built into it, and it has no side
effects. So everything that the function can reach must be of a kind that is `known` to be safe.
"""

import builtins
import sys
import warnings
from abc import ABCMeta
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from microgrid.arrays import Array
from microgrid.compiler import known
from microgrid.compiler.bytecode import usage_of
from microgrid.compiler.snapshot import Snapshot
from microgrid.derivatives.arguments import Intermediate
from microgrid.engine import Value
from microgrid.operation import Op

MOST_BYTES = 2**25  # of arrays to keep a copy of
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__", "__setattr__"}
# Any other special method may run without being named, as an operator does.
_NOT_OPERATORS = {*_CONSTRUCTORS, "__repr__", "__getstate__", "__setstate__", "__getnewargs__"}
_NOT_OPERATORS |= {"__replace__", "__annotate_func__"}


class UnsafeError(Exception):
    """A function must run on the engine. The message says what it does: "uses print"."""


def warn(message: str) -> None:
    """Give a warning that points at the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back and known.is_ours(frame.f_globals.get("__name__", "")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)


class Guard:
    """What a function can reach by its variables, containers and the attributes that code names.

    `reason` is None if it is all safe. `values` are the Values among it. `asks_types` says that the
    function could tell a float or a bool from the Value that stands for it in a trace.
    """

    def __init__(self, function: object, arguments: Iterable[object] = ()) -> None:
        self.reason: str | None = None
        self.values: set[Value] = set()
        self.asks_types = self._may_write = False
        self._snapshot = snapshot = Snapshot()
        self._names: set[str] = set()  # of the attributes that the code takes
        self._namespaces: dict[int, Mapping[str, object]] = {}  # in which it might find them
        self._writable: list[Any] = []
        self._roots = [function, *arguments]  # kept, since a trace is filed under their ids
        self._explore(self._roots.copy())
        if not self._names.isdisjoint({"label", "named"}):
            snapshot.variables += [partial(getattr, value, "label") for value in self.values]
        if sum(array.nbytes for array in snapshot.arrays) > MOST_BYTES:
            self._refuse("reads more data than can be checked for changes")
        if self.reason:
            snapshot = Snapshot()
        self.cost, self.changed = snapshot.take(), snapshot.changed

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Call the function without a lasting effect. Raise UnsafeError if it would have one."""
        if self.changed():
            self._refuse("uses something that changes while it is in use")
        if self.reason:
            raise UnsafeError(self.reason)
        # If the function cannot write, a change is another thread's, and must stay.
        backups = [(thing, thing.copy()) for thing in self._writable if self._may_write]
        try:
            yield
        finally:
            if self.changed():
                for thing, backup in backups:
                    _restore(thing, backup)
                self._refuse("changes a list, dict, array or object from outside")
                raise UnsafeError(self.reason)

    def _refuse(self, reason: str) -> tuple[()]:
        self.reason = self.reason or reason
        return ()

    def _explore(self, found: list[Any]) -> None:
        seen: dict[int, object] = {}
        while found:
            for thing in found:
                if type(thing) in (Value, Intermediate):
                    self.values.add(thing)
                elif id(thing) not in seen:
                    found += self._visit(thing)
                seen[id(thing)] = thing
            spaces = self._namespaces.values()
            named = (x for space in spaces for name, x in space.items() if name in self._names)
            found = [x for x in named if id(x) not in seen]

    def _visit(self, thing: Any) -> Iterable[object]:
        """Judge one object, watch it, and return what it leads to."""
        kind = type(thing)
        self.asks_types |= thing is isinstance
        self._may_write |= callable(thing) and kind.__module__.startswith("numpy")  # by `out`
        if known.is_pure(thing):
            return ()
        if kind is FunctionType:
            return self._function(thing)
        if kind is MethodType:
            return thing.__func__, thing.__self__
        if kind is partial:
            return thing.func, thing.args, thing.keywords
        if kind is property:
            return [thing.fget]
        if kind is staticmethod or kind.__module__ == "microgrid.compiler.compiled":
            return [thing.__wrapped__]
        if isinstance(thing, Op):
            return thing.value, thing.partials
        if kind in (np.ndarray, Array) and thing.dtype.kind in "biufUO":
            self._snapshot.arrays.append(thing)
            self._writable.append(thing)
            self._namespaces[id(thing)] = {"base": thing.base}
            return thing.flat if thing.dtype == object else ()
        if isinstance(thing, type) and known.is_users(thing.__module__):
            constructors = (getattr(thing, name, None) for name in _CONSTRUCTORS)
            return [*self._class(thing), *(x for x in constructors if type(x) is FunctionType)]
        if kind is ModuleType and known.is_known_module(thing):
            loader = vars(thing).get("__getattr__")  # stands for what is not loaded yet
            self._namespaces[id(thing)] = dict.fromkeys(dir(thing), loader) | vars(thing)
            return ()
        if isinstance(thing, type | ModuleType | BuiltinFunctionType):
            return self._refuse(f"uses {thing.__name__}")
        return self._instance(thing)

    def _function(self, function: FunctionType) -> Iterator[object]:
        code, module = function.__code__, str(function.__globals__.get("__name__"))
        if known.is_ours(module) and code.co_filename.startswith("<"):  # a docstring's example
            module = "__main__"
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        try:
            enclosed = {name: cell.cell_contents for name, cell in cells.items()}
        except ValueError:
            self._refuse("uses a variable that has no value yet")
            return
        enclosed["__class__"] = None  # only super() needs it
        if known.is_trusted(module, code.co_qualname):
            usage = usage_of(code)
            self._names.update(usage.attributes - {"label"}, *(path[1:] for path in usage.paths))
            yield from enclosed.values()
        elif known.is_users(module):
            if vars(function):
                self._watch(vars(function))
            variables = self._snapshot.variables
            variables += [partial(getattr, cell, "cell_contents") for cell in cells.values()]
            variables.append(partial(getattr, function, "__code__"))  # %autoreload swaps it
            for part in ("__defaults__", "__kwdefaults__"):
                if defaults := getattr(function, part):
                    variables.append(partial(getattr, function, part))
                    yield defaults
            yield from self._users_code(function, enclosed)
        else:
            self._refuse(f"uses {module.partition('.')[0]}'s {code.co_qualname}")

    def _users_code(self, function: FunctionType, enclosed: dict[str, object]) -> Iterator[object]:
        usage = usage_of(function.__code__)
        names = set(usage.attributes)
        for name, *rest in usage.paths:
            thing = enclosed[name] if name in enclosed else self._global(function.__globals__, name)
            while rest and isinstance(thing, ModuleType):  # np.exp reaches no more of NumPy
                thing = self._member(thing, rest.pop(0))
            names.update(rest)
            yield thing
        self._names |= names
        self.asks_types |= usage.tests_identity or "dtype" in names
        self._may_write |= usage.assigns_in_place or not names.isdisjoint(known.WRITERS)
        if usage.hazard:
            self._refuse(usage.hazard)
        for name in sorted(names - {function.__name__}):  # which allows super().__init__()
            if name in known.WAYS_OUT or name.startswith("__"):
                self._refuse(f"uses .{name}")

    def _global(self, variables: dict[str, object], name: str) -> object:
        self._snapshot.variables.append(partial(variables.get, name))
        return variables.get(name, vars(builtins).get(name))

    def _member(self, module: ModuleType, name: str) -> object:
        if known.is_known_module(module):
            return getattr(module, name, None)
        return self._global(vars(module), name) if name in vars(module) else module

    def _class(self, kind: type) -> Iterator[object]:
        for base in kind.__mro__:
            if base in known.BASES or id(base) in self._namespaces:
                continue
            is_users = known.is_users(base.__module__)
            is_plain = type(base) in (type, ABCMeta) and not issubclass(base, Value | list | dict)
            if not is_plain or not (is_users or known.is_ours(base.__module__)):
                self._refuse(f"uses an object of type {kind.__name__}")
                return
            self._namespaces[id(base)] = members = vars(base)
            if is_users:
                self._snapshot.containers.append(members.values())
            special = {name for name in members if name.startswith("__")} - _NOT_OPERATORS
            yield from (members[name] for name in special if callable(members[name]))

    def _instance(self, thing: Any) -> Iterator[object]:
        yield from self._class(type(thing))
        if type(thing) in (list, dict) or isinstance(thing, tuple | frozenset):
            parts = [thing, thing.values()] if isinstance(thing, dict) else [thing]
            if isinstance(thing, list | dict):
                self._snapshot.containers += parts
                self._writable.append(thing)
            yield from (x for part in parts for x in part if type(x) not in known.CONSTANTS)
        if hasattr(thing, "__dict__"):
            self._watch(vars(thing))
            if known.is_users(type(thing).__module__):
                self._snapshot.variables += [partial(type, thing), partial(vars, thing)]

    def _watch(self, attributes: dict[str, object]) -> None:
        self._namespaces[id(attributes)] = attributes
        self._snapshot.containers.append(attributes.values())
        self._writable.append(attributes)


def _restore(thing: Any, backup: Any) -> None:
    if isinstance(thing, dict):
        thing.clear()
        thing.update(backup)
    elif isinstance(thing, list):
        thing[:] = backup
    elif thing.flags.writeable:
        thing[...] = backup
