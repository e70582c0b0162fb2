"""How some variables, containers and arrays stood, and whether they still do."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from operator import contains, getitem, is_
from typing import Any

import numpy as np

from microgrid.compiler.known import MUTABLE

MOST_BYTES = 2**23  # of arrays to keep a copy of; beyond this they always count as changed
BYTES_AN_ITEM = 200  # an array's bytes that are compared in the time of one item of a list


class Snapshot:
    """Fill in what to watch, then call `take`."""

    def __init__(self) -> None:
        self.entries: dict[tuple[int, str], Any] = {}  # from (a namespace's id, a name) to it
        self.attributes: list[tuple[object, str]] = []
        self.containers: list[Collection[Any]] = []
        self.arrays: list[np.ndarray] = []

    def take(self) -> None:
        present = [(space, name) for (_, name), space in self.entries.items() if name in space]
        absent = [(space, name) for (_, name), space in self.entries.items() if name not in space]
        self._spaces, self._keys = _columns(present)
        self._owners, self._names = _columns(self.attributes)
        self._absent = _columns(absent) if absent else None
        size = sum(array.nbytes for array in self.arrays)
        self._too_large = size > MOST_BYTES
        if not self._too_large:
            self._copies = self._read_arrays()
        self._objects, self._lengths = self._read_objects(), [*map(len, self.containers)]
        # The time that `changed` takes, counted in items of a list.
        self.cost: float = len(self._objects) + 3 * len(self.containers) + 10 * len(self.arrays)
        self.cost += math.inf if self._too_large else size / BYTES_AN_ITEM

    def changed(self) -> bool:
        return self._too_large or self.seen_to_differ()

    def seen_to_differ(self) -> bool:
        try:
            if not all(map(is_, self._read_objects(), self._objects)):
                return True
        except (KeyError, AttributeError, ValueError):  # something was deleted
            return True
        if self._absent and any(map(contains, *self._absent)):
            return True
        if self.containers and [*map(len, self.containers)] != self._lengths:
            return True
        return bool(self.arrays) and not self._too_large and self._read_arrays() != self._copies

    def _read_objects(self) -> list[object]:
        objects = [
            *map(getitem, self._spaces, self._keys),
            *map(getattr, self._owners, self._names),
        ]
        if self.containers:
            objects += chain.from_iterable(self.containers)
        return objects

    def _read_arrays(self) -> list[object]:
        return [(array.shape, array.dtype, array.tobytes()) for array in self.arrays]

    @contextmanager
    def arrays_locked(self) -> Iterator[None]:
        """Make a write to an array raise, which costs nothing however large the array is."""
        locked = []
        for array in self.arrays:
            if array.flags.writeable:
                with suppress(ValueError):  # some arrays, once locked, cannot be unlocked
                    array.flags.writeable = True
                    locked.append(array)
        try:
            for array in locked:
                array.flags.writeable = False
            yield
        finally:
            for array in sorted(locked, key=lambda array: array.base is not None):
                array.flags.writeable = True

    def restore_containers(self) -> None:
        start = len(self._keys) + len(self._names)
        saved = []
        for length in self._lengths:
            saved.append(self._objects[start : start + length])
            start += length
        for i, container in enumerate(self.containers):
            if isinstance(container, MUTABLE):
                container.clear()
                if isinstance(container, dict):
                    container.update(zip(saved[i], saved[i + 1]))  # its values are watched next
                elif isinstance(container, set):
                    container.update(saved[i])
                else:
                    container.extend(saved[i])


def _columns(pairs: list[tuple[Any, str]]) -> tuple[list[Any], list[str]]:
    return [owner for owner, _ in pairs], [name for _, name in pairs]
