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


def write_dots(layout: "Layout", group: Sequence[int]) -> None:
    """Emit a group of independent dots: as matrix products where they form one, else singly."""
    graph, lanes = layout.graph, layout.lanes_of(group[0])
    met = defaultdict(list)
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
        if lanes > 1 and graph.varying.intersection(A.ravel().tolist()):
            C, A, B = C.T, B, A
        is_shared = lanes == 1 or graph.varying.isdisjoint(A.ravel().tolist())
        is_sum = any((side == graph.one).all() for side in (A, B))
        if is_shared and not is_sum and C.size * lanes >= FEWEST_DOTS:
            _write_products(layout, C, A, B, lanes)
        else:
            lone += C.ravel().tolist()
    if lone:
        _write_sums(layout, sorted(lone), lanes)


def _write_sums(layout: "Layout", nodes: Sequence[int], lanes: int) -> None:
    """Emit dots that form no matrix product, each as a sum of products."""
    operands = np.array([layout.graph.steps[x].operands[:-1] for x in nodes])
    halves = np.split(operands, 2, axis=1)
    sides = [x for x in halves if (x != layout.graph.one).any()] or [operands]  # drop a side of 1s
    layout.place(nodes, lanes)
    reads = np.array([layout.at(side[:, : operands.shape[1] // 2], lanes) for side in sides])
    writes = np.broadcast_to(layout.at(nodes, lanes)[:, np.newaxis], reads.shape[1:])
    active = layout.active_operands(nodes, sides)
    op = ops.mul if len(sides) == 2 else ops.identity
    layout.write(clear(layout.at(nodes, lanes)))
    layout.map(op, reads.reshape(len(sides), -1), writes, active, adds=True)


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
    local_a, local_b = ops.inner_product.partials(None, A, B)

    def grad(matrix: Matrix, half: int) -> Matrix:
        return matrix._replace(start=matrix.start + half)

    backward = (
        lambda half: Product(grad(A, half), grad(C, half), local_a.T, adds=True),
        lambda half: Product(grad(B, half), local_b.T, grad(C, half), adds=True),
    )
    layout.write(Product(C, A, B), [backward[i] for i in active])


def _pieces(
    layout: "Layout", vectors: np.ndarray, lanes: int, is_active: bool
) -> list[tuple[slice, Matrix]]:
    """Return `vectors` as the rows of strided matrices, each with the slice of vectors it covers.

    They are used where they lie if that takes few matrices, and are otherwise copied into one.
    """
    addresses = layout.at(vectors, lanes).transpose(0, 2, 1)
    starts, pieces, first = addresses[:, 0, 0].tolist(), [], 0
    for stop in range(1, len(starts) + 1):
        step = lanes if lanes > 1 else starts[min(first + 1, len(starts) - 1)] - starts[first]
        if stop == len(starts) or starts[stop] - starts[stop - 1] != step:
            pieces.append((slice(first, stop), _view(np.vstack([*addresses[first:stop]]))))
            first = stop
            if not pieces[-1][1] or len(pieces) > max(MOST_PIECES, len(starts) * lanes / 4):
                break
    else:
        return pieces  # type: ignore[return-value]
    rows, columns = len(starts) * lanes, vectors.shape[1]
    start = layout.copied(addresses.transpose(2, 0, 1), is_active)
    return [(slice(None), Matrix(start, 1, rows, rows, columns))]


def _view(addresses: np.ndarray) -> Matrix | None:
    """Return the Matrix at these addresses, or None unless its rows or columns are contiguous."""
    (rows, columns), start = addresses.shape, int(addresses[0, 0])
    down, across = (int(x[1]) - start if len(x) > 1 else 1 for x in (addresses[:, 0], addresses[0]))
    matrix = Matrix(start, down, across, rows, columns)
    is_distinct = abs(down) >= columns if across == 1 else down == 1 and abs(across) >= rows
    is_whole = is_distinct or (min(rows, columns) == 1 and down * across != 0)
    return matrix if is_whole and (matrix.entries() == addresses).all() else None
