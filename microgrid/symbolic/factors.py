"""Products as a textbook writes them: one sign, one number, then letters, and a division last."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from microgrid import ops
from microgrid.symbolic.arrays import ONES, ones, shape_of
from microgrid.symbolic.term import Term, as_term
from microgrid.symbolic.tidy import chained, written, written_form

_LARGEST_DENOMINATOR = 10_000
_MOST_SIGNED = 16  # terms; a longer sum stays flat, so that writing it takes no deep recursion


@dataclass
class Factors:
    """A product taken apart as number × Π above / (count × Π below), with a whole `count`."""

    number: float = 1.0
    count: int = 1
    above: list[Term] = field(default_factory=list)
    below: list[Term] = field(default_factory=list)

    def take(self, x: Term, inverted: bool = False) -> Factors:
        """Multiply this product in place by x, or divide it by x if `inverted`, and return self."""
        if x.is_constant and not shape_of(x) and x.number and np.isfinite(x.number):
            if inverted and x.number.is_integer():
                self.number *= np.sign(x.number)
                self.count *= int(abs(x.number))
            else:
                self.number *= 1 / x.number if inverted else x.number
        elif x.shows(ops.neg):
            self.number = -self.number
            self.take(x.operands[0], inverted)
        elif x.shows(ops.mul, ops.div):
            self.take(x.operands[0], inverted).take(x.operands[1], inverted != (x.op is ops.div))
        else:
            (self.below if inverted else self.above).append(x)
        return self

    def term(self) -> Term:
        """Put the product together again, cancelling the factors that are both above and below."""
        above, below, shape = list(self.above), [], _shape([*self.above, *self.below])
        for x in self.below:
            same = next(
                (i for i, y in enumerate(above) if written_form(y) == written_form(x)), None
            )
            if same is None:
                below.append(x)
            else:
                above[same] = ones(shape_of(x))
        letters = [x for x in above if x.name != ONES]
        above = letters if _shape([*letters, *below]) == shape else [*letters, ones(shape)]
        top, bottom = self._ratio()
        above.sort(key=lambda x: (bool(shape_of(x)), x.name == ONES))
        if top != 1 or not above:
            above.insert(0, Term(top))
        if bottom != 1:
            below.insert(0, Term(bottom))
        result = chained(ops.mul, above)
        if below:
            result = written(ops.div, result, chained(ops.mul, below))
        return result if self.number > 0 else _negated(result)

    def _ratio(self) -> tuple[float, float]:
        """Return the numerator and denominator of the coefficient: 0.5 × 2 / 3 gives 1 and 3."""
        size = abs(self.number)
        ratio = Fraction(size).limit_denominator(_LARGEST_DENOMINATOR)
        is_whole, is_half = ratio.denominator == 1, ratio.denominator == 2
        if not (float(ratio) == size and (is_whole or (is_half and self.count > 1))):
            return float(size), float(self.count)
        ratio /= self.count
        return float(ratio.numerator), float(ratio.denominator)


def _shape(factors: Sequence[Term]) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(shape_of, factors))


def _negated(x: Term) -> Term:
    return written(ops.sub, *x.operands[::-1]) if x.shows(ops.sub) else written(ops.neg, x)


def times(*factors: Term | float, over: Term | float = 1.0) -> Term:
    """Multiply the factors and divide by `over`, with signs and numbers gathered at the front.

    >>> from microgrid.symbolic.writer import Writer
    >>> Writer().maths(times(-0.5, Term(3.0, "δ"), -2.0, Term(np.ones(2), "μ")))
    'δ·μ'
    """
    found = functools.reduce(Factors.take, map(as_term, factors), Factors())
    return found.take(as_term(over), inverted=True).term()


def with_numbers_outside(linear: Callable[[Term], Term], x: Term) -> Term:
    """Return `linear(x)` with the scalar factors of x moved out: Wᵀδ/2, not Wᵀ(δ/2)."""
    outside = Factors().take(x)
    arrays = [[y for y in side if shape_of(y)] for side in (outside.above, outside.below)]
    if not arrays[0]:
        return linear(x)
    outside.above, outside.below = (
        [y for y in side if not shape_of(y)] for side in (outside.above, outside.below)
    )
    return outside.take(linear(Factors(1.0, 1, *arrays).term())).term()


def collected(terms: Sequence[Term]) -> Term:
    """Add up terms, collecting those that are alike: y + y becomes 2·y."""
    alike = defaultdict[object, list[Term]](list)
    for x in terms:
        alike[written_form(x)].append(x)
    return signed_sum([times(len(xs), xs[0]) if xs[1:] else xs[0] for xs in alike.values()])


def signed_sum(terms: Sequence[Term]) -> Term:
    """Add up terms, writing a + (−b) as a − b."""

    def plus(total: Term, x: Term) -> Term:
        if x.shows(ops.neg):
            return written(ops.sub, total, x.operands[0])
        if x.op and x.shows(ops.add, ops.sub) and shape_of(x.operands[0]) == shape_of(x):
            return written(x.op, plus(total, x.operands[0]), x.operands[1])
        return written(ops.add, total, x)

    return (
        functools.reduce(plus, terms) if len(terms) <= _MOST_SIGNED else written(ops.total, *terms)
    )
