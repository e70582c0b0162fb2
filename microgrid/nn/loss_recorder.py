"""Recording a loss once for each shape of sample, where that gives the engine's result."""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.guard import Guard, UnsafeError
from microgrid.compiler.tape.graph import SampleGraph
from microgrid.compiler.tape.indexing import IndexingTrace
from microgrid.compiler.trace import NumberNeededError
from microgrid.compiler.variant import TOLERANCE
from microgrid.engine import Value, topological_order
from microgrid.nn.shapes import Shapes, rebuilt
from microgrid.nn.taping import Tapes

MOST_TAPES = 256
MOST_NODES = 5_000_000  # in all the tapes together; the first may have more

# From a sample to its loss and any outputs that are wanted with it.
LossAndOutputs = Callable[[Any], Sequence[Any]]


class _NeedsNumbersError(Exception):
    """The loss failed on stand-ins, and might not with the numbers at these places as they are."""

    def __init__(self, places: set[int], cause: Exception) -> None:
        self.places, self.cause = places, cause


class LossRecorder:
    """The graphs of a loss. It raises UnsafeError if there can be none.

    `graph_of` gives each sample's, or −1 where the engine must work it, and `gap` then says why.
    A graph is made only for a shape that has `fewest` samples. `check` runs a sample on the engine.
    """

    def __init__(
        self,
        loss: LossAndOutputs,
        samples: Sequence[Any],
        params: Sequence[Value],
        fewest: float,
        check: Callable[[int], tuple[float, np.ndarray] | None],
    ) -> None:
        self._loss, self._samples, self._fewest, self._check = loss, samples, fewest, check
        self.shapes = Shapes(samples)
        self.guard = Guard(loss, self.shapes.others.values())
        if self.guard.reason:
            raise UnsafeError(self.guard.reason)
        self._trained = set(params)
        self.frozen = sorted(self.guard.values - self._trained, key=operator.attrgetter("serial"))
        self._shared = [*params, *self.frozen]
        self.graphs: list[SampleGraph] = []
        self.graph_of = np.full(len(samples), -1, np.intp)
        self._examples: list[int] = []
        self._pinned: list[np.ndarray] = []  # where the numbers are that are built into a graph
        self.gap = "has samples of too many shapes: give text as whole numbers"
        for members in sorted(self.shapes.members.values(), key=len, reverse=True):
            self._record_shape(members)
        if not self.graphs:
            raise UnsafeError(self.gap)

    def compare(self, tapes: Tapes, theta: np.ndarray) -> None:
        """Hold each tape to the engine on one sample."""
        for index in self._examples:
            with self.guard.rehearsal():
                expected = self._check(index)
            if expected and (found := tapes.total(np.array([index]), theta)):
                for ours, engines in zip(map(np.asarray, found), map(np.asarray, expected)):
                    size = np.abs(engines).max(initial=1e-6)
                    if np.any(np.abs(ours - engines) > TOLERANCE * size):
                        raise UnsafeError("gives another result when it is recorded")

    def still_holds(self) -> bool:
        """Whether the graphs are right after the user's code has run. Takes up new numbers."""
        old, new = self.shapes, Shapes(self._samples)
        if self.guard.changed() or new.members != old.members:
            return False
        if not all(np.array_equal(old.numbers[x], new.numbers[x]) for x in self._pinned):
            return False
        old.numbers[:] = new.numbers
        return True

    def _record_shape(self, members: list[int]) -> None:
        """Numbers that the loss needs as they are divide a shape's samples into smaller groups."""
        starts = self.shapes.starts
        count = starts[members[0] + 1] - starts[members[0]]
        pinned = set(range(count)) if self.guard.asks_types else set()
        if pinned:
            self.gap = "uses isinstance, `is` or .dtype"
        while True:
            places = starts[members][:, np.newaxis] + np.array(sorted(pinned), np.intp)
            groups: dict[bytes, list[int]] = defaultdict(list)
            for index, numbers in zip(members, self.shapes.numbers[places]):
                groups[numbers.tobytes()].append(index)
            try:
                made = self._record_groups(sorted(groups.values(), key=len, reverse=True), pinned)
                break
            except _NeedsNumbersError as error:
                cause = str(error.cause).partition(" inside a compiled function")[0]
                self.gap = f"cannot be recorded ({cause})"
                if error.places <= pinned:
                    raise UnsafeError(self.gap) from error.cause
                pinned |= error.places
        self._pinned.append(places)
        for graph, group in made:
            self.graph_of[group] = len(self.graphs)
            self.graphs.append(graph)
            self._examples.append(group[0])

    def _record_groups(
        self, groups: list[list[int]], pinned: set[int]
    ) -> list[tuple[SampleGraph, list[int]]]:
        made, nodes = [], sum(graph.size for graph in self.graphs)
        for group in groups[: MOST_TAPES - len(self.graphs)]:
            if len(group) < self._fewest or nodes > MOST_NODES:
                break
            with self.guard.rehearsal():
                made.append((self._record(group[0], pinned), group))
            nodes += made[-1][0].size
        return made

    def _record(self, index: int, pinned: set[int]) -> SampleGraph:
        inputs: list[Value] = []
        wholes: set[int] = set()

        def stand_in(number: float, is_whole: bool) -> Value | float:
            place = len(inputs)
            inputs.append(Value(number))
            if is_whole:
                wholes.add(place)
            return number if place in pinned else inputs[-1]

        sample = rebuilt(self._samples[index], stand_in)
        before = _parts(sample)
        try:
            trace, outputs = trace_loss(functools.partial(self._loss, sample), inputs)
        except Exception as error:
            if not self.guard.changed():
                self._check(index)  # the user's own mistake is raised here
            places = wholes - pinned or set(range(len(inputs)))
            if isinstance(error, NumberNeededError):
                behind = set(topological_order(error.given))
                places = {place for place, leaf in enumerate(inputs) if leaf in behind}
                if not behind.isdisjoint(self._shared):  # so no number of the sample's settles it
                    places = set()
            raise _NeedsNumbersError(places, error) from error
        if len(after := _parts(sample)) != len(before) or any(map(operator.is_not, before, after)):
            raise UnsafeError("changes its sample")
        if trace.compares and self.guard.asks_types:
            raise UnsafeError("compares Values and also uses isinstance, `is` or .dtype")
        made_before = (x for x in trace.order if x.op is not None and not trace.is_new(x))
        if any(not self._trained.isdisjoint(topological_order(x)) for x in made_before):
            raise UnsafeError("uses a Value that was made from a parameter before the call")
        return SampleGraph(trace, self._shared, self._trained, inputs, outputs)


def trace_loss(
    call: Callable[[], Sequence[Any]], inputs: Sequence[Value]
) -> tuple[IndexingTrace, list[Value]]:
    """The trace of a call that returns a loss and outputs, and those outputs."""
    results: list[Any] = []

    def loss() -> object:
        results.extend(call())
        return results[0]

    return IndexingTrace(loss, (), inputs), results[1:]


def _parts(sample: Any) -> list[object]:
    """Each object in a rebuilt sample."""
    if isinstance(sample, np.ndarray) and sample.dtype == object:
        return list(sample.flat)
    if isinstance(sample, list | tuple | dict):
        items = sample.values() if isinstance(sample, dict) else sample
        return [x for item in items for x in _parts(item)]
    return [sample]
