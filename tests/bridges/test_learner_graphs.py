"""The views and `gradcheck` take the objects of a learner's own class."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from learner_engines import CLOSURES, LOCAL_GRADS, OP_OBJECTS, RIGHT, changed, engine

import microgrid as mg
from microgrid.bridges import translate
from microgrid.foreign import backward_of, graph_of

WRONG_TANH = changed(CLOSURES, "(1 - out.data**2)", "(1 - out.data)")


def neuron(source):
    value = engine(source)
    w, x = value(0.5), value(3.0)
    z = w * x
    loss = (z.tanh() - 1) ** 2
    loss.backward()
    return {"w": w, "x": x, "z": z, "loss": loss}


def flags(drawing):
    return {box.name: box.flag for box in drawing.scene.boxes if box.flag.startswith("yours")}


def state(root):
    return [(id(x), x.data, x.grad, [*getattr(x, "__dict__", ())]) for x, _ in graph_of([root])]


@pytest.mark.parametrize("style", RIGHT)
def test_each_style_is_drawn_with_no_mark(style):
    value = engine(RIGHT[style])
    a, b = value(2.0), value(2.0)  # 2 + 2 = 2 × 2, so the numbers alone do not tell the ops
    out = (a * b + a * a) / (a + b) - b
    backward_of(value)(out)
    drawing = mg.draw(out, names={"a": a, "b": b}, detail="ops")
    assert not flags(drawing)
    right = mg.draw(out, names={"a": a, "b": b}, mode="forward", wrt=b).scene.root.grad
    assert right == pytest.approx(-1)  # out = a − b


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.sampled_from([CLOSURES, LOCAL_GRADS]),
    st.lists(st.sampled_from([-2.0, -1.0, 0.5, 1.0, 2.0]), min_size=2, max_size=2),
    st.lists(st.tuples(*map(st.integers, (0, 0, 0), (6, 9, 9))), min_size=1, max_size=6),
)
def test_a_translation_has_the_gradients_of_a_right_engine(source, numbers, program):
    nodes = list(map(engine(source), numbers))
    for op, i, j in program:
        a, b = nodes[i % len(nodes)], nodes[j % len(nodes)]
        nodes.append([a + b, a * b, a - b, a.tanh(), a.relu(), a**2, 2 - a][op])
    nodes[-1].backward()
    assert translate(nodes[-1]).marks == {}


def test_the_picture_has_their_gradients_and_marks_the_first_wrong_one():
    names = neuron(WRONG_TANH)
    before, t = state(names["loss"]), math.tanh(1.5)
    drawing = mg.draw(names["loss"], names=names)
    yours, right = 2 * (t - 1) * (1 - t), 2 * (t - 1) * (1 - t * t)
    assert flags(drawing) == {"z": f"yours is −{-yours:.4g}, not −{-right:.4g}"}
    assert {box.name: box.grad for box in drawing.scene.boxes}["w"] == names["w"].grad
    assert "yours is" in drawing.svg
    assert "yours is" not in mg.draw(names["loss"], grads="blank").svg
    assert "first go wrong at z" in mg.explain(names["loss"], names=names, wrt=names["w"]).text
    assert 3 * right in map(pytest.approx, mg.steps(names["loss"])[-1].grads.values())
    assert state(names["loss"]) == before


def test_before_their_backward_pass_the_picture_has_the_right_gradients():
    a = engine(CLOSURES)(3.0, label="a")
    assert (box := mg.draw(a * a).scene.boxes[0]).grad == 6 and box.name == "a"
    assert a.grad == 0


def test_a_number_that_no_op_gives_is_refused():
    names = neuron(LOCAL_GRADS)
    names["w"].data -= 0.1
    with pytest.raises(ValueError, match=r"\.data changed"):
        mg.draw(names["loss"])
    with pytest.raises(ValueError, match="holds no inputs"):  # as on an engine with a tape
        mg.draw(names["x"])


def test_gradcheck_checks_their_class():
    def fn(w, xs):
        return (w * xs[0] + xs[1]).tanh()

    for source, passes in (CLOSURES, True), (WRONG_TANH, False):
        value = engine(source + "    def __float__(self): return float(self.data)")
        w, x, b = value(0.5), value(3), value(-1.0)
        assert mg.gradcheck(fn, [w, [x, b]], raise_exception=False).passed is passes
        report = mg.gradcheck(lambda w=w, x=x, b=b: fn(w, [x, b]), wrt=[w], raise_exception=False)
        assert report.passed is passes
        assert [(v.data, v.grad) for v in (w, x, b)] == [(0.5, 0), (3, 0), (-1, 0)]


def test_gradcheck_finds_their_backward_pass():
    value = engine(changed(OP_OBJECTS, "-a / b**2", "a / b**2"))
    report = mg.gradcheck(lambda a, b: a / b, [value(1.0), value(2.0)], raise_exception=False)
    assert [(row.name, row.analytic, row.status) for row in report.rows] == [
        ("a", 0.5, "ok"),
        ("b", 0.25, "wrong"),
    ]
