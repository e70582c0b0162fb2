"""The kernels: the LLVM functions that native code is made of.

A kernel is given the memory and a pointer into the encoded tape. There it finds a count, and
then that many records of whole numbers. It executes each record, and returns the pointer past
them.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice, product
from typing import Any, NamedTuple

from microgrid.compiler.native import maths
from microgrid.compiler.native.ir import (
    CODE,
    MEMORY,
    Register,
    call,
    definition,
    joined,
    loop,
    require,
    select,
    vector,
    widened,
)
from microgrid.compiler.native.maths import multiply_add
from microgrid.compiler.passes import Formula

# An operand's *access* says how the entries of its vectors are laid out in memory.
ALONG = 0  # one after another, and so are the vectors of a run
SAME = 1  # all at one address, for the whole run
SCATTERED = 2  # each at an address of its own


class MapKernel(NamedTuple):
    """The kernel that applies a Formula entry by entry, `width` entries at a time.

    A record holds the length of a run of vectors, and then the address of each operand's first.
    """

    formula: Formula
    accesses: tuple[int, ...]  # for each read, and then for each write
    adds: tuple[int, ...]
    width: int
    kind: str = "double"  # or "float", if the operands that lie along are float32

    def write(self, fields: Iterator[Register]) -> None:
        """Emit the code for one record: load the reads, compute, store, and test the check."""
        formula, accesses, adds, width, kind = self
        length = next(fields)
        places = [
            (x, [*map(MEMORY.at, islice(fields, width if x == SCATTERED else 1))]) for x in accesses
        ]
        reads, writes = list(zip(formula.reads, places)), places[len(formula.reads) :]
        known = {term: pointers[0].load() for term, (access, pointers) in reads if access == SAME}
        maths.write(formula.terms, known)  # once for the whole run
        summed = [pointers[0] for access, pointers in writes if access == SAME]

        def body(i: Any, flags: Register, *sums: Register) -> list[Register]:
            for term, (access, pointers) in reads:
                if access == ALONG:
                    known[term] = pointers[0].load(i, width, kind).to("double", "fpext")
                elif access == SCATTERED:
                    known[term] = joined([x.load() for x in pointers])
            maths.write(formula.terms, known)
            check, *results = (
                widened(known.get(x, x), width)  # type: ignore[arg-type]
                for x in (formula.check, *formula.results)
            )
            terms = []
            for row, ((access, pointers), result) in enumerate(zip(writes, results)):
                if access == ALONG:
                    pointers[0].store(i, result.to(kind, "fptrunc"), row in adds)
                elif access == SCATTERED:
                    for pointer, entry in zip(pointers, result.entries()):
                        pointer.store(0, entry, row in adds)
                else:
                    terms.append(result)
            is_faulty = (check - check).to("i64")  # x − x is 0 only if x is finite
            return [flags | is_faulty, *map(operator.add, sums, terms)]

        zeros = widened(0, width, "i64"), *[widened(0, width)] * len(summed)
        # With a scattered operand, a run is one vector.
        flags, *sums = (
            body(0, *zeros) if SCATTERED in accesses else loop(length, width, body, *zeros)
        )
        for pointer, total in zip(summed, sums):
            pointer.store(0, total.folded(operator.add), adds=True)
        require(flags.folded(operator.or_) == 0)


class TileKernel(NamedTuple):
    """The kernel for one tile of a matrix product C = AB, which it sums in registers.

    A tile has `height` rows and `columns` columns. Usually each of its rows is one vector, to which
    multiples of B's rows are added. With `is_inner`, each entry is instead the dot of a row of A
    and a column of B, taken `width` numbers at a time.
    """

    is_inner: bool
    height: int
    columns: int
    adds: bool
    is_even: bool  # whether an inner tile's length fills its last vector
    width: int

    def write(self, fields: Iterator[Register]) -> None:
        is_inner, height, columns, adds, is_even, width = self
        c, c_down, a, a_down, a_across, b, b_step, length = islice(fields, 8)
        rows = [MEMORY.at(a + a_down * i) for i in range(height)]

        def down_b(k: Register, *sums: Register) -> list[Register]:
            of_b, step = MEMORY.load(b + b_step * k, columns), a_across * k
            return [multiply_add(row.load(step), of_b, x) for row, x in zip(rows, sums)]

        def along_rows(k: Register, *sums: Register) -> list[Register]:
            xs = [pointer.load(k, width) for pointer in [*rows, *others]]
            if not is_even:
                is_within = vector("i64", range(width)) < length - k
                xs = [select(is_within, x, 0.0) for x in xs]
            pairs = product(xs[:height], xs[height:])
            return [multiply_add(*pair, x) for pair, x in zip(pairs, sums)]

        if is_inner:
            others = [MEMORY.at(b + b_step * j) for j in range(columns)]
            parts = loop(length, width, along_rows, *[widened(0, width)] * (height * columns))
            sums: Any = [_totals(parts[i : i + columns]) for i in range(0, len(parts), columns)]
        else:
            sums = loop(length, 1, down_b, *[widened(0, columns)] * height)
        for i, x in enumerate(sums):
            MEMORY.store(c + c_down * i, x, adds)


def _totals(vectors: Sequence[Register]) -> Register:
    """Return one vector whose i-th entry is the sum of the entries of `vectors[i]`."""
    count, width, span = len(vectors), vectors[0].width, 1
    vectors = [*vectors, *[vectors[0]] * (width - count)]
    while len(vectors) > 1:  # entries that are `span` apart are added, two vectors at a time
        lows = [i - span + width if i & span else i for i in range(width)]
        highs = [i + span for i in lows]
        vectors = [
            a.shuffled(b, lows) + a.shuffled(b, highs) for a, b in zip(vectors[::2], vectors[1::2])
        ]
        span *= 2
    return joined(vectors[0].entries()[:count])


class PickKernel(NamedTuple):
    """The kernel for a `Pick` instruction. Each record copies one entry, chosen by an index."""

    is_backward: bool

    def write(self, fields: Iterator[Register]) -> None:
        chosen, index, first, step, last = islice(fields, 5)
        number = MEMORY.load(index)
        is_within = (number >= 0.0) & (number <= last.to("double", "sitofp"))
        option = first + step * select(is_within, number, 0.0).to("i64", "fptosi")
        target, origin = (option, chosen) if self.is_backward else (chosen, option)
        MEMORY.store(target, MEMORY.load(origin), adds=self.is_backward)


class MainLoop(NamedTuple):
    """The entry point of native code, which runs the scheduled sections one after another.

    Its one record is made by `Runner.bound`. A section's code holds a count, and then that many
    kernels, each as its address followed by its own count and records.
    """

    def write(self, fields: Iterator[Register]) -> None:
        schedule, length, sections, known, given, inputs, taken, results, outputs, left = islice(
            fields, 10
        )

        def copy(target: Register, origin: Register, size: Register) -> None:
            call("@memcpy", MEMORY.at(target), MEMORY.at(origin), size * 8)

        def call_kernel(code: Register) -> Register:
            after = call(code.load(kind="ptr").name, MEMORY, code.at(1))
            require(after.to("i64", "ptrtoint") != 0)
            return after

        def run_section(i: Register) -> list[Register]:
            index = MEMORY.load(schedule + i, kind="i64")
            require((index >= 0) & (index < known))
            copy(inputs, given + i * taken, taken)
            _for_each(MEMORY.load(sections + index, kind="ptr"), call_kernel)
            copy(results + i * left, outputs, left)
            return []

        loop(length, 1, run_section)


Kernel = MapKernel | TileKernel | PickKernel | MainLoop


def _for_each(code: Register, run: Callable[[Register], Register]) -> Register:
    """Emit a loop over a list that starts with its length, and return the pointer past the list.

    `run(pointer)` emits the code for one item, and returns the pointer past that.
    """
    return loop(code.load(kind="i64"), 1, lambda _, place: [run(place)], code.at(1))[0]


def as_function(kernel: Kernel, name: str) -> str:
    """Return the source of the LLVM function that runs a kernel."""

    def run_record(place: Register) -> Register:
        used = count()
        kernel.write(place.load(i, kind="i64") for i in used)
        return place.at(next(used))

    return definition(name, lambda: _for_each(CODE, run_record))
