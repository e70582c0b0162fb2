"""What the user called things: by a label, or by a variable in `names`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from microgrid.engine import Value
from microgrid.scene.graph import Graph
from microgrid.symbolic.text import printable, subscript, typeset


class Labels:
    def __init__(self, graph: Graph, names: Mapping[str, Any] | None = None) -> None:
        if names is not None and not isinstance(names, Mapping):
            raise TypeError(f"names must map names to Values, as locals() does, not {names!r:.60}")
        self._given = {x: typeset(x.label) for x in graph.order if str(x.label or "").strip()}
        for name, thing in list((names or {}).items()):
            if isinstance(name, str) and not name.startswith("_"):  # IPython's _, __ and _7
                for indices, node in _values_in(thing):
                    if node in graph.inputs and node not in self._given:
                        self._given[node] = entry_name(name, indices)
        self.namesakes = defaultdict[str, list[Value]](list)  # in topological order
        for node in sorted(self._given, key=lambda node: node.serial):
            self.namesakes[self._given[node]].append(node)

    def __getitem__(self, node: Value) -> str:
        """Empty for a node that the user did not name."""
        return self._given.get(node, "")


def entry_name(name: str, indices: tuple[int, ...]) -> str:
    """
    >>> entry_name("w", (0, 1)), entry_name("xs", (2,))
    ('w₀₁', 'xs[2]')
    """
    if indices and len(typeset(name)) > 1:
        return printable(name) + "".join(f"[{i}]" for i in indices)
    return typeset(name) + subscript(*indices)


def _values_in(thing: Any, depth: int = 2) -> Iterator[tuple[tuple[int, ...], Value]]:
    """A Value, or those in a vector or matrix of them, each with its indices."""
    if isinstance(thing, Value):
        yield (), thing
    elif depth and _may_hold_values(thing):
        for i, entry in enumerate(thing):
            found = list(_values_in(entry, depth - 1))
            if not found:
                return  # some other data, which may be huge
            yield from (((i, *indices), node) for indices, node in found)


def _may_hold_values(thing: Any) -> bool:
    if isinstance(thing, np.ndarray):
        return thing.dtype == object and thing.ndim > 0
    return isinstance(thing, list | tuple)
