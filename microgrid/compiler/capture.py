"""Capturing a function as a `Program`, if that Program can safely replace later calls.

It can if the traced call changed no state that it reads, called only pure library functions, and
never gave Python the concrete value of a number that may change (as an `if` does). Each trace is
a dry run: its changes are undone, and it stops before any effect that could not be undone.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from microgrid.compiler import obstacles
from microgrid.compiler.dry_run import DryRun, Function
from microgrid.compiler.effects import trace_with_effects, undone
from microgrid.compiler.obstacles import NOWHERE, Obstacle, Obstacles
from microgrid.compiler.program import Program, traced_graph
from microgrid.compiler.reach import Reach
from microgrid.compiler.snapshot import Snapshot, Variable
from microgrid.compiler.trace import Trace
from microgrid.engine import Value
from microgrid.operation import checking_only
from microgrid.symbolic import symbols

TOLERANCE = 1e-5  # between compiled code and the engine, which may sum float32 data in float32
EVERY_KIND, FLOATS = "biuf", "f"  # the dtype kinds of the numbers to trace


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
        for traced in dict.fromkeys([kinds, FLOATS, ""]):
            run = self._best_run(arguments, numbers, sources, traced)
            if run.failure is None or run.obstacles:
                break
            pins = [*run.demands, run.failure]
        found = [*run.obstacles, *filter(None, [run.failure])]
        # A traced comparison is not `True` or `False`, and traced arguments are copies.
        can_differ = {"is bool": run.compares, "is": id(arguments) in self.reach.seen}
        found += [
            Obstacle(x, obstacles.IS)
            for use, x in self.reach.features.items()
            if can_differ.get(use)
        ]
        places = {x.serial: i for i, x in enumerate(run.inputs[: len(numbers)])}
        needed: list[Value] = []
        asserted: list[Value] = []
        for obstacle, nodes in run.demands.items():
            inputs = {  # −1 stands for an outside Value, or a random number
                places.get(x.serial, -1)
                for x in traced_graph(nodes, run.since)
                if x.serial < run.since or (x.op is None and x.stands_for_number)
            }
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
            used = traced_graph(run.results, run.since) if run.results else self.reach.values
            raise Obstacles(found, (x for x in used if x.serial < run.since))
        return Capture(
            Program(run, run.results, self._checks(run, needed + asserted), run.pinned),
            sorted(run.pinned),
            pins,
            frozenset(x.key for x in run.written),
            Program(run, needed, [], run.pinned) if needed else None,
        )

    def _best_run(self, *example: Any) -> DryRun:
        """Return a dry run of the function on `example`: arguments, numbers, sources and kinds.

        If it fails or needs concrete numbers, it is traced again with substitutes for `float`,
        `max` and the like, and the better run is returned.
        """

        def attempt(of_all: bool) -> DryRun:
            new_run = functools.partial(DryRun, self.function, self.reach, of_all, *example)
            return trace_with_effects(new_run, self.reach, self._volatile)

        run = attempt(self._substitutes_all)
        if not self._substitutes_all and (run.failure or run.demands):
            other = attempt(of_all=True)
            has_helped = any(
                len(other.demands.get(line, ())) < len(nodes) for line, nodes in run.demands.items()
            )
            if not other.failure and (run.failure or has_helped):
                self._substitutes_all = True
                return other
        return run

    def _checks(self, trace: Trace, needed: Sequence[Value]) -> list[Value]:
        """Return the nodes that compiled code must evaluate as checks, used or not.

        They are the trace's requirements, a test that each of `needed` still has the number that it
        had in the trace, and any op with a domain if the function has a `try`.
        """
        with checking_only(False):
            for x in needed:
                trace.require(Value.apply(symbols.equal, (x, x._data)))
        # In a `try`, an error decides what comes next.
        made = trace.made if "try" in self.reach.features else []
        return trace.checks + [x for x in made if hasattr(x, "serial") and x.op and x.op.domain]

    def dry_run(self) -> AbstractContextManager[Snapshot]:
        """Return a context in which to call the function. It then undoes the call's changes."""
        return undone(self.reach)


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
