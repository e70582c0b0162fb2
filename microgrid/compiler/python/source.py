"""Writing a Formula as Python source, and making a function of it for floats or NumPy arrays."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.compiler.passes import Formula, Number, ancestry
from microgrid.compiler.terms import is_library_function
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.python import PythonWriter
from microgrid.symbolic.term import Term, as_term
from microgrid.symbolic.writer import Piece

LONGEST_EXPRESSION = 60  # characters; a longer one gets a line of its own

WHERE = "def where(condition, a, b):\n    return a if condition else b\n"

_LIBRARY = {op.value.__name__: op for op in ops.TABLE.values() if is_library_function(op)}


def functions(formula: Formula) -> dict[str, Op]:
    """Return the ops that the generated code may call, by the names that it calls them."""
    opaque = {f"op{i}": op for i, op in enumerate(formula.opaque) if op}
    return _LIBRARY | {"pow": ops.power, "where": symbols.select} | opaque


def assignments(
    writer: PythonWriter, results: Sequence[Number], named: Mapping[Term, str]
) -> tuple[list[tuple[Term, str]], list[str]]:
    """Return the lines that compute `results`, as (term, line), and each result's expression.

    A term that is used once is written inline, unless `named` gives it a name.
    """
    terms, lines = ancestry(results), []
    uses = Counter(chain(*(term.operands for term in terms), results))
    temporaries = 0
    for term in terms:
        if term.op is None:
            writer.known[term] = Piece(named[term])
            continue
        piece = writer.piece(term)
        if term in named or uses[term] > 1 or len(piece.text) > LONGEST_EXPRESSION:
            temporaries += term not in named
            name = named.get(term, f"t{temporaries}")
            lines.append((term, f"{name} = {piece.text}"))
            writer.known[term] = Piece(name)
    return lines, [writer.maths(as_term(x)) for x in results]


def definition(head: str, lines: Sequence[str]) -> str:
    """Return the source of a function, given its signature and the lines of its body."""
    return "\n".join([f"def {head}:", *(f"    {line}".rstrip() for line in lines)]) + "\n"


def as_function(formula: Formula, on_arrays: bool) -> Callable[..., Sequence[Any]]:
    """Compile a Formula into a Python function that takes its reads and gives (check, results…)."""
    calls, names = functions(formula), [f"x{i}" for i in range(len(formula.reads))]
    named = dict(zip(formula.reads, names))
    lines, results = assignments(PythonWriter(calls), [formula.check, *formula.results], named)
    body = [*(line for _, line in lines), f"return {', '.join(results)},"]
    text = definition(f"run({', '.join(names)})", body)
    scope: dict[str, Any] = {
        name: (on_arrays and op.array) or op.value for name, op in calls.items()
    }
    scope.update(
        inf=math.inf, nan=math.nan, where=np.where, pow=np.power if on_arrays else math.pow
    )
    exec(compile(text if on_arrays else WHERE + text, "<microgrid.compile>", "exec"), scope)
    return scope["run"]  # type: ignore[no-any-return]
