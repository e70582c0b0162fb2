"""From `w=2 x=[1,-1]` on the command line to labelled leaves."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from microgrid.arrays import Array
from microgrid.engine import Value
from microgrid.formula import parse
from microgrid.formula.names import label

WORD_ORDER = "Write the formula first, in quotes, then values without spaces, and -o before a file"
_NAME = re.compile(r"(?:^|[\s,;])((?:\{[^{}=]*\}|[^\s,;={])+(?:\})?)\s*=")

Leaf = Value | Array


def read_values(words: Sequence[str]) -> dict[str, Leaf]:
    return {name: read_leaf(name, text) for name, text in assignments(words).items()}


def assignments(words: Sequence[str]) -> dict[str, str]:
    """Read `w=2 x=-1`, however the shell split it: `w = 2, x = -1` is the same."""
    stray, *parts = _NAME.split(" ".join(words))
    if stray.strip():
        raise ValueError(f"expected NAME=VALUE, not {stray.strip()!r}. {WORD_ORDER}")
    texts: dict[str, str] = {}
    for name, typed in zip(parts[::2], parts[1::2], strict=True):
        if name in texts:
            raise ValueError(f"{name} is given twice")
        texts[name] = typed.strip(" ,;")
    return texts


def read_leaf(name: str, text: str) -> Leaf:
    if text.startswith("[") and text.endswith("]"):
        return Array(_read_array(name, text), label(name))
    return Value(read_number(name, text), label(name))


def listed_names(words: Sequence[str]) -> list[str]:
    """The names in `--wrt w,b --wrt W[0,1]`."""
    return re.findall(r"(?:\[.*?\]|\{.*?\}|[^\s,])+", " ".join(words))


def read_number(name: str, text: str) -> float:
    """A number, or arithmetic on numbers such as 1/3 or pi/4."""
    if len(words := text.split()) > 1 and "," not in text:
        raise ValueError(f"cannot use {words[1]!r} after {name}={words[0]}. {WORD_ORDER}")
    if (number := _finite(text)) is not None and not np.ndim(number):
        return float(number)
    hint = "one as -1.5, 2e-3 or 1/3"
    if "," in text:
        hint = "1.5 for 1,5 and 1000 for 1,000, and a vector as [1,5]"
    raise ValueError(f"{name}={text} is not a finite number: write {hint}")


def _read_array(name: str, text: str) -> Any:
    # Spaces part entries in MATLAB and in what NumPy prints, so [1 -2] is no difference.
    is_spaced = re.search(r"[^\s,\[]\s+[^\s,\]]", text)
    # In a formula, [2] is 2 in brackets.
    numbers = None if is_spaced else _finite(re.sub(r"\[([^\[\],]+)\]", r"[\1,]", text))
    if numbers is None:
        raise ValueError(
            f"{name}={text} is not an array of finite numbers: write a vector as [1,-2], "
            "and a matrix as [[1,2],[3,4]], with rows of one length"
        )
    return numbers


def _finite(text: str) -> Any:
    if not re.search("[=#]", text):  # a formula may have these, and a number may not
        with contextlib.suppress(TypeError, ValueError):
            if np.isfinite(numbers := parse(text)()).all():
                return numbers
    return None
