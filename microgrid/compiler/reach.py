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
from microgrid.compiler.snapshot import MISSING, Variable
from microgrid.engine import Value
from microgrid.operation import Op

MOST_BYTES = 2**30  # of arrays to keep a copy of
_ATOMS = {type(None), bool, int, float, complex, str, bytes, range, *np.sctypeDict.values()}
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller", "format", "asdict"}
_CONTAINERS = (list, dict, set, deque)
CACHED = type(functools.cache(len))
_WRAPPERS = ("microgrid.formula", "microgrid.compiler")  # whose objects only keep a cache
_OPAQUE = (Iterator, bytearray, memoryview)  # their changes are hidden


class Usage(NamedTuple):
    """The names and features that a function's bytecode uses, each with a line that uses it."""

    variables: dict[str, Line]
    attributes: dict[str, Line]
    modules: dict[str, Line]
    features: dict[str, Line]  # "try", "any attribute", "is", and "is bool" for `is True` and so on
    assertions: set[Line]  # lines that raise, or that lead straight to a `raise`


@functools.lru_cache(maxsize=4096)
def usage_of(code: CodeType, file: str) -> Usage:
    """Return the `Usage` of a code object and those nested in it: names and features, by line."""
    usage = Usage({}, {}, {}, {}, set())
    lines, raising, before = [], set(), None
    for step in _instructions(code):
        action, line = step.opname, (file, getattr(step.positions, "lineno", None) or 0)
        lines.append(line)
        if action == "RAISE_VARARGS":
            raising.add(line)
        elif action == "IMPORT_NAME":
            usage.modules[step.argval] = line
        elif action.endswith(("_GLOBAL", "_DEREF", "_NAME")):
            usage.variables.setdefault(step.argval, line)
        elif step.opcode in dis.hasname:
            usage.attributes[step.argval] = line
        elif action == "PUSH_EXC_INFO":
            usage.features["try"] = line
        elif action == "IS_OP" and before is not None:
            usage.features["is bool" if isinstance(before, bool) else "is"] = line
        before = step.argval
    if not _ANY_ATTRIBUTE.isdisjoint(usage.variables | usage.attributes):
        usage.features["any attribute"] = NOWHERE
    usage.assertions.update(line for line, after in itertools.pairwise(lines) if after in raising)
    return usage


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of a code object, and then of those nested in it."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and inner.co_name != "__annotate__":  # which never runs
            yield from _instructions(inner)


class Reach:
    """All the mutable `State` that can be reached from `roots`, which are functions or objects.

    `values` are the Values among it, and `bindings` the variables that the user's code names.
    `obstacles` names anything whose changes cannot be detected.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self.variables: list[Variable] = []
        self.containers: list[Any] = []
        self.arrays: list[np.ndarray] = []
        # Any library may draw from these two.
        self.generators: list[Any] = [random.random.__self__, np.random.random.__self__]  # type: ignore[attr-defined]
        self.values: set[Value] = set()
        self.bindings: list[Variable] = []
        self.assertions: set[Line] = set()
        self.obstacles: list[Obstacle] = []
        self.features: dict[str, Line] = {}
        self.seen: dict[int, object] = {}
        self._names = {"parameters": NOWHERE}  # microgrid calls this on the user's models
        # Attributes wait here until some code names them.
        self._unnamed: list[tuple[dict[str, Any], Callable[[str], Variable] | None, bool]] = []
        waiting = [(root, NOWHERE) for root in roots]
        while waiting:
            for thing, self._line in waiting:
                if isinstance(thing, Value):
                    self.values.add(thing)
                if type(thing) is not Value and id(thing) not in self.seen:
                    self.seen[id(thing)] = thing
                    found = (x for x in self._visit(thing) if type(x) not in _ATOMS)
                    waiting += [(x, self._line) for x in found]
            waiting = list(self._newly_named())
        self.variables += self.bindings
        # A trace bypasses a cache by replacing the variable that holds it.
        caches = {id(x) for x in self.seen.values() if type(x) is CACHED}
        if caches - {id(x.read()) for x in self.bindings}:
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
            takes_all = "any attribute" in self.features and not is_module
            for name in [*members] if takes_all else members.keys() & self._names.keys():
                if variable:
                    self.bindings.append(variable(name))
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
        if kind is CACHED or kind.__module__.startswith(_WRAPPERS):
            return [getattr(thing, "__wrapped__", None)]  # the rest of such an object is a cache
        modules = [base.__module__ for base in kind.__mro__]
        if isinstance(thing, _OPAQUE) or not all(is_users(x) or is_pure(x) for x in modules):
            return self._refuse(f"an object of type {kind.__name__}")
        return self._instance(thing)

    def _function(self, function: FunctionType) -> Iterator[object]:
        """Watch a user's function's globals, closure and defaults, and yield their contents.

        For a library's function, yield only its closure, and only if the library is pure.
        """
        code, space = function.__code__, function.__globals__
        module = str(space.get("__name__"))
        closure = zip(code.co_freevars, function.__closure__ or ())
        cells = {name: cell for name, cell in closure if gc.get_referents(cell)}  # the filled ones
        if not is_users(module, code.co_filename):
            yield from gc.get_referents(*cells.values()) if is_pure(module.split(".")[0]) else ()
            return
        usage = usage_of(code, code.co_filename)
        self._names |= usage.attributes
        self.features |= usage.features
        self.assertions |= usage.assertions
        self.variables.append(Variable.count_of_attributes(function))
        # `__code__` is watched since %autoreload swaps it.
        for part in ("__code__", "__defaults__", "__kwdefaults__", "__dict__"):
            if content := getattr(function, part):
                self.variables.append(Variable.attribute(function, part))
                yield content
        for name, self._line in (dict.fromkeys(cells, NOWHERE) | usage.variables).items():
            if name in cells:
                variable = Variable.attribute(cells[name], "cell_contents")
            else:
                variable = Variable.item(space, name, absent=getattr(builtins, name, MISSING))
            self.bindings.append(variable)
            yield variable.read()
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


def _has_attributes_that_we_read(kind: type) -> bool:
    return kind.__module__.startswith("microgrid.") and kind.__name__ != "Module"


def _class_variable(kind: type, name: str) -> Variable:
    return Variable(
        functools.partial(vars(kind).get, name),
        functools.partial(setattr, kind, name),
        (id(kind), name),
    )
