"""The backward pass through the `dot` nodes of one matrix product, all at once.

With G the upstream gradients of C = AB, A gets GBᵀ and B gets AᵀG. Each entry of A and B then has
its `grad` written once, and not once for each dot that it is in.
"""

from collections.abc import Sequence

import numpy as np

from microgrid import ops
from microgrid.core.node import Node, Vector

FEWEST_TERMS = 500  # in all the dots. On fewer, NumPy's overhead is more than it saves


def is_in_product(dot: Node) -> bool:
    """Return whether a `dot` node is an entry of a matrix product."""
    block = dot.block
    return block is not None and block.name == "matmul" and block.kind == "array"


def backpropagate(dots: Sequence[Node]) -> bool:
    """Add the gradients of a matrix product's entries to its inputs' `grad`, and return True.

    It takes two matrix products. Return False, and do nothing, if one dot at a time is quicker.
    """
    if not dots or len(dots) * len(dots[0]._a) < FEWEST_TERMS:
        return False
    rows, row_of = _distinct([(x._a, x._a_data) for x in dots])
    columns, column_of = _distinct([(x._b, x._b_data) for x in dots])
    if min(len(rows), len(columns)) == 1 or len(rows) * len(columns) > 2 * len(dots):
        return False
    upstream = np.zeros((len(rows), len(columns)))
    upstream[row_of, column_of] = [x._grad for x in dots]
    A, B = (np.array([numbers for _, numbers in vectors]) for vectors in (rows, columns))
    local_a, local_b = ops.inner_product.partials(None, A, B)
    with np.errstate(all="ignore"):
        _add(rows, upstream @ local_a)
        _add(columns, upstream.T @ local_b)
    return True


def _distinct(vectors: Sequence[Vector]) -> tuple[list[Vector], list[int]]:
    """Return the distinct vectors, by identity, and the index of each given vector among them."""
    by_id = {id(vector[0]): vector for vector in vectors}
    places = {key: place for place, key in enumerate(by_id)}
    return list(by_id.values()), [places[id(nodes)] for nodes, _ in vectors]


def _add(vectors: Sequence[Vector], gradients: np.ndarray) -> None:
    """Add each row of `gradients` to the `grad` of the nodes of the matching vector."""
    for (nodes, _), flows in zip(vectors, gradients.tolist()):
        for x, flow in zip(nodes, flows):
            if x is not None:
                x._grad += flow
