"""The kernels: the LLVM functions that native code is made of.

A kernel is given the memory and a pointer into the encoded tape. There it finds a count, and
then that many records of whole numbers. It executes each record, and returns the pointer past
them.
"""

import enum
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from microgrid.compiler.native import maths
from microgrid.compiler.native.ir import Function, Register
from microgrid.compiler.passes import Formula


class Access(enum.IntEnum):
    """How the entries of an operand's vectors are laid out in memory."""

    ALONG = 0  # one after another, and so are the vectors of a run
    SAME = 1  # all at one address, for the whole run
    SCATTERED = 2  # each at an address of its own
    UNUSED = 3
    SINGLES = 4  # one after another, as float32


class Place(NamedTuple):
    """The location of one operand of a kernel: its kind of Access, and its pointers."""

    access: int
    pointers: list[Register]

    def load(self, offset: Any, width: int) -> Register:
        first = self.pointers[0]
        if self.access == Access.SCATTERED:
            return first.function.joined([x.load() for x in self.pointers])
        return (first.load_singles if self.access == Access.SINGLES else first.load)(offset, width)

    def store(self, offset: Any, x: Register, adds: bool) -> None:
        if self.access == Access.SCATTERED:
            for pointer, entry in zip(self.pointers, x.entries()):
                pointer.store(0, entry, adds)
        elif self.access == Access.SINGLES:
            self.pointers[0].store_singles(offset, x)
        else:
            self.pointers[0].store(offset, x, adds)


def _over_records(
    function: Function, work: Callable[[Register, Iterator[Register]], None]
) -> Register:
    """Emit a loop that calls `work(memory, fields)` on each record of a kernel.

    Return the register that points just past the last record.
    """
    memory, code = function.arguments

    def body(_: Register, place: Register) -> list[Register]:
        used = itertools.count()
        work(memory, (place.load(i, kind="i64") for i in used))
        return [place.at(next(used))]

    return function.loop(code.load(kind="i64"), 1, body, code.at(1))[0]


class MapKernel(NamedTuple):
    """The kernel that applies a Formula entry by entry, `width` entries at a time.

    A record holds the length of a run of vectors, and then the address of each operand's first.
    """

    formula: Formula
    accesses: tuple[int, ...]  # for each read, and then for each write
    adds: tuple[int, ...]
    width: int

    def write(self, function: Function) -> Register:
        return _over_records(function, self._run)

    def _places(self, memory: Register, fields: Iterator[Register]) -> Iterator[Place]:
        for access in self.accesses:
            count = self.width if access == Access.SCATTERED else int(access != Access.UNUSED)
            yield Place(access, [memory.at(next(fields)) for _ in range(count)])

    def _run(self, memory: Register, fields: Iterator[Register]) -> None:
        """Emit the code for one record: load the reads, compute, store, and test the check."""
        function, formula, width = memory.function, self.formula, self.width
        length, places = next(fields), list(self._places(memory, fields))
        reads, writes = dict(zip(formula.reads, places)), places[len(formula.reads) :]
        fixed: dict[Any, Any] = {
            term: x.pointers[0].load() for term, x in reads.items() if x.access == Access.SAME
        }
        maths.write(function, formula.terms, fixed)  # once for the whole run
        summed = [x.pointers[0] for x in writes if x.access == Access.SAME]

        def body(i: Any, flags: Register, *sums: Register) -> list[Register]:
            known = dict(fixed)
            for term, place in reads.items():
                if place.access not in (Access.SAME, Access.UNUSED):
                    known[term] = place.load(i, width)
            maths.write(function, formula.terms, known)
            check, *results = (
                function.widened(known.get(x, x), "double", width)
                for x in (formula.check, *formula.results)
            )
            terms = []
            for row, (place, result) in enumerate(zip(writes, results)):
                if place.access == Access.SAME:
                    terms.append(result)
                else:
                    place.store(i, result, row in self.adds)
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

    def write(self, function: Function) -> Register:
        return _over_records(function, self._tile)

    def _tile(self, memory: Register, fields: Iterator[Register]) -> None:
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

    adds: bool

    def write(self, function: Function) -> Register:
        return _over_records(function, self._pick)

    def _pick(self, memory: Register, fields: Iterator[Register]) -> None:
        chosen, index, first, step, last = itertools.islice(fields, 5)
        number = memory.load(index)
        is_within = (number >= 0.0) & (number <= last.to("double", "sitofp"))
        option = first + step * is_within.select(number, 0.0).to("i64", "fptosi")
        target, origin = (option, chosen) if self.adds else (chosen, option)
        memory.store(target, memory.load(origin), self.adds)


class MainLoop(NamedTuple):
    """The entry point of native code, which runs the scheduled sections one after another.

    It is given the memory, and the table of pointers and sizes that `Runner.bound` makes.
    """

    name: str = "sections"

    def write(self, function: Function) -> Register:
        memory, given = function.arguments
        sections, schedule, rows, done = (given.load(i, kind="ptr") for i in range(4))
        count, width, known = (given.load(i, kind="i64") for i in range(4, 7))

        def copy(target: Register, origin: Register, count: Register) -> None:
            function.call("ptr", 1, "@memcpy", target, origin, count * 8)

        def call_kernel(_: Register, code: Register) -> list[Register]:
            after = function.call("ptr", 1, code.load(kind="ptr").name, memory, code.at(1))
            function.require(after.to("i64", "ptrtoint") != 0)
            return [after]

        def run_section(i: Register) -> list[Register]:
            index = schedule.load(i, kind="i64")
            function.require((index >= 0) & (index < known))
            section, row = sections.at(index * 6), rows.at(i * width)
            kernels, inputs, taken, outputs, left = (
                section.load(k, kind="i64") for k in range(1, 6)
            )
            copy(memory.at(inputs), row, taken)
            function.loop(kernels, 1, call_kernel, section.load(kind="ptr"))
            copy(row, memory.at(outputs), left)
            done.store(0, i + 1)
            return []

        function.loop(count, 1, run_section)
        return given


Kernel = MapKernel | TileKernel | PickKernel | MainLoop
