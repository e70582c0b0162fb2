"""Run a tape with NumPy: a few of its calls for each instruction."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.passes import Formula
from microgrid.compiler.python import source
from microgrid.compiler.tape.instructions import (
    Instruction,
    Map,
    Matrix,
    Pick,
    Product,
    Section,
    distinct_instructions,
)
from microgrid.operation import checking_only
from microgrid.symbolic.term import is_exactly

Run = Callable[[], object]  # executes an instruction; the result is true if its check fails


class Runner:
    """Runs the sections of a tape with NumPy. Each takes `inputs` and gives `outputs`."""

    def __init__(
        self, memory: np.ndarray, sections: Sequence[Section], inputs: range, outputs: range
    ) -> None:
        self._memory = memory
        self._inputs, self._outputs = (memory[x.start : x.stop] for x in (inputs, outputs))
        runs = {key: self._prepared(x) for key, x in distinct_instructions(sections).items()}
        self._runs = [[runs[id(x)] for x in section] for section in sections]

    def bound(
        self, schedule: np.ndarray, given: np.ndarray, results: np.ndarray
    ) -> Callable[[], bool]:
        """Return a function that runs the sections in `schedule`, and is true if no check fails.

        Each section takes the next numbers of `given`, and fills the next of `results`. The
        entries of all three arrays may be changed between calls.
        """
        rows = [x.reshape(schedule.size, -1) for x in (given, results)]

        def run() -> bool:
            with np.errstate(all="ignore"), checking_only(False):
                for index, inputs, outputs in zip(schedule.flat, *rows):
                    self._inputs[:] = inputs
                    if any(map(operator.call, self._runs[index])):
                        return False
                    outputs[:] = self._outputs
            return True

        return run

    def _prepared(self, instruction: Instruction) -> Run:
        """Return a function that executes one instruction, and is true if its check fails."""
        if isinstance(instruction, Product):
            return self._product(instruction)
        return self._pick(instruction) if isinstance(instruction, Pick) else self._map(instruction)

    def _map(self, instruction: Map) -> Run:
        """Return a function that executes a Map, and returns True if its check fails."""
        formula, reads, writes, adds, in_order = instruction
        memory, function = self._memory, _function(formula)
        has_check = not is_exactly(formula.check, 0)
        if in_order:
            columns: Any = list(zip(reads.T.tolist(), writes.T.tolist()))
        else:
            columns = [([_index(x, True) for x in reads], [_index(x, False) for x in writes])]
        adding = [i in adds for i in range(len(writes))]

        def run() -> bool:
            for sources, targets in columns:
                check, *results = function(*[memory[x] for x in sources])
                if has_check and not np.isfinite(check).all():
                    return True
                for target, result, is_added in zip(targets, results, adding):
                    if not is_added:
                        memory[target] = result
                    elif type(target) is np.ndarray:  # it may hold an address more than once
                        np.add.at(memory, target, result)
                    else:
                        memory[target] += result
            return False

        return run

    def _product(self, instruction: Product) -> Run:
        C, A, B = map(self._view, instruction[:3])
        # A product has no check, and `is None` makes the result False.
        if instruction.adds:
            return lambda: np.add(C, A.dot(B), out=C) is None
        return lambda: np.matmul(A, B, out=C) is None

    def _view(self, matrix: Matrix) -> np.ndarray:
        strides = 8 * matrix.down, 8 * matrix.across
        return np.ndarray(matrix[3:], float, self._memory, 8 * matrix.start, strides)

    def _pick(self, instruction: Pick) -> Run:
        memory, (chosen, index, first, step, last, is_backward) = self._memory, instruction

        def run() -> None:
            options = first + step * np.fmin(np.fmax(memory[index], 0), last).astype(int)
            if is_backward:
                np.add.at(memory, options, memory[chosen])
            else:
                memory[chosen] = memory[options]

        return run


@functools.lru_cache(maxsize=1024)
def _function(formula: Formula) -> Callable[..., Sequence[Any]]:
    return source.as_function(formula, on_arrays=True)


def _index(addresses: np.ndarray, may_broadcast: bool) -> Any:
    """Return an index for these addresses: a slice if they rise evenly, or else an array.

    With `may_broadcast`, one repeated address gives a slice of one entry.
    """
    first, steps = int(addresses[0]), np.diff(addresses)
    step = int(steps[0]) if len(steps) else 1
    if (steps != step).any() or step < 0 or (step == 0 and not may_broadcast):
        return np.ascontiguousarray(addresses)
    return slice(first, int(addresses[-1]) + 1, step or 1)
