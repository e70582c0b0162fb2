"""Splitting a call's arguments into a structure and a flat list of numbers.

Calls whose arguments have the same structure can share compiled code.
"""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from microgrid import trees
from microgrid.arrays.floats import Floats

_FLOATS = {float, np.float64, np.float32, np.float16}
_WHOLES = {int, bool, np.bool_, *(np.dtype(code).type for code in np.typecodes["AllInteger"])}
LARGEST_WHOLE = 2**53  # floats hold every whole number below this exactly


def flatten(tree: Any, numbers: list[float], others: dict[int, object]) -> Hashable:
    """Return a hashable key for the structure of `tree`, and append its numbers to `numbers`.

    Text is part of the structure. Any other object counts by its identity, and is added to
    `others`.

    >>> numbers = []
    >>> flatten((2.0, [1, 0], "a"), numbers, {}) == flatten((3.5, [7, 7], "a"), [], {}), numbers
    (True, [2.0, 1, 0])
    """
    kind: type = type(tree)
    if is_numeric(tree):
        if isinstance(tree, np.ndarray):
            numbers += tree.ravel().tolist()
            return tree.dtype, tree.shape
        numbers.append(tree)
        return kind
    if (parts := _parts(tree)) is not None:
        others[id(kind)] = kind  # a named tuple or a dataclass may have methods
        if isinstance(parts, dict):
            return kind, repr([*parts]), *[flatten(x, numbers, others) for x in parts.values()]
        return kind, *[flatten(x, numbers, others) for x in parts]
    if kind in (str, bytes, int, range, np.str_):
        return kind, tree
    others[id(tree)] = tree
    return id(tree)


def rebuilt(
    tree: Any, numbers: Sequence[float], replace: Callable[[Any, range], Any] = lambda x, _: x
) -> Any:
    """Return a copy of `tree` that holds `numbers`, each cast to the type of the one it replaces.

    `replace(new, places)` may swap each new number or array for something else. `places` are its
    positions in `numbers`.
    """
    end = 0

    def copied(part: Any) -> Any:
        nonlocal end
        if is_numeric(part):
            start, end = end, end + getattr(part, "size", 1)
            if isinstance(part, np.ndarray):
                new = np.array(numbers[start:end], part.dtype).reshape(part.shape)
            else:
                new = type(part)(numbers[start])
            return replace(new, range(start, end))
        if (parts := _parts(part)) is None:
            return part
        if not isinstance(parts, dict):
            return getattr(part, "_make", type(part))(map(copied, parts))
        twin = copy.copy(part)
        _parts(twin).update({key: copied(x) for key, x in parts.items()})
        return twin

    return copied(tree)


def paths_to_numbers(tree: Any, path: str) -> list[str]:
    """Return the Python expression that reaches each number of `tree`, in `flatten`'s order.

    >>> paths_to_numbers({"w": np.ones(1), "name": "a", "b": 0}, "p")
    ["p['w'][0]", "p['b']"]
    """
    if is_numeric(tree):
        return [path + subscript for subscript in trees.subscripts(tree)]
    parts, found = _parts(tree) or (), []
    for key in trees.keys(parts):
        step = f"[{key!r}]" if parts is tree else f".{key}"
        found += paths_to_numbers(parts[key], path + step)
    return found


def is_numeric(part: Any) -> bool:
    """Return whether `part` is a plain number or array that float64 can hold exactly."""
    if isinstance(part, np.ndarray):
        kind = part.dtype.type if type(part) in (np.ndarray, Floats) else None
        return kind in _FLOATS or (kind in _WHOLES and part.max(initial=0) < LARGEST_WHOLE)
    return type(part) in _FLOATS or (type(part) in _WHOLES and abs(part) < LARGEST_WHOLE)


def _parts(tree: Any) -> Any:
    """Return the contents of a list, tuple, dict or dataclass, or None for anything else."""
    if type(tree) in (list, tuple) or isinstance(tree, dict):
        return tree
    if isinstance(tree, tuple):
        return tree if hasattr(tree, "_make") else None
    return getattr(tree, "__dict__", None) if dataclasses.is_dataclass(type(tree)) else None
