"""What a tape is made of. An address is a place in the machine's one array of floats."""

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
    """A formula, worked once for each column of `reads`, with its results going to `writes`.

    Columns depend on each other only if it is `in_order`.
    """

    formula: Formula
    reads: np.ndarray
    writes: np.ndarray
    adds: tuple[int, ...] = ()  # the rows of `writes` that add to what is there
    in_order: bool = False

    def addresses(self) -> list[Any]:
        """Enough of those that it uses to show their range."""
        return [self.reads, self.writes]


class Matrix(NamedTuple):
    """Entry (i, j) is at start + i × down + j × across."""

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
        return self.across == 1 or self.columns == 1

    def entries(self) -> np.ndarray:
        downs, acrosses = self.down * np.arange(self.rows), self.across * np.arange(self.columns)
        return self.start + np.add.outer(downs, acrosses)

    def corners(self) -> list[int]:
        downs, acrosses = (0, (self.rows - 1) * self.down), (0, (self.columns - 1) * self.across)
        return [self.start + i + j for i in downs for j in acrosses]


class Product(NamedTuple):
    """C = AB, or C += AB."""

    C: Matrix
    A: Matrix
    B: Matrix
    adds: bool = False

    def addresses(self) -> list[Any]:
        return [self.C.corners(), self.A.corners(), self.B.corners()]


class Pick(NamedTuple):
    """Copy to each `chosen` address the option that the number at `index` names.

    Option k is at first + k × step. The index is held within 0 to `last`. If the instruction
    `adds`, it goes the other way, and adds each chosen number to its option.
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
    """Instructions that run together. A row of numbers comes in before, and goes out after."""

    instructions: Sequence[Instruction]
    inputs: range
    outputs: range


def distinct_instructions(sections: Sequence[Section]) -> dict[int, Instruction]:
    """Return the sections' instructions by id. Sections that share one have it prepared once."""
    return {id(x): x for section in sections for x in section.instructions}


def require_within(sections: Sequence[Section], size: int) -> None:
    """Native code trusts every address, so each is checked here first."""
    instructions = distinct_instructions(sections).values()
    used = [np.ravel(x) for instruction in instructions for x in instruction.addresses()]
    used += [np.array([x.start, x.stop]) for section in sections for x in section[1:]]
    addresses = np.concatenate(used)
    if addresses.min() < 0 or addresses.max() + SLACK >= size:
        raise IndexError("a tape has an address outside its memory")


# The formulas of Maps. They are cached, so that each is compiled once.


class Block(NamedTuple):
    """Steps whose results stay in registers, but for those `kept`. Nodes from 0 are its inputs."""

    inputs: int
    steps: tuple[Step, ...]
    kept: tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def forward_formula(block: Block) -> Formula:
    return forward_only(block.inputs, {}, dict(enumerate(block.steps, block.inputs)), block.kept)


@functools.lru_cache(maxsize=1024)
def backward_formula(block: Block, active: tuple[int, ...]) -> Formula:
    """It reads the inputs, the kept results and their gradients, and gives the active inputs'."""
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
    """A function of `count` numbers, which returns a check and then its results."""
    builder = Builder()
    reads = [builder.unknown() for _ in range(count)]
    with following(builder):
        check, *results = function(*reads)
    return Formula(reads, results, check)


def _zero() -> Sequence[Number]:
    return 0.0, 0.0


def starting_from_zero(instructions: Sequence[Instruction], sums: range) -> list[Instruction]:
    """The same instructions, made to act as if the addresses in `sums` were 0 at first.

    The first to add to an address sets it instead, if it can. Only the others need clearing.
    """
    is_new, to_clear = np.zeros((2, sums.stop), bool)
    is_new[sums.start :] = True

    def use(addresses: Any) -> None:
        to_clear[addresses] |= is_new[addresses]
        is_new[addresses] = False

    def sets(addresses: np.ndarray, is_alone: bool = True) -> bool:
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
    writes = np.reshape(addresses, (1, -1))
    return Map(formula_of(_zero, 0), writes[:0], writes)
