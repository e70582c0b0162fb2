"""A scene of blocks with a place for everything, as the DOT attributes that fix it there.

The picture goes down the ladder of `compactness` until it fits a notebook's cell and a screen, and
its inputs take no more room than its steps.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from microgrid.pictures.arrangement import Arrangement, arrange, misfit
from microgrid.pictures.compactness import LADDER, ROOMY, Fit, is_input
from microgrid.pictures.geometry import Point, Rect, Size, between
from microgrid.pictures.labels import size_of
from microgrid.pictures.painter import Attributes, Painter
from microgrid.pictures.plan import Arrow, Plan
from microgrid.pictures.routes import Route, Router
from microgrid.scene.scene import Edge

_PADDING, _SMALLEST = (14, 8), (45, 28)  # of a box, in points
_ARROWHEAD, _BEND_RADIUS = 7.5, 9
_MODEST_AREA = 100_000  # square points, an eighth of a page: inputs may always take this much
_WORTH_A_RUNG = 1.03  # where nothing fits, the least gain in size for which numbers are given up


class Layout(NamedTuple):
    positions: dict[str, Attributes]  # by id, with the trays as "tray0", …
    bounds: list[float]  # the left, bottom, right and top of all
    fit: Fit = ROOMY


def place(painter: Painter, plan: Plan) -> Layout:
    plans = [plan, Plan(painter.scene, narrow=True)]
    # A worksheet needs all its blanks, and a direction says that the user sees to the size.
    if painter.style.grads == "blank" or painter.style.direction:
        return _Draft(painter, plans).finished().layout
    drafts: list[_Draft] = []
    for draft in _drafts(painter, plans):
        if draft.faults == _NO_FAULTS:
            draft = draft.finished()  # noqa: PLW2901
            if draft.faults == _NO_FAULTS:
                return draft.layout
        drafts.append(draft)
    while not (best := _best(drafts)).is_finished:
        drafts[drafts.index(best)] = best.finished()
    return best.layout


_NO_FAULTS = (1, False, 1, False)


def _drafts(painter: Painter, plans: Sequence[Plan]) -> Iterator["_Draft"]:
    """One for each rung of the ladder that changes the size of a box."""
    seen = []
    for compactness in LADDER:
        draft = _Draft(painter.fitted(Fit(compactness)), plans)
        if draft.sizes not in seen:
            seen.append(draft.sizes)
            yield draft


def _best(drafts: Sequence["_Draft"]) -> "_Draft":
    def cost(rung: int) -> tuple[float, ...]:
        in_cell, inputs_dominate, on_screen, is_awkward = drafts[rung].faults
        return in_cell, inputs_dominate, on_screen > 1, on_screen * _WORTH_A_RUNG**rung if on_screen > 1 else is_awkward

    return drafts[min(range(len(drafts)), key=cost)]


class _Draft:
    """A picture at one fit. Arrows take long to route, so at first only its boxes have places."""

    def __init__(self, painter: Painter, plans: Sequence[Plan], margin: float = 0) -> None:
        self.painter, self.plans, self.margin = painter, plans, margin
        self.arrows = plans[0].arrows
        self.sizes = {box: _padded(size_of(painter.rows(box))) for box in painter.scene.boxes}
        rows = {edge: painter.edge_rows(edge) for edge in painter.scene.edges}
        self.edge_sizes = {edge: size_of(rows[edge]) for edge in rows if rows[edge]}
        self.label_sizes: dict[Arrow, Size] = {
            arrow: size_of(stacked)
            for arrow, edges in self.arrows.items()
            if (stacked := [row for edge in edges for row in rows[edge]])
        }
        self.footer = size_of(painter.footer())
        self.is_finished = False

    @cached_property
    def arrangement(self) -> Arrangement:
        margin, direction = (self.margin, self.footer[1] + self.margin), self.painter.style.direction
        return arrange(self.plans, self.sizes, self.label_sizes, margin, direction)

    @property
    def size(self) -> Size:
        if self.is_finished:
            left, bottom, right, top = self.layout.bounds
            return right - left, top - bottom
        width, height = Rect.around(self.arrangement.groups.values()).size
        return width, height + self.footer[1]

    @property
    def faults(self) -> tuple[float, bool, float, bool]:
        """The gravest first."""
        areas = {box: width * height for box, (width, height) in self.sizes.items()}
        inputs = sum(areas[box] for box in areas if is_input(box))
        inputs_dominate = inputs > max(sum(areas.values()) - inputs, _MODEST_AREA)
        in_cell, on_screen = misfit(*self.size)
        return in_cell, inputs_dominate, on_screen, self.arrangement.is_awkward

    def finished(self) -> "_Draft":
        """With routes and labels. It is arranged again if they have no room, or stick out."""
        painter, estimate = self.painter, self.size
        self.layout, unplaced = self._routed()
        self.is_finished = True
        if unplaced:
            fit = painter.fit._replace(boxed=painter.fit.boxed.union(unplaced))
            return _Draft(painter.fitted(fit), self.plans, self.margin).finished()
        margin = max(real - guess for real, guess in zip(self.size, estimate))
        if misfit(*self.size) > misfit(*estimate) and margin > self.margin:
            again = _Draft(painter, self.plans, margin).finished()
            return min(self, again, key=lambda draft: draft.faults)
        return self

    def _routed(self) -> tuple[Layout, list[Edge]]:
        """The layout, and the edges whose labels found no plain place in it."""
        found, arrows, labels = self.arrangement, self.arrows, self.label_sizes
        trays = [rect for group, rect in found.groups.items() if len(group) > 1]
        positions = {box.id: _node(rect) for box, rect in found.boxes.items()}
        positions |= {f"tray{i}": _node(rect) for i, rect in enumerate(trays)}
        taken, unplaced = [found.groups[group] for group in self.plans[0].groups], list[Edge]()
        ends = {arrow: (found.groups[arrow[0]], found.groups[arrow[1]]) for arrow in arrows}
        router = Router(taken, plain={ends[arrow] for arrow in arrows if arrow not in labels})
        by_length = sorted(arrows, key=lambda x: math.dist(*((end.x, end.y) for end in ends[x])))
        routes = {arrow: router.route(*ends[arrow]) for arrow in by_length}
        for arrow, route in routes.items():
            positions |= {edge.id: {"pos": _spline(route)} for edge in arrows[arrow]}
            taken += [Rect.at(*point, (0, 0)) for point in route]
            if arrow not in labels:
                continue
            if (rect := router.label(route, labels[arrow])) is None:
                unplaced += arrows[arrow]
                continue
            taken.append(rect)
            top = rect.top
            for edge in filter(self.edge_sizes.__contains__, arrows[arrow]):
                height = self.edge_sizes[edge][1]
                positions[edge.id]["lp"] = _point((rect.x, top + height / 2))
                top += height
        picture = Rect.around(taken)
        beneath = Rect.at(picture.x, picture.bottom + 4 + self.footer[1] / 2, self.footer)
        positions["footer"] = _node(beneath)
        left, top, right, bottom = Rect.around([picture, beneath])
        return Layout(positions, [left, -bottom, right, -top], self.painter.fit), unplaced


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
