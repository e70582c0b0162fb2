"""`DryRun`: one trace of a function, which stops before any effect that could not be undone."""

import contextlib
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from microgrid.compiler.arguments import flatten, rebuilt
from microgrid.compiler.obstacles import NOWHERE, Obstacle, users_line
from microgrid.compiler.purity import calls_watched
from microgrid.compiler.reach import Reach
from microgrid.compiler.snapshot import Variable
from microgrid.compiler.substitutes import substituted
from microgrid.compiler.trace import StopTrace, Trace
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value

Function = Callable[[Any], Sequence[Any]]  # from the arguments to a result and any extra outputs


class DryRun(Trace):
    """The trace of a function on example arguments, with its `results` or its `failure`.

    Numbers whose dtype kind is in `kinds` are traced, and so are those at the positions
    `sources`. The others are passed as they are, and their positions are listed in `pinned`.
    """

    written: list[Variable]  # what the call set, which `trace_with_effects` finds

    def __init__(
        self,
        function: Function,
        reach: Reach,
        substitutes_all: bool,
        arguments: Any,
        numbers: Sequence[float],
        sources: Collection[int],
        kinds: str,
    ) -> None:
        super().__init__()
        self.pinned: set[int] = set()
        self.results: list[Value] = []
        self.failure: Obstacle | None = None

        def traced_or_pinned(example: Any, places: range) -> Any:
            traced = self.new_input(example)
            # A Python bool may be tested with `is`, which would fail on a traced number.
            is_traced = np.asarray(example).dtype.kind in kinds and type(example) is not bool
            if is_traced or places.start in sources:
                return traced
            self.pinned.update(places)
            return example

        arguments = rebuilt(arguments, numbers, traced_or_pinned)
        before = _contents(arguments)
        try:
            with (
                substituted(reach, substitutes_all),
                contextlib.suppress(StopTrace),
                calls_watched(self),
            ):
                self.results = self.run(lambda: [*map(scalar_result, function(arguments))])
        except Exception as error:
            line = users_line(reversed([*traceback.walk_tb(error.__traceback__)]))
            self.failure = Obstacle(line, f"fails when its numbers are traced: {error!s:.200}")
        if _contents(arguments) != before:
            reason = "changes one of its arguments. Change a copy instead"
            self.obstacles.append(Obstacle(NOWHERE, reason))


def _contents(arguments: Any) -> object:
    """Return a fingerprint of the arguments, which shows whether a call has changed them."""
    numbers: list[float] = []
    others: dict[int, object] = {}
    structure = flatten(arguments, numbers, others)
    arrays = [x.tobytes() for x in others.values() if isinstance(x, np.ndarray)]
    return structure, repr(numbers), arrays
