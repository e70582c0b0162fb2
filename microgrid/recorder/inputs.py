"""Find and name the Values that the recorded code could reach when it began."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.core import unrolled
from microgrid.core.blocks import Block, Entries, Source
from microgrid.engine import Value
from microgrid.recorder import tensors
from microgrid.recorder.variables import attributes_of, key_text, values_in

Path = tuple[str, ...]  # a variable, then steps such as ".layers", "[0]" and "['wte']"

_LONGEST_PATH = 6  # as long as model.layers[0].neurons[0].w
_MOST_ITEMS = 256  # that are looked at, in one dict or list of objects
_MOST_VISITS = 5_000
_MOST_ENTRIES = 300_000  # in all
_CLOSED = (type, ModuleType, FunctionType, str, bytes, int, float, np.ndarray, np.generic)


class VisibleValues:
    """Collects the Values that existed before recording, as the root block's named inputs."""

    def __init__(self, root: Block, since: int) -> None:
        self._root, self._since = root, since
        self._found: dict[Path, Entries] = {}
        self._tensors: dict[Path, Entries] = {}  # PyTorch's leaves
        self._seen: dict[int, object] = {}

    def add(self, variables: Mapping[str, Any]) -> None:
        """Search these variables for Values made before recording began, and add them."""
        count = len(self._found)
        for path, entries in _search(variables, self._seen):
            if all(x is None or x.serial < self._since for x in entries.nodes):
                self._found.setdefault(path, entries)
        if len(self._found) > count:
            self._publish()

    def add_tensor(self, tensor: object, values: object, frames: Iterable[FrameType]) -> None:
        """Add a PyTorch leaf's mirror, `values`, to the inputs if a variable in `frames` has it.

        It is named by its path in a module, or else by that variable.
        """

        def holds(thing: object) -> bool:
            return thing is tensor or bool(tensors.steps_to(tensor, thing))

        holders = (x for frame in frames for x in _walk(variables_of(frame), {}, holds))
        ways = [(path, tensors.steps_to(tensor, thing)) for path, thing, _ in holders]
        if ways and (entries := values_in(values)):
            start, steps = max(ways, key=lambda way: len(way[1]))
            *path, last = *start, *steps
            if path and last.startswith((".weight", ".bias")):  # these say little without the layer
                last = path.pop() + last
            while (*path, last) in self._tensors:  # the variable has been set again
                last += "′"
            self._tensors[*path, last] = entries
            self._publish()

    def drop_unused_results(self, frame: FrameType) -> None:
        """Forget the results of earlier computations that the recorded code did not use.

        Otherwise each training step's graph would keep the previous `loss`, and so every earlier
        graph.
        """
        results = {
            path
            for path, entries in self._found.items()
            if any(x is not None and (x.op or x.block) for x in entries.nodes)
        }
        if results:
            visible = _search(variables_of(frame), {})
            nodes = [x for _, entries in visible for x in entries.nodes if x is not None]
            recorded = Value.apply(ops.total, [x for x in nodes if x.serial > self._since])
            used = set(unrolled.sort(recorded, self._since))
            for path in results:
                if used.isdisjoint(self._found[path].nodes):
                    del self._found[path]
            self._publish()

    def _publish(self) -> None:
        """Store the Values found so far, and their names, on the root block."""
        found = self._found | self._tensors
        self._root.inputs = list(found.values())
        self._root.detail = Source("", inputs=_shortest_names(list(found)))


def variables_of(frame: FrameType) -> dict[str, Any]:
    """Return a frame's local variables, and the global ones that its code mentions."""
    return globals_used(frame) | dict(frame.f_locals)


def globals_used(frame: FrameType) -> dict[str, Any]:
    """Return the global variables that a frame's code mentions."""
    known = frame.f_globals
    return {name: known[name] for name in _names_in(frame.f_code) if name in known}


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in a code object, and in those nested inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _search(
    variables: Mapping[str, Any], seen: dict[int, object]
) -> Iterator[tuple[Path, Entries]]:
    """Yield each Value or array of Values reachable from these variables, with its path."""
    room = _MOST_ENTRIES
    for path, _, entries in _walk(variables, seen, values_in):
        yield path, entries
        if (room := room - len(entries.nodes)) <= 0:
            return


def _walk(
    variables: Mapping[str, Any], seen: dict[int, object], read: Callable[[Any], Any]
) -> Iterator[tuple[Path, Any, Any]]:
    """Yield (path, object, finding) for each reachable object in which `read` finds something.

    The search is breadth first, so an object gets its shortest path and the limits cut the deepest.
    """
    waiting: list[tuple[Path, Any]] = [
        ((name,), thing) for name, thing in variables.items() if not _is_history(name)
    ]
    for path, thing in itertools.islice(waiting, _MOST_VISITS):
        if id(thing) in seen or _is_plain_data(thing):
            continue
        seen[id(thing)] = thing  # so that its id is not used again
        if found := read(thing):
            yield path, thing, found
        elif len(path) < _LONGEST_PATH and len(waiting) < _MOST_VISITS:
            parts = itertools.islice(_parts_of(thing), _MOST_ITEMS)
            waiting += [((*path, step), part) for step, part in parts]


def _is_history(name: object) -> bool:
    """Whether a name is private, or is part of IPython's history, as `_7` and `Out` are."""
    return not isinstance(name, str) or name.startswith("_") or name in ("In", "Out")


def _is_plain_data(thing: Any) -> bool:
    """Whether this is a long list of numbers or text, judging by its first row."""
    if type(thing) not in (list, tuple) or len(thing) <= _MOST_ITEMS:
        return False
    for _ in range(_LONGEST_PATH):
        if thing and type(thing[0]) in (list, tuple):
            thing = thing[0]
    return all(issubclass(type(x), int | float | str | np.generic) for x in thing[:_MOST_ITEMS])


def _parts_of(thing: Any) -> Iterator[tuple[str, Any]]:
    """Yield (step, part) for an object's items or public attributes, as in ("[0]", x).

    Classes, modules, functions, arrays and microgrid's own objects yield nothing.
    """
    kind = type(thing)
    if issubclass(kind, dict):
        items = list(itertools.islice(dict.items(thing), _MOST_ITEMS))
        return ((f"[{key_text(key)}]", x) for key, x in items if type(key) in (str, int))
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return ((f".{name}", x) for name, x in zip(kind._fields, thing))
    if kind in (list, tuple):
        return ((f"[{i}]", x) for i, x in enumerate(thing))
    # microgrid's own networks and optimizers know their weights, and say so in their blocks.
    if issubclass(kind, _CLOSED) or str(kind.__module__).startswith(("microgrid.", "IPython.")):
        return iter(())
    attributes = list(attributes_of(thing).items())
    return ((f".{name}", x) for name, x in attributes if not _is_history(name))


def _shortest_names(paths: list[Path]) -> list[str]:
    """Name each path by its shortest ending that no other path shares."""
    endings = [_endings(path) for path in paths]
    counts = Counter(name for names in endings for name in set(names))
    return [next((x for x in names if counts[x] == 1), names[-1]) for names in endings]


def _endings(path: Path) -> list[str]:
    """Return a path's endings that start with a name, shortest first: w, neurons[0].w, …"""
    return [
        path[start].removeprefix(".").removeprefix("['").removesuffix("']")
        + "".join(path[start + 1 :])
        for start in reversed(range(len(path)))
        if not path[start].startswith("[") or path[start].startswith("['")
    ]
