"""The loop that runs tapes: both passes over each batch, and then the optimizer's rule."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uintp

from microgrid.compiler import jit
from microgrid.compiler.tape import cases
from microgrid.compiler.tape.graph import SampleGraph
from microgrid.compiler.tape.intrinsics import call, clear, copy
from microgrid.compiler.tape.layout import TILE_COLUMNS, Case, Tape

WORK_AT_A_TIME = 50_000_000  # in a call of the loop, which Ctrl-C must wait for: some 20 ms
MOST_LANES = 128
CACHED_NUMBERS = 2**16  # lanes are added only while a pass stays within about this many

_NOTHING = np.empty(0)


class SampleInputs(NamedTuple):
    """Sample i runs on tape `tapes[i]`, or none if that is −1, and on the numbers from `starts[i]`.

    Its row of `outputs` is given the results that follow the loss.
    """

    tapes: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray
    outputs: np.ndarray


class TapeUpdate(NamedTuple):
    """A rule from `Optimizer.jitted`, its running arrays, and a row of constants for each step.

    The loop stops before a step whose loss is beyond `limit`, and copies θ to `accepted` otherwise.
    """

    rule: int
    state: Sequence[np.ndarray]
    constants: np.ndarray
    limit: float
    accepted: np.ndarray


_NO_UPDATE = TapeUpdate(0, [_NOTHING], np.empty((1, 0)), math.inf, _NOTHING)


def lanes_for(batch_size: int, graph: SampleGraph) -> int:
    """How many samples of one shape to work side by side."""
    if batch_size < TILE_COLUMNS // 2:
        return 1
    most = min(max(CACHED_NUMBERS // graph.size // TILE_COLUMNS, 1) * TILE_COLUMNS, MOST_LANES)
    passes = math.ceil(batch_size / most)
    return math.ceil(batch_size / passes / TILE_COLUMNS) * TILE_COLUMNS


class Machine:
    """Tapes whose graphs have the same shared nodes. Put the numbers of those in `shared`."""

    def __init__(self, graphs: Iterable[SampleGraph], shared: int, lanes: int = 1) -> None:
        used: dict[Case, int] = {}
        tapes: list[Tape] = []
        rows, program, end = [], [np.empty(0, np.int32)], _aligned(shared)
        length = 0
        for graph in graphs:
            tapes.append(tape := Tape(graph, end, lanes, used))
            middle, stop = length + len(tape.forward), length + len(tape.forward + tape.backward)
            places = tape.start, tape.end, tape.inputs, graph.inputs, tape.results
            rows.append([length, middle, stop, *places])
            program.append(np.array(tape.forward + tape.backward, np.int32))
            length, end = stop, _aligned(tape.end)
        half = end + TILE_COLUMNS  # a tile may read past the last node
        unaligned = np.zeros(2 * half + TILE_COLUMNS)
        self._memory = unaligned[-unaligned.ctypes.data // 8 % TILE_COLUMNS :][: 2 * half]
        for tape in tapes:
            self._memory[tape.constants :][: len(tape.numbers)] = tape.numbers
        self.shared, self.gradient = self._memory[:shared], self._memory[half:][:shared]
        self.lanes, self.work = lanes, max(tape.work for tape in tapes) // lanes  # for a sample
        self.done = np.zeros(2)  # by the latest run: the number of samples, and their total loss
        self._code = np.concatenate(program), np.array(rows, np.intp)
        self._used = used
        self._cases: np.ndarray | None = None

    def steps_at_a_time(self, batch_size: int) -> int:
        return WORK_AT_A_TIME // (self.work * max(batch_size, self.lanes) + 4 * len(self.shared))

    def total(
        self, inputs: SampleInputs, samples: np.ndarray, theta: np.ndarray, with_gradient: bool
    ) -> tuple[float, np.ndarray]:
        """The samples' total loss, or NaN if the engine must work them, and its gradient."""
        loss, gradient = 0.0, np.zeros(len(theta))
        size = math.ceil(WORK_AT_A_TIME / self.work / self.lanes) * self.lanes
        for start in range(0, len(samples), size):
            part = samples[start : start + size]
            self.run(inputs, part, len(part), theta, with_gradient=with_gradient)
            loss += self.done[1] if self.done[0] else math.nan
            gradient += self.gradient[: len(theta)] * len(part)
        return float(loss), gradient

    def run(
        self,
        inputs: SampleInputs,
        order: np.ndarray,
        batch_size: int,
        theta: np.ndarray = _NOTHING,
        update: TapeUpdate = _NO_UPDATE,
        with_gradient: bool = True,
    ) -> None:
        """Work batches until one has no tape or is not finite. θ is the start of `shared`."""
        if self._cases is None:
            addresses = [cases.compiled(case, self.lanes > 1).address for case in self._used]
            self._cases = np.array(addresses, np.intp)
        rule, state, constants, limit, accepted = update
        _loop(
            self._memory, len(self.shared), self.lanes, *self._code, self._cases, *inputs, order,
            batch_size, 1 + with_gradient, theta, rule, state[0], state[-1], constants, limit,
            accepted, self.done,
        )  # fmt: skip


def on_point(graph: SampleGraph, sources: Sequence[int]) -> Callable[..., Sequence[float]]:
    """From the shared numbers to a check, the value, and its gradient for those at `sources`."""
    machine, lock, wanted = Machine([graph], graph.shared), threading.Lock(), np.array(sources, int)
    only = np.zeros(1, np.intp)
    inputs = SampleInputs(only, only, _NOTHING, np.empty((1, 0)))

    def run(*numbers: float) -> Sequence[float]:
        with lock:
            machine.shared[:] = numbers
            machine.run(inputs, only, 1)
            done, value = machine.done.tolist()
            gradient = machine.gradient[wanted].tolist()
        return [sum(gradient) if done else math.nan, value, *gradient]

    return run


def _aligned(address: int) -> int:
    return (address // TILE_COLUMNS + 1) * TILE_COLUMNS


@jit.function
def _loop(
    memory: Any, shared: int, lanes: int, program: Any, tapes: Any, addresses: Any,
    tape_of: Any, starts: Any, numbers: Any, outputs: Any, order: Any, batch_size: int, passes: int,
    theta: Any, rule: int, first_state: Any, last_state: Any, constants: Any, limit: float,
    accepted: Any, done: Any,
) -> None:  # fmt: skip
    half, trained = len(memory) // 2, len(theta)
    base, code = np.intp(memory.ctypes.data), program.ctypes.data
    done[0] = done[1] = 0.0
    copy(theta.ctypes.data, base, trained)
    for batch in range(0, len(order), batch_size):
        size, total = min(batch_size, len(order) - batch), 0.0
        clear(base + 8 * half, shared)
        for first in range(batch, batch + size, lanes):
            tape, count = tape_of[order[first]], min(lanes, batch + size - first)
            at, inputs, results = tapes[tape, 0], tapes[tape, 5], tapes[tape, 7]
            for lane in range(lanes):  # a lane to spare repeats a sample, and gets no gradient
                sample = order[first + min(lane, count - 1)]
                if tape_of[sample] < 0:
                    at = -1
                    break
                start = starts[sample]
                for k in range(tapes[tape, 6]):
                    memory[uintp(inputs + k * lanes + lane)] = numbers[uintp(start + k)]
            if passes == 2:
                clear(base + 8 * (half + tapes[tape, 3]), tapes[tape, 4] - tapes[tape, 3])
                for lane in range(count):
                    memory[half + results + lane] = 1 / size
            stop = tapes[tape, passes]
            while uintp(at) < uintp(stop):  # as unsigned, −1 is past the end
                at = call(addresses[uintp(program[uintp(at)])], (base, half, lanes, code, at + 1))
            if at < 0:
                total = math.nan
                break
            for lane in range(count):
                total += memory[results + lane]
                for k in range(outputs.shape[1]):
                    outputs[order[first + lane], k] = memory[results + (k + 1) * lanes + lane]
        is_fine = math.isfinite(total) & (abs(total) <= limit * size)
        for i in range(trained):
            is_fine &= abs(memory[uintp(half + i)]) < math.inf
        if not is_fine:
            break
        if rule:
            copy(base, accepted.ctypes.data, trained)
            row = constants.ctypes.data + batch // batch_size * constants.strides[0]
            running = first_state.ctypes.data, last_state.ctypes.data
            call(rule, (trained, row, base, base + 8 * half, running[0], running[1]))
        done[0] += size
        done[1] += total
    copy(base, theta.ctypes.data, trained)
