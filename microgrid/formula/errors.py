"""The error that a malformed formula raises, and the spans of text that it points at."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from microgrid.formula.latex import STYLES

_STYLES_AT_END = re.compile(rf"(?:\\(?:{STYLES})\b ?\{{?)+$")
_REST_OF_NAME = re.compile(r"[\\\w ]+?(?= *\})")


@dataclass(eq=False, repr=False)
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

    problem: str
    text: str
    place: int
    end: int
    namings: Sequence[list[str]] = ()
    rewrites: Sequence[str] = ()

    def __str__(self) -> str:
        before = self.text[: self.place].split("\n")[-1][-40:]
        after = self.text[self.place :].split("\n")[0][:40]
        excerpt = "".join(c if c.isprintable() else " " for c in before + after)
        return f"{self.where}: {self.problem}\n  {excerpt}\n  {''.join(map(_blank, before))}^"

    @property
    def where(self) -> str:
        """The error's position in words, such as "line 2, column 5"."""
        earlier = self.text[: self.place].split("\n")
        line = f"line {len(earlier)}, " if "\n" in self.text.strip() else ""
        return f"{line}column {len(earlier[-1]) + 1}"


def _blank(character: str) -> str:
    """Return as many spaces as a character takes up in a terminal."""
    if unicodedata.combining(character):
        return ""
    return "  " if unicodedata.east_asian_width(character) in ("W", "F") else " "


@dataclass(eq=False, slots=True)
class Span:
    """A stretch of a formula's text, such as a token or a syntax tree. It prints as typed."""

    source: str  # the whole formula
    start: int
    end: int

    def __str__(self) -> str:
        return brief(self.source[slice(*self._with_styles())].strip())

    def _with_styles(self) -> tuple[int, int]:
        r"""Return the start and end, widened to take in the \hat{…} or \mathbf{…} around a name."""
        source, start, end = self.source, self.start, self.end
        styles = _STYLES_AT_END.search(source, start - 60, start)
        name = _REST_OF_NAME.match(source, start)
        if styles and ("{" not in styles[0] or (name and name.end() <= end)):
            start = styles.start()
        unclosed = source.count("{", start, end) - source.count("}", start, end)
        after = source[end : end + unclosed]
        return start, end + len(after) - len(after.lstrip("}"))

    def to(self, last: Span) -> Span:
        """Return the span from the start of this one to the end of `last`."""
        return Span(self.source, self.start, last.end)

    def error(
        self, problem: str, *namings: list[str], rewrites: Sequence[str] = ()
    ) -> FormulaError:
        """Return a FormulaError that points at this span, with any suggested fixes.

        Each of `namings` lists names that would fix it if given values, and each of `rewrites` is a
        replacement for the span. The playground offers them as buttons.
        """
        return FormulaError(problem, self.source, *self._with_styles(), namings, rewrites)

    def ambiguous(self, *readings: str) -> FormulaError:
        """Return the error for a span that has two readings, each offered as its replacement."""
        return self.error(two_ways(*readings), rewrites=list(readings))


def two_ways(first: str, second: str) -> str:
    """Return the message for ambiguous text, with its two readings."""
    return f"this could be read two ways: write {first} or {second}"


def brief(text: str) -> str:
    """Shorten long text for a message, keeping its start and end."""
    return text if len(text) <= 30 else f"{text[:14]}…{text[-14:]}"


def some(names: Iterable[str]) -> str:
    """Join names with commas for a message, leaving out the end of a long list."""
    shown = list(map(brief, names))
    return ", ".join(shown[:12]) + (", …" if shown[12:] else "")


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Return a sentence that suggests the known name closest to `name`, or "" if none is close."""
    by_lower, name = {other.lower(): other for other in known}, name.lower()[:100]
    close = [x for x in by_lower if sorted(x) == sorted(name)]  # as tahn for tanh
    close += difflib.get_close_matches(name, by_lower, cutoff=likeness)
    return f"Did you mean {by_lower[close[0]]}?" if close else ""
