"""The numbers are read back out of each Axes, and compared with mathematics."""

import io
import itertools
import math
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot, rc_context
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_rgb
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver

import microgrid as mg
from microgrid import nn, optim, plot
from microgrid.plot import look

CORNERS = [[0, 0], [0, 1], [1, 0], [1, 1]]
XOR = [0, 1, 1, 0]


def new_axes():
    return Figure().subplots()


@pytest.fixture
def ax():
    return new_axes()


@pytest.fixture(autouse=True)
def no_windows():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def artists(ax, kind):
    return [artist for artist in ax.collections if type(artist).__name__ == kind.__name__]


def contour_sets(ax, filled):
    return [x for x in ax.collections if isinstance(x, ContourSet) and x.filled == filled]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def bowl(x, y):
    return x**2 + 4 * y**2


def with_weights(model, *rows):
    for neuron, (*w, b) in zip(model.layers[0].neurons, rows):
        neuron.w, neuron.b = list(map(mg.Value, w)), mg.Value(b)
    return model


def trained(**options):
    return nn.fit(nn.MLP(2, [4, 2], seed=0), CORNERS, XOR, epochs=5, seed=0, **options)


PLOTS = {
    plot.activation: lambda: ["tanh"],
    plot.boundary: lambda: [nn.xor_network(), CORNERS, XOR],
    plot.contours: lambda: [bowl],
    plot.gradient_field: lambda: [bowl],
    plot.gradient_sizes: lambda: [nn.backprop(nn.MLP(2, [3, 2], seed=0), CORNERS, XOR)],
    plot.learning_curves: lambda: [trained()],
    plot.paths: lambda: [bowl, [[1, 1], [0, 0]]],
    plot.templates: lambda: [nn.MLP(4, [3], seed=0)],
}


@pytest.mark.parametrize("draw", PLOTS)
def test_each_plot_takes_and_returns_an_axes(draw, ax):
    state = random.getstate()
    assert draw(*PLOTS[draw](), ax=ax) is ax
    assert ax.has_data()
    assert not pyplot.get_fignums()
    own = draw(*PLOTS[draw]())
    assert own.figure is pyplot.gcf()
    own.figure.savefig(io.BytesIO())
    assert random.getstate() == state


def test_matplotlib_waits_for_the_first_plot():
    code = "import sys, microgrid.plot; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


# Activations


@pytest.mark.parametrize(
    ("f", "value", "slope"),
    [
        ("tanh", np.tanh, lambda z: np.cosh(z) ** -2),
        (mg.softplus, lambda z: np.log(1 + np.exp(z)), lambda z: 1 / (1 + np.exp(-z))),
        ("prelu", lambda z: np.maximum(z, z / 4), lambda z: np.where(z > 0, 1, 0.25)),
        ("sign", np.sign, np.zeros_like),
        (None, np.positive, np.ones_like),
        (lambda z: z * z if z > 0 else 0, lambda z: (z > 0) * z * z, lambda z: (z > 0) * 2 * z),
    ],
)
def test_an_activation_and_its_derivative(f, value, slope, ax):
    (z, a), (_, local) = (line.get_data() for line in plot.activation(f, (-2, 3), ax=ax).lines)
    assert (z[0], z[-1]) == (-2, 3)
    np.testing.assert_allclose([a, local], [value(z), slope(z)], atol=1e-12)


def test_an_activation_is_left_out_where_it_is_undefined(ax):
    for line in plot.activation(mg.log, ax=ax).lines:
        z, height = line.get_data()
        assert (np.isnan(height) == (z < 0)).all()


# Boundaries


def test_the_boundary_lies_where_the_scores_tie(ax):
    model = with_weights(nn.MLP(2, [2]), (1, 0, 0), (0, 2, -0.5))  # x₀ = 2x₁ − 0.5
    plot.boundary(model, CORNERS, XOR, ax=ax)
    for edge in contour_sets(ax, filled=False):
        x0, x1 = edge.get_paths()[0].vertices.T
        assert np.ptp(x0) > 1
        np.testing.assert_allclose(x0, 2 * x1 - 0.5, atol=0.01)
    assert len(contour_sets(ax, filled=False)) == 2


def assert_samples_lie_on_their_own_colour(ax):
    regions, dots = contour_sets(ax, filled=True), artists(ax, PathCollection)
    assert sum(len(group.get_offsets()) for group in dots) == 4
    for group in dots:
        for point in group.get_offsets():
            (under,) = [r for r in regions if r.get_paths()[0].contains_point(point)]
            expected = look.tint(group.get_facecolor()[0], 0.2)
            np.testing.assert_allclose(under.get_facecolor()[0, :3], expected)


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), ("no", "yes"), (False, True)])
def test_a_model_that_was_not_fitted_takes_any_two_labels(labels, ax):
    plot.boundary(nn.xor_network(), CORNERS, [labels[bit] for bit in XOR], ax=ax)
    assert_samples_lie_on_their_own_colour(ax)
    assert legend(ax) == list(map(str, labels))


@pytest.mark.parametrize("y", [["z", "a", "m", "z"], [3, 1, 2, 3], np.eye(3)[[2, 0, 1, 2]]])
def test_a_fitted_model_keeps_its_order_of_classes(y, ax):
    model = nn.MLP(2, [8, 3], activation="tanh", seed=0)
    if isinstance(y[0], str):
        model.classes = ["m", "z", "a"]
    nn.fit(model, CORNERS, y, optimizer=optim.Adam(model.parameters(), lr=0.1))
    assert_samples_lie_on_their_own_colour(plot.boundary(model, CORNERS, y, ax=ax))


@pytest.mark.parametrize("layout", [None, "constrained", "tight"])
def test_a_boundarys_legend_keeps_off_the_next_axes(layout):
    left, right = Figure(figsize=(8, 3), layout=layout).subplots(1, 2)
    plot.boundary(nn.MLP(2, [2], seed=0), CORNERS, ["negative", "positive"] * 2, ax=left)
    left.figure.savefig(io.BytesIO())
    legend = left.get_legend().get_window_extent()
    assert left.bbox.x1 < legend.x0 and legend.x1 < right.get_tightbbox().x0


def test_a_frame_names_the_axes_and_its_text_stays_text(ax):
    frame = pd.DataFrame({"$a$": [0, 0, 1, 1], "b": [0, 5, 0, 5]})
    y = ["$5-$10", "$5-$10", "_x", "_x"]
    model = nn.MLP(2, [2], seed=0)
    nn.fit(model, frame, y, optimizer=optim.Adam(model.parameters(), lr=0.1))
    assert_samples_lie_on_their_own_colour(plot.boundary(model, frame[["b", "$a$"]], y, ax=ax))
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert all(f"{text}</text>" in svg.getvalue() for text in ("$a$", "$5-$10", "_x"))
    assert ax.get_ylim()[1] > 5 > ax.get_xlim()[1]


@settings(max_examples=10)
@given(st.tuples(*[st.integers(-3, 3)] * 3), st.integers(-50, 50))
def test_a_neurons_line_is_where_its_z_is_zero(row, shift):
    model, X = with_weights(nn.MLP(2, [1]), row), np.add(CORNERS, shift)
    (lines,) = artists(plot.boundary(model, X, XOR, lines=True, ax=new_axes()), LineCollection)
    assert len(lines.get_segments()) == any(row[:2])
    for ends in lines.get_segments():
        np.testing.assert_allclose(ends @ row[:2] + row[2], 0, atol=1e-9)
        assert math.dist(*ends) > 2


def test_a_perceptrons_lines_grow_darker(ax):
    unit = nn.Perceptron(2)
    run = unit.fit(CORNERS, [0, 0, 0, 1])
    plot.boundary(unit, CORNERS, [0, 0, 0, 1], lines=run, ax=ax)
    (lines,) = artists(ax, LineCollection)
    real = [update for update in run.updates if any(update.w)]
    for ends, update in zip(lines.get_segments(), real, strict=True):
        np.testing.assert_allclose(ends @ update.w + update.b, 0, atol=1e-12)
    assert (np.diff(lines.get_colors()[:, 0]) < 0).all()


# Curves


def test_learning_curves_count_epochs_from_one_and_ring_the_best(ax):
    history = nn.History([3, 2, 1], [0.1, 0.2, 0.3], [4, 2.5, 3], [0.4, 0.6, 0.5], best_epoch=2)
    plot.learning_curves(history, "accuracy", ax=ax)
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[1, 0.1], [2, 0.2], [3, 0.3]],
        [[1, 0.4], [2, 0.6], [3, 0.5]],
    ]
    assert ax.collections[0].get_offsets().tolist() == [[2, 0.6]]
    assert legend(ax) == ["training", "validation"]


def test_a_perceptrons_curve_is_its_mistakes(ax):
    run = nn.Perceptron(2).fit(CORNERS, XOR, epochs=7)
    assert list(plot.learning_curves(run, ax=ax).lines[0].get_ydata()) == run.mistakes
    assert ax.get_ylabel() == "mistakes"


def test_runs_on_one_axes_each_have_their_own_look(ax):
    for run in range(9):
        plot.learning_curves(nn.History([2, 1], validation_loss=[2, 3]), label=str(run), ax=ax)
    looks = [(line.get_color(), line.get_marker()) for line in ax.lines]
    assert looks[::2] == looks[1::2]
    assert len(set(looks)) == 9


def test_gradient_sizes_are_those_of_the_graph(ax):
    model = nn.MLP(2, [3, 3, 2], activation="sigmoid", seed=0)
    plot.gradient_sizes(nn.backprop(model, [0.5, -1], 1), ax=ax)
    nn.cross_entropy(model([0.5, -1]), 1).backward()
    sizes = [np.mean([abs(w.grad) for n in layer.neurons for w in n.w]) for layer in model.layers]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), list(enumerate(sizes, 1)))
    assert ax.get_yscale() == "log"


def test_a_gradient_of_zero_is_written_out(ax):
    model = nn.MLP(2, [3, 3, 2], activation="sign", seed=0)
    plot.gradient_sizes(nn.backprop(model, [0.5, -1], 1), ax=ax).figure.savefig(io.BytesIO())
    assert [(text.get_position()[0], text.get_text()) for text in ax.texts] == [(1, "0"), (2, "0")]
    assert ax.get_xlim() == (0.5, 3.5)


# Maps


@pytest.mark.parametrize(
    "fn", [bowl, lambda p: p[0] ** 2 + 4 * p[1] ** 2, mg.parse("f(x, y) = 4*y^2 + x^2")]
)
def test_each_contour_lies_at_its_level(fn, ax):
    (lines,) = contour_sets(plot.contours(fn, (-1, 3), (-2, 1), ax=ax), filled=False)
    assert len(lines.levels) > 8
    for level, path in zip(lines.levels, lines.get_paths()):
        np.testing.assert_allclose(bowl(*path.vertices.T), level, atol=0.002)
    assert (ax.get_xlim(), ax.get_ylim(), ax.patch.get_hatch()) == ((-1, 3), (-2, 1), None)


def test_arrows_are_the_gradient_to_one_scale(ax):
    (arrows,) = artists(plot.gradient_field(bowl, (1, 3), (1, 2), ax=ax), Quiver)
    scales = arrows.U / (2 * arrows.X)
    np.testing.assert_allclose(arrows.V / (8 * arrows.Y), scales)
    assert scales.min() > 0
    assert np.isclose(scales, scales.max()).mean() == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: mg.log(x) + y,
        lambda x, y: x**0.5 * y,
        lambda x, y: mg.where(mg.sqrt(x) > 1, x, y),  # a NaN would not show in this one's value
    ],
)
def test_a_map_is_bare_outside_the_domain(fn, ax):
    plot.gradient_field(fn, (-0.3, 3), (-1, 1), ax=ax)
    (bands,), (arrows,) = contour_sets(ax, filled=True), artists(ax, Quiver)
    assert 0 <= min(path.vertices[:, 0].min() for path in bands.get_paths()) < 0.03
    assert 0 < arrows.X.min() < 0.3
    assert ax.patch.get_hatch()


@pytest.mark.parametrize(
    "fn", [lambda x, y: 2.0, lambda x, y: mg.sign(x), lambda x, y: mg.exp(300 * x), mg.maximum]
)
def test_flat_stepped_and_overflowing_functions_draw(fn, ax):
    plot.gradient_field(fn, ax=ax).figure.savefig(io.BytesIO())
    (bands,) = contour_sets(ax, filled=True)
    assert any(path.contains_point((-1.5, 0.3)) for path in bands.get_paths())


# Paths


@given(st.floats(-5, 5), st.floats(-5, 5), st.floats(0, 0.3))
def test_descent_on_a_bowl_shrinks_each_axis_by_a_fixed_factor(x, y, lr):
    t = np.arange(9)
    expected = np.transpose([x * (1 - 2 * lr) ** t, y * (1 - 8 * lr) ** t])
    np.testing.assert_allclose(plot.descend(bowl, (x, y), lr=lr, steps=8), expected, atol=1e-11)


def test_adams_first_step_is_the_learning_rate_along_each_axis():
    path = plot.descend(bowl, (3, -2), optim.Adam, lr=0.5, steps=1)
    np.testing.assert_allclose(path[1], (2.5, -1.5))


def test_a_path_that_leaves_the_domain_stops_and_says_so(ax):
    def fn(x, y):
        return mg.log(x) + y**2

    path = plot.descend(fn, (1, 1), lr=2, steps=4)
    np.testing.assert_equal(path, [[1, 1], [-1, -3], *[[math.nan] * 2] * 3])
    assert legend(plot.paths(fn, {"SGD": path}, ax=ax)) == ["SGD (stopped at step 1)"]


def test_the_map_holds_each_path_but_not_one_that_runs_away(ax):
    routes = {lr: plot.descend(bowl, (-3, 1), lr=lr, steps=2000) for lr in (0.1, 0.4)}
    plot.paths(bowl, routes, ax=ax).figure.savefig(io.BytesIO())
    np.testing.assert_equal(ax.lines[0].get_xydata(), routes[0.1])
    (left, right), (bottom, top) = ax.get_xlim(), ax.get_ylim()
    assert -5 < left < -3 and 0 < right < 2
    assert -20 < bottom < 0 and 1 < top < 20
    assert legend(ax)[1].startswith("0.4 (stopped at step")


# Templates


def test_templates_show_each_row_in_reading_order(ax):
    model = with_weights(nn.MLP(6, [3]), (4, 0, 0, 0, 0, -2, 9), (0,) * 7, (0, 0, 0, -9, 0, 0, 0))
    mosaic = plot.templates(model, (2, 3), columns=2, ax=ax).images[0].get_array()
    expected = np.ones((3, 2, 3, 3))
    expected[0, 0, 0], expected[2, 1, 0] = to_rgb(look.VALUE), to_rgb(look.AMBER)
    expected[0, 1, 2] = (1 + np.array(to_rgb(look.AMBER))) / 2
    np.testing.assert_allclose([mosaic[1:3, 1:4], mosaic[1:3, 5:8], mosaic[4:6, 1:4]], expected)


def test_tiny_weights_are_not_blown_up(ax):
    model = with_weights(nn.MLP(1, [2]), (1, 0), (1e-9, 0))
    mosaic = plot.templates(model, ax=ax).images[0].get_array()
    np.testing.assert_allclose(mosaic[1, 1::2], [to_rgb(look.VALUE), (1, 1, 1)], atol=1e-6)


def test_colour_templates_take_channels_first_or_last():
    image = np.linspace(-1, 1, 24).reshape(2, 4, 3)
    for layout in (image, image.transpose(2, 0, 1)):
        model = with_weights(nn.MLP(24, [1]), (*layout.ravel(), 0))
        mosaic = plot.templates(model, layout.shape, ax=new_axes()).images[0].get_array()
        np.testing.assert_allclose(mosaic[1:-1, 1:-1], (1 + image) / 2)


def test_templates_say_when_some_are_left_out(ax):
    assert plot.templates(nn.MLP(4, [7]), count=5, ax=ax).get_title() == "The first 5 of 7 neurons"


# The palette and bad input


@pytest.mark.parametrize("red_share", [0.112, 0.293], ids=["protanopia", "deuteranopia"])
def test_series_stay_apart_when_red_and_green_merge(red_share):
    light = np.array([to_rgb(colour) for colour in look.COLOURS]) ** 2.2
    seen = (light @ [[red_share, 0], [1 - red_share, 0], [0, 1]]) ** (1 / 2.2)
    assert min(itertools.starmap(math.dist, itertools.combinations(seen, 2))) > 0.15


def fitted(y, **options):
    model = nn.MLP(2, [1], seed=0)
    nn.fit(model, CORNERS, y, epochs=1, **options)
    return model


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.activation("rleu"), "no activation 'rleu'"),
        (lambda: plot.activation("relu", (1, 1)), r"xlim must be \(low, high\)"),
        (lambda: plot.boundary(nn.Neuron(2), CORNERS, XOR), "an MLP or a Perceptron"),
        (lambda: plot.boundary(nn.MLP(3, [2]), CORNERS, XOR), "2 inputs, and this one has 3"),
        (lambda: plot.boundary(nn.MLP(2, [2]), CORNERS, [0, 1]), "one target for each sample"),
        (lambda: plot.boundary(nn.MLP(2, [2]), CORNERS, [0, 1, 2, 3]), "4 labels"),
        (lambda: plot.boundary(nn.MLP(2, [2]), CORNERS, np.eye(4)), "4 columns for 2"),
        (lambda: plot.boundary(nn.MLP(2, [2]), CORNERS, XOR, lines="yes"), "lines must be"),
        (lambda: plot.boundary(fitted(XOR, loss="hinge"), CORNERS, [0, 1, 1, 7]), "label 7"),
        (lambda: plot.boundary(fitted([0.5, 2, 3, 4], loss="squared_error"), CORNERS, XOR), "regr"),
        (lambda: plot.contours("x*y"), "pass a function"),
        (lambda: plot.contours(lambda x, y, z: x), "takes x, y, z"),
        (lambda: plot.contours(bowl, 3), "xlim must be"),
        (lambda: plot.contours(bowl, ylim=(0, math.inf)), "ylim must be"),
        (lambda: plot.descend(bowl, (1, 2, 3)), "start must be a point"),
        (lambda: plot.descend(lambda x, y: mg.log(x), (-1, 0)), r"log\(-1.0\) is undefined"),
        (lambda: plot.descend(bowl, (1, 2), "adam"), "the optimizer's class"),
        (lambda: plot.paths(bowl, {}), "no path"),
        (lambda: plot.paths(bowl, {"Adam": optim.Adam}), "such as plot.descend gives"),
        (lambda: plot.gradient_sizes(nn.MLP(2, [2])), "nn.backprop"),
        (lambda: plot.learning_curves(nn.MLP(2, [2])), "the history that fit returned"),
        (lambda: plot.learning_curves(nn.History()), "empty"),
        (lambda: plot.learning_curves(nn.History([1.0]), "accuracy"), "use 'loss'"),
        (lambda: plot.templates(nn.MLP(3072, [1])), r"\(3, height, width\)"),
        (lambda: plot.templates(nn.MLP(8, [1]), (2, 2, 2)), "do not fill"),
    ],
)
def test_bad_input_is_named_and_leaves_no_empty_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not pyplot.get_fignums()


def test_a_map_wholly_outside_the_domain_is_refused():
    with pytest.raises(ValueError, match="inside its domain"):
        plot.contours(lambda x, y: mg.log(x), (-2, -1))
