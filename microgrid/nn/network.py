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
    """a = f(z), where z = w·x + b. `nonlin=False` is micrograd's way to say `activation=None`.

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
        fan_out: int = 1,  # the width of the neuron's layer, which Xavier's rule needs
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
        """The Value in each place: the weights, the bias and any slope. A tied one repeats."""
        return [*self.w, self.b] if self.slope is None else [*self.w, self.b, self.slope]

    @property
    def activation(self) -> Activation:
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
        return self.activation is not None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_f": None, "_dot": None}  # both are made anew

    def __setstate__(self, state: dict[str, Any]) -> None:
        outdated = ("_place", "_z_role", "_a_role", "_latest", "_is_one_op")
        vars(self).update({k: x for k, x in state.items() if k not in outdated}, _dot=CachedDot())
        self.activation = self._activation

    def __repr__(self) -> str:
        return f"Neuron({len(self.w)}, activation={_shown([self])})"


class Layer(Module):
    """`nout` neurons on the same inputs. Calling it gives a list, or on an Array an Array."""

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
        """The activation that the neurons share."""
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
    """Layers of the widths `nouts`, each feeding the next. `output` is the last one's activation.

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
        """The last layer's outputs, or a bare Value for each sample if there is only one."""
        for layer in self.layers:
            x = layer(x)
        return x[0] if len(x) == 1 else x

    def parameters(self) -> list[Value]:
        return distinct([x for layer in self.layers for x in layer.parameters()])

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, then each layer's width."""
        return [len(self.layers[0].neurons[0].w), *(len(layer.neurons) for layer in self.layers)]

    def save(self, path: StrPath) -> Path:
        """Write the weights, activations, ties and labels to a JSON file."""
        return storage.save(self, path)

    @classmethod
    def load(cls, path: StrPath, activations: Mapping[str, Activation] | None = None) -> Self:
        """Read a saved model. `activations` supplies, by name, any that are the user's own."""
        return storage.load(cls, path, activations or {})

    def __repr__(self) -> str:
        hidden = [neuron for layer in self.layers[:-1] for neuron in layer.neurons]
        last = _shown(self.layers[-1].neurons)
        activation = f", activation={_shown(hidden)}" if hidden else ""
        output = "" if last == "None" else f", output={last}"
        return f"MLP({self.sizes[0]}, {self.sizes[1:]}{activation}{output})"


def _shown(neurons: Iterable[Neuron]) -> str:
    kinds = (neuron.activation for neuron in neurons)
    names = (activations.name_of(kind) if callable(kind) else repr(kind) for kind in kinds)
    return " and ".join(dict.fromkeys(names))


# Saved pickles name these two. `copying` reads a Role, which marked a neuron's nodes in 0.1.0.
_Latest = CachedDot


class Role:
    pass
