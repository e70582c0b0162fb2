"""The result of `check_engine`, and how it prints."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from microgrid.checking.report import Printed, Table
from microgrid.symbolic.text import counted


class Finding(NamedTuple):
    """One cause, with the smallest program that shows it."""

    cause: str  # a short name, such as "overwritten"
    explanation: str
    program: str = ""
    quantity: str = ""  # such as "a.grad"
    expected: str = ""
    got: str = ""


@dataclass(frozen=True, repr=False)
class EngineReport(Printed):
    """The outcome of `check_engine`. It is true when no fault was found."""

    faults: list[Finding]
    advice: list[Finding]
    working: list[str]  # the ops that passed every trial
    pending: list[str]  # those that have a fault, or cannot be judged until one is mended
    missing: list[str]

    @property
    def passed(self) -> bool:
        return not self.faults

    def _headline(self) -> str:
        if self.faults:
            return f"check_engine failed: {counted(len(self.faults), 'fault')}"
        return f"check_engine passed: {counted(len(self.working), 'op')}"

    def _body(self) -> Iterator[str | Table]:
        for kind, findings in ("Fault", self.faults), ("Advice", self.advice):
            for _, explanation, program, *cells in findings:
                yield from ("", f"{kind}: {explanation}")
                if program:
                    yield program
                    yield [("", "expected", "got"), cells]
        yield ""
        titles = "Right", "Not right yet, or not tested", "Missing, which is no fault"
        for title, listed in zip(titles, (self.working, self.pending, self.missing)):
            if listed:
                yield f"{title}: {', '.join(listed)}"


class EngineError(AssertionError):
    """`check_engine` found a fault. The message is the report, which is also `args[0]`."""
