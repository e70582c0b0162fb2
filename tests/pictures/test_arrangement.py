"""Pictures of blocks: their grids, heat maps and shares, and where everything stands."""

import math
import re
from dataclasses import replace
from itertools import combinations, pairwise
from xml.etree import ElementTree

import course_models
import numpy as np
import pytest
from hypothesis import given, settings
from nested_programs import nested_programs
from shapes import number, pixels, text_height, texts, way_down
from slide_models import slide

import microgrid as mg
from microgrid.pictures import cells, picture
from microgrid.pictures.block_layout.geometry import Rect, cross
from microgrid.pictures.layout import lay_out
from microgrid.pictures.style import FINISHED, Frame, Style
from microgrid.scene.scene import Number

EXAMPLES = ["softmax_classifier", "residual_block", "convolution", "layer_norm", "rnn", "attention"]


def box_called(drawing, name):
    return next(box for box in drawing.scene.boxes if box.name == name)


def grid(drawing, name, key):
    found, start = texts(drawing.svg), f"{box_called(drawing, name).id}-{key}-"
    return [text for place, text in found.items() if re.fullmatch(start + r"\d+", place)]


def point(text):
    return tuple(map(float, text.split(",")))


def places(drawing):
    """Each box's rectangle, by its name. y grows upward."""
    positions = lay_out(drawing.scene, drawing.style, FINISHED).positions
    sizes = {
        x: (72 * float(at["width"]), 72 * float(at["height"]))
        for x, at in positions.items()
        if "width" in at
    }
    boxes = drawing.scene.boxes
    return {x.name: Rect.at(*point(positions[x.id]["pos"]), sizes[x.id]) for x in boxes}, positions


def test_a_matrix_is_a_grid_above_its_gradient():
    drawing = mg.draw(mg.examples.softmax_classifier())
    scores = np.array([-1.5, 2.1, 1.5])
    delta = np.exp(scores) / np.exp(scores).sum() - [0, 1, 0]
    assert grid(drawing, "W", "value") == ["0.5", "−1", "1", "0.5", "−0.5", "1"]
    shown = list(map(number, grid(drawing, "W", "grad")))
    assert shown == pytest.approx(np.outer(delta, [1, 2]).ravel(), rel=5e-3)
    assert {"δxᵀ", "Wᵀδ", "p − y"} <= set(texts(drawing.svg).values())
    assert "⊞" in texts(drawing.svg)[f"{box_called(drawing, 's').id}-opens"]


@pytest.mark.parametrize("grads", [False, "blank"])
@pytest.mark.parametrize("make", [mg.examples.rnn, mg.examples.gpt])
def test_a_worksheet_gives_no_gradient_away(make, grads):
    svg = mg.draw(make(), grads=grads).svg
    assert not [x for x in texts(svg) if re.search(r"^[ne]\d+-(rule|(grad|share-\w+)[-\d]*)$", x)]
    assert set(re.findall(r'-grad-patch\d+" fill="(.*?)"', svg)) <= {cells.NO_FILL}


def test_stored_gradients_are_shown_without_shares():
    loss = mg.examples.rnn()
    assert grid(mg.draw(loss, grads="stored"), "W", "grad") == ["0"] * 4
    assert "share" not in mg.draw(loss, grads="stored").svg


def test_a_frame_can_hide_a_number_and_rewrite_its_cells():
    scene = mg.draw(mg.examples.convolution()).scene
    value, grad = scene.boxes[0].numbers
    written = cells.cell_texts(replace(value, entries=[9, 8, 7, 6, 5]))
    found = texts(picture.to_svg(scene, Style(), Frame({grad.id}, written)))
    assert [found[place] for place in written] == list("98765")
    assert {found[place] for place in cells.cell_texts(grad)} == {"?"}


def test_a_large_array_is_a_heat_map_with_its_shape_and_range():
    T = mg.array(np.arange(-20.0, 100).reshape(2, 3, 20), "T")
    drawing = mg.draw((T * T).sum())
    found, box = texts(drawing.svg), box_called(drawing, "T")
    assert found[f"{box.id}-shape"].strip() == "(2 × 3 × 20)"
    assert (found[f"{box.id}-value"], found[f"{box.id}-grad"]) == ("−20 … 99", "−40 … 198")
    fills = {x.get("id"): x.get("fill") for x in ElementTree.fromstring(drawing.svg).iter()}
    assert cells.cell_fills(box.numbers[0]).items() <= fills.items()
    assert fills[f"{box.id}-value-patch20"] == "#ffffff"  # the entry that is 0


def test_a_patch_of_many_entries_shows_the_largest():
    entries = [0.0] * 999 + [-5.0]
    *rest, last = cells.cell_fills(Number("n", "value", "value", entries, shape=(1000,))).values()
    assert set(rest) == {"#ffffff"} != {last}


def test_an_unknown_entry_is_empty_and_nan_is_not():
    row = Number("n", "value", "value", [math.nan] * 2, shape=(2,), unknown=frozenset({0}))
    assert list(cells.cell_texts(row).values()) == ["", "NaN"]
    x = mg.array([1, 2, 3], "x")
    assert [text.strip() for text in grid(mg.draw(x[0] * x[2], detail="blocks"), "x", "value")] == [
        "1",
        "",
        "3",
    ]


def test_givens_show_as_typed():
    x, r = mg.variables(x=[1.0004, 1 / 3], r=1.0004)
    assert grid(mg.draw((x * x).sum()), "x", "value") == ["1.0004", "0.333"]
    assert texts(mg.draw(r * r).svg)["n0-value"] == "1.0004"


def test_a_loop_runs_along_one_axis_beneath_its_weight():
    w, h = mg.variables(w=0.5, h0=0.4)
    states = [h]
    for t, x in enumerate(mg.variables(x1=1, x2=2, x3=-1), 1):
        states.append(mg.tanh(w * states[-1] + x).named(f"h{t}"))
    drawing = mg.draw(states[-1], detail="blocks")
    at, _ = places(drawing)
    turns = [at[name] for name in ("h₁", "h₂", "h₃")]
    assert all(a.y == b.y and a.right < b.left for a, b in pairwise(turns))
    assert at["w"].y > turns[0].y
    assert turns[0].x < at["w"].x < turns[-1].x
    assert at["x₂"].x == turns[1].x

    h0, h1, h2, h3 = (h.data for h in states)
    d3 = 1 - h3**2
    d2 = d3 * 0.5 * (1 - h2**2)
    d1 = d2 * 0.5 * (1 - h1**2)
    shares = [d1 * h0, d2 * h1, d3 * h2]
    found = texts(drawing.svg)
    shown = [number(found[x]) for x in found if re.fullmatch(r"n0-(share-e\d+|grad)", x)]
    assert shown == pytest.approx([*shares, sum(shares)], rel=5e-3)


def test_a_neuron_that_is_off_has_no_share_of_its_weight():
    neuron = mg.nn.Neuron(1, activation="relu", seed=0)
    weight, bias = neuron.parameters()
    weight.data, bias.data = 1.0, 0.0
    drawing = mg.draw(neuron([-2.0]) + neuron([3.0]), detail="neurons")
    found = texts(drawing.svg)
    edges = [edge.id for edge in drawing.scene.edges if edge.weight]
    shown = [(found[f"{x}-weight-share"], found[f"{x}-weight-grad"]) for x in edges]
    assert shown == [("0", "3"), ("3", "3")]


@pytest.mark.parametrize("name", EXAMPLES)
def test_each_example_reads_in_a_notebook(name):
    svg = mg.draw(getattr(mg.examples, name)()).svg
    assert 16 * 848 / pixels(svg)[0] >= 11
    assert not re.search(r"detail=|open=|\(·\)", svg)


@pytest.mark.parametrize(
    ("direction", "axis", "sign"), [("LR", 0, 1), ("RL", 0, -1), ("TB", 1, -1), ("BT", 1, 1)]
)
def test_a_direction_is_kept(direction, axis, sign):
    at, _ = places(mg.draw(mg.examples.layer_norm(), direction=direction))
    along = [sign * (at[name].x, at[name].y)[axis] for name in ("x", "σ", "x̂", "y", "L")]
    assert along == sorted(along)


def recorded_gpt():
    state = course_models.gpt_weights(mg.Value)
    with mg.record():
        return course_models.gpt_loss(state)


@pytest.mark.parametrize("make", [recorded_gpt, mg.examples.gpt])
def test_a_gpt_reads_in_a_cell_at_every_level(make):
    levels = list(way_down(mg.draw(make()).scene))
    assert len(levels) > 4
    for scene in levels:
        width, height = pixels(picture.to_svg(scene, Style()))
        assert 16 * 848 / width >= 11 and height <= 1400, scene.trail
        assert not any(box.flag.startswith("not finite") for box in scene.boxes)  # a mask is meant


def test_a_network_by_hand_looks_the_same_under_record():
    model = course_models.MLP(mg.Value)
    plain = mg.draw(course_models.mlp_loss(model))
    with mg.record():
        loss = course_models.mlp_loss(model)
    recorded = mg.draw(loss)
    assert recorded.scene.level == plain.scene.level == "neurons"
    assert [x.name for x in recorded.scene.boxes[:12]] == [x.name for x in plain.scene.boxes[:12]]
    assert min(text_height(plain.svg), text_height(recorded.svg)) >= 14


def test_a_source_line_stays_text():
    x = mg.Value(0.5)
    with mg.record():
        y = sum((x + k) ** k / x**k for k in range(1, 5 * len("<b>&\\N"))).log().sin() + sum(
            map(mg.exp, [x] * 9)
        )  # too long for a formula
        z = y * y
    assert "len('<b>&\\\\N')" in "".join(texts(mg.draw(z).svg).values())


@settings(max_examples=25, deadline=None, derandomize=True)
@given(nested_programs())
def test_no_box_hides_another_or_an_arrow(program):
    drawing = mg.draw(program(), detail="blocks")
    at, positions = places(drawing)
    assert not any(a.overlaps(b) for a, b in combinations(at.values(), 2))
    for edge in drawing.scene.edges:
        points = [point(x) for x in positions[edge.id]["pos"].split()[1:]]
        assert not any(
            x.grown(-2).is_cut_by(line) for x in at.values() for line in pairwise(points)
        )


def test_a_loops_outputs_hang_beneath_their_turns_and_above_their_weight():
    W, V, h = mg.variables(W=[[1, 0], [0.5, 1]], V=[[1, 2], [0, 1]], h0=[0.5, 0.2])
    outputs = []
    for t in (1, 2, 3, 4):
        h = mg.tanh(W @ h).named(f"h{t}")
        outputs.append((V @ h).named(f"y{t}"))
    at, _ = places(mg.draw(np.concatenate(outputs).sum(), direction="LR"))
    for t in "₁₂₃":
        assert abs(at[f"y{t}"].x - at[f"h{t}"].x) < 1
        assert at["V"].y < at[f"y{t}"].y < at[f"h{t}"].y < at["W"].y


def test_two_paths_from_one_input_cross_no_other_arrow():
    a, b = mg.variables(a=2, b=1)
    drawing = mg.draw((a + b).named("c") * (b + 1).named("d"), detail="blocks")
    at, _ = places(drawing)
    centres = {name: (rect.x, rect.y) for name, rect in at.items()}
    lines = [(centres[x.source.name], centres[x.target.name]) for x in drawing.scene.edges]
    assert not any(cross(*pair) for pair in combinations(lines, 2))


def test_a_note_says_that_a_heat_maps_gradient_is_a_sum():
    W, x = mg.variables(W=np.eye(9), x=np.ones(9))
    svg = mg.draw((W @ mg.tanh(W @ x).named("h")).named("y").sum()).svg
    assert "An input's gradient is the sum over all its uses." in texts(svg).values()


@pytest.mark.parametrize("name", ["heads", "gru_step", "lstm_steps"])
def test_no_arrowhead_lands_on_another_arrows_tail(name):
    drawing = slide(name)
    _, positions = places(drawing)
    splines = [positions[edge.id]["pos"].removeprefix("e,") for edge in drawing.scene.edges]
    heads, tails = zip(*(map(point, spline.split()[:2]) for spline in splines))
    assert min(math.dist(head, tail) for head in heads for tail in tails) > 10
