"""Numbers, vectors and matrices of a graph's nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from microgrid.core.blocks import Shape
from microgrid.engine import Value
from microgrid.symbolic.views import bounding_box

Index = tuple[int | slice, ...]


@dataclass(eq=False)
class Tensor:
    """A number, a vector or a matrix of a graph's nodes, with their values.

    `nodes` has None for a plain number, and for an entry that does not lead to the output. `values`
    has NaN where even the entry's number is unknown.
    """

    label: str  # the user's name for it, or its place in a network; empty if it has neither
    nodes: np.ndarray
    values: np.ndarray
    whole: Tensor | None = None  # of which this is the part at `index`
    index: Index = ()

    @classmethod
    def of(
        cls,
        label: str,
        entries: Sequence[Any],
        shape: Shape,
        values: Mapping[Value, float],
        numbers: Sequence[float] = (),
    ) -> Tensor:
        """Build a tensor from entries listed row by row: nodes, plain numbers, or None if unknown.

        `values` are the graph's. An entry that is not in the graph takes its number from `numbers`,
        if those are given.
        """
        nodes = np.fromiter((x if x in values else None for x in entries), object)
        floats = np.array(list(map(values.get, entries, numbers or entries)), float)
        return cls(label, nodes.reshape(shape), floats.reshape(shape))

    @classmethod
    def stacked(cls, tensors: Sequence[Tensor]) -> Tensor:
        """Stack tensors of one shape along a new last axis."""
        nodes, values = [x.nodes for x in tensors], [x.values for x in tensors]
        return cls("", np.stack(nodes, axis=-1), np.stack(values, axis=-1))

    @classmethod
    def joined(cls, tensors: Sequence[Tensor]) -> Tensor:
        """Concatenate tensors along their last axis. A single tensor is returned as it is."""
        if len(tensors) == 1:
            return tensors[0]
        return cls(
            "",
            np.concatenate([x.nodes for x in tensors], -1),
            np.concatenate([x.values for x in tensors], -1),
        )

    @property
    def shape(self) -> Shape:
        return self.nodes.shape

    @cached_property
    def places(self) -> dict[Value, tuple[int, ...]]:
        """The index at which each node first appears."""
        places: dict[Value, tuple[int, ...]] = {}
        for place, node in zip(np.ndindex(self.shape), self.nodes.flat):
            if node is not None:
                places.setdefault(node, place)
        return places

    @cached_property
    def unknown(self) -> frozenset[int]:
        """The entries that have neither a node nor a number, counted row by row."""
        missing = np.flatnonzero(np.isnan(self.values)).tolist()
        return frozenset(i for i in missing if self.nodes.flat[i] is None)

    @cached_property
    def lost(self) -> np.ndarray:
        """A mask of the entries that were computed and then left unused.

        Their gradient is 0, but with no node there is no knowing their own derivatives.
        """
        is_computed = any(node.op for node in self.places)
        return np.reshape([is_computed and x is None for x in self.nodes.flat], self.shape)

    def read(self, numbers: Mapping[Value, float]) -> np.ndarray:
        """Look up each entry in `numbers`, such as the gradients, with 0 for an absent one."""
        return np.reshape([numbers.get(x, 0.0) for x in self.nodes.flat], self.shape)

    def at(self, index: Any) -> Tensor:
        """Index the tensor as NumPy does. The result keeps no link to the whole."""
        index = index if isinstance(index, tuple) else (index,)
        at = index if ... in index else (*index, ...)
        return Tensor("", self.nodes[at], self.values[at])

    def as_scalar(self) -> Tensor:
        return Tensor("", self.nodes.reshape(()), self.values.reshape(()))

    def repeats(self, axis: int) -> bool:
        """Check whether the tensor is the same all along this axis, as broadcasting makes it."""
        nodes = np.broadcast_to(self.nodes.take([0], axis), self.shape)
        values = np.broadcast_to(self.values.take([0], axis), self.shape)
        return same_nodes(nodes, self.nodes) and np.array_equal(values, self.values)

    def find(self, other: Tensor) -> np.ndarray | None:
        """Return the flat index in this tensor of each entry of `other`, or None if one is missing.

        An entry that leads nowhere has no node, and is known by its number.
        """
        if not other.places.keys() <= self.places.keys():
            return None
        every = np.arange(self.nodes.size).reshape(self.shape)
        for box in (self, self.cut_to(other.places)) if self.shape else [self]:
            if same_nodes(box.nodes.ravel(), other.nodes.ravel()):
                return np.reshape(every if box is self else every[box.index], other.shape)
        lost = {float(self.values.flat[i]): i for i, x in enumerate(self.nodes.flat) if x is None}
        entries = zip(other.nodes.flat, other.values.ravel().tolist())
        found = [
            lost.get(number, -1) if x is None else every[self.places[x]] for x, number in entries
        ]
        return np.reshape(found, other.shape) if min(found) >= 0 else None

    def cut_to(self, nodes: Iterable[Value]) -> Tensor:
        """Return the smallest sub-array with these nodes, cutting off unused entries too."""
        places = np.array([self.places[node] for node in nodes])
        index = bounding_box(places, self.shape)
        if not index:
            return self
        at = (*index, ...)
        return Tensor(self.label, self.nodes[at], self.values[at], self, index)


def same_nodes(a: np.ndarray, b: np.ndarray) -> bool:
    """Check whether two arrays have the same shape and the very same nodes."""
    return a.shape == b.shape and all(x is y for x, y in zip(a.flat, b.flat))
