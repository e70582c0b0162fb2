"""The result of a gradient check, and how it prints: as text, or as HTML in a notebook."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from microgrid.checking.differences import FAILING, WORST_FIRST, Status
from microgrid.symbolic.text import counted

MOST_ROWS = 20
MOST_NOTES = 8
MOST_COMPARISONS = 2
HEADINGS = ("input", "at", "analytic", "numeric", "status")
COMPARISON_HEADINGS = ("entry", "at", "analytic", "numeric", "ratio", "status")
CELL = 'style="text-align: right; padding: 0.2em 0.7em"'
IN_PLACE = "in place"

Table = list[Sequence[str]]  # the headings, then the rows


@dataclass(frozen=True)
class Row:
    """One line of a gradient check's table: the gradient with respect to one input.

    `at` is the input's value, `analytic` the gradient being checked, and `numeric` the slope from
    finite differences. `status` is the verdict, and `remark` names the cause if one is known.

    The row of a whole array shows its worst entry. If no cause is known, `comparison` has a row for
    each of several entries, and `pattern` draws the array with a # at each wrong one.

    >>> from microgrid import gradcheck
    >>> row = gradcheck(lambda x: x * x, [3]).rows[0]
    >>> row.name, row.at, row.analytic, round(row.numeric, 6)
    ('x', 3.0, 6.0, 6.0)
    """

    name: str
    at: float = math.nan
    analytic: float = math.nan
    numeric: float = math.nan
    status: Status = Status.UNSURE
    remark: str = ""
    sides: tuple[float, float] | None = None  # at a kink, the slopes to its left and right
    index: str = ""  # of the entry shown, as in "[2, 0]"
    entries: tuple[tuple[int, ...], ...] = ()  # those found to have this status, unless it is ok
    comparison: tuple["Row", ...] = ()
    pattern: str = ""

    def cells(self) -> tuple[str, ...]:
        """Return the row as text, with one string for each column."""
        status = self.status.upper() if self.status in FAILING else self.status
        status += f" ({self.remark})" if self.remark else ""
        if math.isnan(self.at):  # no one entry is at fault
            return self.name, "", "", "", status
        numeric = format_sides(self.sides) if self.sides else format_slope(self.numeric)
        return self.name + self.index, f"{self.at:.8g}", f"{self.analytic:z.8g}", numeric, status


class Printed(ABC):
    """A check's result: a headline, then tables and paragraphs. It is true if the check passed."""

    @property
    @abstractmethod
    def passed(self) -> bool: ...

    @abstractmethod
    def _headline(self) -> str: ...

    @abstractmethod
    def _body(self) -> Iterator[str | Table]: ...

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([self._headline(), *map(_as_text, self._body())])

    def _repr_html_(self) -> str:
        headline, body = html.escape(self._headline()), "".join(map(_as_html, self._body()))
        return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{headline}</b></p>{body}</div>'


@dataclass(frozen=True, repr=False)
class Report(Printed):
    """The outcome of `gradcheck`. It is true if the check passed, and prints as a table.

    `rows` has a `Row` for each input, and `notes` explains the failures and kinks. `wrong_ops`
    names the ops whose local gradient is wrong, and `changes` lists what a pass changed in place.

    >>> from microgrid import gradcheck
    >>> report = gradcheck(lambda x, y: abs(x) + y, [0, 2])
    >>> report.passed, report.kinks, len(report.rows)
    (True, ('x',), 2)
    """

    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    wrong_ops: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # such as "backward changes x in place"

    @property
    def passed(self) -> bool:
        """Whether no row is WRONG or UNSURE."""
        return not any(row.status in FAILING for row in self.rows)

    @property
    def kinks(self) -> tuple[str, ...]:
        """The names of the inputs that sit at a kink."""
        return tuple(row.name for row in self.rows if row.status is Status.KINK)

    def _headline(self) -> str:
        """Return the first line, which says whether the check passed and counts the failures."""
        statuses = [row.status for row in self.rows if row.remark != IN_PLACE]
        count = counted(len(statuses), "gradient")
        faults = list(self.changes)
        if self.wrong_ops:
            faults.append(f"wrong local gradient in {', '.join(map(repr, self.wrong_ops))}")
        elif wrong := statuses.count(Status.WRONG):
            faults.append(f"{wrong} of {count} wrong")
        if faults:
            return f"gradcheck failed: {'; '.join(faults)}"
        if unsure := statuses.count(Status.UNSURE):
            return f"gradcheck could not tell: {unsure} of {count} unsure"
        kinks = f", {len(self.kinks)} at a kink" if self.kinks else ""
        return f"gradcheck passed: {count}{kinks}"

    def _body(self) -> Iterator[str | Table]:
        """Yield the tables and paragraphs under the headline."""
        rows = self.rows
        if len(rows) > MOST_ROWS:
            rows = tuple(sorted(rows, key=lambda row: WORST_FIRST.index(row.status)))
        yield [HEADINGS, *map(Row.cells, rows[:MOST_ROWS])]
        if rest := rows[MOST_ROWS:]:
            yield f"… and {len(rest)} more rows, none worse, in .rows"
        yield from self.notes[:MOST_NOTES]
        if notes := self.notes[MOST_NOTES:]:
            yield f"… and {len(notes)} more notes, in .notes"
        for row in [row for row in rows if row.comparison][:MOST_COMPARISONS]:
            yield f"Entries of {row.name}, side by side. The ratio is analytic / numeric."
            yield [COMPARISON_HEADINGS, *map(_cells_with_ratio, row.comparison)]
            if row.pattern:
                yield f"Where {row.name} is wrong (#) and right (.):\n{row.pattern}"


class GradcheckError(AssertionError):
    """The error that a failed gradient check raises. Its message is the report's table.

    It is an AssertionError, so a bare call of `gradcheck` is a complete test. `report` holds the
    `Report`.

    >>> from microgrid import gradcheck
    >>> try:
    ...     gradcheck(lambda x: x * x.data, [3])
    ... except GradcheckError as error:
    ...     print(error.report.rows[0].status)
    wrong
    """

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def format_slope(x: float) -> str:
    return "none" if math.isnan(x) else f"{x:z.8g}"


def format_sides(sides: tuple[float, float]) -> str:
    """Write the two slopes at a kink, such as "0 left, 1 right"."""
    left, right = ("undefined" if math.isnan(x) else f"{x:z.5g}" for x in sides)
    return f"{left} left, {right} right"


def _cells_with_ratio(row: Row) -> Sequence[str]:
    """Return a row's cells, with the ratio analytic / numeric before the status."""
    *cells, status = row.cells()
    return (
        *cells,
        f"{row.analytic / row.numeric:z.5g}" if row.numeric and not row.sides else "",
        status,
    )


def _as_text(part: str | Table) -> str:
    """Return a paragraph unchanged, or a table as aligned columns of text."""
    if isinstance(part, str):
        return part
    first, *widths = (max(map(len, column)) for column in zip(*part))
    return "\n".join(
        "  ".join(["", name.ljust(first), *map(str.rjust, numbers, widths), status])
        for name, *numbers, status in part
    )


def _as_html(part: str | Table) -> str:
    """Render a paragraph or a table as HTML, with failing rows in bold."""
    if isinstance(part, str):
        return f"<pre>{html.escape(part)}</pre>" if "\n" in part else f"<p>{html.escape(part)}</p>"
    rows: list[str] = []
    for cells in part:
        weight = "bold" if cells[-1][0].isupper() else "normal"  # as in WRONG
        tag = "td" if rows else "th"
        inside = "".join(f"<{tag} {CELL}>{html.escape(cell)}</{tag}>" for cell in cells)
        rows.append(f'<tr style="font-weight: {weight}">{inside}</tr>')
    return f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
