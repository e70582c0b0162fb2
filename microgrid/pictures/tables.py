"""Setting out a box's numbers as rows, grids and heat maps."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from microgrid.pictures import cells
from microgrid.pictures.labels import (
    Cell,
    box_cell,
    empty_cell,
    patch_cell,
    rule_cell,
    table_cell,
    text_cell,
)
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

    def shown(self, numbers: Iterable[Number]) -> list[Number]:
        """Return the numbers that the style shows: none if `numbers` is off.

        If `grads` is off, only values and parameters are kept.
        """
        if not self.style.numbers:
            return []
        return [n for n in numbers if self.style.grads or n.kind in ("parameter", "value")]

    def texts(self, number: Number, padding: int = 1, margin: int = 0) -> Row:
        """Build a cell for each entry of a number, or for the range of a heat map."""
        texts = cells.cell_texts(number, self.style.digits)
        return [self._text(number, name, text, padding, margin) for name, text in texts.items()]

    def table(self, numbers: Sequence[Number]) -> Cell:
        """Build a table of numbers, one beneath another. Grids of one width share their columns."""
        grids = [number for number in numbers if not cells.is_heat_map(number)]
        across = max((cells.rows_and_columns(number)[1] for number in grids), default=1)
        beside = [number for number in numbers if number.caption and not _is_headed(number)]
        captioned, maps_captioned = bool(beside), any(map(cells.is_heat_map, beside))
        rows: list[Row] = []
        for before, number in zip([None, *numbers], numbers):
            caption = one_line(number.caption, _LONGEST_CAPTION)
            if _is_headed(number):
                heading, caption = f"{caption} ({shape_text(number)})", ""
                rows.append(
                    [text_cell(f"{number.id}-caption", heading, MUTED, span=across + captioned)]
                )
            elif before is not None and _is_set_apart(number, before):
                rows.append([rule_cell(RULE, across + captioned)])
            if cells.is_heat_map(number) and not maps_captioned:
                rows += self._heat_map(number, across + captioned)
                continue
            draw = self._heat_map if cells.is_heat_map(number) else self._grid
            for row in draw(number, across):
                if captioned and caption:
                    row.insert(0, text_cell(f"{number.id}-caption", f"{caption} ", MUTED))
                    caption = ""
                elif captioned:
                    row.insert(0, empty_cell(0, 0))
                rows.append(row)
        if grids:
            return table_cell(rows)
        margin = empty_cell(0, 0)  # these take up the room beneath a long title
        return table_cell([[margin, table_cell(rows), margin]])

    def small_maps(self, numbers: Sequence[Number]) -> Cell:
        """Build a compact table, with each array as a small heat map beside its gradient's."""
        lines: list[Cell] = []
        for are_arrays, run in groupby(numbers, lambda number: bool(number.shape)):
            if not are_arrays:
                lines.append(self.table(list(run)))
                continue
            rows: list[Row] = []
            for number in run:
                if number.kind != "grad" or not rows:
                    rows.append([])
                if caption := one_line(number.caption, _LONGEST_CAPTION):
                    rows[-1].append(
                        text_cell(f"{number.id}-caption", f"\u00a0\u00a0{caption}", MUTED)
                    )
                rows[-1].append(self._patches(number, _SMALL_MAP))
            lines += [table_cell([row], spacing=3, side="center") for row in rows]
        return table_cell([[line] for line in lines])

    def _grid(self, number: Number, across: int) -> Iterator[Row]:
        """Yield the rows of an array's digits, for a table that is `across` columns wide."""
        columns = cells.rows_and_columns(number)[1]
        texts = self.texts(number, margin=_COLUMN_GAP if columns > 1 else 0)
        matrix = int(np.prod((number.shape or ())[-2:]))
        for start in range(0, len(texts), columns):
            if start and start % matrix == 0:
                yield [empty_cell(0, 6)]
            row = texts[start : start + columns]
            yield row if columns == across else [table_cell([row], span=across)]

    def _heat_map(self, number: Number, span: int) -> Iterator[Row]:
        """Yield the one row that holds an array's heat map and its range."""
        picture = self._patches(number, _MAP)
        row = [picture, empty_cell(4, picture.height + 3), *self.texts(number)]
        yield [table_cell([row], span=span, side="left")]

    def _patches(self, number: Number, size: tuple[int, int]) -> Cell:
        """Build a heat map of about this size, which is grey while its numbers are hidden."""
        fills = cells.cell_fills(number)
        if number.id in self.frame.pending or self._is_blank(number):
            fills = dict.fromkeys(fills, cells.NO_FILL)
        down, across = cells.patches(number)
        width, height = (int(np.clip(room // n, *_PATCH)) for room, n in zip(size, (across, down)))
        patches = [patch_cell(x, width, height, self.frame.fills.get(x, fills[x])) for x in fills]
        grid = [patches[start : start + across] for start in range(0, len(patches), across)]
        return table_cell(grid, outline=RULE)

    def _is_blank(self, number: Number) -> bool:
        """Whether a number is left for the student to fill in, on a worksheet."""
        return self.style.grads == "blank" and number.kind in ("grad", "local")

    def _text(self, number: Number, name: str, text: str, padding: int, margin: int) -> Cell:
        """Build the cell of one entry: its digits, a blank to fill in, or "?" if it is to come."""
        colour = COLOURS[number.kind]
        if not text:
            return text_cell(name, "", colour, padding=padding, margin=margin)
        if self._is_blank(number):
            return box_cell(*_BLANK, outline=colour, fill="white")
        is_rewritten = name != number.id and name in self.frame.texts
        if name in self.frame.pending or (number.id in self.frame.pending and not is_rewritten):
            return text_cell(name, NOT_YET, MUTED, padding=padding, margin=margin)
        text = self.frame.texts.get(name) or text
        return text_cell(name, text, colour, face_of(number.kind), padding=padding, margin=margin)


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


def with_shares(box: Box, numbers: Sequence[Number], uses: Sequence[Edge]) -> list[Number]:
    """Return an input's `numbers` with each use's share of its gradient added, above the sum.

    No shares are added if there is only one, if there are too many to show, or if the box is not a
    single array or number with a gradient.
    """
    if len(box.tensors) != 1 or not numbers or numbers[-1].kind != "grad":
        return list(numbers)
    (tensor,), (*others, total) = box.tensors, numbers
    shares = {edge.id: edge.shares[tensor].ravel() for edge in uses if tensor in edge.shares}
    captions = {edge.id: f"via {edge.target.name}" for edge in uses}
    with np.errstate(all="ignore"):
        rest = np.array(total.entries) - sum(shares.values())
        noise = 1e-9 * sum(map(np.abs, shares.values()))
    if box.has_other_uses and np.any(np.abs(rest) > noise):  # the scene is the inside of one use
        shares["rest"], captions["rest"] = rest, "elsewhere"
    if len(shares) < 2:
        return list(numbers)
    rows = cells.rows_and_columns(total)[0]
    if cells.is_heat_map(total):
        rows = _MOST_SHARE_ROWS if "rest" in shares else _MAP_ROWS
    if len(shares) > _MOST_SHARES or rows * len(shares) > _MOST_SHARE_ROWS:
        return (
            list(numbers) if cells.is_heat_map(total) else [*others, replace(total, caption=_SUM)]
        )
    parts = [
        replace(total, key=f"share-{name}", entries=share.tolist(), caption=captions[name])
        for name, share in shares.items()
    ]
    return [*others, *parts, replace(total, caption=_SUM)]
