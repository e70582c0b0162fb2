"""Which of a call's arguments are numbers for the code to read, and which are built into it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from microgrid.engine import Value
from microgrid.operation import NUMBER, Array


class Numbers(NamedTuple):
    """An argument that may change from call to call without a new trace."""

    shape: tuple[int, ...]
    is_array: bool  # a list and an array mean different things by + and *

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


class NotNumbersError(Exception):
    """What is to be differentiated holds something else: Values, or a mistake."""


def split(
    arguments: Sequence[Any], differentiated: Sequence[int]
) -> tuple[list[Slot], list[float]]:
    """A slot for each argument, and all the numbers in one list."""
    slots: list[Slot] = []
    numbers: list[float] = []
    for position, argument in enumerate(arguments):
        wanted = position in differentiated
        if isinstance(argument, float) or (wanted and isinstance(argument, NUMBER)):
            slots.append(SCALAR)
            numbers.append(float(argument))
            continue
        array = _numeric(argument)
        if array is not None and (wanted or array.dtype.kind == "f"):
            slots.append(
                Numbers(array.shape, array.ndim > 0 and not isinstance(argument, Sequence))
            )
            numbers += array.astype(float, copy=False).ravel().tolist()
        elif wanted:
            raise NotNumbersError
        elif array is not None:
            slots.append(Fixed(type(argument), (array.shape, *array.ravel().tolist())))
        else:
            by_value = isinstance(argument, str | bytes)
            slots.append(Fixed(type(argument), argument if by_value else _identities(argument)))
    return slots, numbers


def _numeric(argument: Any) -> Array | None:
    try:
        array = np.asarray(argument)
    except ValueError:  # ragged
        return None
    return array if array.dtype.kind in "fiub" else None


def _identities(argument: Any) -> Hashable:
    """A fresh list of the same Values, such as `model.parameters()`, counts as the same."""
    if isinstance(argument, list | tuple) and all(isinstance(x, Value) for x in argument):
        return tuple(argument)
    return id(argument)
