"""Arrays of points: reading them, and running generated code on them a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from microgrid.compiler import source
from microgrid.compiler.routine import Routine
from microgrid.operation import MATH_ERRORS, DomainError, checking_only

MOST_ROWS = 4096  # in a chunk: few enough for a short routine's arrays to stay in cache
MOST_NUMBERS = 2**24  # in all of a chunk's arrays together: 128 MB


def with_numpy(
    routine: Routine, text: str, result_widths: Sequence[int]
) -> Callable[[Sequence[np.ndarray], np.ndarray], list[np.ndarray]]:
    namespace = {name: op.array or op.value for name, op in source.functions(routine).items()}
    run = source.define(text, "run", namespace | {"pow": np.power, "where": np.where})
    chunk = min(MOST_ROWS, max(1, MOST_NUMBERS // run.__code__.co_nlocals))

    def on_batch(arrays: Sequence[np.ndarray], captured: np.ndarray) -> list[np.ndarray]:
        count = len(arrays[0])
        finite = np.empty(count, bool)
        results = [np.empty((count, width)) for width in result_widths]
        columns = [column for result in results for column in result.T]
        with np.errstate(all="ignore"), checking_only(False):
            for start in range(0, count, chunk):
                rows = slice(start, start + chunk)
                inputs = [x for array in arrays for x in np.ascontiguousarray(array[rows].T)]
                check, *outputs = run(*inputs, *captured)
                finite[rows] = np.isfinite(check)
                for column, output in zip(columns, outputs):
                    column[rows] = output
        return [finite, *results]

    return on_batch


def as_columns(arguments: Sequence[Any], differentiated: Sequence[int]) -> list[np.ndarray]:
    """The arguments as float arrays, except for those that may hold labels."""
    arrays = [np.asarray(argument) for argument in arguments]
    if len({array.shape[:1] for array in arrays}) > 1 or arrays[0].ndim == 0:
        raise ValueError(
            "batch needs one row for each point in every argument, and got shapes "
            f"{', '.join(str(array.shape) for array in arrays)}. Capture what all points share"
        )
    for i, array in enumerate(arrays):
        if array.dtype == object and all(isinstance(x, str) for x in array.flat):
            array = arrays[i] = array.astype(str)  # a data frame's text
        if i not in differentiated and array.dtype.kind in "iubU":
            continue
        if array.dtype.kind not in "fiub":
            raise TypeError(f"batch takes arrays of real numbers; argument {i} holds {array.dtype}")
        arrays[i] = array.astype(float, copy=False)
    return arrays


def point(arrays: Sequence[np.ndarray], row: int, as_floats: bool = False) -> list[Any]:
    """The arguments for one row."""
    entries = [array[row : row + 1] for array in arrays]
    entries = [x.astype(float, casting="same_kind") if as_floats else x.copy() for x in entries]
    return [x[0] if x.ndim > 1 else x.item() for x in entries]


def blank_results(arrays: Sequence[np.ndarray], differentiated: Sequence[int]) -> list[np.ndarray]:
    """NaN for the values and for each gradient."""
    shapes = [arrays[0].shape[:1], *(arrays[i].shape for i in differentiated)]
    return [np.full(shape, np.nan) for shape in shapes]


def worth_retrying(finite: np.ndarray, results: Sequence[np.ndarray]) -> np.ndarray:
    """Blank the rows that are not finite. Return those where only a gradient may be at fault."""
    rows = np.flatnonzero(~finite)
    values, *gradients = (
        np.isfinite(result[rows]).all(axis=tuple(range(1, result.ndim))) for result in results
    )
    for result in results:
        result[rows] = np.nan
    retried: np.ndarray = rows[values & ~np.all(gradients, axis=0)]
    return retried


def groups(labels: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The rows that share all their labels, and so can share their code."""
    group = np.zeros(len(labels[0]), int)
    for column in (column for x in labels for column in x.reshape(len(x), -1).T):
        kinds, codes = np.unique(column, return_inverse=True)
        group = np.unique(group * len(kinds) + codes, return_inverse=True)[1]
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])


@contextmanager
def naming_row(row: int) -> Iterator[None]:
    try:
        yield
    except MATH_ERRORS as error:
        kind = type(error) if isinstance(error, DomainError) else DomainError
        raise kind(f"row {row}: {error}") from None
    except (TypeError, LookupError) as error:
        error.add_note(f"in row {row} of the batch")
        raise
