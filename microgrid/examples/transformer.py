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
    """One transformer layer, with no biases. By default it has 4,192 weights.

    X = norm(E[tokens] + P[positions])
    Y = X + attention(norm(X))
    Z = Y + ReLU(norm(Y) W₁) W₂
    S = Z U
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
        matrices = self.E, self.P, self.Wq, self.Wk, self.Wv, self.Wo, self.W1, self.W2, self.U
        return [weight for matrix in matrices for weight in matrix.flat]

    def __call__(self, tokens: Sequence[int]) -> Any:
        """For each position, a score for each token that might come next."""
        if len(tokens) > len(self.P):
            raise ValueError(f"this GPT reads at most {len(self.P)} tokens, not {len(tokens)}")
        X = norm(self.E[list(tokens)] + self.P[: len(tokens)]).named("X")
        Y = (X + attention(norm(X), self.Wq, self.Wk, self.Wv, self.Wo, self.heads)).named("Y")
        Z = (Y + feed_forward(norm(Y), self.W1, self.W2)).named("Z")
        return (Z @ self.U).named("S")

    @staticmethod
    def tokens(word: str) -> list[int]:
        """A word between two dots, as whole numbers. Words of one length then share a tape."""
        if not set(word) <= set(string.ascii_lowercase):
            raise ValueError(f"a word is made of the letters a to z, and {word!r} is not")
        return [TOKENS.index(letter) for letter in f".{word}."]

    def loss(self, word: str | Sequence[int]) -> Value:
        """The mean cross-entropy of each letter, and of the end, given the letters before it.

        It takes a word, or its `tokens`.
        """
        tokens = self.tokens(word) if isinstance(word, str) else word
        return cast(Value, cross_entropy(self(tokens[:-1]), tokens[1:]))


@gate
def norm(X: Array) -> Any:
    """Scale each row to a root mean square of 1."""
    return X / ops.sqrt((X * X).mean(axis=1, keepdims=True) + 1e-5)


@gate
def attention(X: Array, Wq: Array, Wk: Array, Wv: Array, Wo: Array, heads: int) -> Any:
    """Each head takes its own columns of the queries, keys and values."""
    Q, K, V = (array(X @ W, name) for name, W in zip("QKV", (Wq, Wk, Wv)))
    d = len(Wq) // heads
    shares = [slice(start, start + d) for start in range(0, len(Wq), d)]
    return np.hstack([head(Q[:, own], K[:, own], V[:, own]) for own in shares]) @ Wo


@gate
def head(Q: np.ndarray, K: np.ndarray, V: np.ndarray) -> Any:
    """softmax(QKᵀ/√d + M) V, where M is −∞ wherever a letter would see a later one."""
    length, d = Q.shape
    mask = np.triu(np.full((length, length), -math.inf), 1)
    return softmax((Q / math.sqrt(d)) @ K.T + mask) @ V


@gate
def feed_forward(X: Array, W1: Array, W2: Array) -> Any:
    return ops.relu(X @ W1) @ W2


def gpt(word: str = "olivia") -> Value:
    """The loss of an untrained `GPT` on one word: close to log 27, which is that of a guess.

    L = −mean over t of log softmax(Sₜ)[the token at t + 1]
    """
    return GPT().loss(word).named("L")
