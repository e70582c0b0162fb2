"""The files of a sheet: whole LaTeX and HTML documents around its papers, and answers.csv."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence

from microgrid.lessons import document
from microgrid.player import assets
from microgrid.sheets.problems import DIGITS

Paper = Sequence[Sequence[document.Passage]]  # its title, and then a section for each problem

# A spreadsheet would take these names for a formula, a truth value or a date.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"[-+=@].*|true|false|({_MONTHS})[a-z]*\d+", re.IGNORECASE)


def latex_body(paper: Paper) -> str:
    """Write one paper as LaTeX, without a preamble."""
    return "\n\n".join(document.latex_body(section, DIGITS) for section in paper)


def latex_document(bodies: Sequence[str]) -> str:
    """Join papers into a whole LaTeX document, each starting on a new sheet."""
    return document.latex_document(
        assets.read("sheet.tex", __package__) + "\n" + "\n\n\\sheetbreak\n".join(bodies)
    )


def html_body(paper: Paper) -> str:
    """Write one paper as an HTML <article>."""
    sections = (f"<section>{document.as_html(x, DIGITS, top=1)}</section>" for x in paper)
    return f"<article>{''.join(sections)}</article>"


def html_document(title: str, bodies: Sequence[str]) -> str:
    """Join papers into a whole HTML page."""
    style, body = assets.read("sheet.css", __package__), "\n".join(bodies)
    return assets.filled(
        "sheet.html", __package__, title=html.escape(title), style=style, body=body
    )


def csv_bytes(rows: Iterable[tuple[int, int, str, float]]) -> bytes:
    """Write the answers as a CSV file that a spreadsheet opens without misreading any name."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["variant", "problem", "quantity", "value"])
    for variant, problem, name, number in rows:
        quantity = f"'{name}" if _NOT_TEXT.fullmatch(name) else name
        writer.writerow([variant, problem, quantity, f"{number:z.15g}"])
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles ∂
