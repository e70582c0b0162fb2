"""A scene of blocks with a place for everything, as the DOT attributes that fix it there."""

import math
from typing import NamedTuple

from microgrid.pictures.arrangement import Course, arrange
from microgrid.pictures.compactness import ROOMY, Fit
from microgrid.pictures.geometry import Point, Rect, Size, between
from microgrid.pictures.labels import size_of
from microgrid.pictures.painter import Attributes, Painter
from microgrid.pictures.plan import Arrow, Plan
from microgrid.pictures.routes import Route, Router
from microgrid.scene.scene import Box, Edge

_PADDING, _SMALLEST = (14, 8), (45, 28)  # of a box, in points
_ARROWHEAD, _BEND_RADIUS = 7.5, 9


class Layout(NamedTuple):
    positions: dict[str, Attributes]  # by id, with the trays as "tray0", …
    bounds: list[float]  # the left, bottom, right and top of all
    fit: Fit = ROOMY


class Sizes(NamedTuple):
    boxes: dict[Box, Size]
    labels: dict[Arrow, Size]
    heights: dict[Edge, float]  # of each edge's part of its arrow's label
    footer: Size


def measure(painter: Painter, plan: Plan) -> Sizes:
    rows = {edge: found for edge in painter.scene.edges if (found := painter.edge_rows(edge))}
    stacks = {
        arrow: [row for x in edges for row in rows.get(x, ())]
        for arrow, edges in plan.arrows.items()
    }
    return Sizes(
        {box: _padded(size_of(painter.rows(box))) for box in painter.scene.boxes},
        {arrow: size_of(stack) for arrow, stack in stacks.items() if stack},
        {edge: size_of(rows[edge])[1] for edge in rows},
        size_of(painter.footer()),
    )


def place(fit: Fit, course: Course, sizes: Sizes, widest: float) -> Layout | set[Edge]:
    """The layout, or else the edges whose labels find no plain place within `widest` points."""
    found, arrows, labels = (
        arrange(course, sizes.boxes, sizes.labels),
        course.plan.arrows,
        sizes.labels,
    )
    trays = [rect for group, rect in found.groups.items() if len(group) > 1]
    positions = {box.id: _node(rect) for box, rect in found.boxes.items()}
    positions |= {f"tray{i}": _node(rect) for i, rect in enumerate(trays)}
    boxes, unplaced = [found.groups[group] for group in course.plan.groups], set[Edge]()
    ends = {arrow: (found.groups[arrow[0]], found.groups[arrow[1]]) for arrow in arrows}
    router = Router(boxes, plain={ends[arrow] for arrow in arrows if arrow not in labels})
    by_length = sorted(arrows, key=lambda x: math.dist(*((end.x, end.y) for end in ends[x])))
    routes = {arrow: router.route(*ends[arrow]) for arrow in by_length}
    for arrow, route in routes.items():
        positions |= {edge.id: {"pos": _spline(route)} for edge in arrows[arrow]}
        if arrow in labels and (rect := router.label(route, labels[arrow], widest)):
            top = rect.top
            for edge in filter(sizes.heights.__contains__, arrows[arrow]):
                positions[edge.id]["lp"] = _point((rect.x, top + sizes.heights[edge] / 2))
                top += sizes.heights[edge]
        elif arrow in labels:
            unplaced.update(arrows[arrow])
    if unplaced:
        return unplaced
    picture = router.extent
    beneath = Rect.at(picture.x, picture.bottom + 4 + sizes.footer[1] / 2, sizes.footer)
    positions["footer"] = _node(beneath)
    whole = Rect.around([picture, beneath])
    return Layout(positions, [whole.left, -whole.bottom, whole.right, -whole.top], fit)


def _padded(size: Size) -> Size:
    return max(size[0] + _PADDING[0], _SMALLEST[0]), max(size[1] + _PADDING[1], _SMALLEST[1])


def _node(rect: Rect) -> Attributes:
    width, height = (f"{length / 72:.3f}" for length in rect.size)
    return {"pos": _point((rect.x, rect.y)), "width": width, "height": height, "fixedsize": "shape"}


def _spline(route: Route) -> str:
    """The tip of the arrow, and then Bézier curves that round off the route's corners."""
    *corners, tip = route
    points = [route[0]]
    for before, corner, after in zip(route, corners[1:], route[2:]):
        start, end = (_toward(corner, x, _BEND_RADIUS, 0.4) for x in (before, after))
        points += [points[-1], start, start, corner, corner, end]
    base = _toward(tip, points[-1], _ARROWHEAD, 0.95)
    points += [points[-1], base, base]
    return f"e,{_point(tip)} {' '.join(map(_point, points))}"


def _toward(start: Point, end: Point, distance: float, most: float) -> Point:
    """`distance` along the way, or the share `most` of it if that is less."""
    return between(start, end, min(distance / (math.dist(start, end) or 1), most))


def _point(point: Point) -> str:
    return f"{point[0]:.1f},{-point[1]:.1f}"  # Graphviz's y grows upward
