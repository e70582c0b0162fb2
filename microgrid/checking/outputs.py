"""Reduce a function with several outputs to functions with one, which can be checked."""

import math
from collections.abc import Collection
from typing import Any

from microgrid.checking.messages import LOSS_AND_GRADIENT
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.functions import dot
from microgrid.trees import keys, numbers_in, subscripts

MOST_CHECKED_APART = 8


class OutputChoice:
    """Reduces a function's result to one Value: the chosen output, or a weighted sum of all."""

    def __init__(self, arguments: Collection[Any]) -> None:
        self.arguments = arguments
        self.names: list[str] = []  # none for a lone output
        self.chosen = 0

    @property
    def are_summed(self) -> bool:
        """Whether there are too many outputs to check one at a time."""
        return len(self.names) > MOST_CHECKED_APART

    def reduce(self, result: Any) -> Value:
        """Return the Value to check in a function's result: its one output, or the chosen one.

        If there are many outputs, return their weighted sum. The first call records their names.
        """
        if isinstance(result, Value):
            return result
        if not self.names and is_loss_and_gradient(result, self.arguments):
            raise TypeError(LOSS_AND_GRADIENT)
        outputs = list(map(scalar_result, numbers_in(result) or [result]))
        if len(outputs) > 1 and not self.names:
            self.names = [f"out{place}" for place in subscripts(result)]
        if self.are_summed:  # no two weights are alike, so that no two mistakes cancel
            weights = [1 + math.sin(i) / 2 for i in range(1, len(outputs) + 1)]
            return scalar_result(dot(outputs, weights))
        return outputs[self.chosen]


def is_loss_and_gradient(result: Any, arguments: Collection[Any]) -> bool:
    """Whether a result is a tuple of one number and then things shaped like the arguments."""
    if not isinstance(result, tuple) or len(result) < 2 or subscripts(result[0]) != [""]:
        return False
    layouts = [set(subscripts(x)) for x in arguments]

    def are_gradients(parts: Any) -> bool:
        found = [set(subscripts(parts[key])) for key in keys(parts)]
        return 0 < len(found) <= len(layouts) and all(map(layouts.count, found))

    rest = result[1:]
    if len(layouts) > 1 and all(subscripts(part) == [""] for part in rest):
        return False  # a few numbers from a few inputs are plainly outputs
    is_grouped = len(rest) == 1 and isinstance(rest[0], tuple | list | dict)
    return are_gradients(rest) or (is_grouped and are_gradients(rest[0]))
