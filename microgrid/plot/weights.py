"""The weights of a network's first layer, shown as images."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.nn import MLP, Layer, Neuron, data, separating_lines
from microgrid.pictures.style import LINE
from microgrid.plot import look

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GAIN = 5  # the most that a weak image is brightened, or a dead neuron would look alive


def templates(
    model: MLP | Layer | Neuron,
    shape: Sequence[int] | None = None,
    *,
    count: int = 100,
    columns: int = 10,
    ax: Axes | None = None,
) -> Axes:
    """Show the weights of each neuron in the first layer as an image, and return the Axes.

    Each image is scaled by its own largest weight, but tiny weights stay faint.

    Args:
        model: An `MLP`, a `Layer` or a `Neuron`.
        shape: The images' `(height, width)`, square by default. Positive weights are blue, and
            negative ones amber. For colour images, give `(height, width, 3)` or
            `(3, height, width)`; grey is then 0.
        count: The most neurons to show.
        columns: The number of images in a row.
        ax: The Axes to draw on. By default, that of a new figure.

    >>> templates(MLP(9, [4, 1], seed=0), count=2).get_title()
    'The first 2 of 4 neurons'
    """
    if not isinstance(model, MLP | Layer | Neuron):
        raise TypeError(f"the model must be an MLP, a Layer or a Neuron, not {model!r:.60}")
    W = separating_lines(model)[:, :-1]
    rows = W[: data.count("count", count)]
    if not np.isfinite(rows).all():
        raise ValueError("the model has weights that are not finite: build or load it anew")
    largest = np.abs(rows).max(axis=1, keepdims=True)
    images = _images(rows / np.maximum(largest, largest.max() / MOST_GAIN or 1), shape)
    mosaic = _mosaic(images, min(data.count("columns", columns), len(images)))

    height, width = mosaic.shape[:2]
    ax = look.axes(ax, (6.4, min(6.4, 6.4 * height / width + 0.5)))
    ax.imshow(mosaic)
    ax.set_axis_off()
    if len(rows) < len(W):
        ax.set_title(f"The first {len(rows)} of {len(W)} neurons")
    return ax


def _images(rows: np.ndarray, shape: Sequence[int] | None) -> Any:
    """Turn rows of numbers from −1 to 1 into RGB images of this shape."""
    size = rows.shape[1]
    sides = (math.isqrt(size),) * 2 if shape is None else tuple(np.ravel(shape).tolist())
    grey_or_colour = len(sides) == 2 or (len(sides) == 3 and 3 in (sides[0], sides[2]))
    if not grey_or_colour or math.prod(data.count("each of shape", n) for n in sides) != size:
        raise ValueError(
            f"a neuron's {size} weights do not fill an image of shape {sides}: pass the shape that "
            "was flattened, as (height, width), (height, width, 3) or (3, height, width)"
        )
    images = rows.reshape(-1, *sides)
    if len(sides) == 3:
        return (1 + (images if sides[2] == 3 else np.moveaxis(images, 1, 3))) / 2
    positive, negative = look.tint(look.VALUE, images), look.tint(look.AMBER, -images)
    return np.where(images[..., None] > 0, positive, negative)


def _mosaic(images: np.ndarray, columns: int) -> np.ndarray:
    """Tile images into one, in reading order, each in a frame of one pixel."""
    height, width = images.shape[1] + 1, images.shape[2] + 1
    mosaic = np.ones((-(-len(images) // columns) * height + 1, columns * width + 1, 3))
    for index, image in enumerate(images):
        top, left = index // columns * height, index % columns * width
        mosaic[top : top + height + 1, left : left + width + 1] = look.tint(LINE, 0.6)
        mosaic[top + 1 : top + height, left + 1 : left + width] = image
    return mosaic
