"""Show how a formula was understood, with every product and grouping written out."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from microgrid import ops
from microgrid.formula.names import label
from microgrid.formula.program import Program
from microgrid.formula.shapes import ShapeOf
from microgrid.formula.solver import Shape
from microgrid.formula.tree import Statement, Syntax
from microgrid.symbolic import array_ops, arrays, symbols
from microgrid.symbolic.term import Term, term_of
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


@dataclass(frozen=True, eq=False)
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

    @property
    def inputs(self) -> dict[str, int]:
        """The number of axes of each input: 0 for a number, 1 for a vector, 2 for a matrix."""
        return {name: len(shape) for name, shape in self.shapes.items()}

    def __str__(self) -> str:
        return "; ".join(map(Writer().maths, self.equations))


def reading_of(program: Program, given: Iterable[str], shape_of: ShapeOf) -> Reading:
    """Return the reading of a program, given the keys of the names with values, and the shapes."""
    inputs = [*program.needed, *(x for x in given if x in program.inputs)]
    return Reading(
        [_equation(x, shape_of) for x in program.statements],
        {program.spellings[x]: shape_of(x) for x in inputs},
        program.indices,
        any(x.kind in ("cases", "indicator") for x in program.trees),
        program.scope.products,
        target.text if (target := program.statements[-1].target) else "",
    )


def _equation(statement: Statement, shape_of: ShapeOf) -> AsRead:
    target, parameters, tree, _ = statement
    if tree.depth > MOST_DEPTH:
        raise tree.error("this is too long to typeset: split it, as in a = …; b = a + …")
    left = _name(target.text) if target else None
    if left is not None and parameters:
        left = _call(str(left.name), *(_name(x.text) for x in parameters))
    return AsRead(left, _term(tree, shape_of))


def _term(tree: Syntax, shape_of: ShapeOf) -> Term:
    """Convert a syntax tree to a symbolic term, which the writers can print."""
    detail, parts = tree.detail, [_term(x, shape_of) for x in tree.parts + tree.inner]
    places = [f"{{{i}}}" for i in range(len(parts))]
    match tree.kind:
        case "number":
            return Term(detail)
        case "name":
            return _name(detail)
        case "counter":
            return _name(detail.letter)
        case "op":
            return term_of(detail, *parts)
        case "product":
            left, right = parts
            of_arrays = all(map(shape_of, tree.operands))
            if detail == "⊙" or (of_arrays and detail in ("*", "×")):
                return _written("{0} ⊙ {1}", _grouped(left), _grouped(right))
            return term_of(ops.mul, left, _grouped(right) if of_arrays else right)
        case "transpose" | "inverse" | "exponential":
            return term_of(ops.power if len(parts) > 1 else array_ops.transpose, *parts)
        case "call":
            name, options = detail
            if name in _NORMS and not options:
                return _written(_NORMS[name], *parts)
            keywords = [_written(f"{word} = {{0}}", Term(float(x))) for word, x in options.items()]
            return _call(name, *parts, *keywords)
        case "entry" if tree.parts[0].key and all(x.kind == "counter" for x in tree.parts[1:]):
            return _name(f"{tree.parts[0].detail}_{''.join(str(x.name) for x in parts[1:])}")
        case "index" | "entry":  # written as [ ] counts, and as the pictures do: from 0
            for place, origin in enumerate(detail or (), 1):
                if origin:
                    parts[place] = term_of(ops.sub, parts[place], Term(1.0))
            return _written(f"{{0}}[{','.join(places[1:])}]", _grouped(parts[0]), *parts[1:])
        case "slice":
            return _written(":".join(places.pop(0) if x else "" for x in detail), *parts)
        case "member":
            return _name(f"{detail}_{parts[0].name}")
        case "vector":
            return _call("stack", *parts)
        case "condition" | "indicator":
            if detail not in ("and", "or"):
                return term_of(_CONDITIONS[detail], *parts)
            if detail == "and":
                places = [f"({x})" if y.detail == "or" else x for x, y in zip(places, tree.parts)]
            return _written(f" {detail} ".join(places), *parts)
        case "cases":
            return _written("({1} if {0}, else {2})" if parts[2:] else "({1} if {0})", *parts)
    sign = "Π" if detail.is_product else "Σ"
    if len(parts) > 1:
        return _written(f"{sign}({{0}} for {detail.letter} = {{1}} … {{2}})", *parts)
    return _call(typeset(f"{sign}_{detail.letter}"), *parts)


def _written(template: str, *operands: Term) -> Term:
    """Return a term that prints as `template`, with the operands in its {0}, {1}, … places."""
    return term_of(arrays.Notation("written", template), *operands)


def _call(function: str, *operands: Term) -> Term:
    return term_of(arrays.function(function), *operands)


def _name(text: str) -> Term:
    return Term(name=typeset(label(text)))


def _grouped(term: Term) -> Term:
    """Return a term in brackets if its outermost operation is infix, and otherwise unchanged."""
    is_loose = term.op in Writer.operators or (term.op and " ⊙ " in term.op.notation)
    return _written("({0})", term) if is_loose else term
