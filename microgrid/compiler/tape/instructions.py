"""The instructions of a tape. An address is an index into the machine's one array of floats."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from microgrid.compiler.passes import Formula, Number, backward, forward, forward_only
from microgrid.compiler.program import Step, dependent_nodes
from microgrid.compiler.terms import Builder
from microgrid.symbolic.term import following

SLACK = 32  # addresses past its own that an instruction may read, or write back unchanged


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

    def addresses(self) -> list[Any]:
        """Return the addresses that this instruction reads and writes, for the bounds check."""
        return [self.reads, self.writes]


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

    def corners(self) -> list[int]:
        """Return the addresses of the four corners, which bound all the others."""
        downs, acrosses = (0, (self.rows - 1) * self.down), (0, (self.columns - 1) * self.across)
        return [self.start + i + j for i in downs for j in acrosses]


class Product(NamedTuple):
    """An instruction for the matrix product C = AB, or with `adds` C += AB."""

    C: Matrix
    A: Matrix
    B: Matrix
    adds: bool = False

    def addresses(self) -> list[Any]:
        return [self.C.corners(), self.A.corners(), self.B.corners()]


class Pick(NamedTuple):
    """An instruction that looks up table entries by indices that are known only at run time.

    If the number at `index` is k, it copies the number at first + k × step to `chosen`. k is
    clipped to between 0 and `last`. With `adds`, as in the backward pass, it goes the other way
    and adds the number at `chosen` to the table's entry.
    """

    chosen: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    first: np.ndarray
    step: np.ndarray
    last: np.ndarray
    adds: bool = False

    def addresses(self) -> list[Any]:
        return [self.chosen, self.index, self.first, self.first + self.step * self.last, self.last]


Instruction = Map | Product | Pick


class Section(NamedTuple):
    """A list of instructions that run as a unit, with the addresses of its inputs and outputs."""

    instructions: Sequence[Instruction]
    inputs: range
    outputs: range


def distinct_instructions(sections: Sequence[Section]) -> dict[int, Instruction]:
    """Return the sections' instructions by id. Sections that share one have it prepared once."""
    return {id(x): x for section in sections for x in section.instructions}


def require_within(sections: Sequence[Section], size: int) -> None:
    """Check that every address lies within a memory of this size, since native code does not."""
    instructions = distinct_instructions(sections).values()
    used = [np.ravel(x) for instruction in instructions for x in instruction.addresses()]
    used += [np.array([x.start, x.stop]) for section in sections for x in section[1:]]
    addresses = np.concatenate(used)
    if addresses.min() < 0 or addresses.max() + SLACK >= size:
        raise IndexError("a tape has an address outside its memory")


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
def backward_formula(block: Block, active: tuple[int, ...]) -> Formula:
    """Return the Formula of a block's backward pass.

    It reads the inputs, the kept nodes and their gradients, and gives the `active` inputs'
    gradients.
    """
    builder, steps = Builder(), dict(enumerate(block.steps, block.inputs))
    values: dict[int, Any] = {i: builder.unknown() for i in [*range(block.inputs), *block.kept]}
    grads: dict[int, Any] = {i: builder.unknown() for i in block.kept}
    reads = [*values.values(), *grads.values()]
    with following(builder):
        forward(builder, steps, values)
        dependent = dependent_nodes(steps, active)
        grads = {i: grad for i, grad in grads.items() if i in dependent}
        backward(builder, steps, values, grads, dependent)
        return Formula(reads, [grads.get(i, 0.0) for i in active])


@functools.lru_cache(maxsize=64)
def formula_of(function: Callable[..., Sequence[Number]], count: int) -> Formula:
    """Return the Formula of `function`, which takes `count` numbers and gives (check, *results)."""
    builder = Builder()
    reads = [builder.unknown() for _ in range(count)]
    with following(builder):
        check, *results = function(*reads)
    return Formula(reads, results, check)


def _zero() -> Sequence[Number]:
    return 0.0, 0.0


def starting_from_zero(instructions: Sequence[Instruction], sums: range) -> list[Instruction]:
    """Rewrite instructions so that they act as if the addresses in `sums` began at 0.

    Where it can, the first instruction that adds to an address overwrites it instead. Only the
    remaining addresses are cleared beforehand.
    """
    is_new, to_clear = np.zeros((2, sums.stop), bool)
    is_new[sums.start :] = True

    def use(addresses: Any) -> None:
        """Note that these addresses are read or added to, so any not yet set need clearing."""
        to_clear[addresses] |= is_new[addresses]
        is_new[addresses] = False

    def sets(addresses: np.ndarray, is_alone: bool = True) -> bool:
        """Mark these addresses as written, and return whether the write may overwrite them.

        It may if it is the first use of them all, and `is_alone` says that no other write competes.
        """
        if can_set := is_alone and bool(is_new[addresses].all()):
            is_new[addresses] = False
        use(addresses)
        return can_set

    changed: list[Instruction] = []
    for x in instructions:
        if isinstance(x, Product):
            use(x.A.entries())
            use(x.B.entries())
            x = x._replace(adds=not sets(x.C.entries()))
        elif isinstance(x, Map):
            use(x.reads)
            _, kinds, counts = np.unique(x.writes, return_inverse=True, return_counts=True)
            are_alone = (counts[kinds.reshape(x.writes.shape)] == 1).all(axis=1) & (not x.in_order)
            x = x._replace(adds=tuple(i for i in x.adds if not sets(x.writes[i], are_alone[i])))
        else:
            use(x.chosen)
            _, places = np.unique(x.first * (sums.stop + 1) + x.step, return_index=True)
            use(x.first[places] + np.outer(np.arange(x.last[0] + 1), x.step[places]))
        changed.append(x)
    return [clear(np.flatnonzero(to_clear)), *changed] if to_clear.any() else changed


def clear(addresses: Any) -> Map:
    """Return an instruction that sets these addresses to 0."""
    writes = np.reshape(addresses, (1, -1))
    return Map(formula_of(_zero, 0), writes[:0], writes)
