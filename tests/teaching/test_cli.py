import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import microgrid as mg
from microgrid import ops
from microgrid.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        out, err = capsys.readouterr()
        assert not (out if status == 2 else err)
        return out + err

    return run


def printed_gradients(out):
    return {name: float(x) for name, x in re.findall(r"∂\w+/∂(\w+) = (\S+)", out)}


def words_in(svg):
    texts = ElementTree.parse(svg).iterfind(".//{*}text")
    return " ".join("".join(text.itertext()) for text in texts).replace("−", "-").split()


def as_process(*arguments, **options):
    home = str(Path(mg.__file__).parents[1])
    env = os.environ | {"PYTHONPATH": home, "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-m", "microgrid", *arguments]
    return subprocess.run(command, env=env, stderr=subprocess.PIPE, encoding="utf-8", **options)


def test_demo_saves_the_figure_and_prints_its_numbers(run, tmp_path):
    out = run("demo")
    expected = {"w0": -0.1966, "x0": 0.3932, "w1": -0.3932, "x1": -0.5898, "w2": 0.1966}
    assert printed_gradients(out) == expected
    assert "f = 0.7311" in out
    assert str(tmp_path.resolve() / "sigmoid.svg") in out
    assert {"0.731", "-0.197"} <= set(words_in("sigmoid.svg"))


@pytest.mark.parametrize(
    "arguments",
    [
        "'-w0*x^2' w0=2 x=-1.5",
        "'−w₀·x²' w₀=2 x=−1.5",
        "'-w0*x^2' w_0 = 2, x = -3/2",
        "'-w0*x^2' 'w0=2 x=-15e-1'",
        "'-w0*x^2' 'w0=2;x=-1.5'",
        "--digits 5 '-w0*x^2' w0=+2 x=-1.5",
        "'-w0*x^2' w0=2 --digits 5 x=-1.5",
        "'-w0*x^2' w0=2 x = -sqrt(2.25)",
        "-- '-w0*x^2' w0=2 x=-1.5",
    ],
)
def test_grad_takes_values_as_people_type_them(run, arguments):
    out = run(f"grad {arguments}")
    assert out.startswith("out = -4.5\n")
    assert list(printed_gradients(out).values()) == [-2.25, 6]


def test_values_may_be_arrays(run):
    out = run("grad 'L = ‖Wx - y‖²' W=[[1,2],[3,4]] 'x = [1, 2/2]' y=[0,3]")
    assert "∂L/∂W = [[6, 6], [8, 8]]" in out
    assert "∂L/∂y = [-6, -8]" in out
    assert "∂out/∂W = [[3]]" in run("grad 'sum(Wx)' W=[[2]] x=[3]")
    assert "passed" in run("check 'w^T tanh(x)' w=[1,2] x=[0.5,-1]")
    assert "gives 2 numbers" in run("grad 2x x=[1,2]", status=2)


@pytest.mark.parametrize("command", ["draw -o out.dot", "steps -o out.html", "explain -o out.txt"])
def test_detail_open_and_start_reach_the_views(run, tmp_path, command):
    seen = set()
    for options in ("ops", "ops --start 1", "blocks", "blocks --open z"):
        run(f"{command} 'z = tanh(Wx); sum(z)' W=[[1,2],[3,4]] x=[1,-1] --detail {options}")
        seen.add(next(tmp_path.iterdir()).read_text("utf-8"))
    assert len(seen) == 4


def test_an_index_has_no_gradient_to_print_or_check(run):
    words = "'p = softmax(z); -log(p_y)' z=[0,0] y=1"
    assert run(f"grad {words}").endswith("∂out/∂z = [0.5, -0.5]\n")
    assert "passed" in run(f"check {words}")


@pytest.mark.parametrize("entry", ["w_1[1]", "w₁[1]", "w_1_1"])
def test_wrt_takes_an_entry_of_an_array_with_a_subscript(run, entry):
    assert run(f"grad ‖w_1‖² w_1=[1,2] --wrt {entry}").endswith("∂out/∂w_1[1] = 4\n")


def test_grad_prints_full_precision(run):
    out = run("grad 'y = a^b' a=2 b=3")
    assert printed_gradients(out) == pytest.approx({"a": 12, "b": 5.545177444479562}, rel=1e-14)


def test_draw_shows_the_numbers_and_follows_its_options(run):
    run("draw 'w*x^2' w=7 x=3 -o f.svg")
    assert {"63", "42"} <= set(words_in("f.svg"))
    run("draw 'w*x^2' w=7 x=3 -of.svg --grads no")
    assert "42" not in words_in("f.svg")
    run("draw 'x/3' x=1 --direction tb --digits 5 -o f.dot")
    assert "rankdir=TB" in Path("f.dot").read_text("utf-8")
    assert "0.33333" in Path("f.dot").read_text("utf-8")


def test_draw_replaces_no_file_that_was_not_named(run):
    Path("graph.svg").write_text("mine")
    assert run("draw 'x*x' x=3") == "Saved graph-2.svg\n"
    assert run("draw 'x*x' x=3") == "Saved graph-2.svg\n"  # the same picture needs no new file
    assert run("draw 'x*x' x=4") == "Saved graph-3.svg\n"
    assert Path("graph.svg").read_text() == "mine"


def test_demo_replaces_no_file_that_was_not_named(run):
    Path("sigmoid.svg").write_text("mine")
    assert "sigmoid-2.svg" in run("demo")
    assert Path("sigmoid.svg").read_text() == "mine"


def test_it_needs_no_standard_output(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["draw", "x", "x=1", "-o", "f.svg"]) == 0


def test_check_exits_by_its_verdict(run, monkeypatch):
    assert "1 at a kink" in run("check 'relu(x) + tanh(y)' x=0 y=1")
    monkeypatch.setattr(ops.tanh, "partials", lambda y, x: (1 - y,))
    assert "wrong local gradient in 'tanh'" in run("check 'tanh(y)' y=1", status=1)


def test_steps_prints_or_saves(run):
    assert re.search(r"∂f/∂x = .*42", run("steps 'f = w*x^2' w=7 x=3"))
    run("steps 'f = w*x^2' w=7 x=3 -o steps.html")
    assert "<script" in Path("steps.html").read_text("utf-8")


def test_explain_prints_or_saves(run):
    out = run("explain 'f = w₀*x^2' w0=7 x=3 --wrt w₀ --lr 1/2")
    assert out.rstrip().endswith("= 2.5")
    assert "42" not in out
    run("explain 'f = w*x^2' w=7 x=3 -o key.md")
    run("explain 'f = w*x^2' w=7 x=3 --blank -o sheet.md")
    assert "42" in Path("key.md").read_text("utf-8")
    assert "42" not in Path("sheet.md").read_text("utf-8")


@pytest.mark.parametrize("command", ["draw", "grad", "check", "steps", "explain"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("'w*x' w=1", "no value for x"),
        ("'w*x'", "no value for w, x"),
        ("'bias*x' x=1 bais=2", "Did you mean bias?"),
        ("'sigmod(x)' x=1", "Did you mean sigmoid?"),
        ("'1 + 1/2x' x=1", "column 5 of the formula, at '1/2x'"),
        ("'x +\n' x=1", "missing after +"),
        ("'log(x)' x=-1", "log(-1.0) is undefined"),
        ("w + x w=1 x=1", "in quotes"),
        ("x x=1,5", "1.5 for 1,5"),
        ("x x=1 -2", "after x=1"),
        ("x x=1 f.svg", "-o before a file"),
        ("w=2 x=3 'w*x'", "formula first"),
        ("x x=1 -d 3", "cannot use -d"),
        ("'wx + 1' w=1", "give x too"),
        ("'sum(x)' 'x=[1 -2]'", "a vector as [1,-2]"),
        ("'sum(x)' x=[[1,2],[3]]", "rows of one length"),
        ("x x=", "not a finite number"),
        ("x x=nan", "not a finite number"),
        ("x x=1/0", "not a finite number"),
        ("x x=y=1", "not a finite number"),
        ("x x=1 x=2", "given twice"),
        ("x x=1 --colour", "cannot use --colour"),
        ("", "FORMULA"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(run, tmp_path, command, arguments, message):
    (line,) = run(f"{command} {arguments}", status=2).splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("drw x", "invalid choice"),
        ("demo x=1", "cannot use x=1"),
        ("--colour demo", "cannot use --colour with demo"),
        ("grad x[2:1] x=[1,2]", "gives 0 numbers"),
        ("demo -o missing/f.svg", "cannot write missing/f.svg"),
        ("draw x x=1 -o f.jpg", ".svg, .png"),
        ("explain x x=1 --wrt q", "'q'"),
        ("explain x x=1 --lr -1", "not negative"),
        ("explain x x=1 --lr 0,5", "1.5 for 1,5"),
        ("check 1+1", "nothing to check"),
    ],
)
def test_other_mistakes_get_one_line(run, line, message):
    (line,) = run(line, status=2).splitlines()
    assert message in line


def test_a_failed_save_leaves_the_old_file_whole(run, tmp_path, monkeypatch):
    def full_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    Path("f.svg").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert "cannot write f.svg: No space" in run("draw x x=1 -o f.svg", status=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"f.svg": "old"}


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ([], "examples:"),
        (["draw", "-h"], "--grads"),
        (["--version"], f"microgrid {mg.__version__}"),
    ],
)
def test_help_and_version(capsys, arguments, text):
    with pytest.raises(SystemExit) as caught:
        main(arguments)
    assert caught.value.code == 0
    assert text in capsys.readouterr().out


def test_it_runs_as_a_module_whatever_the_encoding():
    done = as_process("grad", "x^2", "x=3", stdout=subprocess.PIPE)
    assert (done.returncode, printed_gradients(done.stdout)) == (0, {"x": 6})
    failed = as_process("grad", "x^2")
    assert (failed.returncode, failed.stderr.count("\n")) == (2, 1)


def test_a_reader_that_has_left_is_no_error():
    reading, writing = os.pipe()
    os.close(reading)
    done = as_process("grad", "x^2", "x=3", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, "")
