"""The course runs, and is stored fit to read."""

import dis
import importlib
import inspect
import re
import runpy
import shutil
import sys
from collections import Counter
from pathlib import Path

import nbconvert
import nbformat
import numpy as np
import pytest
from nbclient.exceptions import CellExecutionError
from nbformat import v4

import microgrid as mg

FOLDER = Path(__file__).parents[2] / "notebooks"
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
    return re.findall(r"\]\((?!https:)([^)#]+)", re.sub(r"(?s)```.*?```", "", markdown))


def prose(notebook):
    return "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def solutions(notebook):
    return re.findall(r"<summary>Answer</summary>.*?```python\n(.*?)```", prose(notebook), re.S)


def exercises_checked(source):
    return re.findall(r'\bcheck\(\s*"([\d.]+)"', source)


def printed(cell):
    return "".join(output.text for output in cell.outputs if output.get("name") == "stdout")


def result(cell):
    data = [output.get("data", {}) for output in cell.outputs]
    return printed(cell), [(each.get("text/plain"), each.get("image/png")) for each in data]


def check_and_spoil(exercise, **answers):
    """Runs in the kernel. It checks the answers, and then again with each in turn made wrong."""
    import numpy as np
    from checks import check

    def spoil(answer):
        if isinstance(answer, type):  # an engine
            return type("Spoilt", (answer,), {"backward": lambda self: None})
        if callable(answer):
            return lambda *arguments: spoil(answer(*arguments))
        if isinstance(answer, list | tuple):
            return type(answer)(map(spoil, answer))
        if isinstance(answer, bool | np.bool_):
            return not answer
        return "neither" if isinstance(answer, str) else 10 * answer + 7

    check(exercise, **answers)
    for name, answer in answers.items():
        check(exercise, **answers | {name: spoil(answer)})


@each_notebook
def test_a_student_runs_a_notebook_solves_it_and_runs_each_cell_again(path):
    stored = nbformat.read(path, 4)
    if any("import torch" in cell.source for cell in code_cells(stored)):
        pytest.importorskip("torch", reason="PyTorch is not installed (the torch extra)")
    first = [v4.new_code_cell(cell.source) for cell in code_cells(stored)]
    spoiler = v4.new_code_cell(inspect.getsource(check_and_spoil))
    solved = [
        v4.new_code_cell(re.sub(r"\bcheck\(", "check_and_spoil(", source))
        for source in solutions(stored)
    ]
    second = [v4.new_code_cell(cell.source) for cell in first]
    # Going back up, each cell meets all that the later cells and the solutions have done.
    run = refresh["execute"](v4.new_notebook(cells=[*first, spoiler, *solved, *reversed(second)]))
    first, solved = run.cells[: len(first)], run.cells[len(first) + 1 : -len(second)]
    second = reversed(run.cells[-len(second) :])

    for before, after in zip(first, second):
        if "timeit." not in before.source:
            assert result(after) == result(before), before.source
        if exercises_checked(before.source):
            assert re.search("^(✗|Still to answer)", printed(before), re.M), before.source
    for cell in solved:
        right, *spoilt = re.findall("^[✓✗].*", printed(cell), re.M)
        assert right == "✓ Right.", cell.source
        assert spoilt and all(re.match(r"✗ \w+:( \S+){4}", line) for line in spoilt), cell.source
    assert pictures(v4.new_notebook(cells=first)) == pictures(stored) > 0


def names_used(code, *opnames):
    return {step.argval for step in dis.get_instructions(code) if step.opname in opnames}


def globals_read(code):
    inner = [globals_read(each) for each in code.co_consts if inspect.iscode(each)]
    return names_used(code, "LOAD_NAME", "LOAD_GLOBAL").union(*inner)


@each_notebook
def test_a_name_that_cells_share_is_set_by_one_cell(path):
    """Or what a cell shows would depend on which cells ran last."""
    notebook = nbformat.read(path, 4)
    sources = [cell.source for cell in code_cells(notebook)] + solutions(notebook)
    cells = [compile(source, path.name, "exec") for source in sources]
    setters = Counter(name for cell in cells for name in names_used(cell, "STORE_NAME"))
    shared = set().union(*(globals_read(cell) - names_used(cell, "STORE_NAME") for cell in cells))
    assert {name for name in shared if setters[name] > 1} == set()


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


@pytest.fixture
def checks(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module("checks")


@each_notebook
def test_each_exercise_has_a_cell_a_solution_and_a_key(path, checks):
    notebook, number = nbformat.read(path, 4), int(path.name[:2])
    assert prose(notebook).startswith(f"# {number}. ")
    asked = re.findall(r"^\*\*(\d+\.\d)\*\*", prose(notebook), re.M)
    assert asked == [name for name in checks.KEY if name.startswith(f"{number}.")] != []
    assert asked == exercises_checked("\n".join(cell.source for cell in code_cells(notebook)))
    assert asked == exercises_checked("\n".join(solutions(notebook)))


@pytest.mark.parametrize(
    ("exercise", "answers", "words"),
    [
        ("1.1", {"dx": -2, "dy": 3}, "✗ dx: that is the path through xy alone"),
        ("1.1", {"dx": 1, "dy": ...}, "the sign is wrong.*\nStill to answer: dy"),
        ("1.1", {"dx": mg.Value(-1), "dy": 3.0}, "✓ Right"),
        ("1.2", {"db": "two"}, "should be a number"),
        ("1.2", {"db": [2, 2]}, "should be one number, and it is an array"),
        ("6.2", {"accuracy": float("nan")}, "should be one number"),
        ("6.2", {"accuracy": 97}, "97 is too large"),
        ("12.2", {"unchanged": " adam"}, "✓ Right"),
        ("12.2", {"unchanged": "plain"}, "grows with g"),
        ("7.3", {"softmax": lambda s: np.exp(s) / np.exp(s).sum()}, "at .1002.* gives .nan"),
        ("7.3", {"softmax": lambda s: None}, "it returns None"),
        ("7.3", {"softmax": 0.5}, "pass the function"),
        (
            "3.1",
            {"hypot": mg.define_op("length", mg.hypot, lambda y, a, b: (a, b))},
            "the rule gives",
        ),
        ("15.1", {"backward": lambda up, x, g: (up * g, up * x)}, "sum its gradient over axis 0"),
        ("8.3", {"delta1": np.array([[0.0321, 0.0367]])}, "✓ Right"),
        ("14.1", {"ds": [[0.33], [0.33], [-0.67]]}, "✓ Right"),
        ("14.1", {"ds": [0.3, 0.3, -0.6]}, "✗ ds: it is not"),
        ("14.1", {"ds": [1 / 3, ..., ...]}, "Still to answer: ds"),
        ("16.1", {"dw": np.array([0.75]), "dh0": 0.13}, "✓ Right"),
        ("14.2", {"backward": lambda d, W, x: (d @ x, W @ d)}, "ValueError.*Print each array's"),
        ("14.2", {"backward": lambda d, W, x: (np.outer(d, x), ...)}, "Still to answer"),
        ("14.2", {"backward": lambda d, W, x: np.outer(d, x)}, "return 2 gradients"),
        ("14.2", {"backward": lambda d, W, x: (np.outer(x, d), d @ W)}, "✗ backward: .*shape"),
        ("14.2", {"backward": lambda d, W, x: (np.outer(d, x), None)}, "✗ backward"),
        ("13.1", {"gradients": lambda x: x}, "✗ gradients: it stops with TypeError"),
        ("17.3", {"multiply": lambda a, da, b, db: (a * b, ...)}, "Still to answer"),
        ("16.2", {"steps": 130}, "✗ steps"),
        ("16.2", {"steps": 131}, "round up"),
        ("16.2", {"steps": 132.0}, "✓ Right"),
        ("4.2", {"ratio": 16.1}, "✗ ratio"),
        ("9.2", {"lr": 1.5}, "too large"),
        ("10.1", {"dw": 2}, "✓ Right"),
    ],
)
def test_a_check_says_what_is_wrong(checks, capsys, exercise, answers, words):
    checks.check(exercise, **answers)
    assert re.search(words, capsys.readouterr().out.replace("\n  ", " "))


@each_notebook
def test_links_lead_somewhere(path):
    text = prose(nbformat.read(path, 4))
    assert [link for link in links(text) if not (FOLDER / link).exists()] == []


def test_the_index_lists_the_course_in_order():
    index = (FOLDER / "README.md").read_text("utf-8")
    assert [link for link in links(index) if link.endswith(".ipynb")] == [
        path.name for path in refresh["NOTEBOOKS"]
    ]


@pytest.fixture(scope="module")
def lesson():
    """A notebook that shows a wide picture and a player."""
    sources = ["import microgrid as mg; f = mg.examples.network(); mg.draw(f)", "mg.steps(f)"]
    return refresh["execute"](v4.new_notebook(cells=list(map(v4.new_code_cell, sources))))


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
