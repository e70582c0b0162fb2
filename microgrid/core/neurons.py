"""Speeding up neurons, by sharing snapshots of their inputs and weights among many nodes."""

from collections.abc import Sequence
from typing import Any

from microgrid.core.blocks import Entries
from microgrid.core.node import Vector, is_current, snapshot, weighted_sum


class SharedInputs(tuple[Any, ...]):
    """One sample's inputs, with one snapshot of them that all the neurons of a layer share."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        nodes, numbers = snapshot(inputs)
        self.vector = (*nodes, None), (*numbers, 1.0)  # the bias multiplies the 1
        self.entries = (Entries(nodes, numbers, (len(nodes),)),)


class CachedDot:
    """Computes w·x + b as one node, reusing its snapshot of the weights until they change."""

    __slots__ = ("weights",)

    def __init__(self) -> None:
        self.weights: Vector = (), ()

    def __call__(self, w: Sequence[Any], x: SharedInputs, b: Any) -> Any:
        if len(w) != len(x):
            raise ValueError(
                f"a neuron with {len(w)} weight(s) was given {len(x)} input(s). "
                "Pass one input for each weight"
            )
        weights, places = self.weights, (*w, b)
        if not is_current(weights, places):
            weights = self.weights = snapshot(places)
        return weighted_sum(weights, x.vector)
