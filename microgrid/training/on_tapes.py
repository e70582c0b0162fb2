"""Computing a batch's loss and gradient on tapes, or taking many whole steps on them at once."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from microgrid.compiler.tape.machine import BACKWARD, FORWARD, UPDATE, Machine, TapeSource
from microgrid.nn import noise
from microgrid.optim.parameters import read_data
from microgrid.training.datasets import FlatSamples
from microgrid.training.on_engine import BatchResult
from microgrid.training.programs import Programs
from microgrid.training.run import Run

HEAD = 2  # numbers before a sample's own: its weight, and 1 if it is for training
WORK_AT_A_TIME = 2**25  # about a twentieth of a second, which Ctrl-C must wait for
NUMBERS_AT_A_TIME = 2**17  # of samples, so that they stay in the cache
# The most nodes × lanes, and the most lanes. Native code is quickest within the cache.
NATIVE_LANES, NUMPY_LANES = (2**16, 64), (2**20, 1024)
VECTOR = 8  # floats in the widest native vector


class Plan:
    """Reusable buffers for running `count` samples on a Machine, in batches of `size`.

    A batch takes one or more rounds of lanes, and its last round goes as far as `stage`. A spare
    lane repeats the batch's first sample, with the weight 0.
    """

    def __init__(self, machine: Machine, count: int, size: int, stage: int) -> None:
        rounds = -(-size // machine.lanes)  # rounded up
        firsts = np.arange(0, count, size)[:, np.newaxis]  # each batch's first sample
        counts, within = np.minimum(size, count - firsts), np.arange(rounds * machine.lanes)
        is_used = within < counts
        self.places, self.used = np.ravel(firsts + within * is_used), np.flatnonzero(is_used)
        self.stages = np.tile([min(stage, BACKWARD)] * (rounds - 1) + [stage], len(firsts))
        self.schedule = self.stages.copy()
        self.rows, self.results = (np.zeros((is_used.size, x)) for x in machine.widths)
        self.rows[:, 0], self.rows[:, 1] = np.ravel(is_used / counts), stage != FORWARD
        self.run = machine.runner.bound(self.schedule, self.rows, self.results)


class OnTapes:
    """The back end that runs a loss's Programs as tapes on one Machine.

    `tape_of` gives the index of each sample's tape, or −1 if it has none.
    """

    def __init__(self, programs: Programs, run: Run, batch_size: int, is_native: bool) -> None:
        self.programs, self._run = programs, run
        optimizer, found, counts = run.optimizer, programs.found, programs.counts
        if len({len(x.results) for x in found}) > 1:
            raise ValueError("the model must give the same number of outputs for every sample")
        self._longest = max(counts)
        self._noise = max(x.inputs - count - 1 for x, count in zip(found, counts))
        width = HEAD + self._longest + self._noise  # of one sample's row
        places, tapes = {x: i for i, x in enumerate(optimizer.params)}, []
        for program, count in zip(found, counts):
            shared = {
                node: places.setdefault(x, len(places)) for node, x in program.captured.items()
            }
            given = [*range(HEAD, HEAD + count), 1, *range(width - self._noise, width)]
            tapes.append(TapeSource(program, shared, dict(zip(range(program.inputs), given))))
        trained = len(optimizer.params)
        self._frozen = list(places)[trained:]
        lanes = _lanes(batch_size, len(found[0].steps), is_native) if len(found) == 1 else 1
        rule = optimizer.as_rule() if optimizer.is_built_in else None
        self._machine = machine = Machine(
            tapes, len(places), trained, width, lanes, rule, is_native
        )
        self.backend = "native" if machine.is_native else "numpy"
        self._plan = functools.lru_cache(8)(functools.partial(Plan, machine))
        most = min(lanes * WORK_AT_A_TIME // machine.work, NUMBERS_AT_A_TIME // max(machine.widths))
        self.samples_at_a_time = max(lanes, most)

    def load(self, flat: FlatSamples, tape_of: np.ndarray) -> None:
        """Load the samples and the frozen Values' numbers, at the start and after each callback."""
        self.tape_of, self._starts, self._has_gaps = tape_of, flat.starts, tape_of.min() < 0
        padded = np.append(flat.numbers, np.zeros(self._longest))
        self._windows = sliding_window_view(padded, self._longest)
        self._machine.frozen[:] = read_data(self._frozen)

    def measure(self, batch: np.ndarray, theta: np.ndarray, training: bool) -> BatchResult | None:
        """Return a batch's mean loss, gradient and outputs at the parameters `theta`.

        Return None if a sample has no tape, one of the checks fails, or a result is not finite.
        """
        if self.tape_of[batch].min() < 0:
            return None
        plan = self._prepared(batch, len(batch), BACKWARD if training else FORWARD, theta)
        has_passed, loss, gradient = plan.run(), self._machine.total.item(), self._machine.gradient
        if not (has_passed and math.isfinite(loss + gradient.sum())):
            return None
        return BatchResult(loss, gradient.copy(), plan.results[: len(batch), 1:].T.copy())

    def run_steps(
        self, order: np.ndarray, size: int, theta: np.ndarray, limit: float, accepted: np.ndarray
    ) -> np.ndarray:
        """Train `theta` in place on batches of `size` from `order`, for a fraction of a second.

        Return a table with a row for each sample that was used: its loss, and then its outputs. The
        run stops before a batch that lacks a tape, fails a check, or has a loss above `limit`.
        Before each step, θ is saved in `accepted`. A user's own optimizer takes no steps here.
        """
        machine, optimizer = self._machine, self._run.optimizer
        order = order[: self.samples_at_a_time // size * size]
        if self._has_gaps and len(gaps := np.flatnonzero(self.tape_of[order] < 0)):
            order = order[: gaps[0] // size * size]
        if not (len(order) and optimizer.is_built_in):
            return np.empty((0, machine.widths[1]))
        plan, state = self._prepared(order, size, UPDATE, theta), optimizer.state_as(theta.dtype)
        machine.settings[:] = optimizer.steps, limit, *optimizer.constants()
        # `accepted` goes in too, since Ctrl-C may stop NumPy before a counted step has saved θ.
        ours, theirs = [accepted, *state], [machine.accepted, *machine.running]
        _copy(theirs, ours)
        try:
            plan.run()
        finally:  # Ctrl-C arrives as native code returns
            if steps := int(machine.settings[0]) - optimizer.steps:
                _copy([theta, *ours], [machine.theta, *theirs])
                optimizer.steps += steps
                self._run.history.steps += steps
        return plan.results.take(plan.used[: steps * size], 0)

    def _prepared(self, order: np.ndarray, size: int, stage: int, theta: np.ndarray) -> Plan:
        """Load θ into the machine, and return a Plan that is filled with the samples in `order`."""
        machine, plan = self._machine, self._plan(len(order), size, stage)
        machine.theta[:], machine.gradient[:], machine.total[:] = theta, 0.0, 0.0
        samples = order.take(plan.places)
        plan.rows[:, HEAD : HEAD + self._longest] = self._windows[self._starts.take(samples)]
        if self._noise:
            keys = self._run.noise_keys(samples)
            plan.rows[:, -self._noise :] = noise.uniform(keys, 0, self._noise)
        if len(self.programs.found) > 1:  # then there is one lane
            plan.schedule[:] = 3 * self.tape_of.take(samples) + plan.stages
        return plan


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
