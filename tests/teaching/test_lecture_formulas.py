"""Pasted formulas, with their inputs inferred: each is read as its author meant it, or refused."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lecture_formulas import FORMULAS, hinges, softmax

import microgrid as mg
from microgrid.formula import FormulaError
from microgrid.formula.names import key

REFUSED = {
    r"H(p,q) = - \sum_x p(x) \log q(x)": "two ways",
    r"y(\mathbf{x}) = \mathbf{w}^{\mathrm{T}} \mathbf{x} + w_0": "entry of w, or an input",
}
Z = np.array([2.0, 1.0, 0.1])
MORE = [
    (r"-\log \frac{e^{z_y}}{\sum_j e^{z_j}}", "z:1 y:i", lambda z, y: -np.log(softmax(z)[y])),
    (r"e^{z_1} / \sum_j e^{z_j}", "z:1", lambda z: softmax(z)[1]),
    (r"e^{z_1} / \sum_{j=1}^3 e^{z_j}", "z:1", lambda z: softmax(z)[0]),
    (r"-\log \text{softmax}(z)_y", "z:1 y:i", lambda z, y: -np.log(softmax(z)[y])),
    ("sum(max(0, s - s_y + 1)) - 1", "s:1 y:i", lambda s, y: hinges(s, y, 1)),
    (r"\sum_i p_{i,y_i}", "p:2 y:1i", lambda p, y: p[range(3), y].sum()),
    (r"\sum_i s_{y^{(i)}}", "s:1 y:1i", lambda s, y: s[y].sum()),
    (r"\sum_{i,j} y_ij p_ij", "y:2 p:2", lambda y, p: (y * p).sum()),
    (r"\sum_{i=1}^n w_i x_i + w_0", "w:1 x:1 w0", lambda w, x, b: w @ x + b),
    (r"z = Wx; \frac1K \sum_{k=1}^K z_k", "W:2 x:1", lambda W, x: (W @ x).mean()),
    ("-w^T x", "w:1 x:1", lambda w, x: -w @ x),
    ("softmax(Wx + b)", "W:2 x:1 b:1", lambda W, x, b: softmax(W @ x + b)),
    ("np.mean((X @ w - y)**2)", "X:2 w:1 y:1", lambda X, w, y: np.mean((X @ w - y) ** 2)),
    ("-sum(y * log(p + ε))", "y:1 p:1 ε", lambda y, p, e: -y @ np.log(p + e)),
    (r"-\sum y \log p", "y:1 p:1", lambda y, p: -y @ np.log(p)),
    (r"(\text{pred} - y)^2", "pred y", lambda p, y: (p - y) ** 2),
    (r"\sum_{i,j=1}^n a_i a_j x_i^T x_j", "a:1 x:2", lambda a, X: a @ X @ X.T @ a),
    (r"\log \sum_k \pi_k e^{x_k}", "π:1 x:1", lambda p, x: np.log(p @ np.exp(x))),
    (r"x^{(i)\top} w", "x^(i):1 w:1", np.dot),
    (r"f(x) = x^2, \quad x \in \mathbb{R} \quad [3]", "x", np.square),
    ("x W^T + b", "x:1 W:2 b:1", lambda x, W, b: W @ x + b),
    (r"\|XW - Y\|_F", "X:2 W:2 Y:2", lambda X, W, Y: np.linalg.norm(X @ W - Y)),
    (r"\gamma \odot \frac{x - \mu}{s}", "γ:1 x:1 μ:1 s", lambda g, x, m, s: g * (x - m) / s),
    ("u v^T", "u:1 v:1", np.outer),
    (r"L = x^2 \qquad (3)", "x", np.square),
    ("x +  (3)", "x", lambda x: x + 3),
    (r"\sin {2}x", "x", lambda x: np.sin(2 * x)),
    ("f(w, x) = w_0 x_0 + w_1", "w0 x0 w1", lambda w, x, b: w * x + b),
    (r"L(\theta) = wx", "w x", np.multiply),
    ("a = b = 2x; a b", "x", lambda x: 4 * x * x),
    (r"{\hat{y}} = 2x \in (0, 1)", "x", lambda x: 2 * x),
    ("P(y | x) = 2x\nP^2", "x", lambda x: 4 * x * x),
    (r"\log_{\frac{1}{2}} x", "x", lambda x: -np.log2(x)),
]
READ = [row for row in FORMULAS + MORE if row[0] not in REFUSED]


@pytest.mark.parametrize(("text", "inputs", "function"), READ, ids=[row[0] for row in READ])
def test_it_is_read_as_it_was_meant(text, inputs, function):
    formula, draw = mg.parse(text), np.random.default_rng(0)
    reading = formula.reading()
    kinds = {key(word.partition(":")[0]): word.partition(":")[2] for word in inputs.split()}
    shapes = {key(name): shape for name, shape in reading.shapes.items()}
    assert {x: len(shape) for x, shape in shapes.items()} == {
        x: int(kind.strip("i") or 0) for x, kind in kinds.items()
    }
    assert reading.indices & kinds.keys() == {x for x in kinds if "i" in kinds[x]}
    values = {
        x: draw.integers(1, 3, shapes[x]) if "i" in kind else draw.uniform(0.1, 0.9, shapes[x])
        for x, kind in kinds.items()
    }
    expected = function(*(x[()] for x in values.values()))
    np.testing.assert_allclose(formula(**{k: x.tolist() for k, x in values.items()}), expected)
    leaves = {name: mg.array(x) if x.ndim else mg.Value(float(x)) for name, x in values.items()}
    np.testing.assert_allclose(formula(**leaves).data, expected)


@pytest.mark.parametrize(
    ("text", "why"),
    [
        *REFUSED.items(),
        (r"-\sum_j y_j \log p_j + (1-y_j)\log(1-p_j)", "j is used outside its sum"),
        (r"\sum_i x_i + i", "outside its sum"),
        (r"\sum_i x^{(i)} - y^{(i)}", "outside its sum"),
        (r"\sum_i \sum_j \hat{y}_ij", "takes braces"),
        (r"\|x - x_0\|^2", r"write x\[0\], or give it a value"),
        ("softmax(Wx + W_h h)", "entry of W"),
        ("‖x‖ + x2", "entry of x"),
        ("L = x^2 (3)", "equation's number"),
        (r"x^2 \quad (x > 0)", "remark"),
        ("sin2(x)", "two ways"),
        (r"\sin{\omega}t", "two ways"),
        ("\tanh(x)", "backslash"),
        ("\frac{x}{2}", "backslash"),
        ("2\theta + \beta", "backslash"),
        (r"\frac{d}{dx} x^2", "derivative"),
        (r"\frac{\mathrm{d} y}{\mathrm{d} x}", "derivative"),
        ("dy/dx", "derivative"),
        (r"h = \phi(z)", "not a known function"),
        ("g(w^T x + b)", "not a known function"),
        (r"\sum_i (h_\theta(x^{(i)}) - y^{(i)})^2", "not a known function"),
        ("(pred - y)^2", "pred could be one name"),
        ("wx + bias", "bias could be one name"),
        (r"z - \max_j z_j", "not a known function"),
        (r"\mathbb{E}[(y - x)^2]", "not a known function"),
        (r"\mathbb{E}_{x \sim p} \log x", "not a known function"),
        (r"\text{tr}(W^T W)", "not a known function"),
        (r"\sum_j (y_j - a^L_j)^2", "layer's index"),
        (r"\sum_j x^n_j", "two ways"),
        (r"\sigma_h(Wx + b)", "not a known function"),
        (r"\sum_i a_i x_i^T x", "whole and by its entries"),
        ("y = x + 1 = 2z", "last ="),
    ],
)
def test_it_is_refused_with_the_cure(text, why):
    with pytest.raises(FormulaError, match=why):
        mg.parse(text).reading()


def test_a_label_picks_an_entry_and_gets_its_gradient():
    z = mg.array(Z)
    mg.parse(r"-\log \frac{e^{z_y}}{\sum_j e^{z_j}}")(z=z, y=0).backward()
    np.testing.assert_allclose(z.grad, softmax(Z) - [1, 0, 0])


@pytest.mark.parametrize("text", [r"z_y + \sum_{j=1}^K z_j", r"\sum_j z_{j-1} z_j + y", "z_{y+3}"])
def test_a_subscript_never_wraps_around(text):
    with pytest.raises(FormulaError, match="there is no entry"):
        mg.parse(text)(z=Z, y=0)


def test_a_header_takes_whole_arrays_or_their_entries():
    f = mg.parse("f(w, x) = w_0 x_0 + w_1")
    assert f.variables == ("w_0", "x_0", "w_1")
    assert f([2, 5], [3]) == f(w=[2, 5], x=[3]) == f(w0=2, x0=3, w1=5) == 11
    assert f.reading({"w": [2, 5], "x": [3]}).shapes == {"w": (2,), "x": (1,)}


PIECES = [*"xzyjWe_^{}()[]=,;|‖+- 01'", "z_y", "z_j", r"\sum_j ", r"\sum_{j=1}^n ", "softmax", "^T"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_whatever_is_read_can_be_called_with_the_inputs_that_were_found(text):
    with contextlib.suppress(FormulaError, mg.DomainError):
        formula = mg.parse(text)
        shapes = formula.reading().shapes
        result = formula(**{name: np.ones(shape).tolist() for name, shape in shapes.items()})
        assert np.asarray(result).dtype == float


def test_an_exam_key_takes_the_label_for_an_index():
    problem = mg.problem(r"-\log \frac{e^{z_y}}{\sum_j e^{z_j}}", z=Z, y=0)
    assert problem.wrt == ["z"]
    leaves = problem.leaves((*Z, 0))
    problem.output(leaves).backward()
    np.testing.assert_allclose(leaves["z"].grad, softmax(Z) - [1, 0, 0])


@given(st.lists(st.integers(1, 5), min_size=3, max_size=3), st.sets(st.sampled_from("WxbVy")))
def test_any_inputs_that_are_given_fix_the_lengths_of_the_rest(lengths, names):
    n, h, m = lengths
    shapes = {"W": (h, n), "x": (n,), "b": (h,), "V": (m, h), "y": (m,)}
    formula = mg.parse("‖V tanh(Wx + b) − y‖")
    found = formula.reading({name: np.ones(shapes[name]) for name in names}).shapes
    assert all(found[name] == shapes[name] for name in names)
    assert (found["W"], found["V"]) == (found["b"] + found["x"], found["y"] + found["b"])
