"""The cells that show a `Number`: one text, a grid of texts, or a heat map beside its range.

To put other entries in its place, write `cell_texts` and `cell_fills` of
`dataclasses.replace(number, entries=...)`. The ids depend only on the number's id and shape.
"""

import math

import numpy as np

from microgrid.scene.scene import Box, Number
from microgrid.symbolic.text import (
    format_entries,
    format_number,
    format_range,
    is_typed,
    significant_digits,
)

NO_FILL = "#eceef1"  # of a patch whose number is unknown, or yet to come

_MOST_ACROSS, _MOST_DOWN, _MOST_CELLS = 6, 6, 25  # of a grid
_MOST_PATCHES = (16, 32)  # down and across
_MOST_TENSORS = 4  # in one box: an LSTM has four gates

# Below and above zero, which is white. Gradients have hues of their own, as their digits do.
_VALUE_HUES, _GRAD_HUES = (0x3B4250, 0x0B6FD6), (0x00796B, 0xD95F02)
_NOT_A_NUMBER = "#ff00aa"


def cell_texts(number: Number, digits: int = 3) -> dict[str, str]:
    """Return the text of each cell of a number, by its id. A heat map's text is its range.

    >>> cell_texts(Number("n0", "value", "value", [0.5, -1 / 3], shape=(2,)))
    {'n0-value-0': '0.5', 'n0-value-1': '−0.333'}
    """
    if not number.shape and len(number.entries) > 1:
        return {number.id: format_entries(number.entries, digits)}
    if number.shape and is_heat_map(number):
        known = [x for i, x in enumerate(number.entries) if i not in number.unknown]
        return {number.id: format_range(known, digits)}
    texts = {}
    for i, x in enumerate(number.entries):
        # A number that the user typed keeps all its digits.
        shown = max(digits, significant_digits(x)) if number.given and is_typed(x) else digits
        name = f"{number.id}-{i}" if number.shape else number.id
        texts[name] = "" if i in number.unknown else format_number(x, shown)
    return texts


def cell_fills(number: Number) -> dict[str, str]:
    """Return the colour of each patch of a number's heat map, by its id.

    A patch that covers several entries shows the one that is furthest from zero.
    """
    entries = np.array(number.entries, dtype=float)
    scale = np.abs(entries).max(initial=0, where=np.isfinite(entries)) or 1
    entries = np.nan_to_num(np.clip(entries, -scale, scale) / scale, nan=math.inf)
    entries[list(number.unknown)] = math.nan
    table = entries.reshape(rows_and_columns(number))
    for axis, count in enumerate(patches(number)):
        starts = np.arange(count) * table.shape[axis] // count
        low, high = np.fmin.reduceat(table, starts, axis), np.fmax.reduceat(table, starts, axis)
        table = np.where(high >= -low, high, low)
    hues = _GRAD_HUES if number.kind == "grad" else _VALUE_HUES
    return {f"{number.id}-patch{i}": _shade(x, hues) for i, x in enumerate(table.ravel().tolist())}


def is_heat_map(number: Number) -> bool:
    """Whether an array is too large for a grid of digits, and so shows as a heat map."""
    rows, columns = rows_and_columns(number)
    return rows > _MOST_DOWN or columns > _MOST_ACROSS or rows * columns > _MOST_CELLS


def rows_and_columns(number: Number) -> tuple[int, int]:
    """Return an array's size as a table. A vector is a row, and more axes add more rows."""
    *others, last = number.shape or (1,)
    return math.prod(others), last


def patches(number: Number) -> list[int]:
    """Return how many patches an array's heat map has, down and across."""
    return list(map(min, rows_and_columns(number), _MOST_PATCHES))


def shown_numbers(box: Box) -> list[Number]:
    """List the numbers that a box shows: of many tensors, only the first and the last."""
    if len(box.tensors) <= _MOST_TENSORS:
        return box.numbers
    hidden = {f"{kind}{i}" for kind in ("value", "grad") for i in range(1, len(box.tensors) - 1)}
    return [number for number in box.numbers if number.key not in hidden]


def _shade(share: float, hues: tuple[int, int]) -> str:
    """Return the colour of a patch for a number from −1 to 1. NaN is unknown, and ∞ invalid."""
    if not math.isfinite(share):
        return NO_FILL if math.isnan(share) else _NOT_A_NUMBER
    strength = abs(share) ** 0.7  # or one large entry would bleach all the others
    channels = hues[share > 0].to_bytes(3)
    return "#" + bytes(round(255 - (255 - full) * strength) for full in channels).hex()
