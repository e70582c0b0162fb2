"""Every example in the README and the manual runs, and every link leads somewhere."""

import doctest
import importlib.util
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import pytest

import microgrid as mg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("notebooks/*.md")]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
WITH_CODE = [page for page in PAGES if "```python" in page.read_text("utf-8")]
COMMANDS = {
    page: lines
    for page in PAGES
    if (
        lines := [
            line
            for language, code in BLOCK.findall(page.read_text("utf-8"))
            for line in code.splitlines()
            if language == "sh" and line.startswith("microgrid ")
        ]
    )
}


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", WITH_CODE, ids=page_name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    scope = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language != "python":
            continue
        peers = re.findall(r"import (torch|jax)\b", code)
        if not all(map(importlib.util.find_spec, peers)):
            continue
        if ">>>" not in code:
            exec(compile(code, page.name, "exec"), scope)
            continue
        session = doctest.DocTestParser().get_doctest(code, scope, page.name, page.name, 0)
        runner = doctest.DocTestRunner(optionflags=LENIENT, verbose=False)
        assert runner.run(session, clear_globs=False).failed == 0
        scope = session.globs


@pytest.mark.parametrize("page", COMMANDS, ids=page_name)
def test_command_examples(page, tmp_path):
    for line in COMMANDS[page]:
        command = [sys.executable, "-m", *shlex.split(line, comments=True)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links(page):
    prose = re.sub(r"`.*?`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize("module", [mg, mg.nn, mg.optim, mg.plot], ids=lambda m: m.__name__)
def test_the_reference_lists_every_public_name(module):
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


def test_importing_loads_no_heavy_library():
    script = "import sys, microgrid; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "microgrid.engine" in loaded
    assert not {"matplotlib", "pygraphviz", "llvmlite", "IPython"} & set(loaded)
