"""Homework that marks itself, in a real browser."""

import re

import numpy as np
import pytest
from homework import NEURON, SOFTMAX, as_typed, neuron

import microgrid as mg

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect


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
        fill = """texts => document.querySelectorAll("input").forEach(input => {
            input.value = texts[input.ariaLabel.replace(/^the /, "")] ?? "";
            input.dispatchEvent(new Event("input"));
        })"""
        self.page.evaluate(fill, as_typed(answers))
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


def test_the_page_shows_each_verdict_and_singles_out_the_first_slip(homework, page):
    homework.open(NEURON)
    homework.check(neuron({"value a": 0.8}))
    expect(page.locator("output")).to_contain_text("Credit for 16 of 17")
    answers = neuron({"gradient ∂L/∂w": 7, "local gradient ∂L/∂a": 0.3})
    found = homework.check(answers | {"value p": "", "value z": "0,5"})
    assert found["wrong first"] == {"local gradient ∂L/∂a"}
    assert found["wrong"] == {"gradient ∂L/∂w"}
    assert (found["empty"], found["unclear"]) == ({"value p"}, {"value z"})
    assert {"update new w", "update new b"} <= found["follows"]


def test_the_players_hint_names_the_slip(homework, page):
    homework.open(NEURON)
    homework.check(neuron({"gradient ∂L/∂w": 3}))
    expect(page.locator(".first + .note")).to_contain_text("You left out the upstream gradient")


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
