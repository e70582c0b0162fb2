import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from random_graphs import SMOOTH, points, programs

import microgrid as mg
from microgrid import Value


@settings(max_examples=25)
@given(programs(SMOOTH, max_size=6), points)
def test_hessian_matches_mpmath(program, point):
    unit = np.eye(3, dtype=int)
    expected = [[program.exact_derivative(point, (i + j).tolist()) for j in unit] for i in unit]
    assert np.allclose(mg.hessian(lambda p: program(*p))(point), expected, rtol=1e-8, atol=1e-10)


@given(programs(), points)
def test_a_gate_changes_no_number(program, point):
    plain, gated = [Value(x) for x in point], [Value(x) for x in point]
    program(*plain).backward()
    node = mg.gate(lambda x, y: program(x, y, gated[2]))(*gated[:2])
    node.backward()
    assert set(node.inputs) <= set(gated)
    assert [x.grad for x in gated] == pytest.approx([x.grad for x in plain], nan_ok=True)


def test_a_gradient_has_the_shape_of_its_argument():
    def f(scale, vector, matrix):
        return scale * mg.sum(matrix @ vector)

    by_scale, by_vector, by_matrix = mg.grad(f, (0, 1, -1))(2, (1, 3), np.array([[1, 2], [3, 4]]))
    assert (type(by_scale), by_scale) == (float, 22)
    assert (by_vector.dtype, by_vector.tolist()) == (float, [8, 12])
    assert by_matrix.tolist() == [[2, 6], [2, 6]]


def test_other_arguments_pass_through_and_unused_ones_get_zero():
    assert mg.value_and_grad(lambda x, n, *, k: k * x**n)(2, 3, k=5) == (40, 60)
    assert mg.value_and_grad(lambda x: 7)(1) == (7, 0)


def test_nested_derivatives_keep_their_variables_apart():
    assert mg.grad(lambda x: mg.grad(lambda y: x * y)(1.0))(2.0) == 1
    assert mg.grad(lambda x: x * mg.grad(lambda y: x + y)(x))(1.0) == 1
    assert mg.grad(mg.grad(mg.grad(mg.sin)))(0.3) == -math.cos(0.3)
    assert mg.grad(mg.hessian(lambda x: x**4))(2) == 48


def test_the_gradient_at_a_value_is_a_value():
    x = Value(2)
    mg.grad(lambda t: t**3)(x).backward()
    assert x.grad == 12


def test_hessian_in_blocks():
    (aa, ab), (ba, bb) = mg.hessian(lambda a, b: a * a * b[0] + b[1] ** 2, (0, 1))(3, [5, 7])
    assert (aa, ab.tolist(), ba.tolist(), bb.tolist()) == (10, [6, 0], [6, 0], [[0, 0], [0, 2]])


def test_captured_values_are_left_as_they_were():
    w = Value(3)
    w.grad = 9
    assert mg.grad(lambda x: w * x)(2) == 3
    assert (w.data, w.grad) == (3, 9)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: mg.grad(lambda x: [x, x])(1), "one Value"),
        (lambda: mg.grad(lambda x: x, 1)(1), "argnums=1"),
        (lambda: mg.grad(lambda x: x)(x=1), "by position"),
        (lambda: mg.grad(lambda x: x)("1"), "real number"),
        (lambda: mg.define_op("f", 1, 2), "two functions"),
    ],
)
def test_mistakes_are_named(work, message):
    with pytest.raises(TypeError, match=message):
        work()


def test_a_gate_is_one_node_that_still_has_second_derivatives():
    @mg.gate
    def logistic(z):
        return 1 / (Value(1) + mg.exp(-z))

    z = Value(0) + 0
    node = logistic(z)
    assert (node.op.name, node.inputs, node.local_grads) == ("logistic", (z,), (0.25,))
    s = 1 / (1 + math.exp(-1))
    assert mg.hessian(logistic)(1) == pytest.approx(s * (1 - s) * (1 - 2 * s))


def test_a_defined_op_serves_numbers_arrays_and_higher_orders():
    cube = mg.define_op("cube", lambda x: x**3, lambda y, x: (3 * x**2,))
    assert (cube(2), list(cube([1, 2])), mg.hessian(cube)(2)) == (8, [1, 8], 12)
    assert cube(Value(1e200)).data == math.inf


def test_an_op_that_takes_only_floats():
    erf = mg.define_op("erf", math.erf, lambda y, x: 2 / math.sqrt(math.pi) * math.exp(-x * x))
    assert list(erf(np.array([0, 1]))) == [0, math.erf(1)]
    assert mg.grad(erf)(0) == 2 / math.sqrt(math.pi)
    with pytest.raises(TypeError, match="'erf' takes only floats"):
        mg.hessian(erf)(0)


def test_a_reduction_in_a_defined_op_does_not_mix_rows():
    larger = mg.define_op("larger", lambda a, b: np.max([a, b]), lambda y, a, b: (a > b, a < b))
    assert list(larger([1, 5], [3, 2])) == [3, 5]


@pytest.mark.parametrize("root", [lambda x: x**0.5, math.sqrt, np.sqrt])
def test_a_defined_op_has_a_domain_and_infinite_slopes(root):
    op = mg.define_op("root", root, lambda y, x: 0.5 / y)
    assert mg.grad(op)(0) == math.inf
    with pytest.raises(mg.DomainError, match=r"^root\(-1.0\)"):
        op(Value(-1))
    with pytest.raises(mg.DomainError, match=r"row 1: root"):
        op([1, -1])


def test_a_function_may_change_its_argument():
    def doubled_then_sorted(p):
        p *= 2
        p.sort()
        return p[0] ** 2

    point = np.array([5.0, 3.0])
    assert mg.grad(doubled_then_sorted)(point).tolist() == [0, 24]
    assert mg.hessian(doubled_then_sorted)(point).tolist() == [[0, 0], [0, 8]]
    assert point.tolist() == [5, 3]


def test_a_gate_differentiates_through_an_inner_gradient():
    square = mg.gate(lambda x: x * mg.grad(lambda y: x * y)(1.0))
    assert square(Value(3)).local_grads == (6,)


def test_a_defined_op_sees_one_entry_at_a_time():
    def share(a, b):
        return np.exp(a) / np.sum(np.exp([a, b]))

    def shifted(x):
        x -= 1
        return np.where(x > 0, np.log(x), 0)

    assert list(mg.define_op("share", share, lambda y, a, b: (0, 0))(np.zeros(3), 0)) == [0.5] * 3
    op, xs = mg.define_op("shifted", shifted, lambda y, x: 0), np.array([0, 1 + math.e])
    assert (op(0), list(op(xs)), xs[0]) == (0, [0, 1], 0)


def test_equality_in_a_rule_is_by_value_at_every_order():
    def rule(y, a, b):
        return np.array([mg.where(a == b, 2 * a, b), a])

    op = mg.define_op("tie", lambda a, b: a * b, rule)
    assert mg.grad(lambda a: mg.grad(op)(a, a + 0))(1) == 2


def test_elus_hessian_is_symmetric_at_its_kink():
    assert mg.hessian(lambda p: mg.elu(*p))([0, 2]).tolist() == [[2, 1], [1, 0]]


def in_a_thread(fn):
    def threaded(*arguments):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(fn, *arguments).result()

    return threaded


def babylonian_root(x):
    old, new = 0 * x, x
    for _ in range(100):
        if new == old:
            return new
        old, new = new, (new + x / new) / 2
    raise AssertionError("the loop did not end")


@pytest.mark.parametrize("run", [lambda fn: fn, in_a_thread])
@pytest.mark.parametrize(
    ("fn", "point", "value", "slope"),
    [
        (lambda p: mg.where(p[0] == p[1], 10 * p[0], p[0] * p[1]), [3, 3], 30, [10, 0]),
        (lambda p: p[0] * p[1] if p[0] != p[1] else 10 * p[0], [3, 3], 30, [10, 0]),
        (lambda v: np.sum(v[v == np.max(v)]), np.array([7, 7, 1]), 14, [1, 1, 0]),
        (lambda p: p.count(p[0]) * p[2], [7, 7, 1], 2, [0, 0, 2]),
        (babylonian_root, 16, 4, 0.125),
        (lambda x: x**3 if np.isscalar(x) else np.sum(x), 2, 8, 12),
    ],
)
def test_a_function_means_what_it_does_on_numbers(fn, point, value, slope, run):
    found = mg.value_and_grad(run(fn))(point)
    assert fn(point) == found[0] == value
    assert found[1] == pytest.approx(slope)


def test_a_lookup_that_would_miss_an_equal_number_is_refused():
    with pytest.raises(TypeError, match="set or a dict"):
        mg.grad(lambda x: x * {3.0: 10}.get(x, 1))(3.0)
    assert mg.grad(lambda x: x * (10 if x in (2, 3) else 1))(3.0) == 10


@pytest.mark.parametrize(
    "key",
    [lambda x: 2 * x, lambda x: Value(2) * x, lambda x: mg.dot([2], [x]), lambda x: abs(x) + 1],
)
@pytest.mark.parametrize(
    "differentiate",
    [mg.grad, mg.hessian, lambda f: mg.grad(mg.grad(f)), lambda f: lambda x: mg.gradcheck(f, [x])],
)
def test_so_is_a_lookup_of_what_is_made_from_an_argument(key, differentiate):
    with pytest.raises(TypeError, match="set or a dict"):
        differentiate(lambda x: x * {2.0: 5}.get(key(x), 1))(1.0)
    assert type(Value(1) + 1) is Value


def test_values_that_stand_for_no_number_are_still_keys():
    w, kept = Value(3), []

    def f(x):
        kept.append(x + 1)
        doubled = 2 * w
        return x * {doubled: 5}[doubled] * w

    value, slope = mg.value_and_grad(f)(1.0)
    assert (type(value), type(slope), slope.data) == (Value, Value, 15)
    assert kept[0] in set(kept)
    assert type(pickle.loads(pickle.dumps(kept[0]))) is Value
    assert mg.grad(lambda x: x * len({x + 1, x + 2}))(w).data == 2


def test_a_result_keeps_its_tie_to_a_value_from_outside():
    w = Value(3)
    ((mg.grad(lambda t: w * t * t)(1.0) + w) ** 2).backward()  # (3w)²
    assert w.grad == 54
    value, slopes = mg.value_and_grad(lambda p: w * p[0] * p[1])([2, 5])
    curvature = mg.hessian(lambda p: w * p[0] * p[1])([2, 5])
    assert (value.data, slopes.data.tolist()) == (30, [15, 6])
    assert curvature.data.tolist() == [[0, 3], [3, 0]]
    w.grad = 0
    (value + slopes[0] + curvature[0, 1]).backward()
    assert w.grad == 10 + 5 + 1
    assert type(mg.grad(lambda t: Value(2) * w.detach() * t)(1.0)) is float


def test_derivatives_nest_through_a_worker_thread():
    cube = mg.gate(lambda t: t**3)
    assert mg.grad(in_a_thread(lambda x: x * mg.grad(lambda y: x * y)(1.0)))(3.0) == 6
    assert mg.hessian(in_a_thread(cube))(2.0) == 12


def test_a_neuron_tells_a_new_weight_from_an_equal_one():
    neuron = mg.nn.Neuron(1, activation=None)

    def output(w):
        neuron.w = [w]
        return neuron([5]) - neuron.b

    assert [mg.grad(output)(2.0) for _ in range(2)] == [5, 5]


def test_grad_of_a_value_as_in_pytorch_is_refused():
    x = mg.Value(2.0)
    with pytest.raises(TypeError, match=r"grad\(f\)\(x\)"):
        mg.grad(x * x, x)
