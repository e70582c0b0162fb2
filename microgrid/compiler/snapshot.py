"""How some variables, containers and arrays stood, and whether they still do."""

from collections.abc import Callable, Collection
from itertools import chain
from operator import call, is_

import numpy as np

BYTES_AN_ITEM = 200  # an array's bytes that are compared in the time of one item of a list


class Snapshot:
    """Fill in what to watch, then call `take`."""

    def __init__(self) -> None:
        self.variables: list[Callable[[], object]] = []  # each reads one
        self.containers: list[Collection[object]] = []
        self.arrays: list[np.ndarray] = []

    def take(self) -> int:
        """Return the time that `changed` takes, counted in items of a list."""
        self._objects, self._contents = self._read_objects(), self._read_contents()
        for_arrays = sum(10 + array.nbytes // BYTES_AN_ITEM for array in self.arrays)
        return len(self._objects) + 3 * len(self.containers) + for_arrays

    def changed(self) -> bool:
        try:
            if not all(map(is_, self._read_objects(), self._objects)):
                return True
        except ValueError:  # an enclosed variable was deleted
            return True
        return bool(self._contents) and self._read_contents() != self._contents

    def _read_objects(self) -> list[object]:
        objects = [*map(call, self.variables)]
        if self.containers:
            objects += chain.from_iterable(self.containers)
        return objects

    def _read_contents(self) -> list[object]:
        arrays = [(array.shape, array.dtype, array.tobytes()) for array in self.arrays]
        return [*map(len, self.containers), *arrays]
