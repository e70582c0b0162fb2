"""Where a Value is not a float, a function is still given its plain value, or is refused."""

import numbers
import random

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn
from microgrid.formula import FormulaError

pytestmark = pytest.mark.filterwarnings("ignore:this function")


def checked(fn):
    return lambda x: mg.gradcheck(fn, [x])


def is_large(x):
    return x > 1


@pytest.mark.parametrize("way", [mg.grad, mg.hessian, mg.compile, checked])
@pytest.mark.parametrize(
    "fn",
    [
        lambda v: v[0] * ~(v[0] > 1) + v[1],
        lambda v: v[0] * ~((v[0] > 1) & (v[1] != v[0])),
        lambda v: v[0] * ~is_large(v[0]),
        lambda v: sum(v[0] * ~large for large in [x > 1 for x in v]),
    ],
)
def test_inverting_one_comparison_is_refused(way, fn):
    with pytest.raises(TypeError, match="logical_not"):
        way(fn)(np.array([2, 0.5]))


@pytest.mark.parametrize("way", [mg.value_and_grad, mg.compile])
def test_the_cure_for_inverting(way):
    value, gradient = way(lambda v: v[0] * np.logical_not(v[0] > 1) + v[1])(np.array([2, 0.5]))
    assert (value, gradient.tolist()) == (0.5, [0, 1])


def test_comparisons_beside_an_inverted_mask_serve_as_bools():
    def fn(v):
        large = [x > 1 for x in v]
        total = np.sum(v[~np.array(large)]) + np.sum(v[large]) * sum(large) + v[0] * large[0]
        total += 0.5 * large[0] - large[1] * 2.5 + (1 - large[1]) + np.float64(3) * large[0]
        total += mg.where(large[0] | large[1], v[1], 0) + np.where(large[1], v[0], 7)
        total += np.sum(v * ((v > 0) & large[0])) + np.sum(large[0] * v) + [3, 4][int(large[0])]
        return total if large[0] and not large[1] else 0

    x = np.array([2, 0.5])
    assert mg.value_and_grad(fn)(x)[0] == fn(x)


@pytest.mark.parametrize("way", [mg.value_and_grad, mg.compile])
def test_a_list_is_compared_entry_by_entry_with_what_numpy_gave(way):
    value, gradient = way(lambda v: np.sum(np.array(v)[v == np.max(v)]))([7.0, 7, 1])
    assert (value, gradient.tolist()) == (14, [1, 1, 0])
    assert way(lambda v: np.sum(np.where(v > np.mean(v), v, 0)))([7.0, 7, 1])[0] == 14
    with pytest.raises(TypeError, match=r"np\.equal"):
        way(lambda v: np.sum(np.array(v)[v == v[0]]))([7.0, 7, 1])


@pytest.mark.parametrize("way", [mg.compile, checked])
@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (lambda x: x**3 if isinstance(x, float) else x, 2.0),
        (lambda x: x**3 if isinstance(x, numbers.Real) else x, 2.0),
        (lambda x: x**3 if type(x) is float else x, 2.0),
        (lambda v: np.sum(v**3 if v.dtype == float else v), np.array([2.0])),
        (lambda p: p["w"] ** 3 if isinstance(p["w"], float) else p["w"], {"w": 2}),
    ],
)
def test_a_type_test_that_changes_the_value_is_refused(way, fn, x):
    with pytest.raises(TypeError, match="8 on plain numbers but 2 on Values"):
        way(fn)(x)


def test_wrapping_floats_rounding_and_chance_are_no_type_test():
    def wraps(x):
        return (mg.Value(x) if isinstance(x, float) else x).tanh()

    assert mg.compile(wraps)(0.0) == (0, 1)
    assert mg.gradcheck(wraps, [0.5])
    x = np.random.default_rng(0).normal(size=200)
    assert mg.compile(lambda v: np.sum(v - np.mean(v)))(x)[0] == pytest.approx(0, abs=1e-12)
    assert not mg.gradcheck(lambda x: x * random.random(), [1], raise_exception=False)


@pytest.mark.parametrize(
    "fn", [np.unique, lambda v: np.partition(v, 1), lambda v: np.lexsort((v,))]
)
def test_nan_is_not_left_out_of_order(fn):
    numbers = np.array([2, np.nan, 1])
    np.testing.assert_array_equal(mg.array(fn(mg.array(numbers))).data, fn(numbers))


def test_numpy_reads_the_softmax_of_a_list():
    def surprise(scores):
        return -np.sum(np.log(np.clip(nn.softmax(scores), 0.01, 0.99)))

    scores = [9.0, 8.0, 0.0]
    p = np.exp(scores) / np.exp(scores).sum()
    value, gradient = mg.value_and_grad(surprise)(scores)
    assert value == pytest.approx(-np.log(p[0] * p[1] * 0.01))
    assert gradient == pytest.approx(2 * p - [1, 1, 0])
    assert isinstance(surprise(scores), float)
    assert np.stack([nn.softmax(scores)] * 2).dtype == float
    assert surprise([mg.Value(s) for s in scores]).data == value


@pytest.mark.parametrize("name", ["gelu", "erf", "cosh", "norm", "ln"])
def test_a_formula_does_not_choose_between_a_users_op_and_a_built_in(name):
    built_in = mg.parse(f"{name}(x)")(x=2)
    mg.define_op(name, lambda x: 5 * x, lambda y, x: (5,))
    with pytest.raises(FormulaError, match=rf"mg\.{name}.*another name"):
        mg.parse(f"1 + {name}(x)")
    assert mg.parse(f"mg.{name}(x)")(x=2) == built_in


@pytest.mark.parametrize("needs_floats", [np.linalg.eigvalsh, lambda H: H.astype(float)])
def test_an_error_says_why_a_result_is_made_of_values(needs_floats):
    H = mg.hessian(nn.MLP(2, [3, 1], activation="tanh", seed=0))([0.3, 0.2])
    with pytest.raises(TypeError, match=r"any from outside.*\.data.*mg\.compile"):
        needs_floats(H)


def test_a_list_and_one_of_numpys_numbers_give_an_array():
    def fn(v):
        return (
            np.sum((v - np.mean(v)) ** 2) + np.sum(v / np.sum(v)) + len(v + v) + divmod(v[1], 2)[1]
        )

    value, gradient = mg.value_and_grad(fn)([1.0, 3.0])
    assert value == fn([1.0, 3.0]) == 8
    assert gradient == pytest.approx([-2, 3])


def test_a_bare_array_that_numpy_cannot_work_gets_the_cure():
    with pytest.raises(TypeError, match=r"mg\.array"):
        mg.grad(lambda x: np.sum(np.exp(np.array([x, 1.0]))))(2.0)


@pytest.mark.parametrize(
    "use",
    [
        *("c % 2", "c // 1", "2 ** c", "c << 1", "round(c)", "c.astype(float)", "c + d", "c * d"),
        *("1 + c + c", "sum([c, c, d])", "1.5 * c", "[3, 4][int(c)]", "max(c, d)", "c == 1"),
    ],
)
@pytest.mark.parametrize("beside", ["0", "~0"])
def test_a_comparison_is_the_same_beside_an_unrelated_inversion(use, beside):
    fn = eval(f"lambda v: (lambda c, d: v[0] * ({use}) + {beside})(v[0] > 1, v[1] > 1)")
    x = np.array([2, 0.5])
    if use == "round(c)":  # which only Python's bools have
        x = x.tolist()
    assert mg.value_and_grad(fn)(x)[0] == fn(x)


@pytest.mark.parametrize("way", [mg.value_and_grad, mg.compile])
def test_adding_two_truths_is_refused_where_python_and_numpy_differ(way):
    differentiated = way(lambda v: v[0] * ((v[0] > 1) + (v[1] > 1)))
    assert differentiated(np.array([2, 0.5]))[0] == 2
    with pytest.raises(TypeError, match=r"int\(a > 0\)"):
        differentiated(np.array([2, 3.0]))
