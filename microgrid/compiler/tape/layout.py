"""From a graph to a tape: an address for each node, and the instructions of both passes.

Memory has a half for the numbers and a half for their gradients. A shared node, such as a weight,
takes one address. Any other takes one for each lane, and each lane works a sample of its own.

An instruction is a case, an address, a count of nodes that start there, and their operands.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.compiler.tape.graph import DOT, LINEAR, PICK, Kind, Pairs, SampleGraph

TILE_ROWS, TILE_COLUMNS = 4, 8  # the part of a matrix product that is summed in registers
FEWEST_DOTS = 2  # that are worth a product


class Case(NamedTuple):
    """What an instruction does: one pass of a kind of node, or a function in `kernels`."""

    kind: Kind | str
    is_backward: bool = False


class Matrix(NamedTuple):
    """Entry (i, j) is at start + i × down + j × across, in half 0 or 1 of the memory."""

    half: int
    start: int
    down: int
    across: int
    rows: int
    columns: int

    @property
    def T(self) -> "Matrix":
        return Matrix(self.half, self.start, self.across, self.down, self.columns, self.rows)

    @property
    def grad(self) -> "Matrix":
        return self._replace(half=1)

    @property
    def has_whole_rows(self) -> bool:
        return self.across == 1 or self.columns == 1


class Tape:
    """The instructions, with addresses from `start` to `end`. `cases` numbers each one they use.

    `work` is about how many numbers a pass touches.
    """

    def __init__(self, graph: SampleGraph, start: int, lanes: int, cases: dict[Case, int]) -> None:
        self.start = self.end = start
        self.forward: list[int] = []
        self.work = 0
        self._graph, self._lanes, self._cases = graph, lanes, cases
        self._backward: list[list[int]] = []
        self._address = list(range(len(graph.levels)))
        self._spread: dict[int, int] = {}  # where the lanes of a shared node are
        self.inputs = self._place(range(graph.shared, graph.shared + graph.inputs))
        self.constants = self._place(graph.constants)
        self.numbers = np.repeat(list(graph.constants.values()), lanes)
        for (_, kind, is_active), group in sorted(graph.groups.items(), key=lambda x: x[0][0]):
            if kind == DOT:
                self._dots(group, is_active)
            elif kind == LINEAR:
                self._linear(group)
            elif kind == PICK:
                self._picks(group, is_active)
            else:
                operands = self._by_lane([x for _, operands in group for x in operands])
                start = self._place([node for node, _ in group])
                self._write(kind, [start, len(group), *operands], is_active)
        self.results = self._gather(graph.results, is_active=True)
        self.backward = list(chain.from_iterable(reversed(self._backward)))
        del self._graph, self._address, self._backward

    def _reserve(self, count: int) -> int:
        self.end += count * self._lanes
        return self.end - count * self._lanes

    def _place(self, nodes: Iterable[int]) -> int:
        start = self.end
        for node in nodes:
            self._address[node] = self.end
            self.end += self._lanes
        return start

    def _instruction(self, case: Case, fields: list[int]) -> list[int]:
        self.work += len(fields) * self._lanes
        return [self._cases.setdefault(case, len(self._cases)), *fields]

    def _write(self, kind: Kind | str, fields: list[int], is_active: bool) -> None:
        self.forward += self._instruction(Case(kind), fields)
        if is_active:
            self._backward.append(self._instruction(Case(kind, is_backward=True), fields))

    def _by_lane(self, nodes: Sequence[int]) -> list[int]:
        """The addresses of these nodes. A shared one is first copied into each lane."""
        address, spread, shared = self._address, self._spread, self._graph.shared
        if self._lanes == 1:
            return [address[x] for x in nodes]
        if new := [x for x in dict.fromkeys(nodes) if x < shared and x not in spread]:
            self._write("spread", [self.end, len(new), *new], is_active=True)
            spread.update({x: self._reserve(1) for x in new})
        return [spread[x] if x < shared else address[x] for x in nodes]

    def _gather(self, nodes: Sequence[int], is_active: bool) -> int:
        """Copy these nodes next to each other, and return where."""
        operands = self._by_lane(nodes)
        start = self._reserve(len(nodes))
        self._write(Kind(ops.identity), [start, len(nodes), *operands], is_active)
        return start

    def _picks(self, group: Sequence[tuple[int, Any]], is_active: bool) -> None:
        fields = []
        for _, (index, *options) in group:
            is_shared = max(options) < self._graph.shared
            addresses = options if is_shared else self._by_lane(options)
            fields += [*self._by_lane([index]), int(not is_shared), len(options), *addresses]
        start = self._place([node for node, _ in group])
        self._write("pick", [start, len(group), *fields], is_active)

    def _linear(self, group: Sequence[tuple[int, tuple[Pairs, Pairs]]]) -> None:
        forward, backward = [], []
        for _, (terms, edges) in group:
            forward += [len(terms), *self._by_lane(list(chain.from_iterable(terms)))]
            backward += [len(edges), *self._by_lane(list(chain.from_iterable(edges)))]
        head = [self._place([node for node, _ in group]), len(group)]
        self.forward += self._instruction(Case("linear"), head + forward)
        if any(backward):
            self._backward.append(self._instruction(Case("linear", True), head + backward))

    # Matrix products

    def _dots(self, group: Sequence[tuple[int, tuple[int, int]]], is_active: bool) -> None:
        """Vectors that all meet the same other vectors are the rows of a matrix."""
        met: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for node, (row, column) in group:
            met[row].append((column, node))
        products: dict[tuple[int, ...], dict[int, tuple[int, ...]]] = defaultdict(dict)
        for row, meetings in met.items():
            columns, nodes = zip(*meetings)
            products[columns][row] = nodes
        vectors, lone = self._graph.vectors, []
        for columns, rows in products.items():
            A, B = [vectors[row] for row in rows], [vectors[column] for column in columns]
            C = list(rows.values())
            if len(A) * len(B) < FEWEST_DOTS or not self._product(*map(np.array, (C, A, B))):
                lone += [(x, self._pairs(a, b)) for a, xs in zip(A, C) for b, x in zip(B, xs)]
        if lone:
            self._linear(lone)

    def _pairs(self, a: Sequence[int], b: Sequence[int]) -> tuple[Pairs, Pairs]:
        edges = zip((*a, *b), chain(*ops.inner_product.partials(None, a, b)))
        return list(zip(a, b)), [edge for edge in edges if self._graph.active[edge[0]]]

    def _product(self, nodes: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> bool:
        """Write the instructions for nodes = rows × columnsᵀ, if the lanes allow it."""
        graph, lanes = self._graph, self._lanes
        if (rows[:, -1] == graph.zero).all() and rows.shape[1] > 1:  # no bias
            rows, columns = rows[:, :-1], columns[:, :-1]
        if lanes > 1 and rows.max() >= graph.shared:
            nodes, rows, columns = nodes.T, columns, rows
        if lanes > 1 and (rows.max() >= graph.shared or not _view(rows)):
            return False
        active = [any(map(graph.active.__getitem__, x.ravel().tolist())) for x in (rows, columns)]
        A, B = self._matrix(rows, 1, active[0]), self._matrix(columns.T, lanes, active[1])
        if lanes == 1 and _cost(B.T, A.T) < _cost(A, B):
            nodes, A, B, active = nodes.T, B.T, A.T, active[::-1]
        C = Matrix(0, self._place(nodes.ravel().tolist()), B.columns, 1, A.rows, B.columns)
        self.forward += self._multiply(C, A, B)
        local_a, local_b = ops.inner_product.partials(None, A, B)
        if active[0]:
            self._backward.append(self._multiply(A.grad, C.grad, local_a.T))
        if active[1]:
            self._backward.append(self._multiply(B.grad, local_b.T, C.grad))
        return True

    def _matrix(self, nodes: np.ndarray, lanes: int, is_active: bool) -> Matrix:
        """These nodes, with a column for each lane: where they are, if that is evenly spaced."""
        listed, (rows, columns) = nodes.ravel().tolist(), nodes.shape
        addresses = self._by_lane(listed) if lanes > 1 else [self._address[x] for x in listed]
        view = _view(np.reshape(addresses, nodes.shape), lanes)
        if view is None:
            start = self._gather(listed, is_active)
            return Matrix(0, start, columns * lanes, 1, rows, columns * lanes)
        return view

    def _multiply(self, C: Matrix, A: Matrix, B: Matrix) -> list[int]:
        """C = AB, or for a gradient C += AB. The kernel needs the rows of B and C whole."""
        if not C.has_whole_rows or (C.T.has_whole_rows and _cost(B.T, A.T) < _cost(A, B)):
            C, A, B = C.T, B.T, A.T
        self.work += _cost(A, B) * 4
        spare = 0 if B.has_whole_rows else self._reserve(-(-B.rows * B.columns // self._lanes))
        fields = [*C[:3], *A[:4], *B[:4], A.rows, *B[4:], spare]
        return [self._cases.setdefault(Case("multiply"), len(self._cases)), *fields]


def _view(addresses: np.ndarray, lanes: int = 1) -> Matrix | None:
    """The matrix at these addresses, if they are evenly spaced and its rows or columns whole."""
    (rows, columns), start = addresses.shape, int(addresses[0, 0])
    down = int(addresses[1, 0]) - start if rows > 1 else 1
    across = int(addresses[0, 1]) - start if columns > 1 else lanes
    spaced = np.add.outer(start + down * np.arange(rows), across * np.arange(columns))
    if addresses.tobytes() != spaced.tobytes():
        return None
    if across == lanes:
        return Matrix(0, start, down, 1, rows, columns * lanes)
    return Matrix(0, start, down, across, rows, columns) if down == lanes == 1 else None


def _cost(A: Matrix, B: Matrix) -> int:
    """About how many cycles AB takes."""
    tiles = math.ceil(A.rows / TILE_ROWS) * math.ceil(B.columns / TILE_COLUMNS)
    copying = 0 if B.has_whole_rows else B.rows * B.columns
    return 4 * tiles * (B.rows + 2) + copying + A.rows * (B.columns % TILE_COLUMNS)
