"""The search for the layout of blocks that shows the most numbers with the least clutter.

A picture gives up detail, one level of `compactness` at a time, until it fits a notebook's cell and
a screen, and its inputs take no more room than its steps.
"""

import math
from heapq import nsmallest
from itertools import combinations, starmap
from operator import attrgetter
from typing import NamedTuple

from microgrid.pictures.block_layout.arrangement import NOTEBOOK_WIDTH, Page, Rows, Sizes
from microgrid.pictures.block_layout.compactness import COMPACTNESSES, Fit, is_input
from microgrid.pictures.block_layout.geometry import Rect, Size, cross
from microgrid.pictures.block_layout.placing import Layout, measure, place
from microgrid.pictures.block_layout.plan import Group, Plan
from microgrid.pictures.painter import Painter
from microgrid.scene.scene import Edge

_SCREEN = (1620, 896)  # points: text of 16 px keeps 14 on a screen of 1,920 × 1,080
_TALLEST = 1030  # points that a picture may grow before it gives up numbers
_LANES = 24  # points, for the arrows that will go round the outside
_MODEST_AREA = 100_000  # square points, an eighth of a page: inputs may always take this much
_GAIN_PER_LEVEL = 1.03  # where nothing fits, the least gain in size for which numbers are given up
_CLUTTER_PER_LEVEL = 2  # that a level must clear away, to be worth the numbers that it costs
_TIDY = 4  # clutter that is not worth a search
_DRAFTS_PER_FIT = 2
_MOST_ROUTED = 200  # arrows, after which the search gives up its drafts and skips to the last level


class Faults(NamedTuple):
    """The ways in which a layout fails to fit, the gravest first, so that less is better."""

    is_too_wide: bool  # for a cell, or too tall to scroll through
    hidden_arrows: int
    is_too_tall: bool
    inputs_dominate: bool
    past_screen: float  # how many times too large it is, or 0 if it fits
    past_cell: float
    splits_a_loop: bool  # over two rows


_NO_FAULTS = Faults(False, 0, False, False, 0, 0, False)


class Draft(NamedTuple):
    """One candidate for the layout. Until its arrows are routed, its faults are an estimate."""

    fit: Fit
    page: Page
    rows: Rows
    rects: dict[Group, Rect]
    faults: Faults
    cost: float = 0  # of its clutter, and of the detail that it gives up
    layout: Layout | None = None


_rank = attrgetter("faults", "cost")  # by which drafts are compared


def best_layout(painter: Painter, plan: Plan) -> Layout:
    """Find the best layout of a scene of blocks, by best-first search.

    Routing arrows is slow, so only the draft with the best estimate is routed. The search ends when
    a routed draft beats every estimate.
    """
    direction, plans = painter.style.direction, [plan, Plan(painter.scene, narrow=True)]
    untried = list(range(1, len(COMPACTNESSES)))
    # A worksheet needs all its blanks, and a direction says that the user sees to the size.
    if direction or painter.style.grads == "blank":
        untried = []
    drafts, routed = list[Draft](), 0
    crowded = frozenset[Edge]()  # labels that had no room on one level will have none on the next

    def measured(fit: Fit) -> Sizes:
        painter.fit_to(fit)
        return measure(painter, plan)

    def add_drafts(fit: Fit) -> None:
        """Add the most promising layouts at the level of detail `fit`, if it changes any size."""
        sizes = measured(fit)
        if direction:
            drafts.append(_costed(_draft(fit, Page(plan, direction, sizes), [plan.places])))
        elif all(draft.page.sizes != sizes for draft in drafts):
            pages = [Page(x, way, sizes) for way in ("LR", "TB") for x in plans]
            found = [_draft(fit, page, rows) for page in pages for rows in page.row_splits()]
            limit = nsmallest(_DRAFTS_PER_FIT, (draft.faults for draft in found))[-1]
            likely = (_costed(draft) for draft in found if draft.faults <= limit)
            drafts.extend(nsmallest(_DRAFTS_PER_FIT, likely, key=_rank))

    add_drafts(Fit())
    while True:
        best = min(drafts, key=_rank)
        if untried and _rank(best) > (_NO_FAULTS, _CLUTTER_PER_LEVEL * untried[0] + _TIDY):
            add_drafts(Fit(untried.pop(0), crowded))  # less detail may win
            continue
        fit, page, rows, rects, _, _, layout = best
        if layout:
            return layout
        drafts.remove(best)
        routed += len(plan.arrows)
        found = place(fit, page, rects, math.inf if direction else NOTEBOOK_WIDTH)
        if isinstance(found, Layout):
            faults = _faults(found.bounds.size, fit, page, rows, found.hidden)
            drafts.append(best._replace(faults=faults, layout=found))
        else:  # some labels found no room, so try again with those inside their boxes
            crowded |= found
            fit = Fit(fit.level, fit.boxed | found)
            drafts.append(
                _costed(_draft(fit, Page(page.plan, page.direction, measured(fit)), rows))
            )
        if routed > _MOST_ROUTED and any(draft.layout for draft in drafts):
            routed, untried, drafts = 0, untried[-1:], [x for x in drafts if x.layout]


def _draft(fit: Fit, page: Page, rows: Rows) -> Draft:
    """Arrange a page's columns in these rows, and estimate the faults of the result."""
    rects = page.arrange(rows)
    width, height = Rect.around(rects.values()).size
    size = width + _LANES, height + page.sizes.footer[1]
    return Draft(fit, page, rows, rects, _faults(size, fit, page, rows))


def _faults(size: Size, fit: Fit, page: Page, rows: Rows, hidden_arrows: int = 0) -> Faults:
    """Return the `Faults` of a layout of this size."""
    areas = {box: math.prod(sides) for box, sides in page.sizes.boxes.items()}
    inputs = sum(areas[box] for box in filter(is_input, areas))
    inputs_dominate = inputs > max(sum(areas.values()) - inputs, _MODEST_AREA)
    (width, height), handicap = size, _GAIN_PER_LEVEL**fit.level
    ratios = max(width / _SCREEN[0], height / _SCREEN[1]), width / NOTEBOOK_WIDTH
    past_screen, past_cell = (ratio * handicap if ratio > 1 else 0 for ratio in ratios)
    is_too_wide = width > NOTEBOOK_WIDTH or height > 3 * _TALLEST
    is_too_tall = is_too_wide or height > _TALLEST
    splits_a_loop = any(row[0] in span[1:] for row in rows for span in page.plan.shared.values())
    return Faults(
        is_too_wide,
        hidden_arrows,
        is_too_tall,
        inputs_dominate,
        past_screen,
        past_cell,
        splits_a_loop,
    )


def _costed(draft: Draft) -> Draft:
    """Return a draft with its cost: lost detail, rows, and arrows that are blocked or cross."""
    fit, page, rows, rects, *_ = draft
    lines = {(x, y): (rects[x].centre, rects[y].centre) for x, y in page.plan.arrows}
    blocked = sum(
        any(rect.is_cut_by(line) for group, rect in rects.items() if group not in arrow)
        for arrow, line in lines.items()
    )
    crossings = sum(starmap(cross, combinations(lines.values(), 2)))
    clutter = len(rows) + 1.5 * page.is_down + blocked + (page.plan.is_narrow + crossings) / 2
    return draft._replace(cost=clutter + len(fit.boxed) + _CLUTTER_PER_LEVEL * fit.level)
