"""NumPy code as courses write it. Each program takes a 3 × 4 array of numbers in (−1, 1)."""

import numpy as np

DATA = np.random.default_rng(1).normal(size=(3, 4))
LABELS = np.array([0, 3, 1])


def softmax_loss(x):
    shifted = x - np.max(x, axis=1, keepdims=True)
    log_p = shifted - np.log(np.sum(np.exp(shifted), axis=1, keepdims=True))
    return -np.sum(log_p[np.arange(3), LABELS]) / x.shape[0]


def svm_loss(x):
    margins = np.maximum(0, x - x[np.arange(3), LABELS][:, np.newaxis] + 1.0)
    margins[np.arange(3), LABELS] = 0
    return margins


def batch_norm(x):
    return (x - x.mean(axis=0)) / np.sqrt(np.var(x, axis=0) + 1e-5) * DATA[0] + DATA[1]


def convolution(x):
    padded, out = np.pad(x, ((1, 1), (1, 1)), mode="constant"), np.zeros_like(x)
    for i, j in np.ndindex(x.shape):
        out[i, j] += np.sum(padded[i : i + 3, j : j + 3] * DATA[:, :3])
    return out


def lstm_step(x):
    i, f, o, g = np.split(np.hstack([x, DATA]) @ np.vstack([x, x, DATA[:2]]), 4, axis=1)
    i, f, o = (1 / (1 + np.exp(-gate)) for gate in (i, f, o))
    return o * np.tanh(f + i * np.tanh(g))


def attention(x):
    scores = np.einsum("id,jd->ij", x, x) / np.sqrt(x.shape[-1])
    scores = np.where(np.tril(np.ones((3, 3))) == 0, -np.inf, scores)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)) @ x


def logistic_regression(x):
    p = 0.5 * (np.tanh(np.dot(DATA, x[0]) / 2) + 1)
    return -np.sum(np.log(p * (LABELS > 0) + (1 - p) * (LABELS == 0)))


def gaussian_process(x):
    K = np.exp(-np.sum((x[:, None] - x[None]) ** 2, axis=-1)) + 0.1 * np.eye(3)
    return DATA[:, 0] @ np.linalg.solve(K, DATA[:, 0]) + np.linalg.slogdet(K)[1]


def scatter(x):
    table = np.zeros_like(x)
    np.add.at(table, [0, 0, 2], x)
    return table


def relu_by_mask(x):
    out = x.copy()
    out[x < 0] = 0
    return out


def in_place(x):
    out = np.ones(x.shape, dtype=x.dtype)
    out *= x
    out += x
    return np.exp(out)


def gram(x):
    return x @ x.T + np.eye(3)


STRAIGHT = {
    **{f.__name__: f for f in (softmax_loss, svm_loss, batch_norm, convolution, lstm_step)},
    **{f.__name__: f for f in (attention, logistic_regression, gaussian_process, in_place)},
    "clip, some": lambda x: np.log(np.clip(x, 0.01, 0.5)),
    "clip, none": lambda x: np.log(np.clip(x + 2, 0.01, 9)),
    "clip, all": lambda x: np.log(np.clip(x, 5, 9)) * x,
    "clip, one side": lambda x: np.log(x.clip(min=0.1)) + np.clip(x, None, 0.2),
    "clip, a Value": lambda x: np.log(np.clip(x[0, 0], 5, 9)) * np.clip(x[0, 1], -1, 1),
    "clip, by Values": lambda x: np.clip(DATA, x - 1, x + 1),
    "where": lambda x: np.log(np.where(x > 0, x, 1.0)),
    "where, a Value": lambda x: np.exp(np.where(x[0, 0] > 0, x[0, 1], 2.0)) * x,
    "where, joined": lambda x: np.where((x > -0.5) & (x < 0.5) | (x > 0.9), x, 0),
    "where, logical": lambda x: np.where(np.logical_and(x > 0, np.logical_not(x > 0.5)), x, 0),
    "where, negated": lambda x: np.where(~(x > 0), x, 0),
    "mask": lambda x: x * (x > 0) + (x < 0).astype(float) * x**2 + (x > 0.5).astype(int),
    "isnan": lambda x: np.where(np.isnan(x) | np.isinf(x), 0, x) * np.isfinite(x),
    "nan_to_num": lambda x: np.nan_to_num(x),
    "isclose": lambda x: x * np.isclose(x, x[0, 0]),
    "norm": lambda x: np.linalg.norm(x) + np.linalg.norm(x, "fro"),
    "norm of rows": lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
    "other norms": lambda x: [np.linalg.norm(x[0], p) for p in (1, 2, 3, np.inf, -np.inf)],
    "matrix norms": lambda x: [np.linalg.norm(x, p) for p in (1, np.inf)],
    "einsum": lambda x: np.tanh(np.einsum("ij,kj->ik", x, DATA)) + np.einsum("ij,ij", x, x),
    "einsum, optimized": lambda x: np.einsum("ij,kj,kl->il", x, x, x, optimize=True),
    "einsum, trace": lambda x: np.einsum("ii", x[:, :3]) * np.einsum("...j->...", x),
    "outer": lambda x: np.outer(x[0], x[1]) + np.multiply.outer(x[0], x[2]),
    "inner": lambda x: np.inner(x, x) + np.vdot(x, x) + np.tensordot(x, DATA.T, 1),
    "kron and cross": lambda x: np.kron(x[0, :2], np.cross(x[:, 0], x[:, 1])),
    "tile": lambda x: np.exp(np.tile(x, (2, 1))) + np.repeat(x, 2, axis=0),
    "pad": lambda x: np.exp(np.pad(x, 1)) + np.pad(x, 1, "edge") + np.pad(x, 1, "reflect"),
    "cumsum": lambda x: np.cumsum(x, axis=1) + x.cumprod(0) + np.diff(x, prepend=0),
    "like": lambda x: np.exp(np.zeros_like(x)) * x + np.ones_like(x) + np.full_like(x, 2),
    "maximum.reduce": lambda x: np.maximum.reduce(x) + np.minimum.reduce(x, axis=None),
    "maximum.accumulate": lambda x: np.maximum.accumulate(x, axis=1),
    "add.reduce": lambda x: np.add.reduce(x, 1, keepdims=True) * np.multiply.reduce(x),
    "logaddexp": lambda x: np.logaddexp(0, x) + np.logaddexp.reduce(x, axis=0),
    "square": lambda x: np.mean(np.square(x - DATA)) + np.reciprocal(x + 2) + np.power(2, x),
    "max pool": lambda x: x.reshape(3, 2, 2).max(axis=2) + np.ptp(x),
    "rounding": lambda x: x * (np.round(x, 1) + np.floor(3 * x) + np.trunc(3 * x) + x.round()),
    "mod": lambda x: x % 0.3 + np.mod(2, x + 2) + x // 0.3 + np.fmod(x, 0.3),
    "angles": lambda x: np.arctan2(x, DATA) + np.deg2rad(x) + np.sinc(x) + np.sinc(x[0, 0]),
    "signs": lambda x: np.sign(x) * np.abs(x) ** 1.5 + np.heaviside(x, 0.5),
    "cbrt": lambda x: np.cbrt(x),
    "triangles": lambda x: np.exp(np.tril(x)) + np.triu(x, 1) + np.exp(np.diag(x[0])[:3]),
    "trace": lambda x: np.trace(x) * np.diagonal(x),
    "moves": lambda x: np.roll(np.flip(x), 1) + np.swapaxes(x, 0, 1).T + np.rot90(x, 2),
    "joins": lambda x: np.exp(np.concatenate([x, np.ones((3, 1))], 1)) + np.c_[np.ones(3), x],
    "append": lambda x: np.exp(np.append(x, 1.0)) + np.insert(x, 0, 1.0),
    "take": lambda x: np.take_along_axis(x, LABELS[:, None], 1) + np.take(x, [0, 5]),
    "average": lambda x: np.average(x, axis=1, weights=[1, 2, 3, 4]) + np.std(x, ddof=1),
    "polyval": lambda x: np.polyval(x[0], DATA) + np.polyval([1, 2, 3], x),
    "convolve": lambda x: np.convolve(x[0], x[1], "same") + np.correlate(x[0], DATA[0], "same"),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x, (2, 2)).sum(axis=(2, 3)),
    "trapezoid": lambda x: np.trapezoid(x, dx=0.1),
    "cov": lambda x: np.cov(x) + np.cov(x.T, rowvar=False, bias=True) + np.corrcoef(x),
    "real": lambda x: np.real(x) + x[0, 0].real,
    "astype": lambda x: x.astype(np.float64) * x.astype(x.dtype),
    "dtype": lambda x: np.sum(x, dtype=float) * np.exp(x, dtype=np.float64),
    "masked sum": lambda x: np.sum(x, where=x > 0, initial=0) + x.max(initial=0.9),
    "masked mean": lambda x: np.mean(x, where=x > 0) + np.var(x, where=DATA > 0),
    "whole numbers": lambda x: x * (3 * x).astype(int),
    "copies": lambda x: x.copy() * np.copy(x),
    "multi_dot": lambda x: np.linalg.multi_dot([x, x.T, DATA]),
    "matrix_power": lambda x: np.linalg.matrix_power(x[:, :3], 3),
    "inv": lambda x: np.linalg.inv(x[:, :3]) * np.linalg.det(x[:, 1:]),
    "solve": lambda x: (
        np.linalg.solve(x[:, :3], x) + np.linalg.solve(DATA[:, :3], x[:, 0])[:, None]
    ),
    "stacks": lambda x: np.linalg.det(x.reshape(3, 2, 2)) + np.linalg.inv(x.reshape(3, 2, 2)).T,
    "cholesky": lambda x: np.linalg.cholesky(gram(x)),
    "on one Value": lambda x: [
        np.sum(x[0, 0]),
        np.mean(x[0, 1]),
        np.dot(x[0, 0], 2),
        x.sum().sum(),
    ],
    "shape of a Value": lambda x: x.sum().reshape(1, 1) * x.sum().size + x.sum().ndim,
    "asarray": lambda x: np.sum(np.log(np.asarray(x) + 2)) + np.exp(np.array([x[0, 0], x[1, 1]])),
    "a list": lambda x: np.mean([np.tanh(v) for v in x[0]]) + np.linalg.norm([x[0, 0], x[0, 1]]),
}

# These pick entries, or branch, by their numbers.
BRANCHING = {
    **{f.__name__: f for f in (scatter, relu_by_mask)},
    "argmax": lambda x: x[np.arange(3), np.argmax(x, axis=1)] * np.mean(x.argmin(1) == LABELS),
    "sort": lambda x: np.sort(x, axis=1) + np.median(x) + x[0][np.argsort(x[1])],
    "allclose": lambda x: x * np.allclose(x, x + 1e-12) + np.allclose(x[0, 0], 7) * x**2,
    "any": lambda x: x * np.any(x > 0) * np.all(np.isfinite(x)) * np.count_nonzero(x > 0),
    "array_equal": lambda x: x * np.array_equal(x, x + 0),
    "nanmean": lambda x: np.nansum(x) + np.nanmean(x, axis=0) + np.nanmax(x),
    "percentile": lambda x: np.percentile(x, 30) + np.quantile(x, [0.2, 0.6], axis=1),
    "linspace": lambda x: np.sin(np.linspace(x[0, 0], x[0, 1], 5)),
}
