"""A function's values and gradients at many points, with NaN where it is not defined."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from microgrid.compiler import compile
from microgrid.compiler.compiled import positional_parameters
from microgrid.operation import DomainError
from microgrid.plot.look import Range
from microgrid.symbolic.text import typeset


def or_nan(evaluate: Callable[..., tuple[Any, Any]], *point: float) -> tuple[float, ...]:
    """Return (value, *gradients) from `evaluate(*point)`, or all NaN outside its domain."""
    try:
        value, gradients = evaluate(*point)
    except DomainError:
        return (math.nan,) * (1 + len(point))
    return value, *gradients


class Surface:
    """A compiled function of two numbers, which the user wrote as fn(x, y) or as fn(point)."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not callable(fn):
            raise TypeError(f"pass a function such as lambda x, y: x * y, not {fn!r:.60}")
        parameters = positional_parameters(fn)
        names = [p.name for p in parameters if p.default is p.empty]
        if len(names) > 2:
            raise TypeError(
                f"a map shows a function of two numbers, and this one takes {', '.join(names)}: "
                "fix the others, as in lambda x, y: fn(x, y, 1.0)"
            )
        self.names = list(map(typeset, names)) if len(names) == 2 else ["x", "y"]
        of_two = (lambda x, y: fn([x, y])) if len(parameters) == 1 else fn
        self.compiled = compile(of_two, argnums=(0, 1))

    def at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the values, ∂/∂x and ∂/∂y at many points, stacked, with NaN where not finite."""
        values, gradients = self.compiled.batch(x.ravel(), y.ravel(), strict=False)
        table = np.array([values, *gradients])
        return np.where(np.isfinite(table), table, math.nan).reshape(3, *x.shape)


def grid(xlim: Range, ylim: Range, count: int) -> Sequence[np.ndarray]:
    """Return the x and y coordinates of a grid over two ranges, with `count` points a side."""
    return np.meshgrid(np.linspace(*xlim, count), np.linspace(*ylim, count))
