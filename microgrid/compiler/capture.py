"""Capturing a function as a `Program`, if that Program can safely replace later calls.

It can if the traced call changed no state that it reads, called only pure library functions, and
never gave Python the concrete value of a number that may change (as an `if` does). Each trace is
a dry run: its changes are undone, and it stops before any effect that could not be undone.
"""

import contextlib
import functools
import gc
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microgrid.compiler import obstacles
from microgrid.compiler.dry_run import DryRun, Function
from microgrid.compiler.effects import trace_with_effects
from microgrid.compiler.obstacles import NOWHERE, Obstacle, Obstacles
from microgrid.compiler.program import Program, traced_graph
from microgrid.compiler.reach import Reach
from microgrid.compiler.snapshot import Snapshot, Variable
from microgrid.compiler.trace import Trace, required
from microgrid.engine import Value
from microgrid.operation import checking_only
from microgrid.symbolic import symbols

TOLERANCE = 1e-5  # between compiled code and the engine, which may sum float32 data in float32
EVERY_KIND, FLOATS = "biuf", "f"  # the dtype kinds of the numbers to trace

_one_dry_run_at_a_time = threading.RLock()


@contextlib.contextmanager
def _exclusive() -> Iterator[None]:
    """Run a block while no other thread traces, and with the garbage collector off.

    A finalizer that ran during a trace would look like a call by the user's code.
    """
    with _one_dry_run_at_a_time, contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


@dataclass
class Capture:
    """A captured Program, with the conditions under which it is valid.

    It serves all arguments of one structure that have the same numbers at the positions
    `pinned`. `pins` are the lines that needed concrete numbers. If the Program checks those
    numbers itself, their inputs are not pinned, and `needed` is a Program that computes the
    numbers.
    """

    program: Program
    pinned: list[int]
    pins: list[Obstacle]
    written: frozenset[object]  # the keys of the Variables that a call sets, and never reads
    needed: Program | None = None


class Capturer:
    """Captures one function as Programs, and watches the state that the function can reach.

    `others` are the non-numeric objects among its arguments. `volatile` lists, as (object,
    name), the attributes that will change while the code is in use, and so must not be read.
    """

    def __init__(
        self, function: Function, others: Iterable[object], volatile: Iterable[tuple[Any, str]] = ()
    ) -> None:
        self.function, self.reach = function, Reach([function, *others])
        self._volatile = [
            Variable.item(vars(owner), name)
            for owner, name in volatile
            if id(owner) in self.reach.seen
        ]
        if self.reach.obstacles:
            raise Obstacles(self.reach.obstacles, self.reach.values)
        self.snapshot = Snapshot(self.reach)
        self._substitutes_all = False  # becomes True once substitutes have improved a trace

    def capture(
        self,
        arguments: Any,
        numbers: Sequence[float],
        kinds: str = EVERY_KIND,
        sources: Collection[int] = (),
        checks_itself: bool = False,
    ) -> Capture:
        """Trace the function on these arguments and return a Capture, or raise Obstacles.

        Numbers whose dtype kind is in `kinds` are traced, and so are those at the positions
        `sources`. If the function fails, it is tried again with concrete whole numbers, and then
        with concrete floats too. With `checks_itself`, the Program tests the numbers that Python
        needed, and their inputs are not pinned.
        """
        pins: list[Obstacle] = []
        with _exclusive():
            for traced in dict.fromkeys([kinds, FLOATS, ""]):
                run, written = self._best_run((arguments, numbers, sources, traced))
                if run.failure is None or run.trace.obstacles:
                    break
                pins = [*run.trace.demands, run.failure]
        found = [*run.trace.obstacles, *filter(None, [run.failure]), *self._uses_of_is(run)]
        places = {x.serial: i for i, x in enumerate(run.trace.inputs[: len(numbers)])}
        needed: list[Value] = []
        asserted: list[Value] = []
        for obstacle, nodes in run.trace.demands.items():
            inputs = {places.get(x.serial, -1) for x in run.leaves_of(nodes)}
            is_data = inputs.isdisjoint([-1, *sources])
            # A number that Python needed can key the cache if it is an int, a bool or checked.
            has_few_values = is_data and (
                checks_itself or all(type(numbers[i]) is not float for i in inputs)
            )
            if obstacle.line in self.reach.assertions and not has_few_values:
                asserted += nodes
            elif not is_data:
                found.append(obstacle)
            elif inputs:
                pins.append(obstacle)
                if checks_itself:
                    needed += nodes
                else:
                    run.pinned |= inputs
        if found:
            used = traced_graph(run.results, run.trace.since) if run.results else self.reach.values
            raise Obstacles(found, (x for x in used if x.serial < run.trace.since))
        return Capture(
            Program(run.trace, run.results, self._checks(run.trace, needed + asserted), run.pinned),
            sorted(run.pinned),
            pins,
            frozenset(x.key for x in written),
            Program(run.trace, needed, [], run.pinned) if needed else None,
        )

    def _best_run(
        self, given: tuple[Any, Sequence[float], Collection[int], str]
    ) -> tuple[DryRun, list[Variable]]:
        """Trace the function, and return the dry run and the variables that it set.

        If it fails or needs concrete numbers, it is traced again with substitutes for `float`,
        `max` and the like, and the better run is returned.
        """
        snapshot = Snapshot(self.reach)

        def attempt(of_all: bool) -> tuple[DryRun, list[Variable]]:
            new_run = functools.partial(DryRun, self.function, *given, self.reach, of_all)
            return trace_with_effects(new_run, snapshot, self._volatile)

        run, written = attempt(self._substitutes_all)
        if not self._substitutes_all and (run.failure or run.trace.demands):
            other, its_written = attempt(of_all=True)
            before, after = run.trace.demands, other.trace.demands
            has_helped = any(len(after.get(key, ())) < len(nodes) for key, nodes in before.items())
            if not other.failure and (run.failure or has_helped):
                self._substitutes_all = True
                return other, its_written
        return run, written

    def _uses_of_is(self, run: DryRun) -> Iterator[Obstacle]:
        """Yield an obstacle for each kind of `is` test that could go another way under a trace.

        A traced comparison is not `True` or `False`, and traced arguments are copies.
        """
        features = self.reach.features
        can_differ = {"is bool": run.trace.compares, "is": id(run.arguments) in self.reach.seen}
        for feature in filter(can_differ.get, features):
            yield Obstacle(
                features[feature], "tests with `is`, which fails on traced numbers. Write =="
            )

    def _checks(self, trace: Trace, needed: Sequence[Value]) -> list[Value]:
        """Return the nodes that compiled code must evaluate as checks, used or not.

        They are the trace's requirements, any op with a domain if the function has a `try`, and a
        test that each of `needed` still has the number that it had in the trace.
        """
        catches = "try" in self.reach.features  # then an error decides what the function does next
        made = [x for x in trace.made if hasattr(x, "serial") and x.op]  # skip ops that raised
        checks = [x for x in made if x.op is required or (catches and x.op and x.op.domain)]
        with checking_only(False):
            are_same = [Value.apply(symbols.equal, (x, x._data)) for x in needed]
            return checks + [Value.apply(required, (x,)) for x in are_same]

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[None]:
        """Run a block that calls the function, and then undo its changes to reachable state."""
        with _exclusive(), np.errstate(all="ignore"):
            snapshot = Snapshot(self.reach)
            try:
                yield
            finally:
                snapshot.restore()


def require_same_writes(captures: Iterable[Capture]) -> None:
    """Raise Obstacles unless all the captures set the same variables.

    Otherwise one kind of call might read what another kind has set.
    """
    if len({capture.written for capture in captures}) > 1:
        raise Obstacles([obstacles.UNEVEN_WRITES])


def require_agreement(found: Sequence[Any], expected: Sequence[Any]) -> None:
    """Raise Obstacles if compiled code and the engine differ, where both are finite."""
    for ours, engines in zip(map(np.asarray, found), map(np.asarray, expected)):
        finite = np.isfinite(ours) & np.isfinite(engines)
        ours, engines = ours[finite] / 2, engines[finite] / 2  # so that no difference overflows
        if (abs(ours - engines) > TOLERANCE * abs(engines).max(initial=1e-6)).any():
            raise Obstacles([Obstacle(NOWHERE, obstacles.DIFFERS)])


def groups(columns: Iterable[np.ndarray], rows: Any) -> list[np.ndarray]:
    """Split `rows` into a list of arrays, each of rows that agree in every one of `columns`.

    A column has an entry for each row. The group that holds the first row comes first.
    """
    group = np.zeros(len(rows), int)
    for column in columns:
        if (column != column[0]).any():
            kinds, codes = np.unique(column, return_inverse=True)
            group = np.unique(group * len(kinds) + codes, return_inverse=True)[1]
    group = (group - group[0]) % (group.max() + 1)
    in_order = np.take(rows, np.argsort(group, kind="stable"))
    return np.split(in_order, np.cumsum(np.bincount(group))[:-1])
