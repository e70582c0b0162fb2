"""Decorators for calling neurons, layers and networks: they check x, and record a block to draw."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from microgrid.arrays import as_array
from microgrid.arrays.values import is_array_of_values
from microgrid.core.blocks import Block, Entries
from microgrid.core.neurons import SharedInputs
from microgrid.core.node import open_block, snapshot
from microgrid.engine import Value
from microgrid.nn.data import by_name
from microgrid.operation import NUMBER

Inputs: TypeAlias = Iterable[Value | float] | Value | float  # one sample's
Method: TypeAlias = Callable[[Any, Any], Any]


def neuron_call(call: Method) -> Callable[[Any, Inputs], Value]:
    """Decorate a neuron's `__call__` to check its inputs and record the call as a block."""

    @functools.wraps(call)
    def recorded(neuron: Any, x: Any) -> Value:
        if type(x) is not SharedInputs:
            x = _shared(x)
        block = Block("neuron", neuron._name, x.entries)
        token = open_block.set(block)  # quicker than `with block`
        try:
            a: Value = call(neuron, x)
        finally:
            open_block.reset(token)
        block.outputs = (a.serial,)
        return a

    return recorded


def layer_call(call: Method) -> Callable[[Any, Inputs], Any]:
    """Decorate a layer's `__call__` to check its inputs and record the call as a block.

    Given an Array the layer returns an Array. A matrix is taken to have a row for each sample.
    """

    @functools.wraps(call)
    def recorded(layer: Any, x: Any) -> Any:
        if is_array_of_values(x):
            return as_array(
                [recorded(layer, row) for row in x] if x.ndim > 1 else recorded(layer, x.tolist())
            )
        x = _shared(x)
        with Block("layer", "layer", x.entries) as block:
            outputs = call(layer, x)
        block.give(Entries(*snapshot(outputs), (len(outputs),)))
        return outputs

    return recorded


def network_call(call: Method) -> Callable[[Any, Inputs], Any]:
    """Decorate a network's `__call__` to take matrices and data frame rows, and record a block."""

    @functools.wraps(call)
    def recorded(network: Any, x: Any) -> Any:
        if is_array_of_values(x) and x.ndim > 1:
            return as_array([recorded(network, row) for row in x])
        if network.features:
            x = by_name(x, network.features)
        with Block("network", type(network).__name__):
            return call(network, x)

    return recorded


def _shared(x: Any) -> SharedInputs:
    """Check one sample's inputs, and return them in the form that a layer's neurons share."""
    if type(x) is not list:
        if isinstance(x, str | Mapping | set) or not isinstance(x, (Iterable, Value, *NUMBER)):
            raise TypeError(f"the inputs must be a sequence of numbers or Values, not {x!r:.60}")
        x = np.asarray(x).tolist() if isinstance(x, np.ndarray) else x
        x = list(x) if isinstance(x, Iterable) else [x]
    try:
        return SharedInputs(x)
    except TypeError as error:
        raise TypeError(f"{error}. Pass one sample's inputs; an MLP's predict takes many") from None
