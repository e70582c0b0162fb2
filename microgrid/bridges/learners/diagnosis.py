"""`check_engine`: test a learner's own Value class, and name the cause of each fault."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from types import CodeType
from typing import Any, NamedTuple

from microgrid.bridges.learners import trials
from microgrid.bridges.learners.report import EngineError, EngineReport, Finding
from microgrid.bridges.learners.running import HangError, Outcome, right_ops, run, watched
from microgrid.bridges.learners.trials import ALONE, BEHIND, POINTS, Trial
from microgrid.engine import Value
from microgrid.foreign import backward_of, functions_of, is_close

_HABITS = "overwritten", "same input", "upstream", "overflow"  # one finding for all ops
_PASS = "the backward pass"
_MANY = 3  # ops with a wrong gradient, which are then unlikely to be separate slips


def check_engine(cls: type, *, raise_exception: bool = True) -> EngineReport:
    """Test a Value class of your own: each op's value and gradient, and then the backward pass.

    The class needs a constructor from a number, `.data`, `.grad` and a backward method. An op that
    it lacks is listed, and is no fault. A fault raises an `AssertionError` with the report as its
    message, unless `raise_exception` is false.

    >>> class Mine:
    ...     def __init__(self, data, inputs=()):
    ...         self.data, self.grad, self.inputs = data, 0.0, inputs
    ...
    ...     def __add__(self, other):
    ...         return Mine(self.data + other.data, (self, other))
    ...
    ...     def backward(self, upstream=1.0):
    ...         self.grad = upstream
    ...         for x in self.inputs:
    ...             x.backward(upstream)
    >>> [fault.cause for fault in check_engine(Mine, raise_exception=False).faults]
    ['overwritten']
    """
    __tracebackhide__ = True  # pytest then shows the caller's line above the report, and not ours
    if not isinstance(cls, type):
        raise TypeError(
            f"check_engine takes your class, as in check_engine(Value), not {cls!r:.60}"
        )
    report = _Diagnosis(cls).report()
    if raise_exception and not report:
        raise EngineError(report)
    return report


class _Failure(NamedTuple):
    op: str
    program: str
    point: Sequence[float]
    quantity: str  # the first that is wrong
    expected: float
    got: float
    outcome: Outcome


class _Diagnosis:
    """Runs the trials: + and *, then the pass, then the other ops, with the simplest first.

    A failure that calls a function which is already blamed is no new fault.
    """

    def __init__(self, cls: type) -> None:
        self.cls, functions, right = cls, functions_of(cls), right_ops(cls)
        self.ours: dict[str, Any] = right | {"Value": Value, "backward": id}
        self.theirs: dict[str, Any] = functions | {"Value": cls, "backward": id}
        self.calls: dict[str, list[CodeType]] = {}  # by each op that the engine has; its own first
        self.missing: list[str] = []
        needs = dict(re.findall(r"([^\s,][^:]*): ([\w?]+)", trials.OPERATORS))
        for op, method in (needs | {f"{x}(a)": x for x in right}).items():
            outcome = run(f"out = {op}", POINTS[0], self.theirs)
            is_defined = method in (functions if method[0] == "_" else right)
            if outcome.calls and (is_defined or (outcome.numbers and method[-1] == "?")):
                self.calls[op] = outcome.calls
            else:
                self.missing.append(op)
        self.basic: list[str] = [op for op in ("a + b", "a * b") if op in self.calls]
        self.failures = defaultdict[str, list[_Failure]](list)  # by cause
        self.blamed: set[CodeType] = set()
        self.working: list[str] = []

    def report(self) -> EngineReport:
        try:
            self._run_trials()
            findings = list(self._findings())
        except (TypeError, HangError) as error:
            findings = [Finding("incomplete", f"{error}.")]
        return EngineReport(
            [x for x in findings if x.cause not in trials.ADVICE],
            [x for x in findings if x.cause in trials.ADVICE],
            [self._spelt(op) for op in self.calls if op in self.working],
            [self._spelt(op) for op in self.calls if op not in self.working],
            list(map(self._spelt, self.missing)),
        )

    def _run_trials(self) -> None:
        """Run the trials in order and record the failures.

        Stop early at a fault that would spoil every op.
        """
        if not self._passing(trials.NEW_VALUE, ["A new Value"]):
            return
        if not self.basic:
            raise TypeError("There is nothing to test yet: give the class __add__ or __mul__")
        with watched():
            self.theirs["backward"] = backward_of(self.cls)
        self.ours["backward"] = Value.backward
        self._try_ops(self.basic)
        if all(self.calls[op][0] in self.blamed for op in self.basic):
            return
        for trial in trials.PASS_TRIALS:
            if not self._passing(trial, [_PASS]) and not self.blamed:
                return
        entries = {calls[0] for calls in self.calls.values()}
        for op in sorted(self.calls, key=lambda op: sum(x in entries for x in self.calls[op])):
            if op not in self.basic:
                self._try_ops([op])
        self._passing(trials.OVERFLOW, [op for op in self.working if "(" in op])
        for trial in trials.STRAINS:
            self._passing(trial, [_PASS])

    def _try_ops(self, ops: list[str]) -> None:
        for trial in trials.OP_TRIALS:
            ops = self._passing(trial, ops)
        self.working += ops

    def _passing(self, trial: Trial, ops: list[str]) -> list[str]:
        """Run a trial on each op, and return the ops that pass.

        Each failure is recorded under its cause, unless it calls a function already blamed.
        """
        failures = {op: x for op in ops if (x := self._failure(trial, op))}
        for x in [x for x in failures.values() if self.blamed.isdisjoint(x.outcome.calls)]:
            cause = self._cause(trial, x, is_general=[*failures] == self.basic)
            smaller = cause == "overwritten" and self._failure(trials.TWICE, x.op)
            self.failures[cause].append(smaller or x)
            if x.op in self.calls and cause not in trials.ADVICE:
                self._blame(x.op)
        return [op for op in ops if op not in failures]

    def _blame(self, op: str) -> None:
        """Mark as faulty the op's own method, and each function it calls that no good op calls."""
        sound = (self.calls[x] for x in (*self.working, *self.basic) if x != op)
        self.blamed |= {self.calls[op][0]} | set(self.calls[op]).difference(*sound)

    def _failure(self, trial: Trial, op: str) -> _Failure | None:
        """Run a trial of one op on the learner's engine and on microgrid, and compare them.

        Return the first crash or wrong number as a `_Failure`, or None if there is none.
        """
        programs = trial.programs
        if "a * b" not in self.calls:
            programs = programs.replace("* c", "+ t")
        if "a + b" not in self.calls:
            programs = programs.replace("+", "*")
        template = re.sub(r"\ba\b", r"\\1", re.sub(r"\bb\b", r"\\2", op))  # a + b as \1 + \2
        programs = re.sub(r"op\((.), (.)\)", template, programs)
        points = trial.points[:1] if op == _PASS else trial.points
        for program, point in product(programs.split(" | "), points):
            if point[0] == 0 and re.search(r"\(|\*\* b", op):  # at a kink, any slope will do
                continue
            right = run(program, point, self.ours)
            if right.error or not all(map(math.isfinite, right.numbers.values())):
                continue
            outcome = run(program, point, self.theirs)
            for quantity, expected in right.numbers.items():
                got = outcome.numbers.get(quantity, math.nan)
                # Some engines clear the output's gradient, and BEHIND asks only if any arrives.
                counts = quantity != "out.grad" and not (trial is BEHIND and got)
                if (counts or outcome.error) and not is_close(got, expected):
                    return _Failure(op, program, point, quantity, expected, got, outcome)
        return None

    def _cause(self, trial: Trial, x: _Failure, is_general: bool) -> str:
        """Return the likely cause of failure `x`, as a key of `trials.CAUSES`.

        `is_general` says that both + and * fail this trial.
        """
        if error := x.outcome.error:
            stop = "hang" if isinstance(error, HangError) else "crash"
            stop = "called" if "'NoneType' object is not callable" in str(error) else stop
            return trial.cause if trial.cause in trials.ADVICE else stop
        if trial.cause in ("order", "slow", "deep"):  # their numbers are all positive
            return "revisited" if x.got > x.expected else "order"
        if trial is BEHIND and is_general:
            return "order"
        if trial is not ALONE:
            return trial.cause
        if x.quantity == "out.data":
            turned = run("out = " + " ".join(x.op.split()[::-1]), x.point, self.ours).numbers
            is_swapped = x.op[0] == "2" and is_close(x.got, turned.get("out.data", math.nan))
            return "swapped" if is_swapped else "value"
        if x.quantity.endswith("data"):
            return "changed input"
        if is_general and x.outcome.numbers["out.grad"] != 1:
            return "seed"
        return "no gradient" if not x.got and x.point == POINTS[0] else trial.cause

    def _findings(self) -> Iterator[Finding]:
        for cause, failures in self.failures.items():
            ops = [x.op for x in failures]
            is_widespread = "a * b" in ops and ("a + b" in ops or len(ops) >= _MANY)
            if is_widespread and "gradient" in cause:
                cause = "every op"
            if is_widespread or cause in _HABITS:
                yield self._finding(cause, failures[0], ", ".join(ops))
            else:
                yield from (self._finding(cause, x, x.op) for x in failures)

    def _finding(self, cause: str, x: _Failure, ops: str) -> Finding:
        """Return the finding that blames `ops` for `cause`, with the failure `x` as its example."""
        error = x.outcome.error
        explanation = trials.CAUSES[cause].format(op=ops, error=f"{error!r:.200}")
        given = [
            f"{name} = Value({number})"
            for name, number in zip("abc", x.point)
            if re.search(rf"\b{name}\b", x.program)
        ]
        program = f"{'; '.join(given)}\n{x.program}"
        got = type(error).__name__ if error else f"{x.got:z.6g}"
        return Finding(
            cause,
            self._spelt(explanation),
            self._spelt(program),
            x.quantity,
            f"{x.expected:z.6g}",
            got,
        )

    def _spelt(self, text: str) -> str:
        """Rewrite calls in the text as methods, tanh(a) as a.tanh(), where the class has them."""
        return re.sub(
            r"(\w+)\(([abtu])\)",
            lambda x: f"{x[2]}.{x[1]}()" if hasattr(self.cls, x[1]) else x[0],
            text.replace("__abs__", "abs"),
        )
