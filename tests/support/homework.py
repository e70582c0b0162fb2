"""Problems for the practice page, and a student's solution to one."""

import math

import numpy as np

import microgrid as mg

NEURON = mg.problem("p = wx; z = p + b; a = σ(z); L = a^2", w=0.5, x=3, b=-1, wrt=["w", "b"], lr=2)
SOFTMAX = "s = Wx; p = softmax(s); L = -log(p[y])"


def neuron(slips=None, write=lambda x: x):
    """A student's solution, from the textbook's rules. Each line goes on from those written."""
    found = {}

    def line(name, number):
        found[name] = write((slips or {}).get(name, number))
        return found[name]

    p = line("value p", 0.5 * 3)
    z = line("value z", p - 1)
    a = line("value a", 1 / (1 + math.exp(-z)))
    line("value L", a**2)
    grad = line("gradient ∂L/∂L", 1)
    grad = line("gradient ∂L/∂a", grad * line("local gradient ∂L/∂a", 2 * a))
    grad = line("gradient ∂L/∂z", grad * line("local gradient ∂a/∂z", a * (1 - a)))
    by_b = line("gradient ∂L/∂b", grad * line("local gradient ∂z/∂b", 1))
    grad = line("gradient ∂L/∂p", grad * line("local gradient ∂z/∂p", 1))
    by_w = line("gradient ∂L/∂w", grad * line("local gradient ∂p/∂w", 3))
    line("update new w", 0.5 - 2 * by_w)
    line("update new b", -1 - 2 * by_b)
    return found


def as_typed(answers):
    """The text that a student types for each answer."""
    return {k: x if isinstance(x, str) else str(np.ravel(x).tolist()) for k, x in answers.items()}
