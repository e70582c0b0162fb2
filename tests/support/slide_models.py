"""Larger models as a lecturer writes them, with the pictures that would go on the slides."""

# ruff: noqa: RET504  (a course names its results)

import array_models
import numpy as np
from array_models import recorded

import microgrid as mg
from microgrid import nn


def cell(x, h, c, Wf, Wi, Wo, Wg, bf, bi, bo, bg):
    z = np.concatenate([x, h])
    f = mg.sigmoid(Wf @ z + bf)
    i = mg.sigmoid(Wi @ z + bi)
    o = mg.sigmoid(Wo @ z + bo)
    g = np.tanh(Wg @ z + bg)
    c = f * c + i * g
    h = o * np.tanh(c)
    return h, c


def lstm_steps(Wf=(2, 4), Wi=(2, 4), Wo=(2, 4), Wg=(2, 4), bf=2, bi=2, bo=2, bg=2, h=2, c=2):
    xs = mg.variables(x1=[1, 0.5], x2=[-1, 2], x3=[0, 1])
    for x in xs:
        h, c = cell(x, h, c, Wf, Wi, Wo, Wg, bf, bi, bo, bg)
    loss = 0.5 * np.sum((h - 1) ** 2)
    return loss


def rnn_steps(Wx=(3, 2), Wh=(3, 3), b=3, Wy=(2, 3), h=3):
    xs = mg.variables(x1=[1, 0.5], x2=[-1, 2], x3=[0, 1], x4=[1, 1])
    for x in xs:
        h = np.tanh(Wx @ x + Wh @ h + b)
    scores = Wy @ h
    loss = nn.cross_entropy(scores, 1)
    return loss


def lenet(image=(1, 10, 10), K1=(2, 1, 3, 3), b1=2, K2=(3, 2, 3, 3), b2=3, W=(4, 12), b=4):
    maps = mg.relu(nn.conv2d(image, K1, b1))
    pooled = nn.max_pool2d(maps, 2)
    features = mg.relu(nn.conv2d(pooled, K2, b2))
    scores = W @ features.reshape(-1) + b
    loss = nn.cross_entropy(scores, 2)
    return loss


def deep_vae(We=(4, 5), be=4, Wm=(2, 4), Wv=(2, 4), Wd=(5, 2), bd=5):
    x = np.array([1.0, 0.0, 1.0, 1.0, 0.0])
    eps = np.array([0.5, -1.2])
    h = np.tanh(We @ x + be)
    mu = Wm @ h
    logvar = Wv @ h
    z = mu + np.exp(0.5 * logvar) * eps
    xhat = mg.sigmoid(Wd @ z + bd)
    recon = np.sum((xhat - x) ** 2)
    kl = -0.5 * np.sum(1 + logvar - mu**2 - np.exp(logvar))
    loss = recon + kl
    return loss


def two_heads(X=(3, 4), Wq=(4, 4), Wk=(4, 4), Wv=(4, 4), Wo=(4, 4)):
    Q = X @ Wq
    K = X @ Wk
    V = X @ Wv
    A1 = nn.softmax(Q[:, :2] @ K[:, :2].T / np.sqrt(2))
    A2 = nn.softmax(Q[:, 2:] @ K[:, 2:].T / np.sqrt(2))
    H = np.hstack([A1 @ V[:, :2], A2 @ V[:, 2:]])
    Y = X + H @ Wo
    loss = np.mean(Y**2)
    return loss


def normalised_mlp(X=(4, 3), W1=(3, 5), gamma=5, beta=5, W2=(5, 3)):
    Z = X @ W1
    mu = Z.mean(axis=0)
    var = ((Z - mu) ** 2).mean(axis=0)
    Zhat = (Z - mu) / np.sqrt(var + 1e-5)
    H = mg.relu(gamma * Zhat + beta)
    S = H @ W2
    loss = nn.cross_entropy(S, [0, 2, 1, 0])
    return loss


def wide_mlp(x=6, W1=(4, 6), b1=4, W2=(6, 4), b2=6, W3=(3, 6), b3=3):
    h1 = np.tanh(W1 @ x + b1)
    h2 = np.tanh(W2 @ h1 + b2)
    s = W3 @ h2 + b3
    loss = nn.cross_entropy(s, 0)
    return loss


def gru_step(Wz=(2, 2), Wr=(2, 2), Wh=(2, 2), Uz=(2, 2), Ur=(2, 2), Uh=(2, 2), x=2, h0=2):
    z = mg.sigmoid(Wz @ x + Uz @ h0)
    r = mg.sigmoid(Wr @ x + Ur @ h0)
    n = np.tanh(Wh @ x + Uh @ (r * h0))
    h = (1 - z) * h0 + z * n
    loss = 0.5 * np.sum((h - 1) ** 2)
    return loss


def unit_rows(v):
    return v / np.linalg.norm(v, axis=1)[:, None]


def contrastive(W_img=(6, 2), E=(5, 2)):
    pictures = np.random.default_rng(1).normal(size=(3, 6))
    log_scale = mg.Value(0.5).named("log_scale")
    img = unit_rows(pictures @ W_img)
    txt = unit_rows(np.stack([E[words].mean(axis=0) for words in ([0, 2], [1, 3, 4], [4, 0])]))
    S = np.exp(log_scale) * img @ txt.T
    img_to_txt = np.mean(np.log(np.exp(S).sum(axis=1)) - np.diag(S))
    txt_to_img = np.mean(np.log(np.exp(S).sum(axis=0))) - np.trace(S) / 3
    loss = (img_to_txt + txt_to_img) / 2
    return loss


MODELS = [gru_step, lstm_steps, rnn_steps, lenet, deep_vae, two_heads, normalised_mlp, wide_mlp]
MODELS += [contrastive]
SLIDES = {model.__name__: (model, ()) for model in array_models.MODELS + MODELS}
SLIDES |= {"every_cell_open": (lstm_steps, ["cell"]), "one_cell_open": (lstm_steps, ["h(2)"])}


def slide(name, **options):
    model, opened = SLIDES[name]
    return mg.draw(recorded(model), open=opened, **options)
