"""Capture a function as a `Program`, judging it by what it does and not by how it is written.

A call will do the same again if it changed no state that it reads, called only pure library
functions, and never handed a number that changes to Python. Each trace is a dry run: whatever it
changed is put back, and it stops before any effect that could not be.
"""

import contextlib
import enum
import functools
import gc
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from microgrid.compiler import obstacles
from microgrid.compiler.arguments import leaves, rebuilt
from microgrid.compiler.obstacles import NOWHERE, Line, Obstacle, Obstacles, is_users_frame
from microgrid.compiler.program import Program, behind
from microgrid.compiler.purity import after_each_line, calls_watched
from microgrid.compiler.reach import Reach
from microgrid.compiler.snapshot import Snapshot, Variable
from microgrid.compiler.substitutes import substituted
from microgrid.compiler.trace import StopTrace, Trace, required
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.operation import checking_only
from microgrid.symbolic import symbols

TOLERANCE = 1e-5  # between compiled code and the engine, which may sum float32 data in float32
EVERY_KIND, FLOATS = "biuf", "f"  # of number to trace, by NumPy's letters
MOST_LINES = 8  # that read state, to list in a warning

Function = Callable[[Any], Sequence[Any]]  # from arguments to a result, and any that go with it
Bindings = Sequence[tuple[Variable, object]]

_one_dry_run_at_a_time = threading.RLock()


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Garbage is not collected either: a finalizer would look like a call by the user's code."""
    with _one_dry_run_at_a_time, contextlib.ExitStack() as stack:
        if gc.isenabled():
            stack.callback(gc.enable)
            gc.disable()
        yield


@dataclass
class Capture:
    """A Program for all arguments of one structure that have the same numbers at `pinned`.

    `pins` are the lines that needed numbers as they are. `needed` gives those numbers, if the
    Program checks them itself, and does not pin the inputs that they come from.
    """

    program: Program
    pinned: list[int]
    pins: list[Obstacle]
    needed: Program | None = None


class Capturer:
    """Captures one function. `others` are the objects in its arguments.

    `volatile` are attributes that will change while the code is in use, as (object, name).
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
        self.writes = False  # whether a call leaves something behind that no call reads
        self._bindings: Bindings = ()  # the variables that take substitutes, once those have helped
        self._tried: set[Line] = set()  # the lines with a branch that has been flipped
        self._assertions: set[Line] = set()  # those of them that then raised, or met an obstacle

    def capture(
        self,
        arguments: Any,
        numbers: Sequence[float],
        kinds: str = EVERY_KIND,
        sources: Collection[int] = (),
        checks_itself: bool = False,
    ) -> Capture:
        """The Program for arguments like these, or else raise Obstacles.

        Numbers of `kinds` are traced, and so are those at `sources`. If the function fails on
        stand-ins, it is given the whole numbers as they are, and then the floats too. See
        `Capture.needed` for `checks_itself`.
        """
        pins: list[Obstacle] = []
        with _undisturbed():
            for traced in dict.fromkeys([kinds, FLOATS, ""]):
                new_run = functools.partial(
                    _Run, self.function, arguments, numbers, traced, sources
                )
                run = self._with_fewest_demands(new_run)
                if run.failure is None or run.trace.obstacles:
                    break
                pins = [*run.trace.demands, run.failure]
        found = [*run.trace.obstacles, *([run.failure] if run.failure else [])]
        if run.trace.compares and "is bool" in self.reach.features:
            reason = "tests with `is True` or `is False`, and a traced comparison is no bool"
            found.append(Obstacle(self.reach.features["is bool"], reason))
        places = {x.serial: i for i, x in enumerate(run.trace.inputs[: len(numbers)])}
        needed: list[Value] = []
        for obstacle, nodes in run.trace.demands.items():
            inputs = {places.get(x.serial, -1) for x in run.leaves_behind(nodes)}
            if not inputs.isdisjoint([-1, *sources]):
                found.append(obstacle)
            elif inputs:
                pins.append(obstacle)
                needed += nodes if checks_itself else []
                run.pinned |= set() if checks_itself else inputs
        if found:
            used = behind(run.results, run.trace.since) if run.results else self.reach.values
            raise Obstacles(found, (x for x in used if x.serial < run.trace.since))
        return Capture(
            Program(run.trace, run.results, self._checks(run.trace, needed), run.pinned),
            sorted(run.pinned),
            pins,
            Program(run.trace, needed, [], run.pinned) if needed else None,
        )

    def _checks(self, trace: Trace, needed: Sequence[Value]) -> list[Value]:
        """The nodes that must have a value, even if the result does not use them."""
        catches = "try" in self.reach.features  # then an error decides what the function does next
        checks = [x for x in trace.made if x.op is required or (catches and x.op and x.op.domain)]
        with checking_only(False):
            are_same = [Value.apply(symbols.equal, (x, x._data)) for x in needed]
            return checks + [Value.apply(required, (x,)) for x in are_same]

    @contextlib.contextmanager
    def dry_run(self) -> Iterator[None]:
        """A block that calls the function on the engine, and leaves no trace of that."""
        restoring = self._restoring() if self.writes else contextlib.nullcontext()
        with _undisturbed(), restoring, np.errstate(all="ignore"):
            yield

    def _with_fewest_demands(self, new_run: Callable[..., "_Run"]) -> "_Run":
        """Trace, and where Python took numbers as they are, try two ways round that."""
        run = self._judged(lambda: new_run(self._bindings, self._assertions))
        if not self._bindings and (run.failure or run.trace.demands):
            other = self._judged(lambda: new_run(self.reach.bindings, self._assertions))
            if not other.failure and (run.failure or other.demand_count < run.demand_count):
                run, self._bindings = other, self.reach.bindings
        branches = {x.line for x in run.trace.demands if x.reason == obstacles.BRANCH}
        untried, assertions = sorted(branches - self._tried)[:MOST_LINES], set()
        self._tried.update(untried)
        for line in untried:
            flipped = new_run(self._bindings, self._assertions)
            flipped.trace.to_flip = line
            with self._restoring():
                self._traced(flipped)
            if flipped.is_refused or len(flipped.trace.obstacles) > len(run.trace.obstacles):
                assertions.add(line)
        self._assertions |= assertions
        return (
            self._judged(lambda: new_run(self._bindings, self._assertions)) if assertions else run
        )

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        snapshot = Snapshot(Reach(self.reach.roots))
        try:
            yield
        finally:
            snapshot.restore()

    def _judged(self, new_run: Callable[[], "_Run"]) -> "_Run":
        """Trace the function, with an obstacle for each effect that makes one call differ."""
        snapshot = self.snapshot
        if snapshot.changed():  # by a call on the engine
            snapshot = Snapshot(Reach(self.reach.roots))
        snapshot.note_generators()
        first = snapshot
        try:
            run = self._traced(new_run())
            if snapshot.changed() and run.is_clean and not snapshot.has_drawn():
                self.writes = True  # perhaps only on a first call, as a cache or an import does
                snapshot.restore()
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    run.on_engine()
                snapshot = Snapshot(Reach(self.reach.roots))
                run = self._traced(new_run())
            overwritten = snapshot.overwritten()
            if overwritten is None or snapshot.has_drawn() or any(map(_is_flag, overwritten)):
                snapshot.restore()
                run.trace.obstacles += self._lines_that_change_state(snapshot, new_run())
            suspects = [variable for variable, _ in overwritten or ()] + self._volatile
            while suspects and len(run.trace.obstacles) < MOST_LINES:
                snapshot.restore()
                if (read := self._first_read(suspects, new_run())) is None:
                    break
                run.trace.obstacles.append(Obstacle(read.line, obstacles.STATE))
                suspects = [x for x in suspects if x is not read.variable]
            return run
        finally:
            snapshot.restore()
            first.restore()

    def _traced(self, run: "_Run") -> "_Run":
        sizes = [cache.cache_info().currsize for cache in self.reach.caches]
        run.call()
        for cache, size in zip(self.reach.caches, sizes):
            if cache.cache_info().currsize != size:  # it may hold stand-ins
                cache.cache_clear()
        return run

    def _lines_that_change_state(self, snapshot: Snapshot, run: "_Run") -> list[Obstacle]:
        found, visits = [], Counter[Line]()

        def visit(line: Line) -> None:
            nonlocal snapshot
            visits[line] += 1
            if visits[line] <= 4:  # since each look costs as much as the state is large
                overwritten = snapshot.overwritten()
                changes = overwritten is None or any(map(_is_flag, overwritten))
                if changes or snapshot.has_drawn():
                    found.append(
                        Obstacle(
                            line, obstacles.RANDOM if snapshot.has_drawn() else obstacles.STATE
                        )
                    )
                    snapshot = Snapshot(snapshot.state)

        with after_each_line(visit):
            run.call()
        return found or [Obstacle(NOWHERE, obstacles.STATE)]

    def _first_read(self, suspects: Sequence[Variable], run: "_Run") -> "_Tripwire | None":
        """Put a tripwire in each of these places, and see whether the function uses one."""
        tripped: list[_Tripwire] = []
        for variable in suspects:
            variable.write(_Tripwire(variable, tripped))
        run.call()
        return tripped[0] if tripped else None


class _Run:
    """One trace of a function."""

    def __init__(
        self,
        function: Function,
        arguments: Any,
        numbers: Sequence[float],
        kinds: str,
        sources: Collection[int],
        bindings: Bindings,
        assertions: Collection[Line],
    ) -> None:
        self.trace = trace = Trace(assertions)
        self._bindings, self.is_refused = bindings, False  # by a `raise` or `assert` of the user's
        self.pinned: set[int] = set()
        self.results: list[Value] = []
        self.failure: Obstacle | None = None

        def stand_in(example: Any, places: range) -> Any:
            traced = trace.new_input(example)
            # A Python bool may be tested with `is`, which no stand-in could follow.
            is_traced = np.asarray(example).dtype.kind in kinds and type(example) is not bool
            if is_traced or places.start in sources:
                return traced
            self.pinned.update(places)
            return example

        self._function, self._arguments = function, rebuilt(arguments, numbers, stand_in)
        self.on_engine: Callable[[], object] = lambda: function(rebuilt(arguments, numbers))

    @property
    def is_clean(self) -> bool:
        return not (self.failure or self.trace.obstacles)

    @property
    def demand_count(self) -> int:
        demands = self.trace.demands.values()
        return sum(bool(self.leaves_behind(nodes)) for nodes in demands if nodes)

    def call(self) -> None:
        before = _contents(self._arguments)
        try:
            with (
                contextlib.suppress(StopTrace),
                substituted(self._bindings),
                calls_watched(self.trace),
            ):
                self.results = self.trace.run(
                    lambda: list(map(scalar_result, self._function(self._arguments)))
                )
        except Exception as error:
            stack = list(traceback.walk_tb(error.__traceback__))
            frames = [x for x in stack if is_users_frame(x[0])]
            self.is_refused = frames[-1:] == stack[-1:]
            line = (frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else NOWHERE
            self.failure = Obstacle(line, f"fails on stand-ins for its numbers: {error!s:.200}")
        if _contents(self._arguments) != before:
            reason = "changes one of its arguments. Change a copy instead"
            self.trace.obstacles.append(Obstacle(NOWHERE, reason))

    def leaves_behind(self, nodes: Sequence[Value]) -> list[Value]:
        """The inputs, and the Values from outside, that these nodes depend on."""
        since = self.trace.since
        order = behind(nodes, since)
        return [x for x in order if x.serial < since or (x.op is None and x.stands_for_number)]


def _contents(arguments: Any) -> list[object]:
    def mark(x: Any) -> object:
        return x.serial if isinstance(x, Value) else repr(x) if np.isscalar(x) else id(x)

    return [(path, mark(x)) for path, x in leaves(arguments)]


def _is_flag(change: tuple[Variable, object]) -> bool:
    """Whether a place holds, or held, something that `is` can read unnoticed by a tripwire."""
    variable, old = change
    return any(isinstance(x, bool | enum.Enum | None) for x in (old, variable.read()))


class _Tripwire:
    """Notes the line that uses it in any way, and stops the trace."""

    def __init__(self, variable: Variable, tripped: list["_Tripwire"]) -> None:
        self.variable, self.tripped, self.line = variable, tripped, NOWHERE

    def _trip(self, *_: object, **__: object) -> NoReturn:
        self.line = obstacles.users_line()
        self.tripped.append(self)
        raise StopTrace


_USES = """getattr getitem setitem call iter len contains bool int float index hash repr format
    round neg pos abs invert eq ne lt le gt ge array"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
for _name in [*_USES.split(), *(side + name for name in _OPERATORS.split() for side in ("", "r"))]:
    setattr(_Tripwire, f"__{_name}__", _Tripwire._trip)


def require_agreement(found: Sequence[Any], expected: Sequence[Any]) -> None:
    """Raise Obstacles if compiled code and the engine differ, where both are finite."""
    for ours, engines in zip(map(np.asarray, found), map(np.asarray, expected)):
        finite = np.isfinite(ours) & np.isfinite(engines)
        ours, engines = ours[finite] / 2, engines[finite] / 2  # so that no difference overflows
        if (abs(ours - engines) > TOLERANCE * abs(engines).max(initial=1e-6)).any():
            raise Obstacles([Obstacle(NOWHERE, obstacles.DIFFERS)])


def groups(columns: Iterable[np.ndarray], rows: Any) -> list[np.ndarray]:
    """Those of `rows` that are alike in every column. The group of the first row comes first."""
    group = np.zeros(len(rows), int)
    for column in columns:
        if (column != column[0]).any():
            kinds, codes = np.unique(column, return_inverse=True)
            group = np.unique(group * len(kinds) + codes, return_inverse=True)[1]
    group = (group - group[0]) % (group.max() + 1)
    in_order = np.take(rows, np.argsort(group, kind="stable"))
    return np.split(in_order, np.cumsum(np.bincount(group))[:-1])
