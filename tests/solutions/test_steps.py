import re

import pytest
from hypothesis import example, given
from PIL import Image, ImageChops, ImageSequence
from pypdf import PdfReader
from random_graphs import Program, points, programs

import microgrid as mg
from microgrid import examples, nn


def lines(step):
    return step.text.splitlines()[1:]


def backward_step(walk, label):
    return next(s for s in walk if s.phase == "backward" and s.node and s.node.label == label)


def test_every_node_is_visited_in_order_and_then_in_reverse():
    f = examples.sigmoid()
    walk, order = mg.steps(f), mg.topological_order(f)
    assert [s.node for s in walk] == order + order[::-1]
    assert [s.phase for s in walk] == ["forward"] * 13 + ["backward"] * 13
    assert walk[-2:] == [walk[24], walk[25]]


def test_a_shared_node_adds_up_its_paths():
    walk = mg.steps(examples.shared_input())
    assert lines(backward_step(walk, "d"))[-1] == (
        "∂e/∂b += ∂e/∂d × ∂d/∂b = 3 × 1 = 3, which makes 0 + 3 = 3 (path 1 of 2)"
    )
    assert lines(backward_step(walk, "c"))[-1].endswith("which makes 3 + 2 = 5 (path 2 of 2)")
    assert lines(backward_step(walk, "b")) == ["∂e/∂b = 3 + 2 = 5, the sum of 2 paths."]


def test_a_gradient_not_yet_reached_is_absent():
    walk = mg.steps(examples.shared_input())
    assert walk[4].grads == {}
    held = {node.label: grad for node, grad in backward_step(walk, "d").grads.items()}
    assert held == {"e": 1, "c": 2, "d": 3, "b": 3}


@given(programs(), points)
@example(Program([("add", 0, 0)] * 3 + [("dot", 0, 5), ("dot", 0, 1)]), (0.0, 1.0, 1.0))
def test_the_steps_add_up_to_what_backward_finds(program, point):
    root = program(*map(mg.Value, point))
    walk = mg.steps(root)
    held = {root: 1.0}
    for flow in (flow for step in walk for flow in step.flows):
        assert flow.before == held.get(flow.input, 0.0)
        assert flow.after == flow.before + flow.upstream * flow.local
        held[flow.input] = flow.after
    root.backward()
    assert held == walk[-1].grads == {node: node.grad for node in mg.topological_order(root)}


@pytest.mark.parametrize("activation", ["sigmoid", "relu", "prelu", None, lambda z: z * z.sin()])
def test_neuron_by_neuron_the_flows_give_every_parameter_its_gradient(activation):
    model = nn.MLP(2, [3, 2], activation=activation, seed=3)
    model.layers[0].neurons[1].w[0] = model.layers[0].neurons[0].w[0]
    loss = nn.squared_error(model([0.5, -1]), [0, 1])
    walk = mg.steps(loss, detail="neurons")
    held = {flow.input: flow.after for step in walk for flow in step.flows}
    loss.backward()
    for parameter in model.parameters():
        assert held[parameter] == pytest.approx(parameter.grad, rel=1e-12)


def test_a_neuron_is_worked_in_delta_notation():
    walk = mg.steps(examples.network(), detail="neurons")
    assert lines(backward_step(walk, "o1"))[1:4] == [
        "σ′(z²₀) = σ(z²₀)·(1 − σ(z²₀)) = 0.751 × (1 − 0.751) = 0.187",
        "δ²₀ = ∂L/∂o₁ × σ′(z²₀) = 0.741 × 0.1868 = 0.138",
        "∂L/∂w₅ = δ²₀·h₁ = 0.1385 × 0.5933 = 0.0822",
    ]


def test_a_layer_is_worked_in_matrix_form():
    text = mg.steps(examples.network(), detail="layers").text
    assert "∂L/∂a¹ = (W²)ᵀδ² = (0.0364, 0.0414)" in text
    assert "δ¹ = ∂L/∂a¹ ⊙ σ′(z¹) = (0.00877, 0.00995)" in text
    assert "∂L/∂W² = δ²(a¹)ᵀ = ((0.0822, 0.0827), (−0.0226, −0.0227))" in text


def test_what_a_batch_and_a_penalty_add_is_said():
    neuron = nn.Neuron(7, None)
    for w in neuron.w:
        w.data = 2
    loss = (mg.sum(neuron([k] * 7) for k in range(1, 11)) + nn.l2(neuron)).named("L")
    text = mg.steps(loss).text
    assert "∂L/∂w₀ = δ·x₀ + (other uses) = 1 × 1 + 56 = 57" in text  # 1 + … + 10, and w
    assert "It goes on to 7 parameters" in text


def test_a_long_chain_folds_and_ends_on_the_right_gradient():
    (w,) = mg.variables(w=1.001)
    h = w
    for _ in range(999):
        h = h * w
    walk = mg.steps(h)
    assert len(walk) < 40
    assert [flow for step in walk for flow in step.flows if flow.input is w][
        -1
    ].after == pytest.approx(1000 * 1.001**999)


def test_steps_touch_nothing_and_show_the_pass_that_made_the_graph():
    w, x = mg.variables(w=2, x=3)
    f = w * x
    before = mg.steps(f).html
    w.data, w.grad = 100, 7
    assert mg.steps(f).html == before
    assert (w.data, w.grad, x.grad, f.grad) == (100, 7, 0, 0)


def test_a_page_without_scripts_shows_the_finished_picture():
    still = mg.steps(examples.shared_input()).html.split("<script")[0]
    assert re.findall(r'id="n[01]-grad"[^>]*>([^<]*)', still) == ["2", "5"]


def test_the_player_for_200_nodes_is_small():
    w, b = mg.variables(w=0.5, b=0.1)
    h = b
    for _ in range(66):
        h = (h * w + b).tanh()
    walk = mg.steps(h)
    assert len(walk) == 400
    assert len(walk._repr_html_().encode()) < 500_000


def test_the_pdf_has_a_page_for_each_step(tmp_path):
    pages = PdfReader(mg.steps(examples.shared_input()).save(tmp_path / "e.pdf")).pages
    assert len(pages) == 10
    assert len({tuple(page.mediabox) for page in pages}) == 1
    assert "(path 2 of 2)" in " ".join(pages[7].extract_text().split())
    assert "?" in pages[0].extract_text()
    assert "?" not in pages[-1].extract_text()


def test_the_gif_has_a_frame_for_each_step(tmp_path):
    with Image.open(mg.steps(examples.shared_input()).save(tmp_path / "e.GIF")) as gif:
        frames = [frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == len(set(frames)) == 10


def test_frames_share_one_layout_and_replace_only_an_earlier_set(tmp_path):
    folder = tmp_path / "frames"
    mg.steps(examples.max_gate()).save(folder)
    (folder / "step-017.png").write_bytes(b"mine")
    mg.steps(examples.shared_input()).save(folder)
    frames = sorted(folder.glob("backprop-*"))
    assert [path.name for path in frames] == [f"backprop-step-{i:03}.png" for i in range(1, 11)]
    assert (folder / "step-017.png").read_bytes() == b"mine"
    first, second = (Image.open(path).convert("RGB") for path in frames[:2])
    assert first.size == second.size
    right_third = (first.width * 2 // 3, 0, first.width, first.height // 2)
    assert ImageChops.difference(first, second).crop(right_third).getbbox() is None


def test_labels_stay_text_in_a_pdf(tmp_path):
    f = mg.Value(2, "</script>") * mg.Value(3, "a_b & 50%")
    text = " ".join(PdfReader(mg.steps(f).save(tmp_path / "f.pdf")).pages[2].extract_text().split())
    assert "(</script>)·(a_b & 50%)" in text


def test_what_cannot_be_saved_is_refused_and_nothing_is_lost(tmp_path):
    old = tmp_path / "old.gif"
    old.write_bytes(b"old")
    with pytest.raises(ValueError, match=r"\.html, \.gif or \.pdf"):
        mg.steps(mg.Value(1)).save(tmp_path / "f.mp4")
    with pytest.raises(ValueError, match=r"too many.*Save as \.html"):
        mg.steps(mg.sum(map(mg.Value, range(200)))).save(old)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_steps_needs_one_value():
    with pytest.raises(TypeError, match="one Value"):
        mg.steps([mg.Value(1), mg.Value(2)])
