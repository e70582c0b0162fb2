"""What a bridge gives to the views."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Translation:
    """Another engine's graph, made again from Values."""

    outputs: Any
    # The Value or Array for one of that engine's objects, as in `names` and `wrt`. Anything else
    # comes back as it is.
    counterpart: Callable[[Any], Any] = lambda thing: thing
