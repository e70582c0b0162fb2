"""Linear algebra on Values, by textbook algorithms, since NumPy's works only on floats.

Nothing here branches in Python on a number, so all of it compiles.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.arrays.operations import Axis
from microgrid.arrays.values import as_array, as_result
from microgrid.operation import DomainError, where

Rows = list[list[Any]]


class SignAndLog(NamedTuple):
    """The result of `slogdet`: a determinant's sign, and the logarithm of its size."""

    sign: Any
    logabsdet: Any


def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    """Implement `np.linalg.norm`: any vector norm, and the matrix norms "fro", ±1 and ±∞."""
    x = as_array(x)
    axes = tuple(range(x.ndim)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    if ord is None or (ord, len(axes)) in [(2, 1), ("fro", 2)]:
        return np.sqrt((x * x).sum(axis, keepdims=keepdims))
    sizes = abs(x)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):  # of the columns' or the rows' sums
        sizes, axis = sizes.sum(axes[0 if abs(ord) == 1 else 1], keepdims=True), axes
    elif len(axes) != 1:
        raise TypeError(f"the norm of order {ord!r} over {len(axes)} axes has no derivative here")
    elif ord == 0:
        return 1.0 * (x != 0).sum(axis, keepdims=keepdims)
    elif abs(ord) != math.inf:
        return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)
    return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)


def cov(
    m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None
) -> Any:
    """Implement `np.cov`: the covariance matrix of variables, each a row by default."""
    parts = [as_array(part) for part in (m, y) if part is not None]
    rows = np.vstack([part if rowvar else part.T for part in parts])
    deviations = rows - rows.mean(axis=1, keepdims=True)
    lost = (0 if bias else 1) if ddof is None else ddof
    return as_result(np.squeeze(deviations @ deviations.T / (rows.shape[1] - lost)))


def _eliminate(rows: Rows) -> Any:
    """Do Gaussian elimination with partial pivoting, in place. Return the sign of the row swaps."""
    sign: Any = 1.0
    for k in range(len(rows)):
        for i in range(k + 1, len(rows)):  # the largest entry of the column becomes the pivot
            swap, pairs = abs(rows[i][k]) > abs(rows[k][k]), list(zip(rows[k], rows[i]))
            rows[k] = [where(swap, b, a) for a, b in pairs]
            rows[i] = [where(swap, a, b) for a, b in pairs]
            sign = where(swap, -sign, sign)
        for row in rows[k + 1 :]:
            factor = row[k] / rows[k][k]
            row[k + 1 :] = [a - factor * b for a, b in zip(row[k + 1 :], rows[k][k + 1 :])]
    return sign


def _solve(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """Solve AX = B for one square matrix, by elimination and back substitution."""
    n = len(A)
    rows = np.hstack([A, B]).tolist()
    _eliminate(rows)
    X = np.empty(B.shape, object)
    for i in reversed(range(n)):
        for j in range(B.shape[1]):
            known = ops.dot(*rows[i][i + 1 : n], *X[i + 1 :, j], 0.0)
            X[i, j] = (rows[i][n + j] - known) / rows[i][i]
    return X


def _pivots(A: np.ndarray) -> np.ndarray:
    """Return the sign of the row swaps and then the pivots, whose product is det A."""
    rows = A.tolist()
    sign = _eliminate(rows)
    return np.array([sign, *(row[k] for k, row in enumerate(rows))], object)


def _cholesky(A: np.ndarray) -> np.ndarray:
    """Return the lower triangular L with LLᵀ = A."""
    L = np.zeros(A.shape, object)
    for i, j in zip(*np.tril_indices(len(A))):
        rest = A[i, j] - ops.dot(*L[i, :j], *L[j, :j], 0.0)
        L[i, j] = ops.sqrt(rest) if i == j else rest / L[j, j]
    return L


def _on_each_matrix(function: Callable[..., np.ndarray], signature: str, *stacks: Any) -> Any:
    """Return an Array of `function` applied to each square matrix in `stacks`.

    `signature` is as for `np.vectorize`. An unsuitable matrix raises NumPy's `LinAlgError`.
    """
    arrays = [np.asarray(stack, object) for stack in stacks]
    shape = arrays[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise np.linalg.LinAlgError(f"expected a square matrix, got shape {shape}")
    try:
        return as_array(np.vectorize(function, "O", signature=signature)(*arrays))
    except (DomainError, ZeroDivisionError):
        fault = "not positive definite" if function is _cholesky else "singular"
        raise np.linalg.LinAlgError(f"the matrix is {fault}") from None


def solve(a: Any, b: Any) -> Any:
    """Implement `np.linalg.solve`: the x for which ax = b."""
    if np.ndim(b) == 1:
        return solve(a, np.reshape(b, (-1, 1)))[..., 0]
    return _on_each_matrix(_solve, "(n,n),(n,m)->(n,m)", a, b)


def slogdet(a: Any) -> SignAndLog:
    """Implement `np.linalg.slogdet`: the sign of det a, and the logarithm of its size."""
    pivots = _on_each_matrix(_pivots, "(n,n)->(k)", a)
    return SignAndLog(np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1))


FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.cov: cov,
    np.linalg.norm: norm,
    np.linalg.solve: solve,
    np.linalg.inv: lambda a: solve(a, np.eye(np.shape(a)[-1])),
    np.linalg.det: lambda a: _on_each_matrix(_pivots, "(n,n)->(k)", a).prod(-1),
    np.linalg.slogdet: slogdet,
    np.linalg.cholesky: lambda a: _on_each_matrix(_cholesky, "(n,n)->(n,n)", a),
}
