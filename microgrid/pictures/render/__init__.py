"""Running Graphviz. All rendering goes through `render`, so a browser can swap in its own."""

from collections.abc import Sequence
from typing import Protocol


class RenderError(RuntimeError):
    """Graphviz is missing, failed or ran out of time."""


class Renderer(Protocol):
    """A function that runs Graphviz, which `use` can install."""

    def __call__(self, sources: Sequence[str], kind: str, /) -> list[bytes]:
        """Run Graphviz on each DOT source, as `dot -T<kind>` does, or raise RenderError.

        SVG pictures and the player ask only for the kinds "svg" and "json0"; files also take "png"
        and "pdf". A source that gives its own positions says so by `layout=nop2`.
        A warning about fonts or the size of a cell is no failure: `labels` sets every size.
        """


_renderer: Renderer | None = None


def use(renderer: Renderer | None) -> None:
    """Make every picture with `renderer` from now on. None restores the default."""
    global _renderer
    _renderer = renderer


def render(sources: Sequence[str], kind: str) -> list[bytes]:
    """Run Graphviz on each DOT source, and return the results in the format `kind`."""
    if _renderer is not None:
        return _renderer(sources, kind)
    from microgrid.pictures.render import (
        native,  # it needs processes and threads, which a browser lacks
    )

    return native.render(sources, kind)
