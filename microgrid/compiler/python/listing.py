"""Writing a Program as the readable Python module that `Compiled.source` shows.

Only generated names, numbers and the function's own parameter names become code. A label or an
op's name appears as a quoted string in a comment, if at all.
"""

import keyword
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid import ops, trees
from microgrid.compiler.arguments import is_numeric, leaves
from microgrid.compiler.capture import Capture
from microgrid.compiler.passes import Routine, ancestry
from microgrid.compiler.program import Program
from microgrid.compiler.python import source
from microgrid.operation import Op
from microgrid.symbolic.python import OPERATORS, PythonWriter
from microgrid.symbolic.term import Term
from microgrid.symbolic.writer import Piece

LONGEST_NAMED = 1000  # terms; longer code is not read, so its steps get no names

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
    named = _names(program, routine, inputs, prefix)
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
    return "\n\n".join([*_preamble(routine, main), main])


def _inputs(
    parameters: Sequence[tuple[str, Any]], pinned: Collection[int], calls: Mapping[str, Op]
) -> tuple[list[str], dict[int, str], list[str]]:
    """Return the generated function's parameter names, {input: name}, and its unpacking lines.

    `parameters` are (name, example) pairs. Inputs that are `pinned` are left out.
    """
    heads, names, lines, place = [], {}, [], 0
    safe = _safe_names([name for name, _ in parameters], [*calls, *_HELPERS])
    for head, (_, argument) in zip(safe, parameters):
        paths = [path for path, x in leaves(argument, head) if is_numeric(x)]
        for i, path in enumerate(paths):
            if place + i not in pinned:
                names[place + i] = name = head if path == head else f"{head}_{i}"
                lines += [] if path == head else [f"{name} = {path}"]
                heads.append(head)
        place += len(paths)
    return list(dict.fromkeys(heads)), names, lines


def _names(
    program: Program, routine: Routine, inputs: Mapping[int, str], prefix: str
) -> dict[Any, tuple[str, str]]:
    """Return {term: (variable name, comment)} for inputs, steps (v1, …) and gradients (dv1, …).

    Unused terms get no name, and in very long code only the inputs do.
    """
    named: dict[Any, tuple[str, str]] = {routine.values[x]: (n, "") for x, n in inputs.items()}
    live = set(ancestry(routine.results)) if len(routine.terms) <= LONGEST_NAMED else set()
    for node, (op, _) in program.steps.items():
        term: Any = routine.values[node]
        if term in live and term not in named:
            is_expanded = op not in (term.op, *OPERATORS)
            note = program.labels.get(node, op.name if is_expanded else None)
            named[term] = (
                f"v{len(named) - len(inputs) + 1}",
                "" if note is None else f"  # {note!r}",
            )
    taken = set()
    for node, term in routine.grads.items():
        name, _ = named.get(routine.values[node], ("", ""))
        is_new = term in live and term not in named and term.index >= routine.forward_length
        if name and is_new and name not in taken:
            named[term] = prefix + name, ""
            taken.add(name)
    return named


def _display(tree: trees.Tree, texts: Sequence[str]) -> str:
    """Return a tree of indices as Python source, with `texts[i]` in place of each index i."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{k!r}: {_display(x, texts)}" for k, x in tree.items()) + "}"
    if isinstance(tree, list | tuple) or np.ndim(tree):
        parts = ", ".join(_display(x, texts) for x in tree)
        return f"({parts}{',' * (len(tree) == 1)})" if isinstance(tree, tuple) else f"[{parts}]"
    return "None" if tree is None else texts[int(tree)]


def _preamble(routine: Routine, main: str) -> Iterator[str]:
    """Yield the imports and helper functions that the source text `main` needs."""
    words = set(re.findall(r"\w+", re.sub(r"#.*", "", main)))
    helpers = [text for name, text in _HELPERS.items() if name in words]
    words.update(re.findall(r"\w+", "".join(helpers)))
    called = {name: op for name, op in source.functions(routine).items() if name in words}
    if imports := sorted(words & {"inf", "nan", *called} & set(vars(math))):
        yield f"from math import {', '.join(imports)}\n"
    for name, op in called.items():
        if op in routine.opaque:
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
