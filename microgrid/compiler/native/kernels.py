"""The kernels: the LLVM functions that native code is made of.

A kernel is given the memory and a pointer into the encoded tape. There it finds a count, and
then that many records of whole numbers. It executes each record, and returns the pointer past
them.
"""

import enum
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from microgrid.compiler.native import maths
from microgrid.compiler.native.ir import Function, Register
from microgrid.compiler.passes import Formula


class Access(enum.IntEnum):
    """How the entries of an operand's vectors are laid out in memory."""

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

    def write(self, memory: Register, fields: Iterator[Register]) -> None:
        """Emit the code for one record: load the reads, compute, store, and test the check."""
        function, formula, width, length = memory.function, self.formula, self.width, next(fields)
        places = [
            (x, [memory.at(next(fields)) for _ in range(width if x == Access.SCATTERED else 1)])
            for x in self.accesses
        ]
        reads, writes = list(zip(formula.reads, places)), places[len(formula.reads) :]
        fixed: dict[Any, Any] = {
            term: pointers[0].load() for term, (access, pointers) in reads if access == Access.SAME
        }
        maths.write(function, formula.terms, fixed)  # once for the whole run
        summed = [pointers[0] for access, pointers in writes if access == Access.SAME]

        def body(i: Any, flags: Register, *sums: Register) -> list[Register]:
            known = dict(fixed)
            for term, (access, pointers) in reads:
                if access == Access.ALONG:
                    known[term] = pointers[0].load(i, width, self.kind).to("double", "fpext")
                elif access == Access.SCATTERED:
                    known[term] = function.joined([x.load() for x in pointers])
            maths.write(function, formula.terms, known)
            check, *results = (
                function.widened(known.get(x, x), "double", width)
                for x in (formula.check, *formula.results)
            )
            terms = []
            for row, ((access, pointers), result) in enumerate(zip(writes, results)):
                if access == Access.ALONG:
                    pointers[0].store(i, result.to(self.kind, "fptrunc"), row in self.adds)
                elif access == Access.SCATTERED:
                    for pointer, entry in zip(pointers, result.entries()):
                        pointer.store(0, entry, row in self.adds)
                else:
                    terms.append(result)
            is_faulty = (check - check).to("i64")  # x − x is 0 only if x is finite
            return [flags | is_faulty, *map(operator.add, sums, terms)]

        zeros = [function.widened(0, kind, width) for kind in ["i64", *["double"] * len(summed)]]
        if Access.SCATTERED in self.accesses:  # then a run is one vector
            flags, *sums = body(0, *zeros)
        else:
            flags, *sums = function.loop(length, width, body, *zeros)
        for pointer, total in zip(summed, sums):
            pointer.store(0, total.folded(operator.add), adds=True)
        function.require(flags.folded(operator.or_) == 0)


class TileKernel(NamedTuple):
    """The kernel for one tile of a matrix product C = AB, which it sums in registers.

    A tile has `height` rows of `vectors` vectors. The vectors run along the rows of B, or with
    `is_inner` along the columns of B and the rows of A.
    """

    is_inner: bool
    height: int
    vectors: int
    adds: bool
    is_whole: bool  # whether the columns fill the last vector
    is_even: bool  # whether an inner tile's length does
    width: int

    def write(self, memory: Register, fields: Iterator[Register]) -> None:
        function, width = memory.function, self.width
        c, c_down, a, a_down, a_across, b, b_step, length, columns = itertools.islice(fields, 9)
        rows = [memory.at(a + a_down * i) for i in range(self.height)]
        zero = function.widened(0.0, "double", width)
        counting = function.vector("i64", range(width))

        def masked(x: Register, k: Register) -> Register:
            return x if self.is_even else (counting < length - k).select(x, 0.0)

        def add(
            xs: Sequence[Register], ys: Sequence[Register], sums: Sequence[Register]
        ) -> list[Register]:
            return [
                maths.multiply_add(x, y, total)
                for (x, y), total in zip(itertools.product(xs, ys), sums)
            ]

        if self.is_inner:
            others = [
                memory.at(b + b_step * (j if self.is_whole else (columns - 1).intrinsic("smin", j)))
                for j in range(width)
            ]

            def along_rows(k: Register, *sums: Register) -> list[Register]:
                xs, ys = ([masked(x.load(k, width), k) for x in side] for side in (rows, others))
                return add(xs, ys, sums)

            parts = function.loop(length, width, along_rows, *[zero] * (self.height * width))
            sums: Sequence[Register] = [
                _totals(parts[i : i + width]) for i in range(0, len(parts), width)
            ]
        else:

            def down_b(k: Register, *sums: Register) -> list[Register]:
                row, step = memory.at(b + b_step * k), a_across * k
                column = [function.widened(x.load(step), "double", width) for x in rows]
                return add(column, [row.load(j * width, width) for j in range(self.vectors)], sums)

            sums = function.loop(length, 1, down_b, *[zero] * (self.height * self.vectors))
        for (i, j), x in zip(itertools.product(range(self.height), range(self.vectors)), sums):
            old = memory.load(place := c + c_down * i + j * width, width)
            x = old + x if self.adds else x
            is_cut = not self.is_whole and j == self.vectors - 1
            memory.store(place, (counting < columns - j * width).select(x, old) if is_cut else x)


def _totals(vectors: Sequence[Register]) -> Register:
    """Return one vector whose i-th entry is the sum of the entries of `vectors[i]`."""
    width, span = len(vectors), 1
    while len(vectors) > 1:  # entries that are `span` apart are added, two vectors at a time
        lows = [i - span + width if i & span else i for i in range(width)]
        highs = [i + span for i in lows]
        vectors = [
            a.shuffled(b, lows) + a.shuffled(b, highs) for a, b in zip(vectors[::2], vectors[1::2])
        ]
        span *= 2
    return vectors[0]


class PickKernel(NamedTuple):
    """The kernel for a `Pick` instruction. Each record copies one entry, chosen by an index."""

    is_backward: bool

    def write(self, memory: Register, fields: Iterator[Register]) -> None:
        chosen, index, first, step, last = itertools.islice(fields, 5)
        number = memory.load(index)
        is_within = (number >= 0.0) & (number <= last.to("double", "sitofp"))
        option = first + step * is_within.select(number, 0.0).to("i64", "fptosi")
        target, origin = (option, chosen) if self.is_backward else (chosen, option)
        memory.store(target, memory.load(origin), adds=self.is_backward)


class MainLoop(NamedTuple):
    """The entry point of native code, which runs the scheduled sections one after another.

    Its one record is made by `Runner.bound`. A section's code holds a count, and then that many
    kernels, each as its address followed by its own count and records.
    """

    name: str = "sections"

    def write(self, memory: Register, fields: Iterator[Register]) -> None:
        function = memory.function
        schedule, count, sections, known, given, inputs, taken, results, outputs, left = (
            itertools.islice(fields, 10)
        )

        def copy(target: Register, origin: Register, count: Register) -> None:
            function.call("ptr", 1, "@memcpy", memory.at(target), memory.at(origin), count * 8)

        def call_kernel(_: Register, code: Register) -> list[Register]:
            after = function.call("ptr", 1, code.load(kind="ptr").name, memory, code.at(1))
            function.require(after.to("i64", "ptrtoint") != 0)
            return [after]

        def run_section(i: Register) -> list[Register]:
            index = memory.load(schedule + i, kind="i64")
            function.require((index >= 0) & (index < known))
            code = memory.load(sections + index, kind="ptr")
            copy(inputs, given + i * taken, taken)
            function.loop(code.load(kind="i64"), 1, call_kernel, code.at(1))
            copy(results + i * left, outputs, left)
            return []

        function.loop(count, 1, run_section)


Kernel = MapKernel | TileKernel | PickKernel | MainLoop


def as_function(kernel: Kernel, name: str) -> tuple[str, set[str]]:
    """Return the source of the LLVM function that runs a kernel, and the declarations it needs."""
    function = Function(name, 2)
    memory, code = function.arguments

    def run_record(_: Register, place: Register) -> list[Register]:
        used = itertools.count()
        kernel.write(memory, (place.load(i, kind="i64") for i in used))
        return [place.at(next(used))]

    (after,) = function.loop(code.load(kind="i64"), 1, run_record, code.at(1))
    return function.text(after), function.declarations
