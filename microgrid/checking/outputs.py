"""A function with several outputs is checked as functions with one."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.functions import dot
from microgrid.trees import Tree, numbers_in, subscripts

MOST_CHECKED_APART = 8

HOW_TO_CHECK_A_GRADIENT = (
    "write gradcheck(lambda *xs: fn(*xs)[0], inputs, "
    "backward=lambda upstream, *xs: upstream * fn(*xs)[1])"
)
LOSS_AND_GRADIENT = (
    "the function seems to return (loss, gradient), and without backward= it is microgrid's "
    f"gradient that is checked, not yours. To check yours, {HOW_TO_CHECK_A_GRADIENT}. Multiply "
    "each of several gradients by upstream, and keep inside the lambdas the inputs that have "
    "none. If both are outputs, return them as a list, not a tuple"
)


class OutputChoice:
    """Makes one Value of what the function returns: the chosen output, or a weighted sum of all."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        self.arguments = arguments
        self.names: list[str] = []  # none for a lone output
        self.chosen = 0

    @property
    def are_summed(self) -> bool:
        return len(self.names) > MOST_CHECKED_APART

    def reduce(self, result: Any) -> Value:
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


def is_loss_and_gradient(result: Any, arguments: Sequence[Any]) -> bool:
    """Whether this is a tuple of one number and then what has the shape of the arguments."""
    if not isinstance(result, tuple) or len(result) < 2 or _layout(result[0]) != [""]:
        return False
    layouts = list(map(_layout, arguments))
    if len(result) == 2:
        second = result[1]
        if _layout(second) in layouts and (_layout(second) != [""] or len(layouts) == 1):
            return True
        parts = list(second.values()) if isinstance(second, Mapping) else second
        return isinstance(parts, tuple | list) and _are_among(parts, layouts)
    has_array = any(_layout(part) != [""] for part in result[1:])
    return has_array and _are_among(result[1:], layouts)


def _layout(tree: Tree) -> list[str]:
    return sorted(subscripts(tree))


def _are_among(parts: Sequence[Any], layouts: Sequence[list[str]]) -> bool:
    return 0 < len(parts) <= len(layouts) and all(_layout(part) in layouts for part in parts)
