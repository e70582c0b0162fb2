"""A sheet as LaTeX and as HTML, and its answers as CSV."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

from microgrid.lessons import document
from microgrid.lessons.document import Equations, Heading, Paragraph, Table
from microgrid.sheets.exercise import Grid, Part
from microgrid.sheets.figures import Figure
from microgrid.sheets.problems import DIGITS
from microgrid.symbolic.latex import LatexWriter
from microgrid.symbolic.mathml import MathMLWriter
from microgrid.symbolic.writer import Line

# A spreadsheet would take these names for a formula, a truth value or a date.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"[-+=@].*|true|false|({_MONTHS})[a-z]*\d+", re.IGNORECASE)


def latex_body(parts: Sequence[Part]) -> str:
    writer, texts = LatexWriter(DIGITS), []
    for part in parts:
        match part:
            case Figure():
                texts.append(rf"\sheetfigure{{{part.filename}}}")
            case Grid():
                texts.append(_latex_grid(part, writer))
            case Heading(_, level) if level > 1:
                room = 0.7 if level == 2 else 0.15
                texts.append(rf"\sheetroom{{{room}}}" + document.latex_body([part], DIGITS))
            case _:
                texts.append(document.latex_body([part], DIGITS))
    return "\n\n".join(texts)


def latex_document(bodies: Sequence[str]) -> str:
    return document.latex_document(_read("sheet.tex") + "\n" + "\n\n\\sheetbreak\n".join(bodies))


def _latex_grid(grid: Grid, writer: LatexWriter) -> str:
    def row(height: int, cells: Sequence[Line]) -> str:
        return " & ".join(rf"\sheetcell{{{height}}}{{{writer.line(x)}}}" for x in cells) + r" \\"

    count = len(grid.header)
    lines = [row(1, grid.header) + r" \hline\endhead", *(row(*x) + r" \hline" for x in grid.rows)]
    start = rf"\begin{{sheetgrid}}{{{count}}}"
    return "\n".join([start, *lines, r"\end{sheetgrid}"])


def html_body(parts: Sequence[Part]) -> str:
    writer, texts = MathMLWriter(DIGITS), []

    def row(tag: str, cells: Sequence[Line], height: int = 1) -> str:
        inside = "".join(f"<{tag}>{writer.line(x)}</{tag}>" for x in cells)
        return f'<tr style="--lines: {height}">{inside}</tr>'

    def table(kind: str, header: Sequence[Line], rows: Iterable[str]) -> str:
        return f'<table class="{kind}"><thead>{row("th", header)}</thead>{"".join(rows)}</table>'

    for part in parts:
        match part:
            case Heading(line, level):
                if level == 2:
                    texts.append("</section><section>")
                texts.append(f"<h{level}>{writer.line(line)}</h{level}>")
            case Paragraph(line):
                texts.append(f"<p>{writer.line(line)}</p>")
            case Equations(lines):
                texts += [f'<p class="working">{writer.line(line)}</p>' for line in lines]
            case Table(header, rows):
                texts.append(table("list", [[x] for x in header], (row("td", x) for x in rows)))
            case Grid():
                texts.append(table("grid", part.header, (row("td", x, n) for n, x in part.rows)))
            case Figure():
                texts.append(f"<figure>{part.html}</figure>")
    return "\n".join(["<article><section>", *texts, "</section></article>"])


def html_document(title: str, bodies: Sequence[str]) -> str:
    parts = {"title": html.escape(title), "style": _read("sheet.css"), "body": "\n".join(bodies)}
    return Template(_read("sheet.html")).substitute(parts)


def framed(title: str, body: str) -> str:
    """For a notebook, whose own style must stay as it is."""
    page = html.escape(html_document(title, [body]))
    return f'<iframe srcdoc="{page}" style="width: 100%; height: 40em; border: 0"></iframe>'


def csv_bytes(rows: Iterable[tuple[int, int, str, float]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["variant", "problem", "quantity", "value"])
    for variant, problem, name, number in rows:
        quantity = f"'{name}" if _NOT_TEXT.fullmatch(name) else name
        writer.writerow([variant, problem, quantity, f"{number:z.15g}"])
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles ∂


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
