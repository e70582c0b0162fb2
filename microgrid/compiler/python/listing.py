"""Writing a Program as the readable Python module that `Compiled.source` shows.

Only generated names, numbers and the function's own parameter names become code. An op's name
appears as a quoted string in a comment, if at all.
"""

import keyword
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid import ops, trees
from microgrid.compiler.arguments import paths_to_numbers
from microgrid.compiler.capture import Capture
from microgrid.compiler.passes import Routine, ancestry
from microgrid.compiler.python import source
from microgrid.operation import Op
from microgrid.symbolic.python import PythonWriter
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Piece

# Python raises at an infinite slope, which a flat op may be about to stop.
_LENIENT = {ops.div: "divide", ops.power: "power"}
_HELPERS = {
    "where": source.WHERE,
    "divide": "def divide(a, b):\n    return a / b if b else a * inf\n",
    "power": "def power(x, n):\n    return x**n if x or n >= 0 else inf\n",
}


class _Writer(PythonWriter):
    """A Python writer whose backward pass divides and takes powers without raising at zero."""

    lenient_from: float = math.inf  # the index of the first term that must not raise

    def piece(self, term: Term) -> Piece:
        if term.op in _LENIENT and term.index >= self.lenient_from and term not in self.known:
            self.known[term] = self.call(_LENIENT[term.op], term.operands)
        return super().piece(term)


def listing(
    capture: Capture,
    sources: Sequence[int],
    parameters: Sequence[tuple[str, Any]],
    gradient: trees.Tree,
) -> str:
    """Return the source of a module whose `value_and_grad` runs the captured Program.

    `sources` are the inputs to differentiate by, and `parameters` the arguments as (name,
    example). `gradient` has the shape of the returned gradient, with an index into `sources` at
    each leaf.
    """
    program = capture.program
    used = {step.op for step in program.steps.values()}
    is_masked = any(op.flat for op in used) or 0.0 in program.constants.values()
    may_be_infinite = is_masked and any(op.domain for op in used)
    routine = Routine(program, sources, stops_at_flat_ops=may_be_infinite)
    calls = source.functions(routine)
    heads, inputs, lines = _inputs(parameters, set(capture.pinned), calls)
    if program.captured:
        captured = {node: f"c{i}" for i, node in enumerate(program.captured)}
        heads.append(f"captured={[value.data for value in program.captured.values()]!r}")
        lines.append(f"[{', '.join(captured.values())}] = captured")
        inputs |= captured

    prefix = "grad_" if any(name.startswith("d") for name in inputs.values()) else "d"
    writer = _Writer(calls)
    if may_be_infinite:
        writer.lenient_from = routine.forward_length
    named = _names(routine, inputs, prefix)
    body, (value, *found) = source.assignments(writer, routine.results, named)
    returned = [prefix + inputs[x] for x in sources]
    lines += [
        *([""] if lines else []),
        "# Forward pass",
        *(line for term, line in body if term.index < routine.forward_length),
        "",
        "# Backward pass",
        *(line for term, line in body if term.index >= routine.forward_length),
        *(f"{name} = {text}" for name, text in zip(returned, found) if name != text),
        f"return {value}, {_display(gradient, returned)}",
    ]
    main = source.definition(f"value_and_grad({', '.join(heads)})", lines)
    return "\n\n".join([*_preamble(main, calls, routine.opaque), main])


def _inputs(
    parameters: Sequence[tuple[str, Any]], pinned: Collection[int], calls: Mapping[str, Op]
) -> tuple[list[str], dict[int, str], list[str]]:
    """Return the generated function's parameter names, {input: name}, and its unpacking lines.

    `parameters` are (name, example) pairs. Inputs that are `pinned` are left out.
    """
    heads, names, lines, place = [], {}, [], 0
    safe = _safe_names([name for name, _ in parameters], [*calls, *_HELPERS])
    for head, (_, argument) in zip(safe, parameters):
        paths = paths_to_numbers(argument, head)
        for i, path in enumerate(paths):
            if place + i not in pinned:
                names[place + i] = name = head if path == head else f"{head}_{i}"
                lines += [] if path == head else [f"{name} = {path}"]
                heads.append(head)
        place += len(paths)
    return list(dict.fromkeys(heads)), names, lines


def _names(routine: Routine, inputs: Mapping[int, str], prefix: str) -> dict[Any, str]:
    """Return {term: variable name} for inputs, steps (v1, …) and gradients (dv1, …).

    Unused terms get no name.
    """
    named: dict[Any, str] = {routine.values[node]: name for node, name in inputs.items()}
    live = set(ancestry(routine.results))
    for term in routine.values.values():
        if term in live:
            named.setdefault(term, f"v{len(named) - len(inputs) + 1}")
    unclaimed = named.copy()  # two nodes may share a term, and only one can use its name
    for node, term in routine.grads.items():
        is_backward = isinstance(term, Term) and term.index >= routine.forward_length
        is_new = is_backward and term in live and term not in named
        if is_new and routine.values[node] in unclaimed:
            named[term] = prefix + unclaimed.pop(routine.values[node])
    return named


def _display(tree: trees.Tree, texts: Sequence[str]) -> str:
    """Return a tree of indices as Python source, with `texts[i]` in place of each index i."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{k!r}: {_display(x, texts)}" for k, x in tree.items()) + "}"
    if isinstance(tree, list | tuple) or np.ndim(tree):
        parts = ", ".join(_display(x, texts) for x in tree)
        return f"({parts}{',' * (len(tree) == 1)})" if isinstance(tree, tuple) else f"[{parts}]"
    return "None" if tree is None else texts[int(tree)]


def _preamble(main: str, calls: Mapping[str, Op], opaque: Sequence[Op | None]) -> Iterator[str]:
    """Yield the imports and helper functions that the source text `main` needs."""
    helpers = [text for name, text in _HELPERS.items() if f"{name}(" in main]
    words = re.findall(r"\w+", "".join([*helpers, main]))
    if imports := sorted({"inf", "nan", *calls}.intersection(words, vars(math))):
        yield f"from math import {', '.join(imports)}\n"
    for name, op in calls.items():
        if op in opaque:
            yield f"# Define {name} before you run this. It takes only floats: {op.name!r}\n"
    yield from helpers


def _safe_names(names: Sequence[str], reserved: Collection[str]) -> list[str]:
    """Return the user's parameter names, with `arg0` and so on for any unsafe in generated code."""
    others = "|".join(map(re.escape, names))
    generated = rf"(arg|[vtc])\d+(_\d+)?|({others})_\d+|grad_.*|inf|nan|captured"

    def is_safe(name: str) -> bool:
        taken = keyword.iskeyword(name) or name in reserved or re.fullmatch(generated, name)
        return name.isascii() and name.isidentifier() and not taken

    return [name if is_safe(name) else f"arg{i}" for i, name in enumerate(names)]
