"""A scene of blocks with a place for everything, as the DOT attributes that fix it there."""

import math

from microgrid.pictures.arrangement import arrange
from microgrid.pictures.geometry import Point, Rect, Size, between
from microgrid.pictures.labels import size_of
from microgrid.pictures.painter import Attributes, Painter
from microgrid.pictures.plan import Plan
from microgrid.pictures.routes import Route, Router

_PADDING, _SMALLEST = (14, 8), (45, 28)  # of a box, in points
_ARROWHEAD, _BEND_RADIUS = 7.5, 9


def place(painter: Painter, plan: Plan) -> tuple[dict[str, Attributes], list[float]]:
    """By id, with the trays as "tray0", …; and the left, bottom, right and top of all."""
    scene, arrows, rows = painter.scene, plan.arrows, painter.edge_rows
    labels = {arrow: [x for x in edges if x in rows] for arrow, edges in arrows.items()}
    label_sizes = {
        arrow: size_of([rows[x] for x in edges]) for arrow, edges in labels.items() if edges
    }
    sizes = {box: _padded(size_of(painter.rows(box))) for box in scene.boxes}
    footer = size_of(painter.footer())
    found = arrange(
        [plan, Plan(scene, narrow=True)], sizes, label_sizes, footer, painter.style.direction
    )

    trays = [rect for group, rect in found.groups.items() if len(group) > 1]
    positions = {box.id: _node(rect) for box, rect in found.boxes.items()}
    positions |= {f"tray{i}": _node(rect) for i, rect in enumerate(trays)}
    taken = [found.groups[group] for group in plan.groups]
    ends = {arrow: (found.groups[arrow[0]], found.groups[arrow[1]]) for arrow in arrows}
    router = Router(taken, plain={ends[arrow] for arrow in arrows if arrow not in label_sizes})
    by_length = sorted(arrows, key=lambda x: math.dist(*((end.x, end.y) for end in ends[x])))
    routes = {arrow: router.route(*ends[arrow]) for arrow in by_length}
    for arrow, route in routes.items():
        positions |= {edge.id: {"pos": _spline(route)} for edge in arrows[arrow]}
        taken += [Rect.at(*point, (0, 0)) for point in route]
        if arrow in label_sizes:
            taken.append(rect := router.label(route, label_sizes[arrow]))
            for i, edge in enumerate(labels[arrow]):
                y = rect.top + rect.size[1] * (i + 0.5) / len(labels[arrow])
                positions[edge.id]["lp"] = _point((rect.x, y))
    picture = Rect.around(taken)
    beneath = Rect.at(picture.x, picture.bottom + 4 + footer[1] / 2, footer)
    positions["footer"] = _node(beneath)
    whole = Rect.around([picture, beneath])
    return positions, [whole.left, -whole.bottom, whole.right, -whole.top]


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
