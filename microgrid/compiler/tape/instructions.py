"""The instructions of a tape. An address is an index into the machine's one array of floats."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from microgrid.compiler.passes import Formula, ancestry, backward, forward, forward_only
from microgrid.compiler.program import Step, dependent_nodes
from microgrid.compiler.terms import Builder
from microgrid.symbolic.term import following

SLACK = 32  # addresses past its own that an instruction may read


class Map(NamedTuple):
    """An instruction that applies a Formula to each column of addresses in `reads`.

    The results go to the same column of `writes`. A column may depend on earlier ones only if
    `in_order` is true.
    """

    formula: Formula
    reads: np.ndarray
    writes: np.ndarray
    adds: tuple[int, ...] = ()  # the rows of `writes` that add to what is there
    in_order: bool = False

    def addresses(self) -> np.ndarray:
        """Return the addresses that this instruction may read or write, once for each use."""
        return np.append(self.reads, self.writes)


class Matrix(NamedTuple):
    """A strided matrix in memory, whose entry (i, j) is at start + i × down + j × across."""

    start: int
    down: int
    across: int
    rows: int
    columns: int

    @property
    def T(self) -> "Matrix":
        return Matrix(self.start, self.across, self.down, self.columns, self.rows)

    @property
    def has_whole_rows(self) -> bool:
        """Whether the entries of each row are next to each other in memory."""
        return self.across == 1 or self.columns == 1

    def entries(self) -> np.ndarray:
        """Return the address of every entry."""
        downs, acrosses = self.down * np.arange(self.rows), self.across * np.arange(self.columns)
        return self.start + np.add.outer(downs, acrosses)


class Product(NamedTuple):
    """An instruction for the matrix product C = AB, or with `adds` C += AB."""

    C: Matrix
    A: Matrix
    B: Matrix
    adds: tuple[int, ...] = ()  # as in a Map, all of C being the one row of `writes`

    @property
    def writes(self) -> np.ndarray:
        return self.C.entries().reshape(1, -1)

    def addresses(self) -> np.ndarray:
        return np.concatenate([x.entries() for x in self[:3]], axis=None)


class Pick(NamedTuple):
    """An instruction that looks up table entries by indices that are known only at run time.

    If the number at `index` is k, it copies the number at first + k × step to `chosen`. k is
    clipped to between 0 and `last`. If it `is_backward`, it goes the other way and adds the number
    at `chosen` to the table's entry.
    """

    chosen: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    first: np.ndarray
    step: np.ndarray
    last: np.ndarray
    is_backward: bool = False

    def addresses(self) -> np.ndarray:
        ends = np.append(self.first, self.first + self.step * self.last)
        return np.concatenate([self.chosen, self.index, np.arange(ends.min(), ends.max() + 1)])


Instruction = Map | Product | Pick

Section = Sequence[Instruction]  # instructions that run as a unit


def distinct_instructions(sections: Sequence[Section]) -> dict[int, Instruction]:
    """Return the sections' instructions by id. Sections that share one have it prepared once."""
    return {id(x): x for section in sections for x in section}


# The formulas of Maps. They are cached, so that each is compiled once.


class Block(NamedTuple):
    """A short run of steps that is compiled as one formula. Its first nodes are its inputs.

    Only the nodes in `kept` are written to memory. The others stay in registers.
    """

    inputs: int
    steps: tuple[Step, ...]
    kept: tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def forward_formula(block: Block) -> Formula:
    """Return the Formula of a block's forward pass, from its inputs to its kept nodes."""
    return forward_only(block.inputs, {}, dict(enumerate(block.steps, block.inputs)), block.kept)


@functools.lru_cache(maxsize=1024)
def backward_formula(block: Block, active: tuple[int, ...]) -> tuple[Formula, list[int]]:
    """Return the Formula of a block's backward pass, which gives the `active` inputs' gradients.

    It reads some of the inputs, the kept nodes and their gradients. Their positions in that list
    are returned too.
    """
    steps = dict(enumerate(block.steps, block.inputs))
    with following(builder := Builder()):
        values = forward(builder, steps, [*range(block.inputs), *block.kept], {})
        unknowns = {i: builder.unknown() for i in block.kept}
        dependent = dependent_nodes(steps, active)  # an op on data alone may have no gradient
        grads: dict[int, Any] = {i: grad for i, grad in unknowns.items() if i in dependent}
        backward(builder, steps, values, grads, dependent)
    results = [grads.get(i, 0.0) for i in active]
    needed = set(ancestry(results))
    used = {i: x for i, x in enumerate(builder.unknowns) if x in needed}
    return Formula([*used.values()], results), [*used]


@functools.lru_cache(maxsize=64)
def formula_of(function: Callable[..., Any], count: int, has_check: bool = False) -> Formula:
    """Return the Formula of `function`, which takes `count` numbers and gives a tuple of results.

    With `has_check` it gives a pair instead: the results, and the Formula's check.
    """
    with following(builder := Builder()):
        reads = [builder.unknown() for _ in range(count)]
        returned = function(*reads)
    return Formula(reads, *returned) if has_check else Formula(reads, returned)


_ZERO = Formula([], [0.0])


def clear(addresses: Any) -> Map:
    """Return an instruction that sets these addresses to 0."""
    writes = np.reshape(addresses, (1, -1))
    return Map(_ZERO, writes[:0], writes)


def starting_from_zero(instructions: Sequence[Instruction], sums: range) -> list[Instruction]:
    """Rewrite instructions so that they act as if the addresses in `sums` began at 0.

    A write that is the only use of its addresses so far overwrites them, in place of adding. The
    other addresses are cleared beforehand.
    """
    uses, is_set = np.zeros(sums.stop, int), np.zeros(sums.stop, bool)
    uses[: sums.start] = is_set[: sums.start] = True
    changed: list[Instruction] = []
    for x in instructions:
        np.add.at(uses, x.addresses(), 1)
        if not isinstance(x, Pick):
            is_first = (uses[x.writes] == 1).all(axis=1)
            is_set[x.writes[is_first]] = True
            x = x._replace(adds=tuple(i for i in x.adds if not is_first[i]))
        changed.append(x)
    to_clear = np.flatnonzero(uses * ~is_set)
    return [clear(to_clear), *changed] if len(to_clear) else changed
