"""The cases of the tape's loop, written out from the table of ops and compiled one at a time.

Each is compiled when a tape first uses it, so no model waits for an op that it lacks. A case takes
the memory, the size of its halves, the number of lanes, the program and its place in that. It
returns the place of the next instruction, or −1 if the engine might have raised an error.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numba
from numba.types import CPointer, float64, int32, intp

from microgrid import ops
from microgrid.compiler import jit, simd, source
from microgrid.compiler.routine import ancestry
from microgrid.compiler.tape import kernels
from microgrid.compiler.tape.graph import Kind
from microgrid.compiler.tape.layout import Case
from microgrid.compiler.terms import Builder, as_number
from microgrid.symbolic.python import PythonWriter
from microgrid.symbolic.term import Term, as_term, following, is_exactly
from microgrid.symbolic.writer import Piece

SIGNATURE = intp(CPointer(float64), intp, intp, CPointer(int32), intp)


def compiled(case: Case, has_lanes: bool) -> Any:
    """A function that the loop can call by its `address`."""
    if isinstance(case.kind, str):
        return _compile(getattr(kernels, case.kind + ("_backward" if case.is_backward else "")))
    return _from_the_table(case.kind, case.is_backward, has_lanes)


@functools.cache
def _compile(function: Callable[..., int]) -> Any:
    return numba.cfunc(SIGNATURE, error_model="numpy")(function)


@functools.cache
def _from_the_table(kind: Kind, is_backward: bool, has_lanes: bool) -> Any:
    calls = source.on_floats() | {"where": jit.where}
    if has_lanes:
        calls |= simd.FUNCTIONS
    return _compile(source.define(text(kind, is_backward, has_lanes), "case", calls))


def text(kind: Kind, is_backward: bool, has_lanes: bool) -> str:
    """The Python of one pass over a group of nodes."""
    count = kind.op.arity - (kind.constant is not None)
    body = [f"x{k} = memory[at{k}]" for k in range(count)]
    body += _backward(kind, count) if is_backward else _forward(kind, count)
    places = {"out": "first + i * lanes"} | {f"at{k}": f"program[at + {k}]" for k in range(count)}
    if has_lanes:
        moves = [f"{name} = first_{name} + lane" for name in places]
        node = [f"first_{name} = {place}" for name, place in places.items()]
        node += ["for lane in range(lanes):", *_indented(moves + body)]
    else:
        node = [f"{name} = {place}" for name, place in places.items()] + body
    lines = [
        "first, count, is_fine = program[at], program[at + 1], True",
        "at += 2",
        "for i in range(count):",
        *_indented([*node, f"at += {count}"]),
        "return at if is_fine else -1",
    ]
    return source.function("case(memory, half, lanes, program, at)", lines)


def _forward(kind: Kind, count: int) -> list[str]:
    builder = Builder()
    operands, names = _operands(builder, kind, count)
    with following(builder):
        value = as_number(builder.apply(kind.op, operands))
    lines, (output, *fallible) = _spelt([value, *builder.fallible], names)
    checks = [f"is_fine &= abs({x}) < inf" for x in fallible]
    if kind.op is ops.div:  # a masked score of −∞ may be scaled
        checks = ["is_fine &= x1 != 0"]
    if kind.op in (ops.mod, ops.floor_divide):  # the engine may have Python's exact whole numbers
        checks.append("is_fine &= abs(x0) < 2.0**53")
    return [*lines, *checks, f"memory[out] = {output}"]


def _backward(kind: Kind, count: int) -> list[str]:
    builder = Builder()
    operands, names = _operands(builder, kind, count)
    output, upstream = builder.unknown(), builder.unknown()
    with following(builder):
        local_grads = list(map(as_number, builder.local_grads(kind.op, output, operands)))
        flows = {k: upstream * x for k, x in enumerate(local_grads[:count]) if not is_exactly(x, 0)}
    lines, texts = _spelt(list(flows.values()), names | {output: "y", upstream: "upstream"})
    handing = [f"memory[half + at{k}] += {flow}" for k, flow in zip(flows, texts)]
    return ["y, upstream = memory[out], memory[half + out]", *lines, *handing]


def _operands(builder: Builder, kind: Kind, count: int) -> tuple[list[Any], dict[Term, str]]:
    names = {builder.unknown(): f"x{k}" for k in range(count)}
    return [*names] if kind.constant is None else [*names, kind.constant], names


def _spelt(results: Sequence[Any], names: dict[Term, str]) -> tuple[list[str], list[str]]:
    """A line for each step, and what then stands for each result."""
    writer, lines = PythonWriter(source.functions()), []
    writer.known = {term: Piece(name) for term, name in names.items()}
    for term in ancestry(results):
        if term.op is not None:
            lines.append(f"t{term.index} = {writer.applied(term.op, term.operands).text}")
            writer.known[term] = Piece(f"t{term.index}")
    return lines, [writer.maths(as_term(x)) for x in results]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]
