import contextlib
import math
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microgrid as mg
from microgrid import Value, ops
from microgrid.formula import FormulaError

AT = {"x": 3.0, "y": -2.0, "w": 0.5, "b": 4.0, "w0": 2.0, "x0": -1.0, "w1": -3.0, "x1": -2.0}
PIECES = [*"xeT₀²1.,+-*/^√()[]{}|‖=<;_∑\n ⑤", "sin", " if ", " else ", r"\frac", r"\hat"]


def evaluate(text, **more):
    f = mg.parse(text)
    return f(**{name: AT[name] for name in f.variables if name in AT}, **more)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x^2", 18),
        ("-x^2", -9),
        ("2^x^2", 512),
        ("x**2/2*y", -9),
        ("x^-1", 1 / 3),
        ("e^-x", math.exp(-3)),
        ("e^{-x}*y", -2 * math.exp(-3)),
        ("e⁻ˣ", math.exp(-3)),
        ("ln(x) + log(e)", math.log(3) + 1),
        ("σ(x)", 1 / (1 + math.exp(-3))),
        ("ReLU(y) + Tanh(0) + max(x, y) - min(x,y)", 5),
        ("Σ(x, y, 1) + sum(x)", 5),
        ("leaky_relu(y) + leaky_relu(y, 0.5) + leaky_relu(y, slope=w/2)", -1.7),
        ("w₀·x₀ − b", -6),
        ("w₀x₀ + w₁ x₁", 4),
        ("w₀x₁²", 8),
        ("1/(1 + e^−(w₀x₀ + w₁x₁ − 3))", 0.7310585786300049),
        ("x² + x¹⁰ + x⁻²", 9 + 3**10 + 1 / 9),
        ("f(w,x) = w*x", 1.5),
        ("f(x) = w*x + b", 5.5),
        ("sin(π/2) + cos(pi)", 0),
        ("√b*x + √(b + 5)", 9),
        ("|y| * ||y| - x|", 2),
        ("[x + 1] × {y – 1} ÷ 2", -6),
        ("½·x + 1e−1 + .5 + 2. + 007", 11.1),
        ("\ufeff x\u00a0+\u2009y\u200b\t\r\n", 1),
        ("（𝑥＋１）＊２", 8),
        ("a = x + 1  # first\n\nc = a * a;\nc - a;", 12),
        ("a = x +\n y\n + (b\n - 1)", 4),
        ("a = x\n-a", -3),
        ("x = x + 1; x = x * x", 16),
        ("e = 2; e^x", 8),
        ("σ = 3; σ(x/σ - 1)", 0.5),
        ("y\u0302 = x; m\u0302 = y; \u0177 * m\u0302", -6),
        ("भार = x; w_{ij} = 2; भार * w_ij", 6),
        ("lambda = 2; in = 3; lambda * in", 6),
    ],
)
def test_formulas_mean_what_a_reader_of_mathematics_takes_them_to(text, expected):
    assert evaluate(text) == pytest.approx(expected, rel=1e-14, abs=1e-15)


@pytest.mark.parametrize(
    ("text", "column", "hint"),
    [
        ("1 000 * x", 3, "1000 or 1*000"),
        ("1/w₀x₀", 1, "two ways"),
        ("e^-w₀x₀", 1, "two ways"),
        ("x²^3", 2, "two ways"),
        ("σ(z) = 2*z; σ(x)", 13, "cannot be called"),
        ("L = (a - y)^2; a = w*x", 1, "nothing after this uses L"),
        ("L = (a - y)^2; a = w1*x1", 1, "nothing after this uses L"),
        ("cbrt(x)", 1, "Write it with exp"),
        ("elu(x, gamma=1, gamma=2)", 17, "gamma="),
        ("elu(gamma=1)", 1, "elu(x, gamma)"),
        ("1,5*x", 2, "1.5"),
        ("(1,5)*x", 3, "1.5"),
        ("max(x, 0,5)", 9, "0.5"),
        ("log(x, 2)", 1, "log(x)"),
        ("tanh(0,5)", 1, "for a decimal, write 0.5"),
        ("array(1, 2)", 1, "array([1, 2])"),
        ("sum(axis=0, W)", 13, "cannot follow"),
        ("x + sum(axis=0)", 9, "axis="),
        ("elu(x, slope=1)", 8, "slope="),
        ("elu(x, 1, gamma=1)", 11, "gamma="),
        ('__import__("os")', 12, "cannot read"),
        ("x.real", 2, "dot"),
        ("x + sigmod(x)", 5, "Did you mean sigmoid?"),
        ("x > 0", 1, "comparisons"),
        ("x // 2", 4, "missing before /"),
        ("x *", 4, "missing after *"),
        ("2*(x + 1", 3, "never closed"),
        ("(x + 1]", 7, "no bracket"),
        ("x + 1 = y", 1, "left of ="),
        ("a = 2b = x", 8, "last ="),
        ("x; y", 1, "last statement"),
        ("1e999", 1, "too large"),
        (" ", 1, "empty"),
    ],
)
def test_a_mistake_is_pointed_at(text, column, hint):
    with pytest.raises(FormulaError) as caught:
        mg.parse(text)
    message, excerpt, pointer = str(caught.value).split("\n")
    assert message.startswith(f"column {column}: ")
    assert hint in message
    assert (excerpt, pointer) == (f"  {text}", "^".rjust(column + 2))


def test_a_line_that_may_or_may_not_continue_is_refused():
    with pytest.raises(FormulaError, match="line 2, column 3"):
        mg.parse("y = w*x\n  - b")


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_any_text_is_read_or_refused_clearly(text):
    try:
        f = mg.parse(text)
    except FormulaError as error:
        assert 0 <= error.place <= len(text)
    else:
        with contextlib.suppress(mg.DomainError, FormulaError):
            assert np.asarray(f(**dict.fromkeys(f.variables, 2))).dtype == float


expressions = st.recursive(
    st.sampled_from([("x", 3.0), ("y", -2.0), ("1.5", 1.5)]),
    lambda inner: (
        st.builds(lambda a, b: (f"({a[0]} − {b[0]})", a[1] - b[1]), inner, inner)
        | st.builds(lambda a, b: (f"[{a[0]}·{b[0]}]", a[1] * b[1]), inner, inner)
        | st.builds(lambda a: (f"|{a[0]}|", abs(a[1])), inner)
        | st.builds(lambda a: (f"sin({a[0]})", math.sin(a[1])), inner)
    ),
)


@given(expressions)
def test_random_formulas_have_their_value(expression):
    text, expected = expression
    assert evaluate(text) == expected


def test_assigned_names_become_labels_and_the_callers_values_keep_theirs():
    a, b = Value(2.0, "mine"), Value(1.0)
    root = mg.parse("k = 2; c = a; d = c; z₁ = b; f(a, b) = k * d * z₁")(a=a, b=b)
    labels = [node.label for node in mg.topological_order(root)]
    assert labels == ["mine", None, "k", "c", "d", "z1", None, "f"]


def test_e_is_the_constant_unless_it_is_passed():
    f = mg.parse("e^x")
    assert f.variables == ("x",)
    assert f(x=Value(1)).op is ops.exp
    assert f(x=3, e=2) == 8
    assert mg.parse("f(e) = e * π")(2, pi=3) == 6


def test_a_variable_answers_to_each_of_its_spellings():
    f = mg.parse("w₀ * w_{0} * w_0 * ϕ")
    assert f.variables == ("w0", "φ")
    assert [f(**{name: 2, "ϕ": 1}) for name in ("w0", "w_0", "w₀")] == [8, 8, 8]


def test_it_takes_arrays_and_differentiates():
    f = mg.parse("f(x, w) = w * x^3")
    assert f(x=np.array([1, 2]), w=2).tolist() == [2, 16]
    assert f([1, 2], Value(2))[1].data == 16
    assert mg.grad(f, (0, 1))(2, 5) == (60, 8)
    assert mg.grad(mg.grad(mg.parse("w * x^3")))(2, w=5) == 60
    assert [row.name for row in mg.gradcheck(f, [2, 5]).rows] == ["x", "w"]
    assert pickle.loads(pickle.dumps(f))(2, 5) == 40


def test_numbers_outside_a_domain_raise_as_values_do():
    with pytest.raises(mg.DomainError, match="pow"):
        mg.parse("x^(1/3)")(x=-8)


def test_a_new_row_and_a_users_op_are_functions_at_once(monkeypatch):
    monkeypatch.setitem(ops.TABLE, "cosh", ops.Op("cosh", math.cosh, lambda y, x: (math.sinh(x),)))
    mg.define_op("hypotenuse", math.hypot, lambda y, a, b: (a / y, b / y))
    assert evaluate("hypotenuse(x, b) + cosh(0)") == 6
    with pytest.raises(FormulaError, match=r"hypotenuse\(a, b\) cannot take 1"):
        mg.parse("hypotenuse(x)")


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ((), {"w0": 1}, "no value for bias"),
        ((), {"w0": 1, "bais": 2}, "no variable bais. Did you mean bias?"),
        ((), {"w0": 1, "bias": 2, "e": 2}, "no variable e. Its variables are w0, bias"),
        ((), {"w0": 1, "bias": 2, "z": 2}, "z is computed"),
        ((), {"w0": 1, "w_0": 2}, "given twice"),
        ((), {"w0": "1", "bias": 2}, "real numbers"),
        ((1, 2), {}, "use keywords"),
    ],
)
def test_wrong_arguments_are_named(positional, named, message):
    with pytest.raises(TypeError, match=message):
        mg.parse("z = w0 - bias")(*positional, **named)


def test_long_formulas_work():
    assert evaluate("+".join(["x"] * 2000)) == 6000
    assert evaluate("sin(" * 200 + "0" + ")" * 200) == 0
    assert evaluate("-" * 2000 + "x" + "^1" * 500) == 3
    assert evaluate("x = x + 1;" * 5000 + "x") == 5003


@pytest.mark.parametrize(
    "text",
    ["x+" * 200_000 + "x", "-" * 30_000 + "x", "(" * 500 + "x" + ")" * 500, " " * 1_000_000 + "x"],
    ids=["sum", "signs", "brackets", "characters"],
)
def test_formulas_past_the_limits_are_refused_briefly(text):
    with pytest.raises(FormulaError) as caught:
        mg.parse(text)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize(
    ("text", "rewrites"),
    [
        ("0·5x", ["0.5", "0*5"]),
        ("1/2x y", ["(1/2)*x y", "1/(2*x y)"]),
        ("√2x", ["√(2*x)", "(√2)*x"]),
        ("sin x/2", ["sin(x/2)", "sin(x)/2"]),
        ("sin^2 x/2", ["sin^2(x/2)", "sin^2(x)/2"]),
        (r"\sin{x+1}y", ["sin((x+1)*y)", "sin(x+1)*y"]),
        (r"\mathbf{w/2x + b}", ["(w/2)*x", "w/(2*x)"]),
        (r"1/2\hat y", [r"(1/2)*\hat y", r"1/(2*\hat y)"]),
        (r"\vec{a}/2\bar{\bm{x}}", [r"(\vec{a}/2)*\bar{\bm{x}}", r"\vec{a}/(2*\bar{\bm{x}})"]),
    ],
)
def test_both_readings_are_offered_as_rewrites(text, rewrites):
    with pytest.raises(FormulaError) as caught:
        mg.parse(text)
    assert list(caught.value.rewrites) == rewrites


@pytest.mark.parametrize(("text", "indent"), [("y\u0302 + )", 4), ("中 + )", 5)])
def test_the_pointer_allows_for_the_widths_of_characters(text, indent):
    with pytest.raises(FormulaError) as caught:
        mg.parse(text)
    assert str(caught.value).endswith(f"\n  {' ' * indent}^")


def test_a_name_can_be_a_function_and_a_variable():
    assert mg.parse("sin x + sin")(x=2, sin=3) == math.sin(2) + 3


def test_a_sums_term_is_read_before_its_bounds():
    assert mg.parse(r"\sum_{i=1}^n x^i").variables == ("x", "n")


def test_subscripts_count_from_a_lower_bound_that_is_given():
    assert mg.parse(r"\sum_{i=k}^3 i x_i")(k=1, x=[1, 10, 100]) == 321


def test_a_row_stays_a_row_through_cases():
    assert mg.parse("x (x^T if a > 0 else -x^T)")(x=[1, 2], a=1).tolist() == [[1, 2], [2, 4]]


def test_a_subscript_on_a_number_is_refused():
    with pytest.raises(FormulaError, match="more subscripts"):
        mg.parse("(2)_1")()


def test_the_reading_keeps_the_brackets_of_an_or_inside_an_and():
    reading = mg.parse("x if (x > 1 or y > 1) and x < 5 else 0").reading()
    assert str(reading) == "(x if (x > 1 or y > 1) and x < 5, else 0)"


def test_an_input_that_is_both_operands_passes_on_both_lengths():
    assert mg.parse("‖outer(x, x) - B‖_F").reading({"x": [1, 2]}).shapes["B"] == (2, 2)


def test_a_condition_inside_text_can_have_braces_of_any_depth():
    row = r"x^2 & \text{if $\frac{1}{1 + e^{-x_{1}}} > 0.5$}"
    formula = mg.parse(rf"\begin{{cases}} {row} \\ 0 & \text{{otherwise}} \end{{cases}}")
    assert (formula(x=3, x1=1), formula(x=3, x1=-1)) == (9, 0)


@pytest.mark.parametrize("text", [r"\overline{\sqrt{x}}", r"\hat{\frac{a}{b}}"])
def test_an_accent_over_a_root_or_a_fraction_is_not_moved_to_a_name_inside(text):
    with pytest.raises(FormulaError, match="not supported"):
        mg.parse(text)


@pytest.mark.parametrize(
    "text", [r"\overline{x^2}", r"\overline{xy}", r"\bar{x + y}", r"\dot{x^2}", r"\hat {2x}"]
)
def test_an_accent_over_an_expression_is_not_moved_to_its_first_letter(text):
    with pytest.raises(FormulaError, match="only over a name"):
        mg.parse(text)(**{"x̄": 3, "y": 2})


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        (r"\hat{\sigma^2}", {"σ̂": 3}, 9),
        (r"\bar{x_{1}} + \bar{x}y", {"x̄_1": 1, "x̄": 2, "y": 3}, 7),
        (r"\sum_i \hat{y_{i}}", {"ŷ": [1, 2]}, 3),
        (r"\widehat{MSE} = \overline{\mathbf{x}}^2", {"x̄": 3}, 9),
    ],
)
def test_an_accent_over_a_name_is_read(text, given, expected):
    assert mg.parse(text)(**given) == expected


@pytest.mark.parametrize("text", [r"x\left[n\right]", "x [1]"])
def test_a_lone_symbol_in_brackets_may_be_an_index_or_a_factor(text):
    with pytest.raises(FormulaError, match=r"x\[.\].*x\*"):
        mg.parse(text)(x=[2, 3], **{"n": 1} if "n" in text else {})


def test_e_is_the_constant_until_it_is_assigned_a_vector():
    assert mg.parse("p = e^x; e = p - y; e[0]")(x=1, y=[1, 2]) == pytest.approx(math.e - 1)


def test_a_subscript_that_is_no_index_is_not_taken_for_a_product():
    with pytest.raises(TypeError, match=r"no value for w_out: .* w\[0\]"):
        mg.parse("w_out * x")(w=[1, 2], x=1)


@pytest.mark.parametrize("raised", [r"\top", r"\mathrm{T}", r"\mathsf T"])
def test_a_subscript_after_a_transpose_belongs_to_the_name(raised):
    formula = mg.parse(rf"\mathbf{{w}}^{raised}_k \mathbf{{x}}")
    assert formula.reading().inputs == {"w_k": 1, "x": 1}
    assert formula(w_k=[1, 2], x=[3, 4]) == 11


def test_a_name_with_two_accents_is_not_the_name_with_one():
    values = {r"\dot{\hat{x}}": 5, r"\hat{x}": 2}
    assert mg.parse(r"\dot{\hat{x}} - \hat{x}")(**values) == 3
    assert mg.parse(r"\frac\dot{\hat{x}}\hat{x}")(**values) == 2.5


def test_an_accent_in_a_subscript_is_not_a_factor():
    assert list(mg.parse(r"\sigma_\bar{x}^2 w").reading().inputs) == ["σ_x̄", "w"]


def test_rewrites_that_part_two_letters_leave_out_their_font():
    with pytest.raises(FormulaError) as caught:
        mg.parse(r"1/\mathbf{ab}").reading()
    assert caught.value.rewrites == ["(1/a)*b", "1/(a*b)"]
    assert caught.value.end == len(r"1/\mathbf{ab}")
