"""A document of headings, prose, equations, tables and figures, as text, Markdown, HTML or LaTeX.

Worked solutions and exam sheets are both written from it. The LaTeX macros for a figure and for a
ruled table are in sheets/sheet.tex, since only a sheet has those.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import repeat

from microgrid.symbolic.latex import LatexWriter, MarkdownWriter
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.writer import Fractions, Line, Writer

_LINE = 80  # characters that fit across the page
_NARROW_LINE = 66  # in a document that includes this one, with the margins that LaTeX gives it


@dataclass(frozen=True)
class Heading:
    line: Line
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    line: Line


@dataclass(frozen=True)
class Equations:
    lines: Sequence[Line]


@dataclass(frozen=True)
class Table:
    """A table.

    With `heights` it is a grid to write in, with that many lines of room in each row.
    """

    header: Sequence[str | Line]
    rows: Sequence[Sequence[Line]]
    heights: Sequence[int] = ()

    def cells(self, writer: Writer) -> list[list[str]]:
        """Return the table as rows of strings in the writer's notation, with the header first."""
        header = [[x] if isinstance(x, str) else x for x in self.header]
        return [list(map(writer.line, row)) for row in (header, *self.rows)]

    def widths(self, writer: Writer) -> list[int]:
        """Return the width of each column as plain text."""
        cells = self.cells(Writer(writer.digits, writer.fractions))
        return [max(map(_width, column)) for column in zip(*cells)]


@dataclass(frozen=True)
class Image:
    """A figure, which plain text leaves out."""

    filename: str  # of the PDF that LaTeX includes
    html: str


Passage = Heading | Paragraph | Equations | Table | Image


def numbered(sections: Iterable[tuple[Line, Iterable[Passage]]]) -> Iterator[Passage]:
    """Yield each (title, body) section under a numbered heading. Empty ones are left out."""
    filled = [(title, body) for title, parts in sections if (body := list(parts))]
    for number, ((words, *rest), body) in enumerate(filled, 1):
        yield Heading([f"{number}. {words}", *rest])
        yield from body


def as_text(passages: Sequence[Passage], digits: int, fractions: Fractions | None = None) -> str:
    """Write a document as plain text."""
    writer, parts = Writer(digits, fractions), []
    for passage in passages:
        match passage:
            case Heading(line, level):
                title = writer.line(line)
                parts.append(f"{title}\n{'=-'[level - 1] * len(title)}")
            case Paragraph(line):
                parts.append(writer.line(line))
            case Equations():
                parts.append("\n".join(f"  {writer.line(line)}" for line in passage.lines))
            case Table():
                widths = [min(width, _LINE) for width in passage.widths(writer)]
                rows = ("   ".join(map(_padded, row, widths)) for row in passage.cells(writer))
                parts.append("\n".join(f"  {row}".rstrip() for row in rows))
    return "\n\n".join(parts) + "\n"


def as_markdown(
    passages: Sequence[Passage], digits: int, fractions: Fractions | None = None
) -> str:
    """Write a document as Markdown, with LaTeX for its mathematics."""
    writer, parts = MarkdownWriter(digits, fractions), []
    for passage in passages:
        match passage:
            case Heading(line, level):
                parts.append(f"{'#' * (level + 1)} {writer.line(line)}")
            case Paragraph(line):
                parts.append(writer.line(line))
            case Equations():
                parts += [f"- {writer.line(line)}" for line in passage.lines]
            case Table():
                header, *rows = passage.cells(writer)
                ruled = [header, [":--"] * len(header), *rows]
                parts.append("\n".join(f"| {' | '.join(row)} |" for row in ruled))
            case Image():
                parts.append(passage.html)
    return "\n\n".join(parts) + "\n"


def as_html(
    passages: Sequence[Passage], digits: int, fractions: Fractions | None = None, top: int = 2
) -> str:
    """Write a document as a fragment of HTML, whose title is a heading of level `top`."""
    writer, parts = MathMLWriter(digits, fractions), []
    for passage in passages:
        match passage:
            case Heading(line, level):
                parts.append(_tagged(f"h{top + level - 1}", writer.line(line)))
            case Paragraph(line):
                parts.append(_tagged("p", writer.line(line)))
            case Equations():
                parts.append(_tagged("ul", _tagged("li", *map(writer.line, passage.lines))))
            case Table():
                parts.append(_html_table(passage, writer))
            case Image():
                parts.append(_tagged("figure", passage.html))
    return "\n".join(parts) + "\n"


def _html_table(table: Table, writer: Writer) -> str:
    header, *rows = table.cells(writer)
    head = _tagged("thead", _tagged("tr", _tagged("th", *header)))
    body = "".join(
        f'<tr style="--lines: {height}">{_tagged("td", *row)}</tr>'
        for row, height in zip(rows, table.heights or repeat(1))
    )
    return f'<table class="{"grid" if table.heights else "list"}">{head}{body}</table>'


def _tagged(tag: str, *contents: str) -> str:
    return "".join(f"<{tag}>{content}</{tag}>" for content in contents)


def latex_body(passages: Sequence[Passage], digits: int, fractions: Fractions | None = None) -> str:
    """Write a document as LaTeX, without a preamble."""
    writer, parts = LatexWriter(digits, fractions), []
    for passage in passages:
        match passage:
            case Heading(line, level):
                parts.append(f"\\{'sub' * (level - 1)}section*{{\\boldmath {writer.line(line)}}}")
            case Paragraph(line):
                parts.append(writer.line(line))
            case Equations():
                lines = map(writer.line, passage.lines)
                parts.append("\n".join(f"\\working{{{line}}}" for line in lines))
            case Table():
                parts.append((_latex_grid if passage.heights else _latex_table)(passage, writer))
            case Image():
                parts.append(rf"\sheetfigure{{{passage.filename}}}")
    return "\n\n".join(parts)


def latex_document(body: str) -> str:
    """Wrap a LaTeX body in a whole document, with a fallback for each non-ASCII character."""
    foreign = sorted(c for c in set(body) if not c.isascii())
    standins = "\n".join(f"\\standin{{{c}}}{{{ord(c):04X}}}" for c in foreign)
    template = resources.files(__package__).joinpath("solution.tex").read_text(encoding="utf-8")
    return template.replace("@standins", standins).replace("@body", body)


def _width(text: str) -> int:
    """Count the columns that a text takes. A combining mark, such as the dot of v̇, takes none."""
    return sum(not unicodedata.combining(character) for character in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _latex_grid(table: Table, writer: Writer) -> str:
    header, *rows = (
        " & ".join(rf"\sheetcell{{{height}}}{{{cell}}}" for cell in row) + r" \\ \hline"
        for row, height in zip(table.cells(writer), [1, *table.heights])
    )
    start = rf"\begin{{sheetgrid}}{{{len(table.header)}}}"
    return "\n".join([start, header + r"\endhead", *rows, r"\end{sheetgrid}"])


def _latex_table(table: Table, writer: Writer) -> str:
    widths = [min(width, _LINE // 2) + 4 for width in table.widths(writer)]
    columns = "l" * len(widths)
    if sum(widths) > _NARROW_LINE:  # then the cells must be able to wrap
        widths = [width + 4 for width in widths]  # a short column's one word cannot
        columns = "".join(f"P{{{0.99 * width / sum(widths):.3f}}}" for width in widths)
    header, *rows = (" & ".join(row) + r" \\" for row in table.cells(writer))
    lines = [rf"\begin{{longtable}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}"])
