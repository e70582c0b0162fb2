"""The functions that native code is made of.

A kernel is given the memory and its place in the code, where there is a count and then that many
records of whole numbers. It works each record, and returns the place after them.
"""

import enum
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from microgrid.compiler.native import maths
from microgrid.compiler.native.ir import Function, Register
from microgrid.compiler.routine import Formula


class Access(enum.IntEnum):
    """Where a vector's entries are."""

    ALONG = 0  # one after another, and so are the vectors of a run
    SAME = 1  # all at one address, for the whole run
    SCATTERED = 2  # each at an address of its own
    UNUSED = 3
    SINGLES = 4  # one after another, as float32


def _over_records(
    function: Function, work: Callable[[Register, Iterator[Register]], None]
) -> Register:
    memory, code = function.arguments

    def body(_: Register, place: Register) -> list[Register]:
        used = itertools.count()
        work(memory, (place.load(i, kind="i64") for i in used))
        return [place.at(next(used))]

    return function.loop(code.load(kind="i64"), 1, body, code.at(1))[0]


class MapKernel(NamedTuple):
    """A record is the length of a run of vectors, and then where each operand's first one is."""

    formula: Formula
    accesses: tuple[int, ...]  # for each read, and then for each write
    adds: tuple[int, ...]
    width: int

    def write(self, function: Function) -> Register:
        return _over_records(function, self._run)

    def _run(self, memory: Register, fields: Iterator[Register]) -> None:
        function, (formula, accesses, adds, width) = memory.function, self
        length, counts = next(fields), {Access.SCATTERED: width, Access.UNUSED: 0}
        places = [
            (how, [memory.at(next(fields)) for _ in range(counts.get(how, 1))]) for how in accesses
        ]  # type: ignore[call-overload]
        reads, writes = (
            list(zip(formula.reads, places)),
            list(zip(formula.results, places[len(formula.reads) :])),
        )
        fixed = {term: at[0].load() for term, (how, at) in reads if how == Access.SAME}
        maths.write(function, formula.terms, fixed)  # once for the whole run
        summed = [at[0] for _, (how, at) in writes if how == Access.SAME]

        def body(i: Any, flags: Register, *sums: Register) -> list[Register]:
            known, totals = dict(fixed), []
            for term, (how, at) in reads:
                if how == Access.ALONG:
                    known[term] = at[0].load(i, width)
                elif how == Access.SINGLES:
                    known[term] = at[0].load_singles(i, width)
                elif how == Access.SCATTERED:
                    known[term] = function.joined([x.load() for x in at])
            maths.write(function, formula.terms, known)
            for row, (result, (how, at)) in enumerate(writes):
                x = function.widened(known.get(result, result), "double", width)
                if how == Access.SAME:
                    totals.append(sums[len(totals)] + x)
                elif how == Access.ALONG:
                    at[0].store(i, x, row in adds)
                elif how == Access.SINGLES:
                    at[0].store_singles(i, x)
                else:
                    for place, entry in zip(at, x.entries()):
                        place.store(0, entry, row in adds)
            check = function.widened(known.get(formula.check, formula.check), "double", width)
            return [flags | (check - check).to("i64"), *totals]  # x − x is 0 only if x is finite

        firsts = [function.widened(0, kind, width) for kind in ["i64", *["double"] * len(summed)]]
        is_one_vector = Access.SCATTERED in accesses
        flags, *sums = (
            body(0, *firsts) if is_one_vector else function.loop(length, width, body, *firsts)
        )
        for place, total in zip(summed, sums):
            place.store(0, total.folded(operator.add), adds=True)
        function.require(flags.folded(operator.or_) == 0)


class TileKernel(NamedTuple):
    """A part of C = AB that is summed in registers: `height` rows of `vectors` vectors.

    Vectors run along the rows of B, or if it `is_inner` along its columns and the rows of A.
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
        zero, counting = (
            function.widened(0.0, "double", width),
            function.vector("i64", range(width)),
        )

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
                return add(
                    *([masked(x.load(k, width), k) for x in side] for side in (rows, others)), sums
                )  # type: ignore[call-arg]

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
    """One vector with the total of each of these."""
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
    """A record is a column of a `Pick`."""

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
    """Runs sections. It is given the memory, and a list of what `Runner.bound` puts there."""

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
