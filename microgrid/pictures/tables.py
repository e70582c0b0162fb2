"""Setting out a box's numbers as rows, grids and heat maps."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microgrid.pictures import cells
from microgrid.pictures.labels import Cell, empty_cell, in_rows, table_cell, text_cell
from microgrid.pictures.style import COLOURS, MUTED, RULE, Frame, Style, face_of, one_line
from microgrid.scene.scene import Box, Edge, Number
from microgrid.symbolic.text import NOT_YET

_BLANK = (44, 16)  # points across and up, for a pupil to write in
_MAP = (56, 40)  # about the most points across and up
_SMALL_MAP = (40, 28)
_PATCH = (2, 11)  # the least and the most points along a side
_COLUMN_GAP = 8
_MOST_SHARES, _MOST_SHARE_ROWS = 8, 16
_MAP_ROWS = 3  # of text, that a matrix's heat map is as tall as
_LONGEST_CAPTION = 24
_SUM = "sum"

Row = list[Cell]


class Tables:
    """Builds the cells and tables that show numbers, in one style and for one frame."""

    def __init__(self, style: Style, frame: Frame) -> None:
        self.style, self.frame = style, frame

    def texts(self, number: Number, padding: int = 1, margin: int = 0) -> Row:
        """Build a cell for each entry of a number, or for the range of a heat map.

        Each has its digits, a blank to fill in, or "?" if it is yet to come.
        """
        row = []
        for name, text in cells.cell_texts(number, self.style.digits).items():
            colour, face = COLOURS[number.kind], face_of(number.kind)
            if text and self._is_blank(number):
                blank = empty_cell(*_BLANK, border="1", color=colour, bgcolor="white")
                row.append(table_cell([[blank]], spacing=2))
                continue
            if text and name in self.frame.texts:
                text = self.frame.texts[name]
            elif text and number.id in self.frame.pending:
                text, colour, face = NOT_YET, MUTED, "regular"
            row.append(text_cell(name, text, colour, face, padding=padding, margin=margin))
        return row

    def table(self, numbers: Sequence[Number]) -> Cell:
        """Build a table of numbers, one beneath another. Grids of one width share their columns."""
        widths = [cells.rows_and_columns(x)[1] for x in numbers if not cells.is_heat_map(x)]
        across = max(widths, default=1)
        has_captions = any(x.caption and not _is_headed(x) for x in numbers)
        span, rows = across + has_captions, list[Row]()
        for i, number in enumerate(numbers):
            caption = one_line(number.caption, _LONGEST_CAPTION)
            if _is_headed(number):
                heading, caption = f"{caption} ({shape_text(number)})", ""
                rows.append([text_cell(f"{number.id}-caption", heading, MUTED, span=span)])
            elif i and _is_set_apart(number, numbers[i - 1]):
                rows.append([empty_cell(0, 1, span, bgcolor=RULE)])
            for row in self._rows(number, across):
                if has_captions:
                    row.insert(0, _caption(number, f"{caption} ") if caption else empty_cell())
                rows.append(row)
                caption = ""
        table = table_cell(rows)
        # Empty cells keep heat maps in the middle, beneath a long title.
        return table if widths else table_cell([[empty_cell(), table, empty_cell()]])

    def small_maps(self, numbers: Sequence[Number]) -> Cell:
        """Build a compact table, with each array as a small heat map beside its gradient's."""
        rows: list[Row] = []
        for number in (x for x in numbers if x.shape):
            if number.kind != "grad" or not rows:
                rows.append([])
            if caption := one_line(number.caption, _LONGEST_CAPTION):
                rows[-1].append(_caption(number, f"\u00a0\u00a0{caption}"))
            rows[-1].append(self._patches(number, _SMALL_MAP))
        lines = [[table_cell([row], spacing=3, side="center")] for row in rows]
        if scalars := [x for x in numbers if not x.shape]:
            lines.append([self.table(scalars)])
        return table_cell(lines)

    def _rows(self, number: Number, across: int) -> Iterator[Row]:
        """Yield the rows of a number's digits or heat map, for a table of `across` columns."""
        if cells.is_heat_map(number):
            picture = self._patches(number, _MAP)
            row = [picture, empty_cell(4, picture.height + 3), *self.texts(number)]
            yield [table_cell([row], span=across, side="left")]
            return
        shape = number.shape or (1,)
        columns = shape[-1]
        texts = self.texts(number, margin=_COLUMN_GAP if columns > 1 else 0)
        for i, matrix in enumerate(in_rows(texts, math.prod(shape[-2:]))):
            if i:  # the next of a stack
                yield [empty_cell(0, 6)]
            for row in in_rows(matrix, columns):
                yield row if columns == across else [table_cell([row], span=across)]

    def _patches(self, number: Number, size: tuple[int, int]) -> Cell:
        """Build a heat map of about this size, which is grey while its numbers are hidden."""
        down, across = cells.patches(number)
        width, height = np.clip(np.floor_divide(size, (across, down)), *_PATCH).tolist()
        if self.frame.plain_maps:
            width, height, fills = width * across, height * down, {f"{number.id}-patch0": "white"}
        else:
            fills = cells.cell_fills(number)
        if number.id in self.frame.pending or self._is_blank(number):
            fills = dict.fromkeys(fills, cells.NO_FILL)
        patches = [empty_cell(width, height, href="#", id=x, bgcolor=fills[x]) for x in fills]
        return table_cell(in_rows(patches, across), side="center", outline=RULE)

    def _is_blank(self, number: Number) -> bool:
        """Whether a number is left for the student to fill in, on a worksheet."""
        return self.style.grads == "blank" and number.kind in ("grad", "local")


def _caption(number: Number, text: str) -> Cell:
    """Build the cell of a number's caption."""
    return text_cell(f"{number.id}-caption", text, MUTED)


def hides_shape(number: Number) -> bool:
    """Whether an array's shape cannot be seen from how it is drawn, and so must be written."""
    return cells.is_heat_map(number) or len(number.shape or ()) > 2


def _is_headed(number: Number) -> bool:
    """Whether a number's caption goes above it, with its shape, and not beside it."""
    return bool(number.caption) and number.kind == "value" and hides_shape(number)


def _is_set_apart(number: Number, before: Number) -> bool:
    """Whether a line separates a number from the one above it."""
    is_matrix = cells.rows_and_columns(number)[0] > 1 and not cells.is_heat_map(number)
    starts_tensor = number.kind == "value" and before.kind == "grad"
    return is_matrix or starts_tensor or number.caption == _SUM


def shape_text(number: Number) -> str:
    """Write an array's shape, as in "2 × 3"."""
    return " × ".join(map(str, number.shape or ()))


def with_shares(box: Box, numbers: list[Number], uses: Sequence[Edge]) -> list[Number]:
    """Return an input's `numbers` with each use's share of its gradient added, above the sum.

    No shares are added if there is only one, if there are too many to show, or if the box is not a
    single array or number with a gradient.
    """
    *others, total = numbers
    if len(box.tensors) != 1 or total.kind != "grad":
        return numbers

    def share(key: str, entries: np.ndarray, caption: str) -> Number:
        return replace(total, key=f"share-{key}", entries=entries.ravel().tolist(), caption=caption)

    (tensor,) = box.tensors
    shares = [
        share(x.id, x.shares[tensor], f"via {x.target.name}") for x in uses if tensor in x.shares
    ]
    rows = _MAP_ROWS if cells.is_heat_map(total) else cells.rows_and_columns(total)[0]
    with np.errstate(all="ignore"):
        known = np.array([x.entries for x in shares])
        rest = np.array(total.entries) - known.sum(0)
        # The scene may be the inside of one use.
        if box.has_other_uses and np.any(np.abs(rest) > 1e-9 * np.abs(known).sum(0)):
            shares.append(share("rest", rest, "elsewhere"))
            rows = _MOST_SHARE_ROWS if cells.is_heat_map(total) else rows
    if len(shares) < 2:
        return numbers
    fits = len(shares) <= _MOST_SHARES and rows * len(shares) <= _MOST_SHARE_ROWS
    return [*others, *(shares if fits else ()), replace(total, caption=_SUM)]
