"""NumPy code runs as written. The oracle is the same code on floats."""

import math

import numpy as np
import pytest
from numpy_programs import BRANCHING, STRAIGHT

import microgrid as mg
from microgrid import Value

X, OTHER = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4))
PROGRAMS = STRAIGHT | BRANCHING

UNARY = """abs fabs negative reciprocal square sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
    arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh degrees rad2deg radians deg2rad
    sinc floor ceil rint"""
BINARY = (
    "add subtract multiply divide power mod floor_divide maximum minimum fmax fmin arctan2 hypot"
)


def scalar(program):
    return lambda x: np.sum(np.sin(program(x)))


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_its_value_and_gradient(name):
    f = scalar(PROGRAMS[name])
    value, gradient = mg.value_and_grad(f)(X)
    assert value == pytest.approx(f(X), rel=1e-10)
    assert np.allclose(gradient, differences(f, X), atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STRAIGHT)
def test_a_program_without_a_branch_compiles(name):
    f = scalar(PROGRAMS[name])
    compiled = mg.compile(f)
    compiled(X)
    value, gradient = compiled(OTHER)
    assert value == pytest.approx(f(OTHER), rel=1e-10)
    assert np.allclose(gradient, mg.grad(f)(OTHER))


@pytest.mark.parametrize("name", ["argmax", "sort", "allclose", "relu_by_mask"])
def test_compile_leaves_a_choice_to_the_engine(name):
    f = scalar(PROGRAMS[name])
    compiled = mg.compile(f)
    with pytest.warns(UserWarning, match="runs on the engine"):
        compiled(X)
    assert np.allclose(compiled(OTHER)[1], mg.grad(f)(OTHER))


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split(), "logaddexp", "logaddexp2"])
def test_a_ufunc_takes_a_value_an_array_and_bare_objects(name):
    ufunc = getattr(np, name)
    point = np.array([1.7] if name == "arccosh" else [0.7] if name in UNARY.split() else [0.7, 0.3])
    expected = differences(lambda p: ufunc(*p), point)
    forms = [lambda v: v, lambda v: mg.array([v])]
    if not name.startswith("logaddexp"):  # NumPy has no loop of it for objects
        forms.append(lambda v: np.array([v]))
    for form in forms:
        value, slopes = mg.value_and_grad(lambda p, form=form: ufunc(*map(form, p)))(point)
        assert value == pytest.approx(ufunc(*point), rel=1e-14)
        assert slopes == pytest.approx(expected, rel=1e-7)


def test_a_list_that_is_differentiated_meets_numpy_as_an_array():
    def f(p):
        return np.sum(np.log(np.clip(p, 0.01, 0.99)) * np.isfinite(p)) + np.linalg.norm(p, 1)

    assert mg.grad(f)([0.5, 1.0]).tolist() == [3, 1]
    assert mg.compile(f)([0.5, 1.0])[1].tolist() == [3, 1]
    assert mg.gradcheck(f, [[0.5, 1.0]]).passed
    assert mg.grad(lambda p: mg.sum(p * 2) * len(p + p))([1.0]).tolist() == [4]  # and is a list


def test_nan_and_equality_go_by_number_outside_grad_too():
    a = mg.array([1, math.nan, math.inf])
    assert np.nan_to_num(a, posinf=5).data.tolist() == [1, 0, 5]
    assert (np.nansum(a[:2]).data, np.argmax(a)) == (1, 1)
    assert np.isclose(a, a + 0).tolist() == [True, False, True]
    assert np.allclose(a, a + 0, equal_nan=True)
    assert np.sort(a).data[:2].tolist() == [1, math.inf]
    assert np.array_equal(a[:1], mg.array([1]))
    assert np.where(Value(2) == Value(2), a[0], 7).data == 1


def test_compiled_tests_for_nan_read_each_calls_numbers():
    compiled = mg.compile(lambda x: np.sum(np.where(np.isnan(x), 0, x)))
    assert compiled(np.array([1.0, 2.0]))[0] == 3
    value, slopes = compiled(np.array([1.0, math.nan]))
    assert (value, slopes.tolist()) == (1, [1, 0])


def test_logsumexp_along_an_axis():
    expected = np.log(np.exp(X).sum(1, keepdims=True))
    assert np.allclose(mg.logsumexp(X, 1, keepdims=True), expected)
    assert np.allclose(mg.logsumexp(mg.array(X), 1, keepdims=True).data, expected)
    assert np.allclose(mg.grad(lambda x: mg.logsumexp(x, 1).sum())(X), np.exp(X - expected))


def test_elimination_pivots_and_names_a_bad_matrix():
    assert np.linalg.inv(mg.array([[0, 2], [4, 0]])).data.tolist() == [[0, 0.25], [0.5, 0]]
    assert mg.grad(np.linalg.det)(np.array([[1, 2], [2, 4]])).tolist() == [[4, -2], [-2, 1]]
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        np.linalg.solve(mg.array([[1, 2], [2, 4]]), [1, 1])
    with pytest.raises(np.linalg.LinAlgError, match="positive definite"):
        np.linalg.cholesky(mg.array([[1, 2], [2, 1]]))


@pytest.mark.parametrize(
    "write",
    [
        "out[0] = v",
        "out[0] += v",
        "out += v",
        "out[:] = a",
        "out[[0, 1]] = [v, v]",
        "out[1:] *= a[1:]",
        "out.fill(v)",
        "np.add.at(out, [0, 0], a)",
        "np.exp(a, out=out)",
        "out.astype(int)[0] = v",
    ],
)
def test_writing_values_into_floats_gives_the_cure(write):
    with pytest.raises(TypeError, match=r"start from mg\.array\(np\.zeros"):
        exec(write, {"np": np, "out": np.zeros(2), "v": Value(1), "a": mg.array([1, 2])})


def test_a_function_that_needs_floats_says_so():
    with pytest.raises(TypeError, match="If eigh needs floats"):
        np.linalg.eigh(mg.array(np.eye(2)))


@pytest.mark.parametrize(
    "call",
    [
        "a * other",
        "a @ other",
        "a > other",
        "np.where(a > 0, a, other)",
        "np.concatenate([a, other])",
        "np.dot(a, other)",
        "mg.maximum(a, other)",
        "mg.array(other)",
        "a[:] = other",
        "mg.grad(np.sum)(other)",
    ],
)
@pytest.mark.parametrize("kind", ["masked", "matrix", "complex"])
def test_an_array_with_another_arithmetic_is_refused(call, kind):
    eye = np.eye(2)
    other = {
        "masked": np.ma.array(eye, mask=eye),
        "matrix": eye.view(np.matrix),
        "complex": eye * 1j,
    }
    with pytest.raises(TypeError, match=r"arithmetic of its own|real number"):
        exec(call, {"np": np, "mg": mg, "a": mg.array(eye), "other": other[kind]})


@pytest.mark.parametrize("call", ["m * v", "v * m", "m / v", "m ** v", "np.ma.log(v)"])
def test_a_masked_array_cannot_drop_a_values_gradient(call):
    with pytest.raises(TypeError, match="MaskedArray"):
        eval(call, {"np": np, "m": np.ma.array([1, 2], mask=[0, 1]), "v": Value(2)})


def test_a_keyword_of_a_future_numpy_is_refused():
    a = mg.array([1, 2])
    for function in (np.sum, np.linalg.norm):
        with pytest.raises(TypeError, match="cannot follow this backwards"):
            a.__array_function__(function, (mg.Array,), (a,), {"backwards": True})
    with pytest.raises(TypeError, match="cannot follow this backwards"):
        a.__array_ufunc__(np.exp, "__call__", a, backwards=True)


def test_what_numpy_does_otherwise_on_objects_is_refused():
    with pytest.raises(TypeError, match="other numbers on these Values than on floats"):
        np.unique(mg.array([math.nan, 1, math.nan]))


def test_a_function_that_numpy_is_given_runs_once_for_each_entry():
    seen = []
    np.vectorize(lambda v: seen.append(v) or v, "O")(mg.array([1, 2]))
    np.apply_along_axis(lambda v: seen.append(v) or v, 0, mg.array([1, 2]))
    assert len(seen) == 3


@pytest.mark.parametrize("way", [mg.value_and_grad, mg.compile])
@pytest.mark.parametrize("extreme", [np.max, np.maximum.reduce, lambda x: -np.min(-x)])
def test_entries_that_tie_share_the_gradient_evenly(way, extreme):
    differentiated = way(extreme)
    assert differentiated(np.array([1.0, 2, 3, 4]))[1].tolist() == [0, 0, 0, 1]
    assert differentiated(np.array([2.0, 2, 1, 2]))[1] == pytest.approx([1 / 3, 1 / 3, 0, 1 / 3])


def test_the_hessian_of_a_vector_is_indexed_by_the_output_first():
    found = mg.hessian(lambda p: np.stack([p[0] ** 2 * p[1], p[0] + p[1] ** 3]))(np.array([3, 5]))
    assert found.tolist() == [[[10, 6], [6, 0]], [[0, 0], [0, 30]]]


@pytest.mark.parametrize("order", "KA")
def test_an_order_that_follows_the_memory_is_refused(order):
    doubled = mg.array([[1, 2], [3, 4]]).T * 2  # on floats, this lies column by column
    for read in (doubled.ravel, doubled.flatten, lambda x: np.reshape(doubled, 4, order=x)):
        with pytest.raises(ValueError, match="order"):
            read(order)
    assert doubled.ravel("F").data.tolist() == [2, 4, 6, 8]
