"""Neurons, layers and multilayer perceptrons, built from Values.

Each `__call__` is the definition. Its decorator checks the inputs, and records the call as a block
for the pictures.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from microgrid.core.neurons import CachedDot
from microgrid.engine import Value
from microgrid.files import StrPath
from microgrid.nn import activations, storage
from microgrid.nn.activations import Activation
from microgrid.nn.calls import layer_call, network_call, neuron_call
from microgrid.nn.data import Seed, count, generator
from microgrid.nn.module import Module
from microgrid.nn.structure import of_each_neuron
from microgrid.optim.parameters import distinct


class Neuron(Module):
    """One artificial neuron: a = f(z), where z = w·x + b.

    Call it on one sample's inputs to get a Value. Its parameters are the list `w`, the bias `b`,
    and for "prelu" a `slope`. The weights start at random, and the bias at 0.

    Args:
        nin: The number of inputs.
        activation: The function f: "relu", "leaky_relu", "prelu", "elu", "softplus", "swish",
            "sigmoid", "tanh", "sign", a function of a Value, or None for f(z) = z.
        seed: The seed for the weights. With None they follow from Python's `random`.
        nonlin: False is micrograd's way to say `activation=None`.
        fan_out: The width of the neuron's layer, which Xavier initialisation needs.

    >>> neuron = Neuron(2)
    >>> neuron.w = [Value(2.0), Value(-3.0)]
    >>> neuron([4, 1]).data
    5.0
    """

    def __init__(
        self,
        nin: int,
        activation: Activation = "relu",
        seed: Seed = None,
        *,
        nonlin: bool = True,
        fan_out: int = 1,
    ) -> None:
        nin = count("a neuron's number of inputs", nin)
        activation = activations.standard(activation) if nonlin else None
        spread = activations.initial_spread(activation, nin, fan_out)
        self.w = list(map(Value, generator(seed).normal(0, spread, nin).tolist()))
        self.b = Value(0.0)
        self.slope: Value | None = None
        self._dot = CachedDot()
        self.activation = activation

    @neuron_call
    def __call__(self, x: Any) -> Value:
        z = self._dot(self.w, x, self.b)
        return self._f(z) if self.slope is None else self._f(z, self.slope)

    def parameters(self) -> list[Value]:
        return distinct(self.slots())

    def slots(self) -> list[Value]:
        """Return the weights, the bias and any slope, in order. A tied Value is repeated."""
        return [*self.w, self.b] if self.slope is None else [*self.w, self.b, self.slope]

    @property
    def activation(self) -> Activation:
        """The activation f: a name, a function or None. It can be set."""
        return self._activation

    @activation.setter
    def activation(self, activation: Activation) -> None:
        self._activation = activations.standard(activation)
        self._f = activations.on_values(self._activation)
        self._name = activations.name_of(self._activation)
        if self._activation != "prelu":
            self.slope = None
        elif self.slope is None:
            self.slope = Value(activations.INITIAL_SLOPE)

    @property
    def nonlin(self) -> bool:
        """Whether the neuron has an activation, under micrograd's name for that."""
        return self.activation is not None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_f": None, "_dot": None}  # both are made anew

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _dot=CachedDot())
        self.activation = self._activation

    def __repr__(self) -> str:
        return f"Neuron({len(self.w)}, activation={_shown([self])})"


class Layer(Module):
    """A fully connected layer: `nout` neurons on the same `nin` inputs.

    Calling it gives a list of Values, or an Array if the input is one. `neurons` lists the
    neurons, and `W` and `b` are their weights and biases as Arrays. The other arguments are as
    in `Neuron`.

    >>> layer = Layer(2, 2, activation=None)
    >>> layer.W = [[1, 2], [3, 4]]
    >>> [a.data for a in layer([1, 1])]
    [3.0, 7.0]
    """

    W = of_each_neuron("w", "W")  # the weights, with a row for each neuron
    b = of_each_neuron("b", "b")

    def __init__(
        self,
        nin: int,
        nout: int,
        activation: Activation = "relu",
        seed: Seed = None,
        *,
        nonlin: bool = True,
    ) -> None:
        nout, draws = count(f"the width of a layer on {nin} input(s)", nout), generator(seed)
        self.neurons = [
            Neuron(nin, activation, draws, nonlin=nonlin, fan_out=nout) for _ in range(nout)
        ]

    @layer_call
    def __call__(self, x: Any) -> list[Value]:
        return [neuron(x) for neuron in self.neurons]

    def parameters(self) -> list[Value]:
        return distinct([x for neuron in self.neurons for x in neuron.slots()])

    @property
    def activation(self) -> Activation:
        """The activation that all the layer's neurons share. Setting it sets each neuron's."""
        first = self.neurons[0].activation
        if any(neuron.activation != first for neuron in self.neurons):
            raise ValueError(f"{self!r} mixes several activations: set layer.activation")
        return first

    @activation.setter
    def activation(self, activation: Activation) -> None:
        for neuron in self.neurons:
            neuron.activation = activation

    def __repr__(self) -> str:
        sizes = f"{len(self.neurons[0].w)}, {len(self.neurons)}"
        return f"Layer({sizes}, activation={_shown(self.neurons)})"


class MLP(Module):
    """A multilayer perceptron: fully connected layers, each feeding the next.

    Calling it on one sample builds a graph of Values. `fit` and `predict` run it as matrices.

    Args:
        nin: The number of inputs.
        nouts: The width of each layer. The last is the number of outputs.
        activation: The activation of the hidden layers, as in `Neuron`.
        output: The activation of the last layer. The default leaves raw scores.
        seed: The seed for the weights. With None they follow from Python's `random`.

    >>> model = MLP(2, [3, 1], activation="tanh")
    >>> model, len(model.parameters())
    (MLP(2, [3, 1], activation='tanh'), 13)
    """

    def __init__(
        self,
        nin: int,
        nouts: Iterable[int],
        activation: Activation = "relu",
        output: Activation = None,
        seed: Seed = None,
    ) -> None:
        widths = list(nouts) if isinstance(nouts, Iterable) else []
        if not widths:
            raise ValueError(f"nouts lists each layer's width, as in MLP(2, [16, 1]), not {nouts}")
        kinds = [activations.standard(activation)] * (len(widths) - 1) + [output]
        draws = generator(seed)
        self.layers = [Layer(*shape, draws) for shape in zip([nin, *widths], widths, kinds)]

    @network_call
    def __call__(self, x: Any) -> Any:
        """Return the outputs for the inputs x: a list of Values, or one Value for one output."""
        for layer in self.layers:
            x = layer(x)
        return x[0] if len(x) == 1 else x

    def parameters(self) -> list[Value]:
        return distinct([x for layer in self.layers for x in layer.parameters()])

    @property
    def sizes(self) -> list[int]:
        """A list of the number of inputs, and then each layer's width."""
        return [len(self.layers[0].neurons[0].w), *(len(layer.neurons) for layer in self.layers)]

    def save(self, path: StrPath) -> Path:
        """Write the weights, activations, ties and labels to a JSON file, and return its path."""
        return storage.save(self, path)

    @classmethod
    def load(cls, path: StrPath, activations: Mapping[str, Activation] | None = None) -> Self:
        """Read a model that `save` wrote. `activations` supplies any of your own, by name."""
        return storage.load(cls, path, activations or {})

    def __repr__(self) -> str:
        hidden = [neuron for layer in self.layers[:-1] for neuron in layer.neurons]
        last = _shown(self.layers[-1].neurons)
        activation = f", activation={_shown(hidden)}" if hidden else ""
        output = "" if last == "None" else f", output={last}"
        return f"MLP({self.sizes[0]}, {self.sizes[1:]}{activation}{output})"


def _shown(neurons: Iterable[Neuron]) -> str:
    """Return the distinct activations of these neurons as text, for a repr."""
    kinds = (neuron.activation for neuron in neurons)
    names = (activations.name_of(kind) if callable(kind) else repr(kind) for kind in kinds)
    return " and ".join(dict.fromkeys(names))


# Saved pickles name these two classes.
_Latest = CachedDot


class Role:
    """The marker that version 0.1.0 put on a neuron's nodes. It exists so that old pickles load."""
