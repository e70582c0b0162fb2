"""Coordinates for a plan's boxes: across or down, in one row or winding through several."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from microgrid.pictures.block_layout.geometry import Rect, Size, clamped
from microgrid.pictures.block_layout.plan import Arrow, Group, Plan
from microgrid.scene.scene import Box

NOTEBOOK_WIDTH = 905  # points across: text of 16 px keeps 11 in a notebook's cell of 848
_CLUSTER = (620, 860)  # the longest that a cluster in a column grows: down, and across
_FULL_SHELF = NOTEBOOK_WIDTH - 60  # of shared weights; more go on the row's other side
_ROW_LENGTHS = range(500, 1700, 50)

_STACK_GAP, _ARROW, _ROW_GAP, _CLUSTER_GAP = 12, 28, 44, 8


class Wrapping(NamedTuple):
    """How a plan's columns are split into rows, and which way the rows run."""

    plan: Plan
    rows: Sequence[Sequence[int]]  # of the plan's columns
    is_down: bool
    is_reversed: bool = False

    @property
    def is_awkward(self) -> bool:
        """Whether a row ends in the middle of a loop."""
        spans = self.plan.shared.values()
        return any(row[0] in span[1:] for row in self.rows for span in spans)


class Arrangement(NamedTuple):
    """The rectangle of each box, and of each group of boxes."""

    boxes: dict[Box, Rect]
    groups: dict[Group, Rect]  # a group of one has the rectangle of its box


def candidates(
    plans: Sequence[Plan], sizes: Mapping[Box, Size], labels: Mapping[Arrow, Size]
) -> Iterator[tuple[Wrapping, Arrangement]]:
    """Yield each wrapping of the plans that is worth trying, with its arrangement.

    `sizes` has the size of each box, and `labels` that of each arrow's label.
    """
    for is_down, plan in product((False, True), plans):
        page = _Page(plan, sizes, labels, is_down)
        for rows in page.row_splits():
            yield Wrapping(plan, rows, is_down), page.arrangement(rows)


def straight(plan: Plan, direction: str) -> Wrapping:
    """Return a Wrapping that puts all the plan's columns in one row, in a direction like "LR"."""
    places = [i for i, column in enumerate(plan.columns) if column.stack]
    return Wrapping(plan, [places], direction in ("TB", "BT"), direction in ("RL", "BT"))


def arrange(
    wrapping: Wrapping, sizes: Mapping[Box, Size], labels: Mapping[Arrow, Size]
) -> Arrangement:
    """Return the rectangle of each box and group, with the columns in `wrapping`'s rows."""
    page = _Page(wrapping.plan, sizes, labels, wrapping.is_down)
    return page.arrangement(wrapping.rows, wrapping.is_reversed)


class _Page:
    """The arithmetic of arranging one plan.

    Everything here runs left to right. For a page that runs down, sizes are transposed on the way
    in, and rectangles on the way out.
    """

    def __init__(
        self,
        plan: Plan,
        sizes: Mapping[Box, Size],
        labels: Mapping[Arrow, Size],
        is_down: bool,
    ) -> None:
        self.plan, self.is_down = plan, is_down
        self.sizes = {box: (h, w) if is_down else (w, h) for box, (w, h) in sizes.items()}
        self.labels = {arrow: (h, w) if is_down else (w, h) for arrow, (w, h) in labels.items()}
        self.places = [i for i, column in enumerate(plan.columns) if column.stack]
        self.contents = {group: self._pack_cluster(group) for group in plan.groups}
        self.widths = {i: _bounds(self._column(i)).size[0] for i in self.places}
        self.gaps = {i: self._gap_before(i) for i in self.places}

    def row_splits(self) -> Iterator[list[list[int]]]:
        """Yield the different ways to split the columns into rows, starting with a single row."""
        seen = [[self.places]]
        yield seen[0]
        for length in _ROW_LENGTHS:
            rows, used = [list[int]()], 0.0
            for i in self.places:
                used += self.gaps[i] + self.widths[i]
                if used > length and rows[-1]:
                    rows.append([])
                    used = self.widths[i]
                rows[-1].append(i)
            if rows not in seen:
                seen.append(rows)
                yield rows

    def _winding(self, rows: Sequence[Sequence[int]]) -> dict[Group, Rect]:
        """Return each group's rectangle, with the rows of columns winding down like a snake.

        Each row starts beneath the end of the one before, and runs the other way.
        """
        placed: dict[Group, Rect] = {}
        for turn, row in enumerate(rows):
            rects, x, y = self._row(row, is_first=turn == 0), 0.0, 0.0
            if turn % 2:
                rects = {group: rect.mirrored() for group, rect in rects.items()}
            if placed:
                end, start = (self.plan.columns[i].stack[0] for i in (rows[turn - 1][-1], row[0]))
                x = placed[end].x - rects[start].x
                pairs = product(placed.values(), (rect.moved(x, 0) for rect in rects.values()))
                y = max(
                    upper.bottom - lower.top for upper, lower in pairs if _is_over(upper, lower)
                )
                y += max(_ROW_GAP, self._room(self.plan.columns[row[0] - 1].stack))
            placed |= {group: rect.moved(x, y) for group, rect in rects.items()}
        return placed

    def arrangement(self, rows: Sequence[Sequence[int]], is_reversed: bool = False) -> Arrangement:
        """Return the rectangle of each box and group for these rows, in the page's direction."""
        groups = self._winding(rows)
        if is_reversed:
            groups = {group: rect.mirrored() for group, rect in groups.items()}
        boxes = {
            box: rect.moved(cluster.x, cluster.y)
            for group, cluster in groups.items()
            for box, rect in self.contents[group].items()
        }
        if self.is_down:
            boxes = {box: rect.transposed() for box, rect in boxes.items()}
            groups = {group: rect.transposed() for group, rect in groups.items()}
        return Arrangement(boxes, groups)

    def _row(self, row: Sequence[int], is_first: bool) -> dict[Group, Rect]:
        """Return each group's rectangle in one row of columns, shared weights included."""
        rects, x, middles = dict[Group, Rect](), 0.0, {}
        for i in row:
            middles[i] = x + self.gaps[i] + self.widths[i] / 2
            x = middles[i] + self.widths[i] / 2
            column = self._column(i, is_entered_from_above=i == row[0] and not is_first)
            rects |= {group: rect.moved(middles[i], 0) for group, rect in column.items()}
        spans = {group: span for group, span in self.plan.shared.items() if span[0] in row}
        reaches = {g: (middles[s[0]], middles[min(s[-1], row[-1])]) for g, s in spans.items()}
        # `taken` has how far the shared weights reach so far, above (−1) and below (1) the row.
        bounds, taken = _bounds(rects), {-1: -math.inf, 1: -math.inf}
        for group in sorted(reaches, key=lambda group: sum(reaches[group])):
            (start, end), (width, height) = reaches[group], self._size(group)
            away = 1 if self.plan.is_beneath(group) else -1
            if taken[away] + width - bounds.left > _FULL_SHELF and taken[-away] < taken[away]:
                away = -away
            edge = bounds.bottom if away == 1 else bounds.top
            x = max((start + end) / 2, taken[away] + _STACK_GAP + width / 2)
            gap = self._room([group]) + _fan(end - start - width)
            rects[group] = Rect.at(x, edge + away * (gap + height / 2), (width, height))
            taken[away] = rects[group].right
        return rects

    def _column(self, place: int, is_entered_from_above: bool = False) -> dict[Group, Rect]:
        """Return each group's rectangle in column `place`, with (0, 0) on the row's axis.

        If `is_entered_from_above`, the inputs above and below a lone step change sides.
        """
        column = self.plan.columns[place]
        rects, top = dict[Group, Rect](), 0.0
        for group in column.stack:
            if shelf := column.inner.get(group):
                top += self._room(shelf) + max(self._size(x)[1] for x in shelf)
                rects |= self._shelf(shelf, top, -1)
            size = self._size(group)
            rects[group] = Rect.at(0, top + size[1] / 2, size)
            top = rects[group].bottom + _STACK_GAP
        axis = Rect.around(rects[group] for group in column.middle or column.stack).y
        rects = {group: rect.moved(0, -axis) for group, rect in rects.items()}
        stack, above, below = _bounds(rects), column.above, column.below
        if is_entered_from_above and len(column.stack) == 1:
            above, below = below, above
        return rects | self._shelf(above, stack.top, -1) | self._shelf(below, stack.bottom, 1)

    def _shelf(self, shelf: Sequence[Group], edge: float, away: int) -> dict[Group, Rect]:
        """Return rectangles for groups in a line, above (`away` = −1) or below (1) y = `edge`."""
        sizes, gap = list(map(self._size, shelf)), self._room(shelf)
        places = zip(shelf, sizes, _in_line([width for width, _ in sizes], _STACK_GAP))
        return {g: Rect.at(x, edge + away * (gap + size[1] / 2), size) for g, size, x in places}

    def _gap_before(self, place: int) -> float:
        """Return the width that arrows and their labels need before a column."""
        stacks = [column.stack for column in self.plan.columns[max(place - 1, 0) : place + 1]]
        if place == self.places[0]:
            return 0
        near = [
            size[0] for (g, box), size in self.labels.items() if g in stacks[0] and box in stacks[1]
        ]
        spread = max(sum(self._size(group)[1] for group in stack[1:]) for stack in stacks)
        return max(_ARROW, max(near, default=0) + _ARROW / 2) + _fan(spread)

    def _room(self, groups: Sequence[Group]) -> float:
        """Return the height that these groups' arrows and labels need, above or below them."""
        arrows = self.labels.items()
        sizes = [size[1] for ends, size in arrows if any(end in groups for end in ends)]
        return max(_ARROW, max(sizes, default=0) + _ARROW / 2)

    def _size(self, group: Group) -> Size:
        """Return a group's size, with a margin if it is a cluster of several boxes."""
        margin = _CLUSTER_GAP if len(group) > 1 else 0
        return Rect.around(self.contents[group].values()).grown(margin).size

    def _pack_cluster(self, group: Group) -> dict[Box, Rect]:
        """Return a rectangle for each box of a group, around (0, 0).

        Shared weights are packed in rows, and other boxes in columns.
        """
        if group in self.plan.shared:
            return _packed({box: self.sizes[box] for box in group}, NOTEBOOK_WIDTH)
        turned = {box: (self.sizes[box][1], self.sizes[box][0]) for box in group}
        return {
            box: rect.transposed() for box, rect in _packed(turned, _CLUSTER[self.is_down]).items()
        }


def _packed(sizes: Mapping[Box, Size], longest: float) -> dict[Box, Rect]:
    """Return a rectangle for each box, packed in order around (0, 0) in rows about `longest`."""
    boxes = list(sizes)
    count = math.ceil(sum(width + _CLUSTER_GAP for width, _ in sizes.values()) / longest)
    each = math.ceil(len(boxes) / count)
    rows = [boxes[start : start + each] for start in range(0, len(boxes), each)]
    heights = [max(sizes[box][1] for box in row) for row in rows]
    return {
        box: Rect.at(x, y, sizes[box])
        for row, y in zip(rows, _in_line(heights, _CLUSTER_GAP))
        for box, x in zip(row, _in_line([sizes[box][0] for box in row], _CLUSTER_GAP))
    }


def _in_line(lengths: Sequence[float], gap: float) -> list[float]:
    """Return the centres of things of these lengths, when they stand in a line around 0."""
    ends = [0, *accumulate(length + gap for length in lengths)]
    return [(start + end - ends[-1]) / 2 for start, end in pairwise(ends)]


def _fan(spread: float) -> float:
    """Return the extra gap that arrows need to fan out over the distance `spread`."""
    return clamped(spread / 7, 0, 2 * _ARROW)


def _is_over(upper: Rect, lower: Rect) -> bool:
    """Whether two rectangles overlap or nearly overlap, seen from above."""
    return upper.left < lower.right + _ROW_GAP and lower.left < upper.right + _ROW_GAP


def _bounds(rects: Mapping[Group, Rect]) -> Rect:
    return Rect.around(rects.values())
