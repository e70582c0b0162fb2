"""The error that a malformed formula raises, and helpers for its messages."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Protocol


class Span(Protocol):
    """Anything with a position in the formula's text: a token or a syntax tree."""

    @property
    def start(self) -> int: ...
    @property
    def end(self) -> int: ...


class FormulaError(ValueError):
    """The error for a formula that cannot be read. Its message points at the fault.

    `problem` says what is wrong, and `text[place:end]` is the part at fault. Each of `rewrites` is
    a replacement for that part. Each list in `namings` has names that would resolve the error if
    they were given values.

    >>> from microgrid import parse
    >>> try:
    ...     parse("1/2x")
    ... except FormulaError as error:
    ...     print(error.where, error.rewrites)
    column 1 ['(1/2)*x', '1/(2*x)']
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
        """The error's position in words, such as "line 2, column 5"."""
        earlier = self.text[: self.place].split("\n")
        line = f"line {len(earlier)}, " if "\n" in self.text.strip() else ""
        return f"{line}column {len(earlier[-1]) + 1}"


def _width(character: str) -> int:
    """Return how many columns a character takes up in a terminal."""
    if unicodedata.combining(character):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def two_ways(first: str, second: str) -> str:
    """Return the message for ambiguous text, with its two readings."""
    return f"this could be read two ways: write {first} or {second}"


def curable(
    problem: str, text: str, at: Span, *namings: list[str], rewrites: Sequence[str] = ()
) -> FormulaError:
    """Return a FormulaError that points at the span `at` of `text`, with suggested fixes.

    Each of `namings` lists names that would fix it if given values, and each of `rewrites` is a
    replacement for the span. The playground offers them as buttons.
    """
    error = FormulaError(problem, text, at.start, at.end)
    error.namings, error.rewrites = namings, rewrites
    return error


def brief(text: str) -> str:
    """Shorten long text for a message, keeping its start and end."""
    return text if len(text) <= 30 else f"{text[:14]}…{text[-14:]}"


def some(names: Iterable[str]) -> str:
    """Join names with commas for a message, leaving out the end of a long list."""
    shown = list(map(brief, names))
    return ", ".join(shown if len(shown) <= 12 else [*shown[:12], "…"])


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return a sentence that suggests the known name closest to `name`, or "" if none is close."""
    by_lower = {other.lower(): other for other in known}
    close = [x for x in by_lower if sorted(x) == sorted(name.lower())]  # as tahn for tanh
    close += difflib.get_close_matches(name.lower()[:100], by_lower, n=1, cutoff=likeness)
    return f"Did you mean {by_lower[close[0]]}?" if close else ""
