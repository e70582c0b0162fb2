"""Run a program on a class of Values, and survive a crash or a hang in it."""

import dis
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from types import CodeType, FrameType
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.bridges.learners.trials import ALIASES, SELF_DEFINED
from microgrid.core.collection import without_collection
from microgrid.foreign import functions_of, gradient
from microgrid.operation import Op

MOST_STEPS = 500_000  # lines and calls in one program
_STEP = 1e-5  # of a central difference


class HangError(BaseException):
    """Raised when a learner's code runs for too many steps.

    It is not an Exception, so that the learner's own `except` lets it through.
    """


@contextmanager
def watched() -> Iterator[list[CodeType]]:
    """Trace the code in a `with` block, and yield a list that collects the functions it calls.

    Raise HangError after `MOST_STEPS` steps. Printed output and NumPy's warnings are dropped.
    """
    calls, steps, previous = [], count(), sys.gettrace()

    def trace(frame: FrameType, event: str, _: object) -> Any:
        if event == "call":
            calls.append(frame.f_code)
            frame.f_trace_opcodes = _jumps_to_itself(frame.f_code)
        if next(steps) > MOST_STEPS:
            raise HangError("The code does not finish")
        return trace

    # The finalizers and callbacks that the garbage collector runs would count as the learner's.
    with redirect_stdout(io.StringIO()), np.errstate(all="ignore"), without_collection():
        sys.settrace(trace)
        try:
            yield calls
        finally:
            sys.settrace(previous)


@lru_cache
def _jumps_to_itself(code: CodeType) -> bool:
    """Check whether the code has an instruction that jumps to itself, as in `while True: pass`.

    Python 3.11 reports no new line for such a loop, so it must be traced by opcode.
    """
    return any("JUMP" in x.opname and x.argval == x.offset for x in dis.get_instructions(code))


@dataclass
class Outcome:
    """The numbers that a program gave, as far as it got."""

    numbers: dict[str, float] = field(default_factory=dict)
    calls: list[CodeType] = field(default_factory=list)  # in the forward pass
    error: BaseException | None = None


def run(program: str, point: Sequence[float], names: Mapping[str, Any]) -> Outcome:
    """Run a program with a, b and c set to `point`, and then backpropagate from its `out`.

    Return an `Outcome` with the values, the gradients and any error, which is caught. `names` is
    the program's scope: the engine's Value, backward and functions.
    """
    outcome, scope = Outcome(), dict(names)
    try:
        with watched() as calls:
            inputs = {x: names["Value"](number) for x, number in zip("abc", point)}
            scope |= inputs
            start = len(calls) + 1  # the program is a call too
            try:
                exec(program, scope)
            finally:
                outcome.calls = calls[start:]
            outcome.numbers["out.data"] = float(scope["out"].data)
            outcome.numbers |= {f"{x}.data": float(inputs[x].data) for x in inputs}
            names["backward"](scope["out"])
            outcome.numbers |= {f"{x}.grad": gradient(scope[x]) for x in (*inputs, "out")}
    except (Exception, SystemExit, HangError) as error:
        outcome.error = error
    return outcome


def right_ops(cls: type) -> dict[str, Op]:
    """Map the name of each one-input function of a learner's engine to the Op it should match.

    Unknown names are left out. One with no standard definition is differentiated numerically.
    """
    found = {}
    for name, function in functions_of(cls).items():
        op = ops.TABLE.get(ALIASES.get(name, name))
        if name in SELF_DEFINED.split():
            op = _by_differences(name, cls, function)
        if op and op.arity == 1 and _takes_one_node(function, cls):
            found[name] = op
    return found


def _by_differences(name: str, cls: type, function: Callable[..., Any]) -> Op:
    def value(x: float) -> float:
        names = {"Value": cls, "f": function, "backward": id}
        return run("out = f(a)", [x], names).numbers.get("out.data", 0.0)  # a trial shows a crash

    return Op(name, value, lambda y, x: ((value(x + _STEP) - value(x - _STEP)) / (2 * _STEP),))


def _takes_one_node(function: Callable[..., Any], cls: type) -> bool:
    """Check whether a function takes a single node of class `cls`, by calling it on one.

    If that fails, it still counts as buggy, provided it has one required argument and fails on a
    float too. That rules out helpers for plain numbers.
    """
    with suppress(Exception, HangError), watched():
        if isinstance(function(cls(0.5)), cls):
            return True
    with suppress(Exception, HangError), watched():
        function(0.5)
        return False
    return function.__code__.co_argcount - len(function.__defaults__ or ()) == 1
