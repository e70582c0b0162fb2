"""Neurons, layers and folds: less is shown, and what is shown is still right."""

import math
import re

import pytest
import shapes
from hypothesis import given, settings
from random_graphs import points, programs
from shapes import number, scene_of, text_height, texts

import microgrid as mg


def check(scene, root):
    """The scene is in order, agrees with `backward`, and obeys the chain rule."""
    for node in mg.topological_order(root):
        node.grad = 0
    root.backward()
    place = {box: i for i, box in enumerate(scene.boxes)}
    assert all(place[edge.source] < place[edge.target] for edge in scene.edges)
    assert scene.root.node is root
    members = [node for box in scene.boxes for node in box.members]
    assert len(members) == len(set(members))
    assert all(node.op is None for node in set(scene.graph.order) - set(members))
    for box in scene.boxes[:-1]:
        flows = [edge.flow for edge in scene.edges if edge.source is box]
        assert flows
        if box.node is not None:
            assert (box.value, box.grad) == (box.node.data, pytest.approx(box.node.grad))
            assert math.fsum(flows) == pytest.approx(box.grad, rel=1e-7, abs=1e-10)


def column(found, key):
    return [text for name, text in sorted(found.items()) if re.fullmatch(rf"[ne]\d+-{key}", name)]


SHAPES = {
    "chain": lambda: shapes.chain(200),
    "short chain": lambda: shapes.chain(12),
    "spring": lambda: shapes.spring(100),
    "short spring": lambda: shapes.spring(4),
    "fan": lambda: shapes.fan(1000),
    "regression": lambda: shapes.regression(100),
    "tree": lambda: shapes.tree(256),
    "tangle": lambda: shapes.tangle(300),
    "recurrent": lambda: shapes.recurrent(200),
    "one sample": lambda: shapes.batch(1),
    "two samples": lambda: shapes.batch(2),
    "batch": lambda: shapes.batch(4),
    "penalty": lambda: shapes.batch(10, (2, 3, 1), "prelu", penalty=0.01),
    "wide": lambda: shapes.batch(20, (2, 16, 16, 1), "relu", penalty=0.01),
    "deep": lambda: shapes.batch(3, (2, *[3] * 40, 1)),
    "one wide neuron": lambda: shapes.batch(1, (3072, 1)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_is_readable_and_right_by_default(shape):
    root = SHAPES[shape]()
    drawing = mg.draw(root)
    check(drawing.scene, root)
    assert text_height(drawing.svg) >= 14
    assert f"{len(mg.topological_order(root)):,} nodes" in texts(drawing.svg)["note0"]


@pytest.mark.parametrize("detail", ["neurons", "layers"])
@pytest.mark.parametrize("shape", ["recurrent", "two samples", "batch", "penalty", "wide", "deep"])
def test_a_level_asked_for_by_name_is_right(shape, detail):
    root = SHAPES[shape]()
    drawing = mg.draw(root, detail=detail)
    check(drawing.scene, root)
    assert {box.kind for box in drawing.scene.boxes} >= {detail.removesuffix("s")}
    assert drawing.scene.root.numbers[0].id in texts(drawing.svg)


@given(programs(max_size=60), points)
@settings(max_examples=100)
def test_folds_of_random_graphs_are_right(program, point):
    x, y, z = map(mg.Value, point)
    root = program(program(x, y, z), y, program(z, x, y))
    check(scene_of(root), root)


def test_a_chain_shows_its_first_and_last_turn():
    boxes = scene_of(shapes.chain(200)).boxes
    assert [box.operation for box in boxes] == ["", "", "", "h × w", "+", "396 ops", "×", "+"]
    assert boxes[5].holds == ["198 turns of × +"]
    assert boxes[0].grad == pytest.approx(0.99**200)
    assert boxes[2].grad == pytest.approx((1 - 0.99**200) / 0.01)


def test_a_deep_chain_draws():
    y = mg.Value(1, "x")
    for _ in range(100_000):
        y = y + 1
    found = texts(mg.draw(y).svg)
    assert (found["n0-grad"], column(found, "value")[-1]) == ("1", "100001")


def test_ops_never_folds_and_repeats_a_far_off_name():
    found = texts(mg.draw(shapes.chain(200), detail="ops").svg)
    assert len(column(found, "value")) == 403
    assert set(column(found, "source-title")) == {"w", "b"}


def test_a_level_past_its_limit_is_refused():
    with pytest.raises(ValueError, match=r'2,003 boxes.*detail="auto"'):
        mg.draw(shapes.chain(1000), detail="ops")
    with pytest.raises(ValueError, match=r"3,072 weights|3,0\d\d boxes"):
        mg.draw(shapes.batch(1, (3072, 1)), detail="neurons")


def test_a_batch_shows_one_sample_neuron_by_neuron():
    scene = scene_of(shapes.batch(4))
    assert [box.kind for box in scene.boxes].count("neuron") == 9
    assert "Folded: 3 more terms" in scene.notes[0]
    weights = [edge.weight for edge in scene.edges if edge.weight]
    assert (len(weights), weights[0].name, weights[-1].name) == (32, "w¹₀₀", "w³₀₃")
    assert all(weight.shared for weight in weights)


def test_a_fold_counts_each_samples_loss_as_an_op():
    model = mg.nn.MLP(2, [2, 2], "tanh", seed=0)
    scene = scene_of(mg.sum(mg.nn.cross_entropy(model([i, 1]), 0) for i in range(8)))
    (fold,) = (box for box in scene.boxes if box.kind == "fold")
    assert (fold.operation, fold.holds) == ("7 more terms", ["28 neurons", "7 ops", "14 inputs"])


def test_a_batch_and_a_penalty_fold_apart():
    weights = [mg.Value(i / 50) for i in range(50)]
    mean = sum((weights[i % 50] * i - 1) ** 2 for i in range(80)) / 80
    root = mean + 0.01 * sum(w * w for w in weights)
    scene = scene_of(root)
    check(scene, root)
    assert {"79 more terms", "50 terms"} <= {box.operation for box in scene.boxes}


def test_three_long_sums_that_overlap_make_one_fold():
    weights = [mg.Value(i / 50) for i in range(70)]
    a, b, c = (mg.sum(w * w for i, w in enumerate(weights) if i % n) for n in (2, 3, 5))
    scene = scene_of(root := a * b * c)
    check(scene, root)
    assert [box.kind for box in scene.boxes].count("fold") == 1


def test_a_sample_with_several_terms_stays_whole():
    model = mg.nn.MLP(2, [2, 3], "tanh", seed=0)
    root = sum(y**2 for i in range(20) for y in model([i, 1]))
    scene = scene_of(root)
    check(scene, root)
    assert [box.kind for box in scene.boxes].count("neuron") == 5
    assert "57 more terms" in scene.notes[0]


def test_the_2_2_2_network_in_delta_notation():
    drawing = mg.draw(mg.examples.network(), detail="neurons", digits=17)
    found = texts(drawing.svg)
    grads = dict(zip(column(found, "weight-caption"), map(number, column(found, "weight-grad"))))
    assert grads["w₁"] == pytest.approx(0.0004385677344743468, abs=1e-12)
    assert grads["w₅"] == pytest.approx(0.08216704056423078, abs=1e-12)
    assert grads["w₈"] == pytest.approx(-0.02274024221597821, abs=1e-12)
    (o1,) = (box.id for box in drawing.scene.boxes if box.name == "o₁")
    z, a, delta = (number(found[f"{o1}-{key}"]) for key in ("z", "value", "delta"))
    assert a == pytest.approx(1 / (1 + math.exp(-z)))
    assert delta == pytest.approx(a * (1 - a) * (a - 0.01))
    assert number(found[f"{o1}-bias-grad"]) == pytest.approx(0.10040032511200075)


def test_parameters_are_named_by_their_place():
    model = mg.nn.MLP(1, [1, 1], seed=0)
    names = [box.name for box in scene_of(model([2.0]), "ops").boxes]
    assert names == ["w¹₀₀", "b¹₀", "w²₀₀", "b²₀", "z¹₀", "a¹₀", "z²₀"]
    twice = scene_of(model([2.0]) + model([3.0]), "neurons")
    assert {"a¹₀⁽¹⁾", "a¹₀⁽²⁾"} <= {box.name for box in twice.boxes}


def test_tied_weights_and_learnt_slopes_leave_nothing_unnamed():
    layer = mg.nn.Layer(2, 2, "prelu", seed=0)
    layer.neurons[1].w[0] = layer.neurons[0].w[0]
    boxes = scene_of(mg.sum(layer([1, 2])), "ops").boxes
    names = {box.name for box in boxes if box.kind == "input"}
    assert names == {"w₀₀", "w₀₁", "b₀", "γ₀", "w₁₁", "b₁", "γ₁"}


def test_a_dot_says_what_it_is():
    w, u = mg.variables(w=2, u=3)
    assert scene_of(mg.dot([w, u], [w, u])).root.operation == "Σ w²"
    box = scene_of(mg.dot([w, u], [4, 5], -1)).root
    assert (box.operation, box.holds) == ("w·x + (−1)", ["x = (4, 5)"])


def test_a_relu_is_not_dead_on_the_evidence_of_one_sample():
    layer = mg.nn.Layer(1, 2)
    layer.neurons[0].w[0].data, layer.neurons[1].w[0].data = -1, 1
    assert column(texts(mg.draw(mg.sum(layer([1.0]))).svg), "flag") == ["off"]


@pytest.mark.parametrize("sizes", [(2, 2, 1), (3, 4, 4, 1)])
def test_a_worksheet_of_a_network_is_readable(sizes):
    assert text_height(mg.draw(shapes.batch(1, sizes), grads="blank").svg) >= 14


@pytest.mark.parametrize(
    ("activation", "slope"),
    [
        (None, lambda z: 1),
        ("prelu", lambda z: 0.25),
        ("sign", lambda z: 0),
        (lambda z: z, lambda z: 1),
        (lambda z: z * z.sin() + mg.Value(1), lambda z: math.sin(z) + z * math.cos(z)),
        (lambda z: mg.dot([mg.Value(3)], [z.tanh()]), lambda z: 3 / math.cosh(z) ** 2),
    ],
)
def test_any_activation_folds_into_its_neuron(activation, slope):
    neuron = mg.nn.Neuron(1, activation)
    neuron.w[0].data = 2
    root = 5 * neuron([mg.Value(-0.5)])
    scene = scene_of(root, "neurons")
    check(scene, root)
    assert [box.kind for box in scene.boxes] == ["input", "neuron", "op"]
    (unit,) = scene.boxes[1].units
    assert (unit.z.data, unit.slope, unit.z.grad) == pytest.approx((-1, slope(-1), 5 * slope(-1)))


def test_an_activation_may_take_a_value_from_outside():
    beta = mg.Value(0.3).exp()
    root = mg.nn.Neuron(1, lambda z: z.swish(beta), seed=0)([beta])
    check(scene_of(root, "neurons"), root)


def test_a_dot_is_a_neuron_only_where_that_is_plain():
    w, x, b = mg.variables(w=2, x=3, b=1)
    for root in (mg.dot([w], [w], b), mg.dot([w * 2], [x], b).tanh(), mg.dot([w], [x])):
        with pytest.raises(ValueError, match="has none"):
            scene_of(root, "neurons")
    z = mg.dot([w], [x], b)
    root = z.tanh() + z  # z is needed outside, so tanh cannot hide it
    scene = scene_of(root, "neurons")
    check(scene, root)
    assert [box.operation for box in scene.boxes] == ["", "linear", "tanh(a)", "+"]


def test_layers_follow_the_graph_when_a_model_is_used_twice():
    model = mg.nn.MLP(1, [2, 1], "tanh", seed=0)
    root = model([model([1.0]) * 2])
    scene = scene_of(root, "layers")
    check(scene, root)
    assert [len(box.units) for box in scene.boxes] == [0, 2, 1, 0, 2, 1]


def flagged(activation, detail):
    layer = mg.nn.Layer(1, 3, activation)
    for neuron, (w, b) in zip(layer.neurons, [(0.1, -9), (1, 0), (0.1, 1)]):
        neuron.w[0].data, neuron.b.data = w, b
    return texts(mg.draw(mg.sum(layer([-1.0]) + layer([1.0])), detail=detail).svg)


def test_dead_and_saturated_units_show():
    assert sorted(column(flagged("relu", "neurons"), "flag")) == ["dead", "off"]
    assert column(flagged("relu", "layers"), "holds0") == ["3 neurons × 2 samples"]
    assert column(flagged("relu", "layers"), "holds1") == ["1 dead"]
    assert column(flagged("tanh", "layers"), "holds1") == ["1 saturated"]


def test_a_weight_that_is_not_finite_marks_its_neuron():
    model = mg.nn.MLP(1, [2, 1], "tanh", seed=0)
    model.layers[0].neurons[1].w[0].data = math.nan
    flags = {box.name: box.flag for box in scene_of(model([1.0]), "neurons").boxes if box.flag}
    assert flags == {"a¹₁": "not finite"}


def test_a_model_shows_its_parameters_and_no_pass():
    model = mg.nn.MLP(2, [3, 1], seed=0)
    weights = [w for layer in model.layers for neuron in layer.neurons for w in neuron.w]
    found = texts(mg.draw(model, digits=17).svg)
    assert list(map(number, column(found, "weight"))) == [w.data for w in weights]
    assert found["note0"] == "13 parameters."
    assert not any(column(found, key) for key in ("value", "z", "delta", "flag", "weight-grad"))
    model([1.0, 2.0]).backward()
    found = texts(mg.draw(model, grads="stored", digits=17).svg)
    assert list(map(number, column(found, "weight-grad"))) == [w.grad for w in weights]


def test_models_of_any_size_and_kind_draw():
    titles = column(texts(mg.draw(mg.nn.MLP(64, [32, 10], seed=0)).svg), "title")
    assert titles == ["64 inputs", "layer 1: ReLU", "layer 2: linear"]
    deep = mg.nn.MLP(3, [3] * 50, seed=0)
    for model in (mg.nn.Neuron(2, mg.log), mg.nn.Layer(2, 3), mg.nn.Layer(2, 300), deep):
        svg = mg.draw(model).svg
        assert text_height(svg) >= 14
        assert texts(svg)["note0"].startswith(f"{len(model.parameters())} parameters")
    with pytest.raises(ValueError, match="call the model"):
        mg.draw(deep, detail="ops")


def test_rows_of_unequal_length_keep_their_name():
    a = [[mg.Value(1.0), mg.Value(2.0)], [mg.Value(3.0)]]
    scene = mg.draw(a[0][0] * a[0][1] + a[1][0], names={"a": a}).scene
    assert [box.name for box in scene.boxes[:3]] == ["a₀₀", "a₀₁", "a₁₀"]


def test_an_overflow_to_minus_infinity_is_flagged_though_the_output_is_finite():
    x = mg.Value(1e200, "x")
    assert [box.operation for box in scene_of((-x * x).exp()).boxes if box.flag] == ["×"]


def test_an_output_is_not_hidden_inside_a_neuron():
    a = mg.nn.Neuron(2, "tanh", seed=0)([1.0, 2.0])
    (z,) = a.inputs
    assert {z, a} <= {box.node for box in scene_of([z, a], "neurons").boxes}
