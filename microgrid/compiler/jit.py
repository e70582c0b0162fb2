"""Run generated code through numba.

numba's time to compile grows faster than the code. So a long routine is not compiled: it becomes a
`tape`, which is a list of instructions for one small loop.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import source
from microgrid.compiler.routine import Routine

try:
    import numba

    from microgrid.compiler import simd
except ImportError as error:
    raise ImportError(
        'jit=True needs numba: run pip install ".[jit]" in your clone, or pip install numba'
    ) from error

LONGEST_COMPILED = 1000  # terms, and also inputs and results

function: Callable[..., Any] = functools.partial(numba.njit, error_model="numpy", nogil=True)
where = function(source.define(source.WHERE, "where", {}), forceinline=True)


def fits(routine: Routine) -> bool:
    sizes = (routine.terms, routine.inputs, routine.results)
    return max(map(len, sizes)) <= LONGEST_COMPILED


def _kernel(text: str, calls: dict[str, Any], head: str, lines: Sequence[str]) -> Any:
    """Compile `lines`, which call the generated `run`."""
    run = function(source.define(text, "run", calls | {"where": where}), forceinline=True)
    namespace = {"run": run, "np": np, "isfinite": math.isfinite}
    return function(source.define(source.function(f"kernel({head})", lines), "kernel", namespace))


def on_point(routine: Routine, text: str) -> Callable[..., Sequence[float]]:
    reads = [f"numbers[{i}]" for i in range(len(routine.inputs) + len(routine.captured))]
    lines = [f"return run({', '.join(reads)})"]
    kernel = _kernel(text, source.on_floats(routine), "numbers", lines)
    return lambda *numbers: kernel(np.array(numbers))


def on_batch(
    routine: Routine, text: str, widths: Sequence[int], result_widths: Sequence[int]
) -> Callable[[Sequence[np.ndarray], np.ndarray], list[np.ndarray]]:
    # Flat arrays with the widths written in, and results made inside, let LLVM use SIMD.
    def cells(prefix: str, widths: Sequence[int]) -> list[str]:
        return [f"{prefix}{k}[{w} * row + {j}]" for k, w in enumerate(widths) for j in range(w)]

    captured = [f"c{i}" for i in range(len(routine.captured))]
    results = [f"result{k}" for k in range(len(result_widths))]
    lines = [
        *(f"{name} = captured[{i}]" for i, name in enumerate(captured)),
        *(f"{name} = np.empty({w} * count)" for name, w in zip(results, result_widths)),
        "finite = np.empty(count, np.bool_)",
        "for row in range(count):",
        f"    check, {', '.join(cells('result', result_widths))} = "
        f"run({', '.join(cells('array', widths) + captured)})",
        "    finite[row] = isfinite(check)",
        f"return finite, {', '.join(results)}",
    ]
    arrays = ", ".join(f"array{k}" for k in range(len(widths)))
    calls = source.on_floats(routine) | simd.FUNCTIONS
    kernel = _kernel(text, calls, f"count, captured, {arrays}", lines)
    return lambda arrays, captured: list(
        kernel(len(arrays[0]), captured, *(array.ravel() for array in arrays))
    )


@functools.cache
def fused(rule: Callable[..., Any], memory: int, constants: int, dtype: np.dtype[Any]) -> Any:
    """An optimizer's rule as a single pass over the parameters.

    It is a C function of their count, the constants, θ, g and two running arrays.
    """
    running = ["first[i]", "second[i]"][:memory]
    names = [f"c{k}" for k in range(constants)]
    lines = [
        *(f"{name} = constants[{k}]" for k, name in enumerate(names)),
        "for i in range(count):",
        f"    theta[i], {', '.join(running)} = rule(theta[i], g[i], {', '.join(running + names)})",
        "return count",
    ]
    text = source.function("update(count, constants, theta, g, first, second)", lines)
    update = source.define(text, "update", {"rule": function(rule, forceinline=True)})
    floats = numba.types.CPointer(numba.from_dtype(dtype))
    return numba.cfunc(numba.intp(numba.intp, *[floats] * 5), error_model="numpy")(update)
