"""`DryRun`: one trace of a function, which stops before any effect that could not be undone."""

import contextlib
import traceback
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from microgrid.compiler.arguments import leaves, rebuilt
from microgrid.compiler.obstacles import NOWHERE, Obstacle, is_users_frame
from microgrid.compiler.program import traced_graph
from microgrid.compiler.purity import calls_watched
from microgrid.compiler.reach import Reach
from microgrid.compiler.substitutes import substituted
from microgrid.compiler.trace import StopTrace, Trace
from microgrid.derivatives.recording import scalar_result
from microgrid.engine import Value

Function = Callable[[Any], Sequence[Any]]  # from the arguments to a result and any extra outputs


@dataclass
class DryRun:
    """One trace of a function on example arguments, and what came of it.

    Numbers whose dtype kind is in `kinds` are traced, and so are those at the positions
    `sources`. The others are passed as they are, and their positions are listed in `pinned`.
    """

    function: Function
    arguments: Any
    numbers: Sequence[float]
    sources: Collection[int]
    kinds: str
    reach: Reach
    substitutes_all: bool

    def __post_init__(self) -> None:
        self.trace, self.pinned = Trace(), set[int]()
        self.results: list[Value] = []
        self.failure: Obstacle | None = None

    def _traced_or_pinned(self, example: Any, places: range) -> Any:
        """Register a number or array as an input, and return its traced copy if it is traced.

        If it is neither a source nor of the traced `kinds`, add its `places` to `pinned` and return
        it unchanged. A Python bool is traced only as a source.
        """
        traced = self.trace.new_input(example)
        # A Python bool may be tested with `is`, which would fail on a traced number.
        is_traced = np.asarray(example).dtype.kind in self.kinds and type(example) is not bool
        if is_traced or places.start in self.sources:
            return traced
        self.pinned.update(places)
        return example

    def call(self) -> "DryRun":
        """Run the trace, store its `results` or its `failure`, and return this DryRun."""
        arguments = rebuilt(self.arguments, self.numbers, self._traced_or_pinned)
        before = _contents(arguments)
        try:
            with (
                substituted(self.reach, self.substitutes_all),
                contextlib.suppress(StopTrace),
                calls_watched(self.trace),
            ):
                self.results = self.trace.run(
                    lambda: [*map(scalar_result, self.function(arguments))]
                )
        except Exception as error:
            frames = [x for x in traceback.walk_tb(error.__traceback__) if is_users_frame(x[0])]
            line = (frames[-1][0].f_code.co_filename, frames[-1][1]) if frames else NOWHERE
            self.failure = Obstacle(line, f"fails when its numbers are traced: {error!s:.200}")
        if _contents(arguments) != before:
            reason = "changes one of its arguments. Change a copy instead"
            self.trace.obstacles.append(Obstacle(NOWHERE, reason))
        return self

    def leaves_of(self, nodes: Sequence[Value]) -> list[Value]:
        """Return the traced inputs and the outside Values that these nodes depend on."""
        since = self.trace.since
        order = traced_graph(nodes, since)
        return [x for x in order if x.serial < since or (x.op is None and x.stands_for_number)]


def _contents(arguments: Any) -> list[object]:
    """Return a fingerprint of the arguments, which shows whether a call has changed them."""

    def mark(x: Any) -> object:
        return x.serial if isinstance(x, Value) else repr(x) if np.isscalar(x) else id(x)

    return [(path, mark(x)) for path, x in leaves(arguments)]
