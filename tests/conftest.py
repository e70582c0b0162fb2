import gc
import shutil
import signal
import sys

import pytest
from hypothesis import settings

from microgrid import custom_ops

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C, and the tests that send it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Run the browser's tests first, so that one worker takes them all and builds the site once."""
    items.sort(key=lambda item: "browser" not in item.fixturenames)


def pytest_collection_finish():
    """Spare the garbage collector from searching the libraries and large graphs again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def leave_nothing_behind():
    """No test sees the ops that another defined, or its open figures."""
    before = dict(custom_ops.DEFINED)
    yield
    custom_ops.DEFINED.clear()
    custom_ops.DEFINED.update(before)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("there is no chromium on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[*OFFLINE, "--disable-gpu"])


@pytest.fixture
def self_contained(page):
    """The module's `page` must raise no error and fetch nothing."""
    trouble = []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("request", lambda request: request.url.endswith(".html") or trouble.append(request))
    yield
    assert not trouble
