"""Dicts, tuples and `has_aux` through the `grad` family, and forward mode."""

import collections
import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from random_graphs import SMOOTH, points, programs

import microgrid as mg
from microgrid import Value, trees
from microgrid.derivatives.linear import Linearization


class Affine(NamedTuple):
    W: object
    b: object


RNG = np.random.default_rng(0)
X = RNG.normal(size=(4, 3))
W1, b1, W2, b2 = (RNG.normal(size=shape) for shape in [(3, 2), (2,), (2, 2), (2,)])
TREES = {
    "pair": (b1, b2),
    "pairs": [(W1, b1), (), (W2, b2)],
    "named": Affine(2.0, 3.0),
    "dict": {"z": Affine(W1.T, b1), "a": {"scale": 0.5, "none": None}},
    "ordered": collections.OrderedDict(b=b1, a=1.5),
    "square matrices": [W2, W2.T],
}
each_tree = pytest.mark.parametrize("tree", TREES.values(), ids=TREES)


def assert_same(found, expected):
    assert trees.map_leaves(np.shape, found) == trees.map_leaves(np.shape, expected)
    assert type(found) is type(expected)
    assert trees.numbers_in(found) == pytest.approx(trees.numbers_in(expected), rel=1e-11)


def cubes(tree):
    return sum([np.sum(leaf**3) for leaf in trees.leaves(tree)])


@each_tree
def test_derivatives_come_in_the_form_of_the_argument(tree):
    expected = trees.map_leaves(lambda x: 3 * x**2, tree)
    assert_same(mg.grad(cubes)(tree), expected)
    assert_same(mg.jacobian(cubes)(tree), expected)
    assert_same(mg.vjp(cubes, tree)[1](1.0)[0], expected)
    assert mg.jvp(cubes, (tree,), (tree,)) == pytest.approx((cubes(tree), 3 * cubes(tree)))


@pytest.mark.filterwarnings("ignore:.*OrderedDict")
@each_tree
def test_compile_takes_the_same_trees(tree):
    compiled = mg.compile(cubes)
    for scale in (1, 2):
        scaled = trees.map_leaves(lambda x, scale=scale: scale * x, tree)
        assert_same(compiled(scaled)[1], trees.map_leaves(lambda x: 3 * x**2, scaled))


def test_the_source_for_trees_runs_and_serves_new_numbers():
    compiled = mg.compile(lambda p, data: mg.sum(data["x"] * p["it's"].W) + p["it's"].b * data["y"])
    compiled({"it's": Affine(b1, 2.0)}, {"x": b2, "y": 5.0})
    scope = {}
    exec(compiled.source, scope)
    found = scope["value_and_grad"]({"it's": Affine([1, 2], 3)}, {"x": [4, 5], "y": 6})
    assert found == (32, {"it's": ([4, 5], 6)})


def test_compile_watches_the_methods_of_a_named_tuple():
    scale = [2.0]

    class Scaled(NamedTuple):
        x: float

        def value(self):
            return scale[0] * self.x

    compiled = mg.compile(lambda p: p.value())
    assert compiled(Scaled(1.0)) == (2, (2,))
    scale[0] = 3.0
    assert compiled(Scaled(1.0)) == (3, (3,))


def test_a_list_or_tuple_of_numbers_is_a_vector():
    assert mg.grad(cubes)((1, 2)).tolist() == [3, 12]
    assert mg.grad(cubes)([(1, 2), [0, 1]]).tolist() == [[3, 12], [0, 3]]
    assert_same(mg.grad(cubes)(([1, 2], 3)), (np.array([3, 12]), 27))
    assert mg.grad(lambda p: cubes(p + (1,)))((2,)).tolist() == [12]  # noqa: RUF005


def test_aux_comes_back_as_numbers_unless_it_is_tied():
    def f(x):
        return mg.sum(x**2), {"double": 2 * x, "first": [x[0]], "note": "text", "sign": x > 0}

    x = np.array([1.0, -2.0])
    for _, aux in [
        mg.value_and_grad(f, has_aux=True)(x)[0],
        *(family(f, has_aux=True)(x) for family in (mg.grad, mg.hessian, mg.jacobian)),
        mg.jvp(f, [x], [x], has_aux=True)[1:],
        mg.vjp(f, x, has_aux=True)[1:],
    ]:
        assert repr(aux) == repr({"double": 2 * x, "first": [1.0], "note": "text", "sign": x > 0})
    w = Value(3)
    slope, aux = mg.grad(lambda t: (t * t, w * t), has_aux=True)(2.0)
    aux.backward()
    assert (type(slope), w.grad) == (float, 2)
    assert mg.grad(lambda x: mg.grad(lambda t: (t, t**3), has_aux=True)(x)[1])(2.0) == 12


@pytest.mark.parametrize("note", [0.5, "text"])
def test_a_series_in_aux_keeps_its_index(note):
    def f(x):
        return x * x, pd.Series({"double": 2 * x, "note": note})

    slope, aux = mg.grad(f, has_aux=True)(4.0)
    assert (slope, aux["double"].data, aux["note"]) == (8, 8, note)


def test_the_example_of_baydin_et_al():
    value, tangent = mg.jvp(lambda a, b: mg.log(a) + a * b - mg.sin(b), (2, 5), (1, 0))
    assert (value, tangent) == pytest.approx((math.log(2) + 10 - math.sin(5), 5.5))


@given(programs(), points, points)
def test_a_tangent_is_the_gradient_along_it(program, point, direction):
    terms = np.multiply(mg.grad(program, (0, 1, 2))(*point), direction)
    if np.isfinite(terms).all():
        found = mg.jvp(program, point, direction)[1]
        assert found == pytest.approx(terms.sum(), abs=1e-9 * (1 + abs(terms).sum()))


@settings(max_examples=20)
@given(programs(SMOOTH, max_size=6), points)
def test_the_two_modes_nest_in_either_order(program, point):
    f, v = lambda p: program(*p), [0.0, 1.0, 0.0]
    expected = [program.exact_derivative(point, (i + v).astype(int).tolist()) for i in np.eye(3)]
    along = lambda p: mg.jvp(f, [p], [v])[1]  # noqa: E731
    assert np.allclose(mg.jvp(mg.grad(f), [point], [v])[1], expected, atol=1e-9)
    assert np.allclose(mg.grad(along)(point), expected, atol=1e-9)
    assert np.allclose(mg.jvp(along, [point], [v])[1], expected[1], atol=1e-9)


def test_flat_ops_and_zero_tangents_stop_an_infinite_slope():
    assert mg.jvp(lambda x: mg.sqrt(mg.relu(x)), [-4], [1]) == (0, 0)
    assert mg.jvp(lambda x: mg.relu(mg.sqrt(x) - 1), [0], [1]) == (0, 0)
    assert mg.jvp(lambda x, y: mg.sqrt(x) + y, [0, 1], [0, 1]) == (1, 1)
    slopes = [math.inf, *[0.5] * 9]
    assert mg.jacobian(mg.sqrt)(np.sign(np.arange(10))).tolist() == np.diag(slopes).tolist()


@pytest.mark.parametrize(("shape", "unused"), [((140, 3), "pull_back"), ((3, 140), "push_forward")])
def test_a_jacobian_goes_the_cheaper_way(shape, unused, monkeypatch):
    monkeypatch.delattr(Linearization, unused)
    A = RNG.normal(size=shape)
    assert np.array_equal(mg.jacobian(lambda x: A @ x)(np.ones(shape[1])), A)


def test_a_jacobian_with_more_directions_than_one_pass_takes():
    x = np.arange(150.0)
    assert np.array_equal(mg.jacobian(np.square)(x), np.diag(2 * x))


def test_results_stay_tied_to_captured_values_and_to_tangents():
    w = Value(3)
    _, backward = mg.vjp(lambda t: w * w * t, 1.0)
    results = [mg.jvp(lambda t: w * w * t, [1], [1])[1], mg.jacobian(lambda t: w * w * t)(1)]
    w.data = 100  # the graph keeps the numbers of its forward pass
    total = mg.sum([*results, *backward(1)])
    total.backward()
    assert (total.data, w.grad) == (27, 18)
    assert mg.grad(lambda v: mg.jvp(mg.square, [3], [v])[1])(1.0) == 6
    assert mg.grad(lambda u: mg.vjp(mg.square, 3)[1](u)[0])(1.0) == 6


def test_outputs_may_repeat_or_be_constant():
    output, backward = mg.vjp(lambda x: (x, x, 7), 2)
    assert (output, backward((1, 10, 100))) == ((2, 2, 7), (11,))


def test_forward_mode_compiles():
    compiled = mg.compile(lambda x: mg.jvp(lambda t: mg.relu(t) ** 3, [x], [1])[1])
    assert (compiled(2.0), compiled(-1.0)) == ((12, 12), (0, 0))


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: mg.jvp(mg.sin, 1.0, 1.0), r"jvp\(f, \(x,\)"),
        (lambda: mg.jvp(cubes, [{"W": W1}], [{"W": b1}]), r"tangents\[0\]\['W'\] must have shape"),
        (lambda: mg.jvp(cubes, [{"W": W1}], [{"w": W1}]), r"keys \['W'\]"),
        (lambda: mg.vjp(mg.sin, b1)[1](1.0), r"upstream must have shape \(2,\)"),
        (lambda: mg.grad(mg.sin, has_aux=True)(1.0), "a pair"),
        (lambda: mg.grad(lambda x: (x, 1))(1.0), "has_aux"),
        (lambda: mg.grad(cubes)({"name": "relu"}), "real number"),
    ],
)
def test_mistakes_are_named(work, message):
    with pytest.raises((TypeError, ValueError), match=message):
        work()


def test_all_agree_with_jax():
    jax = pytest.importorskip("jax")
    params = {"layers": [(W1, b1), Affine(W2, b2)], "scale": 0.7}

    def results(library, xp):
        def model(p, shift):
            h = X + shift
            for W, b in p["layers"]:
                h = xp.tanh(h @ W + b)
            return {"h": h * p["scale"], "both": (h.sum(), h[0, 0])}

        def loss(p, shift):
            outputs = model(p, shift)
            return xp.sum(outputs["h"] ** 2), outputs

        outputs, backward = library.vjp(model, params, 0.1)
        return [
            library.value_and_grad(loss, (0, 1), has_aux=True)(params, 0.1),
            library.hessian(lambda p: loss(p, 0.1), has_aux=True)(params),
            library.jacobian(model, (1, 0))(params, 0.1),
            library.jacobian(lambda a, b: [a * b, a - b], (0, 1))(2.0, 3.0),
            library.jvp(model, (params, 0.1), (params, 2.0)),
            backward(outputs),
        ]

    with jax.enable_x64():
        ours, theirs = results(mg, np), results(jax, jax.numpy)
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for found, expected in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs)):
        np.testing.assert_allclose(found, np.asarray(expected), atol=1e-12, strict=True)
