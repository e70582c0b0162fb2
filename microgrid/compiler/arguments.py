"""Which of a call's arguments are numbers for the code to read, and which are built into it."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from microgrid import trees
from microgrid.arrays.floats import Floats
from microgrid.engine import Value
from microgrid.operation import NUMBER


@dataclass(frozen=True)
class TreeForm:
    """The form of a tree that is no vector or matrix, such as a dict or a list of (W, b)."""

    identity: Hashable
    example: trees.Tree = field(compare=False)


class Numbers(NamedTuple):
    """An argument that may change from call to call without a new trace."""

    shape: tuple[int, ...]
    is_array: bool  # a list and an array mean different things by + and *
    containers: Hashable = None  # and so do those inside it
    structure: TreeForm | None = None  # of a tree, whose numbers count as one vector

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Fixed(NamedTuple):
    """An argument such as a count, a class or a name. Each new one is traced anew."""

    kind: type
    identity: Hashable


Slot = Numbers | Fixed
SCALAR = Numbers((), is_array=False)
_CONTAINERS = (list, tuple, dict)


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
        elif wanted and isinstance(argument, _CONTAINERS) and trees.shape_of(argument) is None:
            example = trees.map_leaves(lambda leaf: _numeric(leaf).copy()[()], argument)
            flat = [x for leaf in trees.leaves(example) for x in leaf.ravel().tolist()]
            structure = TreeForm(_form(argument), example)
            slots.append(Numbers((len(flat),), is_array=False, structure=structure))
            numbers += flat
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
    values = trees.map_numbers(lambda _: next(flat), argument)
    return trees.in_new_containers(values) if differentiated else values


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


def _form(tree: trees.Tree) -> tuple[object, ...]:
    if isinstance(tree, dict):
        return type(tree), *map(_identity, tree), *map(_form, tree.values())
    return type(tree), *(map(_form, tree) if isinstance(tree, list | tuple) else np.shape(tree))


def _holds_only_floats(argument: Any) -> bool:
    if isinstance(argument, _CONTAINERS):
        items = argument.values() if isinstance(argument, dict) else argument
        kinds = set(map(type, items))
        return kinds == {float} or (bool(kinds) and all(map(_holds_only_floats, items)))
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
