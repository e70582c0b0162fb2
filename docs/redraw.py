"""Redraw the manual's pictures by running its examples: `make pictures`.

A page shows `images/NAME.svg` or `.png` where its code saves a file of that name. Where the code
saves `NAME.html`, the picture is a screenshot of it.
"""

import contextlib
import doctest
import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import matplotlib
from PIL import Image

DOCS = Path(__file__).parent
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
CELL = 848  # pixels across


def run_examples(page):
    """Run a page's Python and its `microgrid` commands in the current folder, and check them."""
    matplotlib.use("agg")
    scope = {"__name__": "__main__"}
    for number, (language, code) in enumerate(BLOCK.findall(page.read_text("utf-8"))):
        peers = re.findall(r"import (torch|jax)\b", code)
        if not all(map(importlib.util.find_spec, peers)):
            return False
        if language == "sh":
            _run_commands(code)
        elif language == "python" and ">>>" in code:
            scope = _run_session(code, scope, page.name)
        elif language == "python":
            _run_script(code, scope, f"example_{number}.py")
    return True


def _run_commands(code):
    for line in code.splitlines():
        if line.startswith("microgrid ") and not line.startswith("microgrid play"):
            command = [sys.executable, "-m", *shlex.split(line, comments=True)]
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"


def _run_session(code, scope, name):
    session = doctest.DocTestParser().get_doctest(code, scope, name, name, 0)
    lenient = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner = doctest.DocTestRunner(optionflags=lenient, verbose=False)
    assert runner.run(session, clear_globs=False).failed == 0
    return session.globs


def _run_script(code, scope, name):
    """The code goes into a file, where `record` can read its lines. Its tests are run too."""
    if named := re.match(r"# (\w+\.py)\n", code):
        name = named[1]
    path = Path(name).resolve()
    path.write_text(code, "utf-8")
    exec(compile(code, path, "exec"), scope)
    for test in re.findall(r"^def (test_\w+)\(\)", code, re.MULTILINE):
        scope[test]()


def shown_by(page):
    """The paths, within `images`, of the pictures on a page."""
    return re.findall(r"\]\((?:\.\./|docs/)?images/([^)]+)\)", page.read_text("utf-8"))


def made_for(picture):
    """The first file that the examples saved for this picture, or None."""
    names = Path(picture).name, Path(picture).with_suffix(".html").name
    paths = (path for name in names for path in Path().rglob(name))
    return min(paths, key=lambda path: path.stat().st_mtime_ns, default=None)


def screenshot(browser, address, picture, width=CELL, ready="body", steps=0):
    page = browser.new_page(viewport={"width": width, "height": 640})
    page.goto(address)
    page.wait_for_selector(ready)
    for _ in range(steps):
        page.get_by_role("button", name="Next").click()
    page.wait_for_timeout(700)
    page.screenshot(path=picture)


def screenshot_playground(browser, picture):
    command = [sys.executable, "-m", "microgrid", "play", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+", server.stdout.readline())[0]
            screenshot(browser, address, picture, width=1200, ready="svg .node")
        finally:
            server.terminate()


def redraw(page, browser):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        assert run_examples(page), f"{page.name} needs PyTorch or JAX"
        for name in shown_by(page):
            picture, made = DOCS / "images" / name, made_for(name)
            if name == "playground.png":
                screenshot_playground(browser, picture)
            elif made is None:
                continue  # another page makes it
            elif made.suffix == ".html":
                steps = 10 if name == "player.png" else 0
                screenshot(browser, made.resolve().as_uri(), picture, steps=steps)
            else:
                shutil.copy(made, picture)
            if picture.suffix == ".png":
                Image.open(picture).convert("RGB").quantize(128).save(picture, optimize=True)


if __name__ == "__main__":
    from playwright.sync_api import sync_playwright

    pages = [Path(name).resolve() for name in sys.argv[1:]] or sorted(DOCS.rglob("*.md"))
    with sync_playwright() as driver:
        chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for page in filter(shown_by, pages):
            redraw(page, chromium)
