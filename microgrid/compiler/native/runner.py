"""Running native code: encoding a tape's instructions as records for kernels, and calling them."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from microgrid.compiler.capture import groups
from microgrid.compiler.native import library
from microgrid.compiler.native.kernels import (
    ALONG,
    SAME,
    SCATTERED,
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

Calls = Iterable[tuple[Kernel, Any]]  # each with a table of its records


class Runner:
    """Runs the sections of a tape as native code. It has the interface of `on_numpy.Runner`.

    Native code trusts its addresses, so the Machine must have checked the sections first.
    """

    def __init__(
        self, memory: np.ndarray, sections: Sequence[Section], inputs: range, outputs: range
    ) -> None:
        self._memory, self._inputs, self._outputs = memory, inputs, outputs
        calls = {
            key: list(_encoded(x, library.host.width, len(memory) - SLACK))
            for key, x in distinct_instructions(sections).items()
        }
        kernels = (kernel for found in calls.values() for kernel, _ in found)
        self._compiled = library.host.compiled([MainLoop(), *kernels])
        self._code = []
        for section in sections:
            found = [call for x in section for call in calls[id(x)]]
            parts: list[Any] = [len(found)]
            for kernel, records in found:
                parts += self._compiled[kernel].address, len(records), records
            self._code.append(np.concatenate(parts, axis=None, dtype=np.int64))
        self._sections = np.array([code.ctypes.data for code in self._code])

    def bound(
        self, schedule: np.ndarray, given: np.ndarray, results: np.ndarray
    ) -> Callable[[], object]:
        """Return a function that runs the sections in `schedule`, and is true if no check fails."""
        count, start = schedule.size, self._memory.ctypes.data

        def place(array: np.ndarray, size: int, dtype: DTypeLike) -> int:
            return _address(array, size, dtype) - start // 8

        record = [place(schedule, count, np.int64), count]
        record += place(self._sections, len(self._code), np.int64), len(self._code)
        for array, within in ((given, self._inputs), (results, self._outputs)):
            record += place(array, count * len(within), float), within.start, len(within)
        code = np.array([1, *record])
        run = functools.partial(self._compiled[MainLoop()], start, code.ctypes.data)
        vars(run)["alive"] = self, schedule, given, results, code  # it has only their addresses
        return run


def _address(array: np.ndarray, size: int, dtype: DTypeLike) -> int:
    """Return where an array starts, in units of 8 bytes, if it is as native code expects."""
    address, rest = divmod(array.ctypes.data, 8)
    if rest or not (0 < size == array.size and array.dtype == dtype and array.flags.c_contiguous):
        raise IndexError("native code was given an array that does not fit it")
    return address


def _encoded(instruction: Instruction, width: int, spare: int) -> Calls:
    """Return the kernels that execute an instruction, each with its table of records.

    `width` is the number of floats in a vector, and `spare` an address for unwanted results.
    """
    if isinstance(instruction, Pick):
        return [(PickKernel(instruction.is_backward), np.transpose(instruction[:5]))]
    if isinstance(instruction, Product):
        return _tiles(instruction, width)
    return _runs(instruction, width, spare)


def _runs(instruction: Map, width: int, spare: int) -> Calls:
    """Yield the kernels and records that execute a Map.

    Its columns are cut into vectors, and vectors at consecutive addresses are joined into runs.
    """
    formula, reads, writes, adds, in_order = instruction
    count = reads.shape[1]
    width = 1 if in_order or count == 1 else width
    columns = np.arange(0, count, width)[:, np.newaxis] + np.arange(width)
    # The last vector is filled up with repeats, whose results go to a spare address.
    vectors = np.vstack([reads, writes]).take(columns, 1, mode="clip")
    vectors[len(reads) :, columns >= count] = spare
    steps = vectors - vectors[..., :1]
    access = np.where(steps.any(2), SCATTERED, SAME)
    access[(steps == np.arange(width)).all(2)] = ALONG
    for alike in groups(list(access), range(len(columns))):
        accesses = access[:, alike[0]]
        kernel = MapKernel(formula, tuple(accesses.tolist()), adds, width)
        yield kernel, _records(vectors[:, alike], accesses)


def _records(vectors: np.ndarray, accesses: np.ndarray) -> np.ndarray:
    """Return a table with a row (length, first addresses…) for each run of consecutive vectors.

    `vectors` holds addresses, by operand, vector and entry. `accesses` has each operand's access.
    """
    width = vectors.shape[2]
    counts = np.where(accesses == SCATTERED, width, 1)  # of each operand's addresses
    fields = np.vstack([x.T[:count] for x, count in zip(vectors, counts)])
    strides = np.repeat((accesses == ALONG) * width, counts)
    follows = (strides == np.diff(fields).T).all(axis=1) & (SCATTERED not in accesses)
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
    b_step, is_even = (B.across, B.rows % width == 0) if is_inner else (B.down, True)
    found: dict[Kernel, list[list[int]]] = defaultdict(list)
    for j, i in itertools.product(range(0, B.columns, widest), range(0, A.rows, tallest)):
        height, columns = min(A.rows - i, tallest), min(B.columns - j, widest)
        kernel = TileKernel(is_inner, height, columns, bool(adds), is_even, width)
        c, a, b = C.start + i * C.down + j, A.start + i * A.down, B.start + j * B.across
        found[kernel].append([c, C.down, a, A.down, A.across, b, b_step, B.rows])
    return found.items()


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
        accesses = [ALONG] * (len(formula.reads) - shared) + [SAME] * shared
        accesses += [ALONG] * len(formula.results)
        self._strides = np.equal(accesses, ALONG) * self._dtype.itemsize
        kind = {"float64": "double", "float32": "float"}[self._dtype.name]
        # Two vectors at a time keep the processor busy. What is left over goes one by one.
        widths = 2 * library.host.width, 1
        kernels = [MapKernel(formula, tuple(accesses), (), width, kind) for width in widths]
        self._compiled = dict(zip(widths, library.host.compiled(kernels).values()))

    def __call__(
        self, reads: Sequence[np.ndarray], shared: Sequence[float], writes: Sequence[np.ndarray]
    ) -> bool:
        """Run the formula from `reads` into `writes`, and return whether every check passed."""
        count, numbers, start = len(writes[0]), np.array(shared, float), 0
        addresses = [_address(x, count, self._dtype) for x in (*reads, *writes)]
        addresses[len(reads) : len(reads)] = numbers.ctypes.data // 8 + np.arange(len(numbers))
        for width, kernel in self._compiled.items():
            while length := min(count - start, ROWS_AT_A_TIME) // width * width:
                code = np.concatenate([[1, length], addresses + start * self._strides // 8])
                if not kernel(None, code.ctypes.data):
                    return False
                start += length
        return True
