"""The player in a real browser: as a saved file, in nbconvert's HTML and in a live JupyterLab."""

import base64
import gzip
import io
import json
import math
import os
import re
import subprocess
import sys
import time

import pytest
from PIL import Image

import microgrid as mg
from microgrid import examples
from microgrid.lessons.derivation import Derivation
from microgrid.lessons.narration import narrate
from microgrid.pictures.style import Style
from microgrid.player import assets
from microgrid.player.data import numbers_json
from microgrid.scene.levels import build_scene
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.writer import Writer

playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
expect = playwright.expect

SMALL_EXAMPLES = sorted(set(examples.__all__) - {"GPT", "gpt"})
SIDES = (("x", "width"), ("y", "height"))
CELLS = [
    "import microgrid as mg\nmg.steps(mg.examples.shared_input())",
    "mg.steps(mg.examples.max_gate())",
    "mg.explain(mg.Value(2, '</script>') * mg.Value(3, 'a_b & 50%') * mg.Value(4, '权重 $|*'))",
]


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1200, "height": 800})
    yield page
    page.close()


@pytest.fixture
def show(page, self_contained, tmp_path):
    """Open a graph's saved player."""

    def show(root, **options):
        page.goto(mg.steps(root, **options).save(tmp_path / "player.html").as_uri())
        expect(page.locator("#place")).to_contain_text("Forward 1 of")

    return show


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
    assert texts(page, "title", "n0-value", "n1-value", "n3-value") == ["Compute c", "2", "1", "?"]
    page.click("#next")
    assert texts(page, "place", "n3-value", "n1-grad") == ["Forward 2 of 3", "2", "?"]
    page.fill("#slider", "4")
    assert texts(page, "place", "n0-grad", "n1-grad") == ["Backward 2 of 3", "?", "3 + …"]
    assert page.locator(".active").evaluate_all("all => all.map(x => x.id).sort()") == ["e2", "n3"]
    assert page.locator(".visited .badge").all_text_contents() in (["1", "2"], ["2", "1"])
    page.keyboard.press("ArrowRight")
    assert texts(page, "place", "n0-grad", "n1-grad") == ["Backward 3 of 3", "2", "5"]
    assert "3+2=5 (path 2 of 2)" in page.text_content("#working")
    page.click("#previous")
    assert texts(page, "n1-grad") == ["3 + …"]
    page.click("#n4")
    assert texts(page, "place") == ["Backward 1 of 3"]


def test_play_runs_to_the_end_and_can_be_paused(page, show):
    page.clock.install()
    show(examples.shared_input())
    page.click("#play")
    page.clock.run_for(2000)
    page.click("#play")
    (paused_at,) = texts(page, "place")
    page.clock.run_for(60_000)
    assert texts(page, "place") == [paused_at] != ["Forward 1 of 3"]
    page.click("#play")
    page.clock.run_for(60_000)
    assert texts(page, "place", "play") == ["Backward 3 of 3", "Play"]


def test_a_lone_leaf_still_has_its_two_steps(page, show):
    show(mg.Value(3, "x"))
    page.click("#next")
    assert texts(page, "place", "n0-value", "n0-grad") == ["Backward 1 of 1", "3", "1"]


def test_dashes_travel_against_the_arrows_in_the_backward_pass_only(page, show):
    show(examples.shared_input())
    ends = "document.getAnimations().map(x => x.effect.getKeyframes().at(-1).strokeDashoffset)"
    assert page.evaluate(ends) == []
    page.keyboard.press("End")
    assert page.evaluate(ends) == ["9px", "9px"]  # a growing offset pulls dashes to the start


def test_all_that_a_line_says_is_in_its_mathml(page):
    W, x = mg.variables(W=[[i - j / 3 for j in range(8)] for i in range(7)], x=[0.1] * 8)
    roots = [(W @ x).tanh().named("h").sum(), *(getattr(examples, x)() for x in SMALL_EXAMPLES)]
    visits = [x for root in roots for x in mg.steps(root)._visits]
    lines = [line for visit in visits for move in visit.moves for line in move.lines]
    page.set_content("".join(f"<p>{MathMLWriter().line(line)}</p>" for line in lines))
    hidden = """all => all.flatMap(x => [...x.childNodes])
        .filter(x => x.nodeType === Node.TEXT_NODE).map(x => x.data)"""
    assert page.locator("math, math :not(mi, mn, mo, mtext)").evaluate_all(hidden) == []
    for line, shown in zip(lines, page.locator("p").all_text_contents(), strict=True):
        for number in re.findall(r"\d+\.\d+", Writer().line(line)):
            assert number in shown


def overlap(a, b):
    return all(a[x] < b[x] + b[size] and b[x] < a[x] + a[size] for x, size in SIDES)


@pytest.mark.parametrize("name", SMALL_EXAMPLES)
def test_on_a_laptop_nothing_is_hidden(page, show, name):
    page.set_viewport_size({"width": 1366, "height": 650})
    show(getattr(examples, name)())
    overflows = "x => x.scrollHeight > x.clientHeight || x.scrollWidth > x.clientWidth"
    for _ in range(int(page.get_attribute("#slider", "max")) + 1):
        assert not any(
            page.locator("#picture, #board").evaluate_all(f"all => all.map({overflows})")
        )
        page.keyboard.press("ArrowRight")
    boxes = "all => all.map(x => x.getBoundingClientRect().toJSON())"
    discs, heads = (page.locator(x).evaluate_all(boxes) for x in (".badge circle", ".edge polygon"))
    assert discs
    assert not any(overlap(disc, head) for disc in discs for head in heads)


def test_on_a_phone_what_a_step_found_is_in_view(page, show):
    page.set_viewport_size({"width": 375, "height": 667})
    show(examples.sigmoid())
    in_view = """all => all.map(x => {
        const [a, b] = [x, x.closest("#picture")].map(y => y.getBoundingClientRect());
        return a.left >= b.left && a.right <= b.right && a.top >= b.top && a.bottom <= b.bottom;
    })"""
    for _ in range(int(page.get_attribute("#slider", "max")) + 1):
        assert set(page.locator(".fresh").evaluate_all(in_view)) == {True}
        page.keyboard.press("ArrowRight")
    page.click("#practice")
    for target in (
        page.locator("button, #slider, #answer, #controls label").filter(visible=True).all()
    ):
        size = target.bounding_box()
        assert min(size["width"], size["height"]) >= 44


def test_the_theme_follows_the_system(page, show):
    show(examples.shared_input())
    for theme, is_light in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=theme)
        shot = Image.open(io.BytesIO(page.screenshot())).convert("L")
        assert (shot.getpixel((3, 3)) > 128) == (shot.getpixel((3, 797)) > 128) == is_light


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
    page.fill("#slider", "140")
    expect(page.locator(".node.active")).to_be_in_viewport()
    page.keyboard.press("End")
    assert texts(page, "n0-grad") == ["151"]


def test_practice_has_a_tally_and_an_end_and_survives_a_reload(page, show):
    show(examples.shared_input())
    page.keyboard.press("End")
    page.click("#practice")
    assert texts(page, "place", "n2-grad") == ["Backward 1 of 3", "?"]
    for typed in ("7", "2"):  # the second replaces the first
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
    assert texts(page, "feedback", "n2-grad") == ["Right.", "2"]
    page.fill("#answer", "3")
    page.click("#next")
    assert texts(page, "feedback", "tally") == ["Right.", "2 of 5 right"]
    page.click("#next")
    page.fill("#answer", "8")
    page.click("#play")
    assert page.get_attribute("#feedback", "class") == "wrong"
    page.reload()
    expect(page.locator("#place")).to_have_text("Backward 2 of 3")
    page.click("#reveal")
    page.click("#next")
    assert [answer(page, typed)[0] for typed in ("2(1)", "3 + 2*1")] == ["right", "right"]
    assert texts(page, "summary") == [
        "Finished, with 4 of 5 right: 3 right first time, 1 right after a hint, 1 shown."
    ]
    page.click("#again")
    assert texts(page, "place", "tally") == ["Backward 1 of 3", "0 of 5 right"]


def test_practice_works_by_keyboard_alone_at_phone_width(page, show):
    page.set_viewport_size({"width": 360, "height": 640})
    show(examples.shared_input())
    for key in [*["Tab"] * 6, "Space"]:
        page.keyboard.press(key)
    for typed in ["2", "3", "", "3", "", "2", "5"]:  # after the last answer, Enter is Next
        page.keyboard.type(typed)
        page.keyboard.press("Enter")
    assert texts(page, "place", "n1-grad", "feedback") == ["Backward 3 of 3", "5", "Right."]
    for name in ("previous", "next", "slider", "practice", "feedback", "summary"):
        expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.95)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_another_page_mounts_it_and_feeds_it_new_numbers(page):
    def numbers_at(a, told):
        x, y = mg.variables(x=a, y=2)
        derivation = Derivation(build_scene((x * y).named("f"), worked=True))
        return numbers_json(derivation.scene, narrate(derivation, 3), Style(), told)

    page.expose_function("describe", lambda index: numbers_at(7, [index])["steps"][index])
    host = "window.player = new Player(document.querySelector('.player'), { describe });"
    page.set_content(
        f"<style>{assets.style()}</style><div class=player style=height:600px>{assets.markup()}"
        f"</div><script type=module>{assets.script(host)}</script>"
    )
    x, y = mg.variables(x=3, y=2)
    drawing = mg.draw((x * y).named("f")).svg
    page.evaluate("scene => player.load(scene)", {"drawing": drawing} | numbers_at(3, None))
    box = page.query_selector("#n2")
    page.evaluate("numbers => player.update(numbers)", numbers_at(7, [0]))
    assert texts(page, "n0-value", "n2-value", "working") == ["7", "14", "f=x·y=7×2=14"]
    assert box.evaluate("box => box.isConnected")
    page.click("#next")
    expect(page.locator("#working")).to_contain_text("∂f∂y=x=7")


def nested():
    @mg.gate
    def square(x):
        return (x * x).named("s") + 1

    @mg.gate
    def outer(x, y):
        return square(x * y).named("q").tanh() * y

    x, y = mg.variables(x=0.5, y=2)
    return (outer(x, y).named("</script>") * 3).named("f")


def trail(page):
    return page.locator("#trail button").all_text_contents()


def test_a_click_opens_a_box_and_the_trail_leads_back(page, show):
    show(nested(), detail="blocks")
    for name in ("</script>", "q"):
        page.locator(".opens").filter(has_text=f"{name} =").click()
        expect(page.locator("#trail button").last).to_have_text(name)
    page.reload()
    expect(page.locator("#trail button")).to_have_text(["Top", "</script>", "q"])
    page.keyboard.press("End")
    slope = 3 * 2 * (1 - math.tanh(2) ** 2) * 2 * 1  # of f by the input of square, which is 1
    assert texts(page, "n0-grad") == [f"{slope:.3g}"]
    page.get_by_role("button", name="Top").click()
    assert trail(page) == ["Top"]
    expect(page.locator("#title")).to_contain_text("Compute </script>")


def test_stepping_into_a_box_comes_out_at_the_next_one(page, show):
    show(nested(), detail="blocks")
    page.click("#into")
    expect(page.locator("#place")).to_have_text("Forward 1 of 3")
    for _ in range(3):
        assert len(trail(page)) == 2
        page.click("#next")
    assert (trail(page), texts(page, "title")) == (["Top"], ["Compute f"])
    page.keyboard.press("End")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#place")).to_have_text("Backward 1 of 3")
    page.keyboard.press("ArrowUp")
    assert texts(page, "place") == ["Backward 2 of 2"]


def scenes_in(html):
    return json.loads(gzip.decompress(base64.b64decode(re.search('text/plain">(.*?)<', html)[1])))


def test_in_a_large_page_two_levels_open_and_a_box_has_its_sign_only_if_it_opens():
    root = examples.gpt()
    scenes = scenes_in(mg.steps(root).html)
    for scene in scenes.values():
        assert set(re.findall(r'id="(n\d+)-opens"', scene["drawing"])) == set(scene["opens"])
        assert scene["drawing"].count("⊞") == len(scene["opens"])
        assert all(entry["key"] in scenes for entry in scene["opens"].values())
    for box in (x for x in mg.draw(root).scene.boxes if x.inside):
        scene, key = box.inside(), f"/{box.id}"
        assert set(scenes[key]["opens"]) == {x.id for x in scene.boxes if x.inside}
        while (first := next(x for x in scene.boxes if x.kind in ("block", "op"))).inside:
            scene, key = first.inside(), f"{key}/{first.id}"
            assert key in scenes
        assert first.kind == "op"
    assert len(scenes) < 80


def test_a_small_graph_opens_everywhere():
    def keys(scene, key):
        closed = (x for x in scene.boxes if x.inside)
        return {key}.union(*(keys(x.inside(), f"{key}/{x.id}") for x in closed))

    root = examples.rnn()
    expected = keys(mg.draw(root).scene, "")
    assert max(key.count("/") for key in expected) > 2
    assert set(scenes_in(mg.steps(root).html)) == expected


def test_a_heat_map_is_unpacked_as_it_was_drawn(page, show):
    W, x = mg.variables(W=[[i - j / 3 for j in range(9)] for i in range(7)], x=[0.1] * 9)
    root = (W @ x).named("z").sum()
    patches = """all => {
        const first = all[0].getBBox();
        return all.map(x => [x.getAttribute("fill"), x.getBBox()]).map(([fill, box]) =>
            [fill, ...[box.x - first.x, box.y - first.y, box.width, box.height].map(Math.round)]);
    }"""
    show(root)
    played = page.locator("[id^=n0-value-patch]").evaluate_all(patches)
    page.set_content(mg.draw(root).svg)
    assert played == page.locator("[id^=n0-value-patch]").evaluate_all(patches)
    assert len(played) == 7 * 9


def test_a_heat_map_inside_a_box_has_every_patch(page, show):
    W, x = mg.variables(W=[[i - j / 3 for j in range(9)] for i in range(7)], x=[0.1] * 9)
    root = mg.gate(lambda W, x: (W @ x).named("z").tanh().named("h"))(W, x).named("y").sum()
    patches = """all => all.map(x => [x.getBBox(), all[0].getBBox()]).map(([box, first]) =>
        [box.x - first.x, box.y - first.y, box.width, box.height].map(Math.round))"""
    show(root)
    at_the_top = page.locator("[id^=n0-value-patch]").evaluate_all(patches)
    page.click("#into")
    expect(page.locator("#trail button")).to_have_count(2)
    assert page.locator("[id^=n0-value-patch]").evaluate_all(patches) == at_the_top
    assert len(at_the_top) == 7 * 9


def test_the_gpt_fits_a_notebooks_window_and_opens_to_one_product(page):
    page.set_viewport_size({"width": 848, "height": 720})
    page.set_content(mg.steps(examples.gpt())._repr_html_())
    assert page.locator("iframe").bounding_box()["height"] < 600  # JupyterLab's bars take 120
    player = page.frame_locator("iframe")
    text_size = "svg => 16 * svg.getBoundingClientRect().width / svg.width.baseVal.value"
    for depth, title in enumerate(("attention", "Q =", "Q₀₀ ="), 2):
        player.locator(".opens").filter(has_text=title).click()
        expect(player.locator("#trail button")).to_have_count(depth)
        player.locator("#picture").press("End")
        assert player.locator("#picture svg").evaluate(text_size) >= 11
        expect(player.locator("#next")).to_be_in_viewport(ratio=1)
    expect(player.locator("#picture")).to_contain_text("× Wq[0][0]")


def test_labels_stay_text(page):
    labels = ["</script>", "a_b & 50%", "权重", "<!--<script>", "'\"&amp;$data", "<img src=x>"]
    root = mg.sum(mg.Value(1, label) for label in labels).named(labels[-1] + "</title>")
    page.set_content(mg.steps(root)._repr_html_())
    player = page.frame_locator("iframe")
    expect(player.locator("#title")).to_have_text(f"Compute {root.label}")
    player.locator("#practice").click()
    for i, label in enumerate(labels):
        expect(player.locator("#prompt")).to_contain_text(label)
        assert texts(player, f"n{i}-title") == [label]
        player.locator("#reveal").click()
    assert player.locator("img").count() == 0


def two_players_keep_to_themselves(page):
    first, second = (page.frame_locator(f"iframe[title$='{name}']") for name in "ef")
    first.locator("#next").click()
    for _ in range(6):
        page.keyboard.press("ArrowRight")
    expect(first.locator("#n1-grad")).to_have_text("5")
    expect(second.locator("#place")).to_have_text("Forward 1 of 4")
    second.locator("#practice").click()
    page.keyboard.type("2")
    page.keyboard.press("Enter")
    expect(second.locator("#feedback")).to_have_text("Right.")
    expect(first.locator("#place")).to_have_text("Backward 3 of 3")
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
    page.reload()
    expect(page.frame_locator("iframe[title$=f]").locator("#tally")).to_have_text("1 of 7 right")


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
