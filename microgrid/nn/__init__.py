"""Neural networks: on Values to look at, and in matrix form to train."""

from microgrid.nn.backpropagation import backprop
from microgrid.nn.history import History
from microgrid.nn.losses import (
    binary_cross_entropy,
    cross_entropy,
    entropy,
    hinge,
    kl_divergence,
    l2,
    softmax,
    squared_error,
)
from microgrid.nn.network import MLP, Layer, Module, Neuron
from microgrid.nn.perceptron import Perceptron, PerceptronHistory, separating_lines, xor_network
from microgrid.nn.prediction import collapse
from microgrid.nn.training import fit, train
from microgrid.optim import DivergenceError

__all__ = [
    "MLP",
    "DivergenceError",
    "History",
    "Layer",
    "Module",
    "Neuron",
    "Perceptron",
    "PerceptronHistory",
    "backprop",
    "binary_cross_entropy",
    "collapse",
    "cross_entropy",
    "entropy",
    "fit",
    "hinge",
    "kl_divergence",
    "l2",
    "separating_lines",
    "softmax",
    "squared_error",
    "train",
    "xor_network",
]
