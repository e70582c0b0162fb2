"""`Machine`: the memory and the instructions of some tapes, and of an optimizer's step."""

import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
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
    Map,
    Section,
    distinct_instructions,
    formula_of,
    require_within,
    starting_from_zero,
)
from microgrid.compiler.tape.layout import ALIGNMENT, Layout
from microgrid.operation import where


class TapeSource(NamedTuple):
    """A Program to put on a tape, and where the number of each of its leaves comes from."""

    program: Program
    shared: Mapping[int, int]  # a place among the numbers that all samples share
    given: Mapping[int, int]  # a place in a sample's row, whose first number is its weight


class Rule(NamedTuple):
    """An optimizer's update rule, for the compiler.

    `function` takes θ, g, `memory` running numbers and `constants` others, and returns the new θ
    and running numbers.
    """

    function: Callable[..., Any]
    memory: int
    constants: int

    @property
    def formula(self) -> Formula:
        return formula_of(_unchecked(self.function), 2 + self.memory + self.constants)


@functools.cache
def _unchecked(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it returns a check that always passes, and then its results."""
    return lambda *numbers: (0.0, *function(*numbers))


class Machine:
    """Runs several tapes in one memory. They share `shared` numbers, the first `trained` being θ.

    Section 2i works both passes of tape i on a row of `lanes` samples, each of `width` numbers. It
    adds their weighted losses to `total` and their gradients to `gradient`, and leaves each
    result, lane by lane, in the row. Section 2i + 1 has no backward pass.

    Section `update` is a step of the `rule`. Its row has the constants and then a limit for the
    total, and is left with the total. It copies θ to `accepted`, moves θ, and clears the sums.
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
        self._end, self.lanes, self.update = 0, lanes, 2 * len(tapes)
        graphs = [
            Graph(x.program, [k for k, i in x.shared.items() if i < trained], x.given)
            for x in tapes
        ]
        numbers = {repr(x): x for graph in graphs for x in graph.constants.values()}
        theta, frozen, constants = map(self._reserve, (trained, shared - trained, len(numbers)))
        total = self._reserve(1)[0]
        row = self._reserve(max(width * lanes, 1 + (rule.constants if rule else 0)))
        accepted = self._reserve(trained)
        running = [self._reserve(trained) for _ in range(rule.memory if rule else 0)]
        places, constant_at = [*theta[:trained], *frozen], dict(zip(numbers, constants))

        layouts, outputs, start = [], [], self._end
        for graph, tape in zip(graphs, tapes):
            placed = {node: places[i] for node, i in tape.shared.items()}
            placed |= {node: constant_at[repr(x)] for node, x in graph.constants.items()}
            given = {node: row[i] for node, i in tape.given.items()}
            layouts.append(layout := Layout(graph, placed, given, width, start, lanes))
            results = layout.at(graph.results, lanes)
            first = layout.copied(results, is_active=False) if results.size > 1 else results.item()
            outputs.append(range(first, first + results.size))
            weighted = np.array([results[0], row.start + width * np.arange(lanes)])
            layout.map(ops.mul, weighted, np.full(lanes, total), [0], adds=True)
            self._end = max(self._end, layout.end)

        # Gradients lie `half` beyond their values. A multiple of 4 kB would collide in the cache.
        half = self._reserve(SLACK).stop // 512 * 512 + 768
        sections = []
        for layout, kept in zip(layouts, outputs):
            backward = starting_from_zero(layout.backward(half), range(half + start, 2 * half))
            both = [*layout.forward, *backward]
            sections += [Section(x, row[: width * lanes], kept) for x in (both, layout.forward)]
        if rule:
            sections.append(_update(rule, np.array([theta, accepted, *running]), half, total, row))
        instructions = distinct_instructions(sections).values()
        self.work = max(sum(np.size(x.addresses()[0]) for x in s.instructions) for s in sections)
        self.is_native = is_native and not any(
            isinstance(x, Map) and x.formula.opaque for x in instructions
        )

        unaligned = np.zeros(2 * half + ALIGNMENT)
        memory = unaligned[-unaligned.ctypes.data // 8 % ALIGNMENT :][: 2 * half]
        require_within(sections, len(memory))
        memory[constants[: len(numbers)]] = list(numbers.values())
        memory[half + total] = 1.0  # ∂total/∂total, where the backward pass starts
        self.theta, self.accepted, *self.running = (
            memory[x.start :][:trained] for x in (theta, accepted, *running)
        )
        self.frozen = memory[frozen.start :][: shared - trained]
        self.total = memory[total:][:1]
        self.gradient = memory[half:][:trained]
        self.runner = (native.load() if self.is_native else on_numpy).Runner(memory, sections)

    def _reserve(self, count: int) -> range:
        """Allocate aligned addresses for at least `count` numbers, and return them."""
        start, self._end = self._end, self._end + -(-count // ALIGNMENT) * ALIGNMENT
        return range(start, self._end)


def _update(rule: Rule, arrays: np.ndarray, half: int, total: int, row: range) -> Section:
    """Return the section that checks the gradient and the loss, then takes one optimizer step."""
    theta, accepted, *running = arrays
    constants = np.broadcast_to(
        np.array(row[: rule.constants])[:, None], (rule.constants, len(theta))
    )
    limit, kept = row[rule.constants], row.start
    reads = np.vstack([theta, theta + half, *running, constants])
    instructions = [
        Map(formula_of(_is_finite, 1), reads[1:2], reads[:0]),
        Map(
            formula_of(_is_within, 2),
            np.array([[total], [limit]]),
            np.array([[limit], [total]]),
            in_order=True,
        ),
        Map(_step_formula(rule), reads, np.array([accepted, theta + half, theta, *running])),
    ]
    return Section(instructions, range(kept, limit + 1), range(limit, limit + 1))


def _is_finite(gradient: Any) -> Sequence[Any]:
    """Return [gradient]: as a formula's check, with no results, it fails unless finite."""
    return [gradient]


def _is_within(total: Any, limit: Any) -> Sequence[Any]:
    """Return (check, total, 0), where the check is NaN unless |total| ≤ `limit`."""
    return where(abs(total) <= limit, total, math.nan), total, 0.0


@functools.cache
def _step_formula(rule: Rule) -> Formula:
    """Return the Formula of one step: it saves the old θ, clears g, and applies the rule."""
    formula = rule.formula
    return Formula(formula.reads, [formula.reads[0], 0.0, *formula.results])


def on_point(program: Program, sources: Sequence[int]) -> Callable[..., Sequence[float]] | None:
    """Compile a Program to native code for one point, or return None if an op prevents that.

    The code takes the inputs and captured numbers, and returns a check, the value and the
    gradients of `sources`.
    """
    leaves = [*range(program.inputs), *program.captured]
    shared = {node: i for i, node in enumerate(leaves)}
    order = [*sources, *sorted(set(leaves).difference(sources))]
    tape = TapeSource(program, {node: i for i, node in enumerate(order)}, {})
    machine = Machine([tape], len(leaves), len(sources), 1, 1, None, is_native=True)
    if not machine.is_native:
        return None
    places, count = [shared[node] for node in order], len(sources)
    row, lock = np.empty((1, 1)), threading.Lock()
    run, done = machine.runner.bound(np.zeros(1, np.int64), row), machine.runner.done
    theta, frozen, gradient = machine.theta, machine.frozen, machine.gradient

    def on_numbers(*numbers: float) -> Sequence[float]:
        ordered = [numbers[i] for i in places]
        with lock:
            theta[:], frozen[:] = ordered[:count], ordered[count:]
            gradient[:], row[0, 0] = 0.0, 1.0  # the row holds the sample's weight
            run()
            results = [row.item(), *gradient.tolist()]
            return [sum(results) if done.item() else math.nan, *results]

    return on_numbers
