"""The player in a real browser: as a saved file, in nbconvert's HTML and in a live JupyterLab."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

import microgrid as mg
from microgrid import examples

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
CELLS = [
    "import microgrid as mg\nmg.steps(mg.examples.shared_input())",
    "mg.steps(mg.examples.max_gate())",
    "mg.explain(mg.Value(2, '</script>') * mg.Value(3, 'a_b & 50%') * mg.Value(4, '权重 $|*'))",
]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    yield page
    page.close()


@pytest.fixture
def show(page, tmp_path):
    """Open a graph's saved player. It must raise no error and fetch nothing."""
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.endswith(".html") or trouble.append(request))

    def show(root, **options):
        page.goto(mg.steps(root, **options).save(tmp_path / "player.html").as_uri())
        expect(page.locator("#place")).to_contain_text("Forward 1 of")

    yield show
    assert not trouble


def texts(page, *ids):
    return [page.locator(f"#{name}").text_content() for name in ids]


def numbers(page):
    pairs = "texts => texts.map(text => [text.id, text.textContent])"
    found = page.locator("svg text[id]").evaluate_all(pairs)
    return {
        name: text for name, text in found if name.endswith(("value", "grad", "local", "delta"))
    }


def answer(page, typed):
    page.fill("#answer", typed)
    page.press("#answer", "Enter")
    return page.get_attribute("#feedback", "class"), page.text_content("#feedback")


def test_buttons_keys_and_slider_move_through_the_passes(page, show):
    show(examples.shared_input())
    assert texts(page, "n0-value", "n1-value", "n1-grad") == ["2", "?", "?"]
    page.click("#next")
    assert texts(page, "place", "n1-value") == ["Forward 2 of 5", "1"]
    page.fill("#slider", "6")
    assert texts(page, "place", "n0-grad", "n1-grad") == ["Backward 2 of 5", "?", "3 + …"]
    assert page.locator(".active").evaluate_all("all => all.map(x => x.id).sort()") == ["e2", "n3"]
    assert page.locator(".visited .badge").all_text_contents() in (["1", "2"], ["2", "1"])
    page.keyboard.press("ArrowRight")
    assert texts(page, "place", "n0-grad", "n1-grad") == ["Backward 3 of 5", "2", "5"]
    assert "3 + 2 = 5 (path 2 of 2)" in page.text_content("#working")
    page.click("#previous")
    assert texts(page, "n1-grad") == ["3 + …"]
    page.click("#n4")
    assert texts(page, "place") == ["Backward 1 of 5"]


def test_play_runs_to_the_end_and_can_be_paused(page, show):
    page.clock.install()
    show(examples.shared_input())
    page.click("#play")
    page.clock.run_for(2000)
    page.click("#play")
    (paused_at,) = texts(page, "place")
    page.clock.run_for(60_000)
    assert texts(page, "place") == [paused_at] != ["Forward 1 of 5"]
    page.click("#play")
    page.clock.run_for(60_000)
    assert texts(page, "place", "play") == ["Backward 5 of 5", "Play"]


@pytest.mark.parametrize("detail", ["ops", "neurons", "layers"])
def test_the_layout_stays_still_and_ends_on_the_numbers_of_draw(page, show, detail):
    show(examples.network(), detail=detail)
    places = "all => all.map(x => JSON.stringify(x.getBBox().x))"
    before = (
        page.locator("#controls").bounding_box(),
        page.locator(".node > path").evaluate_all(places),
    )
    assert "?" in numbers(page).values()
    page.keyboard.press("End")
    after = (
        page.locator("#controls").bounding_box(),
        page.locator(".node > path").evaluate_all(places),
    )
    assert after == before
    last = numbers(page)
    page.set_content(mg.draw(examples.network(), detail=detail).svg)
    assert last == numbers(page)


def test_a_large_player_unpacks_itself_and_follows_the_active_node(page, show):
    (w,) = mg.variables(w=1)
    h = w
    for _ in range(150):
        h = h + w
    show(h)
    page.fill("#slider", "150")
    expect(page.locator(".node.active")).to_be_in_viewport()
    page.keyboard.press("End")
    assert texts(page, "n0-grad") == ["151"]


def test_practice_takes_numbers_as_people_type_them(page, show):
    (z,) = mg.variables(z=1)
    for root, right, wrong in [
        (
            z.sigmoid(),
            ["0.2", ".197", " 0.1966 ", "1.97e-1", "+0.20"],
            ["0", "0.19", "0.199", "-0.2"],
        ),
        (z / -2, ["-1/2", "−0.5", "- 1 / 2", "(−1)/2", "1/-2"], ["0.5", "-1", "-0.51", "-1/3"]),
        (1 / (z + 0.368).detach(), ["-0.534", "-0.533"], ["-0.53333e1", "-0.537"]),
        (z * 1234, ["1234", "1.23e3"], ["1235", "1000"]),
    ]:
        show(root)
        page.click("#practice")
        question = page.input_value("#slider")
        for typed in right + wrong:
            page.locator("#slider").dispatch_event("input")
            assert page.input_value("#slider") == question
            assert answer(page, typed)[0] == ("right" if typed in right else "wrong"), typed


def test_practice_says_which_factor_went_wrong(page, show):
    (x,) = mg.variables(x=2)
    show(((x**3).named("h") * 5 + 7 * x).named("f"))
    page.click("#practice")
    for _ in range(3):
        page.keyboard.press("ArrowRight")
    assert texts(page, "title", "n0-grad", "e0-local") == ["Back through h", "7 + …", "?"]
    assert "67" not in page.text_content("#board")
    assert "h = x³ = 2³ = 8" in page.text_content("#board")
    for typed, verdict, advice in [
        ("60", "wrong", "Add it to what the input already holds"),
        ("19", "wrong", "left out the upstream gradient, ∂f/∂h"),
        ("12", "wrong", "left out the local gradient, ∂h/∂x = 3·x²"),
        ("-53", "wrong", "sign is wrong"),
        ("103", "wrong", "not the output's value"),
        ("37", "wrong", "takes the local gradient as 6"),
        ("6,7", "unclear", "Use a point"),
        ("<b>", "unclear", "Type one number"),
        ("1/0", "unclear", "Type one number"),
        ("67", "right", "Right"),
    ]:
        marked, message = answer(page, typed)
        assert marked == verdict
        assert advice in message
    assert texts(page, "n0-grad", "e0-local") == ["67", "12"]


def test_a_second_try_replaces_the_first(page, show):
    show(examples.shared_input())
    page.click("#practice")
    for typed in ("7", "2"):
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
    assert texts(page, "feedback") == ["Right."]


def test_practice_works_by_keyboard_alone_at_phone_width(page, show):
    page.set_viewport_size({"width": 360, "height": 640})
    show(examples.shared_input())
    for key in [*["Tab"] * 6, "Space"]:
        page.keyboard.press(key)
    for typed in ["2", "3", "", "3", "", "2", "5"]:  # after the last answer, Enter is Next
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
    assert texts(page, "place", "n1-grad", "feedback") == ["Backward 3 of 5", "5", "Right."]
    for name in ("previous", "next", "slider", "practice", "feedback"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_labels_stay_text(page):
    labels = ["</script>", "a_b & 50%", "权重", "<!--<script>", "'\"&amp;$data", "<img src=x>"]
    root = mg.sum(mg.Value(1, label) for label in labels).named(labels[-1] + "</title>")
    page.set_content(mg.steps(root)._repr_html_())
    player = page.frame_locator("iframe")
    for i, label in enumerate(labels):
        expect(player.locator("#title")).to_have_text(f"Take the input {label}")
        assert texts(player, f"n{i}-title") == [label]
        player.locator("#next").click()
    assert player.locator("img").count() == 0


def two_players_keep_to_themselves(page):
    first, second = (page.frame_locator(f"iframe[title$='{name}']") for name in "ef")
    first.locator("#next").click()
    for _ in range(6):
        page.keyboard.press("ArrowRight")
    expect(first.locator("#n1-grad")).to_have_text("5")
    expect(second.locator("#place")).to_have_text("Forward 1 of 8")
    second.locator("#practice").click()
    page.keyboard.type("2")
    page.keyboard.press("Enter")
    expect(second.locator("#feedback")).to_have_text("Right.")
    expect(first.locator("#place")).to_have_text("Backward 3 of 5")
    expect(page.locator("img[alt^=Backpropagation]").first).to_be_hidden()


def notebook(cells, outputs=False):
    nbformat = pytest.importorskip("nbformat", reason="nbformat is not installed")
    kernel = {"name": "python3", "display_name": "Python 3"}
    book = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
    book.cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
    for cell in book.cells if outputs else ():
        data = {"text/html": eval(cell.source.splitlines()[-1])._repr_html_()}
        cell.outputs = [nbformat.v4.new_output("display_data", data)]
    return book


def test_in_nbconverts_html(page, tmp_path):
    nbconvert = pytest.importorskip("nbconvert", reason="nbconvert is not installed")
    exporter = nbconvert.HTMLExporter(mathjax_url="", require_js_url="", mermaid_js_url="")
    html, _ = exporter.from_notebook_node(notebook(CELLS[:2], outputs=True))
    (tmp_path / "book.html").write_text(html, encoding="utf-8")
    page.route("http*://**", lambda route: route.abort())
    page.goto((tmp_path / "book.html").as_uri())
    two_players_keep_to_themselves(page)


@pytest.fixture
def lab(browser, tmp_path):
    """The address of a notebook in a JupyterLab on loopback. Its first output is not trusted."""
    pytest.importorskip("jupyterlab", reason="JupyterLab is not installed")
    book = notebook(CELLS)
    book.cells[0] = notebook(CELLS[:1], outputs=True).cells[0]
    (tmp_path / "book.ipynb").write_text(json.dumps(book), encoding="utf-8")
    folders = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = [
        "--no-browser",
        "--ip=127.0.0.1",
        "--port=0",
        "--allow-root",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(folders, str(tmp_path / "jupyter")),
    )
    try:
        deadline = time.monotonic() + 60
        while not list(tmp_path.glob("jupyter/jpserver-*-open.html")):
            assert server.poll() is None, "JupyterLab stopped"
            assert time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.1)
        info = json.loads(next(tmp_path.glob("jupyter/jpserver-*.json")).read_text())
        yield f"{info['url']}lab/tree/book.ipynb?token={info['token']}"
    finally:
        server.terminate()
        server.wait()


def test_in_a_live_jupyterlab(page, lab):
    page.set_viewport_size({"width": 1300, "height": 2200})
    page.goto(lab)
    still = page.locator("img[alt^=Backpropagation]")
    expect(still).to_be_visible(timeout=60_000)
    assert still.evaluate("image => image.naturalWidth") > 100
    assert page.locator("iframe[srcdoc]").count() == 0

    page.get_by_text("| Idle").wait_for(timeout=60_000)
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells')")
    two_players_keep_to_themselves(page)
    solution = page.locator(".jp-OutputArea .jp-RenderedMarkdown")
    expect(solution.locator("mjx-container").first).to_be_visible(timeout=30_000)
    assert solution.locator("mjx-merror").count() == 0
    given = "".join(solution.locator("p").first.locator("math").all_text_contents())
    assert "".join(given.split()) == "</script>=2a_b&50%=3权重$|∗=4"
