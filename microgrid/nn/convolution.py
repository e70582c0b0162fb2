"""Convolution and pooling on images, with PyTorch's shapes and numbers."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microgrid import ops
from microgrid.arrays import as_array, operations
from microgrid.core.blocks import Block, Shape, entries
from microgrid.core.node import snapshot, weighted_sum

Pair: TypeAlias = int | tuple[int, int]  # down and across


def conv2d(x: Any, K: Any, b: Any = None, *, stride: Pair = 1, padding: Pair = 0) -> Any:
    """Slide each kernel over an image. Each output is Σ K × patch, plus that kernel's bias.

    The shapes and numbers are PyTorch's. The result is an Array, or a plain array if no argument
    holds Values.

    Args:
        x: The image, as (channels, height, width), perhaps after an axis of samples.
        K: The kernels, as (kernels, channels, height, width). If x and K are both plain matrices,
            so is the result.
        b: A bias for each kernel, or None.
        stride: How far the kernel moves at a time: a whole number, or a pair (down, across).
        padding: How many zeros to add on each side: a whole number, or a pair.

    >>> conv2d([[1, 2, 3], [4, 5, 6]], [[1, 0], [0, 1]]).tolist()
    [[6.0, 8.0]]
    """
    image, kernels = np.asarray(x, object), np.asarray(K, object)
    has_right_axes = (image.ndim, kernels.ndim) in [(2, 2), (3, 4), (4, 4)]
    if not has_right_axes or image.shape[-3:-2] != kernels.shape[-3:-2]:  # the channels
        raise ValueError(
            f"conv2d cannot slide kernels of shape {kernels.shape} over an image of shape "
            f"{image.shape}. Give x the axes (channels, height, width), and K the axes (kernels, "
            "channels, height, width); or give two plain matrices"
        )
    count = math.prod(kernels.shape[:-3])
    biases = np.zeros(count, object) if b is None else np.asarray(b, object).ravel()
    if len(biases) != count:
        raise ValueError(f"conv2d needs a bias for each of {count} kernel(s), not {len(biases)}")
    stride, padding = _pair("stride", stride), _pair("padding", padding, 0)
    inputs = [entries(each) for each in (image, kernels, b) if each is not None]

    samples = np.array(image, ndmin=4)
    margins = [(0, 0), (0, 0), *zip(padding, padding)]
    padded = np.pad(samples, margins, constant_values=np.zeros((), object))
    windows = np.moveaxis(_windows(padded, kernels.shape[-2:], stride), 1, 3)
    rows = windows.reshape(len(samples), -1, kernels.size // count).tolist()
    patches = [[snapshot((*patch, 1.0)) for patch in sample] for sample in rows]
    weights = [snapshot((*w, bias)) for w, bias in zip(kernels.reshape(count, -1), biases)]
    with Block("array", "conv2d", inputs, (stride, padding)) as block:
        outputs = [
            weighted_sum(w, patch) for sample in patches for w in weights for patch in sample
        ]
    return _result(block, outputs, image.shape[:-3] + kernels.shape[:-3] + windows.shape[1:3])


def max_pool2d(x: Any, size: Pair, stride: Pair | None = None) -> Any:
    """Return the largest entry of each window on the last two axes of x.

    The result is an Array, or a plain array if x holds no Values.

    `size` and `stride` are each a whole number or a pair (down, across). Windows lie side by
    side unless `stride` is given, and what is left at an edge is dropped. At a tie, the first
    entry takes the gradient.

    >>> max_pool2d([[1, 2, 5, 0], [4, 3, 1, 1]], 2).tolist()
    [[4.0, 5.0]]
    """
    image, size = np.asarray(x, object), _pair("size", size)
    if image.ndim < 2:
        raise ValueError(f"max_pool2d needs a height and a width, and x has shape {image.shape}")
    stride = size if stride is None else _pair("stride", stride)
    windows = _windows(np.asarray(as_array(image)), size, stride)
    with Block("array", "max_pool2d", [entries(image)], (size, stride)) as block:
        lanes = windows.reshape(-1, math.prod(size)).tolist()
        outputs = [operations.fold(ops.first_maximum, lane) for lane in lanes]
    return _result(block, outputs, windows.shape[:-2])


def _windows(image: np.ndarray, size: Shape, stride: Shape) -> np.ndarray:
    """Return a view of an image's sliding windows, as (…, down, across, height, width)."""
    if any(np.greater(size, image.shape[-2:])):
        raise ValueError(f"a window of {size} does not fit in an image of {image.shape[-2:]}")
    return sliding_window_view(image, size, (-2, -1))[..., :: stride[0], :: stride[1], :, :]


def _pair(name: str, given: Any, least: int = 1) -> tuple[int, int]:
    """Check a size that is one whole number or two, and return it as (down, across)."""
    pair = given if isinstance(given, tuple | list) else (given, given)
    if len(pair) != 2 or not all(isinstance(x, Integral) and int(x) >= least for x in pair):
        raise ValueError(
            f"{name} must be a whole number from {least} up, or two, not {given!r:.60}"
        )
    return int(pair[0]), int(pair[1])


def _result(block: Block, outputs: Sequence[Any], shape: Shape) -> Any:
    """Record a block's outputs. Return them as an Array, or as floats if no input was a Value."""
    result = as_array(operations.give(block, outputs, shape))
    has_values = any(x is not None for given in block.inputs if given for x in given.nodes)
    return result if has_values else np.array(result.data)
