"""`nn.train`. The oracle is a plain loop of `backward` and `step`."""

import _thread
import collections
import itertools
import math
import os
import random
import sys
import threading
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid import nn, ops, optim
from microgrid.compiler.tape import on_numpy
from microgrid.training import on_tapes, programs
from microgrid.training.on_engine import OnEngine

each_path = pytest.mark.parametrize("jit", [False, True])
BACKENDS = {False: "numpy", True: "native"}
OPTIMIZERS = [
    lambda params: optim.SGD(params, 0.01),
    lambda params: optim.SGD(params, 0.01, momentum=0.9),
    lambda params: optim.AdaGrad(params, eps=1e-4),
    lambda params: optim.RMSProp(params, 0.002, eps=1e-4),
    lambda params: optim.Adam(params, 0.01, eps=1e-4),
]
DRAWS = np.random.default_rng(0)
Pair = collections.namedtuple("Pair", "x y")


@pytest.fixture
def on_engine(monkeypatch):
    """The samples that the engine has worked, to train on or to compare a tape with."""
    seen, call = [], OnEngine._call
    monkeypatch.setattr(OnEngine, "_call", lambda it, i, out: seen.append(i) or call(it, i, out))
    return seen


def by_hand(loss, samples, optimizer, epochs, batch_size):
    draws, curve = np.random.default_rng(0), []
    for _ in range(epochs):
        size, total = len(samples), 0.0
        order = draws.permutation(size) if batch_size < size else range(size)
        for start in range(0, size, batch_size):
            batch = [loss(samples[i]) for i in order[start : start + batch_size]]
            mean = mg.sum(batch) / len(batch)
            optimizer.zero_grad()
            mean.backward()
            optimizer.step()
            total += mean.data * len(batch)
        curve.append(total / size)
    return curve


def assert_trains_alike(build, samples, make=OPTIMIZERS[-1], epochs=3, batch_size=1, jit=True):
    """`build` gives a new loss and its parameters."""
    (loss, params), (twin, expected) = build(), build()
    ours, theirs = make(params), make(expected)
    options = {"epochs": epochs, "batch_size": batch_size, "seed": 0, "jit": jit}
    history = nn.train(loss, samples, ours, **options)
    curve = by_hand(twin, samples, theirs, epochs, batch_size)
    np.testing.assert_allclose(history.loss, curve, rtol=1e-7, atol=1e-12)
    found = [[x.data for x in optimizer.params] for optimizer in (ours, theirs)]
    np.testing.assert_allclose(*found, rtol=1e-6, atol=1e-9)
    assert history.steps == ours.steps == theirs.steps
    return history.backend


def with_weights(function, *shapes):
    def build():
        draws = np.random.default_rng(1)
        weights = [mg.array(draws.normal(0, 0.5, shape)) for shape in shapes]
        return (lambda sample: function(sample, *weights)), weights

    return build


def rnn(tokens, E, W, U):
    h, total = np.zeros(4), 0
    for token, target in itertools.pairwise(tokens):
        h = mg.tanh(W @ h + E[token])
        total += nn.cross_entropy(h @ U, target)
    return total


def physics(t, a, b):
    def u(t):
        return (b * mg.tanh(a * t + 0.1)).sum()

    return (mg.grad(mg.grad(u))(t) + u(t)) ** 2 + (u(0.0) - 1) ** 2


def masked(x, W):
    return nn.softmax((W @ x + np.array([0, -math.inf, 0])) / 2)[0]


def branches(x, w):
    return mg.where(x > 0, lambda: mg.sqrt(x * w[0] ** 2), lambda: mg.log(w[1] ** 2 - x))


straight_through = mg.define_op("straight", lambda x: mg.sign(x), lambda y, x: (1.0,))
WORDS = [DRAWS.integers(5, size=n).tolist() for n in [2, 3, 4] * 8]
PAIRS = [tuple(pair) for pair in DRAWS.integers(5, size=(24, 2)).tolist()]
ROWS, NUMBERS = list(DRAWS.normal(size=(24, 3))), DRAWS.normal(size=24).tolist()
MODELS = {
    "rnn": (rnn, [(5, 4), (4, 4), (4, 5)], WORDS),
    "rnn on arrays": (rnn, [(5, 4), (4, 4), (4, 5)], list(DRAWS.integers(5, size=(24, 4)))),
    "physics": (physics, [3, 3], NUMBERS),
    "mask": (masked, [(3, 3)], ROWS),
    "branches": (branches, [2], NUMBERS),
    "two indices": (lambda p, N: (N[p[0], p[1]] - 1) ** 2, [(5, 5)], PAIRS),
    "column": (lambda p, N: N[1:, p[0]] @ N[(p[1] + 1) % 5, :4], [(5, 5)], PAIRS),
    "one from each row": (lambda p, N: N[[0, 3], list(p)].prod(), [(5, 5)], PAIRS),
    "mixed indices": (lambda p, N: (N[[4, *p]] ** 2).sum(), [(5, 2)], PAIRS),
    "logsumexp": (lambda x, W: ops.logsumexp(*(W @ x)), [(6, 3)], ROWS),
    "own op": (lambda x, w: (straight_through(w @ x) - x[0]) ** 2, [3], ROWS),
    "strided": (lambda x, W: (W[::2, ::-2] @ np.outer(x, x) @ W[1:4].T[:3]).std(), [(6, 6)], ROWS),
    "soft targets": (lambda p, w: nn.cross_entropy(w, p), [2], [[0.3, 0.700001], [1.0, 0.0]] * 12),
    "dict": (lambda s, w: (w[0] * s["x"] - 1) ** 2, [1], [{"x": x, "n": None} for x in NUMBERS]),
    "named": (lambda s, w: (w[0] * s.x - s.y) ** 2, [1], [Pair(x, 2) for x in NUMBERS]),
    "a detached use first": (lambda x, W: (W.T.detach() @ x) @ (W.T @ (W @ x)), [(3, 3)], ROWS),
    "a parameter": (lambda _, w: w[0], [1], [None] * 24),
}


@each_path
@pytest.mark.parametrize("batch_size", [1, 3, 10])
@pytest.mark.parametrize("name", MODELS)
def test_models_train_as_by_hand(name, batch_size, jit):
    function, shapes, samples = MODELS[name]
    build = with_weights(function, *shapes)
    assert assert_trains_alike(build, samples, batch_size=batch_size, jit=jit) == BACKENDS[jit]


@pytest.mark.parametrize("batch_size", [1, 4])
@each_path
def test_the_gpt(batch_size, jit):
    def build():
        model = mg.examples.GPT(width=8, heads=2)
        return model.loss, model.parameters()

    words = ["mia", "eva", "zoe", "ava"] + ["emma"] * (batch_size == 1)
    samples = list(map(mg.examples.GPT.tokens, words))
    assert assert_trains_alike(build, samples, batch_size=batch_size, jit=jit) == BACKENDS[jit]


@pytest.mark.parametrize("name", ops.TABLE)
@pytest.mark.parametrize(("jit", "batch_size"), [(False, 1), (False, 5), (True, 1), (True, 5)])
def test_each_op_has_a_case(name, jit, batch_size):
    op, low = ops.TABLE[name], 2.2 if name == "arccosh" else 0.2

    def build():
        w = [mg.Value(low + 0.13 * k) for k in range(op.arity or 3)]
        return (lambda x: op(*[x * weight for weight in w]) * w[0]), w

    samples = [1.0, 1.1, 1.3, 1.05, 1.2]
    assert assert_trains_alike(build, samples, OPTIMIZERS[0], 3, batch_size, jit) == BACKENDS[jit]


STEPS = [
    lambda h, W: mg.tanh(W @ h),
    lambda h, W: mg.relu(h @ W) + 0.1 * h,
    lambda h, W: mg.sigmoid(h) * W[0] - h.mean(),
    lambda h, W: nn.softmax(np.outer(h, W[1])) @ h,
    lambda h, W: h / mg.sqrt((h * h).sum() + 1),
    lambda h, W: mg.where(h > W[:, 0], h, 0.5 * h),
    lambda h, W: mg.array([mg.dot(list(row), list(h), row[0]) for row in W]).tanh(),
    lambda h, W: mg.tanh(W.T @ W @ h) + h.detach(),
]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    steps=st.lists(st.tuples(st.sampled_from(STEPS), st.booleans()), min_size=1, max_size=4),
    width=st.integers(2, 10),
    make=st.sampled_from(OPTIMIZERS),
    batch_size=st.sampled_from([1, 2, 5, 9]),
    lengths=st.sampled_from([[2], [1, 3]]),
)
def test_the_tape_follows_the_engine(steps, width, make, batch_size, lengths):
    def loss(sample, E, *matrices):
        tokens, scale = sample
        h = E[tokens].sum(axis=0) * scale
        for step, which in steps:
            h = step(h, matrices[which])
        return nn.cross_entropy(h, tokens[0] % 2)

    draws = np.random.default_rng(width)
    samples = [(draws.integers(4, size=n).tolist(), draws.normal()) for n in (lengths * 9)[:9]]
    build = with_weights(loss, (4, width), (width, width), (width, width))
    with warnings.catch_warnings(action="error"):
        assert_trains_alike(build, samples, make, epochs=4, batch_size=batch_size)


@pytest.mark.parametrize(
    "function",
    [
        lambda p, w: list(w)[p[0]] * w[p[1]],
        lambda p, w: mg.sum(w[k] ** 2 for k in range(p[0] + 1)),
        lambda p, w: w[0] ** 2 if p[0] > 2 else w[p[1]],
        lambda p, w: w @ np.eye(5)[p[0]] + w[: p[1] + 1].sum() ** 2,
        lambda p, w: w[p[0] - 3] ** 2,
        lambda p, w: w[0] * math.sqrt(p[0]) + w[1] * isinstance(p[1], int),
        lambda p, w: w[1] * {0: 2.0}.get(p[0], 1.0),
    ],
)
def test_other_uses_of_a_whole_number(function):
    assert_trains_alike(with_weights(function, 5), PAIRS)


def test_only_the_number_that_is_counted_with_divides_the_tapes(on_engine):
    build = with_weights(lambda s, w: mg.sum(w[s[1]] * k for k in range(1, s[0] + 2)), 5)
    assert_trains_alike(build, [(n % 2, token) for n, token in PAIRS])
    assert len(on_engine) <= 2 + 7  # each tape is compared once, and at steps 1, 2, 4, … 64


def test_the_number_of_tapes_is_bounded(monkeypatch, on_engine):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 2)
    samples = [[1.0] * n for n in (1, 1, 2, 2, 3)]
    with pytest.warns(UserWarning, match="too many shapes"):
        assert_trains_alike(with_weights(lambda x, w: (w[0] - sum(x)) ** 2, 1), samples, epochs=120)
    assert on_engine.count(4) >= 120 and len(on_engine) < 135


@each_path
def test_a_batch_may_mix_tapes_and_the_engine(monkeypatch, on_engine, jit):
    monkeypatch.setattr(programs, "MOST_PROGRAMS", 2)
    samples = [NUMBERS[i : i + n] for i, n in enumerate([1, 1, 1, 2, 2, 2, 3])]
    build = with_weights(lambda x, w: (w[0] - sum(x)) ** 2, 1)
    assert assert_trains_alike(build, samples, epochs=20, batch_size=4, jit=jit) == "engine"
    assert on_engine.count(6) >= 20 and len(on_engine) < 35


@each_path
def test_a_batch_may_be_too_large_to_run_at_once(monkeypatch, jit):
    monkeypatch.setattr(on_tapes, "NUMBERS_AT_A_TIME", 1)
    rows = list(np.random.default_rng(0).normal(size=(2500, 3)))
    build = with_weights(lambda x, w: (w @ x - 1) ** 2, 3)
    assert assert_trains_alike(build, rows, batch_size=1100, jit=jit) == BACKENDS[jit]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, w: w[0] * x if w[0] > x else w[0] ** 2, "mg.where"),
        (lambda x, w: w[0] * x * (random.random() < 2), "random"),
        (lambda x, w: w[0] * x * (os.getpid() > 0), "getpid"),
    ],
)
def test_what_cannot_be_recorded_trains_on_the_engine(function, reason):
    with pytest.warns(UserWarning, match=reason) as caught:
        assert assert_trains_alike(with_weights(function, 1), NUMBERS) == "engine"
    assert len(caught) == 1 and caught[0].filename == __file__


def test_a_loss_with_side_effects_is_called_once_a_sample():
    w, calls = mg.Value(1.0), []
    with pytest.warns(UserWarning, match="calls.append"):
        nn.train(lambda x: calls.append(x) or w * x, [1.0, 1.0], optim.SGD([w]), epochs=3, jit=True)
    assert calls == [1.0] * 7  # once more, to see that the last step did no harm


@pytest.mark.filterwarnings("error")
def test_a_long_run_is_native_unless_llvmlite_does_not_import(monkeypatch):
    build = with_weights(branches, 2)
    assert assert_trains_alike(build, NUMBERS, epochs=1, jit=None) == "numpy"
    assert assert_trains_alike(build, NUMBERS, epochs=30, jit=None) == "native"
    monkeypatch.setitem(sys.modules, "microgrid.compiler.native.runner", None)
    assert assert_trains_alike(build, NUMBERS, epochs=30, jit=None) == "numpy"
    history = nn.fit(nn.MLP(1, [2]), [0, 1], [0, 1], epochs=3000, batch_size=1)
    assert history.backend == "numpy"


@each_path
def test_a_flat_op_stops_an_infinite_gradient(jit):
    build = with_weights(lambda x, w: mg.sqrt(mg.relu(w[0] * x)) + w[0] ** 2, 1)
    assert_trains_alike(build, NUMBERS, jit=jit)


@each_path
@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize(
    ("function", "bad", "error", "message"),
    [
        (lambda x, w: mg.sign(mg.log(x * w[0])) + w[0], -1.0, ArithmeticError, r"log\(-"),
        (lambda x, w: mg.tanh(w[0] / x), 0.0, ZeroDivisionError, r"div\("),
        (lambda n, w: w[n], 2, IndexError, "out of bounds"),
        (lambda n, w: nn.cross_entropy(w, n), -1, ValueError, "whole number from 0 to 1"),
        (lambda x, w: nn.cross_entropy(w, [x, 0]), 0.5, ValueError, "not a distribution"),
    ],
)
def test_an_error_names_the_op_and_the_sample(function, bad, error, message, batch_size, jit):
    loss, params = with_weights(function, 2)()
    samples = [type(bad)(1)] * 7 + [bad]
    with pytest.raises(error, match=message) as caught:
        nn.train(loss, samples, optim.SGD(params), batch_size=batch_size, seed=0, jit=jit)
    assert "sample 7" in caught.value.__notes__[-1]


@each_path
def test_divergence_keeps_the_last_numbers_that_worked(jit):
    w = mg.Value(1.0)
    with pytest.raises(nn.DivergenceError) as caught:
        nn.train(lambda x: w * w, [0.0] * 50, optim.SGD([w], lr=2), jit=jit)
    assert (caught.value.step, w.data) == (8, 3.0**6)  # each step multiplies w by −3


@each_path
def test_validation_and_patience(jit):
    w = mg.Value(0.0)
    options = {"validation": [0.5], "patience": 3, "epochs": 99, "jit": jit}
    history = nn.train(lambda y: (w - y) ** 2, [1.0], optim.SGD([w], lr=0.1), **options)
    assert (history.stopped, history.best_epoch, history.epochs) == ("early", 3, 6)
    assert w.data == pytest.approx(1 - 0.8**3)
    assert history.validation_loss[0] == pytest.approx(0.3**2)


@each_path
@pytest.mark.parametrize("changed", ["setting", "frozen", "sample", "shape", "rate"])
def test_a_callback_may_change_anything(changed, jit):
    w, frozen, settings, samples = mg.Value(0.0), mg.Value(1.0), {"k": 1.0}, [[1.0], [1.0]]
    optimizer = optim.SGD([w], lr=1)

    def callback(history):
        settings["k"] += changed == "setting"
        frozen.data += changed == "frozen"
        optimizer.lr += changed == "rate"
        for sample in samples:
            sample[0] += changed == "sample"
            sample += [1.0] * (changed == "shape")

    def loss(xs):
        return -w * frozen * settings["k"] * sum(xs)

    nn.train(loss, samples, optimizer, epochs=3, callback=callback, jit=jit)
    assert (w.data, w.grad, frozen.grad) == (2 * (1 + 2 + 3), 0, 0)


@each_path
def test_ctrl_c_leaves_a_run_that_can_go_on(jit):
    w = mg.Value(0.0)
    optimizer = optim.SGD([w], lr=1e-9)
    nn.train(lambda x: -w * x, [1.0] * 2, optimizer, jit=jit)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        nn.train(lambda x: -w * x, [1.0] * 10_000, optimizer, epochs=10**6, jit=jit)
    assert len(caught.traceback) <= 3 and caught.value.__suppress_context__
    assert w.data == pytest.approx(optimizer.steps * 1e-9, abs=2.1e-9)


def test_ctrl_c_in_the_middle_of_an_update_keeps_the_weights(monkeypatch):
    function_of = on_numpy._function

    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupting_updates(formula):
        is_update = len(formula.results) == 4  # the old θ, g, the new θ and the momentum
        return interrupt if is_update else function_of(formula)

    monkeypatch.setattr(on_numpy, "_function", interrupting_updates)
    w = mg.Value(5.0)
    with pytest.raises(KeyboardInterrupt):
        nn.train(lambda x: w * x, [1.0] * 3, optim.SGD([w], lr=0.001), jit=False)
    assert w.data == pytest.approx(5, abs=0.0011)


@pytest.mark.parametrize("prelude", [0, 1500])
def test_the_turns_of_a_loop_share_an_instruction_whatever_comes_first(prelude, monkeypatch):
    seen, prepared = [], on_numpy.Runner._prepared
    monkeypatch.setattr(
        on_numpy.Runner, "_prepared", lambda it, x: seen.append(x) or prepared(it, x)
    )
    w, functions = mg.Value(0.5), random.Random(0).choices([mg.sin, mg.cos, mg.tanh], k=prelude)

    def loss(x):
        x = x * w
        for function in functions:
            x = function(x)
        for _ in range(2000):
            x = mg.sin(x) + w
        return x

    nn.train(loss, [1.0], optim.SGD([w]), jit=False)
    assert max(x.reads.shape[1] for x in seen if x.in_order) > 100


def test_bad_input():
    w = mg.Value(1.0)
    doubled, optimizer = w * 2, optim.SGD([w])
    with pytest.raises(ValueError, match="before the call"):
        nn.train(lambda x: doubled * x, [1.0], optimizer)
    with pytest.raises(ValueError, match="empty"):
        nn.train(lambda x: w, [], optimizer)
    with pytest.raises(TypeError, match="an entry for each sample"):
        nn.train(lambda x: w, "text", optimizer)
    with pytest.raises(TypeError, match="must return one Value"):
        nn.train(lambda x: [w, w], [1.0], optimizer)


@each_path
@pytest.mark.parametrize("batch_size", [1, 2])
def test_an_op_on_data_alone_is_not_differentiated(jit, batch_size):
    def refuse(y, x):
        raise NotImplementedError

    rescale = ops.Op("rescale", lambda x: 2 * x + 1, refuse)

    def build():
        w = mg.Value(0.5)
        return lambda s: (w * rescale(s[0]) - s[1]) ** 2, [w]

    samples = [(1.0, 2.0), (2.0, 3.0), (3.0, 1.0)]
    assert assert_trains_alike(build, samples, batch_size=batch_size, jit=jit) == BACKENDS[jit]
