"""Notice when something that a traced function reads has been replaced.

Generated code reads captured Values afresh on each call, but all else is built into it: a global
`k = 2`, a data array, which Value sits in `neuron.w[0]`. If any of that changes, it is stale.
"""

import functools
import inspect
import operator
import sys
from collections.abc import Iterable
from itertools import chain
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.operation import Array, Op

MOST_WATCHED = 1_000_000  # objects, and entries of one array
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"microgrid", "numpy"}
_cell_contents = operator.attrgetter("cell_contents")


class Surroundings:
    """What can be reached from some objects through variables, containers and public attributes."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.values: set[Value] = set()
        self._namespaces: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._cells: list[CellType] = []
        self._containers: list[Iterable[Any]] = []
        self._arrays: list[Array] = []
        self._found = list(roots)  # kept, so that no id is reused
        seen = set()
        for thing in self._found:
            if id(thing) not in seen and len(self._found) < MOST_WATCHED:
                seen.add(id(thing))
                self._found += self._watch(thing)
        self._contents = self._read()
        self._bytes = [array.tobytes() for array in self._arrays]
        self.can_change = bool(self._contents or self._containers or self._arrays)

    def changed(self) -> bool:
        try:
            contents = self._read()
        except ValueError:  # a variable was deleted
            return True
        return (
            len(contents) != len(self._contents)
            or not all(map(operator.is_, contents, self._contents))
            or (bool(self._arrays) and [array.tobytes() for array in self._arrays] != self._bytes)
        )

    def _read(self) -> list[Any]:
        return [
            *map(dict.get, self._namespaces, self._names),
            *map(_cell_contents, self._cells),
            *chain.from_iterable(self._containers),
        ]

    def _watch(self, thing: Any) -> Iterable[Any]:
        """Start watching one object, and return what it leads to."""
        if isinstance(thing, Value):
            self.values.add(thing)
        elif isinstance(thing, list | dict):
            self._containers.append(thing.values() if isinstance(thing, dict) else thing)
            return self._containers[-1]
        elif isinstance(thing, tuple):
            return thing
        elif isinstance(thing, np.ndarray):
            self._arrays += [thing] * (thing.size <= MOST_WATCHED)
        elif isinstance(thing, FunctionType):
            return self._watch_function(thing)
        elif isinstance(thing, MethodType):
            return thing.__func__, thing.__self__
        elif isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        elif hasattr(thing, "__dict__") and not isinstance(thing, Op | ModuleType | type):
            public = [name for name in vars(thing) if not name.startswith("_")]
            call = inspect.getattr_static(thing, "__call__", None)
            return [*self._watch_names(vars(thing), public), call]
        return ()

    def _watch_function(self, function: FunctionType) -> Iterable[Any]:
        cells = [cell for cell in function.__closure__ or () if _is_filled(cell)]
        self._cells += cells
        reached = [*map(_cell_contents, cells), function.__defaults__]
        if str(function.__module__).partition(".")[0] in _LIBRARIES:
            return reached
        codes = [function.__code__]
        for code in codes:
            codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        scope = function.__globals__
        names = dict.fromkeys(name for code in codes for name in code.co_names if name in scope)
        variables = [name for name in names if not isinstance(scope[name], ModuleType)]
        return reached + self._watch_names(scope, variables)

    def _watch_names(self, namespace: dict[str, Any], names: list[str]) -> list[Any]:
        self._namespaces += [namespace] * len(names)
        self._names += names
        return [namespace[name] for name in names]


def _is_filled(cell: CellType) -> bool:
    try:
        _cell_contents(cell)
    except ValueError:
        return False
    return True
