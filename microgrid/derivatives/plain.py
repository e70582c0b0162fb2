"""Hold a function's value on Values to its value on plain numbers, which a type test can part."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from microgrid.core.differentiating import Differentiating
from microgrid.derivatives.recording import Recording, scalar_result

ROUNDING = 1e-5  # of each node. Beside float32 data, NumPy works a plain float in float32 too


def disagreement(recording: Recording, on_plain_numbers: Callable[[], Any]) -> str | None:
    """What to tell the user if the two values differ. None too if the plain run cannot say."""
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
    try:
        with Differentiating(), np.errstate(all="ignore"):
            return scalar_result(run()).data
    except Exception:  # it was written for Values alone, as x.exp() is
        return math.nan
