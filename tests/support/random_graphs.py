"""Hypothesis strategies for random functions with shared nodes."""

from dataclasses import dataclass

import mpmath
from hypothesis import strategies as st

import microgrid as mg

# Each move is defined everywhere and grows slowly. `m` is `mg`, or mpmath as the oracle.
SMOOTH = {
    "add": lambda m, a, b: a + b,
    "sub": lambda m, a, b: a - b,
    "mul": lambda m, a, b: a * m.tanh(b),
    "div": lambda m, a, b: a / (1 + b * b),
    "scale": lambda m, a, b: 0.5 - 1.5 * a,
    "pow": lambda m, a, b: (1 + a**2) ** (m.cos(b) / 2),
    "exp": lambda m, a, b: m.exp(m.sin(a)),
    "log": lambda m, a, b: m.log(2 + a * a),
    "sqrt": lambda m, a, b: m.sqrt(1 + a * a + b * b),
    "sigmoid": lambda m, a, b: m.sigmoid(-a),
}
KINKED = {
    "relu": lambda m, a, b: m.relu(a),
    "abs": lambda m, a, b: abs(a),
    "maximum": lambda m, a, b: m.maximum(a, b),
    "minimum": lambda m, a, b: m.minimum(a, 0.5),
    "leaky_relu": lambda m, a, b: m.leaky_relu(a, m.sigmoid(b)),
    "elu": lambda m, a, b: m.elu(a) + m.swish(b) - m.softplus(a),
    "where": lambda m, a, b: m.where(a > 0.1, lambda: m.log(a), b),
    "dot": lambda m, a, b: m.dot([a, 0.5], [m.tanh(b), a], b),
    "sum": lambda m, a, b: m.sum([a, b, a, 1]),
}
MOVES = SMOOTH | KINKED


@dataclass
class Program:
    """A function of three numbers. Each move combines two earlier results."""

    moves: list

    def __call__(self, x, y, z, m=mg):
        results = [x, y, z]
        for name, i, j in self.moves:
            results.append(
                MOVES[name](m, results[-1 - i % len(results)], results[j % len(results)])
            )
        return results[-1] + results[len(results) // 2]

    def exact_derivative(self, point, orders):
        """A partial derivative of a smooth program, by mpmath."""
        with mpmath.workdps(40):
            return float(mpmath.diff(lambda *xs: self(*xs, m=mpmath), point, orders))


def programs(moves=MOVES, max_size=12):
    move = st.tuples(st.sampled_from(list(moves)), st.integers(0, 2), st.integers(0, 20))
    return st.lists(move, min_size=1, max_size=max_size).map(Program)


points = st.tuples(*[st.floats(-3, 3, allow_subnormal=False)] * 3)
