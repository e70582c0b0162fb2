"""PyTorch's functions, as they are written on Arrays.

A row takes the function's arguments in PyTorch's order, and may ask for `out`, the tensor that
PyTorch returned. It can overlook an unusual option: the mirror checks each row's numbers and
gradients, and makes a block where they differ.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from microgrid import functions, nn, ops, trees
from microgrid.arrays import as_array
from microgrid.arrays.reductions import standardized
from microgrid.arrays.values import map_nested
from microgrid.bridges.pytorch import layers
from microgrid.core.blocks import Block, Source
from microgrid.engine import Value

# It is written in Python, from functions that have rows. An older PyTorch cannot look inside it.
OPENED = ["multi_head_attention_forward"] * hasattr(torch.overrides, "redispatch_function")
# These only move entries about.
MOVES = """getitem setitem get view view_as reshape reshape_as flatten unflatten squeeze unsqueeze
    t transpose swapaxes permute movedim expand expand_as repeat repeat_interleave tile cat concat
    concatenate stack hstack vstack split chunk unbind select narrow index_select gather flip roll
    pad tril triu diag diagonal contiguous clone copy to type_as float double"""


def repeat(name: str, func: Callable[..., Any], out: torch.Tensor, args: Any, kwargs: Any) -> Any:
    """Redo the PyTorch call `name` on arguments that hold Arrays, and return its result.

    `func` is PyTorch's own function and `out` the tensor it returned. An unknown name is a
    KeyError.
    """
    if name in MOVES.split():
        return _moved(func, args, kwargs)
    if name in ROWS:
        with Block("line", "", (), Source(name)):  # one box, even inside a Sequential
            return ROWS[name](*args, **kwargs | {"out": out})
    return ops.TABLE[name](*args)  # tanh, mul and the others that microgrid has by the same name


def _moved(func: Callable[..., Any], *arguments: Any) -> Any:
    """Apply a PyTorch function that only rearranges entries, such as reshape, to Arrays.

    Run it on tensors of indices to see where each entry goes, and return a list of the results.
    """
    pool = [0.0]  # which is what padding takes

    def places(x: Any) -> Any:
        if not isinstance(x, np.ndarray | Value | float):
            return x
        if (x := np.asarray(x)).dtype.kind in "Of":
            pool.extend(x.flat)
            x = np.arange(len(pool) - x.size, len(pool), dtype=float).reshape(x.shape)
        return torch.tensor(x)

    args, kwargs = map_nested(places, arguments)
    moved = func(*args, **kwargs)
    return [
        np.array(pool)[x.long().numpy()] for x in trees.leaves(args[0] if moved is None else moved)
    ]


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a NumPy reduction, such as np.sum, to take PyTorch's `dim` and `keepdim` arguments."""
    return lambda x, dim=None, keepdim=False, keepdims=False, **_: function(
        x, dim, keepdims=keepdim or keepdims
    )


def _spread(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=None, unbiased=True, keepdim=False, correction=1, **_: function(
        x, dim, ddof=unbiased * correction, keepdims=keepdim
    )


def _loss(terms: Callable[..., Any]) -> Callable[..., Any]:
    """Make a loss that applies PyTorch's `reduction` (mean, sum or none) to terms(x, y)."""
    return lambda x, y, reduction="", **_: getattr(np, reduction, as_array)(terms(x, y))


def _layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float, **_: Any) -> Any:
    return _scaled(standardized(x, tuple(range(x.ndim)[-len(shape) :]), eps), weight, bias)


def _batch_norm(
    x: Any, mean: Any, var: Any, weight: Any, bias: Any, training: bool, eps: float, **_: Any
) -> Any:
    image = range(2, x.ndim)  # its axes, after those of the samples and the channels
    mean, var, weight, bias = (
        v if v is None else v.reshape(-1, *[1] * len(image)) for v in (mean, var, weight, bias)
    )
    x = standardized(x, (0, *image), eps) if training else (x - mean) / np.sqrt(var + eps)
    return _scaled(x, weight, bias)


def _scaled(x: Any, weight: Any, bias: Any) -> Any:
    return x if weight is None else x * weight + bias


def _average_pool(x: Any, *_: Any, out: Any, **__: Any) -> Any:
    *outer, width = out.shape
    return x.reshape(*outer, -1, width, x.shape[-1] // width).mean((-3, -1))


def _recurrent(cell: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that runs a whole recurrent layer, from `cell`, which does one time step.

    It takes PyTorch's arguments, for stacked and bidirectional layers too, and returns the outputs
    and then the final states.
    """

    def run(xs: Any, first: Any, weights: Any, _: Any, depth: int, *options: Any, **__: Any) -> Any:
        *_, both_ways, batch_first = options
        xs = np.moveaxis(xs, +batch_first, 0)
        lasts: list[Any] = []
        count = len(weights) // depth // (1 + both_ways)
        for _ in range(depth):
            ways = []
            for way in [1, -1][: 1 + both_ways]:
                state, hs = np.take(first, len(lasts), -3), []
                for x in xs[::way]:
                    state = cell(x, state, *weights[:count])
                    hs.append(trees.leaves(state)[0])
                ways.append(np.stack(hs)[::way])
                lasts.append(trees.leaves(state))
                weights = weights[count:]
            xs = np.concatenate(ways, -1)
        return np.moveaxis(xs, 0, +batch_first), *map(np.stack, zip(*lasts))

    return run


# About how many Values these make on the way, for each entry of their result.
COSTS = dict.fromkeys(["gru", "lstm", "scaled_dot_product_attention"], 25)
ROWS: dict[str, Callable[..., Any]] = {
    "linear": layers.linear,
    **dict.fromkeys(["matmul", "mm", "bmm", "mv", "dot"], lambda a, b, **_: a @ b),
    "embedding": lambda ids, W, padding_idx, **_: (
        W[ids] if padding_idx is None else W[ids] * (ids != padding_idx)[..., None]
    ),
    "rsub": lambda a, b, **_: b - a,
    "rdiv": lambda a, b, **_: b / a,
    "where": lambda *xs, **_: np.where(*xs),
    "masked_fill": lambda x, mask, value, **_: np.where(mask, value, x),
    "clamp": lambda x, min=None, max=None, **_: np.clip(x, min, max),
    "leaky_relu": lambda x, negative_slope, **_: ops.leaky_relu(x, negative_slope),
    "silu": lambda x, **_: ops.swish(x),
    "softmax": lambda x, dim, **_: nn.softmax(x, dim),
    "log_softmax": lambda x, dim, **_: x - functions.logsumexp(x, dim, keepdims=True),
    "sum": _along(np.sum),
    "mean": _along(np.mean),
    "max": _along(np.max),
    "var": _spread(np.var),
    "std": _spread(np.std),
    "cross_entropy": lambda x, y, **_: nn.cross_entropy(x, y),
    "nll_loss": _loss(lambda x, y: -x[range(len(y)), y]),
    "mse_loss": _loss(lambda x, y: (x - y) ** 2),
    "l1_loss": _loss(lambda x, y: abs(x - y)),
    "binary_cross_entropy": _loss(lambda p, y: -(y * ops.log(p) + (1 - y) * ops.log(1 - p))),
    "binary_cross_entropy_with_logits": lambda s, y, **_: nn.binary_cross_entropy(s, y) / y.size,
    "conv2d": lambda x, K, bias=None, stride=1, padding=0, *_, **__: nn.conv2d(
        x, K, bias, stride=stride, padding=padding
    ),
    "max_pool2d": lambda x, kernel_size, stride=None, **_: nn.max_pool2d(x, kernel_size, stride),
    "avg_pool2d": _average_pool,
    "adaptive_avg_pool2d": _average_pool,
    "dropout": layers.dropout,
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    "scaled_dot_product_attention": layers.attention,
    "rnn_tanh_cell": layers.rnn,
    "gru_cell": layers.gru,
    "lstm_cell": layers.lstm,
    "rnn_tanh": _recurrent(layers.rnn),
    "gru": _recurrent(layers.gru),
    "lstm": _recurrent(layers.lstm),
}
