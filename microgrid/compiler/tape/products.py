"""Writing `dot` nodes on a tape, as matrix products wherever possible.

Vectors that are all multiplied by the same other vectors form the rows of a matrix.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid import ops
from microgrid.compiler.tape.instructions import Matrix, Product, clear

if TYPE_CHECKING:
    from microgrid.compiler.tape.layout import Layout

FEWEST_DOTS = 4  # fewer, counting every lane, are not worth a matrix product
MOST_PIECES = 4  # a matrix in this many pieces or fewer is never copied


def write_dots(layout: "Layout", group: Sequence[int], lanes: int) -> None:
    """Emit a group of independent dots: as matrix products where they form one, else singly."""
    graph, met = layout.graph, defaultdict(list)
    for node in group:
        row, column, _ = ops.split_dot(graph.steps[node].operands)
        met[row].append((column, node))
    matrices: dict[Any, dict[Any, Any]] = defaultdict(dict)  # columns → row → their dots
    for row, meetings in met.items():
        columns, nodes = zip(*meetings)
        matrices[columns][row] = nodes
    lone: list[int] = []
    for columns, rows in matrices.items():
        C, A, B = np.array([*rows.values()]), np.array([*rows]), np.array(columns)
        if layout.lanes_of(A) > 1:
            C, A, B = C.T, B, A
        is_sum = any((side == graph.one).all() for side in (A, B))
        if layout.lanes_of(A) == 1 and not is_sum and C.size * lanes >= FEWEST_DOTS:
            _write_products(layout, C, A, B, lanes)
        else:
            lone += C.ravel().tolist()
    if lone:
        _write_sums(layout, sorted(lone), lanes)


def _write_sums(layout: "Layout", nodes: Sequence[int], lanes: int) -> None:
    """Emit dots that form no matrix product, each as a sum of products."""
    halves = np.split(layout.operands(nodes)[:, :-1], 2, axis=1)
    sides = [x for x in halves if (x != layout.graph.one).any()] or halves  # drop a side of 1s
    layout.place(nodes, lanes)
    reads, sums = layout.at(sides, lanes), layout.at(nodes, lanes)
    writes = np.broadcast_to(sums[:, np.newaxis], reads.shape[1:])
    op = ops.mul if len(sides) == 2 else ops.identity
    layout.write(clear(sums))
    layout.map(op, reads, writes, layout.active_operands(nodes, sides), adds=(0,))


def _write_products(
    layout: "Layout", nodes: np.ndarray, rows: np.ndarray, columns: np.ndarray, lanes: int
) -> None:
    """Emit the matrix product nodes = rows × columnsᵀ. Only the columns may differ by lane."""
    active = layout.active_operands(nodes, (rows, columns))
    row_pieces = _pieces(layout, rows, 1, 0 in active)
    column_pieces = _pieces(layout, columns, lanes, 1 in active)
    for down, A in row_pieces:
        for across, B in column_pieces:
            part, B = nodes[down, across], B.T
            if lanes == 1 and not (A.has_whole_rows or B.has_whole_rows):
                C = Matrix(layout.place(part.T, 1), 1, A.rows, A.rows, B.columns)
            else:
                C = Matrix(layout.place(part, lanes), B.columns, 1, A.rows, B.columns)
            _write_product(layout, C, A, B, active)


def _write_product(
    layout: "Layout", C: Matrix, A: Matrix, B: Matrix, active: Sequence[int]
) -> None:
    """Emit C = AB, and the backward products for whichever of A (0) and B (1) are `active`."""

    def backward(half: int) -> list[Product]:
        local_a, local_b = ops.inner_product.partials(None, A, B)
        dC, dA, dB = (x._replace(start=x.start + half) for x in (C, A, B))
        both = Product(dA, dC, local_a.T, adds=(0,)), Product(dB, local_b.T, dC, adds=(0,))
        return [both[i] for i in reversed(active)]

    layout.write(Product(C, A, B), backward)


def _pieces(
    layout: "Layout", vectors: np.ndarray, lanes: int, is_active: bool
) -> list[tuple[slice, Matrix]]:
    """Return `vectors` as the rows of strided matrices, each with the slice of vectors it covers.

    They are used where they lie if that takes few matrices, and are otherwise copied into one.
    """
    addresses = layout.at(vectors, lanes).transpose(0, 2, 1)  # by vector, lane and entry
    steps, pieces, first = np.diff(addresses[:, 0, 0]).tolist(), list[tuple[slice, Matrix]](), 0
    rows, columns = len(vectors) * lanes, vectors.shape[1]
    for last, step in enumerate([*steps, None]):
        if step is None or step != (lanes if lanes > 1 else steps[first]):
            part, first = slice(first, last + 1), last + 1
            matrix = _view(addresses[part].reshape(-1, columns))
            if not matrix or len(pieces) >= max(MOST_PIECES, rows // 4):
                start = layout.copied(addresses.transpose(2, 0, 1), is_active).item(0)
                return [(slice(None), Matrix(start, 1, rows, rows, columns))]
            pieces.append((part, matrix))
    return pieces


def _view(addresses: np.ndarray) -> Matrix | None:
    """Return the Matrix at these addresses, or None unless its rows or columns are contiguous."""
    (rows, columns), start = addresses.shape, int(addresses[0, 0])
    down, across = (int(x[1]) - start if len(x) > 1 else 1 for x in (addresses[:, 0], addresses[0]))
    matrix = Matrix(start, down, across, rows, columns)
    is_distinct = abs(down) >= columns if across == 1 else down == 1 and abs(across) >= rows
    is_whole = is_distinct or (min(rows, columns) == 1 and down * across != 0)
    return matrix if is_whole and (matrix.entries() == addresses).all() else None
