"""Gates, neurons, layers and losses record their structure as they run."""

import copy
import gc
import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from random_graphs import points, programs

import microgrid as mg
from microgrid import Value, nn
from microgrid.scene.levels import forward_scene


def lineage(node):
    return [(block.kind, block.name) for block in node.block.lineage()]


@pytest.mark.parametrize(
    "again", [lambda x: x, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_block_has_its_name_inputs_outputs_and_parent(again):
    x = Value(0.5)
    scores = nn.MLP(2, [3, 2], "tanh", seed=0)([x, 4])
    x, scores, loss = again((x, scores, nn.cross_entropy(iter(scores), target=1)))
    assert lineage(loss) == [("loss", "cross_entropy")]
    assert [tuple(entries) for entries in loss.block.inputs] == [
        (tuple(scores), tuple(s.data for s in scores), (2,)),
        ((None,), (1,), ()),
    ]
    assert lineage(scores[1]) == [("neuron", ""), ("layer", "layer"), ("network", "MLP")]
    assert list(scores[1].block.parent.outputs) == [s.serial for s in scores]
    hidden = scores[0].block.inputs[0].nodes
    assert hidden[2].block.parent.inputs[0] == ((x, None), (0.5, 4), (2,))
    assert (x.block, (loss + 1).block) == (None, None)


def test_a_block_is_closed_by_an_error_and_stays_out_of_other_threads():
    x = Value(-1)
    with pytest.raises(mg.DomainError):
        mg.gate(mg.log)(x)
    with ThreadPoolExecutor(1) as pool:
        made = []
        mg.gate(lambda: made.append(pool.submit(mg.exp, x).result()))()
    assert ((x + 1).block, made[0].block) == (None, None)


def test_blocks_make_no_cycles():
    model = nn.MLP(2, [3, 2], mg.gate(mg.sin), seed=0)
    gc.collect()
    nn.cross_entropy(nn.softmax(model([1, 2])), 0).backward()
    assert gc.collect() == 0


@pytest.mark.parametrize("again", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_gate_keeps_its_inside_through_a_copy_of_any_depth(again):
    step = mg.gate(lambda t: mg.sin(t) + 1)
    y = Value(1)
    for _ in range(2000):
        y = step(y)
    twin = again(y)
    inside = twin.op.inside
    assert (inside.op.name, inside.data, inside.block) == ("add", y.data, twin.block)
    assert inside.inputs[0].inputs[0] is twin.inputs[0] is not y.inputs[0]


def test_a_gate_with_several_outputs_is_one_box():
    @mg.gate
    def polar(r, angle):
        return r * mg.cos(angle), r * mg.sin(angle)

    r, angle = mg.variables(r=2, angle=0)
    x, y = polar(r, angle)
    scene = mg.draw(3 * x + y, detail="ops").scene
    (box,) = (box for box in scene.boxes if box.kind == "gate")
    assert (box.operation, [n.entries for n in box.numbers]) == ("polar", [[2, 0], [3, 1]])
    assert [edge.flow for edge in scene.edges if edge.target is box] == [3, 2]


@given(programs(), points)
def test_flows_in_either_direction_give_the_same_derivative(program, point):
    leaves = [Value(x) for x in point]
    scene = mg.draw(program(*leaves) + mg.sum(leaves), detail="ops").scene
    graph, boxes = scene.graph, scene.boxes
    links = [link for box in boxes for link in box.links]
    back = [sum(link.flow for link in links if link.source is x) for x in leaves]
    ahead = []
    for x in leaves:
        ahead.append(sum(link.flow for link in forward_scene(scene, x).root.links))
    graph.root.backward()
    assert back == pytest.approx([x.grad for x in leaves], abs=1e-12)
    assert ahead == pytest.approx(back, abs=1e-12)


def test_a_layer_applied_three_times_has_one_w_and_true_equations():
    layer, h = nn.Layer(3, 2, "tanh", seed=0), [0.0, 0.0]
    for x in (1.0, -2.0, 0.5):
        h = layer([x, *h])
    loss = (h[0] * h[1]).named("L")
    text = mg.explain(loss, detail="layers", digits=12).text.replace("−", "-")

    def defined(symbol):
        (line,) = re.findall(rf"(?:Given |, |^  ){re.escape(symbol)} = (.*)", text, re.MULTILINE)
        result = line.rpartition(" = ")[2] if "∂" in symbol else line
        return np.array(eval(re.search(r"\([-\d(][-\d.,() e]*\)", result)[0]))

    W, b, total = defined("W"), defined("b"), 0
    for turn in ("⁽¹⁾", "⁽²⁾", "⁽³⁾"):
        x, z, a, delta = (defined(letter + turn) for letter in "xzaδ")
        assert f"z{turn} = Wx{turn} + b = " in text
        np.testing.assert_allclose([z, a], [W @ x + b, np.tanh(z)], atol=1e-10)
        total += np.outer(delta, x)
    assert "∂L/∂W = δ⁽¹⁾(x⁽¹⁾)ᵀ + δ⁽²⁾(x⁽²⁾)ᵀ + δ⁽³⁾(x⁽³⁾)ᵀ = " in text
    loss.backward()
    np.testing.assert_allclose(total, [[w.grad for w in n.w] for n in layer.neurons], atol=1e-10)
    np.testing.assert_allclose(defined("∂L/∂W"), total, atol=1e-10)


def test_named_vectors_of_single_values_draw_as_vectors():
    K = [[Value(k) for k in row] for row in [[1, 2], [0, 1], [1, -1]]]
    q, u = [Value(1), Value(0.5)], [Value(1), Value(2), Value(3)]
    s = [sum(a * b for a, b in zip(k, q)) / 2 for k in K]
    powers = [score.exp() for score in s]
    total = sum(powers)
    alpha = [power / total for power in powers]
    o = sum(a * b for a, b in zip(alpha, u))
    names = {"K": K, "q": q, "u": u, "s": s, "alpha": alpha, "o": o}
    boxes = mg.draw((o - 1) ** 2, names=names).scene.boxes
    assert [box.name for box in boxes] == ["K", "q", "u", "s", "α", "o", "out"]
