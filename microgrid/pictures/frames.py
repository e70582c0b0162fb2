"""Rendering many frames on one layout. In a large picture, the view follows the active box."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from microgrid.pictures.block_layout.geometry import clamped
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.layout import coordinates, lay_out, roomiest
from microgrid.pictures.picture import DPI, resolution
from microgrid.pictures.render import fonts, render
from microgrid.pictures.style import Frame, Style, caption_lines
from microgrid.scene.scene import Scene

# In points, across and up.
LARGEST_WHOLE = (2000, 1200)
WINDOW = (1200, 560)
_MARGIN = (30, 10)
_REACH = 400  # what stands further than this from the window is not drawn


@dataclass(frozen=True)
class Span:
    """A stretch of the page along one axis."""

    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start

    @property
    def middle(self) -> float:
        return (self.start + self.end) / 2

    def around(self, point: float, axis: int) -> "Span":
        """Return the part of this span to show, with margins: all, or a window near `point`.

        The window is used if the span is too long for its `axis`, which is 0 across and 1 up.
        """
        length = self.length if self.length <= LARGEST_WHOLE[axis] else WINDOW[axis]
        start = clamped(point - length / 2, self.start, self.end - length)
        return Span(start - _MARGIN[axis], start + length + _MARGIN[axis])

    def is_near(self, point: float) -> bool:
        """Whether a point is in this span, or so near that its label might reach into it."""
        return self.start - _REACH < point < self.end + _REACH


def render_frames(
    scene: Scene, style: Style, frames: Sequence[Frame], kind: str, dpi: int = DPI
) -> list[bytes]:
    """Render each frame as a "png" or a "pdf", all of one size. `dpi` applies to PNGs."""
    room = roomiest(scene, style, frames)
    positions, (left, bottom, right, top), fit, _ = lay_out(scene, style, room)
    width, height = (float(positions["footer"][side]) * 72 for side in ("width", "height"))
    page = Span(left, right), Span(bottom + height, top)
    sources = []
    for frame in frames:
        focus = next((box.id for box in scene.boxes if box.id in frame.active), scene.root.id)
        point = coordinates(positions[focus]["pos"])
        across, up = (span.around(point[axis], axis) for axis, span in enumerate(page))
        placed = {name: _if_near(place, across, up) for name, place in positions.items()}
        footer = Span(up.start - height, up.start + _MARGIN[1])
        placed["footer"] = {
            "pos": f"{across.middle},{footer.middle}",
            "width": f"{across.length / 72}",
            "height": f"{footer.length / 72}",
        }
        lines = caption_lines(frame.caption)
        lines += ["\u00a0"] * (len(caption_lines(room.caption)) - len(lines))
        padded = replace(frame, caption="\n".join(lines), width=round(width))
        graph, view = to_dot(scene, style, padded, placed, fit), Span(footer.start, up.end)
        viewport = f"{across.length:.0f},{view.length:.0f},1,{across.middle},{view.middle}"
        graph.attr(viewport=viewport, notranslate="true", **resolution(kind, dpi))
        sources.append(graph.source)
    fonts.warn_of_missing("".join(sources))
    return render(sources, kind, engine="nop2")


def _if_near(place: dict[str, str], across: Span, up: Span) -> dict[str, str]:
    """Return a node's or edge's DOT attributes, with the label blanked if it is out of view.

    `across` and `up` are the view's extent. Labels are slow to draw.
    """
    centre = place.get("pos" if "width" in place else "lp")
    if centre is None:
        return place
    x, y = coordinates(centre)
    return place if across.is_near(x) and up.is_near(y) else place | {"label": ""}
