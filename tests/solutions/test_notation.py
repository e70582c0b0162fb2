"""Mathematics as it is typed and pasted. Each expected value is the same formula in NumPy."""

import numpy as np
import pytest
from numpy import cos, e, exp, log, pi, sin, sqrt, tanh

import microgrid as mg
from microgrid.formula import FormulaError
from microgrid.symbolic.latex import LatexWriter

a, b, c, t, w, x, y = 1.5, -0.4, 2.5, 0.3, 0.8, 0.7, 1.9
u, v = np.array([1.0, -2.0, 0.5]), np.array([0.3, 0.9, 2.0])
A = np.array([[1.0, 2.0, 0.0], [-1.0, 0.5, 3.0], [0.2, 0.1, -0.7]])
AT = {"a": a, "b": b, "c": c, "t": t, "w": w, "x": x, "y": y, "u": u, "v": v, "A": A}


def sigmoid(z):
    return 1 / (1 + exp(-z))


def softmax(s):
    return exp(s) / exp(s).sum(-1, keepdims=True)


def given(names):
    """From "w x_t=y": w at its own number, and x_t at y's."""
    pairs = (word.partition("=") for word in names.split())
    return {name: AT[at or name] if (at or name) in AT else float(at) for name, _, at in pairs}


READ = [
    # Products without a sign
    ("4x^3 - 2x", "x", 4 * x**3 - 2 * x),
    ("ax^2+bx+c", "a b c x", a * x**2 + b * x + c),
    ("ax²y", "a x y", a * x**2 * y),
    ("x^2 y + x^2(y+1)", "x y", x**2 * y + x**2 * (y + 1)),
    ("-2(x-1)(y+2)", "x y", -2 * (x - 1) * (y + 2)),
    ("2πx + 2pi y", "x y", 2 * pi * (x + y)),
    ("xe^x + 2e^{-x}y", "x y", x * exp(x) + 2 * exp(-x) * y),
    ("ab(x+1)", "a b x", a * b * (x + 1)),
    ("lr(y - t)", "lr=a y t", a * (y - t)),
    ("a[x + 2y]", "a x y", a * (x + 2 * y)),
    ("2|x - y| + |b||x|", "x y b", 2 * abs(x - y) + abs(b) * x),
    ("2√x + √(x)y", "x y", 2 * sqrt(x) + sqrt(x) * y),
    ("(1/2)x + 1/(2x) + ¾y", "x y", x / 2 + 1 / (2 * x) + 0.75 * y),
    ("wx + w + x", "wx=a w x", a + w + x),
    ("alpha x + betax", "α=a beta=b x", (a + b) * x),
    ("h = tanh(wx); y = ah", "w x a", a * tanh(w * x)),
    ("f(w, x) = wx²", "w x", w * x**2),
    ("μ + σε", "μ=a σ=c ε=b", a + c * b),
    ("e-x", "e=a x", a - x),
    ("x^T + 1", "x T=c", x**c + 1),
    (r"\Delta w + 1", "Δw=a", a + 1),
    # Functions
    ("sinx + cos2x", "x", sin(x) + cos(2 * x)),
    ("xsin(x) + ylnx", "x y", x * sin(x) + y * log(x)),
    ("2 sin x cos y", "x y", 2 * sin(x) * cos(y)),
    ("sin x^2 + sin(x)^2", "x", sin(x**2) + sin(x) ** 2),
    ("1 - tanh²x", "x", 1 - tanh(x) ** 2),
    ("ln ln c", "c", log(log(c))),
    ("sin x / x + sin x/cos x", "x", sin(x) / x + np.tan(x)),
    ("ln|b|", "b", log(abs(b))),
    ("e^-x sin x", "x", exp(-x) * sin(x)),
    ("log₂ x + log_{10}(y) + log_3 c", "x y c", np.log2(x) + np.log10(y) + log(c) / log(3)),
    (r"\log_a x", "a x", log(x) / log(a)),
    (r"\sin \omega t + \cos 2\pi t", "ω=w t", sin(w * t) + cos(2 * pi * t)),
    ("min(a,b,c,x) + max(0,1,x)", "a b c x", b + 1),
    ("asin(x) + atan(y) + sec x", "x y", np.arcsin(x) + np.arctan(y) + 1 / cos(x)),
    ("σ(x)(1-σ(x))", "x", sigmoid(x) * sigmoid(-x)),
    ("LeakyReLU(b) + Sigmoid(x)", "b x", 0.1 * b + sigmoid(x)),
    ("_1 + _x", "_1=a _x=x", a + x),
    ("sum/max", "sum=a max=c", a / c),
    # Indices
    ("w_1x_1 + w₂x₂", "w1=w x1=x w_2=a x_2=y", w * x + a * y),
    ("hₜ = tanh(whₜ₋₁ + xₜ)", "w h_{t-1}=a x_t=x", tanh(w * a + x)),
    ("2xₜ", "xt=x", 2 * x),
    ("W_{hh}h_{t - 1} + W_xh x_t", "W_hh=w hₜ₋₁=a W_{xh}=b x_t=x", w * a + b * x),
    ("z^[1] = W^[1]x + b^[1]; σ(z^[1])", "W^[1]=w x b^{[1]}=b", sigmoid(w * x + b)),
    ("W^{[l]} a^{[l-1]}", "W^[l]=w a^[l-1]=a", w * a),
    ("w⁽²⁾x + w^(2)", "w^{(2)}=w x", w * x + w),
    ("w^{(1)}_{12} + w_{12}^{(1)}", "w_12^(1)=w", 2 * w),
    ("x^(2) + e^{(x)} + c x^{(c-1)}", "x c", x**2 + exp(x) + c * x ** (c - 1)),
    (r"\theta_0 + \theta_1 x", "theta0=a θ₁=b x", a + b * x),
    (r"(\hat y - y)^2 + \bar{x}", "y\u0302=a y x\u0304=x", (a - y) ** 2 + x),
    ("x' - x", "x′=a x", a - x),
    # LaTeX
    (r"\frac{e^x - e^{-x}}{e^x + e^{-x}}", "x", tanh(x)),
    (r"\dfrac{1}{2}x + \frac ab + \frac1x", "a b x", x / 2 + a / b + 1 / x),
    (r"\frac{\pi}{2} + \frac\pi2", "", pi),
    (r"\sqrt[3]{x} + \sqrt2 y", "x y", x ** (1 / 3) + sqrt(2) * y),
    (r"-\left[ t\log x + (1-t)\log(1-x) \right]", "t x", -t * log(x) - (1 - t) * log(1 - x)),
    (r"\[ L = \max\{0,\, 1 - t \cdot y\}. \]", "t y", 1 - t * y),
    (r"$$\mathcal{L}(w; b) = \lvert w - b \rvert$$", "w b", w - b),
    (r"{\displaystyle f(x)=\ln(1+e^{x}),}", "x", log(1 + exp(x))),
    (r"{\displaystyle {\frac {\sinh x}{\cosh x}}}", "x", tanh(x)),
    (
        r"{\frac {1}{\sigma {\sqrt {2\pi }}}}"
        r"e^{-{\frac {1}{2}}\left({\frac {x-\mu }{\sigma }}\right)^{2}}",
        "σ=c μ=b x",
        exp(-(((x - b) / c) ** 2) / 2) / (c * sqrt(2 * pi)),
    ),
    (r"\exp\!\Big(-\frac{x^2}{2\sigma^2}\Big)", "x sigma=c", exp(-(x**2) / (2 * c**2))),
    (r"\mathrm{e}^{x} \times \text{ReLU}(y) \div 2", "x y", exp(x) * y / 2),
    (r"x^2\sin x + \sin^{2}\theta", "x θ=t", x**2 * sin(x) + sin(t) ** 2),
    (r"\begin{aligned} z &= wx + b \\ a &= \sigma(z) \end{aligned}", "w x b", sigmoid(w * x + b)),
    (r"z = wx, \quad L = z^2", "w x", (w * x) ** 2),
    (r"L = (z - y)^2 \text{ where } z = wx", "w x y", (w * x - y) ** 2),
    (r"w_{\text{out}} x + \lambda w_\text{out}^2", "w_out=w x lambda=a", w * x + a * w**2),
    (r"{\hat {y}}_{1} \varepsilon", "ŷ1=y ϵ=a", y * a),
    (r"w^2_i + \sigma^{2}_{x}", "w_i=w σ_x=c", w**2 + c**2),
    ("z = wx + b, σ^2(z)", "w x b", sigmoid(w * x + b) ** 2),
    # Cases
    (r"\left\{\begin{array}{ll} x & x>0 \\ 0 & x \le 0 \end{array}\right.", "x", x),
    ("ln(b) if b > 0 else -b", "b", -b),
    ("1 if x < 0 else 2 if 0 <= x < 1 else 3", "x", 2),
    ("x if x > 1 or y > 1 and b != 0 else 0", "x y b", x),
    ("(x > 0)*x + (b > 0)b", "x b", x),
    ("np.where(u > 0, u, 0.1*u)", "u", np.where(u > 0, u, 0.1 * u)),
    ("ln(u) if u > 0 else u", "u", [0, -2, log(0.5)]),
    (
        r"\begin{cases} 0, & \text{if } b \ge 0, \\ a(e^b-1), & \text{if } b < 0. \end{cases}",
        "a b",
        a * (exp(b) - 1),
    ),
    (
        r"{\displaystyle f(x)={\begin{cases}x&{\text{if }}x>0,"
        r"\\0.01x&{\text{otherwise}}.\end{cases}}}",
        "x",
        x,
    ),
    (
        r"\begin{cases} \frac12 x^2 & \text{for } |x| \le c \\ c|x| & \text{else} \end{cases}",
        "x c",
        x**2 / 2,
    ),
    (r"\begin{cases} -\log x & t = 1 \\ -\log(1-x) & t = 0 \end{cases}", "x t=0", -log(1 - x)),
    # Vectors and matrices
    ("u·v + u v + ⟨u, v⟩", "u v", 3 * u @ v),
    ("u^TAu", "u A", u @ A @ u),
    ("uvᵀ", "u v", np.outer(u, v)),
    ("r = v^T; u r", "u v", np.outer(u, v)),
    ("A^T u ⊙ Av", "A u v", (A.T @ u) * (A @ v)),
    ("2Au + b", "A u b", 2 * A @ u + b),
    (r"\mathbf{u}^\top \mathbf{v} + \vec{u}^{\,T}\vec v", "u v", 2 * u @ v),
    (r"\mathbf {u} ^{\mathsf {T}}\mathbf {v}", "u v", u @ v),
    (r"{\boldsymbol {\theta }}^{T}\mathbf {x} _{1}", "θ=u x1=v", u @ v),
    (
        r"\frac{1}{2}\|Au - v\|_2^2 + \lambda \lVert u \rVert_1",
        "A u v λ=a",
        ((A @ u - v) ** 2).sum() / 2 + a * 3.5,
    ),
    ("||u|| + ‖A‖_F^2 + ‖u‖₁", "u A", sqrt(u @ u) + (A**2).sum() + 3.5),
    (
        r"\text{softmax}\left(\frac{QK^T}{\sqrt{d_k}}\right)V",
        "Q=A K=A V=A d_k=3",
        softmax(A @ A.T / sqrt(3)) @ A,
    ),
    ("softmax(u)_1 + u_1 + A_{0,1}", "u A", softmax(u)[1] + u[1] + 2),
    ("∑_{i=1}^3 u_i + softmax(u)_1", "u", u.sum() + softmax(u)[0]),
    ("∑_{i=1}^2 (u+v)_{i+1}", "u v", (u + v)[1:].sum()),
    ("-log softmax(u)[2]", "u", -log(softmax(u)[2])),
    ("logsumexp(u) - u[t] + log_softmax(u)[0]", "u t=1", u[0] - u[1]),
    ("A[0, 1] + A[1][2] + u[-1] + sum(u[1:]) + sum(A[:, 0])", "A u", 2 + 3 + 0.5 - 1.5 + 0.2),
    ("[x, y]·[1, 2]", "x y", x + 2 * y),
    (
        r"\begin{bmatrix} a & b \\ 0 & 1 \end{bmatrix}\begin{pmatrix} x \\ y \end{pmatrix}",
        "a b x y",
        [a * x + b * y, y],
    ),
    ("W^{[2]T} u", "W^[2]=A u", A.T @ u),
    # Sums
    ("sum_i u_i v_i", "u v", u @ v),
    (r"\frac{1}{n}\sum_{i=1}^{n} (u_i - v_i)^2", "u v", np.mean((u - v) ** 2)),
    (r"-\sum_k u_k \log v_k + b", "u v b", -u @ log(v) + b),
    (r"\sum_{i=0}^{2} u_iv_i", "u v", u @ v),
    ("Σᵢ uᵢvᵢ + ∑_j u[j]", "u v", u @ v + u.sum()),
    ("Σ_{i=1}^3 i x^i", "x", x + 2 * x**2 + 3 * x**3),
    (r"\sum_i \sum_j A_{ij} u_i v_j + \sum_{i,j} A_{ij}^2", "A u v", u @ A @ v + (A**2).sum()),
    (r"\sum_{i=1}^2 w_i x_i", "w1=w w2=a x1=x x2=y", w * x + a * y),
    (r"\sum_{i=1}^m (\hat{y}^{(i)} - y^{(i)})^2", "ŷ=u y=v", ((u - v) ** 2).sum()),
    (r"\log \sum_j e^{u_j} + \prod_i v_i", "u v", log(exp(u).sum()) + v.prod()),
    (r"\sum (u - v)^2", "u v", ((u - v) ** 2).sum()),
    # NumPy and its kin
    ("np.mean((A @ u - v)**2)", "A u v", np.mean((A @ u - v) ** 2)),
    ("np.dot(A.T, u).sum() + u.dot(v)", "A u v", (A.T @ u).sum() + u @ v),
    ("np.linalg.norm(u) * np.pi / math.e", "u", sqrt(u @ u) * pi / e),
    ("np.maximum(0, u) + F.relu(v) + torch.sigmoid(u)", "u v", np.maximum(0, u) + v + sigmoid(u)),
    ("np.sum(A, axis=1, keepdims=True) * A.max()", "A", A.sum(1, keepdims=True) * 3),
    ("np.array([1, 2, 3]) @ np.clip(u, 0, 1)", "u", 2.5),
]

REFUSED = [
    ("a/bc", "a b c", "(a/b)*c or a/(b*c)"),
    ("1/2(x+1)", "x", "(1/2)*(x+1) or 1/(2*(x+1))"),
    ("x/2π", "x", "two ways"),
    ("2^3x", "x", "2^(3*x) or (2^3)*x"),
    ("e^wx", "w x", "e^(w*x) or (e^w)*x"),
    ("e^-2x", "x", "two ways"),
    ("√2x", "x", "√(2*x) or (√2)*x"),
    ("sin x/2", "x", "sin(x/2) or sin(x)/2"),
    ("∑_{i=2}^3 (u+v)_{i-1}", "u v", "count from 0 or 1"),
    ("∑_{i=2}^3 u_{i-1}", "u", "count from 0 or 1"),
    ("∑_{i=2}^2 (u+v)_i", "u v", "count from 0 or 1"),
    ("ln x (1-y)", "x y", "two ways"),
    ("sinhx", "h=a x", "sin h*x"),
    ("cos⁻¹(x)", "x", "arccos"),
    (r"\tanh^{-1} x", "x", "arctanh"),
    ("ex/(1+ex)", "x", "e^(x) or e*x"),
    ("1 + e−(wx)", "w x", "e^(-"),
    ("(x+1)2", "x", "^2"),
    ("x2 + 1", "x", "x^2 for a power"),
    ("2½x", "x", "2 + ½"),
    (r"2\frac12", "", "(2 + 1/2)"),
    ("3·14x", "x", "3.14 or 3*14"),
    ("1,000x", "x", "1.000 or 1000"),
    ("w^{(2)}x", "w x", "w^2 for a power"),
    ("A × u", "A u", "A·u or A ⊙ u"),
    ("u^T v / T", "u v T=c", "transpose"),
    ("A^{-1}u", "A u", "inverse"),
    (r"\sin{x}^2", "x", "sin(x^n) or sin(x)^n"),
    (r"\prod_i u_i / c", "u c", "two ways"),
    ("dy/dx", "x y", "derivative"),
    ("h_t = w h_(t-1)", "w h=a", "takes braces"),
    ("x^T", "x", "give T a value"),
    ("‖A‖", "A", "‖W‖_F"),
    ("u_3", "u", "count from 0"),
    ("x_1", "x", "give the whole name a value"),
    ("u[3]", "u", "counts from 0"),
    ("a[x]", "a x", "a*[…]"),
    ("np.max(A, 0)", "A", "axis"),
    (r"\sum_{i=1}^2 u_i", "u", "there are 3 entries"),
    (r"\sum_{i=1}^{10^9} i", "", "1,000,000 terms"),
    ("σ'(x)", "x", "derivative"),
    (r"\frac{\partial y}{\partial x}", "x y", r"\partial"),
    (r"\lim_{x} x", "x", r"\lim"),
    ("tahn(x)", "x", "Did you mean tanh?"),
    ("g(x, y)", "x y", "not a known function"),
    ("x if x > 0", "x", "needs an else"),
    ("μ + σ(x - 1)", "μ=a σ=c x", "σ*(…)"),
    ("wx + b", "w b", "give x too"),
    ("h = wx; y = ax", "w x a", "nothing after this uses h"),
    (r"\begin{cases} x & x < 0 \end{cases}", "x", "none of the cases holds"),
    (r"\begin{cases} u & u < 0 \end{cases}", "u", "none of the cases holds"),
]


@pytest.mark.parametrize(("text", "names", "expected"), READ, ids=[row[0] for row in READ])
def test_it_is_read_on_numbers_and_on_values(text, names, expected):
    f, numbers = mg.parse(text), given(names)
    np.testing.assert_allclose(f(**numbers), expected, rtol=1e-12)
    if numbers:
        leaves = dict(zip(numbers, mg.variables(**numbers)))
        np.testing.assert_allclose(f(**leaves).data, expected, rtol=1e-12)
        assert [x.label for x in leaves.values()] == list(numbers)
    reading = f.reading(numbers)
    assert len(reading.inputs) == len(numbers)
    assert all(map(LatexWriter().maths, reading.equations))


@pytest.mark.parametrize(("text", "names", "why"), REFUSED, ids=[row[0] for row in REFUSED])
def test_it_is_refused_with_the_reason(text, names, why):
    with pytest.raises((FormulaError, TypeError, mg.DomainError)) as caught:
        mg.parse(text)(**given(names))
    assert why in str(caught.value)


@pytest.mark.filterwarnings("error")
def test_cases_compile_and_only_the_chosen_one_counts():
    f = mg.compile(mg.parse("f(x) = x ln x if 0 < x < 5 or x == 7 else -x"))
    for at, expected in [(2, 2 * log(2)), (-3, 3), (7, 7 * log(7)), (6, -6)]:
        assert f(at)[0] == pytest.approx(expected)
    partial = mg.compile(mg.parse(r"f(x) = \begin{cases} 2x & x > 0 \end{cases}"))
    assert partial(1.0)[0] == 2
    with pytest.raises(mg.DomainError):
        partial(-1.0)


def test_gradients_of_a_layer_and_its_labels():
    W, inputs = mg.variables(W=A, x=u)
    loss = mg.parse("z^{[1]} = Wx; L = ½‖z^[1]‖²")(W=W, x=inputs)
    loss.backward()
    np.testing.assert_allclose(W.grad, np.outer(A @ u, u))
    assert "z^[1][0]" in [node.label for node in mg.topological_order(loss)]


def test_a_position_stands_for_the_one_letter_that_is_left():
    assert mg.grad(mg.parse("ax^3"))(2, a=10) == 120
    assert mg.grad(mg.parse("f(w, x) = wx"), (0, 1))(2, 3) == (3, 2)


@pytest.mark.parametrize(
    ("text", "names", "shown", "inputs"),
    [
        ("2wx^2", [], "2·w·x²", {"w": 0, "x": 0}),
        ("2wx^2", ["wx"], "2·wx²", {"wx": 0}),
        ("y = sin2x cos theta", [], "y = sin(2·x)·cos(θ)", {"x": 0, "theta": 0}),
        ("w0x0 + w_1x_1", [], "w₀·x₀ + w₁·x₁", {"w0": 0, "x0": 0, "w_1": 0, "x_1": 0}),
        ("W_2h", [], "W₂·h", {"W_2": 0, "h": 0}),
        ("w^Tx + A[0,1]", [], "wᵀ·x + A[0,1]", {"w": 1, "x": 1, "A": 2}),
        (r"\sum_i w_ix_i", [], "Σᵢ(wᵢ·xᵢ)", {"w": 1, "x": 1}),
        ("w^[2]h_{t-1}", [], "w⁽²⁾·hₜ₋₁", {"w^[2]": 0, "h_{t-1}": 0}),
    ],
)
def test_the_reading_writes_out_what_was_implied(text, names, shown, inputs):
    reading = mg.parse(text).reading(names)
    assert (str(reading), reading.inputs) == (shown, inputs)


@pytest.mark.parametrize(
    ("text", "part"),
    [("y + 1/2x + 3", "1/2x"), (r"\alpha + \int x", r"\int"), (r"\hat{y} + sigmod(x)", "sigmod")],
)
def test_an_error_has_its_start_and_end(text, part):
    with pytest.raises(FormulaError) as caught:
        mg.parse(text)
    assert text[caught.value.place : caught.value.end] == part
