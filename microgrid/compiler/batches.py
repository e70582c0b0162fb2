"""Run generated code on arrays of points with NumPy, a chunk of rows at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from microgrid.compiler import source
from microgrid.compiler.program import Program
from microgrid.operation import Array, checking_only

MOST_ROWS = 4096  # in a chunk: few enough for a short program's arrays to stay in cache
MOST_NUMBERS = 2**24  # in all of a chunk's arrays together: 128 MB


def with_numpy(
    program: Program, text: str, result_widths: Sequence[int]
) -> Callable[[Sequence[Array], Array], list[Array]]:
    namespace = {name: op.array or op.value for name, op in source.functions(program).items()}
    run = source.define(text, "run", namespace | {"pow": np.power, "where": np.where})
    chunk = min(MOST_ROWS, max(1, MOST_NUMBERS // run.__code__.co_nlocals))

    def on_batch(arrays: Sequence[Array], captured: Array) -> list[Array]:
        count = len(arrays[0])
        sound = np.empty(count, bool)
        results = [np.empty((count, width)) for width in result_widths]
        columns = [column for result in results for column in result.T]
        with np.errstate(all="ignore"), checking_only(False):
            for start in range(0, count, chunk):
                rows = slice(start, start + chunk)
                inputs = [x for array in arrays for x in np.ascontiguousarray(array[rows].T)]
                check, *outputs = run(*inputs, *captured)
                sound[rows] = np.isfinite(check)
                for column, output in zip(columns, outputs):
                    column[rows] = output
        return [sound, *results]

    return on_batch
