import math
import pickle
import sys
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_graphs import points, programs

import microgrid as mg
from microgrid import Value, nn, ops
from microgrid.compiler.variant import Variant
from microgrid.derivatives.call import Call

pytestmark = pytest.mark.filterwarnings("error:this function")  # all of these must compile

each_back_end = pytest.mark.parametrize("jit", [False, True])
ALL = (0, 1, 2)
SCALE = 2.0
WEIGHT = Value(2)


def flat(result):
    return np.hstack([result[0], *map(np.ravel, np.atleast_1d(result[1]))])


def assert_close(ours, engine):
    np.testing.assert_allclose(ours, engine, rtol=1e-9, atol=1e-11)


def assert_agrees(fn, rows, argnums=0, jit=False):
    compiled, engine = mg.compile(fn, argnums, jit), mg.value_and_grad(fn, argnums)
    expected = np.array([flat(engine(*row)) for row in rows])
    assert_close([flat(compiled(*row)) for row in rows], expected)
    values, gradients = compiled.batch(*map(np.array, zip(*rows)))
    gradients = gradients if isinstance(argnums, tuple) else [gradients]
    assert_close(
        np.column_stack([values, *(g.reshape(len(rows), -1) for g in gradients)]), expected
    )
    return compiled


def run_alone(source, *arguments):
    scope = {}
    exec(source, scope)
    return scope["value_and_grad"](*arguments)


@pytest.fixture
def calls(monkeypatch):
    """A list that grows with each trace, and with each point that is left to the engine."""
    calls = []

    def counting(fn):
        return lambda *arguments, **named: calls.append(None) or fn(*arguments, **named)

    module = "microgrid.compiler.compiled"
    monkeypatch.setattr(f"{module}.Variant", counting(Variant))
    monkeypatch.setattr(f"{module}.Call", counting(Call))
    return calls


def spring(k, steps):
    x, v = 1.0, 0.0
    for _ in range(steps):
        v = v - (k * x + 0.1 * mg.where(v > 0, lambda v=v: v**1.5, mg.tanh(v))) * 0.01
        x = x + v * 0.01
    return x


@given(programs(), st.lists(points, min_size=1, max_size=4))
def test_python_numpy_and_the_listing_agree_with_the_engine(program, rows):
    compiled = assert_agrees(program, rows, ALL)
    assert_close(flat(run_alone(compiled.source, *rows[0])), flat(compiled(*rows[0])))


@settings(max_examples=12)
@given(programs(max_size=40), st.lists(points, min_size=1, max_size=4))
def test_native_code_agrees_with_the_engine(program, rows):
    assert_agrees(program, rows, ALL, jit=True)


@settings(max_examples=8)
@given(programs(), points)
def test_a_long_program_runs_on_a_tape_and_agrees(program, point):
    def long(x, y, z):
        return program(x, y, z) + spring(2 + mg.sin(x), 100)

    assert_agrees(long, [point], ALL, jit=True)


@pytest.mark.parametrize("op", [op for op in ops.TABLE.values() if op is not ops.dot], ids=repr)
def test_every_op_behaves_as_in_the_engine_at_its_edges(op):
    arity = op.arity or 2
    argnums = tuple(range(arity))
    edges = [0.0, 1.0, -2.0, 0.5, 800.0, -800.0, math.inf, math.nan]
    compiled = mg.compile(op, argnums)
    for point in np.stack(np.meshgrid(*[edges] * arity), -1).reshape(-1, arity).tolist():
        try:
            expected = flat(mg.value_and_grad(op, argnums)(*point))
        except mg.DomainError:
            with pytest.raises(mg.DomainError, match=op.name):
                compiled(*point)
            with pytest.raises(mg.DomainError, match=f"row 0: {op.name}"):
                compiled.batch(*np.array([point]).T)
        else:
            assert_close(flat(compiled(*point)), expected)
            assert_close(flat(compiled.batch(*np.array([point]).T)), expected)


@each_back_end
def test_a_batch_names_the_row_even_where_the_fault_would_be_hidden(jit):
    compiled = mg.compile(lambda x, t: x * mg.tanh(1 / t), jit=jit)
    times = np.ones(10_000)
    times[7777] = 0
    with pytest.raises(mg.DomainError, match=r"row 7777: (float )?div"):
        compiled.batch(np.ones(10_000), times)
    for result in compiled.batch(np.ones(10_000), times, strict=False):
        assert np.flatnonzero(np.isnan(result)).tolist() == [7777]


@each_back_end
def test_the_branch_not_taken_is_harmless_and_stays_off_the_engine(jit, calls):
    compiled = mg.compile(
        lambda x: mg.where(x > 0, lambda: mg.log(x) / x, lambda: mg.sqrt(1 - x)), jit=jit
    )
    values, slopes = compiled.batch([-3, 0, 1])
    assert (list(values), list(slopes)) == ([2, 1, 0], [-0.25, -0.5, 1])
    assert compiled(0.0) == run_alone(compiled.source, 0.0) == (1, -0.5)
    assert len(calls) == 1


def test_a_plain_branch_not_taken_spoils_nothing_but_still_has_a_domain():
    compiled = assert_agrees(lambda x: mg.where(x > 0, mg.sqrt(x), 2 * x), [(0.0,), (4.0,)])
    with pytest.raises(mg.DomainError, match="sqrt"):
        compiled(-1.0)


def test_a_result_that_escapes_its_branch_is_still_right():
    def fn(x):
        kept = []
        y = mg.where(x > 2, lambda: kept.append(mg.log(x)) or kept[0], 0)
        return y + (kept[0] if kept else mg.log(x))

    assert_agrees(fn, [(1.5,), (3.0,)])


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x if x > 0 else -x,
        lambda x: x and 1,
        lambda x: x if WEIGHT > 0 else 0,
        lambda x: np.sort([x, 0])[1],
    ],
)
def test_a_python_branch_runs_on_the_engine_and_names_where(fn):
    with pytest.warns(UserWarning, match=r"mg\.where") as caught:
        assert_agrees(fn, [(1.0,), (-2.0,)])
    assert len(caught) == 1
    assert Value(1).data == 1  # the failed trace has ended


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, t: mg.where((x > 0) & (t < 1) | (x == -1), x * t, x * x),
        lambda x, t: ((x > 0) + (t > 0) - (x < t)) * x,
        lambda x, t: mg.where(x == t, 5 * x, x),
        lambda x, t: mg.where(x - 1, x, 3 * x),
        lambda x, t: x * (x * t).detach(),
        lambda x, t: mg.grad(lambda y: mg.relu(x * y) ** 3 * y)(t + 1.0),
        lambda x, t: mg.hessian(lambda y: mg.elu(x * y))(x),
        lambda x, t: mg.gate(lambda y: mg.exp(y) * t)(x),
        lambda x, t: 4,
        lambda x, t: max(x, t, 0) * min([x, 1]) + math.exp(t) * float(x.data),
        lambda x, t: x * x.data + x * x.item(),
        lambda x, t: x * WEIGHT.data,
    ],
)
def test_conditions_detach_gates_and_nested_derivatives(fn):
    assert_agrees(fn, [(x, t) for x in (-1.0, 0.0, 1.0, 2.5) for t in (-1.0, 0.0, 2.5)])


@each_back_end
def test_users_ops(jit):
    cube = mg.define_op("cube", lambda x: x**3, lambda y, x: (3 * x**2,))
    erf = mg.define_op("erf", math.erf, lambda y, x: 2 / math.sqrt(math.pi) * math.exp(-x * x))
    kink = mg.define_op("kink", lambda x: max(x, 0.5 * x), lambda y, x: 1 if x > 0 else 0.5)
    wave = mg.define_op("wave", np.sin, lambda y, x: np.cos(x))
    rows = [(-1.5,), (0.5,)]
    assert_agrees(lambda x: erf(x) * kink(x), rows, jit=jit)
    compiled = assert_agrees(lambda x: cube(wave(x)), rows, jit=jit)
    assert run_alone(compiled.source, 0.5) == compiled(0.5)


@each_back_end
def test_training_between_calls_is_seen(jit, calls):
    model = nn.MLP(2, [8, 1], activation="tanh", seed=0)
    compiled = mg.compile(model, jit=jit)
    for _ in range(2):
        expected = flat([x.data for x in mg.value_and_grad(model)(np.array([1.0, 2.0]))])
        assert_close(flat(compiled(np.array([1.0, 2.0]))), expected)
        assert_close(flat(compiled.batch([[1, 2]])), expected)
        assert_close(flat(run_alone(compiled.source, [1.0, 2.0])), expected)
        for p in model.parameters():
            p.data += 0.1
    assert len(calls) == 1


def test_replacing_what_the_function_reads_traces_again(monkeypatch):
    neuron, data, shift = nn.Neuron(1, activation=None), np.array([1.0]), 0.0
    neuron.w[0].data = 1
    compiled = mg.compile(lambda x: SCALE * neuron([x]) * data[0] + shift)
    assert compiled(1.0) == (2, 2)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert compiled(1.0) == (3, 3)
    neuron.w[0] = Value(2)
    assert compiled(1.0) == (6, 6)
    data[0] = 10
    assert compiled(1.0) == (60, 60)
    shift = 1.0
    assert compiled(1.0) == (61, 60)


def test_new_lengths_and_new_whole_numbers_trace_again_and_new_floats_do_not(calls):
    compiled = mg.compile(lambda xs, i, k: k * xs[i] * mg.sum(xs))
    assert flat(compiled([1, 2], 0, 1.0)).tolist() == [3, 4, 1]
    assert flat(compiled([2, 2], 0, 2.0)).tolist() == [16, 12, 4]
    assert len(calls) == 1
    assert flat(compiled([1, 2, 3], 0, 1.0)).tolist() == [6, 7, 1, 1]
    assert flat(compiled([1, 2], 1, 1.0))[0] == 6
    assert len(calls) == 3


def test_keyword_arguments():
    compiled = mg.compile(lambda x, *, k, name: k * x * len(name))
    assert compiled(1, k=2.0, name="ab") == (4, 4)
    assert compiled(1, name="abc", k=3.0) == (9, 9)


def test_a_batch_takes_class_labels_matrices_and_no_rows():
    rows = [(np.arange(6.0).reshape(3, 2) + i, i % 3) for i in range(7)]
    compiled = assert_agrees(lambda m, label: m[label] @ m[0], rows)
    values, gradients = compiled.batch(np.empty((0, 3, 2)), np.empty(0, int))
    assert (values.shape, gradients.shape) == ((0,), (0, 3, 2))
    with pytest.raises(ValueError, match=r"\(2, 3, 2\), \(3,\)"):
        compiled.batch(np.ones((2, 3, 2)), [0, 1, 2])


def test_a_compiled_function_nests():
    compiled = mg.compile(lambda x: x**3)
    assert mg.grad(lambda x: compiled(x)[1])(2) == 12
    assert mg.compile(lambda x: compiled(x)[1])(2) == (12, 12)


def test_a_batch_needs_little_more_memory_than_its_results():
    compiled, xs = mg.compile(lambda k: spring(k, 20)), np.linspace(1, 2, 200_000)
    tracemalloc.start()
    compiled.batch(xs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * xs.nbytes  # unchunked, each of hundreds of terms would take that much


def test_the_source_folds_constants_shares_work_and_drops_dead_code():
    def fn(x):
        mg.cos(x)
        return mg.exp(x) * (Value(2) + 3) + mg.exp(x) * 1

    source = mg.compile(fn).source
    assert (source.count("exp("), "cos" in source, "5.0" in source) == (1, False, True)


def test_labels_and_names_stay_text():
    text = "x\nraise SystemExit\r'''\"\"\" \\"
    shown = mg.define_op(text, lambda x: 2 * x, lambda y, x: 2)
    hidden = mg.define_op(text, math.erf, lambda y, x: 1)
    source = mg.compile(lambda exp, v1: shown(exp.exp().named(text) * v1), (0, 1)).source
    assert run_alone(source, 0.0, 3.0) == (6, (6, 2))
    exec(mg.compile(lambda x: hidden(x)).source, {})


def test_jit_without_llvmlite_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "microgrid.compiler.native.runner", None)
    with pytest.raises(ImportError, match=r"pip install .*\[jit\]"):
        mg.compile(mg.exp, jit=True)


class Settings:
    rate = 1.0

    def __init__(self):
        self._offset = 1.0
        self.window = [1.0]
        self.box = Box(1.0)

    def loss(self, x):
        return self.penalty(x) * self.rate * self._offset * self.window[0] * self.box.size

    def penalty(self, x):
        return SCALED(x) * len(SEEN)


@dataclass
class Box:
    size: float


SEEN = frozenset("a")
SCALED = mg.define_op("scaled", lambda x: SCALE * x, lambda y, x: SCALE)


def test_changes_are_seen_through_methods_classes_and_ops(monkeypatch):
    settings = Settings()
    compiled = mg.compile(settings.loss)
    changes = [
        lambda: monkeypatch.setattr(Settings, "rate", 2.0),
        lambda: setattr(settings, "rate", 4.0),
        lambda: setattr(settings, "_offset", 2.0),
        lambda: settings.window.insert(0, 2.0),
        lambda: setattr(settings.box, "size", 2.0),
        lambda: monkeypatch.setitem(globals(), "SCALE", 4.0),
        lambda: monkeypatch.setitem(globals(), "SEEN", frozenset("ab")),
    ]
    assert compiled(1.0) == (2, 2)
    for doublings, change in enumerate(changes, 2):
        change()
        assert compiled(1.0) == (2**doublings, 2**doublings)


def test_other_arguments_keep_their_types():
    series = pd.Series([10.0, 20.0], index=[1, 0])
    compiled = mg.compile(lambda x, s, pair: x * s[0] * len(range(pair[0])) * pair[1])
    with pytest.warns(UserWarning, match="Series"):
        assert compiled(1.0, series, (2, 3.0)) == (120, 120)
    series[0] = 1.0
    assert compiled(1.0, series, (2, 3.0)) == (6, 6)


def test_whole_numbers_in_a_batch_are_data_unless_used_as_labels(calls):
    assert list(mg.compile(lambda x, n: x * n).batch(np.ones(3), np.arange(3))[1]) == [0, 1, 2]
    assert len(calls) == 1
    weighted = mg.compile(lambda x, label: x * {1: 5.0}.get(label, 1.0))
    assert list(weighted.batch(np.ones(3), np.arange(3))[1]) == [1, 5, 1]
    assert [weighted(1.0, 1.0), weighted(1.0, 2.0)] == [(5, 5), (1, 1)]
    with pytest.raises(mg.DomainError, match="row 1"):
        mg.compile(lambda x, n: [x, x][n] / (n - 1)).batch([1, 1], [0, 1])


def test_the_source_does_not_overflow_in_the_branch_not_taken():
    compiled = mg.compile(lambda x: mg.where(x > 30, x, lambda: mg.log1p(mg.exp(x))))
    assert run_alone(compiled.source, 800.0) == (800, 1)


def test_the_source_keeps_parameter_names_apart_from_gradients():
    source = mg.compile(lambda t, dt: t * t * dt + dt, (0, 1)).source
    assert "(t, dt)" in source
    assert run_alone(source, 2.0, 3.0) == (15, (12, 5))


def test_the_source_takes_no_inputs_from_an_array_of_objects():
    compiled = mg.compile(lambda table, x: table[0] * x * x, argnums=1)
    assert compiled(np.array([2.0], object), 3.0) == (18, 12)
    assert run_alone(compiled.source, 3.0) == (18, 12)


def test_a_compiled_function_pickles():
    assert pickle.loads(pickle.dumps(mg.compile(mg.exp)))(0) == (1, 1)


@each_back_end
def test_huge_angles(jit):
    assert_agrees(lambda x: mg.sin(x) * mg.cos(3 * x), [(0.5,), (1e7,), (-1e300,)], jit=jit)


def test_changes_behind_views_keys_and_reloaded_code_are_seen(calls):
    def power(x):
        return x

    base, table = np.ones(1), {"a": 1.0}
    view = np.broadcast_to(base, 2)
    compiled = mg.compile(lambda x: power(x) * view[0] * table["a"])
    assert [compiled(2.0), compiled(3.0), len(calls)] == [(2, 1), (3, 1), 1]
    base[0] = 5
    assert compiled(2.0) == (10, 5)
    table["a"] = 3.0
    assert compiled(2.0) == (30, 15)
    power.__code__ = (lambda x: x * x).__code__
    assert compiled(2.0) == (60, 60)


def test_an_attribute_is_not_taken_for_a_global_of_its_name(monkeypatch):
    monkeypatch.setitem(globals(), "T", np.zeros(2_000_000))
    assert mg.compile(lambda p: (np.eye(2).T @ p)[0])(np.ones(2))[0] == 1


def test_plain_floats_may_go_to_math_and_branches():
    compiled = mg.compile(lambda w, s: w * (math.sqrt(s) if s > 0 else -1))
    assert [compiled(1.0, s) for s in (4.0, 9.0, -1.0)] == [(2, 2), (3, 3), (-1, -1)]


def test_the_engine_takes_over_while_no_trace_is_reused(calls):
    compiled = mg.compile(lambda x, n: x * n)
    assert [compiled(1.0, n)[1] for n in range(100)] == list(range(100))
    assert len(compiled._variants) < 15
    for _ in range(500):
        compiled(1.0, 500)
    before = len(calls)
    assert (compiled(2.0, 500), len(calls)) == ((1000, 500), before)


def test_a_batch_takes_a_frames_text_as_labels():
    compiled = mg.compile(lambda x, name: x * len(name))
    assert list(compiled.batch([1, 1], pd.Series(["a", "bcd"]))[1]) == [1, 3]
