"""Reading a network's parts: for the matrix form, the model file and a layer's W and b."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from microgrid.arrays import Array, as_array
from microgrid.engine import Value
from microgrid.optim.parameters import distinct, flattened, require_leaves

if TYPE_CHECKING:
    from microgrid.nn.network import MLP, Layer


def is_plain_mlp(model: Any) -> bool:
    """Return whether a model can run in matrix form.

    It can if it is an MLP in which no part overrides `__call__`, and each layer has one
    activation.
    """
    return _is_ours(model) and hasattr(model, "layers") and all(map(_is_plain_layer, model.layers))


def _is_plain_layer(layer: Any) -> bool:
    if not (_is_ours(layer) and hasattr(layer, "neurons")):
        return False
    return all(_is_ours(x) and x.activation == layer.neurons[0].activation for x in layer.neurons)


def _is_ours(part: object) -> bool:
    """Return whether a neuron, layer or network has the `__call__` that microgrid gave it."""
    return getattr(type(part).__call__, "__module__", None) == "microgrid.nn.network"


def require_plain_mlp(model: Any) -> None:
    """Raise an error that says why, unless a model can run in matrix form."""
    if not hasattr(model, "sizes"):
        raise TypeError(
            f"the model must be an MLP, not a {type(model).__name__}. One neuron is "
            "MLP(nin, [1]), and one layer is MLP(nin, [nout])"
        )
    if not _is_ours(model):
        raise TypeError(
            f"{type(model).__name__} has a __call__ of its own, which the matrix form cannot "
            "follow: call it on each row"
        )
    for layer in model.layers:
        require_plain_layer(layer)


def require_plain_layer(layer: Any) -> None:
    if not _is_plain_layer(layer):
        raise ValueError(
            "this needs a plain Layer of plain Neurons, with one activation for a whole layer, and "
            f"{layer!r:.80} mixes several or has a __call__ of its own"
        )


def weights_of(model: Any) -> list[Value]:
    """Return the parameters that L2 penalises: all but the biases and slopes of Neurons."""
    weights: set[Value] = set()
    others: set[Value] = set()
    parts, seen = [model], set()
    for part in parts:
        if id(part) in seen:
            continue
        seen.add(id(part))
        if hasattr(type(part), "slots"):
            weights.update(part.w)
            others.update(part.slots())
        elif hasattr(type(part), "parameters"):
            parts += getattr(part, "__dict__", {}).values()
        elif isinstance(part, list | tuple | dict):
            parts += part.values() if isinstance(part, dict) else part
    others -= weights
    return [x for x in distinct(flattened(model.parameters())) if x not in others]


def of_each_neuron(attribute: str, name: str) -> Any:
    """Return a property of Layer that gathers one attribute of all its neurons into an Array."""

    def read(layer: Layer) -> Array:
        array = as_array([getattr(neuron, attribute) for neuron in layer.neurons])
        array.flags.writeable = False  # the neurons hold the Values, so a new entry would be lost
        return array

    def write(layer: Layer, given: Any) -> None:
        old, shape = read(layer), as_array(given).shape
        if shape != old.shape:
            raise ValueError(f"this layer's {name} has shape {old.shape}, not {shape}")
        rows = np.frompyfunc(_assigned, 2, 1)(np.asarray(old), np.asarray(given, object)).tolist()
        for neuron, row in zip(layer.neurons, rows):
            setattr(neuron, attribute, row)

    doc = f"The layer's {name} as an Array. Assign numbers to copy them in, or Values to use those."
    return property(read, write, doc=doc)


def _assigned(old: Value, new: Value | float) -> Value:
    """Return `new` if it is a Value. A number goes into `old`, which an optimizer may hold."""
    if isinstance(new, Value):
        return new
    old.data = new
    return old


def slots(model: MLP) -> list[Value]:
    """Return a network's parameters neuron by neuron, with a tied Value repeated at each use."""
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
