"""The textbook's rules: each one is worked from its printed text, and must give `backward()`."""

import contextlib
import math
import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from nested_programs import NestedProgram, nested_programs
from reader import Reader

import microgrid as mg
from microgrid import examples, nn

EXAMPLES = ["softmax_classifier", "residual_block", "convolution", "layer_norm", "rnn", "attention"]
W = [[0.5, -1], [1, 0.25], [-0.5, 2]]


def read(root, digits=3, start=0, **options):
    options = {"detail": "blocks", "digits": digits, "start": start} | options
    solution = Reader(digits, start=start).read(mg.explain(root, lr=0.1, **options).text)
    steps = Reader(digits, start=start).read(mg.steps(root, **options).text)
    for name in solution.symbols.keys() & steps.symbols.keys() - {"other uses"}:
        assert solution.symbols[name].meets(steps.symbols[name]), name
    return solution


def check(root, **options):
    """Every line holds to 10 digits, and the gradients that they come to are the engine's."""
    solution = read(root, digits=10, **options)
    scene = mg.draw(root, **{"detail": "blocks"} | options).scene
    root.backward()
    for tensor in (x for box in scene.boxes if box.kind == "input" for x in box.tensors):
        grad = solution.symbols[f"∂{solution.root}/∂{scene.names.of_tensor(tensor)}"]
        for node, place in tensor.places.items():
            if grad.printed is None:
                assert grad.low - 1e-12 <= node.grad <= grad.high + 1e-12
            else:
                entry = np.asarray(grad.printed, float)[place]
                assert entry == pytest.approx(node.grad, 1e-8, 1e-12)
    return solution


def lines(root, **options):
    return [" ".join(line.split()) for line in mg.explain(root, **options).text.splitlines()]


def has(root, opening, **options):
    found = lines(root, **options)
    assert any(line.startswith(opening) for line in found), "\n".join(found)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("W = ((1, 2), (3, 4))\nx = (1, 0)\ny = Wᵀx = (1, 3)", "not Wᵀx"),
        ("a = (1, 2)\nb = (3, 4)\nM = abᵀ = ((3, 6), (4, 8))", "not abᵀ"),
        ("a = (1, 2)\nb = a ⊙ c = (1, 2)", "undefined"),
        ("a = (1, 2)\ns = a·a = 6", "not a·a"),
        ("g = (1, 0.333) + (1, 0.333) = (2, 0.667)", "not"),
        ("a = (1, 2)\nM = aaᵀ ∈ [1, 5]", "not aaᵀ"),
        ("a = (1, 2)\nb = 2·a = (2, 4)\nb = a + a = (2, 4)", "twice"),
    ],
)
def test_the_reader_finds_what_is_false_of_arrays(text, fault):
    with pytest.raises(AssertionError, match=fault):
        Reader().read(text)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_have_a_true_rule_on_every_edge(name):
    loss = getattr(examples, name)()
    edges = mg.draw(loss).scene.edges
    assert all(edge.rules for edge in edges)
    assert check(loss).rules > len(edges) // 2
    read(loss, start=1)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("softmax_classifier", "s = Wx + b = (−1.5, 2.1, 1.5)"),
        ("softmax_classifier", "δ = ∂L/∂s = p − y = (0.0173, −0.366, 0.348)"),
        ("softmax_classifier", "∂L/∂W = δxᵀ = "),
        ("softmax_classifier", "∂L/∂x = Wᵀδ = "),
        ("residual_block", "∂L/∂x = W₁ᵀδ₁ + δ₃ = (−0.25, −0.125) + (0.5, 0.5) = (0.25, 0.375)"),
        ("convolution", "∂L/∂k = correlate(x, δ) = "),
        ("rnn", "δ₂ = tanh′(z₂) ⊙ ∂L/∂h₂ = "),
        ("rnn", "∂L/∂W = δ₁h₀ᵀ + δ₂h₁ᵀ + δ₃h₂ᵀ = "),
        ("attention", "s = Kq/√2 = "),
        ("attention", "∂α/∂s = diag(α) − ααᵀ = "),
    ],
)
def test_the_textbooks_lines(name, line):
    has(getattr(examples, name)(), line)


@settings(max_examples=25)
@example(NestedProgram([["layer", "shuffled"]], 0))  # the layer's first neuron leads nowhere
@given(nested_programs())
def test_nested_programs(program):
    check(program())
    read(program())


FORMULAS = {
    "XWᵀ + b": lambda W, X, b, x, k: X @ W.T + b,
    "k·x − x/k": lambda W, X, b, x, k: k * x - x / k,
    "softmax(XWᵀ)": lambda W, X, b, x, k: nn.softmax(X @ W.T),
    "W − rowmean(W)": lambda W, X, b, x, k: W - W.mean(axis=1, keepdims=True),
    "rowsum(W)": lambda W, X, b, x, k: W.sum(axis=1),
    "colmean(W²)": lambda W, X, b, x, k: (W**2).mean(axis=0),
    "bxᵀ": lambda W, X, b, x, k: np.outer(b, x),
    "convolve(b, x)": lambda W, X, b, x, k: np.convolve(b, x),
    "Wᵀb": lambda W, X, b, x, k: b @ W,
    "W₁ ⊙ x": lambda W, X, b, x, k: W[1] * x,
    "σ(Wx)": lambda W, X, b, x, k: mg.array([mg.sigmoid(sum(row * x)) for row in W]),
    "x/std(b)": lambda W, X, b, x, k: x / b.std(),
}


@pytest.mark.parametrize("formula", FORMULAS)
def test_each_kind_of_op_has_a_formula_and_rules(formula):
    inputs = mg.variables(W=W, X=[[1, 2], [3, -1]], b=[0.1, 0.2, 0.7], x=[1, -2], k=3)
    y = mg.gate(FORMULAS[formula])(*inputs).named("y")
    loss = (mg.sin(y) * np.arange(1, y.size + 1).reshape(y.shape)).sum().named("L")
    scene = mg.draw(loss, detail="blocks").scene
    (box,) = (box for box in scene.boxes if box.name == "y")
    assert box.operation == formula
    assert all(edge.rules for edge in scene.edges if edge.target is box)
    check(loss)


def test_a_recorded_line_of_sums_and_products_is_written_with_arrays():
    w, x = [mg.Value(1), mg.Value(-2)], [mg.Value(3), mg.Value(0.5)]
    beta = mg.Value(1)
    with mg.record():
        f = beta + sum(wi * xi for wi, xi in zip(w, x))
        L = (f - 1) ** 2
    has(L, "f = β + w·x = 3")
    has(L, "∂L/∂w = δ·x = (12, 2)")
    check(L)


def test_minus_log_of_softmax_in_two_steps_gives_p_minus_y():
    s = mg.array([1, 2, 0.5], "s")
    p = nn.softmax(s).named("p")
    loss = (-mg.log(p[1])).named("L")
    has(loss, "∂L/∂s = p − y = (0.231, −0.371, 0.14)")
    check(loss)


def test_a_cross_entropy_among_neurons_shows_p_minus_y():
    loss = nn.cross_entropy(nn.MLP(2, [2, 3], seed=1)([1, 2]), 1).named("L")
    has(loss, "δ²₁ = p₁ − y₁ = ", detail="neurons")
    has(loss, "δ²₃ = p₃ − y₃ = ", detail="neurons", start=1)
    Reader().read(mg.explain(loss, detail="neurons").text)


def test_a_block_with_no_short_formula_shows_its_jacobian():
    x = mg.array([2, 3], "x")
    y = mg.gate(lambda x: mg.array([x[0] * x[1], x[0] + 5]))(x).named("y")
    loss = (y @ y).named("L")
    has(loss, "∂y/∂x = ((3, 2), (1, 0))")
    has(loss, "∂L/∂x = (∂y/∂x)ᵀ·(∂L/∂y) = (50, 24)")
    check(loss)


def test_a_weight_that_changed_between_its_uses_gets_no_false_rule():
    w, x = mg.variables(W=[[1, 2], [3, 4]], x=[1, -1])
    h = (w @ x).named("h")
    w[0, 0].data = 10
    check((w @ h).named("y").sum().named("L"))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_inside_of_each_box(name):
    loss = getattr(examples, name)()
    for box in mg.draw(loss).scene.boxes:
        if box.inside:
            read(loss, open=box.name)


def test_the_inside_of_a_box_takes_its_gradient_from_outside():
    loss = examples.gpt("ab")
    text = mg.explain(loss, open=["attention", "head"]).text
    assert "Inside " in text
    assert ", from outside" in text
    read(loss, open=["attention", "head"])


def test_a_hat_is_typeset():
    latex = mg.explain(examples.layer_norm()).latex
    assert r"\hat{x}" in latex
    assert "\u0302" not in latex


def test_wrt_takes_arrays_their_names_and_their_entries():
    w, x = mg.variables(W=W, x=[1, 2])
    loss = nn.cross_entropy((w @ x).named("s"), 1).named("L")
    for wrt in (w, "W", [w]):
        found = lines(loss, wrt=wrt, lr=0.5)
        assert [line[:3] for line in found if "←" in line] == ["W ←"]
        assert not any(line.startswith("∂L/∂x") for line in found)
    has(loss, "W₀₁ ← W₀₁ − η × ∂L/∂W₀₁ = ", wrt=w[0, 1], lr=0.5)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_worksheet_gives_no_gradient_away(name):
    found = lines(getattr(examples, name)(), blank=True, lr=0.1)
    asked = [line for line in found if re.match("∂|δ|. ←", line) and line != "∂L/∂L = 1"]
    assert asked
    assert all(line.endswith("____") for line in asked)


def test_a_step_on_arrays_has_flows_and_running_gradients():
    loss = examples.rnn()
    walk = mg.steps(loss)
    loss.backward()
    for before, step in pairwise(walk):
        for flow in step.flows:
            assert flow.after == pytest.approx(flow.before + flow.upstream * flow.local)
        firsts = {flow.input: flow.before for flow in reversed(step.flows)}
        lasts = {flow.input: flow.after for flow in step.flows}
        assert firsts == pytest.approx({x: before.grads.get(x, 0) for x in firsts})
        assert lasts == pytest.approx({x: step.grads[x] for x in lasts})
    assert sum(bool(step.flows) for step in walk) == 4
    assert all(math.isclose(x.grad, g) for x, g in walk[-2].grads.items() if x.op is None)


def test_a_single_neuron_among_arrays_has_its_slope_put_in():
    w, x = mg.variables(w=[0.5, -1], x=[1, 2])
    loss = ((mg.tanh(w @ x).named("a") - 1) ** 2).named("L")
    has(loss, "δ = tanh′(z) × ∂L/∂a = 0.1807 × (−3.8103) = −0.689")
    check(loss)


def test_a_recorded_scalar_rnn_keeps_the_names_of_its_weights():
    w, u = mg.variables(w=0.5, u=-0.8)
    with mg.record():
        h = 0
        for x in [1, 2, -1]:
            h = mg.tanh(w * h + u * x)
        loss = (h - 1) ** 2
    assert {box.name for box in mg.draw(loss).scene.boxes if box.kind == "input"} == {"w", "u"}
    check(loss)


@pytest.mark.parametrize("start", [0, 1])
def test_vectors_end_to_end(start):
    w, h, x, r = mg.variables(W=np.arange(8).reshape(2, 4) / 8, h=[1, -1], x=[0.5, 2], r=[1, 3])
    loss = mg.tanh(w @ np.concatenate([r * h, x])).named("c").sum().named("L")
    has(loss, "∂L/∂W = δ·concat(r ⊙ h, x)ᵀ = ", start=start)
    has(loss, f"∂L/∂x = (Wᵀδ)[{2 + start}…{3 + start}] = ", start=start)
    check(loss, start=start)
    Reader(start=start).read(mg.explain(loss, mode="forward", wrt=h[0], start=start).text)


def test_unnamed_layers_on_a_batch_end_at_their_activations():
    w1, b, w2 = map(mg.array, (np.transpose(W), [0.1, 0.2, 0.3], W))
    hidden = np.maximum(0, np.array([[1.0, 2], [-1, 0.5]]) @ w1 + b)
    loss = np.mean((hidden @ w2 - 1) ** 2)
    assert "ReLU(XM₁ + v₁)" in [box.operation for box in mg.draw(loss).scene.boxes]
    check(loss)


def test_a_constant_does_not_pass_for_a_turn_of_the_users_c():
    f = mg.array([0.5, 2], "f")
    c = np.array([1.0, 2])
    for _ in range(2):
        c = (f * c + f).named("c")
    names = [box.name for box in mg.draw(c.sum()).scene.boxes]
    assert [name for name in names if name.startswith("c")] == ["c⁽¹⁾", "c⁽²⁾"]


@pytest.mark.parametrize(("name", "rule"), [("o", "o₁·e₀ + o₀·e₁"), ("e", "e₁·onehot₀")])
def test_single_entries_need_no_rows_of_zeros(name, rule):
    o = (mg.array([1, 2], "x") * 2).named(name)
    loss = (o[0] * o[1]).named("L")
    assert len(mg.draw(loss).scene.root.numbers) == 2
    has(loss, f"δ = ∂L/∂{name} = {rule}")
    check(loss)


def test_rounding_is_not_taken_for_another_use():
    w, x = mg.variables(W=[[0.1, -0.1], [0.4, 0.1], [-0.4, 0.3]], x=[0.9, 0.7])
    s = (w @ x).named("s")
    loss = np.maximum(0, s - s[1] + 1).named("m").sum().named("L")
    assert "other uses" not in mg.explain(loss).text
    assert "elsewhere" not in mg.draw(loss).dot.source


def test_a_formula_tells_the_mode_the_axis_and_a_list_of_rows():
    x, k, m = mg.variables(x=[1, 2, -1, 3], k=[0.5, -1], M=W)
    for y, formula in [
        (np.convolve(x, k, "valid"), "convolve-valid(x, k)"),
        (nn.softmax(m, axis=0), "softmax(M, axis=0)"),
        (2 * m[[2, 0]], "2·M[[2, 0]]"),
    ]:
        loss = (y.named("y") ** 2).sum().named("L")
        has(loss, f"y = {formula} = ")
        m.grad = 0
        check(loss)


def test_a_label_wins_over_a_list_that_holds_it():
    h, w = mg.variables(h=0.5, w=2)
    with mg.record():
        states = [h]
        for _ in range(2):
            states.append(mg.tanh(w * states[-1]))
        loss = states[-1] ** 2
    assert {"h", "∂loss/∂h"} <= check(loss).symbols.keys()
    assert {x.name for x in mg.draw(loss).scene.boxes if x.kind == "input"} == {"h", "w"}


def test_a_one_hot_target_is_not_called_what_its_index_is():
    s, y = mg.Array([1, 2, 3], "s"), 1
    with mg.record():
        p = nn.softmax(s)
        loss = -mg.log(p[y])
    assert "y" not in check(loss).symbols
    assert "∂loss/∂s = p − t" in mg.explain(loss).text


@pytest.mark.parametrize(
    ("name", "output"), [("step", "a"), ("cell.step", "a"), ("bump", "c"), ("inner", "a")]
)
def test_a_method_or_a_lambda_opens_by_the_name_that_it_is_called_by(name, output):
    bump = inner = lambda x: mg.exp(x * x) + x

    class Cell:
        def step(self, x):
            z = inner(x)
            return mg.tanh(z + x)

    cell, x = Cell(), mg.Value(0.5, "x")
    with mg.record():
        a = cell.step(x)
        c = bump(a)
        loss = a * c
    boxes = mg.draw(loss, open=name).scene.boxes
    assert len(boxes) > len(["x", "a", "c", "loss"])
    assert {x.name for x in boxes if x.kind == "block"} & {"a", "c"} >= {"a", "c"} - {output}


@pytest.mark.parametrize("recorded", [False, True])
def test_a_gate_with_several_outputs_is_named_and_shows_its_jacobian(recorded):
    @mg.gate
    def polar(x, y):
        return (x * x + y * y) ** 0.5, y / x

    x, y = mg.variables(x=3, y=4)
    with mg.record() if recorded else contextlib.nullcontext():
        r, t = polar(x, y)
        loss = r * t
    check(loss, detail="auto")
    text = mg.explain(loss).text
    column = "∂t/∂x = −0.444" if recorded else "∂v₁/∂x = (0.6, −0.444)"
    assert "polar(x, y)" in text
    assert column in text


def test_the_pieces_of_a_split_have_a_formula_and_the_rules_of_the_whole():
    W, u = mg.Array(np.arange(8).reshape(8, 1) / 8 - [0, 1], "W"), mg.Array([1, -2], "u")
    b = mg.Array(np.arange(8) / 4, "b")
    with mg.record():
        i, f, o, g = np.split(W @ u + b, 4)
        c = i * g + f
        loss = (o * c).sum()
    check(loss)
    (box,) = (x for x in mg.draw(loss).scene.boxes if len(x.tensors) == 4)
    assert (box.name, box.operation) == ("i, f, o, g", "Wu + b")
    assert re.search("∂loss/∂W = δ.?uᵀ", mg.explain(loss).text)
