"""What is wrong with a formula, and where."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Protocol


class Span(Protocol):
    """A token or a tree."""

    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


class FormulaError(ValueError):
    """A formula cannot be read. The first line says where and why; the next two point there.

    `text[place:end]` is the part at fault. It is cured by any one of `rewrites` in its place, or by
    giving values to the names of any one list in `namings`.
    """

    rewrites: Sequence[str] = ()
    namings: Sequence[list[str]] = ()

    def __init__(self, problem: str, text: str, place: int, end: int | None = None) -> None:
        super().__init__(problem, text, place, end)
        self.problem, self.text, self.place = problem, text, place
        self.end = min(place + 1 if end is None else end, len(text))

    def __str__(self) -> str:
        before = self.text[: self.place].split("\n")[-1][-40:]
        after = self.text[self.place :].split("\n")[0][:40]
        excerpt = "".join(c if c.isprintable() else " " for c in before + after)
        indent = sum(map(_width, before))
        return f"{self.where}: {self.problem}\n  {excerpt}\n  {' ' * indent}^"

    @property
    def where(self) -> str:
        earlier = self.text[: self.place].split("\n")
        line = f"line {len(earlier)}, " if "\n" in self.text.strip() else ""
        return f"{line}column {len(earlier[-1]) + 1}"


def _width(character: str) -> int:
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def two_ways(first: str, second: str) -> str:
    return f"this could be read two ways: write {first} or {second}"


def curable(
    problem: str, text: str, at: Span, *namings: list[str], rewrites: Sequence[str] = ()
) -> FormulaError:
    """An error that knows its cures."""
    error = FormulaError(problem, text, at.start, at.end)
    error.namings, error.rewrites = namings, rewrites
    return error


def brief(text: str) -> str:
    return text if len(text) <= 30 else f"{text[:14]}…{text[-14:]}"


def some(names: Iterable[str]) -> str:
    shown = list(map(brief, names))
    return ", ".join(shown if len(shown) <= 12 else [*shown[:12], "…"])


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    by_lower = {other.lower(): other for other in known}
    close = [x for x in by_lower if sorted(x) == sorted(name.lower())]  # as tahn for tanh
    close += difflib.get_close_matches(name.lower()[:100], by_lower, n=1, cutoff=likeness)
    return f"Did you mean {by_lower[close[0]]}?" if close else ""
