"""Arrays are held to NumPy on floats, and their gradients to finite differences."""

import copy
import gc
import operator
import pickle
import warnings
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import microgrid as mg
from microgrid import nn, ops
from microgrid.engine import backpropagate

SEEDS = st.integers(0, 10_000)
SHAPES = arrays.array_shapes(max_dims=3, max_side=3)
few = settings(max_examples=15)


def numbers(seed, *shapes):
    draws = np.random.default_rng(seed)
    return [draws.uniform(0.5, 2, shape) for shape in shapes]


def slopes(function, point, which, h=1e-6):
    found = np.zeros(point[which].shape)
    for index in np.ndindex(found.shape):
        for sign in (1, -1):
            moved = [x.copy() for x in point]
            moved[which][index] += sign * h
            found[index] += sign * function(*moved) / (2 * h)
    return found


def agrees(function, point, plain=None):
    """The same shape and numbers as on floats, and the same slopes. One operand may stay plain."""
    expected = function(*[x.copy() for x in point])
    leaves = [x if i == plain else mg.array(x) for i, x in enumerate(point)]
    result = function(*[x.copy() for x in leaves])
    assert isinstance(result, mg.Array if np.ndim(expected) else mg.Value)
    assert np.shape(result) == np.shape(expected)
    assert_allclose(result.data, expected, atol=1e-12)
    (mix,) = numbers(0, np.shape(expected))
    mg.sum(np.ravel(result * mix)).backward()
    for i, leaf in enumerate(leaves):
        if i != plain:
            wanted = slopes(lambda *xs: np.sum(function(*xs) * mix), point, i)
            assert_allclose(leaf.grad, wanted, rtol=1e-5, atol=1e-6)


BINARY = [operator.add, operator.sub, operator.mul, operator.truediv, operator.pow]
BINARY += [np.maximum, mg.minimum, mg.swish, lambda a, b: mg.where(a > b, a * a, b)]
PLAIN = st.sampled_from([None, 0, 1])


@pytest.mark.parametrize("function", BINARY)
@few
@given(arrays.mutually_broadcastable_shapes(num_shapes=2, min_dims=1, max_side=3), SEEDS, PLAIN)
def test_broadcasting(function, shapes, seed, plain):
    point = numbers(seed, *shapes.input_shapes)
    agrees(lambda a, b: function(a, b) + a, point, 1 if plain == 0 else plain)
    agrees(lambda a, b: function(a, b) + b, point, 0)


@pytest.mark.parametrize("product", [np.matmul, np.dot])
@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3, max_dims=1),
       SEEDS, PLAIN)  # fmt: skip
def test_products(product, shapes, seed, plain):
    agrees(product, numbers(seed, *shapes.input_shapes), plain)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "prod", "var"])
@few
@given(st.data(), SHAPES, SEEDS, st.booleans())
def test_reductions(name, data, shape, seed, keepdims):
    ndim = len(shape)
    axis = data.draw(st.none() | st.integers(-ndim, ndim - 1) | arrays.valid_tuple_axes(ndim))
    agrees(lambda a: getattr(np, name)(a, axis, keepdims=keepdims), numbers(seed, shape))


@given(st.data(), SHAPES, SEEDS)
def test_indexing_and_assignment(data, shape, seed):
    index = data.draw(arrays.basic_indices(shape) | arrays.integer_array_indices(shape))

    def edited(a):
        a = a * 1
        a[index] = a[index] ** 2
        return a

    agrees(edited, numbers(seed, shape))


def in_place(a):
    a = a + 0
    row = a[0]
    a *= a
    a[1] -= 2
    a[:, 1] = 7
    a @= np.eye(3) + 1
    return row / a[1]


def filled(a):
    out = np.zeros_like(a)
    out[0] = a[1]
    np.add.at(out, [1, 1], a)
    return out


PICKING = [  # they choose entries by their numbers, which `compile` refuses
    np.sort,
    np.median,
    lambda a: a[a > 1],
    lambda a: np.clip(a, 0.9, 1.5),
    lambda a: mg.where(a > 1, lambda: mg.log(a - 1), 0),
]
FUNCTIONS = [
    *PICKING,
    *(np.exp, np.log, np.sqrt, np.tanh, np.sin, np.abs, np.square, np.negative, np.positive),
    *(mg.sigmoid, mg.relu, mg.elu, mg.sum, np.cumsum, np.trace, np.diff, np.tril),
    *(np.std, np.flip, nn.softmax, in_place, filled),
    lambda a: a.std(1, ddof=1),
    lambda a: 2 ** (1 - a) / 3 + [1, 2, 3],
    lambda a: a.T.reshape(2, 3)[::-1],
    lambda a: a[[1, 1, 0], [0, 0, 2]],
    lambda a: np.concatenate([a, np.ones((1, 3))]),
    lambda a: np.stack([a[0], a[1] * 2], axis=1),
    lambda a: np.split(a, 3, axis=1)[1],
    lambda a: np.pad(a, 1),
    lambda a: np.outer(a[0], a[1]),
    lambda a: np.tensordot(a, a, (0, 0)),
    lambda a: np.convolve(a[0], a[1]),
    lambda a: np.average(a, axis=1, weights=[1, 2, 3]),
    lambda a: np.where(a > 1, a, 0),
    lambda a: a[0, 0] * np.arange(3),
    lambda a: np.arange(3) - a[0, 0],
    lambda a: mg.maximum(a[0, 0], np.arange(3)),
    lambda a: mg.sum(a, axis=0),
    lambda a: mg.where(a[0, 0] > 1, a, 0) + np.zeros((2, 3)) * a,
    lambda a: mg.dot(a[0], a[1], 2),
    lambda a: nn.softmax(a, axis=0),
    lambda a: nn.cross_entropy(a[0], 2),
    lambda a: nn.squared_error(a, np.ones((2, 3))),
    lambda a: nn.binary_cross_entropy(a, np.eye(2, 3)),
    lambda a: nn.l2([a, a[0, 0]]),
]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_functions(function):
    agrees(function, numbers(1, (2, 3)))


def test_softmax_is_the_textbook_s():
    (s,) = numbers(0, (2, 3, 2))
    assert_allclose(nn.softmax(mg.array(s), 1).data, np.exp(s) / np.exp(s).sum(1, keepdims=True))
    assert nn.softmax(mg.array([1000, -np.inf])).data.tolist() == [1, 0]


def test_comparisons_go_by_number():
    a = mg.array([1, 2, 3])
    assert (a == mg.array([1, 0, 3])).tolist() == [True, False, True]
    assert (a != mg.Value(2)).tolist() == [True, False, True]
    assert mg.where([x == mg.Value(2) for x in a], a, 0).data.tolist() == [0, 2, 0]
    assert type(a > 1) is type(a.argsort()) is np.ndarray
    assert (a.argmax(), np.isnan(a).any(), np.allclose(a, [1, 2, 3])) == (2, False, True)


def test_writes_to_data_and_grad_reach_the_values():
    W = mg.array([[1, 2], [3, 4]])
    before = W.data
    (W * W).sum().backward()
    W.data -= 0.25 * W.grad
    W.data[0, 1] = 9
    W.data[1][0] += 1
    W.T[1].data *= 2
    assert W.data.tolist() == [[0.5, 18], [2.5, 4]]
    assert before.tolist() == [[1, 2], [3, 4]]
    np.clip(W.grad, 0, 5, out=W.grad)
    assert W.grad.tolist() == [[2, 4], [5, 5]]
    W.grad = 0
    assert not W.grad.any()
    with pytest.raises(ValueError, match="read-only"):
        W.data.flat[0] = 1


def test_a_log_of_numbers_keeps_no_graph_alive():
    h = mg.array([[1, 2]]) * 2
    h.data += 1
    alive, log = weakref.ref(h), [h.data, h.data[0]]
    del h
    assert alive() is None
    assert log[1][:1].tolist() == [3]


def test_a_sum_takes_any_number_of_arrays():
    a = mg.array([1, 2])
    assert mg.sum([a] * 100 + [1]).data.tolist() == [101, 201]


def test_each_assigned_number_is_a_leaf_of_its_own():
    a = mg.array([1, 2, 3])
    a[:] = 0
    (a @ [1, 2, 3]).backward()
    assert a.grad.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda a: a @ a, r"\(2, 3\) and \(2, 3\)"),
        (lambda a: a + a.T, r"\(2, 3\) and \(3, 2\)"),
        (lambda a: a < a.T, r"\(2, 3\) and \(3, 2\)"),
        (lambda a: a @ 2, r"\(2, 3\) and \(\)"),
        (lambda a: a.sum(2), r"sum of shape \(2, 3\): axis 2"),
        (lambda a: a[2], r"\(2, 3\)"),
        (lambda a: a.backward(), r"\(2, 3\)"),
        (lambda a: operator.iadd(a[0], a), r"\(2, 3\) does not fit into \(3,\)"),
        (lambda a: setattr(a, "data", [1, 2]), r"\(2, 3\) from shape \(2,\)"),
        (lambda a: operator.setitem(a, (0, 0), [1, 2]), r"shape \(2,\)"),
        (lambda a: operator.setitem(a, (0, 0), [1]), r"shape \(1,\)"),
        (lambda a: setattr(a[0], "data", [[7, 8, 9]]), r"\(3,\) from shape \(1, 3\)"),
        (lambda a: a.sum(dtype=int), "sum of Values cannot follow this dtype"),
        (lambda a: mg.array([[1, 2], [3]]), r"\(2,\) and \(1,\)"),
        (lambda a: mg.variables(W=[[1, 2], [3]]), r"\(2,\) and \(1,\)"),
        (lambda a: mg.array(["1"]), "real number"),
        (lambda a: a + 1j, "real number"),
        (lambda a: mg.log(5 - a), r"entry \[1, 1\]: log\(0.0\)"),
        (lambda a: operator.iadd(np.zeros((2, 3)), a), "a = a \\+ b"),
        (lambda a: nn.cross_entropy(a, [0, 1, 2]), r"2 row\(s\)"),
        (lambda a: nn.squared_error(a, a.T), r"\(2, 3\).*\(3, 2\)"),
    ],
)
def test_mistakes_are_named(mistake, message):
    a = mg.array([[1, 2, 3], [4, 5, 6]])
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        mistake(a)
    assert a.data.tolist() == [[1, 2, 3], [4, 5, 6]]


def test_names():
    W, b = mg.variables(W=[[1, 2], [3, 4]], b=0.5)
    assert (W[0, 1].label, W[1, 0].label.place, b.label) == ("W[0, 1]", 2, "b")
    assert W[0, 0].label.array is W[1, 1].label.array
    assert W[0, 0].label.array == ("W", (2, 2), (1, 2, 3, 4))
    assert repr(W) == "Array([[1., 2.],\n       [3., 4.]], label='W')"
    assert (W.label, W[0].label, f"{W[0]:.2f}") == ("W", None, "[1.00 2.00]")
    assert repr(W.T) == "Array([[1., 3.],\n       [2., 4.]])"


def test_each_op_is_one_block_and_a_view_is_none():
    W, x = mg.array([[1, 2], [3, 4]]), mg.array([5, 6])
    y = W @ x
    assert [node.op for node in y] == [ops.dot, ops.dot]
    assert y[0]._b is y[1]._b
    for result, name, detail, shapes in [
        (y, "matmul", None, [(2, 2), (2,)]),
        (W + np.ones(2), "add", ops.add, [(2, 2), (2,)]),
        (1 - x, "sub", ops.sub, [(), (2,)]),
        (x.tanh(), "tanh", ops.tanh, [(2,)]),
        (mg.where(x > 5, x, 0), "where", ops.chosen, [(2,), (2,), ()]),
        (np.std(W, -1), "std", 1, [(2, 2)]),
        (nn.softmax(W, 0), "softmax", 0, [(2, 2)]),
        (np.convolve(x, x), "convolve", None, [(2,), (2,)]),
    ]:
        (block,) = {node.block for node in result.flat}
        assert (block.kind, block.name, block.detail, block.parent) == ("array", name, detail, None)
        assert [given.shape for given in block.inputs] == shapes
        assert (block.outputs, block.shape) == ([x.serial for x in result.flat], result.shape)
    assert {node.block for node in np.vstack([W.T, x, [0, 1]]).flat} == {None}


def test_graphs_leave_nothing_for_the_garbage_collector():
    mg.examples.gpt("a")
    while gc.collect():  # what other tests left may take several rounds, if it has finalizers
        pass
    gc.disable()
    try:
        mg.examples.gpt("a").backward()
        assert gc.collect() == 0
    finally:
        gc.enable()


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_of_a_deep_graph(twin_of):
    W, h = mg.variables(W=[[0, 1], [-1, 0]], h=[1, 2])
    for _ in range(200):
        h = mg.tanh(W @ h) + h / 2
    new_W, new_h = twin_of((W, h))
    new_h.sum().backward()
    assert not W.grad.any()
    h.sum().backward()
    assert_array_equal(new_W.grad, W.grad)
    assert repr(new_W) == repr(W)


def test_an_optimizer_takes_arrays_and_values():
    W, b = mg.variables(W=[[1, 2]], b=3)
    optimizer = mg.optim.SGD([W, b, W[0, 0]], lr=0.5)
    (W @ [1, 2] * b).backward()
    optimizer.step()
    assert (W.data.tolist(), b.data) == ([[-0.5, -1]], 0.5)


def test_a_network_gives_an_array_for_an_array():
    model = nn.MLP(3, [4, 2], "tanh", seed=0)
    (X,) = numbers(0, (2, 3))
    first, last = model.layers
    expected = np.tanh(X @ first.W.data.T + first.b.data) @ last.W.data.T + last.b.data
    assert_allclose(model(mg.array(X)).data, expected)
    assert_allclose(model(mg.array(X[0])).data, expected[0])
    assert first(mg.array(X)).shape == (2, 4)
    assert type(model(X[0])) is list


def test_setting_a_layer_s_weights():
    layer, other = nn.Layer(2, 2), nn.Layer(2, 2)
    held = layer.parameters()
    layer.W, layer.b = np.eye(2), [5, 6]
    layer.W.data[0, 1] = 3
    assert [x.data for x in held] == [1, 3, 5, 0, 1, 6]
    other.W = layer.W.T
    assert other.neurons[1].w[0] is layer.neurons[0].w[1]
    with pytest.raises(ValueError, match=r"\(2, 2\), not \(2,\)"):
        layer.W = [1, 2]
    with pytest.raises(ValueError, match=r"layer\.W\.data"):
        layer.W[0, 0] = 1
    with pytest.raises(ValueError, match=r"layer\.W\.data"):
        layer.W -= 1


def ranked(a):
    return np.sum(np.ravel(a) * np.arange(1, np.size(a) + 1))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_grad_gradcheck_and_compile_agree_with_finite_differences(function):
    def total(a):
        return ranked(function(a))

    compiled = mg.compile(total)
    for seed in (1, 2):
        point = numbers(seed, (2, 3))
        wanted = slopes(total, point, 0)
        assert_allclose(mg.grad(total)(*point), wanted, rtol=1e-5, atol=1e-6)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore" if function in PICKING else "error", "this function")
            value, gradient = compiled(*point)
        assert value == pytest.approx(total(*point))
        assert_allclose(gradient, wanted, rtol=1e-5, atol=1e-6)
    assert mg.gradcheck(total, point).passed


def test_compiled_code_follows_arrays_from_outside():
    layer, (V,) = nn.Layer(2, 2, seed=0), mg.variables(V=[[1, 2], [3, 4]])

    def loss(x, y):
        assert isinstance(x, mg.Array)
        return nn.squared_error(V @ layer.W @ x, y)

    compiled = mg.compile(lambda x, y: nn.squared_error(V @ layer.W @ x, y))
    for x in np.eye(2):
        V.data += 1
        layer.W.data *= 2
        residual = V.data @ layer.W.data @ x - V.data[0]
        value, gradient = compiled(x, V.data[0])
        assert value == pytest.approx(residual @ residual / 2)
        assert_allclose(gradient, residual @ V.data @ layer.W.data)
    assert mg.gradcheck(loss, [np.ones(2), np.ones(2)], wrt=[V, layer.W]).passed


STACKS = st.sampled_from([(), (2,)])


@given(SEEDS, STACKS, STACKS, st.integers(1, 9), st.booleans())
def test_a_large_product_s_gradients_are_the_chain_rule_s(seed, left, right, height, is_partial):
    a, b, mix = numbers(seed, (*left, height, 9), (*right, 9, 9), (*(left or right), height, 9))
    A, B = mg.array(a), mg.array(b)
    C = A @ B @ B * mix
    root = (C[mix > 0.7] if is_partial else C).sum()
    root.backward()
    expected = backpropagate(mg.topological_order(root))
    assert_allclose([x.grad for x in expected], list(expected.values()))


def test_no_gradient_passes_a_dead_relu_from_an_infinite_product():
    A, B = mg.array(np.ones((9, 9))), mg.array(np.ones((9, 9)))
    A.data[0, 0] = -np.inf
    mg.relu(A @ B).sum().backward()
    assert_array_equal(B.grad, np.full((9, 9), 8))


@pytest.mark.parametrize(
    "function",
    [
        np.cumsum,
        lambda a: a.cumprod(),
        lambda a: np.linalg.solve([[2, 1, 0], [1, 3, 1], [0, 1, 4]], a),
        lambda a: np.linalg.cholesky(np.outer(a, a) + np.eye(3)),
        lambda a: np.pad(a, 2, mode="mean"),
    ],
    ids=["cumsum", "cumprod", "solve", "cholesky", "pad"],
)
def test_a_results_gradient_counts_only_its_uses_after_the_call(function):
    y = function(mg.array([1, 2, 4]))
    (y**2).sum().backward()
    np.testing.assert_allclose(y.grad, 2 * y.data)


@pytest.mark.parametrize("cumsum", [np.cumsum, lambda a: a.cumsum()], ids=["function", "method"])
def test_a_named_running_sum_has_its_rule(cumsum):
    y = cumsum(mg.array([1, 2, 4], "a")).named("y")
    assert "flip(cumsum(flip(δ))) = (22, 20, 14)" in mg.explain((y**2).sum()).text
