import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid import nn
from microgrid.nn.activations import NAMES

cube = mg.define_op("soft_cube", lambda x: x**3 / 10, lambda y, x: (0.3 * x**2,))
erf = mg.define_op(
    "own_erf", math.erf, lambda y, x: (2 / math.sqrt(math.pi) * math.exp(-x * x),)
)  # takes only floats


def bent(z):
    return mg.where(z > 0, lambda: mg.log(1 + z), 0.3 * z)


def margin(scores, target):
    return mg.sum(mg.softplus(s - scores[target]) for s in scores)


ACTIVATIONS = [*NAMES, None, mg.sin, cube, erf, bent, lambda z: z * erf(z)]
X = np.random.default_rng(0).normal(size=(4, 2))
LOSSES = [
    (nn.cross_entropy, 3, [0, 2, 2, 1]),
    (nn.cross_entropy, 2, [[0.3, 0.7], [1, 0], [0.5, 0.5], [0, 1]]),
    (nn.hinge, 3, [0, 2, 2, 1]),
    (nn.hinge, 1, [1, -1, -1, 1]),
    (nn.binary_cross_entropy, 1, [1, 0, 0, 1]),
    (nn.binary_cross_entropy, 1, [0.2, 0, 0.9, 1]),
    (nn.binary_cross_entropy, 2, [[1, 1], [0, 1], [0, 0], [1, 0]]),
    (nn.squared_error, 1, [0.5, -2, 3, 1]),
    (nn.squared_error, 2, [[0.5, 1], [2, 3], [-1, 0], [0, 0]]),
    (margin, 3, [0, 2, 2, 1]),
    (lambda s, y: [1, 2, 5][y] * nn.cross_entropy(s, y), 3, [0, 2, 2, 1]),
    (lambda s, y: s[y - 1] * s[y], 3, [0, 2, 2, 1]),
    (lambda s, y: abs(s - y), 1, [0.5, -2, 3, 1]),
    (lambda s, y: (s[0] - y) ** 2 * mg.exp(-s[1]) + s[1], 2, [0.5, -2, 3, 1]),
    (lambda s, y: nn.kl_divergence(y, nn.softmax(s)), 2, [[0.3, 0.7], [1, 0], [0.5, 0.5], [0, 1]]),
]


def assert_agrees_with_the_graph(model, X, y, loss, l2=0.0):
    result = nn.backprop(model, X, y, loss, l2)
    assert not any(p.grad for p in model.parameters())
    passes, terms = [], []
    for a, target in zip(X, y):
        passes.append([a := layer(a) for layer in model.layers])
        terms.append(loss(a[0] if len(a) == 1 else a, target))
    risk = mg.sum(terms) / len(X) + nn.l2(model, l2)
    risk.backward()

    def same(found, expected):
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-12, strict=True)

    def z_of(a):
        return max((x for x in mg.topological_order(a) if x.op is mg.ops.dot),
                   key=lambda x: x.serial)  # fmt: skip

    same(result.loss, risk.data)
    for index, (layer, tables) in enumerate(zip(model.layers, result.layers, strict=True)):
        same(tables.a, [[a.data for a in sample[index]] for sample in passes])
        same(tables.z, [[z_of(a).data for a in sample[index]] for sample in passes])
        same(tables.delta, [[z_of(a).grad for a in sample[index]] for sample in passes])
        same(tables.dW, [[w.grad for w in neuron.w] for neuron in layer.neurons])
        same(tables.db, [neuron.b.grad for neuron in layer.neurons])
        if layer.activation == "prelu":
            same(tables.dslope, [neuron.slope.grad for neuron in layer.neurons])


@pytest.mark.parametrize(("loss", "outputs", "y"), LOSSES)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_and_loss(activation, loss, outputs, y):
    assert_agrees_with_the_graph(nn.MLP(2, [3, 4, outputs], activation, seed=1), X, y, loss, 0.1)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_output_activation_even_at_a_kink(activation):
    model = nn.MLP(2, [3, 1], activation, activation, seed=2)
    assert_agrees_with_the_graph(model, [[0, 0], [1, -2]], [0.3, 2], nn.squared_error)


@given(st.integers(0, 1000), st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_random_shapes_and_ties(seed, hidden):
    model, draws = nn.MLP(2, [*hidden, 3], "prelu", seed=seed), np.random.default_rng(seed)
    for p in (pool := model.parameters()):
        p.data = draws.normal()
    for neuron in [neuron for layer in model.layers for neuron in layer.neurons][::2]:
        neuron.w[0], neuron.b = (pool[i] for i in draws.integers(len(pool), size=2))
    assert_agrees_with_the_graph(model, X, [0, 1, 2, 0], nn.cross_entropy, 0.3)


def test_mazurs_worked_example():
    """M. Mazur, A Step by Step Backpropagation Example. Each layer has one shared bias."""
    model = nn.MLP(2, [2, 2], "sigmoid", "sigmoid")
    weights = iter([0.15, 0.2, 0.25, 0.3, 0.4, 0.45, 0.5, 0.55])
    for layer, bias in zip(model.layers, map(mg.Value, [0.35, 0.6])):
        for neuron in layer.neurons:
            neuron.w, neuron.b = [mg.Value(next(weights)) for _ in range(2)], bias
    result = nn.backprop(model, [0.05, 0.1], [0.01, 0.99], "squared_error")
    first, last = result.layers
    found = [result.loss, first.dW[0, 0], first.db[0], last.dW[0, 0], last.dW[1, 1]]
    expected = [0.29837110876000267, 0.0004385677344743468, 0.018725609394704138,
                0.08216704056423078, -0.02274024221597821]  # fmt: skip
    assert found == pytest.approx(expected, abs=1e-12)
    assert "<td>0.08217</td>" in result._repr_html_()
    assert "0.08217" in repr(result)


def test_extreme_scores():
    model = nn.MLP(1, [2])
    model.layers[0].neurons[0].b.data = 1000
    result = nn.backprop(model, [0], [1])
    assert (result.loss, result.layers[0].db.tolist()) == (1000, [1, -1])


def test_large_tables_are_cut_short():
    result = nn.backprop(nn.MLP(100, [50, 2]), np.ones((200, 100)), [0, 1] * 100)
    assert "50 out × 100 in" in repr(result)
    assert len(result._repr_html_()) < 20_000


def test_labels_that_fix_no_output_are_refused():
    with pytest.raises(ValueError, match="from 0 to 2"):
        nn.backprop(nn.MLP(2, [3]), [[1, 2]], [3])


def test_collapse():
    model = nn.MLP(2, [5, 4, 3], activation=None, seed=0)
    for index, p in enumerate(model.parameters()):
        p.data += index / 50
    W, b = nn.collapse(model)
    np.testing.assert_allclose(X @ W.T + b, [[a.data for a in model(x)] for x in X], atol=1e-12)
    with pytest.raises(ValueError, match="layer 1 has the activation relu"):
        nn.collapse(nn.MLP(2, [2, 1]))


def test_networks_that_the_matrix_form_cannot_follow_are_refused():
    class Skip(nn.MLP):
        def __call__(self, x):
            return super().__call__(x) + x[0]

    mixed, ragged, derived = (nn.MLP(2, [2, 1]) for _ in range(3))
    mixed.layers[0].neurons[1].activation = "tanh"
    ragged.layers[0].neurons[1].w.pop()
    derived.layers[0].neurons[0].b += 1
    faults = {
        "__call__": Skip(2, [1]),
        "mixes several": mixed,
        "neuron 1 of layer 1": ragged,
        "must be a leaf": derived,
        "must be an MLP": nn.Neuron(2),
    }
    for message, model in faults.items():
        with pytest.raises((ValueError, TypeError), match=message):
            nn.backprop(model, X, [1, 2, 3, 4], "squared_error")
