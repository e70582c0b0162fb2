"""Translation from SymPy into terms, in the order and with the signs that people use."""

import functools
import math
from collections.abc import Mapping, Sequence

import sympy
from sympy import Expr

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic import symbols
from microgrid.symbolic.term import Term, term_of
from microgrid.symbolic.text import is_typed
from microgrid.symbolic.to_sympy import OPS, OpaqueCall

LARGEST_DENOMINATOR = 9  # past this, 0.1·x reads better than x/10

Factors = list[tuple[Expr, int]]  # each with 1 if it is above the bar, or −1 if below

indicator = Op("indicator", float, lambda y, condition: (0.0,), notation="𝟙[{0}]")
_MIRRORED = {
    symbols.less: symbols.greater,
    symbols.less_equal: symbols.greater_equal,
    symbols.greater: symbols.less,
    symbols.greater_equal: symbols.less_equal,
}


class TermBuilder:
    """A translator from SymPy to terms. Sums start with a plus, and quotients have one bar."""

    def __init__(self, names: Mapping[Expr, Term]) -> None:
        self.names = names  # in the order of the forward pass
        self.inputs: set[Expr] = set()

    def term(self, x: Expr) -> Term:
        """Translate an expression into a term. A function that has no op becomes NaN."""
        if x in self.names:
            return self.names[x]
        if x.is_Add:
            return self._sum(x)
        if x.is_Mul or x.is_Rational or (x.is_Pow and x.exp.is_Rational and x.exp < 0):
            return self._product(x)
        if x is sympy.pi:
            return Term(math.pi, "π")
        if x is sympy.E:
            return term_of(ops.exp, Term(1.0))
        if x.is_Pow and x.exp is sympy.S.Half:
            return term_of(ops.sqrt, self.term(x.base))
        if x.is_Atom:
            return Term(float(x) if x.is_extended_real else math.nan)
        op = ops.power if x.is_Pow else x.op if isinstance(x, OpaqueCall) else OPS.get(x.func)
        operands = list(map(self.term, x.args))
        if op is None:  # SymPy brought in a function of its own
            return Term(math.nan)
        if op not in symbols.CONDITIONS:
            return term_of(op, *operands)
        if x.args[0].is_number:
            op, operands = _MIRRORED.get(op, op), operands[::-1]
        return term_of(indicator, term_of(op, *operands))

    def _places(self, x: Expr) -> list[int]:
        """Return the positions, in the forward pass, of the named quantities that x contains."""
        return [i for i, name in enumerate(self.names) if name in x.free_symbols]

    def _sum(self, x: Expr) -> Term:
        def rank(part: Expr) -> tuple[bool, bool, list[int]]:
            return _is_negative(part), part.is_number, self._places(part)

        if _common_factor(x) != 1:
            return self._product(x)
        first, *rest = sorted(x.as_ordered_terms(), key=rank)
        total = self.term(first)
        for part in rest:
            op, part = (ops.sub, -part) if _is_negative(part) else (ops.add, part)
            total = term_of(op, total, self.term(part))
        return total

    def _product(self, x: Expr) -> Term:
        number, rest = x.as_coeff_Mul(rational=True)
        factors = []
        for factor in rest.as_ordered_factors():
            side = -1 if factor.is_Pow and factor.exp.is_Rational and factor.exp < 0 else 1
            common = _common_factor(factor := factor**side)
            number *= common**side
            if factor != 1:
                factors.append((factor / common, side))
        return self._quotient(*_with_fewest_minuses(number, factors))

    def _quotient(self, number: Expr, factors: Factors) -> Term:
        """Write a coefficient and its factors as one signed quotient."""

        def rank(factor: Expr) -> tuple[bool, bool, bool, int, bool]:
            """Order factors: numbers, then results from last to first, then inputs."""
            place = max(self._places(factor), default=0)
            is_input = factor.as_base_exp()[0] in self.inputs
            is_indicator = isinstance(factor, OpaqueCall) and factor.op in symbols.CONDITIONS
            order = place if is_input else -place
            return not factor.is_number, is_indicator, is_input, order, factor.is_Add

        factors = sorted(factors, key=lambda factor: rank(factor[0]))
        above, below = ([self.term(x) for x, side in factors if side == s] for s in (1, -1))
        amount = abs(number)
        is_decimal = amount.q > LARGEST_DENOMINATOR and is_typed(float(amount))
        top, bottom = (amount, 1) if is_decimal or amount.q > 1e6 else (amount.p, amount.q)
        if top != 1 or not above:
            above.insert(0, Term(float(top)))
        if bottom != 1:
            below.insert(0, Term(float(bottom)))
        product = _multiplied(above)
        if below:
            product = term_of(ops.div, product, _multiplied(below))
        return term_of(ops.neg, product) if number < 0 else product


def _common_factor(x: Expr) -> Expr:
    """Return the coefficient that all terms of a sum share, such as the 2 of 2a − 2y, or 1."""
    amounts = {abs(part.as_coeff_Mul(rational=True)[0]) for part in x.args} if x.is_Add else ()
    return next(iter(amounts)) if len(amounts) == 1 else sympy.S.One


def _with_fewest_minuses(number: Expr, factors: Factors) -> tuple[Expr, Factors]:
    """Negate some factors to avoid minus signs, and return the new (coefficient, factors).

    For example, (y − a)/(a − 1) becomes (a − y)/(1 − a).
    """
    sums = {i: x for i, (x, _) in enumerate(factors) if x.is_Add and any(map(_is_negative, x.args))}
    mixed = [i for i, x in sums.items() if not all(map(_is_negative, x.args))]
    turned = {i for i, x in sums.items() if i not in mixed or (len(mixed) > 1 and -1 in x.args)}
    if mixed and number * (-1) ** len(turned) < 0:
        turned ^= {min(mixed, key=lambda i: sums[i].as_coeff_Add()[0] != 0)}
    number *= (-1) ** len(turned)
    return number, [(-x if i in turned else x, side) for i, (x, side) in enumerate(factors)]


def _is_negative(x: Expr) -> bool:
    return bool(x.as_coeff_Mul(rational=True)[0] < 0)


def _multiplied(factors: Sequence[Term]) -> Term:
    return functools.reduce(functools.partial(term_of, ops.mul), factors)
