"""A function means the same on floats, under `grad`, under `compile` and in a batch."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid import Value

# `w` is a Value from outside. Quarters are exact in floats, so ties happen and all paths see them.
TRACEABLE = {
    "add": lambda a, b, w: a + b,
    "mul": lambda a, b, w: mg.minimum(a * b, 8),
    "captured": lambda a, b, w: w * a - b,
    "equal": lambda a, b, w: mg.where(a == b, 2 * a, a - b),
    "unequal": lambda a, b, w: mg.where(a != w, b, 3 * a),
    "joined": lambda a, b, w: mg.where((a > b) | (a == 1) & (b <= w), a, -b),
    "counted": lambda a, b, w: (a >= b) * a + (a == b),
    "lazy": lambda a, b, w: mg.where(a == 1, lambda: mg.sqrt(a) * b, lambda: b + a),
    "dead": lambda a, b, w: mg.sqrt(mg.relu(-a * a - 1)) + b,
    "losing": lambda a, b, w: mg.maximum(mg.sqrt(0 * a), 0.25) * b,
    "sum": lambda a, b, w: mg.where(mg.sum([0.1 + 0 * a] * 10) >= 1, a, b),
    "scalar": lambda a, b, w: 2 * a if np.isscalar(a) else b,
    "grad": lambda a, b, w: mg.grad(lambda t: w * t * t + a * t)(b),
    "grad of a branch": lambda a, b, w: mg.grad(lambda t: mg.where(t == a, t * t, t * b))(1.0),
}
BRANCHING = {
    "if": lambda a, b, w: a * 2 if a == b else b,
    "max": lambda a, b, w: max(a, b),
    "in": lambda a, b, w: b if a in (0, 1) else a + w,
    "array": lambda a, b, w: np.sum(np.array([a, b])[np.array([a, b]) == a]),
}
quarters = st.integers(-6, 6).map(lambda n: n / 4)


def recipes(moves):
    move = st.tuples(st.sampled_from(list(moves.values())), st.integers(0, 2), st.integers(0, 9))
    return st.lists(move, min_size=1, max_size=5)


def function_of(recipe, w):
    def fn(x, y, t):
        results = [t, y, x]
        for move, i, j in recipe:
            results.append(move(results[-1 - i], results[j % len(results)], w))
        return results[-1] + results[-2]

    return fn


def number(x):
    return x.data if isinstance(x, Value) else float(x)


def numbers(result):
    return [number(x) for x in (result[0], *result[1])]


@settings(max_examples=150)
@given(
    recipes(TRACEABLE) | recipes(TRACEABLE | BRANCHING),
    st.lists(st.tuples(quarters, quarters, quarters), min_size=2, max_size=4),
    st.tuples(quarters, quarters),
)
def test_every_path_agrees(recipe, rows, weights):
    w = Value(0.0)
    fn = function_of(recipe, w)
    compiled = mg.compile(fn, (0, 1))
    may_refuse = any(move in BRANCHING.values() for move, _, _ in recipe)
    for w.data in weights:
        expected = [numbers(mg.value_and_grad(fn, (0, 1))(*row)) for row in rows]
        on_floats = [number(function_of(recipe, w.data)(*row)) for row in rows]
        assert [value for value, *_ in expected] == pytest.approx(on_floats)
        for run in (
            lambda: [numbers(compiled(*row)) for row in rows],
            lambda: np.vstack(compiled.batch(*np.array(rows).T)).T,
            lambda: np.vstack(compiled.batch(*np.array(rows).T, strict=False)).T,
        ):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore" if may_refuse else "error", "this function")
                np.testing.assert_allclose(run(), expected, atol=1e-12)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("jit", [False, True])
def test_a_flat_op_passes_no_gradient_in_generated_code(jit, strict):
    compiled = mg.compile(lambda x: mg.sqrt(mg.relu(x)), jit=jit)
    assert compiled(-4.0) == (0, 0)
    assert np.array(compiled.batch([-4, 4], strict=strict)).tolist() == [[0, 2], [0, 0.25]]
    exec(compiled.source, scope := {})
    assert scope["value_and_grad"](-4.0) == (0, 0)
