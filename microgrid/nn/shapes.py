"""A sample as a shape and the numbers in it. Samples of one shape can share a tape."""

import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

_FLOATS = {float, np.float64, np.float32}
_WHOLES = {int, np.int64, np.int32}  # the arithmetic of narrower ones wraps round
_NUMBERS = _FLOATS | _WHOLES
_LARGEST_WHOLE = 2**53  # that a float holds exactly


class Shapes:
    """Sample i has the `numbers` from `starts[i]`. `members` lists the samples of each shape.

    Whatever else a sample holds, such as text or an object, is part of its shape, and in `others`.
    """

    def __init__(self, samples: Sequence[object]) -> None:
        self._numbers = array.array("d")
        self.others: dict[int, object] = {}
        self.members: dict[Hashable, list[int]] = defaultdict(list)
        starts = [0]
        for index, sample in enumerate(samples):
            self.members[self._shape(sample)].append(index)
            starts.append(len(self._numbers))
        self.starts, self.numbers = np.array(starts, np.intp), np.array(self._numbers)
        del self._numbers

    def _shape(self, part: Any) -> Hashable:
        kind: type = type(part)
        if _is_number(part):
            self._numbers.append(part)
            return kind
        if kind is list or _is_tuple(part):
            return kind, *map(self._shape, part)
        if kind is dict:
            return kind, repr([*part]), *map(self._shape, part.values())
        if _is_numbers(part):
            self._numbers.frombytes(part.astype(float, copy=False).tobytes())
            return part.dtype, part.shape
        if kind in (str, bool, int, range) or isinstance(part, np.number | np.bool_ | np.str_):
            return kind, repr(part)
        self.others[id(part)] = part
        if kind is np.ndarray and part.dtype != object:
            return part.dtype, part.shape, part.tobytes()
        return id(part)


def rebuilt(part: Any, replace: Callable[[Any, bool], object]) -> Any:
    """A sample with `replace(number, is_whole)` for each of its numbers, in their order."""
    if _is_number(part):
        return replace(part, type(part) in _WHOLES)
    if type(part) is list or _is_tuple(part):
        items = [rebuilt(x, replace) for x in part]
        return part._make(items) if hasattr(part, "_make") else type(part)(items)
    if type(part) is dict:
        return {key: rebuilt(x, replace) for key, x in part.items()}
    if not _is_numbers(part):
        return part
    items = [replace(x, part.dtype.type in _WHOLES) for x in part.flat]
    if all(type(x) in _NUMBERS for x in items):
        return part.copy()
    return np.fromiter(items, object, part.size).reshape(part.shape)


def _is_number(part: Any) -> bool:
    return type(part) in _FLOATS or (type(part) in _WHOLES and abs(part) < _LARGEST_WHOLE)


def _is_numbers(part: Any) -> bool:
    return type(part) is np.ndarray and part.dtype.type in _NUMBERS


def _is_tuple(part: object) -> bool:
    """A plain one, or a named one with no methods of the user's."""
    return type(part) is tuple or (
        type(part).__bases__ == (tuple,) and _has_only_fields(type(part))
    )


def _has_only_fields(kind: type) -> bool:
    fields = getattr(kind, "_fields", None)
    return fields is not None and all(x in fields or x.startswith("_") for x in vars(kind))
