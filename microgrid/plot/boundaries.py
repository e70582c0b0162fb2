"""Decision boundaries of models with two inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.nn import MLP, Perceptron, PerceptronHistory, separating_lines
from microgrid.nn.data import Samples, Table, choose_classes, class_indices, distinct_labels
from microgrid.pictures.style import INK
from microgrid.plot import look
from microgrid.plot.look import Range
from microgrid.plot.sampling import grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RESOLUTION = 300  # points along each side
_DARKEST = 0.9  # of a dashed line


def boundary(
    model: MLP | Perceptron,
    X: Table,
    y: Table,
    xlim: Range | None = None,
    ylim: Range | None = None,
    *,
    lines: bool | PerceptronHistory = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the samples over the regions that a classifier with two inputs gives to each class.

    Args:
        model: An `MLP` or a `Perceptron` with two inputs.
        X: The samples, a row for each.
        y: Their labels, or one-hot rows.
        xlim: The range `(low, high)` across. By default it holds the samples.
        ylim: The range upward, likewise.
        lines: True adds the line z = 0 of each neuron in the first layer. A perceptron's history
            adds its line after each update, the later ones darker.
        ax: The Axes to draw on, which is returned. By default, that of a new figure.

    >>> boundary(MLP(2, [3, 1], seed=0), [[0, 0], [1, 1]], [0, 1]).get_xlabel()
    'x₀'
    """
    if not isinstance(model, MLP | Perceptron):
        raise TypeError(f"the model must be an MLP or a Perceptron, not {model!r:.60}")
    if not isinstance(lines, bool | PerceptronHistory):
        raise TypeError(f"lines must be True, False or a perceptron's history, not {lines!r:.60}")
    nin, *_, outputs = model.sizes if isinstance(model, MLP) else (len(model.w), 1)
    if nin != 2:
        raise ValueError(f"a boundary needs a model with 2 inputs, and this one has {nin}")
    samples = Samples(X, 2, model.features)
    points = samples.rows[:, :2]
    xlim, ylim = look.framing(points, xlim, ylim, 0.15)
    across, up = grid(xlim, ylim, RESOLUTION)
    predicted = model.classify(np.column_stack([across.ravel(), up.ravel()]))
    if predicted.ndim > 1:
        raise ValueError("a boundary shows one class at each point, and this model gives several")
    classes, truth = _classes(
        model.classes, outputs, samples.column(y, getattr(model, "target_names", None))
    )
    if model.classes is not None:
        predicted = class_indices(predicted, classes)
    regions = np.maximum(predicted, 0).reshape(across.shape)  # an unfitted −1 is class 0

    ax = look.axes(ax, (5.2, 3.9))
    for index in np.unique(regions):
        inside, colour = regions == index, look.series(index)["color"]
        ax.contourf(across, up, inside, [0.5, 1.5], colors=[look.tint(colour, 0.2)])
        if not inside.all():
            ax.contour(across, up, inside, [0.5], colors=INK, linewidths=0.9)
    if isinstance(lines, PerceptronHistory):
        _draw_lines(ax, lines.lines, faintest=0.15)
    elif lines:
        _draw_lines(ax, separating_lines(model), faintest=_DARKEST)
    size = np.clip(220 / np.sqrt(len(points)), 4, 70)
    for index in np.unique(truth).tolist():
        x0, x1 = points[truth == index].T
        ax.scatter(
            x0, x1, s=size, edgecolor="white", linewidth=size / 60, zorder=3,
            label=look.plain(classes[index]), **look.series(index),
        )  # fmt: skip
    named = samples.features and tuple(samples.features) != (0, 1)
    first, second = map(look.plain, samples.features or ()) if named else ("x₀", "x₁")
    ax.set(xlim=xlim, ylim=ylim, xlabel=first, ylabel=second)
    _legend_beside(ax)  # inside, it would pass for samples
    return ax


def _legend_beside(ax: Axes) -> None:
    """Put the legend to the right of an Axes, and make room for it if no layout engine will."""
    has_room = ax.get_legend() or ax.figure.get_layout_engine()
    look.legend(ax, loc="upper left", bbox_to_anchor=(1, 1))
    if not has_room and (legend := ax.get_legend()):
        share = (legend.get_window_extent().x1 - ax.bbox.x1) / ax.bbox.width
        ax.set_position(ax.get_position().shrunk(max(1 - share, 0.5), 1))
        ax.set_in_layout(True)  # set_position took it out, but tight_layout may yet be called


def _classes(
    known: Sequence[Any] | None, outputs: int, y: np.ndarray
) -> tuple[Sequence[Any], np.ndarray]:
    """Return the class labels, and the index of each sample's class.

    `known` has the labels of a model that has been fitted. Otherwise they are chosen as by `fit`.
    """
    if y.ndim == 2:  # one-hot rows, or distributions
        if y.shape[1] != outputs:
            raise ValueError(f"y has {y.shape[1]} columns for {outputs} output(s): pass labels")
        return range(outputs) if known is None else known, y.argmax(axis=1)
    classes = choose_classes(distinct_labels(y, "y")[0], outputs) if known is None else known
    if len(classes) > max(2, outputs):
        raise ValueError(
            f"y has {len(classes)} labels, and the model tells only {max(2, outputs)} apart: "
            "give it an output for each"
        )
    return classes, class_indices(y, classes)


def _draw_lines(ax: Axes, rows: np.ndarray, faintest: float) -> None:
    """Draw each row (w₀, w₁, b) as the dashed line w·x + b = 0, skipping rows with w = 0.

    The first has the strength `faintest`, and later ones grow darker.
    """
    from matplotlib.collections import LineCollection

    corners = ax.viewLim.get_points()
    centre, reach = corners.mean(axis=0), math.dist(*corners)
    norms = np.hypot(rows[:, 0], rows[:, 1])
    normal, b = np.hsplit(rows[norms > 0] / norms[norms > 0, None], [2])
    nearest = centre - (normal @ centre[:, None] + b) * normal
    along = normal[:, ::-1] * [reach, -reach]
    segments = list(np.stack([nearest - along, nearest + along], axis=1))
    colours = look.tint(look.LOCAL, np.linspace(_DARKEST, faintest, len(segments))[::-1])
    dashes = LineCollection(segments, colors=colours, linewidths=1, linestyles="dashed")
    ax.add_collection(dashes, autolim=False)
