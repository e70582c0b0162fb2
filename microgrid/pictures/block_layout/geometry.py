"""Rectangles and lines on a page, in points. y grows downward."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

Point = tuple[float, float]
Size = tuple[float, float]  # width and height
Segment = tuple[Point, Point]


class Rect(NamedTuple):
    """An upright rectangle on the page."""

    left: float
    top: float
    right: float
    bottom: float

    @classmethod
    def at(cls, x: float, y: float, size: Size) -> Rect:
        """Make a rectangle of this size with its centre at (x, y)."""
        return cls(x - size[0] / 2, y - size[1] / 2, x + size[0] / 2, y + size[1] / 2)

    @classmethod
    def around(cls, rects: Iterable[Rect]) -> Rect:
        """Make the smallest rectangle that holds all of `rects`."""
        lefts, tops, rights, bottoms = zip(*rects)
        return cls(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def x(self) -> float:
        return (self.left + self.right) / 2

    @property
    def y(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def centre(self) -> Point:
        return self.x, self.y

    @property
    def size(self) -> Size:
        return self.right - self.left, self.bottom - self.top

    def moved(self, x: float, y: float) -> Rect:
        return Rect(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def grown(self, margin: float) -> Rect:
        return Rect(
            self.left - margin, self.top - margin, self.right + margin, self.bottom + margin
        )

    def mirrored(self) -> Rect:
        """Return the rectangle reflected in the line x = 0."""
        return Rect(-self.right, self.top, -self.left, self.bottom)

    def transposed(self) -> Rect:
        """Return the rectangle with x and y swapped."""
        return Rect(self.top, self.left, self.bottom, self.right)

    def overlaps(self, other: Rect) -> bool:
        is_level = self.top < other.bottom and other.top < self.bottom
        return is_level and self.left < other.right and other.left < self.right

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
    return (
        _side(first, second[0]) * _side(first, second[1]) < 0
        and _side(second, first[0]) * _side(second, first[1]) < 0
    )


def between(start: Point, end: Point, share: float) -> Point:
    """Return the point that lies the fraction `share` of the way from `start` to `end`."""
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def clamped(number: float, low: float, high: float) -> float:
    return min(max(number, low), high)


def _side(segment: Segment, point: Point) -> float:
    """Return a number whose sign tells on which side of the segment's line a point lies."""
    (x0, y0), (x1, y1) = segment
    return (x1 - x0) * (point[1] - y0) - (y1 - y0) * (point[0] - x0)
