"""The textbook's rules: the chain rule run over a formula of arrays, as in ∂L/∂W = δxᵀ.

They are only notation. The gradients come from the scalar graph, and each rule is checked against
those before it is shown.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.core.blocks import Shape
from microgrid.operation import Op
from microgrid.scene.names import Names
from microgrid.symbolic import arrays
from microgrid.symbolic.arrays import (
    function,
    ones,
    outer_product,
    product,
    shape_of,
    softmax,
    transposed,
)
from microgrid.symbolic.term import Term, as_term, is_exactly
from microgrid.symbolic.text import printable
from microgrid.symbolic.tidy import TooLongError

# The table's rules for these read well on arrays. Any other is written f′(z).
SPELT_OUT = frozenset(
    {ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.power, ops.exp, ops.log, ops.sqrt}
)

Define = Callable[[str, Term], Term]  # gives a name to an array that a rule needs


class ChainRule:
    """Use it while `following` the tidy rules. `define` names what is no input, such as p and y."""

    def __init__(self, define: Define, names: Names) -> None:
        self._define, self._names, self._indexed = define, names, names.indexed

    def back(self, term: Term, upstream: Term | None, name: Term) -> Iterator[tuple[Term, Any]]:
        """Each use of a name in `term`, with its share of the gradient or None if no rule is known.

        `name` is how the rules are to write `term` itself.
        """
        if term.op is None:
            yield term, upstream
        for i, x in enumerate(term.operands):
            if x.has_letters:
                try:
                    share = None if upstream is None else self.through(term, i, upstream, name)
                except TooLongError:
                    share = None
                yield from self.back(x, share, x)

    def through(self, term: Term, i: int, upstream: Term, name: Term) -> Any:
        """The gradient of one operand, or None. Signs and plain factors stay on the outside."""
        if upstream.op is ops.neg and term.op is not function("softmax"):
            inner = self.through(term, i, upstream.operands[0], name)
            return None if inner is None else -inner
        if upstream.op is ops.div and not upstream.operands[1].has_letters and shape_of(upstream):
            inner = self.through(term, i, upstream.operands[0], name)
            return None if inner is None else inner / upstream.operands[1]
        if isinstance(term.op, arrays.Notation):
            return self._of_arrays(term, i, upstream, name)
        local = local_gradient(term, i, name)
        return None if local is None else _summed_to(shape_of(term.operands[i]), local, upstream)

    def _of_arrays(self, term: Term, i: int, upstream: Term, name: Term) -> Any:
        op, x, other = term.op, term.operands[i], term.operands[i - 1]
        if op is arrays.matmul and i == 0:
            if len(shape_of(other)) == 1:
                return outer_product(upstream, other)
            return product(upstream, transposed(other))
        if op is arrays.matmul:
            return product(transposed(other), upstream)
        if op is arrays.inner:
            return times(other, upstream)
        if op is arrays.outer:
            return product(transposed(upstream) if i else upstream, other)
        if op is arrays.transpose:
            return transposed(upstream)
        if op is arrays.half_square:
            return times(x, upstream)
        if op is arrays.stack:
            return self._entry(upstream, i)
        if op is function("concat"):
            start = sum(len(part.number) for part in term.operands[:i])
            span = (slice(start, start + len(x.number)),)
            return arrays.Index(self._indexed("", span), span).of(upstream.number[span], upstream)
        if isinstance(op, arrays.Index):
            return self._placed(upstream, op, shape_of(x))
        if op is function("softmax"):
            return self._softmax(name, upstream)
        if op is function("cross-entropy") and i == 0:
            return times(self._define("p", softmax(x)) - other, upstream)
        if op is function("binary-cross-entropy") and i == 0:
            return times(ops.sigmoid(x) - other, upstream)
        if op is function("correlate"):
            return _slid("correlate", other, upstream) if i else _slid("convolve", upstream, other)
        if op is function("convolve"):
            return _slid("correlate", upstream, other)
        return _of_reduction(term, upstream, name)

    def _softmax(self, p: Term, upstream: Term) -> Any:
        if len(shape_of(p)) == 2:
            weighted = p * upstream
            return p * (upstream - _sum_to((len(p.number), 1), weighted))
        one_hot = np.eye(1, len(p.number), int(np.argmin(upstream.number)))[0]
        if arrays.agree(-upstream.number * p.number, one_hot):  # the loss is −log of one entry
            return p - self._define("y", Term(one_hot))
        jacobian = function("diag").of(np.diag(p.number), p) - outer_product(p, p)
        return product(jacobian, upstream)

    def _placed(self, upstream: Term, part: arrays.Index, shape: Shape) -> Term | None:
        """The gradient of one entry of a vector, or of one row of a matrix, amid zeros."""
        row, *others = part.index
        if others or not isinstance(row, int) or len(shape) > 2:
            return None
        unit = Term(np.eye(1, shape[0], row)[0], self._names.of_unit_vector(row), "value")
        return outer_product(unit, upstream) if len(shape) == 2 else times(unit, upstream)

    def _entry(self, vector: Term, i: int) -> Any:
        if not shape_of(vector):
            return vector
        if isinstance(vector.name, str) and vector.name:
            return Term(float(vector.number[i]), self._indexed(vector.name, (i,)), "value")
        if vector.op in SPELT_OUT:
            return vector.op(*(self._entry(x, i) for x in vector.operands))
        return arrays.Index(self._indexed("", (i,)), (i,)).of(vector.number[i], vector)


def local_gradient(term: Term, i: int, name: Term) -> Term | None:
    """∂term/∂operand, entry by entry, by the table's rule."""
    op = term.op
    assert op is not None
    if op in SPELT_OUT:
        return as_term(op.partials(name, *term.operands)[i])
    if i > 0:
        return None
    numbers = np.broadcast(term.number, *(x.number for x in term.operands))
    slopes = [_slope(op, entry) for entry in numbers]
    derivative = function(printable(op.symbol) + "′")
    return derivative.of(np.reshape(slopes, numbers.shape), *term.operands)


def _slope(op: Op, numbers: Any) -> float:
    return float(op.local_grads(*map(float, numbers))[0])


def times(local: Term, upstream: Term) -> Any:
    """Their product, with the sign first, then a single number, and a division last."""
    for x, other in ((local, upstream), (upstream, local)):
        if x.name == arrays.ONES and shape_of(x) == shape_of(other):
            return other
    if upstream.op is ops.mul and upstream.operands[1].name == arrays.ONES:
        factor, all_ones = upstream.operands
        return times(times(local, all_ones), factor)
    if local.op is ops.neg:
        return -times(local.operands[0], upstream)
    if local.op is ops.div and not is_exactly(local.operands[0], 1):
        return times(local.operands[0], upstream) / local.operands[1]
    if local.op is ops.div:
        return upstream / local.operands[1]
    if upstream.op is ops.div:
        return times(local, upstream.operands[0]) / upstream.operands[1]
    return upstream * local if shape_of(local) and not shape_of(upstream) else local * upstream


def _summed_to(shape: Shape, local: Term, upstream: Term) -> Any:
    """An operand that was broadcast gets the sum over its copies."""
    share = times(local, upstream)
    return share if shape_of(share) == shape else _sum_to(shape, share)


def _sum_to(shape: Shape, x: Term) -> Any:
    if x.op is ops.neg:
        inside = _sum_to(shape, x.operands[0])
        return None if inside is None else -inside
    if not shape:
        if x.op is ops.div and not shape_of(x.operands[1]):
            return _sum_to(shape, x.operands[0]) / x.operands[1]
        if x.op is ops.mul and all(len(shape_of(v)) == 1 for v in x.operands):
            a, b = x.operands
            if shape_of(a) == shape_of(b):
                return product(a, b)
        return function("sum").of(np.sum(x.number), x)
    if len(shape_of(x)) != 2:
        return None
    height, width = shape_of(x)
    if shape == (height, 1):
        return function("rowsum").of(x.number.sum(axis=1, keepdims=True), x)
    if shape in ((width,), (1, width)):
        return function("colsum").of(x.number.sum(axis=0).reshape(shape), x)
    return None


def _slid(name: str, a: Term, b: Term) -> Term:
    return function(name).of(getattr(np, name)(a.number, b.number), a, b)


def _of_reduction(term: Term, upstream: Term, name: Term) -> Any:
    x = term.operands[0]
    shape, count = shape_of(x), float(np.size(x.number) // np.size(term.number))
    for axis in (None, 0, 1):
        is_mean = term.op is arrays.along("mean", x, axis)
        if is_mean or term.op is arrays.along("sum", x, axis):
            if axis == 1 and len(shape_of(term)) == 1:
                spread = outer_product(upstream, ones(shape[1:]))
            else:
                spread = upstream * ones(shape)
            return spread / count if is_mean else spread
    if term.op in (function("var"), function("std")):
        deviation = x - function("mean").of(x.number.mean(), x)
        local = 2 * deviation / count if term.op is function("var") else deviation / (count * name)
        return times(local, upstream)
    return None


def with_operand(term: Term, operand: Term) -> Term:
    """The same op, with another way of writing its first operand."""
    return replace(term, operands=(operand, *term.operands[1:]), size=len(term.operands) + 1)
