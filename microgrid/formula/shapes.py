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
from collections.abc import Hashable, Mapping

from microgrid import ops
from microgrid.formula.functions import REDUCTIONS
from microgrid.formula.program import Instruction, Program

USUAL_LENGTH = 3  # of an axis that nothing fixes

Shape = tuple[int, ...]
Slots = tuple[Hashable, ...]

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


def solve(program: Program, given: Mapping[str, Shape]) -> dict[int, Shape]:
    """Infer the shape of every input and intermediate result, and return them by slot number.

    The inputs in `given` keep their shapes. An axis that nothing fixes has length 3.
    """
    solver = _Solver(program)
    for key, slot in program.inputs.items():
        solver.narrow((slot,), " i ij ijk")  # only a transpose makes a row
        if key in given:
            solver.narrow((slot,), "ijk"[: len(given[key])])
            solver.same |= {(slot, axis): length for axis, length in enumerate(given[key])}
    for slot in (i for i, constant in enumerate(program.slots) if constant is not None):
        solver.narrow((slot,), "")
    for step in program.steps:
        solver.require(step)
    solver.apply_conventions()
    return solver.shapes()


def _kind(axes: str) -> str:
    """Return the kind of array that a signature's axes describe, such as "ii" for any matrix."""
    return axes.replace("k", "i").replace("j", "i")


class _Solver:
    """A constraint solver that finds each slot's kind of array, and then its axes' lengths."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.kinds: dict[Hashable, set[str]] = defaultdict(lambda: set(_KINDS))
        self.rules: dict[Hashable, list[tuple[Slots, list[list[str]]]]] = defaultdict(list)
        self.same: dict[Hashable, Hashable] = {}  # from an axis to one as long, or to its length
        self.arrays: list[int] = []  # the slots that the notation treats as arrays
        self.products: list[Instruction] = []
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

    def _fitting(self, slots: Slots, signatures: list[list[str]]) -> list[list[str]]:
        """Return the signatures that are still possible for these slots."""
        return [x for x in signatures if all(_kind(a) in self.kinds[s] for s, a in zip(slots, x))]

    def require(self, step: Instruction) -> None:
        """Add the constraints that an instruction puts on its operands and its output."""
        tree, operands, output = step.tree, step.operands, step.output
        kind, detail, slots = tree.kind, tree.detail, (*operands, output)
        if kind in ("index", "entry"):
            self._index(step)
        elif kind == "vector":
            self.same[output, 0] = len(operands)
            for entry in operands:
                self.narrow((entry, output), ",i j,ij 'j,ij")
        elif kind == "series":
            self.narrow((step.inner.term.output, output), _SAME)
            self._count(step)
        elif kind == "transpose":
            self.arrays.append(operands[0])
            self.narrow((operands[0], output), _CALLS[kind] if detail == ".T" else _TRANSPOSE)
        elif kind == "call" and detail[0] in (*_CALLS, *REDUCTIONS):
            if detail[0] == "sum" and self.products and self.products[-1].output in operands:
                operands = self.products[-1].operands  # ∑ y log p is a dot product
            self.arrays += operands
            along = _ALONG.get(detail[1].get("axis"), "ijk,ij")
            self.narrow(slots, _CALLS.get(detail[0], _SAME if detail[1].get("keepdims") else along))
        elif kind == "product" and detail in ("", "·", "@"):
            self.narrow(slots, f"{_NUMBER_FIRST} {_NUMBER_LAST} {_MATRIX_PRODUCT}")
            self.products.append(step)
        elif kind == "cases":
            self._entrywise([*operands, *(x.output for x in step.inner)], output)
        elif operands:
            self._entrywise(list(operands), output)
        if detail in ("@", "⊙"):
            self.arrays += operands
        if detail in (ops.add, ops.sub, "*"):
            self.sums.append(slots)

    def _entrywise(self, operands: list[Hashable], output: int) -> None:
        """Constrain the operands to broadcast together, to the shape of the output."""
        result = operands.pop()
        for i, operand in enumerate(operands):
            self.narrow((operand, result, (output, i)), _ENTRYWISE)
            result = output, i
        self.narrow((result, output), _SAME)

    def _index(self, step: Instruction) -> None:
        """Constrain the shapes in an indexing step: each index removes the array's first axis.

        A counter's second slot stands for that axis, so arrays that share a counter share a length.
        """
        rest: Hashable = step.operands[0]
        parts = step.tree.parts[1:]
        for i, (part, slot) in enumerate(zip(parts, step.operands[1:])):
            axis = slot + 1 if part.kind == "counter" else object()
            self.narrow((slot,), "")
            self.narrow((rest, axis, (step.output, i)), "i,i, 'i,i, ij,i,j ijk,i,jk")
            rest = step.output, i
        if all(x.kind != "slice" for x in parts):
            self.narrow((rest, step.output), _SAME)

    def _count(self, step: Instruction) -> None:
        """Constrain a sum: its bounds are numbers, and equal bounds mean equal lengths."""
        if bounds := tuple(x.detail for x in step.tree.parts[1:]):
            self.narrow((step.inner.counter + 1, bounds), "i,i")
            if all(type(x) is float for x in bounds):
                self.same[bounds, 0] = int(bounds[1] - bounds[0]) + 1
        for slot in (step.inner.counter, *step.operands):
            self.narrow((slot,), "")

    def apply_conventions(self) -> None:
        """Settle the remaining choices by the conventions of notation, strongest first."""
        program = self.program
        for slot in self.arrays:
            self.narrow((slot,), _ARRAY)
        for step in self.products:  # a number stands before a row or a matrix, not after it
            after_column = "" if step.tree.detail else " i,,i"
            signatures = f"{_NUMBER_FIRST} {_MATRIX_PRODUCT}{after_column}"
            self.narrow((*step.operands, step.output), signatures)
        inputs, steps = program.inputs.items(), program.steps
        turned = {x.output: x.operands[0] for x in steps if x.tree.kind == "transpose"}
        capitals = {slot for key, slot in inputs if key[:1].isupper()}
        for operands in (x.operands for x in self.products if turned.keys() & x.operands):
            if capitals.issuperset(turned.get(x, x) for x in operands):  # as in QKᵀ
                self.narrow(operands, "ij,jk")
        for signatures in ("", "i ij"):  # a loss is a number, and a layer gives no row
            self.narrow((program.code.output,), signatures)
        has_arrays = any("" not in kinds for kinds in self.kinds.values())
        if has_arrays:  # or σ(Wx + b) is of numbers
            for slot in (turned.get(x, x) for step in self.products for x in step.operands):
                if slot in capitals:
                    self.narrow((slot,), "ij")
        has_series = any(x.tree.kind == "series" for x in steps)  # as ∑ w_j x^j has, of one x
        whole = {slot for x in steps for slot in x.operands[x.tree.kind in ("index", "entry") :]}
        for key, slot in inputs:
            if _SETTINGS.fullmatch(key):
                self.narrow((slot,), "")
            elif slot in whole and slot not in capitals:
                self.narrow((slot,), " i")
                if key == "x" and has_arrays and not has_series:
                    self.narrow((slot,), "i")
        for slots in self.sums:  # what is added to an array is an array, if it can be
            if {""} not in (self.kinds[slots[0]], self.kinds[slots[1]]):
                self.narrow(slots, _ALIKE)
            if self.kinds[slots[2]] == {"ii"}:
                for slot in capitals.intersection(slots):
                    self.narrow((slot,), "ij")
        for anything in (*program.inputs.values(), *self.kinds):
            for kind in _KINDS:
                if len(self.kinds[anything]) > 1:
                    self.narrow((anything,), kind)

    def shapes(self) -> dict[int, Shape]:
        """Join the axes that must have equal lengths, and return the shape of each slot."""
        for slot, rules in self.rules.items():
            for rule in (x for x in rules if len(x[0]) > 1):
                for signature in self._fitting(*rule)[:1]:
                    for axis, letter in enumerate(signature[rule[0].index(slot)].strip("'")):
                        self._join((slot, axis), (id(rule), letter))
        return {slot: self._shape(slot) for slot in range(len(self.program.slots))}

    def _shape(self, slot: int) -> Shape:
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
