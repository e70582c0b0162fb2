"""What `draw` shows op by op, read back out of the SVG."""

import base64
import io
import math
import warnings
from xml.etree import ElementTree

import numpy as np
import pypdf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from random_graphs import points, programs
from shapes import number, pixels, texts

import microgrid as mg
from microgrid import ops
from microgrid.pictures import labels
from microgrid.pictures.render import fonts
from microgrid.pictures.style import (
    ACTIVE_FILL,
    ALARM,
    ALARM_FILL,
    COLOURS,
    FILLS,
    FLAG_FILLS,
    MUTED,
    ROOT_FILL,
)
from microgrid.symbolic.text import format_entries, format_number, typeset

SLOPE = 0.19661193324148185  # σ′(1)


def shown(root, **options):
    """(value, gradient) as the picture has them, by the title of the box."""
    found = texts(mg.draw(root, **options).svg)
    boxes = [name.removesuffix("-title") for name in found if name.endswith("-title")]
    return {found[f"{n}-title"]: (found[f"{n}-value"], found.get(f"{n}-grad")) for n in boxes}


def local_grads(root, **options):
    found = texts(mg.draw(root, **options).svg)
    return [text for name, text in found.items() if name.endswith("-local") and name[0] == "e"]


def test_the_sigmoid_figure():
    f = mg.examples.sigmoid()
    boxes = shown(f)
    assert boxes["w₀"] == ("2", "−0.197")
    assert boxes["x₁"] == ("−2", "−0.59")
    assert boxes["1 + (·)"] == ("1.37", "−0.534")
    assert boxes["f = 1/(·)"] == ("0.731", "1")
    expected = ["−1", "2", "−2", "−3", "1", "1", "1", "1", "−1", "0.368", "1", "−0.534"]
    assert sorted(local_grads(f)) == sorted(expected)
    svg = mg.draw(f).svg
    assert "∂f/∂node" in texts(svg)["legend-grad"]
    assert pixels(svg)[0] <= 1000


@pytest.mark.parametrize("folded", [False, True])
@pytest.mark.parametrize(("as_printed", "sign"), [(False, 1), (True, -1)])
def test_the_forms_of_the_sigmoid_example(folded, as_printed, sign):
    f = mg.examples.sigmoid(folded=folded, as_printed=as_printed)
    f.backward()
    order = mg.topological_order(f)
    assert f.data == pytest.approx(1 / (1 + math.exp(-sign)), abs=1e-12)
    grads = {x.label: x.grad / (sign * SLOPE) for x in order if x.op is None}
    assert grads == pytest.approx({"w0": -1, "x0": 2, "w1": -2, "x1": -3, "w2": 1}, abs=1e-12)
    assert (len(order) == 10) == folded


@pytest.mark.parametrize(
    ("example", "value", "grads"),
    [
        ("shared_input", 6, {"a": 2, "b": 5}),
        ("max_gate", -20, {"x": -8, "y": 6, "z": 2, "w": 0}),
        ("network", 0.29837110876000267, {"w1": 0.0004385677344743468, "b2": 0.10040032511200075}),
    ],
)
def test_the_other_examples(example, value, grads):
    root = getattr(mg.examples, example)()
    root.backward()
    found = {x.label: x.grad for x in mg.topological_order(root) if x.label in grads}
    assert (root.data, found) == (pytest.approx(value, abs=1e-12), pytest.approx(grads, abs=1e-12))


@settings(max_examples=15)
@given(programs(), points)
def test_every_number_in_the_picture_is_the_engines(program, point):
    root = program(*map(mg.Value, point))
    drawing = mg.draw(root, detail="ops", digits=17)
    found = texts(drawing.svg)
    root.backward()
    order = mg.topological_order(root)
    assert [number(found[f"n{i}-value"]) for i in range(len(order))] == [x.data for x in order]
    grads = [number(found[f"n{i}-grad"]) for i in range(len(order))]
    assert grads == pytest.approx([x.grad for x in order])
    expected = [local for x in order for local in x.local_grads]
    assert [number(found[f"e{i}-local"]) for i in range(len(expected))] == expected


def test_an_input_used_twice_has_two_edges():
    (a,) = mg.variables(a=3)
    assert local_grads(a * a) == ["3", "3"]


def test_drawing_changes_nothing_and_shows_the_pass_that_made_the_graph():
    w, x = mg.variables(w=2, x=3)
    y = w * x
    before = mg.draw(y).svg
    assert (w.grad, y.grad) == (0, 0)
    y.backward()
    w.data -= 0.5 * w.grad
    assert mg.draw(y).svg == before
    assert (w.data, w.grad) == (0.5, 3)


def test_the_choices_of_grads():
    w, x = mg.variables(w=2, x=7)
    y = mg.relu(-(w * x)) + w * x
    y.backward()
    y.backward()
    assert shown(y, grads="stored")["w"] == ("2", "14")
    for grads in (False, "blank"):
        assert shown(y, grads=grads)["w"] == ("2", None)
        assert local_grads(y, grads=grads) == []
        assert "slope 0" not in mg.draw(y, grads=grads).svg
    blanks = mg.draw(w * x, grads="blank").svg
    assert blanks.count(f'stroke="{COLOURS["grad"]}"') == 3
    assert blanks.count(f'stroke="{COLOURS["local"]}"') == 2


def test_names_come_from_variables_and_labels_win():
    alpha, rate = mg.Value(1), mg.Value(2, "eta")
    w, xs, m = [mg.Value(3), mg.Value(4)], np.array([mg.Value(5)]), [[mg.Value(6), mg.Value(7)]]
    _ = total = mg.sum([alpha, rate, *w, *xs, m[0][1]])
    data = np.zeros(10**6), range(10**12), "text"
    assert set(shown(total, names=locals())) == {"α", "η", "w₀", "w₁", "xs[0]", "m₀₁", "total: Σ"}
    assert alpha.label is None


@pytest.mark.parametrize(
    ("make", "title"),
    [
        (lambda x, u: 2 - x, "2 − x"),
        (lambda x, u: u - 2, "(·) − 2"),
        (lambda x, u: x / u, "x/(·)"),
        (lambda x, u: u * -3, "(·) × (−3)"),
        (lambda x, u: u**-2, "(·)⁻²"),
        (lambda x, u: 2**x, "2^x"),
        (lambda x, u: u * math.pi, "(·) × 3.14…"),
        (lambda x, u: mg.maximum(u, 0), "max(·, 0)"),
        (lambda x, u: u.exp(), "exp"),
        (lambda x, u: mg.define_op("a<b>", abs, lambda y, x: (1,))(x), "a<b>(x)"),
    ],
)
def test_constants_and_the_order_of_operands_show(make, title):
    assert title in shown(make(mg.Value(3, "x"), mg.Value(2)))


def test_every_op_of_the_table_draws():
    x = mg.Value(0.5)
    table = [op for op in ops.TABLE.values() if op is not ops.arccosh]  # which needs x ≥ 1
    nodes = [op(*[x] * (op.arity or 3)) for op in table]
    found = texts(mg.draw(mg.sum(nodes), detail="ops", digits=17).svg)
    assert [number(found[f"n{i + 1}-value"]) for i in range(len(nodes))] == [n.data for n in nodes]


AWKWARD = ["w_{1}", "x<0", "<a> <b>", r"\nabla", "a&b", "&amp;", "&#65;", "</script>", "a_b & 50%"]
AWKWARD += ['"; a -> b', "ends\\", r"\N\G", "layer2", "x'", "]]>", '<td id="n0">']


def test_labels_show_as_typed_in_svg_and_pdf(tmp_path):
    root = mg.sum(mg.Value(1, label) for label in AWKWARD)
    assert set(shown(root, detail="ops")) == {*AWKWARD, "Σ"}
    page = pypdf.PdfReader(mg.draw(root, detail="ops").save(tmp_path / "a.pdf")).pages[0]
    assert [label for label in AWKWARD if label not in page.extract_text()] == []
    assert not page.annotations


@settings(max_examples=10)
@given(st.lists(st.text(st.characters(), max_size=12), min_size=1, max_size=8))
def test_any_label_draws(names):
    found = texts(mg.draw(mg.sum(mg.Value(1, label) for label in names), detail="ops").svg)
    for i, label in enumerate(names):
        if label.strip():
            assert found[f"n{i}-title"].split() == typeset(label).split()


def test_odd_labels():
    assert set(shown(mg.Value(1, 7) + mg.Value(1, "a\tb\0"))) == {"7", r"a\tb\x00", "+"}
    assert pixels(mg.draw(mg.Value(1, "long " * 10_000)).svg)[0] < 1200
    neuron = mg.dot([mg.Value(1, "long " * 10_000)], [mg.Value(2)], mg.Value(0))
    assert pixels(mg.draw(neuron, detail="neurons").svg)[0] < 1500


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_a_character_that_no_font_has_is_reported(tmp_path, suffix):
    drawing = mg.draw(mg.Value(1, "a\U0002fffd"))  # unassigned
    with pytest.warns(UserWarning, match="no installed font has \U0002fffd"):
        drawing.save(tmp_path / f"a.{suffix}")
    with warnings.catch_warnings(action="error"):
        drawing.save(tmp_path / "a.svg")
        mg.draw(mg.Value(1, "θ ж é")).save(tmp_path / f"b.{suffix}")


def test_chinese_stays_text_in_svg():
    assert "权重" in shown(mg.Value(1, "权重"))


def test_the_bundled_font_has_the_characters_that_go_unchecked():
    from matplotlib import font_manager

    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    assert [c for c in fonts.OUR_OWN if not font.get_char_index(ord(c))] == []


@pytest.mark.parametrize(
    ("face", "suffix"), [("regular", ""), ("bold", "-Bold"), ("oblique", "-Oblique")]
)
def test_the_widths_are_those_of_the_bundled_font(face, suffix):
    from fontTools.ttLib import TTFont
    from matplotlib import get_data_path

    with TTFont(f"{get_data_path()}/fonts/ttf/DejaVuSans{suffix}.ttf") as font:
        scale = labels.POINTS / font["head"].unitsPerEm
        true = {chr(c): font["hmtx"][glyph][0] * scale for c, glyph in font.getBestCmap().items()}
    for character in {*map(chr, range(32, 127)), *fonts.OUR_OWN, *"éßжΩ"}:
        assert 0 <= labels.text_width(character, face) - true[character] + 1e-9 < 0.13
    assert all(labels.text_width(c, face) >= true[c] for c in "łœşא")  # outside the table
    assert labels.text_width("权重", face) >= 2 * labels.POINTS


@given(st.floats(-1e300, 1e300), st.integers(1, 17))
def test_numbers_keep_their_significant_digits(x, digits):
    assert abs(number(format_number(x, digits)) - x) <= abs(x) * 0.51 * 10 ** (1 - digits)


def test_small_large_and_special_numbers():
    tiny, huge = mg.variables(tiny=1e-5, huge=1e300)
    assert shown(tiny * huge)["tiny"] == ("1e−5", "1e300")
    assert shown(mg.Value(-0.0, "z"))["z"] == ("0", "1")
    assert format_entries([3, math.nan, 1, 2, 5]) == "1 … 5, NaN"


@pytest.mark.parametrize(
    ("make", "flagged"),
    [
        (lambda x: (x + 1000).exp() * 2 + 1, {"exp": "not finite"}),
        (lambda x: x.sqrt() * 2, {"√x": "not finite going back"}),
        (lambda x: (x * math.nan).sin(), {"x × NaN": "not finite"}),
        (lambda x: (x - 1).relu() + (x + 9).tanh(), {"ReLU": "off", "tanh": "saturated"}),
        (lambda x: (x + 1).relu() + x.tanh() + (x - 1).leaky_relu(0.01), {}),
    ],
)
def test_flags_mark_where_trouble_starts(make, flagged):
    found = texts(mg.draw(make(mg.Value(0, "x"))).svg)
    flags = {found[n.replace("flag", "title")]: text for n, text in found.items() if "flag" in n}
    assert flags == flagged


def test_colours_stand_out_from_every_fill_and_the_page_is_opaque():
    def luminance(colour):
        channels = np.array(list(bytes.fromhex(colour[1:]))) / 255
        linear = np.where(
            channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4
        )
        return linear @ [0.2126, 0.7152, 0.0722]

    fills = [*FILLS.values(), *FLAG_FILLS.values(), ROOT_FILL, ALARM_FILL]
    darkest_fill = min(map(luminance, [*fills, ACTIVE_FILL]))
    lightest_ink = max(map(luminance, [*COLOURS.values(), MUTED, ALARM]))
    assert (darkest_fill + 0.05) / (lightest_ink + 0.05) >= 4.5  # WCAG's level AA
    svg = ElementTree.fromstring(mg.draw(mg.Value(1)).svg)
    assert svg.find(".//{*}polygon").get("fill") == "white"
    assert svg.find(".//*[@id='n0-grad']").get("font-style") == "italic"


def test_saving_and_showing(tmp_path):
    drawing = mg.draw(mg.examples.sigmoid())
    assert drawing.save(tmp_path / "f.svg").read_text(encoding="utf-8") == drawing.svg
    assert drawing.save(str(tmp_path / "f.dot")).read_text(encoding="utf-8") == drawing.dot.source
    assert "0.731" in pypdf.PdfReader(drawing.save(tmp_path / "f.pdf")).pages[0].extract_text()
    width = pixels(drawing.svg)[0]
    assert Image.open(drawing.save(tmp_path / "f.PNG")).width == pytest.approx(2 * width, rel=0.05)
    assert base64.b64encode(drawing.svg.encode()).decode() in drawing._repr_html_()
    png, metadata = drawing._repr_png_()
    assert metadata["width"] == Image.open(io.BytesIO(png)).width // 2
    with pytest.raises(ValueError, match=r"\.svg, \.png, \.pdf or \.dot"):
        drawing.save(tmp_path / "f.jpg")


def test_direction():
    root = mg.examples.sigmoid()
    across, down = (pixels(mg.draw(root, direction=way).svg) for way in ("LR", "TB"))
    assert across[0] > across[1]
    assert down[1] > down[0]


@pytest.mark.parametrize(
    "options",
    [
        {"grads": "yes"},
        {"detail": "all"},
        {"detail": "layers"},
        {"direction": "up"},
        {"digits": 0},
        {"digits": 2.0},
        {"names": ["w"]},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        mg.draw(mg.Value(1), **options)


def test_only_a_value_or_a_model_draws():
    with pytest.raises(TypeError, match="one Value or a list of them"):
        mg.draw([mg.Value(1), 2.0])
    with pytest.raises(TypeError, match="not float"):
        mg.draw(1.0)
