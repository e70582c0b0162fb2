"""Infer the shape of each input from the constraints of the whole formula.

A signature lists the axes of an operation's operands and of its result, as `einsum` does: "ij,j,i"
is a matrix times a vector. A number has no letters, and 'i is a row. First each slot is narrowed to
one kind of array, and then axes that share a letter get one length.

What an operation requires is applied first. Where that leaves a choice, the usual conventions
follow, strongest first, and one that contradicts what is settled is passed over. Shapes that cannot
fit at all are left for the evaluation to report.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from microgrid import ops
from microgrid.formula.functions import REDUCTIONS
from microgrid.formula.program import Program
from microgrid.formula.tree import Syntax

USUAL_LENGTH = 3  # of an axis that nothing fixes

Shape = tuple[int, ...]
Slots = Sequence[Hashable]
ShapeOf = Callable[[Hashable], Shape]  # gives a slot's shape

_KINDS = ("", "i", "'i", "ii", "iii")  # fewest axes first
_ARRAY = "i 'i ij ijk"
_SAME = ", i,i 'i,'i ij,ij ijk,ijk"
_ALIKE = ",, i,i,i 'i,'i,'i ij,ij,ij ijk,ijk,ijk 'i,i,'i i,'i,'i ij,j,ij j,ij,ij ij,'j,ij 'j,ij,ij"
_NUMBER_FIRST = ",, ,i,i ,'i,'i ,ij,ij ,ijk,ijk"
_NUMBER_LAST = "i,,i 'i,,'i ij,,ij ijk,,ijk"
_ENTRYWISE = f"{_ALIKE} {_NUMBER_FIRST} {_NUMBER_LAST}"
_MATRIX_PRODUCT = "i,i, 'i,i, i,'j,ij ij,j,i 'i,ij,'j i,ij,j ij,jk,ik"
_TO_NUMBER = ", i, 'i, ij, ijk,"
_ALONG = {None: _TO_NUMBER, 0: "i, ij,j", -1: "i, ij,i", 1: "ij,i"}  # by a reduction's axis
_TRANSPOSE = ", i,'i 'i,i ij,ji"
_CALLS = {
    "softmax": "i,i 'i,'i ij,ij ijk,ijk",
    "log_softmax": "i,i 'i,'i ij,ij ijk,ijk",
    "norm": ", i, 'i,",
    "squared_norm": ", i, 'i,",
    "frobenius": "ij,",
    "sum_of_squares": "ij,",
    "dot": _MATRIX_PRODUCT,
    "matmul": _MATRIX_PRODUCT,
    "outer": "i,j,ij",
    "transpose": ", i,i ij,ji",
}
_SETTINGS = re.compile("[ελητΔ]|eps|lr")  # each is one number, even beside an array


def solve(program: Program, given: Mapping[str, Shape]) -> ShapeOf:
    """Infer the shape of every input and intermediate result, and return a look-up by slot.

    The inputs in `given` keep their shapes. An axis that nothing fixes has length 3.
    """
    solver = _Solver()
    for key in program.spellings:
        solver.settle(key, " i ij ijk")  # only a transpose makes a row
        if key in given:
            solver.settle(key, "ijk"[: len(given[key])])
            solver.same |= {(key, axis): length for axis, length in enumerate(given[key])}
    for slot in program.constants:
        solver.settle(slot, "")
    for tree in program.trees:
        solver.require(tree)
    solver.apply_conventions(program)
    solver.join_axes()
    return solver.shape


def _kind(axes: str) -> str:
    """Return the kind of array that a signature's axes describe, such as "ii" for any matrix."""
    return axes.replace("k", "i").replace("j", "i")


class _Solver:
    """A constraint solver that finds each slot's kind of array, and then its axes' lengths."""

    def __init__(self) -> None:
        self.kinds: dict[Hashable, set[str]] = defaultdict(lambda: set(_KINDS))
        self.rules: dict[Hashable, list[tuple[Slots, list[list[str]]]]] = defaultdict(list)
        self.same: dict[Hashable, Hashable] = {}  # from an axis to one as long, or to its length
        self.arrays: list[Hashable] = []  # the slots that the notation treats as arrays
        self.products: list[Syntax] = []
        self.sums: list[Slots] = []

    def narrow(self, slots: Slots, signatures: str) -> None:
        """Add the constraint that the slots match one of the signatures, and propagate it.

        A constraint that contradicts the earlier ones is dropped.
        """
        rule = slots, [x.split(",") for x in signatures.split(" ")]
        for slot in slots:
            self.rules[slot].append(rule)
        before: dict[Hashable, set[str]] = {}
        unchecked = [rule]
        while unchecked:
            checked = unchecked.pop()
            if not (fitting := self._fitting(*checked)):
                self.kinds |= before
                for slot in slots:
                    self.rules[slot].pop()
                return
            for slot, column in zip(checked[0], zip(*fitting)):
                if (left := set(map(_kind, column))) < self.kinds[slot]:
                    before.setdefault(slot, self.kinds[slot])
                    self.kinds[slot] = left
                    unchecked += self.rules[slot]

    def settle(self, slot: Hashable, kinds: str) -> None:
        """Narrow one slot to these kinds of array, unless that contradicts what is known."""
        self.narrow([slot], kinds)

    def _fitting(self, slots: Slots, signatures: list[list[str]]) -> list[list[str]]:
        """Return the signatures that are still possible for these slots."""
        return [x for x in signatures if all(_kind(a) in self.kinds[s] for s, a in zip(slots, x))]

    def require(self, tree: Syntax) -> None:
        """Add the constraints that a tree puts on its operands and on its own value."""
        kind, detail, operands = tree.kind, tree.detail, tree.operands
        slots = [*operands, tree]
        if kind in ("index", "entry"):
            self._index(tree)
        elif kind == "vector":
            self.same[tree, 0] = len(operands)
            for entry in operands:
                self.narrow((entry, tree), ",i j,ij 'j,ij")
        elif kind == "series":
            self._series(tree)
        elif kind == "transpose":
            self.arrays.append(operands[0])
            self.narrow((operands[0], tree), _CALLS[kind] if detail == ".T" else _TRANSPOSE)
        elif kind == "call" and detail[0] in (*_CALLS, *REDUCTIONS):
            name, options = detail
            is_dot = name == "sum" and self.products[-1:] == operands  # as ∑ y log p is
            self.arrays += self.products[-1].operands if is_dot else operands
            along = _ALONG.get(options.get("axis"), "ijk,ij")
            self.narrow(slots, _CALLS.get(name, _SAME if options.get("keepdims") else along))
        elif kind == "product" and detail in "·@":  # or no sign
            self.narrow(slots, f"{_NUMBER_FIRST} {_NUMBER_LAST} {_MATRIX_PRODUCT}")
            self.products.append(tree)
        elif operands:
            self._entrywise(tree)
        if detail in ("@", "⊙"):
            self.arrays += operands
        if detail in (ops.add, ops.sub, "*"):
            self.sums.append(slots)

    def _entrywise(self, tree: Syntax) -> None:
        """Constrain a tree's parts and inner trees to broadcast together, to the tree's shape."""
        *operands, result = (x.slot for x in tree.parts + tree.inner)
        for i, operand in enumerate(operands):
            self.narrow((operand, result, (tree, i)), _ENTRYWISE)
            result = tree, i
        self.narrow((result, tree), _SAME)

    def _index(self, tree: Syntax) -> None:
        """Constrain the shapes in indexing: each index removes the array's first axis.

        An imaginary vector stands for each counter's range, so arrays that share a counter share a
        length.
        """
        base, *indices = tree.parts
        rest = base.slot
        for i, index in enumerate(indices):
            axis = (index.slot, "range") if index.kind == "counter" else object()
            self.settle(index.slot, "")
            self.narrow((rest, axis, (tree, i)), "i,i, 'i,i, ij,i,j ijk,i,jk")
            rest = tree, i
        if all(x.kind != "slice" for x in indices):
            self.narrow((rest, tree), _SAME)

    def _series(self, tree: Syntax) -> None:
        """Constrain a sum: it is like its term, and equal bounds mean equal lengths."""
        term, *bounds = tree.inner
        self.narrow((term.slot, tree), _SAME)
        ends: tuple[Any, ...] = tuple(x.key or x.detail for x in bounds)
        if ends:
            self.narrow(((tree.detail, "range"), ends), "i,i")
            if all(x.kind == "number" for x in bounds):
                self.same[ends, 0] = int(ends[1] - ends[0]) + 1
        for slot in (tree.detail, *(x.slot for x in bounds)):
            self.settle(slot, "")

    def apply_conventions(self, program: Program) -> None:
        """Settle the remaining choices by the conventions of notation, strongest first."""
        for slot in self.arrays:
            self.settle(slot, _ARRAY)
        for tree in self.products:  # a number stands before a row or a matrix, not after it
            after_column = "" if tree.detail else " i,,i"
            self.narrow([*tree.operands, tree], f"{_NUMBER_FIRST} {_MATRIX_PRODUCT}{after_column}")
        inputs, trees = program.spellings, program.trees
        turned: dict[Hashable, Hashable] = {
            x: x.operands[0] for x in trees if x.kind == "transpose"
        }
        capitals: set[Hashable] = {key for key in inputs if key[:1].isupper()}
        for operands in (x.operands for x in self.products if turned.keys() & x.operands):
            if capitals.issuperset(turned.get(x, x) for x in operands):  # as in QKᵀ
                self.narrow(operands, "ij,jk")
        for kinds in ("", "i ij"):  # a loss is a number, and a layer gives no row
            self.settle(program.statements[-1].tree, kinds)
        has_arrays = any("" not in kinds for kinds in self.kinds.values())
        for slot in (turned.get(x, x) for tree in self.products for x in tree.operands):
            if has_arrays and slot in capitals:  # or σ(Wx + b) is of numbers
                self.settle(slot, "ij")
        has_series = any(x.kind == "series" for x in trees)  # as ∑ w_j x^j has, of one x
        whole = {slot for x in trees for slot in x.operands[x.kind in ("index", "entry") :]}
        for key in inputs:
            if _SETTINGS.fullmatch(key):
                self.settle(key, "")
            elif key in whole and key not in capitals:
                self.settle(key, " i")
                if key == "x" and has_arrays and not has_series:
                    self.settle(key, "i")
        for left, right, total in self.sums:  # what is added to an array is an array, if it can be
            if {""} not in (self.kinds[left], self.kinds[right]):
                self.narrow((left, right, total), _ALIKE)
            for slot in (left, right):
                if slot in capitals and self.kinds[total] == {"ii"}:
                    self.settle(slot, "ij")
        for slot in (*inputs, *self.kinds):
            for kind in _KINDS:
                if len(self.kinds[slot]) > 1:
                    self.settle(slot, kind)

    def join_axes(self) -> None:
        """Join the axes that must have equal lengths."""
        for slot, rules in self.rules.items():
            for rule in (x for x in rules if len(x[0]) > 1):
                for signature in self._fitting(*rule)[:1]:
                    for axis, letter in enumerate(signature[rule[0].index(slot)].strip("'")):
                        self._join((slot, axis), (id(rule), letter))

    def shape(self, slot: Hashable) -> Shape:
        roots = (self._root((slot, axis)) for axis in range(min(self.kinds[slot]).count("i")))
        return tuple(x if isinstance(x, int) else USUAL_LENGTH for x in roots)

    def _root(self, axis: Hashable) -> Hashable:
        """Return an axis's length if known, or else the representative of its union-find set."""
        while axis in self.same:
            axis = self.same[axis]
        return axis

    def _join(self, *axes: Hashable) -> None:
        """Record that two axes have the same length, unless both lengths are already fixed."""
        free, other = sorted(map(self._root, axes), key=lambda x: isinstance(x, int))
        if free != other and not isinstance(free, int):
            self.same[free] = other
