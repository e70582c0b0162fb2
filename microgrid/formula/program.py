"""Compile a formula's syntax trees into flat lists of instructions, in the order that they run."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from microgrid import ops
from microgrid.formula import names
from microgrid.formula.errors import FormulaError
from microgrid.formula.scope import CONSTANTS, KnownNames
from microgrid.formula.statements import statements
from microgrid.formula.tokens import Token
from microgrid.formula.tree import Assignment, Syntax, Walk, run_walk

MOST_NESTING = 50  # of cases and sums, which run one inside another


class Instruction(NamedTuple):
    """One operation: it reads the `operands` slots and writes the `output` slot."""

    tree: Syntax
    operands: tuple[int, ...]  # slots
    output: int
    label: str | None = None
    inner: Any = None  # the branches of cases, or the Series


class Code(NamedTuple):
    """A list of instructions, and the slot that holds their result."""

    instructions: list[Instruction]
    output: int


class SummedAxis(NamedTuple):
    """An axis of an array that a sum's counter runs along."""

    array: int
    axis: int
    is_subscript: bool  # w_i counts as the sum does, and w[i] from 0


class Series(NamedTuple):
    """What a ∑ or ∏ needs to run: its counter, the axes that it runs along, and its term."""

    counter: int  # this slot holds i, and the next how many terms came before
    uses: list[SummedAxis]
    term: Code


class Program:
    """A formula compiled for one set of known names.

    Each number, variable and result has a slot, which is an index into a list of values.
    """

    def __init__(self, text: str, tokens: list[Token], scope: KnownNames) -> None:
        self.text = text
        self.statements = statements(text, tokens, scope)
        self.is_provisional, self.products = scope.is_provisional, scope.products
        self.slots: list[Any] = []
        self.inputs: dict[str, int] = {}  # by key
        self.spellings: dict[str, str] = {}  # as each was first typed
        self.parameters: dict[str, None] = {}  # the keys that f(w, x) = … lists, in order
        self.assigned: dict[str, int] = {}  # the slot of each statement's name
        self.steps: list[Instruction] = []  # all of them, those inside sums and cases too
        self.first_uses: dict[str, Syntax] = {}  # of the inputs
        self.has_rows = False
        self._scope = scope
        self._origins: dict[str, dict[int, int]] = {}  # where sums start each array's axes
        self._lengths: dict[str, Instruction] = {}  # the n of ∑_{i=1}^n need not be given
        self._used: set[int] = set()
        self._counters: list[tuple[Syntax, int, list[SummedAxis]]] = []
        self._nesting = 0
        self._instructions: list[Instruction] = []
        self._outputs = [self._add_statement(x) for x in self.statements]
        self.code = Code(self._instructions, self._outputs[-1])
        for length in self._lengths.values():  # as soon as its array is there
            places = (i for i, x in enumerate(self._instructions, 1) if x.output in length.operands)
            self._instructions.insert(next(places, 0), length)
        self.needed = {
            key: None
            for key, slot in self.inputs.items()
            if key in self.first_uses and self.slots[slot] is None and key not in self._lengths
        }

    def check(self) -> Program:
        """Return this program, or raise FormulaError for an unused result or a stray counter.

        A counter is stray if it is used outside its sum.
        """
        is_final = self._scope.runs != "whole"
        for (statement, following), output in zip(pairwise(self.statements), self._outputs):
            if output not in self._used:
                target = statement.target
                if is_final or not (target and self._may_be_in_a_run(target.text)):
                    self._refuse_unused_result(statement, following)
                self.is_provisional = True
        counters = {x.tree.detail[1] for x in self.steps if x.tree.kind == "series"}
        for key in (x for x in self.needed if is_final and x not in self._scope.valued):
            _, subscript, layer = names.parts(self.spellings[key])
            scripts = "".join(names.indices(subscript) + names.indices(layer[1:-1]))
            for letter in counters.intersection([key, *scripts]):
                problem = f"{letter} is used outside its sum, which ends at the next + or −: "
                problem += "put brackets around all that is summed, and braces around an index"
                self._fail(problem, self.first_uses[key])
        return self

    @property
    def indices(self) -> frozenset[str]:
        """The keys of the variables that must be integers: those in indices or bounds of sums."""
        trees = [part for x in self.steps for part in _integer_parts(x.tree)]
        for tree in trees:  # and so on into the parts that this adds
            trees += tree.parts
        return frozenset(x.key for x in trees if x.key)

    def origin(self, array: str, axis: int) -> int:
        """Return the subscript of an axis's first entry: 1 if sums count from 1, otherwise 0."""
        origins = self._origins.get(array, {})
        return origins.get(axis, max(origins.values(), default=0))

    def _add_statement(self, statement: Assignment) -> int:
        """Compile a statement, record the names that it assigns, and return its result's slot."""
        target, parameters, tree, aliases = statement
        for x in parameters:
            if (key := names.key(x.text)) not in self.assigned:
                self.slots[self._input(key, x.text)] = None  # a parameter e is no constant
                self.parameters[key] = None
        output = run_walk(self._add(tree))
        if not (tree.parts if target is None else _makes_nodes(tree)):
            # y = x gets a node of its own, so that x keeps its label.
            output = self._emit(Syntax("op", ops.identity, (), tree.start, tree.end), (output,))
        if target is not None:
            self._instructions[-1] = self._instructions[-1]._replace(label=names.label(target.text))
        self.assigned |= {names.key(x.text): output for x in (target, *aliases) if x}
        return output

    def _add(self, tree: Syntax) -> Walk[int]:
        """Append the instructions that compute a syntax tree, and return its result's slot."""
        kind, parts = tree.kind, tree.parts
        if kind == "number":
            return self._slot(tree.detail)
        if kind == "name":
            return self._variable(tree)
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
            self._variable(parts[0])
            tree, parts = Syntax("op", ops.exp, parts[1:], tree.start, tree.end), parts[1:]
        operands = []
        for part in parts:
            operands.append(self._variable(part) if part.key else (yield self._add(part)))
            if part.kind == "condition" and tree.detail not in ("and", "or"):  # as in (x > 0)*x
                operands[-1] = self._indicator(part, operands[-1])
        if kind in ("entry", "index") and parts[0].key:
            self._note_indexing(tree, operands[0])
        self.has_rows |= kind == "transpose"
        return self._emit(tree, tuple(operands))

    def _note_indexing(self, tree: Syntax, array: int) -> None:
        """Record which sums run along an indexed array, and whether they count from 0 or 1."""
        base, *indices = tree.parts
        is_subscript = tree.kind == "entry"
        self.slots[array] = None  # the π of π_k is no constant
        for axis, index in enumerate(indices):
            if index.kind == "counter":
                self._counter(index)[2].append(SummedAxis(array, axis, is_subscript))
            leading = index.parts[0] if index.kind == "op" else index  # the i of i + 1
            if leading.kind == "counter" and is_subscript:
                lower_bound = [x.detail for x in self._counter(leading)[0].parts[1:2]]
                self._origins.setdefault(base.key, {})[axis] = int(lower_bound == [1.0])

    def _add_series(self, tree: Syntax) -> Walk[int]:
        """Compile a ∑ or ∏, and return the slot that will hold its result.

        An upper bound with no value is taken from the length of the array that is summed.
        """
        term, *bounds = tree.parts
        counter, uses = self._slot(), list[SummedAxis]()
        self._slot()
        self._counters.append((tree, counter, uses))
        code = yield self._nested(term)
        self._counters.pop()
        arrays = {x.array for x in uses if self._scope.runs == "letters"}
        for step in code.instructions:  # as in a kernel, where x_i is a sample and x another point
            if step.tree.kind in ("op", "product", "transpose") and arrays & set(step.operands):
                self._fail("this sum uses an array whole and by its entries: rename one", step.tree)
        operands = []
        for bound in bounds:
            operands.append((yield self._add(bound)))
        if uses and bounds and bounds[0].detail in (0.0, 1.0) and (key := bounds[1].key):
            array, axis, _ = uses[0]
            is_in_time = array in self.inputs.values() or array < operands[1]
            if key not in self._scope.known and is_in_time:
                length = Syntax("length", (axis, bounds[0].detail), (), tree.start, tree.end)
                self._lengths.setdefault(key, Instruction(length, (array,), operands[1]))
        return self._emit(tree, tuple(operands), Series(counter, uses, code))

    def _nested(self, tree: Syntax) -> Walk[Code]:
        """Compile a branch or a sum's term as separate code, to be run only when needed."""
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
        """Add an instruction that turns the truth value in `slot` into 1 or 0; return its slot."""
        tree = Syntax("cases", None, (), condition.start, condition.end)
        return self._emit(tree, (slot,), [Code([], self._slot(x)) for x in (1.0, 0.0)])

    def _is_eulers(self, tree: Syntax) -> bool:
        """Whether a tree is the constant e, and not a variable of that name."""
        return tree.key == "e" and "e" not in self._scope.known

    def _counter(self, tree: Syntax) -> tuple[Syntax, int, list[SummedAxis]]:
        """Return the innermost sum with this counter, the counter's slot, and its summed axes."""
        return next(x for x in reversed(self._counters) if x[0].detail[1] == tree.detail)

    def _variable(self, name: Syntax) -> int:
        """Return the slot of a name: an earlier statement's result, or else an input."""
        key, typed = name.detail
        if key in self.assigned:
            self._used.add(self.assigned[key])
            return self.assigned[key]
        self.first_uses.setdefault(key, name)
        return self._input(key, typed)

    def _input(self, key: str, typed: str) -> int:
        """Return the slot of an input, creating it on first use. A constant starts filled in."""
        if key not in self.inputs:
            self.inputs[key] = self._slot(CONSTANTS.get(key))
            self.spellings[key] = names.spelling(typed)
        return self.inputs[key]

    def _slot(self, content: float | None = None) -> int:
        """Append `content` to the program's list of values, and return its index: the new slot."""
        self.slots.append(content)
        return len(self.slots) - 1

    def _emit(self, tree: Syntax, operands: tuple[int, ...], inner: Any = None) -> int:
        """Append an instruction, and return its new output slot."""
        output = self._slot()
        self.steps.append(Instruction(tree, operands, output, None, inner))
        self._instructions.append(self.steps[-1])
        return output

    def _may_be_in_a_run(self, name: str) -> bool:
        """Whether a name occurs inside an input's name, as z does in wz, which may be a product."""
        stem = names.parts(name).stem
        later = (x for x in self.spellings.values() if names.key(x) != names.key(name))
        return any(stem in x or names.key(stem) in x for x in later)

    def _fail(self, problem: str, at: Syntax | Token) -> NoReturn:
        raise FormulaError(problem, self.text, at.start, at.end)

    def _refuse_unused_result(self, statement: Assignment, following: Assignment) -> NoReturn:
        """Raise the error for a statement whose result no later statement uses."""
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


def _integer_parts(tree: Syntax) -> tuple[Syntax, ...]:
    """Return a tree's whole-number parts: indices, bounds, and what a counter is tested against."""
    if tree.kind == "condition" and tree.detail in "=≠":
        return tree.parts if any(x.kind == "counter" for x in tree.parts) else ()
    return tree.parts[1:] if tree.kind in ("index", "entry", "series") else ()


def _makes_nodes(tree: Syntax) -> bool:
    """Whether a tree computes new nodes, and does not just pick or rearrange existing ones."""
    if tree.kind == "call":
        return bool(tree.detail[0] != "transpose")
    return tree.kind in ("op", "product", "inverse", "cases", "series")
