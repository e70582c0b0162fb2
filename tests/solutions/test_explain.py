import html
import math
import re
import shutil
import subprocess

import cmarkgfm
import pytest
import shapes
from hypothesis import given
from hypothesis import strategies as st
from pypdf import PdfReader

import microgrid as mg
from microgrid import examples, nn, ops

AWKWARD = ["</script>", "a_b & 50%", "权重", r"\nabla", "w_{1}", "x<0", "$|*`#~^", "[a](b)", "ŷé²²"]


def lines(root, **options):
    return [line.strip() for line in mg.explain(root, **options).text.splitlines()]


def awkward_graph():
    return mg.sum(mg.Value(i + 1, label) ** 2 for i, label in enumerate(AWKWARD)).named("a|b_$")


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: x**3, 2, "3·x² = 3 × 2² = 12"),
        (lambda x: x**2, -2, "2·x = 2 × (−2) = −4"),
        (lambda x: x**0, 0, "0"),
        (lambda x: 2**x, 3, "2^x·log(2) = 8 × log(2) = 5.55"),
        (lambda x: 1 / x, -2, "−1/x² = −1/(−2)² = −0.25"),
        (lambda x: x / 4, 1, "1/4 = 0.25"),
        (mg.sqrt, 0, "1/(2·√x) = 1/(2 × 0) = ∞"),
        (mg.cos, 1, "−sin(x) = −sin(1) = −0.841"),
        (mg.sigmoid, 1, "σ(x)·(1 − σ(x)) = 0.731 × (1 − 0.731) = 0.197"),
        (mg.sigmoid, 40, "σ(x)·(1 − σ(x)) = 1 × 4.25e−18 = 4.25e−18"),
        (mg.sigmoid, 2.5, "σ(x)·(1 − σ(x)) = 0.9241 × (1 − 0.9241) = 0.0701"),
        (lambda x: x**1.1, 2, "1.1·x^0.1 = 1.1 × 2^0.1 = 1.18"),
        (lambda x: 1.005 * x, 2, "1.005"),
        (mg.tanh, 1, "1 − tanh²(x) = 1 − tanh²(1) = 0.42"),
        (mg.relu, 2, "1, since x > 0"),
        (mg.relu, 0, "0, since x = 0"),
        (mg.elu, -1, "exp(x) = exp(−1) = 0.368, since x < 0"),
        (lambda x: mg.maximum(x, 2), 2, "0.5, since x = 2"),
        (mg.gate(abs), -3, "−1, by backpropagation inside the gate abs"),
        (mg.gate(mg.tanh), 0, "1, by backpropagation inside the gate tanh"),
        (mg.gate(lambda x: x * x), 3, "6, by backpropagation inside the gate"),
        (
            mg.define_op("own", lambda x: x**4, lambda y, x: 4 * y / x),
            2,
            "4·own(x)/x = 4 × 16/2 = 32",
        ),
        (
            mg.define_op("mysinh", math.sinh, lambda y, x: math.cosh(x)),
            1,
            "1.54, by the rule of mysinh",
        ),
        (mg.define_op("step", abs, lambda y, x: 1 if x > 0 else -1), -2, "−1, by the rule of step"),
    ],
)
def test_local_gradients_read_as_a_textbooks(function, x, expected):
    assert f"∂y/∂x = {expected}" in lines(function(mg.Value(x, "x")).named("y"))


def test_paths_are_summed():
    solution = lines(examples.shared_input())
    assert "∂e/∂b = ∂e/∂c × ∂c/∂b + ∂e/∂d × ∂d/∂b = 2 × 1 + 3 × 1 = 5" in solution
    assert [re.split(" {3,}", line) for line in solution[-3:]] == [
        ["b → c → e", "1 × 2", "2"],
        ["b → d → e", "1 × 3", "3"],
        ["all paths from b", "2 + 3", "5"],
    ]


def test_no_two_derivatives_are_written_alike():
    (x,) = mg.variables(x=3)
    solution = lines(((x * x).named("h") * x).named("h"))
    assert "(∂h⁽¹⁾/∂x, use 2) = x = 3" in solution
    assert "(∂h⁽²⁾/∂x, direct) = h⁽¹⁾ = 9" in solution


def test_a_box_that_has_every_use_of_an_input_is_not_called_its_direct_path():
    (p,) = mg.variables(p=0.3)
    with mg.record():
        L = p * mg.log(p)
    assert "direct" not in mg.explain(L, detail="blocks").text


def test_a_seed_with_one_path_has_no_direct_one():
    (x,) = mg.variables(x=2)
    f = (3 * mg.gate(abs)(x).named("g")).named("f")
    assert "direct" not in mg.explain(f, mode="forward").text


@pytest.mark.parametrize("detail", ["ops", "blocks"])
def test_a_branch_is_shown_with_the_line_that_has_its_condition(detail):
    (x,) = mg.variables(x=2)
    with mg.record():
        y = mg.where(x > 0, x * x, -x)
    text = mg.explain(y, detail=detail).text
    assert "the branch that where chose in y = mg.where(x > 0, x * x, -x)" in text


def test_made_up_names_avoid_the_letter_of_a_users_number():
    (v,) = mg.variables(v=2)
    text = mg.explain(mg.tanh(3 * v)).text
    assert "u₁" in text
    assert "v₁" not in text


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: x / 2.5, "∂y/∂x = 1/2.5 = 0.4"),
        (lambda x: 1 / x / x, "∂y/∂x = −1/x³ − 1/x³ = −1/2³ − 1/2³ = −0.25"),
    ],
)
def test_a_product_keeps_its_divisor_and_joins_its_powers(function, line):
    (x,) = mg.variables(x=2)
    with mg.record():
        y = function(x)
        L = y * 3
    assert line in lines(L, detail="blocks")


def test_huge_constants_do_not_overflow_a_coefficient():
    (x,) = mg.variables(x=2)
    with mg.record():
        y = x / 1e200 / 1e200
    assert mg.steps(y, mode="forward", detail="blocks").text


def test_a_skip_connection_is_pointed_out():
    assert "as the addition hands δ₃ on unchanged" in mg.explain(examples.residual_block()).text


def test_a_network_is_worked_in_delta_notation():
    solution = lines(examples.network(), detail="neurons", lr=0.5)
    for line in [
        "δ²₀ = σ(z²₀)·(1 − σ(z²₀))·(o₁ − 0.01) = 0.7514 × (1 − 0.7514) × (0.7514 − 0.01) = 0.138",
        "δ¹₀ = σ′(z¹₀)·(δ²₀·w₅ + δ²₁·w₇) = 0.2413 × (0.1385 × 0.4 + (−0.0381) × 0.5) = 0.00877",
        "∂L/∂w₁ = δ¹₀·i₁ = 0.00877 × 0.05 = 0.000439",
        "∂L/∂b₂ = δ²₀ + δ²₁ = 0.138 + (−0.0381) = 0.1",
        "w₁ ← w₁ − η × ∂L/∂w₁ = 0.15 − 0.5 × 0.000439 = 0.14978",
    ]:
        assert line in solution
    assert not any(line.startswith("i₁ ←") for line in solution)


def test_a_typed_network_keeps_the_numbers_of_its_units_and_the_gradients_of_its_inputs():
    x1, x2, w14, w24, w15, w25, w46, w56 = mg.variables(
        x1=1, x2=2, w14=0.2, w24=0.4, w15=-0.3, w25=0.1, w46=-0.3, w56=0.5
    )
    z4, z5 = w14 * x1 + w24 * x2, w15 * x1 + w25 * x2
    o4, o5 = mg.sigmoid(z4), mg.sigmoid(z5)
    z6 = w46 * o4 + w56 * o5
    E = (1 - mg.sigmoid(z6)) ** 2
    text = mg.explain(E, names=locals(), detail="neurons").text
    assert all(f"\n  {name} = " in text for name in ("δ₄", "δ₅", "δ₆", "∂E/∂x₁", "∂E/∂x₂"))
    assert "δ¹" not in text


def test_the_outputs_own_inputs_get_their_local_gradient_with_no_circle():
    root = examples.shared_input()
    assert "∂e/∂c = 2, its local gradient" in lines(root)
    assert "∂e/∂e ×" not in mg.explain(root).text + mg.steps(root).text


def test_a_network_is_worked_by_neurons_unless_asked_otherwise():
    loss = nn.squared_error(nn.MLP(2, [2, 2], "tanh", seed=0)([1, 2]), [0, 1])
    assert lines(loss) == lines(loss, detail="neurons") != lines(loss, detail="ops")
    assert mg.steps(loss).text == mg.steps(loss, detail="neurons").text


@pytest.mark.parametrize(
    "graph", [examples.sigmoid, lambda: shapes.chain(20), lambda: shapes.batch(3, (2, 2, 1))]
)
def test_the_blank_picture_names_things_as_the_answer_key_does(graph):
    root = graph()
    found = shapes.texts(mg.draw(root, grads="blank").svg)
    pictured = {re.split(" = |: ", text)[0] for id, text in found.items() if id.endswith("title")}
    pictured |= {text for id, text in found.items() if id.endswith("weight-caption")}
    asked = set(re.findall(r"/∂([^\s,)]+)", mg.explain(root).text))
    assert {name for name in asked if not name.startswith(("b", "z"))} <= pictured


def test_a_worksheet_gives_what_no_formula_would():
    (x,) = mg.variables(x=2)
    sheet = lines((3 * mg.gate(abs)(x).named("g")).named("f"), blank=True)
    assert "∂g/∂x = 1, by backpropagation inside the gate abs" in sheet
    assert "∂f/∂x = ____________" in sheet


def test_the_matrix_form_gives_and_updates_every_parameter():
    neuron = nn.Neuron(2, "prelu")
    neuron.w[0].data, neuron.w[1].data = 1, -2
    loss = mg.sum(neuron(x) for x in [[0, 1], [1, 1], [1, 0], [0, 2]]).named("L")
    solution = lines(loss, detail="layers", lr=1)
    assert "Given W¹ = ((1, −2)), b¹ = (0), γ¹ = (0.25)." in solution
    assert "x = ((0, 1), (1, 1), (1, 0), (0, 2))" in solution
    assert "∂L/∂W¹ = (δ¹)ᵀx = ((1.25, 1))" in solution
    assert "γ¹ ← γ¹ − η × ∂L/∂γ¹ = (7.25)" in solution  # the negative z add up to −7


def test_two_models_side_by_side_are_not_passed_off_as_one():
    first, second = (nn.MLP(1, [2, 1], seed=seed) for seed in (0, 1))
    text = mg.explain(first([1]) * second([2]), detail="layers").text
    assert " x = " not in text
    for line in ("x¹ = (1),", "z¹ = W¹x¹ + b¹", "x³ = (2),", "z³ = W³x³ + b³", "⊙ (W⁴)ᵀδ⁴"):
        assert line in text
    assert "(W³)ᵀδ³" not in text


def test_the_shift_of_a_softmax_is_explained():
    scores = mg.variables(a=1, b=3)
    assert "largest score" in mg.explain(nn.cross_entropy(scores, 0), detail="ops").text
    assert "largest score" not in mg.explain(mg.sum(mg.exp(s - 2) for s in scores)).text


def test_a_penalty_is_counted_in_a_weights_gradient():
    model = nn.MLP(1, [1, 1], activation=None)
    first, second = (layer.neurons[0] for layer in model.layers)
    first.w[0].data, second.w[0].data = 2, 3
    loss = (model([5]) + first.w[0] ** 2).named("L")
    by_neurons = next(x for x in lines(loss, detail="neurons") if x.startswith("∂L/∂w¹₀₀"))
    assert by_neurons.endswith("= 3 × 5 + 1 × 4 = 19")
    assert "∂L/∂W¹ = δ¹xᵀ + (other uses) = ((15)) + ((4)) = ((19))" in lines(loss, detail="layers")


def test_wrt_leaves_out_what_it_does_not_need():
    f = examples.sigmoid()
    w0 = mg.topological_order(f)[0]
    text = mg.explain(f, wrt=w0, lr=0.1).text
    assert text == mg.explain(f, wrt=["w0", "w₀"], lr=0.1).text
    assert "∂f/∂w₀" in text
    assert "∂v₂" not in text
    assert text.count("←") == 1


@pytest.mark.parametrize("detail", ["ops", "neurons", "layers"])
def test_a_worksheet_gives_no_gradient_away(detail):
    key, sheet = (
        mg.explain(examples.network(), detail=detail, lr=0.5, blank=blank).text
        for blank in (False, True)
    )
    questions = sheet.split(". Local gradients")[1]
    assert "0.0822" in key
    assert set(re.findall(r"\d\.\d+", questions)) == {"0.5"}
    assert questions.count("____\n") > 15


def test_explain_touches_nothing_and_shows_the_pass_that_made_the_graph():
    w, x = mg.variables(w=2, x=3)
    f = w * x
    before = mg.explain(f, lr=0.1).text
    w.data, w.grad = 100, 7
    assert mg.explain(f, lr=0.1).text == before
    assert (w.data, w.grad, x.grad) == (100, 7, 0)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"wrt": "q"}, ValueError, "wrt has 'q'"),
        ({"wrt": mg.Value(1)}, ValueError, "was not made from it"),
        ({"wrt": []}, ValueError, "leave it out"),
        ({"wrt": 3}, TypeError, "Arrays or their names"),
        ({"lr": "0.1"}, ValueError, "lr must be"),
        ({"lr": math.nan}, ValueError, "lr must be"),
        ({"digits": 0}, ValueError, "digits must be"),
    ],
)
def test_bad_options_are_named(options, error, message):
    with pytest.raises(error, match=message):
        mg.explain(examples.sigmoid(), **options)


def test_saving_goes_by_the_suffix(tmp_path):
    solution = mg.explain(examples.sigmoid())
    for suffix, text in {
        "txt": solution.text,
        "md": solution.markdown,
        "tex": solution.latex,
    }.items():
        assert solution.save(tmp_path / f"f.{suffix}").read_text(encoding="utf-8") == text
    with pytest.raises(ValueError, match=r"\.txt, \.md or \.tex"):
        solution.save(tmp_path / "f.pdf")


def test_labels_stay_as_typed_in_text():
    text = mg.explain(awkward_graph()).text
    assert all(f"{label} = " in text for label in AWKWARD)


@given(st.text(st.sampled_from("ab1 <>/|`*[]()$\\{}\n"), min_size=1, max_size=8))
def test_a_label_cannot_become_markdown(label):
    markdown = mg.explain(mg.Value(2, label).exp().named(label + "f")).markdown
    assert not re.search(r"<[^}]|[`*\[\]]", markdown)
    assert {line.count("|") for line in markdown.splitlines()} == {0, 5}
    assert all(re.sub(r"\\.", "", line).count("$") % 2 == 0 for line in markdown.splitlines())


@pytest.mark.parametrize(
    ("graph", "detail"),
    [(examples.network, "neurons"), (examples.network, "layers"), (awkward_graph, "ops")],
)
def test_githubs_markdown_leaves_the_mathematics_as_it_was(graph, detail):
    markdown = mg.explain(graph(), detail=detail, lr=0.5).markdown
    page = cmarkgfm.github_flavored_markdown_to_html(markdown)
    formulas = re.findall(r"\$[^$]+\$", markdown)
    assert len(formulas) > 50
    assert list(map(html.unescape, re.findall(r"\$[^$]+\$", page))) == formulas


def compiled(solution, program, folder):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    solution.save(folder / "f.tex")
    command = [program, "-interaction=nonstopmode", "-halt-on-error", "f.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.search(r"Missing character|Overfull \\hbox", run.stdout), run.stdout[-2000:]
    return "".join(
        "".join(page.extract_text() for page in PdfReader(folder / "f.pdf").pages).split()
    )


@pytest.mark.parametrize("program", ["pdflatex", "xelatex"])
def test_labels_stay_text_in_latex(program, tmp_path):
    solution = mg.explain(awkward_graph(), lr=0.1)
    text = compiled(solution, program, tmp_path)
    assert "权重" in solution.latex
    for label in ["</script>", "a_b&50%", "[U+6743][U+91CD]", r"\nabla", "w_{1}", "[a](b)"]:
        assert label in text


def every_op():
    a, b, c = mg.variables(alpha=0.7, b=-2, c=1e-7)
    table = [op for op in ops.TABLE.values() if op is not ops.arccosh]  # which needs x ≥ 1
    return mg.sum(op(*(a, b, c)[: op.arity or 3]) for op in table)


def wide_network():
    return nn.cross_entropy(nn.MLP(12, [2, 2], activation="prelu", seed=0)(range(12)), 1)


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        (every_op, {}),
        (wide_network, {"detail": "neurons"}),
        (wide_network, {"detail": "layers"}),
        (examples.network, {"detail": "layers", "blank": True}),
        (lambda: shapes.batch(6, (4, 6, 1)), {"detail": "layers"}),
    ],
)
def test_latex_compiles_and_fits_the_page(graph, options, tmp_path):
    assert "Update" in compiled(mg.explain(graph(), lr=0.1, **options), "pdflatex", tmp_path)


@pytest.mark.parametrize("detail", ["neurons", "layers", "blocks"])
def test_wrt_takes_a_layers_matrix_and_bias_by_name(detail):
    model = nn.MLP(2, [3, 1], seed=0)
    loss = (model([0.5, -1]) - 1) ** 2
    neurons = model.layers[0].neurons
    parameters = {"W¹": [w for x in neurons for w in x.w], "b¹": [x.b for x in neurons]}
    for name, values in parameters.items():
        assert lines(loss, wrt=name, detail=detail) == lines(loss, wrt=values, detail=detail)


def test_how_to_read_the_edges_is_said_only_in_the_picture():
    x, c = mg.variables(x=[1.0, 2.0], c=3)
    h = (x * c).named("h")
    loss = (h * x).sum()
    assert "An edge into several numbers" in mg.draw(loss, detail="blocks").dot.source
    assert "An edge into" not in mg.explain(loss, detail="blocks").text
