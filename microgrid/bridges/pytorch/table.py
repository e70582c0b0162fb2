"""PyTorch's functions, as they are written on Arrays.

A row takes the function's arguments in PyTorch's order, and may ask for `out`, the tensor that
PyTorch returned. It can overlook an unusual option: the mirror checks each row's numbers and
gradients, and makes a block where they differ.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from microgrid import functions, nn, ops, trees
from microgrid.arrays import as_array
from microgrid.arrays.values import map_nested
from microgrid.bridges.pytorch.autograd import dropout_mask
from microgrid.core.blocks import Block, Source
from microgrid.engine import Value

Row = Callable[..., Any]

# Written in Python, from functions that have rows. An older PyTorch cannot look inside them.
OPENED = ["multi_head_attention_forward", "normalize"] * hasattr(torch.overrides, "redispatch_function")
# These only move entries about.
MOVES = """getitem setitem get view view_as reshape reshape_as flatten unflatten squeeze unsqueeze
    t transpose swapaxes permute movedim expand expand_as repeat repeat_interleave tile cat concat
    concatenate stack hstack vstack split chunk unbind select narrow index_select gather flip roll
    pad tril triu diag diagonal contiguous clone copy to type_as float double embedding"""


def repeat(name: str, func: Row, args: Any, kwargs: Any, out: torch.Tensor) -> Any:
    """One of PyTorch's calls, on Arrays."""
    if name in MOVES.split():
        return _moved(func, args, kwargs)
    if name in ROWS:
        return ROWS[name](*args, **kwargs | {"out": out})
    return ops.TABLE[name](*args)  # tanh, mul and the others that microgrid has by the same name


def _moved(func: Row, *arguments: Any) -> Any:
    """Run the function on the entries' places, to see where each one goes."""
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
    return [np.array(pool)[x.long().numpy()] for x in trees.leaves(args[0] if moved is None else moved)]


def _linear(x: Any, W: Any, b: Any = None, **_: Any) -> Any:
    return x @ W.T if b is None else x @ W.T + b


def _along(function: Row) -> Row:
    """A reduction."""
    return lambda x, dim=None, keepdim=False, axis=None, keepdims=False, **_: function(
        x, axis if dim is None else dim, keepdims=keepdim or keepdims
    )


def _spread(function: Row) -> Row:
    return lambda x, dim=None, unbiased=True, keepdim=False, correction=1, **_: function(
        x, dim, ddof=unbiased * correction, keepdims=keepdim
    )


def _loss(terms: Row) -> Row:
    """A loss, from its term for each entry."""
    return lambda x, y, reduction="", **_: getattr(np, reduction, as_array)(terms(x, y))


def _standardized(x: Any, axes: Any, eps: float) -> Any:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def _layer_norm(x: Any, shape: Any, weight: Any, bias: Any, eps: float, **_: Any) -> Any:
    return _scaled(_standardized(x, tuple(range(-len(shape), 0)), eps), weight, bias)


def _batch_norm(x, mean, var, weight, bias, training, eps, **_) -> Any:
    def by_channel(v: Any) -> Any:
        return v if v is None else v.reshape(-1, *[1] * (x.ndim - 2))

    if training:
        x = _standardized(x, (0, *range(2, x.ndim)), eps)
    else:
        x = (x - by_channel(mean)) / np.sqrt(by_channel(var) + eps)
    return _scaled(x, by_channel(weight), by_channel(bias))


def _scaled(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _attention(Q, K, V, attn_mask=None, dropout_p=0, is_causal=False, *, out, scale=None, **_):
    scores = Q @ K.mT / (1 / scale if scale else math.sqrt(Q.shape[-1]))
    if is_causal:
        attn_mask = np.tri(*scores.shape[-2:], dtype=bool)
    if attn_mask is not None:
        scores = scores + (np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask)
    weights = nn.softmax(scores)
    return (weights * dropout_mask(out) if dropout_p else weights) @ V


def _average_pool(x: Any, *_: Any, out: Any, **__: Any) -> Any:
    *leading, height, width = out.shape
    return x.reshape(*leading, height, -1, width, x.shape[-1] // width).mean((-3, -1))


# One step of a recurrent layer: from the input's part, the hidden state's part, and the states.


def _lstm(from_x: Any, from_h: Any, h: Any, c: Any) -> Any:
    i, f, g, o = np.split((from_x + from_h).named("z"), 4, -1)
    c = (ops.sigmoid(f).named("f") * c + ops.sigmoid(i).named("i") * ops.tanh(g).named("g")).named("c")
    return ops.sigmoid(o).named("o") * ops.tanh(c), c


def _gru(from_x: Any, from_h: Any, h: Any) -> Any:
    (xr, xz, xn), (hr, hz, hn) = np.split(from_x, 3, -1), np.split(from_h, 3, -1)
    r, z = ops.sigmoid(xr + hr).named("r"), ops.sigmoid(xz + hz).named("z")
    return [(1 - z) * ops.tanh(xn + r * hn).named("n") + z * h]


def _cell(step: Row) -> Row:
    return lambda x, state, W, U, b=None, d=None, **_: step(
        _linear(x, W, b), _linear(trees.leaves(state)[0], U, d), *trees.leaves(state)
    )


def _recurrent(cell: Row) -> Row:
    def run(xs, first, weights, biases, layers, dropout, training, both_ways, batch_first, **_):
        ways, lasts = 1 + both_ways, []
        xs = np.moveaxis(xs, +batch_first, 0)
        starts = zip(np.array(weights + [None], object)[:-1].reshape(layers * ways, -1), *trees.leaves(first))
        for _ in range(layers):
            outputs = []
            for way, (own, *state) in zip([1, -1][:ways], starts):
                hs = {}
                for t in range(len(xs))[::way]:
                    with Block("turn", f"t = {t}", (), Source("")):
                        state = cell(xs[t], state, *own)
                    hs[t] = state[0].named("h")
                outputs.append(np.stack([hs[t] for t in sorted(hs)]))
                lasts.append(state)
            xs = np.concatenate(outputs, -1)
        return np.moveaxis(xs, 0, +batch_first), *map(np.stack, zip(*lasts))

    return run


_STEPS: dict[str, Row] = {
    "rnn_tanh": lambda from_x, from_h, h: [ops.tanh(from_x + from_h)],
    "rnn_relu": lambda from_x, from_h, h: [ops.relu(from_x + from_h)],
    "lstm": _lstm,
    "gru": _gru,
}
ROWS: dict[str, Row] = {
    "linear": _linear,
    **dict.fromkeys(["matmul", "mm", "bmm", "mv", "dot"], lambda a, b, **_: a @ b),
    "rsub": lambda a, b, **_: b - a,
    "rdiv": lambda a, b, **_: b / a,
    "rsqrt": lambda x, **_: 1 / ops.sqrt(x),
    "where": lambda *xs, **_: np.where(*xs),
    "masked_fill": lambda x, mask, value, **_: np.where(mask, value, x),
    "clamp": lambda x, min=None, max=None, **_: np.clip(x, min, max),
    "leaky_relu": lambda x, negative_slope, **_: ops.leaky_relu(x, negative_slope),
    "silu": lambda x, **_: ops.swish(x),
    "softmax": lambda x, dim, **_: nn.softmax(x, dim),
    "log_softmax": lambda x, dim, **_: x - functions.logsumexp(x, dim, keepdims=True),
    **{name: _along(getattr(np, name)) for name in ["sum", "mean", "prod", "max", "min", "amax"]},
    "var": _spread(np.var),
    "std": _spread(np.std),
    "norm": _along(lambda x, axis, keepdims: np.linalg.norm(x, None, axis, keepdims)),
    "logsumexp": _along(functions.logsumexp),
    "cross_entropy": lambda x, y, **_: nn.cross_entropy(x, y),
    "nll_loss": _loss(lambda x, y: -x[range(len(y)), y]),
    "mse_loss": _loss(lambda x, y: (x - y) ** 2),
    "l1_loss": _loss(lambda x, y: abs(x - y)),
    "binary_cross_entropy": _loss(lambda p, y: -(y * ops.log(p) + (1 - y) * ops.log(1 - p))),
    "binary_cross_entropy_with_logits": _loss(lambda s, y: ops.softplus(s) - y * s),
    "conv2d": lambda x, K, bias=None, stride=1, padding=0, *_, **__: nn.conv2d(
        x, K, bias, stride=stride, padding=padding
    ),
    "max_pool2d": lambda x, kernel_size, stride=None, **_: nn.max_pool2d(x, kernel_size, stride),
    **dict.fromkeys(["avg_pool2d", "adaptive_avg_pool2d"], _average_pool),
    "dropout": lambda x, *_, out, **__: x * dropout_mask(out),
    "layer_norm": _layer_norm,
    "batch_norm": _batch_norm,
    "scaled_dot_product_attention": _attention,
    **{name + "_cell": _cell(step) for name, step in _STEPS.items()},
    **{name: _recurrent(_cell(step)) for name, step in _STEPS.items()},
}
