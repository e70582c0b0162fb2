"""Knowing whether code runs under `grad` and its family, where Values stand in for plain numbers.

There == compares numbers, and a gate stays open, since a higher derivative needs its inside.
"""

from collections.abc import Collection
from contextvars import ContextVar

from microgrid.core import unrolled
from microgrid.core.node import Node

nested: ContextVar[bool] = ContextVar("nested", default=False)
_running: dict[object, Collection[Node]] = {}  # the sources of each such call, in any thread


class Differentiating:
    """Marks a call whose graph will be differentiated by `sources`."""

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
    """Whether these are part of such a call. A worker thread can tell only by their ancestors."""
    return nested.get() or (bool(_running) and any(map(sources_behind, nodes)))


def sources_behind(output: Node) -> set[Node]:
    """The sources of running calls that `output` was made from."""
    sources = {x for call in list(_running.values()) for x in call}
    if not sources:
        return sources
    return sources.intersection(unrolled.sort(output, min(x.serial for x in sources)))
