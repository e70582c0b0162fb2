"""Detecting whether code runs under `grad` or the like, where Values replace plain numbers.

There == compares numbers, and a gate stays open, since a higher derivative needs its inside.
"""

from collections.abc import Collection
from contextvars import ContextVar

from microgrid.core import unrolled
from microgrid.core.node import Node

nested: ContextVar[bool] = ContextVar("nested", default=False)
_running: dict[object, Collection[Node]] = {}  # the sources of each such call, in any thread


class Differentiating:
    """A context that marks a call whose graph will be differentiated with respect to `sources`."""

    __slots__ = ("_sources", "_token")

    def __init__(self, sources: Collection[Node] = ()) -> None:
        self._sources = sources

    def __enter__(self) -> None:
        self._token = nested.set(True)
        _running[self] = self._sources

    def __exit__(self, *_: object) -> None:
        del _running[self]
        nested.reset(self._token)


def is_differentiated(*nodes: Node) -> bool:
    """Return whether this code runs under `grad` or the like.

    A worker thread does not inherit the context, so it is also true if any of `nodes` was computed
    from an argument that a running call differentiates by.
    """
    return nested.get() or (bool(_running) and any(map(sources_behind, nodes)))


def sources_behind(output: Node) -> set[Node]:
    """Return the ancestors of `output` that some running call is differentiating by."""
    sources = {x for call in list(_running.values()) for x in call}
    if not sources:
        return sources
    return sources.intersection(unrolled.sort(output, min(x.serial for x in sources)))
