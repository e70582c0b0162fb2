"""Neurons, layers and multilayer perceptrons, built from Values."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from microgrid import ops
from microgrid.engine import Value

Activation = str | Callable[[Value], Any] | None

ACTIVATIONS = {
    name: ops.TABLE[name]
    for name in ("relu", "leaky_relu", "elu", "swish", "softplus", "sigmoid", "tanh")
} | {"prelu": ops.leaky_relu}


@dataclass(frozen=True)
class Role:
    """Marks a node as the z or the a of a neuron, so that pictures can find the network.

    z is always a `dot` node. A neuron with no activation has no separate a.
    """

    part: Literal["z", "a"]
    layer: int  # from 1, as in zˡ; 0 outside an MLP
    index: int | None  # from 0, as in `layer.neurons`; None outside a Layer
    activation: str  # its name; empty if there is none


class Module:
    def parameters(self) -> list[Value]:
        raise NotImplementedError

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = 0.0


class Neuron(Module):
    """a = f(z), where z = w·x + b."""

    def __init__(self, nin: int, activation: Activation = "relu", seed: Any = None) -> None:
        gauss = (random if seed is None else random.Random(seed)).gauss
        self.w = [Value(gauss(0, math.sqrt(2 / nin))) for _ in range(nin)]
        self.b = Value(0.0)
        self.slope = Value(0.25) if activation == "prelu" else None
        self.activation = activation
        self.place(0, None)

    def place(self, layer: int, index: int | None) -> None:
        name = self.activation or ""
        name = name if isinstance(name, str) else getattr(name, "name", "f")
        self._roles = Role("z", layer, index, name), Role("a", layer, index, name)

    def __call__(self, x: Sequence[Any]) -> Value:
        z = Value.apply(ops.dot, (*self.w, *x, self.b))
        z.role = self._roles[0]
        if self.activation is None:
            return z
        f = ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation
        a: Value = f(z) if self.slope is None else z.leaky_relu(self.slope)
        a.role = self._roles[1]
        return a

    def parameters(self) -> list[Value]:
        return [*self.w, self.b] + ([] if self.slope is None else [self.slope])


class Layer(Module):
    def __init__(
        self, nin: int, nout: int, activation: Activation = "relu", seed: Any = None
    ) -> None:
        self.neurons = [Neuron(nin, activation, seed and f"{seed}/{i}") for i in range(nout)]
        self.place(0)

    def place(self, layer: int) -> None:
        for index, neuron in enumerate(self.neurons):
            neuron.place(layer, index)

    def __call__(self, x: Sequence[Any]) -> list[Value]:
        return [neuron(x) for neuron in self.neurons]

    def parameters(self) -> list[Value]:
        return [p for neuron in self.neurons for p in neuron.parameters()]


class MLP(Module):
    def __init__(
        self,
        nin: int,
        nouts: Iterable[int],
        activation: Activation = "relu",
        output: Activation = None,
        seed: Any = None,
    ) -> None:
        sizes = [nin, *nouts]
        self.layers = [
            Layer(
                sizes[i - 1],
                sizes[i],
                activation if i < len(sizes) - 1 else output,
                None if seed is None else f"{seed}/{i}",
            )
            for i in range(1, len(sizes))
        ]
        for number, layer in enumerate(self.layers, 1):
            layer.place(number)

    def __call__(self, x: Sequence[Any]) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x[0] if len(x) == 1 else x

    def parameters(self) -> list[Value]:
        return [p for layer in self.layers for p in layer.parameters()]
