"""The playground in Chromium, in both builds: from an event to the page laid out anew."""

import contextlib
import functools
import gzip
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import duration, heading, report
from playwright.sync_api import sync_playwright

from microgrid.playground.server import Server

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
FORMULAS = [
    "f = (x + σ(y)) / (σ(x) + (x + y)^2)",
    "p = σ(wx + b); L = −y log(p) − (1 − y) log(1 − p)",
    "f = sin(ab + c) exp(−d^2/2) + log(1 + a^2 + b^2) / sqrt(c + d) − tanh(a − b) cos(cd) + ad",
]
ARRAYS = "Attention"

# Each event waits for the answer to the last, and for the browser's own layout of it.
TIMES = """async ([selector, values]) => {
  const [input, times] = [document.querySelector(selector), []];
  for (const value of values) {
    await new Promise(requestAnimationFrame);
    await new Promise((resume) => setTimeout(resume));
    const start = performance.now();
    input.value = value;
    input.dispatchEvent(new Event("input"));
    await new Promise((done) => new MutationObserver((_, observer) => {
      if (document.body.ariaBusy === "false") done(observer.disconnect());
    }).observe(document.body, { attributes: true }));
    document.body.offsetHeight;
    times.push((performance.now() - start) / 1000);
    if (!document.getElementById("error").hidden) throw new Error(`no picture at ${value}`);
  }
  return times;
}"""
MILESTONES = """new MutationObserver(() => {
  if (document.querySelector("#picture svg")) window.shown ??= performance.now() / 1000;
  if (document.body?.ariaBusy === "false") window.live ??= performance.now() / 1000;
}).observe(document, { subtree: true, childList: true, attributes: true })"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def opened(browser, url):
    """In a new context, so with an empty cache."""
    page = browser.new_page(viewport={"width": 1366, "height": 650})
    page.add_init_script(MILESTONES)
    page.goto(url)
    page.wait_for_selector("body[aria-busy=false]")
    return page


def report_times(work, page, selector, rounds, target):
    """The median of the best round."""
    best = min(statistics.median(page.evaluate(TIMES, [selector, values])) for values in rounds)
    boxes = page.locator("#picture .node").count()
    report(f"{work}, {boxes} boxes", duration(best), duration(target), best <= target)


def time_changes(build, page):
    drags = [[(5 + 6 * i + turn) / 100 for i in range(15)] for turn in range(3)]
    slider = ".in-hand [type=range]"
    for formula in FORMULAS:
        edits = [[f"{formula} + {10 * turn + i}" for i in range(1, 6)] for turn in range(3)]
        report_times(f"{build}: a formula edit", page, "#formula", edits, 0.1)
        report_times(f"{build}: a slider move", page, slider, drags, 0.016)
    page.select_option("#gallery", ARRAYS)
    page.wait_for_selector("body[aria-busy=false]")
    report_times(f"{build}: a slider move in attention", page, slider, drags, 0.016)
    page.close()


def time_start(browser, url):
    starts = []
    for _ in range(3):
        page = opened(browser, url)
        starts.append(page.evaluate("[shown, live]"))
        page.close()
    shown, live = map(min, zip(*starts))
    report("The site: an example on screen", duration(shown), "0.5 s", shown <= 0.5)
    report("The site: live", duration(live), "5 s", live <= 5)


def main():
    with tempfile.TemporaryDirectory() as site, sync_playwright() as driver:
        build = Path(__file__).parent.parent / "site/build.py"
        subprocess.run([sys.executable, build, site], check=True, stdout=subprocess.DEVNULL)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        heading("The playground")
        with serving(Server()) as url:
            time_changes("`microgrid play`", opened(browser, url))
        handler = functools.partial(QuietHandler, directory=site)
        with serving(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as url:
            time_changes("The site", opened(browser, url))
            time_start(browser, url)
        files = [path for path in Path(site).rglob("*") if path.is_file()]
        megabytes = sum(len(gzip.compress(path.read_bytes(), 6)) for path in files) / 1e6
        report("The site: gzipped", f"{megabytes:.3g} MB", "10 MB", megabytes <= 10)


if __name__ == "__main__":
    main()
