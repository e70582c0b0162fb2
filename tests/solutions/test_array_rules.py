"""Models as a course writes them with NumPy: a true rule for every use, in the user's names."""

import ast
import contextlib
import inspect
import re

import numpy as np
import pytest
from array_models import MODELS, recorded
from hypothesis import example, given
from hypothesis import strategies as st
from reader import Reader
from test_rules import check, has, lines, read

import microgrid as mg
from microgrid import examples, nn
from microgrid.scene.rules import ChainRule, shares
from microgrid.symbolic import array_ops
from microgrid.symbolic.arrays import as_number, subterms
from microgrid.symbolic.term import Term, following
from microgrid.symbolic.text import typeset
from microgrid.symbolic.tidy import Tidy

each_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)


@each_model
def test_every_use_has_a_true_rule(model):
    loss = recorded(model)
    assert "by backpropagation" not in "".join(lines(loss))
    check(loss)
    read(loss, start=1)


@each_model
def test_forward_mode_is_true(model):
    loss = recorded(model)
    source = mg.draw(loss).scene.graph.leaves[0]
    text = mg.explain(loss, mode="forward", wrt=source, detail="blocks", digits=10).text
    solution = Reader(10).read(text)
    loss.backward()
    (last,) = (x for name, x in solution.symbols.items() if name.startswith("∂L/"))
    assert float(last.printed) == pytest.approx(source.grad, 1e-8, 1e-12)


@each_model
def test_every_variable_keeps_its_name(model):
    syntax = ast.walk(ast.parse(inspect.getsource(model)))
    assigned = {x.id for x in syntax if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    text = mg.explain(recorded(model), detail="blocks").text
    spelt = {typeset(x) for x in assigned}
    assert [x for x in spelt if not re.search(rf"(?m)(^|, | )\s*{re.escape(x)} [=∈]", text)] == []


@pytest.mark.parametrize(
    "view", [lambda W: W[0], lambda W: W[:, 1], lambda W: np.pad(W[0], 1), lambda W: W[0].cumsum()]
)
def test_naming_a_view_leaves_its_array_whole(view):
    W, x = mg.variables(W=[[1, 2], [3, 4]], x=[1, -1])
    loss = ((W @ x).sum() + (view(W).named("a") ** 2).sum()).named("L")
    assert "W = ((1, 2), (3, 4))" in "".join(lines(loss))
    assert check(loss).symbols["∂L/∂W"].printed.tolist() == W.grad.tolist()


@pytest.mark.parametrize(
    "function",
    [
        lambda E: E / E.sum(axis=1),
        lambda E: E / E.sum(axis=1, keepdims=True),
        lambda E: E.var(axis=0, ddof=1),
        lambda E: np.average(E, axis=1, weights=[1, 3]),
        lambda E: np.trace(E, offset=1),
    ],
)
def test_a_formula_determines_its_number(function):
    (E,) = mg.variables(E=[[1, 2], [3, 5]])
    check((function(E).named("y") ** 2).sum().named("L"))


def test_a_sum_along_no_axes_is_not_written_as_the_sum_of_all():
    (E,) = mg.variables(E=[[1, 2], [3, 5]])
    loss = (E.sum(axis=()).named("y") ** 2).sum()
    assert "y = sum(E, axis=()) = ((1, 2), (3, 5))" in "".join(lines(loss))


def test_the_pieces_of_one_matrix_have_rules():
    X, W = mg.variables(X=[[1, 2], [3, 5]], W=[[1, 0, 2, -1], [0.5, 1, 0, 3]])
    with mg.record():
        Q, K = np.split(X @ W, 2, axis=1)
        L = (Q @ K.T).sum()
    assert "by backpropagation" not in "".join(lines(L))
    check(L)


def test_a_sum_that_is_reshaped_to_one_number_keeps_its_brackets():
    a, b, k = mg.variables(a=[1], b=[2], k=3)
    with mg.record():
        L = (a + b).reshape(()) * k
    has(L, "L = (a + b)·k = 9")


def test_a_lookup_sends_its_gradient_to_its_row():
    (E,) = mg.variables(E=[[1, 2], [3, 5]])
    with mg.record():
        h = E[1]
        L = (h**2).sum()
    has(L, "∂L/∂E = δ into row 1 = ((0, 0), (6, 10))", detail="blocks")
    has(L, "Given E = ((1, 2), (3, 5)).")


def test_an_except_clause_does_not_lose_the_lines():
    (x,) = mg.variables(x=[1, 2])
    with mg.record():
        h = np.tanh(x)
        try:
            y = h * int("two")
        except ValueError as e:  # noqa: F841
            y = h
        L = y.sum()
    has(L, "h = tanh(x)", detail="blocks")


@pytest.mark.parametrize("name", sorted(set(examples.__all__) - {"GPT"}))
@pytest.mark.parametrize("detail", ["auto", "ops", "blocks", "neurons", "layers"])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_every_example_is_true_at_every_level(name, detail, mode):
    if name == "gpt" and detail != "blocks":
        pytest.skip("it is worked by blocks")
    root = getattr(examples, name)()
    graph = mg.draw(root).scene.graph
    options = {"mode": mode, "wrt": graph.leaves[0] if mode == "forward" else None}
    try:
        solution = mg.explain(root, detail=detail, **options)
    except ValueError as error:
        assert "needs neurons" in str(error)
        return
    given = Reader().read(solution.text).given
    known = given if detail in ("auto", "neurons", "layers") else None
    Reader(3, known).read(mg.steps(root, detail=detail, **options).text)


# For each row of the table: the shapes of its operands, and its `detail`.
ROWS = {
    "standardize": [(2, 3, 2), ((0, 2), 0.1)],
    "matmul": [(2, 3), (3, 2), None],
    "einsum": [(2, 3, 3), (2, 3, 4), "hts,hsd->thd"],
    "outer": [(2,), (3,), None],
    "diag": [(3,), None],
    "trace": [(3, 3), None],
    "cumsum": [(3,), None],
    "add.accumulate": [(3,), None],
    "correlate": [(5,), (2,), None],
    "convolve": [(5,), (2,), None],
    "softmax": [(2, 3), 0],
    "conv2d": [(2, 4, 5), (3, 2, 2, 2), (3,), ((2, 1), (1, 0))],
    "max_pool2d": [(2, 4, 4), ((2, 2), (1, 2))],
}


@pytest.mark.parametrize("name", array_ops.RECORDED)
def test_each_row_of_the_table_agrees_with_finite_differences_in_both_modes(name):
    *shapes, detail = ROWS.get(name, [(2, 3, 2), 1])
    draws = np.random.default_rng(0)
    xs = [Term(draws.normal(size=shape), f"x{i}", "value") for i, shape in enumerate(shapes)]
    tangent = Term(draws.normal(size=shapes[0]), "t", "grad")

    def readings(step):
        moved = Term(xs[0].number + step * tangent.number, "x0", "value")
        return list(array_ops.RECORDED[name](detail, moved, *xs[1:]))

    with following(Tidy()):
        for y, after, before in zip(readings(0), readings(1e-6), readings(-1e-6)):
            slope = (after.number - before.number) / 2e-6
            x = next(x for x in subterms(y) if x.name == "x0")
            (ahead,) = shares(y, {x: tangent}, y)
            assert ahead.number == pytest.approx(slope, 1e-6, 1e-8)
            delta = Term(as_number(draws.normal(size=np.shape(slope))), "δ", "grad")
            back = dict(ChainRule(None, None).back(y, delta, y))[x]
            along = np.sum(back.number * tangent.number)
            assert along == pytest.approx(np.sum(delta.number * slope), 1e-6, 1e-8)


STEPS = [
    lambda A, B: A * B,
    lambda A, B: A @ B.T,
    lambda A, B: np.tanh(A - B[0]),
    lambda A, B: A[::-1],
    lambda A, B: A[[2, 0, 0]],
    lambda A, B: A.T,
    lambda A, B: A.ravel()[::-1].reshape(3, 3),
    lambda A, B: np.concatenate([A[:1], B[1:]]),
    lambda A, B: np.hstack([A[:, 1:], B[:, :1]]),
    lambda A, B: np.pad(A[:2, :2], (0, 1)) + B,
    lambda A, B: A.cumsum(axis=1),
    lambda A, B: A - B.mean(axis=1),
    lambda A, B: A - B.mean(axis=1, keepdims=True),
    lambda A, B: A * B.var(axis=0, ddof=1),
    lambda A, B: A + np.trace(B, offset=1),
    lambda A, B: A * np.average(B, axis=0, weights=[1, 2, 3]),
    lambda A, B: A / (1 + np.linalg.norm(B + 0.05, axis=1, keepdims=True)),
    lambda A, B: nn.softmax(A) + B,
    lambda A, B: np.where(A > 0.2, A, 0.5 * B),
    lambda A, B: np.outer(A[0], B[:, 1]),
]
moves = st.tuples(st.sampled_from(STEPS), st.integers(0, 9), st.integers(0, 9), st.booleans())


@example([(STEPS[-15], 1, 0, True), (STEPS[-14], 1, 0, True), (STEPS[0], 2, 3, False)], False)
@given(st.lists(moves, min_size=1, max_size=4), st.booleans())
def test_random_programs_with_named_views_and_keywords_print_no_false_line(program, is_recorded):
    draws = np.random.default_rng(0)
    arrays = [mg.array(draws.normal(0, 0.7, (3, 3)).round(2), name) for name in "UW"]
    with mg.record() if is_recorded else contextlib.nullcontext():
        for (step, i, j, is_named), name in zip(program, "FGHK"):
            result = step(arrays[i % len(arrays)], arrays[j % len(arrays)])
            arrays.append(result.named(name) if is_named else result)
        loss = (np.sin(arrays[-1]).sum() + (arrays[-2] ** 2).mean()).named("L")
    check(loss)


def test_a_named_view_has_a_box_and_the_gradient_of_its_own_uses():
    W, x, h = mg.variables(W=[[1, 2, 3]], x=[1, -1], h=[2])
    with mg.record():
        z = np.concatenate([x, h])
        L = (W @ z).sum() + (x**2).sum()
    assert "z" in [box.name for box in mg.draw(L).scene.boxes]
    has(L, "δ = ∂L/∂z = Wᵀ𝟙 = (1, 2, 3)")
    has(L, "∂L/∂x = δ[0…1] + 2·x = (1, 2) + (2, −2) = (3, 0)")
    check(L)


def test_an_einsum_sends_each_operand_an_einsum():
    A, v = mg.variables(A=[[1, 2], [3, 4]], v=[1, -1])
    with mg.record():
        z = np.einsum("ij, j -> i", A, v)
        L = np.sum(z**2)
    has(L, "∂L/∂A = einsum(δ, v, i,j→ij) = ((−2, 2), (−2, 2))")
    has(L, "∂L/∂v = einsum(A, δ, ij,i→j) = (−8, −12)")


@pytest.mark.parametrize("subscripts", ["ii,j->j", "ij,k->i", "ij,j", "...j,j->..."])
def test_an_einsum_with_no_such_adjoint_still_has_its_gradient(subscripts):
    A, v = mg.variables(A=[[1, 2], [3, 4]], v=[1, 2])
    with mg.record():
        z = np.einsum(subscripts, A, v)
        L = np.sum(z**2)
    L.backward()
    rows = ", ".join(f"({a:g}, {b:g})" for a, b in A.grad)
    assert any(x.startswith("∂L/∂A") and f"({rows})" in x for x in lines(L))


def test_a_number_with_no_rule_takes_a_vector_by_its_jacobian():
    (x,) = mg.variables(x=[1, 2, 4])
    with mg.record():
        middle = np.average(x, weights=[1, 1, 2]) + np.ptp(x) + np.linalg.det(np.diag(x))
        L = middle**2
    assert check(L).symbols["∂L/∂x"].printed == pytest.approx(27.5 * np.array([7.25, 4.25, 3.5]))


def test_a_bias_that_a_convolution_shares_is_one_number():
    X, K, b = mg.variables(X=np.arange(9).reshape(3, 3) / 10, K=[1, -1], b=0.1)
    with mg.record():
        A = [[mg.tanh(K[0] * X[i, j] + K[1] * X[i, j + 1] + b) for j in (0, 1)] for i in range(3)]
        L = mg.sum(a for row in A for a in row)
    assert "b¹" not in mg.explain(L, detail="blocks").text
    assert np.shape(check(L).symbols["∂L/∂b"].printed) == ()


def test_matrices_keep_their_names_beside_a_flat_list_of_their_entries():
    weights = {"W": mg.array([[1, 2], [3, 4]]), "U": mg.array([[1, 0], [2, 1]])}
    params = [w for matrix in weights.values() for w in matrix.flat]
    with mg.record():
        h = weights["W"] @ np.ones(2)
        L = (weights["U"] @ h).sum() / len(params)
    has(L, "Given W = ((1, 2), (3, 4)), U = ((1, 0), (2, 1))")


def test_a_line_of_single_numbers_has_a_tidy_rule():
    h, y = mg.variables(h=0.3, y=1)
    with mg.record():
        half = 0.5 * (h - y) ** 2
        likelihood = np.log(mg.sigmoid(h * y))
    assert "∂half/∂h = h − y = 0.3 − 1 = −0.7" in lines(half, detail="blocks")
    has(likelihood, "∂likelihood/∂h = (1 − σ(h·y))·y", detail="blocks")


def test_a_target_that_no_rule_uses_is_not_shown():
    k = mg.Value(0.7, "k")
    with mg.record():
        L = -np.log(nn.softmax(mg.array([k * k, k + 1, np.sin(k)]))[0])
    assert [number.key for number in mg.draw(L).scene.root.numbers] == ["value", "grad"]


def test_an_outer_product_says_that_it_flattens_a_matrix():
    W, x = mg.variables(W=[[1, 2], [3, 4]], x=[1, -1])
    with mg.record():
        M = np.outer(W, x)
        L = np.sum(M**2)
    has(L, "M = flatten(W)")
    check(L)
