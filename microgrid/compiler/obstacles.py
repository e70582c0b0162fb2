"""Reporting why a function cannot be compiled: the user's lines, and what to write instead."""

import functools
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

from microgrid.engine import Value

Line = tuple[str, int]  # a file, and a line's number in it
NOWHERE = "", 0

BRANCH = (
    "branches on a number that changes (if, while, and, or, max, min, sorting or a mask). Write "
    "mg.where(x > 0, a, b), mg.maximum(a, b), np.max on an Array, or nn.softmax"
)
INDEX = (
    "counts or indexes with a number that changes. Index an mg.array, not a list or a plain NumPy "
    "array; for a one-hot row write np.arange(n) == y"
)
NUMBER = (
    "converts a number that changes to a plain number (by float, int, math, a dtype, or storing it "
    "in a NumPy array). Leave it unconverted, and use mg.exp and the like, and np.stack"
)
TEXT = (
    "makes text or a key of a number that changes, or uses text other than as a dict's key. "
    "Index an mg.array, or do that outside and pass whole numbers in"
)
OUTSIDE = "Do that outside the function, and pass the numbers in"
STATE = (
    "uses state that an earlier call, or training, changes. Pass that in the arguments, or change "
    "it in a callback"
)
RANDOM = "draws random numbers. Under train and fit, use nn.dropout and nn.normal"
IS = "tests with `is`, which fails on traced numbers. Write =="
DIFFERS = "gives another result when it is traced. Remove any test of a number's type"


class Obstacle(NamedTuple):
    """One reason that a function cannot be compiled, and the line of the user's that gives it."""

    line: Line
    reason: str


UNEVEN_WRITES = Obstacle(NOWHERE, f"sets something in only some of its calls, and so {STATE}")


class Obstacles(Exception):
    """Raised when a function cannot be compiled. `captured` holds the outside Values it may use."""

    def __init__(self, found: Iterable[Obstacle], captured: Iterable[Value] = ()) -> None:
        self.found, self.captured = sorted(set(found)), set(captured)

    def __str__(self) -> str:
        return "".join(f"\n- {_quoted(*line)} {reason}." for line, reason in self.found)

    def warn(self, subject: str) -> None:
        """Issue one warning that lists all the obstacles, attributed to the user's call."""
        level, frame = 1, sys._getframe()
        while frame.f_back and not is_users_frame(frame):
            level, frame = level + 1, frame.f_back
        message = f"{subject} runs on the engine, which is far slower than compiled code:{self}"
        warnings.warn(message, stacklevel=level)


def _quoted(file: str, number: int) -> str:
    """Return the start of a warning's sentence: the place, the source line and then "This".

    If the line is unknown, return just "It".
    """
    if not number:
        return "It"
    is_cell = Path(file).stem.isdigit()  # Jupyter makes up such names
    place = "Line" if is_cell else f"{Path(file).name}, line"
    return f"{place} {number}: {linecache.getline(file, number).strip()}\n  This"


def users_line(stack: Iterable[tuple[FrameType, int]] = ()) -> Line:
    """Return the file and number of the innermost line of user code, or NOWHERE.

    `stack` gives frames with their line numbers, innermost first. The default is the present one.
    """
    for frame, number in stack or traceback.walk_stack(sys._getframe()):
        if is_users_frame(frame):
            return frame.f_code.co_filename, number
    return NOWHERE


def is_users_frame(frame: FrameType) -> bool:
    """Return whether a stack frame is running the user's code."""
    return is_users(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


@functools.lru_cache(maxsize=1024)
def is_users(module: str, file: str = "") -> bool:
    """Return whether a module is the user's: not microgrid's, Python's or another library's."""
    package = module.partition(".")[0]
    if package == "__main__" or file.startswith("<doctest"):
        return True
    path = file or str(getattr(sys.modules.get(module), "__file__", ""))
    return not (package == "microgrid" or package in sys.stdlib_module_names or "-packages" in path)
