"""The settings for drawing a scene: the colours, the user's options, and the current frame."""

import textwrap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from microgrid.pictures import cells
from microgrid.pictures.labels import Face
from microgrid.scene.scene import Scene
from microgrid.symbolic.text import printable

Grads = bool | Literal["stored", "blank"]

# Hue is never the only cue: gradients are italic, and local gradients stand on the edges.
COLOURS = {"value": "#0b5cad", "parameter": "#1f2933", "grad": "#a84000", "local": "#6b3fa0"}
INK, MUTED, LINE, ACTIVE = "#1f2933", "#566170", "#8792a2", "#00796b"
FILLS = {"input": "#eaf1f8", "constant": "#f4f5f7", "sum": "#f4f5f7", "fold": "#f4f5f7"}
RULE, CLUSTER_FILL = "#c3cad4", "#f7f9fc"
ROOT_FILL, ACTIVE_FILL = "#fff4d6", "#dff5ef"
FLAG_FILLS = {"dead": "#dfe2e7", "off": "#eff1f3", "saturated": "#fde8d7"}
ALARM, ALARM_FILL = "#b3261e", "#ffe5e5"

LONGEST_LINE = 90
MOST_DIGITS = 17
MOST_LINES = 12


@dataclass(frozen=True)
class Style:
    """The options for drawing a scene. All but `all_names` are arguments of `draw`."""

    grads: Grads = True
    direction: str | None = None  # None for the one that fits
    digits: int = 3
    numbers: bool = True
    all_names: bool = False  # show made-up names too, so that text can refer to every box

    def __post_init__(self) -> None:
        if self.grads not in (True, False, "stored", "blank"):
            raise ValueError(f'grads must be True, False, "stored" or "blank", not {self.grads!r}')
        if self.direction not in (None, "LR", "RL", "TB", "BT"):
            raise ValueError(f'direction must be "LR", "RL", "TB" or "BT", not {self.direction!r}')
        if self.numbers not in (True, False):
            raise ValueError(f"numbers must be True or False, not {self.numbers!r}")
        if self.grads == "blank" and not self.numbers:
            raise ValueError('grads="blank" leaves room for numbers, so it needs numbers=True')
        if self.digits not in range(1, MOST_DIGITS + 1) or isinstance(self.digits, bool | float):
            raise ValueError(
                f"digits must be a whole number from 1 to {MOST_DIGITS}, not {self.digits!r}"
            )


@dataclass(frozen=True)
class Frame:
    """What a picture shows at one step of an animation. The default is the finished picture."""

    pending: Collection[str] = frozenset()  # ids of the numbers that show as NOT_YET
    texts: Mapping[str, str] = field(default_factory=dict)  # by id, in place of a number or a flag
    active: Collection[str] = frozenset()  # ids of the boxes and edges that stand out
    caption: str = ""  # below the picture; it may have several lines
    plain_maps: bool = False  # draw each heat map as one patch, which is far quicker


FINISHED = Frame()


def number_texts(scene: Scene, style: Style) -> dict[str, str]:
    """Return the text of every number in the finished picture, by its id."""
    return dict(pair for x in scene.numbers for pair in cells.cell_texts(x, style.digits).items())


def caption_lines(caption: str) -> list[str]:
    """Split a caption into lines that fit beneath a picture."""
    return [part for line in caption.splitlines() for part in wrap(line) or [""]]


def face_of(kind: str) -> Face:
    """Return the font face for a kind of number: gradients are slanted."""
    return "oblique" if kind == "grad" else "regular"


def wrap(text: str, width: int = LONGEST_LINE, most_lines: int = MOST_LINES) -> list[str]:
    """Break text into lines of at most `width` characters, and cut it after `most_lines`."""
    return textwrap.wrap(printable(text), width, max_lines=most_lines, placeholder=" …")


def one_line(text: str, width: int = LONGEST_LINE) -> str:
    """Shorten text to one line of at most `width` characters."""
    return "".join(wrap(text, width, most_lines=1))
