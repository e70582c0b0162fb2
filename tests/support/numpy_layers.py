"""Eight layers in NumPy, as a course has students write them, and bugs to plant in them.

A bug is an edit to the source of a layer's passes, with the cause that it should be given. The
layers' forward passes return a cache; their backward passes take it last.
"""

import functools
import inspect
from collections import Counter
from typing import NamedTuple

import numpy as np

import microgrid as mg


def affine(x, w, b):
    rows = x.reshape(len(x), -1)
    return rows @ w + b, (x, rows, w)


def affine_backward(dout, cache):
    x, rows, w = cache
    dx = (dout @ w.T).reshape(x.shape)
    dw = rows.T @ dout
    db = dout.sum(axis=0)
    return dx, dw, db


def relu(x):
    return np.maximum(x, 0), x


def relu_backward(dout, cache):
    return dout * (cache > 0)


def softmax_loss(x, y):
    shifted = x - x.max(axis=1, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -log_p[np.arange(len(y)), y].mean(), (np.exp(log_p), y)


def softmax_loss_backward(dout, cache):
    dx, y = cache
    dx[np.arange(len(y)), y] -= 1
    return dout * dx / len(y), None


def batch_norm(x, gamma, beta, settings):
    mean = x.mean(axis=0)
    settings["running_mean"] = 0.9 * settings.get("running_mean", 0) + 0.1 * mean
    spread = np.sqrt(x.var(axis=0) + settings["eps"])
    normal = (x - mean) / spread
    return gamma * normal + beta, (normal, gamma, spread)


def batch_norm_backward(dout, cache):
    normal, gamma, spread = cache
    dnormal = dout * gamma
    dx = dnormal - dnormal.mean(axis=0)
    dx -= normal * (dnormal * normal).mean(axis=0)
    dgamma = (dout * normal).sum(axis=0)
    dbeta = dout.sum(axis=0)
    return dx / spread, dgamma, dbeta


def windows(x, size, stride):
    """The place of each output, and the slice of the images that it sees."""
    counts = [(length - size) // stride + 1 for length in x.shape[2:]]
    return counts, [
        (i, j, np.s_[..., i * stride : i * stride + size, j * stride : j * stride + size])
        for i, j in np.ndindex(*counts)
    ]


def convolution(x, w, b, settings):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    counts, places = windows(padded, w.shape[2], settings["stride"])
    out = np.zeros((len(x), len(w), *counts), x.dtype)
    for i, j, window in places:
        out[:, :, i, j] = np.einsum("nchw,fchw->nf", padded[window], w) + b
    return out, (padded, w, places)


def convolution_backward(dout, cache):
    padded, w, places = cache
    dpadded, dw = np.zeros_like(padded), np.zeros_like(w)
    for i, j, window in places:
        dpadded[window] += np.einsum("nf,fchw->nchw", dout[:, :, i, j], w)
        dw += np.einsum("nf,nchw->fchw", dout[:, :, i, j], padded[window])
    db = dout.sum(axis=(0, 2, 3))
    return dpadded[:, :, 1:-1, 1:-1], dw, db


def max_pool(x, size, stride):
    counts, places = windows(x, size, stride)
    out = np.zeros((*x.shape[:2], *counts), x.dtype)
    for i, j, window in places:
        out[:, :, i, j] = x[window].max(axis=(2, 3))
    return out, (x, out, places)


def max_pool_backward(dout, cache):
    x, out, places = cache
    dx = np.zeros_like(x)
    for i, j, window in places:
        mask = x[window] == out[:, :, i, j, None, None]
        dx[window] += mask * dout[:, :, i, j, None, None]
    return dx


def embedding(ids, table):
    return table[ids], (ids, table)


def embedding_backward(dout, cache):
    ids, table = cache
    dtable = np.zeros_like(table)
    np.add.at(dtable, ids, dout)
    return None, dtable


def lstm_step(x, h, c, wx, wh, b):
    a = x @ wx + h @ wh + b
    i, f, o, _ = np.split(1 / (1 + np.exp(-a)), 4, axis=1)
    g = np.tanh(a[:, 3 * h.shape[1] :])
    next_c = f * c + i * g
    squashed = np.tanh(next_c)
    return o * squashed, next_c, (x, h, c, wx, wh, i, f, o, g, squashed)


def lstm_step_backward(dnext_h, dnext_c, cache):
    x, h, c, wx, wh, i, f, o, g, squashed = cache
    dcell = dnext_c + dnext_h * o * (1 - squashed**2)
    di = dcell * g * i * (1 - i)
    df = dcell * c * f * (1 - f)
    do = dnext_h * squashed * o * (1 - o)
    dg = dcell * i * (1 - g**2)
    da = np.hstack([di, df, do, dg])
    return da @ wx.T, da @ wh.T, dcell * f, x.T @ da, h.T @ da, da.sum(axis=0)


def inputs_of(layer, seed, dtype):
    draws = np.random.default_rng(seed)
    n = int(draws.integers(3, 8))

    def normal(*shapes):
        return [draws.normal(size=shape).astype(dtype) for shape in shapes]

    return {
        "affine": lambda: normal((n, 2, 4), (8, 8), 8),
        "relu": lambda: normal((n, 9)),
        "softmax_loss": lambda: [3 * normal((n, 10))[0], draws.integers(10, size=n)],
        "batch_norm": lambda: [*normal((n, 9), 9, 9), {"mode": "train", "eps": 1e-5}],
        "convolution": lambda: [*normal((2, 2, 5, 5), (3, 2, 3, 3), 3), {"stride": 1 + seed % 2}],
        "max_pool": lambda: [*normal((2, 2, 5, 5)), 3, 1],
        "embedding": lambda: [draws.integers(8, size=(n, 3)), *normal((8, 4))],
        "lstm_step": lambda: normal((n, 4), (n, 2), (n, 2), (4, 8), (2, 8), 8),
    }[layer]()


LAYERS = [
    "affine",
    "relu",
    "softmax_loss",
    "batch_norm",
    "convolution",
    "max_pool",
    "embedding",
    "lstm_step",
]


class Bug(NamedTuple):
    layer: str
    old: str
    new: str
    causes: str  # those that are true of it, parted by |. Empty if gradcheck has no word for it

    def __str__(self):
        return f"{self.layer}: {self.old} → {self.new}"


BUGS = [
    Bug("affine", "rows.T @ dout", "rows.T @ dout / len(x)", "factor"),
    Bug("affine", "rows.T @ dout", "2 * rows.T @ dout", "factor"),
    Bug("affine", "rows.T @ dout", "dout.T @ rows", "transpose"),
    Bug("affine", "dout @ w.T", "dout @ w", "transpose"),
    Bug("affine", "dout.sum(axis=0)", "dout", "broadcast"),
    Bug("affine", "dout.sum(axis=0)", "dout[0]", "broadcast"),
    Bug("affine", "dout.sum(axis=0)", "dout.mean(axis=0)", "factor"),
    Bug("affine", "dout.sum(axis=0)", "dout.sum(axis=0, keepdims=True)", "shape"),
    Bug("affine", ".reshape(x.shape)", "", "shape"),
    Bug("affine", "dout.sum(axis=0)", "None", "missing"),
    Bug("affine", "    return dx,", "    w -= 0.1 * dw\n    return dx,", "in place"),
    Bug("relu", "dout * (cache > 0)", "1.0 * (cache > 0)", "upstream ignored"),
    Bug("relu", "dout * (cache > 0)", "dout", "mask"),
    Bug("relu", "dout * (cache > 0)", "-dout * (cache > 0)", "sign"),
    Bug("relu", "np.maximum(x, 0)", "np.maximum(x, 0, out=x)", "in place"),
    Bug("relu", "(x, 0)", "(x, 0) * np.random.default_rng().integers(2, size=x.shape)", "random"),
    Bug("relu", "dout * (cache > 0)", "dout * np.maximum(cache, 0)", ""),
    Bug("softmax_loss", "dx / len(y)", "dx", "factor"),
    Bug("softmax_loss", "dout * dx", "-dout * dx", "sign"),
    Bug("softmax_loss", "dout * dx", "dx", "upstream ignored"),
    Bug("softmax_loss", "x - x.max(axis=1, keepdims=True)", "x; x -= x.max()", "in place"),
    Bug("softmax_loss", "-= 1", "+= 1", ""),
    Bug("batch_norm", "dgamma, dbeta\n", "dbeta, dgamma\n", "order"),
    Bug("batch_norm", "(dout * normal).sum(axis=0)", "dout * normal", "broadcast"),
    Bug("batch_norm", "(dout * normal).sum", "normal.sum", "upstream ignored|all zeros"),
    Bug("batch_norm", "dx -= normal", "dx = -normal", "overwritten"),
    Bug("batch_norm", "dx / spread", "dx / spread / len(dx)", "factor"),
    Bug("convolution", "dpadded[window] +=", "dpadded[window] =", "overwritten"),
    Bug("convolution", "dw +=", "dw =", "overwritten"),
    Bug("convolution", "dpadded[:, :, 1:-1, 1:-1]", "dpadded", "shape"),
    Bug("convolution", "axis=(0, 2, 3)", "axis=(2, 3)", "broadcast"),
    Bug("convolution", "nchw->fchw", "nchw->fcwh", "transpose"),
    Bug("max_pool", "dx[window] +=", "dx[window] =", "overwritten"),
    Bug("max_pool", "mask * dout[:, :, i, j, None, None]", "mask", "upstream ignored"),
    Bug("max_pool", "mask * dout", "mask / 9 * dout", "factor"),
    Bug("embedding", "np.add.at(dtable, ids, dout)", "dtable[ids] += dout", "overwritten"),
    Bug("embedding", "np.add.at(dtable, ids, dout)", "pass", "all zeros"),
    Bug("embedding", "np.add.at", "np.subtract.at", "sign"),
    Bug("lstm_step", "dnext_c + dnext_h", "dnext_h", "overwritten"),
    Bug("lstm_step", "x.T @ da", "da.T @ x", "transpose"),
    Bug("lstm_step", "dcell = dnext_c +", "dcell = dnext_c; dcell +=", "in place"),
    Bug("lstm_step", "(1 - g**2)", "g * (1 - g)", ""),
]

# Written after the diagnosis was, which is not tuned to them.
FURTHER_BUGS = [
    Bug("affine", "(dout @ w.T).reshape(x.shape)", "(w @ dout.T).reshape(x.shape)", "transpose"),
    Bug("affine", "dout.sum(axis=0)", "dout.sum(axis=1)", "shape"),
    Bug("affine", "dout.sum(axis=0)", "dout.sum()", "shape"),
    Bug("affine", "dout.sum(axis=0)", "np.ones(8) * len(x)", "upstream ignored"),
    Bug("affine", "dout.sum(axis=0)", "dout[-1]", "broadcast"),
    Bug("affine", "rows.T @ dout", "np.outer(rows[-1], dout[-1])", "overwritten|broadcast"),
    Bug("affine", "rows.T @ dout", "rows[:-1].T @ dout[:-1]", "missing terms"),
    Bug("affine", "rows.T @ dout", "rows.T @ dout + 0.1 * w", "extra term"),
    Bug("affine", "rows.T @ dout", "-rows.T @ dout / len(x)", "factor"),
    Bug("affine", "rows.T @ dout", "(rows.T @ dout).astype(int)", ""),
    Bug("relu", "cache > 0", "cache < 0", "mask"),
    Bug("relu", "cache > 0", "dout > 0", "mask"),
    Bug("relu", "cache > 0", "cache > 0.5", "dropped"),
    Bug("relu", "(cache > 0)", "np.where(cache > 0, 1, 0.01)", "mask"),
    Bug("relu", "return dout * (cache > 0)", "dout[cache <= 0] = 0; return dout", "in place"),
    Bug("softmax_loss", "dx / len(y)", "dx / dx.shape[1]", "factor"),
    Bug("softmax_loss", "dx / len(y)", "dx / len(y) ** 2", "factor"),
    Bug("softmax_loss", ".mean()", ".sum()", "factor"),
    Bug("softmax_loss", "dx[np.arange(len(y)), y]", "dx[:, y]", ""),
    Bug("softmax_loss", "np.exp(log_p), y", "log_p.copy(), y", ""),
    Bug("softmax_loss", "dout * dx", "dout * dx.T", "transpose"),
    Bug("batch_norm", "dout * gamma", "dout", ""),
    Bug("batch_norm", "dx -= normal", "dx += normal", ""),
    Bug("batch_norm", "dx / spread", "dx / spread**2", ""),
    Bug("batch_norm", "dx / spread", "dnormal / spread", "missing terms"),
    Bug("batch_norm", "(dout * normal).sum", "(dout * normal).mean", "factor"),
    Bug("batch_norm", "(x - mean) / spread", "x; x -= mean; x /= spread", "in place"),
    Bug("batch_norm", "dbeta = dout.sum(axis=0)", "dbeta = dout", "broadcast"),
    Bug("convolution", "1:-1, 1:-1", ":-2, :-2", ""),
    Bug("convolution", "dout[:, :, i, j], w)", "dout[:, :, i, j], w[..., ::-1, ::-1])", ""),
    Bug("convolution", "dout.sum(axis=(0, 2, 3))", "dout.mean(axis=(0, 2, 3))", "factor"),
    Bug("convolution", "dout.sum(axis=(0, 2, 3))", "dout[-1].sum(axis=(1, 2))", "overwritten"),
    Bug("convolution", "np.zeros_like(w)", "w.copy()", "extra term"),
    Bug("convolution", "np.zeros_like(w)", "w", "in place"),
    Bug("convolution", "dw +=", "dw -=", "sign"),
    Bug("max_pool", "mask * dout", "dout", "mask"),
    Bug("max_pool", "x[window] == out", "x[window] != out", "mask"),
    Bug("max_pool", "return dx", "return dx.swapaxes(2, 3)", "transpose"),
    Bug("max_pool", "np.zeros_like(x)", "np.ones_like(x)", "extra term"),
    Bug("embedding", "np.add.at(dtable, ids, dout)", "dtable[ids] = dout", "overwritten"),
    Bug("embedding", "ids, dout)", "ids, 1)", "upstream ignored"),
    Bug("embedding", "ids, dout)", "ids - 1, dout)", ""),
    Bug("embedding", "None, dtable", "None, dtable / ids.size", "factor"),
    Bug("lstm_step", "dnext_c + dnext_h * o * (1 - squashed**2)", "dnext_c", "overwritten"),
    Bug("lstm_step", "dcell * f,", "dnext_c * f,", "overwritten"),
    Bug("lstm_step", "[di, df, do, dg]", "[di, df, dg, do]", ""),
    Bug("lstm_step", "da.sum(axis=0)", "da", "broadcast"),
    Bug("lstm_step", "da @ wh.T, dcell * f", "dcell * f, da @ wh.T", "order"),
]


@functools.cache
def passes(layer, old="", new=""):
    source = "".join(inspect.getsource(globals()[name]) for name in (layer, f"{layer}_backward"))
    assert not old or source.count(old) == 1, old
    scope = dict(globals())
    exec(source.replace(old, new), scope)
    return scope[layer], scope[f"{layer}_backward"]


def check(layer, seed, dtype, old="", new=""):
    forward, backward = passes(layer, old, new)
    return mg.gradcheck(forward, inputs_of(layer, seed, dtype), backward, raise_exception=False)


def outcome(bug, seed, dtype):
    report = check(bug.layer, seed, dtype, bug.old, bug.new)
    causes = {row.remark for row in report.rows} - {""}
    if report.passed:
        return "missed"
    if not causes:
        return "no cause"
    return "its cause" if causes <= set(bug.causes.split("|")) else "a wrong cause"


def tally(bugs, seeds):
    """How often each outcome came about, in float64 and float32."""
    return Counter(
        outcome(bug, seed, dtype) for bug in bugs for seed in seeds for dtype in (float, np.float32)
    )
