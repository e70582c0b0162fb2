"""A plan on the page: across or down, in one row or winding through several, as fits best."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple

from microgrid.pictures.geometry import Rect, Size, clamped
from microgrid.pictures.plan import MOST_IN_LINE, Arrow, Group, Plan
from microgrid.scene.scene import Box

CELL = 905  # points across: text of 16 px keeps 11 in a notebook's cell of 848
_TRAY = (620, 860)  # the longest that a tray in a column grows: down, and across
_FULL_SHELF = CELL - 60  # of shared weights; the next goes to the other side of the row
_ROW_LENGTHS = range(500, 1700, 50)

_STACK_GAP, _ARROW, _ROW_GAP, _TRAY_GAP = 12, 28, 44, 8


class Course(NamedTuple):
    """The way that a plan's steps run over the page, whatever their sizes."""

    plan: Plan
    rows: Sequence[Sequence[int]]  # of the plan's columns
    is_down: bool
    is_reversed: bool = False
    staggers: bool = False

    @property
    def is_awkward(self) -> bool:
        """Whether a row ends within a loop, or a column is staggered."""
        spans = self.plan.shared.values()
        return self.staggers or any(row[0] in span[1:] for row in self.rows for span in spans)


class Arrangement(NamedTuple):
    boxes: dict[Box, Rect]
    groups: dict[Group, Rect]  # a tray, or the same as the box


def courses(
    plans: Sequence[Plan], sizes: Mapping[Box, Size], labels: Mapping[Arrow, Size]
) -> Iterator[tuple[Course, Arrangement]]:
    """Each course that is worth a try, with its places. `labels` has the size of each arrow's."""
    for staggers, is_down, plan in product((False, True), (False, True), plans):
        if staggers and all(len(column.stack) <= MOST_IN_LINE for column in plan.columns):
            continue
        page = _Page(plan, sizes, labels, is_down, staggers)
        for rows in page.wrappings():
            yield (
                Course(plan, rows, is_down, staggers=staggers),
                page.arrangement(page.winding(rows)),
            )


def straight(plan: Plan, direction: str) -> Course:
    places = [i for i, column in enumerate(plan.columns) if column.stack]
    return Course(plan, [places], direction in ("TB", "BT"), direction in ("RL", "BT"))


def arrange(course: Course, sizes: Mapping[Box, Size], labels: Mapping[Arrow, Size]) -> Arrangement:
    page = _Page(course.plan, sizes, labels, course.is_down, course.staggers)
    return page.arrangement(page.winding(course.rows), course.is_reversed)


class _Page:
    """Everything here runs left to right. A page that is to run down is transposed at both ends."""

    def __init__(
        self,
        plan: Plan,
        sizes: Mapping[Box, Size],
        labels: Mapping[Arrow, Size],
        is_down: bool,
        staggers: bool = False,
    ) -> None:
        self.plan, self.is_down, self.staggers = plan, is_down, staggers
        self.sizes = {box: (h, w) if is_down else (w, h) for box, (w, h) in sizes.items()}
        self.labels = {arrow: (h, w) if is_down else (w, h) for arrow, (w, h) in labels.items()}
        self.places = [i for i, column in enumerate(plan.columns) if column.stack]
        self.contents = {group: self._on_tray(group) for group in plan.groups}
        self.widths = {i: _bounds(self._column(i)).size[0] for i in self.places}
        self.gaps = {i: self._gap_before(i) for i in self.places}

    def wrappings(self) -> Iterator[list[list[int]]]:
        """Ways to share the columns out among rows."""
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

    def winding(self, rows: Sequence[Sequence[int]]) -> dict[Group, Rect]:
        """Each row starts beneath the end of the one before, and runs the other way."""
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

    def arrangement(self, groups: dict[Group, Rect], is_reversed: bool = False) -> Arrangement:
        if is_reversed:
            groups = {group: rect.mirrored() for group, rect in groups.items()}
        boxes = {
            box: rect.moved(tray.x, tray.y)
            for group, tray in groups.items()
            for box, rect in self.contents[group].items()
        }
        if self.is_down:
            boxes = {box: rect.transposed() for box, rect in boxes.items()}
            groups = {group: rect.transposed() for group, rect in groups.items()}
        return Arrangement(boxes, groups)

    def _row(self, row: Sequence[int], is_first: bool) -> dict[Group, Rect]:
        rects, x, middles = dict[Group, Rect](), 0.0, {}
        for i in row:
            middles[i] = x + self.gaps[i] + self.widths[i] / 2
            x = middles[i] + self.widths[i] / 2
            column = self._column(i, is_entered_from_above=i == row[0] and not is_first)
            rects |= {group: rect.moved(middles[i], 0) for group, rect in column.items()}
        spans = {group: span for group, span in self.plan.shared.items() if span[0] in row}
        reaches = {g: (middles[s[0]], middles[min(s[-1], row[-1])]) for g, s in spans.items()}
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
        """Around the point where it crosses the axis."""
        column = self.plan.columns[place]
        sizes = list(map(self._size, column.stack))
        if self.staggers and len(sizes) > MOST_IN_LINE:
            rects = dict(zip(column.stack, _staggered(sizes)))
        else:
            rects, top = {}, 0.0
            for group, size in zip(column.stack, sizes):
                if shelf := column.inner.get(group):
                    top += self._room(shelf) + max(self._size(x)[1] for x in shelf)
                    rects |= self._shelf(shelf, top, -1)
                rects[group] = Rect.at(0, top + size[1] / 2, size)
                top += size[1] + _STACK_GAP
        axis = Rect.around(rects[group] for group in column.middle or column.stack).y
        rects = {group: rect.moved(0, -axis) for group, rect in rects.items()}
        stack, above, below = _bounds(rects), column.above, column.below
        if is_entered_from_above and len(column.stack) == 1:
            above, below = below, above
        return rects | self._shelf(above, stack.top, -1) | self._shelf(below, stack.bottom, 1)

    def _shelf(self, shelf: Sequence[Group], edge: float, away: int) -> dict[Group, Rect]:
        """Side by side, above (−1) or below (1) the level `edge`."""
        sizes, gap = list(map(self._size, shelf)), self._room(shelf)
        places = zip(shelf, sizes, _in_line([width for width, _ in sizes], _STACK_GAP))
        return {g: Rect.at(x, edge + away * (gap + size[1] / 2), size) for g, size, x in places}

    def _gap_before(self, place: int) -> float:
        stacks = [column.stack for column in self.plan.columns[max(place - 1, 0) : place + 1]]
        if place == self.places[0]:
            return 0
        near = [
            size[0] for (g, box), size in self.labels.items() if g in stacks[0] and box in stacks[1]
        ]
        spread = max(sum(self._size(group)[1] for group in stack[1:]) for stack in stacks)
        return max(_ARROW, max(near, default=0) + _ARROW / 2) + _fan(spread)

    def _room(self, groups: Sequence[Group]) -> float:
        """Above or below these, for their arrows, with their labels."""
        arrows = self.labels.items()
        sizes = [size[1] for ends, size in arrows if any(end in groups for end in ends)]
        return max(_ARROW, max(sizes, default=0) + _ARROW / 2)

    def _size(self, group: Group) -> Size:
        margin = _TRAY_GAP if len(group) > 1 else 0
        return Rect.around(self.contents[group].values()).grown(margin).size

    def _on_tray(self, group: Group) -> dict[Box, Rect]:
        """Around the tray's centre, and side by side as their uses are."""
        if group in self.plan.shared:
            return _packed({box: self.sizes[box] for box in group}, CELL)
        turned = {box: (self.sizes[box][1], self.sizes[box][0]) for box in group}
        return {
            box: rect.transposed() for box, rect in _packed(turned, _TRAY[self.is_down]).items()
        }


def _packed(sizes: Mapping[Box, Size], longest: float) -> dict[Box, Rect]:
    """In order, in as few rows as will do, around (0, 0)."""
    boxes = list(sizes)
    count = math.ceil(sum(width + _TRAY_GAP for width, _ in sizes.values()) / longest)
    each = math.ceil(len(boxes) / count)
    rows = [boxes[start : start + each] for start in range(0, len(boxes), each)]
    heights = [max(sizes[box][1] for box in row) for row in rows]
    return {
        box: Rect.at(x, y, sizes[box])
        for row, y in zip(rows, _in_line(heights, _TRAY_GAP))
        for box, x in zip(row, _in_line([sizes[box][0] for box in row], _TRAY_GAP))
    }


def _staggered(sizes: Sequence[Size]) -> list[Rect]:
    """Left and right in turn, like bricks, so that arrows pass through the other side's gaps."""
    x = (max(width for width, _ in sizes) + _ARROW) / 2
    step = (max(height for _, height in sizes) + _ROW_GAP) / 2
    return [Rect.at(x if i % 2 else -x, i * step, size) for i, size in enumerate(sizes)]


def _in_line(lengths: Sequence[float], gap: float) -> list[float]:
    """The centres of things that stand in a line around 0."""
    ends = [0, *accumulate(length + gap for length in lengths)]
    return [(start + end - ends[-1]) / 2 for start, end in pairwise(ends)]


def _fan(spread: float) -> float:
    """The room that arrows need to spread this far."""
    return clamped(spread / 7, 0, 2 * _ARROW)


def _is_over(upper: Rect, lower: Rect) -> bool:
    return upper.left < lower.right + _ROW_GAP and lower.left < upper.right + _ROW_GAP


def _bounds(rects: Mapping[Group, Rect]) -> Rect:
    return Rect.around(rects.values())
