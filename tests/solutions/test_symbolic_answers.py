"""Answers in symbols, and exact fractions."""

import math
import sys
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import microgrid as mg
from microgrid import ops
from microgrid.cli import main

LOGISTIC = "z = w x + b; L = -y log σ(z) - (1-y) log(1-σ(z))"


def lines(text):
    return [line.strip() for line in text.splitlines()]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([LOGISTIC], "∂L/∂w = (σ(z) − y)·x"),
        (["a = σ(z); L = -y log a - (1-y) log(1-a)"], "∂L/∂a = (a − y)/(a·(1 − a))"),
        (["z = w0 x0 + w1 x1 + w2; f = 1/(1 + e^(-z))"], "∂f/∂w₁ = f·(1 − f)·x₁"),
        (["a = tanh(w x); L = (a - y)^2/2"], "∂L/∂w = (1 − a²)·(a − y)·x"),
        (
            ["f = (x + σ(y))/(σ(x) + (x+y)^2)"],
            "∂f/∂y = (σ(y)·(1 − σ(y)) − 2·f·(x + y))/(σ(x) + (x + y)²)",
        ),
        (["y = ln(x1) + x1 x2 - sin(x2)"], "∂y/∂x₂ = x₁ − cos(x₂)"),
        (["p = softmax([a,b,c]); L = -log p[0]"], "∂L/∂a = p₀ − 1"),
        (["f = x/y"], "∂f/∂y = −x/y²"),
        (["f = 2^x"], "∂f/∂x = log(2)·2^x"),
        (["sqrt(x - 50)"], "∂out/∂x = 1/(2·√(x − 50))"),
        (["L = (relu(z) - y)^2", "z=-1", "y=1"], "∂L/∂z = 2·(ReLU(z) − y)·𝟙[z > 0]"),
        (["f = max(a, b)"], "∂f/∂a = 𝟙[a = b]/2 + 𝟙[a > b]"),
        (["f = min(1, x)"], "∂f/∂x = 𝟙[x = 1]/2 + 𝟙[x < 1]"),
        (["f = x^2 if x > 0 else 3x"], "∂f/∂x = 2·x·𝟙[x > 0] + 3·𝟙[x ≤ 0]"),
        (["z = Wx; L = ‖z‖^2", "W=[[1,2],[3,4]]", "x=[1,2]"], "∂L/∂W = δxᵀ"),
        (
            ["z = w·x; L = -y log σ(z) - (1-y) log(1-σ(z))", "w=[1,2]", "x=[2,0]"],
            "δ = ∂L/∂z = σ(z) − y",
        ),
        (["f = max(x) + 1", "x=[1,2]"], "∂f/∂x has no rule in symbols"),
        ([LOGISTIC, "--blank", "--wrt", "w"], "∂L/∂w = ____________"),
    ],
)
def test_the_textbooks_answers(words, expected, capsys):
    assert main(["explain", *words, "--symbolic"]) == 0
    assert expected in lines(capsys.readouterr().out)


@pytest.mark.parametrize("name", sorted(set(ops.TABLE) - {"where", "sinc"}))
def test_every_op_has_a_closed_form_that_passes_its_check(name):
    op = ops.TABLE[name]
    inputs = mg.variables(a=1.5 if name == "arccosh" else 0.4, b=0.7, c=0.2)[: op.arity or 3]
    found = lines(mg.explain(op(*inputs), symbolic=True).text)
    assert sum(line.startswith("∂out/∂") and " = " in line for line in found) == len(inputs)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["w x"], "add --symbolic"),
        (["x[i]", "--symbolic"], "an index needs a value"),
        (["log(-x^2 - 1)", "--symbolic"], "give values for x"),
        (["w x", "--symbolic", "--lr", "0.1"], "no update"),
        (["(2x)^1000000", "x=0.5", "--symbolic"], "too large"),
    ],
)
def test_the_command_says_what_it_needs(words, message, capsys):
    assert main(["explain", *words]) == 2
    assert message in capsys.readouterr().err


def test_a_form_that_the_engine_contradicts_is_not_shown():
    def rule(y, x):
        return (2 * x if isinstance(x, float) else 3 * x,)

    two_faced = mg.define_op("two_faced", lambda x: x * x, rule)
    assert "agrees with the engine" in mg.explain(two_faced(mg.Value(0, "x")), symbolic=True).text


def test_a_rule_for_floats_alone_has_no_form():
    wave = mg.define_op("wave", math.sin, lambda y, x: (math.cos(x),))
    assert "∂out/∂x has no formula" in mg.explain(wave(mg.Value(1, "x")), symbolic=True).text


@pytest.mark.parametrize("wrap", [lambda f: f, mg.gate])
def test_one_branch_is_not_passed_off_as_the_whole(wrap):
    cases = wrap(lambda x: mg.where(x > 0, x * x, -x))
    with pytest.raises(ValueError, match="only the branch"):
        mg.explain(2 * cases(mg.Value(1, "x")), symbolic=True)


def test_names_stay_text():
    a, b = mg.Value(2, "1/0 $"), mg.Value(3, "I")
    solution = mg.explain((a * b * b).named("E"), symbolic=True)
    assert "∂E/∂(1/0 $) = I²" in lines(solution.text)
    assert r"\$" in solution.latex


def test_without_sympy(monkeypatch):
    monkeypatch.setitem(sys.modules, "sympy", None)
    with pytest.raises(ImportError, match="pip install sympy"):
        mg.explain(mg.Value(1, "x") * 2, symbolic=True)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 20), st.integers(2, 30))
def test_fractions_are_those_of_exact_arithmetic(p, q):
    x, y = mg.variables(x=p, y=q)
    text = mg.explain((x / y).named("f"), wrt=y, fractions=True).text
    gradient = next(line for line in lines(text) if line.startswith("∂f/∂y"))
    assert gradient.endswith(f"= −{Fraction(p, q * q)}")


def test_a_number_that_only_rounds_to_a_fraction_stays_a_decimal():
    assert "1/4" in mg.explain(mg.sigmoid(mg.Value(0, "x")), fractions=True).text
    assert "1/4" not in mg.explain(mg.sigmoid(mg.Value(1e-20, "x")), fractions=True).text
    assert "1/3" not in mg.explain(mg.Value(0.333, "x") * 2, fractions=True).text


def test_fractions_in_every_form_and_in_forward_mode():
    x, y = mg.variables(x=1, y=3)
    solution = mg.explain(x / y, mode="forward", wrt=y, fractions=True)
    assert "−1/9" in solution.text
    assert r"\frac{1}{9}" in solution.latex
    assert r"\frac{1}{9}" in solution.markdown


def test_fractions_in_arrays_and_through_a_power():
    x = mg.array([1 / 2, 1 / 3], "x")
    assert "(1, 2/3)" in mg.explain(mg.sum(x**2), fractions=True).text


@pytest.mark.parametrize("op", ops.TABLE.values(), ids=ops.TABLE)
def test_fractions_through_every_op(op):
    inputs = mg.variables(a=3 / 2 if op is ops.arccosh else 2 / 3, b=0.25, c=2)[: op.arity or 3]
    assert "1/7" in mg.explain(op(*inputs) / 7, fractions=True, lr=0.5).text
