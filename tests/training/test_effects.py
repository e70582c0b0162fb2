"""Training judges a loss by its effects. Each back end must give what a plain loop gives."""

import contextlib
import enum
import functools
import math
import random
import sys
import types
import warnings
from dataclasses import dataclass

import course_models
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid import nn, optim

pytestmark = pytest.mark.filterwarnings("error:this")
each_back_end = pytest.mark.parametrize("jit", [False, True])
DRAWS = np.random.default_rng(0)


def outcome(build, samples, jit, batch_size=2, callback=None):
    """The weights and the back end. With `jit=None` they are from a loop of backward and step."""
    w, box = mg.array([0.5, -0.3, 0.8]), types.SimpleNamespace(k=1.0, count=0)
    optimizer, samples = optim.SGD([w], lr=0.01), list(samples)
    loss, after = build(w, box, optimizer), lambda _: callback and callback(box, samples)
    if jit is not None:
        options = {"epochs": 3, "batch_size": batch_size, "seed": 0, "jit": jit}
        backend = nn.train(loss, samples, optimizer, callback=after, **options).backend
        return np.array(w.data), backend
    draws = np.random.default_rng(0)
    for _ in range(3):
        order = draws.permutation(len(samples))
        for batch in np.split(order, range(batch_size, len(order), batch_size)):
            optimizer.zero_grad()
            (mg.sum([loss(samples[i]) + 0 * w[0] for i in batch]) / len(batch)).backward()
            optimizer.step()
        for i in batch:  # as `train` works the last batch once more
            loss(samples[i])
        after(None)
    return np.array(w.data), None


def assert_agrees(build, samples, jit, **options):
    found, backend = outcome(build, samples, jit, **options)
    np.testing.assert_allclose(found, outcome(build, samples, None, **options)[0], rtol=1e-7)
    return backend


def halved(x):
    t = x.copy()
    t[0] = x[0] / 2
    return t


def filled(x):
    t = np.zeros_like(x)
    t[:] = 1.5 * x
    return t


def added_to(x):
    t = x.copy()
    t += t
    return t


def counted(x, box):
    box.count += 1
    return x * (box.count % 3)


def noted(x, box):
    box.out = x
    return x


# Each takes an array of plain numbers, of any type.
ON_DATA = [
    lambda x, box: (x > 0) + (x > 1),
    lambda x, box: (x > 0) * x,
    lambda x, box: ~(x > 0) | (x == 2),
    lambda x, box: np.where(x > 0, x, 2),
    lambda x, box: x.astype(int),
    lambda x, box: x.astype(np.float32) * 1.1,
    lambda x, box: x.astype(bool),
    lambda x, box: x * x + x,
    lambda x, box: x // 2,
    lambda x, box: x % 2,
    lambda x, box: x / 3,
    lambda x, box: np.reciprocal(x * x + 1),
    lambda x, box: np.cumsum(x),
    lambda x, box: x[::-1] + x.sum(),
    lambda x, box: x + (x > 0).sum(),
    lambda x, box: np.maximum(x, x.mean()),
    lambda x, box: np.clip(x, 0, 1),
    lambda x, box: np.array([x[2], x[0], 1]),
    lambda x, box: np.arange(3) == x[0],
    lambda x, box: np.sort(x),
    lambda x, box: np.asarray(x, dtype=float) * int(x[1]),
    lambda x, box: np.array([max(x), min(x[0], 1), float(x[2])]),
    lambda x, box: x if x[0] > 0.5 else x[::-1],
    lambda x, box: x * box.k,
    lambda x, box: halved(x),
    lambda x, box: filled(x),
    lambda x, box: added_to(x),
    counted,
    noted,
]
ON_WEIGHTS = [
    lambda x, w: mg.tanh(w @ x),
    lambda x, w: mg.sigmoid(w * x - w.data.max()).sum(),
    lambda x, w: mg.where(x > 0, w, w * w).sum(),
    lambda x, w: w[(x > 0).sum() % 3] ** 2,
    lambda x, w: w[x > 0].sum(),
    lambda x, w: nn.cross_entropy(mg.tanh(w + x), (x[0] > 0) * 2),
]
CALLBACKS = [
    None,
    lambda box, samples: setattr(box, "k", box.k / 2),
    lambda box, samples: samples.append(samples[0][::-1].copy()),
    lambda box, samples: samples.__setitem__(slice(None), [x.astype(int) for x in samples]),
]


@settings(max_examples=250)
@given(
    steps=st.lists(st.sampled_from(ON_DATA), min_size=1, max_size=3),
    last=st.sampled_from(ON_WEIGHTS),
    dtype=st.sampled_from([float, np.float32, int, np.int8, np.uint8, bool]),
    callback=st.sampled_from(CALLBACKS),
    batch_size=st.sampled_from([1, 5]),
    jit=st.booleans(),
)
def test_random_programs_agree_with_the_engine(steps, last, dtype, callback, batch_size, jit):
    def build(w, box, _):
        def loss(x):
            for step in steps:
                x = step(x, box)
            return last(x, w)

        return loss

    numbers = np.random.default_rng(len(steps)).normal(0.5, 2, (7, 3))
    samples = (abs(numbers) if dtype is np.uint8 else numbers * (numbers > -1)).astype(dtype)
    options = {"batch_size": batch_size, "callback": callback}
    with warnings.catch_warnings(action="ignore"):
        try:
            expected, _ = outcome(build, samples, None, **options)
        except (TypeError, ArithmeticError) as error:  # as NumPy refuses some of these on bools
            with pytest.raises(type(error)):
                outcome(build, samples, jit, **options)
        else:
            found, _ = outcome(build, samples, jit, **options)
            np.testing.assert_allclose(found, expected, rtol=1e-6)


class Kind(enum.Enum):
    SQUARE = 2


@dataclass(slots=True)
class Settings:
    scale: float = 2.0


def with_import(x, w, box):
    from math import pi

    return pi * (w @ x) ** 2


def with_try(x, w, box):
    try:
        return mg.log(w @ w + x[0] ** 2)
    except ValueError:
        return w[0]


def with_with(x, w, box):
    with np.errstate(all="ignore"), contextlib.nullcontext():
        return (w @ x) ** 2


def with_write(x, w, box):
    box.out = w * x
    return box.out.sum() ** 2


def with_data(x, w, box):
    z = w * x
    return mg.log(mg.exp(z - z.data.max()).sum())


HARMLESS = [
    *(with_import, with_try, with_with, with_write, with_data),
    lambda x, w, box: getattr(box, "K".lower()) * (w @ x) ** Kind.SQUARE.value,
    lambda x, w, box: Settings().scale * (w @ x) ** 2 if isinstance(x, np.ndarray) else w[0],
]
ROWS = list(DRAWS.normal(size=(50, 3)))


@each_back_end
@pytest.mark.parametrize("function", HARMLESS)
def test_harmless_python_is_traced(function, jit):
    backend = assert_agrees(lambda w, box, _: lambda x: function(x, w, box), ROWS, jit)
    assert backend == ("native" if jit else "numpy")


def test_a_one_hot_row_that_is_filled_in_is_on_the_tape():
    def build(w, *_):
        def loss(y):
            t = np.zeros(3)
            t[y] = 1
            return ((w - t) ** 2).sum()

        return loss

    assert assert_agrees(build, [0, 1, 2] * 20, jit=False) == "numpy"


def test_what_a_call_leaves_behind_holds_real_values():
    w, box = mg.array([1.0, 2.0, 3.0]), types.SimpleNamespace()
    nn.train(lambda x: with_write(x, w, box), [np.ones(3)], optim.SGD([w]), epochs=3)
    assert box.out.data.tolist() == w.data.tolist() and type(box.out[0]) is mg.Value


@each_back_end
def test_a_loss_may_read_the_optimizers_steps(jit):
    def build(w, _, optimizer):
        return lambda x: (w[0] - x) ** 2 + min(1, optimizer.steps / 20) * w[0] ** 2

    with pytest.warns(UserWarning, match="optimizer.steps"):
        assert assert_agrees(build, [1.0] * 40, jit) == "engine"


def test_a_networks_loss_may_read_its_history():
    model = nn.MLP(1, [1], seed=0)

    def loss(score, target):
        return 0 * score + (model.history.steps if model.history else 0)

    with pytest.warns(UserWarning, match="history"):
        history = nn.fit(model, [0.0], [0.5], loss=loss, epochs=3)
    assert history.loss == [0, 1, 2]


def test_a_list_based_gpt_whose_softmax_reads_data_is_on_the_tape():
    state = course_models.gpt_weights(mg.Value)
    optimizer = optim.SGD(x for matrix in state.values() for row in matrix for x in row)
    first = course_models.gpt_loss(state, "ab").data
    history = nn.train(lambda word: course_models.gpt_loss(state, word), ["ab"], optimizer)
    assert (history.backend, history.loss) == ("numpy", [pytest.approx(first)])


def test_one_warning_lists_every_line_and_its_remedy():
    w = mg.array([1.0, 2.0])

    def loss(x):
        noise = random.random()
        top = w[0] if w[0] > w[1] else w[1]
        return top * noise * x * float(f"{w[0]:.1f}")

    with pytest.warns(UserWarning) as caught:
        nn.train(loss, [1.0, 2.0], optim.SGD([w]), epochs=2)
    (message,) = (str(warning.message) for warning in caught)
    for words in ["top = w[0] if", "mg.where", "random.random()", "nn.normal", ":.1f", "text"]:
        assert words in message


def one_hot_rows(ids):
    rows = np.zeros((len(ids), 3))
    rows[np.arange(len(ids)), ids] = 1
    rows[0, int(ids[1])] += 0.5
    return rows


TABLE = DRAWS.normal(size=(300, 3))


def asserting(x, w):
    assert not np.isnan(w.data).any() and abs(x[0]) < 100, f"{x} went wrong"
    if x[1] > 100:
        raise ValueError(x)
    return (w @ x) ** 2


@each_back_end
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (w @ np.asarray(x, dtype=np.float64).flatten() - float(x[0])) ** 2,
        lambda x, w: (w @ np.array(x, int) * int(2.5 * x[0])) ** 2 / 100,
        lambda x, w: w[0] * math.exp(x[0]) * max(0, x[1]) + min(w) ** 2,
        lambda x, w: (one_hot_rows((x > 0) + 0 * np.arange(3)) @ w).prod(),
        lambda x, w: (w - np.eye(3)[int(x[0] > 0)]) @ w * isinstance(float(x[0]), float),
        lambda x, w: w[0] * mg.where(x[0] > 0, x[0], 0) + w[1] * 2 ** int(x[1] + 5),
        lambda x, w: w[0] ** 2 if x[0] > 0 and x[1] else w[int(np.argmax(x))] * x[2],
        asserting,
        lambda x, w: w[0] ** 2 * (y if (y := float(x[0])) > 0 else 1),
        lambda x, w: (w @ TABLE[int(abs(100 * x[0])) % 300]) ** 2,
    ],
)
def test_conversions_assertions_and_branches_on_data_stay_on_the_tape(function, jit):
    rows = np.random.default_rng(0).normal(size=(400, 3))
    backend = assert_agrees(lambda w, *_: lambda x: function(x, w), rows, jit, batch_size=50)
    assert backend == ("native" if jit else "numpy")
    assert globals()["np"] is sys.modules["numpy"] and "float" not in globals()


def test_an_assertion_still_fails_when_it_should():
    w = mg.array([0.1, 0.2, 0.3])
    with pytest.raises(AssertionError, match="went wrong"):
        nn.train(lambda x: asserting(x, w), [*ROWS, np.full(3, -500.0), *ROWS], optim.SGD([w]))


def test_the_dot_method_of_plain_arrays_is_traced():
    X = np.array([[1.0, 2.0], [3.0, 4.0]])
    compiled = mg.compile(lambda w, x: X.dot(w).dot(X.dot(x)))
    for x in np.eye(2):
        assert compiled(np.ones(2), x)[1].tolist() == (X.T @ X @ x).tolist()
    assert compiled.source


def test_a_whole_number_to_a_negative_power_is_a_fraction():
    build = lambda w, *_: lambda n: w[0] ** 2 * 2**n  # noqa: E731
    assert_agrees(build, [1, -1, 2, 3], jit=False)


@each_back_end
def test_an_index_out_of_range_raises_even_if_it_is_unused(jit):
    w = mg.array([1.0, 2.0])
    with pytest.raises(IndexError):
        nn.train(lambda n: [w[n], w[0]][1], [0, 5, 1], optim.SGD([w]), jit=jit)


def test_compile_keeps_numpys_bools_and_a_numbers_text():
    masked = mg.compile(lambda p: (p * ((p > 0) + (p > 1))).sum())
    assert [masked(np.array([x]))[0] for x in (0.5, 2.0)] == [0.5, 2]
    rounded = mg.compile(lambda x: x * float(f"{x:.1f}"))
    with pytest.warns(UserWarning, match="text"):
        assert [rounded(x)[0] for x in (1.0, 3.0)] == [1, 9]


def test_a_tape_that_parts_from_the_engine_later_is_dropped():
    def build(w, *_):
        return lambda x: -50 * w[0] * (2 if w[0]._data > 2.2 else 1)  # which no trace can see

    with pytest.warns(UserWarning, match="another result"):
        assert outcome(build, [None] * 4, jit=False, batch_size=1)[1] == "engine"


@each_back_end
def test_old_tapes_stay_right_when_a_callback_adds_a_new_shape(jit):
    def build(w, *_):
        def loss(x):
            v = np.append(w, w[0])
            h = mg.tanh(v * sum(x))
            return (h.sum() * (h @ v)) ** 2

        return loss

    samples, options = [[1.0, 2.0], [0.5, 1.0]], {"callback": lambda _, xs: xs.append([1.0])}
    assert assert_agrees(build, samples, jit, **options) == ("native" if jit else "numpy")


def test_a_callback_cannot_leak_held_out_samples_into_training():
    w, samples = mg.Value(0.0), [[float(i)] for i in range(10)]
    options = {"validation": 0.5, "epochs": 2, "callback": lambda _: samples.reverse()}
    with pytest.raises(ValueError, match="held out"):
        nn.train(lambda x: w * x[0], samples, optim.SGD([w]), **options)


def test_the_bar_moves_within_the_first_epoch(capsys):
    w = mg.Value(0.0)

    def slow(x):
        import time

        time.sleep(0.02)
        return w * x

    with pytest.warns(UserWarning, match="sleep"):
        nn.train(slow, [1.0] * 25, optim.SGD([w]), progress=True)
    assert "epoch 0." in capsys.readouterr().err


def with_vocabulary(word, w, box):
    return (w[box.known.setdefault(word, len(box.known))] - len(word)) ** 2


def with_rare_write(sample, w, box):
    if sample[0] > 2:
        box.k = sample[1]
    return (w[0] * box.k - 1) ** 2


def with_first_call(x, w, box):
    scale = 2.0 if getattr(box, "last", None) is None else 1.0
    box.last = x
    return scale * (w[0] - x) ** 2


def with_clipping(x, w, box):
    w[0].data = min(w[0].data, 0.52)
    return -w[0] * x


def with_own_attribute(x, w, box):
    box.f.calls = getattr(box.f, "calls", 0) + 1
    return w[0] ** 2 * box.f.calls / 10


@pytest.mark.parametrize(
    ("function", "samples"),
    [
        (with_vocabulary, ["a", "bb", "ccc", "a"]),
        (with_rare_write, [(0, 1.0), (3, 2.0), (1, 5.0), (4, -1.0)]),
        (with_first_call, [1.0, 2.0, 3.0]),
        (with_clipping, [1.0, 2.0, 3.0]),
        (with_own_attribute, [1.0, 2.0, 3.0]),
    ],
)
def test_state_that_passes_between_calls_is_kept(function, samples):
    def build(w, box, _):
        box.known, box.f = {}, lambda: None
        return lambda sample: function(sample, w, box)

    with pytest.warns(UserWarning, match="runs on the engine"):
        assert assert_agrees(build, samples, jit=False, batch_size=1) == "engine"


def test_a_warning_lists_each_line_that_reads_what_a_call_sets():
    box = types.SimpleNamespace(first=0, second=0)

    def fn(x):
        box.first += 1
        box.second += 2
        box.out = x
        return x * 3

    with pytest.warns(UserWarning, match=r"(?s)box\.first.*box\.second") as caught:
        mg.compile(fn)(1.0)
    assert "box.out" not in str(caught[0].message)
    assert (box.first, box.second) == (1, 2)


def test_a_record_for_each_sample_is_not_lost():
    w, last = mg.Value(0.0), [None] * 4

    def loss(i):
        last[i] = (w - i).data
        return w * 0

    with pytest.warns(UserWarning, match="only some of its calls"):
        nn.train(loss, range(4), optim.SGD([w]))
    assert last == [0, -1, -2, -3]


def test_compile_keeps_a_growing_dict_and_leaves_a_cache_alone():
    known, cached = {}, functools.lru_cache(2)(lambda y: y * y)
    numbered = mg.compile(lambda x, word: x * known.setdefault(word, len(known)))
    with pytest.warns(UserWarning, match="earlier call"):
        assert [numbered(1.0, word)[0] for word in "abca"] == [0, 1, 2, 0]
    cached(0.0), cached(1.0)
    assert mg.compile(lambda x, y: x * cached(y))(1.0, 2.0) == (4, 4)
    assert type(cached(2.0)) is float


def counting_down(n, w):
    h = w[0]
    while n != 0:
        h, n = mg.tanh(h), n - 1
    if n > 100:
        raise SystemExit
    return h


def catching(k, w):
    try:
        return w[k] ** 2
    except Exception:
        return w[0]


def on_bare_arrays(n, w):
    return np.max(np.array([*w]) * n) + np.maximum([w[0], w[1]], 0).sum() ** 2


@pytest.mark.parametrize(
    "function",
    [
        counting_down,
        catching,
        lambda n, w: w[0] ** 2 * (2 if type(n) is int and n > 2 else 1),
        lambda n, w: w[0] ** 2 * (2 if not isinstance(n, mg.Value) and n > 2 else 1),
        on_bare_arrays,
        lambda n, w: w[0] * (np.exp(np.array([-40 * n], np.float32))[0] > 0),
    ],
)
def test_loops_type_tests_and_bare_arrays_mean_the_same(function):
    with warnings.catch_warnings(action="ignore" if function is catching else "error"):
        assert_agrees(lambda w, *_: lambda n: function(n, w), [3, 0, 1, 2, 3, 1], jit=False)


def test_an_assertion_is_tried_only_on_the_users_own_numbers():
    def hinge(x, y):
        assert y in (-1, 1)
        return mg.relu(1 - x * y)

    assert mg.compile(hinge)(0.5, 1.0) == (0.5, -1)
    assert mg.compile(hinge).batch([0.5] * 2, [1.0, -1.0], strict=False)[0].tolist() == [0.5, 1.5]


LETTERS = {letter: i % 3 for i, letter in enumerate(".abcdefgh")}
NAMES = ["".join(DRAWS.choice(list("abcdefgh"), size)) for size in [3, 4] * 200]
WORDS = {name: i % 3 for i, name in enumerate(NAMES[:300])}


@each_back_end
@pytest.mark.parametrize(
    "function",
    [
        lambda s, w: w[WORDS.get(s["name"], 0)] ** 2 * s["x"],
        lambda s, w: mg.sum(w[LETTERS[c]] ** 2 * i for i, c in enumerate("." + s["name"][1:])),
        lambda s, w: w[LETTERS[s["name"][-1]]] * len(s["name"]) * (s["kind"] == "a"),
    ],
)
def test_text_that_is_looked_up_shares_a_tape(function, jit):
    samples = [{"name": name, "x": i / 400, "kind": "ab"[i % 2]} for i, name in enumerate(NAMES)]
    backend = assert_agrees(lambda w, *_: lambda s: function(s, w), samples, jit, batch_size=50)
    assert backend == ("native" if jit else "numpy")


def test_a_word_that_a_dict_lacks_raises():
    w = mg.array([1.0, 2.0, 3.0])
    with pytest.raises(KeyError):
        nn.train(lambda name: w[WORDS[name]], [*NAMES[:9], "?", NAMES[0]], optim.SGD([w]))
