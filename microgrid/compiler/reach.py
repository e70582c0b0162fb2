"""Finding all the state that a function can reach, through its variables and their attributes."""

import builtins
import dis
import functools
import gc
import itertools
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.compiler import obstacles
from microgrid.compiler.obstacles import NOWHERE, Line, Obstacle, is_users
from microgrid.compiler.purity import is_pure
from microgrid.compiler.snapshot import State, Variable
from microgrid.engine import Value
from microgrid.operation import Op

MOST_BYTES = 2**30  # of arrays to keep a copy of
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, *np.sctypeDict.values()}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "format", "asdict"}
_CONTAINERS = (list, dict, set, deque)
_CACHE = type(functools.cache(len))


class Usage(NamedTuple):
    """The names and features that a function's bytecode uses, each with a line that uses it."""

    variables: dict[str, Line]
    attributes: dict[str, Line]
    modules: dict[str, Line]
    features: dict[str, Line]  # "try", "is", and "is bool" for `is True` or `is False`
    assertions: set[Line]  # lines that raise, or that lead straight to a `raise`


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType, file: str) -> Usage:
    """Return the `Usage` of a code object and those nested in it: names and features, by line."""
    usage, before = Usage({}, {}, {}, {}, set()), None
    lines = [NOWHERE]
    for step in dis.get_instructions(code):
        action, line = step.opname, (file, getattr(step.positions, "lineno", None) or 0)
        lines += [line] if line != lines[-1] else []
        if action == "RAISE_VARARGS":
            usage.assertions.update([line, *(a for a, b in itertools.pairwise(lines) if b == line)])
        elif action.endswith(("_GLOBAL", "_DEREF", "_NAME")) and action != "IMPORT_NAME":
            usage.variables.setdefault(step.argval, line)
        elif step.opcode in dis.hasname:
            (usage.modules if action == "IMPORT_NAME" else usage.attributes)[step.argval] = line
        elif action == "PUSH_EXC_INFO":
            usage.features["try"] = line
        elif action == "IS_OP" and before is not None:
            usage.features["is bool" if isinstance(before, bool) else "is"] = line
        before = step.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name != "__annotate__":  # which never runs
            parts: Any = zip(usage, usage_of(inner, file))
            for found, more in parts:
                found.update(more)
    return usage


class Reach(State):
    """All the mutable state that can be reached from `roots`, which are functions or objects.

    `values` are the Values among it. `obstacles` names anything whose changes cannot be
    detected.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        super().__init__()
        self.roots = list(roots)
        global_draws: list[Any] = [random.random, np.random.random]  # any library may call these
        self.generators += [draw.__self__ for draw in global_draws]
        self.values: set[Value] = set()
        self.bindings: dict[object, tuple[Variable, object]] = {}  # what the names in its code mean
        self.assertions: set[Line] = set()
        self._caches: set[Any] = set()
        self.obstacles: list[Obstacle] = []
        self.features: dict[str, Line] = {}
        self.seen: dict[int, object] = {}
        self._names = {"parameters": NOWHERE}  # microgrid calls this on the user's models
        self._takes_any_attribute = False
        # Attributes wait here until some code names them.
        self._unnamed: list[tuple[dict[str, Any], Callable[[str], Variable] | None, bool]] = []
        waiting = [(root, NOWHERE) for root in self.roots]
        while waiting:
            for thing, self._line in waiting:
                if isinstance(thing, Value):
                    self.values.add(thing)
                if type(thing) is not Value and id(thing) not in self.seen:
                    self.seen[id(thing)] = thing
                    found = (x for x in self._visit(thing) if type(x) not in _ATOMS)
                    waiting += [(x, self._line) for x in found]
            waiting = list(self._newly_named())
        # A trace must not fill a cache, so it is given the function behind it.
        self.uncached = [
            (x, x.read().__wrapped__) for x in self.variables if type(x.read()) is _CACHE
        ]
        if self._caches - {x.read() for x, _ in self.uncached}:
            self._refuse("a cached function")
        if "label" in self._names:
            self.variables += [Variable.attribute(value, "label") for value in self.values]
        if sum(array.nbytes for array in self.arrays) > MOST_BYTES:
            self._line = NOWHERE
            self._refuse(f"over {MOST_BYTES >> 30} GB of arrays")

    def _refuse(self, what: str) -> tuple[()]:
        """Record that `what` cannot be watched for changes. Return (), as nothing is to follow."""
        reason = f"uses {what}, which cannot be watched for changes. {obstacles.OUTSIDE}"
        self.obstacles.append(Obstacle(self._line, reason))
        return ()

    def _newly_named(self) -> Iterator[tuple[object, Line]]:
        """Yield (content, line) for each queued attribute whose name some code has now used.

        Each leaves the queue, and is watched for changes if it belongs to the user.
        """
        for members, variable, is_module in self._unnamed:
            takes_all = self._takes_any_attribute and not is_module
            for name in [*members] if takes_all else members.keys() & self._names.keys():
                if variable:
                    self.variables.append(place := variable(name))
                    self.bindings[place.key] = place, members[name]
                yield members.pop(name), self._names.get(name, NOWHERE)

    def _visit(self, thing: Any) -> Iterable[object]:
        """Add one object's mutable parts to the state, and return the objects that it refers to."""
        kind = type(thing)
        if kind is FunctionType:
            return () if thing.__name__ == "__annotate__" else self._function(thing)
        if isinstance(thing, ModuleType):
            return self._module(thing)
        if isinstance(thing, type):
            return self._class(thing)
        if isinstance(thing, Op):
            return () if ops.TABLE.get(thing.name) is thing else (thing.value, thing.partials)
        if isinstance(thing, np.ndarray):
            self.arrays.append(array := np.asarray(thing))
            self._unnamed.append(({"base": thing.base}, None, False))
            return [getattr(thing, "mask", None), *(array.flat if array.dtype == object else ())]
        if isinstance(thing, np.random.Generator):
            return [thing.bit_generator]
        if isinstance(thing, random.Random | np.random.RandomState | np.random.BitGenerator):
            self.generators += [] if isinstance(thing, random.SystemRandom) else [thing]
            return ()
        if kind.__name__.endswith("cython_function_or_method"):  # a profiler misses its calls
            return () if is_pure(str(thing.__module__)) else self._refuse(thing.__name__)
        if kind is _CACHE:
            self._caches.add(thing)
            return [thing.__wrapped__]
        if kind.__module__.startswith(("microgrid.formula", "microgrid.compiler")):
            return [getattr(thing, "__wrapped__", None)]  # the rest of such an object is a cache
        is_known = all(map(_is_known, kind.__mro__))
        if isinstance(thing, Iterator | bytearray | memoryview) or not is_known:
            return self._refuse(f"an object of type {kind.__name__}")
        return self._instance(thing)

    def _function(self, function: FunctionType) -> Iterator[object]:
        """Watch a user's function's globals, closure and defaults, and yield their contents.

        For a library's function, yield only its closure, and only if the library is pure.
        """
        code, space = function.__code__, function.__globals__
        module = str(space.get("__name__"))
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        contents = {name: x for name, cell in cells.items() for x in gc.get_referents(cell)}
        if not is_users(module, code.co_filename):
            yield from contents.values() if is_pure(module.partition(".")[0]) else ()
            return
        usage = usage_of(code, code.co_filename)
        self._names |= usage.attributes
        self.features |= usage.features
        self.assertions |= usage.assertions
        self._takes_any_attribute |= not _ANY_ATTRIBUTE.isdisjoint([*usage.variables, *self._names])
        self.variables.append(Variable.attribute(function, "__code__"))  # %autoreload swaps it
        self.variables.append(Variable.count_of_attributes(function))
        for part in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, part):
                self.variables.append(Variable.attribute(function, part))
                yield getattr(function, part)
        for name, self._line in (dict.fromkeys(cells, NOWHERE) | usage.variables).items():
            if name in contents:
                variable, content = Variable.attribute(cells[name], "cell_contents"), contents[name]
            else:
                variable = Variable.item(space, name)
                content = space.get(name, vars(builtins).get(name))
            self.variables.append(variable)
            self.bindings[variable.key] = variable, content
            yield content
        for name, self._line in usage.modules.items():
            if is_users(name):  # it may not be loaded yet, and is never unloaded
                self.variables.append(Variable(functools.partial(sys.modules.get, name), id))
            yield from (sys.modules.get(name), sys.modules.get(name.partition(".")[0]))

    def _module(self, module: ModuleType) -> tuple[()]:
        """Queue a module's attributes, to be followed if some code names them. Return ()."""
        variable = functools.partial(Variable.item, vars(module))
        self._unnamed.append(
            (dict(vars(module)), variable if is_users(module.__name__) else None, True)
        )
        return ()

    def _class(self, kind: type) -> Iterator[object]:
        """Watch a class of the user's, and yield its special methods and its bases.

        A library's class yields nothing, but `np.datetime64` and `np.memmap` are obstacles.
        """
        if kind in (np.datetime64, np.memmap):
            self._refuse(kind.__name__)
        if is_users(kind.__module__):
            members = dict(vars(kind))
            self.containers.append(vars(kind))
            self.variables.append(Variable.count_of_attributes(kind))
            self._unnamed.append((members, functools.partial(_class_variable, kind), False))
            # A special method runs without being named, as an operator does.
            yield from (x for name, x in members.items() if name[:2] == "__" and callable(x))
            yield from kind.__bases__

    def _instance(self, thing: Any) -> Iterator[object]:
        """Watch an object's items, attributes and slots, and yield those that must be followed."""
        kind, attributes = type(thing), getattr(thing, "__dict__", None)
        yield kind
        if isinstance(thing, _CONTAINERS):
            self.containers.append(thing)
        is_ours = any(_has_attributes_that_we_read(base) for base in kind.__mro__)
        if type(attributes) is dict:
            self.containers.append(attributes)
            place = functools.partial(Variable.item, attributes)
            self._unnamed.append(
                (dict(attributes), place if _is_users_class(kind) else None, False)
            )
            yield from (x for name, x in attributes.items() if is_ours and name != "history")
        for base in filter(_is_users_class, kind.__mro__):
            for slot in (x for x in vars(base).values() if type(x) is MemberDescriptorType):
                self.variables.append(variable := Variable.attribute(thing, slot.__name__))
                yield variable.read()
        if isinstance(thing, (*_CONTAINERS, tuple)) or not (is_ours or _is_users_class(kind)):
            yield from (x for x in gc.get_referents(thing) if x is not attributes)


def _is_users_class(kind: type) -> bool:
    return is_users(kind.__module__)


def _is_known(kind: type) -> bool:
    return is_users(kind.__module__) or is_pure(kind.__module__)


def _has_attributes_that_we_read(kind: type) -> bool:
    return kind.__module__.startswith("microgrid.") and kind.__name__ != "Module"


def _class_variable(kind: type, name: str) -> Variable:
    return Variable(
        functools.partial(vars(kind).get, name),
        functools.partial(setattr, kind, name),
        (id(kind), name),
    )
