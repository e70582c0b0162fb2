"""What is marked right, and what a wrong answer is told: marking.js on real questions."""

import re

import pytest
from array_models import MODELS, recorded
from javascript import marker

import microgrid as mg
from microgrid import examples
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import narrate
from microgrid.pictures.style import Style
from microgrid.player.data import numbers_json
from microgrid.scene.levels import build_scene, forward_scene

SMALL_EXAMPLES = sorted(set(examples.__all__) - {"GPT", "gpt"})
GRAPHS = {name: getattr(examples, name) for name in SMALL_EXAMPLES}
GRAPHS |= {f"numpy {x.__name__}": lambda model=x: recorded(model) for x in MODELS}


@pytest.fixture(scope="module")
def mark():
    """marking.js by itself: a verdict and a message for each (typed, question)."""
    with marker() as call:
        script = "pairs => pairs.map(pair => Object.values(mark(...pair)))"
        yield lambda *pairs: call(script, pairs)


def questions(root, forward=False, **options):
    scene = build_scene(root, worked=True, **options)
    derivation = Derivation(forward_scene(scene, scene.graph.leaves[0]) if forward else scene)
    steps = numbers_json(derivation.scene, narrate(derivation, 3), Style())["steps"]
    return [move["question"] for step in steps for move in step["moves"] if move["asks"]]


def plain(markup):
    return re.sub("<[^>]*>", "", markup)


def asking(root, prompt, **options):
    return [x for x in questions(root, **options) if prompt in plain(x["prompt"])]


def at_every_level(name):
    root = GRAPHS[name]()
    levels = ["auto", "blocks", *["ops"] * (name in SMALL_EXAMPLES)]
    levels += ["neurons", "layers"] * (name in ("neuron", "network"))
    for detail in levels:
        yield from questions(root, detail=detail) + questions(root, forward=True, detail=detail)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_correct_rounding_is_right_and_a_changed_entry_is_not(mark, name):
    right, changed = [], []
    for question in at_every_level(name):
        exact = [target["ways"][0] for target in question["answer"]]
        for form in [".1e", ".3g", ".4g", ".6e", ".17g"]:
            right.append((", ".join(format(x, form) for x in exact), question))
        for i, x in enumerate(exact):
            for other in (-x, 1.6 * x, 0) if x else (0.001,):
                entries = [*exact[:i], other, *exact[i + 1 :]]
                changed.append((", ".join(f"{y:.3g}" for y in entries), question))
        for hint in (question["hint"], *(slip["hint"] for slip in question["slips"])):
            assert "<mn class" not in hint  # as each value and gradient has
    assert right
    for pairs, is_right in ((right, True), (changed, False)):
        for (typed, question), (verdict, _) in zip(pairs, mark(*pairs)):
            assert (verdict == "right") == is_right, (typed, question["answer"])


def test_answers_are_read_as_people_type_them(mark):
    (z,) = mg.variables(z=1)
    for root, verdicts in [
        (z.sigmoid(), {"right": ["0.2", ".197", " 0.1966 ", "1.97e-1", "+0.20", "1.97×10⁻¹"]}),
        (z.sigmoid(), {"right": ["σ(1)(1-σ(1))", "0.731 x 0.269", "≈ 0.2", "e^-1/(1+e^-1)**2"]}),
        (z.sigmoid(), {"wrong": ["0.19", "0.199", "-0.2", "1", "0"], "unclear": ["0,2", "0 .2"]}),
        (z / -2, {"right": ["-1/2", "−0.5", "- 1 / 2", "(−1)/2", "1/-2", "-½", "-2^-1"]}),
        (z / -2, {"wrong": ["0.5", "-0.51", "-1/3"], "unclear": ["-1/2(1)", "1/0", "<b>", "(1"]}),
        (z / -2, {"unclear": ["", "1½", "constructor(1)", "(" * 1000, "1" * 5000]}),
        (1 / (z + 0.368), {"right": ["-0.534", "-0.533", "-1/1.37²"], "wrong": ["-0.537"]}),
        (z * 1234, {"right": ["1234", "1.2e3", "1230"], "wrong": ["1235", "1200", "1000"]}),
        (z * 42, {"right": ["42", "42.", "042", "42.0"], "wrong": ["40", "41"]}),
        (z * 12.3, {"right": ["12.3"], "wrong": ["12", "10"]}),
        (z * 2, {"right": ["2(1)", "4*0.5", "√4", "2cos(0)"], "wrong": ["21", "(0)(2)"]}),
        ((z + 4).sin(), {"right": ["cos(5)"], "wrong": ["sin(5)"]}),
    ]:
        question = questions(root)[0]
        for verdict, answers in verdicts.items():
            for typed in answers:
                assert mark((typed, question))[0][0] == verdict, typed


def test_only_a_slip_that_was_made_is_blamed(mark):
    (x,) = mg.variables(x=2)
    cubic = asking(((x**3).named("h") * 5 + 7 * x).named("f"), "∂f∂x")[-1]
    so_far, by_b = asking(examples.shared_input(), "∂e∂b")
    (by_c,) = asking(examples.shared_input(), "∂e∂c")
    by_h1 = asking(examples.network(), "∂L∂h1")[-1]
    for typed, question, advice in [
        ("60", cubic, "A path is missing"),
        ("19", cubic, "left out the upstream gradient, ∂f∂h."),
        ("-53", cubic, "signs"),
        ("103", cubic, "the value of h for the upstream gradient"),
        ("37", cubic, "Multiply the upstream gradient"),
        ("3", by_c, "the value of c for the local gradient"),
        ("5", so_far, "yet to come"),
        *((typed, by_b, "A path is missing") for typed in "23"),
        ("9", by_b, "Multiply the upstream gradient"),
        ("0.0552", by_h1, "A path is missing"),
    ]:
        ((verdict, message),) = mark((typed, question))
        assert verdict != "right"
        assert advice in plain(message), typed


def test_a_weights_last_question_is_its_true_gradient(mark):
    model = mg.nn.MLP(2, [3, 3, 1], activation="tanh", seed=0)
    loss = mg.sum((model([x, 1 - x]) - x) ** 2 for x in (0.1, 0.4, 0.7, 2.0))
    loss.backward()
    asked = [x for x in questions(loss) if "other uses" in "".join(x["given"])]
    assert len(asked) > 10
    true = [f"{w.grad:.3g}" for w in model.parameters()]
    for question in asked:
        assert "right" in [verdict for verdict, _ in mark(*((x, question) for x in true))]


def test_practice_on_vectors(mark):
    W, x = mg.variables(W=[[1, 2], [3, 4]], x=[0.5, -1])
    loss = ((W @ x).named("y") ** 2).sum().named("L")  # y = (−1.5, −2.5), and ∂L/∂y = 2y
    (by_W,), (by_x,) = (asking(loss, f"∂L∂{name}") for name in "Wx")
    for typed, question, verdict, advice in [
        ("-18, -26", by_x, "right", ""),
        ("(1(-3) + 3(-5), 2(-3) + 4(-5))", by_x, "right", ""),
        ("18, 26", by_x, "wrong", "signs"),
        ("-18, -29", by_x, "wrong", "number 2 of your 2"),
        ("-18 -26", by_x, "unclear", "Type 2 numbers"),
        ("[[-1.5, 3], [-2.5, 5]]", by_W, "right", ""),
        ("-1.5, -2.5; 3, 5", by_W, "wrong", "transpose"),
    ]:
        ((marked, message),) = mark((typed, question))
        assert (marked, advice in message) == (verdict, True), typed
    (delta,) = asking(examples.network(), "δ2", detail="layers")
    assert mark(("0.14, -0.038", delta))[0][0] == "right"


def test_an_entry_that_is_0_but_for_rounding_is_0(mark):
    (x,) = mg.variables(x=[1, 2])
    loss = (0.1 * x[0] + x[1] + 0.2 * x[0] - 0.3 * x[0]).named("L")
    loss.backward()
    assert x.grad[0] != 0
    assert "e−17" not in mg.explain(loss).text + mg.draw(loss).svg
    ((verdict, _),) = mark(("0", asking(loss, "∂L∂x", detail="ops")[-1]))
    assert verdict == "right"
