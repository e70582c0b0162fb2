"""A training step of the GPT on Arrays, against the same model written op by op."""

import gc
import itertools
import math
import sys

import lean
import numpy as np
from harness import heading, in_clean_process, mean_time, report_race

import microgrid as mg
from microgrid.examples.transformer import TOKENS

WORDS = ["olivia", "emma", "isabella", "sophia", "charlotte", "mia", "amelia", "evelyn"]
MATRICES = ["E", "P", "Wq", "Wk", "Wv", "Wo", "W1", "W2", "U"]
LR, BETA1, BETA2, EPS = 0.01, 0.9, 0.999, 1e-8


def total(terms):
    terms = iter(terms)
    return sum(terms, next(terms))


def dot(xs, ys):
    return total(x * y for x, y in zip(xs, ys))


def linear(x, columns):
    return [dot(x, column) for column in columns]


def add(xs, ys):
    return [x + y for x, y in zip(xs, ys)]


def norm(xs):
    scale = (dot(xs, xs) / len(xs) + 1e-5) ** -0.5
    return [x * scale for x in xs]


def softmax(scores):
    largest = max(s.data for s in scores)
    powers = [(s - largest).exp() for s in scores]
    scale = total(powers) ** -1
    return [power * scale for power in powers]


class OpByOp:
    """The GPT on lists of scalars, a letter at a time with its keys and values kept, and Adam."""

    def __init__(self, model, leaf):
        self.heads, self.parameters = model.heads, []
        for name in MATRICES:
            numbers = getattr(model, name).data
            rows = numbers.tolist() if name in "EP" else numbers.T.tolist()
            setattr(self, name, [list(map(leaf, row)) for row in rows])
            self.parameters += itertools.chain(*getattr(self, name))
        self.m, self.v = [0.0] * len(self.parameters), [0.0] * len(self.parameters)
        self.steps = 0

    def attention(self, x, keys, values):
        q = linear(x, self.Wq)
        keys.append(linear(x, self.Wk))
        values.append(linear(x, self.Wv))
        d, mixed = len(x) // self.heads, []
        for start in range(0, len(x), d):
            own = slice(start, start + d)
            weights = softmax([dot(q[own], k[own]) / math.sqrt(d) for k in keys])
            mixed += linear(weights, zip(*(v[own] for v in values)))
        return linear(mixed, self.Wo)

    def loss(self, word):
        tokens = [TOKENS.index(letter) for letter in f".{word}."]
        keys, values, losses = [], [], []
        for position, (token, target) in enumerate(itertools.pairwise(tokens)):
            x = norm(add(self.E[token], self.P[position]))
            x = add(x, self.attention(norm(x), keys, values))
            x = add(x, linear([z.relu() for z in linear(norm(x), self.W1)], self.W2))
            losses.append(-softmax(linear(x, self.U))[target].log())
        return total(losses) / len(losses)

    def step(self, word):
        loss = self.loss(word)
        loss.backward()
        self.steps += 1
        m, v = self.m, self.v
        m_scale, v_scale = LR / (1 - BETA1**self.steps), 1 / (1 - BETA2**self.steps)
        for i, p in enumerate(self.parameters):
            g = p.grad
            m[i] = BETA1 * m[i] + (1 - BETA1) * g
            v[i] = BETA2 * v[i] + (1 - BETA2) * g * g
            p.data -= m_scale * m[i] / (math.sqrt(v_scale * v[i]) + EPS)
            p.grad = 0.0
        return loss.data


def on_arrays(model):
    optimizer = mg.optim.Adam(model.parameters(), LR, (BETA1, BETA2), EPS)

    def step(word):
        loss = model.loss(word)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.data

    return step


def measure(engine, width, collecting):
    """The first losses, and the time of a step."""
    sys.setrecursionlimit(100_000)
    gc.freeze()  # so that neither pays for visiting the objects of the imports
    model = mg.examples.GPT(width)
    step = on_arrays(model) if engine == "microgrid" else OpByOp(model, lean.Value).step
    del model
    if not collecting:
        gc.disable()
    losses = list(map(step, WORDS))
    return losses, mean_time(lambda: list(map(step, WORDS)), seconds=1.5) / len(WORDS)


def race(title, width=16, collecting=True, target=None):
    best = {"microgrid": math.inf, "lean": math.inf}
    for _ in range(3):
        losses = []
        for engine in best:
            first, seconds = in_clean_process(measure, engine, width, collecting)
            losses.append(first)
            best[engine] = min(best[engine], seconds)
        np.testing.assert_allclose(*losses, rtol=1e-7)
    report_race(title, best, ["lean"], target)


def main():
    heading("The GPT")
    race("A step with Adam, on Arrays", target=10)
    race("The same, with the garbage collector off for both", collecting=False)
    race("A step at twice the width", width=32)


if __name__ == "__main__":
    main()
