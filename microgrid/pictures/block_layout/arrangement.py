"""Coordinates for a plan's boxes: across or down, in one row or winding through several.

All of it comes from one move, `Page.line`, which sets parts one after another, as close as their
arrows allow. Groups make a shelf, shelves make a column, columns a row, and rows the picture.
"""

import math
from collections.abc import Iterable
from itertools import pairwise, product
from statistics import fmean
from typing import NamedTuple

from microgrid.pictures.block_layout.geometry import Rect, Size
from microgrid.pictures.block_layout.plan import Arrow, Group, Plan, Shelf
from microgrid.scene.scene import Box

Part = dict[Group, Rect]  # with a cluster come its boxes, each as a group of one
Rows = list[int]  # the index of the column that starts each row

_CLUSTER = (860, 620)  # the longest that a line of boxes in a cluster grows: across, and down
_ROW_LENGTHS = range(500, 1700, 50)
_GAP, _CLUSTER_MARGIN = 12, 8
_ARROW = 28  # the shortest
_ROOM = 36  # between rows, and beside a part that slides past another
_FAN = 4  # an arrow needs one more point of length for this many that it goes sideways
_MOST_FAN = 44  # the most length that it gains in that way


class Sizes(NamedTuple):
    """The measured size of each box, each arrow's label and the footer, in points."""

    boxes: dict[Box, Size]
    labels: dict[Arrow, Size]  # (0, 0) for an arrow with no label
    footer: Size


class Page:
    """Arranges a plan's boxes, at given sizes, in rows that start in a direction such as "LR"."""

    def __init__(self, plan: Plan, sizes: Sizes, direction: str) -> None:
        self.plan, self.sizes, self.direction = plan, sizes, direction
        self.along, self.across = (1, 0) if direction in ("TB", "BT") else (0, 1)
        self._labels = {ends[::way]: x for ends, x in sizes.labels.items() for way in (1, -1)}
        self._columns = list(map(self._column, plan.columns))

    def wrappings(self) -> list[Rows]:
        """List the different ways to split the columns into rows, starting with a single row."""
        found, straight = [[0]], self.arrange([0])
        bounds = [_bounds(straight, column) for column in self._columns]
        for length in _ROW_LENGTHS:
            rows = [0]
            for i in range(1, len(bounds)):
                if bounds[i][self.along + 2] - bounds[rows[-1]][self.along] > length:
                    rows.append(i)
            if rows not in found:
                found.append(rows)
        return found

    def arrange(self, rows: Rows) -> Part:
        """Return every rectangle, with the rows winding like a snake.

        Each row starts beside the end of the one before, and runs the other way.
        """
        parts, turn, way = [], 0.0, -1 if self.direction in ("RL", "BT") else 1
        for start, end in pairwise([*rows, None]):
            columns = self._columns[start:end]
            row = self.line(columns[::way], self.along, _ARROW, columns[0], turn)
            parts.append(self._with_weights(row))
            turn, way = _bounds(row, columns[-1]).centre[self.along], -way
        return self.line(parts, self.across, _ROOM)

    def line(
        self,
        parts: Iterable[Part],
        axis: int,
        gap: float = _GAP,
        anchors: Iterable[Group] = (),
        at: float = 0,
    ) -> Part:
        """Join parts one after another along an axis, with at least `gap` between them.

        Each part slides up to the line, until its boxes or its arrows need more room. The middle
        of the `anchors`, or else of the whole line, comes to `at`.
        """
        line, last = Part(), Part()
        for part in filter(None, parts):
            overlaps = (
                line[a][axis + 2] - part[b][axis]
                for a, b in product(line, part)
                if (a, b) in self._labels or line[a].distance(part[b], 1 - axis) < _ROOM
            )
            lengths = (
                _arrow_length(last[a], part[b], self._labels[a, b], axis)
                for a, b in self._labels.keys() & product(last, part)
            )
            line |= _moved(part, axis, max(overlaps, default=0) + max([gap, *lengths]))
            last = part
        return _moved(line, axis, at - _bounds(line, anchors or line).centre[axis])

    def _with_weights(self, row: Part) -> Part:
        """Return a row with the shared weights that it is first to use.

        They stand above it, or beneath it if their uses are beneath its axis.
        """
        users = self.plan.users
        uses = {x: row.keys() & users[x] for x in self.plan.shared if users[x][0] in row}
        middles = {x: _bounds(row, uses[x]).centre for x in uses}
        sides: list[Shelf] = [[], []]
        for weight in sorted(uses, key=lambda x: middles[x][self.along]):
            sides[middles[weight][self.across] > _GAP].append(weight)
        above, beneath = (
            self._shelf(side, fmean(middles[x][self.along] for x in side)) if side else {}
            for side in sides
        )
        return self.line([above, row, beneath], self.across)

    def _column(self, stack: list[Group]) -> Part:
        """Return a stack of groups with their shelves, centred on the row's axis."""
        plan = self.plan
        shelves = [shelf for x in stack for shelf in (plan.above[x], [x], plan.below[x]) if shelf]
        anchors = plan.axis.intersection(stack)
        return self.line(map(self._shelf, shelves), self.across, anchors=anchors)

    def _shelf(self, shelf: Shelf, at: float = 0) -> Part:
        """Return groups side by side, with their middle at `at`."""
        return self.line(map(self._group, shelf), self.along, at=at)

    def _group(self, group: Group) -> Part:
        """Return a group around (0, 0). A cluster stands across its row, unless it is shared."""
        sizes = self.sizes.boxes
        boxes: list[Part] = [{(box,): Rect.at(0, 0, sizes[box])} for box in group]
        if len(boxes) == 1:
            return boxes[0]
        axis = self.along if group in self.plan.shared else self.across
        count = math.ceil(sum(sizes[box][axis] + _GAP for box in group) / _CLUSTER[axis])
        each = math.ceil(len(group) / count)
        lines = (self.line(boxes[i : i + each], axis) for i in range(0, len(group), each))
        inside = self.line(lines, 1 - axis)
        return inside | {group: _bounds(inside, inside).grown(_CLUSTER_MARGIN)}


def _arrow_length(first: Rect, second: Rect, label: Size, axis: int) -> float:
    """Return the length along an axis that an arrow needs, for its label and for its slant."""
    sideways = abs(first.centre[1 - axis] - second.centre[1 - axis])
    return max(_ARROW, label[axis] + _ARROW / 2) + min(sideways / _FAN, _MOST_FAN)


def _moved(part: Part, axis: int, distance: float) -> Part:
    """Return a part that is moved by `distance` along an axis."""
    shift = (0, distance) if axis else (distance, 0)
    return {group: rect.moved(*shift) for group, rect in part.items()}


def _bounds(part: Part, groups: Iterable[Group]) -> Rect:
    """Return the rectangle around some of a part's groups."""
    return Rect.around(map(part.__getitem__, groups))
