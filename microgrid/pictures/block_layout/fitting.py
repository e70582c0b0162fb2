"""The search for the layout of blocks that shows the most numbers with the least clutter.

A picture gives up detail, one level of `compactness` at a time, until it fits a notebook's cell and
a screen, and its inputs take no more room than its steps.
"""

import math
from itertools import combinations, product
from operator import attrgetter
from typing import NamedTuple

from microgrid.pictures.block_layout.arrangement import Page, Part, Rows, Sizes
from microgrid.pictures.block_layout.compactness import COMPACTNESSES, FULL_DETAIL, Fit, is_input
from microgrid.pictures.block_layout.geometry import Rect, Size, cross
from microgrid.pictures.block_layout.placing import Layout, measure, place
from microgrid.pictures.block_layout.plan import Plan
from microgrid.pictures.painter import Painter

_CELL = 905  # points across: text of 16 px keeps 11 in a notebook's cell of 848
_SCREEN = (1620, 896)  # points: text of 16 px keeps 14 on a screen of 1,920 × 1,080
_TALLEST = 1030  # points that a picture may grow before it gives up numbers
_LANES = 24  # points, for the arrows that will go round the outside
_MODEST_AREA = 100_000  # square points, an eighth of a page: inputs may always take this much
_GAIN_PER_LEVEL = 1.03  # where nothing fits, the least gain in size for which numbers are given up
_CLUTTER_PER_LEVEL = 3  # that a level must clear away, to be worth the numbers that it costs
_TIDY = 3  # clutter that is not worth a search
_DRAFTS_PER_LEVEL = 4
_MOST_WORK = 12_000  # pairs of arrows routed; then the search settles for a draft that it has


class Faults(NamedTuple):
    """The ways in which a layout fails to fit, the gravest first, so that less is better."""

    is_too_wide: bool  # for a cell, or too tall to scroll through
    hidden_arrows: int
    is_too_tall: bool
    inputs_dominate: bool
    past_screen: float  # how many times too large it is, or 0 if it fits
    past_cell: float


class Draft(NamedTuple):
    """One candidate for the layout. Until its arrows are routed, its faults are an estimate."""

    faults: Faults
    clutter: float
    fit: Fit
    page: Page
    rows: Rows
    rects: Part
    layout: Layout | None = None


_rank = attrgetter("faults", "clutter")


def best_layout(painter: Painter, plan: Plan) -> Layout:
    """Find the best layout of a scene of blocks, by best-first search from one row in full detail.

    Routing arrows is slow, so only the draft with the best estimate is routed. The search ends when
    a routed draft beats every estimate.
    """
    direction, plans = painter.style.direction, [plan, Plan(painter.scene, narrow=True)]
    # A direction says that the user sees to the size, and a worksheet needs all its blanks.
    levels = 0 if direction else 1 if painter.style.grads == "blank" else len(COMPACTNESSES)
    page = Page(plan, measure(painter, plan, FULL_DETAIL), direction or "LR")
    drafts, measured = [_draft(FULL_DETAIL, page, [0])], []
    level = work = 0
    while True:
        best = min(drafts, key=_rank)
        is_good_enough = not any(best.faults) and best.clutter <= _CLUTTER_PER_LEVEL * level + _TIDY
        if level < levels and not is_good_enough:
            fit, level = Fit(level), level + 1
            sizes = measure(painter, plan, fit)
            if sizes not in measured:
                measured.append(sizes)
                pages = (Page(x, sizes, way) for way, x in product(("LR", "TB"), plans))
                found = (_draft(fit, x, rows) for x in pages for rows in x.wrappings())
                drafts += sorted(found, key=_rank)[:_DRAFTS_PER_LEVEL]
        elif best.layout:
            return best.layout
        else:
            drafts.remove(best)
            drafts.append(_routed(best, painter))
            work += len(plan.arrows) ** 2  # each arrow must keep clear of all the others
            if work > _MOST_WORK:
                drafts = [draft for draft in drafts if draft.layout] or drafts[-1:]


def _draft(fit: Fit, page: Page, rows: Rows) -> Draft:
    """Arrange a page in these rows, and return it as a draft with estimated faults."""
    rects = page.arrange(rows)
    width, height = Rect.around(rects.values()).size
    faults = _faults((width + _LANES, height + page.sizes.footer[1]), fit, page.sizes)
    lost = _CLUTTER_PER_LEVEL * fit.level + len(fit.boxed)
    return Draft(faults, lost + _clutter(page, rows, rects), fit, page, rows, rects)


def _routed(draft: Draft, painter: Painter) -> Draft:
    """Return a draft with its arrows routed, and its true faults.

    If some labels find no room, return a new draft instead, with those labels inside their boxes.
    """
    fit, page = draft.fit, draft.page
    found = place(page, draft.rects, fit, math.inf if painter.style.direction else _CELL)
    if isinstance(found, Layout):
        faults = _faults(found.bounds.size, fit, page.sizes, found.hidden)
        return draft._replace(faults=faults, layout=found)
    fit = Fit(fit.level, fit.boxed | found)
    page = Page(page.plan, measure(painter, page.plan, fit), page.direction)
    return _draft(fit, page, draft.rows)


def _faults(size: Size, fit: Fit, sizes: Sizes, hidden_arrows: int = 0) -> Faults:
    """Return the `Faults` of a layout of this size."""
    areas = {box: math.prod(size) for box, size in sizes.boxes.items()}
    inputs = sum(areas[box] for box in areas if is_input(box))
    inputs_dominate = inputs > max(sum(areas.values()) / 2, _MODEST_AREA)
    width, height = size
    ratios = max(width / _SCREEN[0], height / _SCREEN[1]), width / _CELL
    past_screen, past_cell = (x * _GAIN_PER_LEVEL**fit.level if x > 1 else 0 for x in ratios)
    is_too_wide = width > _CELL or height > 3 * _TALLEST
    is_too_tall = is_too_wide or height > _TALLEST
    return Faults(is_too_wide, hidden_arrows, is_too_tall, inputs_dominate, past_screen, past_cell)


def _clutter(page: Page, rows: Rows, rects: Part) -> float:
    """Return a score for how hard an arrangement is to follow, taking each arrow as straight."""
    plan = page.plan
    lines = {(a, b): (rects[a].centre, rects[b].centre) for a, b in plan.arrows}
    blocked = sum(
        any(rects[group].is_cut_by(line) for group in plan.groups if group not in arrow)
        for arrow, line in lines.items()
    )
    crossings = sum(cross(*pair) for pair in combinations(lines.values(), 2))
    length = sum(math.dist(*line) for line in lines.values())
    splits_a_loop = any(plan.columns[i][0] in plan.in_loops for i in rows)
    shape = len(rows) + 4 * splits_a_loop + 1.5 * page.along + plan.is_narrow / 2
    return shape + blocked + crossings / 2 + length / 1000
