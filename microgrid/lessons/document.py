"""A document of headings, prose, equations and tables, as text, Markdown, HTML or LaTeX."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources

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
    header: Sequence[str]
    rows: Sequence[Sequence[Line]]

    def cells(self, writer: Writer) -> list[list[str]]:
        return [list(self.header), *(list(map(writer.line, row)) for row in self.rows)]

    def widths(self, writer: Writer) -> list[int]:
        cells = self.cells(Writer(writer.digits, writer.fractions))
        return [max(map(_width, column)) for column in zip(*cells)]


Passage = Heading | Paragraph | Equations | Table


def as_text(passages: Sequence[Passage], digits: int, fractions: Fractions | None = None) -> str:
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
    return "\n\n".join(parts) + "\n"


def as_html(passages: Sequence[Passage], digits: int, fractions: Fractions | None = None) -> str:
    writer, parts = MathMLWriter(digits, fractions), []
    for passage in passages:
        match passage:
            case Heading(line, level):
                parts.append(_tagged(f"h{level + 1}", writer.line(line)))
            case Paragraph(line):
                parts.append(_tagged("p", writer.line(line)))
            case Equations():
                parts.append(_tagged("ul", _tagged("li", *map(writer.line, passage.lines))))
            case Table():
                header, *rows = passage.cells(writer)
                cells = [_tagged("th", *map(writer.prose, header))]
                cells += [_tagged("td", *row) for row in rows]
                parts.append(_tagged("table", _tagged("tr", *cells)))
    return "\n".join(parts) + "\n"


def _tagged(tag: str, *contents: str) -> str:
    return "".join(f"<{tag}>{content}</{tag}>" for content in contents)


def as_latex(passages: Sequence[Passage], digits: int, fractions: Fractions | None = None) -> str:
    return latex_document(latex_body(passages, digits, fractions))


def latex_body(passages: Sequence[Passage], digits: int, fractions: Fractions | None = None) -> str:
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
                parts.append(_latex_table(passage, writer))
    return "\n\n".join(parts)


def latex_document(body: str) -> str:
    foreign = sorted(c for c in set(body) if not c.isascii())
    standins = "\n".join(f"\\standin{{{c}}}{{{ord(c):04X}}}" for c in foreign)
    template = resources.files(__package__).joinpath("solution.tex").read_text(encoding="utf-8")
    return template.replace("@standins", standins).replace("@body", body)


def _width(text: str) -> int:
    """The dot of v̇ takes no column."""
    return sum(not unicodedata.combining(character) for character in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _latex_table(table: Table, writer: Writer) -> str:
    widths = [min(width, _LINE // 2) + 4 for width in table.widths(writer)]
    columns = "l" * len(widths)
    if sum(widths) > _NARROW_LINE:  # then the cells must be able to wrap
        widths = [width + 4 for width in widths]  # a short column's one word cannot
        columns = "".join(f"P{{{0.99 * width / sum(widths):.3f}}}" for width in widths)
    header, *rows = (" & ".join(row) + r" \\" for row in table.cells(writer))
    lines = [rf"\begin{{longtable}}{{{columns}}}", r"\toprule", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{longtable}"])
