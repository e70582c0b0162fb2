import itertools
import math
import pickle
import random
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from random_graphs import SMOOTH, points, programs

import microgrid as mg
from microgrid import Value, ops
from microgrid.checking import GradcheckError, examination


def check(fn, inputs=(), **options):
    return mg.gradcheck(fn, inputs, raise_exception=False, **options)


def statuses(report):
    return [row.status for row in report.rows]


def own(value, slope, name="own"):
    return mg.define_op(name, value, lambda y, x: (slope(x),))


def sine(factor, name="own"):
    return own(math.sin, lambda x: factor * math.cos(x), name)


def logistic(x):
    return 1 / (1 + math.exp(-x))


def gelu_slope(x):
    return math.erfc(-x / math.sqrt(2)) / 2 + x * math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def softmax_first(scores):
    top = max(score.data for score in scores)
    powers = [(score - top).exp() for score in scores]
    return powers[0] / mg.sum(powers)


sizes = st.builds(lambda m, e: m * 10.0**e, st.floats(-10, 10), st.integers(-30, 30))


# No false alarms


@pytest.mark.parametrize(
    ("fn", "x"),
    [
        (mg.relu, 5e-7),
        (mg.relu, -5e-7),
        (lambda x: mg.relu(x - 1), 1 + 5e-7),
        (lambda x: x * x, 1e12),
        (lambda x: x * x, 0),
        (lambda x: x**3, 0),
        (mg.cos, math.pi),
        (mg.cos, 1e-300),
        (mg.exp, 709.78),
        (mg.log, 1e-7),
        (mg.log, 1e-300),
        (lambda x: mg.log(1 - x), 1 - 1e-12),
        (lambda x: x**1.5, 0),
        (lambda x: x**1.1, 0),
        (lambda x: 1 / (x - 1), 1 + 1e-9),
        (mg.tanh, 20),
        (mg.tanh, 355),
        (mg.sigmoid, -710),
        (mg.softplus, 1000),
        (lambda x: 1e20 + x, 1),
        (lambda x: (x + 1e12) - 1e12, 0.3),
        (lambda x: mg.sin(1e9 * x), 1),
        (lambda x: mg.sin(1e9 * x), 0),
        (lambda x: mg.sin(1 / x), 1e-4),
        (lambda x: x + 1e-9 * mg.sin(1e9 * x), 0.5),
        (mg.sin, 1e17),
        (mg.tan, -2.159829205852804e40),
        (mg.sign, 1e-9),
        (lambda x: mg.where(x > 0, x, 0), -1),
        (lambda x: 3.0, 1),
        (mg.grad(mg.grad(mg.tanh)), 0.3),
        (mg.gate(lambda x: x * mg.sin(x)), 2),
    ],
)
def test_right_gradients_pass(fn, x):
    assert statuses(mg.gradcheck(fn, [x])) == ["ok"]


@pytest.mark.parametrize(
    ("value", "slope", "xs"),
    [
        (lambda x: math.log(1 + math.exp(x)), logistic, range(-60, 60, 3)),
        (lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2, gelu_slope, np.arange(-12, 9, 0.3)),
        (lambda x: 1 - math.cos(x), math.sin, np.logspace(-12, 0, 25)),
        (lambda x: float(np.sin(np.float32(x))), math.cos, np.arange(-3, 3, 0.2)),
        (lambda x: float(np.tanh(np.float32(x))), lambda x: math.cosh(x) ** -2, range(-15, 15)),
        (math.erf, lambda x: 2 * math.exp(-x * x) / math.sqrt(math.pi), range(-30, 30)),
        (math.asin, lambda x: 1 / math.sqrt(1 - x * x), [0, 0.5, 1 - 1e-9, -1 + 1e-14]),
        (math.floor, lambda x: 0, [0.5, 0.999999, -7.2, 1e9 + 0.5]),
        (lambda x: 1e12 + 1e-6 * x, lambda x: 1e-6, [0, 1, 1e6]),
    ],
)
def test_right_rules_pass_even_where_their_value_rounds_badly(value, slope, xs):
    op = own(value, slope)
    for x in xs:
        assert mg.gradcheck(lambda x: 2 * op(x), [x])


@given(programs(), st.one_of(points, st.tuples(sizes, sizes, sizes)))
def test_no_false_alarm_on_random_graphs_at_any_scale(program, point):
    value, grads = mg.value_and_grad(lambda p: program(*p))(point)
    assume(np.isfinite([value, *grads]).all())
    assert mg.gradcheck(program, point)


@given(programs(SMOOTH), points)
def test_the_numeric_column_is_the_true_derivative(program, point):
    numeric = mg.gradcheck(program, point).rows[0].numeric
    assume(not math.isnan(numeric))
    assert numeric == pytest.approx(program.exact_derivative(point, (1, 0, 0)), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("scores", [[1, 2, 3], [50, 0], [0, 50], [1000, 0], [2, 2], [30, 1, 2]])
def test_a_shift_by_data_that_cancels_is_no_dropped_gradient(scores):
    assert mg.gradcheck(softmax_first, [scores])


def test_a_gradient_lost_in_rounding_says_how_it_was_confirmed():
    (row,) = mg.gradcheck(lambda x: 1e20 + x.sin(), [1]).rows
    assert (row.status, row.remark) == ("ok", "op by op")


def test_a_coarse_difference_is_shown_if_it_is_near():
    (row,) = mg.gradcheck(lambda x: (x.sin() + 1e12) - 1e12, [1]).rows
    assert (row.remark, row.numeric) == ("op by op", pytest.approx(math.cos(1), rel=0.1))


# Kinks


@pytest.mark.parametrize(
    ("fn", "x", "sides"),
    [
        (mg.relu, 0, (0, 1)),
        (abs, 0, (-1, 1)),
        (lambda x: mg.maximum(x * x, 4), 2, (0, 4)),
        (lambda x: 1e-9 * mg.leaky_relu(x - 1e6), 1e6, (1e-10, 1e-9)),
        (lambda x: x if x > 1 else 3 * x - 2, 1, (3, 1)),
        (own(lambda x: max(-x, x * x), lambda x: 2 * x if x > 0 else -1), 0, (-1, 0)),
        (mg.sign, 0, (math.inf, math.inf)),
        (lambda x: mg.where(x > 1, x + 1, x), 1, (1, math.inf)),
        (mg.sqrt, 0, (math.nan, math.inf)),
    ],
)
def test_kinks_and_jumps_pass_and_are_reported(fn, x, sides):
    report = mg.gradcheck(fn, [x])
    assert statuses(report) == ["kink"]
    assert "1 at a kink" in str(report)
    assert report.rows[0].sides == pytest.approx(sides, rel=1e-4, abs=0, nan_ok=True)


def test_a_near_tie_passes_however_few_floats_lie_between():
    for floats in range(-100, 100, 3):
        assert mg.gradcheck(mg.maximum, [470613.35, 470613.35 + floats * math.ulp(470613.35)])


def through_relus(x):
    return mg.relu(x) - mg.relu(-x)


STRICT_MAX = mg.define_op("strict_max", max, lambda y, a, b: (float(a > b), float(b > a)))


@pytest.mark.parametrize("padding", [0, 30])
@pytest.mark.parametrize("offset", [0, 1, 1e20])
@pytest.mark.parametrize(
    ("fn", "slope", "culprit"),
    [
        (lambda s: mg.relu(s) - s + mg.log(1 + mg.exp(-abs(s))), -0.5, "abs(0)"),
        (through_relus, 1, "relu(0)"),
        (lambda x: 1e-20 * through_relus(x), 1e-20, "relu(0)"),
        (lambda x: through_relus((x + 1e20) - 1e20), 1, "relu(0)"),
        (lambda x: through_relus(through_relus(x) + x), 2, "relu(0)"),
        (lambda x: mg.maximum(x, 0) - mg.relu(x) + x * x, 0, "maximum(0, 0)"),
        (lambda x: STRICT_MAX(x + 1, x + 1), 1, "strict_max(1, 1)"),
        (lambda x: mg.sign(x) * abs(x), 1, "sign(0)"),
        (lambda x: mg.where(x > 0, x, 0) + mg.where(x < 0, x, 0), 1, "branch"),
        (lambda x: (x > 0) * x + (x < 0) * x, 1, "branch"),
        (lambda x: mg.where(x == 0, 1, lambda: (mg.exp(x) - 1) / x), 0.5, "branch"),
    ],
)
def test_a_smooth_function_fails_if_its_conventions_do_not_add_up(
    fn, slope, culprit, offset, padding
):
    report = check(lambda x, rest: offset + fn(x) + mg.sum(rest), [0, [1] * padding])
    assert statuses(report) == ["wrong"] + ["ok"] * padding
    assert report.rows[0].numeric == pytest.approx(slope, rel=1e-3, abs=0)
    assert report.wrong_ops == ()
    assert culprit in report.notes[0]


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: mg.maximum(x, x),
        lambda x: mg.maximum(x, 0) + mg.minimum(x, 0),
        lambda x: x * abs(x),
        lambda x: mg.relu(x) ** 2,
        lambda x: through_relus(0.1 * x + 0.2 * x - 0.3 * x),
        lambda x: mg.where(x > 0, x, mg.sin(x)),
        lambda x: mg.where(x > 0, x * x, 0),
        lambda x: mg.where(x == 0, x / 2, lambda: (1 - mg.cos(x)) / x),
        lambda x: mg.where(x == 0, 1 + x / 2, lambda: (mg.exp(x) - 1) / x),
        lambda x: mg.where(abs(x) < 1e-7, 0, x),
    ],
)
def test_conventions_that_add_up_are_ok(fn):
    assert statuses(check(fn, [0])) == ["ok"]


def test_a_jump_that_rounding_hides_is_still_a_jump():
    assert check(lambda x: 1e20 + mg.sign(x) + through_relus(x), [0]).kinks == ("x",)


def test_kinks_may_cancel_in_one_input_and_not_in_another():
    report = check(lambda x, y: mg.relu(x + y) - mg.relu(-x), [0, 0])
    assert statuses(report) == ["wrong", "kink"]


PIECES = {
    "add": lambda m, a, b: a + b,
    "sub": lambda m, a, b: a - b,
    "mul": lambda m, a, b: a * b,
    "neg": lambda m, a, b: -a,
    "abs": lambda m, a, b: abs(a),
    "relu": lambda m, a, b: m.relu(a),
    "maximum": lambda m, a, b: m.maximum(a, b),
    "relus": lambda m, a, b: m.relu(a) - m.relu(-a),
    "masks": lambda m, a, b: m.where(a > 0, a, 0 * a) + m.where(a < 0, a, 0 * a),
    "where": lambda m, a, b: m.where(a > b, a, b),
}
EXACT = SimpleNamespace(
    relu=lambda a: max(a, 0), maximum=max, where=lambda condition, a, b: a if condition else b
)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from(list(PIECES)), *[st.integers(0, 9)] * 2), max_size=6),
    st.tuples(*[st.sampled_from([0, 0, 1, -1])] * 3),
    st.sampled_from([0, 10**20]),
    st.sampled_from([1, 24]),
)
def test_verdicts_at_kinks_match_exact_one_sided_slopes(moves, point, offset, many):
    def fn(x, y, z, m=mg):
        results = [x, y, z]
        for name, i, j in moves:
            a, b = results[-1 - i % len(results)], results[j % len(results)]
            results.append(PIECES[name](m, a, b))
        return offset + (results[-1] + results[len(results) // 2])

    def exact_slope(i, step):
        moved = [x + step * (i == j) for j, x in enumerate(point)]
        return round((fn(*moved, m=EXACT) - fn(*point, m=EXACT)) / step, 9)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(examination, "MANY_INPUTS", many)
        rows = check(fn, point).rows
    for i, row in enumerate(rows):
        left, right = (exact_slope(i, Fraction(side, 10**30)) for side in (-1, 1))
        if left != right:
            assert row.status in ("kink", "ok")
        else:
            assert row.status == ("ok" if row.analytic == left else "wrong")


@pytest.mark.parametrize("slope", [lambda x: 5 if x == 0 else x > 0, lambda x: 2 * (x > 0)])
def test_a_rule_must_be_right_at_its_kink_and_beside_it(slope):
    assert check(own(lambda x: max(x, 0), slope), [0]).wrong_ops == ("own",)


# No false passes


@pytest.mark.parametrize("factor", [-1, 0, 2, 1.01, 1.0001, 0.99999])
@pytest.mark.parametrize("size", [1e-30, 1e-6, 1, 1e12])
def test_a_slightly_wrong_rule_is_named_at_any_size(size, factor):
    op = own(lambda x: size * math.sin(x), lambda x: factor * size * math.cos(x))
    report = check(lambda x: mg.exp(x) + op(x), [0.7])
    assert not report
    assert report.wrong_ops == ("own",)


@given(programs(), points, st.sampled_from([-1, 1.001]))
def test_a_wrong_op_is_found_in_any_graph(program, point, factor):
    op = own(math.exp, lambda x: factor * math.exp(x))
    assert check(lambda x, y, z: op(mg.tanh(program(x, y, z) + x)), point).wrong_ops == ("own",)


@pytest.mark.parametrize(
    "hide",
    [
        lambda v: 1e-30 * v,
        lambda v: 0 * v,
        lambda v: 1e20 + v,
        lambda v: mg.relu(v - 5),
        lambda v: mg.relu(v - math.sin(1)),
        lambda v: mg.tanh(v + 400),
        lambda v: v - v,
    ],
)
def test_a_wrong_op_cannot_hide(hide):
    op = sine(-1)
    report = check(lambda x, y: hide(op(x)) + y, [1, 2])
    assert report.wrong_ops == ("own",)
    assert statuses(report) == ["wrong", "ok"]


@pytest.mark.parametrize(
    ("value", "slope", "x"),
    [
        (math.tanh, lambda x: -(math.cosh(x) ** -2), 25),
        (math.tanh, lambda x: 0, 25),
        (lambda x: min(x, 6), lambda x: 0 if x > 6 else 1 if x > 2 else 2, 9),
        (logistic, lambda x: logistic(x), -1),
        (lambda x: x * x, lambda x: 2 * x if x else 1, 0),
        (lambda x: x * x, lambda x: math.nan, 1),
        (lambda x: x * x, lambda x: math.inf, 1),
        (lambda x: 1e12 + 1e-6 * x, lambda x: -1e-6, 1),
        (math.log, lambda x: 1.001 / x, 1e-7),
        (lambda x: x * x, lambda x: 2.001 * x, 1e12),
        (lambda x: float(np.sin(np.float32(x))), math.sin, 0.3),
        (lambda x: math.sin(1e6 * x), lambda x: math.cos(1e6 * x), 0.3),
        (round, lambda x: 1, 0.3),
    ],
)
def test_wrong_rules_in_awkward_places_are_named(value, slope, x):
    assert check(own(value, slope), [x]).wrong_ops == ("own",)


def test_two_wrong_ops_that_cancel_are_both_named():
    first, second = sine(-1, "first"), sine(-1, "second")
    assert check(lambda x: second(first(x)), [0.5]).wrong_ops == ("first", "second")


def test_the_wrong_operand_is_named_even_inside_a_gate():
    op = mg.define_op("ratio", lambda a, b: a / b, lambda y, a, b: (1 / b, y / b))
    report = check(mg.gate(lambda a, b: op(a, b).tanh()), [1, 2])
    assert statuses(report) == ["ok", "wrong"]
    assert report.notes == (
        "At ratio(1, 2) the rule gives 0.25 for operand 2, but the slope of its value is -0.25: "
        "the sign is flipped.",
    )


def test_the_table_of_ops_is_not_taken_on_trust(monkeypatch):
    monkeypatch.setattr(ops.tanh, "partials", lambda y, x: (1 - y,))
    assert check(lambda x: mg.tanh(x).exp(), [0.5]).wrong_ops == ("tanh",)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * x.data,
        lambda x: x * x.detach(),
        lambda x: Value(math.exp(x.item())),
        lambda x: math.exp(x.data),
        lambda x: 1e20 + x * x.data,
        lambda x: 1e-20 * x * x.data,
        lambda x: mg.relu(x - 2) + 0.5 * x.detach(),
    ],
)
def test_a_dropped_gradient_is_found_and_no_op_is_blamed(fn):
    report = check(fn, [2])
    assert (statuses(report), report.wrong_ops) == (["wrong"], ())
    assert ".detach()" in str(report)


def test_a_branch_for_one_point_with_the_wrong_slope_fails():
    report = check(lambda x: mg.where(x == 0, 0, lambda: mg.sin(x) / 2), [0])
    assert statuses(report) == ["wrong"]
    assert report.rows[0].numeric == pytest.approx(0.5)
    assert not check(lambda x: mg.where(x == 0, 1, lambda: mg.expm1(x) / x), [0])


def test_editing_data_midway_fails():
    assert statuses(check(edited, [3])) == ["wrong"]


def test_a_check_that_cannot_tell_does_not_pass():
    with pytest.raises(GradcheckError, match="could not tell"):
        mg.gradcheck(own(lambda x: 1e20 + math.sin(x), math.cos), [1])


@pytest.mark.parametrize(
    ("fn", "x", "culprit"),
    [
        (lambda x: mg.sqrt(x * x), 0, "local gradient of sqrt(0)"),
        (lambda x: 1 / (1 + mg.exp(x)), 1000, "value of exp(1000)"),
        (lambda x: x * math.nan, 1, "value of mul(1, nan)"),
        (mg.exp, 1000, "value of exp(1000)"),
    ],
)
def test_numbers_that_are_not_finite_fail_and_are_traced(fn, x, culprit):
    report = check(fn, [x])
    assert not report
    assert culprit in str(report)


def test_a_random_function_is_called_random_and_no_op_is_blamed():
    noise = random.Random(0)
    report = check(lambda x: x * noise.random(), [1])
    assert (statuses(report), report.wrong_ops) == (["unsure"], ())
    assert "different values" in str(report)


# Inputs


def test_inputs_of_every_shape_are_named_by_place():
    def fn(a, row, matrix, v):
        return a * row[1] + (matrix * matrix).sum() * v + row.pop()

    report = mg.gradcheck(fn, [np.int64(2), [3, 4], np.array([[5.0], [6.0]]), Value(1, "scale")])
    found = {row.name: row.analytic for row in report.rows}
    names = ["a", "row[0]", "row[1]", "matrix[0][0]", "matrix[1][0]", "scale"]
    assert found == dict(zip(names, [4, 0, 3, 10, 12, 61], strict=True))


def test_a_gradient_inside_the_function_is_checked_as_backward_gives_it():
    w = Value(3.0)
    (row,) = mg.gradcheck(lambda: (mg.grad(lambda t: w * t * t)(1.0) + w) ** 2, wrt=w).rows
    ((mg.grad(lambda t: w * t * t)(1.0) + w) ** 2).backward()
    assert row.analytic == w.grad == 54


@pytest.mark.parametrize("point", [np.ones(500), np.linspace(-2, 2, 500)])
def test_rosenbrock_takes_a_few_calls_even_at_its_minimum(point):
    calls = []

    def rosenbrock(xs):
        calls.append(1)
        return mg.sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in itertools.pairwise(xs))

    assert statuses(mg.gradcheck(rosenbrock, [point])) == ["ok"] * 500
    assert len(calls) <= 6


def test_one_input_at_a_branch_does_not_slow_the_rest():
    calls = []

    def fn(xs):
        calls.append(1)
        return mg.sum(x * x for x in xs) + max(xs[70], 1)

    assert mg.gradcheck(fn, [np.ones(500)]).kinks == ("xs[70]",)
    assert len(calls) < 100


def test_a_lone_number_and_a_dict_serve_as_inputs():
    assert mg.gradcheck(lambda x: x * x, 3).rows[0].analytic == 6
    assert mg.gradcheck(lambda w, x: w * x, {"x": 3, "w": 5}).rows[0].analytic == 5


@pytest.mark.parametrize("activation", ["relu", "tanh", "prelu"])
def test_every_parameter_of_a_network_is_checked(activation):
    model = mg.nn.MLP(2, [4, 4, 1], activation=activation, seed=1)
    report = mg.gradcheck(lambda x: (model(x) - 1) ** 2, [[0.5, -1]], wrt=model.parameters())
    assert len(report.rows) == 2 + len(model.parameters())
    assert len(str(report).splitlines()) < 32


@pytest.mark.parametrize(("count", "most"), [(20, 2 * 20 + 7), (600, 8)])
@pytest.mark.parametrize("op", [mg.sin, mg.relu])
def test_few_inputs_cost_two_calls_each_and_many_cost_none(op, count, most):
    calls, xs = [], np.linspace(-1, 1, count)

    def fn(xs):
        calls.append(1)
        return 1 + mg.sum(op(x) for x in xs)

    report = mg.gradcheck(fn, [xs])
    assert len(calls) <= most
    slopes = np.cos(xs) if op is mg.sin else 1.0 * (xs > 0)
    assert [row.numeric for row in report.rows] == pytest.approx(slopes, rel=1e-5)


@pytest.mark.parametrize(("op", "most"), [(sine(2), 8), (lambda x: x * x.data, 4 * 50 + 9)])
def test_a_failure_with_a_known_cause_needs_no_search_for_steps(op, most):
    calls = []

    def fn(xs):
        calls.append(1)
        return mg.sum(op(x) for x in xs)

    assert statuses(check(fn, [np.linspace(0.1, 1, 50)])) == ["wrong"] * 50
    assert len(calls) <= most


def edited(x):
    y = 2 * x
    y.data = y.data**2
    return y + 1


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (lambda a, b: edited(a) + b, ["wrong", "ok"]),
        (lambda a, b: a + b + 1e-4 * (a.data - b.data), ["wrong", "wrong"]),
        (lambda a, b: 1e-7 * a * a.data + b, ["wrong", "ok"]),
        (lambda a, b: max(a, b), ["kink", "kink"]),
        (lambda a, b: a + (b if b >= 1 else 2 * b - 1), ["ok", "kink"]),
        (lambda a, b: mg.sqrt(a - 1) + b, ["kink", "ok"]),
        # On arrays this value would mix the nodes of one op.
        (lambda a, b: own(lambda x: x * np.linalg.norm(x), lambda x: 2 * x)(a) + b, ["ok", "ok"]),
    ],
)
def test_the_graph_hides_nothing_that_the_function_does(part, expected):
    report = check(lambda a, b, xs: part(a, b) + mg.sum(map(mg.sin, xs)), [1, 1, [0.5] * 40])
    assert statuses(report) == expected + ["ok"] * 40


@given(programs(), points, st.sampled_from([0, 1e-3]))
def test_the_graph_gives_the_verdict_that_calls_give(program, point, dropped):
    def fn(x, y, z):
        return program(x, y, z) + dropped * y.data

    by_calls = statuses(check(fn, point))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(examination, "MANY_INPUTS", 1)
        assert statuses(check(fn, point)) == by_calls


def test_an_op_lends_its_operands_names_to_the_rows():
    op = mg.define_op("atan2", math.atan2, lambda y, up, along: (along / 5, -up / 5))
    assert [row.name for row in mg.gradcheck(op, [1, 2]).rows] == ["up", "along"]


def test_a_value_that_is_both_passed_and_captured_is_one_input():
    w = Value(3.0)
    (row,) = mg.gradcheck(lambda v: v * w, [w], wrt=[w]).rows
    assert row.numeric == pytest.approx(6)


@pytest.mark.parametrize("fail_at", [1, 2, 4, 5, 99])
def test_data_and_grad_are_left_as_they_were(fail_at):
    w, x = mg.variables(w=0.1, x=0.7)
    w.grad, x.grad, calls = 5.0, 6.0, []

    def fn(x):
        calls.append(1)
        (w * x).backward()
        if len(calls) == fail_at:
            raise KeyboardInterrupt
        return w * x

    try:
        mg.gradcheck(fn, [x], wrt=w)
    except KeyboardInterrupt:
        assert len(calls) == fail_at
    assert (w.data, w.grad, x.data, x.grad) == (0.1, 5, 0.7, 6)


def test_misuse_is_an_error_that_says_what_to_do():
    w, other = mg.variables(w=1, other=2)
    early = w * 2
    for error, message, fn, inputs, wrt in [
        (ValueError, "nothing to check", lambda: w, (), ()),
        (ValueError, "nothing to check", lambda xs: w, [[]], ()),
        (ValueError, "another model", lambda: w * 2, (), [other]),
        (ValueError, "compute it inside", lambda: early * 3, (), [w]),
        (ValueError, "x is nan", lambda x: x, [math.nan], ()),
        (TypeError, "needs a function", early, (), [w]),
        (TypeError, "output of an op", lambda: w, (), [early]),
        (TypeError, "wrt takes leaf Values", lambda: w, (), mg.nn.Neuron(2)),
        (TypeError, "go in wrt=", lambda: w, [w], ()),
        (TypeError, "vector is one entry", lambda xs: xs[0], np.ones(2), ()),
        (TypeError, "real number", lambda x: x, ["3"], ()),
        (TypeError, "one Value", lambda x: None, [1], ()),
        (TypeError, "set or a dict", lambda x: 2 * x if x in {1, 2} else x, [1], ()),
        (TypeError, "plain numbers", lambda x: [x, x + isinstance(x, float)], [1], ()),
        (mg.DomainError, "log", mg.log, [-1], ()),
    ]:
        with pytest.raises(error, match=message):
            mg.gradcheck(fn, inputs, wrt=wrt, raise_exception=False)


# The report


def test_a_failure_is_an_assertion_that_holds_the_table():
    cube = own(lambda x: x**3, lambda x: 2 * x**2, "cube")
    with pytest.raises(AssertionError) as caught:
        mg.gradcheck(lambda x: cube(x) + x, [2])
    lines = str(pickle.loads(pickle.dumps(caught.value))).splitlines()
    assert lines[0] == "gradcheck failed: wrong local gradient in 'cube'"
    assert lines[2].split() == ["x", "2", "9", "13", "WRONG"]
    assert caught.value.report.wrong_ops == ("cube",)


def test_a_long_table_shows_its_failures_first():
    op = sine(2)
    report = check(lambda xs: mg.sum(xs) + op(xs[-1]), [[1.0] * 50])
    assert str(report).splitlines()[2].startswith("  xs[49]")


def test_labels_stay_text_in_a_notebook():
    page = check(sine(2, "<b>op"), [Value(1, "</table>&")])._repr_html_()
    assert "&lt;/table&gt;&amp;" in page
    assert "<b>op" not in page
