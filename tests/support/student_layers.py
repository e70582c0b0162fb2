"""Backward passes as students write them, with loops and step-by-step caches, and their slips.

Each layer is a function that makes its two passes and their inputs. A slip is an edit to its
source, with the causes that are true of the result.
"""

import functools
import inspect

import numpy as np

import microgrid as mg


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def affine_relu(normal, ints):
    def forward(x, w, b):
        z = x.dot(w) + b
        return np.maximum(0, z), (x, w, z)

    def backward(dout, cache):
        x, w, z = cache
        dz = np.where(z > 0, dout, 0)
        return dz.dot(w.T), x.T.dot(dz), np.sum(dz, axis=0)

    return forward, backward, [normal(6, 4), normal(4, 5), normal(5)]


def staged_batchnorm(normal, ints):
    def forward(x, gamma, beta, param):
        centred = x - x.mean(0)
        std = np.sqrt((centred**2).mean(0) + param["eps"])
        param["running_std"] = std
        return gamma * centred / std + beta, (centred, std, gamma)

    def backward(dout, cache):
        centred, std, gamma = cache
        N = len(dout)
        dvar = np.sum(dout * gamma * centred, 0) * -0.5 / std**3
        dcentred = dout * gamma / std + 2 * centred * dvar / N
        dx = dcentred - dcentred.sum(0) / N
        return dx, np.sum(dout * centred / std, 0), dout.sum(0)

    return forward, backward, [5 * normal(4, 5) + 12, normal(5), normal(5), {"eps": 1e-5}]


def affine_batchnorm(normal, ints):
    def forward(x, w, b):
        z = x @ w + b
        std = np.sqrt(z.var(0) + 1e-5)
        y = (z - z.mean(0)) / std
        return y, (x, w, y, std)

    def backward(dy, cache):
        x, w, y, std = cache
        dz = (dy - dy.mean(0) - y * (dy * y).mean(0)) / std
        return dz @ w.T, x.T @ dz, dz.sum(0)

    return forward, backward, [normal(7, 3), normal(3, 4), normal(4)]


def layernorm(normal, ints):
    def forward(x, gamma, beta, param):
        std = np.sqrt(x.var(1, keepdims=True) + param.get("eps", 1e-5))
        xhat = (x - x.mean(1, keepdims=True)) / std
        return gamma * xhat + beta, (xhat, std, gamma)

    def backward(dout, cache):
        xhat, std, gamma = cache
        g = dout * gamma
        dx = (g - g.mean(1, keepdims=True) - xhat * (g * xhat).mean(1, keepdims=True)) / std
        return dx, (dout * xhat).sum(0), dout.sum(0)

    return forward, backward, [normal(3, 5), normal(5), normal(5), {}]


def groupnorm(normal, ints):
    def forward(x, gamma, G, param):
        groups = x.reshape(len(x) * G, -1)
        std = np.sqrt(groups.var(1, keepdims=True) + param["eps"])
        xhat = (groups - groups.mean(1, keepdims=True)) / std
        return gamma * xhat.reshape(x.shape), (xhat, std, gamma)

    def backward(dout, cache):
        xhat, std, gamma = cache
        g = (dout * gamma).reshape(xhat.shape)
        dx = (g - g.mean(1)[:, None] - xhat * (g * xhat).mean(1)[:, None]) / std
        dgamma = (dout * xhat.reshape(dout.shape)).sum((0, 2, 3), keepdims=True)
        return dx.reshape(dout.shape), dgamma

    return forward, backward, [normal(2, 4, 2, 3), normal(1, 4, 1, 1), 2, {"eps": 1e-5}]


def looped_conv(normal, ints):
    def forward(x, w, b, param):
        S = param["stride"]
        xp = np.pad(x, ((0, 0), (1, 1), (1, 1)))
        out = np.zeros((2, 3, 3))
        for f, i, j in np.ndindex(out.shape):
            out[f, i, j] = np.sum(xp[:, i * S : i * S + 3, j * S : j * S + 3] * w[f]) + b[f]
        return out, (xp, w, S)

    def backward(dout, cache):
        xp, w, S = cache
        dxp, dw, db = np.zeros_like(xp), np.zeros_like(w), np.zeros(2)
        for f, i, j in np.ndindex(dout.shape):
            top, left = i * S, j * S
            dxp[:, top : top + 3, left : left + 3] += w[f] * dout[f, i, j]
            dw[f] += xp[:, top : top + 3, left : left + 3] * dout[f, i, j]
            db[f] += dout[f, i, j]
        return dxp[:, 1:-1, 1:-1], dw, db

    return forward, backward, [normal(1, 5, 5), normal(2, 1, 3, 3), normal(2), {"stride": 2}]


def pool_with_ties(normal, ints):
    def forward(x):
        return np.array([x[i : i + 3].max() for i in range(0, 18, 2)])

    def backward(dout, x):
        dx = np.zeros_like(x)
        for k, i in enumerate(range(0, 18, 2)):
            dx[i + x[i : i + 3].argmax()] += dout[k]
        return dx

    x = np.maximum(normal(19), 0)
    x[:5] = 0
    return forward, backward, [x]


def average_pool(normal, ints):
    def forward(x):
        return x.reshape(2, 2, 3, 2).mean((1, 3))

    def backward(dout, x):
        return dout.repeat(2, 0).repeat(2, 1) / 4

    return forward, backward, [normal(4, 6)]


def softmax(normal, ints):
    def forward(s):
        e = np.exp(s - s.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    def backward(u, s):
        p = forward(s)
        return p * (u - (u * p).sum(1, keepdims=True))

    return forward, backward, [normal(3, 4)]


def svm_loss(normal, ints):
    X, y = normal(8, 5), ints(3, size=8)

    def margins(W):
        scores = X @ W
        margin = np.maximum(0, scores - scores[range(8), y][:, None] + 1)
        margin[range(8), y] = 0
        return margin

    def backward(up, W):
        active = 1.0 * (margins(W) > 0)
        active[range(8), y] = -active.sum(1)
        return up * (X.T @ active / 8 + 0.2 * W)

    return lambda W: margins(W).sum() / 8 + 0.1 * np.sum(W * W), backward, [normal(5, 3)]


def two_layer_net(normal, ints):
    X = normal(6, 4)

    def forward(params, y):
        h = np.tanh(X @ params["W1"] + params["b1"])
        p = np.exp(h @ params["W2"])
        p /= p.sum(1, keepdims=True)
        return -np.log(p[range(6), y]).mean(), (params, h, p, y)

    def backward(up, cache):
        params, h, p, y = cache
        ds = up * (p - np.eye(3)[y]) / 6
        dz = ds @ params["W2"].T * (1 - h**2)
        return {"W1": X.T @ dz, "b1": dz.sum(0), "W2": h.T @ ds}

    params = {"W1": normal(4, 5), "b1": 0 * normal(5), "W2": 1e-3 * normal(5, 3)}
    return forward, backward, [params, ints(3, size=6)]


def rnn(normal, ints):
    def forward(x, h0, Wx, Wh):
        hs = [h0]
        for t in range(4):
            hs.append(np.tanh(x[:, t] @ Wx + hs[-1] @ Wh))
        return np.stack(hs[1:], 1), (x, hs, Wx, Wh)

    def backward(dh, cache):
        x, hs, Wx, Wh = cache
        dx, dprev, dWx, dWh = 0 * x, 0 * hs[0], 0 * Wx, 0 * Wh
        for t in reversed(range(4)):
            da = (dh[:, t] + dprev) * (1 - hs[t + 1] ** 2)
            dx[:, t], dprev = da @ Wx.T, da @ Wh.T
            dWx += x[:, t].T @ da
            dWh += hs[t].T @ da
        return dx, dprev, dWx, dWh

    return forward, backward, [normal(2, 4, 2), normal(2, 3), normal(2, 3), normal(3, 3)]


def lstm(normal, ints):
    def forward(x, W):
        h, c, steps = np.zeros(2), np.zeros(2), []
        for row in x:
            z = np.r_[row, h]
            (i, f, o), g = sigmoid(z @ W[:, :6]).reshape(3, 2), np.tanh(z @ W[:, 6:])
            before, c = c, f * c + i * g
            h = o * np.tanh(c)
            steps.append((z, i, f, o, g, before, np.tanh(c)))
        return h, (W, steps)

    def backward(dh, cache):
        W, steps = cache
        dx, dW, dc = [], np.zeros(W.shape), 0
        for z, i, f, o, g, before, t in steps[::-1]:
            dc = dc + dh * o * (1 - t * t)
            gates = dc * g * i * (1 - i), dc * before * f * (1 - f), dh * t * o * (1 - o)
            da = np.r_[*gates, dc * i * (1 - g * g)]
            dW += np.outer(z, da)
            dx.append(W[:2] @ da)
            dh, dc = W[2:] @ da, dc * f
        return np.array(dx[::-1]), dW

    return forward, backward, [normal(3, 2), normal(4, 8)]


def dropout(normal, ints):
    def forward(x, param):
        mask = (np.random.default_rng(param["seed"]).random(x.shape) < param["p"]) / param["p"]
        return x * mask, mask

    def backward(dout, cache):
        return dout * cache

    return forward, backward, [normal(5, 6), {"p": 0.7, "seed": 123}]


def mean_embedding(normal, ints):
    def forward(words, W):
        return W[words].mean(1)

    def backward(dout, words, W):
        dW = np.zeros_like(W)
        for n, t in np.ndindex(words.shape):
            dW[words[n, t]] += dout[n] / 3
        return dW

    return forward, backward, [ints(5, size=(4, 3)), normal(5, 2)]


def attention(normal, ints):
    def forward(Q, K, V):
        A = np.tril(np.exp(Q @ K.T / np.sqrt(3)))
        A /= A.sum(1, keepdims=True)
        return A @ V, (Q, K, V, A)

    def backward(dout, cache):
        Q, K, V, A = cache
        dA = dout @ V.T
        dS = A * (dA - (dA * A).sum(1, keepdims=True)) / 3**0.5
        return dS @ K, dS.T @ Q, A.T @ dout

    return forward, backward, [normal(4, 3), normal(4, 3), normal(4, 2)]


def gelu(normal, ints):
    def inner(x):
        return np.tanh(0.7978845608 * (x + 0.044715 * x**3))

    def backward(dout, x):
        t = inner(x)
        return dout * (1 + t + x * (1 - t * t) * 0.7978845608 * (1 + 3 * 0.044715 * x**2)) / 2

    return lambda x: x * (1 + inner(x)) / 2, backward, [3 * normal(12)]


def prelu(normal, ints):
    def backward(dout, x, a):
        return dout * np.where(x > 0, 1, a), np.sum(dout * np.minimum(x, 0))

    return lambda x, a: np.where(x > 0, x, a * x), backward, [normal(4, 5), 0.25]


def sort(normal, ints):
    def backward(dout, x):
        return dout[x.argsort().argsort()]

    return np.sort, backward, [normal(300)]


# For each layer: the text to replace, its replacement, and the causes that would be true.
SLIPS = {
    affine_relu: [
        ("z > 0, dout", "dout > 0, dout", "mask|missing terms"),
        ("np.sum(dz, axis=0)", "np.sum(dout, axis=0)", ""),
        ("dz.dot(w.T), x.T.dot(dz)", "x.T.dot(dz), dz.dot(w.T)", "order"),
    ],
    staged_batchnorm: [
        ("2 * centred", "centred", ""),
        ("-0.5 / std**3", "-0.5 / std**2", ""),
        (" - dcentred.sum(0) / N", "", ""),
        ("dx, np.sum(dout * centred / std, 0)", "dx, np.sum(dout * centred, 0)", ""),
    ],
    affine_batchnorm: [
        ("dz.sum(0)", "dy.sum(0)", "unused|mask"),
        ("dz.sum(0)", "dz", "shape"),
    ],
    layernorm: [
        ("g.mean(1, keepdims=True)", "g.mean(0, keepdims=True)", ""),
        ("(dout * xhat).sum(0)", "(dout * xhat).sum(1)", "shape"),
        ("g = dout * gamma", "g = dout.copy(); dout *= gamma", "in place"),
    ],
    groupnorm: [
        ("(0, 2, 3), keepdims=True", "(0, 2, 3)", "shape"),
        ("(0, 2, 3)", "(2, 3)", "broadcast"),
    ],
    looped_conv: [
        ("top, left = i * S, j * S", "top, left = i, j", "dropped"),
        ("db[f] +=", "db[f] =", "overwritten"),
        ("+= w[f]", "+= w[f, :, ::-1, ::-1]", ""),
    ],
    pool_with_ties: [("argmax", "argmin", "mask|dropped"), ("dout[k]", "dout[k] / 3", "factor")],
    average_pool: [
        (" / 4", " / 2", "factor"),
        ("dout.repeat(2, 0).repeat(2, 1)", "np.tile(dout, (2, 2))", ""),
    ],
    softmax: [
        ("(u - (u * p).sum(1, keepdims=True))", "u * (1 - p)", "diagonal"),
        ("(u * p).sum", "u.sum", ""),
        ("(u - (u * p).sum(1, keepdims=True))", "(u - u * p.sum(1, keepdims=True))", "all zeros"),
    ],
    svm_loss: [
        ("0.2 * W", "0.1 * W", "penalty"),
        ("active / 8", "active", "factor"),
        ("-active.sum(1)", "-1", ""),
    ],
    two_layer_net: [
        ("(1 - h**2)", "(1 - np.tanh(h) ** 2)", ""),
        ('"b1": dz.sum(0), ', "", "missing"),
    ],
    rnn: [
        ("(dh[:, t] + dprev)", "dh[:, t]", "overwritten|missing terms"),
        ("hs[t].T", "hs[t + 1].T", ""),
        ("dWx +=", "dWx =", ""),
    ],
    lstm: [
        ("da, dc * f", "da, dc", ""),
        ("dc * before", "dc * t", ""),
        ("dx[::-1]", "dx", ""),
    ],
    dropout: [
        ("dout * cache", "dout * (cache > 0)", "factor"),
        ("dout * cache", "dout / 0.7", "mask"),
        ('param["seed"]', "", "random"),
    ],
    mean_embedding: [("+=", "=", "overwritten"), (" / 3", "", "factor")],
    attention: [
        (" / 3**0.5", "", "factor"),
        ("dS.T @ Q", "dS @ Q", "dropped"),
        ("A.T @", "A @", ""),
    ],
    gelu: [("3 * 0.044715", "0.044715", ""), ("3 * 0.044715", "0.13", "")],
    prelu: [("np.minimum(x, 0)", "x", ""), ("np.sum(dout", "(dout", "broadcast")],
    sort: [(".argsort().argsort()", ".argsort()", "")],
}


@functools.cache
def edited(layer, old, new):
    source = inspect.getsource(layer)
    assert not old or source.count(old) == 1, old
    scope = dict(globals())
    exec(source.replace(old, new), scope)
    return scope[layer.__name__]


def check(layer, seed, dtype, old="", new=""):
    draws = np.random.default_rng(seed)
    forward, backward, inputs = edited(layer, old, new)(
        lambda *shape: draws.normal(size=shape).astype(dtype), draws.integers
    )
    return mg.gradcheck(forward, inputs, backward, raise_exception=False)
