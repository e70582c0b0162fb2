"""Whether a function can be traced once and replayed, and whether its trace still holds.

Generated code reads captured Values afresh, but all else is built into it, and it has no side
effects. So everything that the function can reach must be of a kind that is `known` to be safe.
"""

import builtins
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from microgrid.arrays import Array
from microgrid.compiler import bytecode, known
from microgrid.compiler.snapshot import Snapshot
from microgrid.core.arguments import Intermediate
from microgrid.core.operation import Op
from microgrid.engine import Value

_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NOT_OPERATORS = {
    *(*_CONSTRUCTORS, "__repr__", "__getstate__", "__setstate__", "__reduce__", "__getnewargs__"),
    *("__annotate__", "__annotate_func__", "__replace__", "__deepcopy__"),
}


class UnsafeError(Exception):
    """A function must run on the engine. The message says what it does: "uses print"."""


class Guard:
    """What a function can reach by its variables, containers and the attributes that code names.

    `reason` is None if it is all safe. `values` are the Values among it. `asks_types` says that the
    function could tell a float or a bool from the Value that stands for it in a trace.
    """

    def __init__(self, function: object, arguments: Iterable[object] = ()) -> None:
        self.reason: str | None = None
        self.values: set[Value] = set()
        self.asks_types = self._may_write = False
        self._home = str(getattr(function, "__module__", "")).partition(".")[0]
        self._snapshot = Snapshot()
        self._named: set[str] = set()
        self._unnamed: dict[str, list[tuple[Any, bool]]] = {}  # the namespaces that have each name
        self._classes: set[type] = set()
        self._found = [function, *arguments]  # kept, so that no id is reused
        seen = set()
        for thing in self._found:
            if type(thing) is Value or type(thing) is Intermediate:
                self.values.add(thing)
            elif id(thing) not in seen:
                seen.add(id(thing))
                self._found += self._visit(thing)
        if self.reason:
            self._snapshot = Snapshot()
        self._snapshot.take()
        self.changed = self._snapshot.changed
        self.cost = self._snapshot.cost

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Call the function without a lasting effect. Raise UnsafeError if it would have one."""
        if self._snapshot.seen_to_differ():
            self._refuse("uses something that changes while it is in use")
        if self.reason:
            raise UnsafeError(self.reason)
        try:
            with self._snapshot.arrays_locked():
                yield
        except ValueError as error:
            if "read-only" not in str(error):
                raise
            self._refuse("writes to an array from outside")
        finally:
            if self._snapshot.seen_to_differ():
                self._refuse("changes a list, dict or object from outside")
                if self._may_write:  # otherwise the change is another thread's, and must stay
                    self._snapshot.restore_containers()
            if self.reason:
                raise UnsafeError(self.reason)

    def _refuse(self, reason: str) -> tuple[()]:
        self.reason = self.reason or reason
        return ()

    def _visit(self, thing: Any) -> Iterable[object]:
        """Judge one object, watch it, and return what it leads to."""
        self.asks_types |= thing is isinstance
        if known.is_pure(thing):
            return ()
        if isinstance(thing, FunctionType):
            return self._function(thing)
        if isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        if isinstance(thing, BuiltinMethodType):
            if isinstance(thing.__self__, (*known.MUTABLE, tuple, str, np.ndarray)):
                self._may_write = True
                return [thing.__self__]
            return self._refuse(f"uses {thing.__qualname__}")
        if isinstance(thing, ModuleType):
            return self._offer(thing, dir(thing))
        if isinstance(thing, type):
            return self._constructor(thing)
        if type(thing) in (np.ndarray, Array) and thing.dtype.kind in "biufcUSO":
            self._snapshot.arrays.append(thing)
            return thing.flat if thing.dtype == object else ()
        if isinstance(thing, Op):
            return thing.value, thing.partials
        if type(thing) is functools.partial:
            return thing.func, thing.args, thing.keywords
        if type(thing) is property:
            return [thing.fget]
        if type(thing) is staticmethod or type(thing).__module__ == "microgrid.compiler.compiled":
            return [thing.__wrapped__]
        return self._instance(thing)

    def _function(self, function: FunctionType) -> Iterator[object]:
        code, module = function.__code__, str(function.__globals__.get("__name__"))
        if known.is_ours(module) and code.co_filename.startswith("<"):  # a docstring's example
            module = "__main__"
        reading = bytecode.read(code)
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        cells.pop("__class__", None)  # for super()
        if known.is_ours(module) and known.is_trusted(function):
            yield from self._name(
                reading.attributes | {x for x in code.co_consts if type(x) is str}
            )
            yield from (x for cell in cells.values() for x in _contents(cell))
            return
        if not self._is_users(module):
            self._refuse(f"uses {module.partition('.')[0]}'s {code.co_qualname}")
            return
        if reading.hazard:
            self._refuse(reading.hazard)
        self.asks_types |= reading.asks_types
        self._may_write |= reading.may_write
        yield from self._name(reading.attributes)
        yield from self._offer(function, vars(function))
        for part in ("__code__", "__defaults__", "__kwdefaults__"):  # %autoreload swaps them
            if getattr(function, part):
                self._snapshot.attributes.append((function, part))
        yield from (function.__defaults__, function.__kwdefaults__)
        for name, cell in cells.items():
            if not _contents(cell):
                self._refuse(f"uses {name}, which has no value yet")
                return
            self._snapshot.attributes.append((cell, "cell_contents"))
        for name, *path in reading.free_paths:
            if name in cells:
                yield self._through_modules(cells[name].cell_contents, path)
        for name, *path in reading.global_paths:
            self._watch(function.__globals__, name)
            start = function.__globals__.get(name, vars(builtins).get(name))
            yield self._through_modules(start, path)

    def _through_modules(self, thing: object, path: list[str]) -> object:
        """`np.linalg.norm` reaches that one function, and not all of NumPy."""
        for name in path:
            if isinstance(thing, ModuleType):
                thing = self._member(thing, name)
        return thing

    def _constructor(self, kind: type) -> Iterator[object]:
        if not self._is_users(kind.__module__):
            self._refuse(f"uses {kind.__name__}")
            return
        yield from self._class(kind)
        for name in _CONSTRUCTORS:
            if _is_python(kind, name) and getattr(kind, name).__module__ not in known.INERT_MODULES:
                yield getattr(kind, name)

    def _class(self, kind: type) -> Iterator[object]:
        for base in () if kind in self._classes else kind.__mro__:
            self._classes.add(base)
            module, is_users = base.__module__, self._is_users(base.__module__)
            if base in known.BASES or module in known.INERT_MODULES:
                continue
            odd_metaclass = type(base).__module__ not in ("builtins", *known.INERT_MODULES)
            if odd_metaclass or base is Value or not (is_users or known.is_ours(module)):
                self._refuse(f"uses an object of type {kind.__name__}")
                return
            if issubclass(base, known.MUTABLE) and vars(base).keys() & {"__iter__", "__len__"}:
                self._refuse(f"uses an object of type {kind.__name__}")
            if is_users:
                self._snapshot.containers.append(vars(base))  # a new method could hide an old one
            yield from self._offer(base, vars(base), watch=is_users)
            for name, member in vars(base).items():  # operators are called without being named
                is_operator = name.startswith("__") and name not in _NOT_OPERATORS
                if is_operator and callable(member) and not _is_generated(base, member):
                    yield self._member(base, name, watch=is_users)

    def _instance(self, thing: Any) -> Iterator[object]:
        kind, module, snapshot = type(thing), type(thing).__module__, self._snapshot
        if kind not in known.BASES:
            yield from self._class(kind)
            if self.reason and not (self._is_users(module) or known.is_ours(module)):
                return
        if isinstance(thing, (*known.MUTABLE, tuple, frozenset)):
            if kind not in known.BASES and _is_python(kind, "__iter__"):
                return
            parts = [thing, thing.values()] if isinstance(thing, dict) else [thing]
            if isinstance(thing, known.MUTABLE):
                snapshot.containers += parts
            yield from (x for part in parts for x in part if type(x) not in known.CONSTANTS)
        is_users = not known.is_ours(module)
        if kind.__dictoffset__:
            if is_users:
                snapshot.attributes += [(thing, "__class__"), (thing, "__dict__")]
            if is_users and dataclasses.is_dataclass(kind):  # its == reads every field
                snapshot.containers.append(vars(thing).values())
            if is_users or None in vars(kind).values():  # a new attribute could hide the class's
                snapshot.containers.append(vars(thing).keys())
            yield from self._offer(thing, vars(thing))
        for base in kind.__mro__ if hasattr(kind, "__slots__") else ():
            for name, member in vars(base).items():
                if isinstance(member, MemberDescriptorType) and hasattr(thing, name):
                    if is_users:
                        snapshot.attributes.append((thing, name))
                    yield getattr(thing, name)

    def _offer(self, owner: object, names: Iterable[str], watch: bool = True) -> Iterator[object]:
        """Follow each of an object's attributes, now or later, once some code names it."""
        for name in list(names):
            if name in self._named:
                yield self._member(owner, name, watch)
            else:
                self._unnamed.setdefault(name, []).append((owner, watch))

    def _name(self, names: set[str]) -> Iterator[object]:
        self._named |= names
        for name in sorted(names):
            for owner, watch in self._unnamed.pop(name, ()):
                yield self._member(owner, name, watch)

    def _member(self, owner: object, name: str, watch: bool = True) -> object:
        if isinstance(owner, ModuleType):
            if owner.__name__.partition(".")[0] in ("math", "numpy", "microgrid"):
                return getattr(owner, name, None)
            if name not in vars(owner):
                return self._refuse(f"uses {owner.__name__}.{name}")
        if watch:
            self._watch(vars(owner), name)
        return vars(owner)[name]

    def _watch(self, namespace: Mapping[str, object], name: str) -> None:
        self._snapshot.entries[id(namespace), name] = namespace

    def _is_users(self, module: str) -> bool:
        return not (known.is_ours(module) or known.is_library(module, self._home))


def _contents(cell: Any) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def _is_python(kind: type, method: str) -> bool:
    return isinstance(getattr(kind, method, None), FunctionType)


def _is_generated(kind: type, method: object) -> bool:
    """Whether `dataclass` wrote this method, which then only compares or guards the fields."""
    code = getattr(method, "__code__", None)
    return dataclasses.is_dataclass(kind) and "__create_fn__" in getattr(code, "co_qualname", "")
