"""Rendering many frames on one layout. In a large picture, the view follows the active box."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from microgrid.pictures.block_layout.geometry import Point, Rect, clamped
from microgrid.pictures.block_layout.placing import dot_point, fixed_node
from microgrid.pictures.digraph import to_dot
from microgrid.pictures.labels import text_width
from microgrid.pictures.layout import coordinates, lay_out, roomiest
from microgrid.pictures.painter import Attributes
from microgrid.pictures.picture import DPI, resolution
from microgrid.pictures.render import fonts, render
from microgrid.pictures.style import Frame, Style, caption_lines
from microgrid.scene.scene import Scene

# In points, across and down.
LARGEST_WHOLE = (2000, 1200)
WINDOW = (1200, 560)
_MARGIN = 16
_REACH = 400  # what stands further than this from the window is not drawn


def render_frames(
    scene: Scene, style: Style, frames: Sequence[Frame], kind: str, dpi: int = DPI
) -> list[bytes]:
    """Render each frame as a "png" or a "pdf", all of one size. `dpi` applies to PNGs."""
    captions = [caption_lines(frame.caption) for frame in frames]
    widest = max(chain(*captions), key=text_width, default="")
    texts = roomiest(scene, style, (frame.texts for frame in frames))
    most_lines = max(map(len, captions))
    layout = lay_out(scene, style, Frame(texts=texts, caption=f"{widest}\n" * most_lines))
    footer_height = float(layout.positions["footer"]["height"]) * 72
    page = layout.bounds._replace(bottom=layout.bounds.bottom - footer_height)
    sources = []
    for frame, lines in zip(frames, captions):
        focus = next((box for box in scene.boxes if box.id in frame.active), scene.root)
        window = _window(page, coordinates(layout.positions[focus.id]["pos"])).grown(_MARGIN)
        view = window._replace(bottom=window.bottom + footer_height)
        near = window.grown(_REACH)
        positions = {name: _if_near(place, near) for name, place in layout.positions.items()}
        positions["footer"] = fixed_node(view._replace(top=window.bottom - _MARGIN / 2))
        # Blank lines fill each caption up, so that the legend stays put.
        padded = replace(frame, caption="\n".join(lines + [" "] * (most_lines - len(lines))))
        graph = to_dot(scene, style, padded, layout._replace(positions=positions))
        width, height = view.size
        viewport = f"{width:.0f},{height:.0f},1,{dot_point(view.centre)}"
        graph.attr(viewport=viewport, notranslate="true", **resolution(kind, dpi))
        sources.append(graph.source)
    fonts.warn_of_missing("".join(sources))
    return render(sources, kind)


def _window(page: Rect, focus: Point) -> Rect:
    """Return the part of a page to show: all of it, or a window near `focus` if it is too long."""
    limits = zip(page.size, LARGEST_WHOLE, WINDOW)
    width, height = (whole if whole <= largest else part for whole, largest, part in limits)
    left = clamped(focus[0] - width / 2, page.left, page.right - width)
    top = clamped(focus[1] - height / 2, page.top, page.bottom - height)
    return Rect(left, top, left + width, top + height)


def _if_near(place: Attributes, near: Rect) -> Attributes:
    """Return a node's or edge's DOT attributes, with no label unless it lies within `near`.

    Labels are slow to draw.
    """
    centre = place.get("pos" if "width" in place else "lp")
    is_far = centre and not near.overlaps(Rect.at(*coordinates(centre), (0, 0)))
    return place | {"label": ""} if is_far else place
