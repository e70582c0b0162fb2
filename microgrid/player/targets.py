"""Targets: the range of numbers that marking.js accepts as an answer, or recognizes as a slip.

A target is JSON for one entry:

    ways     the exact number, then what the page's rounded numbers lead to
    margin   how far outside those a number still agrees
    origin   what its size is measured from, if not 0: an update is judged by its step
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from microgrid.symbolic.rounding import half_unit

Json = dict[str, Any]

SIGNS = "Check the signs in your working."
MISSING_PATH = "A path is missing: add up what each path brings."

_NOISE = 1e-14  # what floats leave of a number that is 0 on paper


def targets(ways: Sequence[Any], digits: int, origin: Any = 0.0) -> list[Json]:
    """Return, for each entry of an answer, JSON with the numbers to accept and their margin.

    `ways` has the exact answer, then versions from rounded numbers. `origin` is what an entry's
    size is measured from, such as a weight before its update.
    """
    entries = np.broadcast(origin, *ways)
    return [_target(list(map(float, found)), digits, float(start)) for start, *found in entries]


def slips(ways: Mapping[str, Sequence[Any]], digits: int, origin: Any = 0.0) -> Iterator[Json]:
    """Yield {"answer", "hint"} for each likely mistake whose numbers are all finite.

    `ways` maps each mistake's hint to the wrong answer that it gives, exact and then rounded.
    """
    for hint, found in ways.items():
        if all(np.isfinite(x).all() for x in found):
            yield {"answer": targets(found, digits, origin), "hint": hint}


def _target(ways: list[float], digits: int, origin: float) -> Json:
    """Return the JSON for one entry: the numbers to accept, and the margin around them.

    `ways` has the exact number, then rounded versions, of which those far from it are dropped.
    """
    exact, *by_hand = ways
    size = abs(exact - origin)
    if size < _NOISE:
        return {"ways": [origin, *by_hand], "margin": _NOISE + half_unit(origin, digits)}
    # Where terms cancel, rounding can cost the size or the sign, and then it earns no credit.
    near = (x for x in by_hand if abs(x - exact) < size / 2)
    margin = min(half_unit(exact, digits) * (1 + 1e-9), size / (100 if origin else 4))
    target = {"ways": list(dict.fromkeys([exact, *near])), "margin": margin}
    return target | {"origin": origin} if origin else target
