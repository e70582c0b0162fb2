"""How some entries of an array were rearranged: a slice, a reshape, a permutation or a lookup.

Such steps make no nodes, so they are read from `places`: where each entry came from, counting row
by row. Each is a gather, whose adjoint adds the gradient back where the entries were.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, permutations, product

import numpy as np

from microgrid.symbolic.array_ops import flat_indices, gather, part, permuted, reshaped, transposed
from microgrid.symbolic.term import Term

MOST_LISTED = 8  # indices, in a formula
_MOST_ORDERS = 24  # of an array's axes, which is all of them for up to four

NameOf = Callable[[np.ndarray], str]  # for an array of indices; empty if they are to be listed


def view(x: Term, places: np.ndarray, start: int, name_of: NameOf) -> Term:
    """Return the simplest term for x's entries at the flat indices `places`, such as x[1…3] or xᵀ.

    Indices are printed counting from `start`, and `name_of` may give a name to a list of them.
    """
    every = flat_indices(x.shape)
    if x.ndim == 2 and every.size > 1 and np.array_equal(every.T, places):
        return transposed(x)  # even of a single row, where a reshape would also do
    indices = np.unravel_index(places, x.shape)
    index = bounding_box(np.reshape(indices, (x.ndim, -1)).T, x.shape)
    while index and every[index[:-1]].size == every[index].size:  # it leaves nothing out
        index = index[:-1]
    if every[index].size == places.size:
        for term in _rearranged(part(x, index, start) if index else x, every[index], places):
            return term
    if (rows := _rows(every, places, indices[0])) is not None:
        return reshaped(_looked_up(x, [rows], start, name_of), places.shape)
    if x.ndim == 2 and (columns := _rows(every.T, places.T, indices[1].T)) is not None:
        turned = reshaped(_looked_up(transposed(x), [columns], start, name_of), places.T.shape)
        return transposed(turned) if places.ndim > 1 else turned
    return _looked_up(x, indices, start, name_of)


def bounding_box(indices: np.ndarray, shape: tuple[int, ...]) -> tuple[int | slice, ...]:
    """Return the index of the smallest sub-array that holds these entries, given one to a row.

    Trailing axes that are taken whole are left out of the index.
    """
    ends = zip(indices.min(axis=0).tolist(), indices.max(axis=0).tolist())
    index = [low if low == high else slice(low, high + 1) for low, high in ends]
    while index and index[-1] == slice(0, shape[len(index) - 1]):
        index.pop()
    return tuple(index)


def _rearranged(x: Term, held: np.ndarray, wanted: np.ndarray) -> Iterator[Term]:
    """Yield x permuted, reshaped and permuted again, in each way that turns `held` into `wanted`.

    Both are arrays of flat indices: `held` as x has its entries, and `wanted` as they should be.
    """
    orders = (islice(permutations(range(y.ndim)), _MOST_ORDERS) for y in (held, wanted))
    pairs = sorted(product(*orders), key=lambda pair: sum(x != tuple(sorted(x)) for x in pair))
    for first, last in pairs:
        middle = wanted.transpose(np.argsort(last))
        if np.array_equal(held.transpose(first).ravel(), middle.ravel()):
            yield permuted(reshaped(permuted(x, first), middle.shape), last)


def _rows(table: np.ndarray, wanted: np.ndarray, row_of: np.ndarray) -> np.ndarray | None:
    """Return which rows of `table` make up `wanted`, or None if it is not made of whole rows.

    `row_of` has the row that each entry of `wanted` is from.
    """
    rows = row_of.ravel()[:: table[0].size]
    if table[0].size == 1 or not np.array_equal(table[rows].ravel(), wanted.ravel()):
        return None
    outer = wanted.shape[: wanted.ndim - table.ndim + 1]
    return rows.reshape(outer) if outer and math.prod(outer) == len(rows) else rows


def _looked_up(x: Term, indices: Sequence[np.ndarray], start: int, name_of: NameOf) -> Term:
    """Write x indexed by arrays of integers, as in C[ids]."""

    def spelt(index: np.ndarray) -> str:
        return name_of(index) or str((index + start).tolist())

    text = ", ".join(map(spelt, indices))
    into = f"rows {text}" if len(indices) < x.ndim else f"[{text}]"
    return gather(x, tuple(indices), into, f"[{text}]").on(x)
