"""`check_engine` finds each slip with its cause, and lets right engines of any style pass."""

import gc
import re
import sys

import pytest
from learner_engines import BY_PATHS, CLOSURES, OP_OBJECTS, RIGHT, SLIPS, changed, engine

import microgrid as mg
from microgrid.cli import main


def report_on(source):
    return mg.check_engine(engine(source), raise_exception=False)


@pytest.mark.parametrize("style", RIGHT)
def test_a_right_engine_passes_in_silence(style, capsys):
    tracer = sys.gettrace()
    report = mg.check_engine(engine(RIGHT[style]))
    assert {"a + b", "a * b", "a - b", "a / b", "2 - a"} <= set(report.working)
    assert capsys.readouterr().out == "" and sys.gettrace() is tracer


@pytest.mark.parametrize("slip", SLIPS, ids=lambda slip: f"{slip[3]}: {slip[2][:30]}")
def test_a_slip_is_reported_once_with_its_cause(slip):
    *edit, cause, word = slip
    faults = report_on(changed(*edit)).faults
    assert [fault.cause for fault in faults] == [cause], faults
    assert word in faults[0].explanation


def test_the_smallest_program_is_shown_and_gives_what_the_report_says():
    source = changed(CLOSURES, "self.grad += other.data", "self.grad = other.data")
    (fault,) = report_on(source).faults
    scope = {"Value": engine(source)}
    exec(f"{fault.program}\nout.backward()", scope)
    assert len(fault.program.splitlines()) == 2
    assert float(fault.got) == eval(fault.quantity, scope) != float(fault.expected)
    (fault,) = report_on(changed(CLOSURES, "grad +=", "grad =")).faults
    assert fault[2:] == ("a = Value(1.5)\nout = a + a", "a.grad", "2", "1")


def test_separate_slips_are_all_reported():
    source = changed(changed(CLOSURES, *SLIPS[0][1:3]), "other + (-self)", "self + (-other)")
    assert {fault.cause for fault in report_on(source).faults} == {"local gradient", "swapped"}


def test_code_that_the_garbage_collector_runs_is_not_taken_for_the_learners():
    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: None)
    gc.set_threshold(1, 10**6)
    try:
        faults = report_on(changed(CLOSURES, "+= n *", "+= abs(n) *")).faults
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()
    assert [fault.cause for fault in faults] == ["local gradient"]
    assert gc.isenabled()


def test_what_is_missing_or_fragile_is_no_fault():
    report = report_on(CLOSURES)
    assert report.passed and [x.cause for x in report.advice] == ["overflow", "deep"]
    assert report.missing == ["a ** b", "2 ** a", "log(a)"]
    assert "slow" in [x.cause for x in report_on(BY_PATHS).advice]
    report = report_on(OP_OBJECTS)
    assert report.advice == [] and "tanh(a)" in report.working and "2 + a" in report.missing


def test_a_bare_call_is_a_test():
    with pytest.raises(AssertionError, match=r"(?s)failed: 1 fault.*a\.tanh\(\).*expected"):
        mg.check_engine(engine(changed(*SLIPS[0][:3])))
    with pytest.raises(TypeError, match="takes your class"):
        mg.check_engine(engine(CLOSURES)(2.0))


@pytest.mark.parametrize(
    "body",
    ["pass", "def __init__(self, x): self.value = x", "def __init__(self, x):\n  while 1: x"],
)
def test_a_class_that_is_no_engine_fails_with_a_message(body):
    assert re.match("check_engine failed: 1 fault", str(report_on(f"class Value:\n {body}")))


def test_a_learners_text_stays_text_in_a_notebook():
    source = changed(CLOSURES, "visit(self)", "raise ValueError('<b id=x>')")
    assert "&lt;b id=x&gt;" in report_on(source)._repr_html_()


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        (OP_OBJECTS.replace("Value", "Scalar") + "print('demo')", 0, "check_engine passed"),
        (changed(CLOSURES, "self.grad = 1.0", ""), 1, "check_engine failed.*\n\nFault: The output"),
        ("class Value(:", 2, ".*cannot run.*SyntaxError"),
        ("x = 1", 2, ".*--class"),
    ],
    ids=["right", "wrong", "broken", "empty"],
)
def test_the_command(source, status, words, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(f"import math\n{source}")
    assert main(["check-engine", str(tmp_path / "mine.py")]) == status
    assert re.match(words, "".join(capsys.readouterr()))
