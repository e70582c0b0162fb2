"""Convolution, pooling, dropout and batches of scores. The oracles are SciPy and PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

import microgrid as mg
from microgrid import nn, optim

pytestmark = pytest.mark.filterwarnings("error:this")
DRAWS = np.random.default_rng(0)


def pairs(low, high):
    return st.integers(low, high) | st.tuples(st.integers(low, high), st.integers(low, high))


def assert_as_in_pytorch(name, *arrays, **options):
    torch = pytest.importorskip("torch", reason="PyTorch is the oracle")
    tensors = [torch.tensor(x, requires_grad=x.dtype == float) for x in arrays]
    ours = [mg.array(x) if x.dtype == float else x for x in arrays]
    found = getattr(nn, name)(*ours, **options)
    options = {"kernel_size" if key == "size" else key: x for key, x in options.items()}
    expected = getattr(torch.nn.functional, name)(*tensors, **options)
    upstream = np.random.default_rng(1).normal(size=expected.shape)
    np.sum(found * upstream).backward()
    expected.backward(torch.tensor(upstream))
    np.testing.assert_allclose(found.data, expected.detach(), atol=1e-12)
    for x, tensor in zip(ours, tensors):
        if tensor.requires_grad:
            np.testing.assert_allclose(x.grad, tensor.grad, atol=1e-12)


@given(st.sampled_from([(), (2,)]), pairs(1, 3), pairs(0, 2), st.booleans())
def test_conv2d_is_pytorchs(samples, stride, padding, has_bias):
    shapes = [(*samples, 2, 5, 4), (3, 2, 3, 2), (3,)][: 2 + has_bias]
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    assert_as_in_pytorch("conv2d", *arrays, stride=stride, padding=padding)


@given(st.sampled_from([(), (2,)]), pairs(1, 3), st.none() | pairs(1, 2))
def test_max_pool2d_is_pytorchs_at_ties_too(samples, size, stride):
    image = np.random.default_rng(0).integers(3, size=(*samples, 2, 5, 4)) * 1.0
    assert_as_in_pytorch("max_pool2d", image, size=size, stride=stride)


@pytest.mark.parametrize("targets", [np.array([2, 0, 1, 2]), np.eye(3)[[0, 1, 1, 2]] * 0.7 + 0.1])
def test_cross_entropy_of_a_batch_is_the_mean(targets):
    scores = mg.array(DRAWS.normal(size=(4, 3)))
    nn.cross_entropy(scores, targets).backward()
    P = np.exp(scores.data) / np.exp(scores.data).sum(axis=1, keepdims=True)
    Y = np.eye(3)[targets] if targets.ndim == 1 else targets
    np.testing.assert_allclose(scores.grad, (P - Y) / 4)
    if targets.ndim == 1:
        assert_as_in_pytorch("cross_entropy", np.array(scores.data), targets)


def test_two_plain_matrices_give_a_plain_correlation():
    image, kernel = DRAWS.normal(size=(5, 4)), DRAWS.normal(size=(3, 3))
    found = nn.conv2d(image, kernel, 2.0, padding=1)
    np.testing.assert_allclose(found, signal.correlate2d(image, kernel, "same") + 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv2d(np.ones((2, 4, 4)), np.ones((3, 1, 2, 2))), "channels"),
        (lambda: nn.conv2d(np.ones((2, 2)), np.ones((3, 3))), "does not fit"),
        (lambda: nn.conv2d(np.ones((1, 2, 2)), np.ones((3, 1, 2, 2)), [0, 0]), "each of 3"),
        (lambda: nn.conv2d(np.ones((2, 2)), np.ones((1, 1)), padding="same"), "whole number"),
        (lambda: nn.max_pool2d(np.ones(4), 2), "height"),
        (lambda: nn.dropout([1.0], 50), "from 0 to 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_noise_of_a_run_has_the_right_distribution():
    w, seen = mg.Value(0.0), []

    def loss(_):
        seen.append((nn.normal(50), nn.dropout(np.ones(50), 0.3)))
        return w * 0

    with pytest.warns(UserWarning):
        nn.train(loss, [None] * 100, optim.SGD([w]), epochs=2, seed=0)
    normal, kept = np.transpose(seen[:-1], (1, 0, 2))
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(normal[:100].ravel(), normal[100:].ravel())[0, 1]) < 0.05
    assert set(kept.round(9).flat) == {0, round(1 / 0.7, 9)}
    assert np.mean(kept == 0) == pytest.approx(0.3, abs=0.02)


class Net(nn.Module):
    def __init__(self, hinder=lambda: None):
        draws = np.random.default_rng(0)
        self.K, self.b = mg.array(draws.normal(size=(2, 1, 3, 3))), mg.array([0.1, -0.1])
        self.features, self.hinder = nn.Layer(18, 3, None, seed=0), hinder

    def parameters(self):
        return [self.K, self.b, *self.features.parameters()]

    def __call__(self, image):
        self.hinder()
        maps = nn.max_pool2d(mg.relu(nn.conv2d(image[np.newaxis], self.K, self.b)), 2)
        return self.features(nn.dropout(maps.ravel(), 0.25)) + 0.01 * nn.normal(3) * self.b[0]


IMAGES, LABELS = DRAWS.normal(size=(20, 8, 8)), DRAWS.choice(list("abc"), 20)


def fitted(model, seed=0, **options):
    history = nn.fit(model, IMAGES, LABELS, epochs=2, validation=0.3, l2=0.1, seed=seed, **options)
    return history.backend, np.concatenate([*history.curves.values(), model.K.data.ravel()])


@pytest.mark.parametrize("batch_size", [1, 6])
@pytest.mark.parametrize("jit", [False, True])
def test_every_back_end_draws_the_same_numbers(jit, batch_size, capsys):
    with pytest.warns(UserWarning, match="print"):
        engine, expected = fitted(Net(lambda: print()), batch_size=batch_size)
    backend, found = fitted(Net(), batch_size=batch_size, jit=jit)
    assert (engine, backend) == ("engine", "native" if jit else "numpy")
    np.testing.assert_allclose(found, expected, rtol=1e-8)
    assert not np.allclose(found, fitted(Net(), seed=1, batch_size=batch_size)[1])


def test_dropout_is_off_in_validation_and_predict():
    model = nn.MLP(2, [30, 1], lambda z: nn.dropout(mg.tanh(z), 0.5), seed=0)
    X, y = DRAWS.normal(size=(10, 2)), DRAWS.normal(size=10)
    history = nn.fit(model, X, y, loss="squared_error", epochs=2, validation=(X, y))
    outputs = model.predict(X)
    model.layers[0].activation = "tanh"
    np.testing.assert_allclose(outputs, model.predict(X))
    assert history.validation_loss[-1] == pytest.approx(np.mean((outputs - y) ** 2) / 2)
    assert history.backend == "numpy"


def test_a_module_of_ones_own_has_a_penalty_and_labels():
    model = Net()
    fitted(model)
    weights = [*model.K.data.flat, *model.b.data, *model.features.W.data.flat]
    assert nn.l2(model).data == pytest.approx(np.dot(weights, weights) / 2)
    assert set(model.classify(IMAGES)) <= set("abc") and model.predict(IMAGES).shape == (20, 3)
    model = Net()
    model.threshold = 0.5
    with pytest.raises(ValueError, match="rename"):
        fitted(model)


@pytest.mark.parametrize("part", ["layer", "neuron"])
def test_a_part_with_its_own_call_is_followed_on_every_path(part, tmp_path):
    class Doubled(nn.Layer):
        def __call__(self, x):
            return [2 * a for a in super().__call__(x)]

    class Shifted(nn.Neuron):
        def __call__(self, x):
            return super().__call__(x) + 1

    model, X, y = nn.MLP(2, [3, 1], "tanh", seed=0), DRAWS.normal(size=(4, 2)), DRAWS.normal(size=4)
    plain = model.predict(X)
    if part == "layer":
        model.layers[0].__class__ = Doubled
    else:
        model.layers[0].neurons[1].__class__ = Shifted
    outputs = np.array([model(x).data for x in X])
    assert not np.allclose(outputs, plain)
    np.testing.assert_allclose(model.predict(X), outputs)
    history = nn.fit(model, X, y, loss="squared_error", epochs=1)
    assert history.loss == pytest.approx([np.mean((outputs - y) ** 2) / 2])
    for refused in (lambda: model.save(tmp_path / "m"), lambda: nn.backprop(model, X, y)):
        with pytest.raises(ValueError, match="__call__ of its own"):
            refused()
