"""Neurons, layers and multilayer perceptrons, built from Values."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeAlias, overload

import numpy as np

from microgrid.arrays import Array, as_array
from microgrid.core.blocks import Block, Entries
from microgrid.core.node import Vector, is_current, snapshot, weighted_sum
from microgrid.engine import Value
from microgrid.files import StrPath
from microgrid.nn import activations, prediction, storage
from microgrid.nn.activations import Activation
from microgrid.nn.data import Name, Seed, Table, by_name, count, generator
from microgrid.nn.history import History
from microgrid.operation import NUMBER
from microgrid.optim.parameters import distinct

Inputs: TypeAlias = Iterable[Value | float] | Value | float  # one sample's


class Role:
    """How 0.1.0 marked a neuron's nodes. Its pickles name this class, and `copying` reads them."""


@dataclass(slots=True)
class _Latest:
    """The weights that a neuron last used, so that the samples of a batch share one copy."""

    weights: Vector = (), ()


class Module:
    """Anything with parameters."""

    def parameters(self) -> list[Value]:
        """Every Value that training changes. A tied one is listed once."""
        return []

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = 0.0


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
        self._latest = _Latest()
        self.activation = activation

    def __call__(self, x: Inputs) -> Value:
        return self._fire(*_as_inputs(x))

    def _fire(self, inputs: Vector, entries: Sequence[Entries]) -> Value:
        weights, places = self._latest.weights, (*self.w, self.b)
        if len(places) != len(inputs[0]):
            raise ValueError(
                f"a neuron with {len(self.w)} weight(s) was given {len(inputs[0]) - 1} input(s). "
                "Pass one input for each weight"
            )
        if not is_current(weights, places):
            weights = self._latest.weights = snapshot(places)
        a: Value = weighted_sum(weights, inputs)
        a.block = block = Block("neuron", self._name, entries)
        if (f := self._f) is not None:
            if self._is_one_op:  # quicker than to open the block
                a = f(a) if self.slope is None else f(a, self.slope)
                a.block = block
            else:
                with block:
                    a = f(a)
        block.outputs = (a.serial,)
        return a

    def parameters(self) -> list[Value]:
        return _parameters([self])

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
        self._is_one_op = isinstance(self._activation, str) and self._activation != "sign"
        if self._activation != "prelu":
            self.slope = None
        elif self.slope is None:
            self.slope = Value(activations.INITIAL_SLOPE)

    @property
    def nonlin(self) -> bool:
        return self.activation is not None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_f": None}  # it does not pickle, and follows from the activation

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for mark in ("_place", "_z_role", "_a_role"):  # of 0.1.0
            vars(self).pop(mark, None)
        self.activation = self._activation

    def __repr__(self) -> str:
        return f"Neuron({len(self.w)}, activation={_shown([self])})"


class Layer(Module):
    """`nout` neurons on the same inputs. Calling it gives a list, or on an Array an Array."""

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

    @overload
    def __call__(self, x: Array) -> Array: ...
    @overload
    def __call__(self, x: Inputs) -> list[Value]: ...
    def __call__(self, x: Inputs) -> list[Value] | Array:
        if isinstance(x, Array):  # a matrix has a row for each sample
            return as_array([self(row) for row in x] if x.ndim > 1 else self(x.tolist()))
        inputs, entries = _as_inputs(x)
        with Block("layer", "layer", entries) as block:
            outputs = [neuron._fire(inputs, entries) for neuron in self.neurons]
        block.give(Entries(*snapshot(outputs), (len(outputs),)))
        return outputs

    def parameters(self) -> list[Value]:
        return _parameters(self.neurons)

    @property
    def W(self) -> Array:
        """The weights, with a row for each neuron. Set it to numbers, or to Values to use those."""
        return _read_only([neuron.w for neuron in self.neurons])

    @W.setter
    def W(self, given: Any) -> None:
        for neuron, row in zip(self.neurons, _replaced("W", self.W, given)):
            neuron.w = row

    @property
    def b(self) -> Array:
        """The biases, which are set in the same way."""
        return _read_only([neuron.b for neuron in self.neurons])

    @b.setter
    def b(self, given: Any) -> None:
        for neuron, bias in zip(self.neurons, _replaced("b", self.b, given)):
            neuron.b = bias

    @property
    def activation(self) -> Activation:
        """The activation that the neurons share."""
        first = self.neurons[0].activation
        if any(neuron.activation != first for neuron in self.neurons):
            raise ValueError(
                f"this needs one activation for a whole layer, and {self!r} mixes several: "
                "set layer.activation"
            )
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

    # What `fit` notes about its data and its run.
    classes: Sequence[Any] | None = None  # the label of each output; low and high for one output
    threshold: float | None = None  # an output above it is of the high class; NaN if unknown
    features: Sequence[Name] | None = None  # the columns of X, if it was a data frame
    target_names: Sequence[Name] | None = None  # those of y, if it had several
    history: History | None = None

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

    def __call__(self, x: Inputs) -> Value | list[Value] | Array:
        """The last layer's outputs, or a bare Value for each sample if there is only one."""
        if isinstance(x, Array) and x.ndim > 1:
            return as_array([self(row) for row in x])
        if self.features:
            x = by_name(x, self.features)
        with Block("network", type(self).__name__):
            for layer in self.layers:
                x = a = layer(x)
        return a[0] if len(a) == 1 else a

    def parameters(self) -> list[Value]:
        return _parameters(neuron for layer in self.layers for neuron in layer.neurons)

    @property
    def sizes(self) -> list[int]:
        """The number of inputs, then each layer's width."""
        return [len(self.layers[0].neurons[0].w), *(len(layer.neurons) for layer in self.layers)]

    def predict(self, X: Table) -> np.ndarray:
        """The outputs for each row of X, as an array: flat if the model has one output."""
        return prediction.predict(self, X)

    def classify(self, X: Table) -> np.ndarray:
        """The label for each row of X, of the kind that `fit` was given."""
        return prediction.classify(self, X)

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


def _as_inputs(x: Inputs) -> tuple[Vector, Sequence[Entries]]:
    """One sample's inputs: followed by the 1 that the bias multiplies, and for a block to keep."""
    if type(x) is not list:
        if isinstance(x, str | Mapping | set) or not isinstance(x, (Iterable, Value, *NUMBER)):
            raise TypeError(f"the inputs must be a sequence of numbers or Values, not {x!r:.60}")
        x = x.tolist() if isinstance(x, np.ndarray) else x
        x = list(x) if isinstance(x, Iterable) else [x]
    try:
        nodes, numbers = snapshot(x)
    except TypeError as error:
        raise TypeError(f"{error}. Pass one sample's inputs; an MLP's predict takes many") from None
    return ((*nodes, None), (*numbers, 1.0)), (Entries(nodes, numbers, (len(nodes),)),)


def _read_only(values: Sequence[Any]) -> Array:
    """The neurons hold the Values, so an entry that was replaced here would be lost."""
    array = as_array(values)
    array.flags.writeable = False
    return array


def _replaced(name: str, old: Array, given: Any) -> Any:
    """The Values among `given`. Plain numbers go into the old ones, which an optimizer may hold."""
    new = as_array(given)
    if new.shape != old.shape:
        raise ValueError(f"this layer's {name} has shape {old.shape}, not {new.shape}")
    is_value = np.vectorize(isinstance, excluded=[1])(np.asarray(given, object), Value)
    if not is_value.all():
        old[~is_value].data = new[~is_value].data
    return np.where(is_value, np.asarray(new), np.asarray(old)).tolist()


def _parameters(neurons: Iterable[Neuron]) -> list[Value]:
    return distinct(list(chain.from_iterable(neuron.slots() for neuron in neurons)))


def _shown(neurons: Iterable[Neuron]) -> str:
    kinds = (neuron.activation for neuron in neurons)
    names = (activations.name_of(kind) if callable(kind) else repr(kind) for kind in kinds)
    return " and ".join(dict.fromkeys(names))
