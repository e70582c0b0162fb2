import math
import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid import nn

P = [0.2, 0.0, 0.8]
scores = st.lists(st.floats(-30, 30), min_size=3, max_size=3)


def exact_log_softmax(s):
    return [x - mpmath.log(sum(map(mpmath.exp, s))) for x in s]


def exact_binary(s, y):
    return -y * mpmath.log(mpmath.sigmoid(s)) - (1 - y) * mpmath.log(mpmath.sigmoid(-s))


# Each loss, and its definition.
SMOOTH = {
    "softmax": (lambda s: nn.softmax(s)[1], lambda s: mpmath.exp(exact_log_softmax(s)[1])),
    "class": (lambda s: nn.cross_entropy(s, 2), lambda s: -exact_log_softmax(s)[2]),
    "distribution": (
        lambda s: nn.cross_entropy(s, P),
        lambda s: -mpmath.fdot(P, exact_log_softmax(s)),
    ),
    "binary": (
        lambda s: nn.binary_cross_entropy(s, [0, 1, 0.3]),
        lambda s: sum(map(exact_binary, s, [0, 1, 0.3])),
    ),
    "squared": (
        lambda s: nn.squared_error(s, P),
        lambda s: sum((a - b) ** 2 for a, b in zip(s, P)) / 2,
    ),
    "entropy": (
        lambda s: nn.entropy(nn.softmax(s)),
        lambda s: -sum(mpmath.exp(x) * x for x in exact_log_softmax(s)),
    ),
    "kl": (
        lambda s: nn.kl_divergence(P, nn.softmax(s)),
        lambda s: sum(p * (mpmath.log(p) - x) for p, x in zip(P, exact_log_softmax(s)) if p),
    ),
    "l2": (lambda s: nn.l2(s, 0.1), lambda s: 0.05 * mpmath.fdot(s, s)),
}


def derivative(exact, point, orders):
    with mpmath.workdps(40):
        return float(mpmath.diff(lambda *s: exact(s), point, [int(n) for n in orders]))


@pytest.mark.parametrize("name", SMOOTH)
@given(point=scores)
def test_value_and_gradient(name, point):
    loss, exact = SMOOTH[name]
    value, gradient = mg.value_and_grad(loss)(point)
    expected = [derivative(exact, point, orders) for orders in [(0, 0, 0), *np.eye(3)]]
    assert [value, *gradient] == pytest.approx(expected, abs=1e-11)
    assert loss(point) == pytest.approx(value)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("point", [[0.3, -1.2, 2.0], [0.0, 0.0, 0.0]])
def test_second_derivatives_and_pickles(name, point):
    loss, exact = SMOOTH[name]
    expected = [[derivative(exact, point, i + j) for j in np.eye(3)] for i in np.eye(3)]
    assert mg.hessian(loss)(point) == pytest.approx(np.array(expected), abs=1e-12)
    root = loss([mg.Value(x) for x in point])
    assert pickle.loads(pickle.dumps(root)).local_grads == root.local_grads


@pytest.mark.parametrize(
    ("loss", "point", "value", "gradient"),
    [
        (lambda s: nn.cross_entropy(s, 1), [1000, 0], 1000, [1, -1]),
        (lambda s: nn.cross_entropy(s, 0), [1e17, 1e17], math.log(2), [-0.5, 0.5]),
        (lambda s: nn.cross_entropy(s, [1, 0]), [0, -math.inf], 0, [0, 0]),
        (lambda s: nn.binary_cross_entropy(s, [0, 0]), [1e300, -1e300], 1e300, [1, 0]),
        (lambda s: nn.entropy(nn.softmax(s)), [1000, 0], 0, [0, 0]),
        (lambda s: nn.entropy(nn.softmax(s)), [720, 0], 0, [0, 0]),
        (lambda s: nn.hinge(s, 0), [3.2, 5.1, -1.7], 2.9, [-1, 1, 0]),
        (lambda s: nn.hinge(s, 0), [10, 9, 9], 0, [0, 0, 0]),
        (lambda s: nn.hinge(s, 0), [1e17, 1e17], 1, [-1, 1]),
        (lambda s: nn.hinge(s[0], -1), [0.5], 1.5, [1]),
    ],
)
def test_extremes_and_kinks(loss, point, value, gradient):
    found, slopes = mg.value_and_grad(loss)(point)
    assert [found, *slopes] == pytest.approx([value, *gradient], abs=1e-15, rel=1e-15)


@pytest.mark.parametrize("name", SMOOTH)
def test_losses_compile_and_pass_the_gradient_check(name):
    loss, exact = SMOOTH[name]
    points = [[0.3, -1.2, 2.0], [30.0, 1.0, 1.0], [0.0, 0.0, 0.0]]
    expected = [[derivative(exact, point, orders) for orders in np.eye(3)] for point in points]
    assert mg.compile(loss).batch(points)[1] == pytest.approx(np.array(expected), abs=1e-12)
    assert mg.gradcheck(lambda *s: loss(s), points[0])


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.hinge])
def test_a_class_may_be_an_argument_of_a_compiled_loss(loss):
    compiled, point = mg.compile(loss), [1000.0, 3.0, 999.5]
    for target in (0.0, 2.0, 1):
        assert compiled(point, target)[0] == pytest.approx(loss(point, target))
    with pytest.raises(ValueError, match="from 0 to 2"):
        compiled(point, 3.0)


def test_the_notes_figure_is_in_base_ten():
    loss = nn.cross_entropy([10, 9, 9], 0)
    assert [loss, loss / math.log(10)] == pytest.approx([0.5514, 0.2395], abs=5e-5)


@given(scores, scores)
def test_cross_entropy_is_entropy_plus_kl(s, t):
    p, q = nn.softmax(t), nn.softmax(s)
    assert nn.cross_entropy(s, p) == pytest.approx(nn.entropy(p) + nn.kl_divergence(p, q), abs=1e-9)


def test_kl_is_infinite_where_q_rules_out_what_p_allows():
    assert nn.kl_divergence([1, 0], [mg.Value(0), mg.Value(1)]).data == math.inf


def test_a_loss_adds_no_leaves_of_its_own():
    s = mg.variables(a=1, b=2, c=3)
    for loss, _ in SMOOTH.values():
        assert {node for node in mg.topological_order(loss(s)) if node.op is None} == set(s)


def test_l2_leaves_out_biases_and_slopes_and_counts_a_tie_once():
    model = nn.MLP(2, [1, 1], "prelu")
    first, second = (layer.neurons[0] for layer in model.layers)
    first.w, first.b = [mg.Value(3), mg.Value(4)], mg.Value(9)
    second.w = [first.w[0]]
    assert [nn.l2(part, 2).data for part in (model, model.layers[1], first)] == [25, 9, 25]


@pytest.mark.parametrize("target", [1, 1.0, np.int64(1), np.array(1), mg.Value(1), np.eye(2)[1]])
def test_ways_to_give_a_class(target):
    assert nn.cross_entropy(np.array([1000, 0]), target) == 1000


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.cross_entropy([1, 2], 2), "0 to 1, not 2"),
        (lambda: nn.cross_entropy([1, 2], -1), "0 to 1, not -1"),
        (lambda: nn.cross_entropy([1, 2], "cat"), "not 'cat'"),
        (lambda: nn.hinge([1, 2], 0.5), "whole number"),
        (lambda: nn.cross_entropy(mg.Value(1), 0), "binary_cross_entropy"),
        (lambda: nn.cross_entropy([1, 2], [1, 1]), "not a distribution"),
        (lambda: nn.entropy([1.5, -0.5]), "not a distribution"),
        (lambda: nn.kl_divergence([1, 0], mg.variables(a=2, b=3)), "softmax"),
        (lambda: nn.binary_cross_entropy(1, -1), "from 0 to 1"),
        (lambda: nn.hinge(1, 0), "−1 or 1"),
        (lambda: nn.squared_error([1, 2], 1), "expected 2 target"),
        (lambda: nn.softmax([]), "none"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
