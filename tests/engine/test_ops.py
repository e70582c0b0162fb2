"""Walks the table, so a new op is tested as soon as it has a row."""

import inspect
import itertools
import math
import sys

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid import Value, ops

# The textbook definition of each op that mpmath does not have under the same name.
DEFINITIONS = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a / b,
    "pow": lambda x, n: x**n,
    "neg": lambda x: -x,
    "identity": lambda x: x,
    "where": lambda x: x,
    "abs": lambda x: abs(x),
    "dot": lambda w0, w1, x0, x1, b: w0 * x0 + w1 * x1 + b,
    "sum": lambda a, b, c: a + b + c,
    "maximum": lambda a, b: max(a, b),
    "largest": lambda a, b, c: max(a, b, c),
    "smallest": lambda a, b, c: min(a, b, c),
    "first_maximum": lambda a, b: max(a, b),
    "minimum": lambda a, b: min(a, b),
    "softplus": lambda x: mp.log(1 + mp.exp(x)),
    "relu": lambda x: max(x, 0),
    "leaky_relu": lambda x, slope: x if x > 0 else slope * x,
    "elu": lambda x, gamma: x if x > 0 else gamma * (mp.exp(x) - 1),
    "swish": lambda x, beta: x / (1 + mp.exp(-beta * x)),
    "one_minus_sigmoid": lambda x: 1 - 1 / (1 + mp.exp(-x)),
    "one_minus_tanh_squared": lambda x: 1 - mp.tanh(x) ** 2,
    "square": lambda x: x**2,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "mod": lambda a, b: a - b * mp.floor(a / b),
    "floor_divide": lambda a, b: mp.floor(a / b),
    "rint": mp.nint,
    "fmax": lambda a, b: max(a, b),
    "fmin": lambda a, b: min(a, b),
    "sinc": mp.sincpi,
    "gelu": lambda x: x * mp.ncdf(x),
    "logsumexp": lambda a, b, c: mp.log(mp.exp(a) + mp.exp(b) + mp.exp(c)),
    "logaddexp": lambda a, b: mp.log(mp.exp(a) + mp.exp(b)),
    "logaddexp2": lambda a, b: mp.log(2**a + 2**b, 2),
}
EXTREMES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 5e-324, 1e-200, 800.0, -800.0, 1e308, -1e308, math.inf]

each_op = pytest.mark.parametrize("op", ops.TABLE.values(), ids=ops.TABLE)


def oracle(op):
    return DEFINITIONS.get(op.name) or getattr(mp, op.name.replace("arc", "a"))


def arity(op):
    parameters = list(inspect.signature(op.partials).parameters.values())[1:]
    if parameters[0].kind is inspect.Parameter.VAR_POSITIONAL:
        return len(inspect.signature(oracle(op)).parameters)
    return len(parameters)


def smooth_points(op):
    """Points of both signs, away from kinks, where the oracle has a real value."""
    rng = np.random.default_rng(0)
    shape = (64, arity(op))
    points = (rng.uniform(0.1, 4, shape) * rng.choice([-1, 1], shape)).tolist()
    points = [p for p in points if not isinstance(oracle(op)(*map(mp.mpf, p)), mp.mpc)][:16]
    assert len(points) >= 4
    return points


def exact(op, point, *axes):
    orders = [axes.count(i) for i in range(len(point))]
    with mp.workdps(60):
        return float(mp.diff(oracle(op), [mp.mpf(x) for x in point], orders))


@each_op
def test_value_and_two_derivatives_match_mpmath(op):
    axes = range(arity(op))
    for point in smooth_points(op):
        value, slopes = mg.value_and_grad(lambda p: op(*p))(point)
        assert value == pytest.approx(exact(op, point), rel=1e-13)
        assert slopes == pytest.approx([exact(op, point, i) for i in axes], rel=1e-12, abs=1e-14)
        second = [[exact(op, point, i, j) for j in axes] for i in axes]
        assert np.allclose(mg.hessian(lambda p: op(*p))(point), second, rtol=1e-11, atol=1e-14)


@each_op
def test_two_derivatives_match_finite_differences(op):
    both = mg.value_and_grad(lambda p: op(*p))
    for point in np.array(smooth_points(op)):
        slopes, second = both(point)[1], mg.hessian(lambda p: op(*p))(point)
        for i, step in enumerate(np.eye(len(point)) * 1e-6):
            above, below = both(point + step), both(point - step)
            assert (above[0] - below[0]) / 2e-6 == pytest.approx(slopes[i], rel=1e-5, abs=1e-7)
            assert (above[1] - below[1]) / 2e-6 == pytest.approx(second[i], rel=1e-5, abs=1e-7)


@each_op
def test_arrays_agree_with_floats(op):
    points = smooth_points(op)
    columns = np.array(points).T
    outputs = op(*columns)
    assert outputs == pytest.approx([op(*p) for p in points], rel=1e-14)
    partials = np.broadcast_arrays(outputs, *op.partials(outputs, *columns))[1:]
    expected = [op(*map(Value, p)).local_grads for p in points]
    assert np.allclose(np.transpose(partials), expected, rtol=1e-13, atol=0)


@each_op
def test_nan_stays_nan(op):
    if op in (ops.fmax, ops.fmin):  # whose purpose is to drop it
        assert mg.value_and_grad(op, (0, 1))(math.nan, 2) == (2, (0, 1))
        assert mg.value_and_grad(op, (0, 1))(2, math.nan) == (2, (1, 0))
        return
    for position, other in itertools.product(range(arity(op)), [0.0, 1.0, -1.0]):
        if position > 0 and other > 0 and op in (ops.elu, ops.leaky_relu):
            continue  # the parameter plays no part on this side
        point = [math.nan if i == position else other for i in range(arity(op))]
        assert math.isnan(op(*map(Value, point)).data)
        assert np.isnan(op(*np.array([point]).T)).all()


@each_op
def test_at_extremes_an_op_names_itself_or_its_rule_gives_floats(op):
    for point in itertools.product(EXTREMES, repeat=min(arity(op), 2)):
        point = (point * 5)[: arity(op)]
        leaves = [Value(x) for x in point]
        try:
            y = op(*leaves)
        except mg.DomainError as error:
            assert str(error).startswith(f"{op.name}({point[0]!r}")
            with pytest.raises(mg.DomainError, match=f"row 0: {op.name}"):
                op(*np.array([point]).T)
            continue
        y.backward()
        assert all(type(x) is float for x in (y.data, *y.local_grads, leaves[0].grad))
        assert op(*np.array([point]).T)[0] == pytest.approx(y.data, nan_ok=True)
        assert mg.hessian(lambda p: op(*p))(point).dtype == float


@pytest.mark.parametrize("op", [mg.sigmoid, mg.tanh, mg.softplus, mg.elu, mg.swish], ids=repr)
@given(x=st.floats(-300, 300).filter(lambda x: abs(x) > 2))
def test_saturated_slopes_keep_their_digits(op, x):
    with mp.workdps(320):
        definition = lambda t: oracle(op)(t, *op.defaults.values())  # noqa: E731
        value, slope = float(definition(mp.mpf(x))), float(mp.diff(definition, x))
    assert mg.value_and_grad(op)(x) == pytest.approx((value, slope), rel=1e-12, abs=0)


@pytest.mark.parametrize(
    ("fn", "x", "value", "slope"),
    [
        (mg.tanh, 355, 1, 4 * math.exp(-710)),
        (mg.tanh, 20, 1, 1.6993417021166356e-17),
        (mg.sigmoid, -710, math.exp(-710), math.exp(-710)),
        (mg.softplus, 1000, 1000, 1),
        (mg.exp, 1000, math.inf, math.inf),
        (mg.sqrt, 0, 0, math.inf),
        (lambda x: x**0.5, 0, 0, math.inf),
        (lambda x: x**0 + 2 * x**1 + 3 * x**2, 0, 1, 2),
        (lambda x: x**0, sys.float_info.min / 4, 1, 0),
        (lambda x: x**3, -2, -8, 12),
        (lambda n: 0**n, 2, 0, 0),
        (lambda n: 2**n, 3, 8, 5.545177444479562),
        (mg.relu, 0, 0, 0),
        (mg.leaky_relu, 0, 0, 0.1),
        (lambda x: mg.elu(x, gamma=2), 0, 0, 2),
        (abs, 0, 0, 0),
        (mg.sign, 0, 0, 0),
        (lambda x: mg.maximum(x, 1), 1, 1, 0.5),
        (lambda x: mg.minimum(1, x), 1, 1, 0.5),
    ],
)
def test_edges(fn, x, value, slope):
    leaf = Value(x)
    y = fn(leaf)
    y.backward()
    assert (y.data, leaf.grad) == pytest.approx((value, slope), rel=1e-14, abs=0)


def test_negative_base_has_a_gradient_and_its_exponent_has_none():
    x, n = mg.variables(x=-2, n=3)
    (x**n).backward()
    assert x.grad == 12
    assert math.isnan(n.grad)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: Value(-8) ** (1 / 3), r"pow\(-8.0, 0.333"),
        (lambda: mg.log(Value(-1)), r"log\(-1.0\)"),
        (lambda: mg.log(-1), r"log\(-1.0\)"),
        (lambda: 1 / Value(0), r"div\(1.0, 0.0\)"),
        (lambda: mg.sqrt([4, math.nan, -9]), r"row 2: sqrt\(-9.0\)"),
    ],
)
def test_domain_errors_name_the_op_and_its_operands(work, message):
    with pytest.raises(mg.DomainError, match=message):
        work()


def test_dividing_by_zero_is_pythons_error_too():
    with pytest.raises(ZeroDivisionError):
        Value(1) / 0


def test_division_rounds_once():
    assert (Value(49) / 49).data == 1


def test_activation_parameters_are_learnable():
    x, slope = mg.variables(x=-3, slope=0.2)
    x.leaky_relu(slope=slope).backward()
    assert (x.grad, slope.grad) == (0.2, -3)
    with pytest.raises(TypeError, match="'alpha'"):
        mg.elu(x, alpha=1)


@pytest.mark.parametrize("operand", ["3", None, 1j, ["a"]])
def test_functions_refuse_what_is_not_a_number(operand):
    with pytest.raises(TypeError, match="exp takes"):
        mg.exp(operand)


@pytest.mark.parametrize(
    ("name", "point"),
    [
        *[(name, [x]) for name in ("arcsin", "arccos", "arctanh") for x in (1 - 1e-12, 1e-20)],
        *[("sinc", [x]) for x in (1e-9, 0.0499, 0.0501, 1 + 1e-12, -1000.25)],
        *[("gelu", [x]) for x in (-30, -8, 1e-20, 9)],
        *[(name, [1e200]) for name in ("arcsinh", "arccosh", "log2", "log10")],
        ("arccosh", [1 + 1e-12]),
        ("erf", [20]),
        ("erfc", [20]),
        ("hypot", [3e200, 4e200]),
        ("arctan2", [3e200, -4e200]),
        ("mod", [1, 0.1]),
        ("logsumexp", [0, -50, -60]),
        ("logsumexp", [1e18, 1e18, 1e18]),
        ("logaddexp", [-900, -1000]),
        ("logaddexp2", [0, -90]),
    ],
)
def test_digits_are_kept_where_the_textbook_formula_loses_them(name, point):
    op, axes = ops.TABLE[name], np.eye(len(point), dtype=int).tolist()
    with mp.workdps(260):
        at = list(map(mp.mpf, point))
        expected = [float(oracle(op)(*at)), *(float(mp.diff(oracle(op), at, n)) for n in axes)]
    value, slopes = mg.value_and_grad(lambda p: op(*p))(point)
    assert [value, *slopes] == pytest.approx(expected, rel=1e-12, abs=0)


def test_the_centre_of_sinc_and_a_masked_logsumexp():
    assert mg.value_and_grad(mg.sinc)(0) == (1, 0)
    assert mg.hessian(mg.sinc)(0) == pytest.approx(-(math.pi**2) / 3)
    value, slopes = mg.value_and_grad(mg.logsumexp)([2, -math.inf])
    assert (value, slopes.tolist()) == (2, [1, 0])


@each_op
def test_a_compiled_branch_that_is_not_taken_is_harmless(op):
    point = smooth_points(op)[0]
    compiled = mg.compile(lambda p: mg.where(p[0] > 100, lambda: op(*p), p[0]))
    assert compiled(point)[0] == point[0]
    scope = {}
    exec(compiled.source, scope)
    assert scope["value_and_grad"](point)[0] == point[0]


@each_op
def test_gradcheck_passes_every_op(op):
    assert mg.gradcheck(op, smooth_points(op)[0]).passed


def test_native_code_has_every_op():
    table = [(op, arity(op)) for op in ops.TABLE.values()]
    point = [x for op, _ in table for x in smooth_points(op)[0]]

    def every_op(p):
        rest = list(p)
        return mg.sum([op(*[rest.pop(0) for _ in range(count)]) for op, count in table])

    value, slopes = mg.compile(every_op, jit=True).batch([point])
    expected = mg.value_and_grad(every_op)(point)
    assert np.allclose([*value, *slopes[0]], [expected[0], *expected[1]], rtol=1e-11, atol=0)
