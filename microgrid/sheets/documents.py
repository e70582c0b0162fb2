"""The files of a sheet: whole LaTeX and HTML documents around its papers, and answers.csv."""

import csv
import html
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from microgrid.lessons.document import HTML, LATEX, Passage, latex_document
from microgrid.player import assets
from microgrid.sheets.exercise import Exercise
from microgrid.sheets.problems import DIGITS

Paper = Sequence[Sequence[Passage]]  # its title, and then a section for each problem

# A spreadsheet would take these names for a formula, a truth value or a date.
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_NOT_TEXT = re.compile(rf"[-+=@].*|true|false|({_MONTHS})[a-z]*\d+", re.IGNORECASE)
_HTML = HTML._replace(heading=lambda title, level: f"<h{level}>{title}</h{level}>")


def paper_files(kind: str, title: str, papers: Sequence[Paper]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each .tex and .html file for the exams, or for the keys."""
    latex = [LATEX.write(chain(*paper), DIGITS) for paper in papers]
    pages = list(map(html_body, papers))
    spans = {f"{kind}-{i + 1:03}": slice(i, i + 1) for i in range(len(papers))}
    if len(papers) > 1:  # to print for the whole class at once
        spans[f"all-{kind}s"] = slice(None)
    for name, span in spans.items():
        macros, body = assets.read("sheet.tex", __package__), "\n\\sheetbreak\n".join(latex[span])
        yield f"{name}.tex", latex_document(f"{macros}\n{body}")
        yield f"{name}.html", html_document(title, pages[span])


def html_body(paper: Paper) -> str:
    """Write one paper as an HTML <article>."""
    sections = (f"<section>{_HTML.write(x, DIGITS)}</section>" for x in paper)
    return f"<article>{''.join(sections)}</article>"


def html_document(title: str, bodies: Sequence[str]) -> str:
    """Join papers into a whole HTML page."""
    style, body = assets.read("sheet.css", __package__), "\n".join(bodies)
    return assets.filled(
        "sheet.html", __package__, title=html.escape(title), style=style, body=body
    )


def answers_csv(variants: Iterable[Iterable[Exercise]]) -> bytes:
    """Write the answers as a CSV file that a spreadsheet opens without misreading any name."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["variant", "problem", "quantity", "value"])
    for variant, exercises in enumerate(variants, 1):
        for problem, exercise in enumerate(exercises, 1):
            for name, number in exercise.answers():
                quantity = f"'{name}" if _NOT_TEXT.fullmatch(name) else name
                writer.writerow([variant, problem, quantity, f"{number:z.15g}"])
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel garbles ∂
