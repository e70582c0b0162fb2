"""Neural networks: on Values to look at, and in matrix form to train."""

import importlib
from typing import TYPE_CHECKING, Any

from microgrid.nn.convolution import conv2d, max_pool2d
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
from microgrid.nn.module import Module
from microgrid.nn.network import MLP, Layer, Neuron
from microgrid.nn.noise import dropout, normal
from microgrid.nn.perceptron import Perceptron, PerceptronHistory, separating_lines, xor_network
from microgrid.nn.prediction import collapse
from microgrid.optim import DivergenceError

if TYPE_CHECKING:
    from microgrid.training import backprop, fit, train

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
    "conv2d",
    "cross_entropy",
    "dropout",
    "entropy",
    "fit",
    "hinge",
    "kl_divergence",
    "l2",
    "max_pool2d",
    "normal",
    "separating_lines",
    "softmax",
    "squared_error",
    "train",
    "xor_network",
]


def __getattr__(name: str) -> Any:
    """Import `fit`, `train` and `backprop` on first use, since their package imports this one."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("microgrid.training"), name)


def __dir__() -> list[str]:
    return __all__
