"""Snapshots of variables, containers, arrays and random generators, to detect and undo changes."""

import operator
import pickle
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

BYTES_AN_ITEM = 200  # an array's bytes that are compared in the time of one item of a list
MISSING = object()


class Variable(NamedTuple):
    """A place that holds one object or MISSING, given as functions that read and write it."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    key: object = None  # the same for two Variables of one place. None if it cannot be set

    @classmethod
    def item(cls, container: Any, key: object) -> "Variable":
        """Return the Variable for `container[key]`."""

        def write(content: object) -> None:
            container[key] = content
            if content is MISSING:
                del container[key]

        if isinstance(container, dict):
            return cls(partial(dict.get, container, key, MISSING), write, (id(container), key))
        return cls(partial(operator.getitem, container, key), write, (id(container), key))

    @classmethod
    def attribute(cls, owner: object, name: str) -> "Variable":
        """Return the Variable for an attribute of `owner`."""

        def write(content: object) -> None:
            setattr(owner, name, content)
            if content is MISSING:
                delattr(owner, name)

        return cls(partial(getattr, owner, name, MISSING), write, (id(owner), name))

    @classmethod
    def count_of_attributes(cls, owner: object) -> "Variable":
        """Return a Variable that counts `owner`'s attributes. Writing it deletes any new ones."""
        namespace = vars(owner)
        known = set(namespace)

        def write(_: object) -> None:
            for name in {*namespace} - known:
                delattr(owner, name)

        return cls(namespace.__len__, write)


@dataclass
class State:
    """The mutable things that a Snapshot copies, listed by kind."""

    variables: list[Variable] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    arrays: list[np.ndarray] = field(default_factory=list)
    generators: list[Any] = field(default_factory=list)


class Snapshot:
    """A copy of a State, which can detect later changes to it and undo them.

    `cost` estimates the time that `changed` takes, in units of one comparison of list items.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self._readers = [variable.read for variable in state.variables]
        self._views = [view for x in state.containers for view in _views(x)]
        self._objects, self._contents = self._read_objects(), self._read_contents()
        self._containers: list[Any] = [
            dict(x) if isinstance(x, Mapping) else [*x] for x in state.containers
        ]
        self._arrays = [x.copy() if x.dtype == object else None for x in state.arrays]
        self._generators = list(map(_position, state.generators))
        for_arrays = sum(10 + array.nbytes // BYTES_AN_ITEM for array in state.arrays)
        self.cost = len(self._objects) + 3 * len(self._views) + for_arrays

    def changed(self) -> bool:
        """Return whether any of the state has changed, not counting random generators.

        Every call of compiled code runs this, so it must be quick.
        """
        try:
            if not all(map(operator.is_, self._read_objects(), self._objects)):
                return True
        except ValueError:  # an enclosed variable was deleted
            return True
        return bool(self._contents) and self._read_contents() != self._contents

    def has_drawn(self) -> bool:
        """Return whether any random generator has been used since the snapshot."""
        return list(map(_position, self.state.generators)) != self._generators

    def written(self) -> list[Variable] | None:
        """Return a Variable for each variable, dict entry or list item that has been set since.

        Return None for any other change, as to an array, a set or a list's length.
        """
        count = len(self._views)
        if self._read_contents()[count:] != self._contents[count:]:
            return None
        pairs = zip(self.state.variables, self._objects)
        found = [variable for variable, old in pairs if variable.read() is not old]
        for container, old in zip(self.state.containers, self._containers):
            if not _differ(container, old):
                continue
            if isinstance(container, dict) and container.keys() >= old.keys():
                keys = [key for key, x in container.items() if x is not old.get(key, MISSING)]
            elif isinstance(container, list) and len(container) == len(old):
                keys = [i for i, x in enumerate(container) if x is not old[i]]
            else:
                return None
            found += [Variable.item(container, key) for key in keys]
        return found

    def restore(self) -> None:
        """Put all of the state back as it was when the snapshot was taken."""
        state = self.state
        for variable, old in zip(state.variables, self._objects):
            if variable.read() is not old:
                variable.write(old)
        for container, old in zip(state.containers, self._containers):
            if hasattr(container, "clear") and _differ(container, old):
                container.clear()
                (container.extend if hasattr(container, "extend") else container.update)(old)
        contents = self._contents[len(self._views) :]
        for array, objects, (shape, dtype, data) in zip(state.arrays, self._arrays, contents):
            if array.flags.writeable and array.tobytes() != data:
                old = np.frombuffer(data, dtype).reshape(shape) if objects is None else objects
                array[...] = old
        for generator, old in zip(state.generators, self._generators):
            if _position(generator) == old:
                continue
            if isinstance(generator, random.Random):
                generator.setstate(old)
            else:
                generator.__setstate__(pickle.loads(old))

    def _read_objects(self) -> list[object]:
        objects = [*map(operator.call, self._readers)]
        if self._views:
            objects += chain.from_iterable(self._views)
        return objects

    def _read_contents(self) -> list[Any]:
        arrays = [(array.shape, array.dtype, array.tobytes()) for array in self.state.arrays]
        return [*map(len, self._views), *arrays]


def _views(container: Any) -> list[Any]:
    """Return live views of a container's contents: its items, or its keys and its values."""
    return [container, container.values()] if isinstance(container, Mapping) else [container]


def _differ(container: Any, old: Any) -> bool:
    """Return whether a container holds other objects than its earlier copy does."""
    pairs = zip(chain(*_views(container)), chain(*_views(old)))
    return len(container) != len(old) or any(new is not before for new, before in pairs)


def _position(generator: Any) -> Any:
    """Return a random generator's internal state, in a form that can be compared and restored."""
    if isinstance(generator, random.Random):
        return generator.getstate()
    return pickle.dumps(generator.__getstate__())
