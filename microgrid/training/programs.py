"""Capturing a loss as Programs: one for each structure of sample and each way that it branches."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microgrid import trees
from microgrid.compiler.capture import Capture, Capturer, groups, require_same_writes
from microgrid.compiler.obstacles import NOWHERE, Obstacle, Obstacles
from microgrid.compiler.passes import forward_only
from microgrid.compiler.program import Program
from microgrid.compiler.python import source
from microgrid.compiler.traced_text import TracedText
from microgrid.core.tracing import tracer
from microgrid.engine import Value
from microgrid.nn import noise
from microgrid.operation import checking_only
from microgrid.training.datasets import Dataset, FlatSamples, Word
from microgrid.training.on_engine import SampleLoss
from microgrid.training.run import Run

MOST_PROGRAMS = 256
MOST_NODES = 5_000_000  # in all of them together; the first may have more
MOST_WORDS = 50_000  # each lookup of one is a table of them all
FEW_PROGRAMS = 32  # if more are needed, each is made only where it repays capturing
RUNS_A_CAPTURE = 24  # one capture takes as long as this many runs on the engine

_TOO_MANY = Obstacle(NOWHERE, "is given samples of too many shapes")


class Case:
    """One Program of a loss. It is valid for samples with the outcomes `own`.

    Those are the outcomes of its example, the first sample in `table`.
    """

    def __init__(self, capture: Capture, place: int, table: np.ndarray) -> None:
        self.capture, self.place = capture, place
        self._needed = None
        if needed := capture.needed:
            formula = forward_only(needed.inputs, needed.constants, needed.steps, needed.results)
            self._needed = source.as_function(formula, on_arrays=True)
        self.own = self.outcomes(table)[:, 0].tobytes()

    def outcomes(self, table: np.ndarray) -> np.ndarray:
        """Return, for each row of `table`, the numbers that the loss branched on or read in Python.

        The result has a column for each sample, and holds the numbers' bits so that NaN equals NaN.
        """
        columns = [*table.T[self.capture.pinned]]
        if self._needed:
            unused = [0.0] * (self.capture.program.inputs - table.shape[1])
            with np.errstate(all="ignore"), checking_only(False):
                _check, *needed = self._needed(*table.T, *unused)
            columns += [np.broadcast_to(x, len(table)) for x in needed]
        return np.array(columns, float).reshape(len(columns), len(table)).view(np.int64)


class Programs:
    """The Programs that have been captured for a loss, and the assignment of samples to them.

    A Program's inputs are a sample's numbers, whether it is for training, and its random
    numbers. `gaps` says why some samples have no Program. Obstacles is raised if the loss cannot
    be captured.
    """

    def __init__(self, loss: SampleLoss, flat: FlatSamples, run: Run) -> None:
        self.capturer = Capturer(
            functools.partial(_with_noise_and_text, loss, flat.words), flat.others, run.volatile
        )
        self.found: list[Program] = []
        self.counts: list[int] = []  # of the numbers in each one's samples
        self.gaps: set[Obstacle] = set()
        self.written = frozenset[object]()  # see `Capture`
        self.words, self._run, self._nodes = flat.words, run, 0
        self._cases: dict[Hashable, Case] = {}

    def knows_objects_of(self, flat: FlatSamples) -> bool:
        """Return whether these samples have the same words as before, and no new objects."""
        seen = self.capturer.reach.seen
        return self.words == flat.words and all(id(x) in seen for x in flat.others)

    def assign(self, data: Dataset, flat: FlatSamples) -> np.ndarray:
        """Return an array of each sample's index into `found`, capturing new Programs as needed.

        The Cases form a tree. Samples start at the Case of their structure, and those that it
        does not serve go on to the Case for their outcomes there. A sample gets −1 if a Program for
        it would pass the limits, or not repay making.
        """
        places = np.full(len(flat.starts) - 1, -1)
        waiting = [(structure, members, [_TOO_MANY]) for structure, members in flat.members.items()]
        waiting.sort(key=lambda group: len(group[1]))  # so that the most common get Programs
        while waiting:
            key, members, reasons = waiting.pop()
            start, stop = flat.starts[members[0] : members[0] + 2]
            table = sliding_window_view(flat.numbers, stop - start)[flat.starts[members]]
            if key not in self._cases:
                if not self._has_room(len(members), len(waiting)):
                    self.gaps.update(reasons)
                    continue
                self._cases[key] = self._new_case(data.coded(members[0]), table)
            case = self._cases[key]
            outcomes = case.outcomes(table)
            for rows in sorted(groups(outcomes, range(len(members))), key=len):
                if (outcome := outcomes[:, rows[0]].tobytes()) == case.own:
                    places[members[rows]] = case.place
                else:
                    waiting.append(((key, outcome), members[rows], case.capture.pins or reasons))
        if not self.found or (self.gaps and self.written):
            raise Obstacles(self.gaps)
        return places

    def _new_case(self, sample: Any, table: np.ndarray) -> Case:
        """Capture the loss on `sample`, the first of `table`. Add its Program, return its Case."""
        capture = self.capturer.capture(sample, table[0].tolist(), checks_itself=True)
        require_same_writes([capture, *(case.capture for case in self._cases.values())])
        self.written = capture.written
        self.found.append(capture.program)
        self.counts.append(table.shape[1])
        self._nodes += capture.program.size
        return Case(capture, len(self.found) - 1, table)

    def _has_room(self, size: int, to_come: int) -> bool:
        """Return whether a new Program for `size` samples is within the limits and worth making."""
        runs = size * (self._run.epochs - self._run.epoch)
        is_worth_it = len(self.found) + to_come < FEW_PROGRAMS or runs >= RUNS_A_CAPTURE
        return is_worth_it and len(self.found) < MOST_PROGRAMS and self._nodes < MOST_NODES


def _with_noise_and_text(loss: SampleLoss, words: Sequence[str], sample: Any) -> Sequence[Any]:
    """Return `loss(sample)`, with each `Word` as text again and a stream of random numbers.

    Under a trace, the text and the random numbers are traced too.
    """

    def as_text(leaf: Any) -> Any:
        if not isinstance(leaf, Word):
            return leaf
        is_traced = isinstance(leaf.index, Value) and len(words) <= MOST_WORDS
        return TracedText(words, leaf.index, leaf.length) if is_traced else words[leaf.index]

    sample = trees.map_leaves(as_text, sample) if words else sample
    training = trace.new_input(1.0) if (trace := tracer.get()) else 1.0
    with noise.Stream(np.zeros(1, np.uint64), training):
        return loss(sample)
