"""What the plots share: their colours, their Axes and their ranges."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.operation import as_float
from microgrid.pictures import style
from microgrid.pictures.style import INK, LINE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.typing import ColorType

Range = tuple[float, float]

VALUE, GRADIENT, LOCAL = style.COLOURS["value"], style.COLOURS["grad"], style.COLOURS["local"]

# Hue is never the only cue: neighbours differ in lightness, and each series has its own marker.
AMBER, SKY, PINK = "#e69f00", "#56b4e9", "#cc79a7"
COLOURS = (VALUE, AMBER, INK, SKY, GRADIENT, PINK)
MARKERS = "os^DvPX"  # one more than the colours, so that the first 42 pairs all differ


def series(index: int) -> dict[str, Any]:
    """Return the colour and the marker of the series with this index."""
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def next_series(ax: Axes) -> dict[str, Any]:
    """Return the colour and the marker for the next series on an Axes that may have others."""
    drawn = {(str(line.get_color()), str(line.get_marker())) for line in ax.lines}
    return series(sum(marker in MARKERS for _, marker in drawn))


def tint(colour: ColorType, strength: Any) -> Any:
    """Mix a colour with white. Return RGB, with a row for each strength if there are several."""
    from matplotlib.colors import to_rgb

    return 1 - np.multiply.outer(strength, 1 - np.array(to_rgb(colour)))


def axes(ax: Axes | None, size: Range = (5.2, 3.6)) -> Axes:
    """Return `ax`, or the Axes of a new figure of this size, with grey borders and ticks.

    Call it after checking a plot's arguments, so that an error leaves no empty figure.
    """
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[:].set_color(LINE)
    ax.tick_params(which="both", color=LINE)
    return ax


def chart(ax: Axes | None) -> Axes:
    """Return an Axes styled for curves: with a grid, and no top or right border."""
    ax = axes(ax)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=LINE, alpha=0.2)
    return ax


def legend(ax: Axes, **placing: Any) -> None:
    """Add a legend, if anything on the Axes has a label."""
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize="small", framealpha=0.85, edgecolor="none", handletextpad=0.4, **placing)


def plain(text: object) -> str:
    """Escape text for matplotlib, which reads $…$ as mathematics and hides labels like `_a`."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def checked_range(name: str, ends: Any) -> Range:
    """Return `ends` as floats (low, high), or raise ValueError if they are no finite range."""
    try:
        low, high = map(as_float, ends)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise ValueError(f"{name} must be (low, high), such as (-3, 3), not {ends!r:.60}")
    return low, high


def framing(points: np.ndarray, xlim: Any, ylim: Any, margin: float) -> tuple[Range, Range]:
    """Return the ranges across and up, checked. One that is None is chosen to hold the points.

    A chosen range has the share `margin` to spare at each end.
    """

    def chosen(name: str, ends: Any, numbers: np.ndarray) -> Range:
        low, high = numbers.min().item(), numbers.max().item()
        room = margin * (high - low) or max(1.0, margin * abs(low))
        return checked_range(name, (low - room, high + room) if ends is None else ends)

    return chosen("xlim", xlim, points[:, 0]), chosen("ylim", ylim, points[:, 1])
