"""Optimizers' paths over a contour map."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.engine import Value
from microgrid.nn.data import Table, column_names, count
from microgrid.optim import SGD, DivergenceError, Optimizer
from microgrid.plot import look
from microgrid.plot.look import Range
from microgrid.plot.sampling import Surface, or_nan
from microgrid.plot.surfaces import draw_map
from microgrid.symbolic.text import typeset

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RUNAWAY = 3  # a step this many times the first, that ends above the start, has run away


def descend(
    fn: Callable[..., Any],
    start: tuple[float, float],
    optimizer: Callable[..., Optimizer] = SGD,
    *,
    steps: int = 50,
    **settings: Any,
) -> np.ndarray:
    """Run an optimizer on fn(x, y), and return the points that it visits, a row for each.

    The first row is `start`, and one follows for each of the `steps`. `optimizer` is a class from
    `optim`, and `settings` such as `lr` go to it. After a point with no finite gradient, the rows
    are NaN.

    >>> descend(lambda x, y: x**2 + 2 * y**2, (4, 1), SGD, lr=0.25, steps=2).tolist()
    [[4.0, 1.0], [2.0, 0.0], [1.0, 0.0]]
    """
    if np.shape(start) != (2,):
        raise ValueError(f"start must be a point (x, y), not {start!r:.60}")
    if not callable(optimizer):
        raise TypeError(
            "pass the optimizer's class and its settings, as in "
            f"descend(fn, start, optim.Adam, lr=0.1), not {optimizer!r:.60}"
        )
    compiled, (x, y) = Surface(fn).compiled, map(Value, start)
    compiled(x.data, y.data)  # a start outside the domain is the caller's mistake, so it raises
    rule = optimizer([x, y], **settings)
    points = np.full((count("steps", steps) + 1, 2), math.nan)
    points[0] = x.data, y.data
    for point in points[1:]:
        _, x.grad, y.grad = or_nan(compiled, x.data, y.data)
        try:
            rule.step()
        except DivergenceError:
            break
        point[:] = x.data, y.data
    return points


def paths(
    fn: Callable[..., Any],
    routes: Mapping[str, Table] | Table,
    xlim: Range | None = None,
    ylim: Range | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot optimizers' paths over the contour map of fn(x, y), and return the Axes.

    `routes` is one path's points, as `descend` returns them, or a dict of several by name. By
    default `xlim` and `ylim` hold every path, up to where it diverges.

    >>> def bowl(x, y):
    ...     return x**2 + 2 * y**2
    >>> len(paths(bowl, {"SGD": descend(bowl, (4, 1), lr=0.1)}).lines)
    1
    """
    surface = Surface(fn)
    named = routes if isinstance(routes, Mapping) else {"": routes}
    tables = {str(name): _points(route, surface) for name, route in named.items()}
    if not tables:
        raise ValueError('there is no path to draw: pass {"SGD": descend(fn, start, lr=0.1)}')
    calm = np.concatenate([_before_runaway(surface, points) for points in tables.values()])
    ax = draw_map(surface, *look.framing(calm, xlim, ylim, 0.2), ax)
    for name, points in tables.items():
        finite = points[np.isfinite(points).all(axis=1)]
        if len(finite) < len(points):
            name = f"{name} (stopped at step {len(finite) - 1})".strip()
        ax.plot(*finite.T, label=name, linewidth=1.2, markersize=3, **look.next_series(ax))
    x, y = np.transpose([points[0] for points in tables.values()])
    ax.scatter(x, y, s=110, marker="*", color="white", edgecolor="black", zorder=3)
    look.legend(ax)
    return ax


def _points(route: Table, surface: Surface) -> np.ndarray:
    """Return a path as an array of rows (x, y), or raise ValueError if it is not one.

    A table whose columns have the surface's two names in reverse order has them swapped.
    """
    if [typeset(str(name)) for name in column_names(route) or ()] == surface.names[::-1]:
        route = np.asarray(route)[:, ::-1]
    try:
        points = np.array(route, float)
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.shape[1:] != (2,) or not len(points) or not np.isfinite(points[0]).all():
        raise ValueError(
            "a path is rows of (x, y) from a finite start, such as plot.descend gives, "
            f"not {route!r:.60}"
        )
    return points


def _before_runaway(surface: Surface, points: np.ndarray) -> np.ndarray:
    """Return a path's finite points, up to the step at which it starts to diverge."""
    points = points[np.isfinite(points).all(axis=1)]
    heights = surface.at(*points.T)[0]
    strides = np.hypot(*np.diff(points, axis=0).T)
    wild = ~(heights[1:] <= heights[0]) & (strides / RUNAWAY > strides[:1])
    return np.array(points[: wild.argmax() + 1] if wild.any() else points)
