"""The course runs, and is stored fit to read."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import nbconvert
import nbformat
import pytest
from nbclient.exceptions import CellExecutionError
from nbformat import v4

FOLDER = Path(__file__).parent.parent / "notebooks"
refresh = runpy.run_path(str(FOLDER / "refresh.py"))
each_notebook = pytest.mark.parametrize("path", refresh["NOTEBOOKS"], ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def pictures(notebook):
    shown = [output.get("data", {}) for output in outputs(notebook)]
    return sum("image/png" in data or "<img" in data.get("text/html", "") for data in shown)


def links(markdown):
    return re.findall(r"\]\(([^)#]+)", markdown)


@each_notebook
def test_a_notebook_runs_in_a_fresh_kernel(path):
    assert pictures(refresh["execute"](path)) == pictures(nbformat.read(path, 4)) > 0


@each_notebook
def test_a_notebook_is_stored_after_one_clean_run(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not any("execution" in cell.metadata for cell in cells)  # its timestamps
    for output in outputs(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r" at 0x|<Axes|site-packages", text)
    assert path.stat().st_size < 1_000_000


@each_notebook
def test_a_notebook_has_exercises_and_its_links_lead_somewhere(path):
    cells = nbformat.read(path, 4).cells
    prose = "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    assert prose.startswith(f"# {int(path.name[:2])}. ")
    assert "\n## Exercises" in prose
    assert [link for link in links(prose) if not (FOLDER / link).exists()] == []


def test_the_index_lists_the_course_in_order():
    index = (FOLDER / "README.md").read_text("utf-8")
    assert links(index) == [path.name for path in refresh["NOTEBOOKS"]]


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    """A notebook that shows a wide picture and a player."""
    sources = ["import microgrid as mg; f = mg.examples.network(); mg.draw(f)", "mg.steps(f)"]
    path = tmp_path_factory.mktemp("lesson") / "lesson.ipynb"
    nbformat.write(v4.new_notebook(cells=list(map(v4.new_code_cell, sources))), path)
    return refresh["execute"](path)


def test_a_wide_picture_fits_jupyterlabs_cell(lesson):
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    shown = outputs(lesson)[0].data["text/html"]  # of all types, JupyterLab takes this first
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.set_content(f'<div style="width: 848px">{shown}</div>')
        width, natural = page.locator("img").evaluate("img => [img.width, img.naturalWidth]")
    assert width == 848 < natural


def test_a_picture_and_a_player_export_to_latex_as_pngs(lesson, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no Inkscape
    latex, resources = nbconvert.LatexExporter().from_notebook_node(lesson)
    included = re.findall(r"\\adjustimage\{.*\}\{(.*)\}", latex)
    assert [resources["outputs"][name][1:4] for name in included] == [b"PNG", b"PNG"]
    assert ".save(path)" not in latex


def test_refresh_stores_outputs_but_never_a_failed_run(tmp_path):
    good, bad = tmp_path / "good.ipynb", tmp_path / "bad.ipynb"
    for path, code in {good: "import sys; print(sys.prefix)", bad: "1 / 0"}.items():
        nbformat.write(v4.new_notebook(cells=[v4.new_code_cell(code)]), path)
    before = bad.read_bytes()
    with pytest.raises(CellExecutionError, match="ZeroDivisionError"):
        refresh["main"]([good, bad])
    assert outputs(nbformat.read(good, 4))[0].text.strip() == sys.prefix
    assert bad.read_bytes() == before
