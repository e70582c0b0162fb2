"""Parse values on the command line, such as `w=2 x=[1,-1]`."""

import re
from collections.abc import Iterable

import numpy as np

from microgrid.formula.inputs import read_value

WORD_ORDER = "Write the formula first, in quotes, then values without spaces, and -o before a file"
_NAME = re.compile(r"(?:^|[\s,;])((?:\{[^{}=]*\}|[^\s,;={])+(?:\})?)\s*=")


def assignments(words: Iterable[str]) -> dict[str, str]:
    """Return the text of each NAME=VALUE by name, however the shell split the words."""
    stray, *parts = _NAME.split(" ".join(words))
    if stray.strip():
        raise ValueError(f"expected NAME=VALUE, not {stray.strip()!r}. {WORD_ORDER}")
    texts: dict[str, str] = {}
    for name, typed in zip(parts[::2], parts[1::2]):
        if name in texts:
            raise ValueError(f"{name} is given twice")
        texts[name] = typed.strip(" ,;")
    return texts


def read_word(name: str, text: str) -> np.ndarray:
    """Parse the text of the input `name`'s value as an array of floats.

    Raise ValueError if it is no value, or if stray words of the command follow it.
    """
    if len(words := text.split()) > 1 and "," not in text and not text.endswith("]"):
        raise ValueError(f"cannot use {words[1]!r} after {name}={words[0]}. {WORD_ORDER}")
    return read_value(name, text)


def listed_names(text: str) -> list[str]:
    """Return the names in an option's value, as in `--wrt w,b,W[0,1]`."""
    return re.findall(r"(?:\[.*?\]|\{.*?\}|[^\s,])+", text)


def read_number(name: str, text: str) -> float:
    """Parse an option's value, such as 0.1 or 1/3, as one float."""
    if (number := read_word(name, text)).ndim:
        raise ValueError(f"{name} takes one number, not {text}")
    return float(number)
