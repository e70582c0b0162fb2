"""What a word stands for, which depends on the names that have values."""

import math
import re
from collections.abc import Iterable
from typing import Literal

from microgrid import ops
from microgrid.formula import names
from microgrid.formula.functions import Function, functions
from microgrid.formula.names import Name, key
from microgrid.symbolic.text import GREEK

CONSTANTS = {"e": math.e, "π": math.pi}

# For a run of letters that is no known name: it is one name, as before any value is given; a
# product of known names; or failing that a product of its letters.
Runs = Literal["whole", "known", "letters"]


class KnownNames:
    def __init__(self, known: Iterable[str], runs: Runs) -> None:
        self.known = set(known)  # keys: those given, assigned, or listed as in f(w, x) = …
        self.runs = runs
        self.counters: list[str] = []  # of the sums that are open
        self.functions = functions()
        self.is_provisional = False  # whether the names, once given, may change the reading

    def variable(self, word: str) -> str | None:
        """The key of a known name. Python itself turns the keyword xₜ into xt."""
        if (found := key(word)) in self.known:
            return found
        return flat if (flat := names.spelling(word)) in self.known else None

    def function(self, word: str) -> Function | None:
        table = self.functions
        found = table.get(word) or table.get(word.lower() if word.isascii() else word)
        if not found and not (word.isascii() and word.isalpha()):
            found = table.get(key(word))  # as log₂ is log2
        return found or (ops.log if self.base_of_logarithm(word) else None)

    def base_of_logarithm(self, word: str) -> str:
        if not word.startswith("log") or key(word) in self.functions:
            return ""
        base = re.fullmatch(r"log(?:(\d+)|_([^\W\d]))", key(word))
        return base[1] or base[2] if base else ""

    def entry(self, word: str) -> tuple[str, list[str]] | None:
        """The array and the counters of w_i, W_{ij} or y^{(i)} inside a sum."""
        if not self.counters:
            return None
        stem, subscript, layer = names.parts(word)
        found: list[str] = []
        if layer[1:-1] in self.counters:
            found, layer = [layer[1:-1]], ""
        lowered = list(subscript.replace(",", ""))
        if lowered and all(x in self.counters for x in lowered):
            found, subscript = found + lowered, ""
        if not found:
            return None
        return word if self.variable(word) else str(Name(stem, subscript, layer)), found

    def members(self, stem: str) -> list[str]:
        """w1, w2 and so on, if those have values and w has none."""
        pattern = re.compile(re.escape(key(stem)) + r"\d+")
        return [] if self.variable(stem) else sorted(filter(pattern.fullmatch, self.known))

    def has_value(self, word: str) -> bool:
        if self.variable(word) or key(word) in CONSTANTS or word in self.counters:
            return True
        entry = self.entry(word)
        return bool(entry and (self.variable(entry[0]) or self.members(entry[0])))

    def splits(self, run: str) -> list[list[str]]:
        """The ways to read a run of letters as a product. Two stand for two or more."""

        def fits(piece: str, start: int) -> bool:
            if piece.isdecimal():  # as in sin2x, but not x2, nor h2 where h is an op
                is_whole = not run[start + len(piece) :][:1].isdecimal()
                return is_whole and any(self.function(run[i:start]) for i in range(start - 1))
            return self.has_value(piece) or self._is_called(piece)

        ways = names.splits(run, fits)
        if not ways and self.runs == "letters":
            return [[x for piece in names.letters(run, self._is_name) for x in self._apart(piece)]]
        return ways

    def _is_called(self, piece: str) -> bool:
        return (piece.islower() or piece in self.functions) and bool(self.function(piece))

    def _is_name(self, piece: str) -> bool:
        return piece in GREEK or key(piece) in self.known or self._is_called(piece)

    def _apart(self, piece: str) -> list[str]:
        """The 2 of sin2x is no index."""
        stem = piece.rstrip("0123456789")
        if stem != piece and len(stem) > 1 and self.function(stem) and not self.function(piece):
            return [stem, piece[len(stem) :]]
        return [piece]
