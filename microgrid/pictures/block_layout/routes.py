"""Routing arrows between boxes that have been placed, and finding room for their labels.

An arrow is straight where it can be, and otherwise keeps to a lane between the boxes.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations_with_replacement, filterfalse, islice, pairwise, product, starmap

from microgrid.pictures.block_layout.geometry import (
    Point,
    Rect,
    Segment,
    Size,
    between,
    clamped,
    cross,
)

Route = list[Point]

_CORNER = 13  # of a box, where no arrow starts or ends
_CLEARANCE, _LANE = 4, 6
_LABEL_CLEARANCES = (14, 6)  # from other arrows: what is best, and what will do
_BESIDE = 11  # from a box to the nearest lane
_LANE_OFFSETS = range(_BESIDE, 50, _LANE)

# What each fault costs, as the points of a detour that would be as bad.
_BEND, _CROSSING, _MERGING, _HIDDEN = 40, 25, 600, 5000
_MOST_TRIED = 60


class Router:
    """Routes a picture's arrows one at a time, each around the boxes and the earlier arrows.

    `boxes` are in topological order. `plain` has the ends of the arrows that have no label.
    Labels may not widen the picture past `widest` points, and arrows avoid doing so.
    """

    def __init__(
        self, boxes: Sequence[Rect], plain: Collection[tuple[Rect, Rect]], widest: float
    ) -> None:
        self.extent, self._widest = Rect.around(boxes), widest  # of all that is placed so far
        self._boxes = {box: box.grown(_CLEARANCE) for box in boxes}
        # Pairs of boxes that a shared lane may seem to join without misleading anyone: those of an
        # arrow with no label, and those that no arrow could join, as it would point backward.
        self._plain = {
            *plain,
            *((late, early) for early, late in combinations_with_replacement(boxes, 2)),
        }
        self._routes: dict[tuple[Rect, Rect], Route] = {}  # by their source and target
        self._labels: list[Rect] = []
        self.hidden = 0  # arrows that found no way but behind a box

    def route(self, source: Rect, target: Rect) -> Route:
        """Return the points of the best route between two boxes, and remember it for later ones."""
        # Arrows may share a lane if that shows no way that is not there.
        obstacles = [
            segment
            for (start, end), route in self._routes.items()
            if start != source
            and not self._plain.issuperset(product((start, source), (end, target)))
            for segment in pairwise(route)
        ]
        solid = (self._boxes | {source: source.grown(-1), target: target.grown(-1)}).values()

        def is_hidden(route: Route) -> bool:
            """Whether a route passes through or too near a box."""
            return any(starmap(Rect.is_cut_by, product(solid, pairwise(route))))

        def cost(route: Route) -> float:
            """Score a route by its length, and by how it crosses or may be confused with others."""
            pairs = list(product(pairwise(route), obstacles))
            misleading = (
                _grazes(route, source)
                + sum(_head_to_tail(route, other) for other in self._routes.values())
                + sum(starmap(_run_together, pairs))
            )
            faults = misleading + self._is_too_wide(_around(route))
            return _length(route) + _CROSSING * sum(starmap(cross, pairs)) + _MERGING * faults

        direct = _both_ways(_across, source, target)
        least, best = min((cost(route) + _HIDDEN * is_hidden(route), route) for route in direct)
        if least >= _MERGING + _length(best) or _grazes(best, source):
            detours = sorted(_both_ways(_by_level_lanes, source, target, *self._boxes), key=_length)
            for route in islice(filterfalse(is_hidden, detours), _MOST_TRIED):
                if _length(route) >= least:
                    break
                least, best = min((least, best), (cost(route), route))
        self._routes[source, target] = best
        self.extent = Rect.around([self.extent, _around(best)])
        self.hidden += is_hidden(best)
        return best

    def label(self, route: Route, size: Size) -> Rect | None:
        """Reserve and return a free rectangle of this size beside a route, or None if none is.

        Route all the arrows first.
        """
        others = [
            x for other in self._routes.values() if other is not route for x in pairwise(other)
        ]
        taken = [*(box.grown(2) for box in self._boxes), *(x.grown(_LANE) for x in self._labels)]
        free = [
            rect
            for rect in _beside(route, size)
            if not self._is_too_wide(rect)
            and not any(map(rect.overlaps, taken))
            and not any(map(rect.is_cut_by, pairwise(route)))
        ]
        for clearance, rect in product(_LABEL_CLEARANCES, free):
            if not any(map(rect.grown(clearance).is_cut_by, others)):
                self._labels.append(rect)
                self.extent = Rect.around([self.extent, rect])
                return rect
        return None

    def _is_too_wide(self, rect: Rect) -> bool:
        """Whether adding a rectangle would widen the picture past its limit."""
        return Rect.around([self.extent, rect]).size[0] > max(self._widest, self.extent.size[0])


def _around(route: Route) -> Rect:
    """Return the smallest rectangle that holds a route."""
    return Rect.around(Rect(*point, *point) for point in route)


def _run_together(first: Segment, second: Segment) -> bool:
    """Whether two horizontal or two vertical segments run side by side in one lane."""
    (a, b), (c, d) = first, second
    for along, across in ((0, 1), (1, 0)):
        if a[across] == b[across] and c[across] == d[across]:
            ends = a[along], b[along]
            others = c[along], d[along]
            is_near = abs(a[across] - c[across]) < _LANE - 1
            return is_near and min(ends) < max(others) and min(others) < max(ends)
    return False


def _both_ways(find: Callable[..., Iterator[Route]], *boxes: Rect) -> Iterator[Route]:
    """Yield the horizontal routes of `find(*boxes)`, then vertical ones, with x and y swapped."""
    yield from find(*boxes)
    for route in find(*map(Rect.transposed, boxes)):
        yield [(x, y) for y, x in route]


def _across(source: Rect, target: Rect) -> Iterator[Route]:
    """Yield the straight route between two boxes' facing sides, if one is left of the other."""
    start = clamped(target.y, source.top + _CORNER, source.bottom - _CORNER)
    end = clamped((start + target.y) / 2, target.top + _CORNER, target.bottom - _CORNER)
    if source.right < target.left:
        yield [(source.right, start), (target.left, end)]
    elif target.right < source.left:
        yield [(source.left, start), (target.right, end)]


def _grazes(route: Route, source: Rect) -> bool:
    """Whether an arrow leaves its box at so shallow an angle that it runs along the box's side."""
    (x0, y0), (x1, y1), *_ = route
    forward, sideways = abs(x1 - x0), abs(y1 - y0)
    if y0 in (source.top, source.bottom):
        forward, sideways = sideways, forward
    return sideways > 4 * forward


def _head_to_tail(first: Route, second: Route) -> bool:
    """Whether one arrow's head lands on the other's tail, so that it seems to point both ways."""
    return min(math.dist(first[-1], second[0]), math.dist(first[0], second[-1])) < _BESIDE


def _by_level_lanes(source: Rect, target: Rect, *boxes: Rect) -> Iterator[Route]:
    """Yield routes that follow a horizontal lane, reached from each box by a short ramp."""
    way = -1 if target.x < source.x else 1
    lanes = {y for box in boxes for d in _LANE_OFFSETS for y in (box.top - d, box.bottom + d)}
    lanes = {round(y / _LANE) * _LANE for y in lanes} | {source.y, target.y}
    for y in sorted(lanes):
        blocks = [box for box in boxes if box.top < y < box.bottom and box not in (source, target)]
        for out, back in product(_ramps(source, y, way), _ramps(target, y, -way)):
            left, right = sorted((out[-1][0], back[-1][0]))
            if len(out) + len(back) > 2 and not any(
                x.left < right and left < x.right for x in blocks
            ):
                yield out + back[::-1]


def _ramps(box: Rect, y: float, way: float) -> Iterator[Route]:
    """Yield ways from a box to the height `y`, for an arrow going right (`way` = 1) or left."""
    side = box.right if way > 0 else box.left
    if box.top + _CORNER <= y <= box.bottom - _CORNER:
        yield [(side, y)]
    elif not box.top - _BESIDE < y < box.bottom + _BESIDE:
        x, near = box.x + way * box.size[0] / 4, box.top if y < box.y else box.bottom
        yield [(x, near), (x, y)]
        level = near + math.copysign(_CORNER, box.y - near)
        for offset in _LANE_OFFSETS[:2]:
            x = side + way * offset
            yield [(side, level), (x, level), (x, y)]


def _length(route: Sequence[Point]) -> float:
    """Return a route's length, with a penalty for each bend."""
    return sum(map(math.dist, route, route[1:])) + _BEND * (len(route) - 2)


def _beside(route: Route, size: Size) -> Iterator[Rect]:
    """Yield the places where a label of this size could stand beside a route, the best first."""
    segments = sorted(pairwise(route), key=lambda segment: -math.dist(*segment))
    for (start, end), share in product(segments, (0.45, 0.5, 0.6, 0.3, 0.75, 0.15, 0.9)):
        (x, y), length = between(start, end, share), math.dist(start, end) or 1
        across, down = (end[1] - start[1]) / length, (start[0] - end[0]) / length
        reach = (abs(across) * size[0] + abs(down) * size[1]) / 2 + 1
        if (down, -across) > (0, 0):  # first above, or to the right
            reach = -reach
        for away in (reach, -reach):
            yield Rect.at(x + away * across, y + away * down, size)
