"""The one way to Graphviz. A browser, which has a Graphviz of its own, calls `use`."""

from collections.abc import Sequence
from typing import Protocol


class RenderError(RuntimeError):
    """Graphviz is missing, failed or ran out of time."""


class Renderer(Protocol):
    def __call__(self, sources: Sequence[str], kind: str, engine: str, /) -> list[bytes]:
        """Run Graphviz on each DOT source, as `dot -T<kind> -K<engine>` does, or raise RenderError.

        SVG pictures and the player ask only for the kinds "svg" and "json0"; files also take "png"
        and "pdf". The engine is "dot", or "nop2" to keep the positions that a source gives.
        A warning about fonts or the size of a cell is no failure: `labels` sets every size.
        """


_renderer: Renderer | None = None


def use(renderer: Renderer | None) -> None:
    """Make every picture with `renderer` from now on. None goes back to this machine's Graphviz."""
    global _renderer
    _renderer = renderer


def render(sources: Sequence[str], kind: str, engine: str = "dot") -> list[bytes]:
    if _renderer is not None:
        return _renderer(sources, kind, engine)
    from microgrid.pictures import native  # it needs processes and threads, which a browser lacks

    return native.render(sources, kind, engine)
