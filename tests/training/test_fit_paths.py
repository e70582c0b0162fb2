"""`fit` gives one result on the matrix form, on a tape and on the engine."""

from datetime import date

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn, optim
from microgrid.training import objective
from microgrid.training.on_tapes import OnTapes

each_path = pytest.mark.parametrize("jit", [False, True])
X = np.random.default_rng(0).normal(size=(45, 3))
NAMES = np.array(["a", "b", "c"])[X.argmax(axis=1)]
TASKS = {
    "cross_entropy": (3, NAMES, "relu", {}),
    "penalised": (3, NAMES, "prelu", {"l2": 0.1}),
    "soft": (3, nn.softmax(X), "elu", {}),
    "hinge": (3, NAMES, "tanh", {"loss": "hinge"}),
    "one hinge": (1, X[:, 0] > 0, "tanh", {"loss": "hinge"}),
    "binary": (1, X[:, 0] > 0, "sigmoid", {"loss": "binary_cross_entropy"}),
    "regression": (2, X[:, :2] ** 2, "swish", {"loss": "squared_error"}),
    "own": (3, NAMES, lambda z: z * mg.tanh(z), {"loss": lambda s, y: -nn.softmax(s)[y].log()}),
    "own regression": (1, X[:, 0], "tanh", {"loss": lambda s, y: abs(s - y)}),
}


class Wrapped(nn.MLP):
    def __call__(self, x):
        return super().__call__(x)


@pytest.fixture
def on_tapes(monkeypatch):
    """How many samples each call of a tape took."""
    counts, run_steps = [], OnTapes.run_steps

    def counted(*arguments):
        counts.append(len(result := run_steps(*arguments)))
        return result

    monkeypatch.setattr(OnTapes, "run_steps", counted)
    return counts


def fitted(task, kind=nn.MLP, frozen=0, **options):
    outputs, y, activation, more = TASKS[task]
    model = kind(3, [5, outputs], activation, seed=0)
    optimizer = optim.Adam(model.parameters()[frozen:], lr=0.01, eps=1e-4)
    options |= {"epochs": 3, "validation": 0.2, "seed": 0, "optimizer": optimizer}
    history = nn.fit(model, X, y, **options, **more)
    return {**history.curves, "weights": [x.data for x in model.parameters()], "": history.steps}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, numbers in expected.items():
        np.testing.assert_allclose(found[name], numbers, rtol=1e-7, atol=1e-10, err_msg=name)


@pytest.mark.parametrize("options", [{"batch_size": 1}, {"batch_size": 10, "frozen": 7}])
@pytest.mark.parametrize("task", TASKS)
def test_a_tape_follows_the_matrix_form(task, options, on_tapes):
    assert_same(fitted(task, jit=True, **options), fitted(task, jit=False, **options))
    assert sum(on_tapes) == 3 * 36 - options["batch_size"]


@each_path
@pytest.mark.parametrize("task", TASKS)
def test_a_model_with_its_own_call_trains_on_values(task, jit, on_tapes):
    assert_same(fitted(task, Wrapped, jit=jit, batch_size=10), fitted(task, batch_size=10))
    assert sum(on_tapes) == 3 * 36 - 10


@pytest.mark.parametrize("loss", ["cross_entropy", "hinge"])
def test_dates_as_labels_do_not_stop_a_module_from_compiling(loss):
    class Own(nn.Module):
        def __init__(self):
            self.layer = nn.Layer(3, 3, None, seed=0)

        def __call__(self, x):
            return self.layer(x)

        def parameters(self):
            return self.layer.parameters()

    dates = [date(2020, 1, 1 + k) for k in X.argmax(axis=1)]
    found, expected = (nn.fit(Own(), X, y, loss=loss, epochs=2, seed=0) for y in (dates, NAMES))
    assert found.backend == "numpy"
    assert_same(found.curves, expected.curves)


def test_by_default_only_a_long_run_is_compiled(on_tapes, monkeypatch):
    monkeypatch.setattr(objective, "STEPS_WORTH_A_TAPE", 100)
    fitted("cross_entropy", batch_size=2)
    assert not on_tapes
    fitted("cross_entropy", batch_size=1)
    assert on_tapes


@each_path
def test_a_module_with_an_embedding(jit):
    class Bigram(nn.Module):
        def __init__(self):
            self.E = mg.array(np.zeros((3, 3)))

        def parameters(self):
            return list(self.E.flat)

        def __call__(self, x):
            return self.E[x[0]]

    model = Bigram()
    history = nn.fit(model, [0, 1, 2], ["b", "c", "a"], epochs=5, jit=jit)
    assert history.accuracy[-1] == 1 and model.E.data.argmax(axis=1).tolist() == [1, 2, 0]


@each_path
def test_values_that_the_loss_and_activations_use_are_trained(jit):
    def run(activation, *extra, **options):
        model = nn.MLP(3, [1], output=activation(), seed=0)
        model.layers[0].W = [[0.5, -0.5, 1.0]]
        options["loss"] = options.get("loss", lambda model: "squared_error")(model)
        optimizer = optim.Adam([*model.parameters(), *extra], lr=0.1)
        nn.fit(model, X, X[:, 0], optimizer=optimizer, epochs=3, seed=0, jit=jit, **options)
        return [x.data for x in optimizer.params]

    slope = mg.Value(0.25)
    assert run(lambda: lambda z: z.leaky_relu(slope), slope) == pytest.approx(run(lambda: "prelu"))
    by_hand = run(lambda: None, loss=lambda m: lambda s, y: nn.squared_error(s, y) + nn.l2(m, 0.3))
    assert by_hand == pytest.approx(run(lambda: None, l2=0.3))


def test_a_layer_may_mix_activations():
    model = nn.MLP(3, [4, 3], seed=0)
    model.layers[0].neurons[1].activation = "tanh"
    start = np.mean([nn.cross_entropy(model(x), int(x.argmax())).data for x in X])
    history = nn.fit(model, X, NAMES, epochs=2, batch_size=None)
    assert history.loss[0] == pytest.approx(start) and history.loss[1] < start
