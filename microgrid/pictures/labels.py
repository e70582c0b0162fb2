"""Graphviz's labels as tables of cells, each with a size of our own.

Graphviz measures text in whatever font it finds: Times in a browser, Helvetica on a Mac. These
cells take their size from a table of DejaVu Sans, so every machine gives the same layout.
"""

import html
import unicodedata
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import Literal

Face = Literal["regular", "bold", "oblique"]

# DejaVu Sans is wide, so text still fits its box where a viewer puts another font in its place.
FONT = "DejaVu Sans,Verdana,sans-serif"
POINTS = 12
LINE_HEIGHT = 14
BASELINE = 4.2  # below the middle of a cell, in points

_SAFE_WIDTH = 125  # for a character outside the table: Chinese takes 100, and an emoji 125


def text_width(text: str, face: Face = "regular") -> float:
    """In points.

    >>> text_width("0.731")
    34.56
    """
    widths = _advance_widths()[face]
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(widths.get(character, _SAFE_WIDTH) for character in spacing) * POINTS / 100


def text_cell(
    name: str, text: str, colour: str, face: Face = "regular", *, padding: int = 1, span: int = 1
) -> str:
    """One line of text, centred in `span` columns. `name` becomes its id in an SVG."""
    if not text.strip():
        text = "\u00a0"  # Graphviz refuses an empty run of text
    markup = html.escape(text).replace("\\", "\\\\")
    font = f'color="{colour}"'
    if face == "bold":
        markup = f"<b>{markup}</b>"
    elif face == "oblique":
        font += f' face="{FONT} Italic"'  # <i> would stand on a higher baseline than its neighbours
    width, height = round(text_width(text, face)) + 2 * padding, LINE_HEIGHT + 2 * padding
    size = f'fixedsize="true" width="{width}" height="{height}"'
    return f'<td id="{name}" colspan="{span}" {size}><font {font}>{markup}</font></td>'


def empty_cell(width: int, height: int) -> str:
    return f'<td width="{width}" height="{height}"></td>'


def box_cell(width: int, height: int, outline: str, fill: str) -> str:
    """A rectangle of at least this size, with a gap around it."""
    look = f'border="1" color="{outline}" bgcolor="{fill}"'
    return table_cell([[f'<td {look} width="{width}" height="{height}"></td>']], spacing=2)


def table_cell(rows: Iterable[Iterable[str]], spacing: int = 0) -> str:
    """A table within a cell, whose columns need not line up with those outside."""
    return f"<td>{_table(rows, spacing)}</td>"


def label(rows: Iterable[Iterable[str]]) -> str:
    """Rows of cells as the value of a `label` attribute."""
    return f"<{_table(rows, spacing=0)}>"


def _table(rows: Iterable[Iterable[str]], spacing: int) -> str:
    body = "".join(f"<tr>{''.join(cells)}</tr>" for cells in rows)
    return f'<table border="0" cellspacing="{spacing}" cellpadding="0">{body}</table>'


@cache
def _advance_widths() -> dict[Face, dict[str, int]]:
    table = resources.files("microgrid.pictures").joinpath("advance_widths.txt")
    widths: dict[Face, dict[str, int]] = {"regular": {}, "bold": {}, "oblique": {}}
    for line in table.read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            *numbers, characters = line.split(" ", len(widths))
            for face, number in zip(widths, numbers):
                widths[face] |= dict.fromkeys(characters[1:-1], int(number))
    return widths
