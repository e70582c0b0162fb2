"""A small GPT that spells words. Its matrices have a row for each letter of the word so far."""

import math
import string
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from microgrid import ops
from microgrid.arrays import Array, array
from microgrid.derivatives import gate
from microgrid.engine import Value
from microgrid.nn.losses import cross_entropy, softmax
from microgrid.nn.module import Module

TOKENS = string.ascii_lowercase + "."  # the dot starts and ends a word


class GPT(Module):
    """A GPT of one transformer layer, with no biases, that predicts a word's next letter.

    By default it has 4,192 weights. It computes the scores S as::

        X = norm(E[tokens] + P[positions])
        Y = X + attention(norm(X))
        Z = Y + ReLU(norm(Y) W₁) W₂
        S = Z U

    Args:
        width: The length of the vector that represents each letter.
        heads: The number of attention heads, which must divide `width`.
        context: The most tokens that it reads.
        seed: The seed of the random weights.

    >>> GPT(width=4, heads=2)(GPT.tokens("ab")).shape
    (4, 27)
    """

    def __init__(self, width: int = 16, heads: int = 4, context: int = 16, seed: int = 0) -> None:
        if width % heads:
            raise ValueError(f"{heads} heads cannot share a width of {width} evenly")
        draws = np.random.default_rng(seed)

        def weights(name: str, *shape: int) -> Array:
            return array(draws.normal(0, 0.08, shape), name)

        self.heads = heads
        self.E, self.P = weights("E", len(TOKENS), width), weights("P", context, width)
        self.Wq, self.Wk, self.Wv, self.Wo = (weights(f"W{x}", width, width) for x in "qkvo")
        self.W1, self.W2 = weights("W1", width, 4 * width), weights("W2", 4 * width, width)
        self.U = weights("U", width, len(TOKENS))

    def parameters(self) -> list[Value]:
        """List every weight, matrix by matrix."""
        matrices = self.E, self.P, self.Wq, self.Wk, self.Wv, self.Wo, self.W1, self.W2, self.U
        return [weight for matrix in matrices for weight in matrix.flat]

    def __call__(self, tokens: Sequence[int]) -> Any:
        """Return a matrix with a row for each position, and a score for each next token."""
        if len(tokens) > len(self.P):
            raise ValueError(f"this GPT reads at most {len(self.P)} tokens, not {len(tokens)}")
        X = norm(self.E[list(tokens)] + self.P[: len(tokens)]).named("X")
        Y = (X + attention(norm(X), self.Wq, self.Wk, self.Wv, self.Wo, self.heads)).named("Y")
        Z = (Y + feed_forward(norm(Y), self.W1, self.W2)).named("Z")
        return (Z @ self.U).named("S")

    @staticmethod
    def tokens(word: str) -> list[int]:
        """Return the index in `TOKENS` of each letter of a word, with a dot's at each end.

        Compiled code can be shared by all words of one length when they are passed in this form.
        """
        if not set(word) <= set(string.ascii_lowercase):
            raise ValueError(f"a word is made of the letters a to z, and {word!r} is not")
        return [TOKENS.index(letter) for letter in f".{word}."]

    def loss(self, word: str | Sequence[int]) -> Value:
        """Return the mean cross-entropy of predicting each letter of a word, and then its end.

        `word` is a string, or its `tokens`.
        """
        tokens = self.tokens(word) if isinstance(word, str) else word
        return cast(Value, cross_entropy(self(tokens[:-1]), tokens[1:]))


@gate
def norm(X: Array) -> Any:
    """Scale each row to a root mean square of 1."""
    return X / ops.sqrt((X * X).mean(axis=1, keepdims=True) + 1e-5)


@gate
def attention(X: Array, Wq: Array, Wk: Array, Wv: Array, Wo: Array, heads: int) -> Any:
    """Apply multi-head self-attention. Each head takes its own columns of Q, K and V."""
    Q, K, V = (array(X @ W, name) for name, W in zip("QKV", (Wq, Wk, Wv)))
    d = len(Wq) // heads
    shares = [slice(start, start + d) for start in range(0, len(Wq), d)]
    return np.hstack([head(Q[:, own], K[:, own], V[:, own]) for own in shares]) @ Wo


@gate
def head(Q: np.ndarray, K: np.ndarray, V: np.ndarray) -> Any:
    """Return softmax(QKᵀ/√d + M) V, where the mask M is −∞ wherever a letter sees a later one."""
    length, d = Q.shape
    mask = np.triu(np.full((length, length), -math.inf), 1)
    return softmax((Q / math.sqrt(d)) @ K.T + mask) @ V


@gate
def feed_forward(X: Array, W1: Array, W2: Array) -> Any:
    """Apply a two-layer network with a ReLU to each row."""
    return ops.relu(X @ W1) @ W2


def gpt(word: str = "olivia") -> Value:
    """Return the loss of an untrained `GPT` on one word. It is near log 27, the loss of a guess.

    The loss is the mean over t of −log softmax(Sₜ)[the token at t + 1].

    >>> round(gpt("ab").data)
    3
    """
    return GPT().loss(word).named("L")
