"""Decide what a word in a formula stands for, given the names that have values."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from microgrid import ops
from microgrid.formula import names
from microgrid.formula.functions import Function, functions
from microgrid.formula.names import joined, key
from microgrid.formula.tree import Series
from microgrid.symbolic.text import GREEK

CONSTANTS = {"e": math.e, "π": math.pi}

# How to read a run of letters that is not a known name:
#   whole:   as one name, which is the reading before any values are given
#   known:   as a product of known names, if possible
#   letters: as a product of known names, or failing that, of its letters
Runs = Literal["whole", "known", "letters"]


class KnownNames:
    """The variables, counters and functions that the parser knows at its current position."""

    def __init__(self, given: Iterable[str], runs: Runs, arrays: Iterable[str] = ()) -> None:
        self.valued = set(given)  # keys: those given, and those listed or assigned so far
        self.known = set(self.valued)  # and those that any statement lists or assigns
        # A subscript on one of these is an index. In a call, it can be nothing else.
        self.arrays = self.valued if runs == "known" else set(arrays)
        self.products: list[str] = []  # the runs that were taken for products of their letters
        self.runs = runs
        self.counters: dict[str, Series] = {}  # the sums that are open, by their letters
        self.functions = functions()
        self.has_header = False  # such as f(w, x) =
        self.is_provisional = False  # whether the names, once given, may change the reading

    def variable(self, word: str) -> str | None:
        """Return the canonical name of the known variable that `word` spells, or None.

        The flattened spelling also counts, because Python turns the keyword xₜ into xt.
        """
        if (found := key(word)) in self.known:
            return found
        return flat if (flat := names.spelling(word)) in self.known else None

    def function(self, word: str) -> Function | None:
        """Return the function that a word names, in any case or spelling, or None."""
        table = self.functions
        found = table.get(word) or table.get(word.lower() if word.isascii() else word)
        found = found or table.get(key(word))  # as log₂ is log2
        return found or (ops.log if self.base_of_logarithm(word) else None)

    def base_of_logarithm(self, word: str) -> str:
        """Return the base in a word such as log_3 or log_b, or "" if there is none."""
        base = re.fullmatch(r"log_?(\d+|[₀-₉]+|\{.*\}|(?<=_)[^\W\d])", word)
        return base[1] if base and key(word) not in self.functions else ""

    def entry(self, word: str) -> tuple[str, list[str]] | None:
        """Split an array's entry, such as z_y or y^{(i)}, into the array's name and its indices.

        Return None for an ordinary name: one with no index that uses a sum's counter or subscripts
        a known array.
        """
        if word.isascii() and word.isalnum():
            return None
        stem, subscript, layer = names.parts(word)
        found, raised, lowered = [], names.indices(layer[1:-1]), names.indices(subscript)
        if self._uses_counter(raised):
            found, layer = raised, ""
        is_one_script = "_{" in word[: len(stem) + 3] or set(lowered[1:]) <= set(self.counters)
        is_of_array = key(joined(stem, "", layer)) in self.arrays and not self.variable(word)
        if lowered and is_one_script and (is_of_array or self._uses_counter(lowered)):
            found, subscript = found + lowered, ""
        if not found or (stem == "log" and not layer):
            return None
        return word if self.variable(word) else joined(stem, subscript, layer), found

    def _uses_counter(self, indices: list[str]) -> bool:
        """Whether any of these indices contains the counter of an open sum."""
        return not self.counters.keys().isdisjoint("".join(indices))

    def members(self, stem: str) -> list[str]:
        """Return the known names w1, w2, … for the stem w, or [] if w is itself a variable."""
        pattern = re.compile(re.escape(key(stem)) + r"\d+")
        return [] if self.variable(stem) else sorted(filter(pattern.fullmatch, self.known))

    def has_value(self, word: str) -> bool:
        """Whether a word is a known variable, a constant, a counter, or an entry of a variable."""
        if self.variable(word) or key(word) in CONSTANTS or word in self.counters:
            return True
        entry = self.entry(word)
        return bool(entry and (self.variable(entry[0]) or self.members(entry[0])))

    def is_known(self, word: str) -> bool:
        """Whether a word has a value or names a function."""
        return self.has_value(word) or bool(self.function(word))

    def splits(self, run: str) -> list[list[str]]:
        """Return up to two ways to cut a run of letters into known variables and functions.

        Before any values are given, a run is cut only under a header, and only if the cut is clear.
        """

        def fits(piece: str, start: int) -> bool:
            if piece.isdecimal():  # as in sin2x, but not x2, nor h2 where h is an op
                return any(self.function(run[i:start]) for i in range(start - 1))
            return self.has_value(piece) or self._is_called(piece)

        if self.runs != "whole":
            return names.splits(run, fits)
        ways = names.splits(run, fits) if self.has_header else []
        return ways if len(ways) == 1 and "e" not in ways[0][:-1] else []

    def letters(self, run: str) -> list[str]:
        """Cut a run into the names and functions that it holds, and its other letters."""
        pieces = []
        for piece in names.letters(run, self._is_name):
            stem = piece.rstrip("0123456789")
            has_argument = stem[1:] and self.function(stem) and not self.function(piece)  # sin2
            pieces += [stem, piece[len(stem) :]] if has_argument else [piece]
        return pieces

    def _is_called(self, piece: str) -> bool:
        """Whether a piece of a run names a function, in lower case or in its exact spelling."""
        return (piece.islower() or piece in self.functions) and bool(self.function(piece))

    def _is_name(self, piece: str) -> bool:
        """Whether a piece of a run stays whole: a Greek letter's name, a variable or a function."""
        return piece in GREEK or key(piece) in self.known or self._is_called(piece)
