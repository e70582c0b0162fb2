"""A Hypothesis strategy for programs with arrays, gates, layers, loops and names, nested."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import microgrid as mg
from microgrid import nn

SIZE = 3


def by_hand(p, a, b):
    rows = zip(p["W"], p["b"])
    return mg.array([mg.tanh(sum(w * x for w, x in zip(row, a)) + bias) for row, bias in rows])


def looped(p, a, b):
    for _ in range(3):
        a = mg.tanh(p["W"] @ a + b).named("h")
    return a


def pair(a, b):
    both = mg.sigmoid(a * b)
    return both, both + a


# Each makes a vector of two others and the parameters.
MOVES = {
    "affine": lambda p, a, b: p["W"] @ a + p["b"],
    "transposed": lambda p, a, b: mg.relu(p["W"].T @ a) - b,
    "product": lambda p, a, b: mg.tanh(a * b) * p["k"],
    "softmax": lambda p, a, b: mg.array(nn.softmax(a)),
    "centred": lambda p, a, b: (a - a.mean()) / mg.sqrt(1 + b @ b),
    "shuffled": lambda p, a, b: np.concatenate([a[1:], b[:1]]) + np.array([1.0, 0.0, -2.0]),
    "layer": lambda p, a, b: mg.array(p["layer"](a)),
    "named": lambda p, a, b: (a / 2 + b).named("y"),
    "entries": lambda p, a, b: mg.array([mg.sin(x) * b[0] for x in a]),
    "pair": lambda p, a, b: np.subtract(*mg.gate(pair)(a, b)),
    "by hand": by_hand,
    "looped": looped,
}


@dataclass
class NestedProgram:
    """A move is a name, or a list of moves that run inside a gate."""

    moves: list
    seed: int

    def __call__(self):
        draws = np.random.default_rng(self.seed)
        W, b, x = (draws.normal(size=shape).round(1) for shape in [(SIZE, SIZE), SIZE, SIZE])
        p = {"W": mg.array(W, "W"), "b": mg.array(b), "k": mg.Value(0.5, "k")}
        p["layer"] = nn.Layer(SIZE, SIZE, "tanh", seed=self.seed)
        scores = self.run(self.moves, p, mg.array(x, "x"))
        return nn.cross_entropy(scores, 1) if self.seed % 2 else scores[0] * scores[1]

    def run(self, moves, p, first):
        last = first
        for move in moves:
            if isinstance(move, list):
                last = mg.gate(self.run)(move, p, last)
            else:
                last = MOVES[move](p, last, first)
        return last


def nested_programs():
    moves = st.recursive(
        st.sampled_from(list(MOVES)),
        lambda move: st.lists(move, min_size=1, max_size=3),
        max_leaves=5,
    )
    return st.builds(NestedProgram, st.lists(moves, min_size=1, max_size=6), st.integers(0, 9))
