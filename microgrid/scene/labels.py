"""The user's names for things: from labels, from the `names` mapping, and from recorded lines."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import count, islice
from operator import is_not
from typing import Any

import numpy as np

from microgrid import ops
from microgrid.core.blocks import Alias, Block, Entries, EntryLabel, NamedArray, Shape, Source
from microgrid.engine import Value
from microgrid.scene.graph import Graph, in_order
from microgrid.scene.grouping import grouped
from microgrid.scene.tensors import Tensor
from microgrid.symbolic import array_ops
from microgrid.symbolic.term import Term
from microgrid.symbolic.text import numbered, typeset
from microgrid.symbolic.tidy import written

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
        self._read_labels()
        for name, thing in list((names or {}).items()):
            if isinstance(name, str) and not name.startswith("_"):  # IPython's _, __ and _7
                self._read_variable(name, thing)
        self.explicit = {*self.scalars, *self.tensors}  # named by other means than `record`
        self._read_recorded_lines()
        self.constant_names = {x for names in self._constants.values() for x in names.values()}
        self.aliases = self.constant_names | {x.label for x in self._views.values()}
        self._number_views()

    def __getitem__(self, node: Value) -> str:
        """Return the name of the node or of its array, or "" if the user gave none."""
        if node in self.scalars:
            return self.scalars[node]
        return self.tensors[node].label if node in self.tensors else ""

    def lines_of(self, nodes: Iterable[Value]) -> set[Block]:
        """Return the recorded lines that were running when these nodes were made."""
        blocks = {self._graph.definition(node).block for node in nodes} - {None}
        return {x for block in blocks for x in block.lineage() if x.kind == "line"}

    def of_constant(self, numbers: np.ndarray, lines: Container[Block]) -> str:
        """Return the user's name for these plain numbers, from a label or one of `lines`, or ""."""
        names = self._constants.get((numbers.shape, *numbers.ravel().tolist()), {})
        return next((name for line, name in names.items() if line is None or line in lines), "")

    def of_leaves(self, x: Tensor) -> str:
        """Return the name of the plain array that was turned into the leaves of x, or ""."""
        are_leaves = not any(node.op for node in x.places)
        return self.of_constant(x.values, self.lines_of(x.places)) if are_leaves else ""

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

    def views_around(self, x: Tensor, whole: Tensor) -> Iterator[Tensor]:
        """Yield the named views of part of `whole` that hold x's entries, rearranged."""
        if self.of_view(x) or x.nodes.size == whole.nodes.size:
            return
        entries = sorted(map(id, x.nodes.flat))
        for view in self._views.values():
            if view.nodes.size == len(entries) and sorted(map(id, view.nodes.flat)) == entries:
                yield view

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

    def _number_views(self) -> None:
        """Make the names of views unique: z⁽¹⁾ and z⁽²⁾ in a loop, and x′ if x is taken."""
        for label, views in grouped(self._views.values(), lambda view: view.label).items():
            name = label + "′" * (label in self.namesakes or label in self.constant_names)
            for turn, view in enumerate(views, 1):
                view.label = numbered(name, turn) if len(views) > 1 else name

    @cached_property
    def namesakes(self) -> dict[str, list[Value | Tensor]]:
        """The things that go by each name, in topological order."""
        found = defaultdict[str, dict[Value | Tensor, None]](dict)
        for node in in_order({*self.scalars, *self.tensors}):
            if node in self.scalars:
                found[self.scalars[node]][node] = None
            if node in self.tensors:
                found[self.tensors[node].label][self.tensors[node]] = None
        return {name: list(things) for name, things in found.items()}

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

    def tensor(
        self, label: str, nodes: Sequence[Value | None], shape: Shape, numbers: Sequence[float]
    ) -> Tensor:
        """Build a tensor from a block's or the user's nodes, as this graph knows them."""
        if self._graph.replaced_by:
            nodes = [None if x is None else self.by_serial.get(x.serial) for x in nodes]
        return Tensor.of(label, nodes, shape, self._graph.values, numbers)

    def _name(
        self, name: str, nodes: Sequence[Value | None], shape: Shape, numbers: Sequence[float]
    ) -> None:
        """Give a name to a number or an array, except for the entries that already have one."""
        unnamed = [x for x in nodes if x in self._graph.inputs and x not in self.tensors]
        if not unnamed:
            return
        if shape:
            self.tensors |= dict.fromkeys(
                unnamed, self.tensor(typeset(name), nodes, shape, numbers)
            )
        else:
            self.scalars.setdefault(unnamed[0], typeset(name))

    def _read_labels(self) -> None:
        arrays = defaultdict[int, list[tuple[Value, EntryLabel]]](list)
        for node in self._graph.order:
            label = node.label
            if isinstance(label, EntryLabel):
                arrays[id(label.array)].append((node, label))
            elif label is not None and str(label).strip() and not self._is_passed_on(node):
                self.scalars[node] = typeset(label)
        for entries in arrays.values():
            array = entries[0][1].array
            nodes: list[Value | None] = [None] * len(array.numbers)
            for node, label in entries:
                nodes[label.place] = node
            # A leaf's number may have changed since it was named.
            is_whole = len(entries) == len(nodes)
            numbers = array.numbers if node.op or is_whole else self._numbers_as_taken(array)
            self._name(array.name, nodes, array.shape, numbers)
        labels = (label for entries in arrays.values() for _, label in entries)
        for alias in {id(x): x for label in labels for x in label.aliases}.values():
            self._read_alias(alias)

    def _numbers_as_taken(self, array: NamedArray) -> list[float]:
        """Return an array's numbers as the recorded blocks saw them, unused entries included."""
        numbers = [math.nan] * len(array.numbers)
        blocks = (x for x in self._blocks if x.kind in ("array", "record"))
        for entries in (x for block in blocks for x in block.inputs if x):
            for node, number in zip(entries.nodes, entries.numbers):
                label = getattr(node, "label", None)
                if isinstance(label, EntryLabel) and label.array is array:
                    numbers[label.place] = number
        return numbers

    def _is_passed_on(self, node: Value) -> bool:
        """Check whether a node is the result inside an open gate that has the same label."""
        return node.label == self._passed_on.get(node)

    @cached_property
    def _passed_on(self) -> dict[Value, str | None]:
        graph = self._graph
        return {
            graph.inputs[x][0]: x.label
            for x in graph.order
            if getattr(x.op, "inside", None) in graph.inputs
        }

    def _read_variable(self, name: str, thing: Any) -> None:
        if isinstance(thing, int | np.integer):
            self.indices.add(name)
        elif entries := dict(_values_in(thing)):
            if len(set(map(len, entries))) > 1:  # a Value beside a list of them
                return
            shape = tuple(max(axis) + 1 for axis in zip(*entries))
            nodes = [entries.get(place) for place in np.ndindex(shape)]
            self._name(name, nodes, shape, [math.nan if x is None else x.output for x in nodes])

    @cached_property
    def _blocks(self) -> dict[Block, int]:
        """The recorded blocks that the graph passes through, each with its depth of nesting."""
        blocks: dict[Block, int] = {}
        for block in {self._graph.definition(node).block for node in self._graph.order} - {None}:
            lineage = list(block.lineage())
            blocks.update(zip(lineage, range(len(lineage), 0, -1)))
        return blocks

    def _read_recorded_lines(self) -> None:
        """Take names from the variables that each recorded line reads and assigns."""
        blocks = self._blocks
        lines = [block for block in blocks if isinstance(block.detail, Source)]
        lines.sort(key=lambda block: (blocks[block], _first_output(block)))
        # A label wins over a list that merely holds it, and is never computed with as a whole.
        held = set(self.scalars).difference(
            node
            for block in blocks
            if block.kind in ("array", "loss", "layer")
            for entries in block.inputs
            if entries is not None and entries.shape
            for node in entries.nodes
        )
        for block in lines:
            self.indices.update(_INDEX.findall(block.detail.text))
            for name, entries in _matrices_first(block.detail.inputs, block.inputs):
                if held.isdisjoint(entries.nodes):
                    self._name(name, entries.nodes, entries.shape, entries.numbers)
            serials, numbers = iter(block.outputs), iter(block.numbers)
            for name, shape in block.detail.outputs:
                nodes = [self.by_serial.get(x) for x in islice(serials, math.prod(shape))]
                known = list(islice(numbers, len(nodes)))
                if name and all(self._was_made_in(block, x) for x in nodes if x is not None):
                    self._name(name, nodes, shape, known)
        for block in lines:
            for alias in block.detail.reads:
                self._read_alias(alias, block)
        for block in lines:
            for alias in block.detail.reads:
                is_indexed = f"{alias.name}[" in block.detail.text
                if alias.is_plain and len(alias.shape) > 1 and is_indexed:
                    self._read_rows(alias, block)

    def _read_rows(self, table: Alias, line: Block) -> None:
        """Name the rows of a constant, such as the xs[t] of a sequence."""
        for i, row in enumerate(np.reshape(table.entries, table.shape), self._start):
            key = row.shape, *row.ravel().tolist()
            self._constants[key].setdefault(line, f"{typeset(table.name)}[{i}]")

    def _was_made_in(self, block: Block, node: Value) -> bool:
        innermost = self._graph.definition(node).block
        return innermost is not None and block in innermost.lineage()


def _matrices_first(
    names: Sequence[str], inputs: Sequence[Entries | None]
) -> list[tuple[str, Entries]]:
    """Pair a line's inputs with their names, putting last any flat list of matrix entries."""
    found = [(name, x) for name, x in zip(names, inputs) if x is not None]
    inside = {node for _, x in found if len(x.shape) > 1 for node in x.nodes} - {None}
    return sorted(found, key=lambda x: len(x[1].shape) == 1 and not inside.isdisjoint(x[1].nodes))


def _is_given(thing: Value | Tensor) -> bool:
    return not any(x.op for x in ([thing] if isinstance(thing, Value) else thing.places))


def _first_output(block: Block) -> int:
    return next(filter(None, block.outputs), 0)


def _values_in(thing: Any, axes: int = _MOST_AXES) -> Iterator[tuple[tuple[int, ...], Value]]:
    """Yield each Value in a Value, a nested list or an array, with its indices."""
    if isinstance(thing, Value):
        yield (), thing
    elif axes and _may_hold_values(thing):
        for i, entry in enumerate(thing):
            found = list(_values_in(entry, axes - 1))
            if not found:
                return  # some other data, which may be huge
            yield from (((i, *indices), node) for indices, node in found)


def _may_hold_values(thing: Any) -> bool:
    if isinstance(thing, np.ndarray):
        return thing.dtype == object and thing.ndim > 0
    return isinstance(thing, list | tuple)
