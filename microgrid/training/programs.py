"""The Programs of a loss: one for each structure of sample, and for each number that it pins."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.capture import Capture, Capturer, groups
from microgrid.compiler.obstacles import NOWHERE, Obstacle
from microgrid.compiler.program import Program
from microgrid.core.tracing import tracer
from microgrid.nn import noise
from microgrid.training.datasets import Dataset, Flat
from microgrid.training.on_engine import SampleLoss
from microgrid.training.run import Run

MOST_PROGRAMS = 256
MOST_NODES = 5_000_000  # in all of them together; the first may have more
FEW_PROGRAMS = 32  # past these, one is made only if it will run as often as repays capturing it
RUNS_A_CAPTURE = 8

_TOO_MANY = "is given samples of too many shapes. Give text as whole numbers"


class Programs:
    """It raises Obstacles if the loss can have none.

    A Program's inputs are a sample's numbers, whether it is for training, and its random numbers.
    `gaps` says why some samples have no Program.
    """

    def __init__(self, loss: SampleLoss, flat: Flat, run: Run) -> None:
        self.capturer = Capturer(functools.partial(_with_noise, loss), flat.others, run.volatile)
        self.found: list[Program] = []
        self.counts: list[int] = []  # of the numbers in each one's samples
        self.gaps: list[Obstacle] = []
        self._run, self._places = run, dict[Hashable, int]()
        self._examples: dict[Hashable, Capture] = {}  # by structure: the capture that pins most

    def assign(self, data: Dataset, flat: Flat) -> np.ndarray:
        """The place of each sample's Program among `found`, or −1. New ones are made as needed."""
        places = np.full(len(flat.starts) - 1, -1)
        for structure, members in sorted(flat.members.items(), key=lambda x: -len(x[1])):
            for group, place in self._of_structure(structure, members, data, flat):
                places[group] = place
        return places

    def _of_structure(
        self, structure: Hashable, members: np.ndarray, data: Dataset, flat: Flat
    ) -> Iterator[tuple[np.ndarray, int]]:
        waiting, pins = [members], [Obstacle(NOWHERE, _TOO_MANY)]
        while waiting:
            group = waiting.pop()
            numbers = flat.numbers[flat.starts[group[0]] : flat.starts[group[0] + 1]]
            capture = self._examples.get(structure)
            key = capture and _key(structure, capture, numbers)
            if key not in self._places:
                if not self._has_room(len(group)):
                    self.gaps += pins
                    continue
                capture = self.capturer.capture(data[group[0]], numbers.tolist())
                self._examples[structure], key = capture, _key(structure, capture, numbers)
                self._places[key] = len(self.found)
                self.found.append(capture.program)
                self.counts.append(len(numbers))
            if capture and capture.pinned and len(group) > 1:
                columns = (flat.numbers[flat.starts[group] + i] for i in capture.pinned)
                group, *others = groups([x.view(np.int64) for x in columns], group)
                waiting += sorted(others, key=len)
                pins = capture.pins or pins
            yield group, self._places[key]

    def _has_room(self, size: int) -> bool:
        count, runs = len(self.found), size * (self._run.epochs - self._run.epoch)
        is_within = count < MOST_PROGRAMS and sum(x.size for x in self.found) < MOST_NODES
        return is_within and (count < FEW_PROGRAMS or runs >= RUNS_A_CAPTURE)


def _key(structure: Hashable, capture: Capture, numbers: np.ndarray) -> Hashable:
    return structure, *capture.pinned, numbers[capture.pinned].tobytes()


def _with_noise(loss: SampleLoss, sample: Any) -> Sequence[Any]:
    training = trace.new_input(1.0) if (trace := tracer.get()) else 1.0
    with noise.Stream(np.zeros(1, np.uint64), training):
        return loss(sample)
