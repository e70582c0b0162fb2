"""Computing a batch's loss and gradient on tapes, or taking many whole steps on them at once."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microgrid.compiler.tape.machine import Machine, TapeSource
from microgrid.engine import Value
from microgrid.nn import noise
from microgrid.optim.parameters import read_data
from microgrid.training.datasets import FlatSamples
from microgrid.training.on_engine import BatchResult
from microgrid.training.programs import Programs
from microgrid.training.run import Run

HEAD = 2  # numbers before a sample's own: its weight, and 1 if it is for training
WORK_AT_A_TIME = 2**24  # about a twentieth of a second, which Ctrl-C must wait for
NUMBERS_AT_A_TIME = 2**17  # of samples, so that they stay in the cache
STEPS_AHEAD = 1024  # for which an optimizer's constants are worked out together
# The most nodes × lanes, and the most lanes. Native code is quickest within the cache.
NATIVE_LANES, NUMPY_LANES = (2**16, 64), (2**20, 1024)
VECTOR = 8  # floats in the widest native vector


class Plan:
    """Reusable buffers for running `count` samples on a Machine, in batches of `size`.

    A batch takes one row for each round of lanes, and with `updates` one more for the
    optimizer's step. A spare lane repeats the batch's first sample, with the weight 0.
    """

    def __init__(self, machine: Machine, row: int, count: int, size: int, updates: bool) -> None:
        rounds = -(-size // machine.lanes)  # rounded up
        firsts = np.arange(0, count, size)[:, np.newaxis]  # each batch's first sample
        counts = np.minimum(size, count - firsts)
        within = np.arange(rounds * machine.lanes)
        is_used = within < counts
        self.places, self.weights = firsts + within * is_used, is_used / counts
        self.counts, self.rounds = counts.ravel(), rounds
        self.schedule = np.full((len(firsts), rounds + updates), machine.update)
        self.rows = np.zeros((*self.schedule.shape, row))
        self.run = machine.runner.bound(self.schedule.ravel(), self.rows.reshape(-1, row))


class OnTapes:
    """The back end that runs a loss's Programs as tapes on one Machine.

    `tape_of` gives the index of each sample's tape, or −1 if it has none.
    """

    def __init__(self, programs: Programs, run: Run, batch_size: int, is_native: bool) -> None:
        optimizer, found = run.optimizer, programs.found
        self.count, self._run = len(found), run
        longest = max(programs.counts)
        self._noise = max(x.inputs - count - 1 for x, count in zip(found, programs.counts))
        self._width = HEAD + longest + self._noise  # of one sample's row
        self._results = len(found[0].results)
        if any(len(x.results) != self._results for x in found):
            raise ValueError("the model must give the same number of outputs for every sample")
        places: dict[Value, int] = {x: i for i, x in enumerate(optimizer.params)}
        tapes = []
        for program, count in zip(found, programs.counts):
            shared = {
                node: places.setdefault(x, len(places)) for node, x in program.captured.items()
            }
            given = [*range(HEAD, HEAD + count), 1, *range(HEAD + longest, self._width)]
            tapes.append(TapeSource(program, shared, dict(zip(range(program.inputs), given))))
        trained = len(optimizer.params)
        self._frozen = list(places)[trained:]
        lanes = _lanes(batch_size, len(found[0].steps), is_native) if len(found) == 1 else 1
        rule = optimizer.as_rule() if optimizer.is_built_in else None
        self._machine = Machine(tapes, len(places), trained, self._width, lanes, rule, is_native)
        self.backend = "native" if self._machine.is_native else "numpy"
        self._row = max(lanes * max(self._width, self._results), rule.constants + 1 if rule else 0)
        work = self._machine.work * (1 if self._machine.is_native else 8)
        self._plan = functools.lru_cache(8)(functools.partial(Plan, self._machine, self._row))
        self._most_rows = max(1, min(WORK_AT_A_TIME // work, NUMBERS_AT_A_TIME // self._row))

    def load(self, flat: FlatSamples, tape_of: np.ndarray) -> None:
        """Load the samples and the frozen Values' numbers, at the start and after each callback."""
        self.tape_of, self._starts = tape_of, flat.starts
        self.has_gaps = bool((tape_of < 0).any())
        padded = np.concatenate([np.zeros(HEAD), flat.numbers, np.zeros(self._width)])
        self._windows = sliding_window_view(padded, self._width)
        self._machine.frozen[:] = read_data(self._frozen)
        self._planned = range(0)  # the counts of steps that `_constants` has a row for

    def measure(self, batch: np.ndarray, theta: np.ndarray, training: bool) -> BatchResult | None:
        """Return a batch's mean loss, gradient and outputs at the parameters `theta`.

        Return None if one of the tapes' checks fails, or a result is not finite.
        """
        machine, outputs = self._start(theta), []
        size = self._most_rows * machine.lanes
        for start in range(0, len(batch), size):
            part = batch[start : start + size]
            plan = self._plan(len(part), len(part), False)
            self._fill(plan, part, plan.weights * (len(part) / len(batch)), training)
            plan.run()
            if machine.runner.done[0] < plan.rounds:
                return None
            outputs.append(self._outputs(plan, len(part)))
        loss = machine.total.item()
        if not math.isfinite(loss + machine.gradient.sum()):
            return None
        return BatchResult(loss, machine.gradient.copy(), np.hstack(outputs))

    def run_steps(
        self, order: np.ndarray, size: int, theta: np.ndarray, limit: float, accepted: np.ndarray
    ) -> tuple[int, float, np.ndarray] | None:
        """Train `theta` in place on batches of `size` from `order`, for a fraction of a second.

        Return (samples used, their total loss, their outputs), or None if the first batch lacks a
        tape or the optimizer is the user's. The run stops before a batch that lacks a tape, fails a
        check, or has a loss above `limit`. Before each step, θ is saved in `accepted`.
        """
        optimizer = self._run.optimizer
        order = order[: self._most_rows // -(-size // self._machine.lanes) * size]
        if self.has_gaps and len(gaps := np.flatnonzero(self.tape_of[order] < 0)):
            order = order[: gaps[0] // size * size]
        if not (len(order) and optimizer.is_built_in):
            return None
        plan = self._plan(len(order), size, True)
        self._fill(plan, order, plan.weights, training=True)
        constants, updates = self._constants_for(len(plan.counts)), plan.rows[:, -1]
        updates[:, : constants.shape[1]] = constants
        updates[:, constants.shape[1]] = limit
        machine, state = self._start(theta), optimizer.state_as(theta.dtype)
        _copy(machine.running, state)
        machine.runner.done[0] = 0
        try:
            plan.run()
        finally:  # Ctrl-C arrives as native code returns
            if steps := machine.runner.done.item() // (plan.rounds + 1):
                _copy(
                    [theta, accepted, *state], [machine.theta, machine.accepted, *machine.running]
                )
                optimizer.steps += steps
        count = min(steps * size, len(order))
        total = float(updates[:steps, 0].dot(plan.counts[:steps]))
        return count, total, self._outputs(plan, size)[:, :count]

    def _start(self, theta: np.ndarray) -> Machine:
        """Load θ into the machine, clear its loss and gradient, and return the machine."""
        machine = self._machine
        machine.theta[:], machine.gradient[:], machine.total[:] = theta, 0.0, 0.0
        return machine

    def _fill(self, plan: Plan, order: np.ndarray, weights: np.ndarray, training: bool) -> None:
        """Write the samples in `order`, their weights and their random numbers into a plan."""
        lanes, rounds, samples = self._machine.lanes, plan.rounds, order.take(plan.places)
        table = self._windows[self._starts.take(samples)]
        table[..., 0], table[..., 1] = weights, training
        if self._noise:
            keys = self._run.noise_keys(samples)
            table[..., -self._noise :] = noise.uniform(keys, 0, self._noise)
        plan.rows[:, :rounds, : lanes * self._width] = table.reshape(len(table), rounds, -1)
        tapes = self.tape_of.take(samples) if self.count > 1 else 0  # several have one lane each
        plan.schedule[:, :rounds] = 2 * tapes + (not training)

    def _outputs(self, plan: Plan, size: int) -> np.ndarray:
        """Return the model's outputs from a plan that has run, with a column for each sample."""
        steps, lanes, width = len(plan.counts), self._machine.lanes, self._results - 1
        results = plan.rows[:, : plan.rounds, lanes : lanes * self._results]
        by_lane = results.reshape(steps, plan.rounds, width, lanes).transpose(2, 0, 1, 3).copy()
        return by_lane.reshape(width, *plan.places.shape)[:, :, :size].reshape(width, steps * size)

    def _constants_for(self, steps: int) -> np.ndarray:
        """Return the optimizer's constants, with a row for each of the next `steps` steps."""
        optimizer = self._run.optimizer
        if optimizer.steps not in self._planned or optimizer.steps + steps > self._planned.stop:
            self._planned = range(optimizer.steps, optimizer.steps + max(steps, STEPS_AHEAD))
            self._constants = optimizer.schedule(len(self._planned))
        return self._constants[optimizer.steps - self._planned.start :][:steps]


def _lanes(batch_size: int, nodes: int, is_native: bool) -> int:
    """Choose how many samples to compute side by side, so that few lanes are left empty."""
    budget, most = NATIVE_LANES if is_native else NUMPY_LANES
    unit = VECTOR if is_native else 1
    widest = min(most, max(budget // (nodes + 1), VECTOR))
    if batch_size <= unit // 2 or nodes * VECTOR > NUMPY_LANES[0]:
        return 1
    rounds = -(-batch_size // (widest // unit * unit))
    return -(-batch_size // (rounds * unit)) * unit


def _copy(targets: Sequence[np.ndarray], origins: Sequence[np.ndarray]) -> None:
    for target, origin in zip(targets, origins):
        target[:] = origin
