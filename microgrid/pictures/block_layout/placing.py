"""Measuring a scene of blocks, and writing its finished layout as DOT positions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from microgrid.pictures.block_layout.arrangement import Page, Sizes, moved
from microgrid.pictures.block_layout.compactness import FULL_DETAIL, Fit
from microgrid.pictures.block_layout.geometry import Point, Rect, Size, between
from microgrid.pictures.block_layout.plan import Group, Plan
from microgrid.pictures.block_layout.routes import Route, Router
from microgrid.pictures.labels import Cell
from microgrid.pictures.painter import Attributes, Painter
from microgrid.scene.scene import Edge

_PADDING, _SMALLEST = (14, 8), (45, 28)  # of a box, in points
_ARROWHEAD, _BEND_RADIUS = 7.5, 9


class Layout(NamedTuple):
    """The DOT attributes that fix where each node and edge stands, and the picture's bounds."""

    positions: dict[str, Attributes]  # by id, with the clusters as "cluster-n0", …
    bounds: Rect
    fit: Fit = FULL_DETAIL
    hidden: int = 0  # arrows that found no way but behind a box


def measure(painter: Painter, plan: Plan) -> Sizes:
    """Return the sizes of the boxes, arrow labels and footer that a painter would draw."""
    labels = {arrow: painter.edge_lines(edges[0]) for arrow, edges in plan.arrows.items()}
    return Sizes(
        {box: _padded(*_size(painter.lines(box))) for box in painter.scene.boxes},
        {arrow: _size(lines) for arrow, lines in labels.items() if lines},
        _size(painter.footer()),
    )


def place(fit: Fit, page: Page, rects: dict[Group, Rect], widest: float) -> Layout | set[Edge]:
    """Route the arrows between the groups in `rects`, place their labels, and return the layout.

    If some labels find no clear place within a width of `widest` points, return their edges
    instead.
    """
    arrows, labels, footer = page.plan.arrows, page.sizes.labels, page.sizes.footer
    positions, unplaced = dict[str, Attributes](), set[Edge]()
    for group, rect in rects.items():
        boxes = moved(page.contents[group], *rect.centre)
        positions |= {box.id: fixed_node(place) for box, place in boxes.items()}
        if len(group) > 1:
            positions[f"cluster-{group[0].id}"] = fixed_node(rect)
    ends = {arrow: (rects[arrow[0]], rects[arrow[1]]) for arrow in arrows}
    plain = {ends[arrow] for arrow in arrows if arrow not in labels}
    router = Router([rects[group] for group in page.plan.groups], plain, widest)
    by_length = sorted(arrows, key=lambda x: math.dist(*(end.centre for end in ends[x])))
    routes = {arrow: router.route(*ends[arrow]) for arrow in by_length}
    for arrow, route in routes.items():
        place = {"pos": _spline(route)}
        if arrow in labels:
            if label := router.label(route, labels[arrow]):
                place["lp"] = dot_point(label.centre)
            else:
                unplaced.update(arrows[arrow])
        positions |= {edge.id: place for edge in arrows[arrow]}
    picture = router.extent
    beneath = Rect.at(picture.x, picture.bottom + 4 + footer[1] / 2, footer)
    positions["footer"] = fixed_node(beneath)
    return unplaced or Layout(positions, Rect.around([picture, beneath]), fit, router.hidden)


def _size(lines: Sequence[Cell]) -> Size:
    """Return the size of a label that has these lines."""
    return max((line.width for line in lines), default=0), sum(line.height for line in lines)


def _padded(width: float, height: float) -> Size:
    """Return the size of a box whose contents have this size."""
    return max(width + _PADDING[0], _SMALLEST[0]), max(height + _PADDING[1], _SMALLEST[1])


def fixed_node(rect: Rect) -> Attributes:
    """Return the DOT attributes that fix a node to a rectangle."""
    width, height = (f"{length / 72:.3f}" for length in rect.size)
    return {"pos": dot_point(rect.centre), "width": width, "height": height}


def _spline(route: Route) -> str:
    """Write a route as a DOT spline: the arrow's tip, then Bézier curves with round corners."""
    points, tip = [route[0]], route[-1]
    for before, corner, after in zip(route, route[1:], route[2:]):
        start, end = (_toward(corner, x, _BEND_RADIUS, 0.4) for x in (before, after))
        points += [points[-1], start, start, corner, corner, end]
    base = _toward(tip, points[-1], _ARROWHEAD, 0.95)
    points += [points[-1], base, base]
    return "e," + " ".join(map(dot_point, [tip, *points]))


def _toward(start: Point, end: Point, distance: float, most: float) -> Point:
    """Return the point `distance` from `start` toward `end`, at most `most` of the way there."""
    return between(start, end, min(distance / (math.dist(start, end) or 1), most))


def dot_point(point: Point) -> str:
    """Write a point for Graphviz, whose y grows upward."""
    return f"{point[0]:.1f},{-point[1]:.1f}"
