"""Running native code: encoding a tape's instructions as records for kernels, and calling them."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from microgrid.compiler.capture import groups
from microgrid.compiler.native import library
from microgrid.compiler.native.kernels import (
    Access,
    Kernel,
    MainLoop,
    MapKernel,
    PickKernel,
    TileKernel,
)
from microgrid.compiler.passes import Formula
from microgrid.compiler.tape.instructions import (
    SLACK,
    Instruction,
    Map,
    Pick,
    Product,
    Section,
    distinct_instructions,
)

ACCUMULATORS = 8  # vectors of a tile, which must all fit in registers
ROWS_AT_A_TIME = 2**20  # of a Loop, which Ctrl-C must wait for

Calls = Iterator[tuple[Kernel, Any]]  # each with a table of its records


class Runner:
    """Runs the sections of a tape as native code. It has the interface of `on_numpy.Runner`.

    Native code trusts its addresses, so `require_within` must have checked the sections first.
    """

    def __init__(self, memory: np.ndarray, sections: Sequence[Section]) -> None:
        self._memory, self.done, width = memory, np.zeros(1, np.int64), library.host.width
        instructions = distinct_instructions(sections)
        calls = {
            key: list(_encoded(x, width, len(memory) - SLACK)) for key, x in instructions.items()
        }
        kernels = (kernel for found in calls.values() for kernel, _ in found)
        self._compiled = library.host.compiled([MainLoop(), *kernels])
        self._main = self._compiled[MainLoop()].as_function()
        self._code, table = [], []
        for section, inputs, outputs in sections:
            found = [call for x in section for call in calls[id(x)]]
            parts: list[Any] = []
            for kernel, records in found:
                parts += [self._compiled[kernel].address, len(records)], np.ravel(records)
            self._code.append(code := np.concatenate(parts, dtype=np.int64))
            moves = inputs.start, len(inputs), outputs.start, len(outputs)
            table.append([code.ctypes.data, len(found), *moves])
        self._sections = np.array(table, np.int64)
        self._widest = self._sections[:, [3, 5]].max()
        self._addresses = [x.ctypes.data for x in (memory, self._sections, self.done)]

    def bound(self, schedule: np.ndarray, rows: np.ndarray) -> Callable[[], None]:
        """Return a function that runs section `schedule[i]` on `rows[i]`, until a check fails.

        The entries of both arrays may be changed between its calls.
        """
        are_whole = all(x.flags.c_contiguous and x.flags.aligned for x in (schedule, rows))
        fits = schedule.dtype == np.int64 and rows.dtype == float and rows.shape[1] >= self._widest
        if not (are_whole and fits and 0 < len(schedule) <= len(rows)):
            raise IndexError("a tape was given rows that do not fit it")
        memory, sections, done = self._addresses
        pointers = [sections, schedule.ctypes.data, rows.ctypes.data, done]
        given = np.array([*pointers, len(schedule), rows.shape[1], len(self._sections)])
        address, main, count = given.ctypes.data, self._main, self.done

        # Native code has only the addresses, so the default argument keeps the arrays alive.
        def run(alive: object = (self, schedule, rows, given)) -> None:
            count[0] = 0
            main(memory, address)

        return run


def _encoded(instruction: Instruction, width: int, spare: int) -> Calls:
    """Yield the kernels that execute an instruction, each with its table of records.

    `width` is the number of floats in a vector, and `spare` an address for unwanted results.
    """
    if isinstance(instruction, Pick):
        yield PickKernel(instruction.adds), np.transpose(instruction[:5])
    elif isinstance(instruction, Product):
        yield from _tiles(instruction, width)
    else:
        yield from _runs(instruction, width, spare)


def _runs(instruction: Map, width: int, spare: int) -> Calls:
    """Yield the kernels and records that execute a Map.

    Its columns are cut into vectors, and vectors at consecutive addresses are joined into runs.
    """
    formula, reads, writes, adds, in_order = instruction
    needed = set(formula.terms)
    is_used = np.array([*(x in needed for x in formula.reads), *[True] * len(writes)])
    scattered = np.where(is_used, Access.SCATTERED, Access.UNUSED)
    if in_order or reads.shape[1] == 1:
        records = np.vstack([np.ones(reads.shape[1], int), np.vstack([reads, writes])[is_used]])
        yield MapKernel(formula, tuple(scattered.tolist()), adds, 1), records.T
        return
    # The last vector is filled up with repeats, whose results go to a spare address.
    extra = -reads.shape[1] % width
    reads = np.hstack([reads, reads[:, -1:].repeat(extra, 1)])
    writes = np.hstack([writes, np.full((len(writes), extra), spare)])
    vectors = np.vstack([reads, writes]).reshape(len(is_used), -1, width)  # by operand
    steps = vectors - vectors[..., :1]
    access = np.where(steps.any(2), Access.SCATTERED, Access.SAME)
    access[(steps == np.arange(width)).all(2)] = Access.ALONG
    access[~is_used] = Access.UNUSED
    for alike in groups(list(access), range(access.shape[1])):
        accesses = access[:, alike[0]]
        kernel = MapKernel(formula, tuple(accesses.tolist()), adds, width)
        yield kernel, _records(vectors[:, alike], accesses)


def _records(vectors: np.ndarray, accesses: np.ndarray) -> np.ndarray:
    """Return a table with a row (length, first addresses…) for each run of consecutive vectors.

    `vectors` holds addresses, by operand, vector and entry. `accesses` has each operand's Access.
    """
    width = vectors.shape[2]
    counts = np.choose(accesses, [1, 1, width, 0])  # of the addresses that an operand needs
    fields = np.vstack([x.T[:count] for x, count in zip(vectors, counts)])
    strides = np.repeat((accesses == Access.ALONG) * width, counts)
    follows = (strides == np.diff(fields).T).all(axis=1) & (Access.SCATTERED not in accesses)
    starts = np.flatnonzero(np.append(True, ~follows))
    lengths = np.diff(starts, append=fields.shape[1]) * width
    return np.vstack([lengths, fields[:, starts]]).T


def _tiles(instruction: Product, width: int) -> Calls:
    """Cut a matrix product into tiles in the cheapest way. Return (kernel, records) pairs."""
    C, A, B, adds = instruction
    ways = [(*way, is_inner) for way in [(C, A, B), (C.T, B.T, A.T)] for is_inner in (False, True)]
    C, A, B, is_inner = min(ways, key=functools.partial(_cost, width=width))
    tallest = min(A.rows, 2 if is_inner else 4)
    widest = width if is_inner else width * min(ACCUMULATORS // tallest, 4)
    found: dict[Kernel, list[list[int]]] = {}
    for j, i in itertools.product(range(0, B.columns, widest), range(0, A.rows, tallest)):
        height, columns = min(A.rows - i, tallest), min(B.columns - j, widest)
        is_even = not is_inner or B.rows % width == 0
        kernel = TileKernel(
            is_inner, height, -(-columns // width), adds, columns % width == 0, is_even, width
        )
        c, a, b = C.start + i * C.down + j, A.start + i * A.down, B.start + j * B.across
        b_step = B.across if is_inner else B.down
        record = [c, C.down, a, A.down, A.across, b, b_step, B.rows, columns]
        found.setdefault(kernel, []).append(record)
    return iter(found.items())


def _cost(way: Sequence[Any], width: int) -> float:
    """Estimate how many vector operations one way of computing a matrix product takes.

    `way` is (C, A, B, is_inner). The cost is infinite if their layout in memory rules it out.
    """
    C, A, B, is_inner = way
    can = A.has_whole_rows and B.T.has_whole_rows if is_inner else B.has_whole_rows
    each = -(-B.rows // width) * width + 2 * width if is_inner else B.rows + 2
    return A.rows * -(-B.columns // width) * each if can and C.has_whole_rows else np.inf


class Loop:
    """Native code that applies a Formula along arrays. Its last `shared` reads are scalars."""

    def __init__(self, formula: Formula, shared: int, dtype: DTypeLike = float) -> None:
        self._dtype = np.dtype(dtype)
        along = {"float64": Access.ALONG, "float32": Access.SINGLES}[self._dtype.name]
        accesses = [along] * (len(formula.reads) - shared) + [Access.SAME] * shared
        accesses += [along] * len(formula.results)
        self._strides = np.equal(accesses, along) * self._dtype.itemsize
        # Two vectors at a time keep the processor busy. What is left over goes one by one.
        self._widths = 2 * library.host.width, 1
        kernels = [MapKernel(formula, tuple(accesses), (), width) for width in self._widths]
        self._compiled = library.host.compiled(kernels)
        self._functions = [code.as_function() for code in self._compiled.values()]

    def __call__(
        self, reads: Sequence[np.ndarray], shared: Sequence[float], writes: Sequence[np.ndarray]
    ) -> bool:
        """Run the formula from `reads` into `writes`, and return whether every check passed."""
        count, numbers = len(writes[0]), np.array(shared, float)
        addresses = np.array([x.ctypes.data for x in (*reads, *numbers[:, np.newaxis], *writes)])
        kinds = {(x.shape, x.dtype, x.flags.contiguous) for x in (*reads, *writes)}
        if kinds != {((count,), self._dtype, True)} or (addresses % 8).any():
            raise IndexError("native code was given arrays that do not fit it")
        start = 0
        for function, width in zip(self._functions, self._widths):
            while length := min(count - start, ROWS_AT_A_TIME) // width * width:
                code = np.concatenate([[1, length], (addresses + start * self._strides) // 8])
                if not function(None, code.ctypes.data):
                    return False
                start += length
        return True
