"""What a bridge gives to the views."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from microgrid.engine import Value


@dataclass(frozen=True)
class Translation:
    """Another engine's graph, made again from Values."""

    outputs: Any
    # The Value or Array for one of that engine's objects, as in `names` and `wrt`. Anything else
    # comes back as it is.
    counterpart: Callable[[Any], Any] = lambda thing: thing
    has_own_gradients: bool = False  # in each `.grad`, for a picture to show
    # A node's flag, and a note on it in which {} is the node's name.
    marks: Mapping[Value, tuple[str, str]] = field(default_factory=dict)
    can_show_stored: bool = True  # False if the Values do not hold that engine's `.grad`
