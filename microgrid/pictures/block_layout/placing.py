"""Routing the arrows of an arrangement of blocks, and writing it all as DOT positions."""

import math
from typing import NamedTuple

from microgrid.pictures.block_layout.arrangement import Page, Part, Sizes
from microgrid.pictures.block_layout.compactness import FULL_DETAIL, Fit
from microgrid.pictures.block_layout.geometry import Point, Rect, Size, between
from microgrid.pictures.block_layout.plan import Plan
from microgrid.pictures.block_layout.routes import Route, Router
from microgrid.pictures.labels import size_of
from microgrid.pictures.painter import Attributes, Painter
from microgrid.scene.scene import Edge

_PADDING = (14, 8)  # of a box, in points
_SMALLEST = (45, 28)
_ARROWHEAD, _BEND_RADIUS = 7.5, 9


class Layout(NamedTuple):
    """The DOT attributes that fix where each node and edge stands, and the picture's bounds."""

    positions: dict[str, Attributes]  # by id, with the clusters as "cluster0", …
    bounds: Rect
    fit: Fit = FULL_DETAIL
    hidden: int = 0  # arrows that found no way but behind a box


def measure(painter: Painter, plan: Plan, fit: Fit) -> Sizes:
    """Return the sizes of the boxes, arrow labels and footer at the level of detail `fit`."""
    painter.fit_to(fit)
    return Sizes(
        {box: _padded(*size_of(painter.rows(box))) for box in painter.scene.boxes},
        {arrow: size_of(painter.edge_rows(edges[0])) for arrow, edges in plan.arrows.items()},
        size_of(painter.footer()),
    )


def place(page: Page, rects: Part, fit: Fit, widest: float) -> Layout | set[Edge]:
    """Route the arrows between `rects`, place their labels, and return the layout.

    If some labels find no clear place within a width of `widest` points, return their edges
    instead.
    """
    plan, sizes = page.plan, page.sizes
    positions = {box.id: fixed_node(rects[box,]) for box in sizes.boxes}
    positions |= {
        f"cluster{i}": fixed_node(rects[x]) for i, x in enumerate(plan.groups) if len(x) > 1
    }
    router, unplaced = Router([rects[group] for group in plan.groups]), set[Edge]()
    by_length = sorted(plan.arrows, key=lambda ends: math.dist(*(rects[x].centre for x in ends)))
    routes = {
        (source, target): router.route(rects[source], rects[target]) for source, target in by_length
    }
    for arrow, route in routes.items():
        edges, size, position = plan.arrows[arrow], sizes.labels[arrow], {"pos": _spline(route)}
        positions |= {edge.id: position for edge in edges}
        if any(size):
            if rect := router.label(route, size, widest):
                position["lp"] = dot_point(rect.centre)
            else:
                unplaced.update(edges)
    picture = router.extent
    footer = Rect.at(picture.centre[0], picture.bottom + 4 + sizes.footer[1] / 2, sizes.footer)
    positions["footer"] = fixed_node(footer)
    return unplaced or Layout(positions, Rect.around([picture, footer]), fit, router.hidden)


def _padded(width: float, height: float) -> Size:
    """Return the size of a box whose contents have this size."""
    return max(width + _PADDING[0], _SMALLEST[0]), max(height + _PADDING[1], _SMALLEST[1])


def fixed_node(rect: Rect) -> Attributes:
    """Return the DOT attributes that fix a node to a rectangle."""
    width, height = (f"{length / 72:.3f}" for length in rect.size)
    return {"pos": dot_point(rect.centre), "width": width, "height": height}


def _spline(route: Route) -> str:
    """Write a route as a DOT spline: the arrow's tip, then Bézier curves with round corners."""
    points, tip = route[:1], route[-1]
    for before, corner, after in zip(route, route[1:], route[2:]):
        start, end = (_toward(corner, x, _BEND_RADIUS, 0.4) for x in (before, after))
        points += [points[-1], start, start, corner, corner, end]
    base = _toward(tip, points[-1], _ARROWHEAD, 0.95)
    return "e," + " ".join(map(dot_point, [tip, *points, points[-1], base, base]))


def _toward(start: Point, end: Point, distance: float, most: float) -> Point:
    """Return the point `distance` from `start` toward `end`, at most `most` of the way there."""
    return between(start, end, min(distance / (math.dist(start, end) or 1), most))


def dot_point(point: Point) -> str:
    """Write a point for Graphviz, whose y grows upward."""
    return f"{point[0]:.1f},{-point[1]:.1f}"
