"""Putting numbers into a formula, with the digits that it takes for the line to be true.

The test is a reader's: work the line from the numbers as printed, and get the printed result.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from microgrid import ops
from microgrid.operation import Op
from microgrid.symbolic.array_ops import ArrayOp
from microgrid.symbolic.arrays import Notation, as_number, entrywise, has_arrays
from microgrid.symbolic.term import Term, written
from microgrid.symbolic.text import SURE_DIGITS, digits_to_keep, rounded
from microgrid.symbolic.tidy import on_paper

_MOST_CHECKED_DIGITS = 12  # past these, the order of the operations decides a digit
_MOST_TRIED_SINGLY = 16  # numbers in a line; in a longer one they all get the same digits
_LEAST_COMPLEMENT = 1e-4  # below this, 1 − σ would be written 1 − 0.99999…


# By a number's size, so that one quantity looks the same all along a line.
Digits = dict[float, int]


class Calculation(NamedTuple):
    """A formula of numbers and its result, each number with the digits to print."""

    numbers: Term
    result: Term
    holds: bool  # False if no digits would do, since floating point itself rounded the result


def with_numbers(term: Term) -> Term:
    """Return a copy of the formula with each named quantity replaced by its number."""
    if term.is_constant:
        return Term(term.number, digits=max(1, term.digits, digits_to_keep(term.number)))
    if term.quantity is not None or term.op is None:
        return Term(term.number, quantity=term.quantity, digits=term.digits)
    if term.op is ops.one_minus_sigmoid and term.number >= _LEAST_COMPLEMENT:
        sigmoid = Term(ops.sigmoid(term.operands[0].number), quantity="value")
        return written(ops.sub, Term(1.0), sigmoid)
    if term.op is ops.one_minus_sigmoid or isinstance(term.op, Notation):
        return Term(term.number, quantity="value")  # such as tanh′(z), which no calculator has
    return Term(term.number, op=term.op, operands=tuple(map(with_numbers, term.operands)))


def calculation(formula: Term, result: Term, digits: int) -> Calculation:
    """Put the numbers into a formula, with enough digits for the printed result to follow.

    Each number gets `digits` significant digits, and more only where the line needs them. Return
    the formula of numbers, the result, and whether any choice of digits made the line true.
    """
    numbers, result = with_numbers(formula), with_numbers(result)
    leaves = [x for x in numbers.walk() if x.op is None]
    least: Digits = {}
    for x in (*leaves, result):
        least[abs(x.number)] = max(least.get(abs(x.number), digits), x.digits)
    result.digits = least.get(abs(result.number), digits)  # NaN is never found
    printed = rounded(result.number, result.digits)
    margin = half_unit(result.number, min(result.digits, _MOST_CHECKED_DIGITS))
    margin *= 1.001  # an exact half may round either way

    def holds(shown: Digits) -> bool:
        found = _worked_out(numbers, lambda x: shown.get(abs(x.number), 1))
        return abs(found - printed) <= margin or str(found) == str(printed)

    counts = range(digits, max(digits, SURE_DIGITS) + 1)
    tries = ({size: max(count, needed) for size, needed in least.items()} for count in counts)
    enough = next(filter(holds, tries), None)
    shown = enough or least
    for size in least if len(least) <= _MOST_TRIED_SINGLY else ():
        fewer = (n for n in range(least[size], shown[size]) if holds(shown | {size: n}))
        shown[size] = next(fewer, shown[size])
    for x in leaves:
        x.digits = shown.get(abs(x.number), digits)
    return Calculation(numbers, result, holds=bool(enough))


def entry_by_entry(formula: Term, result: Term, digits: int) -> Calculation:
    """Put the numbers into one elementwise op on arrays, and return them as a `Calculation`.

    Each entry gets at least `digits` digits, and enough for its printed result to follow.
    """
    arrays = [
        replace(x, name="", digits=np.zeros(x.shape, int)) for x in (result, *formula.operands)
    ]
    holds = True
    for place in np.ndindex(result.shape):
        entry, *operands = (Term(float(x.number[place]), quantity="value") for x in arrays)
        found = calculation(replace(formula, operands=tuple(operands)), entry, digits)
        holds &= found.holds
        for x, shown in zip(arrays, (found.result, *found.numbers.operands)):
            x.digits[place] = shown.digits
    return Calculation(replace(formula, operands=tuple(arrays[1:])), arrays[0], holds)


def by_hand(term: Term, digits: int) -> Any:
    """Evaluate a term as a reader would, from its numbers rounded to `digits` digits."""
    if not has_arrays(term):
        return _worked_out(with_numbers(term), lambda x: max(digits, x.digits))
    if term.name or term.op is None or type(term.op) is Notation:
        return each_rounded(term.number, digits)
    operands = [by_hand(x, digits) for x in term.operands]
    if isinstance(term.op, ArrayOp):
        return term.op.compute(*map(np.asarray, operands))
    number = written(term.op, *(Term(as_number(x)) for x in operands)).number
    return np.where(np.isfinite(number), number, term.number)


def each_rounded(numbers: Any, digits: int) -> Any:
    """Round a number, or each entry of an array, to `digits` digits. Masked entries become 0."""
    return entrywise(partial(rounded, digits=digits), numbers)


def slopes_by_hand(op: Op, output: float, operands: Sequence[float]) -> Sequence[float]:
    """Return an op's local gradients, working out σ′ and tanh′ from `output` as a reader does.

    Every other op uses its own rule.
    """
    if op is ops.sigmoid:
        return [output * (1 - output)]
    return [1 - output * output] if op is ops.tanh else op.local_grads(output, *operands)


def half_unit(number: float, digits: int) -> float:
    """Return half a unit in the last digit that `format_number` shows, counting trailing zeros."""
    if number == 0 or not math.isfinite(number):
        return 0.0
    unit = 10.0 ** (math.floor(math.log10(abs(number))) + 1 - digits)
    return 0.5 * (min(unit, 1.0) if abs(number) < 1e6 else unit)


def _worked_out(term: Term, digits_of: Callable[[Term], int]) -> float:
    """Evaluate a formula of numbers, each first rounded to its own count of digits."""
    if term.op is None:
        return rounded(term.number, digits_of(term))
    return on_paper(term.op, [_worked_out(x, digits_of) for x in term.operands])
