"""The search for the layout of blocks that shows the most numbers with the least clutter.

A picture gives up detail, one level of `compactness` at a time, until it fits a notebook's cell and
a screen, and its inputs take no more room than its steps.
"""

import math
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from microgrid.pictures.block_layout.arrangement import (
    NOTEBOOK_WIDTH,
    Arrangement,
    Wrapping,
    arrange,
    candidates,
    straight,
)
from microgrid.pictures.block_layout.compactness import COMPACTNESSES, Compactness, Fit, is_input
from microgrid.pictures.block_layout.geometry import Rect, Size, cross
from microgrid.pictures.block_layout.placing import Layout, Sizes, measure, place
from microgrid.pictures.block_layout.plan import Plan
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
    is_awkward: bool


_NO_FAULTS = Faults(False, 0, False, False, 0, 0, False)


class Draft(NamedTuple):
    """One candidate for the layout. Until its arrows are routed, its faults are an estimate."""

    faults: Faults
    clutter: float
    fit: Fit
    wrapping: Wrapping
    sizes: Sizes
    layout: Layout | None = None

    @property
    def rank(self) -> tuple[Faults, float]:
        """The key by which drafts are compared: faults first, then lost detail and clutter."""
        return self.faults, _price(self.fit.compactness) + self.clutter


def best_layout(painter: Painter, plan: Plan) -> Layout:
    """Find the best layout of a scene of blocks, by best-first search.

    Routing arrows is slow, so only the draft with the best estimate is routed. The search ends when
    a routed draft beats every estimate.
    """
    direction, plans = painter.style.direction, [plan, Plan(painter.scene, narrow=True)]
    # A worksheet needs all its blanks, and a direction says that the user sees to the size.
    untried = list(
        COMPACTNESSES[:1] if direction or painter.style.grads == "blank" else COMPACTNESSES
    )
    drafts, routed = list[Draft](), 0
    crowded = frozenset[Edge]()  # labels that had no room on one level will have none on the next

    def add_drafts(fit: Fit, only: Wrapping | None = None) -> None:
        """Add to `drafts` the most promising layouts at the level of detail `fit`.

        They may split the columns into rows in any way, unless `only` gives the one way to use.
        """
        sizes = measure(painter.fitted(fit), plan)
        if only:
            tried = [(only, arrange(only, sizes.boxes, sizes.labels))]
            drafts.extend(_likeliest(tried, fit, sizes))
        elif all(draft.sizes != sizes for draft in drafts):
            drafts.extend(_likeliest(candidates(plans, sizes.boxes, sizes.labels), fit, sizes))

    add_drafts(Fit(untried.pop(0)), straight(plan, direction) if direction else None)
    while True:
        best = min(drafts, key=lambda draft: draft.rank)
        if untried and best.rank > (_NO_FAULTS, _price(untried[0]) + _TIDY):  # less detail may win
            add_drafts(Fit(untried.pop(0), crowded))
        elif best.layout:
            return best.layout
        else:
            drafts.remove(best)
            routed += len(plan.arrows)
            found = place(
                best.fit, best.wrapping, best.sizes, math.inf if direction else NOTEBOOK_WIDTH
            )
            if isinstance(found, Layout):
                left, bottom, right, top = found.bounds
                faults = _faults((right - left, top - bottom), best.fit, best.wrapping, best.sizes)
                faults = faults._replace(hidden_arrows=found.hidden)
                drafts.append(best._replace(faults=faults, layout=found))
            else:  # some labels found no room, so try again with those inside their boxes
                crowded |= found
                add_drafts(best.fit._replace(boxed=best.fit.boxed | found), best.wrapping)
            if routed > _MOST_ROUTED and any(draft.layout for draft in drafts):
                routed, untried, drafts = 0, untried[-1:], [x for x in drafts if x.layout]


def _price(compactness: Compactness) -> float:
    """Return the cost of the detail that a compactness gives up, in units of clutter."""
    return _CLUTTER_PER_LEVEL * COMPACTNESSES.index(compactness)


def _likeliest(
    tried: Iterable[tuple[Wrapping, Arrangement]], fit: Fit, sizes: Sizes
) -> list[Draft]:
    """Return the best two of the `tried` arrangements, by faults and clutter, as Drafts."""
    found = []
    for wrapping, arrangement in tried:
        width, height = Rect.around(arrangement.groups.values()).size
        size = width + _LANES, height + sizes.footer[1]
        found.append((_faults(size, fit, wrapping, sizes), wrapping, arrangement))
    limit = sorted(faults for faults, _, _ in found)[:_DRAFTS_PER_FIT][-1]
    drafts = (
        Draft(faults, _clutter(wrapping, arrangement) + len(fit.boxed), fit, wrapping, sizes)
        for faults, wrapping, arrangement in found
        if faults <= limit
    )
    return sorted(drafts, key=lambda draft: draft.rank)[:_DRAFTS_PER_FIT]


def _faults(size: Size, fit: Fit, wrapping: Wrapping, sizes: Sizes) -> Faults:
    """Return the `Faults` of a layout of this size, but for hidden arrows, which routing finds.

    They say whether it is too wide or tall, mostly inputs, or wrapped in the middle of a loop.
    """
    areas = {box: across * down for box, (across, down) in sizes.boxes.items()}
    inputs = sum(area for box, area in areas.items() if is_input(box))
    inputs_dominate = inputs > max(sum(areas.values()) - inputs, _MODEST_AREA)
    (width, height), handicap = size, _GAIN_PER_LEVEL ** COMPACTNESSES.index(fit.compactness)
    ratios = max(width / _SCREEN[0], height / _SCREEN[1]), width / NOTEBOOK_WIDTH
    past_screen, past_cell = (ratio * handicap if ratio > 1 else 0 for ratio in ratios)
    is_too_wide = width > NOTEBOOK_WIDTH or height > 3 * _TALLEST
    is_too_tall = is_too_wide or height > _TALLEST
    return Faults(
        is_too_wide, 0, is_too_tall, inputs_dominate, past_screen, past_cell, wrapping.is_awkward
    )


def _clutter(wrapping: Wrapping, arrangement: Arrangement) -> float:
    """Return a score that grows with a layout's rows, and its blocked or crossing arrows."""
    rects = arrangement.groups
    centres = {group: (rect.x, rect.y) for group, rect in rects.items()}
    lines = {arrow: (centres[arrow[0]], centres[arrow[1]]) for arrow in wrapping.plan.arrows}
    blocked = sum(
        any(rect.is_cut_by(line) for group, rect in rects.items() if group not in arrow)
        for arrow, line in lines.items()
    )
    crossings = sum(cross(*pair) for pair in combinations(lines.values(), 2))
    return (
        len(wrapping.rows)
        + 1.5 * wrapping.is_down
        + blocked
        + (wrapping.plan.is_narrow + crossings) / 2
    )
