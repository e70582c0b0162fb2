"""Frames on one layout as a gif, a pdf with a page for each, or a folder of pictures."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from microgrid.files import StrPath, write_whole
from microgrid.viz.dot import Frame, Style
from microgrid.viz.rendering import picture
from microgrid.viz.scenes.scene import Scene
from microgrid.viz.text import counted

MOST_FRAMES = 300
MOST_CAPTION_LINES = 16  # every frame leaves room for the longest caption
FRAME_NAME = "backprop-step-{}.png"

_GIF_DPI = 120
_MILLISECONDS_A_LINE = 600


def gif(scene: Scene, style: Style, frames: Sequence[Frame]) -> bytes:
    """A looping animation that stays on each frame long enough to read it."""
    from PIL import Image

    pngs = _render(scene, style, frames, "png", _GIF_DPI)
    images = (Image.open(io.BytesIO(png)).convert("RGB") for png in pngs)
    # One palette for all, or colours would flicker. The last frame has them all.
    last = Image.open(io.BytesIO(pngs[-1])).convert("RGB")
    palette = last.quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    durations = [_MILLISECONDS_A_LINE * _shortened(f).caption.count("\n") for f in frames]
    durations[-1] *= 3
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
    )
    return file.getvalue()


def pdf(scene: Scene, style: Style, frames: Sequence[Frame]) -> bytes:
    from pypdf import PdfWriter

    book, file = PdfWriter(), io.BytesIO()
    for page in _render(scene, style, frames, "pdf"):
        book.append(io.BytesIO(page))
    book.write(file)
    return file.getvalue()


def write_folder(path: StrPath, scene: Scene, style: Style, frames: Sequence[Frame]) -> Path:
    """Numbered PNGs. They replace an earlier set in that folder, and leave other files alone."""
    pngs = _render(scene, style, frames, "png")
    folder = Path(path).expanduser()
    folder.mkdir(exist_ok=True)
    earlier = set(folder.glob(FRAME_NAME.format("[0-9]" * 3)))
    for number, png in enumerate(pngs, 1):
        earlier.discard(write_whole(folder / FRAME_NAME.format(f"{number:03}"), png))
    for stale in earlier:
        stale.unlink()
    return folder


def _render(
    scene: Scene,
    style: Style,
    frames: Sequence[Frame],
    kind: Literal["png", "pdf"],
    dpi: int = picture.DPI,
) -> list[bytes]:
    if len(frames) > MOST_FRAMES:
        raise ValueError(
            f"{len(frames):,} steps are too many for a gif, a pdf or frames, where the limit is "
            f"{MOST_FRAMES}. Save as .html, or step through a smaller part of the graph"
        )
    return picture.render_frames(scene, style, list(map(_shortened, frames)), kind, dpi)


def _shortened(frame: Frame) -> Frame:
    lines = frame.caption.splitlines()
    if len(lines) > MOST_CAPTION_LINES:
        left_out = len(lines) - MOST_CAPTION_LINES + 1
        lines[-left_out:] = [f"… and {counted(left_out, 'more line')}"]
    return replace(frame, caption="\n".join(["", *lines]))  # a gap below the legend
