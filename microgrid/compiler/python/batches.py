"""Running generated code on many points at once, for `Compiled.batch`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.passes import Routine
from microgrid.compiler.python import source
from microgrid.operation import checking_only

MOST_ROWS = 4096  # in a chunk: few enough for a short routine's arrays to stay in cache
MOST_NUMBERS = 2**24  # in all of a chunk's arrays together: 128 MB

# A function that takes a column for each input, the captured numbers, and a table to fill with a
# row for each result. It returns the indices of the points that the engine must redo.
OnColumns = Callable[[Sequence[np.ndarray], Sequence[float], np.ndarray], np.ndarray]


def with_numpy(routine: Routine) -> OnColumns:
    """Return a function that runs a routine on columns of points with NumPy, a chunk at a time.

    It takes (columns, captured numbers, table), fills the table with a row for each result, and
    returns the indices of the points whose check failed.
    """
    run = source.as_function(routine, on_arrays=True)
    chunk = min(MOST_ROWS, max(1, MOST_NUMBERS // run.__code__.co_nlocals))

    def on_columns(columns: Any, captured: Any, table: np.ndarray) -> np.ndarray:
        finite = np.empty(table.shape[1], bool)
        with np.errstate(all="ignore"), checking_only(False):
            for start in range(0, len(finite), chunk):
                rows = slice(start, start + chunk)
                check, *results = run(*[x[rows] for x in columns], *np.array(captured))
                finite[rows] = np.isfinite(check)
                for row, result in zip(table, results):
                    row[rows] = result
        return np.flatnonzero(~finite)

    return on_columns


def natively(loop: Callable[..., bool], otherwise: OnColumns) -> OnColumns:
    """Return a function that runs a native loop on columns of points.

    The loop reports only whether every check passed. If one failed, `otherwise` repeats the
    batch to find out at which points.
    """

    def on_columns(columns: Any, captured: Any, table: np.ndarray) -> np.ndarray:
        is_fine = loop([x if x.flags.carray else x.copy() for x in columns], captured, list(table))
        return np.arange(0) if is_fine else otherwise(columns, captured, table)

    return on_columns


def as_arrays(arguments: Sequence[Any], differentiated: Sequence[int]) -> list[np.ndarray]:
    """Convert a batch's arguments to arrays, checking their lengths and element types."""
    arrays = [np.asarray(argument) for argument in arguments]
    if len({array.shape[:1] for array in arrays}) > 1 or arrays[0].ndim == 0:
        raise ValueError(
            "batch needs one row for each point in every argument, and got shapes "
            f"{', '.join(str(array.shape) for array in arrays)}. Capture what all points share"
        )
    for i, array in enumerate(arrays):
        if array.dtype == object and all(isinstance(x, str) for x in array.flat):
            array = arrays[i] = array.astype(str)  # a data frame's text
        if array.dtype.kind not in ("fiub" if i in differentiated else "fiubU"):
            raise TypeError(f"batch takes arrays of real numbers; argument {i} holds {array.dtype}")
    return arrays


def columns_of(arrays: Sequence[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Split a batch's arrays into columns. Return the numeric columns and the text columns."""
    numbers: list[np.ndarray] = []
    labels: list[np.ndarray] = []
    for array in arrays:
        table = array.reshape(len(array), -1).T
        if array.dtype.kind == "U":
            labels.extend(table)
        else:
            numbers.extend(table.astype(float, copy=False))
    return numbers, labels


def point(arrays: Sequence[np.ndarray], row: int) -> list[Any]:
    """Return the arguments of the call that one row of a batch stands for."""
    return [
        x[row].copy() if x.ndim > 1 and x.dtype.kind != "U" else x[row].tolist() for x in arrays
    ]
