"""From statements to flat lists of instructions, in the order in which they are to run."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

from microgrid import ops
from microgrid.formula import names
from microgrid.formula.errors import FormulaError
from microgrid.formula.scope import CONSTANTS, KnownNames
from microgrid.formula.statements import statements
from microgrid.formula.tokens import Token
from microgrid.formula.tree import Assignment, Syntax, Walk, finish

MOST_NESTING = 50  # of cases and sums, which run one inside another


class Instruction(NamedTuple):
    tree: Syntax
    operands: tuple[int, ...]  # slots
    output: int
    label: str | None = None
    inner: Any = None  # the branches of cases, or the Series


class Code(NamedTuple):
    instructions: list[Instruction]
    output: int


class SummedAxis(NamedTuple):
    """An axis of an array that a sum's counter runs along."""

    array: int
    axis: int
    is_subscript: bool  # w_i counts as the sum does, and w[i] from 0


class Series(NamedTuple):
    counter: int  # this slot holds i, and the next how many terms came before
    uses: list[SummedAxis]
    term: Code


class Program:
    """One reading of a formula. Each number, variable and result has a slot."""

    def __init__(self, text: str, tokens: list[Token], scope: KnownNames) -> None:
        self.text = text
        self.statements = statements(text, tokens, scope)
        self.is_provisional = scope.is_provisional
        self.slots: list[Any] = []
        self.inputs: dict[str, int] = {}  # by key
        self.spellings: dict[str, str] = {}  # as each was first typed
        self.parameters: dict[str, None] = {}  # the keys that f(w, x) = … lists, in order
        self.assigned: dict[str, int] = {}
        self.lengths: dict[str, SummedAxis] = {}  # the n of ∑_{i=1}^n, which need not be given
        self.has_rows = False
        self._known = scope.known
        self._used: set[int] = set()
        self._counters: list[tuple[str, int, list[SummedAxis]]] = []
        self._nesting = 0
        self._instructions: list[Instruction] = []
        outputs = [self._add_statement(x) for x in self.statements]
        self.code = Code(self._instructions, outputs[-1])
        optional = CONSTANTS.keys() | self.lengths.keys()
        self.needed = self.parameters | {x: None for x in self.inputs if x not in optional}
        for i in (i for i, output in enumerate(outputs[:-1]) if output not in self._used):
            target = self.statements[i].target
            if scope.runs == "whole" and target and self._may_be_in_a_run(target.text):
                self.is_provisional = True
            else:
                self._refuse_lost_result(self.statements[i], self.statements[i + 1])

    def _add_statement(self, statement: Assignment) -> int:
        target, parameters, tree = statement
        for x in parameters:
            if names.key(x.text) not in self.assigned:
                self._variable(names.key(x.text), x.text)
                self.parameters[names.key(x.text)] = None
        output = finish(self._add(tree))
        if not (tree.parts if target is None else _makes_nodes(tree)):
            # y = x gets a node of its own, so that x keeps its label.
            output = self._emit(Syntax("op", ops.identity, (), tree.start, tree.end), (output,))
        if target is not None:
            self._instructions[-1] = self._instructions[-1]._replace(label=names.label(target.text))
            self.assigned[names.key(target.text)] = output
        return output

    def _add(self, tree: Syntax) -> Walk[int]:
        kind, parts = tree.kind, tree.parts
        if kind == "number":
            return self._slot(tree.detail)
        if kind == "name":
            return self._variable(*tree.detail)
        if kind == "counter":
            return self._counter(tree)[1]
        if kind == "cases":
            condition, branches = (yield self._add(parts[0])), []
            for part in parts[1:]:
                branches.append((yield self._nested(part)))
            return self._emit(tree, (condition,), branches)
        if kind == "series":
            series: int = yield self._add_series(tree)
            return series
        if (tree.detail is ops.power or kind == "inverse") and self._is_eulers(parts[0]):
            self._variable(*parts[0].detail)
            tree, parts = Syntax("op", ops.exp, parts[1:], tree.start, tree.end), parts[1:]
        operands = []
        for part in parts:
            is_name = part.kind == "name"
            operands.append(self._variable(*part.detail) if is_name else (yield self._add(part)))
            if part.kind == "condition" and tree.detail not in ("and", "or"):  # as in (x > 0)*x
                operands[-1] = self._indicator(part, operands[-1])
        if kind in ("entry", "index") and parts[0].kind == "name":
            for axis, part in enumerate(parts[1:]):
                if part.kind == "counter":
                    self._counter(part)[2].append(SummedAxis(operands[0], axis, kind == "entry"))
        self.has_rows = self.has_rows or kind == "transpose"
        return self._emit(tree, tuple(operands))

    def _add_series(self, tree: Syntax) -> Walk[int]:
        term, *bounds = tree.parts
        counter, uses = self._slot(), list[SummedAxis]()
        self._slot()
        self._counters.append((tree.detail[1], counter, uses))
        code = yield self._nested(term)
        self._counters.pop()
        operands = []
        for bound in bounds:
            operands.append((yield self._add(bound)))
        if bounds and bounds[0].detail == 1.0 and bounds[1].kind == "name":
            length, of_inputs = bounds[1].detail[0], self.inputs.values()
            if length not in self._known and uses and uses[0].array in of_inputs:
                self.lengths[length] = uses[0]
        return self._emit(tree, tuple(operands), Series(counter, uses, code))

    def _nested(self, tree: Syntax) -> Walk[Code]:
        if self._nesting == MOST_NESTING:
            self._fail(f"cases and sums can be {MOST_NESTING} deep: name a part, as in a = …", tree)
        outer, self._instructions = self._instructions, []
        self._nesting += 1
        output = yield self._add(tree)
        if tree.kind == "condition":
            output = self._indicator(tree, output)
        self._nesting -= 1
        code, self._instructions = Code(self._instructions, output), outer
        return code

    def _indicator(self, condition: Syntax, slot: int) -> int:
        tree = Syntax("cases", None, (), condition.start, condition.end)
        return self._emit(tree, (slot,), [Code([], self._slot(x)) for x in (1.0, 0.0)])

    def _is_eulers(self, tree: Syntax) -> bool:
        return tree.kind == "name" and tree.detail[0] == "e" and "e" not in self._known

    def _counter(self, tree: Syntax) -> tuple[str, int, list[SummedAxis]]:
        return next(x for x in reversed(self._counters) if x[0] == tree.detail)

    def _variable(self, key: str, typed: str) -> int:
        if key in self.assigned:
            self._used.add(self.assigned[key])
            return self.assigned[key]
        if key not in self.inputs:
            self.inputs[key] = self._slot(CONSTANTS.get(key))
            self.spellings[key] = names.spelling(typed)
        return self.inputs[key]

    def _slot(self, content: float | None = None) -> int:
        self.slots.append(content)
        return len(self.slots) - 1

    def _emit(self, tree: Syntax, operands: tuple[int, ...], inner: Any = None) -> int:
        output = self._slot()
        self._instructions.append(Instruction(tree, operands, output, None, inner))
        return output

    def _may_be_in_a_run(self, name: str) -> bool:
        stem = names.parts(name).stem
        later = (x for x in self.spellings.values() if names.key(x) != names.key(name))
        return any(stem in x or names.key(stem) in x for x in later)

    def _fail(self, problem: str, at: Syntax | Token) -> NoReturn:
        raise FormulaError(problem, self.text, at.start, at.end)

    def _refuse_lost_result(self, statement: Assignment, following: Assignment) -> NoReturn:
        tree, below = statement.tree, following.tree
        if statement.target is None:
            self._fail("only the last statement gives the result: name this one, as in a = …", tree)
        is_negated = following.target is None and self.text[below.start] in "-−–"
        if is_negated and "\n" in self.text[tree.end : below.start]:
            self._fail(
                "if this line continues the one above, put the minus at the end of that", below
            )
        self._fail(
            f"nothing after this uses {statement.target.text}. The last statement gives the "
            "result, so put each part before its use",
            statement.target,
        )


def _makes_nodes(tree: Syntax) -> bool:
    """Whether the result is new, and not entries picked from what was there."""
    if tree.kind == "call":
        return bool(tree.detail[0] != "transpose")
    return tree.kind in ("op", "product", "inverse", "cases", "series")
