"""How a formula was read, as terms for any writer, with every product and grouping written out."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from microgrid import ops
from microgrid.formula.errors import FormulaError
from microgrid.formula.functions import REDUCTIONS
from microgrid.formula.names import key, label
from microgrid.formula.program import Program
from microgrid.formula.tree import Assignment, Syntax
from microgrid.operation import Op
from microgrid.symbolic import array_ops, arrays, symbols
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import typeset
from microgrid.symbolic.writer import Writer

MOST_DEPTH = 100  # the writers recurse

_CONDITIONS = {op.symbol: op for op in symbols.CONDITIONS}
_NORMS = {"norm": "‖{0}‖", "squared_norm": "‖{0}‖²"}
_NEED_ARRAYS = ("softmax", "log_softmax", "dot", "matmul", "outer", "mean", "var", "std", *_NORMS)


@dataclass(frozen=True)
class AsRead:
    """One statement. `writer.maths(equation)` spells it."""

    left: Term | None
    right: Term

    def written_by(self, writer: Writer) -> str:
        sides = [writer.piece(x).text for x in (self.left, self.right) if x is not None]
        return writer.sign(" = ").join(sides)


@dataclass(frozen=True)
class Reading:
    equations: list[AsRead]
    inputs: dict[str, int]  # the fewest axes that each can have: 1 for a vector, 2 for a matrix
    indices: frozenset[str]  # the keys of the names that count: in x[i], or as the bounds of a sum
    has_cases: bool

    @classmethod
    def of(cls, program: Program, given: Iterable[str], arrays: Iterable[str]) -> Reading:
        axes = dict.fromkeys([*program.needed, *(x for x in given if x in program.inputs)], 0)
        for statement in program.statements:
            if statement.tree.depth > MOST_DEPTH:
                problem = "this is too long to typeset: split it, as in a = …; b = a + …"
                raise FormulaError(problem, program.text, statement.tree.start, statement.tree.end)
            for operand, count in _demands(statement.tree):
                if operand.kind == "name" and operand.detail[0] in axes:
                    axes[operand.detail[0]] = max(axes[operand.detail[0]], count)
        spelling = _Spelling({*arrays, *(x for x, count in axes.items() if count)})
        equations = [spelling.equation(x) for x in program.statements]
        trees = [x for statement in program.statements for x in _all_parts(statement.tree)]
        counts = [x for tree in trees if tree.kind in ("index", "series") for x in tree.parts[1:]]
        return cls(
            equations,
            {program.spellings[x]: count for x, count in axes.items()},
            frozenset(x.detail[0] for tree in counts for x in _all_parts(tree) if x.kind == "name"),
            any(tree.kind in ("cases", "condition") for tree in trees),
        )

    def __str__(self) -> str:
        return "; ".join(map(Writer().maths, self.equations))


def _all_parts(tree: Syntax) -> Iterator[Syntax]:
    yield tree
    for part in tree.parts:
        yield from _all_parts(part)


def _demands(tree: Syntax) -> Iterator[tuple[Syntax, int]]:
    """Each part that must be an array, and its fewest axes."""
    kind, parts = tree.kind, tree.parts
    if kind in ("index", "entry"):
        yield parts[0], len(parts) - 1
    elif kind == "transpose" and len(parts) == 1:
        yield parts[0], 1
    elif kind == "product" and (tree.detail in ("@", "⊙") or _is_transposed(parts[0])):
        yield from ((x, 1) for x in parts)
    elif kind == "call" and tree.detail[0] in (*_NEED_ARRAYS, *REDUCTIONS):
        axis = tree.detail[1].get("axis", 0)
        yield from ((x, axis + 1 if axis >= 0 else -axis) for x in parts)
    elif kind == "call" and tree.detail[0] in ("frobenius", "sum_of_squares"):
        yield parts[0], 2
    for part in parts:
        yield from _demands(part)


def _is_transposed(tree: Syntax) -> bool:
    return tree.kind == "transpose" and len(tree.parts) == 1


def _term(op: Op, *operands: Term) -> Term:
    return Term(op=op, operands=operands)


def _written(template: str, *operands: Term) -> Term:
    return _term(arrays.Notation("written", template), *operands)


def _name(text: str) -> Term:
    return Term(name=typeset(label(text)))


def _grouped(term: Term) -> Term:
    """In brackets if it is a product or looser, where the order of products matters."""
    is_loose = term.op in Writer.operators or (term.op and " ⊙ " in term.op.notation)
    return _written("({0})", term) if is_loose else term


class _Spelling:
    def __init__(self, arrays: Collection[str]) -> None:
        self.arrays = set(arrays)  # the keys that may hold one

    def equation(self, statement: Assignment) -> AsRead:
        target, parameters, tree = statement
        right = self.term(tree)
        if target is None:
            return AsRead(None, right)
        if self._may_be_array(tree):
            self.arrays.add(key(target.text))
        left = _name(target.text)
        if parameters:
            left = _term(arrays.function(str(left.name)), *(_name(x.text) for x in parameters))
        return AsRead(left, right)

    def _may_be_array(self, tree: Syntax) -> bool:
        if tree.kind in ("name", "vector"):
            return tree.kind == "vector" or tree.detail[0] in self.arrays
        if tree.kind == "index":
            return any(x.kind == "slice" for x in tree.parts)
        return tree.kind != "entry" and any(map(self._may_be_array, tree.parts))

    def term(self, tree: Syntax) -> Term:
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
            case "index":
                return _written(f"{{0}}[{','.join(places[1:])}]", _grouped(parts[0]), *parts[1:])
            case "slice":
                return _written(":".join(places.pop(0) if x else "" for x in detail), *parts)
            case "entry":
                counters = "".join(x.detail for x in tree.parts[1:])
                return _name(f"{tree.parts[0].detail[1]}_{counters}")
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
        of_arrays = all(map(self._may_be_array, tree.parts))
        if tree.detail == "⊙" or (of_arrays and tree.detail in ("*", "×")):
            return _written("{0} ⊙ {1}", _grouped(left), _grouped(right))
        return _term(ops.mul, left, _grouped(right) if of_arrays else right)


def _call(name: str, options: dict[str, Any], operands: list[Term]) -> Term:
    if name in _NORMS and not options:
        return _written(_NORMS[name], *operands)
    keywords = [_written(f"{keyword} = {{0}}", Term(float(x))) for keyword, x in options.items()]
    return _term(arrays.function(name), *operands, *keywords)
