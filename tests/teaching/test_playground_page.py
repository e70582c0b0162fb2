"""Both builds of the playground in Chromium, as a student would use them."""

import functools
import json
import math
import shutil
import subprocess
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlencode

import pytest

import microgrid as mg
from microgrid.playground import answer
from microgrid.playground.page import gallery
from microgrid.playground.server import Server

expect = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed").expect

DESKTOP, PHONE = {"width": 1366, "height": 650}, {"width": 390, "height": 760}


class LikeNginx(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        return "application/octet-stream" if path.endswith(".mjs") else super().guess_type(path)


def static_host(folder):
    """The site stands in a folder of the host's, as it does on GitHub Pages."""
    if shutil.which("npm") is None:
        pytest.skip("there is no npm on PATH")
    build = Path(__file__).parents[2] / "site/build.py"
    subprocess.run([sys.executable, build, folder / "course"], check=True)
    handler = functools.partial(LikeNginx, directory=folder)
    return ThreadingHTTPServer(("127.0.0.1", 0), handler)


@pytest.fixture(scope="module", params=["play", "site"])
def url(request, tmp_path_factory):
    is_site = request.param == "site"
    with static_host(tmp_path_factory.mktemp("host")) if is_site else Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{'course/' if is_site else ''}"
        server.shutdown()


@pytest.fixture(scope="module")
def visit(browser, url):
    """Open an address afresh. No page may raise an error, or ask anything of another host."""
    trouble, contexts = [], []

    def visit(address, viewport=DESKTOP):
        context = browser.new_context(viewport=viewport, reduced_motion="reduce")
        contexts.append(context)
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: trouble.append(error.error))
        context.on("request", lambda x: url in x.url or trouble.append(x.url))
        page = context.new_page()
        page.goto(address)
        return page

    yield visit
    for context in contexts:
        context.close()
    assert not trouble


@pytest.fixture(scope="module")
def shared_page(visit, url):
    return settled(visit(url))


@pytest.fixture
def page(shared_page):
    """Python starts once for all the tests that need no fresh page."""
    shared_page.set_viewport_size(DESKTOP)
    shared_page.select_option("#mode", "reverse")
    shared_page.select_option("#gallery", index=1)
    return settled(shared_page)


def settled(page):
    page.wait_for_selector("body[aria-busy=false]")
    return page


def enter(page, formula, **values):
    page.fill("#formula", formula)
    for name, value in values.items():
        settled(page).get_by_label(f"Value of {name}").fill(str(value))
    return settled(page)


def shown(page, selector):
    return float(settled(page).inner_text(selector).replace("−", "-"))


def numbers_in_picture(page):
    return settled(page).locator("#picture text:not(.disc *)").all_text_contents()


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_typing_and_dragging(page, viewport):
    page.set_viewport_size(viewport)
    page.fill("#formula", "")
    page.locator("#formula").press_sequentially("y = a sin x")
    enter(page, "y = a sin x", a=3, x="pi/3")
    assert shown(page, "#gradient") == shown(page, "#difference") == 1.5
    expect(page.locator("#reading math").first).to_be_visible()

    page.evaluate("document.querySelector('#picture svg').kept = true")
    page.get_by_label("Slide x").hover()
    box = page.get_by_label("Slide x").bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + box["height"] / 2, steps=8)
    page.mouse.up()
    x = float(settled(page).get_by_label("Value of x").input_value())
    assert x < -0.5
    assert shown(page, "#gradient") == pytest.approx(3 * math.cos(x), rel=1e-5)
    assert f"{3 * math.sin(x):.3g}".replace("-", "−") in numbers_in_picture(page)
    assert page.evaluate("document.querySelector('#picture svg').kept")
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]

    page.click("#previous")
    expect(page.locator("#title")).to_contain_text("Back through")
    page.click("#show-solution")
    assert f"{abs(3 * math.cos(x)):.3g}" in settled(page).text_content("#solution")


def test_the_numbers_equal_cpython_s(page):
    for example in gallery():
        there = page.evaluate("async (x) => (await import('./python.js')).ask(x)", example)
        here = json.loads(answer(json.dumps(example)))
        assert there["scene"]["steps"] == close_to(here["scene"]["steps"])
        assert there["inputs"] == here["inputs"]
        assert there["curve"] == close_to(here["curve"])


def close_to(data):
    """The two have mathematics libraries of their own, which differ in the last bits."""
    if isinstance(data, dict):
        return {key: close_to(x) for key, x in data.items()}
    if isinstance(data, list):
        return list(map(close_to, data))
    return pytest.approx(data, rel=1e-12, abs=1e-14) if isinstance(data, float) else data


def test_blocks_stand_where_microgrid_puts_them(page):
    """Graphviz must obey `layout=nop2`. Its own layout would put V and Y to the left of L."""
    page.select_option("#gallery", "Attention")
    boxes = settled(page).locator("#picture .node")
    V, L, Y = (
        boxes.filter(has=page.get_by_text(title, exact=True)).bounding_box()
        for title in ("V", "L = sum((AV − Y)²)", "Y")
    )
    assert V["y"] < L["y"] < Y["y"]
    assert L["x"] < V["x"] < L["x"] + L["width"]


def test_an_error_takes_the_picture_s_place(page):
    enter(page, "2 + sqrt(x)", x=-1)
    assert page.inner_text("#error mark") == "sqrt(x)"
    expect(page.locator("#error-message")).to_contain_text("undefined")
    expect(page.locator("#picture svg")).to_be_hidden()
    page.get_by_label("Slide x").fill("1")
    assert shown(page, "#gradient") == 0.5
    expect(page.locator("#picture svg")).to_be_visible()
    assert enter(page, "1 + sigmod(x)").inner_text("#error mark") == "sigmod"
    expect(page.locator("#tangent-plot")).to_be_hidden()


def test_descent_and_its_undoing(page):
    enter(page, "(x − c)^2", x=3, c=1)
    expect(page.locator("#trained")).to_have_text("Trains c, and keeps x fixed.")
    page.get_by_label("Descend on x").check()
    page.get_by_label("Descend on c").uncheck()
    expect(page.locator("#trained")).to_have_text("Trains x, and keeps c fixed.")
    page.fill("#lr", "0.25")
    page.fill("#count", "2")
    page.click("#descend")
    page.get_by_text("From 4 to 0.25 by step 2.").wait_for()
    assert settled(page).get_by_label("Value of x").input_value() == "1.5"
    expect(page.locator("#loss-plot")).to_be_visible()
    page.click("#undo")
    assert settled(page).get_by_label("Value of x").input_value() == "3"


def test_an_opened_box_follows_a_matrix_s_entry(page):
    enter(page, "z = Wx; L = sum(z)", W="[[1, 2], [3, 4]]", x="[5, 7]")
    page.locator("#picture .node.opens").first.click()
    page.wait_for_selector("#trail button + button")
    page.get_by_label("Slide W").focus()
    settled(page).get_by_role("button", name="4", exact=True).click()
    settled(page).get_by_label("Slide W").fill("-2")
    assert shown(page, "#gradient") == 7
    assert "−2" in numbers_in_picture(page)
    page.click("#out")
    assert "−2" in numbers_in_picture(page)


def test_forward_mode_follows_the_input_in_hand(page):
    enter(page, "f = sin(x y^2)", y=3, x=2)
    page.select_option("#mode", "forward")
    assert "9" in numbers_in_picture(page)  # the product's tangent is y², and then 2xy
    assert "12" not in numbers_in_picture(page)
    page.get_by_label("Slide y").focus()
    assert "12" in numbers_in_picture(page)
    page.click("#share")
    assert "mode=forward" in page.url


def test_downloads(page):
    enter(page, "f = xy", x=2, y=5)
    x, y = mg.variables(x=2, y=5)
    solution = mg.explain((x * y).named("f")).latex
    for name, wanted in (("solution.tex", solution), ("figure.svg", ">10</text>")):
        with page.expect_download() as download:
            page.select_option("#download", name)
        assert wanted in download.value.path().read_text("utf-8")


def test_a_link_is_a_lesson_and_practice_outlasts_a_reload(page, visit):
    enter(page, "f = x^2 y", y=5, x=3)
    page.check("#practice")
    page.click("#share")
    student = settled(visit(page.url, PHONE))
    assert numbers_in_picture(student) == numbers_in_picture(page)
    assert shown(student, "#gradient") == 30
    student.fill("#answer", "5")
    student.click("#check")
    expect(student.locator("#tally")).to_contain_text("1 of")
    student.wait_for_function("() => JSON.stringify(history.state).includes('first')")
    student.reload()
    expect(settled(student).locator("#tally")).to_contain_text("1 of")


def place(page):
    parts = ("#trail", "#place", "#title")
    return [settled(page).input_value("#formula"), *map(page.text_content, parts)]


def wait_for_place(page, wanted):
    expect(page.locator("#formula")).to_have_value(wanted[0])
    for selector, text in zip(("#trail", "#place", "#title"), wanted[1:]):
        expect(settled(page).locator(selector)).to_have_text(text)


def test_a_link_and_back_return_to_a_place_inside_a_box(page, visit):
    enter(page, "z = Wx; L = sum(z^2)", W="[[1, 2], [3, 4]]", x="[5, 7]")
    page.locator("#picture .node.opens").first.click()
    page.wait_for_selector("#trail button + button")
    page.click("#next")
    inside = place(page)
    page.click("#share")
    wait_for_place(visit(page.url), inside)
    page.select_option("#gallery", "Attention")
    settled(page).go_back()
    wait_for_place(page, inside)
    page.go_back()
    expect(page.locator("#trail")).to_have_text("Top")
    assert settled(page).get_by_label("Value of x").input_value() == "[5, 7]"
    page.go_forward()
    wait_for_place(page, inside)


def test_a_new_formula_starts_afresh_and_an_edit_does_not(page):
    page.select_option("#gallery", "Least squares")
    settled(page).locator("#formula").press("Control+End")
    page.locator("#formula").press_sequentially(" + c")
    expect(page.get_by_label("Value of c")).to_be_visible()
    assert settled(page).get_by_label("Value of y").input_value() == "[1, 2, 2]"
    enter(page, "f = X w y")
    expect(page.locator("#error")).to_be_hidden()
    expect(page.locator("#lr")).to_have_value("0.1")
    assert "[" not in page.get_by_label("Value of X").input_value()
    page.go_back()
    expect(page.get_by_label("Value of y")).to_have_value("[1, 2, 2]")


def test_one_click_cures_an_error(page, visit):
    enter(page, "(pred - y_true)^2 + w^T u").get_by_text("Treat pred as one name").click()
    settled(page).get_by_label("Value of w").fill("2")
    settled(page).get_by_text("Make w a vector of 3").click()
    expect(settled(page).locator("#error")).to_be_hidden()
    page.click("#share")
    assert numbers_in_picture(visit(page.url)) == numbers_in_picture(page)


def test_practice_starts_at_the_first_question(page, url):
    page.goto(url + "#f=f=x^2*y&.x=3&.y=5&practice=1")
    expect(page.locator("#formula")).to_have_value("f=x^2*y")
    expect(settled(page).locator("#place")).to_contain_text("Backward 1 of")
    enter(page, "g = sin(a b) + c")
    expect(page.locator("#place")).to_contain_text("Backward 1 of")
    expect(page.locator("#answer")).to_be_visible()


def test_links_from_0_2_0(page, url):
    facts = json.loads((Path(__file__).parents[1] / "data/0.2.0/facts.json").read_text("utf-8"))
    scalars, arrays, practice = facts["links"]

    def follow(link, formula):
        page.goto(url + link)
        expect(page.locator("#formula")).to_have_value(formula)
        return settled(page)

    assert shown(follow(scalars, "f = x^2 y"), "#gradient") == 30
    assert shown(follow(arrays, "L = ‖Wx‖^2"), "#gradient") == -2  # 2(Wx)₁x₀
    expect(page.locator("#solution")).to_be_visible()
    expect(page.locator("#lr")).to_have_value("0.05")
    follow(practice, r"y = \frac{a}{1 + b}")
    assert shown(page, "#gradient") == pytest.approx(-math.pi / 4, abs=1e-3)
    expect(page.locator("#mode")).to_have_value("forward")
    expect(page.locator("#practice")).to_be_checked()
    follow(scalars, "f = x^2 y")  # the tests share this page


def test_markup_in_a_link_or_a_formula_stays_text(page, url):
    markup = "</script><img src=x id=planted>"
    for link in ({"f": markup}, {"f": "2x", ".x": markup, "lr": markup, "hand": markup}):
        page.goto(f"{url}#{urlencode(link)}")
        expect(page.locator("#formula")).to_have_value(link["f"])
        expect(settled(page).locator("#error")).to_be_visible()
        assert page.locator("img").count() == 0
    assert page.get_by_label("Value of x").input_value() == markup
    assert markup in enter(page, f"x + {markup}").inner_text("#error-place")
    assert enter(page, f"\\text{{{markup}}} + y_{{{markup}}}").locator("img").count() == 0


@pytest.mark.parametrize("url", ["site"], indirect=True)
def test_the_site_shows_an_example_before_python_starts(browser, url):
    with browser.new_context() as context:
        context.route(
            "**/worker.js", lambda route: route.fulfill(body="", content_type="text/javascript")
        )
        page = context.new_page()
        page.goto(url)
        expect(page.locator("#picture")).to_contain_text("0.731")
        expect(page.locator("#status")).to_have_text("Starting Python…")
        page.click("#previous")
        expect(page.locator("#working")).to_contain_text("0.197")
