"""Boxes that open by themselves, and the inside of a matrix product."""

import numpy as np
import pytest

import microgrid as mg
from microgrid import nn
from microgrid.playground.problem import Pass
from microgrid.playground.scenes import scene_json
from microgrid.scene.inference.repeats import longest_repeat


def arrays(**shapes):
    draws = np.random.default_rng(0)
    return [mg.array(draws.normal(0, 0.7, x).round(2), name) for name, x in shapes.items()]


def steps_of(scene):
    return [box.name for box in scene.boxes if box.kind in ("block", "op")]


def lstm(turns):
    W, U, V, G, xs, h, c = arrays(W=(2, 4), U=(2, 4), V=(2, 4), G=(2, 4), xs=(turns, 2), h=2, c=2)

    def cell(x, h, c):
        f = mg.sigmoid(W @ np.concatenate([x, h]))
        i = mg.sigmoid(U @ np.concatenate([x, h]))
        o = mg.sigmoid(V @ np.concatenate([x, h]))
        g = np.tanh(G @ np.concatenate([x, h]))
        c = f * c + i * g
        h = o * np.tanh(c)
        return h, c

    with mg.record():
        for x in xs:
            h, c = cell(x, h, c)
        return np.sum((h - 1) ** 2).named("L")


def test_a_lone_call_opens_by_itself_and_can_still_be_named():
    W, V, x = arrays(W=(3, 2), V=(2, 3), x=2)

    def model(x):
        h = np.tanh(W @ x)
        return V @ h

    with mg.record():
        s = model(x)
        L = nn.cross_entropy(s, 1)
    assert steps_of(mg.draw(L).scene) == ["h", "s", "L"]
    assert steps_of(mg.draw(L, open="model").scene) == ["h", "s", "L"]


def test_all_turns_of_a_cell_open_if_they_fit_and_else_one():
    two, three = (mg.draw(lstm(turns)).scene for turns in (2, 3))
    assert steps_of(two) == [x + turn for turn in ("⁽¹⁾", "⁽²⁾") for x in "fiogch"] + ["L"]
    assert steps_of(three) == ["c⁽¹⁾, h⁽¹⁾", *"fiog", "c⁽²⁾", "h⁽²⁾", "h⁽³⁾", "L"]
    assert all(edge.rules for edge in two.edges)


def test_a_solution_opens_every_turn():
    text = mg.explain(lstm(5)).text
    assert all(f"f⁽{turn}⁾ = σ(" in text for turn in "¹²³⁴⁵")
    assert "backpropagation inside" not in text


@pytest.mark.parametrize(
    "make", [lambda: lstm(3), mg.examples.attention, mg.examples.softmax_classifier]
)
def test_open_takes_the_name_of_each_box_with_the_sign(make):
    root = make()
    for box in (box for box in mg.draw(root).scene.boxes if box.inside):
        opened = mg.draw(root, open=box.name).scene
        assert set(box.members) not in [set(x.members) for x in opened.boxes if x.inside]


def test_the_name_of_a_box_opens_it_and_not_the_others_of_its_variable():
    W, x = arrays(W=(2, 2), x=2)

    def step(h):
        g = np.tanh(W @ h)
        return g * h

    def model(x):
        h = step(x)
        h = step(h)
        return W @ h

    with mg.record():
        s = model(x)
        h = step(s)
        L = nn.cross_entropy(h, 0)
    assert {"h⁽¹⁾", "h⁽²⁾", "h"} <= set(steps_of(mg.draw(L).scene))
    assert {"h⁽¹⁾", "h⁽²⁾", "h₀", "h₁"} <= set(steps_of(mg.draw(L, open="h").scene))


def product(width):
    """z = w·x + b, and L = z² + w₀, so that ∂L/∂z = 2z and w₀ has another use."""
    w, x, b = mg.variables(w=[2, 3, 5, 7, 11][:width], x=[1, -2, 4, 1, -1][:width], b=0.5)
    z = mg.dot(list(w), list(x), b).named("z")
    return w, (z * z + w[0]).named("L")


@pytest.mark.parametrize(("width", "terms"), [(1, [2]), (3, [2, -6, 20]), (5, [2, -6, 16])])
def test_a_dot_opens_to_one_weight_times_one_input(width, terms):
    w, loss = product(width)
    w[0].data = 100  # the pass that made the graph is what shows
    scene, z = mg.draw(loss, open="z").scene, sum(terms) + 0.5
    *products, total = (box for box in scene.boxes if box.kind == "op")
    assert [(x.value, x.grad) for x in products] == [(term, 2 * z) for term in terms]
    assert (total.name, total.value, products[0].operation) == ("z", z, "w₀ × x₀")
    into_first = [edge for edge in scene.edges if edge.target is products[0]]
    assert [(x.source.name, x.local, x.flow, x.source.grad) for x in into_first] == [
        ("w₀", 1, 2 * z, 2 * z + 1),
        ("x₀", 2, 4 * z, 4 * z),
    ]
    assert not any(box.inside for box in scene.boxes)
    assert "∂L/∂x₀ = " in mg.explain(loss, open="z").text


@pytest.mark.parametrize(("entry", "tangents"), [(1, [0, -2, 0, -2]), (4, [0, 0, -1, -1])])
def test_a_dot_opens_in_forward_mode(entry, tangents):
    w, loss = product(5)
    options = {"mode": "forward", "wrt": w[entry]}
    closed = mg.draw(loss, detail="blocks", **options).scene
    (inside,) = (box.inside() for box in closed.boxes if box.name == "z")
    for scene in (inside, mg.draw(loss, open="z", **options).scene):
        assert [box.grad for box in scene.boxes if box.kind == "op"] == tangents
    assert len(mg.steps(loss, open="z", **options)) == len(inside.boxes)


@pytest.mark.parametrize(
    "program",
    [
        lambda W, x: W @ x,
        lambda W, x: x @ x + W[0] @ np.arange(5.0),
        lambda W, x: np.arange(5.0) @ W.T,
        lambda W, x: nn.conv2d(W, W[:2, :3], padding=1)[0, :2],
        lambda W, x: mg.dot([x[0], 2.0, x[0], x[1], 3.0], [1.0, 4.0, x[1], x[0], W[0, 0]], 1.0),
    ],
)
def test_inside_any_dot_each_use_adds_up_to_what_the_dot_sends(program):
    root = np.sum(np.sin(mg.array(program(*arrays(W=(2, 5), x=5))).named("y")))
    root.backward()
    scenes, dots = [mg.draw(root, detail="blocks").scene], 0
    for scene in scenes:
        scenes += [box.inside() for box in scene.boxes if box.inside]
        dot = scene.root.node
        if dot and dot.op.name == "dot" and scene.graph.definition(dot).op.name != "dot":
            dots += 1
            sent, expected = dict.fromkeys(dot.inputs, 0.0), dict.fromkeys(dot.inputs, 0.0)
            for x, local in dot.edges():
                expected[x] += dot.grad * local
            for tensor, share in (x for edge in scene.edges for x in edge.shares.items()):
                for x in sent.keys() & tensor.places.keys():
                    sent[x] += share[tensor.places[x]]
            assert sent == pytest.approx(expected)
            assert mg.steps(root, open=scene.trail[:1]).html
    assert dots


def test_a_dot_opens_in_the_playground():
    W, x = arrays(W=(2, 5), x=5)
    shown, path = Pass((W @ x).named("z").sum(), "reverse", None), []
    while opens := (scene := scene_json(shown, path))["opens"]:
        path = next(iter(opens.values()))["path"]
    assert "W₀₀ × x₀" in scene["drawing"]


@pytest.mark.parametrize(
    ("steps", "repeat"),
    [
        ("xababababy", (1, 8, 2)),
        ("aaab", (0, 3, 1)),
        ("abab", (0, 0, 0)),
        ("aaaxyxyxyx", (3, 7, 2)),
    ],
)
def test_the_longest_repeat(steps, repeat):
    assert longest_repeat(steps) == repeat


def test_repeats_that_have_their_rules_all_keep_them():
    W, U, h, xs = arrays(W=(2, 2), U=(2, 2), h=2, xs=(12, 2))

    def step(h, x):
        a = W @ h + U @ x
        g = np.tanh(a)
        return g * h

    with mg.record():
        for x in xs:
            h = step(h, x)
        loss = np.sum(h**2)
    assert all(edge.rules for edge in mg.draw(loss).scene.edges)


def test_a_gate_and_the_result_inside_it_are_not_namesakes():
    @mg.gate
    def pair(a, b):
        r = (a * b).named("r")
        return r, r + a

    r, s = pair(*mg.variables(a=2, b=3))
    assert steps_of(mg.draw(r * s).scene)[0] == "r, v₁"


def test_a_named_partial_sum_shows_in_an_opened_gate():
    @mg.gate
    def long_sum(a, b):
        s = (a * b + a * a).named("s")
        return s + b * b + a.exp() * b + b.exp() * a + a.sin() * b

    inside = mg.draw(long_sum(*mg.variables(a=1, b=2)) * 2, open="long_sum").scene
    assert "s" in steps_of(inside)


def test_wrt_takes_an_index_into_an_array_before_a_name_that_looks_like_it():
    h, h0 = arrays(h=2, h0=2)
    assert mg.draw(h @ h0, mode="forward", wrt="h[0]").scene.graph.source is h[0]


@pytest.mark.parametrize("name", ["layer", "y"])
def test_a_lone_line_that_calls_a_layer_opens_by_either_name(name):
    layer, (x,) = nn.Layer(2, 2, "tanh", seed=0), arrays(x=2)
    with mg.record():
        y = layer(x)
    assert steps_of(mg.draw(y, open=name).scene) == ["y₀", "y₁"]


def test_the_earlier_of_two_stacks_gets_the_room_to_show_its_rows():
    Ws, bs, h = arrays(Ws=(7, 2, 2), bs=(7, 2), x=2)
    for W, b in zip(Ws, bs):
        h = np.tanh(W @ h + b).named("h")
    inputs = {box.name for box in mg.draw(h.sum()).scene.boxes if box.kind == "input"}
    assert inputs == {"x", "bs", *(f"Ws[{i}]" for i in range(7))}


def test_suggestions_that_tie_are_in_the_pictures_order():
    W, h = arrays(W=(2, 2), h=2)
    for name in "bca":
        h = np.tanh(W @ h).named(name)
    with pytest.raises(ValueError, match="These do: 'b', 'c', 'a'"):
        mg.draw(h.sum(), open="z")
