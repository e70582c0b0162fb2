"""Saving a sequence of frames as a GIF, as a PDF with a page for each, or as a folder of PNGs."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from microgrid.files import StrPath, write_whole
from microgrid.pictures.frames import render_frames
from microgrid.pictures.style import LONGEST_LINE, Frame, Style
from microgrid.scene.scene import Scene
from microgrid.symbolic.text import counted

MOST_FRAMES = 300
MOST_CAPTION_LINES = 16  # every frame leaves room for the longest caption
FRAME_NAME = "backprop-step-{}.png"

_GIF_DPI = 120
_MILLISECONDS_A_LINE = 600


def gif(scene: Scene, style: Style, frames: Sequence[Frame]) -> bytes:
    """Render frames as a looping GIF that stays on each one long enough to read its caption."""
    from PIL import Image

    def opened(png: bytes) -> Image.Image:
        return Image.open(io.BytesIO(png)).convert("RGB")

    pngs = render_frames(scene, style, frames, "png", _GIF_DPI)
    # One palette for all, or colours would flicker. Both ends of the backward pass have them all.
    ends = [np.array(opened(pngs[i])) for i in (1 - len(pngs) // 2, -1)]
    palette = Image.fromarray(np.vstack(ends)).quantize(255, Image.Quantize.MAXCOVERAGE)
    first, *rest = (opened(png).quantize(palette=palette, dither=Image.Dither.NONE) for png in pngs)
    durations = [_MILLISECONDS_A_LINE * frame.caption.count("\n") for frame in frames]
    durations[-1] *= 3
    file = io.BytesIO()
    first.save(
        file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
    )
    return file.getvalue()


def pdf(scene: Scene, style: Style, frames: Sequence[Frame]) -> bytes:
    """Render frames as a PDF with a page for each."""
    from pypdf import PdfWriter

    book, file = PdfWriter(), io.BytesIO()
    for page in render_frames(scene, style, frames, "pdf"):
        book.append(io.BytesIO(page))
    book.write(file)
    return file.getvalue()


def write_folder(path: StrPath, scene: Scene, style: Style, frames: Sequence[Frame]) -> Path:
    """Write frames as numbered PNGs in the folder `path`, and return the folder.

    They replace an earlier set, and other files are left alone.
    """
    pngs = render_frames(scene, style, frames, "png")
    folder = Path(path).expanduser()
    folder.mkdir(exist_ok=True)
    earlier = set(folder.glob(FRAME_NAME.format("[0-9]" * 3)))
    for number, png in enumerate(pngs, 1):
        earlier.discard(write_whole(folder / FRAME_NAME.format(f"{number:03}"), png))
    for stale in earlier:
        stale.unlink()
    return folder


def check_length(steps: int) -> None:
    """Raise ValueError if there are too many steps to save as frames."""
    if steps > MOST_FRAMES:
        raise ValueError(
            f"{steps:,} steps are too many for a gif, a pdf or frames, where the limit is "
            f"{MOST_FRAMES}. Save as .html, or step through a smaller part of the graph"
        )


def fitted(caption: str) -> str:
    """Return a caption to go beneath a frame: long lines broken at commas, and extra ones cut."""
    lines = [
        part
        for line in caption.splitlines()
        for part in (re.split("(?<=,) (?=[a-z]{4})", line) if len(line) > LONGEST_LINE else [line])
    ]
    if len(lines) > MOST_CAPTION_LINES:
        left_out = len(lines) - MOST_CAPTION_LINES + 1
        lines[-left_out:] = [f"… and {counted(left_out, 'more line')}"]
    return "\n".join(["", *lines])  # a gap below the legend
