"""Measuring a scene of blocks, and writing its finished layout as DOT positions."""

import math
from typing import NamedTuple

from microgrid.pictures.block_layout.arrangement import Wrapping, arrange
from microgrid.pictures.block_layout.compactness import FULL_DETAIL, Fit
from microgrid.pictures.block_layout.geometry import Point, Rect, Size, between
from microgrid.pictures.block_layout.plan import Arrow, Plan
from microgrid.pictures.block_layout.routes import Route, Router
from microgrid.pictures.labels import size_of
from microgrid.pictures.painter import Attributes, Painter
from microgrid.scene.scene import Box, Edge

_PADDING, _SMALLEST = (14, 8), (45, 28)  # of a box, in points
_ARROWHEAD, _BEND_RADIUS = 7.5, 9


class Layout(NamedTuple):
    """The DOT attributes that fix where each node and edge stands, and the picture's bounds."""

    positions: dict[str, Attributes]  # by id, with the clusters as "cluster0", …
    bounds: list[float]  # the left, bottom, right and top of all
    fit: Fit = FULL_DETAIL
    hidden: int = 0  # arrows that found no way but behind a box


class Sizes(NamedTuple):
    """The measured size of each box, each arrow's label and the footer, in points."""

    boxes: dict[Box, Size]
    labels: dict[Arrow, Size]
    heights: dict[Edge, float]  # of each edge's part of its arrow's label
    footer: Size


def measure(painter: Painter, plan: Plan) -> Sizes:
    """Return the sizes of the boxes, arrow labels and footer that a painter would draw."""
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


def place(fit: Fit, wrapping: Wrapping, sizes: Sizes, widest: float) -> Layout | set[Edge]:
    """Arrange the boxes, route the arrows and place their labels, and return the layout.

    If some labels find no clear place within a width of `widest` points, return their edges
    instead.
    """
    found = arrange(wrapping, sizes.boxes, sizes.labels)
    arrows, labels = wrapping.plan.arrows, sizes.labels
    clusters = [rect for group, rect in found.groups.items() if len(group) > 1]
    positions = {box.id: _node(rect) for box, rect in found.boxes.items()}
    positions |= {f"cluster{i}": _node(rect) for i, rect in enumerate(clusters)}
    boxes, unplaced = [found.groups[group] for group in wrapping.plan.groups], set[Edge]()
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
    hidden = sum(router.is_hidden(route, *ends[arrow]) for arrow, route in routes.items())
    return Layout(positions, [whole.left, -whole.bottom, whole.right, -whole.top], fit, hidden)


def _padded(size: Size) -> Size:
    """Return the size of a box whose contents have this size."""
    return max(size[0] + _PADDING[0], _SMALLEST[0]), max(size[1] + _PADDING[1], _SMALLEST[1])


def _node(rect: Rect) -> Attributes:
    """Return the DOT attributes that fix a node to a rectangle."""
    width, height = (f"{length / 72:.3f}" for length in rect.size)
    return {"pos": _point((rect.x, rect.y)), "width": width, "height": height, "fixedsize": "shape"}


def _spline(route: Route) -> str:
    """Write a route as a DOT spline: the arrow's tip, then Bézier curves with round corners."""
    *corners, tip = route
    points = [route[0]]
    for before, corner, after in zip(route, corners[1:], route[2:]):
        start, end = (_toward(corner, x, _BEND_RADIUS, 0.4) for x in (before, after))
        points += [points[-1], start, start, corner, corner, end]
    base = _toward(tip, points[-1], _ARROWHEAD, 0.95)
    points += [points[-1], base, base]
    return f"e,{_point(tip)} {' '.join(map(_point, points))}"


def _toward(start: Point, end: Point, distance: float, most: float) -> Point:
    """Return the point `distance` from `start` toward `end`, at most `most` of the way there."""
    return between(start, end, min(distance / (math.dist(start, end) or 1), most))


def _point(point: Point) -> str:
    return f"{point[0]:.1f},{-point[1]:.1f}"  # Graphviz's y grows upward
