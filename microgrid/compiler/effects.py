"""Detecting the side effects of a traced call on the state that it can reach.

The only harmless effect is to set a variable or an entry whose old content the call never reads.
To test that, the call is repeated with a sentinel in each such place.
"""

import contextlib
import operator
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import obstacles
from microgrid.compiler.dry_run import DryRun
from microgrid.compiler.obstacles import NOWHERE, Line, Obstacle
from microgrid.compiler.purity import after_each_line
from microgrid.compiler.snapshot import Snapshot, State, Variable
from microgrid.core.collection import without_collection
from microgrid.core.tracing import tracer

LOOKS_A_LINE = 4  # how often a line in a loop is checked; each check reads all the state

_one_dry_run_at_a_time = threading.RLock()


@contextlib.contextmanager
def undone(state: State) -> Iterator[Snapshot]:
    """Take a snapshot of `state`, run a block, and restore the snapshot.

    Meanwhile no other thread traces, and the garbage collector is off, since a finalizer that ran
    during a trace would look like a call by the user's code.
    """
    with _one_dry_run_at_a_time, np.errstate(all="ignore"), without_collection():
        snapshot = Snapshot(state)
        try:
            yield snapshot
        finally:
            snapshot.restore()


def trace_with_effects(
    new_run: Callable[[], DryRun], state: State, volatile: Sequence[Variable]
) -> DryRun:
    """Trace a function, undo its changes to `state`, and return the dry run.

    Each harmful side effect, and each read of a `volatile` variable, is added to its obstacles.
    """
    with undone(state) as before:
        run = new_run()
        written = before.written()
        is_harmful = written is None or before.has_drawn()
    run.written = written or []
    if not is_harmful and (suspects := [*run.written, *volatile]):
        with undone(state):
            for variable in suspects:
                variable.write(_Sentinel(variable.read()))
            again = new_run()
            # `is` and `in` do not touch a sentinel, but the call then goes another way.
            is_skipped = any(type(x.read()) is _Sentinel for x in run.written)
        run.obstacles += again.obstacles
        first, second = (repr([x._data for x in each.results]) for each in (run, again))
        is_harmful = not run.obstacles and (is_skipped or first != second)
    if is_harmful:
        run.obstacles += _lines_with_effects(new_run, state)
    return run


def _lines_with_effects(new_run: Callable[[], DryRun], state: State) -> list[Obstacle]:
    """Repeat a dry run line by line, and return an obstacle for each line with a side effect.

    Lines that merely set a variable are reported only if no line does anything worse.
    """
    harmful, setting, visits = list[Obstacle](), list[Obstacle](), Counter[Line]()
    latest: Snapshot | None = None  # taken once the substitutes are in place

    def visit(line: Line) -> None:
        nonlocal latest
        visits[line] += 1
        if visits[line] > LOOKS_A_LINE:
            return
        if latest and latest.has_drawn():
            harmful.append(Obstacle(line, obstacles.RANDOM))
        elif latest and latest.changed():
            (setting if latest.written() else harmful).append(Obstacle(line, obstacles.STATE))
        elif latest:
            return
        latest = Snapshot(state)

    with undone(state), after_each_line(visit):
        new_run()
    return harmful or setting or [Obstacle(NOWHERE, obstacles.STATE)]


class _Sentinel:
    """A proxy for a variable's old content. Any use of it is an obstacle to the active trace."""

    def __init__(self, content: object) -> None:
        self.__content = content

    def __getattr__(self, name: str) -> Any:
        if trace := tracer.get():
            trace.note(obstacles.STATE)
        return getattr(self.__content, name)


# Python looks for a special method on the class, where `__getattr__` would not be asked.
_USES = """getitem setitem call iter len contains bool int float index hash repr format
    round neg pos abs invert eq ne lt le gt ge array"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
for _name in [*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))]:
    _special = f"__{_name}__"
    setattr(_Sentinel, _special, property(operator.methodcaller("__getattr__", _special)))
