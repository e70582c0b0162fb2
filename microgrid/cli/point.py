"""A formula and its inputs, as they were typed on the command line."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

import microgrid as mg
from microgrid.arrays import Array
from microgrid.cli.unknowns import symbolic_output
from microgrid.cli.values import assignments, read_word
from microgrid.formula import parse
from microgrid.formula.inputs import Leaf, leaf, one_output
from microgrid.formula.names import key

_ENTRY = re.compile(r"(.+?)(?:_?(\d+)|\[([\d,\[\] ]+)\])")  # x0, x_0 or W[0,1]


class Point:
    """A formula, with a Value or an Array in `leaves` for each NAME=VALUE."""

    def __init__(self, formula: str, values: Sequence[str]) -> None:
        self.formula, texts = parse(formula), assignments(values)
        self.leaves = {name: leaf(name, read_word(name, x)) for name, x in texts.items()}

    def root(self, may_be_array: bool, is_symbolic: bool = False) -> Leaf:
        """Evaluate the formula. Raise ValueError if it gives several numbers, and may not."""
        formula, leaves = self.formula, self.leaves
        output = symbolic_output(formula, leaves) if is_symbolic else formula(**leaves)
        return mg.array(output) if may_be_array and np.ndim(output) else one_output(output)

    def continuous(self) -> dict[str, Leaf]:
        """Return the inputs that have gradients: all but indices, such as the y of z_y."""
        indices = self.formula.indices(self.leaves)
        return {name: x for name, x in self.leaves.items() if key(name) not in indices}

    def find(self, name: str, start: int = 0) -> Any:
        """Return the input or entry that `name` spells, or `name` itself if there is none."""
        leaves = {key(typed): leaf for typed, leaf in self.leaves.items()}
        entry = _ENTRY.fullmatch(unicodedata.normalize("NFKC", name))
        if (
            entry
            and key(name) not in leaves
            and isinstance(array := leaves.get(key(entry[1])), Array)
        ):
            digits = r"\d" if entry[2] and array.ndim > 1 else r"\d+"
            place = tuple(int(i) - start for i in re.findall(digits, entry[2] or entry[3]))
            if place in np.ndindex(array.shape):
                return array[place]
        return leaves.get(key(name), name)
