"""Routing arrows between boxes that have been placed, and finding room for their labels.

An arrow is straight where it can be, and otherwise keeps to a lane between the boxes.
"""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations_with_replacement, islice, pairwise, product

from microgrid.pictures.block_layout.geometry import (
    Point,
    Rect,
    Segment,
    Size,
    between,
    clamped,
    cross,
    run_together,
)

Route = list[Point]

_CORNER = 13  # of a box, where no arrow starts or ends
_CLEARANCE, _LANE, _LANES = 4, 6, 7
_LABEL_CLEARANCES = (14, 6)  # from other arrows: what is best, and what will do
_BESIDE = 11  # from a box to the nearest lane

# What each fault costs, as the points of a detour that would be as bad.
_BEND, _CROSSING, _MERGING, _HIDDEN = 40, 25, 600, 5000
_SHARING = 70  # and what it is worth to use a lane that is there already
_MOST_TRIED = 60


class Router:
    """Routes a picture's arrows one at a time, each around the boxes and the earlier arrows.

    `boxes` are in topological order. `plain` has the ends of the arrows that have no label.
    """

    def __init__(self, boxes: Sequence[Rect], plain: Collection[tuple[Rect, Rect]]) -> None:
        self._boxes = {box: box.grown(_CLEARANCE) for box in boxes}
        # Pairs of boxes that a shared lane may seem to join without misleading anyone: those of an
        # arrow with no label, and those that no arrow could join, as it would point backward.
        self._plain = {
            *plain,
            *((late, early) for early, late in combinations_with_replacement(boxes, 2)),
        }
        self._drawn: dict[tuple[Segment, Rect], Rect] = {}  # by source; the target
        self._routes: list[Route] = []
        self._labels: list[Rect] = []

    def route(self, source: Rect, target: Rect) -> Route:
        """Return the points of the best route between two boxes, and remember it for later ones."""
        shareable, obstacles = list[Segment](), list[tuple[Segment, bool]]()
        for (other, start), end in self._drawn.items():
            # Arrows may share a lane if that shows no way that is not there.
            if start == source or self._plain.issuperset(product((start, source), (end, target))):
                shareable.append(other)
            else:
                obstacles.append((other, end == target))

        def cost(route: Route) -> float:
            hidden = _HIDDEN * self.is_hidden(route, source, target)
            misleading = _grazes(route, source) + sum(_head_to_tail(route, x) for x in self._routes)
            return hidden + _MERGING * misleading + _cost(route, shareable, obstacles)

        least, best = min((cost(route), route) for route in _both_ways(_across, source, target))
        if least >= _MERGING + _length(best) or _grazes(best, source):
            detours = sorted(_both_ways(_by_level_lanes, source, target, *self._boxes), key=_length)
            for route in islice(
                (x for x in detours if not self.is_hidden(x, source, target)), _MOST_TRIED
            ):
                if _length(route) - _SHARING >= least:
                    break
                least, best = min((least, best), (cost(route), route))
        self._drawn |= {(segment, source): target for segment in pairwise(best)}
        self._routes.append(best)
        return best

    def label(self, route: Route, size: Size, widest: float) -> Rect | None:
        """Reserve and return a free rectangle of this size beside a route, or None if none is.

        The label may not widen the picture past `widest`. Route all the arrows first.
        """
        others = [x for other in self._routes if other is not route for x in pairwise(other)]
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
        points = (Rect.at(*point, (0, 0)) for route in self._routes for point in route)
        return Rect.around([*self._boxes, *points, *self._labels])

    def is_hidden(self, route: Route, source: Rect, target: Rect) -> bool:
        """Whether a route passes through or too near a box."""
        segments = list(pairwise(route))
        for box, wider in self._boxes.items():
            obstacle = box.grown(-1) if box in (source, target) else wider
            if any(map(obstacle.is_cut_by, segments)):
                return True
        return False


def _cost(
    route: Route, shareable: Sequence[Segment], obstacles: Sequence[tuple[Segment, bool]]
) -> float:
    """Score a route by its length, its bends, and how it crosses or merges with other arrows.

    Sharing a lane with a `shareable` segment lowers the cost. Each of the `obstacles` says whether
    it goes to the same target, in which case the two may end together.
    """
    cost, segments = _length(route), list(pairwise(route))
    for segment in segments:
        for other, has_same_target in obstacles:
            if not (has_same_target and segment[1] == other[1] == route[-1]):
                cost += _CROSSING * cross(segment, other)
                cost += _MERGING * run_together(segment, other, _LANE - 1)
    return cost - _SHARING * any(run_together(*x, 0.1) for x in product(segments[1:-1], shareable))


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
    way = math.copysign(1, target.x - source.x)
    offsets = [_BESIDE + _LANE * lane for lane in range(_LANES)]
    lanes = {y for box in boxes for d in offsets for y in (box.top - d, box.bottom + d)}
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
        for x in (side + way * _BESIDE, side + way * (_BESIDE + _LANE)):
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
        first = -1 if down > 0 or (down == 0 and across < 0) else 1  # above, or to the right
        for side in (first, -first):
            yield Rect.at(x + side * across * reach, y + side * down * reach, size)
