"""The textbook's rules: the chain rule run over a formula of arrays, as in ∂L/∂W = δxᵀ or ṡ = Wẋ.

They are only notation. The numbers come from the scalar graph, and each rule is checked against
those before it is shown. An op that has no rule raises NotImplementedError.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.operation import Op
from microgrid.scene.names import Names
from microgrid.symbolic import array_ops, arrays, symbols
from microgrid.symbolic.array_ops import ArrayOp, Joining, indicator, summed_to
from microgrid.symbolic.arrays import function, ones, zeros_like
from microgrid.symbolic.factors import signed_sum, times
from microgrid.symbolic.term import Term, as_term, written
from microgrid.symbolic.text import printable
from microgrid.symbolic.tidy import TooLongError

# The table's rules for these read well on arrays. Any other is written f′(z).
SPELT_OUT = frozenset(
    {ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.power, ops.exp, ops.log, ops.sqrt, ops.total}
    | {ops.sin, ops.cos, ops.square, ops.reciprocal, ops.log1p}
)
_WINS = {ops.maximum: symbols.greater, ops.minimum: symbols.less}

Define = Callable[[str, Term], Term]  # gives a name to an array that a rule needs


class ChainRule:
    """Reverse-mode differentiation of a formula of arrays. Use it while `following` the tidy rules.

    `define` gives a name to an array that a rule needs and that is no input, such as p or y.
    """

    def __init__(self, define: Define, names: Names) -> None:
        self._define, self._names = define, names

    def back(self, term: Term, upstream: Term | None, name: Term) -> Iterator[tuple[Term, Any]]:
        """Yield (name, share of the gradient) for each use of a name in the formula `term`.

        `upstream` is the gradient of `term`, and `name` is how the rules write `term` itself. A
        share is None where an op on the way has no rule.
        """
        if term.op is None:
            yield term, upstream
        term = _fused(term)
        for i, x in enumerate(term.operands):
            if x.has_letters:
                share = None
                with suppress(TooLongError, NotImplementedError, ValueError):  # or a misfit shape
                    share = None if upstream is None else self.through(term, i, upstream, name)
                yield from self.back(x, share, x)

    def through(self, term: Term, i: int, upstream: Term, name: Term) -> Term:
        """Return the gradient of operand i of `term`, given the `upstream` gradient of `term`."""
        op, x = term.op, term.operands[i]
        if not isinstance(op, ArrayOp):
            return summed_to(x.shape, times(local_gradient(term, i, name), upstream))
        if op.name == "softmax" and (short := self._through_softmax(name, upstream)) is not None:
            return short
        if op.name == "gather" and x.ndim == 1 and not term.shape:
            unit = op.vjp(name, [x], 0, Term(1.0)).number
            return times(Term(unit, self._names.of_unit_vector(unit.argmax()), "value"), upstream)
        if op.name == "stack" and not x.shape:
            if any(y.operands and not y.name for y in term.operands):
                raise NotImplementedError  # its Jacobian says more than a rule for each entry would
            return self._entry(upstream, i)
        share = op.vjp(name, term.operands, i, upstream)
        return self._with_p(share) if op is array_ops.cross_entropy else share

    def _with_p(self, rule: Term) -> Term:
        """Replace softmax(…) in a rule by the symbol p, or by P for a batch."""
        if rule.op_name == "softmax":
            return self._define("p" if rule.ndim == 1 else "P", rule)
        return rule if rule.name else replace(rule, operands=(*map(self._with_p, rule.operands),))

    def _through_softmax(self, p: Term, upstream: Term) -> Term | None:
        """Return the gradient of softmax's scores in a short form, or None if there is none.

        It is p − y if the loss is −log of some entries, and otherwise uses the Jacobian of a
        vector.
        """
        picked, count = -upstream.number * p.number, float(np.size(p.number) // p.number.shape[-1])
        for share in (count, 1.0):
            y = np.round(picked * share)
            if arrays.agree(picked * share, y) and (y.sum(-1) == 1).all() and y.min() == 0:
                target = self._define("y" if y.ndim == 1 else "Y", Term(y + 0.0))
                return times(written(ops.sub, p, target), over=share)
        if p.ndim > 1:
            return None
        jacobian = written(ops.sub, array_ops.diag.on(p), array_ops.outer.on(p, p))
        return array_ops.product(jacobian, upstream)

    def _entry(self, vector: Term, i: int) -> Term:
        """Write entry i of a formula for a vector."""
        if not vector.shape:
            return vector
        if vector.quantity == "value":
            name = self._names.indexed(str(vector.name), (i,))
            return Term(float(vector.number[i]), name, "value")
        if vector.op in SPELT_OUT and not vector.name:
            return as_term(vector.op(*(self._entry(x, i) for x in vector.operands)))
        return array_ops.part(vector, (i,), self._names.start)


def shares(term: Term, tangents: Mapping[Term, Term], name: Term) -> list[Term]:
    """Return the terms that add up to a formula's tangent, given the tangents of its names.

    A name that is not in `tangents` has the tangent 0. `name` is how to write `term` itself.
    """
    if term.op is None:
        return [tangents[term]] if term in tangents else []
    term = _fused(term)
    op, xs, inner = term.op, term.operands, [shares(x, tangents, x) for x in term.operands]
    if isinstance(op, Joining) and any(inner):
        filled = (signed_sum(parts) if parts else zeros_like(x) for parts, x in zip(inner, xs))
        return [op.on(*filled)]
    found = []
    for i, parts in enumerate(inner):
        if op in (ops.add, ops.total) or (op is ops.sub and i == 0):
            found += parts
        elif parts and isinstance(op, ArrayOp):
            found.append(op.jvp(name, xs, i, signed_sum(parts)))
        elif parts:
            found.append(times(local_gradient(term, i, name), signed_sum(parts)))
    if found and np.broadcast_shapes(*(x.shape for x in found)) != term.shape:
        return [times(signed_sum(found), ones(term.shape))]
    return found


_LOG_SIGMOID = Op("log σ", NotImplemented, lambda y, z: (1 - ops.sigmoid(z),))


def _fused(term: Term) -> Term:
    """Rewrite log σ(z) as one op, so that its slope reads 1 − σ(z) and not σ′(z)/σ(z)."""
    is_fused = term.op is ops.log and term.operands[0].op is ops.sigmoid
    return replace(term, op=_LOG_SIGMOID, operands=term.operands[0].operands) if is_fused else term


def local_gradient(term: Term, i: int, name: Term) -> Term:
    """Return ∂term/∂(operand i) of an elementwise op, writing `term` itself as `name`.

    An op whose rule is not spelt out gives f′(z). If that will not do, raise NotImplementedError.
    """
    op, xs = term.op, term.operands
    assert op is not None
    if op is ops.power and i == 0 and xs[1].is_constant:
        return times(xs[1], xs[0] ** (xs[1].number - 1))
    if op in SPELT_OUT or op is _LOG_SIGMOID:
        return as_term(op.partials(name, *xs)[i])
    if op in _WINS:
        return indicator(written(_WINS[op], xs[i], xs[1 - i]))
    if op is function("where") and i:
        return xs[0] if i == 1 else written(ops.sub, Term(1.0), xs[0])
    if i > 0 or isinstance(op, arrays.Notation):
        raise NotImplementedError
    numbers = np.broadcast(term.number, *(x.number for x in xs))
    slopes = [float(op.local_grads(*map(float, entry))[0]) for entry in numbers]
    return function(printable(op.symbol) + "′").of(np.reshape(slopes, numbers.shape), *xs)
