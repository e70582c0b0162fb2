"""Infer the shape of each input from the constraints of the whole formula.

Each constraint is a list of signatures, which `solver` explains. What an operation requires is
applied first. Where that leaves a choice, the usual conventions follow, strongest first, and one
that contradicts what is settled is passed over. Shapes that cannot fit at all are left for the
evaluation to report.
"""

import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from microgrid import ops
from microgrid.formula.functions import REDUCTIONS
from microgrid.formula.program import Program
from microgrid.formula.solver import Shape, Solver
from microgrid.formula.tree import Syntax

ShapeOf = Callable[[Hashable], Shape]  # gives a slot's shape

_SAME = ", i,i 'i,'i ij,ij ijk,ijk"
_ALIKE = ",, i,i,i 'i,'i,'i ij,ij,ij ijk,ijk,ijk 'i,i,'i i,'i,'i ij,j,ij j,ij,ij ij,'j,ij 'j,ij,ij"
_NUMBER_FIRST = ",, ,i,i ,'i,'i ,ij,ij ,ijk,ijk"
_SCALED = _NUMBER_FIRST + " i,,i 'i,,'i ij,,ij ijk,,ijk"
_MATRIX_PRODUCT = "i,i, 'i,i, i,'j,ij ij,j,i 'i,ij,'j i,ij,j ij,jk,ik"
_ALONG = {None: ", i, 'i, ij, ijk,", 0: "i, ij,j", -1: "i, ij,i", 1: "ij,i"}  # a reduction's axis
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
    solver = Solver()
    for key in program.spellings:
        solver.narrow(" i ij ijk", key)  # only a transpose makes a row
        if key in given:
            solver.narrow("ijk"[: len(given[key])], key)
            solver.lengths |= {(key, axis): length for axis, length in enumerate(given[key])}
    for slot in program.constants:
        solver.narrow("", slot)
    products: list[Syntax] = []
    arrays: list[Hashable] = []
    for tree in program.trees:
        if tree.depth:  # a name or a number requires nothing
            arrays += _require(solver, tree, products)
    for slot in arrays:
        solver.narrow("i 'i ij ijk", slot)
    _apply_conventions(solver, program, products)
    solver.finish(*program.spellings)
    return solver.shape


def _require(solver: Solver, tree: Syntax, products: list[Syntax]) -> list[Hashable]:
    """Add the constraints that a tree puts on its operands and on its own value.

    Return the slots that its notation treats as arrays, as a transpose or a norm does. If the tree
    may be a matrix product, add it to `products`.
    """
    narrow, kind, detail = solver.narrow, tree.kind, tree.detail
    first, *others = operands = [x.slot for x in tree.parts + tree.inner]
    if kind == "transpose":
        narrow(_CALLS[kind] if detail == ".T" else ", i,'i 'i,i ij,ji", first, tree)
        return [first]
    if kind == "call" and detail[0] in _CALLS | REDUCTIONS:
        name, options = detail
        along = _ALONG.get(options.get("axis"), "ijk,ij")
        narrow(_CALLS.get(name, _SAME if options.get("keepdims") else along), *operands, tree)
        is_dot = name == "sum" and products[-1:] == operands  # as ∑ y log p is
        return products[-1].operands if is_dot else operands
    if kind == "vector":
        solver.lengths[tree, 0] = len(operands)
        for entry in operands:
            narrow(",i j,ij 'j,ij", entry, tree)
    elif kind == "series":
        narrow(_SAME, first, tree)
        # An imaginary vector stands for each counter's range, and for each pair of bounds.
        ends: tuple[Any, ...] = tuple(x.key or x.detail for x in tree.inner[1:])
        if ends:
            narrow("i,i", (detail, "range"), ends)
            if all(isinstance(x, float) for x in ends):
                solver.lengths[ends, 0] = int(ends[1] - ends[0]) + 1
        for slot in (detail, *others):
            narrow("", slot)
    elif kind in ("index", "entry"):  # each index removes the first axis
        for index in tree.parts[1:]:
            axis = (index.slot, "range") if index.kind == "counter" else object()
            narrow("", index.slot)
            narrow("i,i, 'i,i, ij,i,j ijk,i,jk", first, axis, (tree, index))
            first = tree, index
        if all(x.kind != "slice" for x in tree.parts):
            narrow(_SAME, first, tree)
    elif kind == "product" and detail in "·@":  # or no sign
        products.append(tree)
        narrow(f"{_SCALED} {_MATRIX_PRODUCT}", *operands, tree)
    else:  # the operands broadcast together, one after another
        for i, operand in enumerate(others):
            narrow(f"{_ALIKE} {_SCALED}", first, operand, (tree, i))
            first = tree, i
        narrow(_SAME, first, tree)
    return operands if detail in ("@", "⊙") else []


def _apply_conventions(solver: Solver, program: Program, products: list[Syntax]) -> None:
    """Settle the choices that remain by the conventions of notation, strongest first."""
    narrow, kinds, inputs, trees = solver.narrow, solver.kinds, program.spellings, program.trees
    for tree in products:  # a number stands before a row or a matrix, not after it
        after_column = "" if tree.detail else " i,,i"
        narrow(f"{_NUMBER_FIRST} {_MATRIX_PRODUCT}{after_column}", *tree.operands, tree)
    turned: dict[Hashable, Hashable] = {x: x.operands[0] for x in trees if x.kind == "transpose"}
    capitals: set[Hashable] = {key for key in inputs if key[0].isupper()}
    factors = []
    for tree in products:
        pair = [turned.get(x, x) for x in tree.operands]  # without their transposes
        factors += pair
        if pair != tree.operands and capitals.issuperset(pair):  # as in QKᵀ
            narrow("ij,jk", *tree.operands)
    for result in ("", "i ij"):  # a loss is a number, and a layer gives no row
        narrow(result, program.statements[-1].tree)
    has_arrays = any("" not in x for x in kinds.values())
    for slot in factors:
        if has_arrays and slot in capitals:  # or σ(Wx + b) is of numbers
            narrow("ij", slot)
    has_series = any(x.kind == "series" for x in trees)  # as ∑ w_j x^j has, of one x
    whole = {slot for x in trees for slot in x.operands[x.kind in ("index", "entry") :]}
    for key in inputs:
        if _SETTINGS.fullmatch(key):
            narrow("", key)
        elif key in whole and key not in capitals:
            narrow(" i", key)
            if key == "x" and has_arrays and not has_series:
                narrow("i", key)
    for tree in trees:
        if tree.detail in (ops.add, ops.sub, "*"):  # what is added to an array is an array
            if all(kinds[x] != {""} for x in tree.operands):
                narrow(_ALIKE, *tree.operands, tree)
            for slot in tree.operands:
                if slot in capitals and kinds[tree] == {"ij"}:
                    narrow("ij", slot)
