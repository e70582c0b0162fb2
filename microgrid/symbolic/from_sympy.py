"""Translation from SymPy into terms, in the order and with the signs that people use."""

import math

import sympy
from sympy import Expr

from microgrid import ops
from microgrid.symbolic import symbols
from microgrid.symbolic.array_ops import indicator
from microgrid.symbolic.factors import Factors, signed_sum
from microgrid.symbolic.term import Partial, Term, written
from microgrid.symbolic.text import is_typed
from microgrid.symbolic.to_sympy import OPS, OpaqueCall

LARGEST_DENOMINATOR = 9  # past this, 0.1·x reads better than x/10

_MIRRORED = {symbols.less: symbols.greater, symbols.less_equal: symbols.greater_equal}
_MIRRORED |= {mirrored: op for op, mirrored in _MIRRORED.items()}


class TermBuilder:
    """A translator from SymPy to terms. Sums start with a plus, and quotients have one bar."""

    def __init__(self) -> None:
        self.names: dict[Expr, Term] = {}  # in the order of the forward pass
        self.inputs: set[Expr] = set()

    def symbol(self, name: str | Partial) -> Expr:
        """Return a new variable, which is translated as this name."""
        self.names[symbol := sympy.Dummy()] = Term(math.nan, name)
        return symbol

    def term(self, x: Expr) -> Term:
        """Translate an expression into a term. A function that has no op becomes NaN."""
        if x in self.names:
            return self.names[x]
        if x.is_Add and abs(_common_factor(x)) == 1:
            parts = sorted(x.as_ordered_terms(), key=self._in_sum)
            return signed_sum(list(map(self._signed, parts)))
        if x.is_Add or x.is_Mul or x.is_Rational or _is_divisor(x):
            return self._product(x)
        if x is sympy.pi:
            return Term(math.pi, "π")
        if x is sympy.E:
            return written(ops.exp, Term(1.0))
        if x.is_Pow and x.exp is sympy.S.Half:
            return written(ops.sqrt, self.term(x.base))
        op = ops.power if x.is_Pow else x.op if isinstance(x, OpaqueCall) else OPS.get(x.func)
        operands = list(map(self.term, x.args))
        if op is None:  # it is not finite, or SymPy brought in a function of its own
            return Term(math.nan)
        if op in symbols.CONDITIONS and x.args[0].is_number:  # x < 1 reads better than 1 > x
            op, operands = _MIRRORED.get(op, op), operands[::-1]
        term = written(op, *operands, number=math.nan)
        return indicator(term) if op in symbols.CONDITIONS else term

    def _signed(self, part: Expr) -> Term:
        return written(ops.neg, self.term(-part)) if _is_negative(part) else self.term(part)

    def _product(self, x: Expr) -> Term:
        """Write a product with few minuses: (a − y)/(1 − a), and not (y − a)/(a − 1)."""
        number, rest = x.as_coeff_Mul(rational=True)
        sides = {}  # for each factor, 1 if it is above the bar, or −1 if it is below
        for factor in sorted(rest.as_ordered_factors(), key=self._in_product):
            side = -1 if _is_divisor(factor) else 1
            common = _common_factor(factor**side)
            number *= common**side
            sides[factor**side / common] = side
        differences = [y for y in sides if y.is_Add and any(map(_is_negative, y.args))]
        turned = []
        if number < 0 and differences:
            number, turned = -number, [min(differences, key=lambda y: y.as_coeff_Add()[0] != 0)]
        is_decimal = number.q > 1e6 or (number.q > LARGEST_DENOMINATOR and is_typed(float(number)))
        product = Factors(float(number)) if is_decimal else Factors(number.p, number.q)
        for factor, side in sides.items():
            if factor != 1:
                product.take(self.term(-factor if factor in turned else factor), side)
        return product.term()

    def _places(self, x: Expr) -> list[int]:
        """Return the positions, in the forward pass, of the named quantities that x contains."""
        return [i for i, name in enumerate(self.names) if name in x.free_symbols]

    def _in_sum(self, part: Expr) -> tuple[object, ...]:
        """Return the key that orders a sum: what is added comes first, with any number last."""
        return _is_negative(part), part.is_number, self._places(part)

    def _in_product(self, factor: Expr) -> tuple[object, ...]:
        """Return the key that orders factors: numbers, results from last to first, then inputs."""
        base, place = factor.as_base_exp()[0], max(self._places(factor), default=0)
        is_input = base in self.inputs
        is_indicator = isinstance(factor, OpaqueCall) and factor.op in symbols.CONDITIONS
        order = place if is_input else -place
        return not factor.is_number, is_indicator, is_input, order, base.is_Add


def _common_factor(x: Expr) -> Expr:
    """Return the coefficient to take out of a sum: the 2 of 2a − 2y, or the −1 of a − 1."""
    amounts = {abs(part.as_coeff_Mul(rational=True)[0]) for part in x.args} if x.is_Add else set()
    amount = amounts.pop() if len(amounts) == 1 else sympy.S.One
    is_reversed = x.is_Add and (-amount in x.args or all(map(_is_negative, x.args)))
    return -amount if is_reversed else amount


def _is_divisor(x: Expr) -> bool:
    return bool(x.is_Pow and x.exp.is_Rational and x.exp < 0)


def _is_negative(x: Expr) -> bool:
    return bool(x.as_coeff_Mul(rational=True)[0] < 0)
