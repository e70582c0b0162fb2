"""Ordinary models make pictures for a slide. What is checked here is read from the SVG."""

import re
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest
from shapes import pixels, texts
from slide_models import SLIDES, slide

import microgrid as mg
from microgrid.pictures import picture
from microgrid.pictures.labels import text_width
from microgrid.pictures.style import Frame, Style
from microgrid.symbolic.writer import Writer

drawn = cache(slide)
every_slide = pytest.mark.parametrize("name", SLIDES)
with_and_without_numbers = pytest.mark.parametrize("numbers", [True, False])
NUMBER_ID = re.compile(r"[ne]\d+-(value|grad|local|delta|row|flow|share|weight|bias|z|slope)")


def groups(svg):
    return {group.get("id"): group for group in ElementTree.fromstring(svg).findall(".//{*}g")}


def points(group):
    pairs = re.findall(r"(-?[\d.]+),(-?[\d.]+)", group.find("{*}path").get("d"))
    return np.array(pairs, dtype=float)


def along(edge):
    """Points close together on an edge's Bézier curves."""
    controls, t = points(edge), np.linspace(0, 1, 400)[:, None]
    weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3]
    curves = (controls[i : i + 4] for i in range(0, len(controls) - 1, 3))
    return np.vstack([sum(w * p for w, p in zip(weights, curve)) for curve in curves])


def corners(text):
    x, y, half = float(text.get("x")), float(text.get("y")), text_width(text.text) / 2
    return [(x - half, y - 10), (x + half, y + 2)]


def said(svg, start):
    """The texts whose ids match, run together without spaces."""
    return "".join(x for name, x in texts(svg).items() if re.match(start, name)).replace(" ", "")


@every_slide
@with_and_without_numbers
def test_text_keeps_11_px_in_a_cell(name, numbers):
    width, height = pixels(drawn(name, numbers=numbers).svg)
    assert 16 * 848 / width >= 11
    assert height <= 1400


@every_slide
def test_no_text_is_off_the_page(name):
    page = ElementTree.fromstring(drawn(name, numbers=True).svg)
    shift = re.search(r"translate\((\S+) (\S+)\)", page[0].get("transform")).groups()
    found = np.array([corners(x) for x in page.findall(".//{*}text")]) + np.array(shift, float)
    assert (found > 0).all() and (found < np.array(page.get("viewBox").split()[2:], float)).all()


@every_slide
def test_inputs_do_not_crowd_out_the_steps(name):
    drawing = drawn(name, numbers=True)
    found = groups(drawing.svg)
    areas = {x: np.ptp(points(found[x.id]), axis=0).prod() for x in drawing.scene.boxes}
    inputs = sum(area for box, area in areas.items() if box.kind == "input")
    assert inputs <= max(sum(areas.values()) / 2, 905 * 896 / 8)


@every_slide
@with_and_without_numbers
def test_every_rule_is_written_out(name, numbers):
    drawing = drawn(name, numbers=numbers)
    footnotes = dict(re.findall(r"(rule\d+):(.*?)(?=rule\d|$)", said(drawing.svg, "rule")))
    edges = [edge for edge in drawing.scene.edges if edge.rules]
    assert edges
    for edge in edges:
        label = re.sub(r"rule\d+", lambda x: footnotes[x[0]], said(drawing.svg, f"{edge.id}-rule"))
        rules = "".join(map(Writer().maths, edge.rules.values())).replace(" ", "")
        assert label == rules or f"{edge.id}-local" in texts(drawing.svg)


@every_slide
@with_and_without_numbers
def test_a_label_is_nearest_to_its_own_edge(name, numbers):
    drawing = drawn(name, numbers=numbers)
    found = groups(drawing.svg)
    arrows = {}  # the edges from a cluster share one
    for edge in (found[x.id] for x in drawing.scene.edges):
        arrows.setdefault(points(edge).tobytes(), []).append(edge)
    lines = {key: along(edges[0]) for key, edges in arrows.items()}
    for key, edges in arrows.items():
        if label := [
            x for edge in edges for text in edge.findall(".//{*}text") for x in corners(text)
        ]:
            low, high = np.min(label, axis=0), np.max(label, axis=0)
            gaps = {k: np.hypot(*(x - x.clip(low, high)).T).min() for k, x in lines.items()}
            own = gaps.pop(key)
            assert 0 < own < min(gaps.values(), default=np.inf), edges[0].get("id")


@every_slide
def test_no_line_is_said_twice_or_cut_short(name):
    drawing = drawn(name, numbers=True)
    for box in drawing.scene.boxes:
        assert not said(drawing.svg, f"{box.id}-title").endswith("…")
        assert not said(drawing.svg, f"{box.id}-source")


@every_slide
@pytest.mark.parametrize("stepped", [False, True], ids=["still", "stepped"])
def test_no_arrow_passes_behind_a_box(name, stepped):
    drawing = drawn(name, numbers=True)
    scene = drawing.scene
    found = groups(picture.to_svg(scene, Style(), Frame()) if stepped else drawing.svg)
    outlines = {box: points(found[box.id]) for box in scene.boxes}
    for edge in scene.edges:
        line = along(found[edge.id])
        for box in outlines.keys() - {edge.source, edge.target}:
            low, high = outlines[box].min(axis=0), outlines[box].max(axis=0)
            assert not ((low < line) & (line < high)).all(axis=1).any(), (edge.id, box.name)


def test_a_short_expression_is_not_taken_for_a_network():
    a, b, half, three = mg.variables(a=0.8, b=-1.5, half=0.5, three=3)
    assert mg.draw((a * b + half).tanh() * three + a).scene.level == "ops"


def test_a_bias_inside_an_activation_has_its_rule_as_the_weights_do():
    w, x, b = mg.variables(w=[1, 2], x=[0.5, -1], b=0.3)
    with mg.record():
        p = mg.sigmoid(w @ x + b)
        loss = (p - 1) ** 2
    drawing = mg.draw(loss)
    (edge,) = (x for x in drawing.scene.edges if x.source.name == "b")
    assert said(drawing.svg, f"{edge.id}-rule") == "δ"


def test_a_loop_says_its_line_once():
    h = mg.array([0.5, 0.2], "h")
    with mg.record():
        for _ in range(8):
            a = np.tanh(h)
            b = np.sort(a * h)
            h = np.cumsum(np.exp(b) * np.sin(a) + np.cos(b) * np.tanh(a) + a * b * h) / 7
    assert list(texts(mg.draw(h.sum()).svg).values()).count("for _ in range(8)") == 1


def test_the_rules_of_many_weights_stand_in_their_boxes():
    h, *weights = mg.variables(h0=[1, 2], **{name: [0.5, -1] for name in "abcd"})
    a, b, c, d = weights
    for t in (1, 2):
        h = (a * h + b * c + d).named(f"h{t}")
    drawing = mg.draw(h.sum(), numbers=False)
    box = next(x for x in drawing.scene.boxes if x.name == "b")
    lines = [x.text.strip() for x in groups(drawing.svg)[box.id].findall(".//{*}text")]
    assert lines == ["b", "(2)", "via h₁:", "c ⊙ δ₁", "via h₂:", "c ⊙ δ₂"]


def test_weights_give_up_their_numbers_before_the_steps_do():
    drawing = drawn("rnn_steps", numbers=True)
    ids = {box.name: box.id for box in drawing.scene.boxes}
    assert f"{ids['Wh']}-value-0" not in texts(drawing.svg)
    assert f"{ids['h⁽⁴⁾']}-value-0" in texts(drawing.svg)
    assert f"{ids['Wh']}-value-0" in texts(slide("rnn_steps", direction="LR").svg)


def test_a_worksheet_keeps_every_number():
    drawing = slide("lstm_steps", grads="blank")
    for box in drawing.scene.boxes:
        assert f"{box.id}-value" in drawing.svg


@pytest.mark.parametrize("name", ["every_cell_open", "rnn_steps", "lenet", "deep_vae"])
def test_a_pass_that_is_stepped_through_keeps_the_cells_of_its_steps(name):
    scene = drawn(name, numbers=True).scene
    svg = picture.to_svg(scene, Style(), Frame())
    assert 16 * 848 / pixels(svg)[0] >= 11
    found = texts(svg)
    for number in (x for box in scene.boxes if box.kind == "block" for x in box.numbers):
        assert number.id in found or f"{number.id}-0" in found
    # The player colours a heat map when it writes the range.
    assert set(re.findall(r'id="([^"]+)-patch0"', svg)) <= found.keys()


def test_a_diagram_has_names_shapes_formulas_and_rules():
    found = texts(mg.draw(mg.examples.softmax_classifier(), numbers=False).svg)
    assert {x.strip() for name, x in found.items() if not name.startswith("legend")} == {
        *("W", "(3 × 2)", "x", "(2)", "b", "(3)"),
        *("s = Wx + b", "δ = ∂L/∂s", "L = cross-entropy(s, y)", "p = softmax(s)"),
        *("δxᵀ", "Wᵀδ", "δ", "p − y"),
    }


def test_a_diagram_says_that_delta_is_inside_the_activation():
    assert "δ₁ = ∂L/∂(Wh₀ + Ux₁)" in texts(mg.draw(mg.examples.rnn(), numbers=False).svg).values()


@pytest.mark.parametrize("detail", ["ops", "blocks", "neurons", "layers"])
def test_a_diagram_is_the_same_whatever_the_numbers(detail):
    def diagram(seed):
        model = mg.nn.MLP(2, [2, 1], activation="relu", seed=seed)
        x = mg.variables(x1=seed + 0.5, x2=-seed)
        return mg.draw(model(x) ** 2, detail=detail, numbers=False).svg

    assert diagram(1) == diagram(2) == diagram(3)
    assert not [x for x in texts(diagram(1)) if NUMBER_ID.match(x) and "caption" not in x]


def test_a_diagram_leaves_no_box_empty():
    drawing = mg.draw(mg.Value(2.0) * mg.Value(3.0), numbers=False)
    assert all(texts(drawing.svg).get(f"{box.id}-title") for box in drawing.scene.boxes)


@pytest.mark.parametrize("options", [{"numbers": "no"}, {"numbers": False, "grads": "blank"}])
def test_numbers_that_make_no_sense_are_refused(options):
    with pytest.raises(ValueError, match="numbers"):
        mg.draw(mg.Value(1.0), **options)


def names_of(root):
    return {box.name for box in mg.draw(root).scene.boxes}


def test_constants_keep_their_names_when_joined_or_taken_a_row_at_a_time():
    W = mg.array([[1, 2, 3], [0, 1, -1]], "W")
    xs, extra = np.array([[1.0, 0.0], [0.5, 2.0]]), np.array([0.25])
    with mg.record():
        h = np.zeros(2)
        for t in range(2):
            h = np.tanh(W[:, :2] @ xs[t] + W[:, 1:] @ h)
        scores = W @ np.concatenate([h, extra])
        loss = mg.nn.cross_entropy(scores, 1)
    assert {"xs[0]", "xs[1]", "h⁽⁰⁾"} <= names_of(loss)
    assert "scores = W·concat(h⁽²⁾, extra)" in mg.explain(loss).text
    assert "cross-entropy(scores, y)" in mg.explain(loss).text  # though y = 1 − xs[0], by chance


def test_a_function_with_two_results_shows_each_with_its_shape():
    A, B, X = mg.variables(A=[[1, 2], [3, 4]], B=[[0, 1], [1, 2]], X=[[1, -1], [0.5, 0]])

    def encode(X):
        H = np.tanh(X)
        return A @ H, B @ H

    def decode(Z):
        squashed = np.tanh(Z @ Z @ A @ B @ Z @ A @ B @ Z) * np.cos(Z @ B @ Z)
        return squashed @ A

    with mg.record():
        mu, sigma = encode(X)
        loss = np.sum(X + decode(mu * sigma))
    assert {"H", "μ", "σ", "squashed"} <= names_of(loss)
    assert "flatten" not in mg.explain(loss).text


def test_a_list_of_which_one_entry_is_used_has_the_formula_of_them_all():
    s = mg.array([1, 2, 0.5], "s")
    with mg.record():
        exps = [x.exp() for x in s]
        total = sum(exps)
        p = [x / total for x in exps]
        loss = -p[0].log()
    assert "p = exps/total" in mg.explain(loss).text


def test_the_constants_of_a_mask_are_no_inputs():
    S, causal = mg.array([[1, 2], [0.5, -1]], "S"), np.tri(2, dtype=bool)
    with mg.record():
        masked = np.where(causal, S, -1e9)
        loss = np.sum(mg.nn.softmax(masked) ** 2)
    assert [x.name for x in mg.draw(loss).scene.boxes] == ["S", "causal", "masked", "loss"]
    assert "backpropagation inside" not in mg.explain(loss).text


def test_a_gradient_that_cancels_to_zero_has_its_rule():
    X, b = mg.variables(X=[[1, 2], [0.5, -1], [-1.5, 0.3]], b=[0.1, 0.7])
    with mg.record():
        Z = X + b
        loss = np.sum(np.sin((Z - Z.mean(axis=0)) / Z.std(axis=0)))
    assert "∂loss/∂b = colsum(δ) = (0, 0)" in mg.explain(loss).text
