"""One step of gradient descent, with the digits that it takes to see the change."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from microgrid import ops
from microgrid.lessons.document import Equations, Paragraph, Passage
from microgrid.lessons.writing import Equation, blanked, worked
from microgrid.operation import NUMBER
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import SURE_DIGITS, digits_to_keep
from microgrid.symbolic.tidy import written

MOST_EXTRA_DIGITS = 3


def check_rate(lr: object) -> None:
    """Check that a learning rate is None, or a finite number that is not negative."""
    if lr is not None and not (isinstance(lr, NUMBER) and 0 <= float(lr) < math.inf):
        raise ValueError(
            f"lr must be a finite number that is not negative, such as 0.1, not {lr!r}"
        )


def update_section(
    gradients: Iterable[tuple[Term, Term]], rate: Term, digits: int, blank: bool
) -> list[Passage]:
    """Write a solution's section on gradient descent, with a line for each (value, gradient)."""
    lines = [[update(value, grad, rate, digits)] for value, grad in gradients]
    return [
        Paragraph(["Take one step of gradient descent, with ", worked(rate), "."]),
        Equations(list(map(blanked, lines)) if blank else lines),
    ]


def update(value: Term, grad: Term, rate: Term, digits: int) -> Equation:
    """Write the equation w ← w − η × ∂L/∂w, for a number or an array."""
    change = written(ops.mul, rate, grad)
    numbers = np.asarray(value.number)
    pairs = zip(numbers.ravel().tolist(), np.ravel(change.number).tolist())
    needed = [_digits(number, by, digits) for number, by in pairs]
    old = replace(value, digits=np.reshape(needed, numbers.shape) if numbers.shape else needed[0])
    new = written(ops.sub, old, change, number=value.number - change.number)
    return Equation(old, new, Term(new.number, quantity="value", digits=old.digits), "←")


def _digits(value: float, change: float, usual: int) -> int:
    """Return enough digits to print `value` so that a small `change` is not rounded away."""
    extra = 0
    if 0 < abs(change) < abs(value) < math.inf:
        extra = min(MOST_EXTRA_DIGITS, int(math.log10(abs(value)) - math.log10(abs(change))))
    return max(usual, digits_to_keep(value), min(usual + extra, SURE_DIGITS))
