"""Every example in the README and the manual runs, and every link leads somewhere."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import microgrid as mg

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("notebooks/*.md")]
redraw = runpy.run_path(ROOT / "docs/redraw.py")
BLOCK = redraw["BLOCK"]
WITH_CODE = [page for page in PAGES if re.search("```(python|sh)", page.read_text("utf-8"))]


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.filterwarnings("error:this function runs on the engine")
@pytest.mark.parametrize("page", WITH_CODE, ids=page_name)
def test_examples_run_and_make_the_pictures_beside_them(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not redraw["run_examples"](page):
        pytest.skip("the rest of the page needs PyTorch or JAX")
    if page.name != "README.md":  # those borrow their pictures
        pictures = set(redraw["shown_by"](page)) - {"playground.png"}
        assert [name for name in pictures if redraw["made_for"](name) is None] == []


def test_every_picture_is_shown_and_small():
    shown = {name for page in PAGES for name in redraw["shown_by"](page)}
    images = ROOT / "docs/images"
    sizes = {x.relative_to(images).as_posix(): x.stat().st_size for x in images.rglob("*.*")}
    assert sizes.keys() == shown
    assert max(sizes.values()) < 200_000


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
    reference = (ROOT / "docs/reference/api.md").read_text("utf-8")
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", reference)] == []


@pytest.mark.parametrize("module", [mg, mg.nn, mg.optim, mg.plot], ids=lambda m: m.__name__)
def test_every_public_name_has_an_example(module):
    public = {name: getattr(module, name) for name in module.__all__}
    docstrings = {name: x.__doc__ or "" for name, x in public.items() if callable(x)}
    assert [name for name, text in docstrings.items() if ">>>" not in text] == []


def test_importing_loads_no_heavy_library():
    script = "import sys, microgrid; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "microgrid.engine" in loaded
    assert not {"matplotlib", "pygraphviz", "llvmlite", "IPython"} & set(loaded)
