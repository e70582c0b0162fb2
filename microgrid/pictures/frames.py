"""Rendering many frames on one layout. In a large picture, the view follows the active box."""

from collections.abc import Sequence
from dataclasses import replace

from microgrid.pictures.block_layout.geometry import Point, Rect, clamped
from microgrid.pictures.block_layout.placing import dot_point, fixed_node
from microgrid.pictures.digraph import to_dot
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
    room = roomiest(scene, style, frames)
    layout = lay_out(scene, style, room)
    footer_height = float(layout.positions["footer"]["height"]) * 72
    page = layout.bounds._replace(bottom=layout.bounds.bottom - footer_height)
    sources = []
    for frame in frames:
        focus = next((box for box in scene.boxes if box.id in frame.active), scene.root)
        window = _window(page, coordinates(layout.positions[focus.id]["pos"])).grown(_MARGIN)
        view = window._replace(bottom=window.bottom + footer_height)
        near = window.grown(_REACH)
        positions = {name: _if_near(place, near) for name, place in layout.positions.items()}
        positions["footer"] = fixed_node(view._replace(top=window.bottom - _MARGIN / 2))
        lines = caption_lines(frame.caption)  # blank lines fill them up, so the legend stays put
        lines += ["\u00a0"] * (len(caption_lines(room.caption)) - len(lines))
        padded = replace(frame, caption="\n".join(lines))
        graph = to_dot(scene, style, padded, layout._replace(positions=positions))
        width, height = view.size
        viewport = f"{width:.0f},{height:.0f},1,{dot_point(view.centre)}"
        graph.attr(viewport=viewport, notranslate="true", **resolution(kind, dpi))
        sources.append(graph.source)
    fonts.warn_of_missing("".join(sources))
    return render(sources, kind, engine="nop2")


def _window(page: Rect, focus: Point) -> Rect:
    """Return the part of a page to show: all of it, or a window near `focus` if it is too long."""
    starts, ends = [], []
    for axis, whole in enumerate(page.size):
        length = whole if whole <= LARGEST_WHOLE[axis] else WINDOW[axis]
        starts.append(clamped(focus[axis] - length / 2, page[axis], page[axis + 2] - length))
        ends.append(starts[-1] + length)
    return Rect(*starts, *ends)


def _if_near(place: Attributes, near: Rect) -> Attributes:
    """Return a node's or edge's DOT attributes, with no label unless it lies within `near`.

    Labels are slow to draw.
    """
    centre = place.get("pos" if "width" in place else "lp")
    is_far = centre and not near.overlaps(Rect.at(*coordinates(centre), (0, 0)))
    return place | {"label": ""} if is_far else place
