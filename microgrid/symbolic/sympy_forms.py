"""Equivalent forms of a SymPy expression, from which a solution picks the shortest.

SymPy's time is bounded by the size of what it is given, so the same problem always gets the same
forms. It sees each call, such as σ(z), as one more variable of a rational function.
"""

import math
from collections.abc import Iterator, Mapping

import sympy
from sympy import Expr

LARGEST = 75  # operations
MOST_MONOMIALS = 60  # of a polynomial to factor
MOST_VARIABLES = 14
HIGHEST_POWER = 6
MOST_DEFINITIONS = 3  # to try for one expression


def forms(x: Expr, definitions: Mapping[Expr, Expr]) -> Iterator[Expr]:
    """Yield x and some equivalent forms of it, such as its factored and its expanded form.

    `definitions` maps each named quantity to its formula, in the order of the forward pass.
    """
    yield x
    allowed = set().union(*map(_divisors, [x, x.xreplace(definitions), *definitions.values()]))
    for variant in dict.fromkeys(_variants(x, definitions)):
        if variant.count_ops() <= LARGEST:
            masked, calls = _masked(variant)
            found = (form.xreplace(calls) for form in _rearranged(masked))
            # A new divisor might be 0 where the gradient exists.
            yield from (form for form in found if _divisors(form) <= allowed)


def _divisors(x: Expr) -> set[Expr]:
    """Return the expressions that x divides by, each with both signs."""
    bases = (power.base for power in x.atoms(sympy.Pow) if power.exp.is_negative)
    return {sign * base for base in bases if not base.is_number for sign in (1, -1)}


def _variants(x: Expr, definitions: Mapping[Expr, Expr]) -> Iterator[Expr]:
    """Yield x, then x with names replaced by their definitions, then x rewritten to use names.

    For the last, a definition such as f = 1/(1 + exp(−z)) is solved for the call exp(−z).
    """
    yield x
    named = [name for name in reversed(definitions) if x.has(name)][:MOST_DEFINITIONS]
    opened = x
    for name in named:
        yield (opened := opened.xreplace({name: definitions[name]}))
    calls = _calls(x)
    related = [name for name in reversed(definitions) if calls & _calls(definitions[name])]
    for name in related[:MOST_DEFINITIONS]:
        # From f = 1/(1 + exp(−z)) comes exp(−z) = 1/f − 1, and from that f·(1 − f).
        equation, inside = _masked(definitions[name] - name)
        unknowns = [unknown for unknown, call in inside.items() if call in calls]
        if _is_small(equation):
            unknown, solved = sympy.solve_linear(equation, symbols=unknowns)
            if unknown in inside:
                yield x.xreplace({inside[unknown]: solved.xreplace(inside)})


def _rearranged(x: Expr) -> Iterator[Expr]:
    yield sympy.factor_terms(x)
    if _is_small(x):
        yield sympy.expand(x)
        yield (factored := sympy.factor(x))
        yield sympy.factor_terms(sympy.expand_mul(factored))


def _is_call(x: Expr) -> bool:
    if x.is_Pow:
        return not (x.exp.is_Integer and abs(x.exp) <= HIGHEST_POWER)
    return bool(x.is_Function)


def _calls(x: Expr) -> set[Expr]:
    return {x} if _is_call(x) else set().union(*map(_calls, x.args))


def _masked(x: Expr) -> tuple[Expr, dict[Expr, Expr]]:
    """Replace each call in x by a new variable.

    Return the result, and the call for each variable.
    """
    masks = {call: sympy.Dummy() for call in sympy.ordered(_calls(x))}
    return x.xreplace(masks), {mask: call for call, mask in masks.items()}


def _is_small(x: Expr) -> bool:
    """Check whether x is small enough for SymPy to factor and expand it quickly."""
    if len(x.free_symbols) > MOST_VARIABLES:
        return False
    return all(_monomials(part) <= MOST_MONOMIALS for part in x.as_numer_denom())


def _monomials(polynomial: Expr) -> int:
    """Return an upper bound on the number of terms that a polynomial has when it is expanded."""
    if polynomial.is_Pow:
        power = min(abs(int(polynomial.exp)), MOST_MONOMIALS)
        return math.comb(_monomials(polynomial.base) + power - 1, power)
    counts = map(_monomials, polynomial.args)
    return sum(counts) if polynomial.is_Add else math.prod(counts)
