"""Small models as a course writes them with NumPy. Each takes its arrays, and gives a loss."""

# ruff: noqa: RET504  (a course names its results)

import inspect

import numpy as np

import microgrid as mg
from microgrid import nn


def recorded(model, seed=0):
    """The loss on random arrays, whose names and shapes are the model's parameters and defaults."""
    draws = np.random.default_rng(seed)
    parameters = inspect.signature(model).parameters.values()
    arrays = [mg.array(draws.normal(0, 0.7, x.default).round(2), x.name) for x in parameters]
    with mg.record():
        return model(*arrays)


def lstm(Wf=(2, 4), Wi=(2, 4), Wo=(2, 4), Wg=(2, 4), x=2, h0=2, c0=2):
    z = np.concatenate([x, h0])
    f = mg.sigmoid(Wf @ z)
    i = mg.sigmoid(Wi @ z)
    o = mg.sigmoid(Wo @ z)
    g = np.tanh(Wg @ z)
    c = f * c0 + i * g
    h = o * np.tanh(c)
    L = 0.5 * np.sum((h - 1) ** 2)
    return L


def gru(Wz=(2, 2), Uz=(2, 2), Wr=(2, 2), W=(2, 2), U=(2, 2), x=2, h=2):
    u = mg.sigmoid(Wz @ x + Uz @ h)
    r = mg.sigmoid(Wr @ x)
    n = np.tanh(W @ x + U @ (r * h))
    out = (1 - u) * h + u * n
    L = np.mean(out**2)
    return L


def cnn(x=(1, 5, 5), K=(2, 1, 2, 2), b=2, W=(3, 8)):
    z = nn.conv2d(x, K, b)
    a = mg.relu(z)
    pooled = nn.max_pool2d(a, 2)
    s = W @ pooled.reshape(-1)
    L = nn.cross_entropy(s, 1)
    return L


def plain_convolution(X=(4, 4), K=(3, 3)):
    Z = nn.conv2d(X, K, padding=1)
    L = np.sum(np.tanh(Z))
    return L


def embedding(C=(5, 2), W=(4, 3)):
    ids = np.array([[0, 3], [3, 1]])
    emb = C[ids]
    S = emb.reshape(2, 4) @ W
    L = nn.cross_entropy(S, [2, 0])
    return L


def one_row(E=(3, 2)):
    h = E[1]
    L = np.linalg.norm(h) ** 2
    return L


def batch_norm(X=(3, 2), gamma=2, beta=2):
    eps = 1e-3
    mu = X.mean(axis=0)
    var = X.var(axis=0)
    Xhat = (X - mu) / np.sqrt(var + eps)
    Y = gamma * Xhat + beta
    L = np.sum(np.sin(Y))
    return L


def layer_norm(X=(2, 3)):
    mu = X.mean(axis=-1, keepdims=True)
    sd = X.std(axis=-1, keepdims=True, ddof=1)
    Y = (X - mu) / sd
    L = np.sum(np.exp(Y))
    return L


def heads(X=(3, 4), Wq=(4, 4), Wk=(4, 4), Wv=(4, 4)):
    Q = (X @ Wq).reshape(3, 2, 2).transpose(1, 0, 2)
    K = (X @ Wk).reshape(3, 2, 2).transpose(1, 0, 2)
    V = (X @ Wv).reshape(3, 2, 2).transpose(1, 0, 2)
    A = nn.softmax(Q @ K.transpose(0, 2, 1) / np.sqrt(2))
    H = A @ V
    L = np.mean((H.transpose(1, 0, 2).reshape(3, 4) - X) ** 2)
    return L


def vae(Wm=(2, 3), Wv=(2, 3), D=(3, 2)):
    x = np.array([1.0, 0.0, 1.0])
    eps = np.array([0.5, -1.2])
    mu = Wm @ x
    v = Wv @ x
    z = mu + np.exp(0.5 * v) * eps
    p = mg.sigmoid(D @ z)
    rec = -np.sum(x * np.log(p) + (1 - x) * np.log(1 - p))
    kl = -0.5 * (1 + v - mu**2 - np.exp(v)).sum()
    L = rec + kl
    return L


def policy_gradient(W=(2, 3)):
    states = np.array([[1.0, 0.5], [-1.0, 2.0], [0.0, 1.0]])
    actions = np.array([2, 0, 1])
    returns = np.array([1.0, -0.5, 2.0])
    P = nn.softmax(states @ W)
    L = -np.mean(np.log(P[np.arange(3), actions]) * returns)
    return L


def skip_gram(u=3, v=3, N=(2, 3)):
    L = -np.log(mg.sigmoid(u @ v)) - np.sum(np.log(mg.sigmoid(-(N @ v))))
    return L


def masks(a=3, b=3):
    m = np.maximum(a, b)
    y = np.where(a > 0, m, 0.1 * a)
    L = np.max(y) + mg.logsumexp(b)
    return L


def without_keepdims(S=(2, 2)):
    E = np.exp(S)
    P = E / E.sum(axis=1)
    Q = E / E.sum(axis=1, keepdims=True)
    L = np.sum(P * Q)
    return L


def by_the_dot_method(W=(3, 2)):
    X = np.array([[1.0, 0.5, 0.0], [-1.0, 2.0, 1.0], [0.0, 1.0, 3.0]])
    A = X.dot(W)
    spread = A.var(axis=0)
    L = np.sum(spread**2)
    return L


MODELS = [lstm, gru, cnn, plain_convolution, embedding, one_row, batch_norm, layer_norm, heads, vae]
MODELS += [policy_gradient, skip_gram, masks, without_keepdims, by_the_dot_method]
