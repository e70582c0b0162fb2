"""What is safe compiles and follows every change; all else gives the engine's results."""

import functools
import itertools
import math
import operator
import os
import random
import sys
import time
import types
from collections import deque, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import microgrid as mg
from microgrid import Value, nn
from microgrid.arrays import Array
from microgrid.derivatives import numeric_value_and_grad

pytestmark = pytest.mark.filterwarnings("error:this function")
COUNT = 0


def on_the_engine(reason=""):
    return pytest.warns(UserWarning, match=f"(?s)runs on the engine.*{reason}")


def by_global():
    globals()["COUNT"] = 0

    def fn(x):
        global COUNT
        COUNT += 1
        return x * COUNT

    return fn


def by_nonlocal():
    count = 0

    def fn(x):
        nonlocal count
        count += 1
        return x * count

    return fn


def by_attribute():
    class Counter:
        count = 0

        def __call__(self, x):
            return x * self.next

        @property
        def next(self):
            self.count += 1
            return self.count

    return Counter()


def by_constructor():
    class Counted:
        made = 0

        def __init__(self):
            Counted.made += 1

    return lambda x: x * Counted().made


def by_item(table):
    def fn(x):
        table[0] += 1
        return x * table[0]

    return fn


def by_label():
    tally = types.SimpleNamespace(label=0)

    def fn(x):
        tally.label = tally.label + 1
        return x * tally.label

    return fn


def using(thing, fn):
    return lambda x: fn(x, thing)


def seeded(module):
    module.seed(0)
    return module


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: mg.where(x > 0, x, -2 * x)).result()


def catching(x):
    try:
        return mg.log(x).detach() * 0 + x if x.data > 0 else -x
    except TypeError:
        return 5 * x


UNSAFE = {
    "global": by_global,
    "nonlocal": by_nonlocal,
    "property": by_attribute,
    "constructor": by_constructor,
    "list item": lambda: by_item([0]),
    "dict item": lambda: by_item({0: 0}),
    "array entry": lambda: by_item(np.zeros(1)),
    "large array": lambda: by_item(np.zeros(2_000_000)),
    "out=": lambda: using(np.zeros(1), lambda x, a: x * np.add(a, 1, out=a)[0]),
    "ufunc.at": lambda: using(np.zeros(1), lambda x, a: np.add.at(a, [0], 1) or x * a[0]),
    "label": by_label,
    "__init__ again": lambda: using(
        types.SimpleNamespace(k=0), lambda x, box: box.__init__(k=box.k + 1) or x * box.k
    ),
    "append": lambda: using([], lambda x, log: log.append(1) or x * len(log)),
    "bound append": lambda: using(
        [], lambda x, log: functools.partial(log.append)(1) or x * len(log)
    ),
    "append in one branch": lambda: using(
        [], lambda x, log: mg.where(x > 0, x, lambda: log.append(1) or x) * len(log)
    ),
    "set": lambda: using(set(), lambda x, seen: seen.add(len(seen)) or x * len(seen)),
    "rotate": lambda: using(deque([1, 2, 3]), lambda x, ring: ring.rotate() or x * ring[0]),
    "iterator": lambda: using(itertools.count(), lambda x, items: x * next(items)),
    "generator": lambda: using((i * i for i in range(99)), lambda x, items: x * next(items)),
    "random": lambda: using(seeded(random), lambda x, source: x * source.random()),
    "np.random": lambda: seeded(np.random) and (lambda x: x * np.random.normal()),
    "own generator": lambda: using(np.random.default_rng(0), lambda x, rng: x * rng.normal()),
    "fresh entropy": lambda: lambda x: x * (np.random.default_rng().random() < 2),
    "the clock": lambda: lambda x: x * (time.time() > 0),
    "today": lambda: lambda x: x * (np.datetime64("now") > np.datetime64("2000")),
    "new network": lambda: seeded(random) and (lambda x: nn.Neuron(1, None)([x])),
    "frompyfunc": lambda: using(np.frompyfunc(by_nonlocal(), 1, 1), lambda x, f: x * f(1.0)),
    "op": lambda: mg.define_op("drifting", by_nonlocal(), lambda y, x: 1),
    "thread": lambda: in_a_thread,
    "try": lambda: catching,
}


@pytest.mark.parametrize("make", UNSAFE.values(), ids=UNSAFE)
@pytest.mark.parametrize("in_a_batch", [False, True])
def test_an_unsafe_function_gives_the_engines_results_with_one_warning(make, in_a_batch):
    points = [1.0, -2.0, 3.0, -4.0]
    expected = list(map(mg.value_and_grad(make()), points))
    compiled = mg.compile(make())
    with on_the_engine() as caught:
        found = list(zip(*compiled.batch(points)) if in_a_batch else map(compiled, points))
    assert found == expected
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(TypeError, match="no source"):
        compiled.source  # noqa: B018


def test_libraries_state_and_predictions_are_read_anew(monkeypatch, tmp_path):
    path, frame = tmp_path / "k", pd.DataFrame({"k": [0.0]})
    sparse, polynomial = scipy.sparse.csr_array([[1.0]]), np.polynomial.Polynomial([0.0])
    model, holder = nn.MLP(1, [1]), types.SimpleNamespace()
    cached = functools.cache(lambda: float(path.read_text()))
    functions = [
        lambda x: x * float(os.environ["K"]),
        lambda x: x * cached(),
        lambda x: x * frame.loc[0, "k"],
        lambda x: x * sparse[0, 0],
        lambda x: x * polynomial(0),
        lambda x: x * model.predict([[0.0]])[0],
        lambda x: x * getattr(holder, "K".lower()),
        lambda x: x * operator.attrgetter("k")(holder),
        lambda x: x * holder.__dict__["k"],
    ]
    compiled = list(map(mg.compile, functions))
    with on_the_engine() as caught:
        for k in (2.0, 3.0):
            monkeypatch.setenv("K", str(k))
            path.write_text(str(k))
            cached.cache_clear()
            frame.loc[0, "k"] = sparse[0, 0] = polynomial.coef[0] = holder.k = k
            model.layers[0].neurons[0].b.data = k
            assert [fn(1.0) for fn in compiled] == [(k, k)] * len(functions)
    assert len(caught) == len(functions) - 3  # any way to read an attribute is followed


def test_state_that_is_read_in_a_roundabout_way_is_read_anew():
    class Slotted:
        __slots__ = ("k",)

    box, slotted, w = types.SimpleNamespace(), Slotted(), Value(1.0)
    three, whole, ring = types.SimpleNamespace(k=3), np.zeros(2), deque()
    part, template = whole[:1], "{0.k}"
    functions = [
        lambda x: x * float(template.format(box)),
        lambda x: x * (3 if box == three else 2),
        lambda x: x * part.base[1],
        lambda x: x * len(w.label),
        lambda x: x * slotted.k,
        lambda x: x * ring[-1],
    ]
    compiled = list(map(mg.compile, functions))
    for k in (2, 3):
        box.k = slotted.k = whole[1] = k
        w.label = "w" * k
        ring.append(k)
        assert [fn(1.0) for fn in compiled] == [(k, k)] * len(functions)


def test_a_gpt_of_functions_over_a_dict_of_arrays_is_safe():
    draws = np.random.default_rng(0)
    state = {
        name: np.frompyfunc(Value, 1, 1)(draws.normal(size=(3, 3))).view(Array)
        for name in ("embed", "layer0.query", "layer0.key")
    }
    squash = mg.gate(lambda z: z * mg.sigmoid(z))
    slope = mg.grad(lambda z: mg.tanh(z) * z)

    def attend(x, keys, layer):
        keys[layer].append(state[f"layer{layer}.key"] @ x)
        query = np.dot(state[f"layer{layer}.query"], x)
        shares = nn.softmax([query @ key / math.sqrt(len(x)) for key in keys[layer]])
        return sum(share * key for share, key in zip(shares, keys[layer]))

    def loss(gain, tokens):
        keys, total = [[] for _ in range(1)], 0
        for token, target in itertools.pairwise(tokens):
            mixed = attend(np.tanh(state["embed"][token] * gain), keys, 0)
            total += nn.cross_entropy([squash(z) + slope(z) for z in mixed], target)
        return total

    expected = numeric_value_and_grad(loss)(0.5, [0, 2, 1])
    assert mg.compile(loss)(0.5, [0, 2, 1]) == pytest.approx(expected)


def test_a_new_argument_at_an_old_address_is_not_taken_for_the_old_one():
    compiled = mg.compile(lambda x, f: f(x))
    assert [compiled(1.0, functools.partial(operator.mul, k))[1] for k in range(6)] == [*range(6)]


def test_a_change_to_an_argument_reaches_the_caller():
    log = [1.0]
    compiled = mg.compile(lambda x, log: log.append(2.0) or x * len(log))
    with on_the_engine("changes one of its arguments"):
        assert [compiled(1.0, log)[0] for _ in range(2)] == [2, 3]


def test_floats_bools_and_containers_keep_their_types():
    typed = mg.compile(lambda w, lam: w * w * (lam if isinstance(lam, float) else 1))
    assert [typed(3.0, lam)[0] for lam in (1.0, 0.5)] == [9, 4.5]
    assert list(typed.batch([3, 3], [1.0, 0.5])[0]) == [9, 4.5]
    flagged = mg.compile(lambda x, flag: x * (2 if flag is True else 3))
    assert list(flagged.batch([1, 1], [False, True])[0]) == [3, 2]
    either = mg.compile(lambda x, mask: x * (mask + mask)[0])
    assert list(either.batch([1, 1], [[False], [True]])[0]) == [0, 1]
    keyed = mg.compile(lambda x, t: x * {4.0: 5}.get(2 * t, 1))
    assert [keyed(1.0, t)[0] for t in (1.0, 2.0)] == [1, 5]
    paired = mg.compile(lambda x, pair: 2 * x if pair == (1.0, 2.0) else x)
    assert [paired(1.0, pair)[0] for pair in ((0.0, 0.0), (1.0, 2.0), [1.0, 2.0])] == [1, 2, 1]
    with on_the_engine():
        asks = mg.compile(lambda x: x * (2 if (x > 0) is True else 3))
        assert [asks(-1.0)[1], asks(1.0)[1]] == [3, 2]


def test_a_trace_that_differs_from_the_engine_is_not_used():
    with on_the_engine("another result"):
        assert mg.compile(lambda x: x * len(mg.topological_order(x * (x > 0))))(2.0) == (4, 2)


@pytest.mark.parametrize("writeable", [True, False])
def test_much_data_is_left_to_the_engine_unless_a_batch_repays_it(writeable):
    data = np.ones(100_000)
    compiled = mg.compile(lambda x: x * data[0])
    for k in (2.0, 3.0):
        data.flags.writeable = True
        data[0] = k
        data.flags.writeable = writeable
        assert compiled.batch(np.ones(1000))[1][-1] == k
        assert data.flags.writeable == writeable
    with on_the_engine("more data"):
        assert compiled(1.0) == (3, 3)


Shape = namedtuple("Shape", "width heads")


@dataclass(frozen=True)
class Config:
    shape: Shape
    steps: int = 2


class Cache:
    def __init__(self):
        self.keys, self.values = [], []


class Attention(nn.Module):
    def __init__(self, config):
        self.config, self.rng = config, np.random.default_rng(0)
        size = config.shape.width
        self.weights = {
            "embed": [[Value(self.rng.normal()) for _ in range(size)] for _ in range(3)],
            "mix": np.array([[Value(self.rng.normal()) for _ in range(size)]] * size),
        }

    @staticmethod
    def norm(x):
        scale = (sum(xi * xi for xi in x) / len(x) + 1e-5) ** -0.5
        return [xi * scale for xi in x]

    def __call__(self, gain, tokens):
        cache, loss = Cache(), 0
        for token, target in itertools.pairwise(tokens[: self.config.steps + 1]):
            x = self.norm([gain * w + 1 for w in self.weights["embed"][token]])
            cache.keys.append(self.weights["mix"] @ np.array(x))
            cache.values.append(x)
            shares = nn.softmax(mg.dot(x, k) / math.sqrt(math.pi) for k in cache.keys)
            mixed = [mg.dot(shares, column) for column in zip(*cache.values)]
            loss += nn.cross_entropy(mixed, target)
        return loss


def test_a_model_of_plain_classes_is_safe():
    model = Attention(Config(Shape(3, 1)))
    compiled = mg.compile(model)
    for _ in range(2):
        expected = numeric_value_and_grad(model)(0.5, [0, 2, 1])
        assert compiled(0.5, [0, 2, 1]) == pytest.approx(expected)
        model.weights["mix"][0, 0] = Value(7)


def test_a_modules_attributes_and_a_shadowed_builtin_are_followed(monkeypatch):
    config = types.ModuleType("config")
    config.inner = types.ModuleType("inner")
    config.inner.k = 2
    compiled = mg.compile(lambda x: x * config.inner.k * round(1.0))
    assert compiled(1.0) == (2, 2)
    config.inner.k = 3
    assert compiled(1.0) == (3, 3)
    monkeypatch.setitem(globals(), "round", lambda number: 2)
    assert compiled(1.0) == (6, 6)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_an_annotation_may_name_nothing():
    class Scale:
        k: Missing = 2  # noqa: F821

        def __call__(self, x: Missing):  # noqa: F821
            def inner(y: Missing):  # noqa: F821
                return y * self.k

            return inner(x)

    compiled = mg.compile(Scale())
    assert "(x)" in compiled.source
    assert compiled(1.0) == (2, 2)


def test_given_values_or_inside_grad_no_gradient_is_dropped():
    w, compiled = Value(3.0), mg.compile(lambda x, k: k * x * x)
    compiled(2.0, w)[1].backward()
    assert w.grad == 4
    with pytest.raises(TypeError, match="drop the gradient"):
        mg.grad(lambda k: k * mg.compile(lambda x: k * x).batch([1.0])[0][0])(1.0)


@pytest.mark.parametrize("labels", [[0, 1, 2], ["a", "b", "c"], [1, 5, 7]])
def test_a_plain_loss_and_activation_compile_in_fit(labels):
    model = nn.MLP(1, [4, 3], lambda z: z * mg.sigmoid(z), seed=0)
    rows, y = [[-1.0], [0.0], [1.0]], labels
    nn.fit(model, rows, y, loss=lambda s, t: 2 * nn.cross_entropy(s, t), epochs=1500)
    assert model.classify(rows).tolist() == y


def test_more_labels_than_traces_are_left_to_the_engine():
    table = list(range(300))
    with on_the_engine("distinct labels"):
        slopes = mg.compile(lambda x, i: x * table[i]).batch(np.ones(300), table)[1]
    assert slopes.tolist() == table


def test_a_call_in_a_worker_thread_keeps_the_outer_gradient():
    def outer(w):
        k = 3 * w
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(mg.compile(lambda x: k * x * x), 2.0).result()[1]

    assert mg.grad(outer)(1.0) == 12
