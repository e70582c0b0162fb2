"""The matrix form of a network: the same forward and backward passes, a layer at a time.

    zˡ = Wˡaˡ⁻¹ + bˡ        δˡ = f′(zˡ) ⊙ (Wˡ⁺¹)ᵀδˡ⁺¹        ∂L/∂Wˡ = δˡ(aˡ⁻¹)ᵀ
    aˡ = f(zˡ)                                               ∂L/∂bˡ = δˡ

Each sample is a column. b is kept as one more column of W, and a as having one more row, of
ones, so that a single product serves for both weights and biases.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from microgrid.nn import activations
from microgrid.nn.data import indices_in
from microgrid.nn.structure import slots
from microgrid.optim.parameters import read_data

if TYPE_CHECKING:
    from microgrid.nn.network import MLP

NUMBERS_AT_A_TIME = 2**18  # for one layer's outputs, when a whole data set is run

# From the outputs and the targets to the sum of the samples' losses, and its gradient.
Loss = Callable[[np.ndarray, np.ndarray], tuple[float, np.ndarray]]


class MatrixLayer:
    """One layer in matrix form: views of its weights and gradients, and its latest z, a and δ."""

    z: np.ndarray
    a: np.ndarray
    delta: np.ndarray

    def __init__(
        self, nin: int, activation: activations.Activation, block: np.ndarray, grads: np.ndarray
    ):
        self.f = activations.on_arrays(activation)
        self.grads = grads  # like `block`, it has a row for each neuron: w, b and any slope
        self.Wb, self.dWb = block[:, : nin + 1], grads[:, : nin + 1]
        self.slopes = (block[:, -1:],) if activation == "prelu" else ()
        self._with_ones = np.empty((0, 0))

    def forward(self, inputs: np.ndarray, for_backward: bool) -> np.ndarray:
        """Return `a`. Store it and `z`, and with `for_backward` the local gradients too."""
        self.inputs = inputs
        self.a = self.z = self.Wb.dot(inputs)
        if self.f is not None:
            self.a, self.local_grads = self.f(self.z, self.slopes, for_backward)
        return self.a

    def with_ones(self, a: np.ndarray) -> np.ndarray:
        """Return a with an extra row of ones, which the next layer's biases multiply."""
        if self._with_ones.shape[1] != a.shape[1]:
            self._with_ones = np.ones((len(a) + 1, a.shape[1]), self.Wb.dtype)
        self._with_ones[:-1] = a
        return self._with_ones

    def backward(self, upstream: np.ndarray) -> None:
        """Store δ and the parameters' gradients, given ∂L/∂a as `upstream`, which becomes δ."""
        if self.slopes:
            self.grads[:, -1] = np.add.reduce(upstream * self.local_grads[1], axis=1)
        if self.f is not None:
            upstream *= self.local_grads[0]
        self.delta = upstream
        if self.slopes:
            np.matmul(upstream, self.inputs.T, out=self.dWb)
        else:  # dot is the quicker, but needs an output without gaps
            upstream.dot(self.inputs.T, out=self.dWb)


class MatrixForm:
    """A network in matrix form. `theta` is a flat copy of its numbers, in the order of `slots`."""

    def __init__(self, model: "MLP", dtype: DTypeLike = float, l2: float = 0.0) -> None:
        self.slots = slots(model)
        self.theta = read_data(self.slots).astype(dtype, copy=False)
        self.grad = np.zeros_like(self.theta)
        self.layers: list[MatrixLayer] = []
        start = 0
        for nin, layer in zip(model.sizes, model.layers):
            shape = len(layer.neurons), nin + 1 + (layer.activation == "prelu")
            part = slice(start, start + math.prod(shape))
            block, grads = self.theta[part].reshape(shape), self.grad[part].reshape(shape)
            self.layers.append(MatrixLayer(nin, layer.activation, block, grads))
            start = part.stop
        self.rows_at_a_time = max(64, NUMBERS_AT_A_TIME // max(model.sizes[1:]))
        self.decay = None
        if l2:
            weights = [w for layer in model.layers for neuron in layer.neurons for w in neuron.w]
            self.decay = np.zeros_like(self.theta)
            self.decay[indices_in(weights, self.slots)] = l2  # a tied weight is penalised once

    def forward(self, rows: np.ndarray, for_backward: bool = False) -> np.ndarray:
        """Return the network's outputs for `Samples.rows`, with a column for each sample."""
        inputs = rows.T
        for layer in self.layers[:-1]:
            inputs = layer.with_ones(layer.forward(inputs, for_backward))
        return self.layers[-1].forward(inputs, for_backward)

    def backpropagate(self, rows: np.ndarray, y: np.ndarray, loss: Loss) -> float:
        """Run both passes. Return the mean loss with its penalty; leave its gradient in `grad`."""
        total, upstream = loss(self.forward(rows, for_backward=True), y)
        upstream = upstream.astype(self.theta.dtype, copy=False) * (1 / len(rows))
        for layer in reversed(self.layers[1:]):
            layer.backward(upstream)
            upstream = layer.Wb.T.dot(layer.delta)[:-1]  # Wᵀδ, without the row of ones
        self.layers[0].backward(upstream)
        mean = total / len(rows)
        if self.decay is not None:
            penalty_gradient = self.decay * self.theta
            self.grad += penalty_gradient
            mean += 0.5 * float(penalty_gradient @ self.theta)
        return mean
