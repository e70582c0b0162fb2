"""Spell a routine's terms as Python.

Only generated names, numbers and the function's own parameter names become code. A label or an
op's name appears as a quoted string in a comment, if at all.
"""

import keyword
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from microgrid import ops, trees
from microgrid.compiler.arguments import Numbers
from microgrid.compiler.routine import Routine, ancestry
from microgrid.compiler.terms import is_library_function
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.python import OPERATORS, PythonWriter
from microgrid.symbolic.term import Term, as_term
from microgrid.symbolic.writer import Piece

LONGEST_EXPRESSION = 60  # characters; a longer one gets a line of its own
LONGEST_LESSON = 1000  # terms; beyond this no one reads it, and fewer variables run faster

WHERE = "def where(condition, a, b):\n    return a if condition else b\n"


def functions(routine: Routine | None = None) -> dict[str, Op]:
    """The ops that the code may call, by the name it calls them."""
    library = {op.value.__name__: op for op in ops.TABLE.values() if is_library_function(op)}
    opaque = {f"op{i}": op for i, op in enumerate(routine.opaque if routine else ())}
    return library | {"pow": ops.power, "where": symbols.select} | opaque


class Body:
    """The assignments that compute `results`. A term that is used once is written in place."""

    def __init__(self, routine: Routine, results: Sequence[Any], names: Mapping[Term, str]) -> None:
        self.lines: list[tuple[Term, str]] = []
        writer = PythonWriter(functions(routine))
        writer.known = {term: Piece(name) for term, name in names.items()}
        terms = ancestry(results)
        uses = Counter(chain.from_iterable(term.operands for term in terms))
        uses.update(x for x in results if isinstance(x, Term))
        wanted = _lesson_names(routine, terms, names) if len(terms) <= LONGEST_LESSON else {}
        temporaries = 0
        for term in terms:
            if term.op is None:
                continue
            piece = writer.applied(term.op, term.operands)
            if term in wanted or uses[term] > 1 or len(piece.text) > LONGEST_EXPRESSION:
                temporaries += term not in wanted
                name, remark = wanted.get(term, (f"t{temporaries}", ""))
                self.lines.append((term, f"{name} = {piece.text}{remark}"))
                piece = Piece(name)
            writer.known[term] = piece
        self.results = [writer.maths(as_term(x)) for x in results]


def _lesson_names(
    routine: Routine, terms: Sequence[Term], names: Mapping[Term, str]
) -> dict[Term, tuple[str, str]]:
    """A name and a comment for each node of the graph (v1, v2, …) and its gradient (dv1, …)."""
    live = set(terms)
    wanted = {term: (name, "") for term, name in names.items()}
    for node, term in routine.values.items():
        if isinstance(term, Term) and term in live and term not in wanted:
            expanded = node.op and node.op not in (term.op, *OPERATORS)
            note = node.label or (node.op.name if node.op and expanded else None)
            remark = "" if note is None else f"  # {str(note)!r}"
            wanted[term] = f"v{len(wanted) - len(names) + 1}", remark
    prefix, taken = _gradient_prefix(names.values()), set()
    for node, term in routine.grads.items():
        value = routine.values[node]
        name = wanted[value][0] if isinstance(value, Term) and value in wanted else ""
        fresh = term in live and term not in wanted and term.index >= routine.forward_length
        if name and fresh and name not in taken:
            wanted[term] = prefix + name, ""
            taken.add(name)
    return wanted


def _gradient_prefix(names: Collection[str]) -> str:
    """The d of dx, unless an input is already called something like that."""
    return "grad_" if any(name.startswith("d") for name in names) else "d"


def runnable(routine: Routine) -> str:
    """`run(*inputs, *captured)`, which returns the check and then the results."""
    outside = [*routine.inputs, *routine.captured.values()]
    names = {term: f"x{i}" for i, term in enumerate(outside)}
    body = Body(routine, [routine.check, *routine.results], names)
    lines = [line for _, line in body.lines] + [f"return {', '.join(body.results)}"]
    return function(f"run({', '.join(names.values())})", lines)


def on_floats(routine: Routine | None = None) -> dict[str, Callable[..., Any]]:
    """What the code's calls mean for one point. It defines `where` itself."""
    return {name: op.value for name, op in functions(routine).items()} | {"pow": math.pow}


def define(text: str, name: str, namespace: Mapping[str, Any]) -> Callable[..., Any]:
    """The function of that name in generated text."""
    scope = {"inf": math.inf, "nan": math.nan, **namespace}
    exec(compile(text, "<microgrid.compile>", "exec"), scope)
    defined: Callable[..., Any] = scope[name]
    return defined


def function(head: str, lines: Sequence[str]) -> str:
    return "\n".join([f"def {head}:", *(f"    {line}".rstrip() for line in lines)]) + "\n"


def listing(
    routine: Routine,
    parameters: Sequence[tuple[str, Numbers]],
    gradients: Sequence[Numbers],
    as_tuple: bool,
) -> str:
    """The same code as a module for people to read and run."""
    heads = _safe_names([name for name, _ in parameters], functions(routine))
    inputs: list[str] = []
    lines = []
    for head, (_, slot) in zip(heads, parameters):
        parts = [f"{head}_{i}" for i in range(slot.size)] if slot.shape else [head]
        inputs += parts
        if slot.structure:
            places = trees.subscripts(slot.structure.example)
            lines += [f"{part} = {head}{place}" for part, place in zip(parts, places)]
        elif slot.shape:
            lines.append(f"{_nested(slot, iter(parts))} = {head}")
    captured = {term: f"c{i}" for i, term in enumerate(routine.captured.values())}
    if captured:
        heads.append(f"captured={[node.data for node in routine.captured]!r}")
        lines.append(f"[{', '.join(captured.values())}] = captured")
    if lines:
        lines.append("")

    names = dict(zip(routine.inputs, inputs)) | captured
    body = Body(routine, routine.results, names)
    value, *found = body.results
    prefix = _gradient_prefix(inputs)
    returned = [prefix + names[as_term(routine.values[source])] for source in routine.sources]
    lines += [
        "# Forward pass",
        *(line for term, line in body.lines if term.index < routine.forward_length),
        "",
        "# Backward pass",
        *(line for term, line in body.lines if term.index >= routine.forward_length),
        *(f"{name} = {text}" for name, text in zip(returned, found) if name != text),
    ]
    remaining = iter(returned)
    shaped = ", ".join(_nested(slot, remaining) for slot in gradients)
    if as_tuple:
        shaped = f"({shaped},)" if len(gradients) == 1 else f"({shaped})"
    main = function(f"value_and_grad({', '.join(heads)})", [*lines, f"return {value}, {shaped}"])
    return "\n\n".join([*_preamble(routine, main), main])


def _nested(slot: Numbers, texts: Iterator[str]) -> str:
    return _display(slot.structure.example if slot.structure else np.empty(slot.shape), texts)


def _display(tree: trees.Tree, texts: Iterator[str]) -> str:
    """A tree as dicts and lists, with the next of `texts` for each number."""
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{k!r}: {_display(x, texts)}" for k, x in tree.items()) + "}"
    if isinstance(tree, list | tuple) or np.ndim(tree):
        return "[" + ", ".join(_display(x, texts) for x in tree) + "]"
    return "None" if tree is None else next(texts)


def _preamble(routine: Routine, main: str) -> Iterator[str]:
    words = set(re.findall(r"\w+", re.sub(r"#.*", "", main)))
    called = {name: op for name, op in functions(routine).items() if name in words}
    if imports := sorted(words & {"inf", "nan", *called} & set(vars(math))):
        yield f"from math import {', '.join(imports)}\n"
    for name, op in called.items():
        if op in routine.opaque:
            yield f"# Define {name} before you run this. It takes only floats: {op.name!r}\n"
    if "where" in called:
        yield WHERE


def _safe_names(names: Sequence[str], reserved: Mapping[str, Op]) -> list[str]:
    """The function's own parameter names, but for any that could be taken for a generated one."""
    others = "|".join(map(re.escape, names))
    generated = rf"(arg|[vtc])\d+(_\d+)?|({others})_\d+|grad_.*|inf|nan|captured"

    def is_safe(name: str) -> bool:
        taken = keyword.iskeyword(name) or name in reserved or re.fullmatch(generated, name)
        return name.isascii() and name.isidentifier() and not taken

    return [name if is_safe(name) else f"arg{i}" for i, name in enumerate(names)]
