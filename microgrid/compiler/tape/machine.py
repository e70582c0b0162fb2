"""`Machine`: the memory and the instructions of some tapes, and of an optimizer's step."""

import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.compiler import native
from microgrid.compiler.passes import Formula
from microgrid.compiler.program import Program
from microgrid.compiler.tape import on_numpy
from microgrid.compiler.tape.graph import Graph
from microgrid.compiler.tape.instructions import (
    SLACK,
    Instruction,
    Map,
    Section,
    formula_of,
    starting_from_zero,
)
from microgrid.compiler.tape.layout import ALIGNMENT, Layout, Space
from microgrid.operation import where

FORWARD, BACKWARD, UPDATE = range(3)  # how far each of a tape's three sections goes


class TapeSource(NamedTuple):
    """A Program to put on a tape, and where the number of each of its leaves comes from."""

    program: Program
    shared: Mapping[int, int]  # a place among the numbers that all samples share
    given: Mapping[int, int]  # a place in a sample's row, whose first number is its weight


class Rule(NamedTuple):
    """An optimizer's update rule, for the compiler.

    `formula` takes θ, g, the running numbers and `constants` others, and gives the new θ and
    running numbers. If it `counts_steps`, the last constant is the number of the step.
    """

    formula: Formula
    constants: int
    counts_steps: bool


class Machine:
    """Runs several tapes in one memory. They share `shared` numbers, the first `trained` being θ.

    A section of a tape takes a row of `lanes` samples, each of `width` numbers, and gives each
    sample's results. Tape i has three, each going further than the one before:

    - Section 3i is the forward pass. It adds the samples' weighted losses to `total`.
    - Section 3i + 1 also adds their gradients to `gradient`.
    - Section 3i + 2 then takes a step of the `rule`, if there is one. It copies θ to `accepted`,
      moves θ, and clears the sums. `settings` must hold the number of steps so far, a limit for
      the total, and the rule's constants.
    """

    def __init__(
        self,
        tapes: Sequence[TapeSource],
        shared: int,
        trained: int,
        width: int,
        lanes: int,
        rule: Rule | None,
        is_native: bool,
    ) -> None:
        self.lanes, space = lanes, Space()
        self.widths = width, len(tapes[0].program.results)  # of a sample's numbers and results
        numbers = [x for tape in tapes for x in tape.program.constants.values()]
        arrays = [
            space.reserve(trained) for _ in range(1 + len(rule.formula.results) if rule else 2)
        ]
        frozen, constants, total = map(space.reserve, (shared - trained, len(numbers), 1))
        row, outputs = (space.reserve(x * lanes) for x in self.widths)
        settings = space.reserve(2 + rule.constants if rule else 0)
        places, for_constants = [*arrays[0], *frozen], iter(constants)

        layouts = []
        for program, in_shared, in_row in tapes:
            graph = Graph(program, [node for node, i in in_shared.items() if i < trained], in_row)
            placed = {node: places[i] for node, i in in_shared.items()}
            placed.update(zip(program.constants, for_constants))
            placed |= {node: row[i] for node, i in in_row.items()}
            layouts.append(layout := Layout(graph, placed, in_row, width, space.end, lanes))
            results = layout.at(graph.results, lanes)
            layout.map(ops.identity, results.T[np.newaxis], np.array(outputs), ())
            weighted = np.array([results[0], row[::width]])
            layout.map(ops.mul, weighted, np.repeat(total, lanes), (0,), adds=(0,))

        # Gradients lie `half` beyond their values. A multiple of 4 kB would collide in the cache.
        half = (max(layout.end for layout in layouts) + SLACK) // 512 * 512 + 768
        update = _update(rule, arrays, half, total.start, settings) if rule else []
        sections: list[Section] = []
        self.work = 0  # a rough measure of the time that the longest section takes
        self.is_native = is_native
        for layout in layouts:
            backward = starting_from_zero(layout.backward(half), range(half + space.end, 2 * half))
            sections += accumulate([layout.forward, backward, update])
            used = np.concatenate([row, outputs, *(x.addresses() for x in sections[-1])])
            if used.min() < 0 or used.max() + SLACK >= 2 * half:  # native code would not notice
                raise IndexError("a tape has an address outside its memory")
            self.work = max(self.work, used.size)
            self.is_native &= not any(isinstance(x, Map) and x.formula.opaque for x in sections[-1])

        unaligned = np.zeros(2 * half + ALIGNMENT)
        memory = unaligned[-unaligned.ctypes.data // 8 % ALIGNMENT :][: 2 * half]
        memory[constants] = numbers
        memory[half + total.start] = 1.0  # ∂total/∂total, where the backward pass starts
        self.frozen, self.total, self.settings, self.theta, self.accepted, *self.running = (
            memory[x.start : x.stop] for x in (frozen, total, settings, *arrays)
        )
        self.gradient = memory[half:][:trained]
        runner = (native.load() if self.is_native else on_numpy).Runner
        self.runner = runner(memory, sections, row, outputs)


def _update(
    rule: Rule, arrays: Sequence[range], half: int, total: int, settings: range
) -> list[Instruction]:
    """Return instructions that check the gradient and the loss, then take one optimizer step.

    `arrays` are the addresses of θ, of its accepted copy and of the running numbers.
    """
    # The arrays lie one after another, and their padding is updated too, to fill whole vectors.
    theta, accepted, *running = (x.start + np.arange(arrays[1].start) for x in arrays)
    steps, limit, *constants = settings
    if rule.counts_steps:
        constants[-1] = steps
    reads = np.array(np.broadcast_arrays(theta, theta + half, *running, *constants))
    counters = np.array([[total], [steps], [limit]])
    return [
        Map(formula_of(_require_finite, 1, has_check=True), reads[1:2], reads[:0]),
        Map(formula_of(_count_step, 3, has_check=True), counters, counters[:2], in_order=True),
        Map(_step_formula(rule.formula), reads, np.array([accepted, reads[1], theta, *running])),
    ]


def _require_finite(gradient: Any) -> tuple[Sequence[Any], Any]:
    """Return no results, and the gradient as a check, which fails unless it is finite."""
    return [], gradient


def _count_step(total: Any, steps: Any, limit: Any) -> tuple[Sequence[Any], Any]:
    """Return the new total and count of steps, and a check that |total| ≤ `limit`."""
    is_within = abs(total) <= limit
    return [0.0, steps + is_within], where(is_within, 0.0, math.nan)


@functools.cache
def _step_formula(rule: Formula) -> Formula:
    """Return the Formula of one step: it saves the old θ, clears g, and applies the rule."""
    return Formula(rule.reads, [rule.reads[0], 0.0, *rule.results])


def on_point(program: Program, sources: Sequence[int]) -> Callable[..., Sequence[float]] | None:
    """Compile a Program to native code for one point, or return None if an op prevents that.

    The code takes the inputs and captured numbers, and returns a check, the value and the
    gradients of `sources`.
    """
    row, value, lock = np.ones(1 + len(program.leaves)), np.empty(1), threading.Lock()
    shared = {node: i for i, node in enumerate(sources)}
    given = {node: i for i, node in enumerate(program.leaves, 1)}  # after the weight, which is 1
    places, count = np.array([given.pop(node) for node in sources], int), len(sources)
    tape = TapeSource(program, shared, given)
    machine = Machine([tape], count, count, len(row), 1, None, is_native=True)
    if not machine.is_native:
        return None
    run = machine.runner.bound(np.array([BACKWARD]), row, value)

    def on_numbers(*numbers: float) -> Sequence[float]:
        with lock:
            row[1:] = numbers
            machine.theta[:], machine.gradient[:] = row.take(places), 0.0
            has_passed, results = run(), [value.item(), *machine.gradient.tolist()]
        return [sum(results) if has_passed else math.nan, *results]

    return on_numbers
