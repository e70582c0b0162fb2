"""Finding the turns of an unrecorded loop in a sequence of steps."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

_LONGEST_TURN = 100  # steps
_FEWEST_TURNS = 3


class Repeat(NamedTuple):
    """A stretch of steps that repeats with a period of `turn`.

    All fields are 0 if there is none.
    """

    start: int = 0
    length: int = 0
    turn: int = 0


def longest_repeat(steps: Sequence[Hashable]) -> Repeat:
    """Find the longest periodic stretch in a sequence of steps, with its shortest period."""
    row, best = np.fromiter(map(hash, steps), np.int64), Repeat()
    for turn in range(1, min(_LONGEST_TURN, len(row) // _FEWEST_TURNS) + 1):
        breaks = np.r_[-1, np.flatnonzero(row[turn:] != row[:-turn]), len(row) - turn]
        longest = np.diff(breaks).argmax()
        start, end = int(breaks[longest] + 1), int(breaks[longest + 1] + turn)
        if end - start >= max(_FEWEST_TURNS * turn, best.length + 1):
            best = Repeat(start, end - start, turn)
        if best.length == len(row):
            break
    return best
