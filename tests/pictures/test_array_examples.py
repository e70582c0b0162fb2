"""The examples on Arrays, against their equations in plain NumPy."""

import numpy as np
import pytest

import microgrid as mg
from microgrid.core.blocks import EntryLabel


def softmax(s):
    return np.exp(s) / np.exp(s).sum(-1, keepdims=True)


def error(y, target):
    return np.sum((y - target) ** 2) / 2


def rnn(W, U, h0, x1, x2, x3):
    h = h0
    for x in (x1, x2, x3):
        h = np.tanh(W @ h + U @ x)
    return error(h, [1, 0])


def layer_norm(x, **given):
    return error(given["γ"] * (x - x.mean()) / np.sqrt(x.var() + 1e-5) + given["β"], [0, 1, 0, 1])


def gpt(E, P, Wq, Wk, Wv, Wo, W1, W2, U):
    """A letter at a time, so that it needs no mask."""

    def norm(x):
        return x / np.sqrt(np.mean(x**2) + 1e-5)

    tokens, keys, values, losses = [26, 14, 11, 8, 21, 8, 0, 26], [], [], []
    for t in range(7):
        x = norm(E[tokens[t]] + P[t])
        q, k, v = ((norm(x) @ W).reshape(4, 4) for W in (Wq, Wk, Wv))
        keys.append(k)
        values.append(v)
        weights = softmax(np.einsum("hd,thd->ht", q, keys) / 2)
        x = x + np.einsum("ht,thd->hd", weights, values).ravel() @ Wo
        x = x + np.maximum(norm(x) @ W1, 0) @ W2
        losses.append(-np.log(softmax(x @ U)[tokens[t + 1]]))
    return np.mean(losses)


EQUATIONS = {
    "softmax_classifier": lambda W, x, b: -np.log(softmax(W @ x + b)[1]),
    "residual_block": lambda x, W1, W2: error(x + W2 @ np.maximum(W1 @ x, 0), [1, 0]),
    "convolution": lambda x, k: error(np.array([x[i : i + 3] @ k for i in range(3)]), [1, 0, 1]),
    "layer_norm": layer_norm,
    "rnn": rnn,
    "attention": lambda K, q, V: error(softmax(K @ q / np.sqrt(2)) @ V, [1, 0]),
    "gpt": gpt,
}


@pytest.mark.parametrize("name", EQUATIONS)
def test_an_example_follows_its_equations(name):
    loss = getattr(mg.examples, name)()
    loss.backward()
    nodes = mg.topological_order(loss)
    leaves = [x for x in nodes if x.op is None]
    given = {x.label.array.name: x.label.array for x in leaves}
    point = {key: np.reshape(whole.numbers, whole.shape) for key, whole in given.items()}
    assert loss.data == pytest.approx(EQUATIONS[name](**point))

    draws = np.random.default_rng(0)
    direction = {key: draws.normal(size=x.shape) for key, x in point.items()}
    ahead, behind = (
        EQUATIONS[name](**{key: x + h * direction[key] for key, x in point.items()})
        for h in (1e-7, -1e-7)
    )
    slope = sum(x.grad * direction[x.label.array.name].flat[x.label.place] for x in leaves)
    assert slope == pytest.approx((ahead - behind) / 2e-7, rel=1e-5)

    names = {x.label.array.name if isinstance(x.label, EntryLabel) else x.label for x in nodes}
    assert len(names - {None}) <= (17 if name == "gpt" else 12)


def test_the_gpt_s_size_and_limits():
    model = mg.examples.GPT()
    assert len(model.parameters()) == 4192
    with pytest.raises(ValueError, match="a to z"):
        model.loss("Emma")
    with pytest.raises(ValueError, match="at most 16 tokens"):
        model.loss("a" * 16)
