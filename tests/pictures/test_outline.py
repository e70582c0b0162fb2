"""detail="blocks": which boxes there are, what they open into, and that their numbers are right."""

from collections import defaultdict

import numpy as np
import pytest
import shapes
from hypothesis import given, settings
from nested_programs import nested_programs

import microgrid as mg
from microgrid import Value, nn


def blocks(root, **options):
    return mg.draw(root, detail="blocks", **options).scene


def names(scene, *kinds):
    return [box.name for box in scene.boxes if not kinds or box.kind in kinds]


def check(scene, engine):
    """`engine` has the gradient that `backward` left in each node that it can see."""
    assert len(scene.boxes) <= 25
    assert len(set(names(scene))) == len(scene.boxes)
    place = {box: i for i, box in enumerate(scene.boxes)}
    assert all(place[edge.source] < place[edge.target] for edge in scene.edges)
    totals = defaultdict(float)
    for edge in scene.edges:
        for tensor, share in edge.shares.items():
            totals[tensor] = totals[tensor] + share
    for box in scene.boxes:
        used_inside = {x for node in box.members for x in scene.graph.inputs[node]}
        leaving = set(box.outputs) - used_inside - {scene.graph.root}
        numbers = {number.key: number.entries for number in box.numbers}
        for i, tensor in enumerate(box.tensors if box.kind != "constant" else ()):
            values, grads = numbers[f"value{i or ''}"], numbers[f"grad{i or ''}"]
            shared = np.broadcast_to(totals[tensor], tensor.shape).ravel()
            for node, value, grad, total in zip(tensor.nodes.flat, values, grads, shared):
                if node is None:
                    assert grad == 0
                    continue
                assert value == node.data
                assert grad == pytest.approx(engine.get(node, grad), abs=1e-12)
                if not scene.trail and node in leaving:
                    assert total == pytest.approx(grad, abs=1e-12)


def check_every_level(root, **options):
    root.backward()
    engine = {node: node.grad for node in mg.topological_order(root)}
    top, seen = blocks(root, **options), set()
    scenes = [top]
    for scene in scenes:
        check(scene, engine)
        assert len(scene.trail) < 20
        scenes += [box.inside() for box in scene.boxes if box.inside]
        seen |= {box.node for box in scene.boxes if box.kind == "op"}
    products = seen - top.graph.inputs.keys()  # inside a dot
    assert {node.op.name for node in products} <= {"mul", "dot"}
    assert seen - products == {node for node in top.graph.order if node.op}


@given(nested_programs())
@settings(max_examples=40)
def test_every_number_at_every_level_is_the_scalar_graphs(program):
    check_every_level(program())


@pytest.mark.parametrize(
    "shape",
    [
        lambda: shapes.chain(100),
        lambda: shapes.fan(300),
        lambda: shapes.tangle(100),
        lambda: shapes.regression(40),
        lambda: shapes.recurrent(40),
        lambda: shapes.batch(20, (2, 3, 1), "prelu", penalty=0.1),
        lambda: Value(1),
    ],
)
def test_any_shape_opens_down_to_its_ops(shape):
    check_every_level(shape())


def test_a_named_quantity_is_one_box():
    beta, omega, x = mg.variables(beta=1, omega=2, x=3)
    f = (beta + omega * x).named("f")
    scene = blocks((mg.cos(f) - 1) ** 2)
    assert names(scene) == ["β", "ω", "x", "f", "out"]
    assert {e.source.name: e.local for e in scene.edges[:3]} == {"β": 1, "ω": 3, "x": 2}


def test_a_long_loop_shows_named_turns_at_its_ends_and_each_input_by_its_use():
    w, h = mg.variables(w=0.5, h=0.1)
    xs = [Value(t / 100) for t in range(100)]
    for x in xs:
        h = mg.tanh(w * h + x).named("h")
    scene = mg.draw((h - 1) ** 2, names={"xs": xs}).scene
    assert names(scene, "block") == ["h⁽¹⁾", "h⁽²⁾", "h⁽⁹⁹⁾", "h⁽¹⁰⁰⁾", "out"]
    assert set(names(scene, "input")) == {"w", "h⁽⁰⁾", "xs[0]", "xs[1]", "xs[2…98]", "xs[99]"}


def test_a_layer_that_is_applied_again_shares_its_w():
    layer, h = nn.Layer(2, 2, "tanh", seed=0), [1.0, -1.0]
    for _ in range(3):
        h = layer(h)
    scene = mg.draw(h[0] * h[1]).scene
    assert names(scene) == ["W", "b", "x", "a⁽¹⁾", "a⁽²⁾", "a⁽³⁾", "out"]
    assert [edge.source.name for edge in scene.edges].count("W") == 3


def test_open_shows_an_inside_in_place():
    @mg.gate
    def logistic(z):
        e = mg.exp(-z).named("e")
        return 1 / (1 + e)

    @mg.gate
    def unit(w, x):
        return logistic((w * x).named("z")) * 2

    f = unit(*mg.variables(w=2, x=-1)).named("f")
    assert names(blocks(f)) == ["w", "x", "f"]
    assert names(blocks(f, open="unit")) == ["w", "x", "z", "v₁", "f"]
    assert names(mg.draw(f, open=["logistic"]).scene) == ["w", "x", "z", "e", "v₁", "f"]
    with pytest.raises(ValueError, match=r"'logistc'.*These do: 'f'"):
        blocks(f, open=["logistc"])
    with pytest.raises(ValueError, match='leave out detail="ops"'):
        mg.draw(f, detail="ops", open=["unit"])


def meanings(scene):
    """The nodes that each name of a scene stands for."""
    shown = (x for box in scene.boxes for x in box.tensors if x.places)
    return {scene.names.of_tensor(x): frozenset(x.places) for x in shown}


def assert_names_hold(outer, inner):
    assert all(inner[name] == outer[name] for name in inner.keys() & outer.keys())
    before = {nodes: name for name, nodes in outer.items()}
    assert all(before.get(nodes, name) == name for name, nodes in inner.items())


@pytest.mark.parametrize("make", [mg.examples.gpt, lambda: shapes.recurrent(6)])
def test_no_name_changes_or_means_another_thing_when_a_box_opens(make):
    root = make()
    waiting = [(blocks(root), {})]
    for scene, outer in waiting:
        assert_names_hold(outer, known := meanings(scene))
        closed = [box for box in scene.boxes if box.inside]
        chosen = closed[2:6] if len(scene.trail) < 2 else closed[:1]
        waiting += [(box.inside(), outer | known) for box in chosen]
    top = waiting[0][0]
    assert len(waiting) > 4
    for box in [box for box in top.boxes if box.inside][:4]:
        assert_names_hold(meanings(top), meanings(blocks(root, open=box.name)))


def test_indices_can_start_at_one():
    w = mg.array([1, 2], "w")
    assert names(mg.draw(w[0] * w[1], detail="ops", start=1).scene)[:2] == ["w₁", "w₂"]
    scene = mg.draw(nn.MLP(1, [2, 1], seed=0)([1.0]), start=1).scene
    assert names(scene) == ["x₁", "a¹₁", "a¹₂", "a²₁"]


def test_several_outputs_show_values_and_local_gradients():
    a, b = mg.variables(a=2, b=3)
    scene = mg.draw([a * b, a - b]).scene
    assert [box.value for box in scene.boxes] == [2, 3, 6, -1]
    assert [edge.local for edge in scene.edges] == [3, 2, 1, -1]
    assert {number.kind for number in scene.numbers} == {"value", "local"}
    with pytest.raises(TypeError, match="one Value"):
        mg.explain([a * b, a - b])


def test_pythons_sum_adds_no_box_for_its_zero():
    a, b, c = mg.variables(a=2, b=3, c=4)
    total = sum([a, b, c])
    a.data = 10
    scene = mg.draw(total).scene
    assert [(box.operation, box.value) for box in scene.boxes[3:]] == [("a + b", 5), ("+", 9)]
    assert "0 +" not in mg.explain(total).text


@pytest.mark.parametrize("wrap", [float, Value])
@pytest.mark.parametrize("output", ["tanh", None])
def test_a_network_written_with_products_and_sums_draws_as_nns_does(wrap, output):
    model = nn.MLP(3, [4, 4, 1], "tanh", output, seed=0)

    def by_hand(x):
        for layer in model.layers:
            x = [sum((xi * wi for wi, xi in zip(n.w, x)), n.b) for n in layer.neurons]
            x = [z.tanh() for z in x] if layer.activation else x
        return x[0]

    rows = [list(map(wrap, row)) for row in np.random.default_rng(0).normal(size=(4, 3)).tolist()]
    ours, nns = (mg.draw(sum((f(x) - 1) ** 2 for x in rows)).scene for f in (by_hand, model))
    assert names(ours, "neuron") == names(nns, "neuron")
    weights, expected = ([edge.weight for edge in x.edges if edge.weight] for x in (ours, nns))
    assert [(w.name, w.node) for w in weights] == [(w.name, w.node) for w in expected]
    assert [w.grad for w in weights] == pytest.approx([w.grad for w in expected])


def test_a_lone_neurons_named_weights_keep_their_names():
    w, u, h = mg.variables(w=0.8, u=0.5, h=0.2)
    with mg.record():
        for x in (1, -1, 0.5):
            h = mg.tanh(w * h + u * x)
    assert names(blocks(h), "input") == ["w", "u", "h⁽⁰⁾"]
