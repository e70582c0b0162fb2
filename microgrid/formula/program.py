"""Link a formula's syntax trees: find what each name stands for, and the order of computation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

from microgrid.formula import names
from microgrid.formula.errors import FormulaError
from microgrid.formula.scope import CONSTANTS, KnownNames
from microgrid.formula.statements import Parser
from microgrid.formula.tokens import Token
from microgrid.formula.tree import Statement, Syntax, in_order

MOST_NESTING = 50  # of cases and sums, which run one inside another


class Program:
    """A formula, parsed for one set of known names and ready to run.

    Each value is kept under a *slot*. An input's slot is its key, a counter's is its `Series`, and
    anything computed has its own tree for a slot. A name that a statement assigns shares the slot
    of that statement's tree.
    """

    def __init__(self, tokens: list[Token], scope: KnownNames) -> None:
        self.scope, self.statements = scope, Parser(tokens, scope).statements()
        self.trees: list[Syntax] = []  # all of them, each after its parts and inner trees
        self.constants: dict[Hashable, Any] = dict(CONSTANTS.items())  # by slot
        self.inputs: dict[str, Syntax] = {}  # the first use of each, by key
        self.parameters: dict[str, str] = {}  # those that f(w, x) = … lists, as typed, by key
        self.spellings: dict[str, str] = {}  # of the inputs and the parameters, as first typed
        self.assigned: dict[str, Syntax] = {}  # the tree of each statement's name
        # The n of ∑_{i=1}^n need not be given. It has the summed array, its axis and its origin.
        self.lengths: dict[str, tuple[Hashable, int, int]] = {}
        self._origins: dict[str, dict[int, int]] = defaultdict(dict)  # by array and axis
        for _, parameters, tree, assigns in self.statements:
            for x in parameters:
                if (key := names.key(x.text)) not in self.assigned:
                    self.parameters[key] = self.spellings.setdefault(key, names.spelling(x.text))
                    self.constants.pop(key, None)  # a parameter e is no constant
            self._link(tree)
            self.assigned |= dict.fromkeys(assigns, tree)
        for tree in (x for x in self.trees if x.kind == "entry"):
            base, *indices = tree.parts  # softmax(z)_y counts as z_y does
            tree.detail = [
                x.detail.origin
                if x.kind == "counter"
                else max(self.origin(part.key, axis) for part in in_order(base))
                for axis, x in enumerate(indices)
            ]
        wanted = self.inputs.keys() - self.constants - self.lengths.keys()
        self.needed = {key: typed for key, typed in self.spellings.items() if key in wanted}

    def check(self) -> Program:
        """Return this program, or raise FormulaError for an unused result or a stray counter.

        A counter is stray if it is used outside its sum.
        """
        is_final = self.scope.runs != "whole"
        used = {x.slot for x in self.trees if x.key}
        for statement, following in pairwise(self.statements):
            if statement.tree not in used:
                target = statement.target
                if is_final or not (target and self._may_be_in_a_run(target.text)):
                    raise _unused_result(statement, following)
                self.scope.is_provisional = True
        counters = {x.detail.letter for x in self.trees if x.kind == "series"}
        for key in (x for x in self.needed if is_final and x not in self.scope.valued):
            _, subscript, layer = names.parts(self.needed[key])
            scripts = "".join(names.indices(subscript) + names.indices(layer[1:-1]))
            for letter in counters.intersection([key, *scripts]):
                raise self.inputs[key].error(
                    f"{letter} is used outside its sum, which ends at the next + or −: "
                    "put brackets around all that is summed, and braces around an index"
                )
        return self

    @property
    def indices(self) -> frozenset[str]:
        """The keys of the variables that must be integers: those in indices or bounds of sums."""
        trees = [part for x in self.trees for part in _integer_parts(x)]
        for tree in trees:  # and so on into the parts that this adds
            trees += tree.parts + tree.inner
        return frozenset(x.key for x in trees if x.key)

    def origin(self, array: str, axis: int) -> int:
        """Return the subscript of an axis's first entry: 1 if sums count from 1, otherwise 0."""
        origins = self._origins[array]
        return origins.get(axis, max(origins.values(), default=0))

    def is_before(self, first: Any, second: Syntax) -> bool:
        """Whether the tree `first` is computed before the tree `second`."""
        return self.trees.index(first) < self.trees.index(second)

    def _link(self, root: Syntax, nesting: int = 0) -> None:
        """Give a slot to each part of a statement or an inner tree, and list its steps."""
        if nesting > MOST_NESTING:
            raise root.error(f"cases and sums can be {MOST_NESTING} deep: name a part, as in a = …")
        root.steps = steps = []
        for tree in in_order(root):
            tree.slot = tree
            if tree.key:
                tree.slot = self.assigned.get(tree.key) or self._input(tree)
            elif tree.kind == "counter":
                tree.slot = tree.detail
            elif tree.kind == "number":
                self.constants[tree] = tree.detail
            else:
                steps.append(tree)
            for inner in tree.inner:
                self._link(inner, nesting + 1)
            if tree.kind == "series":
                self._note_series(tree)
            elif tree.kind in ("entry", "index"):
                self._note_indexing(tree)
            self.trees.append(tree)

    def _input(self, name: Syntax) -> str:
        """Record the use of an input, and return its slot."""
        self.inputs.setdefault(name.key, name)
        self.spellings.setdefault(name.key, names.spelling(name.detail))
        return name.key

    def _note_indexing(self, tree: Syntax) -> None:
        """Record which sums run along an indexed array, and whether they count from 0 or 1."""
        (base, *indices), is_subscript = tree.parts, tree.kind == "entry"
        if base.key:
            self.constants.pop(base.slot, None)  # the π of π_k is no constant
        for axis, index in enumerate(indices):
            if index.kind == "counter" and base.key:
                index.detail.axes.append((base.slot, axis, is_subscript))
            leading = index.parts[0] if index.kind == "op" else index  # the i of i + 1
            if leading.kind == "counter" and is_subscript:
                leading.detail.is_subscript = True
                for part in (x for x in in_order(base) if x.key):
                    self._origins[part.key][axis] = leading.detail.origin

    def _note_series(self, tree: Syntax) -> None:
        """Check a ∑ or ∏, and take an upper bound with no value from the array that is summed."""
        axes, (term, *bounds) = tree.detail.axes, tree.inner
        arrays = {array for array, _, _ in axes if self.scope.runs == "letters"}
        # In a kernel, x_i is a sample and x another point.
        for step in term.steps:
            is_arithmetic = step.kind in ("op", "product", "transpose", "exponential")
            if is_arithmetic and arrays.intersection(step.operands):
                raise step.error("this sum uses an array whole and by its entries: rename one")
        if axes and bounds and bounds[0].detail in (0, 1):
            (array, axis, _), key = axes[0], bounds[1].key
            is_free = key and key not in self.scope.known
            if is_free and (array in self.inputs or self.is_before(array, self.inputs[key])):
                self.lengths.setdefault(key, (array, axis, tree.detail.origin))

    def _may_be_in_a_run(self, name: str) -> bool:
        """Whether a name occurs inside an input's name, as z does in wz, which may be a product."""
        stem = names.parts(name).stem
        others = (x for key, x in self.spellings.items() if key != names.key(name))
        return any(stem in x or names.key(stem) in x for x in others)


def _unused_result(statement: Statement, following: Statement) -> FormulaError:
    """Return the error for a statement whose result no later statement uses."""
    target, tree, below = statement.target, statement.tree, following.tree
    if not target:
        return tree.error("only the last statement gives the result: name this one, as in a = …")
    is_negated = not following.target and tree.source[below.start] in "-−–"
    if is_negated and "\n" in tree.source[tree.end : below.start]:
        return below.error("if this line continues the one above, put the minus at the end of that")
    return target.error(
        f"nothing after this uses {target.text}. The last statement gives the result, "
        "so put each part before its use"
    )


def _integer_parts(tree: Syntax) -> tuple[Syntax, ...]:
    """Return a tree's whole-number parts: indices, bounds, and what a counter is tested against."""
    is_test = tree.detail in ("=", "≠") and any(x.kind == "counter" for x in tree.parts)
    if is_test:
        return tree.parts
    return (tree.parts + tree.inner)[1:] if tree.kind in ("index", "entry", "series") else ()
