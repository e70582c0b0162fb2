"""The user's names for things: from labels, from the `names` mapping, and from recorded lines."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping
from functools import cached_property
from itertools import count
from operator import is_not
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.core.blocks import Alias, Block, BlockKind, Entries, EntryLabel, NamedArray, Source
from microgrid.engine import Value
from microgrid.scene.graph import Graph, in_order
from microgrid.scene.grouping import turn_marks
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import array_ops
from microgrid.symbolic.term import Term, written
from microgrid.symbolic.text import typeset

_MOST_AXES = 4
_INDEX = re.compile(r"\[\s*(\w+)\s*]")

# What NumPy may have done to a constant unseen: how to undo it, and how to write it.
_DERIVED: list[tuple[Callable[[np.ndarray], np.ndarray], Callable[[Term], Term]]] = [
    (np.positive, lambda x: x),
    (lambda x: 1 - x, lambda x: written(ops.sub, Term(1.0), x)),
    (np.negative, lambda x: written(ops.neg, x)),
    (lambda x: x.T if x.ndim == 2 else x, array_ops.transposed),
]


class Labels:
    """The user's names for the nodes, arrays, views and constants of one graph.

    A node keeps the first name that it gets. Among nested lines, that is the outermost line's.
    """

    def __init__(
        self, graph: Graph, names: Mapping[str, Any] | None = None, start: int = 0
    ) -> None:
        if names is not None and not isinstance(names, Mapping):
            raise TypeError(f"names must map names to Values, as locals() does, not {names!r:.60}")
        self._graph, self._start = graph, start
        self.scalars: dict[Value, str] = {}
        self.tensors: dict[Value, Tensor] = {}  # the named array that a node is an entry of
        self.indices: set[str] = set()  # the names of plain integers, such as the y of p[y]
        # By their shape and numbers: the name that each line, or else a label, has for them.
        self._constants = defaultdict[tuple[Any, ...], dict[Block | None, str]](dict)
        self._views: dict[tuple[Any, ...], Tensor] = {}
        self.readers = defaultdict[Tensor, list[Block]](list)  # the lines that read each view
        self._blocks = graph.blocks_around(*graph.order)
        self._read_labels()
        for name, thing in list((names or {}).items()):
            if isinstance(name, str) and not name.startswith("_"):  # IPython's _, __ and _7
                self._read_variable(name, thing)
        self.explicit = {*self.scalars, *self.tensors}  # named by other means than `record`
        self._read_recorded_lines()
        self.constant_names = {x for names in self._constants.values() for x in names.values()}
        self.aliases = self.constant_names | {x.label for x in self._views.values()}
        # Views get unique names: z⁽¹⁾ and z⁽²⁾ in a loop, and x′ if x is taken.
        for view, mark in turn_marks(self._views.values(), lambda view: view.label).items():
            is_taken = view.label in self.namesakes or view.label in self.constant_names
            view.label += "′" * is_taken + mark

    def __getitem__(self, node: Value) -> str:
        """Return the name of the node or of its array, or "" if the user gave none."""
        if node in self.scalars:
            return self.scalars[node]
        return self.tensors[node].label if node in self.tensors else ""

    def of_constant(self, numbers: np.ndarray, lines: Container[Block]) -> str:
        """Return the user's name for these plain numbers, from a label or one of `lines`, or ""."""
        names = self._constants.get(_key(numbers), {})
        return next((name for line, name in names.items() if line is None or line in lines), "")

    def of_leaves(self, x: Tensor) -> str:
        """Return the name of the plain array that was turned into the leaves of x, or ""."""
        lines = self._graph.blocks_around(*x.places)
        return self.of_constant(x.values, lines) if _is_given(x) else ""

    def origin_of(
        self, numbers: np.ndarray, lines: Container[Block]
    ) -> tuple[str, np.ndarray, Callable[[Term], Term]]:
        """Find the named constant that NumPy made these numbers from, as it makes 1 − y from y.

        Return its name (or ""), its numbers, and a function that turns its term into one for
        `numbers`.
        """
        for undone, derive in _DERIVED:
            if name := self.of_constant(base := undone(numbers), lines):
                return name, base, derive
        return "", numbers, _DERIVED[0][1]

    def view_around(self, x: Tensor, whole: Tensor) -> Tensor | None:
        """Return the named view of part of `whole` that holds x's entries rearranged, or None."""
        if self.of_view(x) or x.nodes.size == whole.nodes.size:
            return None
        alike = (view for view in self._views.values() if view.nodes.size == x.nodes.size)
        return next((view for view in alike if view.places.keys() == x.places.keys()), None)

    def of_view(self, x: Tensor) -> Tensor | None:
        """Return the user's named view that has exactly the entries of x, or None."""
        return self._views.get((x.shape, *map(id, x.nodes.flat)))

    def uses(self, name: str) -> bool:
        """Check whether the user has anything by this name."""
        return name in self.namesakes or name in self.indices or name in self.aliases

    def _read_alias(self, alias: Alias, line: Block | None = None) -> None:
        """Record the user's name for a plain constant or an array's view, as read on `line`."""
        name, shape, entries, is_plain = alias
        if is_plain:
            key = (shape, *entries) if shape else (name,)  # a number is not known by its size
            self._constants[key].setdefault(line, typeset(name))
            return
        nodes = list(map(self.by_serial.get, entries))
        whole = next((self.tensors[x] for x in nodes if x in self.tensors), None)
        if whole is None or whole.shape != shape or any(map(is_not, whole.nodes.flat, nodes)):
            key = shape, *map(id, nodes)
            if key not in self._views:
                self._views[key] = Tensor.of(typeset(name), nodes, shape, self._graph.values)
            self.readers[self._views[key]] += filter(None, [line])

    @cached_property
    def namesakes(self) -> dict[str, dict[Value | Tensor, None]]:
        """The things that go by each name, as the keys of a dict, in topological order."""
        found = defaultdict[str, dict[Value | Tensor, None]](dict)
        for node in in_order({*self.scalars, *self.tensors}):
            if node in self.scalars:
                found[self.scalars[node]][node] = None
            if node in self.tensors:
                found[self.tensors[node].label][self.tensors[node]] = None
        return dict(found)

    @cached_property
    def turns(self) -> dict[Value | Tensor, int]:
        """The number of each thing among those with its name.

        A loop's initial value is number 0.
        """
        turns: dict[Value | Tensor, int] = {}
        for first, *rest in self.namesakes.values():
            starts_loop = _is_given(first) and not any(map(_is_given, rest))
            turns |= zip([first, *rest], count(0 if starts_loop else 1))
        return turns

    @cached_property
    def by_serial(self) -> dict[int | None, Value]:
        """The graph's nodes by their serial numbers, which is how blocks refer to their outputs."""
        graph = self._graph
        nodes: dict[int | None, Value] = {node.serial: node for node in graph.order}
        for inside, node in reversed(graph.replaced_by.items()):
            nodes[inside.serial] = nodes[node.serial]
        return nodes

    def outputs_of(self, block: Block) -> Entries:
        """Return a block's outputs, with None for the nodes that this graph lacks."""
        return Entries(list(map(self.by_serial.get, block.outputs)), block.numbers, block.shape)

    def tensor(self, label: str, entries: Entries) -> Tensor:
        """Build a tensor from a block's or the user's nodes, as this graph knows them."""
        nodes, numbers, shape = entries
        if self._graph.replaced_by:
            nodes = [None if x is None else self.by_serial.get(x.serial) for x in nodes]
        return Tensor.of(label, nodes, shape, self._graph.values, numbers)

    def _name(self, name: str, entries: Entries) -> None:
        """Give a name to a number or an array, except for the entries that already have one."""
        unnamed = [x for x in entries.nodes if x in self._graph.inputs and x not in self.tensors]
        if unnamed and entries.shape:
            self.tensors |= dict.fromkeys(unnamed, self.tensor(typeset(name), entries))
        elif unnamed:
            self.scalars.setdefault(unnamed[0], typeset(name))

    def _read_labels(self) -> None:
        arrays = defaultdict[int, dict[int, Value]](dict)  # the nodes of each, by their places
        aliases: dict[int, Alias] = {}
        for node in self._graph.order:
            if isinstance(label := node.label, EntryLabel):
                arrays[id(label.array)][label.place] = node
                aliases |= {id(alias): alias for alias in label.aliases}
            elif label is not None and str(label).strip():
                self.scalars[node] = typeset(label)
                inside: Any = getattr(node.op, "inside", None)
                if inside in self._graph.inputs[node] and inside.label == label:
                    self.scalars.pop(inside, None)  # the open gate around it has that name
        for entries in arrays.values():
            first: Any = next(iter(entries.values()))
            name, shape, numbers = array = first.label.array
            if len(entries) < len(numbers) and not first.op:  # leaves may have changed since
                numbers = self._numbers_as_taken(array)
            self._name(name, Entries(list(map(entries.get, range(len(numbers)))), numbers, shape))
        for alias in aliases.values():
            self._read_alias(alias)

    def _inputs_of(self, *kinds: BlockKind) -> list[Entries]:
        """Return the inputs of the graph's blocks of these kinds."""
        return [x for block in self._blocks if block.kind in kinds for x in block.inputs if x]

    def _numbers_as_taken(self, array: NamedArray) -> list[float]:
        """Return an array's numbers as the recorded blocks saw them, unused entries included."""
        numbers = [math.nan] * len(array.numbers)
        for entries in self._inputs_of("array", "record"):
            for node, number in zip(entries.nodes, entries.numbers):
                label = getattr(node, "label", None)
                if isinstance(label, EntryLabel) and label.array is array:
                    numbers[label.place] = number
        return numbers

    def _read_variable(self, name: str, thing: Any) -> None:
        if isinstance(thing, int | np.integer):
            self.indices.add(name)
        entries = dict(_values_in(thing))
        if len(set(map(len, entries))) == 1:  # and not a Value beside a list of them
            shape = tuple(max(axis) + 1 for axis in zip(*entries))
            nodes = list(map(entries.get, np.ndindex(shape)))
            numbers = [math.nan if x is None else x.output for x in nodes]
            self._name(name, Entries(nodes, numbers, shape))

    def _read_recorded_lines(self) -> None:
        """Take names from the variables that each recorded line reads and assigns."""
        lines = [block for block in self._blocks if isinstance(block.detail, Source)]
        lines.sort(key=lambda block: len(list(block.lineage())))
        # A label wins over a list that merely holds it, and is never computed with as a whole.
        whole = (x.nodes for x in self._inputs_of("array", "loss", "layer") if x.shape)
        held = set(self.scalars).difference(*whole)
        for block in lines:
            source = block.detail
            self.indices.update(_INDEX.findall(source.text))
            given = ((name, x) for name, x in zip(source.inputs, block.inputs) if x)
            # Matrices go first, so that a row which has a variable too leaves its matrix whole.
            for name, entries in sorted(given, key=lambda pair: not pair[1].shape[1:]):
                if held.isdisjoint(entries.nodes):
                    self._name(name, entries)
            nodes, numbers, _ = self.outputs_of(block)
            for name, shape in source.outputs:
                size = math.prod(shape)
                present = (x for x in nodes[:size] if x is not None)
                if name and all(block in self._graph.blocks_around(x) for x in present):
                    self._name(name, Entries(nodes[:size], numbers[:size], shape))
                nodes, numbers = nodes[size:], numbers[size:]
        reads = [(alias, block) for block in lines for alias in block.detail.reads]
        for alias, block in reads:
            self._read_alias(alias, block)
        for (name, shape, entries, is_plain), block in reads:
            if is_plain and shape[1:] and f"{name}[" in block.detail.text:  # such as xs[t]
                for i, row in enumerate(np.reshape(entries, shape), self._start):
                    self._constants[_key(row)].setdefault(block, f"{typeset(name)}[{i}]")


def _key(numbers: np.ndarray) -> tuple[Any, ...]:
    """Return the key by which an array of plain numbers is known."""
    return numbers.shape, *numbers.ravel().tolist()


def _is_given(thing: Value | Tensor) -> bool:
    return not any(x.op for x in ([thing] if isinstance(thing, Value) else thing.places))


def _values_in(thing: Any, axes: int = _MOST_AXES) -> Iterator[tuple[tuple[int, ...], Value]]:
    """Yield (indices, Value) for the Values in a Value, a nested list or an array.

    A list or an array is read only as far as its first entry that holds no Value.
    """
    if isinstance(thing, Value):
        yield (), thing
    elif axes and isinstance(thing, list | tuple | np.ndarray) and getattr(thing, "ndim", 1):
        for i, entry in enumerate(thing):
            found = list(_values_in(entry, axes - 1))
            if not found:
                return  # some other data, which may be huge
            yield from (((i, *indices), node) for indices, node in found)
