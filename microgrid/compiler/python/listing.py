"""Writing a Program as the readable Python module that `Compiled.source` shows.

Only generated names, numbers and the function's own parameter names become code. A label or an
op's name appears as a quoted string in a comment, if at all.
"""

import itertools
import keyword
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid import ops, trees
from microgrid.compiler.arguments import paths_to_numbers
from microgrid.compiler.passes import Routine, ancestry
from microgrid.compiler.python import source
from microgrid.compiler.variant import Variant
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


def listing(variant: Variant, names: Sequence[str]) -> str:
    """Return the source of a module whose `value_and_grad` does what a Variant's code does.

    `names` are those of the function's positional parameters.
    """
    program, sources = variant.program, variant.sources
    used = {step.op for step in program.steps.values()}
    is_masked = any(op.flat for op in used) or 0.0 in program.constants.values()
    may_be_infinite = is_masked and any(op.domain for op in used)
    routine = Routine(program, sources, stops_at_flat_ops=may_be_infinite)
    calls = source.functions(routine)
    heads, inputs, lines = _inputs(variant, names, calls)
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
    comments = {routine.values[node]: f"  # {label!r}" for node, label in program.labels.items()}
    forward = [(term, line) for term, line in body if term.index < routine.forward_length]
    returned = [prefix + inputs[x] for x in sources]
    lines += [
        *([""] if lines else []),
        "# Forward pass",
        *(line + comments.get(term, "") for term, line in forward),
        "",
        "# Backward pass",
        *(line for _, line in body[len(forward) :]),
        *(f"{name} = {text}" for name, text in zip(returned, found) if name != text),
        f"return {value}, {_display(variant.arrange(np.arange(len(sources))), returned)}",
    ]
    main = source.definition(f"value_and_grad({', '.join(heads)})", lines)
    return "\n\n".join([*_preamble(main, calls, routine.opaque), main])


def _inputs(
    variant: Variant, names: Sequence[str], calls: Collection[str]
) -> tuple[list[str], dict[int, str], list[str]]:
    """Return the generated function's parameter names, {input: name}, and its unpacking lines.

    Inputs that the code has built in are left out.
    """
    (arguments, named), pinned = variant.point.tree, set(variant.capture.pinned)
    nameless = [""] * (len(arguments) - len(names))  # those that *args takes
    safe = _safe_names([*names[: len(arguments)], *nameless, *named], [*calls, *_HELPERS])
    heads, inputs, lines, places = [], {}, [], itertools.count()
    for head, argument in zip(safe, [*arguments, *named.values()]):
        for i, path in enumerate(paths_to_numbers(argument, head)):
            if (place := next(places)) not in pinned:
                inputs[place] = name = head if path == head else f"{head}_{i}"
                lines += [] if path == head else [f"{name} = {path}"]
                heads.append(head)
    return list(dict.fromkeys(heads)), inputs, lines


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
    code = re.sub("#.*", "", main)
    helpers = [text for name, text in _HELPERS.items() if f"{name}(" in code]
    words = re.findall(r"\w+", "".join([*helpers, code]))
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
