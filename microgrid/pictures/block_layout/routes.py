"""Routing arrows between boxes that have been placed, and finding room for their labels.

An arrow is straight where it can be, and otherwise keeps to a lane between the boxes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse, islice, pairwise, product

from microgrid.pictures.block_layout.geometry import (
    Point,
    Rect,
    Size,
    between,
    clamped,
    cross,
    run_together,
)

Route = list[Point]
Finder = Callable[..., Iterator[Route]]

_CORNER = 13  # of a box, where no arrow starts or ends
_CLEARANCE, _LANE = 4, 6
_BESIDE = 11  # from a box to the nearest lane
_OFFSETS = range(_BESIDE, 30, _LANE)  # from a box to each of its lanes
_LABEL_CLEARANCES = (14, 6)  # from other arrows: what is best, and what will do
_STEEPEST = 4  # sideways for each point forward; a steeper arrow would graze its own box

# What each fault costs, as the points of a detour that would be as bad.
_BEND, _CROSSING, _MISLEADING = 40, 25, 600
_MOST_TRIED = 20


class Router:
    """Routes a picture's arrows one at a time, each around the boxes and the earlier arrows."""

    def __init__(self, boxes: Sequence[Rect]) -> None:
        self._boxes = {box: box.grown(_CLEARANCE) for box in boxes}
        self._routes: dict[tuple[Rect, Rect], Route] = {}  # by source and target
        self._labels: list[Rect] = []
        self.hidden = 0  # how many arrows found no way but behind a box

    def route(self, source: Rect, target: Rect) -> Route:
        """Return the points of the best route between two boxes, and remember it for later ones."""
        obstacles = [
            x.grown(-1) if x in (source, target) else wider for x, wider in self._boxes.items()
        ]

        def is_hidden(route: Route) -> bool:
            return any(box.is_cut_by(segment) for segment in pairwise(route) for box in obstacles)

        def cost(route: Route) -> float:
            return self._cost(route, source, target)

        def clear(find: Finder) -> Iterator[Route]:
            return filterfalse(
                is_hidden, sorted(_both_ways(find, source, target, *self._boxes), key=_length)
            )

        routes = list(clear(_across))
        if all(cost(route) >= _MISLEADING + _length(route) for route in routes):
            routes += islice(clear(_by_level_lanes), _MOST_TRIED)
        direct = [source.nearest(target.centre), target.nearest(source.centre)]
        best = min(routes, key=cost, default=direct)
        self._routes[source, target] = best
        self.hidden += not routes
        return best

    def label(self, route: Route, size: Size, widest: float) -> Rect | None:
        """Reserve and return a free rectangle of this size beside a route, or None if none is.

        The label may not widen the picture past `widest`. Route all the arrows first.
        """
        others = [
            x for other in self._routes.values() if other is not route for x in pairwise(other)
        ]
        taken = [*(box.grown(2) for box in self._boxes), *(x.grown(_LANE) for x in self._labels)]
        extent = self.extent
        free = [
            rect
            for rect in _beside(route, size)
            if Rect.around([extent, rect]).size[0] <= max(widest, extent.size[0])
            and not any(map(rect.overlaps, taken))
            and not any(map(rect.is_cut_by, pairwise(route)))
        ]
        for clearance, rect in product(_LABEL_CLEARANCES, free):
            if not any(map(rect.grown(clearance).is_cut_by, others)):
                self._labels.append(rect)
                return rect
        return None

    @property
    def extent(self) -> Rect:
        """The rectangle around every box, route and label so far."""
        points = (Rect(*point, *point) for route in self._routes.values() for point in route)
        return Rect.around([*self._boxes, *points, *self._labels])

    def _cost(self, route: Route, source: Rect, target: Rect) -> float:
        """Score a route by its length, its bends, and how it meets the arrows that are there.

        Arrows from one box or to one box may share a lane, as that shows no way that is not there.
        Any other merging misleads, and so does an arrowhead on another arrow's tail.
        """
        cost = _length(route)
        for (start, end), other in self._routes.items():
            may_merge = start == source or end == target
            for pair in product(pairwise(route), pairwise(other)):
                cost += _CROSSING * cross(*pair)
                cost += _MISLEADING * (not may_merge and run_together(*pair, _LANE - 1))
            head_to_tail = min(math.dist(route[-1], other[0]), math.dist(route[0], other[-1]))
            cost += _MISLEADING * (head_to_tail < _BESIDE)
        return cost


def _both_ways(find: Callable[..., Iterator[Route]], *boxes: Rect) -> Iterator[Route]:
    """Yield the horizontal routes of `find(*boxes)`, then vertical ones, with x and y swapped."""
    yield from find(*boxes)
    for route in find(*map(Rect.transposed, boxes)):
        yield [(x, y) for y, x in route]


def _across(source: Rect, target: Rect, *_: Rect) -> Iterator[Route]:
    """Yield the straight route between two boxes' facing sides, unless it would be too steep."""
    y = target.centre[1]
    start = clamped(y, source.top + _CORNER, source.bottom - _CORNER)
    end = clamped((start + y) / 2, target.top + _CORNER, target.bottom - _CORNER)
    if abs(end - start) < _STEEPEST * source.distance(target, 0):
        yield [source.nearest((target.left, start)), target.nearest((source.left, end))]


def _by_level_lanes(source: Rect, target: Rect, *boxes: Rect) -> Iterator[Route]:
    """Yield routes that follow a horizontal lane, reached from each box by a short ramp."""
    way = math.copysign(1, target.centre[0] - source.centre[0])
    lanes = {
        round(y / _LANE) * _LANE
        for box in boxes
        for d in _OFFSETS
        for y in (box.top - d, box.bottom + d)
    }
    for y in (source.centre[1], target.centre[1], *lanes):
        blocks = [box for box in boxes if box.top < y < box.bottom]
        for out, back in product(_ramps(source, y, way), _ramps(target, y, -way)):
            left, right = sorted((out[-1][0], back[-1][0]))
            if not any(box.left < right and left < box.right for box in blocks):
                yield out + back[::-1]


def _ramps(box: Rect, y: float, way: float) -> Iterator[Route]:
    """Yield ways from a box to the height `y`, for an arrow going right (`way` = 1) or left."""
    side = box.right if way > 0 else box.left
    if box.top + _CORNER <= y <= box.bottom - _CORNER:
        yield [(side, y)]
    elif not box.top - _BESIDE < y < box.bottom + _BESIDE:
        near = clamped(y, box.top, box.bottom)
        for x in ((box.centre[0] + side) / 2, side - way * _CORNER):
            yield [(x, near), (x, y)]
        level = clamped(y, box.top + _CORNER, box.bottom - _CORNER)
        x = side + way * _BESIDE
        yield [(side, level), (x, level), (x, y)]


def _length(route: Route) -> float:
    """Return a route's length, with a penalty for each bend."""
    return sum(map(math.dist, route, route[1:])) + _BEND * (len(route) - 2)


def _beside(route: Route, size: Size) -> Iterator[Rect]:
    """Yield the places where a label of this size could stand beside a route, the best first."""
    segments = sorted(pairwise(route), key=lambda segment: -math.dist(*segment))
    for (start, end), share in product(segments, (0.45, 0.5, 0.6, 0.3, 0.75, 0.15, 0.9)):
        (x, y), length = between(start, end, share), math.dist(start, end) or 1
        across, down = (end[1] - start[1]) / length, (start[0] - end[0]) / length
        reach = (abs(across) * size[0] + abs(down) * size[1]) / 2 + 1
        first = -1 if (down, -across) > (0, 0) else 1  # above, or to the right
        for side in (first, -first):
            yield Rect.at(x + side * across * reach, y + side * down * reach, size)
