"""From `w=2 x=[1,-1]` on the command line to labelled leaves."""

import re
from collections.abc import Sequence

import numpy as np

from microgrid.formula.inputs import Leaf, leaf, read_value

WORD_ORDER = "Write the formula first, in quotes, then values without spaces, and -o before a file"
_NAME = re.compile(r"(?:^|[\s,;])((?:\{[^{}=]*\}|[^\s,;={])+(?:\})?)\s*=")


def read_values(words: Sequence[str]) -> dict[str, Leaf]:
    return {name: leaf(name, read_word(name, text)) for name, text in assignments(words).items()}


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


def read_word(name: str, text: str) -> np.ndarray:
    """A value. A word that follows it has strayed from another place in the command."""
    if len(words := text.split()) > 1 and "," not in text and not text.endswith("]"):
        raise ValueError(f"cannot use {words[1]!r} after {name}={words[0]}. {WORD_ORDER}")
    return read_value(name, text)


def listed_names(words: Sequence[str]) -> list[str]:
    """The names in `--wrt w,b --wrt W[0,1]`."""
    return re.findall(r"(?:\[.*?\]|\{.*?\}|[^\s,])+", " ".join(words))


def read_number(name: str, text: str) -> float:
    """An option's value, such as 0.1 or 1/3."""
    if (number := read_word(name, text)).ndim:
        raise ValueError(f"{name} takes one number, not {text}")
    return float(number)
