"""Coordinates for a plan's boxes: across or down, in one row or winding through several."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from microgrid.pictures.block_layout.geometry import Rect, Size, clamped
from microgrid.pictures.block_layout.plan import Arrow, Group, Plan
from microgrid.pictures.labels import T, in_rows
from microgrid.scene.scene import Box

NOTEBOOK_WIDTH = 905  # points across: text of 16 px keeps 11 in a notebook's cell of 848
_CLUSTER = (620, 860)  # the longest that a cluster in a column grows: down, and across
_FULL_SHELF = NOTEBOOK_WIDTH - 60  # of shared weights; more go on the row's other side
_ROW_LENGTHS = range(500, 1700, 50)

_STACK_GAP, _ARROW, _ROW_GAP, _CLUSTER_GAP = 12, 28, 44, 8

Rows = list[list[int]]  # of a plan's columns


class Sizes(NamedTuple):
    """The measured size of each box, each arrow's label and the footer, in points."""

    boxes: dict[Box, Size]
    labels: dict[Arrow, Size]
    footer: Size


class Page:
    """The arithmetic of arranging one plan, in a `direction` such as "LR".

    Everything here runs left to right. For a page that runs down, sizes are transposed on the way
    in, and rectangles on the way out.
    """

    def __init__(self, plan: Plan, direction: str, sizes: Sizes) -> None:
        self.plan, self.direction, self.sizes = plan, direction, sizes
        self.is_down = direction in ("TB", "BT")
        self.contents = {group: self._pack(group) for group in plan.groups}
        self._sizes = {x: self._turned(_outline(self.contents[x]).size) for x in plan.groups}
        self._labels = {arrow: self._turned(size) for arrow, size in sizes.labels.items()}
        self._columns = {i: self._column(i) for i in plan.places}
        self._widths = {i: _bounds(column).size[0] for i, column in self._columns.items()}
        self._gaps = {i: self._gap_before(i) for i in plan.places}

    def row_splits(self) -> list[Rows]:
        """List the different ways to split the columns into rows, starting with a single row."""
        splits = [[self.plan.places]]
        for length in _ROW_LENGTHS:
            rows, used = [list[int]()], 0.0
            for i in self.plan.places:
                used += self._gaps[i] + self._widths[i]
                if used > length and rows[-1]:
                    rows.append([])
                    used = self._widths[i]
                rows[-1].append(i)
            if rows not in splits:
                splits.append(rows)
        return splits

    def arrange(self, rows: Rows) -> dict[Group, Rect]:
        """Return each group's rectangle, with the rows of columns winding down like a snake.

        Each row starts beneath the end of the one before, and runs the other way.
        """
        placed: dict[Group, Rect] = {}
        for turn, row in enumerate(rows):
            rects, x, y = self._row(row, is_first=turn == 0), 0.0, 0.0
            if turn % 2 or self.direction in ("RL", "BT"):  # which have just one row
                rects = {group: rect.mirrored() for group, rect in rects.items()}
            if placed:
                end, start = (self.plan.columns[i].stack[0] for i in (rows[turn - 1][-1], row[0]))
                x = placed[end].x - rects[start].x
                pairs = product(placed.values(), moved(rects, x, 0).values())
                y = max(
                    upper.bottom - lower.top for upper, lower in pairs if _is_over(upper, lower)
                )
                y += max(_ROW_GAP, self._room(self.plan.columns[row[0] - 1].stack))
            placed |= moved(rects, x, y)
        return {x: rect.transposed() for x, rect in placed.items()} if self.is_down else placed

    def _row(self, row: Sequence[int], is_first: bool) -> dict[Group, Rect]:
        """Return each group's rectangle in one row of columns, shared weights included."""
        rects, x, middles = dict[Group, Rect](), 0.0, {}
        for i in row:
            middles[i] = x + self._gaps[i] + self._widths[i] / 2
            x = middles[i] + self._widths[i] / 2
            # A later row is entered from above, so its first column makes way.
            column = self._columns[i] if rects or is_first else self._column(i, is_turned=True)
            rects |= moved(column, middles[i], 0)
        spans = {group: span for group, span in self.plan.shared.items() if span[0] in row}
        reaches = {g: (middles[s[0]], middles[min(s[-1], row[-1])]) for g, s in spans.items()}
        # `taken` has how far the shared weights reach so far, above (−1) and below (1) the row.
        bounds, taken = _bounds(rects), {-1: -math.inf, 1: -math.inf}
        for group in sorted(reaches, key=lambda group: sum(reaches[group])):
            (start, end), (width, height) = reaches[group], self._sizes[group]
            away = 1 if self.plan.is_beneath(group) else -1
            if taken[away] + width - bounds.left > _FULL_SHELF and taken[-away] < taken[away]:
                away = -away
            edge = bounds.bottom if away == 1 else bounds.top
            x = max((start + end) / 2, taken[away] + _STACK_GAP + width / 2)
            gap = self._room([group]) + _fan(end - start - width)
            rects[group] = Rect.at(x, edge + away * (gap + height / 2), (width, height))
            taken[away] = rects[group].right
        return rects

    def _column(self, place: int, is_turned: bool = False) -> dict[Group, Rect]:
        """Return each group's rectangle in column `place`, with (0, 0) on the row's axis.

        If `is_turned`, the inputs above and below a lone step change sides.
        """
        column = self.plan.columns[place]
        rects, top = dict[Group, Rect](), 0.0
        for group in column.stack:
            if shelf := column.inner[group]:
                top += self._room(shelf) + max(self._sizes[x][1] for x in shelf)
                rects |= self._shelf(shelf, top, -1)
            size = self._sizes[group]
            rects[group] = Rect.at(0, top + size[1] / 2, size)
            top = rects[group].bottom + _STACK_GAP
        axis = Rect.around(rects[group] for group in column.middle or column.stack).y
        rects = moved(rects, 0, -axis)
        stack, above, below = _bounds(rects), column.above, column.below
        if is_turned and len(column.stack) == 1:
            above, below = below, above
        return rects | self._shelf(above, stack.top, -1) | self._shelf(below, stack.bottom, 1)

    def _shelf(self, shelf: Sequence[Group], edge: float, away: int) -> dict[Group, Rect]:
        """Return rectangles for groups in a line, above (`away` = −1) or below (1) y = `edge`."""
        y, line = edge + away * self._room(shelf), _in_line(shelf, self._sizes, _STACK_GAP)
        return {group: rect.moved(0, y + away * rect.bottom) for group, rect in line.items()}

    def _gap_before(self, place: int) -> float:
        """Return the width that arrows and their labels need before a column."""
        if place == self.plan.places[0]:
            return 0
        stacks = self.plan.columns[place - 1].stack, self.plan.columns[place].stack
        near = [self._labels[arrow][0] for arrow in product(*stacks) if arrow in self._labels]
        spread = max(sum(self._sizes[group][1] for group in stack[1:]) for stack in stacks)
        return _arrow_for(near) + _fan(spread)

    def _room(self, groups: Sequence[Group]) -> float:
        """Return the height that these groups' arrows and labels need, above or below them."""
        ends = set(groups)
        return _arrow_for(size[1] for x, size in self._labels.items() if not ends.isdisjoint(x))

    def _turned(self, size: Size) -> Size:
        """Return a size as (along the page's direction, across it)."""
        return size[::-1] if self.is_down else size

    def _pack(self, group: Group) -> dict[Box, Rect]:
        """Return a rectangle for each box of a group, around (0, 0), as it will be on the page.

        Shared weights are packed along the page's direction, and other boxes across it.
        """
        is_shared = group in self.plan.shared
        longest = NOTEBOOK_WIDTH if is_shared else _CLUSTER[self.is_down]
        if is_shared != self.is_down:
            return _packed(group, self.sizes.boxes, longest)
        turned = {box: self.sizes.boxes[box][::-1] for box in group}
        return {box: rect.transposed() for box, rect in _packed(group, turned, longest).items()}


def moved(rects: Mapping[T, Rect], x: float, y: float) -> dict[T, Rect]:
    """Return rectangles that have all been moved by (x, y)."""
    return {key: rect.moved(x, y) for key, rect in rects.items()}


def _packed(boxes: Group, sizes: Mapping[Box, Size], longest: float) -> dict[Box, Rect]:
    """Return a rectangle for each box, packed in order around (0, 0) in rows about `longest`."""
    count = math.ceil(sum(sizes[box][0] + _CLUSTER_GAP for box in boxes) / longest)
    rects, top = dict[Box, Rect](), 0.0
    for row in in_rows(list(boxes), math.ceil(len(boxes) / count)):
        line = _in_line(row, sizes, _CLUSTER_GAP)
        rects |= moved(line, 0, top - _bounds(line).top)
        top = _bounds(rects).bottom + _CLUSTER_GAP
    return moved(rects, 0, -_bounds(rects).y)


def _in_line(things: Sequence[T], sizes: Mapping[T, Size], gap: float) -> dict[T, Rect]:
    """Return a rectangle for each thing, when they stand side by side around (0, 0)."""
    ends = [0, *accumulate(sizes[x][0] + gap for x in things)]
    middles = ((start + end - ends[-1]) / 2 for start, end in pairwise(ends))
    return {x: Rect.at(middle, 0, sizes[x]) for x, middle in zip(things, middles)}


def _outline(boxes: Mapping[Box, Rect]) -> Rect:
    """Return the rectangle of a group, with a margin if it is a cluster of several boxes."""
    return _bounds(boxes).grown(_CLUSTER_GAP if len(boxes) > 1 else 0)


def _arrow_for(labels: Iterable[float]) -> float:
    """Return the length of an arrow that has room beside it for labels of these lengths."""
    return max(_ARROW, max(labels, default=0) + _ARROW / 2)


def _fan(spread: float) -> float:
    """Return the extra gap that arrows need to fan out over the distance `spread`."""
    return clamped(spread / 7, 0, 2 * _ARROW)


def _is_over(upper: Rect, lower: Rect) -> bool:
    """Whether two rectangles overlap or nearly overlap, seen from above."""
    return upper.left < lower.right + _ROW_GAP and lower.left < upper.right + _ROW_GAP


def _bounds(rects: Mapping[T, Rect]) -> Rect:
    return Rect.around(rects.values())
