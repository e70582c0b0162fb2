"""What a gradient check found, in words and as a table."""

import html
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from microgrid.checking.differences import Status
from microgrid.checking.rules import RuleCheck
from microgrid.engine import Value
from microgrid.operation import Op

MOST_ROWS = 20
MOST_NOTES = 8
HEADINGS = ("input", "at", "analytic", "numeric", "status")
CELL = 'style="text-align: right; padding: 0.2em 0.7em"'
BOLD = 'style="font-weight: bold"'
FAILING = (Status.WRONG, Status.UNSURE)
WORST_FIRST = (*FAILING, Status.KINK, Status.OK)

NOT_REPEATABLE = (
    "The function gave different values for the same inputs. Draw random numbers outside it, or "
    "seed them inside it, and let it change nothing that it reads."
)
BACKWARD_NOT_REPEATABLE = (
    "backward gave different gradients for the same numbers. Start its sums from zeros, use the "
    "forward pass's random mask and not a new one, and let it change nothing that it reads."
)
TOO_COARSE = "Differences are too coarse there: look for a jump, a domain's edge or a huge output."
OP_BY_OP = (
    "Op by op: differences of the whole function are too coarse here, but each op's rule is right "
    "and no gradient is dropped."
)


@dataclass(frozen=True)
class Row:
    """The gradient with respect to one input. That of a whole array shows its worst entry."""

    name: str
    at: float
    analytic: float
    numeric: float = math.nan
    status: Status = Status.UNSURE
    remark: str = ""
    sides: tuple[float, float] | None = None
    index: str = ""  # of the entry shown, as in "[2, 0]"
    entries: tuple[tuple[int, ...], ...] = ()  # those found to have this status, unless it is ok

    def cells(self) -> tuple[str, ...]:
        numeric = _sides(self.sides) if self.sides else _number(self.numeric)
        status = self.status.upper() if self.status in FAILING else self.status
        remark = f" ({self.remark})" if self.remark else ""
        if math.isnan(self.at):  # no one entry is at fault
            return self.name, "", "", "", status + remark
        analytic = f"{self.analytic:.8g}"
        return self.name + self.index, f"{self.at:.8g}", analytic, numeric, status + remark


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `gradcheck`. It is true when the check passed."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    wrong_ops: tuple[str, ...] = ()

    @property
    def passed(self) -> bool:
        return not any(row.status in FAILING for row in self.rows)

    @property
    def kinks(self) -> tuple[str, ...]:
        """The names of the inputs that sit at a kink."""
        return tuple(row.name for row in self.rows if row.status is Status.KINK)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        table = [HEADINGS, *(row.cells() for row in self._shown_rows())]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), status])
            for name, *numbers, status in table
        ]
        return "\n".join([self._headline(), *(f"  {line}" for line in lines), *self._shown_notes()])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str], bold: bool = False) -> str:
            inside = "".join(f"<{tag} {CELL}>{html.escape(cell)}</{tag}>" for cell in cells)
            return f"<tr {BOLD}>{inside}</tr>" if bold else f"<tr>{inside}</tr>"

        rows = [line("td", row.cells(), row.status in FAILING) for row in self._shown_rows()]
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._shown_notes())
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{html.escape(self._headline())}</b></p><table><thead>{line('th', HEADINGS)}"
            f"</thead><tbody>{''.join(rows)}</tbody></table>{notes}</div>"
        )

    def _headline(self) -> str:
        statuses = [row.status for row in self.rows]
        count = "1 gradient" if len(statuses) == 1 else f"{len(statuses)} gradients"
        if self.wrong_ops:
            names = ", ".join(map(repr, self.wrong_ops))
            return f"gradcheck failed: wrong local gradient in {names}"
        if Status.WRONG in statuses:
            return f"gradcheck failed: {statuses.count(Status.WRONG)} of {count} wrong"
        if Status.UNSURE in statuses:
            return f"gradcheck could not tell: {statuses.count(Status.UNSURE)} of {count} unsure"
        kinks = f", {len(self.kinks)} at a kink" if self.kinks else ""
        return f"gradcheck passed: {count}{kinks}"

    def _shown_rows(self) -> Sequence[Row]:
        if len(self.rows) <= MOST_ROWS:
            return self.rows
        return sorted(self.rows, key=lambda row: WORST_FIRST.index(row.status))[:MOST_ROWS]

    def _shown_notes(self) -> list[str]:
        notes = list(self.notes[:MOST_NOTES])
        if len(self.rows) > MOST_ROWS:
            notes.insert(0, f"… and {len(self.rows) - MOST_ROWS} more rows, none worse, in .rows")
        if len(self.notes) > MOST_NOTES:
            notes.append(f"… and {len(self.notes) - MOST_NOTES} more notes, in .notes")
        return notes


class GradcheckError(AssertionError):
    """A gradient check did not pass. The message is its table, and `report` holds the numbers."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


def joined(reports: Mapping[str, Report]) -> Report:
    """One report from those of several outputs."""
    rows = (
        replace(row, name=f"∂{output}/∂{row.name}")
        for output, report in reports.items()
        for row in report.rows
    )
    notes = dict.fromkeys(note for report in reports.values() for note in report.notes)
    wrong_ops = dict.fromkeys(op for report in reports.values() for op in report.wrong_ops)
    return Report(tuple(rows), tuple(notes), tuple(wrong_ops))


def describe_rule(check: RuleCheck) -> str:
    """One sentence on a local gradient that was not simply ok."""
    call = _describe_call(check.op, check.operands)
    operand = f" for operand {check.position + 1}" if len(check.operands) > 1 else ""
    claim = f"rule gives {check.claimed:.8g}{operand}"
    slope, sides = check.verdict.estimate.slope, check.verdict.sides
    if check.status is Status.UNSURE:
        if math.isnan(check.claimed):
            return f"At {call} the {claim}, and differences find no slope there either."
        return f"At {call} the {claim}, but the value is too noisy or too flat to confirm that."
    if sides:
        misfit = ", which fits neither side" if check.status is Status.WRONG else ""
        return f"{call} is a kink, with slopes {_sides(sides)}. The {claim}{misfit}."
    hint = _likely_slip(check.claimed, slope)
    return f"At {call} the {claim}, but the slope of its value is {_number(slope)}{hint}."


def describe_conventions(row: Row, kinks: Sequence[Value]) -> str:
    """Why a gradient is wrong although every rule is right."""
    fact = (
        f"The function is smooth in {row.name}, with slope {_number(row.numeric)}, but "
        f"backpropagation gives {_number(row.analytic)}"
    )
    if not kinks:
        return (
            f"{fact}: the branch taken at this very point has another slope than those beside it. "
            "Give that branch a formula with the right slope."
        )
    calls = ", ".join(dict.fromkeys(map(_describe_node, kinks)))
    return (
        f"{fact}: the conventions at the kinks inside it do not add up ({calls}). Write it without "
        "them, as mg.softplus does, or let one mg.where choose a whole formula for each side."
    )


def describe_leak(name: str, amount: float, node: Value, is_result: bool) -> str:
    place = "The result" if is_result else f"A constant in {_describe_node(node)}"
    return (
        f"{place} changes with {name} but is not joined to it in the graph, which drops "
        f"{amount:.3g} of its gradient. Look for .data, .item() or .detach()."
    )


def describe_branch(name: str) -> str:
    return (
        f"The function takes another branch, or fails, as soon as {name} moves. If it is meant to "
        "stay fixed, as a class label is, leave it out of inputs."
    )


def describe_first_infinite(nodes: Sequence[Value]) -> str:
    for node in nodes:
        if not all(map(math.isfinite, (node.output, *node.local_grads))):
            what = "local gradient" if math.isfinite(node.output) else "value"
            return f"The first number that is not finite is the {what} of {_describe_node(node)}."
    return ""


def _describe_node(node: Value) -> str:
    return _describe_call(node.op, node.operand_data) if node.op else _number(node.data)


def _describe_call(op: Op, operands: Sequence[float]) -> str:
    shown = [f"{x:z.8g}" for x in operands[:5]]
    if len(operands) > 5:
        shown.append("…")
    return f"{op.name}({', '.join(shown)})"


def _likely_slip(claimed: float, slope: float) -> str:
    ratio = claimed / slope if slope else 0.0
    if math.isclose(ratio, -1, rel_tol=1e-5):
        return ": the sign is flipped"
    return f": the rule is {ratio:.6g} times that" if 1e-3 < abs(ratio) < 1e3 else ""


def _number(x: float) -> str:
    return "none" if math.isnan(x) else f"{x:z.8g}"


def _sides(sides: tuple[float, float]) -> str:
    left, right = ("undefined" if math.isnan(x) else f"{x:z.5g}" for x in sides)
    return f"{left} left, {right} right"
