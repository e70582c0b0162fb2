"""Marking a whole solution: follow.js, under Node, on the data of real practice pages."""

import itertools
import json
import math
import re

import numpy as np
import pytest
from homework import NEURON, SOFTMAX, as_typed, neuron
from javascript import marker
from students import TASKS, by_field, solve

import microgrid as mg
from microgrid import ops
from microgrid.cli import main
from microgrid.operation import checking_only
from microgrid.sheets.practice.program import Program


class Homework:
    def __init__(self, call, folder):
        self.call, self.folder = call, folder

    def open(self, problem):
        folder = mg.sheet(problem).save(self.folder, practice=True)
        page = (folder / "practice-001.html").read_text("utf-8")
        data = re.search(r'<script[^>]* id="practice"[^>]*>(.*?)</script>', page)[1]
        (self.problem,) = json.loads(data)["problems"]

    def mark(self, papers):
        script = "(problem, papers) => papers.map((typed) => markAll(problem, typed))"
        return self.call(script, self.problem, papers)

    def check(self, answers):
        """The names of the fields, by verdict. The first wrong one is apart, as on the page."""
        names = [x["text"].removeprefix("the ") for x in self.problem["fields"]]
        texts, found = as_typed(answers), {}
        (marks,) = self.mark([[texts.get(name, "") for name in names]])
        self.messages = {name: x["message"] for name, x in zip(names, marks)}
        for name, mark in zip(names, marks):
            is_first = mark["verdict"] == "wrong" and "wrong first" not in found
            found.setdefault("wrong first" if is_first else mark["verdict"], set()).add(name)
        return found


@pytest.fixture(scope="module")
def call():
    with marker() as call:
        yield call


@pytest.fixture
def homework(call, tmp_path):
    return Homework(call, tmp_path)


@pytest.mark.parametrize("name", ["value p", "value a", "local gradient ∂a/∂z", "gradient ∂L/∂z"])
def test_one_slip_costs_one_mark(homework, name):
    homework.open(NEURON)
    answers = neuron({name: 0.8})
    changed = {x for x, number in neuron().items() if answers[x] != number}
    found = homework.check(answers)
    assert found.pop("wrong first") == {name}
    assert found == {"follows": changed - {name}, "right": set(answers) - changed}


def test_two_slips_and_the_first_in_the_order_of_working(homework):
    homework.open(NEURON)
    found = homework.check(neuron({"gradient ∂L/∂w": 7, "local gradient ∂L/∂a": 0.3}))
    assert found["wrong first"] == {"local gradient ∂L/∂a"}
    assert found["wrong"] == {"gradient ∂L/∂w"}
    assert {"update new w", "update new b"} <= found["follows"]


def test_empty_and_unreadable_fields_are_no_slips_and_pass_a_slip_on(homework):
    homework.open(NEURON)
    assert homework.check({}) == {"empty": set(neuron())}
    found = homework.check(neuron({"value p": 2.5}) | {"value z": "", "value a": "0,73"})
    assert (found["empty"], found["unclear"]) == ({"value z"}, {"value a"})
    assert "wrong" not in found
    assert {"value L", "gradient ∂L/∂w"} <= found["follows"]


@pytest.mark.parametrize("digits", [2, 3])
def test_rounding_at_each_line_is_no_slip(homework, digits):
    homework.open(NEURON)
    found = homework.check(neuron(write=lambda x: float(f"{x:.{digits}g}")))
    assert set(found) == {"right"}


def test_a_slip_that_is_carried_in_the_calculator_and_written_rounded(homework):
    homework.open(NEURON)
    found = homework.check({k: f"{x:.3g}" for k, x in neuron({"value a": 0.98249}).items()})
    assert set(found) == {"right", "wrong first", "follows"}


def test_a_whole_number_is_exact(homework):
    homework.open(mg.problem("s = a + b; p = 6s", a=2, b=5, passes="forward"))
    assert homework.check({"value s": "10", "value p": "60"})["wrong first"] == {"value s"}
    assert homework.check({"value s": "7", "value p": "40"})["wrong first"] == {"value p"}


@pytest.mark.parametrize(
    ("typed", "verdict", "advice"),
    [
        ("0.47", "right", ""),
        ("0.467", "wrong first", "learning rate × the gradient"),
        ("0.5", "wrong first", "before the step"),
        ("0.53", "wrong first", "uphill"),
        ("-2.5", "wrong first", "left out the learning rate"),
    ],
)
def test_an_update_is_judged_by_its_step(homework, typed, verdict, advice):
    homework.open(mg.problem("L = 3w", w=0.5, lr=0.01))
    assert homework.check({"update new w": typed})[verdict] == {"update new w"}
    assert advice in homework.messages["update new w"]


def test_a_step_too_small_for_three_digits_must_show(homework):
    homework.open(mg.problem("L = 3w", w=2, lr=0.0001))
    assert "right" not in homework.check({"update new w": "2.00"})
    assert "right" in homework.check({"update new w": "1.9997"})


def test_any_slip_that_is_carried_in_the_calculator_costs_one_mark(homework):
    homework.open(NEURON)
    draws = np.random.default_rng(0)
    for name, exact in list(neuron().items())[:-2] * 8:
        slip = exact * draws.choice([-1, 1]) * draws.uniform(1.2, 3) ** draws.choice([-1, 1])
        found = homework.check({k: f"{x:.3g}" for k, x in neuron({name: slip}).items()})
        assert not found.keys() & {"wrong", "unclear"}, (name, slip, found)


def three_digits(numbers):
    return np.vectorize(lambda x: float(f"{x:.3g}"))(numbers)


SLIPS = [
    lambda *paths: -sum(paths),
    lambda *paths: 2 * sum(paths),
    lambda *paths: paths[0],  # a missing path, or the old weight
    lambda *paths: paths[0] - sum(paths[1:]),
]


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_a_planted_slip_is_the_only_wrong_answer_however_numbers_are_carried(homework, task):
    homework.open(task.problem())
    labels = [x["text"] for x in homework.problem["fields"]]
    names = [re.sub("^the |[()]|, direct", "", x) for x in labels]
    draws = np.random.default_rng(0)
    habits = [lambda x: x, three_digits, lambda x: three_digits(x) if draws.integers(2) else x]

    lines, papers, planted = solve(task, habits[0]), [], []
    key = by_field(lines)
    asked = {x: by_field({x: lines[x]}).keys() & names for x in lines}
    slips = [(x, slip) for x in lines if asked[x] for slip in SLIPS]
    for habit, slip in itertools.product(habits, [None, *slips]):
        with np.errstate(all="ignore"):
            answers = by_field(solve(task, habit, slip))
        if all(np.isfinite(x).all() for x in answers.values()):
            forms = {x: ".12g" if "update" in x else ".3g" for x in names}
            papers.append([",".join(format(y, forms[x]) for y in answers[x].flat) for x in names])
            changed = asked[slip[0]] if slip else ()
            planted.append({x for x in changed if not _is_same(answers[x], key[x], x, task)})
    marked = homework.mark(papers)
    assert any(planted)
    for paper, slips, marks in zip(papers, planted, marked):
        refused = {x: y["verdict"] for x, y in zip(names, marks)}
        refused = {x: y for x, y in refused.items() if y not in ("right", "follows")}
        assert refused == dict.fromkeys(slips, "wrong"), paper


def _is_same(answer, key, name, task):
    """But for rounding. An update is measured from the old weight."""
    old = by_field({f"update new {x}": np.array(y) for x, y in task.given.items()}).get(name, 0)
    return np.allclose(answer - old, key - old, rtol=0.02, atol=1e-9)


def test_a_result_on_the_way_may_be_rounded(homework):
    """2/3 − 4/7 is 0.0952, and 0.667 − 0.571 is 0.096."""
    homework.open(mg.problem("L = 2/x - 4/y", x=3, y=7, detail="blocks", passes="forward"))
    assert homework.check({"value L": "0.0960"}) == {"right": {"value L"}}
    assert homework.check({"value L": "0.0970"}) == {"wrong first": {"value L"}}


def test_values_that_are_given_may_be_used_as_they_are_printed(homework):
    """a = e^0.4 is printed as 1.49, and 3 × 1.49² is 6.66, where the key has 6.68."""
    homework.open(mg.problem("a = exp(x); L = a^3", x=0.4, passes="backward"))
    assert homework.check({"gradient ∂L/∂a": "6.66"})["right"] == {"gradient ∂L/∂a"}


def test_rounding_that_cannot_be_seen_does_not_excuse_a_slip(homework):
    draws = np.random.default_rng(0)
    A, B, C, x = (draws.normal(size=shape).round(1) for shape in [(6, 6)] * 3 + [6])
    homework.open(mg.problem("L = -log(softmax(C tanh(B tanh(Ax)))[1])", A=A, B=B, C=C, x=x))
    g = np.tanh(A @ x)
    h = np.tanh(B @ g)
    delta = np.exp(C @ h) / np.exp(C @ h).sum() - np.eye(6)[1]
    by_A = np.outer((1 - g**2) * (B.T @ ((1 - h**2) * (C.T @ delta))), x)
    right, off = (by_field({"gradient ∂L/∂A": by_A * k}) for k in (1, [1.1, 1, 1, 1, 1, 1]))
    assert homework.check(right)["right"] == set(right)
    assert set(homework.check(off)) == {"empty", "wrong first", "wrong"}


def test_one_digit_that_may_hide_a_slip_is_asked_for_more(homework):
    homework.open(mg.problem("a = 0.5x; b = 0.02x; L = a + b", x=0.28))
    found = homework.check({"gradient ∂L/∂x": "0.5", "value a": "0.1"})
    assert found["unclear"] == {"gradient ∂L/∂x", "value a"}


def test_a_slip_can_bring_a_relu_to_life(homework):
    homework.open(mg.problem("z = x - 3; a = relu(z); L = a + x", x=1))
    answers = {"value z": 2, "value a": 2, "local gradient ∂a/∂z": 1, "gradient ∂L/∂x": 2}
    assert homework.check(answers)["follows"] == set(answers) - {"value z"}


def test_vectors_follow_by_the_short_cut_too(homework):
    homework.open(mg.problem(SOFTMAX, W=[[1, 0], [2, -1]], x=[1, 2], y=0, wrt="W"))
    p = np.array([0.6, 0.4])
    first, second = np.outer(p - [1, 0], [1, 2])
    follow = {"value L": -math.log(p[0]), "gradient ∂L/∂p": [-1 / p[0], 0]}
    follow |= {"gradient ∂L/∂s": p - [1, 0], "row 0 of the gradient ∂L/∂W": first}
    slips = {"value p": p, "row 1 of the gradient ∂L/∂W": -second}
    found = homework.check({"value s": "1, 0"} | follow | slips)
    assert (found["right"], found["follows"]) == ({"value s"}, set(follow))
    assert found["wrong first"] | found["wrong"] == set(slips)


def test_entries_that_the_output_does_not_use_follow_too(homework):
    homework.open(mg.problem(SOFTMAX, W=[[1, 0], [2, -1]], x=[1, 2], y=0))
    found = homework.check({"value s": "1, 4", "value p": "0.0474, 0.953"})
    assert (found["wrong first"], found["follows"]) == ({"value s"}, {"value p"})


def test_a_number_that_is_0_on_paper(homework):
    homework.open(mg.problem("d = 3x - y; L = exp(d)", x=0.1, y=0.3))
    assert homework.check({"value d": "0"})["right"] == {"value d"}


def test_forward_mode(homework):
    homework.open(mg.problem("u = x x; y = sin(u)", x=2, passes="forward-mode"))
    found = homework.check({"tangent ∂u/∂x": 2, "tangent ∂y/∂x": "2cos(4)"})
    assert (found["wrong first"], found["follows"]) == ({"tangent ∂u/∂x"}, {"tangent ∂y/∂x"})


def test_every_op_of_the_table_follows_through(call):
    """Each op's value and rule, written out at one point, is worked out by follow.js at another."""
    program, expected = Program(), {}
    typed = [0.3, -0.7, 1.6]
    answers = [program.answer(i, 0.5) for i in range(3)]
    with checking_only(False), np.errstate(all="ignore"):
        for op in ops.TABLE.values():
            for turn in range(3):
                steps, numbers = (
                    np.roll(x, turn).tolist()[: op.arity or 3] for x in (answers, typed)
                )
                if math.isfinite(y := op(*numbers)):
                    found = [op(*steps), *op.partials(op(*steps), *steps)]
                    for step, number in zip(found, [y, *op.local_grads(y, *numbers)]):
                        expected[program.step(step).place] = number
    work = """(steps, typed, places) =>
        places.map((place) => String(valuesFor(steps, place, (x) => typed[x])[place]))"""
    found = list(map(float, call(work, list(program.steps), typed, list(expected))))
    assert found == pytest.approx(list(expected.values()), nan_ok=True)


def test_practice_pages_are_written_only_on_request(tmp_path):
    command = ["sheet", "σ(wx + b)", "--variants", "2", "--seed", "1", "-o", str(tmp_path)]
    main([*command, "--practice"])
    assert len(list(tmp_path.glob("practice-00[12].html"))) == 2
    assert "<script" not in (tmp_path / "exam-001.html").read_text("utf-8")
    main(command)
    assert not list(tmp_path.glob("practice*"))
