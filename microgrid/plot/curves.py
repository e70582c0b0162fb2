"""Curves: an activation and its slope, a run of training, and gradients layer by layer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from microgrid.derivatives import numeric_value_and_grad
from microgrid.nn import History, Neuron, PerceptronHistory
from microgrid.nn.activations import Activation, name_of
from microgrid.plot import look
from microgrid.plot.look import Range
from microgrid.plot.sampling import or_nan
from microgrid.training.backpropagation import BackpropResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SAMPLES = 600  # of an activation


def activation(f: Activation, xlim: Range = (-4, 4), *, ax: Axes | None = None) -> Axes:
    """Plot an activation and its derivative over the range `xlim`, and return the Axes.

    `f` is the activation's name, or a function of a Value.

    >>> activation("tanh").get_title()
    'tanh'
    """
    neuron = Neuron(1, f, seed=0)
    neuron.w[0].data = 1.0  # so its input is its z
    evaluate = numeric_value_and_grad(neuron, argnums=(0,))
    z = np.linspace(*look.checked_range("xlim", xlim), SAMPLES)
    a, slope = np.array([or_nan(evaluate, x) for x in z.tolist()]).T

    ax = look.chart(ax)
    ax.plot(z, a, color=look.VALUE, linewidth=2, label="f(z)")
    ax.plot(z, slope, color=look.LOCAL, linestyle="--", label="f′(z)")
    ax.set(xlabel="z", xlim=z[[0, -1]], title=look.plain(name_of(neuron.activation) or "linear"))
    look.legend(ax)
    return ax


def learning_curves(
    history: History | PerceptronHistory,
    metric: str | None = None,
    *,
    label: str = "",
    ax: Axes | None = None,
) -> Axes:
    """Plot how a run of training went, epoch by epoch, and return the Axes.

    Validation is dashed, with a ring at the best epoch.

    Args:
        history: What `fit` returned.
        metric: "loss" (the default) or "accuracy", or "mistakes" for a perceptron.
        label: The run's name in the legend, to tell several runs on one Axes apart.
        ax: The Axes to draw on. By default, that of a new figure.

    >>> from microgrid import nn
    >>> history = nn.fit(nn.MLP(1, [2], seed=0), [[0], [1]], [0, 1], epochs=3)
    >>> learning_curves(history).get_ylabel()
    'loss'
    """
    if not isinstance(history, History | PerceptronHistory):
        raise TypeError(f"pass the history that fit returned, not {history!r:.60}")
    curves = (
        history.curves
        if isinstance(history, History)
        else {"mistakes": list[float](history.mistakes)}
    )
    metrics = [name for name in curves if not name.startswith("validation")]
    if not metrics:
        raise ValueError("this history is empty: training stopped within its first epoch")
    metric = metrics[0] if metric is None else metric
    if metric not in metrics:
        raise ValueError(f"this history has no {metric!r}: use {' or '.join(map(repr, metrics))}")
    training, validation = curves[metric], curves.get(f"validation_{metric}", [])

    ax = look.chart(ax)
    style = look.next_series(ax)
    style.update(markersize=4, markevery=math.ceil(len(training) / 12))
    prefix = f"{label}, " if label else ""
    ax.plot(*_by_epoch(training), label=f"{prefix}training" if validation else label, **style)
    if validation:
        style |= {"linestyle": "--", "markerfacecolor": "white"}
        ax.plot(*_by_epoch(validation), label=f"{prefix}validation", **style)
    if validation and isinstance(history, History) and (best := history.best_epoch):
        ax.scatter(best, validation[best - 1], s=130, facecolor="none", edgecolor=style["color"])
    ax.set(xlabel="epoch", ylabel=metric)
    return _finished(ax)


def gradient_sizes(result: BackpropResult, *, label: str = "", ax: Axes | None = None) -> Axes:
    """Plot the mean size of each layer's weight gradients, to show them vanish or explode.

    `result` comes from `nn.backprop`, and `label` names it in the legend. The scale is logarithmic,
    so a size that is 0 or not finite is written at the foot of the plot. It returns the Axes.

    >>> from microgrid import nn
    >>> result = nn.backprop(nn.MLP(1, [3, 3, 2], seed=0), [[1.0]], [0])
    >>> gradient_sizes(result).get_yscale()
    'log'
    """
    if not isinstance(result, BackpropResult):
        raise TypeError(f"pass the result of nn.backprop(model, X, y), not {result!r:.60}")
    sizes = np.array([np.abs(layer.dW).mean() for layer in result.layers])
    numbers, shown = np.arange(1, len(sizes) + 1), np.isfinite(sizes) & (sizes > 0)

    ax = look.chart(ax)
    style = look.next_series(ax)
    ax.set(yscale="log", xlabel="layer, from the input", ylabel="mean |∂L/∂W|")
    ax.plot(numbers, np.where(shown, sizes, np.nan), label=label, markersize=5, **style)
    for number, size in zip(numbers[~shown], sizes[~shown]):
        foot = ax.get_xaxis_transform()
        ax.text(number, 0.02, f"{size:g}", transform=foot, ha="center", color=style["color"])
    ax.set_xlim(0.5, max(len(sizes) + 0.5, ax.dataLim.x1 + 0.5))
    return _finished(ax)


def _by_epoch(curve: list[float]) -> tuple[range, list[float]]:
    """Pair a curve with its epochs, counted from 1, as the x and y of a plot."""
    return range(1, len(curve) + 1), curve


def _finished(ax: Axes) -> Axes:
    """Give an Axes its legend, and ticks across at whole numbers only. Return the Axes."""
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    look.legend(ax)
    return ax
