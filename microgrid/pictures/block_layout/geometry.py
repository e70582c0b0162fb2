"""Rectangles and lines on a page, in points. Axis 0 runs across, and axis 1 runs down."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

Point = tuple[float, float]
Size = tuple[float, float]  # width and height
Segment = tuple[Point, Point]


class Rect(NamedTuple):
    """An upright rectangle. Along an axis, it runs from `rect[axis]` to `rect[axis + 2]`."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def at(cls, x: float, y: float, size: Size) -> Rect:
        """Make a rectangle of this size with its centre at (x, y)."""
        across, down = size[0] / 2, size[1] / 2
        return cls(x - across, y - down, x + across, y + down)

    @classmethod
    def around(cls, rects: Iterable[Rect]) -> Rect:
        """Make the smallest rectangle that holds all of `rects`."""
        lefts, tops, rights, bottoms = zip(*rects)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def centre(self) -> Point:
        return (self.left + self.right) / 2, (self.top + self.bottom) / 2

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    def moved(self, x: float, y: float) -> Rect:
        return Rect(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def grown(self, margin: float) -> Rect:
        return Rect(
            self.left - margin, self.top - margin, self.right + margin, self.bottom + margin
        )

    def transposed(self) -> Rect:
        """Return the rectangle with x and y swapped."""
        return Rect(self.top, self.left, self.bottom, self.right)

    def distance(self, other: Rect, axis: int) -> float:
        """Return the gap between two rectangles along an axis, or less than 0 if there is none."""
        return max(self[axis] - other[axis + 2], other[axis] - self[axis + 2])

    def nearest(self, point: Point) -> Point:
        """Return the point of the rectangle that is nearest to `point`."""
        return clamped(point[0], self.left, self.right), clamped(point[1], self.top, self.bottom)

    def overlaps(self, other: Rect) -> bool:
        return self.distance(other, 0) < 0 and self.distance(other, 1) < 0

    def is_cut_by(self, segment: Segment) -> bool:
        """Whether a line segment passes through the inside of the rectangle."""
        (x0, y0), (x1, y1) = segment
        left, top, right, bottom = self
        if (x0 <= left and x1 <= left) or (x0 >= right and x1 >= right):
            return False
        if (y0 <= top and y1 <= top) or (y0 >= bottom and y1 >= bottom):
            return False
        sides = [_side(segment, (x, y)) for x in (left, right) for y in (top, bottom)]
        return min(sides) < 0 < max(sides)


def cross(first: Segment, second: Segment) -> bool:
    """Whether two line segments cross, and do not merely touch."""
    (a, b), (c, d) = first, second
    return _side(first, c) * _side(first, d) < 0 and _side(second, a) * _side(second, b) < 0


def run_together(first: Segment, second: Segment, within: float) -> bool:
    """Whether two horizontal or two vertical segments run side by side, nearer than `within`."""
    (a, b), (c, d) = first, second
    for along, across in ((0, 1), (1, 0)):
        if a[across] == b[across] and c[across] == d[across]:
            ours, theirs = (a[along], b[along]), (c[along], d[along])
            overlap = min(ours) < max(theirs) and min(theirs) < max(ours)
            return overlap and abs(a[across] - c[across]) < within
    return False


def between(start: Point, end: Point, share: float) -> Point:
    """Return the point that lies the fraction `share` of the way from `start` to `end`."""
    (x0, y0), (x1, y1) = start, end
    return x0 + (x1 - x0) * share, y0 + (y1 - y0) * share


def clamped(number: float, low: float, high: float) -> float:
    return min(max(number, low), high)


def _side(segment: Segment, point: Point) -> float:
    """Return a number whose sign tells on which side of the segment's line a point lies."""
    (x0, y0), (x1, y1) = segment
    return (x1 - x0) * (point[1] - y0) - (y1 - y0) * (point[0] - x0)
