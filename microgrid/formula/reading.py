"""Show how a formula was understood, with every product and grouping written out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from microgrid import ops
from microgrid.formula.errors import FormulaError
from microgrid.formula.names import label
from microgrid.formula.program import Program
from microgrid.formula.shapes import Shape
from microgrid.formula.tree import Assignment, Syntax
from microgrid.operation import Op
from microgrid.symbolic import array_ops, arrays, symbols
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import typeset
from microgrid.symbolic.writer import Writer

MOST_DEPTH = 100  # the writers recurse

_CONDITIONS = {op.symbol: op for op in symbols.CONDITIONS}
_NORMS = {"norm": "‖{0}‖", "squared_norm": "‖{0}‖²"}


@dataclass(frozen=True)
class AsRead:
    """One statement as symbolic terms. `writer.maths(statement)` writes it as text or markup."""

    left: Term | None
    right: Term

    def written_by(self, writer: Writer) -> str:
        sides = [writer.piece(x).text for x in (self.left, self.right) if x is not None]
        return writer.sign(" = ").join(sides)


@dataclass(frozen=True)
class Reading:
    """How a formula was understood, and which inputs it needs. `Formula.reading` makes one.

    >>> from microgrid import parse
    >>> reading = parse("y = wx + b").reading()
    >>> print(reading)
    y = w·x + b
    >>> reading.shapes
    {'w': (), 'x': (), 'b': ()}
    """

    equations: list[AsRead]
    shapes: dict[str, Shape]  # of the inputs, by name
    indices: frozenset[str]  # the keys of the names that count: in x[i], or as the bounds of a sum
    has_cases: bool
    products: list[str]  # the runs of letters, such as lr, that were read as products
    result: str  # the last statement's name, if it has one

    @classmethod
    def of(cls, program: Program, given: Iterable[str], shapes: Mapping[int, Shape]) -> Reading:
        """Build the reading of a program, given the shape of each slot."""
        for tree in (x.tree for x in program.statements if x.tree.depth > MOST_DEPTH):
            problem = "this is too long to typeset: split it, as in a = …; b = a + …"
            raise FormulaError(problem, program.text, tree.start, tree.end)
        inputs = [*program.needed, *(x for x in given if x in program.first_uses)]
        return cls(
            list(map(_TermBuilder(program, shapes).equation, program.statements)),
            {program.spellings[x]: shapes[program.inputs[x]] for x in inputs},
            program.indices,
            any(x.tree.kind == "cases" for x in program.steps),
            program.products,
            target.text if (target := program.statements[-1].target) else "",
        )

    @property
    def inputs(self) -> dict[str, int]:
        """The number of axes of each input: 0 for a number, 1 for a vector, 2 for a matrix."""
        return {name: len(shape) for name, shape in self.shapes.items()}

    def __str__(self) -> str:
        return "; ".join(map(Writer().maths, self.equations))


def _term(op: Op, *operands: Term) -> Term:
    return Term(op=op, operands=operands)


def _written(template: str, *operands: Term) -> Term:
    """Return a term that prints as `template`, with the operands in its {0}, {1}, … places."""
    return _term(arrays.Notation("written", template), *operands)


def _name(text: str) -> Term:
    return Term(name=typeset(label(text)))


def _grouped(term: Term) -> Term:
    """Return a term in brackets if its outermost operation is infix, and otherwise unchanged."""
    is_loose = term.op in Writer.operators or (term.op and " ⊙ " in term.op.notation)
    return _written("({0})", term) if is_loose else term


class _TermBuilder:
    """Converts a program's syntax trees to symbolic terms, which the writers can print."""

    def __init__(self, program: Program, shapes: Mapping[int, Shape]) -> None:
        self.program = program
        self.of_arrays = {x.tree for x in program.steps if all(shapes[i] for i in x.operands)}

    def equation(self, statement: Assignment) -> AsRead:
        target, parameters, tree, _ = statement
        if target is None:
            return AsRead(None, self.term(tree))
        left = _name(target.text)
        if parameters:
            left = _term(arrays.function(str(left.name)), *(_name(x.text) for x in parameters))
        return AsRead(left, self.term(tree))

    def term(self, tree: Syntax) -> Term:
        """Convert a syntax tree to a symbolic term."""
        detail, parts = tree.detail, [self.term(x) for x in tree.parts]
        places = [f"{{{i}}}" for i in range(len(parts))]
        match tree.kind:
            case "number":
                return Term(detail)
            case "name" | "counter":
                return _name(detail if tree.kind == "counter" else detail[1])
            case "op":
                return _term(detail, *parts)
            case "product":
                return self._product(tree, *parts)
            case "transpose":
                return _term(ops.power if len(parts) > 1 else array_ops.transpose, *parts)
            case "inverse":
                return _term(ops.power, *parts)
            case "call":
                return _call(detail[0], detail[1], parts)
            case "entry" if tree.parts[0].key and all(x.kind == "counter" for x in tree.parts[1:]):
                counters = "".join(x.detail for x in tree.parts[1:])
                return _name(f"{tree.parts[0].detail[1]}_{counters}")
            case "index" | "entry":  # written as [ ] counts, and as the pictures do: from 0
                for axis, index in enumerate(parts[1:]):
                    if tree.kind == "entry" and self.program.origin(tree.parts[0].key, axis):
                        parts[axis + 1] = _term(ops.sub, index, Term(1.0))
                return _written(f"{{0}}[{','.join(places[1:])}]", _grouped(parts[0]), *parts[1:])
            case "slice":
                return _written(":".join(places.pop(0) if x else "" for x in detail), *parts)
            case "member":
                return _name(f"{detail}_{tree.parts[0].detail}")
            case "vector":
                return _term(arrays.function("stack"), *parts)
            case "condition" if detail in ("and", "or"):
                return _written(f"{{0}} {detail} {{1}}", *parts)
            case "condition":
                return _term(_CONDITIONS[detail], *parts)
            case "cases":
                return _written("({1} if {0}, else {2})" if parts[2:] else "({1} if {0})", *parts)
        sign = "Σ" if detail[0] == "sum" else "Π"
        if len(parts) > 1:
            return _written(f"{sign}({{0}} for {detail[1]} = {{1}} … {{2}})", *parts)
        return _term(arrays.function(typeset(f"{sign}_{detail[1]}")), *parts)

    def _product(self, tree: Syntax, left: Term, right: Term) -> Term:
        """Return the term for a product, with ⊙ if it multiplies arrays entry by entry."""
        of_arrays = tree in self.of_arrays
        if tree.detail == "⊙" or (of_arrays and tree.detail in ("*", "×")):
            return _written("{0} ⊙ {1}", _grouped(left), _grouped(right))
        return _term(ops.mul, left, _grouped(right) if of_arrays else right)


def _call(name: str, options: dict[str, Any], operands: list[Term]) -> Term:
    """Return the term for a call of an array function. Norms are written with bars."""
    if name in _NORMS and not options:
        return _written(_NORMS[name], *operands)
    keywords = [_written(f"{keyword} = {{0}}", Term(float(x))) for keyword, x in options.items()]
    return _term(arrays.function(name), *operands, *keywords)
