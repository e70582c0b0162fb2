"""The files of a sheet: whole LaTeX and HTML documents around its papers, and answers.csv."""

import csv
import html
import io
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

from microgrid.lessons import document
from microgrid.sheets.problems import DIGITS

Paper = Sequence[Sequence[document.Passage]]  # its title, and then a section for each problem

# A spreadsheet would take these names for a formula, a truth value or a date.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"[-+=@].*|true|false|({_MONTHS})[a-z]*\d+", re.IGNORECASE)


def latex_body(paper: Paper) -> str:
    return "\n\n".join(document.latex_body(section, DIGITS) for section in paper)


def latex_document(bodies: Sequence[str]) -> str:
    return document.latex_document(_read("sheet.tex") + "\n" + "\n\n\\sheetbreak\n".join(bodies))


def html_body(paper: Paper) -> str:
    sections = (f"<section>{document.as_html(x, DIGITS, top=1)}</section>" for x in paper)
    return f"<article>{''.join(sections)}</article>"


def html_document(title: str, bodies: Sequence[str]) -> str:
    parts = {"title": html.escape(title), "style": _read("sheet.css"), "body": "\n".join(bodies)}
    return Template(_read("sheet.html")).substitute(parts)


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
