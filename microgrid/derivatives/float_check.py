"""Check that a function returns the same number on Values as on floats.

An `isinstance` test can make them differ, and the gradient would then be that of another function.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid.core.differentiating import Differentiating
from microgrid.derivatives.recording import Recording, scalar_result

ROUNDING = 1e-5  # of each node. Beside float32 data, NumPy works a plain float in float32 too


def disagreement(recording: Recording, on_plain_numbers: Callable[[], Any]) -> str | None:
    """Return an error message if a function's value on Values is not its value on floats.

    Return None if they agree but for rounding, or if the run on floats fails or is random.
    """
    value, plain = recording.root.data, _value_of(on_plain_numbers)
    if not math.isfinite(plain) or math.isclose(value, plain, rel_tol=ROUNDING):
        return None
    effects = [abs(node.data * slope) for node, slope in recording.gradients().items()]
    if abs(value - plain) <= ROUNDING * sum(filter(math.isfinite, effects)):
        return None
    if _value_of(on_plain_numbers) != plain:  # it is random
        return None
    return (
        f"the function gives {plain:.8g} on plain numbers but {value:.8g} on Values, so its "
        "gradient would be that of another function. A Value is not a float: look for "
        "isinstance, type or .dtype, and for np.array or np.asarray where mg.array would serve"
    )


def _value_of(run: Callable[[], Any]) -> float:
    """Run a function on plain numbers and return its result, or NaN if it raises."""
    try:
        with Differentiating(), np.errstate(all="ignore"):
            return scalar_result(run()).data
    except Exception:  # it was written for Values alone, as x.exp() is
        return math.nan
