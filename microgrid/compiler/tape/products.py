"""Writing long sums and dots on a tape, the dots as matrix products wherever possible.

Vectors that are all multiplied by the same other vectors form the rows of a matrix.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid import ops
from microgrid.compiler.tape.instructions import Matrix, Product, clear
from microgrid.operation import Op

if TYPE_CHECKING:
    from microgrid.compiler.tape.layout import Layout

FEWEST_DOTS = 4  # fewer, counting every lane, are not worth a matrix product
MOST_PIECES = 4  # a matrix in this many pieces or fewer is never copied


def write_dots(layout: "Layout", group: Sequence[int], lanes: int) -> None:
    """Emit a group of independent dots: as matrix products where they form one, else singly."""
    half = len(layout.graph.steps[group[0]].operands) // 2
    met = defaultdict(list)
    for node in group:
        operands = layout.graph.steps[node].operands
        met[operands[:half]].append((operands[half:], node))
    matrices: dict[Any, dict[Any, Any]] = defaultdict(dict)  # columns → row → their dots
    for row, meetings in met.items():
        columns, nodes = zip(*meetings)
        matrices[columns][row] = nodes
    lone: list[int] = []
    for columns, rows in matrices.items():
        C, A, B = map(np.array, ([*rows.values()], [*rows], columns))
        if layout.lanes_of(A) > 1:
            C, A, B = C.T, B, A
        if layout.lanes_of(A) == 1 and C.size * lanes >= FEWEST_DOTS:
            _write_products(layout, C, A, B, lanes)
        else:
            lone += C.ravel().tolist()
    if lone:
        write_sums(layout, sorted(lone), lanes, ops.mul)


def write_sums(layout: "Layout", nodes: Sequence[int], lanes: int, op: Op = ops.identity) -> None:
    """Emit each node as a sum: of its operands, or with `ops.mul` of its two halves' products."""
    sides = np.hsplit(layout.operands(nodes), op.arity)
    sums = layout.place(nodes, lanes)
    layout.write(clear(sums))
    writes = sums.repeat(sides[0].shape[1], axis=0)
    layout.map(op, layout.at(sides, lanes), writes, layout.active_operands(nodes, sides), adds=(0,))


def _write_products(
    layout: "Layout", nodes: np.ndarray, rows: np.ndarray, columns: np.ndarray, lanes: int
) -> None:
    """Emit the matrix product nodes = rows × columnsᵀ. Only the columns may differ by lane."""
    active = layout.active_operands(nodes, (rows, columns))
    row_pieces = _pieces(layout, rows, 1, 0 in active)
    column_pieces = _pieces(layout, columns, lanes, 1 in active)
    for down, A in row_pieces:
        for across, B in column_pieces:
            part, B = nodes[down][:, across], B.T
            if lanes == 1 and not (A.has_whole_rows or B.has_whole_rows):
                C = Matrix(layout.place(part.T, 1).item(0), 1, A.rows, A.rows, B.columns)
            else:
                C = Matrix(layout.place(part, lanes).item(0), B.columns, 1, A.rows, B.columns)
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
) -> list[tuple[Any, Any]]:
    """Return `vectors` as the rows of strided matrices, in pairs of (which vectors, matrix).

    They are used where they lie if that takes few matrices, and are otherwise copied into one.
    """
    addresses = layout.at(vectors, lanes).transpose(0, 2, 1)  # by vector, lane and entry
    rows, columns = len(vectors) * lanes, vectors.shape[1]
    steps = np.diff(addresses[:, 0, 0])
    parts = np.split(np.arange(len(vectors)), np.flatnonzero(steps != steps[:1]) + 1)
    if len(parts) <= max(MOST_PIECES, rows // 4):
        views = [_view(addresses[part].reshape(-1, columns)) for part in parts]
        if all(views):
            return list(zip(parts, views))
    start = layout.copied(addresses.transpose(2, 0, 1), is_active).item(0)
    return [(slice(None), Matrix(start, 1, rows, rows, columns))]


def _view(addresses: np.ndarray) -> Matrix | None:
    """Return the Matrix at these addresses, or None unless its rows or columns are contiguous."""
    (rows, columns), start = addresses.shape, int(addresses[0, 0])
    down, across = (int(x[1]) - start if len(x) > 1 else 1 for x in (addresses[:, 0], addresses[0]))
    matrix = Matrix(start, down, across, rows, columns)
    is_distinct = abs(down) >= columns if across == 1 else down == 1 and abs(across) >= rows
    is_whole = is_distinct or (min(rows, columns) == 1 and down * across != 0)
    return matrix if is_whole and (matrix.entries() == addresses).all() else None
