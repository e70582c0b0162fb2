"""Maps of a function of two numbers: its contours and its gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.plot import look
from microgrid.plot.look import Range
from microgrid.plot.sampling import Surface, grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RESOLUTION = 150  # points along each side of a map
ARROWS = 17  # along the longer side
LONGEST_TO_SCALE = 4  # a map that is longer than this for its width is stretched to fit

# Levels enclose these shares of the map. Even steps in height would miss a narrow valley's floor.
SHARES = np.linspace(0, 1, 13)[1:-1] ** 2


def contours(
    fn: Callable[..., Any], xlim: Range = (-3, 3), ylim: Range = (-3, 3), *, ax: Axes | None = None
) -> Axes:
    """Plot a contour map of fn(x, y) over the ranges `xlim` and `ylim`, and return the Axes.

    Darker is lower, and hatching marks where `fn` has no value.

    >>> contours(lambda w, b: (w + b - 1) ** 2).get_xlabel()
    'w'
    """
    return draw_map(Surface(fn), xlim, ylim, ax)


def gradient_field(
    fn: Callable[..., Any], xlim: Range = (-3, 3), ylim: Range = (-3, 3), *, ax: Axes | None = None
) -> Axes:
    """Plot the gradient of fn(x, y) as arrows over its contour map, and return the Axes.

    The arrows point uphill. `xlim` and `ylim` are the map's ranges.

    >>> gradient_field(lambda x, y: x * y, xlim=(0, 2)).get_xbound() == (0, 2)
    True
    """
    surface = Surface(fn)
    ax = draw_map(surface, xlim, ylim, ax)
    sides = np.array(ax.viewLim.size)
    counts = np.rint(ARROWS * sides / sides.max() if _to_scale(*sides) else [ARROWS] * 2)
    cell = sides / counts
    middles = (ax.viewLim.min[i] + cell[i] * np.arange(0.5, counts[i]) for i in (0, 1))
    x, y = np.meshgrid(*middles)
    values, dx, dy = surface.at(x, y)
    cells = np.hypot(dx / cell[0], dy / cell[1])  # each arrow's length, before scaling
    shown = np.isfinite(values + cells) & (cells > 0)
    if shown.any():
        # Near a pole one arrow would dwarf the rest, so the longest tenth are all cut to a cell.
        scale = 0.9 / np.maximum(cells[shown], np.quantile(cells[shown], 0.9))
        arrows = x[shown], y[shown], dx[shown] * scale, dy[shown] * scale
        ax.quiver(
            *arrows, angles="xy", scale_units="xy", scale=1, pivot="mid", color=look.GRADIENT,
            units="inches", width=0.016,
        )  # fmt: skip
    return ax


def draw_map(surface: Surface, xlim: Range, ylim: Range, ax: Axes | None) -> Axes:
    """Draw a surface's shaded contours, hatched where it has no value, and return the Axes."""
    xlim, ylim = look.checked_range("xlim", xlim), look.checked_range("ylim", ylim)
    x, y = grid(xlim, ylim, RESOLUTION)
    values = surface.at(x, y)[0]
    undefined = np.isnan(values)
    if undefined.all():
        raise ValueError(
            f"the function has no finite value for xlim={xlim} and ylim={ylim}: "
            "choose ranges inside its domain"
        )
    low, high = np.nanmin(values), np.nanmax(values)
    levels = np.unique(np.nanquantile(values, SHARES))
    levels = levels[(low < levels) & (levels < high)]

    ax = look.axes(ax, (5.2, 4.2))
    tints = look.tint(look.VALUE, np.linspace(0.3, 0.02, len(levels) + 1))
    bands = [np.nextafter(low, -np.inf), *levels, high]
    ax.contourf(x, y, values, bands, colors=tints)
    if len(levels):
        lines = ax.contour(
            x, y, values, levels, colors=[look.tint(look.VALUE, 0.6)], linewidths=0.6,
            linestyles="solid",
        )  # fmt: skip
        ax.clabel(lines, levels[1::3], fmt="%.3g", fontsize="x-small", colors=look.VALUE)
    if undefined.any():  # the bands leave the background bare there
        ax.patch.set(hatch="///", edgecolor=look.tint("black", 0.2))
    ax.set(xlim=xlim, ylim=ylim, xlabel=surface.names[0], ylabel=surface.names[1])
    if _to_scale(xlim[1] - xlim[0], ylim[1] - ylim[0]):
        ax.set_aspect("equal")  # only then does a gradient cross its contour at a right angle
    return ax


def _to_scale(width: float, height: float) -> bool:
    """Whether a map is near enough to square for both axes to have the same scale."""
    return 1 / LONGEST_TO_SCALE <= width / height <= LONGEST_TO_SCALE
