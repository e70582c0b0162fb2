import base64
import csv
import math
import re
import shlex
import shutil
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pypdf import PdfReader

import microgrid as mg
from microgrid.cli import main
from microgrid.lessons.document import Equations
from microgrid.sheets.exercise import Exercise
from microgrid.sheets.variants import draw_points

ALL_PASSES = ["forward", "backward", "forward-mode"]


def drawn(problem, count, seed=0):
    return draw_points(problem, count, str(seed))


def answers(folder):
    """By variant and problem, each quantity's number."""
    found = defaultdict(dict)
    with (folder / "answers.csv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            found[int(row["variant"]), int(row["problem"])][row["quantity"]] = float(row["value"])
    return found


def table(numbers, name, *shape):
    places = (", ".join(map(str, place)) for place in np.ndindex(shape))
    return np.reshape([numbers[f"{name}[{place}]"] for place in places], shape)


def course_problems():
    return [
        mg.problem("z = wx + b; a = σ(z); L = (a - y)^2 / 2", y=1, wrt=["w", "b"], lr=0.5),
        mg.problem("f = 2(xy + max(z, w))"),
        mg.problem("y = ln(x1) + x1 x2 - sin(x2)", passes=ALL_PASSES),
        mg.problem(
            "s = Wx + b; L = -log(softmax(s)[y])",
            W=np.full((3, 2), ...),
            x=[range(-2, 3)] * 2,
            b=[...] * 3,
            wrt=["W", "b"],
            lr=0.1,
        ),
        mg.problem(
            "h = relu(Ux); L = ‖Vh - t‖²", U=[[..., ...]] * 3, V=[[...] * 3] * 2, x=[1, 2], t=[1, 0]
        ),
        mg.problem("r = wx - y; L = r^2/2 if |r| < 3 else 3|r| - 4.5"),
    ]


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    exam = mg.sheet(course_problems(), title="Quiz #1 & 50% <b>权", variants=4, seed=1)
    return exam.save(tmp_path_factory.mktemp("course") / "quiz")


# The answers


@pytest.mark.parametrize("variant", [1, 4])
def test_the_answers_are_those_of_calculus(course, variant):
    neuron, gate, baydin, softmax, network, huber = (
        answers(course)[variant, i] for i in range(1, 7)
    )
    a = 1 / (1 + math.exp(-(neuron["w"] * neuron["x"] + neuron["b"])))
    slope = (a - 1) * a * (1 - a) * neuron["x"]
    assert neuron["∂L/∂w"] == pytest.approx(slope)
    assert neuron["new w"] == pytest.approx(neuron["w"] - 0.5 * slope)
    assert "∂L/∂x" not in neuron

    assert gate["∂f/∂x"] == 2 * gate["y"]
    assert gate["∂f/∂z"] == (2 if gate["z"] > gate["w"] else 0)

    assert baydin["∂v₁/∂x₁"] == pytest.approx(1 / baydin["x₁"])
    assert baydin["∂y/∂x₂"] == pytest.approx(baydin["x₁"] - math.cos(baydin["x₂"]))

    x = table(softmax, "x", 2)
    p = np.exp(table(softmax, "W", 3, 2) @ x + table(softmax, "b", 3))
    error = p / p.sum() - np.eye(3)[int(softmax["y"])]
    assert table(softmax, "∂L/∂W", 3, 2) == pytest.approx(np.outer(error, x))

    h = np.maximum(table(network, "U", 3, 2) @ [1, 2], 0)
    error = table(network, "V", 2, 3) @ h - [1, 0]
    assert table(network, "∂L/∂V", 2, 3) == pytest.approx(np.outer(2 * error, h))

    assert huber["∂L/∂y"] == -np.clip(huber["w"] * huber["x"] - huber["y"], -3, 3)


def test_a_network_that_is_written_weight_by_weight_has_a_key(tmp_path):
    text = "g = tanh(a x + b y + c); h = tanh(d x + k y + m); o = σ(u g + v h + t); L = -log(o)"
    problems = [mg.problem(text, passes=ALL_PASSES, detail=x) for x in ("auto", "blocks")]
    n, by_blocks = answers(mg.sheet(problems, seed=0).save(tmp_path)).values()
    assert n["∂L/∂a"] == pytest.approx((n["o"] - 1) * n["u"] * (1 - n["g"] ** 2) * n["x"])
    assert by_blocks["W¹[0, 0]"] == by_blocks["a"]


def test_an_input_that_is_also_the_output_keeps_its_name(tmp_path):
    problems = [mg.problem("[x, 2x][i]", x=3, i=0), mg.problem("x[1]", x=[4, 5])]
    picked, entry = answers(mg.sheet(problems).save(tmp_path)).values()
    assert picked == {"x": 3, "i": 0, "f": 3, "∂f/∂x": 1, "∂f/∂f": 1}
    assert {"x[0]": 4, "f": 5, "∂f/∂x[0]": 0, "∂f/∂x[1]": 1}.items() <= entry.items()


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    mg.sheet(mg.problem("true * mar1 * w", true=2, mar1=-3, w=1)).save(tmp_path)
    raw = (tmp_path / "answers.csv").read_bytes()
    assert raw.startswith(b"\xef\xbb\xbfvariant,problem,quantity,value\r\n1,1,'true,2\r\n")
    assert {"'mar1": -3, "∂f/∂w": -6}.items() <= answers(tmp_path)[1, 1].items()


# Variants


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_variants_differ_and_avoid_kinks_domains_and_zeros(seed):
    near_zero = range(-3, 4)
    problem = mg.problem("relu(wx + b) + log(x - b)", w=near_zero, x=near_zero, b=near_zero)
    points = drawn(problem, 20, seed)
    assert len(set(points)) == 20
    assert drawn(problem, 5, seed) == points[:5]
    for w, x, b in points:
        assert w * x + b > 0
        assert x > b
        assert 0 not in (x, w + 1 / (x - b), 1 - 1 / (x - b))


@pytest.mark.parametrize(
    ("formula", "ranges", "fit"),
    [
        ("|x| + 3x", {"x": range(-2, 3)}, [-2, -1, 1, 2]),
        ("max(x, 1) + x", {"x": range(3)}, [0, 2]),
        ("relu(0.1x - 0.3)", {"x": range(6)}, [4, 5]),  # 0.1 × 3 − 0.3 is not 0 in floats
        ("x^2 if x > 1 else 3x", {"x": range(3)}, [0, 2]),
        ("floor(x/2) + x", {"x": range(5)}, [1, 3]),
        ("sqrt(x)", {"x": range(-2, 3)}, [1, 2]),
        ("1/x", {"x": range(-1, 2)}, [-1, 1]),
        ("x^3 - 3x", {"x": range(-2, 3)}, [-2, 0, 2]),
        ("x^3", {"x": range(-1, 2)}, [-1, 1]),
        ("σ(5x)", {"x": range(-3, 4)}, [-1, 0, 1]),
        ("[x, 2x, 3x][i]", {"x": 1, "i": range(5)}, [0, 1, 2]),
    ],
)
def test_a_range_gives_all_that_is_fit_and_says_when_that_is_too_few(formula, ranges, fit):
    problem = mg.problem(formula, **ranges)
    assert sorted(point[-1] for point in drawn(problem, len(fit))) == fit
    with pytest.raises(ValueError, match=f"cannot give {len(fit) + 1} .* {len(fit)} are fit"):
        mg.sheet(problem, variants=len(fit) + 1)


def test_a_variant_can_be_worked_to_its_key_at_three_digits():
    """tanh(4) rounds to 0.999, and 1 − 0.999² is half as much again as tanh′(4)."""
    with pytest.raises(ValueError, match="2 are fit, 1 cannot be worked to the key"):
        mg.sheet(mg.problem("9 tanh(x)", x=range(-2, 5, 3)), variants=3)


def test_a_problem_has_the_teachers_words_and_points(tmp_path):
    problem = mg.problem("wx", text="A <b>50%</b> rise\nin $x$.\n\nShow your work.", points=2.5)
    folder = mg.sheet(problem).save(tmp_path)
    html, latex = ((folder / f"exam-001.{x}").read_text("utf-8") for x in ("html", "tex"))
    assert "Problem 1, 2.5 points" in html
    assert "<p>A &lt;b&gt;50%&lt;/b&gt; rise in $x$.</p>" in html
    assert "50$\\%" in latex
    assert "\n\nShow your work.\n\n" in latex


def test_the_loser_of_a_max_may_be_either_but_never_ties():
    points = drawn(mg.problem("xy + max(z, w)"), 40)
    assert {np.sign(z - w) for _, _, z, w in points} == {-1, 1}


def test_small_numbers_widen_until_they_give_enough():
    assert {abs(x) for (x,) in drawn(mg.problem("x^2"), 8)} == {1, 2, 3, 4}
    assert len(set(drawn(mg.problem("x^2"), 200))) == 200
    assert all(abs(x) < 1 for (x,) in drawn(mg.problem("arcsin(x)"), 10))


def test_fixed_numbers_are_taken_as_they_are():
    assert drawn(mg.problem("wx", w=0, x=1e-9), 1) == [(0, 1e-9)]
    assert len(drawn(mg.problem("wx + b", x=0), 5)) == 5
    with pytest.warns(UserWarning, match="kink"):
        mg.sheet(mg.problem("relu(x)", x=0))


def test_a_seed_repeats_a_sheet(tmp_path):
    first = mg.sheet("σ(wx + b)", variants=3)
    again = mg.sheet("σ(wx + b)", variants=3, seed=first.seed)
    other = mg.sheet("σ(wx + b)", variants=3, seed=first.seed + 1)
    texts = [
        (x.save(tmp_path / str(i)) / "all-keys.tex").read_text("utf-8").replace(str(x.seed), "")
        for i, x in enumerate([first, again, other])
    ]
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mg.problem("wx", x=range(0)), "must hold from 1"),
        (lambda: mg.problem("wx", x="2"), "takes a number"),
        (lambda: mg.problem("wx", x=math.nan), "finite"),
        (lambda: mg.problem("sum(x)", x=[[1], [1, 2]]), "one length"),
        (lambda: mg.problem("sum(x)", x=np.ones(7)), "too large"),
        (lambda: mg.problem("wx + bias"), "bias could be one name"),
        (lambda: mg.problem("\tanh(x)"), "backslash"),
        (lambda: mg.problem("f(x, y) = x^2", y=1), "does not use y"),
        (lambda: mg.problem("wx", wrt="q"), "here w"),
        (lambda: mg.problem("wx", passes="sideways"), "forward-mode"),
        (lambda: mg.problem("wx", lr=-1), "lr must"),
        (lambda: mg.problem("wx", lr=1, passes="forward"), "needs gradients"),
        (lambda: mg.problem("1 + 2"), "no variable"),
        (lambda: mg.problem("wx", q=1), "does not use q: its inputs are w, x"),
        (lambda: mg.sheet(mg.problem("w1 x", w1=1, w_1=2)), "two spellings"),
        (lambda: mg.problem("wx", points=0), "above 0"),
        (lambda: mg.problem("wx", text=1), "wording"),
        (lambda: mg.sheet(mg.problem("2x", x=[..., ...])), "gives 2 numbers"),
        (lambda: mg.sheet(mg.problem("w·x", w=[1, 2], x=[...] * 3)), "2.*3"),
        (lambda: mg.sheet(mg.problem("log(x)", x=-1)), "x > 0"),
        (lambda: mg.sheet(mg.problem("log(x)", x=range(-9, 0))), "9 are outside a domain"),
        (lambda: mg.sheet(mg.problem("2x", x=1), variants=2), "every number is fixed"),
        (lambda: mg.sheet("wx", variants=0), "from 1 to 999"),
        (lambda: mg.sheet([]), "from 1 to 50"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


# Exams hold no answers


@pytest.mark.parametrize(
    ("formula", "others"),
    [
        ("z = wx + b; L = (σ(z) - 1)^2", {"w": 0.731, "b": 0.417}),
        ("L = relu(wx) + max(x, w)", {"w": 0.731}),
        ("L = x^2 if wx > 0 else exp(wx)", {"w": 0.731}),
        ("L = log_softmax(xw)[1] + max(xw) + var(xw)", {"w": [0.731, -0.417, 0.293]}),
        ("L = -log(softmax([x, w, wx])[0])", {"w": 0.731}),
        ("L = ‖relu(xW)·[1, 2]‖ + sum(clip(xW, -1, 1))", {"W": [[0.731, -0.417], [-0.293, 0.859]]}),
    ],
)
def test_exams_differ_only_in_their_givens(formula, others, tmp_path):
    """So neither their text nor their figures can say anything of the answers."""
    papers = []
    for x in (1.2345, -1.6789):
        problem = mg.problem(formula, x=x, **others, passes=ALL_PASSES, lr=0.5, wrt="x")
        folder = mg.sheet(problem).save(tmp_path / str(x))
        texts = [(folder / f"exam-001.{kind}").read_text("utf-8") for kind in ("tex", "html")]
        figures = [PdfReader(x).pages[0].get_contents().get_data() for x in folder.glob("*.pdf")]
        papers.append([[re.sub(f"[-−]?{abs(x)}", "", text) for text in texts], figures])
    assert papers[0] == papers[1]


def test_an_exam_prints_no_rule(course):
    page = (course / "exam-001.html").read_text("utf-8")
    figures = [base64.b64decode(x).decode() for x in re.findall(r'base64,([^"]+)', page)]
    assert len(figures) == 5
    assert not re.search("[δ∂ᵀ′⊙]", "".join(figures))
    assert not re.search(r"\\delta|\\top|\\odot|Seed", (course / "exam-001.tex").read_text("utf-8"))
    assert r"\delta" in (course / "key-001.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("example", "detail", "question"),
    [
        ("network", "layers", "δ¹ = ___"),
        ("network", "neurons", "δ¹₀ = ___"),
        ("residual_block", "blocks", "Write δ₁ = ∂L/∂z₁."),
    ],
)
def test_nor_does_the_worksheet_of_a_graph(example, detail, question):
    loss = getattr(mg.examples, example)()
    text = mg.explain(loss, blank=True, detail=detail).text
    assert question in text
    assert not re.search("[ᵀ⊙]|times its input|upstream", text)
    assert not re.search("[ᵀ⊙]", mg.draw(loss, grads="blank", detail=detail).svg)


def test_a_pass_that_is_not_asked_for_is_given_or_left_out(tmp_path):
    def papers(passes):
        folder = mg.sheet(mg.problem("f = w x^2", w=7, x=11, passes=passes)).save(tmp_path)
        return [(folder / f"{x}-001.tex").read_text("utf-8") for x in ("exam", "key")]

    exam, key = papers("backward")
    assert "847" in exam
    assert "154" not in exam
    assert "154" in key
    exam, key = papers("forward")
    assert "847" not in exam
    assert "847" in key
    assert r"\partial" not in exam + key
    exam, key = papers("forward-mode")
    assert r"\dot{w}" in key
    assert r"\dot{" not in exam
    assert "Backward" not in key


# Forms


def compiled(file, program="pdflatex"):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    command = [program, "-interaction=nonstopmode", "-halt-on-error", file.name]
    run = subprocess.run(command, cwd=file.parent, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.search(r"Missing character|Overfull \\hbox", run.stdout), run.stdout[-2000:]
    pages = PdfReader(file.with_suffix(".pdf")).pages
    return "".join("".join(page.extract_text() for page in pages).split())


@pytest.mark.parametrize(("name", "program"), [("all-exams", "pdflatex"), ("key-002", "xelatex")])
def test_latex_compiles_as_it_is(course, name, program):
    text = compiled(course / f"{name}.tex", program)
    assert "Quiz#1&50%<b>[U+6743]" in text
    assert text.count("[U+") == text.count("Quiz")
    assert "Problem6(variant2)" in text


def test_latex_can_be_included_from_another_folder(course):
    own = course.parent / "own.tex"
    own.write_text(
        r"\documentclass{report}\usepackage{amsmath,array,booktabs,graphicx,longtable}"
        r"\begin{document}Before\input{quiz/exam-001}\input{quiz/key-001}After\end{document}"
    )
    assert re.fullmatch(r"Before.*Name:.*:key.*After\d+", compiled(own))


def test_a_page_is_one_file_in_which_the_title_stays_text(course):
    page = (course / "all-exams.html").read_text("utf-8")
    assert page.count("<h1>Quiz #1 &amp; 50% &lt;b&gt;权</h1>") == 4
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert "<script" not in page


def test_a_notebook_shows_a_sheet_without_frames_scripts_or_mathml():
    """Those are what Jupyter strips from a notebook that is not trusted."""
    shown = mg.sheet(mg.problem("wx", w=2, x=3, text="<b>| $5 or $6"))
    markdown = shown._repr_markdown_()
    assert not hasattr(shown, "_repr_html_")
    assert set(re.findall(r"<(\w+)", markdown)) == {"img", "span"}
    assert "<span>&#36;</span>5 or <span>&#36;</span>6" in markdown
    assert "| Quantity | Value |" in markdown


def test_a_given_stays_on_one_line_and_a_matrix_needs_no_special_font(browser, tmp_path):
    terms = " + ".join(f"b{i}" for i in range(9))
    problem = mg.problem(f"sum(Wx) + {terms}", W=np.full((3, 2), ...), x=[1, -2])
    page = browser.new_page()
    page.goto((mg.sheet(problem, seed=0).save(tmp_path) / "exam-001.html").as_uri())
    givens = page.locator("li", has_text="Given").locator("math").all_text_contents()
    assert len(givens) == 11  # a line breaks only between these
    assert all(re.fullmatch(r"\w+=.+", x) for x in givens)
    read = "x => [getComputedStyle(x).borderLeftStyle, getComputedStyle(x).borderCollapse]"
    # Collapsed borders are straight, and would read as a determinant.
    assert page.locator("td mtable").evaluate(read) == ["solid", "separate"]
    page.close()


# Saving


def test_saving_again_removes_stale_variants_and_nothing_else(tmp_path):
    mg.sheet(["wx", "x^2"], variants=3).save(tmp_path)
    own = ["notes.txt", "exam-004.tex", "figure-7.pdf"]
    for name in own:
        (tmp_path / name).write_text("mine")
    mg.sheet("wx").save(tmp_path)
    written = ["answers.csv", "figure-1.pdf", ".microgrid-sheet"]
    written += [f"{x}-001.{kind}" for x in ("exam", "key") for kind in ("tex", "html")]
    assert sorted(x.name for x in tmp_path.iterdir()) == sorted(own + written)


@pytest.mark.parametrize("name", ["answers.csv", "exam-002.tex"])
def test_a_file_that_the_teacher_wrote_or_edited_stops_the_save(name, tmp_path):
    if name != "answers.csv":
        mg.sheet("wx", variants=2).save(tmp_path)
    (tmp_path / name).write_text("mine")
    before = {x: x.read_bytes() for x in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match=name):
        mg.sheet("wx").save(tmp_path)
    assert {x: x.read_bytes() for x in tmp_path.iterdir()} == before


# The command


def test_the_command_writes_what_python_does(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    line = (
        "sheet '-w x^2' x=-3..3 --wrt w --lr 0.1 --seed 5 --and '‖Wx‖² + b' W=1..4:3x2 x=any:2 "
        "b=1/2 --passes forward,forward-mode --wrt b --variants 3 --title '-1: Quiz' "
        "--text 'Ridge, in short.' --points 4"
    )
    assert main(shlex.split(line)) == main(shlex.split(line)) == 0
    assert "in sheet-2, from seed 5" in capsys.readouterr().out
    exam = Path("sheet/exam-001.tex").read_text("utf-8")
    assert "Problem 2 (variant 1), 4 points}\n\nRidge, in short." in exam
    passes = ["forward", "forward-mode"]
    problems = [
        mg.problem("-w x^2", x=range(-3, 4), wrt="w", lr=0.1),
        mg.problem(
            "‖Wx‖² + b", W=[[range(1, 5)] * 2] * 3, x=[...] * 2, b=0.5, passes=passes, wrt="b"
        ),
    ]
    assert answers(Path("sheet")) == answers(mg.sheet(problems, variants=3, seed=5).save("same"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sheet", "FORMULA"),
        ("sheet wx x=0.5..2", "whole numbers"),
        ("sheet wx x^2", "--and"),
        ("sheet wx 'f = x^2'", "--and"),
        ("sheet x^2 x=1..3 --variants 4", "cannot give 4"),
    ],
)
def test_the_command_names_mistakes(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(line)) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_key_does_not_call_the_one_hot_target_what_the_given_class_is_called():
    problem = mg.problem("s = Wx; L = -log(softmax(s)[y])", W=[[1, 0], [0, 1]], x=[1, 2], y=1)
    exercise = Exercise(problem, drawn(problem, 1)[0])
    assert "softmax(s) − t" in [edge.rule for edge in exercise.derivation.scene.edges]
    working = [x for x in exercise._working() if isinstance(x, Equations)]
    defined = {line[0].left.name for x in working for line in x.lines if hasattr(line[0], "left")}
    assert defined & {"t", "y"} == {"t"}


def test_both_labels_of_a_range_are_set(tmp_path):
    text = "p = σ(wx + b); L = -y log(p) - (1-y) log(1-p)"
    problem = mg.problem(text, y=range(2), wrt=["w", "b"])
    mg.sheet(problem, variants=12, seed=0).save(tmp_path)
    rows = (tmp_path / "answers.csv").read_text("utf-8-sig").splitlines()
    assert {row.rpartition(",")[2] for row in rows if ",y," in row} == {"0", "1"}
