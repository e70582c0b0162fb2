"""The layout of blocks that reads best: the most numbers that fit, with the least tangle.

A picture goes down the ladder of `compactness` until it fits a notebook's cell and a screen, and
its inputs take no more room than its steps.
"""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from microgrid.pictures.arrangement import CELL, Arrangement, Course, arrange, courses, straight
from microgrid.pictures.compactness import LADDER, Compactness, Fit, is_input
from microgrid.pictures.geometry import Rect, Size, cross
from microgrid.pictures.painter import Painter
from microgrid.pictures.placing import Layout, Sizes, measure, place
from microgrid.pictures.plan import Plan
from microgrid.scene.scene import Edge

_SCREEN = (1620, 896)  # points: text of 16 px keeps 14 on a screen of 1,920 × 1,080
_TALLEST = 1030  # points that a picture may grow before it gives up numbers
_LANES = 24  # points, for the arrows that will go round the outside
_MODEST_AREA = 100_000  # square points, an eighth of a page: inputs may always take this much
_WORTH_A_RUNG = 1.03  # where nothing fits, the least gain in size for which numbers are given up
_CLUTTER_A_RUNG = 2  # that a rung must clear away, to be worth the numbers that it costs
_TIDY = 4  # clutter that is not worth a search
_COURSES_A_FIT = 2
_MOST_ROUTED = 200  # arrows, after which the search gives up its drafts and skips to the last rung


class Faults(NamedTuple):
    """The gravest first."""

    is_too_wide: bool  # for a cell, or too tall to scroll through
    is_too_tall: bool
    inputs_dominate: bool
    past_screen: float  # how many times too large it is, or 0 if it fits
    past_cell: float
    is_awkward: bool


_NO_FAULTS = Faults(False, False, False, 0, 0, False)


class Draft(NamedTuple):
    """One way to draw the picture. Until it has a layout, its faults are an estimate."""

    faults: Faults
    clutter: float
    fit: Fit
    course: Course
    sizes: Sizes
    layout: Layout | None = None

    @property
    def rank(self) -> tuple[Faults, float]:
        return self.faults, _price(self.fit.compactness) + self.clutter


def best_layout(painter: Painter, plan: Plan) -> Layout:
    """Routing takes long, so only the draft that promises most is routed, until one is the best."""
    direction, plans = painter.style.direction, [plan, Plan(painter.scene, narrow=True)]
    # A worksheet needs all its blanks, and a direction says that the user sees to the size.
    rungs = list(LADDER[:1] if direction or painter.style.grads == "blank" else LADDER)
    drafts, routed = list[Draft](), 0
    crowded = frozenset[Edge]()  # labels that had no room on one rung will have none on the next

    def add_drafts(fit: Fit, only: Course | None = None) -> None:
        sizes = measure(painter.fitted(fit), plan)
        if only:
            drafts.extend(
                _likeliest([(only, arrange(only, sizes.boxes, sizes.labels))], fit, sizes)
            )
        elif all(draft.sizes != sizes for draft in drafts):
            drafts.extend(_likeliest(courses(plans, sizes.boxes, sizes.labels), fit, sizes))

    add_drafts(Fit(rungs.pop(0)), straight(plan, direction) if direction else None)
    while True:
        best = min(drafts, key=lambda draft: draft.rank)
        if rungs and best.rank > (_NO_FAULTS, _price(rungs[0]) + _TIDY):
            add_drafts(Fit(rungs.pop(0), crowded))
        elif best.layout:
            return best.layout
        else:
            drafts.remove(best)
            routed += len(plan.arrows)
            found = place(best.fit, best.course, best.sizes, math.inf if direction else CELL)
            if isinstance(found, Layout):
                left, bottom, right, top = found.bounds
                faults = _faults((right - left, top - bottom), best.fit, best.course, best.sizes)
                drafts.append(best._replace(faults=faults, layout=found))
            else:
                crowded |= found
                add_drafts(best.fit._replace(boxed=best.fit.boxed | found), best.course)
            if routed > _MOST_ROUTED and any(draft.layout for draft in drafts):
                routed, rungs, drafts = 0, rungs[-1:], [x for x in drafts if x.layout]


def _price(compactness: Compactness) -> float:
    return _CLUTTER_A_RUNG * LADDER.index(compactness)


def _likeliest(tried: Iterable[tuple[Course, Arrangement]], fit: Fit, sizes: Sizes) -> list[Draft]:
    found = []
    for course, arrangement in tried:
        width, height = Rect.around(arrangement.groups.values()).size
        size = width + _LANES, height + sizes.footer[1]
        found.append((_faults(size, fit, course, sizes), course, arrangement))
    limit = sorted(faults for faults, _, _ in found)[:_COURSES_A_FIT][-1]
    drafts = (
        Draft(faults, _clutter(course, arrangement) + len(fit.boxed), fit, course, sizes)
        for faults, course, arrangement in found
        if faults <= limit
    )
    return sorted(drafts, key=lambda draft: draft.rank)[:_COURSES_A_FIT]


def _faults(size: Size, fit: Fit, course: Course, sizes: Sizes) -> Faults:
    areas = {box: across * down for box, (across, down) in sizes.boxes.items()}
    inputs = sum(area for box, area in areas.items() if is_input(box))
    inputs_dominate = inputs > max(sum(areas.values()) - inputs, _MODEST_AREA)
    (width, height), handicap = size, _WORTH_A_RUNG ** LADDER.index(fit.compactness)
    ratios = max(width / _SCREEN[0], height / _SCREEN[1]), width / CELL
    past_screen, past_cell = (ratio * handicap if ratio > 1 else 0 for ratio in ratios)
    misses = width > CELL or height > 2 * _TALLEST, width > CELL or height > _TALLEST
    return Faults(*misses, inputs_dominate, past_screen, past_cell, course.is_awkward)


def _clutter(course: Course, arrangement: Arrangement) -> float:
    """Count the rows to follow, and the arrows that would meet a box or another if straight."""
    rects = arrangement.groups
    centres = {group: (rect.x, rect.y) for group, rect in rects.items()}
    lines = {arrow: (centres[arrow[0]], centres[arrow[1]]) for arrow in course.plan.arrows}
    blocked = sum(
        any(rect.is_cut_by(line) for group, rect in rects.items() if group not in arrow)
        for arrow, line in lines.items()
    )
    crossings = sum(cross(*pair) for pair in combinations(lines.values(), 2))
    return (
        len(course.rows) + 1.5 * course.is_down + blocked + (course.plan.is_narrow + crossings) / 2
    )
