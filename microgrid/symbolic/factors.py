"""Products as a textbook writes them: one sign, one number, then letters, and a division last."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from microgrid import ops
from microgrid.symbolic.arrays import ONES, ones
from microgrid.symbolic.term import Term, as_term, chained, is_exactly, written, written_form

_LARGEST = 1e15  # of a number that is multiplied into the coefficient, which must not overflow
_SMALL_POWERS = range(2, 10)  # these join other factors of their base, so that x²·x is x³
_MOST_SIGNED = 16  # terms; a longer sum stays flat, so that writing it takes no deep recursion


@dataclass
class Factors:
    """A product taken apart: number/divisor, times the other `factors`.

    Each of those has its exponent, which is negative if it is below the bar.
    """

    number: float = 1.0
    divisor: float = 1.0
    factors: list[tuple[Term, int]] = field(default_factory=list)

    def take(self, x: Term, side: int = 1) -> Factors:
        """Multiply this product in place by x, or with side −1 divide it by x, and return self."""
        if x.shows(ops.neg):
            self.number = -self.number
            self.take(x.operands[0], side)
        elif x.shows(ops.mul, ops.div):
            self.take(x.operands[0], side).take(x.operands[1], -side if x.op is ops.div else side)
        elif x.shows(ops.power) and any(is_exactly(x.operands[1], n) for n in _SMALL_POWERS):
            self.factors.append((x.operands[0], side * int(x.operands[1].number)))
        elif not x.is_constant or x.shape or not 1 / _LARGEST < abs(x.number) < _LARGEST:
            self.factors.append((x, side))
        elif side > 0:
            self.number *= x.number
        else:
            self.divisor *= x.number
        return self

    def term(self) -> Term:
        """Put the product together again. Factors that are alike cancel, or become a power."""
        first, powers = dict[object, Term](), Counter[Term]()
        for x, exponent in self.factors:
            powers[first.setdefault(written_form(x), x)] += 0 if x.name == ONES else exponent
        above, below = ([_raised(x, n) for x, n in side.items()] for side in (+powers, -powers))
        above.sort(key=lambda x: bool(x.shape))
        if _shape([*above, *below]) != _shape(powers):
            above.append(ones(_shape(powers)))
        top, bottom = abs(self.number), abs(self.divisor)
        if bottom != 1 and top % 0.5 == bottom % 1 == 0:  # 0.5 × 2/3 is written 1/3
            top, bottom = (Fraction(top) / Fraction(bottom)).as_integer_ratio()
        elif top != 1 and bottom % 1:
            top, bottom = top / bottom, 1
        if top != 1 or not above:
            above.insert(0, as_term(top))
        if bottom != 1:
            below.insert(0, as_term(bottom))
        result = chained(ops.mul, above)
        if below:
            result = written(ops.div, result, chained(ops.mul, below))
        return _negated(result) if self.number * self.divisor < 0 else result


def _raised(x: Term, power: int) -> Term:
    return x if power == 1 else written(ops.power, x, as_term(power))


def _shape(factors: Iterable[Term]) -> tuple[int, ...]:
    shapes = [x.shape for x in factors if x.shape]
    return np.broadcast_shapes(*shapes) if shapes else ()  # NumPy is slow on single numbers


def _negated(x: Term) -> Term:
    return written(ops.sub, *x.operands[::-1]) if x.shows(ops.sub) else written(ops.neg, x)


def times(*factors: Term | float, over: Term | float = 1.0) -> Term:
    """Multiply the factors and divide by `over`, with signs and numbers gathered at the front.

    >>> from microgrid.symbolic.writer import Writer
    >>> Writer().maths(times(-0.5, Term(3.0, "δ"), -2.0, Term(np.ones(2), "μ")))
    'δ·μ'
    """
    found = functools.reduce(Factors.take, map(as_term, factors), Factors())
    return found.take(as_term(over), -1).term()


def with_numbers_outside(linear: Callable[[Term], Term], x: Term) -> Term:
    """Return `linear(x)` with the scalar factors of x moved out: Wᵀδ/2, not Wᵀ(δ/2)."""
    outside = Factors().take(x)
    arrays = [(y, n) for y, n in outside.factors if y.shape]
    if all(n < 0 for _, n in arrays):
        return linear(x)
    outside.factors = [(y, n) for y, n in outside.factors if not y.shape]
    return outside.take(linear(Factors(factors=arrays).term())).term()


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
        if x.op and x.shows(ops.add, ops.sub) and x.operands[0].shape == x.shape:
            return written(x.op, plus(total, x.operands[0]), x.operands[1])
        return written(ops.add, total, x)

    return (
        functools.reduce(plus, terms) if len(terms) <= _MOST_SIGNED else written(ops.total, *terms)
    )
