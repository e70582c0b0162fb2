"""`gradcheck` on backward passes written in NumPy, on several outputs, and on a network's rows."""

import itertools

import numpy as np
import numpy_layers as layers
import pytest
import student_layers
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid.checking import GradcheckError

DTYPES = [np.float64, np.float32]


def normal(*shape, dtype=float):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def check(fn, inputs, backward=None):
    return mg.gradcheck(fn, inputs, backward, raise_exception=False)


def causes(report):
    return {row.name: row.remark for row in report.rows if row.status == "wrong"}


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layer", layers.LAYERS)
def test_a_correct_layer_passes(layer, dtype):
    assert all(layers.check(layer, seed, dtype) for seed in range(4))


@pytest.mark.parametrize("layer", layers.LAYERS)
def test_so_does_one_that_rounds_to_float32_inside(layer):
    forward, backward = layers.passes(layer)

    def rounded(*inputs):
        return forward(
            *(np.float32(x) if getattr(x, "dtype", 0) == np.float64 else x for x in inputs)
        )

    for seed in range(3):
        inputs = layers.inputs_of(layer, seed, np.float32)
        assert check(rounded, inputs, backward)


@pytest.mark.parametrize("bug", layers.BUGS, ids=str)
def test_a_planted_bug_is_given_its_cause(bug):
    is_nameless = not bug.causes or bug.old == "dx -= normal"  # a path that no output shows
    assert set(layers.tally([bug], [1])) == {"no cause" if is_nameless else "its cause"}


@pytest.mark.parametrize("bug", layers.FURTHER_BUGS, ids=str)
def test_a_further_bug_is_caught_and_not_misnamed(bug):
    assert layers.outcome(bug, 1, float) in ("its cause", "no cause")


def test_a_factor_is_said_to_be_the_batch_size():
    report = layers.check("softmax_loss", 0, float, "dx / len(y)", "dx")
    count = len(layers.inputs_of("softmax_loss", 0, float)[1])
    assert f"too large by a factor of {count}, the batch size" in report.notes[0]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.integers(0, 49), st.sampled_from(DTYPES))
def test_one_wrong_entry_of_thousands_is_found_in_few_calls(i, j, dtype):
    x, calls = normal(64, 100, dtype=dtype), []

    def forward(w):
        calls.append(w)
        return x @ w

    def backward(dout, w):
        dw = x.T @ dout
        dw[i, j] += dout[0, 0]
        return dw

    (row,) = check(forward, [normal(100, 50, dtype=dtype)], backward).rows
    assert (row.entries, row.remark) == (((i, j),), "")
    assert len(calls) < 500


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("scale", [1e-5, 1e-2, 3])
def test_a_dict_of_parameters_at_any_scale(scale, dtype):
    x, y = normal(8, 5, dtype=dtype), np.arange(8) % 3
    parameters = {"W1": scale * normal(5, 6, dtype=dtype), "W2": scale * normal(6, 3, dtype=dtype)}
    parameters["b1"] = np.zeros(6, dtype)

    def forward(p):
        h = np.maximum(x @ p["W1"] + p["b1"], 0)
        loss, cache = layers.softmax_loss(h @ p["W2"], y)
        return loss, (p, h, cache)

    def backward(dout, cache, factor=1):
        p, h, cache = cache
        dscores, _ = layers.softmax_loss_backward(dout, cache)
        dh = dscores @ p["W2"].T * (h > 0)
        return {"W1": factor * x.T @ dh, "b1": dh.sum(0), "W2": h.T @ dscores}

    assert check(forward, [parameters], backward)
    report = check(forward, [parameters], lambda dout, cache: backward(dout, cache, 1.1))
    assert causes(report) == {"p['W1']": "factor"}


@pytest.mark.parametrize(
    ("fn", "inputs", "backward"),
    [
        (lambda x, y: x * y, [2, 3], lambda up, x, y: (up * y, up * x)),
        (lambda x, y: x * y, {"x": 2.0, "y": [1, 2]}, lambda up, x, y: {"y": up * x, "x": up @ y}),
        (lambda x, ids: x[ids], [[1.0, 2.0], [1]], lambda up, x, ids: np.array([0, up[0]])),
        (lambda x, ids: x[ids], [[1.0, 2.0], [1]], lambda up, x, ids: ([0, up[0]], 0 * ids)),
        (lambda x, m: x * m, [normal(3), normal(3) > 0], lambda up, x, m: (up * m, None)),
        (lambda p: p[0][0] * p[0][1], [[(2.0, 3.0)]], lambda up, p: [(up * 3, up * 2)]),
        (lambda p: p[0][p[1]], [(normal(2), np.arange(2))], lambda up, p: (up, None)),
        (lambda x: (x * x, -x), [normal(3)], lambda up, x: 2 * x * up[0] - up[1]),
        (lambda x: x**3, [np.zeros(30)], lambda up, x: 3 * x * x * up),
        (np.log, [np.logspace(-8, 0, 20)], lambda up, x: up / x),
        (np.tanh, [20 * normal(20)], lambda up, x: up * (1 - np.tanh(x) ** 2)),
    ],
)
def test_inputs_and_gradients_as_people_write_them(fn, inputs, backward):
    assert check(fn, inputs, backward)


def test_the_code_sees_no_value_and_the_inputs_stay_as_they_were():
    def forward(x, k):
        assert (x.dtype, type(k)) == (float, float)
        x *= k
        return x

    x = np.array([1.0, 2.0])
    for given_x in (x, mg.array(x)):
        report = check(forward, [given_x, mg.Value(3)], lambda up, x, k: (up * k, up @ x))
        assert causes(report) == {"x": "in place"}
    assert x.tolist() == [1, 2]


def test_a_kink_is_no_fault_unless_the_rule_fits_neither_side():
    x = np.maximum(normal(5, 5), 0)
    for at_zero in (0, 0.5, 1):
        slopes = np.where(x > 0, 1, at_zero)
        report = check(lambda x: np.maximum(x, 0), [x], lambda up, x, s=slopes: up * s)
        assert report and report.kinks == ("x",)
        assert report.rows[0].entries == tuple(zip(*np.nonzero(x == 0)))
    assert not check(lambda x: np.maximum(x, 0), [x], lambda up, x: up * np.where(x > 0, 1, 2))


def test_causes_that_the_eight_layers_do_not_show():
    w, ids, total = normal(4, 4), np.array([0, 2, 2]), np.zeros((4, 4))

    def scatter(up, table, ids):
        gradient = np.zeros_like(table)
        gradient[ids] += up * np.cos(table[ids])
        return gradient

    def accumulate(up, x):
        total[:] += up
        return total

    for cause, fn, inputs, backward in [
        ("overwritten", lambda x: x + np.sin(x), [w], lambda up, x: up * np.cos(x)),
        ("overwritten", lambda table, ids: np.sin(table[ids]).sum(), [w, ids], scatter),
        ("penalty", lambda x: np.sum(np.sin(x) + x * x), [w], lambda up, x: up * np.cos(x)),
        ("unused", lambda x: w.sum(), [w], lambda up, x: up * np.ones_like(x)),
        ("transpose", lambda x: x.T, [normal(2, 3)], lambda up, x: up.reshape(x.shape)),
        ("not finite", np.sin, [w], lambda up, x: up * np.nan),
        ("not repeatable", lambda x: x, [w], accumulate),
    ]:
        assert list(causes(check(fn, inputs, backward)).values()) == [cause]


def test_a_backward_pass_may_add_its_terms_in_any_order():
    """An engine that keeps a node's inputs in a set does, and so may threads."""
    weights, rng = normal(50, 3), np.random.default_rng(0)
    report = check(
        lambda x: (weights * x).sum(),
        [normal(3)],
        lambda up, x: up * rng.permutation(weights).sum(axis=0),
    )
    assert [row.status for row in report.rows] == ["ok"]


def test_a_function_that_changes_during_the_check_is_called_random():
    calls = itertools.count()
    (row,) = check(lambda x: x + (next(calls) > 20), [normal(3)], lambda up, x: up).rows
    assert row.remark == "random"


def test_a_change_in_place_counts_only_at_the_users_own_numbers():
    def forward(x):
        x = np.asarray(x, float)  # a copy, unless it is float64 already
        x *= 2
        return x

    assert check(forward, [normal(3, dtype=np.float32)], lambda up, x: 2 * up)


def test_what_differences_cannot_see_does_not_pass():
    with pytest.raises(GradcheckError, match="could not tell"):
        mg.gradcheck(lambda x: 1e20 + x, [1.0], lambda up, x: 0 * up)


def test_misuse_says_what_to_do():
    w = normal(2, 2)
    for error, message, fn, inputs, backward in [
        (TypeError, "is a function", np.sin, [w], w),
        (TypeError, "lack a return", np.sin, [w], lambda up, x: None),
        (ValueError, "3 gradient", lambda x, y: x + y, [w, w], lambda up, x, y: (up, up, up)),
        (ValueError, "Key them by", lambda p: p["w"], [{"w": w}], lambda up, p: {"dw": up}),
        (ValueError, "nothing to check", lambda ids: w[ids], [[0]], lambda up, ids: (None,)),
        (ValueError, "finite inputs", np.sin, [[np.nan]], lambda up, x: up),
        (TypeError, "output, cache", np.sin, [w], lambda up, cache: up),
        (TypeError, "parameter `cache`", layers.affine, [w, w, w[0]], lambda up, saved: up),
    ]:
        with pytest.raises(error, match=message):
            mg.gradcheck(fn, inputs, backward)


# As students write them


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layer", student_layers.SLIPS)
def test_a_students_right_layer_passes(layer, dtype):
    assert all(student_layers.check(layer, seed, dtype) for seed in range(2))


@pytest.mark.parametrize(
    ("layer", "old", "new", "true_causes"),
    [(layer, *slip) for layer, slips in student_layers.SLIPS.items() for slip in slips],
)
def test_a_students_slip_gets_a_true_cause_or_the_evidence(layer, old, new, true_causes):
    report = student_layers.check(layer, 0, float, old, new)
    assert not report
    for row in report.rows:
        if row.remark:
            assert row.remark in true_causes.split("|")
        elif row.status == "wrong" and row.index:
            assert row.comparison


@pytest.mark.parametrize("returned", [lambda g: g, lambda g: (g,), lambda g: [g, None]])
def test_settings_need_no_gradient_and_are_said_to_be_unchecked(returned):
    inputs = [normal(3), {"eps": 1e-5}]
    report = mg.gradcheck(lambda x, s: x * s["eps"], inputs, lambda u, x, s: returned(u * 1e-5))
    assert report.notes == ("Held fixed, and not checked: s['eps'].",)


def test_parameters_are_not_taken_for_settings():
    x = normal(3)
    arrays = check(lambda x, p: x * p["w"], [x, {"w": x}], lambda u, x, p: (u * x, None))
    numbers = check(lambda p: p["a"] * p["b"], [{"a": 2.0, "b": 3.0}], lambda u, p: {"a": 3 * u})
    assert (causes(arrays), causes(numbers)) == ({"p['w']": "missing"}, {"p['b']": "missing"})


def test_the_headline_names_a_change_in_place():
    def backward(dout, x, slope=2):
        dout *= slope
        return dout

    right, wrong = (check(lambda x, k=k: k * x, {"x": normal(3)}, backward) for k in (2, 3))
    headline = "gradcheck failed: backward changes the upstream gradient in place"
    assert str(right).splitlines()[0] == headline
    assert str(wrong).splitlines()[0] == headline + "; 1 of 1 gradient wrong"


def softmax(s):
    return np.exp(s) / np.exp(s).sum()


@pytest.mark.parametrize("size", [2, 4, 300])
def test_a_softmax_treated_as_elementwise_kept_only_the_diagonal(size):
    report = check(softmax, [normal(size)], lambda u, s: u * softmax(s) * (1 - softmax(s)))
    assert causes(report) == {"s": "diagonal"}
    assert "diagonal of the Jacobian" in report.notes[0]


def test_rounding_error_is_not_called_a_factor():
    report = check(np.sin, [normal(5)], lambda u, x: u * np.cos(x) * (0.1 + 0.2 - 0.3))
    assert causes(report) == {"x": "all zeros"}


def test_an_input_that_was_not_broadcast_is_not_said_to_be():
    x, weights = normal(3), np.arange(1, 5)
    report = check(lambda x: np.outer(weights, x), [x], lambda u, x: weights[1:3] @ u[1:3])
    assert causes(report) == {"x": "missing terms"}


def test_a_gradient_that_is_right_for_its_own_input_is_not_out_of_order():
    x = normal(3)
    report = check(lambda x, y: x + y, [x, x], lambda u, x, y: (u * x, u))
    assert causes(report) == {"x": ""}


@pytest.mark.parametrize("seed", range(12))
def test_a_right_rule_for_sorting_passes_however_close_the_entries(seed):
    assert student_layers.check(student_layers.sort, seed, float)


def test_three_way_ties_pass_only_with_a_rule_that_sorts():
    x = np.round(normal(20))
    assert check(np.sort, [x], lambda u, x: u[x.argsort().argsort()]).kinks == ("a",)
    assert not check(np.sort, [np.ones(6)], lambda u, x: u)


@pytest.mark.parametrize(
    ("fn", "slope", "x"),
    [
        (np.log, np.reciprocal, np.logspace(-12, 3, 12)),
        (np.reciprocal, lambda x: -(x**-2), np.logspace(-7, 1, 12)),
        (lambda x: np.sin(1e6 * x), lambda x: 1e6 * np.cos(1e6 * x), normal(10)),
        (lambda x: x.clip(0), lambda x: x > 0, np.outer([1, -1], np.logspace(-14, 0, 8))),
        (lambda x: np.float64(np.float32(x) ** 3), lambda x: 3 * x**2, normal(10)),
    ],
)
def test_steps_suit_each_entry(fn, slope, x):
    assert check(fn, [x], lambda u, x: u * slope(x))
    assert not check(fn, [x], lambda u, x: u * slope(x) * 1.05)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.floats(-6, 0))
def test_a_slip_in_an_entry_far_smaller_than_the_rest_is_found(place, exponent):
    is_small = np.arange(1000) == place
    w = np.where(is_small, 10**exponent, 1)
    report = check(lambda x: w * x, [normal(1000)], lambda u, x: u * w * (1 + is_small))
    assert report.rows[0].entries == ((place,),)


def test_with_no_cause_the_report_shows_both_gradients_and_their_ratio():
    x = np.array([[1.0, 2, 1], [3, 1, 1]])
    report = check(lambda x: np.sum(x**3), [x], lambda u, x: u * 3 * x)
    assert str(report).splitlines()[4:] == [
        "Entries of x, side by side. The ratio is analytic / numeric.",
        "  entry    at  analytic  numeric    ratio  status",
        "  x[0, 0]   1         3        3        1  ok",
        "  x[0, 1]   2         6       12      0.5  WRONG",
        "  x[0, 2]   1         3        3        1  ok",
        "  x[1, 0]   3         9       27  0.33333  WRONG",
        "  x[1, 1]   1         3        3        1  ok",
        "  x[1, 2]   1         3        3        1  ok",
        "Where x is wrong (#) and right (.):",
        "[[. # .]",
        " [# . .]]",
    ]
    page = report._repr_html_()
    assert ">0.33333</td>" in page
    assert "[[. # .]\n [# . .]]</pre>" in page


# Without backward


@pytest.mark.parametrize(
    ("fn", "inputs"),
    [
        (lambda w: (np.sum(w**2), np.zeros(3)), [normal(3)]),
        (lambda w: (w * w, 0), [3]),
        (lambda a, b: (a * b, (b, a)), [2, 3]),
        (lambda w, y: (layers.softmax_loss(w, y)[0], 0 * w), [normal(2, 3), np.array([0, 1])]),
        (lambda p: (np.sum(p["w"]), {"w": np.ones(3)}), [{"w": normal(3)}]),
    ],
)
def test_a_loss_with_its_gradient_is_told_how_to_check_that(fn, inputs):
    with pytest.raises(TypeError, match=r"\(loss, gradient\).*backward=lambda"):
        mg.gradcheck(fn, inputs)


def test_each_of_a_few_outputs_has_its_rows():
    report = check(lambda x, y: (x * y, x * y.data), [2, 3])
    assert [(row.name, row.analytic, row.status) for row in report.rows] == [
        ("∂out[0]/∂x", 3, "ok"),
        ("∂out[0]/∂y", 2, "ok"),
        ("∂out[1]/∂x", 3, "ok"),
        ("∂out[1]/∂y", 0, "wrong"),
    ]


def test_many_outputs_are_summed_with_weights_that_hide_nothing():
    assert check(np.tanh, [normal(4, 4)])
    assert not check(lambda x: [x.data, -x.data] * 5, [1])


def test_a_networks_rows_name_layer_and_neuron():
    model = mg.nn.MLP(1, [2, 1], activation="prelu", seed=0)
    model.layers[1].neurons[0].b.label = "offset"
    report = mg.gradcheck(lambda: model([1]) * model([-2]), wrt=model.parameters())
    assert [row.name for row in report.rows] == [
        *(f"layer 1, neuron {i}, {role}" for i in (0, 1) for role in ("w[0]", "b", "slope")),
        "layer 2, neuron 0, w[0]",
        "layer 2, neuron 0, w[1]",
        "offset",
    ]


def test_two_networks_are_told_apart():
    first, second = (mg.nn.MLP(1, [1], seed=seed) for seed in (0, 1))
    report = mg.gradcheck(lambda: second(first(1)), wrt=first.parameters() + second.parameters())
    assert report.rows[1].name == "network 1, layer 1, neuron 0, b"
    assert report.rows[2].name == "network 2, layer 1, neuron 0, w[0]"


def test_an_unaveraged_loss_is_named_beside_its_penalty():
    draws = np.random.default_rng(0)
    X, w = draws.normal(size=(20, 7)), draws.normal(size=7)
    report = mg.gradcheck(
        lambda w: np.mean(np.sin(X @ w)) + 0.1 * w @ w,
        [w],
        backward=lambda upstream, w: upstream * (np.cos(X @ w) @ X + 0.2 * w),
        raise_exception=False,
    )
    assert "too large by a factor of 20" in report.notes[0]


def test_tied_maxima_must_share_their_gradient():
    x = np.array([[1.0, 1, 0], [2, 3, 3]])
    wins = x == x.max(1, keepdims=True)

    def check(shares):
        return mg.gradcheck(
            lambda x: x.max(1), [x], lambda up, x: up[:, None] * shares, raise_exception=False
        )

    assert check(wins).rows[0].remark == "ties"
    assert check(wins / 2)
    assert check(np.eye(3)[x.argmax(1)])
