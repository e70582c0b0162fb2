"""Run generated code through numba.

numba's time to compile grows faster than the code. So a long routine is not compiled: it becomes a
list of instructions for one small loop, which is compiled once.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import source
from microgrid.compiler.routine import Routine
from microgrid.compiler.terms import count_conditions
from microgrid.core.operation import Op
from microgrid.symbolic.python import OPERATORS, PythonWriter
from microgrid.symbolic.term import Term, as_term
from microgrid.symbolic.writer import Piece

try:
    import numba

    from microgrid.compiler import simd
except ImportError as error:
    raise ImportError(
        'jit=True needs numba: run pip install ".[jit]" in your clone, or pip install numba'
    ) from error

LONGEST_COMPILED = 1000  # terms, and also inputs and results

_compile = functools.partial(numba.njit, error_model="numpy", nogil=True)
_where = _compile(source.define(source.WHERE, "where", {}), forceinline=True)


def fits(routine: Routine) -> bool:
    sizes = (routine.terms, routine.inputs, routine.results)
    return max(map(len, sizes)) <= LONGEST_COMPILED


def _kernel(text: str, calls: dict[str, Any], head: str, lines: Sequence[str]) -> Any:
    """Compile `lines`, which call the generated `run`."""
    run = _compile(source.define(text, "run", calls | {"where": _where}), forceinline=True)
    namespace = {"run": run, "np": np, "isfinite": math.isfinite}
    return _compile(source.define(source.function(f"kernel({head})", lines), "kernel", namespace))


def on_point(routine: Routine, text: str) -> Callable[..., Sequence[float]]:
    if not fits(routine):
        return _interpreted(routine)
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


def _interpreted(routine: Routine) -> Callable[..., Sequence[float]]:
    """Each instruction names an op and three registers, and fills the next register."""
    steps = [term for term in routine.terms if term.op is not None]
    results = [as_term(x) for x in (routine.check, *routine.results)]
    operands = [*results, *(x for term in steps for x in term.operands)]
    constants = {x: x.number for x in operands if x.is_constant}
    given = [*routine.inputs, *routine.captured.values()]
    place = {term: i for i, term in enumerate([*given, *constants, *steps])}.__getitem__
    functions = source.functions(routine)
    codes = {op: code for code, op in enumerate(dict.fromkeys([*OPERATORS, *functions.values()]))}
    rows = [[codes[t.op], *map(place, t.operands), 0, 0][:4] for t in steps if t.op]
    instructions = np.array(rows, np.uint32).reshape(-1, 4)
    fixed, wanted = np.array([*constants.values()], float), np.array([*map(place, results)])
    lines = [
        line for op, code in codes.items() for line in _case(op, code, PythonWriter(functions))
    ]
    loop = _loop("\n".join(lines), tuple(source.on_floats(routine).items()))
    return lambda *numbers: loop(instructions, np.array(numbers), fixed, wanted).tolist()


def _case(op: Op, code: int, writer: PythonWriter) -> list[str]:
    conditions = count_conditions(op)
    reads = [f"registers[instructions[i, {k + 1}]]" for k in range(op.arity)]
    texts = [f"({read} != 0)" if k < conditions else read for k, read in enumerate(reads)]
    writer.known = {Term(): Piece(text) for text in texts}
    expression = writer.applied(op, list(writer.known)).text
    test = "elif" if code else "if"
    return [f"{test} code == {code}:", f"    registers[first + i] = {expression}"]


@functools.cache
def _loop(cases: str, functions: tuple[tuple[str, Any], ...]) -> Any:
    lines = [
        "first = np.uint64(len(numbers) + len(constants))",
        "registers = np.empty(len(numbers) + len(constants) + len(instructions))",
        "registers[:first] = np.concatenate((numbers, constants))",
        "for i in range(np.uint64(len(instructions))):",
        "    code = instructions[i, 0]",
        *(f"    {line}" for line in cases.splitlines()),
        "return registers[wanted]",
    ]
    text = source.function("loop(instructions, numbers, constants, wanted)", lines)
    return _compile(source.define(text, "loop", dict(functions) | {"where": _where, "np": np}))
