"""Variable names: normalizing their spellings, and splitting a run of letters into names."""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import NamedTuple

from microgrid.formula.latex import BREAK, unicode_for
from microgrid.symbolic.text import GREEK

SUBSCRIPTS = "₀-₉ₐ-ₜᵢ-ᵪⱼ"
LONGEST_RUN = 60  # a longer one is one name

_LOWERED = re.compile(rf"[{SUBSCRIPTS}][{SUBSCRIPTS}₊₋]*")
_LAYER = re.compile(r"\^(\{)?([(\[][^()\[\]]*[)\]])(?(1)\})(?![^{]*\})")  # not in a subscript
_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_MARKS = r"[\u0300-\u036f]*'*"  # accents and primes
_LETTER = re.compile(
    rf""". {_MARKS}
         (?:_{_BRACED} | _\d+ | _[^\W_]+(?=$|[\^⁽']) | _[^\W_] | [0-9]+ | {_LOWERED.pattern})?
         {_MARKS} (?:[\^⁽].*)?""",
    re.VERBOSE,
)
# A run is cut only between these: a number or a letter, with the marks and scripts that follow it.
_UNIT = re.compile(rf"(?:\d+|.)(?:\^.*|_?{_BRACED}|[_⁽]+.|[₊₋].|[{SUBSCRIPTS}]|[\W_])*")
# What remains of a compound subscript, as after the t of h_{t-1}.
_REST_OF_INDEX = re.compile(rf"(?:[^{{}}]|{_BRACED})*\}}|[₊₋]")
_BLANKS = re.compile(rf"[\s{BREAK}]")


class Name(NamedTuple):
    """The parts of a name. W^{[1]}_{ij} has the stem W, the subscript ij and the layer [1]."""

    stem: str
    subscript: str
    layer: str


def joined(stem: str, subscript: str, layer: str) -> str:
    """Write a name from its parts, with braces around a compound subscript, as in h_{t-1}."""
    lowered = f"{{{subscript}}}" if re.search(r"\W", subscript) else subscript
    return stem + (lowered and f"_{lowered}") + (layer and f"^{layer}")


def without_blanks(name: str) -> str:
    return _BLANKS.sub("", name)


def parts(name: str) -> Name:
    """Split a name, in any spelling, into its stem, subscript and layer."""
    text = _LOWERED.sub(r"_\g<0>", without_blanks(unicode_for(name)[0])).replace("⁽", "^⁽")
    text = unicodedata.normalize("NFKC", text.replace("′", "'")).replace("−", "-")
    layer = _LAYER.search(text)
    text = re.sub("[{}]", "", _LAYER.sub("", text, 1))
    stem, _, subscript = text.partition("_")
    if not (stem and subscript):  # as in _x and x_
        stem, subscript = text, ""
    return Name(stem, subscript, layer[2] if layer else "")


@functools.lru_cache(maxsize=4096)
def key(name: str) -> str:
    r"""Return the canonical form of a name, which all spellings of one variable share.

    >>> [key(x) for x in ("w_{0}", "w₀", "theta_1", "hₜ₋₁", r"\hat{y}", "W^{[2]}_{ij}")]
    ['w0', 'w0', 'θ1', 'h_{t-1}', 'ŷ', 'W_ij^[2]']
    """
    if name.isascii() and name.isalpha():
        return GREEK.get(name, name)
    stem, subscript, layer = parts(name)
    whole = joined(stem, GREEK.get(subscript, subscript), layer)
    whole = re.sub(r"(?<=[^\W\d_])_(?=\d+(?:$|\^))", "", whole)
    return re.sub(r"^[A-Za-z]+(?=$|[\d_'^])", lambda word: GREEK.get(word[0], word[0]), whole)


@functools.lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """Return a name as a Python identifier (w₀ is w0, w_{0} is w_0), or failing that its `key`."""
    flat = re.sub("[{}]", "", unicodedata.normalize("NFKC", name))
    return flat if flat.isidentifier() else key(name)


@functools.lru_cache(maxsize=4096)
def label(name: str) -> str:
    """Return the label for a name's node. A subscript stays apart from its stem: hₜ is h_t."""
    return key(name) if _LOWERED.search(name) else spelling(name)


def indices(script: str) -> list[str]:
    """Split a subscript into the indices that it could stand for. A word like "out" has none.

    >>> indices("ij"), indices("i,y_i"), indices("t-1"), indices("out")
    (['i', 'j'], ['i', 'y_i'], ['t-1'], [])
    """
    found = re.findall(r"(?:\d+|[^\W\d_](?:_\w|\^\(\w\))?)(?:[-+]\w)?", script)
    is_word = len(found) > 2 and not re.fullmatch("[i-n]+|.*,.*", script)
    return found if "".join(found) == script.replace(",", "") and not is_word else []


def splits(run: str, fits: Callable[[str, int], bool]) -> list[list[str]]:
    """Return up to two ways to cut a run into pieces that all satisfy `fits(piece, start)`."""
    if len(run) > LONGEST_RUN:
        return []
    ways: dict[int, list[list[str]]] = {0: [[]]}  # to cut the run up to each position
    for unit in _UNIT.finditer(run):
        end = unit.end()
        starts = [x for x in ways if ways[x] and fits(run[x:end], x)]
        ways[end] = [[*way, run[start:end]] for start in starts for way in ways[start]][:2]
    return ways[len(run)]


def letters(run: str, is_name: Callable[[str], bool]) -> Iterator[str]:
    """Split a run into letters with their subscripts, keeping whole what `is_name` accepts.

    >>> list(letters("w0x_0alpha_t", lambda name: name == "alpha"))
    ['w0', 'x_0', 'alpha_t']
    """
    while run:
        lengths = range(min(len(run), LONGEST_RUN), 1, -1)
        named = (n for n in lengths if is_name(run[:n]) and not _REST_OF_INDEX.match(run, n))
        last = next(named, 1) - 1  # where the last letter of the longest name is
        end = next(_LETTER.finditer(run, last)).end()
        yield run[:end]
        run = run[end:]
