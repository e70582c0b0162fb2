"""Neural networks on Values."""

from microgrid.nn.network import MLP, Layer, Module, Neuron

__all__ = ["MLP", "Layer", "Module", "Neuron"]
