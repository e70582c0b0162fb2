"""The result of a gradient check, and how it prints: as text, or as HTML in a notebook."""

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from microgrid.checking.differences import Status

MOST_ROWS = 20
MOST_NOTES = 8
MOST_COMPARISONS = 2
HEADINGS = ("input", "at", "analytic", "numeric", "status")
COMPARISON_HEADINGS = ("entry", "at", "analytic", "numeric", "ratio", "status")
CELL = 'style="text-align: right; padding: 0.2em 0.7em"'
FAILING = (Status.WRONG, Status.UNSURE)
WORST_FIRST = (*FAILING, Status.KINK, Status.OK)
IN_PLACE = "in place"

Table = list[Sequence[str]]  # the headings, then the rows


@dataclass(frozen=True)
class Row:
    """The gradient with respect to one input. The row of a whole array shows its worst entry.

    Where an array's gradient is wrong and no cause is known, `comparison` has a row for each of
    several entries, and `pattern` draws the array with a # at each wrong one.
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
        """The row as text, with one string for each column."""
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
    """The outcome of `gradcheck`. It is true when the check passed."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    wrong_ops: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # such as "backward changes x in place"

    @property
    def passed(self) -> bool:
        return not any(row.status in FAILING for row in self.rows)

    @property
    def kinks(self) -> tuple[str, ...]:
        """The names of the inputs that sit at a kink."""
        return tuple(row.name for row in self.rows if row.status is Status.KINK)

    def _headline(self) -> str:
        statuses = [row.status for row in self.rows if row.remark != IN_PLACE]
        count = "1 gradient" if len(statuses) == 1 else f"{len(statuses)} gradients"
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
        """The tables and paragraphs under the headline."""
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
    """A gradient check did not pass. The message is its table, and `report` holds the numbers."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def joined(reports: Mapping[str, Report]) -> Report:
    """One report from those of several outputs, which are its keys."""
    rows = (
        replace(row, name=f"∂{output}/∂{row.name}")
        for output, report in reports.items()
        for row in report.rows
    )
    notes = dict.fromkeys(note for report in reports.values() for note in report.notes)
    wrong_ops = dict.fromkeys(op for report in reports.values() for op in report.wrong_ops)
    return Report(tuple(rows), tuple(notes), tuple(wrong_ops))


def format_slope(x: float) -> str:
    return "none" if math.isnan(x) else f"{x:z.8g}"


def format_sides(sides: tuple[float, float]) -> str:
    left, right = ("undefined" if math.isnan(x) else f"{x:z.5g}" for x in sides)
    return f"{left} left, {right} right"


def _cells_with_ratio(row: Row) -> Sequence[str]:
    *cells, status = row.cells()
    return (
        *cells,
        f"{row.analytic / row.numeric:z.5g}" if row.numeric and not row.sides else "",
        status,
    )


def _as_text(part: str | Table) -> str:
    if isinstance(part, str):
        return part
    first, *widths = (max(map(len, column)) for column in zip(*part))
    return "\n".join(
        "  ".join(["", name.ljust(first), *map(str.rjust, numbers, widths), status])
        for name, *numbers, status in part
    )


def _as_html(part: str | Table) -> str:
    if isinstance(part, str):
        return f"<pre>{html.escape(part)}</pre>" if "\n" in part else f"<p>{html.escape(part)}</p>"
    rows: list[str] = []
    for cells in part:
        weight = "bold" if cells[-1][0].isupper() else "normal"  # as in WRONG
        tag = "td" if rows else "th"
        inside = "".join(f"<{tag} {CELL}>{html.escape(cell)}</{tag}>" for cell in cells)
        rows.append(f'<tr style="font-weight: {weight}">{inside}</tr>')
    return f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"
