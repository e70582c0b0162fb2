"""Detecting the side effects of a traced call on the state that it can reach.

The only harmless effect is to set a variable or an entry whose old content the call never reads.
To test that, the call is repeated with a sentinel in each such place.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NoReturn

from microgrid.compiler import obstacles
from microgrid.compiler.dry_run import DryRun
from microgrid.compiler.obstacles import NOWHERE, Line, Obstacle
from microgrid.compiler.purity import after_each_line
from microgrid.compiler.snapshot import Snapshot, Variable
from microgrid.compiler.trace import StopTrace

MOST_LINES = 8  # a warning lists at most this many lines that read state
LOOKS_A_LINE = 4  # how often a line in a loop is checked; each check reads all the state


def trace_with_effects(
    new_run: Callable[[], DryRun], snapshot: Snapshot, volatile: Sequence[Variable]
) -> tuple[DryRun, list[Variable]]:
    """Trace a function, and return the dry run and the variables that it set.

    Each harmful side effect, and each read of a `volatile` variable, is added to the trace's
    obstacles. The state is restored to `snapshot` afterwards.
    """
    try:
        run = new_run().call()
        written = snapshot.written()
        is_harmful = written is None or snapshot.has_drawn() or not all(x.key for x in written)
        snapshot.restore()
        written = written or []
        suspects = [*written, *volatile]
        while suspects and not is_harmful and len(run.trace.obstacles) < MOST_LINES:
            sentinels = list(map(_Sentinel, suspects))
            again = new_run().call()
            used = next((x for x in sentinels if x.line is not None), None)
            # `is`, `in` and `hasattr` do not touch a sentinel, but the call then goes another way.
            is_skipped = any(type(x.read()) is _Sentinel for x in written)
            snapshot.restore()
            if used is None:
                first, second = (repr([x._data for x in each.results]) for each in (run, again))
                is_same = first == second
                is_harmful = not run.trace.obstacles and (is_skipped or not is_same)
                break
            run.trace.obstacles.append(Obstacle(used.line or NOWHERE, obstacles.STATE))
            suspects.remove(used.variable)
        if is_harmful:
            run.trace.obstacles += _lines_with_effects(new_run(), snapshot)
        return run, written
    finally:
        snapshot.restore()


def _lines_with_effects(run: DryRun, snapshot: Snapshot) -> list[Obstacle]:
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
        latest = Snapshot(snapshot.state)

    with after_each_line(visit):
        run.call()
    return harmful or setting or [Obstacle(NOWHERE, obstacles.STATE)]


class _Sentinel:
    """A placeholder for a variable's content. Any use of it records the line and ends the trace."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable
        self.line: Line | None = None
        variable.write(self)

    def _note_use(self, *_: object, **__: object) -> NoReturn:
        self.line = obstacles.users_line()
        raise StopTrace


_USES = """getattr getitem setitem call iter len contains bool int float index hash repr format
    round neg pos abs invert eq ne lt le gt ge array"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
for _name in [*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))]:
    setattr(_Sentinel, f"__{_name}__", _Sentinel._note_use)
