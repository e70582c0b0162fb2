"""Where `record` works, and that it leaves no trace."""

import asyncio
import contextlib
import contextvars
import gc
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest
from outlines import outline

import microgrid as mg
from microgrid import Value
from microgrid.core import node

SETUP = """\
import microgrid as mg
from outlines import outline
def f(x):
    u = x * 2
    return u + 1

y = mg.Value(1)
"""
RECORD = """\
with mg.record():
    for t in range(2):
        y = f(y)

"""
PROGRAM = SETUP + RECORD + "print(outline(y), y.data)\n"
TREE = "<t = 0>[y[f()[u _]]] <t = 1>[y[f()[u _]]] 7.0"
CALLS_ALONE = "f() f() 7.0"


def python(folder, *arguments, typed=""):
    (folder / "program.py").write_text(PROGRAM)
    paths = [Path(__file__).parents[1] / "support", Path(mg.__file__).parent.parent]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, input=typed, cwd=folder, env=environment, capture_output=True, text=True
    ).stdout


def test_a_script(tmp_path):
    assert TREE in python(tmp_path, "program.py")


def test_the_repl(tmp_path):
    printed = python(tmp_path, "-i", typed=PROGRAM)
    assert (TREE if sys.version_info >= (3, 13) else CALLS_ALONE) in printed


def test_exec_has_only_function_names(capsys):
    exec(PROGRAM, {})
    assert capsys.readouterr().out.strip() == CALLS_ALONE


def test_source_that_was_edited_is_not_believed(tmp_path, capsys):
    (path := tmp_path / "edited.py").write_text(PROGRAM.replace("u", "v").replace("y =", "z ="))
    exec(compile(PROGRAM, str(path), "exec"), {})
    assert capsys.readouterr().out.strip() == CALLS_ALONE


def test_coverage(tmp_path):
    pytest.importorskip("coverage")
    assert TREE in python(tmp_path, "-m", "coverage", "run", "--include=program.py", "program.py")
    assert "100%" in python(tmp_path, "-m", "coverage", "report")


def test_pdb_and_what_is_typed_at_its_prompt(tmp_path):
    typed = "tbreak 5\ncontinue\np (u * 3).block\nnext\nnext\ncontinue\nquit\n"
    printed = python(tmp_path, "-m", "pdb", "program.py", typed=typed)
    assert "None" in printed
    assert TREE in printed


@pytest.mark.parametrize("magic", ["", "%%time\n"])
def test_a_notebook(tmp_path, magic):
    pytest.importorskip("IPython")
    cells = [SETUP, magic + RECORD, "print(outline(y), y.data)"]
    code = f"import IPython; list(map(IPython.InteractiveShell.instance().run_cell, {cells}))"
    assert TREE in python(tmp_path, "-c", code)


def test_a_helper_can_enter_it():
    @contextlib.contextmanager
    def recording():
        with mg.record():
            yield

    with recording():
        x = Value(1)
        y = x * 2
    with contextlib.ExitStack() as stack:
        stack.enter_context(mg.record())
        z = Value(1)
    assert (outline(y), outline(z)) == ("x y", "z")


def test_one_record_can_be_entered_again():
    recording = mg.record()
    for _ in range(2):
        with recording, recording:
            y = Value(1)
        assert outline(y) == "y"


def test_an_error_ends_it():
    x = Value(-1)
    with pytest.raises(mg.DomainError), mg.record():
        y = x * 2
        y = y.log()
    assert y.block.name == "y"
    assert (y * 2).block is None
    assert node.current_block == node.open_block.get


def test_other_threads_are_not_recorded_unless_they_ask():
    made = []

    def own():
        with mg.record():
            z = Value(1)
        made.append(z)

    with mg.record():
        x = Value(1)
        for work in (lambda: made.append(x * 2), own):
            thread = threading.Thread(target=contextvars.copy_context().run, args=[work])
            thread.start()
            thread.join()
        y = x * 2
    assert made[0].block is None
    assert (outline(made[1]), outline(y)) == ("z", "x y")


def test_a_task_that_outlives_it_is_not_recorded():
    async def double(x):
        return x * 2

    async def main():
        with mg.record():
            x = Value(1)
            y = await double(x)
            task = asyncio.create_task(double(x))
        with mg.record():
            later = await task
        return y, later

    y, later = asyncio.run(main())
    assert outline(y) == "x y[double()[_]]"
    assert later.block is None


def test_it_runs_none_of_the_users_code():
    class Touchy:
        def __getattr__(self, name):
            calls.append(name)

        def __setitem__(self, key, value):
            calls.append("set")

        def __getitem__(self, key):
            calls.append("get")

        h = property(lambda self: calls.append("h"), lambda self, value: None)

    calls, thing, x = [], Touchy(), Value(1)
    with mg.record():
        for _ in range(2):
            thing[0] = x * 2
            thing.h = x * 2
    assert calls == ["set", "set"]
    assert x.label is None


class Marked(Value):
    """Unlike a Value, it can be referred to weakly."""


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_no_frame_is_kept_and_no_cycle_made(no_collector):
    witnesses = []

    def f(x):
        local = Marked(0)
        witnesses.append(weakref.ref(local))
        return x * 2

    def step(y):
        with mg.record():
            for _ in range(2):
                y = f(y)
        return y

    step(Value(1))  # reads the source, which is kept
    gc.collect()
    y = step(Value(1))
    assert [witness() for witness in witnesses] == [None] * 4
    del y
    assert gc.collect() == 0


def test_a_training_loop_does_not_keep_its_old_graphs(no_collector):
    w, witnesses = Value(2), []
    for _ in range(5):
        with mg.record():
            x = Marked(1)
            loss = x * w
        witnesses.append(weakref.ref(x))
    assert [witness() for witness in witnesses[:3]] == [None] * 3
    assert list(loss.block.parent.detail.inputs) == ["w"]


def test_an_older_result_that_is_used_keeps_its_name():
    h = Value(1) * 2
    with mg.record():
        h = h * 3
    assert list(h.block.parent.detail.inputs) == ["h"]
