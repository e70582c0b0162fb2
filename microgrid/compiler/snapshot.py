"""Snapshots of variables, containers, arrays and random generators, to detect and undo changes."""

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Protocol

import numpy as np

BYTES_AN_ITEM = 200  # an array's bytes that are compared in the time of one item of a list
MISSING = object()
_END = (object(),)  # follows each container's contents, so that a change of length shows


class Variable(NamedTuple):
    """A place that holds one object or MISSING, given as functions that read and write it."""

    read: Callable[[], Any]
    write: Callable[[Any], object]
    key: object = None  # the same for two Variables of one place. None if it cannot be set

    @classmethod
    def item(cls, container: Any, key: object, absent: object = MISSING) -> "Variable":
        """Return the Variable for `container[key]`. It holds `absent` if a dict lacks the key."""

        def write(content: object) -> None:
            container[key] = content
            if content is absent:
                del container[key]

        is_dict = isinstance(container, dict)
        read = partial(dict.get, container, key, absent) if is_dict else lambda: container[key]
        return cls(read, write, (id(container), key))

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


class State(Protocol):
    """The mutable things that a Snapshot copies, listed by kind."""

    variables: list[Variable]
    containers: list[Any]
    arrays: list[np.ndarray]
    generators: list[Any]


class Snapshot:
    """A copy of a State, which can detect later changes to it and undo them.

    `cost` estimates the time that `changed` takes, in units of one comparison of list items.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self._readers = [variable.read for variable in state.variables]
        self._views = [view for x in state.containers for view in _views(x)]
        self._objects = [*map(operator.call, self._readers), *chain(*self._views)]
        self._containers: list[Any] = [
            dict(x) if isinstance(x, Mapping) else [*x] for x in state.containers
        ]
        self._contents, self._positions = self._read_arrays(), self._read_generators()
        self._arrays = [  # the bytes serve as the copy, unless they are the addresses of objects
            array.copy() if array.dtype.hasobject else np.ndarray(*content)
            for array, content in zip(state.arrays, self._contents)
        ]
        for_arrays = sum(10 + array.nbytes // BYTES_AN_ITEM for array in state.arrays)
        self.cost = len(self._objects) + len(self._views) + for_arrays

    def changed(self) -> bool:
        """Return whether any of the state has changed, not counting random generators.

        Every call of compiled code runs this, so it must be quick.
        """
        objects: Iterable[object] = map(operator.call, self._readers)
        if self._views:
            objects = chain(objects, *self._views)
        try:
            if not all(map(operator.is_, objects, self._objects)):
                return True
        except ValueError:  # an enclosed variable was deleted
            return True
        return bool(self._contents) and self._read_arrays() != self._contents

    def has_drawn(self) -> bool:
        """Return whether any random generator has been used since the snapshot."""
        return self._read_generators() != self._positions

    def written(self) -> list[Variable] | None:
        """Return a Variable for each variable, dict entry or list item that has been set since.

        Return None for any other change, as to an array, a set or a list's length.
        """
        pairs = zip(self.state.variables, self._objects)
        found = [variable for variable, old in pairs if variable.read() is not old]
        for container, old in self._changed_containers():
            if isinstance(container, dict) and container.keys() >= old.keys():
                keys = [key for key, x in container.items() if x is not old.get(key, MISSING)]
            elif isinstance(container, list) and len(container) == len(old):
                keys = [i for i, x in enumerate(container) if x is not old[i]]
            else:
                return None
            found += [Variable.item(container, key) for key in keys]
        is_all = self._read_arrays() == self._contents and all(x.key for x in found)
        return found if is_all else None

    def restore(self) -> None:
        """Put all of the state back as it was when the snapshot was taken."""
        for variable, old in zip(self.state.variables, self._objects):
            if variable.read() is not old:
                variable.write(old)
        for container, old in self._changed_containers():
            if hasattr(container, "clear"):
                container.clear()
                (container.extend if hasattr(container, "extend") else container.update)(old)
        for array, old in zip(self.state.arrays, self._arrays):
            if array.flags.writeable and array.tobytes() != old.tobytes():
                array[...] = old
        if self.has_drawn():
            for generator, position in zip(self.state.generators, self._positions):
                generator.__setstate__(pickle.loads(position))

    def _changed_containers(self) -> Iterator[tuple[Any, Any]]:
        """Yield each container that no longer holds the very same objects, with its old copy."""
        for container, old in zip(self.state.containers, self._containers):
            if not all(map(operator.is_, chain(*_views(container)), chain(*_views(old)))):
                yield container, old

    def _read_arrays(self) -> list[Any]:
        return [(array.shape, array.dtype, array.tobytes()) for array in self.state.arrays]

    def _read_generators(self) -> list[bytes]:
        return [pickle.dumps(generator.__getstate__()) for generator in self.state.generators]


def _views(container: Any) -> list[Any]:
    """Return live views of a container's contents: its items or keys, any values, and `_END`."""
    return [container, container.values() if isinstance(container, Mapping) else (), _END]
