"""Building Graphviz's HTML-like labels from cells whose sizes microgrid sets.

Graphviz measures text in whatever font it finds: Times in a browser, Helvetica on a Mac. These
cells take their size from a table of DejaVu Sans, so every machine gives the same layout.
"""

import html
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from importlib import resources
from typing import Literal, NamedTuple, TypeVar

Face = Literal["regular", "bold", "oblique"]
T = TypeVar("T")

# DejaVu Sans is wide, so text still fits its box where a viewer puts another font in its place.
FONT = "DejaVu Sans,Verdana,sans-serif"
POINTS = 12
LINE_HEIGHT = 14
BASELINE = 4.2  # below the middle of a cell, in points

_SAFE_WIDTH = 125  # for a character outside the table: Chinese takes 100, and an emoji 125


class Cell(NamedTuple):
    """The markup of one cell in a table, with its size."""

    markup: str
    width: int  # in points
    height: int
    span: int = 1  # columns


Rows = Sequence[Sequence[Cell]]


@lru_cache(maxsize=4096)
def text_width(text: str, face: Face = "regular") -> float:
    """Measure a line of text in the pictures' font, in points.

    >>> text_width("0.731")
    34.56
    """
    widths = _advance_widths()[face]
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(widths.get(character, _SAFE_WIDTH) for character in spacing) * POINTS / 100


def text_cell(
    name: str,
    text: str,
    colour: str,
    face: Face = "regular",
    *,
    padding: int = 1,
    margin: int = 0,
    span: int = 1,
) -> Cell:
    """Make a cell with one line of text, centred in `span` columns. `name` is its id in an SVG.

    `padding` is on every side, and `margin` is more room across.
    """
    if not text.strip():
        text = "\u00a0"  # Graphviz refuses an empty run of text
    markup = html.escape(text).replace("\\", "\\\\")
    font = f'color="{colour}"'
    if face == "bold":
        markup = f"<b>{markup}</b>"
    elif face == "oblique":
        font += f' face="{FONT} Italic"'  # <i> would stand on a higher baseline than its neighbours
    width, height = round(text_width(text, face)) + 2 * padding + margin, LINE_HEIGHT + 2 * padding
    size = f'fixedsize="true" width="{width}" height="{height}"'
    markup = f'<td id="{name}" colspan="{span}" {size}><font {font}>{markup}</font></td>'
    return Cell(markup, width, height, span)


def empty_cell(width: int = 0, height: int = 0, span: int = 1, **look: str) -> Cell:
    """Make a cell with no text, of at least this size. `look` has attributes such as `bgcolor`."""
    attributes = "".join(f' {name}="{value}"' for name, value in look.items())
    markup = f'<td colspan="{span}" width="{width}" height="{height}"{attributes}></td>'
    return Cell(markup, width, height, span)


def text_lines(name: str, texts: Iterable[str], colour: str) -> list[Cell]:
    """Make a cell for each line of text. Their ids are `name` and a number, from 0."""
    return [text_cell(f"{name}{i}", text, colour) for i, text in enumerate(texts)]


def centred(row: Sequence[Cell], spacing: int = 0) -> Cell:
    """Join cells side by side into one, which keeps its size in the middle of a wider column."""
    return table_cell([row], spacing, side="center") if len(row) > 1 else row[0]


def table_cell(
    rows: Rows, spacing: int = 0, *, span: int = 1, side: str = "", outline: str = ""
) -> Cell:
    """Make a cell that holds a table of `rows`, and spans `span` columns.

    It stretches to fit, unless it has a `side` to align to, such as "left". `outline` is a colour.
    """
    border = 1 if outline else 0
    width, height = (length + 2 * border for length in _size_of(rows, spacing))
    look = f' cellborder="0" color="{outline}"' if outline else ""
    if side:
        look += f' fixedsize="true" width="{width}" height="{height}" align="{side}"'
    table = _table(rows, spacing, border, look)
    return Cell(f'<td colspan="{span}">{table}</td>', width, height, span)


def label(lines: Sequence[Cell]) -> str:
    """Write cells, one beneath another, as the value of a DOT `label` attribute."""
    return f"<{_table([[line] for line in lines], spacing=0)}>"


def in_rows(items: list[T], length: int) -> list[list[T]]:
    """Split a list into rows of this length. The last may be shorter."""
    return [items[start : start + length] for start in range(0, len(items), length)]


def _size_of(rows: Rows, spacing: int) -> tuple[int, int]:
    """Compute the width and the height of a table of cells, in points."""
    columns, widest = Counter[int](), 0
    for row in rows:
        column = 0
        for cell in row:
            columns[column] = max(columns[column], cell.width if cell.span == 1 else 0)
            column += cell.span
        widest = max(widest, sum(cell.width for cell in row))
    height = sum(max(cell.height for cell in row) + spacing for row in rows) + spacing
    return max(columns.total(), widest) + spacing * (len(columns) + 1), height


def _table(rows: Rows, spacing: int, border: int = 0, look: str = "") -> str:
    body = "".join(f"<tr>{''.join(cell.markup for cell in row)}</tr>" for row in rows)
    return f'<table border="{border}" cellspacing="{spacing}" cellpadding="0"{look}>{body}</table>'


@cache
def _advance_widths() -> dict[Face, dict[str, int]]:
    """Load the width of each character in each face, in hundredths of the font's size."""
    table = resources.files("microgrid.pictures").joinpath("advance_widths.txt")
    widths: dict[Face, dict[str, int]] = {"regular": {}, "bold": {}, "oblique": {}}
    for line in table.read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            *numbers, characters = line.split(" ", len(widths))
            for face, number in zip(widths, numbers):
                widths[face] |= dict.fromkeys(characters[1:-1], int(number))
    return widths
