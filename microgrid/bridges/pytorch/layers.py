"""The layers that take several lines, written as a textbook has them.

`record` follows this file as it does the user's code, so pictures show these lines and variables.
"""

import math
from typing import Any

import numpy as np

from microgrid.bridges.pytorch.autograd import dropout_mask
from microgrid.nn import softmax
from microgrid.ops import sigmoid, tanh


def dropout(x: Any, *_: Any, out: Any, **__: Any) -> Any:
    mask = dropout_mask(out)
    return x * mask


def attention(
    Q: Any,
    K: Any,
    V: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    out: Any = None,
    **_: Any,
) -> Any:
    scores = Q @ K.mT / math.sqrt(Q.shape[-1])
    mask = np.tri(*scores.shape[-2:], dtype=np.bool) if is_causal else attn_mask
    if mask is not None and mask.dtype == bool:
        mask = np.where(mask, 0, -math.inf)
    weights = softmax(scores if mask is None else scores + mask)
    return (dropout(weights, out=out) if dropout_p else weights) @ V


# As a lambda, it is part of the line that calls it.
linear: Any = lambda x, W, b=None, **_: x @ W.T if b is None else x @ W.T + b  # noqa: E731


# One step of each recurrent layer. W and b are for the input, and U and d for the hidden state.


def rnn(x: Any, h: Any, W: Any, U: Any, b: Any = None, d: Any = None, **_: Any) -> Any:
    h = tanh(linear(x, W, b) + linear(h, U, d))
    return h


def gru(x: Any, h: Any, W: Any, U: Any, b: Any = None, d: Any = None, **_: Any) -> Any:
    from_x = linear(x, W, b)
    from_h = linear(h, U, d)
    xs, hs = np.split(from_x, 3, -1), np.split(from_h, 3, -1)
    r = sigmoid(xs[0] + hs[0])
    z = sigmoid(xs[1] + hs[1])
    n = tanh(xs[2] + r * hs[2])
    h = (1 - z) * n + z * h
    return h


def lstm(x: Any, state: Any, W: Any, U: Any, b: Any = None, d: Any = None, **_: Any) -> Any:
    h, c = state
    from_x = linear(x, W, b)
    z = from_x + linear(h, U, d)
    parts = np.split(z, 4, -1)
    i = sigmoid(parts[0])
    f = sigmoid(parts[1])
    g = tanh(parts[2])
    o = sigmoid(parts[3])
    c = f * c + i * g
    h = o * tanh(c)
    return h, c
