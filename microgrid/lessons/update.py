"""One step of gradient descent, with the digits that it takes to see the change."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from microgrid import ops
from microgrid.lessons.document import Equations, Paragraph, Passage
from microgrid.lessons.writing import Equation, given, worked
from microgrid.operation import NUMBER
from microgrid.scene.names import Names
from microgrid.symbolic.arrays import entrywise
from microgrid.symbolic.term import Term, written
from microgrid.symbolic.text import SURE_DIGITS, digits_to_keep

MOST_EXTRA_DIGITS = 3


def check_rate(lr: object) -> None:
    """Check that a learning rate is None, or a finite number that is not negative."""
    if lr is not None and not (isinstance(lr, NUMBER) and 0 <= float(lr) < math.inf):
        raise ValueError(
            f"lr must be a finite number that is not negative, such as 0.1, not {lr!r}"
        )


def update_section(
    gradients: Iterable[tuple[Term, Term]], lr: float, names: Names, digits: int
) -> list[Passage]:
    """Write a solution's section on gradient descent, with a line for each (value, gradient)."""
    rate = given(lr, names.unique("η"))
    return [
        Paragraph(["Take one step of gradient descent, with ", worked(rate), "."]),
        Equations([[update(value, grad, rate, digits)] for value, grad in gradients]),
    ]


def update(value: Term, grad: Term, rate: Term, digits: int) -> Equation:
    """Write the equation w ← w − η × ∂L/∂w, for a number or an array."""
    change = written(ops.mul, rate, grad)
    needed = entrywise(partial(_digits, usual=digits), value.number, change.number)
    old = replace(value, digits=needed)
    new = written(ops.sub, old, change, number=value.number - change.number)
    return Equation(old, new, Term(new.number, quantity="value", digits=needed), "←", is_asked=True)


def _digits(value: float, change: float, usual: int) -> int:
    """Return enough digits to print `value` so that a small `change` is not rounded away."""
    extra = 0
    if 0 < abs(change) < abs(value) < math.inf:
        extra = min(MOST_EXTRA_DIGITS, int(math.log10(abs(value)) - math.log10(abs(change))))
    return max(usual, digits_to_keep(value), min(usual + extra, SURE_DIGITS))
