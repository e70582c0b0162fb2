import math

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn, optim
from microgrid.optim.base import CHUNK

RULES = [
    ("SGD", "SGD", {"lr": 0.002}),
    ("SGD", "SGD", {"lr": 0.002, "momentum": 0.9}),
    ("AdaGrad", "Adagrad", {}),
    ("RMSProp", "RMSprop", {"lr": 0.002}),
    ("RMSProp", "RMSprop", {"lr": 0.001, "alpha": 0.9, "eps": 0.1}),
    ("Adam", "Adam", {}),
    ("Adam", "Adam", {"lr": 0.01, "betas": (0.8, 0.9), "eps": 0.5}),
]


def descend(optimizer, x, y, steps=200):
    for _ in range(steps):
        optimizer.zero_grad()
        ((1 - x) ** 2 + 10 * (y - x * x) ** 2).backward()
        optimizer.step()
    return [x.item(), y.item()]


@pytest.mark.parametrize(("ours", "theirs", "settings"), RULES)
def test_trajectories_are_those_of_torch(ours, theirs, settings):
    torch = pytest.importorskip("torch", reason="the comparison needs PyTorch (the bench extra)")
    values = mg.variables(x=-1, y=1.5)
    tensors = [torch.tensor(x.data, dtype=torch.float64, requires_grad=True) for x in values]
    expected = descend(getattr(torch.optim, theirs)(tensors, **settings), *tensors)
    found = descend(getattr(optim, ours)(values, **settings), *values)
    assert found == pytest.approx(expected, abs=1e-10)


# How far step t moves at rate 1 when the gradient is always 3, in closed form.
STEADY = [
    (optim.SGD, {}, lambda t: 3),
    (optim.SGD, {"momentum": 0.5}, lambda t: 3 * (1 - 0.5**t) / 0.5),
    (optim.AdaGrad, {"eps": 1}, lambda t: 3 / (3 * math.sqrt(t) + 1)),
    (optim.RMSProp, {"eps": 1}, lambda t: 3 / (3 * math.sqrt(1 - 0.99**t) + 1)),
    (optim.Adam, {"eps": 1}, lambda t: 3 / (3 + 1)),
]


@pytest.mark.parametrize("size", [1, CHUNK + 1])
@pytest.mark.parametrize(("rule", "settings", "move"), STEADY)
def test_steps_under_a_steady_gradient(rule, settings, move, size):
    params = [mg.Value(0) for _ in range(size)]
    optimizer = rule(params + params[:1], lr=1, **settings)  # one listed twice moves once
    for p in params:
        p.grad = 3
    for _ in range(5):
        optimizer.step()
    np.testing.assert_allclose([p.data for p in params], -sum(map(move, range(1, 6))), rtol=1e-13)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize(("name", "_", "settings"), RULES)
def test_fit_and_step_share_a_rule_and_its_state(name, _, settings, jit):
    X, y = [[1, 2], [-1, 0.5], [0, 1]], [0, 1, 1]

    def on_values(model, optimizer):
        optimizer.zero_grad()
        (mg.sum(map(nn.cross_entropy, map(model, X), y)) / 3 + nn.l2(model, 0.1)).backward()
        optimizer.step()

    def on_arrays(model, optimizer):
        nn.fit(model, X, y, optimizer=optimizer, epochs=1, l2=0.1, jit=jit)

    results = []
    for steps in ([on_values] * 20, [on_values, on_arrays] * 10):
        model = nn.MLP(2, [3, 2], "tanh", seed=0)
        optimizer = getattr(optim, name)(model.parameters(), **settings)
        for step in steps:
            step(model, optimizer)
        results.append([p.data for p in model.parameters()])
    assert results[0] == pytest.approx(results[1], abs=1e-12)


def test_a_step_that_blows_up_changes_nothing():
    x, y = mg.variables(x=-1, y=1.5)
    with pytest.raises(optim.DivergenceError, match=r"at step \d+.*below 10") as caught:
        descend(optim.SGD([x, y], lr=10), x, y)
    twin = mg.variables(x=-1, y=1.5)
    assert [x.data, y.data] == descend(optim.SGD(twin, lr=10), *twin, caught.value.step - 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: optim.SGD([], 0.1), "nothing to optimize"),
        (lambda x: optim.SGD(nn.MLP(1, [1]), 0.1), r"model.parameters\(\)"),
        (lambda x: optim.SGD([1.0], 0.1), "must be a Value"),
        (lambda x: optim.SGD([x * 2], 0.1), "must be a leaf"),
        (lambda x: optim.SGD([x], -0.1), "lr"),
        (lambda x: optim.SGD([x], "0.1"), "lr"),
        (lambda x: optim.SGD([x], 0.1, momentum=9), "momentum.*below 1"),
        (lambda x: optim.RMSProp([x], math.nan), "lr"),
        (lambda x: optim.Adam([x], betas=0.9), "pair"),
        (lambda x: optim.Adam([x], betas=(0.9, 1)), "below 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(mg.Value(1))


class Normalised(optim.Optimizer):
    @staticmethod
    def rule(theta, g, lr):
        return theta - lr * g / np.sqrt(np.sum(g * g))


class Delayed(optim.Optimizer):
    """Heavy-ball descent on the gradient of two steps ago. It returns its arguments shuffled."""

    memory = 3

    @staticmethod
    def rule(theta, g, before, last, older, lr):
        return theta - lr * older + 0.5 * (theta - before), theta, g, last


@pytest.mark.parametrize("path", ["step", "fit", "jit"])
@pytest.mark.parametrize("size", [2, CHUNK + 1])
@pytest.mark.parametrize("kind", [Normalised, Delayed])
def test_a_rule_may_return_new_arrays(kind, size, path):
    model, x = nn.MLP(size, [1], seed=0), np.linspace(0, 1, size) / size
    optimizer, row = kind(model.parameters(), lr=0.1), np.append(x, 1)
    theta, running = np.array([p.data for p in model.parameters()]), [0 * row] * kind.memory
    for _ in range(4):
        result = kind.rule(theta, (theta @ row - 3) * row, *running, 0.1)
        theta, *running = result if running else [result]
        if path == "step":
            optimizer.zero_grad()
            nn.squared_error(model(x), 3).backward()
            optimizer.step()
        else:
            options = {"optimizer": optimizer, "epochs": 1, "jit": path == "jit"}
            nn.fit(model, [x], [3], loss="squared_error", **options)
    np.testing.assert_allclose([p.data for p in model.parameters()], theta, atol=1e-12)


def test_a_rule_that_forgets_a_running_array_is_refused():
    class Forgetful(Normalised):
        memory = 1
        rule = staticmethod(lambda theta, g, v, lr: theta - lr * g)

    with pytest.raises(TypeError, match="its 1 running"):
        Forgetful([mg.Value(1)], 0.1).step()
