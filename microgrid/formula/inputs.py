"""Convert typed values to a formula's inputs, for the command, the playground and sheets."""

import contextlib
import re
from typing import Any

import numpy as np

from microgrid.arrays import Array
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value
from microgrid.formula import parse
from microgrid.formula.names import label

Leaf = Value | Array


class SeveralOutputsError(ValueError):
    """The formula gives an array, and so has no gradient."""


def read_value(name: str, typed: object) -> np.ndarray:
    """Return an input's value as an array of finite floats, or raise ValueError.

    `typed` may be numbers, or text such as 1/3, pi/4 or [1, -2].

    >>> read_value("x", "[1/2, 2^3]").tolist()
    [0.5, 8.0]
    """
    with contextlib.suppress(TypeError, ValueError, ArithmeticError):
        numbers = np.array(_evaluated(typed) if isinstance(typed, str) else typed, float)
        if numbers.size and np.isfinite(numbers).all():
            return numbers
    text = str(typed)
    hint = "one as -1.5, 2e-3 or 1/3"
    if "[" in text:
        hint = "a vector as [1,-2], and a matrix as [[1,2],[3,4]], with rows of one length"
    elif "," in text:
        hint = "1.5 for 1,5 and 1000 for 1,000, and a vector as [1,5]"
    raise ValueError(f"{name}={text:.60} is not a finite number or an array of them: write {hint}")


def _evaluated(text: str) -> Any:
    """Evaluate text as a formula with no variables. Return [] for text that is no plain value."""
    # Refuse = and #, which a formula allows, and [1 -2], which MATLAB reads as two entries.
    if re.search(r"[=#]|\[.*[\w.)] +[-+−]?[\w.(]", text):
        return []
    return parse(re.sub(r"(?<!\w)\[([^\[\],]+)\]", r"[\1,]", text))()  # to `parse`, [2] is 2


def leaf(name: str, numbers: Any) -> Leaf:
    """Return a Value or an Array to use as an input, labelled as formulas label that name.

    >>> leaf("w₀", 2)
    Value(data=2.0, grad=0.0, label='w0')
    """
    return Array(numbers, label(name)) if np.ndim(numbers) else Value(float(numbers), label(name))


def one_output(result: Any) -> Value:
    """Return a formula's result as a Value, or raise SeveralOutputsError unless it is one."""
    if np.size(result) != 1:
        raise SeveralOutputsError(
            f"the formula gives {np.size(result)} numbers, and a gradient needs one: "
            "end with a loss, such as sum(y) or ‖y‖², or pick an entry, such as y[0]"
        )
    return scalar_result(result)
