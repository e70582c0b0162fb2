"""Models as a course writes them with NumPy: a true rule for every use, in the user's names."""

import ast
import inspect
import re

import numpy as np
import pytest
from array_models import MODELS, recorded
from reader import Reader
from test_rules import check, has, lines, read

import microgrid as mg
from microgrid.symbolic.text import typeset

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
