"""Which of a call's arguments are numbers for the code to read, and which are built into it."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from microgrid.arrays import Array
from microgrid.arrays.floats import Floats
from microgrid.core.operation import NUMBER
from microgrid.engine import Value


class Numbers(NamedTuple):
    """An argument that may change from call to call without a new trace."""

    shape: tuple[int, ...]
    is_array: bool  # a list and an array mean different things by + and *
    containers: Hashable = None  # and so do those inside it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def nest(self, flat: Iterator[Any]) -> Any:
        """The next items of `flat` in this argument's form."""
        items = np.fromiter(flat, object, self.size).reshape(self.shape)
        return items if self.is_array else items.tolist()


class Fixed(NamedTuple):
    """An argument such as a count, a class or a name. Each new one is traced anew."""

    kind: type
    identity: Hashable


Slot = Numbers | Fixed
SCALAR = Numbers((), is_array=False)


class LeaveToEngineError(Exception):
    """This call is not one for generated code, as when its arguments hold Values or a mistake."""


def split(
    arguments: Sequence[Any], differentiated: Sequence[int], fix_floats: bool
) -> tuple[list[Slot], list[float]]:
    """A slot for each argument, and all the numbers in one list.

    With `fix_floats`, only the differentiated arguments count as numbers.
    """
    slots: list[Slot] = []
    numbers: list[float] = []
    for position, argument in enumerate(arguments):
        wanted = position in differentiated
        wanted = wanted or (not fix_floats and _holds_only_floats(argument))
        if wanted and isinstance(argument, NUMBER):
            slots.append(SCALAR)
            numbers.append(float(argument))
        elif wanted:
            array = _numeric(argument)
            is_array = array.ndim > 0 and not isinstance(argument, Sequence)
            slots.append(Numbers(array.shape, is_array, _containers(argument, array.ndim)))
            numbers += array.ravel().tolist()
        else:
            slots.append(Fixed(type(argument), _identity(argument)))
    return slots, numbers


def stand_in(argument: Any, flat: Iterator[Value], differentiated: bool) -> Any:
    """The next Values of `flat`, in the containers that the engine would give the function."""
    if isinstance(argument, list | tuple | range):
        items = [stand_in(x, flat, differentiated) for x in argument]
        return tuple(items) if isinstance(argument, tuple) and not differentiated else items
    if isinstance(argument, NUMBER) or not np.ndim(argument):
        return next(flat)
    items = Numbers(np.shape(argument), is_array=True).nest(flat)
    return items.view(Array) if differentiated else items


def holds_values(items: Iterable[Any]) -> bool:
    for item in items:
        if isinstance(item, Value):
            return True
        if isinstance(item, list | tuple) and holds_values(item):
            return True
        if isinstance(item, dict) and holds_values(item.values()):
            return True
        if isinstance(item, np.ndarray) and item.dtype == object and holds_values(item.flat):
            return True
    return False


def _containers(argument: Any, depth: int) -> tuple[object, ...]:
    if depth > 1 and isinstance(argument, list | tuple):
        return type(argument), *(_containers(x, depth - 1) for x in argument)
    return (type(argument),)


def _holds_only_floats(argument: Any) -> bool:
    if type(argument) in (list, tuple):
        kinds = set(map(type, argument))
        return kinds == {float} or (
            all(map(_holds_only_floats, argument)) and len(set(map(np.shape, argument))) == 1
        )
    return isinstance(argument, float | np.floating) or (
        type(argument) in (np.ndarray, Floats) and argument.dtype.kind == "f"
    )


def _numeric(argument: Any) -> np.ndarray:
    try:
        return np.asarray(argument).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise LeaveToEngineError from None


def _identity(argument: Any) -> Hashable:
    """Equal for arguments that give the same trace. Changes inside an object are watched apart."""
    if isinstance(argument, (str, bytes, range, *NUMBER)):
        return repr(argument)
    if isinstance(argument, Value):
        raise LeaveToEngineError
    if isinstance(argument, list | tuple):
        return type(argument), *map(_identity, argument)
    if type(argument) is dict:
        return dict, *map(_identity, argument.items())
    if type(argument) is np.ndarray and argument.dtype != object:
        return argument.dtype, argument.shape, argument.tobytes()
    if isinstance(argument, np.ndarray) and holds_values([argument]):
        raise LeaveToEngineError
    return id(argument)
