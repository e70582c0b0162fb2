"""`nn.train` against PyTorch and JAX: same weights, order of samples, Adam and float64.

PyTorch works on whole tensors with its fused Adam, and JAX runs an epoch as one compiled `scan`.
"""

import itertools
import math
import sys
import time

import lean
import numpy as np
from harness import best_times, duration, heading, in_clean_process, report, report_race
from microgrid.nn.loss_recorder import trace_loss
from transformer import MATRICES, WORDS, OpByOp

import microgrid as mg
from microgrid import nn, optim
from microgrid.compiler.tape.graph import SampleGraph
from microgrid.compiler.tape.layout import Tape

LR = 0.001
DRAWS = np.random.default_rng(0)


class Task:
    """`loss(weights, sample)` for each library. JAX may have samples of its own, padded."""

    def __init__(self, title, start, samples, epochs, ours, with_torch, with_jax, padded=None):
        self.title, self.start, self.samples, self.epochs = title, start, samples, epochs
        self.ours, self.with_torch, self.with_jax = ours, with_torch, with_jax
        self.padded = np.array(samples) if padded is None else padded

    def orders(self, epochs):
        draws = np.random.default_rng(0)
        return [draws.permutation(len(self.samples)) for _ in range(epochs)]


# Each trains from the start, and returns the last epoch's mean loss.


def train_ours(task, epochs, jit=None):
    loss, params = task.ours(task.start)
    options = {"epochs": epochs, "seed": 0, "jit": jit, "progress": False}
    return nn.train(loss, task.samples, optim.Adam(params, LR), **options).loss[-1]


def train_torch(task):
    import torch

    torch.set_num_threads(1)  # on tensors this small, more threads only get in the way
    weights = [torch.tensor(x, requires_grad=True) for x in task.start]
    samples = [torch.tensor(np.array(x)) for x in task.samples]
    optimizer, losses = torch.optim.Adam(weights, LR, fused=True), []
    for index in task.orders(1)[0]:
        loss = task.with_torch(torch, weights, samples[index])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return np.mean(losses)


def jax_trainer(task):
    import jax

    jax.config.update("jax_enable_x64", True)

    def step(state, sample):
        weights, m, v, t = state
        value, grads = jax.value_and_grad(lambda w: task.with_jax(jax, w, sample))(weights)
        m = [0.9 * m + 0.1 * g for m, g in zip(m, grads)]
        v = [0.999 * v + 0.001 * g * g for v, g in zip(v, grads)]
        moves = [m / (1 - 0.9**t) / ((v / (1 - 0.999**t)) ** 0.5 + 1e-8) for m, v in zip(m, v)]
        return ([w - LR * move for w, move in zip(weights, moves)], m, v, t + 1), value

    epoch = jax.jit(lambda state, samples: jax.lax.scan(step, state, samples))

    def train(epochs):
        zeros = list(map(np.zeros_like, task.start))
        state = task.start, zeros, zeros, np.float64(1)
        for order in task.orders(epochs):
            state, losses = epoch(state, task.padded[order])
        return np.asarray(losses).mean()

    return train


def gpt(copies=50):
    def ours(start):
        model = mg.examples.GPT()
        return model.loss, model.parameters()

    def with_torch(torch, weights, tokens):
        E, P, Wq, Wk, Wv, Wo, W1, W2, U = weights
        F, length = torch.nn.functional, len(tokens) - 1
        X = F.rms_norm(E[tokens[:-1]] + P[:length], [16], eps=1e-5)
        N = F.rms_norm(X, [16], eps=1e-5)
        heads = [(N @ W).view(1, length, 4, 4).transpose(1, 2) for W in (Wq, Wk, Wv)]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        Y = X + mixed.transpose(1, 2).reshape(length, 16) @ Wo
        Z = Y + (F.rms_norm(Y, [16], eps=1e-5) @ W1).relu() @ W2
        return F.cross_entropy(Z @ U, tokens[1:])

    def with_jax(jax, weights, tokens):
        def norm(X):
            return X * jax.lax.rsqrt((X * X).mean(1, keepdims=True) + 1e-5)

        E, P, Wq, Wk, Wv, Wo, W1, W2, U = weights
        jnp, length = jax.numpy, len(tokens) - 1
        X = norm(E[tokens[:-1]] + P[:length])
        Q, K, V = ((norm(X) @ W).reshape(length, 4, 4).transpose(1, 0, 2) for W in (Wq, Wk, Wv))
        scores = Q @ K.transpose(0, 2, 1) / 2 + np.triu(np.full((length, length), -np.inf), 1)
        Y = X + (jax.nn.softmax(scores) @ V).transpose(1, 0, 2).reshape(length, 16) @ Wo
        logs = jax.nn.log_softmax((Y + jax.nn.relu(norm(Y) @ W1) @ W2) @ U)
        counts = tokens[1:] >= 0
        return -(logs[jnp.arange(length), tokens[1:]] * counts).sum() / counts.sum()

    model = mg.examples.GPT()
    samples = list(map(model.tokens, WORDS)) * copies
    padded = np.array(list(itertools.zip_longest(*samples, fillvalue=-1))).T
    start = [np.array(getattr(model, name).data) for name in MATRICES]
    return Task("the GPT", start, samples, 50, ours, with_torch, with_jax, padded)


def on_arrays(loss):
    def ours(start):
        weights = list(map(mg.array, start))
        return lambda sample: loss(mg, weights, sample), weights

    return ours


def rnn():
    """It reads 20 numbers and predicts the next."""

    def loss(library, weights, series):
        W, u, b, v = weights
        h = library.tanh(u * series[0] + b)
        for t in range(1, 20):
            h = library.tanh(W @ h + u * series[t] + b)
        return (v @ h - series[20]) ** 2

    def with_torch(torch, weights, series):
        W, u, b, v = weights
        inputs, h = series[:20].view(20, 1, 1), torch.zeros(1, 1, 16, dtype=W.dtype)
        parts = [u.view(16, 1), W, b, torch.zeros_like(b)]  # the call that torch.nn.RNN makes
        _, h = torch.rnn_tanh(inputs, h, parts, True, 1, 0.0, True, False, False)
        return (v @ h[0, 0] - series[20]) ** 2

    def with_jax(jax, weights, series):
        return loss(jax.numpy, weights, series)

    start = [DRAWS.normal(0, 0.2, shape) for shape in [(16, 16), 16, 16, 16]]
    samples = [np.sin(0.3 * np.arange(21) + x) for x in DRAWS.uniform(0, 6, 400)]
    title = "a 16-unit RNN over 20 steps"
    return Task(title, start, samples, 50, on_arrays(loss), with_torch, with_jax)


def physics():
    """A 1-16-16-1 network learns u″ = −u, with u(0) = 1."""

    def network(library, weights):
        a, b, W, c, v = weights
        return lambda t: v @ library.tanh(W @ library.tanh(a * t + b) + c)

    def loss(library, weights, t, functions=mg):
        u = network(functions, weights)
        return (library.grad(library.grad(u))(t) + u(t)) ** 2 + (u(0.0) - 1) ** 2

    def with_torch(torch, weights, t):
        u, t = network(torch, weights), t.clone().requires_grad_()
        (slope,) = torch.autograd.grad(at_t := u(t), t, create_graph=True)
        (bend,) = torch.autograd.grad(slope, t, create_graph=True)
        return (bend + at_t) ** 2 + (u(0.0) - 1) ** 2

    def with_jax(jax, weights, t):
        return loss(jax, weights, t, jax.numpy)

    start = [DRAWS.normal(0, 0.3, shape) for shape in [16, 16, (16, 16), 16, 16]]
    samples = DRAWS.uniform(0, 3, 400).tolist()
    title = "a physics-informed loss with a nested `grad`"
    return Task(title, start, samples, 50, on_arrays(loss), with_torch, with_jax)


def race_steps(task, targets):
    """A steady step is the difference between a long run and one of an epoch."""
    in_jax, size = jax_trainer(task), len(task.samples)
    losses = [train_ours(task, 1, jit=True), train_torch(task), in_jax(1)]
    np.testing.assert_allclose(losses, losses[0], rtol=1e-6)
    runs = {
        "microgrid": lambda: train_ours(task, task.epochs + 1),
        "first epoch": lambda: train_ours(task, 1, jit=True),
        "PyTorch": lambda: train_torch(task),
        "JAX": lambda: in_jax(task.epochs // 5),
    }
    times = best_times(runs, rounds=3)
    times["microgrid"] = (times["microgrid"] - times.pop("first epoch")) / task.epochs
    times["JAX"] /= task.epochs // 5
    report_race(f"A steady step of {task.title}", {n: t / size for n, t in times.items()}, targets)


def cold_ours():
    task, start = gpt(copies=125), time.perf_counter()
    train_ours(task, 1)
    return time.perf_counter() - start


def cold_lean(steps=48):
    """It has nothing to warm up, so a few steps are timed and scaled."""
    sys.setrecursionlimit(100_000)
    model, start = OpByOp(mg.examples.GPT(), lean.Value), time.perf_counter()
    for word in itertools.islice(itertools.cycle(WORDS), steps):
        model.step(word)
    return (time.perf_counter() - start) * 1000 / steps


def race_cold():
    times = {"microgrid": math.inf, "lean": math.inf}
    for name, run in [("microgrid", cold_ours), ("lean", cold_lean)] * 2:
        times[name] = min(times[name], in_clean_process(run))
    report_race("1,000 steps of the GPT from a cold start", times, {"lean": 20})


def recording(tasks):
    each = []
    for task in tasks:
        loss, params = task.ours(task.start)
        shared, numbers = optim.SGD(params).params, np.array(task.samples[0], float)

        def record(loss=loss, shared=shared, numbers=numbers):
            inputs = list(map(mg.Value, numbers.flat))
            trace, _ = trace_loss(lambda: [loss(inputs if numbers.ndim else inputs[0])], inputs)
            Tape(graph := SampleGraph(trace, shared, set(shared), inputs), len(shared), 1, {})
            return graph.size

        each.append(best_times({"": record}, rounds=3)[""] / record())
    measured = f"{', '.join(map(duration, each))} in those three"
    report("Recording a tape, for each node but the weights", measured, "5 µs", max(each) <= 5e-6)


def main():
    heading("Training on a tape")
    race_cold()
    tasks = [gpt(), rnn(), physics()]
    recording(tasks)
    race_steps(tasks[0], {"PyTorch": 10, "JAX": 1.2})
    for task in tasks[1:]:
        race_steps(task, {"PyTorch": 10})


if __name__ == "__main__":
    main()
