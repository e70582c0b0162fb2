"""Well-known small examples, ready to draw, step through and explain. Each returns its output."""

from microgrid.examples.layers import (
    attention,
    convolution,
    layer_norm,
    residual_block,
    rnn,
    softmax_classifier,
)
from microgrid.examples.scalars import max_gate, network, shared_input, sigmoid
from microgrid.examples.transformer import GPT, gpt

__all__ = [
    "GPT",
    "attention",
    "convolution",
    "gpt",
    "layer_norm",
    "max_gate",
    "network",
    "residual_block",
    "rnn",
    "shared_input",
    "sigmoid",
    "softmax_classifier",
]
