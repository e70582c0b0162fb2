"""A document of headings, prose, equations, tables and figures, as text, Markdown, HTML or LaTeX.

Worked solutions and exam sheets are both written from it. The LaTeX macros for a figure and for a
ruled table are in sheets/sheet.tex, since only a sheet has those.
"""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from itertools import repeat
from typing import NamedTuple

from microgrid.symbolic.latex import LatexWriter, MarkdownWriter
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.writer import Fractions, Line, Writer

_LINE = 80  # characters that fit across the page
_NARROW_LINE = 66  # in a document that includes this one, with the margins that LaTeX gives it


class Heading(NamedTuple):
    line: Line
    level: int = 2


class Paragraph(NamedTuple):
    line: Line


class Equations(NamedTuple):
    lines: Sequence[Line]


class Table(NamedTuple):
    """A table.

    With `heights` it is a grid to write in, with that many lines of room in each row.
    """

    header: Sequence[Line]
    rows: Sequence[Sequence[Line]]
    heights: Sequence[int] = ()

    def cells(self, writer: Writer) -> list[list[str]]:
        """Return the table as rows of strings in the writer's notation, with the header first."""
        return [list(map(writer.line, row)) for row in (self.header, *self.rows)]

    def widths(self, writer: Writer, most: int) -> list[int]:
        """Return the width of each column as plain text, up to `most`."""
        cells = self.cells(Writer(writer.digits, writer.fractions))
        return [min(most, max(map(_width, column))) for column in zip(*cells)]


class Image(NamedTuple):
    """A figure, for LaTeX and for the formats that can hold HTML."""

    filename: str  # of the PDF that LaTeX includes
    html: str


Passage = Heading | Paragraph | Equations | Table | Image
Section = tuple[Line, list[Passage]]  # its title and its body


def numbered(sections: Iterable[Section]) -> Iterator[Passage]:
    """Yield each section's body under a numbered heading."""
    for number, ((words, *rest), body) in enumerate(sections, 1):
        yield from (Heading([f"{number}. {words}", *rest]), *body)


class Format(NamedTuple):
    """How one format sets each kind of passage. In a template, `{}` stands for the content."""

    writer: type[Writer]
    heading: Callable[[str, int], str]  # from its title and its level
    table: Callable[[Table, Writer], str]
    equation: str
    between_equations: str = "\n"
    equations: str = "{}"
    paragraph: str = "{}"
    image: str = "{html}"

    def write(
        self, passages: Iterable[Passage], digits: int, fractions: Fractions | None = None
    ) -> str:
        """Write a document in this format, with no preamble."""
        writer = self.writer(digits, fractions)
        return "\n\n".join(self._passage(x, writer) for x in passages) + "\n"

    def _passage(self, passage: Passage, writer: Writer) -> str:
        match passage:
            case Heading(line, level):
                return self.heading(writer.line(line), level)
            case Paragraph(line):
                return self.paragraph.format(writer.line(line))
            case Equations(lines):
                listed = (self.equation.format(writer.line(x)) for x in lines)
                return self.equations.format(self.between_equations.join(listed))
            case Table():
                return self.table(passage, writer)
        return self.image.format_map(passage._asdict())


def _text_table(table: Table, writer: Writer) -> str:
    widths = table.widths(writer, _LINE)
    rows = ("   ".join(map(_padded, row, widths)) for row in table.cells(writer))
    return "\n".join(f"  {row}".rstrip() for row in rows)


def _width(text: str) -> int:
    """Count the columns that a text takes. A combining mark, such as the dot of v̇, takes none."""
    return sum(not unicodedata.combining(character) for character in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _markdown_table(table: Table, writer: Writer) -> str:
    header, *rows = table.cells(writer)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, [":--"] * len(header), *rows))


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


def _latex_table(table: Table, writer: Writer) -> str:
    if table.heights:
        return _latex_grid(table, writer)
    widths = [width + 4 for width in table.widths(writer, _LINE // 2)]
    columns = "l" * len(widths)
    if sum(widths) > _NARROW_LINE:  # then the cells must be able to wrap
        widths = [width + 4 for width in widths]  # a short column's one word cannot
        columns = "".join(f"P{{{0.99 * width / sum(widths):.3f}}}" for width in widths)
    header, *rows = (" & ".join(row) + r" \\" for row in table.cells(writer))
    lines = [rf"\begin{{longtable}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}"])


def _latex_grid(table: Table, writer: Writer) -> str:
    header, *rows = (
        " & ".join(rf"\sheetcell{{{height}}}{{{cell}}}" for cell in row) + r" \\ \hline"
        for row, height in zip(table.cells(writer), [1, *table.heights])
    )
    start = rf"\begin{{sheetgrid}}{{{len(table.header)}}}"
    return "\n".join([start, header + r"\endhead", *rows, r"\end{sheetgrid}"])


def latex_document(body: str) -> str:
    """Wrap a LaTeX body in a whole document, with a fallback for each non-ASCII character."""
    foreign = (c for c in sorted(set(body)) if not c.isascii())
    standins = "\n".join(f"\\standin{{{c}}}{{{ord(c):04X}}}" for c in foreign)
    template = resources.files(__package__).joinpath("solution.tex").read_text("utf-8")
    return template.replace("@standins", standins).replace("@body\n", body)


TEXT = Format(
    Writer,
    lambda title, level: f"{title}\n{'=-'[level - 1] * len(title)}",
    _text_table,
    equation="  {}",
)
MARKDOWN = Format(
    MarkdownWriter,
    lambda title, level: f"#{'#' * level} {title}",
    _markdown_table,
    equation="- {}",
    between_equations="\n\n",
)
HTML = Format(
    MathMLWriter,
    lambda title, level: _tagged(f"h{level + 1}", title),
    _html_table,
    equation="<li>{}</li>",
    equations="<ul>{}</ul>",
    paragraph="<p>{}</p>",
    image="<figure>{html}</figure>",
)
LATEX = Format(
    LatexWriter,
    lambda title, level: rf"\{'sub' * (level - 1)}section*{{\boldmath {title}}}",
    _latex_table,
    equation=r"\working{{{}}}",
    image=r"\sheetfigure{{{filename}}}",
)
