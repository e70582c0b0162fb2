"""The textbook's rules in forward mode, as in ṡ = Wẋ. Like `rules`, they are only notation."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.scene.formulas import NoFormulaError
from microgrid.scene.rules import local_gradient, times
from microgrid.symbolic import arrays
from microgrid.symbolic.arrays import function, ones, product, shape_of, softmax
from microgrid.symbolic.term import Term, as_term
from microgrid.symbolic.tidy import added, written

_MOST_SIGNED = 16  # terms; a longer sum stays flat, so that writing it takes no deep recursion
_BILINEAR: dict[Any, Any] = {
    arrays.matmul: np.matmul,
    arrays.inner: np.dot,
    arrays.outer: np.outer,
    function("correlate"): np.correlate,
    function("convolve"): np.convolve,
}


def shares(term: Term, tangents: Mapping[Term, Term], name: Term) -> list[Term]:
    """The terms of a formula's tangent, given those of its names. One that is left out is 0.

    Use it while `following` the tidy rules. `name` is how the rules are to write `term` itself.
    """
    if term.op is None:
        return [tangents[term]] if term in tangents else []
    inner = [shares(x, tangents, x) for x in term.operands]
    if not any(inner):
        return []
    if term.op is arrays.stack:
        entries = [signed_sum(x) if x else Term(0.0) for x in inner]
        return [arrays.stack.of([x.number for x in entries], *entries)]
    if term.op is function("concat"):
        pairs = zip(inner, term.operands)
        runs = [signed_sum(x) if x else Term(np.zeros(shape_of(run))) for x, run in pairs]
        return [function("concat").of(np.concatenate([x.number for x in runs]), *runs)]
    found = []
    for i, parts in enumerate(inner):
        if term.op is ops.add or (term.op is ops.sub and i == 0):
            found += parts
        elif parts:
            found.append(as_term(_through(term, i, signed_sum(parts), name)))
    if np.broadcast_shapes(*map(shape_of, found)) != shape_of(term):
        return [signed_sum(found) * ones(shape_of(term))]
    return found


def signed_sum(terms: Sequence[Term]) -> Term:
    """With a − b for a + (−b)."""

    def plus(total: Term, x: Term) -> Term:
        if x.op is ops.neg:
            return written(ops.sub, total, x.operands[0])
        return written(ops.add, total, x)

    return functools.reduce(plus, terms) if len(terms) <= _MOST_SIGNED else added(terms)


def _through(term: Term, i: int, tangent: Term, name: Term) -> Any:
    """What one operand's tangent adds to that of `term`."""
    op, x, other = term.op, term.operands[i], term.operands[i - 1]
    if not isinstance(op, arrays.Notation):
        if op in (ops.total, ops.identity):
            return tangent
        if (local := local_gradient(term, i, name)) is None:
            raise NoFormulaError
        return times(local, tangent)
    if op in _BILINEAR:
        a, b = (other, tangent) if i else (tangent, other)
        return op.of(_BILINEAR[op](a.number, b.number), a, b)
    if op is arrays.transpose:
        return arrays.transposed(tangent)
    if isinstance(op, arrays.Index):
        return op.of(tangent.number[op.index], tangent)
    if op is arrays.half_square:
        return _inner(x, tangent)
    if op is function("softmax") and len(shape_of(x)) == 1:
        return name * (tangent - product(name, tangent))
    if op is function("softmax"):
        weighted = name * tangent
        sums = function("rowsum").of(weighted.number.sum(axis=-1, keepdims=True), weighted)
        return name * (tangent - sums)
    if op is function("cross-entropy") and i == 0:
        return _inner(softmax(x) - other, tangent)
    if op is function("binary-cross-entropy") and i == 0:
        return _inner(ops.sigmoid(x) - other, tangent)
    if op in (function("var"), function("std")):
        spread = _inner(x - function("mean").of(x.number.mean(), x), tangent)
        count = float(x.number.size)
        return 2 * spread / count if op is function("var") else spread / (count * name)
    for kind in ("sum", "mean"):
        for axis in (None, 0, 1):
            if op is arrays.along(kind, x, axis):
                number = getattr(np, kind)(tangent.number, axis)
                return op.of(np.reshape(number, shape_of(term)), tangent)
    raise NoFormulaError


def _inner(a: Term, b: Term) -> Any:
    if len(shape_of(a)) == 1:
        return product(a, b)
    return function("sum").of(np.sum(a.number * b.number), a * b) if shape_of(a) else a * b
