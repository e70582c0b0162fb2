"""Homework that marks itself, in a real browser."""

import itertools
import json
import math
import re

import numpy as np
import pytest
from students import TASKS, by_field, solve

import microgrid as mg
from microgrid import ops
from microgrid.cli import main
from microgrid.operation import checking_only
from microgrid.sheets.practice.program import Program

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect

NEURON = mg.problem("p = wx; z = p + b; a = σ(z); L = a^2", w=0.5, x=3, b=-1, wrt=["w", "b"], lr=2)
SOFTMAX = "s = Wx; p = softmax(s); L = -log(p[y])"


def neuron(slips=None, write=lambda x: x):
    """A student's solution, from the textbook's rules. Each line goes on from those written."""
    found = {}

    def line(name, number):
        found[name] = write((slips or {}).get(name, number))
        return found[name]

    p = line("value p", 0.5 * 3)
    z = line("value z", p - 1)
    a = line("value a", 1 / (1 + math.exp(-z)))
    line("value L", a**2)
    grad = line("gradient ∂L/∂L", 1)
    grad = line("gradient ∂L/∂a", grad * line("local gradient ∂L/∂a", 2 * a))
    grad = line("gradient ∂L/∂z", grad * line("local gradient ∂a/∂z", a * (1 - a)))
    by_b = line("gradient ∂L/∂b", grad * line("local gradient ∂z/∂b", 1))
    grad = line("gradient ∂L/∂p", grad * line("local gradient ∂z/∂p", 1))
    by_w = line("gradient ∂L/∂w", grad * line("local gradient ∂p/∂w", 3))
    line("update new w", 0.5 - 2 * by_w)
    line("update new b", -1 - 2 * by_b)
    return found


class Homework:
    def __init__(self, page, folder):
        self.page, self.folder = page, folder

    def open(self, problems, **options):
        folder = mg.sheet(problems, **options).save(self.folder, practice=True)
        self.page.goto((folder / "practice-001.html").as_uri())

    def field(self, name):
        return self.page.get_by_label(re.compile(f"^(the )?{re.escape(name)}$"))

    def check(self, answers):
        """The names of the fields, by verdict."""
        texts = {
            k: x if isinstance(x, str) else str(np.ravel(x).tolist()) for k, x in answers.items()
        }
        fill = """texts => document.querySelectorAll("input").forEach(input => {
            input.value = texts[input.ariaLabel.replace(/^the /, "")] ?? "";
            input.dispatchEvent(new Event("input"));
        })"""
        self.page.evaluate(fill, texts)
        self.page.get_by_role("button").first.click()
        return self.verdicts()

    def verdicts(self):
        found = {}
        read = "inputs => inputs.map(x => [x.ariaLabel, x.className])"
        for name, verdict in self.page.locator("input").evaluate_all(read):
            found.setdefault(verdict, set()).add(name.removeprefix("the "))
        return found


@pytest.fixture(scope="module")
def page(browser):
    page = browser.new_page()
    yield page
    page.close()


@pytest.fixture
def homework(page, self_contained, tmp_path):
    yield Homework(page, tmp_path)
    page.evaluate("localStorage.clear()")


def test_a_right_solution(homework, page):
    homework.open(NEURON)
    assert homework.check(neuron()) == {"right": set(neuron())}
    expect(page.locator("output")).to_have_text("All 17 are right.")


@pytest.mark.parametrize("name", ["value p", "value a", "local gradient ∂a/∂z", "gradient ∂L/∂z"])
def test_one_slip_costs_one_mark(homework, page, name):
    homework.open(NEURON)
    answers = neuron({name: 0.8})
    changed = {x for x, number in neuron().items() if answers[x] != number}
    found = homework.check(answers)
    assert found.pop("wrong first") == {name}
    assert found == {"follows": changed - {name}, "right": set(answers) - changed}
    expect(page.locator("output")).to_contain_text("Credit for 16 of 17")


def test_two_slips_and_the_first_in_the_order_of_working(homework):
    homework.open(NEURON)
    found = homework.check(neuron({"gradient ∂L/∂w": 7, "local gradient ∂L/∂a": 0.3}))
    assert found["wrong first"] == {"local gradient ∂L/∂a"}
    assert found["wrong"] == {"gradient ∂L/∂w"}
    assert {"update new w", "update new b"} <= found["follows"]


def test_the_players_hint_names_the_slip(homework, page):
    homework.open(NEURON)
    homework.check(neuron({"gradient ∂L/∂w": 3}))
    expect(page.locator(".first + .note")).to_contain_text("You left out the upstream gradient")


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
def test_an_update_is_judged_by_its_step(homework, page, typed, verdict, advice):
    homework.open(mg.problem("L = 3w", w=0.5, lr=0.01))
    assert homework.check({"update new w": typed})[verdict] == {"update new w"}
    assert advice in page.locator("table").inner_text()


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
def test_a_planted_slip_is_the_only_wrong_answer_however_numbers_are_carried(homework, page, task):
    homework.open(task.problem())
    script = page.locator("script[type=module]").text_content()
    script = script.replace("problems.forEach(mount)", "")
    page.evaluate(f"() => {{ {script}; window.markOne = x => markAll(problems[0], x); }}")
    labels = page.evaluate("JSON.parse(practice.textContent).problems[0].fields.map(x => x.text)")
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
    marked = json.loads(page.evaluate("all => JSON.stringify(all.map(markOne))", papers))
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


def test_two_tabs_lose_nothing(homework, page):
    homework.open(NEURON)
    with page.expect_popup() as opened:
        page.evaluate("window.open(location.href)")
    other = Homework(opened.value, homework.folder)
    homework.field("value p").fill("1")
    other.field("value z").fill("2")
    expect(homework.field("value z")).to_have_value("2")
    homework.field("value a").fill("3")
    other.page.close()
    page.reload()
    assert [homework.field(f"value {x}").input_value() for x in "pza"] == ["1", "2", "3"]


def test_points_are_shared_out_by_credit(homework, page):
    homework.open(mg.problem("s = a + b; p = 6s", a=2, b=5, passes="forward", points=5))
    homework.check({"value s": "8", "value p": "48"})
    expect(page.locator("output")).to_contain_text("Points: 2.5 of 5.")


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


def test_answers_and_marks_survive_a_reload_and_stay_with_their_paper(homework, page):
    homework.open(NEURON)
    homework.field("value p").fill("<b>2")
    homework.field("value z").fill("4")
    page.get_by_role("button").click()
    before = homework.verdicts()
    page.reload()
    expect(homework.field("value p")).to_have_value("<b>2")
    assert homework.verdicts() == before
    homework.field("value z").fill("5")
    assert set(homework.verdicts()) == {""}
    homework.open(mg.problem("p = wx; L = p^2", w=1, x=2))
    expect(homework.field("value p")).to_have_value("")


def test_a_title_stays_text_and_the_page_fits_a_phone(homework, page):
    title = "</script><i>$data"
    page.set_viewport_size({"width": 360, "height": 700})
    homework.open([NEURON, mg.problem(SOFTMAX, W=np.full((3, 2), ...), x=[1, 2])], title=title)
    homework.check(neuron({"value p": 2.5}))
    expect(page.locator("h1")).to_have_text(f"{title}: practice")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_every_op_of_the_table_follows_through(homework, page):
    """Each op's value and rule, written out at one point, is worked out by the page at another."""
    homework.open(NEURON)
    script = (
        page.locator("script[type=module]").text_content().replace("problems.forEach(mount)", "")
    )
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
    work = f"""([steps, typed, places]) => {{ {script}
        return places.map((place) => valuesFor(steps, place, (x) => typed[x])[place]);
    }}"""
    steps = json.loads(json.dumps(list(program.steps)))
    found = page.evaluate(work, [steps, typed, list(expected)])
    assert found == pytest.approx(list(expected.values()), nan_ok=True)


def test_practice_pages_are_written_only_on_request(tmp_path):
    command = ["sheet", "σ(wx + b)", "--variants", "2", "--seed", "1", "-o", str(tmp_path)]
    main([*command, "--practice"])
    assert len(list(tmp_path.glob("practice-00[12].html"))) == 2
    assert "<script" not in (tmp_path / "exam-001.html").read_text("utf-8")
    main(command)
    assert not list(tmp_path.glob("practice*"))
