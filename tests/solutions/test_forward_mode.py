"""The views in forward mode: every line is true, and every tangent is that of `jvp`."""

import json
import math
import re

import numpy as np
import pytest
import shapes
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nested_programs import NestedProgram, nested_programs
from random_graphs import programs
from reader import Reader
from test_rules import FORMULAS

import microgrid as mg
from microgrid import examples, nn, ops
from microgrid.cli import main
from microgrid.engine import backpropagate
from microgrid.player.data import numbers_json

numbers = st.integers(-30_000, 30_000).map(lambda n: n / 10_000)


def baydin():
    x1, x2 = mg.variables(x1=2, x2=5)
    return (mg.log(x1) + x1 * x2 - mg.sin(x2)).named("y"), x1, x2


def classifier():
    W, x, b = mg.variables(W=[[1, 2], [3, -4]], x=[0.1, 0.2], b=[0, 1])
    (U,) = mg.variables(U=[[1, 0], [2, 1], [0.5, 1]])
    s = (U @ np.tanh(W @ x + b).named("h")).named("s")
    return nn.cross_entropy(s, 1).named("L"), s, W, x


def lines(root, **options):
    text = mg.explain(root, mode="forward", **options).text
    return [" ".join(line.split()) for line in text.splitlines()]


def read(root, wrt, **options):
    options |= {"mode": "forward", "wrt": wrt}
    solution = Reader().read(mg.explain(root, **options).text)
    steps = Reader(known=solution.given).read(mg.steps(root, **options).text)
    for name in solution.symbols.keys() & steps.symbols.keys():
        assert solution.symbols[name].meets(steps.symbols[name]), name
    return solution


def questions(walk):
    data = numbers_json(walk._scene, walk._visits, walk._style)
    json.dumps(data, allow_nan=False)
    return [move["question"] for step in data["steps"] for move in step["moves"] if move["asks"]]


def test_the_tangent_table_of_baydin_and_others():
    solution = lines(baydin()[0], wrt="x1")
    start = solution.index("Value Tangent") + 1
    assert solution[start : start + 9] == [
        "x₁ = 2 ẋ₁ = 1, the seed",
        "x₂ = 5 ẋ₂ = 0",
        "v₁ = log(x₁) = log(2) = 0.693 v̇₁ = ẋ₁/x₁ = 1/2 = 0.5",
        "v₂ = x₁·x₂ = 2 × 5 = 10 v̇₂ = x₂·ẋ₁ + x₁·ẋ₂ = 5 × 1 + 2 × 0 = 5",
        "v₃ = v₁ + v₂ = 0.693 + 10 = 10.7 v̇₃ = v̇₁ + v̇₂ = 0.5 + 5 = 5.5",
        "v₄ = sin(x₂) = sin(5) = −0.959 v̇₄ = cos(x₂)·ẋ₂ = cos(5) × 0 = 0",
        "y = v₃ − v₄ = 10.7 − (−0.959) = 11.7 ẏ = v̇₃ − v̇₄ = 5.5 − 0 = 5.5",
        "",
        "∂y/∂x₁ = ẏ = 5.5",
    ]


def test_one_pass_for_each_input_and_the_cost_said_once():
    text = mg.explain(baydin()[0], mode="forward", lr=0.1, digits=4).text
    assert re.findall(r"Pass for (\S+)", text) == ["x₁", "x₂"]
    assert "∂y/∂x₂ = 1.716" in text
    assert "x₁ ← x₁ − η × ∂y/∂x₁ = 2 − 0.1 × 5.5 = 1.45" in text
    assert text.count("2 passes in forward mode, and 1 in reverse mode") == 1
    Reader(digits=4).read(text)


def test_the_picture_and_the_steps_hold_tangents():
    y, x1, x2 = baydin()
    texts = shapes.texts(mg.draw(y, mode="forward", wrt=x2).svg)
    assert [texts[f"n{i}-grad"] for i in range(7)] == ["0", "1", "0", "2", "2", "0.284", "1.72"]
    walk = mg.steps(y, mode="forward", wrt=x1)
    assert [step.grads[step.node] for step in walk] == [1, 0, 0.5, 5, 5.5, 0, 5.5]
    assert y not in walk[-2].grads
    assert [flow[1:] for flow in walk[4].flows] == [(5, 1, 0, 5), (0.5, 1, 5, 5.5)]
    assert x1.grad == x2.grad == 0


def test_a_worksheet_gives_only_the_seed():
    y, x1, _ = baydin()
    sheet = lines(y, wrt=x1, blank=True, lr=0.1)
    assert "x₁ = 2 ẋ₁ = 1, the seed" in sheet
    assert not any("5.5" in line or "1.45" in line for line in sheet)
    assert "5.5" not in shapes.texts(mg.draw(y, mode="forward", wrt=x1, grads="blank").svg).values()


@pytest.mark.parametrize(
    ("view", "options", "message"),
    [
        (mg.draw, {"mode": "forward"}, "from 'x₁', 'x₂'"),
        (mg.steps, {"mode": "forward", "wrt": ["x1", "x2"]}, "from 'x₁', 'x₂'"),
        (mg.steps, {"mode": "forward", "wrt": "q"}, "not made from it"),
        (mg.draw, {"wrt": "x1"}, 'add mode="forward"'),
        (mg.explain, {"mode": "backward"}, '"reverse" or "forward"'),
        (mg.draw, {"mode": "forward", "wrt": "x1", "grads": "stored"}, "no tangents"),
    ],
)
def test_what_is_refused(view, options, message):
    with pytest.raises(ValueError, match=message):
        view(baydin()[0], **options)


@pytest.mark.parametrize("op", ops.TABLE.values(), ids=ops.TABLE)
def test_every_op(op):
    operands = mg.variables(a=1.70001 if op is ops.arccosh else 0.70001, b=-2, c=3.14159)
    root = 1.005 * op(*operands[: op.arity or 3])
    assert read(root, operands[0]).calculations >= 2


@given(programs(max_size=6), st.tuples(numbers, numbers, numbers), st.integers(0, 2))
def test_random_graphs(program, point, which):
    def fn(*xs):
        return program(*xs) + 0.5 * xs[which]

    leaves = mg.variables(x=point[0], y=point[1], z=point[2])
    root, source = fn(*leaves).named("f"), leaves[which]
    _, expected = mg.jvp(fn, point, tuple(np.eye(3)[which]))
    printed = read(root, source).symbols[f"∂f/∂{source.label}"]
    assert printed.low - 1e-12 <= expected <= printed.high + 1e-12
    walk = mg.steps(root, mode="forward", wrt=source)
    assert walk[-1].grads[root] == pytest.approx(expected, abs=1e-12)
    assert questions(walk)[-1]["answer"][0]["ways"][0] == walk[-1].grads[root]


@given(
    st.sampled_from(["sigmoid", "tanh", "relu", "prelu", None]),
    st.sampled_from(["neurons", "layers", "blocks"]),
    st.lists(st.tuples(numbers, numbers), min_size=1, max_size=2),
    st.integers(0, 1000),
)
def test_small_networks(activation, detail, samples, seed):
    model = nn.MLP(2, [2, 2], activation, seed=seed)
    root = mg.sum(nn.squared_error(model(x), [0.01, 0.99]) for x in samples)
    source = model.parameters()[seed % len(model.parameters())]
    if detail != "layers" or len(samples) == 1:  # the reader takes no row for a sample
        read(root, source, detail=detail)
    root.backward()
    scene = mg.draw(root, mode="forward", wrt=source, detail=detail).scene
    assert scene.root.grad == pytest.approx(source.grad, abs=1e-12)


def test_blocks_have_the_textbooks_rules():
    loss, _, W, x = classifier()
    solution = lines(loss, wrt=[x[0], "W[0, 1]"])
    assert {"ż₁ = Wẋ = (1, 3)", "ż₁ = Ẇx = (0.2, 0)"} <= set(solution)
    assert "ṡ = Uḣ = (0.786, 3.93, 2.75)" in solution
    assert read(loss, W[1, 0]).rules >= 7
    read(loss, W[1, 0], open="h")
    assert "Wẋ" in shapes.texts(mg.draw(loss, mode="forward", wrt="x0").svg).values()


@settings(max_examples=25)
@example(NestedProgram(["transposed", "layer", "shuffled"], seed=2), 941)
@example(NestedProgram(["affine", ["by hand", "by hand"]], seed=4), 765)
@given(nested_programs(), st.integers(0, 1000))
def test_nested_programs(program, pick):
    root = program()
    leaves = [node for node in mg.topological_order(root) if node.op is None]
    source = leaves[pick % len(leaves)]
    read(root, source, detail="blocks")
    scene = mg.draw(root, mode="forward", wrt=source, detail="blocks").scene
    inner = [box.inside() for box in scene.boxes if box.inside]
    shown = [box for x in [scene, *inner[:2]] for box in x.boxes if len(box.tensors) == 1]
    for box in shown:
        (tangents,) = [n.entries for n in box.numbers if n.key == "grad"] or [[]]
        for node, tangent in zip(box.tensors[0].nodes.flat, tangents):
            grads = {} if node is None else backpropagate(mg.topological_order(node))
            assert tangent == pytest.approx(grads.get(source, 0), abs=1e-12)


@pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)
def test_formulas_of_arrays_agree_with_jvp(formula):
    draws = np.random.default_rng(0)
    sizes = {"W": (2, 3), "X": (4, 3), "b": (2,), "x": (3,), "k": ()}
    point = {name: draws.uniform(0.5, 2, shape).round(1) for name, shape in sizes.items()}
    leaves = mg.variables(**point)
    output = mg.array(formula(*leaves)).named("out")
    for i, leaf in enumerate(leaves):
        source, seeds = np.ravel(leaf)[0], [np.zeros(shape) for shape in sizes.values()]
        seeds[i].flat[0] = 1
        _, expected = mg.jvp(formula, tuple(point.values()), tuple(seeds))
        if np.any(expected):
            read(output, source)
            grads = mg.steps(output, mode="forward", wrt=source)[-1].grads
            assert [grads[x] for x in output.flat] == pytest.approx(np.ravel(expected))


def test_a_layer_that_is_applied_three_times_states_no_unused_inputs():
    layer, h = nn.Layer(3, 2, "tanh", seed=0), [0, 0]
    for t in (1, 2, 3):
        h = layer([t, *h])
    for mode in ("reverse", "forward"):
        text = mg.explain(mg.sum(h), mode=mode, detail="layers").text
        assert "x⁽¹⁾ = (1, 0, 0)" in text
        assert " x = " not in text
        assert "other uses" not in text


@pytest.mark.parametrize(
    "graph", [examples.layer_norm, examples.attention, examples.rnn, examples.convolution]
)
def test_each_block_of_a_course_has_a_rule(graph):
    root = graph()
    source = mg.topological_order(root)[0]
    read(root, source)
    assert not any("through its ops" in line for line in lines(root, wrt=source))


def test_several_outputs_give_a_column_of_the_jacobian():
    _, s, _, x = classifier()
    assert "∂s/∂x₀ = ṡ = (0.786, 3.93, 2.75)" in lines(s, wrt=x[0])
    r, t = mg.variables(r=2, t=0.5)
    point = [(r * mg.cos(t)).named("p"), (r * mg.sin(t)).named("q")]
    symbols = read(point, t).symbols
    assert symbols["∂p/∂t"].low < -2 * math.sin(0.5) < symbols["∂p/∂t"].high
    assert symbols["∂q/∂t"].low < 2 * math.cos(0.5) < symbols["∂q/∂t"].high
    with pytest.raises(ValueError, match="lr lowers one Value"):
        lines(point, lr=0.1)


@pytest.mark.parametrize(
    "graph",
    [
        examples.max_gate,
        examples.network,
        lambda: shapes.chain(500),
        lambda: shapes.batch(20, (2, 2, 1)),
    ],
)
def test_the_examples_and_folded_graphs_from_any_node(graph):
    root = graph()
    order = mg.topological_order(root)
    for source in order[:: max(1, len(order) // 7)]:
        read(root, source)


def test_an_op_whose_rule_does_not_fit_its_shape_still_has_a_tangent():
    (T,) = mg.variables(T=np.arange(12).reshape(2, 2, 3))
    loss = (np.trace(T) ** 2).sum()  # its first term is (T₀₀₀ + T₁₁₀)² = 9²
    assert mg.draw(loss, mode="forward", wrt=T[0, 0, 0]).scene.root.grad == 2 * 9


def test_a_flat_op_passes_no_tangent():
    (x,) = mg.variables(x=-4)
    root = mg.sqrt(mg.relu(x)) + x
    read(root, x)
    assert "NaN" not in " ".join(lines(root))
    flags = [box.flag for box in mg.draw(mg.sqrt(x + 4), mode="forward").scene.boxes]
    assert flags[-1] == "not finite tangent"


@pytest.mark.parametrize("v1", [0, 5])
def test_no_rule_leaves_out_a_path_even_where_that_path_brings_zero(v1):
    x, v = mg.variables(x=2, v=[1, v1])
    a, h = (x * x).named("a"), (v * x).named("h")
    y = (3 * a + np.prod(h)).named("y")  # (3 + v₁)·x²
    (line,) = (x for x in lines(y, wrt=x, detail="blocks") if x.startswith("ẏ ="))
    assert re.search(rf"= {4 * (3 + v1)}(,|$)", line)
    assert ("ȧ" in line) == ("ḣ" in line)


@pytest.mark.parametrize("point", [3e-7, 1.7e-6, 7e-5])
def test_the_quotient_rule_is_written_where_its_terms_cancel(point):
    (x,) = mg.variables(x=point)
    assert "ẏ = v̇₁/v₂ − v₁·v̇₂/v₂² =" in " ".join(lines((7 * x / (3 * x)).named("y")))


def test_a_name_that_takes_no_dot_gets_a_derivative():
    price, x, speed = mg.variables(price=2, x=3, ẋ=4)
    symbols = read((price * x * speed).named("cost"), x).symbols
    assert (symbols["ẋ"].printed, symbols["∂cost/∂x"].printed) == (4, 8)


def test_dots_are_typeset():
    (theta,) = mg.variables(theta=2)
    latex = mg.explain(mg.sin(theta) * 2, mode="forward").latex
    assert r"\dot{v}_{1}" in latex
    assert r"\dot{\theta }" in latex


def test_practice_asks_for_each_tangent_and_knows_slips():
    y, _, x2 = baydin()
    asked = questions(mg.steps(y, mode="forward", wrt=x2))
    answers = [question["answer"][0]["ways"][0] for question in asked]
    assert answers == pytest.approx([0, 2, 2, math.cos(5), 2 - math.cos(5)])
    slips = {slip["answer"][0]["ways"][0]: slip["hint"] for slip in asked[-1]["slips"]}
    assert "missing" in slips[2]
    loss, _, _, x = classifier()
    first = questions(mg.steps(loss, mode="forward", wrt=x[0]))[0]
    assert [entry["ways"][0] for entry in first["answer"]] == [1, 3]


def test_practice_asks_for_the_tangent_of_one_neuron_on_vectors():
    w, x, b = mg.variables(w=[1, 2], x=[0.1, 0.2], b=1)
    with mg.record():
        a = mg.sigmoid(w @ x + b)
    last = questions(mg.steps(a, mode="forward", wrt=w[0], detail="blocks"))[-1]
    assert last["answer"][0]["ways"][0] == pytest.approx(a.data * (1 - a.data) * 0.1)


def test_the_commands(capsys, tmp_path):
    problem = ["y = ln x1 + x1 x2 - sin x2", "x1=2", "x2=5", "--mode", "forward"]
    for command in ("grad", "steps", "explain"):
        assert main([command, *problem, "--wrt", "x1"]) == 0
        text = capsys.readouterr().out
        assert re.search("∂y/∂x[1₁] = .*5.5", text)
        assert "1.7163" not in text
    assert main(["draw", *problem, "-o", str(tmp_path / "y.svg")]) == 2
    assert "'x₁', 'x₂'" in capsys.readouterr().err
    assert main(["grad", "y = Wx", "W=[[1,2],[3,4]]", "x=[1,1]", "--mode=forward", "--wrt=x"]) == 0
    assert "∂y/∂x = [[1, 2], [3, 4]]" in capsys.readouterr().out


def test_made_up_names_do_not_pass_for_a_vectors_entries():
    (v,) = mg.variables(v=[1, 2, 3])
    names = [box.name for box in mg.draw(mg.sin(v[0] * v[1]) + v[2], detail="ops").scene.boxes]
    assert sorted(names) == ["out", "u₁", "u₂", "v₀", "v₁", "v₂"]


def test_an_entry_that_leads_nowhere_is_not_given_a_derivative_of_zero():
    W, x = mg.variables(W=[[1, 2], [3, 4]], x=[1, -1])
    loss = 2 * (W @ x).named("z")[0]  # ż is (1, 3), but the graph has no node for z₁
    assert "ż = Wẋ = (1, 3)" in mg.explain(loss, mode="forward", wrt=x[0]).text
    (box,) = (b for b in mg.draw(loss, mode="forward", wrt=x[0]).scene.boxes if b.name == "z")
    assert [(n.kind, n.unknown) for n in box.numbers] == [("value", set()), ("grad", {1})]
    solution = mg.explain(loss).text
    assert "W = ((1, 2), (3, 4))" in solution
    assert "∂z/∂x" not in solution
