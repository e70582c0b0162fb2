"""What the matrix form and the model file read of a network, and the order of its parameters."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from microgrid.engine import Value
from microgrid.nn.activations import Activation
from microgrid.nn.data import Name
from microgrid.optim.parameters import require_leaves


class NeuronParts(Protocol):
    w: list[Value]
    b: Value
    slope: Value | None

    def slots(self) -> list[Value]: ...


class LayerParts(Protocol):
    activation: Activation

    @property
    def neurons(self) -> Sequence[NeuronParts]: ...


class Layered(Protocol):
    """An `MLP`, to the modules that its methods call."""

    classes: Sequence[Any] | None
    threshold: float | None
    features: Sequence[Name] | None
    target_names: Sequence[Name] | None

    @property
    def layers(self) -> Sequence[LayerParts]: ...

    @property
    def sizes(self) -> list[int]: ...


def is_plain_mlp(model: Any) -> bool:
    """Whether the matrix form can follow it."""
    if not hasattr(model, "sizes") or type(model).__call__.__module__ != "microgrid.nn.network":
        return False
    neurons = (layer.neurons for layer in model.layers)
    return all(x.activation == first.activation for first, *rest in neurons for x in rest)


def require_mlp(model: object) -> None:
    if not hasattr(model, "sizes"):
        raise TypeError(
            f"the model must be an MLP, not a {type(model).__name__}. One neuron is "
            "MLP(nin, [1]), and one layer is MLP(nin, [nout])"
        )
    if type(model).__call__.__module__ != "microgrid.nn.network":
        raise TypeError(
            f"{type(model).__name__} has a __call__ of its own, which the matrix form cannot "
            "follow: call it on each row"
        )


def slots(model: Layered) -> list[Value]:
    """The Value in each place of the network, neuron by neuron. A tied one is in several."""
    found: list[Value] = []
    for number, (nin, layer) in enumerate(zip(model.sizes, model.layers), 1):
        for index, neuron in enumerate(layer.neurons):
            if len(neuron.w) != nin:
                raise ValueError(
                    f"neuron {index} of layer {number} has {len(neuron.w)} weight(s) for {nin} "
                    "input(s): give it one for each"
                )
            found += neuron.slots()
    require_leaves(found)
    return found


def indices_in(values: Sequence[Value], among: Sequence[Value]) -> np.ndarray:
    """Where each of `values` first is in `among`, or −1."""
    index_of = dict(zip(reversed(among), range(len(among) - 1, -1, -1)))
    return np.array([index_of.get(value, -1) for value in values])


def first_places(values: Sequence[Value]) -> np.ndarray:
    """For each place, the first that holds the same Value: itself, unless it is tied."""
    has_ties = len(set(values)) < len(values)
    return indices_in(values, values) if has_ties else np.arange(len(values))
